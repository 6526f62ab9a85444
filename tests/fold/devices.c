/* Folds on several devices: sharing, failures, the route, progress and cancelling. */
#include "tests/fold/sample.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The mocks then get the summary op as primitives, as any third party's plugin does. */
#define DECOMPOSED "GANTRY_MOCK_REFUSE=119"
_Static_assert(GANTRY_OP_SUMMARY == 119, "see DECOMPOSED");

START_TEST(primitives_agree_with_plain_loops)
{
    gantry_runtime *runtime = new_runtime(SETTINGS(TWO_GPUS, DECOMPOSED));
    for (uint64_t seed = (uint64_t)_i, round = 0; round < 6; round++) {
        const sample *values = new_sample(round, (gantry_dtype)_i, SHAPE(5, 37, 6));
        gantry_fold_options *options = random_options(&seed, values);
        options->devices = round % 2 ? "mock,cpu" : "mock:1,-cpu";
        const gantry_fold_info *info = check_fold(runtime, &values->source, values, options, 1e-10);
        ck_assert_pstr_eq(info->fallback_reason, NULL);
        ck_assert_str_eq(info->requested, options->devices);
        ck_assert_int_gt(chunks_on(info, round % 2 ? "mock:0" : "mock:1"), 0);
    }
    gantry_release(runtime);
}
END_TEST

START_TEST(every_named_device_gets_a_chunk_while_there_are_any)
{
    static const int64_t lengths[] = {1, 150, 250, 5001};
    gantry_runtime *runtime = new_runtime(SETTINGS(TWO_GPUS));
    const sample *values = new_sample(1, GANTRY_F16, 1, &lengths[_i]);
    const gantry_fold_info *info =
        check_fold(runtime, &values->source, values,
                   OPTIONS(ALL_KINDS, .devices = "mock,cpu", .chunk_bytes = 200), 1e-11);
    int64_t chunks = (values->count + 99) / 100;
    ck_assert_int_eq(info->chunks, chunks);
    ck_assert_int_eq(
        chunks_on(info, "mock:0") + chunks_on(info, "mock:1") + chunks_on(info, "cpu:0"), chunks);
    ck_assert_int_eq((int64_t)info->share_count, chunks < 3 ? chunks : 3);
    ck_assert_uint_eq(info->bytes_read, (uint64_t)values->count * 2);
    gantry_release(runtime);
}
END_TEST

START_TEST(halves_go_up_as_halves_while_the_chunk_before_is_folded)
{
    setenv("GANTRY_TRACE", test_path("trace"), 1);
    gantry_runtime *runtime = new_runtime(SETTINGS(PLAIN_CPU));
    const sample *values = new_sample(1, GANTRY_F16, SHAPE(1000 + 777));
    const gantry_fold_info *info =
        check_fold(runtime, &values->source, values,
                   OPTIONS(KIND(VAR), .devices = "mock", .chunk_bytes = 2000), 1e-11);
    ck_assert(info->pipelined && info->share_count == 1 && chunks_on(info, "mock:0") == 2);
    gantry_release(runtime);
    const char *trace = read_text(test_path("trace"));
    const char *second_upload = strstr(trace, "copy 1554 bytes to mock:0");
    ck_assert(second_upload && second_upload < strstr(trace, "mock launch"));
}
END_TEST

/* Each of the mock's calls fails in its turn, from opening the device to the last wait. */
START_TEST(the_others_take_over_from_a_device_that_fails)
{
    const sample *values = new_sample(1, GANTRY_I32, SHAPE(550, 2));
    int midway = 0;
    for (int call = 2; call < 90; call++) {
        char setting[64];
        snprintf(setting, sizeof setting, "GANTRY_MOCK_FAIL_AT=%d", call);
        gantry_runtime *runtime = new_runtime(SETTINGS(PLAIN_CPU, setting));
        const gantry_fold_info *info =
            check_fold(runtime, &values->source, values,
                       OPTIONS(KIND(SUM) | KIND(VAR) | KIND(ARGMIN), 1,
                               .devices = _i ? "mock,cpu" : "mock", .chunk_bytes = 800),
                       1e-11);
        ck_assert_int_eq(chunks_on(info, "mock:0") + chunks_on(info, "cpu:0"), 6);
        if (info->fallback_reason) {
            ck_assert_ptr_nonnull(strstr(info->fallback_reason, "mock:0 was dropped"));
            ck_assert_ptr_nonnull(strstr(info->fallback_reason, "injected failure"));
        }
        ck_assert(_i || !info->fallback_reason == !chunks_on(info, "cpu:0"));
        midway += info->fallback_reason && info->share_count == 2;
        gantry_release(runtime);
    }
    ck_assert(_i || midway > 10);
}
END_TEST

START_TEST(a_device_without_room_is_dropped_and_without_others_the_fold_fails)
{
    gantry_runtime *runtime = new_runtime(SETTINGS(TWO_GPUS, "GANTRY_MEMORY=mock:0=9KiB"));
    const sample *values = new_sample(1, GANTRY_F32, SHAPE(9000));
    gantry_fold_options *options = OPTIONS(ALL_KINDS, .devices = "mock,-cpu", .chunk_bytes = 6000);
    const gantry_fold_info *info = check_fold(runtime, &values->source, values, options, 1e-11);
    ck_assert_int_eq(chunks_on(info, "mock:1"), 6);
    ck_assert_ptr_nonnull(strstr(info->fallback_reason, "memory"));
    options->devices = "mock:0,-cpu";
    ck_assert_fails(try_fold(runtime, &values->source, options), GANTRY_ERROR_MEMORY, "memory");
    gantry_release(runtime);
}
END_TEST

/* The plain plugin has f32 and little else. The squares of the first and last scale leave f32. */
START_TEST(a_device_without_f64_keeps_the_digits)
{
    static const float scales[] = {0x1p-100F, 1, 0x1p100F};
    setenv("GANTRY_PLUGIN_PATH", BUILD_FOLDER "/tests/conform/.libs", 1);
    gantry_runtime *runtime = new_runtime(SETTINGS(PLAIN_CPU));
    sample *values = new_sample(_i == 1 ? 3 : 1, GANTRY_F32, SHAPE(100, 12));
    float *x = values->data;
    for (int i = 0; i < values->count; i++) {
        x[i] = (1e4F + (x[i] - 1) * 27.7F) * scales[_i];
    }
    gantry_fold_options *options =
        OPTIONS(ALL_KINDS & ~KIND(PRODUCT), 1, .devices = "plain", .chunk_bytes = 1000);
    ck_assert_int_eq(
        chunks_on(check_fold(runtime, &values->source, values, options, 2e-7), "plain:0"), 5);
    options->kinds = KIND(PRODUCT);
    const gantry_fold_info *info = check_fold(runtime, &values->source, values, options, 1e-11);
    ck_assert_int_eq(chunks_on(info, "cpu:0"), 5);
    ck_assert_ptr_nonnull(strstr(info->fallback_reason, "f64"));
    gantry_release(runtime);
}
END_TEST

typedef struct watcher {
    pthread_t caller;
    int64_t done;
    int calls;
    int last_call;
} watcher;

static bool watch(void *context, int64_t done, int64_t total)
{
    watcher *self = context;
    ck_assert(pthread_equal(pthread_self(), self->caller) && self->done <= done && done < total);
    self->done = done;
    return ++self->calls != self->last_call;
}

START_TEST(a_long_fold_shows_progress_and_can_be_cancelled)
{
    static const char *const devices[] = {"cpu", "mock", "mock,cpu", "mock,-cpu"};
    gantry_runtime *runtime = new_runtime(SETTINGS(TWO_GPUS));
    gantry_source endless = {sizeof endless, GANTRY_F32, SHAPE(INT64_C(1) << 40),
                             .data = &(float){1}, .strides = (int64_t[]){0}};
    for (watcher seen = {0}; !seen.done; seen.last_call *= 2) {
        seen = (watcher){pthread_self(), .last_call = seen.last_call ? seen.last_call : 5};
        ck_assert_fails(try_fold(runtime, &endless,
                                 OPTIONS(KIND(SUM), .devices = devices[_i], .chunk_bytes = 4096,
                                         .progress = watch, .progress_context = &seen)),
                        GANTRY_ERROR_CANCELLED, "cancelled");
        ck_assert_int_eq(seen.calls, seen.last_call);
    }
    gantry_release(runtime);
}
END_TEST

START_TEST(by_default_a_driver_starts_only_if_it_should_help)
{
    static const struct {
        int64_t length;
        uint32_t kinds;
        bool helps;
    } cases[] = {
        {250, ALL_KINDS, false}, {5000000000, KIND(SUM), false}, {5000000000, ALL_KINDS, true}};
    setenv("GANTRY_TRACE", test_path("trace"), 1);
    gantry_runtime *runtime = new_runtime(SETTINGS(PLAIN_CPU));
    gantry_source source = {sizeof source,     GANTRY_F32,          1,
                            &cases[_i].length, .data = &(float){1}, .strides = (int64_t[]){0}};
    watcher seen = {pthread_self(), .last_call = 1};
    ck_assert_fails(try_fold(runtime, &source,
                             OPTIONS(cases[_i].kinds, .chunk_bytes = 4096, .progress = watch,
                                     .progress_context = &seen)),
                    GANTRY_ERROR_CANCELLED, "cancelled");
    gantry_release(runtime);
    ck_assert(!strstr(read_text(test_path("trace")), "mock probe") == !cases[_i].helps);
}
END_TEST

/* PoCL takes a second for a kernel, so this has few kinds. compare_numpy.py does the rest. */
START_TEST(the_cpu_lavapipe_and_two_pocl_devices_share_a_fold)
{
    setenv("POCL_DEVICES", "pthread pthread", 1);
    gantry_runtime *runtime =
        new_runtime(SETTINGS("GANTRY_BACKENDS=vulkan:0,opencl:0,opencl:1,cpu"));
    const sample *values = new_sample(1, GANTRY_F32, SHAPE(3 * 500 + 77));
    gantry_fold_options *options = OPTIONS(KIND(MEAN) | KIND(VAR), .chunk_bytes = 2000);
    if (try_fold(runtime,
                 &(gantry_source){sizeof(gantry_source), GANTRY_F32, SHAPE(0), .data = NULL},
                 options)) {
        gantry_release(runtime);
        test_skip("%s", gantry_error_message());
    }
    const gantry_fold_info *info = check_fold(runtime, &values->source, values, options, 1e-6);
    ck_assert_pstr_eq(info->fallback_reason, NULL);
    ck_assert_uint_eq(info->share_count, 4);
    gantry_release(runtime);
}
END_TEST

void add_device_tests(Suite *suite)
{
    TCase *tests = tcase_create("devices");
    tcase_set_timeout(tests, 120);
    tcase_add_loop_test(tests, primitives_agree_with_plain_loops, 0, GANTRY_BOOL + 1);
    tcase_add_loop_test(tests, every_named_device_gets_a_chunk_while_there_are_any, 0, 4);
    tcase_add_test(tests, halves_go_up_as_halves_while_the_chunk_before_is_folded);
    tcase_add_loop_test(tests, the_others_take_over_from_a_device_that_fails, 0, 2);
    tcase_add_test(tests, a_device_without_room_is_dropped_and_without_others_the_fold_fails);
    tcase_add_loop_test(tests, a_device_without_f64_keeps_the_digits, 0, 3);
    tcase_add_loop_test(tests, a_long_fold_shows_progress_and_can_be_cancelled, 0, 4);
    tcase_add_loop_test(tests, by_default_a_driver_starts_only_if_it_should_help, 0, 3);
    suite_add_tcase(suite, tests);
    TCase *drivers = tcase_create("drivers");
    tcase_set_timeout(drivers, 600);
    tcase_add_test(drivers, the_cpu_lavapipe_and_two_pocl_devices_share_a_fold);
    suite_add_tcase(suite, drivers);
}
