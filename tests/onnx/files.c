/* Model files: the forms that they take, and those that are refused. */
#include "tests/onnx/script.h"

#include <unistd.h>

static const char *const forms[] = {
    "listed a f32[2] 1.5 -2; listed b f64[1] 0.1; listed c f16[1] 0.25; listed d i8[2] -3 4;"
    "listed e u32[1] 4000000000; listed f i64[1] -5; listed g bool[2] 0 2; out a f32[2] 1.5 -2;"
    "out b f64[1] 0.1; out c f16[1] 0.25; out d i8[2] -3 4; out e u32[1] 4000000000;"
    "out f i64[1] -5; out g bool[2] 0 1",
    "external a f32[2] 1 2; external b u8[1] 3; external c f64[1] 4; external d f32[0];"
    "out a f32[2] 1 2; out b u8[1] 3; out c f64[1] 4; out d f32[0]",
    "sparse a f32[2,2] 0 5 0 6; const b bool[1] 7; const c bf16[1] 3; out a f32[2,2] 0 5 0 6;"
    "out b bool[1] 1; out c bf16[1] 3",
    "a = Constant value_float=0.5; b = Constant value_ints=[1,-2]; c = Constant value=u16[]:9;"
    "d = ai.onnx.Neg a; out d f32[] -0.5; out b i64[2] 1 -2; out c u16[] 9",
};

START_TEST(tensors_are_read_in_every_form)
{
    script model = write_script(forms[_i], false);
    ck_assert_ok(run_script(&model));
    check_outputs(&model);
    free_script(&model);
}
END_TEST

/* At each offset from a multiple of four: weights that the CPU packs, and some that it does not. */
START_TEST(weights_need_no_alignment)
{
    char text[256];
    snprintf(text, sizeof text,
             "external skip u8[%d]; external w f32[24,24]; external b f32[24];"
             "in x f32[24,24]; p = MatMul x w; y = Add p b; out y",
             _i);
    script mapped = write_script(text, false);
    ck_assert_ok(run_script(&mapped));
    script listed = write_script("listed skip u8[0]; listed w f32[24,24]; listed b f32[24];"
                                 "in x f32[24,24]; p = MatMul x w; y = Add p b; out y",
                                 false);
    ck_assert_ok(run_script(&listed));
    ck_assert_ok(compare_arrays(mapped.outputs[0], listed.outputs[0], 0, 0));
    free_script(&mapped);
    free_script(&listed);
}
END_TEST

/* A model, and bytes in its file to replace by as many others. */
static const struct {
    const char *text;
    const char *old;
    const char *new;
    gantry_status status;
    const char *message;
} faults[] = {
    {"in x f32[1]; a = LSTM x; b = LSTM a; c = com.example.Add b; d = Resize c mode=cubic "
     "antialias=1;"
     "e = Loop d body={ f = NonZero d; out f }; g = Relu x speed=3; out g",
     .status = GANTRY_ERROR_UNSUPPORTED,
     .message = "unsupported ops: LSTM, com.example.Add, Resize with mode=cubic, Resize with "
                "antialias=1, Loop, NonZero, Relu with speed=3"},
    {"opset 6; in x f32[1]; y = Add x x; out y", .status = GANTRY_ERROR_UNSUPPORTED,
     .message = "Add before opset 7"},
    {"a = Neg b; b = Neg a; out a", .status = GANTRY_ERROR_FILE, .message = "depends on itself"},
    {"y = Neg x; out y", .status = GANTRY_ERROR_FILE, .message = "Neg 'y': nothing defines 'x'"},
    {"in x f32[1]; x = Neg x; out x", .status = GANTRY_ERROR_FILE,
     .message = "'x' is defined twice"},
    {"in x f32[1]; y = Add x; out y", .status = GANTRY_ERROR_FILE,
     .message = "cannot have 1 inputs"},
    {"in x f32[1]; y = Sum x _; out y", .status = GANTRY_ERROR_FILE,
     .message = "nothing defines ''"},
    {"in x f32[1]", .status = GANTRY_ERROR_FILE, .message = "no outputs"},
    {"const w u8[77]; out w", "\x08\x4d", "\x08\x4e", GANTRY_ERROR_FILE,
     "w: it has 77 bytes, but its shape needs 78"},
    {"const w u8[77]; out w", "\x4d\x10\x02", "\x4d\x10\x0e", GANTRY_ERROR_UNSUPPORTED,
     "COMPLEX64"},
    {"external w u8[77]; out w", "\x08\x4d", "\x08\x4e", GANTRY_ERROR_FILE, "data is cut short"},
    {"external w f32[1]; out w", "./././data", "./././gone", GANTRY_ERROR_FILE,
     "gone: No such file"},
    {"external w f32[1]; out w", "./././data", "a/../../da", GANTRY_ERROR_FILE, "model's folder"},
    {"external w f32[1]; out w", "./././data", "..\\..\\data", GANTRY_ERROR_FILE, "model's folder"},
    {"external w f32[1]; out w", "./././data", "//././data", GANTRY_ERROR_FILE, "model's folder"},
};

START_TEST(bad_files_are_refused_with_the_cause)
{
    char data[4096];
    script model = write_script(faults[_i].text, false);
    size_t size = read_bytes(model.path, data, sizeof data);
    if (faults[_i].old != NULL) {
        size_t length = strlen(faults[_i].old);
        memcpy(memmem(data, size, faults[_i].old, length), faults[_i].new, length);
        write_bytes(model.path, data, size);
    }
    ck_assert_fails(gantry_onnx_open(model.path, &model.model), faults[_i].status,
                    faults[_i].message);
    ck_assert_ptr_nonnull(strstr(gantry_error_message(), model.path));
    free_script(&model);
}
END_TEST

static char *repeat(const char *start, const char *format, int count, const char *end)
{
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    fputs(start, stream);
    for (int i = 0; i < count; i++) {
        const char *mark = strchr(format, '#');
        mark != NULL ? fprintf(stream, "v%d = %s v%d;", i, mark + 1, i + 1) : fputs(format, stream);
    }
    fputs(end, stream);
    fclose(stream);
    return text;
}

START_TEST(deep_nesting_is_refused)
{
    char *ends = repeat("", "}", 30, "");
    char *text = repeat("", "y = If c then_branch={ ", 30, ends);
    script model = write_script(text, false);
    ck_assert_fails(run_script(&model), GANTRY_ERROR_LIMIT, "deep");
    free(text);
    free(ends);
}
END_TEST

START_TEST(a_long_chain_in_reverse_order_runs)
{
    char *text = repeat("in v5001 f32[1] 3;", "#Neg", 5001, "out v0 f32[1] -3");
    script model = write_script(text, false);
    ck_assert_ok(run_script(&model));
    check_outputs(&model);
    free_script(&model);
    free(text);
}
END_TEST

/* Whatever happens to a byte, the result is a status; the sanitizers watch the rest. */
START_TEST(damage_is_survived)
{
    char data[4096];
    start_small_runtime();
    script model = write_script(
        "in x f32[1,2,4]; const w f32[2,2,2]; listed p i64[6] 0 0 1 0 0 1; c = Conv x w "
        "strides=[2];"
        "d = Pad c p mode=edge; t = ConvTranspose d w; m,i = MaxPool t kernel_shape=[2];"
        "s = Shape i; y = Reshape m s; out y",
        false);
    size_t size = read_bytes(model.path, data, sizeof data);
    size_t refused = 0;
    for (size_t trial = 0; trial < 3 * size; trial++) {
        size_t place = trial / 3;
        char flip = (char)(trial % 3 == 0 ? 0 : trial % 3 == 1 ? 1 : 0x82);
        data[place] = (char)(data[place] ^ flip);
        write_bytes(model.path, data, flip == 0 ? place : size);
        data[place] = (char)(data[place] ^ flip);
        gantry_status status = run_script(&model);
        ck_assert_msg(flip != 0 || status != GANTRY_OK, "the first %zu bytes ran", place);
        refused += status != GANTRY_OK;
        gantry_onnx_session_release(model.session);
        gantry_onnx_release(model.model);
        model.session = NULL;
        model.model = NULL;
    }
    ck_assert_uint_lt(refused, 3 * size);
    free_script(&model);
}
END_TEST

TCase *file_tests(void)
{
    TCase *tests = tcase_create("files");
    tcase_add_loop_test(tests, tensors_are_read_in_every_form, 0, COUNT_OF(forms));
    tcase_add_loop_test(tests, bad_files_are_refused_with_the_cause, 0, COUNT_OF(faults));
    tcase_add_loop_test(tests, weights_need_no_alignment, 0, 4);
    tcase_add_test(tests, deep_nesting_is_refused);
    tcase_add_test(tests, a_long_chain_in_reverse_order_runs);
    tcase_add_test(tests, damage_is_survived);
    return tests;
}
