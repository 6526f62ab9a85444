/* Profiles and calibrations. */
#include "tests/core/chains.h"

#include <jansson.h>
#include <stdlib.h>

/* The mock claims to be far quicker than the CPU that does its work. */
START_TEST(a_profile_is_a_chrome_trace_and_corrects_later_estimates)
{
    setenv("GANTRY_PROFILE", test_path("profile"), 1);
    gantry_scheduler *scheduler =
        new_scheduler(SETTINGS("GANTRY_MOCK_SPEED=1000000", "GANTRY_MOCK_REFUSE=11"), "mock");
    gantry_graph *graph = new_graph();
    gantry_output(graph, "y\"\\\n\xff", chain(graph, UNARY(TANH, batch_input(graph)), 0, 3));
    gantry_output(graph, "\"z\"", gantry_softmax(graph, gantry_iota(graph, GANTRY_F32, 1 << 21)));
    double estimates[3];
    for (int turn = 0; turn < 3; turn++) {
        gantry_plan *plan = plan_on(scheduler, graph);
        estimates[turn] =
            plan_info(plan)->splits[plan_info(plan)->split_count - 2]->estimated_seconds;
        write_rows(plan, MOST_ROWS);
        ck_assert_ok(turn ? gantry_scheduler_reset(scheduler) : gantry_plan_run(plan));
        gantry_release(plan);
    }
    ck_assert_double_ne(estimates[1], estimates[0]);
    ck_assert_double_eq(estimates[2], estimates[0]);
    gantry_release(scheduler);
    gantry_release(graph);

    json_t *events = json_load_file(test_path("profile"), 0, NULL);
    json_t *lanes = json_object();
    for (size_t i = 1; i < json_array_size(events); i++) {
        json_t *event = json_array_get(events, i);
        ck_assert_double_gt(json_number_value(json_object_get(event, "ts")), 0);
        json_object_set(lanes, json_string_value(json_object_get(event, "tid")), event);
    }
    ck_assert_uint_eq(json_object_size(lanes), 4);
    ck_assert(json_object_get(lanes, "to mock:0") && json_object_get(lanes, "cpu:0"));
    json_decref(lanes);
    json_decref(events);
}
END_TEST

static double estimate_with(const char *threads)
{
    gantry_plan *plan =
        new_plan(SETTINGS("GANTRY_BACKENDS=mock", "GANTRY_MOCK_SPEED=10", threads), chain_graph(1));
    double seconds = plan_info(plan)->splits[0]->estimated_seconds;
    gantry_release(plan);
    return seconds;
}

START_TEST(a_calibration_lasts_for_the_machine_that_it_was_made_on)
{
    setenv("GANTRY_CACHE_DIR", test_path("new/folder"), 1);
    double reported = estimate_with("GANTRY_THREADS=2");
    gantry_runtime *runtime = new_runtime(
        SETTINGS("GANTRY_MOCK_SPEED=10", "GANTRY_THREADS=2", "GANTRY_MEMORY=mock=80MiB"));
    gantry_rates rates = {.struct_size = sizeof rates};
    ck_assert_ok(gantry_runtime_calibrate(runtime, "mock:0", &rates));
    gantry_release(runtime);

    double flops = 2.0 * MOST_ROWS * WIDTH * WIDTH;
    ck_assert_double_ne(estimate_with("GANTRY_THREADS=2"), reported);
    ck_assert_double_gt(estimate_with("GANTRY_THREADS=2"), flops / rates.exact_flops);
    ck_assert_double_eq(estimate_with("GANTRY_THREADS=3"), reported);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = new_suite("measuring", &suite);
    tcase_add_test(tests, a_profile_is_a_chrome_trace_and_corrects_later_estimates);
    tcase_add_test(tests, a_calibration_lasts_for_the_machine_that_it_was_made_on);
    return suite;
}
