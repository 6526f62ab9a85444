/* Random graphs over two mock GPUs and the CPU, against the same op by op on the CPU. */
#include "tests/core/mixes.h"

enum { SEEDS = 120 };

START_TEST(pinned_graphs_with_named_sizes_give_the_plain_results)
{
    static const char *const levels[] = {
        "GANTRY_OPTIMIZE=none", "GANTRY_OPTIMIZE=basic",
        "GANTRY_OPTIMIZE=", "GANTRY_OPTIMIZE=", "GANTRY_OPTIMIZE="};
    gantry_scheduler *plain = new_scheduler(SETTINGS(levels[0], "GANTRY_THREADS=1"), "cpu");
    gantry_scheduler *mixed = new_scheduler(
        SETTINGS(TWO_GPUS, levels[_i % COUNT(levels)], "GANTRY_OFFLOAD_MIN_BATCH=2",
                 _i % 3 ? "GANTRY_MOCK_DIRECT=" : "GANTRY_MOCK_DIRECT=3",
                 _i & 1 ? "GANTRY_MOCK_SPEED=1" : "GANTRY_MOCK_SPEED=",
                 _i & 2 ? "GANTRY_MOCK_REFUSE=112,113,114,115,116" : "GANTRY_MOCK_REFUSE="),
        _i & 4 ? "mock" : NULL);
    assert_mix_runs_like_plain(_i, mixed, "mock:0", "mock:1", plain);
    gantry_release(mixed);
    gantry_release(plain);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = new_suite("mixing", &suite);
    tcase_add_loop_test(tests, pinned_graphs_with_named_sizes_give_the_plain_results, 0, SEEDS);
    return suite;
}
