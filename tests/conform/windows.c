/* What the conformance cases cannot show of convolutions: refusals, fusion and shared weights. */
#include "tests/support/harness.h"

#include <math.h>

#define COUNT(list) (int)(sizeof(list) / sizeof((list)[0]))
#define NAMED (-2) /* a graph's first named size */

static const struct {
    int64_t rank;
    int64_t x[4];
    int64_t weights[4]; /* none for a pool */
    gantry_window window;
    gantry_status status;
    const char *message;
} refusals[] = {
    {2, {4, 4}, {4, 4}, {0}, GANTRY_ERROR_SHAPE, "1 to 3 spatial axes"},
    {3, {1, 8, 6}, {4, 3, 4}, {0}, GANTRY_ERROR_SHAPE, "do not divide into equal groups"},
    {3, {1, 8, 6}, {4, 3, 2}, {0}, GANTRY_ERROR_SHAPE, "do not divide into equal groups"},
    {3, {1, 8, 0}, {4, 3, 0}, {0}, GANTRY_ERROR_SHAPE, "channels must be fixed and above 0"},
    {3, {1, 8, NAMED}, {0}, {.extents = {2}}, GANTRY_ERROR_SHAPE, "channels must be fixed"},
    {3, {1, NAMED, 2}, {4, 3, 2}, {0}, GANTRY_ERROR_SHAPE, "spatial axis 0 must be fixed"},
    {4,
     {1, 8, 8, 2},
     {0},
     {.extents = {2}},
     GANTRY_ERROR_SHAPE,
     "axis 1 must be fixed, with a window"},
    {3, {1, 8, 2}, {4, 3, 2}, {.dilations = {4}}, GANTRY_ERROR_SHAPE, "spans 9 elements of 8"},
    {3, {1, 8, 2}, {4, 3, 2}, {.strides = {-1}}, GANTRY_ERROR_ARGUMENT, "from 0 to 2^31 - 1"},
    {3, {1, 8, 2}, {4, 3, 2}, {.after = {INT64_MAX}}, GANTRY_ERROR_ARGUMENT, "from 0 to 2^31 - 1"},
    {4,
     {1, 8, 8, 2},
     {0},
     {.extents = {1, 1}, .before = {INT32_MAX, INT32_MAX}},
     GANTRY_ERROR_LIMIT,
     "more than 2^48"},
};

START_TEST(what_does_not_fit_is_refused)
{
    gantry_graph *graph = NULL;
    ck_assert_ok(gantry_graph_create(&graph));
    ck_assert_int_eq(gantry_size(graph, "n", 8, GANTRY_SIZE_RUN_TIME), NAMED);
    gantry_window window = refusals[_i].window;
    window.struct_size = sizeof window;
    gantry_value *x = gantry_input(graph, "x", GANTRY_F32, (int)refusals[_i].rank, refusals[_i].x);
    gantry_value *weights =
        gantry_input(graph, "w", GANTRY_F32, (int)refusals[_i].rank, refusals[_i].weights);
    ck_assert_ptr_null(refusals[_i].weights[0] ? gantry_convolve(graph, x, weights, &window)
                                               : gantry_pool(graph, GANTRY_POOL_MAX, x, &window));
    ck_assert_fails(gantry_graph_status(graph), refusals[_i].status, refusals[_i].message);
    gantry_release(graph);
}
END_TEST

enum {
    SIDE = 16,
    CHANNELS = 64,
    ELEMENTS = SIDE * SIDE * CHANNELS,
    WEIGHTS = 9 * CHANNELS * CHANNELS
};

/* max(convolve(x) + bias + x, low), with a batch that has several variants. */
static gantry_plan *plan_block(gantry_scheduler *scheduler, gantry_tensor *weights,
                               int64_t dilation, double low)
{
    gantry_graph *graph = NULL;
    gantry_plan *plan = NULL;
    ck_assert_ok(gantry_graph_create(&graph));
    int64_t batch = gantry_size(graph, "batch", 4, GANTRY_SIZE_SPECIALIZING);
    gantry_value *x =
        gantry_input(graph, "x", GANTRY_F32, 4, (int64_t[]){batch, SIDE, SIDE, CHANNELS});
    gantry_window window = {sizeof window, .dilations = {dilation, dilation},
                            .before = {dilation, dilation}, .after = {dilation, dilation}};
    gantry_value *y = gantry_convolve(graph, x, gantry_constant(graph, "w", weights), &window);
    gantry_value *bias =
        gantry_array(graph, GANTRY_F32, 1, (int64_t[]){CHANNELS}, (float[CHANNELS]){1});
    y = gantry_binary(graph, GANTRY_OP_ADD, gantry_binary(graph, GANTRY_OP_ADD, y, bias), x);
    y = gantry_binary(graph, GANTRY_OP_MAXIMUM, y, gantry_scalar(graph, GANTRY_F32, low));
    ck_assert_ok(gantry_output(graph, "y", y));
    ck_assert_ok(gantry_plan_create(scheduler, graph, &plan));
    gantry_release(graph);
    return plan;
}

static float first_result(gantry_plan *plan)
{
    static const float zeros[4 * ELEMENTS];
    const void *data = NULL;
    ck_assert_ok(gantry_plan_write(plan, "x", zeros, sizeof zeros));
    ck_assert_ok(gantry_plan_run(plan));
    ck_assert_ok(gantry_plan_result(plan, "y", &data, NULL));
    return *(const float *)data;
}

/* Directly with a dilation of 2, and with 1 in Winograd's tiles, whose weights are four times as
 * large. */
START_TEST(a_residual_block_is_one_group_with_one_copy_of_its_weights)
{
    static float zeros[WEIGHTS];
    gantry_runtime *runtime = NULL;
    gantry_scheduler *scheduler = NULL;
    gantry_tensor *weights = NULL;
    gantry_tensor_info about = {sizeof about, GANTRY_F32, 4, (int64_t[]){CHANNELS, 3, 3, CHANNELS},
                                .data = zeros};
    ck_assert_ok(gantry_tensor_create(&about, &weights));
    ck_assert_ok(gantry_runtime_create(NULL, &runtime));
    ck_assert_ok(gantry_scheduler_create(runtime, "cpu", &scheduler));
    gantry_plan *plan = plan_block(scheduler, weights, _i, 0);
    const gantry_plan_info *info = NULL;
    ck_assert_ok(gantry_plan_describe(plan, &info));
    ck_assert_uint_eq(info->splits[0]->node_count, 4);
    ck_assert_uint_eq(info->splits[0]->group_count, 1);
    ck_assert_uint_eq(info->memories[0]->constant_bytes / sizeof zeros, _i == 1 ? 4 : 1);
    ck_assert_float_eq(first_result(plan), 1);

    gantry_plan *other = plan_block(scheduler, weights, _i, NAN);
    gantry_release(plan);
    ck_assert_float_nan(first_result(other));
    gantry_release(other);
    gantry_release(weights);
    gantry_release(scheduler);
    gantry_release(runtime);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("windows");
    TCase *all = tcase_create("windows");
    tcase_add_loop_test(all, what_does_not_fit_is_refused, 0, COUNT(refusals));
    tcase_add_loop_test(all, a_residual_block_is_one_group_with_one_copy_of_its_weights, 1, 3);
    suite_add_tcase(suite, all);
    return suite;
}
