/* Usage: endure MODULE DEVICE TRIAL TURNS. Exits with 0, 1, or 77 if the device is absent. */
#include "endure.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Drivers fill their caches in the first turns. */
enum { WARM_TURNS = 2, SECONDS_A_TURN = 300 };

/* PoCL and LLVM never free their compilers, nor the loader its records of what stays mapped, and
 * some of a live lavapipe device looks lost. Leaks that grow still show in the heap's size. */
GANTRY_API const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:libpocl\nleak:libLLVM\nleak:ld-linux\nleak:libvulkan_lvp\n";
}

GANTRY_API const char *__lsan_default_options(void);
const char *__lsan_default_options(void)
{
    return "print_suppressions=0";
}

typedef struct request {
    const char *module;
    const char *device;
    const char *trial;
} request;

static bool take_turn(const request *wanted, const char *trial, long turn)
{
    alarm(SECONDS_A_TURN);
    void *module = dlopen(wanted->module, RTLD_NOW | RTLD_LOCAL);
    trial_function *run = module ? dlsym(module, "run_trial") : NULL;
    const char *cause = run ? run(trial, wanted->device, turn) : dlerror();
    if (cause) {
        printf(": turn %ld: %s", turn, cause);
    }
    if (module) {
        dlclose(module);
    }
    return !cause;
}

/* The last exit handler. It gives running threads the time to trip over what the others freed. */
static void linger(void)
{
    usleep(50000);
}

/* This process never loads the library, so each child starts as a new program would. Returns
 * how the child ended. */
static int take_turn_in_child(const request *wanted, const char *trial, long turn)
{
    fflush(stdout);
    int status = -1;
    pid_t child = fork();
    if (child == 0) {
        if (strncmp(trial, "exit", 4) == 0) {
            atexit(linger);
        }
        exit(take_turn(wanted, trial, turn)   ? 0
             : strcmp(trial, "presence") == 0 ? ABSENT_STATUS
                                              : 1);
    }
    waitpid(child, &status, 0);
    if (WIFSIGNALED(status)) {
        printf(": turn %ld: %s", turn, strsignal(WTERMSIG(status)));
    }
    return status;
}

static bool repeat_in_processes(const request *wanted, long turns)
{
    const char *trial = strcmp(wanted->trial, "processes") == 0 ? "cycles" : wanted->trial;
    long failed = 0;
    for (long turn = 0; turn < turns; turn++) {
        failed += take_turn_in_child(wanted, trial, turn) != 0;
    }
    printf(", %ld failed", failed);
    return !failed;
}

static bool repeat_here(const request *wanted, long turns)
{
    bool reloads = strcmp(wanted->trial, "reloads") == 0;
    if (!reloads) {
        dlopen(wanted->module, RTLD_NOW | RTLD_LOCAL);
    }
    usage before = {{0}};
    for (long turn = 0; turn < WARM_TURNS + turns; turn++) {
        before = turn == WARM_TURNS ? usage_now() : before;
        if (!take_turn(wanted, reloads ? "cycles" : wanted->trial, turn)) {
            return false;
        }
    }
    usage after = usage_now();
    bool is_unloaded = !is_mapped("/gantry-cpu.so") && !(reloads && is_mapped("/libgantry.so"));
    printf("%s", is_unloaded ? "" : ", STILL MAPPED");
    return usage_is_steady(&before, &after, turns) && is_unloaded;
}

int main(int count, char **arguments)
{
    long turns = count == 5 ? strtol(arguments[4], NULL, 10) : 0;
    if (turns < 1) {
        fputs("usage: endure MODULE DEVICE TRIAL TURNS\n", stderr);
        return 2;
    }
    if (!getenv("GLIBC_TUNABLES")) {
        /* With its caches, malloc's count of the bytes in use drifts. */
        setenv("GLIBC_TUNABLES",
               "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0:glibc.malloc.arena_max=1", 1);
        execv("/proc/self/exe", arguments);
    }
    request wanted = {arguments[1], arguments[2], arguments[3]};
    printf("%s on %s, %ld turns", wanted.trial, wanted.device, turns);
    if (take_turn_in_child(&wanted, "presence", 0) == W_EXITCODE(ABSENT_STATUS, 0)) {
        printf("\n");
        return ABSENT_STATUS;
    }
    bool ends_process =
        strcmp(wanted.trial, "processes") == 0 || strncmp(wanted.trial, "exit", 4) == 0;
    bool passed = ends_process ? repeat_in_processes(&wanted, turns) : repeat_here(&wanted, turns);
    printf(": %s\n", passed ? "ok" : "FAILED");
    return !passed;
}
