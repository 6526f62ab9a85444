/* The kernel cache, with made-up sources and binaries. */
#include "plugins/common/cache.h"
#include "tests/support/harness.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BINARY_BYTES = 100000, NOBODY = 65534 };

static int messages;

static void count_message(const gantry_host *host, gantry_log_level level, const char *format, ...)
{
    (void)host;
    (void)level;
    (void)format;
    messages++;
}

/* The folder is relative to the test's own. */
static gantry_host host = {.cache_folder = "new/cache", .log = count_message};

static void enter_folder(void)
{
    ck_assert_int_eq(chdir(test_folder()), 0);
}

static void store(const char *identity, const char *source, int filling)
{
    static char binary[BINARY_BYTES];
    memset(binary, filling, sizeof binary);
    gpu_kernel kernel = {
        .name = "test", .source = (char *)source, .binary = binary, .binary_bytes = sizeof binary};
    gpu_cache_store(&host, identity, &kernel);
}

/* What the binary is filled with; 0 if there is none, and -1 if it is not as stored. */
static int load(const char *identity, const char *source)
{
    gpu_kernel kernel = {.name = "test", .source = (char *)source};
    if (!gpu_cache_load(&host, identity, &kernel)) {
        return 0;
    }
    const unsigned char *bytes = kernel.binary;
    bool whole = kernel.binary_bytes == BINARY_BYTES && !memcmp(bytes, bytes + 1, BINARY_BYTES - 1);
    int filling = whole ? bytes[0] : -1;
    free(kernel.binary);
    return filling;
}

static glob_t find_entries(size_t count)
{
    glob_t entries;
    ck_assert_int_eq(glob("new/cache/kernels/*", 0, NULL, &entries), 0);
    ck_assert_uint_eq(entries.gl_pathc, count);
    return entries;
}

START_TEST(is_keyed_by_source_and_identity)
{
    store("one", "a", 1);
    store("one", "b", 2);
    store("two", "a", 3);
    ck_assert_int_eq(load("one", "a"), 1);
    ck_assert_int_eq(load("one", "b"), 2);
    ck_assert_int_eq(load("two", "a"), 3);
    ck_assert_int_eq(load("two", "b"), 0);
    ck_assert_int_eq(messages, 0);
}
END_TEST

enum { EMPTIED, CUT, LENGTHENED, CHANGED, PIPE, DAMAGES };

static bool damage(const char *path, int kind)
{
    if (kind == PIPE) {
        return unlink(path) == 0 && mkfifo(path, S_IRWXU) == 0;
    }
    if (kind == CHANGED) {
        int file = open(path, O_WRONLY);
        return pwrite(file, "x", 1, BINARY_BYTES / 2) == 1 && close(file) == 0;
    }
    return truncate(path, kind == EMPTIED ? 0 : kind == CUT ? BINARY_BYTES : 2 * BINARY_BYTES) == 0;
}

START_TEST(replaces_a_damaged_entry)
{
    store("one", "a", 1);
    glob_t entries = find_entries(1);
    ck_assert(damage(entries.gl_pathv[0], _i));
    globfree(&entries);
    ck_assert_int_eq(load("one", "a"), 0);
    ck_assert_int_eq(messages, 1);
    store("one", "a", 2);
    ck_assert_int_eq(load("one", "a"), 2);
}
END_TEST

START_TEST(refuses_an_entry_under_another_name)
{
    store("one", "a", 1);
    store("one", "b", 2);
    glob_t entries = find_entries(2);
    ck_assert_int_eq(rename(entries.gl_pathv[0], entries.gl_pathv[1]), 0);
    globfree(&entries);
    ck_assert_int_eq(load("one", "a"), 0);
    ck_assert_int_eq(load("one", "b"), 0);
}
END_TEST

START_TEST(still_reads_a_folder_that_it_cannot_write)
{
    /* Root may write anywhere, so it becomes another user for a while. */
    uid_t user = geteuid();
    ck_assert_int_eq(chmod(".", S_IRWXU | S_IRWXG | S_IRWXO), 0);
    if (user == 0 && seteuid(NOBODY) != 0) {
        test_skip("root cannot become another user here");
    }
    store("one", "a", 1);
    ck_assert_int_eq(chmod("new/cache/kernels", S_IRUSR | S_IXUSR), 0);
    store("one", "b", 2);
    int kept = load("one", "a");
    int added = load("one", "b");
    ck_assert_int_eq(chmod("new/cache/kernels", S_IRWXU), 0);
    ck_assert_int_eq(seteuid(user), 0);
    ck_assert_int_eq(kept, 1);
    ck_assert_int_eq(added, 0);
    ck_assert_int_eq(messages, 1);
}
END_TEST

START_TEST(does_without_a_folder)
{
    host.cache_folder = _i == 0 ? NULL : "/dev/null/cache";
    store("one", "a", 1);
    ck_assert_int_eq(load("one", "a"), 0);
}
END_TEST

START_TEST(processes_always_see_a_whole_entry)
{
    enum { PROCESSES = 4, ROUNDS = 100 };
    for (int process = 1; process <= PROCESSES; process++) {
        if (fork() != 0) {
            continue;
        }
        bool whole = true;
        for (int round = 0; round < ROUNDS; round++) {
            store("one", "a", process);
            whole &= load("one", "a") > 0;
        }
        _exit(whole && messages == 0 ? 0 : 1);
    }
    for (int process = 0; process < PROCESSES; process++) {
        int status = -1;
        wait(&status);
        ck_assert_int_eq(status, 0);
    }
    glob_t entries = find_entries(1);
    globfree(&entries);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("gpu-cache");
    TCase *cache = tcase_create("cache");
    tcase_add_checked_fixture(cache, enter_folder, NULL);
    tcase_add_test(cache, is_keyed_by_source_and_identity);
    tcase_add_loop_test(cache, replaces_a_damaged_entry, 0, DAMAGES);
    tcase_add_test(cache, refuses_an_entry_under_another_name);
    tcase_add_test(cache, still_reads_a_folder_that_it_cannot_write);
    tcase_add_loop_test(cache, does_without_a_folder, 0, 2);
    tcase_add_test(cache, processes_always_see_a_whole_entry);
    suite_add_tcase(suite, cache);
    return suite;
}
