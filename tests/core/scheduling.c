/* The scheduler: strategies, levels, pins, and runs side by side. */
#include "tests/core/chains.h"

#include <stdlib.h>
#include <string.h>

/* A stem, a long branch and a short one, and a tail. */
static gantry_graph *branching_graph(void)
{
    gantry_graph *graph = new_graph();
    gantry_value *stem = chain(graph, batch_input(graph), 0, 6);
    gantry_value *left = chain(graph, stem, 6, 5);
    gantry_value *right = chain(graph, stem, 11, 4);
    gantry_output(graph, "y", chain(graph, BINARY(ADD, left, right), 15, 1));
    return graph;
}

/* A letter for the device of each matmul. */
static void describe_matmuls(gantry_plan *plan, char text[64])
{
    const gantry_plan_info *info = plan_info(plan);
    size_t length = 0;
    for (size_t i = 0; i < info->node_count; i++) {
        const char *device = info->splits[info->nodes[i]->split]->device;
        if (strcmp(info->nodes[i]->op, "matmul") == 0) {
            text[length++] = device[*device == 'c' ? 0 : strlen(device) - 1];
        }
    }
    text[length] = '\0';
}

START_TEST(each_strategy_has_a_plan_of_its_own)
{
    enum { STRATEGIES = GANTRY_STRATEGY_LATENCY + 1 };
    char matmuls[STRATEGIES][64];
    double seconds[STRATEGIES];
    gantry_graph *graph = branching_graph();
    for (int strategy = 0; strategy < STRATEGIES; strategy++) {
        gantry_scheduler *scheduler =
            new_scheduler(SETTINGS(TWO_GPUS, "GANTRY_MOCK_SPEED=10"), NULL);
        gantry_scheduler_options options = options_of(scheduler);
        options.strategy = (gantry_strategy)strategy;
        ck_assert_ok(gantry_scheduler_set_options(scheduler, &options));
        ck_assert_ok(gantry_scheduler_prefer(scheduler, "layer.[12]", "mock:1"));
        gantry_plan *plan = plan_on(scheduler, graph);
        describe_matmuls(plan, matmuls[strategy]);
        seconds[strategy] = plan_info(plan)->estimated_seconds;
        for (int other = 0; other < strategy; other++) {
            ck_assert_msg(strcmp(matmuls[other], matmuls[strategy]) != 0, "%d and %d are both %s",
                          other, strategy, matmuls[other]);
        }
        ck_assert((plan_info(plan)->bytes_moved == 0) == (strategy == GANTRY_STRATEGY_LOCALITY));
        ck_assert((plan_info(plan)->pipeline_depth > 1) ==
                  (strategy == GANTRY_STRATEGY_THROUGHPUT));
        ck_assert(strategy != GANTRY_STRATEGY_LATENCY || has_parallel_splits(plan));
        assert_runs_like_the_cpu(plan, graph, MOST_ROWS);
        gantry_release(plan);
        gantry_release(scheduler);
    }
    ck_assert_str_eq(matmuls[GANTRY_STRATEGY_AUTO], "0000000000000000");
    ck_assert_int_eq(strncmp(matmuls[GANTRY_STRATEGY_PREFERRED] + 1, "11", 2), 0);
    ck_assert_double_lt(seconds[GANTRY_STRATEGY_LATENCY], 0.9 * seconds[GANTRY_STRATEGY_AUTO]);
    gantry_release(graph);
}
END_TEST

static const struct {
    const char *settings[3];
    const char *devices;
    const char *first_matmul;
} automatic[] = {
    {{"GANTRY_MOCK_SPEED=1", NULL}, NULL, "c"},
    {{"GANTRY_MOCK_SPEED=1", NULL}, "mock", "0"},
    {{"GANTRY_MOCK_SPEED=10", NULL}, NULL, "0"},
    {{"GANTRY_MOCK_SPEED=10", "GANTRY_MOCK_CLASSES=2"}, NULL, "c"},
    {{"GANTRY_MOCK_SPEED=10", "GANTRY_MOCK_FAIL_AT=2"}, NULL, "c"},
};

START_TEST(auto_takes_the_quickest_device_that_works_unless_told_an_order)
{
    const char *const *given = automatic[_i].settings;
    gantry_scheduler *scheduler =
        new_scheduler(SETTINGS(PLAIN_CPU, given[0], given[1]), automatic[_i].devices);
    gantry_graph *graph = chain_graph(4);
    gantry_plan *plan = plan_on(scheduler, graph);
    char matmuls[64];
    describe_matmuls(plan, matmuls);
    ck_assert_uint_eq(strspn(matmuls, automatic[_i].first_matmul), 4);
    gantry_release(plan);
    gantry_release(graph);
    gantry_release(scheduler);
}
END_TEST

START_TEST(higher_levels_split_less_and_need_less)
{
    static const char *const levels[] = {"None", "basic", "standard", "aggressive"};
    gantry_graph *graph = branching_graph();
    gantry_plan *plans[COUNT(levels)];
    for (int level = 0; level < COUNT(levels); level++) {
        setenv("GANTRY_OPTIMIZE", levels[level], 1);
        gantry_scheduler *scheduler = new_scheduler(SETTINGS(PLAIN_CPU), NULL);
        plans[level] = plan_on(scheduler, graph);
        gantry_release(scheduler);
        assert_runs_like_the_cpu(plans[level], graph, MOST_ROWS);
    }
    ck_assert_uint_eq(plan_info(plans[0])->split_count, plan_info(plans[0])->node_count);
    ck_assert_uint_eq(plan_info(plans[1])->split_count, 1);
    ck_assert_uint_eq(plan_info(plans[1])->splits[0]->group_count, plan_info(plans[1])->node_count);
    ck_assert_uint_lt(plan_info(plans[2])->splits[0]->group_count, 20);
    ck_assert_uint_lt(memory_on(plans[2], "mock:0")->working_bytes,
                      memory_on(plans[1], "mock:0")->working_bytes / 2);
    for (int level = 0; level < COUNT(levels); level++) {
        gantry_release(plans[level]);
    }
    gantry_release(graph);
}
END_TEST

/* Each exp is quicker on the GPU by less than a transfer takes, so no greedy tactic moves them, and
 * filling the GPU drags along a long input that only a cheap op reads. */
START_TEST(the_aggressive_level_finds_what_the_tactics_miss)
{
    gantry_graph *graph = new_graph();
    gantry_value *x = gantry_input(graph, "long", GANTRY_F32, SHAPE(1 << 22));
    x = gantry_reduce(graph, GANTRY_REDUCE_MAX, x, 1, false);
    x = BINARY(ADD, x, gantry_input(graph, "short", GANTRY_F32, SHAPE(5000)));
    for (int i = 0; i < 100; i++) {
        x = UNARY(EXP, x);
    }
    gantry_output(graph, "y", x);
    double seconds[2];
    for (int i = 0; i < 2; i++) {
        gantry_scheduler *scheduler =
            new_scheduler(SETTINGS(PLAIN_CPU, "GANTRY_MOCK_SPEED=20",
                                   i ? "GANTRY_OPTIMIZE=aggressive" : "GANTRY_OPTIMIZE="),
                          NULL);
        gantry_plan *plan = plan_on(scheduler, graph);
        seconds[i] = plan_info(plan)->estimated_seconds;
        gantry_release(plan);
        gantry_release(scheduler);
    }
    ck_assert_double_lt(seconds[1], 0.95 * seconds[0]);
    gantry_release(graph);
}
END_TEST

START_TEST(a_pin_holds_until_it_is_removed)
{
    gantry_scheduler *scheduler = new_scheduler(SETTINGS(TWO_GPUS, "GANTRY_MOCK_REFUSE=8"), "mock");
    size_t count = 0;
    const char *const *names = NULL;
    ck_assert_ok(gantry_scheduler_devices(scheduler, &count, &names));
    ck_assert_uint_eq(count, 3);
    ck_assert_str_eq(names[2], "cpu:0");

    gantry_graph *graph = new_graph();
    gantry_value *x = batch_input(graph);
    gantry_value *middle = chain(graph, x, 0, 1);
    gantry_value *unused = UNARY(LOG, x);
    gantry_output(graph, "y", chain(graph, middle, 1, 1));
    ck_assert_ok(gantry_scheduler_pin(scheduler, middle, "Mock:1"));
    for (int turn = 0; turn < 3; turn++) {
        ck_assert_ok(turn == 1   ? gantry_scheduler_reset(scheduler)
                     : turn == 2 ? gantry_scheduler_pin(scheduler, middle, NULL)
                                 : GANTRY_OK);
        gantry_plan *plan = plan_on(scheduler, graph);
        ck_assert_str_eq(place_of(plan, middle), turn < 2 ? "mock:1" : "mock:0");
        ck_assert_str_eq(place_of(plan, x), "host");
        ck_assert_fails(gantry_plan_locate(plan, unused, &(const char *){NULL}),
                        GANTRY_ERROR_ARGUMENT, "does not compute");
        assert_runs_like_the_cpu(plan, graph, 4);
        gantry_release(plan);
    }

    ck_assert_fails(gantry_scheduler_pin(scheduler, x, "mock:0"), GANTRY_ERROR_ARGUMENT,
                    "comes from the host");
    ck_assert_fails(gantry_scheduler_pin(scheduler, middle, "mock:2"), GANTRY_ERROR_DEVICE,
                    "the last one is mock:1");
    ck_assert_ok(gantry_scheduler_pin(scheduler, unused, "mock:0"));
    gantry_output(graph, "z", unused);
    ck_assert_fails(gantry_plan_create(scheduler, graph, &(gantry_plan *){NULL}),
                    GANTRY_ERROR_UNSUPPORTED, "a pin is impossible: mock:0 does not support log");
    gantry_release(graph);
    gantry_release(scheduler);
}
END_TEST

/* The mock works only when it is waited for, so the trace shows what was in flight together. */
START_TEST(splits_run_side_by_side_only_with_parallel_execution)
{
    setenv("GANTRY_TRACE", test_path("trace"), 1);
    gantry_scheduler *scheduler = new_scheduler(
        SETTINGS(PLAIN_CPU, "GANTRY_STRATEGY=preferred", "GANTRY_PREFER= layer.1 = cpu"), "mock");
    unsetenv("GANTRY_TRACE");
    gantry_scheduler_options options = options_of(scheduler);
    options.parallel = _i;
    options.level = _i ? GANTRY_LEVEL_STANDARD
                       : GANTRY_LEVEL_BASIC; /* fusion would leave one split on the mock */
    ck_assert_ok(gantry_scheduler_set_options(scheduler, &options));
    gantry_graph *graph = new_graph();
    gantry_value *x = batch_input(graph);
    gantry_value *left = chain(graph, x, 0, 1);
    gantry_value *right = chain(graph, x, 1, 1);
    gantry_value *sum = BINARY(ADD, left, right);
    gantry_output(graph, "y", sum);
    ck_assert_ok(gantry_scheduler_pin(scheduler, sum, "mock"));
    gantry_plan *plan = plan_on(scheduler, graph);
    ck_assert_str_eq(split_devices(plan), "mock:0 cpu:0 mock:0");
    ck_assert_str_eq(place_of(plan, right), "cpu:0"); /* with the matmul that was preferred */
    ck_assert_uint_eq(plan_info(plan)->splits[1]->dependency_count, 0);
    ck_assert_uint_eq(plan_info(plan)->splits[2]->dependency_count, 2);
    ck_assert(has_parallel_splits(plan) == options.parallel);
    assert_runs_like_the_cpu(plan, graph, MOST_ROWS);
    const char *launch = strstr(read_text(test_path("trace")), "mock launch");
    ck_assert((strstr(launch, "run split 1 on cpu:0") < strstr(launch, "mock wait")) ==
              options.parallel);
    gantry_release(plan);
    gantry_release(scheduler);
    gantry_release(graph);
}
END_TEST

START_TEST(started_plans_form_a_pipeline)
{
    gantry_scheduler *scheduler = new_scheduler(
        SETTINGS(TWO_GPUS, "GANTRY_MOCK_SPEED=10", "GANTRY_STRATEGY=throughput"), NULL);
    gantry_graph *graph = chain_graph(12);
    gantry_plan *plans[4];
    for (int i = 0; i < COUNT(plans); i++) {
        plans[i] = plan_on(scheduler, graph);
        write_rows(plans[i], MOST_ROWS);
    }
    ck_assert_uint_ge(plan_info(plans[0])->pipeline_depth, 2);
    assert_runs_like_the_cpu(plans[3], graph, MOST_ROWS);
    ck_assert_fails(gantry_plan_wait(plans[0], -1), GANTRY_ERROR_STATE, "no run has been started");
    for (int turn = 0; turn < 30; turn++) {
        gantry_plan *plan = plans[turn % 3];
        if (turn >= 3) {
            ck_assert_ok(gantry_plan_wait(plan, turn % 2 ? -1 : 500));
            assert_close(plan, plans[3], (size_t)MOST_ROWS * WIDTH);
        }
        ck_assert_ok(gantry_plan_start(plan));
    }
    ck_assert_fails(gantry_plan_start(plans[0]), GANTRY_ERROR_STATE, "has not been waited for");
    for (int i = 0; i < COUNT(plans); i++) {
        gantry_release(plans[i]);
    }
    gantry_release(scheduler);
    gantry_release(graph);
}
END_TEST

START_TEST(a_wait_times_out_and_a_cancelled_run_says_so)
{
    gantry_graph *graph = new_graph();
    gantry_value *x = gantry_iota(graph, GANTRY_F32, 1 << 20);
    for (int i = 0; i < 20000; i++) {
        x = UNARY(SIN, x);
    }
    gantry_output(graph, "y", x);
    gantry_plan *plan = new_plan(SETTINGS("GANTRY_BACKENDS=cpu"), graph);
    ck_assert_ok(gantry_plan_start(plan));
    ck_assert_fails(gantry_plan_wait(plan, 0.001), GANTRY_ERROR_TIMEOUT, "still going");
    gantry_plan_cancel(plan);
    ck_assert_fails(gantry_plan_wait(plan, -1), GANTRY_ERROR_CANCELLED, "cancelled");
    gantry_release(plan);
}
END_TEST

START_TEST(a_pin_holds_for_a_small_constant)
{
    gantry_scheduler *scheduler = new_scheduler(SETTINGS(TWO_GPUS), "mock");
    gantry_graph *graph = new_graph();
    gantry_value *bias = random_array(graph, 1, SHAPE(WIDTH));
    gantry_output(graph, "y", BINARY(ADD, batch_input(graph), bias));
    ck_assert_ok(gantry_scheduler_pin(scheduler, bias, _i ? "cpu" : "mock:1"));
    gantry_plan *plan = plan_on(scheduler, graph);
    for (size_t rows = 1; rows <= MOST_ROWS; rows *= MOST_ROWS) {
        assert_runs_like_the_cpu(plan, graph, rows);
        ck_assert_str_eq(place_of(plan, bias), _i ? "host" : "mock:1");
    }
    gantry_release(plan);
    gantry_release(graph);
    gantry_release(scheduler);
}
END_TEST

START_TEST(a_pin_holds_for_an_op_whose_matrix_is_cut)
{
    gantry_scheduler *scheduler =
        new_scheduler(SETTINGS(TWO_GPUS, "GANTRY_MOCK_LARGEST=1000000"), "mock");
    gantry_graph *graph = new_graph();
    gantry_value *matrix = random_array(graph, 1, SHAPE(2048, WIDTH));
    gantry_value *y = _i ? gantry_gather(graph, matrix, gantry_iota(graph, GANTRY_I32, 2), 0)
                         : gantry_linear(graph, gantry_iota(graph, GANTRY_F32, WIDTH), matrix);
    gantry_output(graph, "y", y);
    ck_assert_ok(gantry_scheduler_pin(scheduler, y, "mock:1"));
    gantry_plan *plan = plan_on(scheduler, graph);
    ck_assert_str_eq(split_devices(plan), "mock:0 mock:1");
    ck_assert_uint_eq(plan_info(plan)->splits[0]->node_count, 1);
    gantry_release(plan);
    gantry_release(graph);
    gantry_release(scheduler);
}
END_TEST

START_TEST(a_preference_in_the_settings_yields_where_a_scheduler_lacks_its_device)
{
    gantry_scheduler *scheduler =
        new_scheduler(SETTINGS("GANTRY_STRATEGY=preferred", "GANTRY_PREFER=layer.*=mock"), "cpu");
    ck_assert_fails(gantry_scheduler_prefer(scheduler, "*", "mock"), GANTRY_ERROR_DEVICE,
                    "not one of the scheduler's devices");
    gantry_graph *graph = chain_graph(1);
    gantry_plan *plan = plan_on(scheduler, graph);
    ck_assert_str_eq(split_devices(plan), "cpu:0");
    gantry_release(plan);
    gantry_release(graph);
    gantry_release(scheduler);
}
END_TEST

/* The long chain is slow to compile, which gives a later call the time to overtake the run. */
START_TEST(a_started_run_has_its_turn_at_the_state_before_later_calls)
{
    gantry_scheduler *scheduler = new_scheduler(NULL, "cpu");
    gantry_plan *plans[2];
    for (int i = 0; i < 2; i++) {
        gantry_graph *graph = new_graph();
        gantry_value *state = gantry_state(graph, "s", GANTRY_F32, 0, NULL);
        gantry_value *x = gantry_scalar(graph, GANTRY_F32, 7);
        for (int step = 0; step < 20000 && !i; step++) {
            x = UNARY(ABS, x);
        }
        gantry_output(graph, "y", i ? state : gantry_update(graph, state, x));
        plans[i] = plan_on(scheduler, graph);
        gantry_release(graph);
    }
    ck_assert_ok(gantry_plan_start(plans[0]));
    ck_assert_ok(gantry_plan_run(plans[1]));
    ck_assert_float_eq(*float_result(plans[1], "y", 1), 7);
    ck_assert_ok(gantry_plan_wait(plans[0], -1));
    gantry_release(plans[0]);
    gantry_release(plans[1]);
    gantry_release(scheduler);
}
END_TEST

/* The state lives on the host. One GPU may still be reading it when the other's version comes. */
START_TEST(a_download_waits_for_other_readers_of_its_memory)
{
    setenv("GANTRY_TRACE", test_path("trace"), 1);
    gantry_scheduler *scheduler = new_scheduler(SETTINGS(TWO_GPUS), "mock");
    gantry_graph *graph = new_graph();
    gantry_value *state = gantry_state(graph, "s", GANTRY_F32, SHAPE(WIDTH));
    gantry_value *read = UNARY(NEGATE, state);
    gantry_value *written = gantry_update(graph, state, gantry_scalar(graph, GANTRY_F32, 2));
    gantry_value *sum = BINARY(ADD, read, written);
    gantry_value *last = gantry_update(graph, written, sum);
    gantry_value *values[] = {state, read, written, sum, last};
    static const char *const devices[] = {"cpu", "mock:0", "mock:1", "cpu", "mock:1"};
    for (int i = 0; i < COUNT(values); i++) {
        ck_assert_ok(gantry_scheduler_pin(scheduler, values[i], devices[i]));
    }
    gantry_plan *plan = plan_on(scheduler, graph);
    ck_assert_ok(gantry_plan_run(plan));
    const char *run = strstr(read_text(test_path("trace")), "run split 0 on mock:0");
    ck_assert(strstr(run, "mock wait") < strstr(run, "bytes from mock:1"));
    gantry_release(plan);
    gantry_release(graph);
    gantry_release(scheduler);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = new_suite("scheduling", &suite);
    tcase_add_test(tests, each_strategy_has_a_plan_of_its_own);
    tcase_add_loop_test(tests, auto_takes_the_quickest_device_that_works_unless_told_an_order, 0,
                        COUNT(automatic));
    tcase_add_test(tests, higher_levels_split_less_and_need_less);
    tcase_add_test(tests, the_aggressive_level_finds_what_the_tactics_miss);
    tcase_add_test(tests, a_pin_holds_until_it_is_removed);
    tcase_add_loop_test(tests, splits_run_side_by_side_only_with_parallel_execution, 0, 2);
    tcase_add_test(tests, started_plans_form_a_pipeline);
    tcase_add_test(tests, a_wait_times_out_and_a_cancelled_run_says_so);
    tcase_add_loop_test(tests, a_pin_holds_for_a_small_constant, 0, 2);
    tcase_add_loop_test(tests, a_pin_holds_for_an_op_whose_matrix_is_cut, 0, 2);
    tcase_add_test(tests, a_preference_in_the_settings_yields_where_a_scheduler_lacks_its_device);
    tcase_add_test(tests, a_started_run_has_its_turn_at_the_state_before_later_calls);
    tcase_add_test(tests, a_download_waits_for_other_readers_of_its_memory);
    return suite;
}
