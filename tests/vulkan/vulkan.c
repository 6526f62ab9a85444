/* The Vulkan plugin on lavapipe under the validation layer, and on a GPU if there is one. */
#include "tests/gpu/paths.h"

#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(list) (int)(sizeof(list) / sizeof *(list))
#define PLAIN "GANTRY_VULKAN_EXTENSIONS=off"

/* What the layer says when it starts. Every other message fails the test. */
#define GREETING "Validation Layer Active"

static char lavapipe[32];
static int own_output;

static gantry_status create_runtime(const char *setting, gantry_runtime **runtime)
{
    const char *settings[] = {"GANTRY_BACKENDS=vulkan", setting, NULL};
    return gantry_runtime_create(
        &(gantry_runtime_options){sizeof(gantry_runtime_options), .settings = settings}, runtime);
}

/* Names the first software device or the first other one, or leaves `name` empty. */
static void find_device(gantry_runtime *runtime, bool software, char name[static 32])
{
    const gantry_runtime_info *info = NULL;
    *name = '\0';
    size_t count = gantry_runtime_describe(runtime, &info) == GANTRY_OK ? info->device_count : 0;
    while (count-- > 0) {
        const gantry_device_info *device = info->devices[count];
        if (strstr(device->name, "vulkan:") &&
            (device->capabilities->kind == GANTRY_DEVICE_SOFTWARE) == software) {
            snprintf(name, 32, "%s", device->name);
        }
    }
}

/* Gives what the layer has written since capture_output(). */
static const char *end_capture(void)
{
    static char text[1 << 16];
    fflush(stdout);
    dup2(own_output, STDOUT_FILENO);
    close(own_output);
    FILE *file = fopen(test_path("messages"), "r");
    ck_assert_ptr_nonnull(file);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

static void capture_output(void)
{
    fflush(stdout);
    own_output = dup(STDOUT_FILENO);
    int file = open(test_path("messages"), O_WRONLY | O_CREAT | O_APPEND, 0600);
    ck_assert_int_eq(dup2(file, STDOUT_FILENO), STDOUT_FILENO);
    close(file);
}

static void start_validation(void)
{
    FILE *file = fopen(test_path("vk_layer_settings.txt"), "w");
    ck_assert_ptr_nonnull(file);
    /* The layer's cache would outlive the test, and it reports one that is not there yet. */
    fputs("khronos_validation.report_flags = error,warn,perf,info\n"
          "khronos_validation.disables = "
          "VK_VALIDATION_FEATURE_DISABLE_SHADER_VALIDATION_CACHE_EXT\n"
          "khronos_validation.enables = "
          "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT\n",
          file);
    fclose(file);
    setenv("VK_LAYER_SETTINGS_PATH", test_path("vk_layer_settings.txt"), 1);
    setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation", 1);
    setenv("MESA_SHADER_CACHE_DISABLE", "true", 1);

    gantry_runtime *runtime = NULL;
    capture_output();
    if (create_runtime(NULL, &runtime) == GANTRY_OK) {
        find_device(runtime, true, lavapipe);
    }
    gantry_release(runtime);
    const char *text = end_capture();
    if (!*lavapipe) {
        test_skip("lavapipe (Debian: mesa-vulkan-drivers) is not installed");
    }
    if (!strstr(text, GREETING)) {
        test_skip("the validation layer (Debian: vulkan-validationlayers) is not installed");
    }
    ck_assert_ptr_nonnull(strstr(text, "SYNCHRONIZATION_VALIDATION"));
    capture_output();
}

static void expect_no_messages(void)
{
    for (const char *at = end_capture(); (at = strstr(at, "MessageID")) != NULL; at++) {
        const char *greeting = strstr(at, GREETING);
        ck_assert_msg(greeting && greeting < at + strcspn(at, "\n"), "%.900s", at);
    }
}

/* lavapipe takes up to a second to compile a kernel, so by default these stand for the rest. */
static const struct {
    const char *filter;
    const char *setting;
} cases[] = {
    {"unary/f", NULL},
    {"binary/f", NULL},
    {"binary/i", NULL},
    {"functions", NULL},
    {"cast/f", NULL},
    {"cast/u64", NULL},
    {"chain/run-time-sizes", NULL},
    {"views/f32", NULL},
    {"embedding", NULL},
    {"bad-index", NULL},
    {"reduce/long", NULL},
    {"scan/i32", NULL},
    {"softmax-norms/f", NULL},
    {"rope/halves/f32", NULL},
    {"/1-rows", NULL},
    {"linear/q6_k/70-rows", NULL},
    {"matmul/run-time", NULL},
    {"convolution/3x3-strided", NULL},
    {"convolution/stem", NULL},
    {"convolution/groups", NULL},
    {"convolution/depthwise-strided", NULL},
    {"pool/3-axes", NULL},
    {"attention/decode-", NULL},
    {"attention/mask-64", NULL},
    {"fused/qkv-bias/q4_k", NULL}, /* more arguments than push constants hold */
    {"linear/q4_k/1-rows", PLAIN},
    {"softmax-norms/f32", PLAIN},
};

START_TEST(lavapipe_conforms)
{
    gantry_runtime *runtime = NULL;
    ck_assert_ok(create_runtime(cases[_i].setting, &runtime));
    run_conformance(runtime, lavapipe, wants_all_cases() ? NULL : cases[_i].filter, expect_pass);
    gantry_release(runtime);
}
END_TEST

/* Releases the graph. */
static gantry_plan *plan_on(gantry_runtime *runtime, const char *device, gantry_graph *graph)
{
    char devices[64];
    gantry_scheduler *scheduler = NULL;
    gantry_plan *plan = NULL;
    snprintf(devices, sizeof devices, "%s,-cpu", device);
    ck_assert_ok(gantry_scheduler_create(runtime, devices, &scheduler));
    ck_assert_ok(gantry_plan_create(scheduler, graph, &plan));
    gantry_release(scheduler);
    gantry_release(graph);
    return plan;
}

enum { TABLE_ROWS = 32000, TABLE_COLUMNS = 2048, MOST_TOKENS = 64 };

/* The table has 262 MB, twice what lavapipe can bind. */
START_TEST(a_table_larger_than_a_binding_is_gathered)
{
    const size_t elements = (size_t)TABLE_ROWS * TABLE_COLUMNS;
    float *table = malloc(elements * sizeof *table);
    ck_assert_ptr_nonnull(table);
    for (size_t i = 0; i < elements; i++) {
        table[i] = (float)(i % 16777213); /* the largest prime that a float counts to */
    }
    gantry_runtime *runtime = NULL;
    gantry_tensor *tensor = NULL;
    gantry_graph *graph = NULL;
    gantry_tensor_info info = {sizeof info, GANTRY_F32, 2, (int64_t[]){TABLE_ROWS, TABLE_COLUMNS},
                               .data = table};
    ck_assert_ok(create_runtime(NULL, &runtime));
    ck_assert_ok(gantry_tensor_create(&info, &tensor));
    ck_assert_ok(gantry_graph_create(&graph));
    int64_t batch = gantry_size(graph, "batch", MOST_TOKENS, GANTRY_SIZE_SPECIALIZING);
    gantry_value *indices = gantry_input(graph, "tokens", GANTRY_I32, 1, &batch);
    gantry_value *rows = gantry_gather(graph, gantry_constant(graph, "table", tensor), indices, 0);
    ck_assert_ok(gantry_output(graph, "rows", rows));
    gantry_plan *plan = plan_on(runtime, lavapipe, graph);

    for (int count = 1; count <= MOST_TOKENS; count *= 8) {
        int32_t tokens[MOST_TOKENS];
        for (int i = 0; i < count; i++) {
            tokens[i] = TABLE_ROWS - 1 - (i * (TABLE_ROWS / count));
        }
        const void *result = NULL;
        ck_assert_ok(gantry_plan_set_size(plan, "batch", count));
        ck_assert_ok(gantry_plan_write(plan, "tokens", tokens, (size_t)count * sizeof *tokens));
        ck_assert_ok(gantry_plan_run(plan));
        ck_assert_ok(gantry_plan_result(plan, "rows", &result, NULL));
        for (size_t i = 0; i < (size_t)count; i++) {
            ck_assert_mem_eq((const float *)result + (i * TABLE_COLUMNS),
                             table + ((size_t)tokens[i] * TABLE_COLUMNS),
                             TABLE_COLUMNS * sizeof *table);
        }
    }
    gantry_release(plan);
    gantry_release(tensor);
    gantry_release(runtime);
    free(table);
}
END_TEST

/* Sums each of 0, 1, 2, 3 and 4, repeated a number of times that needs more than 32 bits. */
#define REPEATS ((INT64_C(1) << 32) + 3)

static gantry_plan *plan_long_sums(gantry_runtime *runtime, const char *device)
{
    gantry_graph *graph = NULL;
    ck_assert_ok(gantry_graph_create(&graph));
    gantry_value *x =
        gantry_broadcast(graph, gantry_iota(graph, GANTRY_I64, 5), 2, (int64_t[]){REPEATS, 5});
    ck_assert_ok(gantry_output(graph, "sum", gantry_reduce(graph, GANTRY_REDUCE_SUM, x, 1, false)));
    return plan_on(runtime, device, graph);
}

/* Only a GPU has the time to run it. */
START_TEST(counts_past_32_bits_compile)
{
    gantry_runtime *runtime = NULL;
    ck_assert_ok(create_runtime(NULL, &runtime));
    gantry_plan *plan = plan_long_sums(runtime, lavapipe);
    ck_assert_ok(gantry_plan_compile(plan));
    gantry_release(plan);
    gantry_release(runtime);
}
END_TEST

static void *create_and_use(void *barrier)
{
    gantry_runtime *runtime = NULL;
    pthread_barrier_wait(barrier);
    ck_assert_ok(create_runtime(NULL, &runtime));
    run_conformance(runtime, lavapipe, "state/f32", expect_pass);
    return runtime;
}

START_TEST(two_runtimes_share_a_device)
{
    pthread_barrier_t barrier;
    pthread_t threads[2];
    void *runtimes[2];
    pthread_barrier_init(&barrier, NULL, 2);
    for (int i = 0; i < 2; i++) {
        ck_assert_int_eq(pthread_create(&threads[i], NULL, create_and_use, &barrier), 0);
    }
    for (int i = 0; i < 2; i++) {
        pthread_join(threads[i], &runtimes[i]);
    }
    pthread_barrier_destroy(&barrier);
    gantry_release(runtimes[_i]);
    run_conformance(runtimes[!_i], lavapipe, "iota/i32", expect_pass);
    gantry_release(runtimes[!_i]);
}
END_TEST

/* Naming lavapipe's manifest twice gives two devices of one UUID. */
START_TEST(memory_is_shared_by_descriptor)
{
    glob_t found;
    if (glob("/usr/share/vulkan/icd.d/lvp_icd*.json", 0, NULL, &found) != 0) {
        end_capture();
        test_skip("lavapipe's manifest is not in /usr/share/vulkan/icd.d");
    }
    char manifests[8192];
    ck_assert_int_eq(symlink(found.gl_pathv[0], test_path("second.json")), 0);
    snprintf(manifests, sizeof manifests, "%s:%s", found.gl_pathv[0], test_path("second.json"));
    globfree(&found);
    setenv("VK_ICD_FILENAMES", manifests, 1);
    gantry_runtime *runtime = NULL;
    gantry_link_test test = {sizeof test,     "vulkan:0",
                             "vulkan:1",      .bytes = 5000003,
                             .iterations = 2, .transport = GANTRY_TRANSPORT_OPAQUE_FD};
    ck_assert_ok(create_runtime(NULL, &runtime));
    ck_assert_ok(gantry_runtime_test_link(runtime, &test));
    ck_assert_int_eq(test.first_wrong_byte, -1);
    gantry_release(runtime);
}
END_TEST

static bool maps_the_compiler(void)
{
    char line[4096];
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "r");
    ck_assert_ptr_nonnull(maps);
    while (fgets(line, sizeof line, maps)) {
        found |= strstr(line, "/vulkan-compiler.so") != NULL;
    }
    fclose(maps);
    return found;
}

/* The command fills the cache. */
START_TEST(cached_kernels_need_no_compiler)
{
    setenv("GANTRY_CACHE_DIR", test_path("cache"), 1);
    setenv("DEVICE", lavapipe, 1);
    setenv("GANTRY", BUILD_FOLDER "/gantry", 1);
    ck_assert_int_eq(system("VK_INSTANCE_LAYERS= \"$GANTRY\" conform $DEVICE --filter iota/i32"),
                     0);
    gantry_runtime *runtime = NULL;
    ck_assert_ok(create_runtime(NULL, &runtime));
    run_conformance(runtime, lavapipe, "iota/i32", expect_pass);
    ck_assert(!maps_the_compiler());
    run_conformance(runtime, lavapipe, "iota/f32", expect_pass);
    ck_assert(maps_the_compiler());
    gantry_release(runtime);
}
END_TEST

START_TEST(a_wrong_setting_is_named)
{
    gantry_runtime *runtime = NULL;
    gantry_scheduler *scheduler = NULL;
    gantry_status status = create_runtime("GANTRY_VULKAN_EXTENSIONS=some", &runtime);
    ck_assert_fails(status ? status : gantry_scheduler_create(runtime, NULL, &scheduler),
                    GANTRY_ERROR_SETTING, "GANTRY_VULKAN_EXTENSIONS must be on or off");
    gantry_release(runtime);
}
END_TEST

static gantry_runtime *runtime_with_gpu(const char *setting, char name[static 32])
{
    gantry_runtime *runtime = runtime_of("vulkan", setting);
    find_device(runtime, false, name);
    if (!*name) {
        gantry_release(runtime);
        test_skip("no GPU has a Vulkan driver");
    }
    return runtime;
}

START_TEST(a_gpu_conforms)
{
    char name[32];
    gantry_runtime *runtime = runtime_with_gpu(NULL, name);
    run_conformance(runtime, name, NULL, expect_pass);
    gantry_release(runtime);
}
END_TEST

START_TEST(a_gpu_takes_every_path)
{
    char name[32];
    gantry_runtime *runtime = runtime_with_gpu(_i == 0 ? NULL : PLAIN, name);
    for (int i = 0; i < path_count(); i++) {
        run_path(runtime, name, i, expect_pass);
    }
    const void *sum = NULL;
    gantry_plan *plan = plan_long_sums(runtime, name);
    ck_assert_ok(gantry_plan_run(plan));
    ck_assert_ok(gantry_plan_result(plan, "sum", &sum, NULL));
    ck_assert_int_eq(((const int64_t *)sum)[3], 3 * REPEATS);
    gantry_release(plan);
    gantry_release(runtime);
}
END_TEST

static TCase *add_case(Suite *suite, const char *name, bool validates)
{
    TCase *added = tcase_create(name);
    if (validates) {
        tcase_add_checked_fixture(added, start_validation, expect_no_messages);
    }
    tcase_set_timeout(added, 3600);
    suite_add_tcase(suite, added);
    return added;
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("vulkan");
    TCase *conformance = add_case(suite, "conformance", true);
    tcase_add_loop_test(conformance, lavapipe_conforms, 0, wants_all_cases() ? 1 : COUNT(cases));
    TCase *driver = add_case(suite, "driver", true);
    tcase_add_test(driver, a_table_larger_than_a_binding_is_gathered);
    tcase_add_test(driver, counts_past_32_bits_compile);
    tcase_add_loop_test(driver, two_runtimes_share_a_device, 0, 2);
    tcase_add_test(driver, memory_is_shared_by_descriptor);
    tcase_add_test(driver, cached_kernels_need_no_compiler);
    tcase_add_test(add_case(suite, "settings", false), a_wrong_setting_is_named);
    tcase_add_test(add_case(suite, "gpu", false), a_gpu_conforms);
    tcase_add_loop_test(add_case(suite, "paths", false), a_gpu_takes_every_path, 0, 2);
    return suite;
}
