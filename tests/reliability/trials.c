/* What a host does to the library, well or badly. Each function is one turn of a trial. */
#include "endure.h"
#include "job.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

typedef struct trial {
    job job;
    const char *device;
    long turn;
} trial;

static gantry_status presence(trial *self)
{
    return job_open(&self->job, self->device);
}

static gantry_status cycles(trial *self)
{
    TRY(job_do(&self->job, self->device));
    if (self->turn % 2) {
        gantry_runtime_shutdown(self->job.handles[RUNTIME]);
    }
    return GANTRY_OK;
}

/* ---- Leaving without a shutdown ---- */

static void *run_forever(void *plan)
{
    while (gantry_plan_run(plan) == GANTRY_OK) {
    }
    return NULL;
}

/* Without its handles, the host unloads the library and exits. Sanitizers would call this a leak.
 */
static void forget(trial *self)
{
    extern void __lsan_ignore_object(const void *object) __attribute__((weak));
    for (int i = 0; i < HANDLES; i++) {
        if (__lsan_ignore_object) {
            __lsan_ignore_object(self->job.handles[i]);
        }
        self->job.handles[i] = NULL;
    }
}

static gantry_status exit_idle(trial *self)
{
    TRY(job_do(&self->job, self->device));
    forget(self);
    return GANTRY_OK;
}

/* The exit comes at another moment in each turn, of the plan's first run or of its second. */
static gantry_status exit_started(trial *self)
{
    TRY(job_open(&self->job, self->device));
    TRY(job_plan(&self->job, LONG_JOB));
    TRY(self->turn % 2 ? job_run(&self->job) : GANTRY_OK);
    TRY(gantry_plan_start(self->job.handles[PLAN]));
    gantry_plan_wait(self->job.handles[PLAN], 1e-4 * (1 << self->turn / 2 % 10));
    forget(self);
    return GANTRY_OK;
}

static gantry_status exit_running(trial *self)
{
    pthread_t thread;
    TRY(job_do(&self->job, self->device));
    EXPECT(pthread_create(&thread, NULL, run_forever, self->job.handles[PLAN]) == 0);
    pthread_detach(thread);
    usleep((useconds_t)(self->turn % 8 * 300));
    exit(EXIT_SUCCESS);
}

/* The handler stands for a driver that crashes at exit. */
static gantry_status exit_call(trial *self)
{
    TRY(job_open(&self->job, self->device));
    TRY(job_plan(&self->job, SHORT_JOB));
    TRY(gantry_plan_start(self->job.handles[PLAN]));
    EXPECT(atexit(abort) == 0);
    gantry_runtime_exit(self->job.handles[RUNTIME], EXIT_SUCCESS);
}

/* ---- Releasing ---- */

static void *release(void *handle)
{
    gantry_release(handle);
    return NULL;
}

static void *shut_down(void *runtime)
{
    gantry_runtime_shutdown(runtime);
    return release(runtime);
}

/* 360 turns are every order, each handle on a thread of its own: in turn with a run in flight, in
 * turn after a shutdown, and all at once beside one. Fewer turns are a spread of these. */
static gantry_status orders(trial *self)
{
    enum { IN_FLIGHT, AFTER_SHUTDOWN, AT_ONCE, WAYS };
    void **handles = self->job.handles;
    long way = self->turn % WAYS;
    TRY(job_do(&self->job, self->device));
    TRY(gantry_plan_start(handles[PLAN]));
    if (way == AFTER_SHUTDOWN) {
        gantry_runtime_shutdown(handles[RUNTIME]);
        EXPECT(gantry_plan_run(handles[PLAN]) == GANTRY_ERROR_STATE);
    }
    const void *runtime = handles[RUNTIME];
    pthread_t threads[HANDLES];
    for (long left = HANDLES, choices = self->turn / WAYS * 49; left; choices /= left--) {
        void *handle = handles[choices % left];
        handles[choices % left] = handles[left - 1];
        handles[left - 1] = NULL;
        bool shuts_down = way == AT_ONCE && handle == runtime;
        EXPECT(!pthread_create(&threads[left - 1], NULL, shuts_down ? shut_down : release, handle));
        EXPECT(way == AT_ONCE || pthread_join(threads[left - 1], NULL) == 0);
    }
    for (int i = 0; way == AT_ONCE && i < HANDLES; i++) {
        pthread_join(threads[i], NULL);
    }
    return GANTRY_OK;
}

/* ---- Forks ---- */

static gantry_status go_on_in_child(trial *self)
{
    void **handles = self->job.handles;
    gantry_plan *plan = NULL;
    EXPECT(gantry_plan_run(handles[PLAN]) == GANTRY_ERROR_STATE);
    EXPECT(gantry_plan_wait(handles[PLAN], -1) == GANTRY_ERROR_STATE);
    EXPECT(gantry_plan_create(handles[SCHEDULER], handles[GRAPH], &plan) == GANTRY_ERROR_STATE);
    EXPECT(strstr(gantry_error_message(), "fork"));
    gantry_runtime_shutdown(handles[RUNTIME]);
    job_release(&self->job, RUNTIME);
    TRY(job_do(&self->job, "cpu"));
    job_release(&self->job, RUNTIME);
    /* The parent's driver has lost its threads, and must be refused rather than waited for. */
    EXPECT(job_do(&self->job, self->device) == GANTRY_OK || strstr(gantry_error_message(), "fork"));
    return GANTRY_OK;
}

/* In odd turns, a run holds the locks at the moment of the fork. */
static gantry_status forks(trial *self)
{
    TRY(job_open(&self->job, self->device));
    TRY(job_plan(&self->job, self->turn % 2 ? LONG_JOB : SHORT_JOB));
    TRY(job_run(&self->job));
    TRY(self->turn % 2 ? gantry_plan_start(self->job.handles[PLAN]) : GANTRY_OK);
    if (IS_SANITIZED) {
        wait_for_quiet(); /* its malloc stays locked in the child if another thread was in it */
    }
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        gantry_status status = go_on_in_child(self);
        fputs(status == GANTRY_OK ? "" : gantry_error_message(), stderr);
        _exit(status != GANTRY_OK);
    }
    int ending = -1;
    EXPECT(waitpid(child, &ending, 0) == child && ending == 0);
    TRY(self->turn % 2 ? gantry_plan_wait(self->job.handles[PLAN], -1) : GANTRY_OK);
    self->job.runs += (int)(self->turn % 2);
    return job_run(&self->job);
}

/* ---- Threads ---- */

static gantry_status share_runtime(job *own, const job *shared)
{
    const gantry_runtime_info *info = NULL;
    gantry_plan *plan = NULL;
    TRY(job_plan(own, SHORT_JOB));
    TRY(gantry_runtime_describe(own->handles[RUNTIME], &info));
    for (int run = 0; run < 5; run++) {
        TRY(job_run(own));
        TRY(gantry_plan_run(shared->handles[PLAN]));
    }
    /* A graph, and its tensor, that all the threads plan at once. */
    TRY(gantry_plan_create(shared->handles[SCHEDULER], shared->handles[GRAPH], &plan));
    gantry_release(plan);
    TRY(gantry_plan_create(own->handles[SCHEDULER], shared->handles[GRAPH], &plan));
    gantry_release(plan);
    return GANTRY_OK;
}

/* Returns the cause of a failure. One thread in four has a runtime of its own. */
static void *use_runtime(void *argument)
{
    static _Atomic int started;
    const trial *self = argument;
    bool shares = started++ % 4;
    job own = {.handles[RUNTIME] = shares ? self->job.handles[RUNTIME] : NULL};
    gantry_status status = shares ? share_runtime(&own, &self->job) : job_do(&own, self->device);
    char *cause = status == GANTRY_OK ? NULL : strdup(gantry_error_message());
    job_release(&own, shares ? SCHEDULER : RUNTIME);
    return cause;
}

static gantry_status threads(trial *self)
{
    pthread_t users[4];
    TRY(job_open(&self->job, self->device));
    TRY(job_plan(&self->job, SHORT_JOB));
    for (int i = 0; i < COUNT(users); i++) {
        EXPECT(pthread_create(&users[i], NULL, use_runtime, self) == 0);
    }
    gantry_status status = GANTRY_OK;
    for (int i = 0; i < COUNT(users); i++) {
        void *cause = NULL;
        pthread_join(users[i], &cause);
        status = cause ? gantry_fail(GANTRY_ERROR_STATE, "%s", (char *)cause) : status;
        free(cause);
    }
    self->job.runs = 3 * 5;
    return status ? status : job_run(&self->job);
}

/* ---- Faults ---- */

/* A device may finish what it has been given, so the run may also succeed. */
static gantry_status cancels(trial *self)
{
    TRY(job_open(&self->job, self->device));
    TRY(job_plan(&self->job, LONG_JOB));
    gantry_plan *plan = self->job.handles[PLAN];
    TRY(job_run(&self->job));
    TRY(gantry_plan_start(plan));
    usleep((useconds_t)(self->turn % 8 * 100));
    gantry_plan_cancel(plan);
    gantry_status status;
    while ((status = gantry_plan_wait(plan, 1e-3)) == GANTRY_ERROR_TIMEOUT) {
    }
    EXPECT(status == GANTRY_OK || status == GANTRY_ERROR_CANCELLED);
    TRY(gantry_scheduler_clear_state(self->job.handles[SCHEDULER]));
    self->job.runs = 0;
    return job_run(&self->job);
}

/* The first of these plans puts a table between two neighbours, in one buffer. */
typedef enum table_use { READS_ALL, READS_NEIGHBOURS, WRITES, USES } table_use;

static gantry_status plan_tables(gantry_scheduler *scheduler, table_use use, gantry_plan **plan)
{
    static const char *const names[][2] = {{"a", "a out"}, {"table", "table out"}, {"z", "z out"}};
    gantry_graph *graph = NULL;
    TRY(gantry_graph_create(&graph));
    for (int i = 0; i < COUNT(names); i++) {
        gantry_value *table = gantry_state(graph, names[i][0], GANTRY_F32, 2, (int64_t[]){4, 64});
        if (use == WRITES && i == 1) {
            gantry_update_rows(
                graph, table, gantry_input(graph, "rows", GANTRY_I64, 1, (int64_t[]){1}),
                gantry_array(graph, GANTRY_F32, 2, (int64_t[]){1, 64}, (float[64]){1}));
        } else if (use == READS_ALL || (use == READS_NEIGHBOURS && i != 1)) {
            gantry_output(graph, names[i][1], table);
        }
    }
    gantry_status status = gantry_plan_create(scheduler, graph, plan);
    gantry_release(graph);
    return status;
}

static gantry_status check_zeros(gantry_plan *reader, const char *name)
{
    const void *data = NULL;
    static const float zeros[4 * 64];
    TRY(gantry_plan_result(reader, name, &data, NULL));
    EXPECT(memcmp(data, (const void *)zeros, sizeof zeros) == 0);
    return GANTRY_OK;
}

static gantry_status try_indices(job *gatherer, gantry_plan *writer, gantry_plan *reader)
{
    /* Some are in range once they are cut to 32 bits, or scaled to bytes. */
    static const int64_t outside[] = {-1,        -4,        JOB_WIDTH,        INT32_MAX,
                                      INT32_MIN, INT64_MAX, INT64_C(1) << 32, INT64_C(1) << 56,
                                      INT64_MIN};
    gantry_scheduler *scheduler = gatherer->handles[SCHEDULER];
    for (int i = 0; i < COUNT(outside); i++) {
        int64_t rows[JOB_ROWS] = {[JOB_ROWS - 1] = outside[i]};
        TRY(gantry_plan_write(gatherer->handles[PLAN], "rows", rows, sizeof rows));
        EXPECT(gantry_plan_run(gatherer->handles[PLAN]) == GANTRY_ERROR_INDEX);
        rows[0] = outside[i] == JOB_WIDTH ? 4 : outside[i];
        TRY(gantry_plan_write(writer, "rows", rows, sizeof *rows));
        EXPECT(gantry_plan_run(writer) == GANTRY_ERROR_INDEX);
        TRY(gantry_plan_run(reader));
        TRY(check_zeros(reader, "a out"));
        TRY(check_zeros(reader, "z out"));
        TRY(gantry_scheduler_clear_state(scheduler));
    }
    TRY(gantry_plan_write(writer, "rows", &(int64_t){3}, sizeof(int64_t)));
    return gantry_plan_run(writer);
}

static gantry_status indices(trial *self)
{
    gantry_plan *plans[USES] = {NULL};
    TRY(job_do(&self->job, self->device));
    gantry_scheduler *scheduler = self->job.handles[SCHEDULER];
    gantry_status status = GANTRY_OK;
    for (int i = 0; i < COUNT(plans) && !status; i++) {
        status = plan_tables(scheduler, (table_use)i, &plans[i]);
    }
    status = status ? status : try_indices(&self->job, plans[WRITES], plans[READS_NEIGHBOURS]);
    for (int i = 0; i < COUNT(plans); i++) {
        gantry_release(plans[i]);
    }
    return status;
}

/* Turn 0 counts the allocations of a life cycle. As many turns as that fail each of them once, and
 * fewer a spread of them. */
static gantry_status allocations(trial *self)
{
    enum { STRIDE = 7919 };
    static long total;
    if (self->turn == 1) {
        /* A kernel that cannot be read from the cache is compiled, so the compiler warms up too.
         * NVRTC keeps megabytes for this thread, and as much for all the others. */
        self->job.setting = "GANTRY_CACHE_DIR=/dev/null";
        TRY(job_do(&self->job, self->device));
        job_release(&self->job, RUNTIME);
        self->job = (job){.setting = self->job.setting, .has_no_worker = true};
        return job_do(&self->job, self->device);
    }
    long nth = self->turn && total ? 1 + self->turn * STRIDE % total : LONG_MAX;
    fail_allocation(nth);
    gantry_status status = job_do(&self->job, self->device);
    status = status ? status : gantry_plan_start(self->job.handles[PLAN]);
    status = status ? status : gantry_plan_wait(self->job.handles[PLAN], -1);
    status = status ? status : gantry_scheduler_clear_state(self->job.handles[SCHEDULER]);
    long left = fail_allocation(0);
    if (!self->turn) {
        total = nth - left;
        printf(", %ld in a life cycle", total);
        EXPECT(total > 20);
    }
    EXPECT(status == GANTRY_OK || (left <= 0 && strstr(gantry_error_message(), "memory")));
    job_release(&self->job, SCHEDULER);
    return status == GANTRY_OK ? status : job_do(&self->job, self->device);
}

const char *run_trial(const char *name, const char *device, long turn)
{
    static const struct {
        const char *name;
        gantry_status (*run)(trial *self);
    } trials[] = {{"presence", presence},
                  {"cycles", cycles},
                  {"exit-idle", exit_idle},
                  {"exit-started", exit_started},
                  {"exit-running", exit_running},
                  {"exit-call", exit_call},
                  {"orders", orders},
                  {"forks", forks},
                  {"threads", threads},
                  {"cancels", cancels},
                  {"indices", indices},
                  {"allocations", allocations}};
    for (int i = 0; i < COUNT(trials); i++) {
        if (strcmp(name, trials[i].name) == 0) {
            trial self = {.device = device, .turn = turn};
            gantry_status status = trials[i].run(&self);
            job_release(&self.job, RUNTIME);
            return status == GANTRY_OK ? NULL : gantry_error_message();
        }
    }
    return "there is no such trial";
}
