#include "harness.h"

#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SCRATCH_FOLDER BUILD_FOLDER "/tests/scratch"

static const char *program;
static char program_folder[PATH_MAX];
static pid_t runner_process;
static int *skipped; /* shared with the tests' processes */

/* PoCL and its LLVM never free their compiler, nor the validation layer its command buffers. */
GANTRY_API const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:libpocl\nleak:libLLVM\nleak:libVkLayer_khronos_validation\n";
}

void test_check_status(const char *file, int line, const char *call, gantry_status actual,
                       gantry_status expected, const char *text)
{
    const char *message = actual == GANTRY_OK ? "" : gantry_error_message();
    ck_assert_msg(actual == expected && (!text || strstr(message, text)),
                  "%s:%d: %.400s gave %s \"%.900s\", not %s \"%s\"", file, line, call,
                  gantry_status_name(actual), message, gantry_status_name(expected),
                  text ? text : "");
}

void test_skip(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("skipped %s: ", tcase_name());
    vprintf(format, arguments);
    printf("\n");
    va_end(arguments);
    fflush(stdout);
    ck_assert_msg(getpid() != runner_process, "only a test in its own process can be skipped");
    ++*skipped;
    _exit(EXIT_SUCCESS);
}

const char *test_folder(void)
{
    static char folder[PATH_MAX + 8];
    static pid_t owner;
    if (owner != getpid()) {
        owner = getpid();
        mkdir(SCRATCH_FOLDER, 0777);
        mkdir(program_folder, 0777);
        snprintf(folder, sizeof folder, "%s/XXXXXX", program_folder);
        ck_assert_msg(mkdtemp(folder), "cannot make %s: %s", folder, strerror(errno));
    }
    return folder;
}

const char *test_path(const char *name)
{
    static char paths[1 << 20];
    static size_t used;
    char *path = paths + used;
    used += (size_t)snprintf(path, sizeof paths - used, "%s/%s", test_folder(), name) + 1;
    ck_assert_uint_lt(used, sizeof paths);
    return path;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_program_folder(void)
{
    nftw(program_folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void prepare_environment(void)
{
    for (size_t i = 0; environ[i];) {
        if (strncmp(environ[i], "GANTRY_", strlen("GANTRY_")) != 0) {
            i++;
            continue;
        }
        char name[256];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(environ[i], "="), environ[i]);
        const char *entry = environ[i];
        unsetenv(name);
        i += environ[i] == entry;
    }
    setenv("GANTRY_CACHE_DIR", BUILD_FOLDER "/tests/cache", 1);
    setenv("POCL_CACHE_DIR", BUILD_FOLDER "/tests/cache/pocl", 0);
    /* Otherwise PoCL compiles each kernel again when it is launched. */
    setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", 0);
    /* Only a hang should time out, even under a sanitizer on a busy machine. */
    setenv("CK_DEFAULT_TIMEOUT", "600", 0);
}

int main(void)
{
    program = program_invocation_short_name;
    program += strncmp(program, "lt-", 3) == 0 ? 3 : 0; /* Libtool's name for what it wraps */
    snprintf(program_folder, sizeof program_folder, "%s/%s", SCRATCH_FOLDER, program);
    runner_process = getpid();
    skipped =
        mmap(NULL, sizeof *skipped, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (skipped == MAP_FAILED) {
        perror(program);
        return EXIT_FAILURE;
    }
    prepare_environment();
    remove_program_folder();

    SRunner *runner = srunner_create(test_suite());
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    int passed = srunner_ntests_run(runner) - failed - *skipped;
    srunner_free(runner);

    if (failed == 0) {
        remove_program_folder();
    }
    printf("%s: %d passed, %d failed, %d skipped\n", program, passed, failed, *skipped);
    return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
