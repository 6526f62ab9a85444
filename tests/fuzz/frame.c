#include "tests/fuzz/frame.h"

#include <fcntl.h>
#include <limits.h>
#include <sanitizer/asan_interface.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SEPARATOR "\n@@@@\n"

static bool has_seeds_only;
static bool is_deep;

void fuzz_report(const char *condition)
{
    fprintf(stderr, "not true: %s; the latest message is \"%s\"\n", condition,
            gantry_error_message());
    abort();
}

fuzz_input fuzz_next_part(fuzz_input *rest)
{
    const char *end = memmem(rest->data, rest->size, SEPARATOR, strlen(SEPARATOR));
    fuzz_input part = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    size_t taken = part.size + (end ? strlen(SEPARATOR) : 0);
    *rest = (fuzz_input){rest->data + taken, rest->size - taken};
    return part;
}

const char *fuzz_folder(void)
{
    const char *folder = getenv("FUZZ_FOLDER");
    FUZZ_REQUIRE(folder);
    return folder;
}

const char *fuzz_write(const char *name, fuzz_input content)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", fuzz_folder(), name);
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    FUZZ_REQUIRE(file >= 0 && write(file, content.data, content.size) == (ssize_t)content.size);
    close(file);
    return path;
}

void fuzz_write_parts(fuzz_input input, const char *const *names)
{
    for (; *names; names++) {
        fuzz_input part = fuzz_next_part(&input);
        const char *path = fuzz_write(*names, part);
        FUZZ_REQUIRE(part.size || unlink(path) == 0);
    }
}

bool fuzz_goes_deep(void)
{
    return is_deep;
}

gantry_runtime *fuzz_runtime(void)
{
    static const char *const settings[] = {"GANTRY_BACKENDS=cpu", "GANTRY_THREADS=1",
                                           "GANTRY_MEMORY=cpu=8MiB", NULL};
    static gantry_runtime *runtime;
    gantry_runtime_options options = {.struct_size = sizeof options, .settings = settings};
    FUZZ_REQUIRE(runtime || gantry_runtime_create(&options, &runtime) == GANTRY_OK);
    return runtime;
}

/* ---- A read past the end of a mapped file is a finding, even within its last page ---- */

void *__interceptor_mmap(void *address, size_t bytes, int access, int flags, int file, off_t start);

static size_t rest_of_page(size_t bytes)
{
    return -bytes % (size_t)sysconf(_SC_PAGESIZE);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
GANTRY_API void *mmap(void *address, size_t bytes, int access, int flags, int file, off_t start)
{
    char *mapped = __interceptor_mmap(address, bytes, access, flags, file, start);
    if (mapped != MAP_FAILED && file >= 0) {
        __asan_poison_memory_region(mapped + bytes, rest_of_page(bytes));
    }
    return mapped;
}

GANTRY_API int munmap(void *address, size_t bytes)
{
    __asan_unpoison_memory_region((char *)address + bytes, rest_of_page(bytes));
    return (int)syscall(SYS_munmap, address, bytes);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* ---- libFuzzer's entry points ---- */

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* libFuzzer counts wall time. This lets `ulimit -t` end a run, with its statistics. */
static void end_run(int number)
{
    (void)number;
    raise(SIGUSR1);
}

int LLVMFuzzerInitialize(int *count, char ***arguments)
{
    (void)count, (void)arguments;
    has_seeds_only = getenv("FUZZ_SEEDS_ONLY") != NULL;
    signal(SIGXCPU, end_run);
    return 0;
}

__attribute__((no_sanitize("coverage"))) static bool is_chosen(const uint8_t *data, size_t size)
{
    size_t sum = 0;
    for (size_t i = 0; i < size; i++) {
        sum += data[i];
    }
    return sum % 8 == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    is_deep = has_seeds_only || is_chosen(data, size);
    gantry_fail(GANTRY_OK, "%s", "");
    gantry_status status = fuzz_one((fuzz_input){(const char *)data, size});
    FUZZ_REQUIRE(status == GANTRY_OK || (!has_seeds_only && *gantry_error_message()));
    return 0;
}
