/* Whole jobs under mpirun on this machine: the commands, the example, and the cases of client.c. */
#include "tests/core/fixtures.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Only a hang takes this long. */
#define LAUNCH "timeout 500 \"$SOURCE/tests/mpi/launch\" "
#define MPIRUN LAUNCH "-n 1 "
#define FOLD "\"$BUILD/examples/fold_mpi\" data.npy"
#define GANTRY "\"$BUILD/gantry\" "
#define SERVE "\"$BUILD/gantry-serve\" "
#define CLIENT(name) "env CK_RUN_CASE=" name " \"$BUILD/tests/mpi/client\" "
#define AND " : -n 1 "
#define KNOWN_SERVER "sh -c 'echo $$ >server.pid; exec " SERVE "' "
#define GPU_SERVER                                                                                 \
    "env GANTRY_PLUGIN_PATH=\"$BUILD/tests/core/.libs\" GANTRY_BACKENDS=mock "                     \
    "GANTRY_MOCK_REFUSE=11,66,115 " SERVE

enum { TIMED_OUT = 124 };

static void start(void)
{
    ck_assert_int_eq(chdir(test_folder()), 0);
    setenv("SOURCE", SOURCE_FOLDER, 1);
    setenv("BUILD", BUILD_FOLDER, 1);
    setenv("SERVER_PID_FILE", "server.pid", 1);
    setenv("GANTRY_BACKENDS", "-cuda,-opencl,-vulkan", 1);
    setenv("GANTRY_THREADS", "1", 1);
    unsetenv("CK_RUN_CASE");
    unsetenv("CK_RUN_SUITE");
}

static int exit_code(const char *command)
{
    char line[2048];
    snprintf(line, sizeof line, "%s >output 2>&1 </dev/null", command);
    int status = system(line);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void assert_output_has(const char *part)
{
    ck_assert_msg(strstr(read_text("output"), part), "no \"%s\" in: %.2000s", part,
                  read_text("output"));
}

static void run(const char *command)
{
    int code = exit_code(command);
    ck_assert_msg(code == 0, "exit code %d: %.3000s", code, read_text("output"));
}

static void run_to_failure(const char *command, const char *message)
{
    int code = exit_code(command);
    ck_assert_msg(code > 0 && code != TIMED_OUT, "exit code %d: %.3000s", code,
                  read_text("output"));
    assert_output_has(message);
}

static const char *plugin_reason(gantry_runtime *runtime)
{
    const gantry_runtime_info *info;
    ck_assert_ok(gantry_runtime_describe(runtime, &info));
    size_t i = 0;
    while (i < info->plugin_count && !strstr(info->plugins[i]->path, "gantry-mpi.so")) {
        i++;
    }
    ck_assert_uint_lt(i, info->plugin_count);
    return info->plugins[i]->reason;
}

START_TEST(without_servers_libmpi_is_not_loaded)
{
    static const char *const cases[][3] = {{NULL, NULL, "not started by mpirun"},
                                           {"0", "3", "no rank runs gantry-serve"},
                                           {"1", "2 1", "only rank 0"}};
    if (cases[_i][0]) {
        setenv("OMPI_COMM_WORLD_SIZE", "3", 1);
        setenv("OMPI_COMM_WORLD_RANK", cases[_i][0], 1);
        setenv("OMPI_APP_CTX_NUM_PROCS", cases[_i][1], 1);
    }
    gantry_runtime *runtime = NULL;
    ck_assert_ok(gantry_runtime_create(NULL, &runtime));
    ck_assert_ptr_nonnull(strstr(plugin_reason(runtime), cases[_i][2]));
    const char *maps = read_text("/proc/self/maps");
    ck_assert(strstr(maps, "gantry-mpi.so") && !strstr(maps, "libmpi"));
    gantry_release(runtime);
}
END_TEST

START_TEST(wrong_use_is_explained)
{
    run_to_failure(SERVE, "must be started by mpirun");
    run_to_failure(SERVE "--wait soon", "whole number");
    run_to_failure("GANTRY_MPI_LATENCY=1ms " GANTRY "devices", "GANTRY_MPI_LATENCY must be");
    run_to_failure(MPIRUN GANTRY "devices" AND "env GANTRY_THREADS=many " SERVE, "GANTRY_THREADS");
    run_to_failure(MPIRUN GANTRY "--version" AND SERVE "--wait 1", "");
}
END_TEST

START_TEST(a_remote_device_conforms)
{
    run(MPIRUN GANTRY "conform mpi:0" AND SERVE);
    assert_output_has(" passed, 0 failed, 0 skipped");
}
END_TEST

START_TEST(a_model_that_needs_three_ranks_gives_the_logits_of_one)
{
#define MODEL "model.gguf --context 16 "
#define GENERATE GANTRY "generate " MODEL "--tokens 1,2,3,4,5 -n 3 --logits "
#define BUDGETS "GANTRY_MEMORY=cpu=80MB,mpi=55MB "
    setenv("TRANSPORT", "tcp", 1);
    run(GANTRY "random-model model.gguf --shape 135m --type q8_0");
    run(GENERATE "one.npy");
    run(BUDGETS MPIRUN GENERATE "three.npy : -n 2 " SERVE);
    run("cmp one.npy three.npy");
    run(BUDGETS MPIRUN GANTRY "plan " MODEL ": -n 2 " SERVE);
    assert_output_has("on mpi:0");
    assert_output_has("on mpi:1");
    run_to_failure(BUDGETS MPIRUN GANTRY "plan " MODEL AND SERVE, "does not fit");
}
END_TEST

/* Integers, so that the order of the sum does not matter. The second case leaves a rank nothing. */
START_TEST(a_fold_over_three_ranks_equals_the_local_one)
{
    const int rows = _i ? 2 : 1001;
    FILE *file = fopen("data.npy", "w");
    char header[119];
    snprintf(header, sizeof header, "{'descr': '<i4', 'fortran_order': False, 'shape': (%d, 7), }",
             rows);
    fprintf(file, "\x93NUMPY\1%c\x76%c%-117s\n", 0, 0, header);
    uint64_t seed = 5;
    double sum = 0;
    double squares = 0;
    for (int i = 0; i < rows * 7; i++) {
        int32_t value = i == rows * 7 - 3 ? 5000 : random_below(&seed, 2000) - 1000;
        fwrite(&value, sizeof value, 1, file);
        sum += value;
        squares += (double)value * value;
    }
    ck_assert_int_eq(fclose(file), 0);
    double mean = sum / (rows * 7);
    double results[2][7];
    for (int i = 0; i < 2; i++) {
        run(i ? LAUNCH "-n 3 " FOLD : MPIRUN FOLD);
        char *next = strstr(read_text("output"), "count ");
        for (int kind = 0; kind < COUNT(results[i]); kind++) {
            ck_assert_ptr_nonnull(next = next ? strchr(next, ' ') : NULL);
            results[i][kind] = strtod(next, &next);
        }
    }
    const double expected[] = {
        rows * 7,      sum,  mean,        sqrt(squares / (rows * 7) - mean * mean),
        results[0][4], 5000, rows * 7 - 3};
    for (int kind = 0; kind < COUNT(expected); kind++) {
        ck_assert_double_eq_tol(results[0][kind], expected[kind], 1e-9);
        ck_assert_double_eq_tol(results[1][kind], expected[kind], 1e-9);
    }
}
END_TEST

START_TEST(a_client_job_passes)
{
    static const char *const jobs[] = {
        MPIRUN CLIENT("devices") AND
        "env GANTRY_CPU_ISA=baseline GANTRY_MEMORY=cpu=64MiB " KNOWN_SERVER AND GPU_SERVER,
        MPIRUN CLIENT("slow") AND GPU_SERVER,
        MPIRUN CLIENT("initialized") AND SERVE,
        MPIRUN CLIENT("finalized") AND SERVE,
        MPIRUN CLIENT("bystander") AND CLIENT("bystander") AND SERVE,
    };
    run(jobs[_i]);
    assert_output_has(" passed, 0 failed");
    ck_assert_ptr_null(strstr(read_text("output"), " 0 passed"));
}
END_TEST

START_TEST(a_dead_rank_ends_the_job)
{
    run_to_failure(MPIRUN CLIENT("death") AND KNOWN_SERVER, "killing the server");
}
END_TEST

static void add_case(Suite *suite, const char *name, const TTest *test, int count)
{
    TCase *tests = tcase_create(name);
    tcase_add_checked_fixture(tests, start, NULL);
    tcase_add_loop_test(tests, test, 0, count);
    suite_add_tcase(suite, tests);
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("jobs");
    add_case(suite, "alone", without_servers_libmpi_is_not_loaded, 3);
    add_case(suite, "usage", wrong_use_is_explained, 1);
    add_case(suite, "conform", a_remote_device_conforms, 1);
    add_case(suite, "model", a_model_that_needs_three_ranks_gives_the_logits_of_one, 1);
    add_case(suite, "fold", a_fold_over_three_ranks_equals_the_local_one, 2);
    add_case(suite, "client", a_client_job_passes, 5);
    add_case(suite, "death", a_dead_rank_ends_the_job, 1);
    return suite;
}
