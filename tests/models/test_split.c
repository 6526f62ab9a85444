/* One model over real devices of several APIs, a layer each, against float64. */
#include "tests/models/fixture.h"

enum { LAYERS = 4, TOKENS = 3 };

static const struct {
    bool software;
    const char *backends[LAYERS];
} mixes[] = {{true, {"opencl", "vulkan", "cpu", "opencl"}}, {false, {"cuda", "vulkan", "cpu"}}};

static gantry_runtime *runtime_with(const char *first, const char *second, const char *third)
{
    const char *settings[] = {first, second, third, NULL};
    gantry_runtime_options options = {sizeof options, .settings = settings};
    gantry_runtime *runtime = NULL;
    ck_assert_ok(gantry_runtime_create(&options, &runtime));
    return runtime;
}

/* A device of the backend that is not among those `taken`. */
static const char *find_device(gantry_runtime *runtime, const char *backend, bool software,
                               const char *taken)
{
    const gantry_runtime_info *info = NULL;
    ck_assert_ok(gantry_runtime_describe(runtime, &info));
    for (size_t i = 0; i < info->device_count; i++) {
        const char *name = info->devices[i]->name;
        gantry_device_kind kind = info->devices[i]->capabilities->kind;
        if (strstr(name, backend) && !strstr(taken, name) &&
            (kind == GANTRY_DEVICE_CPU || (kind == GANTRY_DEVICE_SOFTWARE) == software)) {
            return name;
        }
    }
    test_skip("a %s device of %s is missing", software ? "software" : "hardware", backend);
}

static void assert_gets_work(gantry_plan *plan, const char *device)
{
    const gantry_plan_info *info = NULL;
    ck_assert_ok(gantry_plan_describe(plan, &info));
    int matmuls = 0;
    for (size_t i = 0; i < info->node_count; i++) {
        matmuls += strcmp(info->nodes[i]->op, "matmul") == 0 &&
                   strcmp(info->splits[info->nodes[i]->split]->device, device) == 0;
    }
    ck_assert_msg(matmuls >= 7, "%s has %d matmuls, less than a layer", device, matmuls);
}

START_TEST(every_device_gets_a_layer_and_the_logits_match)
{
    setenv("POCL_DEVICES", "pthread pthread", 1);
    gantry_runtime *lister = runtime_with(NULL, NULL, NULL);
    const char *devices[LAYERS] = {0};
    char backends[256] = "GANTRY_BACKENDS=";
    char prefer[256] = "GANTRY_PREFER=";
    for (int i = 0; i < LAYERS && mixes[_i].backends[i]; i++) {
        devices[i] = find_device(lister, mixes[_i].backends[i], mixes[_i].software, backends);
        snprintf(strchr(backends, '\0'), 50, "%s%s", i ? "," : "", devices[i]);
        snprintf(strchr(prefer, '\0'), 50, "%sblk.%d.*=%s", i ? "," : "", i, devices[i]);
    }
    gantry_runtime *runtime = runtime_with(backends, prefer, "GANTRY_STRATEGY=preferred");

    random_shape shape = wide_shape;
    shape.layers = LAYERS;
    random_model model = describe_model(&shape, "f16");
    gantry_model *opened = NULL;
    gantry_session *session = NULL;
    gantry_session_options options = {sizeof options, .context = TOKENS, .batch = 1};
    ck_assert_ok(gantry_model_open(write_gguf(&model), &opened));
    ck_assert_ok(gantry_session_create(runtime, opened, &options, &session));
    const int32_t tokens[TOKENS] = {129, 7, 250};
    const float *logits = NULL;
    ck_assert_ok(gantry_session_append(session, tokens, TOKENS, &logits));

    double *expected = reference_logits(&model, true, tokens, TOKENS);
    ck_assert_double_lt(relative_error(logits, expected, (size_t)shape.vocabulary), 1.1e-3);
    for (int i = 0; i < LAYERS && devices[i]; i++) {
        assert_gets_work(gantry_session_plan(session), devices[i]);
    }
    free(expected);
    gantry_session_release(session);
    gantry_model_release(opened);
    random_model_free(&model);
    gantry_release(runtime);
    gantry_release(lister);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("split");
    TCase *tests = tcase_create("split");
    tcase_add_loop_test(tests, every_device_gets_a_layer_and_the_logits_match, 0, COUNT_OF(mixes));
    suite_add_tcase(suite, tests);
    return suite;
}
