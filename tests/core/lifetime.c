/* Shutdown, the order of release, threads, forks and injected failures. The program is linked with
 * the core's objects, so that their allocations can be counted and made to fail. */
#include "tests/core/fixtures.h"

#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static atomic_long allocations;
static long failing_allocation;

#define WRAP(type, name, parameters, arguments)                                                    \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        errno = ENOMEM;                                                                            \
        return ++allocations == failing_allocation ? NULL : __real_##name arguments;               \
    }

/* NOLINTBEGIN(bugprone-macro-parentheses) */
WRAP(void *, malloc, (size_t bytes), (bytes))
WRAP(void *, calloc, (size_t count, size_t size), (count, size))
WRAP(void *, aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
WRAP(char *, strdup, (const char *text), (text))
WRAP(void *, tsearch, (const void *key, void **root, __compar_fn_t compare), (key, root, compare))
/* NOLINTEND(bugprone-macro-parentheses) */

enum { RUNTIME, SCHEDULER, GRAPH, PLAN, HANDLES };

/* The mock leaves exp to the CPU, so that both devices work. */
#define TWO_DEVICES "GANTRY_BACKENDS=mock", "GANTRY_MOCK_REFUSE=7,112"

static gantry_status make_plan(void *handles[HANDLES])
{
    static const int8_t zeros[32 * 34];
    gantry_status status = gantry_graph_create((gantry_graph **)&handles[GRAPH]);
    if (status != GANTRY_OK) {
        return status;
    }
    gantry_graph *graph = handles[GRAPH];
    int64_t batch = gantry_size(graph, "batch", 2, GANTRY_SIZE_SPECIALIZING);
    gantry_value *x = gantry_input(graph, "x", GANTRY_F32, SHAPE(batch, 32));
    x = gantry_linear(graph, x, gantry_array(graph, GANTRY_Q8_0, SHAPE(32, 32), zeros));
    x = gantry_reduce(graph, GANTRY_REDUCE_SUM, gantry_softmax(graph, x), 3, false);
    gantry_value *total = gantry_state(graph, "total", GANTRY_F32, 0, NULL);
    gantry_output(graph, "y",
                  gantry_update(graph, total, gantry_binary(graph, GANTRY_OP_ADD, total, x)));
    status =
        gantry_scheduler_create(handles[RUNTIME], NULL, (gantry_scheduler **)&handles[SCHEDULER]);
    return status ? status
                  : gantry_plan_create(handles[SCHEDULER], graph, (gantry_plan **)&handles[PLAN]);
}

/* Each run adds 2 to the total. */
static gantry_status run_once(gantry_plan *plan, float *total)
{
    static const float x[2 * 32];
    const void *result = NULL;
    gantry_status status = gantry_plan_write(plan, "x", x, sizeof x);
    status = status ? status : gantry_plan_run(plan);
    status = status ? status : gantry_plan_result(plan, "y", &result, NULL);
    *total = result ? *(const float *)result : 0;
    return status;
}

static void release_from(void *handles[HANDLES], int first)
{
    for (int i = first; i < HANDLES; i++) {
        gantry_release(handles[i]);
        handles[i] = NULL;
    }
}

static gantry_status do_job(void *handles[HANDLES])
{
    float total = 0;
    gantry_status status = make_plan(handles);
    status = status ? status : run_once(handles[PLAN], &total);
    /* Not an assertion, since those allocate. */
    return status || total == 2 ? status
                                : gantry_fail(GANTRY_ERROR_STATE, "the total is %g", total);
}

static int occurrences(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text++) {
        count++;
    }
    return count;
}

START_TEST(shutdown_goes_in_order_and_leaves_handles_inert)
{
    setenv("GANTRY_TRACE", test_path("trace"), 1);
    void *handles[HANDLES] = {new_runtime(SETTINGS(TWO_DEVICES))};
    ck_assert_ok(do_job(handles));
    gantry_runtime_shutdown(handles[RUNTIME]);
    gantry_runtime_shutdown(handles[RUNTIME]);

    const char *trace = read_text(test_path("trace"));
    ck_assert_int_eq(occurrences(trace, "mock allocate"), occurrences(trace, "mock free"));
    ck_assert_int_eq(occurrences(trace, "mock compile"), occurrences(trace, "mock release"));
    static const char *const order[] = {"mock wait",  "shut down",    "mock release", "mock free",
                                        "mock close", "join workers", "finish cpu",   "mock finish",
                                        "unload cpu", "unload mock",  "free topology"};
    for (int i = 0; i < COUNT(order); i++) {
        trace = strstr(trace, order[i]);
        ck_assert_msg(trace, "no \"%s\" in its place", order[i]);
        for (int earlier = 0; trace && earlier < i; earlier++) {
            ck_assert_msg(!strstr(trace, order[earlier]), "%s after %s", order[earlier], order[i]);
        }
    }

    gantry_plan *plan = NULL;
    ck_assert_fails(gantry_plan_run(handles[PLAN]), GANTRY_ERROR_STATE, "shut down");
    ck_assert_fails(gantry_plan_create(handles[SCHEDULER], handles[GRAPH], &plan),
                    GANTRY_ERROR_STATE, "shut down");
    release_from(handles, RUNTIME);
}
END_TEST

START_TEST(handles_are_released_in_any_order)
{
    setenv("GANTRY_TRACE", test_path("trace"), 1);
    void *handles[HANDLES] = {new_runtime(SETTINGS(TWO_DEVICES))};
    ck_assert_ok(do_job(handles));
    bool shuts_down = _i % 2;
    if (shuts_down) {
        gantry_runtime_shutdown(handles[RUNTIME]);
    }
    void *plan = handles[PLAN];
    for (int left = HANDLES, choices = _i / 2; left; choices /= left--) {
        float total;
        ck_assert(!plan || (run_once(plan, &total) == GANTRY_OK) == !shuts_down);
        plan = handles[choices % left] == plan ? NULL : plan;
        gantry_release(handles[choices % left]);
        handles[choices % left] = handles[left - 1];
    }
    ck_assert_int_eq(occurrences(read_text(test_path("trace")), "free topology"), 1);
}
END_TEST

START_TEST(each_failed_allocation_is_a_status)
{
    bool failed = true;
    for (long turn = 1; failed; turn++) {
        void *handles[HANDLES] = {NULL};
        failing_allocation = allocations + turn;
        gantry_status status =
            try_runtime(SETTINGS(TWO_DEVICES), (gantry_runtime **)&handles[RUNTIME]);
        status = status ? status : do_job(handles);
        failed = allocations >= failing_allocation;
        failing_allocation = 0;
        ck_assert_msg(status == GANTRY_OK || (failed && strstr(gantry_error_message(), "memory")),
                      "turn %ld: %s", turn, gantry_error_message());
        ck_assert(failed || turn > 20);
        if (handles[RUNTIME]) {
            release_from(handles, SCHEDULER);
            ck_assert_ok(do_job(handles));
        }
        release_from(handles, RUNTIME);
    }
}
END_TEST

START_TEST(a_reserved_plan_neither_allocates_nor_compiles)
{
    setenv("GANTRY_TRACE", test_path("trace"), 1);
    void *handles[HANDLES] = {new_runtime(SETTINGS(TWO_DEVICES))};
    ck_assert_ok(make_plan(handles));
    ck_assert_ok(gantry_plan_compile(handles[PLAN]));
    size_t reserved = strlen(read_text(test_path("trace")));
    long before = allocations;
    static const float x[2 * 32];
    bool failed = false;
    for (size_t batch = 1; batch <= 2; batch++) {
        failed = failed || gantry_plan_set_size(handles[PLAN], "batch", (int64_t)batch) ||
                 gantry_plan_write(handles[PLAN], "x", x, batch * sizeof x / 2) ||
                 gantry_plan_run(handles[PLAN]);
    }
    ck_assert_int_eq(allocations, before);
    ck_assert(!failed);
    const char *runs = read_text(test_path("trace")) + reserved;
    ck_assert(strstr(runs, "mock launch") && !strstr(runs, "compile") && !strstr(runs, "allocate"));
    release_from(handles, RUNTIME);
}
END_TEST

static atomic_int threads_checked;

static void *run_until_shutdown(void *runtime)
{
    void *handles[HANDLES] = {runtime};
    float total = 0;
    ck_assert_ok(make_plan(handles));
    for (int run = 0; run < 10; run++) {
        ck_assert_ok(run_once(handles[PLAN], &total));
    }
    ck_assert_float_eq(total, 20);
    threads_checked++;
    while (gantry_plan_run(handles[PLAN]) == GANTRY_OK) {
    }
    ck_assert_ptr_nonnull(strstr(gantry_error_message(), "shut down"));
    release_from(handles, SCHEDULER);
    return NULL;
}

START_TEST(threads_share_a_runtime_until_it_shuts_down)
{
    gantry_runtime *runtime = new_runtime(SETTINGS(TWO_DEVICES));
    pthread_t threads[4];
    for (int i = 0; i < COUNT(threads); i++) {
        ck_assert_int_eq(pthread_create(&threads[i], NULL, run_until_shutdown, runtime), 0);
    }
    while (threads_checked < COUNT(threads)) {
        usleep(1000);
    }
    gantry_runtime_shutdown(runtime);
    for (int i = 0; i < COUNT(threads); i++) {
        pthread_join(threads[i], NULL);
    }
    gantry_release(runtime);
}
END_TEST

START_TEST(shutdown_waits_for_a_run_in_the_background)
{
    setenv("GANTRY_TRACE", test_path("trace"), 1);
    void *handles[HANDLES] = {new_runtime(SETTINGS(TWO_DEVICES))};
    ck_assert_ok(do_job(handles));
    ck_assert_ok(gantry_plan_start(handles[PLAN]));
    gantry_runtime_shutdown(handles[RUNTIME]);
    const char *trace = read_text(test_path("trace"));
    ck_assert_int_eq(occurrences(trace, "run split 0"), 2);
    ck_assert_ptr_null(strstr(strstr(trace, "shut down"), "run split"));
    release_from(handles, RUNTIME);
}
END_TEST

static void release_and_forget(void *handle)
{
    gantry_release(*(void **)handle);
    *(void **)handle = NULL;
}

/* As when a tensor is a view of another plan's result, and so keeps that plan alive. */
START_TEST(a_release_callback_may_call_the_library)
{
    void *handles[HANDLES] = {new_runtime(SETTINGS(TWO_DEVICES))};
    ck_assert_ok(make_plan(handles));
    float data = 1;
    gantry_tensor *tensor = NULL;
    gantry_tensor_info info = {sizeof info, GANTRY_F32, .data = &data,
                               .release = release_and_forget, .context = &handles[PLAN]};
    ck_assert_ok(gantry_tensor_create(&info, &tensor));
    bool is_bound = _i & 1;
    gantry_graph *graph = new_graph();
    gantry_output(graph, "y",
                  is_bound ? gantry_input(graph, "x", GANTRY_F32, 0, NULL)
                           : gantry_constant(graph, NULL, tensor));
    gantry_plan *plan = NULL;
    ck_assert_ok(is_bound ? gantry_plan_create(handles[SCHEDULER], graph, &plan)
                          : gantry_scheduler_reserve(handles[SCHEDULER], graph));
    ck_assert_ok(is_bound ? gantry_plan_bind(plan, "x", tensor) : GANTRY_OK);
    gantry_release(graph);
    gantry_release(tensor);
    ck_assert_ptr_nonnull(handles[PLAN]);

    if (_i & 2) {
        gantry_runtime_shutdown(handles[RUNTIME]);
    } else {
        ck_assert_ok(gantry_scheduler_reset(handles[SCHEDULER]));
    }
    gantry_release(plan);
    ck_assert_ptr_null(handles[PLAN]);
    release_from(handles, RUNTIME);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = new_suite("lifetime", &suite);
    tcase_add_test(tests, shutdown_goes_in_order_and_leaves_handles_inert);
    tcase_add_loop_test(tests, handles_are_released_in_any_order, 0, 2 * 4 * 3 * 2);
    tcase_add_test(tests, each_failed_allocation_is_a_status);
    tcase_add_test(tests, a_reserved_plan_neither_allocates_nor_compiles);
    tcase_add_test(tests, threads_share_a_runtime_until_it_shuts_down);
    tcase_add_test(tests, shutdown_waits_for_a_run_in_the_background);
    tcase_add_loop_test(tests, a_release_callback_may_call_the_library, 0, 4);
    return suite;
}
