/* Memory on devices: budgets, streamed weights, cut matrices, reserves and staging. */
#include "tests/core/chains.h"

#include <stdlib.h>
#include <string.h>

static uint64_t bytes_moved_of(gantry_plan *plan, const char *prefix)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < plan_info(plan)->transfer_count; i++) {
        const gantry_transfer_info *transfer = plan_info(plan)->transfers[i];
        bytes += strncmp(transfer->value, prefix, strlen(prefix)) == 0 ? transfer->bytes : 0;
    }
    return bytes;
}

START_TEST(weights_beyond_the_budget_are_streamed_only_where_the_batch_pays)
{
    enum { LAYERS = 12, BUDGET = 2 << 20 };
    setenv("GANTRY_OFFLOAD_MIN_BATCH", _i == 2 ? "8" : "", 1);
    gantry_scheduler *scheduler =
        new_scheduler(SETTINGS(PLAIN_CPU, "GANTRY_MEMORY=mock=2MiB"), _i ? "mock" : NULL);
    gantry_graph *graph = chain_graph(LAYERS);
    gantry_plan *plan = plan_on(scheduler, graph);
    const gantry_memory_info *gpu = memory_on(plan, "mock:0");
    uint64_t on_host =
        (uint64_t)LAYERS * MATRIX_BYTES - gpu->constant_bytes / MATRIX_BYTES * MATRIX_BYTES;
    ck_assert_uint_le(gpu->constant_bytes + gpu->working_bytes, BUDGET);
    ck_assert_uint_ge(gpu->constant_bytes, (uintmax_t)3 * MATRIX_BYTES);
    ck_assert_uint_lt(memory_on(plan, "host")->constant_bytes, on_host + 1024);
    for (size_t rows = 1; rows <= MOST_ROWS; rows *= 2) {
        assert_runs_like_the_cpu(plan, graph, rows);
        ck_assert_uint_eq(bytes_moved_of(plan, "layer"), rows >= (_i == 2 ? 8 : 32) ? on_host : 0);
        ck_assert(rows >= (_i == 2 ? 8 : 32) || plan_info(plan)->split_count == 2);
    }

    gantry_scheduler_options options = options_of(scheduler);
    double overlapped = plan_info(plan)->estimated_seconds;
    gantry_release(plan);
    options.overlap = false;
    ck_assert_ok(gantry_scheduler_set_options(scheduler, &options));
    plan = plan_on(scheduler, graph);
    assert_runs_like_the_cpu(plan, graph, MOST_ROWS);
    ck_assert_double_lt(overlapped, plan_info(plan)->estimated_seconds);
    gantry_release(plan);
    gantry_release(graph);
    gantry_release(scheduler);
}
END_TEST

START_TEST(all_variants_share_one_copy_of_rearranged_weights)
{
    gantry_graph *graph = chain_graph(2);
    gantry_plan *plan = new_plan(SETTINGS("GANTRY_BACKENDS=cpu"), graph);
    ck_assert_uint_eq(memory_on(plan, "host")->constant_bytes / MATRIX_BYTES, 2);
    gantry_release(plan);
}
END_TEST

START_TEST(state_that_is_read_together_lives_together)
{
    gantry_graph *graph = new_graph();
    gantry_value *x = gantry_input(graph, "x", GANTRY_F32, SHAPE(1, 1, 64));
    gantry_value *row = gantry_iota(graph, GANTRY_I32, 1);
    for (char name[] = "0k"; *name < '4'; ++*name) {
        gantry_value *caches[2];
        for (int i = 0; i < 2; i++) {
            name[1] = "kv"[i];
            caches[i] = gantry_update_rows(
                graph, gantry_state(graph, name, GANTRY_F32, SHAPE(4096, 1, 64)), row, x);
        }
        x = gantry_attention(graph, x, caches[0], caches[1], NULL);
    }
    gantry_output(graph, "y", x);
    gantry_plan *plan =
        new_plan(SETTINGS("GANTRY_BACKENDS=mock", PLAIN_CPU, "GANTRY_MEMORY=mock=3.7MiB"), graph);
    ck_assert_uint_eq(memory_on(plan, "mock:0")->state_bytes, 2 << 20);
    ck_assert_uint_lt(plan_info(plan)->bytes_moved, 1 << 16);
    gantry_release(plan);
}
END_TEST

START_TEST(one_gpu_through_two_apis_has_one_budget)
{
    gantry_scheduler *scheduler = new_scheduler(
        SETTINGS(PLAIN_CPU, "GANTRY_TWIN_DEVICES=g", "GANTRY_MEMORY=mock=2MiB"), "twin,mock");
    gantry_graph *graph = chain_graph(12);
    gantry_plan *plan = plan_on(scheduler, graph);
    uint64_t used = 0;
    for (size_t i = 1; i < plan_info(plan)->memory_count; i++) {
        used += plan_info(plan)->memories[i]->constant_bytes +
                plan_info(plan)->memories[i]->working_bytes;
    }
    ck_assert(used > 1 << 20 && used <= 2 << 20);
    assert_runs_like_the_cpu(plan, graph, 2);
    gantry_release(plan);
    gantry_release(graph);
    gantry_release(scheduler);
}
END_TEST

enum { TOKENS = 32000, COLUMNS = 2048 };

static float table_entry(int64_t row, int64_t column)
{
    return (float)(row * 3 + column);
}

/* On the host by a pin, or on a device that can hold it only in pieces. */
START_TEST(a_gather_leaves_its_table_where_it_is)
{
    float *table = calloc((size_t)TOKENS * COLUMNS, sizeof *table);
    int32_t tokens[MOST_ROWS];
    for (int64_t i = 0; i < MOST_ROWS; i++) {
        tokens[i] = (int32_t)(TOKENS - 1 - i * 507);
        for (int64_t column = 0; column < COLUMNS; column++) {
            table[(int64_t)tokens[i] * COLUMNS + column] = table_entry(tokens[i], column);
        }
    }
    gantry_tensor *tensor = NULL;
    gantry_tensor_info info = {sizeof info,   GANTRY_F32,      SHAPE(TOKENS, COLUMNS),
                               .data = table, .release = free, .context = table};
    ck_assert_ok(gantry_tensor_create(&info, &tensor));
    gantry_graph *graph = new_graph();
    int64_t batch = gantry_size(graph, "batch", MOST_ROWS, GANTRY_SIZE_SPECIALIZING);
    gantry_value *constant = gantry_constant(graph, "table", tensor);
    gantry_value *rows =
        gantry_gather(graph, constant, gantry_input(graph, "i", GANTRY_I32, SHAPE(batch)), 0);
    gantry_output(graph, "y", UNARY(NEGATE, rows));
    gantry_scheduler *scheduler = new_scheduler(
        SETTINGS(_i ? "GANTRY_MOCK_LARGEST=100000000" : "GANTRY_MOCK_LARGEST="), "mock");
    ck_assert_ok(gantry_scheduler_pin(scheduler, constant, _i ? NULL : "cpu"));
    gantry_plan *plan = plan_on(scheduler, graph);

    for (size_t count = 1; count <= MOST_ROWS; count *= 8) {
        ck_assert_ok(gantry_plan_set_size(plan, "batch", (int64_t)count));
        ck_assert_ok(gantry_plan_write(plan, "i", tokens, count * sizeof *tokens));
        ck_assert_ok(gantry_plan_run(plan));
        const float *result = float_result(plan, "y", count * COLUMNS);
        for (size_t i = 0; i < count; i++) {
            ck_assert_float_eq(result[i * COLUMNS + i], -table_entry(tokens[i], (int64_t)i));
        }
        ck_assert_str_eq(split_devices(plan), _i ? "mock:0" : "cpu:0 mock:0");
        ck_assert_str_eq(place_of(plan, constant), _i ? "mock:0" : "host");
        ck_assert_uint_eq(bytes_moved_of(plan, "table"), 0);
    }
    for (int32_t bad = -1; bad <= TOKENS; bad += TOKENS + 1) {
        tokens[5] = bad;
        ck_assert_ok(gantry_plan_write(plan, "i", tokens, sizeof tokens));
        ck_assert_fails(gantry_plan_run(plan), GANTRY_ERROR_INDEX, "out of range");
    }
    gantry_release(plan);
    gantry_release(scheduler);
    gantry_release(graph);
    gantry_release(tensor);
}
END_TEST

START_TEST(shards_hold_their_share_and_run_side_by_side)
{
    gantry_graph *graph = new_graph();
    gantry_graph_set_precision(graph, GANTRY_PRECISION_EXACT);
    gantry_value *weights =
        _i ? random_q8_0(graph, 1, WIDTH, WIDTH) : random_array(graph, 1, SHAPE(WIDTH, WIDTH));
    gantry_value *x = batch_input(graph);
    gantry_output(graph, "y", gantry_linear(graph, x, weights));
    gantry_scheduler *scheduler = new_scheduler(SETTINGS(TWO_GPUS, "GANTRY_MOCK_SPEED=1"), NULL);
    const char *devices[] = {"mock:0", "mock:1", "cpu"};
    ck_assert_fails(gantry_scheduler_shard(scheduler, weights, 2, devices, (double[]){1, 0}),
                    GANTRY_ERROR_ARGUMENT, "share 1");
    ck_assert_ok(gantry_scheduler_shard(scheduler, weights, 3, devices, (double[]){2, 1, 1}));
    gantry_plan *plan = plan_on(scheduler, graph);
    uint64_t whole = _i ? MATRIX_BYTES / 4 / 32 * 34 : MATRIX_BYTES;
    ck_assert_uint_eq(memory_on(plan, "mock:0")->constant_bytes, whole / 2);
    ck_assert_uint_eq(memory_on(plan, "mock:1")->constant_bytes, whole / 4);
    ck_assert(has_parallel_splits(plan));
    assert_runs_like_the_cpu(plan, graph, MOST_ROWS);
    gantry_release(plan);
    gantry_release(scheduler);
    gantry_release(graph);
}
END_TEST

START_TEST(after_a_reserve_smaller_graphs_allocate_nothing)
{
    setenv("GANTRY_TRACE", test_path("trace"), 1);
    gantry_scheduler *scheduler = new_scheduler(SETTINGS("GANTRY_MOCK_REFUSE=11"), "mock");
    unsetenv("GANTRY_TRACE");
    static const float zeros[WIDTH * WIDTH];
    gantry_tensor *weights = NULL;
    gantry_tensor_info info = {sizeof info, GANTRY_F32, SHAPE(WIDTH, WIDTH), .data = (void *)zeros};
    ck_assert_ok(gantry_tensor_create(&info, &weights));
    size_t reserved = 0;
    for (int64_t rows = 100; rows > 0; rows -= 33) {
        gantry_graph *graph = new_graph();
        gantry_value *x = gantry_input(graph, "x", GANTRY_F32, SHAPE(rows, WIDTH));
        gantry_output(
            graph, "y",
            UNARY(COS, UNARY(TANH, gantry_linear(graph, x, gantry_constant(graph, "w", weights)))));
        if (!reserved) {
            ck_assert_ok(gantry_scheduler_reserve(scheduler, graph));
            reserved = strlen(read_text(test_path("trace")));
        }
        gantry_plan *plan = plan_on(scheduler, graph);
        ck_assert_ok(gantry_plan_write(plan, "x", zeros, (size_t)rows * WIDTH * sizeof *zeros));
        ck_assert_ok(rows == 1 ? gantry_scheduler_reset(scheduler) : GANTRY_OK);
        ck_assert_ok(gantry_plan_run(plan));
        ck_assert_float_eq(float_result(plan, "y", (size_t)rows * WIDTH)[3], 1);
        ck_assert_ptr_null(strstr(read_text(test_path("trace")) + reserved, "allocate"));
        gantry_release(plan);
        gantry_release(graph);
    }
    ck_assert_ptr_nonnull(strstr(read_text(test_path("trace")) + reserved, "mock free"));
    gantry_release(weights);
    gantry_release(scheduler);
}
END_TEST

START_TEST(large_tensors_are_staged_in_both_directions)
{
    enum { LONG = 3000001 };
    gantry_graph *graph = new_graph();
    gantry_output(graph, "y", UNARY(NEGATE, gantry_input(graph, "x", GANTRY_I32, SHAPE(LONG))));
    gantry_plan *plan = new_plan(SETTINGS("GANTRY_BACKENDS=mock"), graph);
    static int32_t data[2][LONG];
    for (int i = 0; i < 2; i++) {
        gantry_tensor *tensor = NULL;
        gantry_tensor_info info = {sizeof info, GANTRY_I32, SHAPE(LONG), .data = data[i]};
        ck_assert_ok(gantry_tensor_create(&info, &tensor));
        ck_assert_ok(gantry_plan_bind(plan, i ? "y" : "x", tensor));
        gantry_release(tensor);
    }
    for (int32_t i = 0; i < LONG; i++) {
        data[0][i] = i;
    }
    ck_assert_ok(gantry_plan_run(plan));
    int32_t right = 0;
    while (right < LONG && data[1][right] == -right) {
        right++;
    }
    ck_assert_int_eq(right, LONG);
    gantry_release(plan);
}
END_TEST

START_TEST(weights_stay_quantized_wherever_the_named_size_of_the_rows_is)
{
    enum { SEQUENCES = 2, BOUND = 5, LENGTH = 3, VALUES = SEQUENCES * LENGTH * WIDTH };
    float x[VALUES];
    uint64_t seed = 1;
    for (int i = 0; i < VALUES; i++) {
        x[i] = random_float(&seed);
    }
    gantry_plan *plans[2];
    for (int i = 0; i < 2; i++) {
        gantry_graph *graph = new_graph();
        int64_t length = i ? LENGTH : gantry_size(graph, "length", BOUND, GANTRY_SIZE_RUN_TIME);
        gantry_value *rows = gantry_input(graph, "x", GANTRY_F32, SHAPE(SEQUENCES, length, WIDTH));
        gantry_graph_set_precision(graph, GANTRY_PRECISION_EXACT);
        gantry_output(graph, "y", gantry_linear(graph, rows, random_q8_0(graph, 1, WIDTH, WIDTH)));
        plans[i] = new_plan(SETTINGS("GANTRY_BACKENDS=cpu"), graph);
        ck_assert_uint_eq(memory_on(plans[i], "host")->constant_bytes,
                          (uintmax_t)MATRIX_BYTES / 4 / 32 * 34);
        ck_assert_ok(i ? GANTRY_OK : gantry_plan_set_size(plans[i], "length", LENGTH));
        ck_assert_ok(gantry_plan_write(plans[i], "x", x, sizeof x));
        ck_assert_ok(gantry_plan_run(plans[i]));
    }
    assert_close(plans[0], plans[1], VALUES);
    gantry_release(plans[0]);
    gantry_release(plans[1]);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = new_suite("offloading", &suite);
    tcase_add_loop_test(tests, weights_beyond_the_budget_are_streamed_only_where_the_batch_pays, 0,
                        3);
    tcase_add_test(tests, all_variants_share_one_copy_of_rearranged_weights);
    tcase_add_test(tests, state_that_is_read_together_lives_together);
    tcase_add_test(tests, one_gpu_through_two_apis_has_one_budget);
    tcase_add_loop_test(tests, a_gather_leaves_its_table_where_it_is, 0, 2);
    tcase_add_loop_test(tests, shards_hold_their_share_and_run_side_by_side, 0, 2);
    tcase_add_test(tests, after_a_reserve_smaller_graphs_allocate_nothing);
    tcase_add_test(tests, large_tensors_are_staged_in_both_directions);
    tcase_add_test(tests, weights_stay_quantized_wherever_the_named_size_of_the_rows_is);
    return suite;
}
