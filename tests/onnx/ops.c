/* Ops against values worked out from their specification, and patterns against their parts. */
#include "tests/onnx/script.h"

static const char *const examples[] = {
    /* Elementwise. */
    "in x f32[5] -2.5 -0.5 0.5 1.5 2.6; y = Round x; out y f32[5] -2 -0 0 2 3",
    "in x f32[2] 0.5 -1; y = Erf x; out y f32[2] 0.5204999 -0.8427008",
    "in x f32[3] -1e-6 -1 2; y = Elu x alpha=2.0; out y f32[3] -2e-6 -1.2642411 2",
    "in x f32[3] -20 0 100; y = Softplus x; out y f32[3] 2.0611536e-9 0.6931472 100",
    "in x f32[2] -5 1; y = Gelu x approximate=tanh; out y f32[2] -2.291796e-7 0.841192",
    "in x f16[2] -1 4; y = HardSwish x; out y f16[2] -0.33333 4",
    "in x f32[4] nan -3 0 inf; y = Sign x; z = IsInf x; n = IsNaN x; out y f32[4] nan -1 0 1;"
    "out z bool[4] 0 0 0 1; out n bool[4] 1 0 0 0",
    "in a i32[4] 7 -7 7 -6; in b i32[4] -3 3 3 3; y = Mod a b; z = Mod a b fmod=1;"
    "out y i32[4] -2 2 1 0; out z i32[4] 1 -1 1 0",
    "in a i64[3] 3 -2 10; in b i64[3] 20 5 -1; y = Pow a b; out y i64[3] 3486784401 -32 0",
    "in a f32[2] -2 3; const b i64[1,1] 3; y = Pow a b; out y f32[1,2] -8 27",
    "opset 9; in x f32[3] -2 0 2; y = Clip x min=-1.0 max=0.5; out y f32[3] -1 0 0.5",
    "in x i8[3] -9 0 9; in m i8[] 4; y = Clip x _ m; z = Relu x; out y i8[3] -9 0 4; out z i8[3] 0 "
    "0 9",
    "in x f32[2] 1 2; y,m = Dropout x; out y f32[2] 1 2; out m bool[2] 1 1",
    /* Sources and views. */
    "in x f32[2,3,4]; s = Shape x start=-2; y = ConstantOfShape s value=i64[1]:9007199254740993;"
    "z = ReduceMax y keepdims=0; n = Size x; out z i64[] 9007199254740993; out n i64[] 24",
    "in a i64[] 9007199254740993; in b i64[] 9007199254740996; in c i64[] 2; y = Range a b c;"
    "out y i64[2] 9007199254740993 9007199254740995",
    "in x i32[5] 0 1 2 3 4; in a i64[1] -2; in b i64[1] -9223372036854775808; in s i64[1] -2;"
    "y = Slice x a b _ s; out y i32[2] 3 1",
    "in x i32[5] 0 1 2 3 4; a,b,c = Split x num_outputs=3; out c i32[1] 4; out b i32[2] 2 3",
    "in x i32[3] 1 2 3; in p i64[2] 5 -1; y = Pad x p mode=reflect; z = Pad x p mode=wrap;"
    "out y i32[7] 2 1 2 1 2 1 2; out z i32[7] 2 1 2 1 2 1 2",
    "in x i32[3] 1 2 3; in p i64[2] 4 1; y = Pad x p mode=reflect; out y i32[8] 1 2 3 2 1 2 3 2",
    "in x i64[2] 1 2; in p i64[2] -1 1; in v i64[] 9007199254740993; y = Pad x p v;"
    "out y i64[2] 2 9007199254740993",
    "in x i8[2,1] 1 2; in r i64[2] 2 2; y = Tile x r; out y i8[4,2] 1 1 2 2 1 1 2 2",
    "in x u8[1,8,1,1] 0 1 2 3 4 5 6 7; y = DepthToSpace x blocksize=2; z = SpaceToDepth y "
    "blocksize=2;"
    "out y u8[1,2,2,2] 0 2 4 6 1 3 5 7; out z u8[1,8,1,1] 0 1 2 3 4 5 6 7",
    "in x f32[0,3]; in s i64[2] 3 0; y = Reshape x s allowzero=1; out y f32[3,0]",
    /* Indexing. */
    "in x i32[2,3] 1 2 3 4 5 6; in i i32[] -1; y = Gather x i axis=1; out y i32[2] 3 6",
    "in x i32[2,3] 1 2 3 4 5 6; in i i64[1,2] -1 0; y = GatherElements x i; out y i32[1,2] 4 2",
    "in x i32[2,2] 1 2 3 4; in i i64[2,1] 1 -2; y = GatherND x i batch_dims=1; out y i32[2] 2 3",
    "in x i32[5] 1 1 1 1 1; in i i64[7] 4 0 -1 2 4 0 4; in u i32[7] 2 3 5 7 11 13 17;"
    "y = ScatterElements x i u reduction=mul; out y i32[5] 39 1 7 1 1870",
    "in x f32[2,2] 1 2 3 4; in i i64[3,1] 1 1 0; in u f32[3,2] 9 0 0 8 0 0;"
    "y = ScatterND x i u reduction=max; out y f32[2,2] 1 2 9 8",
    "in x i32[2,3] 1 2 3 4 5 6; in k i64[] 1; y = Trilu x k; out y i32[2,3] 0 2 3 0 0 6",
    /* Reductions, norms and products. */
    "in x f32[2] 1000 1000; y = ReduceLogSumExp x; out y f32[1] 1000.693147",
    "in x i32[0,2]; in a i64[1] 0; y = ReduceMin x a keepdims=0; out y i32[2] 2147483647 "
    "2147483647",
    "in x f16[3] 60000 60000 60000; y = ReduceMean x; out y f16[1] 60000",
    "in x f32[4] 3 1 3 2; y = ArgMax x select_last_index=1; out y i64[1] 2",
    "in x i32[3] 1 2 3; in a i32[] 0; y = CumSum x a exclusive=1 reverse=1; out y i32[3] 5 3 0",
    "opset 11; in x f32[1,2,2] 0 0 0 0; y = Softmax x; out y f32[1,2,2] .25 .25 .25 .25",
    "in x f32[1,2,2] 1 3 0 8; in s f32[2] 2 3; in b f32[2] 1 0;"
    "y = InstanceNormalization x s b epsilon=0.0; out y f32[1,2,2] -1 3 -3 3",
    "opset 18; in x f32[1,4,1] 1 3 0 8; in s f32[2] 2 3; in b f32[2] 1 0;"
    "y = GroupNormalization x s b epsilon=0.0 num_groups=2; out y f32[1,4,1] -1 3 -3 3",
    "in x f32[2,2] 1 1 5 5; in s f32[2] 1 2; y,m,d = LayerNormalization x s axis=0 epsilon=0.0;"
    "out y f32[2,2] -1 -2 1 2; out m f32[1,1] 3; out d f32[1,1] 0.5",
    "in a f32[2,1] 1 2; in b f32[2,2] 1 2 3 4; in c f32[] 10;"
    "y = Gemm a b c transA=1 transB=1 alpha=2.0 beta=0.5; out y f32[1,2] 15 27",
    "in a i32[2] 1 2; in b i32[2,2,1] 1 2 3 4; y = MatMul a b; out y i32[2,1] 5 11",
    /* Windows. */
    "in x f32[1,2,3] 1 2 3 4 5 6; const w f32[1,2,2] 1 10 100 1000; in b f32[1] 0.5;"
    "y = Conv x w b auto_pad=SAME_LOWER; out y f32[1,1,3] 4010.5 5421.5 6532.5",
    "in x f32[1,1,2] 1 2; in w f32[1,1,3] 1 10 100; y = ConvTranspose x w strides=[2];"
    "z = ConvTranspose x w strides=[2] dilations=[2] pads=[1,0] output_padding=[1];"
    "s = ConvTranspose x w strides=[2] auto_pad=SAME_UPPER; out y f32[1,1,5] 1 10 102 20 200;"
    "out z f32[1,1,7] 0 12 0 120 0 200 0; out s f32[1,1,4] 1 10 102 20",
    "in x f32[1,1,4] 2 4 6 8; y = AveragePool x kernel_shape=[3] strides=[2] pads=[1,1] "
    "ceil_mode=1 "
    "count_include_pad=1; out y f32[1,1,3] 2 6 4",
    "in x i8[1,2,2,2] -5 -1 -1 -7 1 2 3 3; y,i = MaxPool x kernel_shape=[2,2];"
    "z,j = MaxPool x kernel_shape=[2,2] storage_order=1;"
    "out y i8[1,2,1,1] -1 3; out i i64[1,2,1,1] 1 6; out j i64[1,2,1,1] 2 5",
    "in x f32[2] 0 6; in s f32[1] 2.3; y = Resize x _ s mode=linear "
    "coordinate_transformation_mode=align_corners; out y f32[4] 0 2 4 6",
    "in x f32[3] 0 4 8; in r f32[2] 0.25 1.25; in n i64[1] 3; y = Resize x r _ n mode=linear "
    "coordinate_transformation_mode=tf_crop_and_resize extrapolation_value=9.0; out y f32[3] 2 6 9",
    /* Graphs. */
    "in x f32[1] 3; in c bool[] 0; const k f32[1] 2; y = If c then_branch={ t = Add x k; out t }"
    " else_branch={ d = Not c; t = If d then_branch={ u = Mul x k; out u } else_branch={"
    " u = Transpose x perm=[5]; out u }; out t }; out y f32[1] 6",
    "in x f32[1] 3; z = Neg y; y = Abs w; w = Identity x; out z f32[1] -3; out x f32[1] 3; out z "
    "f32[1] -3",
};

START_TEST(ops_follow_their_specification)
{
    for (int has_no_inputs = 0; has_no_inputs < 2; has_no_inputs++) {
        script model = write_script(examples[_i], has_no_inputs);
        ck_assert_ok(run_script(&model));
        check_outputs(&model);
        free_script(&model);
    }
}
END_TEST

/* Whether a number starts here that is not an extent in a type, or part of an expected result. */
static bool is_free_number(const char *text, const char *at)
{
    const char *word = at;
    while (word > text && word[-1] != ' ') {
        word--;
    }
    const char *results = strstr(text, "out ");
    return at > text && at < results && strchr("-0123456789", *at) != NULL &&
           (at == word || (memchr(word, '=', (size_t)(at - word)) != NULL &&
                           strchr("=[,", at[-1]) != NULL && strncmp(word, "value", 5) != 0));
}

/* Any status will do; the sanitizers watch the arithmetic. */
START_TEST(extreme_numbers_are_survived)
{
    static const char *const extremes[] = {"0", "-1", "2147483647", "9223372036854775807",
                                           "-9223372036854775808"};
    size_t refused = 0;
    start_small_runtime();
    for (size_t i = 0; i < COUNT_OF(examples) * COUNT_OF(extremes); i++) {
        const char *text = examples[i / COUNT_OF(extremes)];
        for (const char *at = text; *at != '\0'; at++) {
            char changed[1024];
            if (is_free_number(text, at)) {
                snprintf(changed, sizeof changed, "%.*s%s%s", (int)(at - text), text,
                         extremes[i % COUNT_OF(extremes)], at + strcspn(at, " ,];"));
                script model = write_script(changed, false);
                refused += run_script(&model) != GANTRY_OK;
                free_script(&model);
            }
        }
    }
    ck_assert_uint_gt(refused, 100);
}
END_TEST

#define NUMBERS                                                                                    \
    "const half f32[] 0.5; const one f32[] 1; const two f32[] 2; const root f32[] 1.4142135;"      \
    "const eps f32[] 1e-5;"
#define NORM(axis)                                                                                 \
    "opset 13; in x f32[2,8,8]; const w f32[8]; const b f32[8];" NUMBERS                           \
    "m = ReduceMean x axes=[" axis "]; d = Sub x m; c = Cast d to=1; p = Pow c two;"               \
    "v = ReduceMean p axes=[" axis "]; e = Add v eps; r = Sqrt e; n = Div d r; s = Mul w n;"       \
    "y = Add s b; out y"
#define HEADS NUMBERS "in q f32[2,3,5,8]; in k f32[2,3,8,5]; in v f32[2,3,5,4];"
#define IMAGE                                                                                      \
    "in x f32[2,4,6,6]; const w f32[4,4,3,3]; const b f32[4]; c = Conv x w b pads=[1,1,1,1];"

static const struct {
    const char *text;
    const char *ops; /* those of the plan; NULL if they do not matter */
} patterns[] = {
    {"in x f32[9];" NUMBERS
     "d = Div x root; e = Erf d; a = Add e one; m = Mul x a; y = Mul m half; out y",
     "gelu"},
    {"in x f32[9];" NUMBERS
     "d = Div x root; e = Erf d; a = Add one e; m = Mul half x; y = Mul a m; out y",
     "gelu"},
    {"in x f32[9];" NUMBERS
     "d = Div x two; e = Erf d; a = Add e one; m = Mul x a; y = Mul m half; out y",
     "divide erf add multiply multiply"},
    {"in x f32[9]; s = Sigmoid x; y = Mul x s; out y", "silu"},
    {"in x f32[9]; in z f32[9]; s = Sigmoid z; y = Mul x s; out y", "sigmoid multiply"},
    {NORM("-1"), "layer_norm"},
    {NORM("1"), NULL},
    {"opset 13; in x f32[3,8]; const w f32[8];" NUMBERS "p = Pow x two; v = ReduceMean p axes=[1];"
     "e = Add v eps; r = Sqrt e; i = Div one r; n = Mul x i; y = Mul w n; out y",
     "rms_norm"},
    {HEADS "in m f32[2,1,1,5]; p = MatMul q k; d = Div p root; a = Add m d; s = Softmax a;"
           "y = MatMul s v; out y",
     "attention copy"},
    {HEADS "in m f32[2,1,1,1] 0 -3.4028235e38; p = MatMul q k; a = Add p m; s = Softmax a;"
           "y = MatMul s v; out y",
     "attention copy"},
    {HEADS "const z f32[] 0; a = Mul q half; b = Mul k root; p = MatMul a b; s = Softmax p axis=3;"
           "n = IsNaN s; w = Where n z s; y = MatMul w v; out y",
     "attention copy"},
    {HEADS "in h bool[5] 0 1 0 0 1; const f f32[] -3e38; p = MatMul q k; w = Where h f p;"
           "s = Softmax w; y = MatMul s v; out y",
     "select attention copy"},
    {HEADS "in h bool[5] 0 1 0 0 1; p = MatMul q k; w = Where h one p; s = Softmax w;"
           "y = MatMul s v; out y",
     "matmul select softmax matmul"},
    {HEADS "p = MatMul q k; s = Softmax p axis=2; y = MatMul s v; out y", "matmul softmax matmul"},
    {"in q f32[3,5,8]; in k f32[1,8,5]; in v f32[3,5,4]; p = MatMul q k; s = Softmax p;"
     "y = MatMul s v; out y",
     "matmul softmax matmul"},
    {IMAGE "const g f32[4]; const o f32[4]; const m f32[4]; const v f32[4] 1 2 3 4;"
           "n = BatchNormalization c g o m v; r = Relu n; y = GlobalAveragePool r; out y",
     "convolution add relu reduce divide"},
    /* A constant that would be large is left to the run. */
    {"in x f32[1]; const n i64[1] 5000000; e = Expand x n; const k f32[1] 2; c = Expand k n;"
     "m = Mul e c; y = ReduceMax m; out y",
     "multiply reduce"},
    /* With the channels last. */
    {IMAGE
     "const p f32[4,1,1]; const k f32[6]; r = PRelu c p; m = Mul k r; a = Add m x;"
     "j = Concat a c axis=1; s,t = Split j axis=-1 num_outputs=2; const n i64[8] 0 1 2 0 0 0 1 1;"
     "d = Pad t n mode=edge; const z f32[4] 1 1 2 1.5; e = Resize d _ z mode=linear;"
     "const i i64[1] 2; y = ReduceMax e i keepdims=0; out y",
     NULL},
    {IMAGE "in z f32[3,1,1,1,1]; y = Add c z; out y", NULL},
};

START_TEST(patterns_are_found_and_change_nothing)
{
    script whole = write_script(patterns[_i].text, false);
    gantry_plan *plan = NULL;
    const gantry_plan_info *info = NULL;
    char ops[1024] = "";
    ck_assert_ok(plan_script(&whole, &plan));
    ck_assert_ok(gantry_plan_describe(plan, &info));
    for (size_t i = 0; i < info->node_count; i++) {
        snprintf(strchr(ops, '\0'), sizeof ops - strlen(ops), " %s", info->nodes[i]->op);
    }
    ck_assert_str_eq(ops + 1, patterns[_i].ops != NULL ? patterns[_i].ops : ops + 1);
    script parts = write_script(patterns[_i].text, true);
    ck_assert_ok(run_script(&whole));
    ck_assert_ok(run_script(&parts));
    ck_assert_ok(compare_arrays(whole.outputs[0], parts.outputs[0], 1e-5, 1e-5));
    free_script(&whole);
    free_script(&parts);
}
END_TEST

static const struct {
    const char *text;
    gantry_status status;
    const char *message;
} faults[] = {
    {"in a f32[2]; in b f32[3]; y = Add a b; out y", GANTRY_ERROR_SHAPE,
     "Add 'y': add: the shapes do not broadcast"},
    {"in x f32[2]; y = Softmax x axis=4294967296; out y", GANTRY_ERROR_SHAPE, "no axis 4294967296"},
    {"in x f32[2]; y = Softmax x axis=0.5; out y", GANTRY_ERROR_FILE, "axis has the wrong type"},
    {"in x f32[2]; y = Cast x to=8; out y", GANTRY_ERROR_UNSUPPORTED, "STRING"},
    {"in x f32[2]; y,z = Relu x; out z", GANTRY_ERROR_UNSUPPORTED, "no output 2"},
    {"in x f32[2]; const t bool[] 1; y = Dropout x _ t; out y", GANTRY_ERROR_UNSUPPORTED,
     "training"},
    {"in x f32[2]; const i i64[] 2; y = Gather x i; out y", GANTRY_ERROR_INDEX,
     "index 2 is outside"},
    {"in x f32[2]; in i i64[] -3; y = Gather x i; out y", GANTRY_ERROR_INDEX, "index"},
    {"in x f32[2,2]; in i i64[1,1] 2; y = GatherElements x i axis=1; out y", GANTRY_ERROR_INDEX,
     "index"},
    {"in x f32[4]; const s i64[2] 1 2; a,b = Split x s; out a", GANTRY_ERROR_SHAPE, "add up to 4"},
    {"in x f32[4]; const a i64[1] 0; y = Slice x a a a a; out y", GANTRY_ERROR_SHAPE, "step is 0"},
    {"const a f32[] 0; const b f32[] 1; y = Range a b a; out y", GANTRY_ERROR_SHAPE, "never end"},
    {"in x f32[1,4,3]; const w f32[2,2,1]; y = Conv x w; out y", GANTRY_ERROR_SHAPE,
     "4 channels in 1 groups"},
    {"in x f32[1,1,3]; y = MaxPool x kernel_shape=[2] strides=[0]; out y", GANTRY_ERROR_SHAPE,
     "strides"},
    {"in x f32[1]; const a i64[8] 0 1 2 3 4 5 6 7; y = Unsqueeze x a; out y", GANTRY_ERROR_LIMIT,
     "8 axes"},
    {"in x f32[1]; const s f32[1] 1e9; y = Resize x _ s; out y", GANTRY_ERROR_LIMIT, "table"},
    {"in x f32[1]; const n i64[1] 1000000000; s = ConstantOfShape n value=i64[1]:1; y = Reshape x "
     "s; out y",
     GANTRY_ERROR_LIMIT, "a shape depends on over"},
};

START_TEST(faults_are_named)
{
    script model = write_script(faults[_i].text, false);
    ck_assert_fails(run_script(&model), faults[_i].status, faults[_i].message);
    free_script(&model);
}
END_TEST

START_TEST(the_comparison_sees_differences)
{
    static const char *const others[] = {"f32[2] 1 2.001", "f32[2] 1 nan", "f32[1,2] 1 2",
                                         "f64[2] 1 2"};
    gantry_tensor *own = parse_tensor("f32[2] 1 2");
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        gantry_tensor *other = parse_tensor(others[i]);
        ck_assert(
            compare_arrays(gantry_tensor_describe(other), gantry_tensor_describe(own), 1e-4, 0));
        gantry_release(other);
    }
    gantry_release(own);
}
END_TEST

TCase *op_tests(void)
{
    TCase *tests = tcase_create("ops");
    tcase_add_loop_test(tests, ops_follow_their_specification, 0, COUNT_OF(examples));
    tcase_add_loop_test(tests, patterns_are_found_and_change_nothing, 0, COUNT_OF(patterns));
    tcase_add_loop_test(tests, faults_are_named, 0, COUNT_OF(faults));
    tcase_add_test(tests, extreme_numbers_are_survived);
    tcase_add_test(tests, the_comparison_sees_differences);
    return tests;
}
