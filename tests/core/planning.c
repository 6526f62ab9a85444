/* What plans look like: placement, transfers, fusion and memory. */
#include "tests/core/fixtures.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* The mock takes ops by their numbers, which the ABI fixes. */
#define REFUSE_EXP "GANTRY_MOCK_REFUSE=7"
#define REFUSE_SOFTMAX "GANTRY_MOCK_REFUSE=112"
#define REFUSE_SOFTMAX_AND_EXP "GANTRY_MOCK_REFUSE=112,7"

enum { WIDTH = 128, ROWS = 64, MATRIX_BYTES = WIDTH * WIDTH * 4, VALUE_BYTES = ROWS * WIDTH * 4 };

static gantry_value *matrix_input(gantry_graph *graph)
{
    return gantry_input(graph, "x", GANTRY_F32, SHAPE(ROWS, WIDTH));
}

START_TEST(an_unsupported_op_goes_to_the_next_device_and_values_cross_once)
{
    gantry_graph *graph = new_graph();
    gantry_value *a = gantry_name(graph, UNARY(NEGATE, matrix_input(graph)), "a");
    gantry_value *b = gantry_name(graph, UNARY(EXP, a), "b");
    gantry_value *c = gantry_name(graph, BINARY(MULTIPLY, b, b), "c");
    gantry_output(graph, "y", UNARY(EXP, c));
    gantry_output(graph, "z", UNARY(EXP, a));
    gantry_plan *plan = new_plan(SETTINGS("GANTRY_BACKENDS=mock", REFUSE_EXP), graph);

    ck_assert_str_eq(split_devices(plan), "mock:0 cpu:0 mock:0 cpu:0");
    const gantry_plan_info *info = plan_info(plan);
    ck_assert_str_eq(info->splits[1]->reason,
                     "mock:0 does not support exp giving 'b' f32[64, 128]");
    ck_assert_uint_eq(info->transfer_count, 4);
    for (size_t i = 0; i < 4; i++) {
        ck_assert_int_eq(info->transfers[i]->value[0], "xabc"[i]);
        ck_assert_str_eq(info->transfers[i]->to, i % 2 ? "host" : "mock:0");
        ck_assert_uint_eq(info->transfers[i]->bytes, VALUE_BYTES);
        ck_assert_uint_eq(info->transfers[i]->before_split, i);
    }
    gantry_release(plan);
}
END_TEST

static const struct {
    const char *backends;
    const char *refusals;
    const char *devices;
    size_t first_nodes;
} softmaxes[] = {
    {"GANTRY_BACKENDS=mock", "GANTRY_MOCK_REFUSE=", "mock:0", 1},
    {"GANTRY_BACKENDS=mock", REFUSE_SOFTMAX, "mock:0", 7},
    {"GANTRY_BACKENDS=mock", REFUSE_SOFTMAX_AND_EXP, "cpu:0", 1},
    {"GANTRY_BACKENDS=mock,twin,-cpu", REFUSE_SOFTMAX_AND_EXP, "mock:0 twin:0 mock:0", 3},
};

START_TEST(a_composite_runs_whole_or_decomposed)
{
    gantry_graph *graph = new_graph();
    gantry_output(graph, "y", gantry_softmax(graph, matrix_input(graph)));
    gantry_plan *plan = new_plan(SETTINGS(softmaxes[_i].backends, softmaxes[_i].refusals,
                                          "GANTRY_TWIN_DEVICES=g", "GANTRY_TWIN_REFUSE=112,66"),
                                 graph);
    ck_assert_str_eq(split_devices(plan), softmaxes[_i].devices);
    ck_assert_uint_eq(plan_info(plan)->splits[0]->node_count, softmaxes[_i].first_nodes);
    static float x[ROWS * WIDTH];
    ck_assert_ok(gantry_plan_write(plan, "x", x, sizeof x));
    ck_assert_ok(gantry_plan_run(plan));
    ck_assert_float_eq(float_result(plan, "y", COUNT(x))[77], 1.0F / WIDTH);
    gantry_release(plan);
}
END_TEST

START_TEST(an_op_that_no_device_runs_is_named)
{
    gantry_runtime *runtime = new_runtime(SETTINGS(REFUSE_EXP));
    gantry_scheduler *scheduler = NULL;
    gantry_plan *plan = NULL;
    gantry_graph *graph = new_graph();
    gantry_output(graph, "y", UNARY(EXP, matrix_input(graph)));
    ck_assert_ok(gantry_scheduler_create(runtime, "mock,-cpu", &scheduler));
    ck_assert_fails(gantry_plan_create(scheduler, graph, &plan), GANTRY_ERROR_UNSUPPORTED,
                    "mock:0 does not support exp giving 'y' f32[64, 128] from 'x' f32[64, 128]");
    gantry_release(graph);
    gantry_release(scheduler);
    gantry_release(runtime);
}
END_TEST

static gantry_graph *layers(int count)
{
    gantry_graph *graph = new_graph();
    gantry_value *x = matrix_input(graph);
    for (int i = 0; i < count; i++) {
        x = gantry_linear(graph, x, random_array(graph, (uint64_t)i, SHAPE(WIDTH, WIDTH)));
    }
    gantry_output(graph, "y", x);
    return graph;
}

START_TEST(a_small_job_starts_no_other_driver)
{
    setenv("GANTRY_TRACE", test_path("trace"), 1);
    gantry_graph *graph = new_graph();
    gantry_output(graph, "y", UNARY(EXP, gantry_input(graph, "x", GANTRY_F32, SHAPE(8))));
    gantry_plan *plan = new_plan(NULL, graph);
    ck_assert_str_eq(split_devices(plan), "cpu:0");
    ck_assert_ptr_null(strstr(read_text(test_path("trace")), "mock probe"));
    gantry_release(plan);

    plan = new_plan(SETTINGS("GANTRY_THREADS=1"), layers(100));
    ck_assert_str_eq(split_devices(plan), "mock:0");
    gantry_release(plan);
}
END_TEST

START_TEST(a_budget_holds_for_weights_and_working_memory_together)
{
    gantry_plan *plan =
        new_plan(SETTINGS("GANTRY_BACKENDS=mock", "GANTRY_THREADS=1",
                          "GANTRY_MEMORY=Mock:0 = 2 MiB", "GANTRY_OFFLOAD_MIN_BATCH=100"),
                 layers(40));
    ck_assert_str_eq(split_devices(plan), "mock:0 cpu:0");
    ck_assert_ptr_nonnull(strstr(plan_info(plan)->splits[1]->reason, "mock:0 has no room"));
    const gantry_memory_info *device = memory_on(plan, "mock:0");
    ck_assert_uint_le(device->constant_bytes + device->working_bytes, 2 << 20);
    ck_assert_uint_gt(device->constant_bytes + device->working_bytes, (2 << 20) - 2 * MATRIX_BYTES);
    gantry_release(plan);

    plan = new_plan(SETTINGS("GANTRY_BACKENDS=mock", "GANTRY_MEMORY=mock=1k"), layers(2));
    ck_assert_str_eq(split_devices(plan), "cpu:0");
    gantry_release(plan);
}
END_TEST

START_TEST(plans_share_a_constant_while_one_of_them_lasts)
{
    static float weights[1 << 18];
    gantry_runtime *runtime =
        new_runtime(SETTINGS("GANTRY_MEMORY=mock=1.5MiB", "GANTRY_THREADS=1"));
    gantry_scheduler *scheduler = NULL;
    ck_assert_ok(gantry_scheduler_create(runtime, "mock,-cpu", &scheduler));
    gantry_graph *graphs[2];
    for (int i = 0; i < 2; i++) {
        gantry_graph *graph = graphs[i] = new_graph();
        gantry_value *table = gantry_array(graph, GANTRY_F32, SHAPE(COUNT(weights)), weights);
        gantry_output(graph, "y", gantry_slice(graph, table, 0, 0, 1, 1));
    }
    gantry_plan *plans[3] = {NULL};
    ck_assert_ok(gantry_plan_create(scheduler, graphs[0], &plans[0]));
    ck_assert_ok(gantry_plan_create(scheduler, graphs[0], &plans[1]));
    gantry_release(plans[0]);
    ck_assert_fails(gantry_plan_create(scheduler, graphs[1], &plans[2]), GANTRY_ERROR_MEMORY,
                    "mock:0");
    ck_assert_ok(gantry_plan_run(plans[1]));
    gantry_release(plans[1]);
    ck_assert_ok(gantry_plan_create(scheduler, graphs[1], &plans[2]));
    gantry_release(plans[2]);
    gantry_release(graphs[0]);
    gantry_release(graphs[1]);
    gantry_release(scheduler);
    gantry_release(runtime);
}
END_TEST

START_TEST(a_tied_table_is_kept_once_packed_or_dense)
{
    gantry_graph *graph = new_graph();
    gantry_value *table = random_q8_0(graph, 1, 160, 64);
    gantry_value *rows = gantry_gather(graph, table, gantry_iota(graph, GANTRY_I32, 3), 0);
    gantry_output(graph, "y", gantry_linear(graph, rows, table));
    gantry_plan *plan = new_plan(
        SETTINGS("GANTRY_BACKENDS=mock", _i ? "GANTRY_MOCK_PACKED=1" : "GANTRY_MOCK_PACKED=0"),
        graph);
    ck_assert_uint_eq(memory_on(plan, "mock:0")->constant_bytes, _i ? 160 * 2 * 34 : 160 * 64 * 4);
    gantry_release(plan);
}
END_TEST

static gantry_value *transformer_layer(gantry_graph *graph, gantry_value *x)
{
    enum { HEADS = 4, HEAD = WIDTH / HEADS, CONTEXT = 32 };
    int64_t batch = gantry_value_shape(x)[0];
    int64_t length = gantry_size(graph, "length", CONTEXT, GANTRY_SIZE_RUN_TIME);
    gantry_value *positions = gantry_input(graph, "positions", GANTRY_I32, SHAPE(batch));
    gantry_value *angles = gantry_input(graph, "angles", GANTRY_F32, SHAPE(batch, 1, HEAD / 2));
    gantry_value *normal = gantry_rms_norm(graph, x, random_array(graph, 0, SHAPE(WIDTH)), 1e-5);
    gantry_value *heads[3];
    for (int i = 0; i < 3; i++) {
        heads[i] = gantry_linear(graph, normal, random_q8_0(graph, 1, WIDTH, WIDTH));
        heads[i] = BINARY(ADD, heads[i], random_array(graph, 0, SHAPE(WIDTH)));
        heads[i] = gantry_reshape(graph, heads[i], SHAPE(batch, HEADS, HEAD));
        heads[i] = i < 2 ? gantry_rope(graph, heads[i], angles, angles, false) : heads[i];
        if (i) {
            gantry_value *cache = gantry_state(graph, i == 1 ? "keys" : "values", GANTRY_F16,
                                               SHAPE(CONTEXT, HEADS, HEAD));
            cache = gantry_update_rows(graph, cache, positions, heads[i]);
            heads[i] = gantry_slice(graph, cache, 0, 0, length, 1);
        }
    }
    gantry_value *mixed = gantry_attention(graph, heads[0], heads[1], heads[2], NULL);
    mixed = gantry_reshape(graph, mixed, SHAPE(batch, WIDTH));
    x = BINARY(ADD, x, gantry_linear(graph, mixed, random_q8_0(graph, 2, WIDTH, WIDTH)));
    normal = gantry_rms_norm(graph, x, NULL, 1e-5);
    gantry_value *gate =
        UNARY(SILU, gantry_linear(graph, normal, random_q8_0(graph, 3, 64, WIDTH)));
    gate = BINARY(MULTIPLY, gate, gantry_linear(graph, normal, random_q8_0(graph, 4, 64, WIDTH)));
    return BINARY(ADD, x, gantry_linear(graph, gate, random_q8_0(graph, 5, WIDTH, 64)));
}

START_TEST(a_transformer_layer_is_five_groups_in_every_variant)
{
    gantry_graph *graph = new_graph();
    int64_t batch = gantry_size(graph, "batch", 12, GANTRY_SIZE_SPECIALIZING);
    gantry_output(
        graph, "y",
        transformer_layer(graph, gantry_input(graph, "x", GANTRY_F32, SHAPE(batch, WIDTH))));
    gantry_plan *plan = new_plan(SETTINGS("GANTRY_BACKENDS=cpu"), graph);
    for (int64_t size = 1; size <= 12; size++) {
        ck_assert_ok(gantry_plan_set_size(plan, "batch", size));
        ck_assert_uint_eq(plan_info(plan)->splits[0]->group_count, 5);
    }
    gantry_release(plan);
}
END_TEST

START_TEST(rows_with_a_named_size_merge_so_that_weights_stay_packed)
{
    gantry_graph *graph = new_graph();
    int64_t batch = gantry_size(graph, "batch", 4, GANTRY_SIZE_SPECIALIZING);
    gantry_value *x = gantry_input(graph, "x", GANTRY_F32, SHAPE(batch, 7, 64));
    gantry_output(graph, "y", UNARY(RELU, gantry_linear(graph, x, random_q8_0(graph, 1, 16, 64))));
    gantry_plan *plan = new_plan(SETTINGS("GANTRY_BACKENDS=cpu"), graph);
    ck_assert_uint_eq(plan_info(plan)->splits[0]->group_count, 1);
    ck_assert_uint_eq(memory_on(plan, "host")->constant_bytes, (uintmax_t)16 * 2 * 34);
    gantry_release(plan);
}
END_TEST

static void *plan_a_deep_graph(void *settings)
{
    enum { DEPTH = 100000 };
    gantry_graph *graph = new_graph();
    gantry_value *x = gantry_input(graph, "x", GANTRY_F32, SHAPE(1));
    gantry_value *sum = x;
    for (int i = 0; i < DEPTH; i++) {
        sum = BINARY(ADD, sum, x);
    }
    gantry_output(graph, "y", sum);
    gantry_plan *plan = new_plan(settings, graph);
    ck_assert_uint_lt(plan_info(plan)->memories[plan_info(plan)->memory_count - 1]->working_bytes,
                      1 << 20);
    ck_assert_ok(gantry_plan_write(plan, "x", &(float){1}, sizeof(float)));
    ck_assert_ok(gantry_plan_run(plan));
    ck_assert_float_eq(*float_result(plan, "y", 1), DEPTH + 1);
    gantry_release(plan);
    return NULL;
}

START_TEST(a_deep_graph_needs_little_stack_and_reuses_memory)
{
    pthread_attr_t small_stack;
    pthread_t thread;
    const char *settings[] = {_i ? "GANTRY_BACKENDS=mock" : "GANTRY_BACKENDS=cpu",
                              "GANTRY_MOCK_FUSE=0", "GANTRY_THREADS=2", NULL};
    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, 512 << 10);
    ck_assert_int_eq(pthread_create(&thread, &small_stack, plan_a_deep_graph, settings), 0);
    ck_assert_int_eq(pthread_join(thread, NULL), 0);
    pthread_attr_destroy(&small_stack);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = new_suite("planning", &suite);
    tcase_add_test(tests, an_unsupported_op_goes_to_the_next_device_and_values_cross_once);
    tcase_add_loop_test(tests, a_composite_runs_whole_or_decomposed, 0, COUNT(softmaxes));
    tcase_add_test(tests, an_op_that_no_device_runs_is_named);
    tcase_add_test(tests, a_small_job_starts_no_other_driver);
    tcase_add_test(tests, a_budget_holds_for_weights_and_working_memory_together);
    tcase_add_test(tests, plans_share_a_constant_while_one_of_them_lasts);
    tcase_add_loop_test(tests, a_tied_table_is_kept_once_packed_or_dense, 0, 2);
    tcase_add_test(tests, a_transformer_layer_is_five_groups_in_every_variant);
    tcase_add_test(tests, rows_with_a_named_size_merge_so_that_weights_stay_packed);
    tcase_add_loop_test(tests, a_deep_graph_needs_little_stack_and_reuses_memory, 0, 2);
    return suite;
}
