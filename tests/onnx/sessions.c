/* Inputs, and the plans that a session keeps for them. */
#include "tests/onnx/script.h"

#define SCALING                                                                                    \
    "in x f32[n:2,2] 1 2 3 4; in s i64[2] -1 1; default k f32[] 2; a = Abs k; m = Mul x a; y = "   \
    "Reshape m s; out y"

static void set_input(script *model, size_t index, const char *name, const char *tensor)
{
    free((char *)model->inputs[index].name);
    gantry_release(model->inputs[index].tensor);
    model->inputs[index] = (gantry_onnx_input){strdup(name), parse_tensor(tensor)};
}

static void expect(script *model, const char *tensor)
{
    gantry_tensor *expected = parse_tensor(tensor);
    ck_assert_ok(run_script(model));
    ck_assert_ok(compare_arrays(model->outputs[0], gantry_tensor_describe(expected), 0, 0));
    gantry_release(expected);
}

START_TEST(a_model_describes_its_inputs)
{
    script model = write_script(SCALING, false);
    ck_assert_ok(gantry_onnx_open(model.path, &model.model));
    const gantry_onnx_info *info = gantry_onnx_describe(model.model);
    ck_assert(info->opset == 22 && info->node_count == 3 && info->weight_bytes == 4);
    ck_assert(info->input_count == 3 && info->output_count == 1);
    ck_assert_str_eq(info->inputs[0]->description, "f32[n, 2]");
    ck_assert_str_eq(info->inputs[0]->dimension_names[0], "n");
    ck_assert(info->inputs[0]->shape[0] == -1 && !info->inputs[0]->is_fixed);
    ck_assert(info->inputs[1]->is_fixed && !info->inputs[1]->has_default);
    ck_assert(info->inputs[2]->has_default);
    free_script(&model);
}
END_TEST

START_TEST(wrong_inputs_get_what_the_model_expects)
{
    script model = write_script(SCALING, false);
    set_input(&model, 0, "X", "f32[2,2]");
    ck_assert_fails(run_script(&model), GANTRY_ERROR_ARGUMENT,
                    "'X' is unknown; the model expects 'x' f32[n, 2], 's' i64[2]");
    set_input(&model, 0, "s", "i64[2]");
    ck_assert_fails(run_script(&model), GANTRY_ERROR_ARGUMENT, "'s' is given twice");
    set_input(&model, 0, "k", "f32[]");
    ck_assert_fails(run_script(&model), GANTRY_ERROR_ARGUMENT, "'x' is missing");
    set_input(&model, 0, "x", "f64[2,2]");
    ck_assert_fails(run_script(&model), GANTRY_ERROR_SHAPE,
                    "'x' is f64[2, 2]; the model expects f32[n, 2]");
    set_input(&model, 0, "x", "f32[2,3]");
    ck_assert_fails(run_script(&model), GANTRY_ERROR_SHAPE, "'x' is f32[2, 3]");
    set_input(&model, 0, "x", "f32[1,2] 5 6");
    expect(&model, "f32[2,1] 10 12");
    free_script(&model);
}
END_TEST

START_TEST(a_plan_serves_its_shapes_and_fixed_data)
{
    gantry_plan *plans[3] = {NULL};
    script model = write_script(SCALING, false);
    ck_assert_ok(plan_script(&model, &plans[0]));
    expect(&model, "f32[4,1] 2 4 6 8");
    set_input(&model, 1, "s", "i64[2] 1 -1");
    ck_assert_ok(plan_script(&model, &plans[1]));
    expect(&model, "f32[1,4] 2 4 6 8");
    set_input(&model, 0, "x", "f32[2,2] 0 1 0 1");
    set_input(&model, 1, "s", "i64[2] -1 1");
    ck_assert_ok(plan_script(&model, &plans[2]));
    expect(&model, "f32[4,1] 0 2 0 2");
    ck_assert(plans[0] == plans[2] && plans[0] != plans[1]);

    set_input(&model, model.input_count++, "k", "f32[] -3");
    expect(&model, "f32[4,1] 0 3 0 3");
    model.input_count--;
    for (int rows = 0; rows < 2 * GANTRY_ONNX_DEFAULT_PLANS; rows++) {
        char shape[32];
        snprintf(shape, sizeof shape, "f32[%d,2]", rows);
        set_input(&model, 0, "x", shape);
        ck_assert_ok(run_script(&model));
        ck_assert_int_eq(model.outputs[0]->shape[0], 2L * rows);
    }
    set_input(&model, 0, "x", "f32[2,2] 1 2 3 4");
    expect(&model, "f32[4,1] 2 4 6 8");
    free_script(&model);
}
END_TEST

/* With room for one plan, whose result is the input of the next. */
START_TEST(an_output_can_be_fed_back)
{
    script model = write_script("in x f32[n:1] 7; y = Concat x x axis=0; out y", false);
    gantry_onnx_options options = {sizeof options, .plans = 1};
    ck_assert_ok(gantry_onnx_open(model.path, &model.model));
    ck_assert_ok(gantry_onnx_session_create(test_runtime, model.model, &options, &model.session));
    expect(&model, "f32[2] 7 7");
    gantry_release(model.inputs[0].tensor);
    ck_assert_ok(gantry_tensor_create(model.outputs[0], &model.inputs[0].tensor));
    expect(&model, "f32[4] 7 7 7 7");
    free_script(&model);
}
END_TEST

START_TEST(a_session_outlives_its_model_and_runtime_handles)
{
    script model = write_script(SCALING, false);
    ck_assert_ok(run_script(&model));
    gantry_onnx_release(model.model);
    model.model = NULL;
    stop_runtime();
    start_runtime();
    set_input(&model, 0, "x", "f32[1,2] 5 6");
    ck_assert_ok(gantry_onnx_session_run(model.session, 2, model.inputs, &model.outputs));
    ck_assert(array_element(model.outputs[0], 1) == 12);
    ck_assert_fails(gantry_onnx_session_run(model.session, 2, NULL, &model.outputs),
                    GANTRY_ERROR_ARGUMENT, "NULL");
    free_script(&model);
}
END_TEST

START_TEST(options_of_its_scheduler_apply_to_later_plans)
{
    gantry_plan *plan = NULL;
    const gantry_plan_info *info = NULL;
    script model = write_script("in x f32[n:2] 1 2; a = Abs x; y = Neg a; out y", false);
    ck_assert_ok(plan_script(&model, &plan));
    ck_assert_ok(gantry_plan_describe(plan, &info));
    ck_assert_uint_eq(info->split_count, 1);
    gantry_scheduler_options options = {.struct_size = sizeof options, .level = GANTRY_LEVEL_NONE};
    ck_assert_ok(
        gantry_scheduler_set_options(gantry_onnx_session_scheduler(model.session), &options));
    set_input(&model, 0, "x", "f32[3] 1 2 3");
    ck_assert_ok(plan_script(&model, &plan));
    ck_assert_ok(gantry_plan_describe(plan, &info));
    ck_assert_uint_gt(info->split_count, 1);
    free_script(&model);
}
END_TEST

TCase *session_tests(void)
{
    TCase *tests = tcase_create("sessions");
    tcase_add_test(tests, a_model_describes_its_inputs);
    tcase_add_test(tests, wrong_inputs_get_what_the_model_expects);
    tcase_add_test(tests, a_plan_serves_its_shapes_and_fixed_data);
    tcase_add_test(tests, an_output_can_be_fed_back);
    tcase_add_test(tests, a_session_outlives_its_model_and_runtime_handles);
    tcase_add_test(tests, options_of_its_scheduler_apply_to_later_plans);
    return tests;
}
