/* gantry-serve: lends this rank's devices to the Gantry runtime of rank 0. */
#include "plugins/mpi/link.h"
#include "plugins/mpi/wire.h"
#include "tools/serve/serve.h"

#include <getopt.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define USAGE                                                                                      \
    "Usage: mpirun --bind-to none -n 1 APPLICATION ... : -n N gantry-serve [--wait SECONDS]\n\n"   \
    "Lends this rank's devices to the Gantry runtime of rank 0, until that shuts down.\n\n"        \
    "  --wait SECONDS  end the job if rank 0 has no runtime by then; 0 never does (default: 60)\n"

enum { DEFAULT_WAIT_SECONDS = 60, WRONG_USAGE = 2 };

static gantry_status receive(void *link, int tag, void *data, size_t capacity, size_t *bytes)
{
    link_request request;
    TRY(gantry_mpi_link.expect(link, 0, tag, data, capacity, &request));
    return gantry_mpi_link.await(link, &request, UINT64_MAX, bytes);
}

static gantry_status send_reply(void *link, int tag, const void *data, size_t bytes)
{
    return gantry_mpi_link.send(link, 0, tag, data, bytes);
}

static void log_message(void *place, gantry_log_level level, const char *message)
{
    fprintf(stderr, "gantry-serve, %s: %s%s\n", (const char *)place,
            level == GANTRY_LOG_WARNING ? "warning: " : "", message);
}

static bool names_mpi(const char *variable)
{
    const char *text = getenv(variable);
    return text && strcasestr(text, "mpi");
}

/* Ranks on one machine inherit one environment, in which some settings can only be rank 0's. */
static gantry_status start_runtime(char *place, gantry_runtime **runtime)
{
    const char *settings[8] = {"GANTRY_STRATEGY=", "GANTRY_PREFER=", "GANTRY_PROFILE="};
    size_t count = 3;
    const char *trace = getenv("GANTRY_TRACE");
    if (trace && strcmp(trace, "-") != 0) {
        settings[count++] = "GANTRY_TRACE=";
    }
    if (names_mpi("GANTRY_BACKENDS")) {
        settings[count++] = "GANTRY_BACKENDS=";
    }
    if (names_mpi("GANTRY_MEMORY")) {
        settings[count++] = "GANTRY_MEMORY=";
    }
    settings[count] = "GANTRY_MPI_SERVERS=0";
    gantry_runtime_options options = {sizeof options, settings, log_message, place};
    return gantry_runtime_create(&options, runtime);
}

/* MPI cannot be told to stop waiting for a rank that will never start it. */
static void give_up(int signal)
{
    static const char message[] = "gantry-serve: rank 0 has not created a runtime with the mpi "
                                  "plugin in time; see --wait\n";
    (void)signal;
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_FAILURE);
}

/* After a failure MPI is left running, so that the launcher ends the job. */
static gantry_status serve(server *self, unsigned wait_seconds)
{
    mpi_link *link = NULL;
    signal(SIGALRM, give_up);
    alarm(wait_seconds);
    TRY(gantry_mpi_link.offer(gantry_fail, &link));
    alarm(0);
    TRY(server_run(self, &(channel){receive, send_reply, link}));
    gantry_mpi_link.close(link);
    return GANTRY_OK;
}

static int run(const char *rank, unsigned wait_seconds)
{
    char host[HOST_NAME_MAX + 1] = "";
    char place[sizeof host + 32];
    gethostname(host, sizeof host - 1);
    snprintf(place, sizeof place, "rank %.16s on %s", rank, host);
    gantry_runtime *runtime = NULL;
    server *self = NULL;
    gantry_status status = start_runtime(place, &runtime);
    status = status ? status : server_create(runtime, place, &self);
    status = status ? status : serve(self, wait_seconds);
    if (status != GANTRY_OK) {
        log_message(place, GANTRY_LOG_ERROR, gantry_error_message());
    }
    server_free(self);
    gantry_release(runtime);
    return status == GANTRY_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int refuse(const char *cause)
{
    fprintf(stderr, "gantry-serve: %s\nTry 'gantry-serve --help'.\n", cause);
    return WRONG_USAGE;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {{"wait", required_argument, NULL, 'w'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'V'},
                                            {0}};
    long wait_seconds = DEFAULT_WAIT_SECONDS;
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (option == 'h' || option == 'V') {
            return (option == 'h' ? printf(USAGE) : printf("gantry-serve %s\n", gantry_version())) <
                   0;
        }
        if (option != 'w') {
            return refuse("an option is unknown, or lacks its value");
        }
        char *end;
        wait_seconds = strtol(optarg, &end, 10);
        if (*end || end == optarg || wait_seconds < 0 || wait_seconds > INT_MAX) {
            return refuse("--wait takes a whole number of seconds");
        }
    }
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    rank = rank ? rank : getenv("PMIX_RANK");
    if (optind < argc) {
        return refuse("it takes no operands");
    }
    if (!rank || strcmp(rank, "0") == 0) {
        return refuse("it must be started by mpirun, after the application");
    }
    return run(rank, (unsigned)wait_seconds);
}
