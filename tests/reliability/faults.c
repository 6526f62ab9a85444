/* Plugins that fail, are lost or crash, and names that are not plain text. */
#include "tests/core/fixtures.h"
#include "tests/reliability/job.h"

#include <jansson.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void set_number(const char *name, long number)
{
    char text[32];
    snprintf(text, sizeof text, "%ld", number);
    setenv(name, text, 1);
}

static void set_up(void)
{
    setenv("GANTRY_PLUGIN_PATH", PLUGIN_FOLDERS, 1);
    setenv("GANTRY_TRACE", test_path("trace"), 1);
}

static const char *trace(void)
{
    return read_text(test_path("trace"));
}

static int occurrences(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text++) {
        count++;
    }
    return count;
}

/* Two mock devices with a direct transport share the job, so every function of the ABI is called.
 */
static gantry_status live_a_life(job *self)
{
    setenv("GANTRY_MOCK_DEVICES", "gg", 1);
    set_number("GANTRY_MOCK_DIRECT", 1 << GANTRY_TRANSPORT_PEER);
    setenv("GANTRY_STRATEGY", "preferred", 1);
    setenv("GANTRY_PREFER", "*=mock:0,class:matmul=mock:1", 1);
    return job_do(self, "mock,cpu");
}

static int calls_in_a_life(void)
{
    job self = {0};
    ck_assert_ok(live_a_life(&self));
    job_release(&self, RUNTIME);
    ck_assert_ptr_nonnull(strstr(trace(), "mock import"));
    return occurrences(trace(), "\nmock ");
}

START_TEST(each_failed_plugin_call_is_a_status)
{
    gantry_status injected = _i ? GANTRY_ERROR_DEVICE : GANTRY_ERROR_MEMORY;
    set_number("GANTRY_MOCK_FAIL_WITH", injected);
    int failures = 0;
    for (int call = calls_in_a_life(); call > 0; call--) {
        set_number("GANTRY_MOCK_FAIL_AT", call);
        remove(test_path("trace"));
        job self = {0};
        gantry_status status = live_a_life(&self);
        failures += status != GANTRY_OK;
        if (status != GANTRY_OK) {
            ck_assert_fails(status, self.handles[RUNTIME] ? injected : GANTRY_ERROR_DEVICE, NULL);
            ck_assert_ptr_nonnull(strstr(gantry_error_message(), "injected failure"));
        }
        if (status != GANTRY_OK && self.handles[RUNTIME]) {
            job_release(&self, SCHEDULER);
            ck_assert_ok(live_a_life(&self));
        }
        job_release(&self, RUNTIME);
        /* Only the call that failed has nothing to undo. */
        int made = occurrences(trace(), "mock allocate") + occurrences(trace(), "mock export") +
                   occurrences(trace(), "mock import") + occurrences(trace(), "mock compile") +
                   occurrences(trace(), "mock open");
        int undone = occurrences(trace(), "mock free") + occurrences(trace(), "mock release") +
                     occurrences(trace(), "mock close");
        ck_assert_msg(made - undone == 0 || made - undone == 1, "call %d: %d undone of %d", call,
                      undone, made);
    }
    ck_assert_int_gt(failures, 20);
}
END_TEST

/* ---- A lost device ---- */

static const char *first_device(gantry_plan *plan)
{
    return plan_info(plan)->splits[0]->device;
}

/* The job runs once on mock:0, which then fails in the `nth` call of the second run. */
static void lose_first_device(job *self, const char *devices, int nth)
{
    setenv("GANTRY_MOCK_DEVICES", "gg", 1);
    ck_assert_ok(job_do(self, devices));
    set_number("GANTRY_MOCK_FAIL_AT", occurrences(trace(), "\nmock ") + nth);
    job_release(self, RUNTIME);
    ck_assert_ok(job_do(self, devices));
    ck_assert_str_eq(first_device(self->handles[PLAN]), "mock:0");
    ck_assert_fails(job_run(self), GANTRY_ERROR_DEVICE, "mock:0: injected failure");
}

static gantry_status replan(job *self)
{
    static const int64_t rows[JOB_ROWS] = {0,  3,  6,  9,  12, 15, 18, 21,
                                           24, 27, 30, 33, 36, 39, 42, 45};
    TRY(gantry_plan_create(self->handles[SCHEDULER], self->handles[GRAPH],
                           (gantry_plan **)&self->handles[PLAN]));
    self->runs = 0;
    return gantry_plan_write(self->handles[PLAN], "rows", rows, sizeof rows);
}

START_TEST(a_lost_device_stays_failed_and_the_others_go_on)
{
    job self = {0};
    bool has_second_gpu = _i % 2;
    lose_first_device(&self, has_second_gpu ? "mock,cpu" : "mock:0,cpu", 1 + _i / 2);
    gantry_plan *old = self.handles[PLAN];
    ck_assert_fails(gantry_plan_run(old), GANTRY_ERROR_DEVICE, "mock:0 was lost: injected failure");
    ck_assert_fails(replan(&self), GANTRY_ERROR_STATE, "state 'total' was lost with mock:0");

    ck_assert_ok(gantry_scheduler_clear_state(self.handles[SCHEDULER]));
    ck_assert_ok(replan(&self));
    ck_assert_str_eq(first_device(self.handles[PLAN]), has_second_gpu ? "mock:1" : "cpu:0");
    ck_assert_ok(job_run(&self));
    ck_assert_fails(gantry_plan_start(old), GANTRY_ERROR_DEVICE, "mock:0 was lost");
    gantry_release(old);
    ck_assert_ok(job_run(&self));

    gantry_link_test link = {sizeof link, "host", "mock:0", .bytes = 1, .iterations = 1};
    ck_assert_fails(gantry_runtime_test_link(self.handles[RUNTIME], &link), GANTRY_ERROR_DEVICE,
                    "mock:0 was lost");
    job_release(&self, RUNTIME);
}
END_TEST

START_TEST(a_plan_that_needs_the_lost_device_says_so)
{
    job self = {0};
    lose_first_device(&self, _i ? "mock,cpu" : "mock:0,-cpu", 1);
    job_release(&self, PLAN);
    ck_assert_ok(gantry_scheduler_reset(self.handles[SCHEDULER]));
    gantry_value *iota = gantry_iota(self.handles[GRAPH], GANTRY_F32, 4);
    gantry_output(self.handles[GRAPH], "iota", iota);
    ck_assert_ok(gantry_scheduler_pin(self.handles[SCHEDULER], iota, _i ? "mock:0" : NULL));
    ck_assert_fails(replan(&self), GANTRY_ERROR_DEVICE, "mock:0 was lost: injected failure");
    job_release(&self, RUNTIME);
}
END_TEST

/* ---- Crashes ---- */

/* The last line of the trace of a life cycle that is killed. */
static const char *last_step(gantry_status (*live)(job *self))
{
    remove(test_path("trace"));
    const char *errors = test_path("errors");
    pid_t child = fork();
    if (child == 0) {
        job self = {0};
        gantry_status status = freopen(errors, "w", stderr) && !setvbuf(stderr, NULL, _IONBF, 0)
                                   ? live(&self)
                                   : GANTRY_ERROR_FILE;
        job_release(&self, RUNTIME);
        _exit((int)status);
    }
    int ending = 0;
    ck_assert_int_eq(waitpid(child, &ending, 0), child);
    ck_assert_msg(WIFSIGNALED(ending) && WTERMSIG(ending) == SIGKILL, "it ended with %#x", ending);
    static char line[1024];
    const char *text = trace();
    snprintf(line, sizeof line, "%s", (const char *)memrchr(text, '\n', strlen(text) - 1) + 1);
    return line;
}

START_TEST(after_a_crash_in_any_call_the_trace_ends_with_it)
{
    for (int call = calls_in_a_life(); call > 0; call--) {
        set_number("GANTRY_MOCK_CRASH_AT", call);
        const char *line = last_step(live_a_life);
        const char *name = read_text(test_path("errors"));
        name = !strcmp(name, "launch\n")   ? "run\n"
               : !strcmp(name, "export\n") ? "allocate\n"
                                           : name;
        ck_assert_msg(strncmp(line, name, strlen(name) - 1) == 0 && strstr(line, " mock"),
                      "call %d is %s, but the trace ends with %s", call, name, line);
    }
}
END_TEST

static const char *const crashes[][2] = {
    {"crashes on loading", "load " BUILD_FOLDER "/tests/core/.libs/gantry-broken.so\n"},
    {"crashes in its entry", "load " BUILD_FOLDER "/tests/core/.libs/gantry-broken.so\n"},
    {"crashes in supports", "plan: survey\n"},
    {"crashes on unloading", "unload broken\n"}};

static gantry_status use_broken(job *self)
{
    return job_do(self, "broken,cpu");
}

START_TEST(the_same_holds_outside_those_calls)
{
    setenv("BROKEN_FAULT", crashes[_i][0], 1);
    ck_assert_str_eq(last_step(use_broken), crashes[_i][1]);
}
END_TEST

START_TEST(the_exit_call_shuts_down_flushes_and_runs_no_handler)
{
    const char *path = test_path("output");
    pid_t child = fork();
    if (child == 0) {
        job self = {0};
        FILE *output = fopen(path, "w");
        bool is_ready = output && fputs("buffered", output) >= 0 && atexit(abort) == 0 &&
                        job_do(&self, "mock") == GANTRY_OK &&
                        gantry_plan_start(self.handles[PLAN]) == GANTRY_OK;
        gantry_runtime_exit(_i ? self.handles[RUNTIME] : NULL, is_ready ? 42 : 1);
    }
    int ending = 0;
    ck_assert_int_eq(waitpid(child, &ending, 0), child);
    ck_assert(WIFEXITED(ending) && WEXITSTATUS(ending) == 42);
    ck_assert_str_eq(read_text(path), "buffered");
    ck_assert_int_eq(occurrences(trace(), "\ndone\n"), _i);
}
END_TEST

static ptrdiff_t last_of(const char *text, const char *part)
{
    ptrdiff_t last = -1;
    for (const char *at = text; (at = strstr(at, part)); at++) {
        last = at - text;
    }
    return last;
}

static pthread_t runner;
static job exiting;

static void *run_until_refused(void *unused)
{
    gantry_status status = GANTRY_OK;
    while (status == GANTRY_OK) {
        status = gantry_plan_run(exiting.handles[PLAN]);
    }
    return status == GANTRY_ERROR_STATE && strstr(gantry_error_message(), "is exiting") ? &exiting
                                                                                        : unused;
}

/* Stands for a driver's exit handler, and then for a host's that joins and releases. */
static void tear_down_at_exit(void)
{
    const char *path = getenv("GANTRY_TRACE");
    int calls = occurrences(read_text(path), "\nmock ");
    void *was_refused = NULL;
    pthread_join(runner, &was_refused);
    job_release(&exiting, RUNTIME);
    const char *steps = read_text(path);
    bool is_drained = last_of(steps, "\nmock wait") > last_of(steps, "\nmock launch");
    _exit(was_refused && is_drained && occurrences(steps, "\nmock ") == calls ? 42 : 1);
}

START_TEST(a_driver_that_ends_at_exit_gets_no_later_call)
{
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        if (atexit(tear_down_at_exit) != 0 || job_do(&exiting, "mock") != GANTRY_OK ||
            pthread_create(&runner, NULL, run_until_refused, NULL) != 0) {
            _exit(2);
        }
        usleep((useconds_t)_i * 300);
        exit(0);
    }
    int ending = 0;
    ck_assert_int_eq(waitpid(child, &ending, 0), child);
    ck_assert_int_eq(ending, W_EXITCODE(42, 0));
}
END_TEST

static void release_at_exit(void)
{
    job_release(&exiting, RUNTIME);
    const char *steps = read_text(getenv("GANTRY_TRACE"));
    _exit(strstr(steps, "\nmock probe") && !strstr(steps, "\nmock finish") ? 42 : 1);
}

START_TEST(nor_does_one_that_was_only_probed)
{
    pid_t child = fork();
    if (child == 0) {
        exit(atexit(release_at_exit) != 0 || job_open(&exiting, "mock") != GANTRY_OK);
    }
    int ending = 0;
    ck_assert_int_eq(waitpid(child, &ending, 0), child);
    ck_assert_int_eq(ending, W_EXITCODE(42, 0));
}
END_TEST

/* ---- Names and depth ---- */

#define STRANGE "é\"\\\n\x1b[2J\xc2\x9b\xff\xc0\xaf\xed\xa0\x80*/%s"
#define ESCAPED "é\"\\\\x0a\\x1b[2J\\u009b\\xff\\xc0\\xaf\\xed\\xa0\\x80*/%s"

START_TEST(a_name_stays_text_in_messages_and_the_profile)
{
    setenv("GANTRY_PROFILE", test_path("profile"), 1);
    gantry_graph *graph = new_graph();
    gantry_output(graph, STRANGE, gantry_iota(graph, GANTRY_F32, 4));
    gantry_plan *plan = new_plan(SETTINGS("GANTRY_BACKENDS=mock"), graph);
    ck_assert_fails(gantry_plan_result(plan, STRANGE, &(const void *){NULL}, NULL),
                    GANTRY_ERROR_STATE, "'" ESCAPED "'");
    ck_assert_ok(gantry_plan_run(plan));
    gantry_release(plan);

    json_t *events = json_load_file(test_path("profile"), 0, NULL);
    json_t *last = json_array_get(events, json_array_size(events) - 1);
    ck_assert_pstr_eq(json_string_value(json_object_get(last, "name")),
                      "é\"\\\n\x1b[2JÂ\xc2\x9bÿÀ¯í\xc2\xa0\xc2\x80*/%s");
    json_decref(events);
}
END_TEST

START_TEST(a_long_message_is_cut_between_characters)
{
    char text[3000] = "";
    for (char *end = text + _i; end < text + sizeof text - 4;) {
        end = stpcpy(end, "€");
    }
    memset(text, 'a', (size_t)_i);
    gantry_fail(GANTRY_ERROR_FILE, "%s", text);
    json_t *valid = json_string(gantry_error_message());
    ck_assert(valid && json_string_length(valid) > 1000 && !strchr(gantry_error_message(), '\\'));
    json_decref(valid);
}
END_TEST

static void *run_deep_graph(void *result)
{
    gantry_graph *graph = new_graph();
    gantry_value *one = gantry_scalar(graph, GANTRY_F32, 1);
    gantry_value *x = one;
    for (int i = 0; i < 10000; i++) {
        x = BINARY(ADD, gantry_reshape(graph, x, SHAPE(1)), one);
    }
    gantry_output(graph, "y", x);
    gantry_plan *plan = new_plan(SETTINGS("GANTRY_BACKENDS=mock", "GANTRY_TRACE="), graph);
    ck_assert_ok(gantry_plan_run(plan));
    *(float *)result = *float_result(plan, "y", 1);
    gantry_release(plan);
    return NULL;
}

START_TEST(a_deep_graph_needs_no_deep_stack)
{
    float result = 0;
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    ck_assert_int_eq(pthread_attr_setstacksize(&small, 256 << 10), 0);
    ck_assert_int_eq(pthread_create(&thread, &small, run_deep_graph, &result), 0);
    pthread_join(thread, NULL);
    ck_assert_float_eq(result, 10001);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = new_suite("faults", &suite);
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_loop_test(tests, each_failed_plugin_call_is_a_status, 0, 2);
    /* A run copies in, launches, copies out and waits. */
    tcase_add_loop_test(tests, a_lost_device_stays_failed_and_the_others_go_on, 0, 2 * 4);
    tcase_add_loop_test(tests, a_plan_that_needs_the_lost_device_says_so, 0, 2);
    tcase_add_test(tests, after_a_crash_in_any_call_the_trace_ends_with_it);
    tcase_add_loop_test(tests, the_same_holds_outside_those_calls, 0, COUNT(crashes));
    tcase_add_loop_test(tests, the_exit_call_shuts_down_flushes_and_runs_no_handler, 0, 2);
    tcase_add_loop_test(tests, a_driver_that_ends_at_exit_gets_no_later_call, 0, 16);
    tcase_add_test(tests, nor_does_one_that_was_only_probed);
    tcase_add_test(tests, a_name_stays_text_in_messages_and_the_profile);
    tcase_add_loop_test(tests, a_long_message_is_cut_between_characters, 0, 3);
    tcase_add_test(tests, a_deep_graph_needs_no_deep_stack);
    return suite;
}
