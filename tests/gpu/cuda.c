/* The CUDA plugin on a mock driver: what it compiles, with the real NVRTC, and how it fails. */
#include "paths.h"

#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <gantry/plugin.h>
#include <glob.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define MOCK_FOLDER BUILD_FOLDER "/tests/gpu/.libs/"

static const atomic_int *live_objects;
static atomic_int *graph_runs;

/* Once a mock is loaded, the plugin gets it for the library of that name. */
static void *load_library(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    ck_assert_msg(library, "%s", dlerror());
    return library;
}

static void mock_devices(const char *generations)
{
    void *driver = load_library(MOCK_FOLDER "libcuda.so");
    live_objects = dlsym(driver, "mock_cuda_live");
    graph_runs = dlsym(driver, "mock_cuda_runs");
    setenv("MOCK_CUDA_GENERATIONS", generations, 1);
}

static void mock_failure(const char *function, CUresult error)
{
    char failure[64];
    snprintf(failure, sizeof failure, "%s %d", function, (int)error);
    setenv("MOCK_CUDA_FAILURE", failure, 1);
}

static void release_runtime(gantry_runtime *runtime)
{
    gantry_release(runtime);
    ck_assert_int_eq(*live_objects, 0);
}

/* Kernels do not run here, so results are wrong; but a graph runs only if all of it compiled. */
static void expect_run(void *context, const conform_result *result)
{
    (void)context;
    ck_assert_msg(atomic_exchange(graph_runs, 0) > 0 || result->outcome == CONFORM_PASSED, "%s: %s",
                  result->name, result->description);
}

/* With the paths, these reach every kernel source and every op. */
static const char *const compiled_cases[] = {"unary/f16",
                                             "unary/i8",
                                             "binary/f64",
                                             "binary/i64",
                                             "cast/bf16",
                                             "gather-scatter/u16",
                                             "embedding/q4_k",
                                             "reduce/long",
                                             "scan/i32",
                                             "softmax-norms/view",
                                             "rope/halves/f16",
                                             "matmul/i8",
                                             "matmul/tiny",
                                             "linear/q6_k/precisions",
                                             "attention/mask-64",
                                             "attention/decode-64/f32",
                                             "convolution/3x3-strided",
                                             "convolution/depthwise-strided",
                                             "fused/head-norms/f16",
                                             "fused/anchors/1-row"};

START_TEST(compiles_for_the_oldest_and_the_newest_features)
{
    mock_devices(_i == 0 ? "75" : "90");
    load_library(MOCK_FOLDER "libcublasLt.so");
    gantry_runtime *runtime = runtime_of("cuda", NULL);
    for (int i = 0; i < (wants_all_cases() ? 1 : COUNT(compiled_cases)); i++) {
        run_conformance(runtime, "cuda:0", wants_all_cases() ? NULL : compiled_cases[i],
                        expect_run);
    }
    for (int i = 0; i < path_count(); i++) {
        run_path(runtime, "cuda:0", i, expect_run);
    }
    release_runtime(runtime);
}
END_TEST

static int compiled_kernels;
static int warnings;

static void count_messages(void *context, gantry_log_level level, const char *message)
{
    (void)context;
    const char *count = strstr(message, " kernels, ");
    compiled_kernels += count ? (int)strtol(count + strlen(" kernels, "), NULL, 10) : 0;
    warnings += level == GANTRY_LOG_WARNING && strstr(message, "cuBLASLt");
}

static gantry_status create_runtime(const char *setting, gantry_runtime **runtime)
{
    const char *settings[] = {"GANTRY_BACKENDS=-opencl", "GANTRY_LOG=debug", setting, NULL};
    gantry_runtime_options options = {sizeof options, settings, count_messages, NULL};
    return gantry_runtime_create(&options, runtime);
}

/* Plans and runs one f16 matmul of so many rows, from nothing, and frees it all again. */
static gantry_status run_matmul(const char *devices, int64_t rows, const char *setting)
{
    enum { WIDTH = 32, MOST_ROWS = 512 };
    static const uint16_t zeros[MOST_ROWS * WIDTH];
    gantry_runtime *runtime = NULL;
    gantry_scheduler *scheduler = NULL;
    gantry_graph *graph = NULL;
    gantry_plan *plan = NULL;
    ck_assert_ok(gantry_graph_create(&graph));
    gantry_value *x = gantry_input(graph, "x", GANTRY_F16, 2, (int64_t[]){rows, WIDTH});
    gantry_value *weights = gantry_array(graph, GANTRY_F16, 2, (int64_t[]){WIDTH, WIDTH}, zeros);
    ck_assert_ok(gantry_output(graph, "y", gantry_linear(graph, x, weights)));
    gantry_status status = create_runtime(setting, &runtime);
    status = status ? status : gantry_scheduler_create(runtime, devices, &scheduler);
    status = status ? status : gantry_plan_create(scheduler, graph, &plan);
    status = status ? status : gantry_plan_write(plan, "x", zeros, (size_t)rows * WIDTH * 2);
    status = status ? status : gantry_plan_run(plan);
    gantry_release(plan);
    gantry_release(graph);
    gantry_release(scheduler);
    gantry_release(runtime);
    ck_assert_int_eq(live_objects ? *live_objects : 0, 0);
    return status;
}

/* The toolkit's headers can be there without its NVRTC. */
static void mock_working_devices(const char *generations)
{
    mock_devices(generations);
    release_runtime(runtime_of("cuda", NULL));
}

START_TEST(an_absent_driver_is_a_reason)
{
    if (dlopen("libcuda.so.1", RTLD_LAZY)) {
        test_skip("this machine has a CUDA driver");
    }
    ck_assert_fails(run_matmul("cuda", 1, NULL), GANTRY_ERROR_DEVICE, "cannot load libcuda.so.1");
    ck_assert_ok(run_matmul(NULL, 1, NULL));
}
END_TEST

START_TEST(no_usable_gpu_is_a_reason)
{
    mock_working_devices("90");
    mock_devices("");
    ck_assert_fails(run_matmul("cuda", 1, NULL), GANTRY_ERROR_DEVICE, "CUDA could not start");
    mock_devices("61");
    ck_assert_fails(run_matmul("cuda", 1, NULL), GANTRY_ERROR_DEVICE, "sm_75 is the oldest");
    ck_assert_ok(run_matmul(NULL, 1, NULL));
}
END_TEST

/* The last device is newer than any NVRTC, and so gets PTX. */
START_TEST(lists_usable_devices_without_a_context)
{
    mock_working_devices("90 61 75 990");
    gantry_runtime *runtime = runtime_of("cuda", NULL);
    const gantry_runtime_info *info = NULL;
    ck_assert_ok(gantry_runtime_describe(runtime, &info));
    ck_assert_int_eq(*live_objects, 0);
    ck_assert_uint_eq(info->device_count, 4);
    const gantry_device_info *second = info->devices[2];
    ck_assert_str_eq(second->name, "cuda:1");
    ck_assert_str_eq(second->capabilities->description, "Mock GPU 2");
    ck_assert_str_eq(second->capabilities->pci_address, "0000:03:00.0");
    ck_assert_double_eq(second->capabilities->bytes_per_second, 2560e9);
    release_runtime(runtime);
    ck_assert_ok(run_matmul("cuda:2,-cpu", 1, NULL));
    ck_assert_int_eq(*graph_runs, 1);
}
END_TEST

static const struct {
    const char *function;
    CUresult error;
    gantry_status status;
    const char *text;
} failures[] = {
    {"cuInit", CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, GANTRY_ERROR_DEVICE, "start"},
    {"cuDevicePrimaryCtxRetain", CUDA_ERROR_DEVICE_UNAVAILABLE, GANTRY_ERROR_DEVICE, "context"},
    {"cuEventCreate", CUDA_ERROR_OUT_OF_MEMORY, GANTRY_ERROR_MEMORY, "open a device"},
    {"cuMemAlloc", CUDA_ERROR_OUT_OF_MEMORY, GANTRY_ERROR_MEMORY, "open a device"},
    {"cuMemcpyHtoDAsync", CUDA_ERROR_UNKNOWN, GANTRY_ERROR_DEVICE, "copy"},
    {"cuModuleLoadData", CUDA_ERROR_INVALID_IMAGE, GANTRY_ERROR_DEVICE, "load a kernel"},
    {"cuLaunchKernelEx", CUDA_ERROR_INVALID_VALUE, GANTRY_ERROR_DEVICE, "add a kernel"},
    {"cuGraphInstantiate", CUDA_ERROR_OUT_OF_MEMORY, GANTRY_ERROR_MEMORY, "build a graph"},
    {"cuGraphLaunch", CUDA_ERROR_LAUNCH_FAILED, GANTRY_ERROR_DEVICE, "launch a graph"},
    {"cuEventQuery", CUDA_ERROR_ECC_UNCORRECTABLE, GANTRY_ERROR_DEVICE, "finish its work"},
};

START_TEST(a_failing_driver_gives_a_status_and_leaks_nothing)
{
    mock_working_devices("90");
    mock_failure(failures[_i].function, failures[_i].error);
    ck_assert_fails(run_matmul("cuda,-cpu", 1, NULL), failures[_i].status, failures[_i].text);
    unsetenv("MOCK_CUDA_FAILURE");
    ck_assert_ok(run_matmul("cuda,-cpu", 1, NULL));
}
END_TEST

START_TEST(memory_that_runs_out_later_is_a_status)
{
    mock_working_devices("90");
    setenv("MOCK_CUDA_LARGEST", "8192", 1);
    ck_assert_fails(run_matmul("cuda,-cpu", 512, NULL), GANTRY_ERROR_MEMORY, "allocate memory");
}
END_TEST

START_TEST(a_failed_compile_gives_the_compilers_words)
{
    mock_devices("90");
    load_library(MOCK_FOLDER "libnvrtc.so");
    ck_assert_fails(run_matmul("cuda,-cpu", 1, NULL), GANTRY_ERROR_DEVICE,
                    "matvec kernel: NVRTC_ERROR_COMPILATION the mock compiler declines");
}
END_TEST

static bool has_loaded_cublas(void)
{
    char file[32];
    snprintf(file, sizeof file, "libcublasLt.so.%d", CUDA_VERSION / 1000);
    return dlopen(file, RTLD_LAZY | RTLD_NOLOAD) != NULL;
}

START_TEST(cublas_is_loaded_only_when_wanted)
{
    mock_working_devices("90");
    ck_assert_ok(run_matmul("cuda,-cpu", 32, NULL));
    ck_assert_ok(run_matmul("cuda,-cpu", 512, "GANTRY_CUDA_CUBLAS= Off "));
    ck_assert(!has_loaded_cublas());
    ck_assert_fails(run_matmul("cuda,-cpu", 1, "GANTRY_CUDA_CUBLAS=maybe"), GANTRY_ERROR_SETTING,
                    "GANTRY_CUDA_CUBLAS must be on or off");
}
END_TEST

START_TEST(runs_without_a_working_cublas)
{
    mock_working_devices("90");
    load_library(MOCK_FOLDER "libcublasLt.so");
    setenv("MOCK_CUBLAS_FAILS", "1", 1);
    ck_assert_ok(run_matmul("cuda,-cpu", 512, NULL));
    ck_assert_int_eq(warnings, 1);
    ck_assert_int_eq(*graph_runs, 1);
}
END_TEST

static int kernels_compiled_by(const char *device)
{
    char setting[4096];
    snprintf(setting, sizeof setting, "GANTRY_CACHE_DIR=%s", test_folder());
    compiled_kernels = 0;
    ck_assert_ok(run_matmul(device, 1, setting));
    return compiled_kernels;
}

START_TEST(compiles_again_only_for_another_gpu_or_a_damaged_entry)
{
    mock_working_devices("90 75");
    ck_assert_int_eq(kernels_compiled_by("cuda:0,-cpu"), 1);
    ck_assert_int_eq(kernels_compiled_by("cuda:0,-cpu"), 0);
    glob_t entries;
    ck_assert_int_eq(glob(test_path("kernels/*"), 0, NULL, &entries), 0);
    ck_assert_int_eq(truncate(entries.gl_pathv[0], 100), 0);
    globfree(&entries);
    ck_assert_int_eq(kernels_compiled_by("cuda:0,-cpu"), 1);
    ck_assert_int_eq(kernels_compiled_by("cuda:0,-cpu"), 0);
    ck_assert_int_eq(kernels_compiled_by("cuda:1,-cpu"), 1);
}
END_TEST

/* The test is the host here, as only another API's plugin could hand the core a descriptor. */
static void *devices[3];
static int device_count;

static gantry_status keep_device(const gantry_host *host, const gantry_capabilities *capabilities,
                                 void *device)
{
    (void)host;
    (void)capabilities;
    devices[device_count++] = device;
    return GANTRY_OK;
}

static void ignore_trace(const gantry_host *host, const char *format, ...)
{
    (void)host;
    (void)format;
}

static const char *no_setting(const gantry_host *host, const char *key)
{
    (void)host;
    (void)key;
    return NULL;
}

static void share_with_peers(const gantry_plugin *plugin)
{
    gantry_shared_memory shared = {.struct_size = sizeof shared,
                                   .transport = GANTRY_TRANSPORT_PEER,
                                   .bytes = 8,
                                   .device = devices[0]};
    void *imported = NULL;
    ck_assert_ok(plugin->export_memory(devices[0], &shared, &shared.buffer));
    ck_assert_fails(plugin->import_memory(devices[2], &shared, &imported), GANTRY_ERROR_UNSUPPORTED,
                    "cannot reach");
    memcpy(shared.buffer, "1234567", 8);
    for (int i = 0; i < 2; i++) {
        char arrived[] = "------";
        ck_assert_ok(plugin->import_memory(devices[i], &shared, &imported));
        gantry_copy copy = {.direction = GANTRY_WITHIN_DEVICE,
                            .buffer = arrived,
                            .offset = 1,
                            .bytes = 3,
                            .source = imported,
                            .source_offset = 2};
        ck_assert_ok(plugin->copy(devices[i], &copy, &(gantry_event){0}));
        ck_assert_str_eq(arrived, "-345--");
        plugin->free(devices[i], GANTRY_MEMORY_IMPORTED, imported);
    }
    plugin->free(devices[0], GANTRY_MEMORY_EXPORTED, shared.buffer);
}

static void import_a_descriptor(const gantry_plugin *plugin)
{
    gantry_shared_memory shared = {.struct_size = sizeof shared,
                                   .transport = GANTRY_TRANSPORT_OPAQUE_FD,
                                   .bytes = 8,
                                   .fd = open("/dev/null", O_RDONLY)};
    void *imported = NULL;
    mock_failure("cuExternalMemoryGetMappedBuffer", CUDA_ERROR_INVALID_VALUE);
    ck_assert_fails(plugin->import_memory(devices[0], &shared, &imported), GANTRY_ERROR_DEVICE,
                    "import");
    ck_assert_int_ge(fcntl(shared.fd, F_GETFD), 0);
    unsetenv("MOCK_CUDA_FAILURE");
    ck_assert_ok(plugin->import_memory(devices[0], &shared, &imported));
    ck_assert_int_lt(fcntl(shared.fd, F_GETFD), 0);
    plugin->free(devices[0], GANTRY_MEMORY_IMPORTED, imported);
}

START_TEST(shares_memory)
{
    mock_working_devices("90 90 75");
    void *file = load_library(BUILD_FOLDER "/plugins/cuda/.libs/gantry-cuda.so");
    gantry_plugin_entry_function *entry = dlsym(file, "gantry_plugin_entry");
    const gantry_plugin *plugin = entry(GANTRY_ABI_MAJOR, GANTRY_ABI_MINOR);
    gantry_host host = {.fail = gantry_fail,
                        .trace = ignore_trace,
                        .setting = no_setting,
                        .add_device = keep_device};
    void *state = NULL;
    ck_assert_ok(plugin->probe(&host, &state));
    for (int i = 0; i < COUNT(devices); i++) {
        ck_assert_ok(plugin->open(devices[i], &(uint64_t){0}));
    }
    share_with_peers(plugin);
    import_a_descriptor(plugin);
    for (int i = 0; i < COUNT(devices); i++) {
        plugin->close(devices[i]);
    }
    plugin->finish(state);
    ck_assert_int_eq(*live_objects, 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("gpu-cuda");
    TCase *kernels = tcase_create("kernels");
    TCase *driver = tcase_create("driver");
    tcase_add_loop_test(kernels, compiles_for_the_oldest_and_the_newest_features, 0, 2);
    tcase_set_timeout(kernels, wants_all_cases() ? 0 : 600);
    tcase_add_test(driver, an_absent_driver_is_a_reason);
    tcase_add_test(driver, no_usable_gpu_is_a_reason);
    tcase_add_test(driver, lists_usable_devices_without_a_context);
    tcase_add_loop_test(driver, a_failing_driver_gives_a_status_and_leaks_nothing, 0,
                        COUNT(failures));
    tcase_add_test(driver, memory_that_runs_out_later_is_a_status);
    tcase_add_test(driver, a_failed_compile_gives_the_compilers_words);
    tcase_add_test(driver, cublas_is_loaded_only_when_wanted);
    tcase_add_test(driver, runs_without_a_working_cublas);
    tcase_add_test(driver, compiles_again_only_for_another_gpu_or_a_damaged_entry);
    tcase_add_test(driver, shares_memory);
    suite_add_tcase(suite, kernels);
    suite_add_tcase(suite, driver);
    return suite;
}
