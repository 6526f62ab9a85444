/* Runs ONNX's own node tests, which are not part of this project. ONNX_CASES names their archive or
 * folder: NAME/model.onnx, NAME/in/INPUT.npy and NAME/out/OUTPUT.npy for each. On a software GPU
 * only a few run, unless GPU_TESTS=all. ONNX_FILTER is a part of the names of those to run. */
#include "tests/onnx/fixture.h"

#include <gantry/arrays.h>

#include <glob.h>
#include <libgen.h>
#include <unistd.h>

#define DEFAULT_ARCHIVE SOURCE_FOLDER "/../shared/onnx-cases.tar.xz"
#define LEAST_CASES 500
#define MOST_INPUTS 16

/* ONNX 1.22 expects corners that are not aligned, against its own specification, its later
 * versions and ONNX Runtime. It runs and counts, but may fail. */
#define DISPUTED_CASE "test_resize_downsample_scales_linear_align_corners"

typedef struct target {
    const char *backend;
    const char *few; /* a glob for the cases to run by default */
} target;

static const target targets[] = {
    {"cpu", "*"},
    {"cuda", "*"},
    {"vulkan", "test_{convtranspose_group_2,maxpool_2d_ceil,layer_normalization_4d_axis1,gemm_all_"
               "attributes,flexattention_gqa_*,gather_negative_indices,resize_upsample_scales_"
               "nearest,add_uint8,max_float16,argmax_keepdims_example,cumsum_1d,wrap_pad}"},
    {"opencl", "test_{conv_with_strides_padding,softmax_axis_1,gather_0}"},
};

typedef struct trial {
    const char *folder;
    gantry_onnx *model;
    gantry_onnx_session *session;
    gantry_onnx_input inputs[MOST_INPUTS];
    gantry_tensor *expected;
} trial;

static gantry_status read_array(const trial *self, const char *role, const char *name,
                                gantry_tensor **tensor)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/%s.npy", self->folder, role, name);
    return gantry_npy_read(path, tensor);
}

static gantry_status check_placement(gantry_plan *plan, const char *backend)
{
    const gantry_plan_info *info = NULL;
    TRY(gantry_plan_describe(plan, &info));
    for (size_t i = 0; i < info->split_count; i++) {
        if (strncmp(info->splits[i]->device, backend, strlen(backend)) != 0) {
            return gantry_fail(GANTRY_ERROR_DEVICE, "a split runs on %s", info->splits[i]->device);
        }
    }
    return GANTRY_OK;
}

static gantry_status run_trial(trial *self, gantry_runtime *runtime, const char *backend)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/model.onnx", self->folder);
    TRY(gantry_onnx_open(path, &self->model));
    const gantry_onnx_info *info = gantry_onnx_describe(self->model);
    ck_assert_uint_le(info->input_count, MOST_INPUTS);
    for (size_t i = 0; i < info->input_count; i++) {
        self->inputs[i].name = info->inputs[i]->name;
        TRY(read_array(self, "in", self->inputs[i].name, &self->inputs[i].tensor));
    }
    gantry_plan *plan = NULL;
    const gantry_tensor_info *const *outputs = NULL;
    TRY(gantry_onnx_session_create(runtime, self->model, NULL, &self->session));
    TRY(gantry_onnx_session_plan(self->session, info->input_count, self->inputs, &plan));
    TRY(check_placement(plan, backend));
    TRY(gantry_onnx_session_run(self->session, info->input_count, self->inputs, &outputs));
    for (size_t i = 0; i < info->output_count; i++) {
        gantry_release(self->expected);
        self->expected = NULL;
        TRY(read_array(self, "out", info->output_names[i], &self->expected));
        /* ONNX's own tolerance. */
        TRY(compare_arrays(outputs[i], gantry_tensor_describe(self->expected), 1e-3, 1e-7));
    }
    return GANTRY_OK;
}

static bool passes(const char *folder, gantry_runtime *runtime, const char *backend)
{
    trial self = {.folder = folder};
    gantry_status status = run_trial(&self, runtime, backend);
    if (status != GANTRY_OK) {
        printf("%s fails %s: %s\n", backend, strrchr(folder, '/') + 1, gantry_error_message());
        fflush(stdout);
    }
    for (size_t i = 0; i < MOST_INPUTS; i++) {
        gantry_release(self.inputs[i].tensor);
    }
    gantry_release(self.expected);
    gantry_onnx_session_release(self.session);
    gantry_onnx_release(self.model);
    return status == GANTRY_OK;
}

static void enter_cases(void)
{
    const char *named = getenv("ONNX_CASES");
    bool is_named = named != NULL && *named != '\0';
    if (!is_named && access(DEFAULT_ARCHIVE, R_OK) != 0) {
        test_skip("there is no %s, and ONNX_CASES is not set", DEFAULT_ARCHIVE);
    }
    if (is_named && chdir(named) == 0) {
        return;
    }
    setenv("ARCHIVE", is_named ? named : DEFAULT_ARCHIVE, 1);
    setenv("FOLDER", test_folder(), 1);
    ck_assert_int_eq(system("tar -xf \"$ARCHIVE\" --strip-components=1 -C \"$FOLDER\""), 0);
    ck_assert_int_eq(chdir(test_folder()), 0);
}

START_TEST(cases_pass)
{
    const target *on = &targets[_i];
    const char *all = getenv("GPU_TESTS");
    const char *filter = getenv("ONNX_FILTER");
    bool wants_all = strcmp(on->few, "*") == 0 || (all != NULL && strcmp(all, "all") == 0);
    gantry_runtime *runtime = runtime_for(on->backend);
    enter_cases();

    char pattern[512];
    glob_t found;
    snprintf(pattern, sizeof pattern, filter != NULL ? "./*%s*/model.onnx" : "./%s/model.onnx",
             filter != NULL ? filter
             : wants_all    ? "*"
                            : on->few);
    ck_assert_msg(glob(pattern, GLOB_BRACE, NULL, &found) == 0, "no case matches %s", pattern);
    size_t passed = 0;
    size_t failed = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *folder = dirname(found.gl_pathv[i]);
        bool is_passed = passes(folder, runtime, on->backend);
        passed += is_passed;
        failed += !is_passed && strstr(folder, DISPUTED_CASE) == NULL;
    }
    printf("%s passes %zu of %zu cases\n", on->backend, passed, found.gl_pathc);
    fflush(stdout);
    ck_assert_uint_eq(failed, 0);
    ck_assert_uint_ge(passed, wants_all && filter == NULL ? LEAST_CASES : 1);
    globfree(&found);
    gantry_release(runtime);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("onnx-cases");
    for (int i = 0; i < (int)COUNT_OF(targets); i++) {
        TCase *tests = tcase_create(targets[i].backend);
        tcase_add_loop_test(tests, cases_pass, i, i + 1);
        tcase_set_timeout(tests, getenv("GPU_TESTS") != NULL ? 0 : 600);
        suite_add_tcase(suite, tests);
    }
    return suite;
}
