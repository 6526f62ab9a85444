/* Every trial of `endure`, a few turns each, on the CPU and on the first Vulkan and OpenCL device.
 * scripts/endure runs them in full, on any device. */
#include "tests/reliability/endure.h"
#include "tests/support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define FOLDER BUILD_FOLDER "/tests/reliability"

static const char *const devices[] = {"cpu", "vulkan:0", "opencl:0"};

static const struct {
    const char *name;
    int on_cpu;
    int on_others;
} trials[] = {{"cycles", 100, 6},    {"reloads", 20, 3},     {"processes", 10, 2},
              {"exit-idle", 2, 1},   {"exit-started", 8, 2}, {"exit-running", 4, 2},
              {"exit-call", 2, 1},   {"orders", 60, 4},      {"forks", 4, 1},
              {"threads", 4, 1},     {"cancels", 8, 1},      {"indices", 1, 1},
              {"allocations", 64, 8}};

START_TEST(a_trial_passes)
{
    const char *device = devices[_i / COUNT(trials)];
    int trial = _i % COUNT(trials);
    setenv("ENDURE", FOLDER, 1);
    char text[3000];
    snprintf(text, sizeof text, "\"$ENDURE/endure\" \"$ENDURE/.libs/trials.so\" %s %s %d", device,
             trials[trial].name,
             device == *devices ? trials[trial].on_cpu : trials[trial].on_others);
    FILE *output = popen(text, "r");
    ck_assert_ptr_nonnull(output);
    text[fread(text, 1, sizeof text - 1, output)] = '\0';
    int ending = pclose(output);
    if (WIFEXITED(ending) && WEXITSTATUS(ending) == ABSENT_STATUS && device != *devices) {
        test_skip("%s", text);
    }
    ck_assert_msg(ending == 0, "%s", text);
    fputs(text, stdout);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("endurance");
    for (int i = 0; i < COUNT(devices); i++) {
        TCase *tests = tcase_create(devices[i]);
        tcase_add_loop_test(tests, a_trial_passes, i * COUNT(trials), (i + 1) * COUNT(trials));
        suite_add_tcase(suite, tests);
    }
    return suite;
}
