/* Mistakes in building and running give a status and their cause, and leave everything usable. */
#include "tests/core/fixtures.h"

#include <string.h>

static gantry_value *floats(gantry_graph *graph, const char *name, int rank, const int64_t *shape)
{
    return gantry_input(graph, name, GANTRY_F32, rank, shape);
}

/* Builds in a new graph, with x [2, 3] and the named size n. */
#define ASSERT_REFUSED(call, status, message)                                                      \
    do {                                                                                           \
        gantry_graph *g = new_graph();                                                             \
        int64_t n = gantry_size(g, "n", 8, GANTRY_SIZE_SPECIALIZING);                              \
        gantry_value *x = floats(g, "x", SHAPE(2, 3));                                             \
        (void)n, (void)x;                                                                          \
        ck_assert(!(call));                                                                        \
        ck_assert_fails(gantry_graph_status(g), GANTRY_ERROR_##status, message);                   \
        gantry_release(g);                                                                         \
    } while (0)

START_TEST(shapes_and_types_that_do_not_fit)
{
    ASSERT_REFUSED(gantry_binary(g, GANTRY_OP_ADD, x, floats(g, "y", SHAPE(n, 3))), SHAPE,
                   "add: the shapes do not broadcast; got 'x' f32[2, 3], 'y' f32[n, 3]");
    ASSERT_REFUSED(gantry_matmul(g, x, x), SHAPE, "matmul: the inner extents differ; got 'x'");
    ASSERT_REFUSED(gantry_binary(g, GANTRY_OP_ADD, x, gantry_scalar(g, GANTRY_I32, 1)), SHAPE,
                   "the dtypes differ");
    ASSERT_REFUSED(gantry_unary(g, GANTRY_OP_NOT, x), SHAPE, "not defined for this dtype");
    ASSERT_REFUSED(gantry_reshape(g, x, SHAPE(4, -1)), SHAPE, "do not fit shape [4, -1]");
    ASSERT_REFUSED(gantry_reshape(g, x, SHAPE(-1, -1)), SHAPE, "extent -1");
    ASSERT_REFUSED(gantry_reshape(g, floats(g, "y", SHAPE(n)), SHAPE(8)), SHAPE, "do not fit");
    ASSERT_REFUSED(gantry_broadcast(g, x, SHAPE(3)), SHAPE, "does not broadcast to [3]");
    ASSERT_REFUSED(gantry_transpose(g, x, 0, 2), SHAPE, "no axis 2");
    ASSERT_REFUSED(gantry_slice(g, x, 1, 1, 2, 2), SHAPE, "leave axis 1");
    ASSERT_REFUSED(gantry_slice(g, x, 1, 0, 3, INT64_MAX), SHAPE, "leave axis 1");
    ASSERT_REFUSED(gantry_slice(g, x, 1, 0, n, 1), SHAPE, "8 elements");
    ASSERT_REFUSED(gantry_concatenate(g, 0, 2, (gantry_value *[]){x, floats(g, "y", SHAPE(2, 4))}),
                   SHAPE, "'y' f32[2, 4]");
    ASSERT_REFUSED(gantry_reduce(g, GANTRY_REDUCE_ARGMAX, x, 3, false), SHAPE, "one axis");
    ASSERT_REFUSED(gantry_reduce(g, GANTRY_REDUCE_SUM, x, 4, false), SHAPE, "axes 0x4");
    ASSERT_REFUSED(gantry_gather(g, x, x, 0), SHAPE, "i32 or i64");
    ASSERT_REFUSED(gantry_rope(g, x, x, x, true), SHAPE, "a pair for each cosine");
    ASSERT_REFUSED(gantry_attention(g, x, x, x, NULL), SHAPE, "rank 3");
    ASSERT_REFUSED(gantry_input(g, "y", GANTRY_Q4_0, SHAPE(32)), SHAPE, "cannot be q4_0");
    ASSERT_REFUSED(gantry_state(g, "s", GANTRY_F32, SHAPE(n)), SHAPE, "fixed shape");
    ASSERT_REFUSED(floats(g, "y", SHAPE(n - 1)), SHAPE, "no named size");
}
END_TEST

START_TEST(sizes_that_overflow)
{
    int64_t huge = INT64_C(1) << 32;
    ASSERT_REFUSED(floats(g, "y", SHAPE(huge, huge)), LIMIT, "overflows");
    ASSERT_REFUSED(floats(g, "y", SHAPE(0, huge, huge)), LIMIT, "overflows");
    ASSERT_REFUSED(gantry_binary(g, GANTRY_OP_ADD, floats(g, "y", SHAPE(huge)),
                                 floats(g, "z", SHAPE(huge, 1))),
                   LIMIT, "overflows");
    ASSERT_REFUSED(gantry_pad(g, x, (int64_t[]){huge, huge}, (int64_t[]){0, 0}, 0), LIMIT,
                   "overflows");
    ASSERT_REFUSED(floats(g, "y", SHAPE(1, 1, 1, 1, 1, 1, 1, 1, 1)), LIMIT, "rank 9");
    ASSERT_REFUSED(gantry_size(g, "m", INT64_MAX, GANTRY_SIZE_RUN_TIME), LIMIT, "bound of 'm'");
    ASSERT_REFUSED(gantry_size(g, "m", 2, GANTRY_SIZE_SPECIALIZING), LIMIT, "only one size");
}
END_TEST

START_TEST(arguments_that_make_no_sense)
{
    gantry_graph *other = new_graph();
    gantry_value *foreign = floats(other, "foreign", SHAPE(2, 3));
    ASSERT_REFUSED(gantry_binary(g, GANTRY_OP_ADD, x, foreign), ARGUMENT, "another graph");
    ASSERT_REFUSED(gantry_softmax(g, NULL), ARGUMENT, "softmax: operand 1 is NULL");
    ASSERT_REFUSED(gantry_concatenate(g, 0, 0, NULL), ARGUMENT, "is NULL");
    ASSERT_REFUSED(gantry_unary(g, GANTRY_OP_ADD, x), ARGUMENT, "of 1 operand");
    ASSERT_REFUSED(gantry_unary(g, (gantry_op)9999, x), ARGUMENT, "unknown op");
    ASSERT_REFUSED(floats(g, "x", SHAPE(1)), ARGUMENT, "'x' is taken");
    ASSERT_REFUSED(floats(g, NULL, SHAPE(1)), ARGUMENT, "needs a name");
    ASSERT_REFUSED(floats(g, "y", 2, NULL), ARGUMENT, "shape is NULL");
    ASSERT_REFUSED(gantry_scalar(g, (gantry_dtype)99, 0), ARGUMENT, "not a dtype");
    ASSERT_REFUSED(gantry_constant(g, "w", NULL), ARGUMENT, "'w' is NULL");
    ASSERT_REFUSED(gantry_update(g, x, x), ARGUMENT, "newest version of a state");
    ASSERT_REFUSED(gantry_rms_norm(g, x, NULL, -1), ARGUMENT, "epsilon");
    ck_assert_ptr_null(gantry_softmax(NULL, foreign));
    ck_assert_fails(gantry_plan_run(NULL), GANTRY_ERROR_ARGUMENT, "plan is NULL");
    gantry_release(other);
}
END_TEST

START_TEST(tensors_that_make_no_sense)
{
    float data[4];
    gantry_tensor *tensor = NULL;
    gantry_tensor_info info = {0, GANTRY_F32, SHAPE(3), .data = (char *)data + 1};
    ck_assert_fails(gantry_tensor_create(&info, &tensor), GANTRY_ERROR_ARGUMENT, "struct_size");
    info.struct_size = sizeof info;
    ck_assert_fails(gantry_tensor_create(&info, &tensor), GANTRY_ERROR_ARGUMENT, "aligned");
    info.strides = (int64_t[]){INT64_MIN};
    ck_assert_fails(gantry_tensor_create(&info, &tensor), GANTRY_ERROR_LIMIT, "overflows");
    info.dtype = GANTRY_Q4_K;
    ck_assert_fails(gantry_tensor_create(&info, &tensor), GANTRY_ERROR_SHAPE, "multiple of 256");
    ck_assert_ptr_null(tensor);
}
END_TEST

START_TEST(planning_fails_and_the_scheduler_goes_on)
{
    gantry_runtime *runtime =
        new_runtime(SETTINGS(_i ? "GANTRY_BACKENDS=mock" : "GANTRY_BACKENDS=cpu"));
    gantry_scheduler *scheduler = NULL;
    gantry_plan *plan = NULL;
    ck_assert_ok(gantry_scheduler_create(runtime, NULL, &scheduler));

    gantry_graph *graphs[] = {new_graph(), new_graph(), new_graph(), new_graph()};
    gantry_value *x = floats(graphs[0], "x", SHAPE(2, 3));
    gantry_output(graphs[0], "y", gantry_softmax(graphs[0], gantry_matmul(graphs[0], x, x)));
    ck_assert_fails(gantry_plan_create(scheduler, graphs[0], &plan), GANTRY_ERROR_SHAPE, "matmul");

    x = gantry_iota(graphs[1], GANTRY_F32, INT64_C(1) << 44);
    gantry_output(graphs[1], "y", gantry_reduce(graphs[1], GANTRY_REDUCE_SUM, x, 1, false));
    ck_assert_fails(gantry_plan_create(scheduler, graphs[1], &plan), GANTRY_ERROR_MEMORY,
                    _i ? "bytes of memory on mock:0" : "bytes of memory on host");

    x = gantry_state(graphs[2], "s", GANTRY_F64, SHAPE(INT64_C(1) << 48));
    gantry_output(graphs[2], "y", gantry_slice(graphs[2], x, 0, 0, 1, 1));
    ck_assert_fails(gantry_plan_create(scheduler, graphs[2], &plan), GANTRY_ERROR_MEMORY,
                    "for constants and state");
    ck_assert_ptr_null(plan);

    gantry_output(graphs[3], "y", gantry_iota(graphs[3], GANTRY_F32, 3));
    ck_assert_ok(gantry_plan_create(scheduler, graphs[3], &plan));
    ck_assert_ok(gantry_plan_run(plan));
    ck_assert_float_eq(float_result(plan, "y", 3)[2], 2);
    for (int i = 0; i < COUNT(graphs); i++) {
        gantry_release(graphs[i]);
    }
    gantry_release(plan);
    gantry_release(scheduler);
    gantry_release(runtime);
}
END_TEST

START_TEST(running_fails_and_the_plan_goes_on)
{
    gantry_graph *graph = new_graph();
    int64_t n = gantry_size(graph, "n", 4, GANTRY_SIZE_SPECIALIZING);
    gantry_value *indices = gantry_input(graph, "i", GANTRY_I32, SHAPE(n));
    gantry_output(graph, "y", gantry_gather(graph, gantry_iota(graph, GANTRY_F32, 10), indices, 0));
    floats(graph, "unused", SHAPE(1));
    gantry_plan *plan =
        new_plan(SETTINGS(_i ? "GANTRY_BACKENDS=mock" : "GANTRY_BACKENDS=cpu"), graph);

    const void *data = NULL;
    int32_t given[] = {9, 10, 0, 0};
    ck_assert_fails(gantry_plan_run(plan), GANTRY_ERROR_STATE, "input 'i' has been neither");
    ck_assert_fails(gantry_plan_result(plan, "y", &data, NULL), GANTRY_ERROR_STATE,
                    "not been computed");
    ck_assert_fails(gantry_plan_result(plan, "i", &data, NULL), GANTRY_ERROR_ARGUMENT, "no output");
    ck_assert_fails(gantry_plan_write(plan, "j", given, 8), GANTRY_ERROR_ARGUMENT,
                    "no input named 'j'");
    ck_assert_fails(gantry_plan_write(plan, "i", given, 8), GANTRY_ERROR_ARGUMENT,
                    "16 bytes, not 8");
    ck_assert_fails(gantry_plan_set_size(plan, "n", 5), GANTRY_ERROR_LIMIT, "bounds 1 to 4");
    ck_assert_fails(gantry_plan_set_size(plan, "n", 0), GANTRY_ERROR_LIMIT, "bounds 1 to 4");
    ck_assert_fails(gantry_plan_set_size(plan, "m", 1), GANTRY_ERROR_ARGUMENT, "no size named 'm'");

    ck_assert_ok(gantry_plan_write(plan, "i", given, sizeof given));
    ck_assert_fails(gantry_plan_run(plan), GANTRY_ERROR_INDEX, "index 10");
    ck_assert_fails(gantry_plan_result(plan, "y", &data, NULL), GANTRY_ERROR_STATE,
                    "not been computed");
    ck_assert_ok(gantry_plan_set_size(plan, "n", 1));
    ck_assert_fails(gantry_plan_run(plan), GANTRY_ERROR_SHAPE,
                    "'i' is i32[1], but its data is i32[4]");

    gantry_tensor *tensor = NULL;
    gantry_tensor_info info = {sizeof info, GANTRY_I32, SHAPE(1), .data = given};
    ck_assert_ok(gantry_tensor_create(&info, &tensor));
    ck_assert_fails(gantry_plan_bind(plan, "y", tensor), GANTRY_ERROR_SHAPE, "'y' is f32[n]");
    ck_assert_ok(gantry_plan_bind(plan, "i", tensor));
    ck_assert_ok(gantry_plan_run(plan));
    ck_assert_float_eq(*float_result(plan, "y", 1), 9);
    gantry_release(tensor);
    gantry_release(plan);
}
END_TEST

/* ---- Bare pointers, as a binding passes them ---- */

enum { RUNTIME, SCHEDULER, GRAPH, PLAN, TENSOR, VALUE, NOTHING, KINDS };

#define REFUSED(call) ck_assert_fails(call, GANTRY_ERROR_ARGUMENT, NULL)

static void misuse_as_runtime(void *wrong)
{
    REFUSED(gantry_runtime_describe(wrong, &(const gantry_runtime_info *){NULL}));
    REFUSED(gantry_runtime_open_device(wrong, "cpu", NULL));
    REFUSED(gantry_runtime_calibrate(wrong, "cpu",
                                     &(gantry_rates){.struct_size = sizeof(gantry_rates)}));
    REFUSED(
        gantry_runtime_test_link(wrong, &(gantry_link_test){sizeof(gantry_link_test), "host",
                                                            "host", .bytes = 1, .iterations = 1}));
    REFUSED(gantry_scheduler_create(wrong, NULL, &(gantry_scheduler *){NULL}));
    gantry_runtime_shutdown(wrong);
}

static void misuse_as_scheduler(void *wrong, void *const *right)
{
    gantry_scheduler_options options = {.struct_size = sizeof options};
    REFUSED(gantry_scheduler_devices(wrong, &(size_t){0}, &(const char *const *){NULL}));
    REFUSED(gantry_scheduler_get_options(wrong, &options));
    REFUSED(gantry_scheduler_set_options(wrong, &options));
    REFUSED(gantry_scheduler_pin(wrong, right[VALUE], "cpu"));
    REFUSED(gantry_scheduler_shard(wrong, right[VALUE], 1, SETTINGS("cpu"), &(double){1}));
    REFUSED(gantry_scheduler_prefer(wrong, "*", "cpu"));
    REFUSED(gantry_scheduler_reserve(wrong, right[GRAPH]));
    REFUSED(gantry_scheduler_reset(wrong));
    REFUSED(gantry_scheduler_clear_state(wrong));
    REFUSED(gantry_plan_create(wrong, right[GRAPH], &(gantry_plan *){NULL}));
}

static void misuse_as_graph(void *wrong, void *const *right)
{
    REFUSED(gantry_graph_status(wrong));
    REFUSED(gantry_output(wrong, "z", right[VALUE]));
    REFUSED(gantry_plan_create(right[SCHEDULER], wrong, &(gantry_plan *){NULL}));
    ck_assert_ptr_null(gantry_softmax(wrong, right[VALUE]));
    ck_assert_ptr_null(gantry_scalar(wrong, GANTRY_F32, 1));
    ck_assert_int_eq(gantry_size(wrong, "n", 1, GANTRY_SIZE_RUN_TIME), 0);
    gantry_graph_set_precision(wrong, GANTRY_PRECISION_INT8);
}

static void misuse_as_plan(void *wrong, void *const *right)
{
    REFUSED(gantry_plan_compile(wrong));
    REFUSED(gantry_plan_set_size(wrong, "n", 1));
    REFUSED(gantry_plan_write(wrong, "x", &(float){0}, sizeof(float)));
    REFUSED(gantry_plan_bind(wrong, "x", right[TENSOR]));
    REFUSED(gantry_plan_run(wrong));
    REFUSED(gantry_plan_start(wrong));
    REFUSED(gantry_plan_wait(wrong, 0));
    REFUSED(gantry_plan_result(wrong, "y", &(const void *){NULL}, NULL));
    REFUSED(gantry_plan_describe(wrong, &(const gantry_plan_info *){NULL}));
    REFUSED(gantry_plan_locate(wrong, right[VALUE], &(const char *){NULL}));
    REFUSED(
        gantry_plan_counters(wrong, &(gantry_counters){.struct_size = sizeof(gantry_counters)}));
    gantry_plan_cancel(wrong);
}

static void misuse_as_tensor(void *wrong, void *const *right)
{
    ck_assert_ptr_null(gantry_tensor_describe(wrong));
    ASSERT_REFUSED(gantry_constant(g, "w", wrong), ARGUMENT, "tensor");
    if (wrong) {
        REFUSED(gantry_plan_bind(right[PLAN], "x", wrong));
    }
}

static void pass_null_arguments(void *const *right)
{
    REFUSED(gantry_runtime_create(NULL, NULL));
    REFUSED(gantry_runtime_describe(right[RUNTIME], NULL));
    REFUSED(gantry_runtime_open_device(right[RUNTIME], NULL, NULL));
    REFUSED(gantry_runtime_calibrate(right[RUNTIME], NULL, NULL));
    REFUSED(gantry_runtime_test_link(right[RUNTIME], NULL));
    REFUSED(gantry_graph_create(NULL));
    REFUSED(gantry_tensor_create(NULL, NULL));
    REFUSED(gantry_dtype_decode(GANTRY_F32, NULL, 1, NULL));
    REFUSED(gantry_scheduler_create(right[RUNTIME], NULL, NULL));
    REFUSED(gantry_scheduler_devices(right[SCHEDULER], NULL, NULL));
    REFUSED(gantry_scheduler_get_options(right[SCHEDULER], NULL));
    REFUSED(gantry_scheduler_set_options(right[SCHEDULER], NULL));
    REFUSED(gantry_scheduler_pin(right[SCHEDULER], NULL, "cpu"));
    REFUSED(
        gantry_scheduler_shard(right[SCHEDULER], right[VALUE], 1, SETTINGS(NULL), &(double){1}));
    REFUSED(gantry_scheduler_prefer(right[SCHEDULER], "*", NULL));
    REFUSED(gantry_plan_create(right[SCHEDULER], right[GRAPH], NULL));
    REFUSED(gantry_plan_set_size(right[PLAN], NULL, 1));
    REFUSED(gantry_plan_write(right[PLAN], NULL, NULL, 0));
    REFUSED(gantry_plan_write(right[PLAN], "x", NULL, sizeof(float)));
    REFUSED(gantry_plan_bind(right[PLAN], NULL, NULL));
    REFUSED(gantry_plan_result(right[PLAN], "y", NULL, NULL));
    REFUSED(gantry_plan_describe(right[PLAN], NULL));
    REFUSED(gantry_plan_locate(right[PLAN], NULL, NULL));
    REFUSED(gantry_plan_counters(right[PLAN], NULL));
}

START_TEST(null_and_handles_of_the_wrong_kind)
{
    float data = -3;
    void *right[KINDS] = {new_runtime(NULL), NULL, new_graph()};
    gantry_tensor_info info = {sizeof info, GANTRY_F32, .data = &data};
    ck_assert_ok(gantry_tensor_create(&info, (gantry_tensor **)&right[TENSOR]));
    right[VALUE] = gantry_unary(right[GRAPH], GANTRY_OP_ABS, floats(right[GRAPH], "x", 0, NULL));
    gantry_output(right[GRAPH], "y", right[VALUE]);
    ck_assert_ok(
        gantry_scheduler_create(right[RUNTIME], "cpu", (gantry_scheduler **)&right[SCHEDULER]));
    right[PLAN] = plan_on(right[SCHEDULER], right[GRAPH]);

    for (int kind = 0; kind < KINDS; kind++) {
        misuse_as_runtime(right[kind == RUNTIME ? NOTHING : kind]);
        misuse_as_scheduler(right[kind == SCHEDULER ? NOTHING : kind], right);
        misuse_as_graph(right[kind == GRAPH ? NOTHING : kind], right);
        misuse_as_plan(right[kind == PLAN ? NOTHING : kind], right);
        misuse_as_tensor(right[kind == TENSOR ? NOTHING : kind], right);
    }
    pass_null_arguments(right);
    gantry_release(right[VALUE]);
    ck_assert_ptr_nonnull(strstr(gantry_error_message(), "not one of its handles"));

    ck_assert_ok(gantry_plan_bind(right[PLAN], "x", right[TENSOR]));
    ck_assert_ok(gantry_plan_run(right[PLAN]));
    ck_assert_float_eq(*float_result(right[PLAN], "y", 1), 3);
    for (int kind = 0; kind < VALUE; kind++) {
        gantry_release(right[kind]);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = new_suite("misuse", &suite);
    tcase_add_test(tests, shapes_and_types_that_do_not_fit);
    tcase_add_test(tests, sizes_that_overflow);
    tcase_add_test(tests, arguments_that_make_no_sense);
    tcase_add_test(tests, tensors_that_make_no_sense);
    tcase_add_loop_test(tests, planning_fails_and_the_scheduler_goes_on, 0, 2);
    tcase_add_loop_test(tests, running_fails_and_the_plan_goes_on, 0, 2);
    tcase_add_test(tests, null_and_handles_of_the_wrong_kind);
    return suite;
}
