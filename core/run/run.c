/* A run from the caller's side: compiling, the state's validity, and runs in the background. */
#include "core/run/data.h"
#include "core/run/execute.h"

#include <errno.h>
#include <math.h>
#include <string.h>

/* This also finds a lost device, before a run has changed any state. */
static gantry_status compile_variant(const gantry_plan *plan, const variant *chosen)
{
    for (size_t i = 0; i < chosen->steps.count; i++) {
        step *next = chosen->steps.items[i];
        device *target = next->lane->device;
        TRY(device_check(target));
        if (!next->split || next->is_compiled || !target->plugin->table.compile) {
            continue;
        }
        trace_step(&plan->client.runtime->log, "compile %s on %s", next->name, target->name);
        TRY(device_enter(target));
        gantry_status status =
            target->plugin->table.compile(target->context, next->split, &next->program);
        device_unlock(target);
        TRY(device_result(target, status));
        next->is_compiled = true;
    }
    return GANTRY_OK;
}

/* With the scheduler's lock, if the plan has state. */
static gantry_status run_with_state(gantry_plan *plan)
{
    const plan_body *body = &plan->body;
    for (size_t i = 0; i < body->states.count; i++) {
        const resident *state = body->states.items[i];
        if (state->is_spoiled) {
            return FAIL(GANTRY_ERROR_STATE,
                        "a failed run left state '%s' invalid; see gantry_scheduler_clear_state()",
                        state->state);
        }
    }
    gantry_status status = execute_steps(plan);
    for (size_t i = 0; status != GANTRY_OK && i < body->written_states.count; i++) {
        ((resident *)body->written_states.items[i])->is_spoiled = true;
    }
    return status;
}

/* Scales each device's rates by how far off the estimates were. Those are for the variant's bounds,
 * so a run below them teaches nothing. With the scheduler's lock. */
static gantry_status learn_from_profile(const gantry_plan *plan)
{
    const size_table *sizes = &plan->current->sizes;
    for (int i = 0; i < sizes->count; i++) {
        if (plan->sizes[i] != sizes->sizes[i].bound) {
            return GANTRY_OK;
        }
    }
    for (const lane *user = plan->body.lanes; user < plan->body.lanes + plan->body.lane_count;
         user++) {
        double speedups[2];
        for (int kind = 0; kind < 2; kind++) {
            speedups[kind] =
                user->profile[kind][1] > 0 ? user->profile[kind][0] / user->profile[kind][1] : 1;
        }
        gantry_rates rates = user->rates;
        rates.bytes_per_second *= speedups[0];
        rates.flops *= speedups[0];
        rates.exact_flops *= speedups[0];
        rates.half_flops *= speedups[0];
        rates.int8_flops *= speedups[0];
        rates.attention_flops *= speedups[0];
        rates.group_seconds /= speedups[0];
        rates.batch_group_seconds /= speedups[0];
        rates.link_bytes_per_second *= speedups[1];
        rates.link_seconds /= speedups[1];
        TRY(user->profile[0][1] > 0 ? scheduler_learn(plan->scheduler, user->device, &rates)
                                    : GANTRY_OK);
    }
    return GANTRY_OK;
}

static gantry_status run_plan(gantry_plan *plan)
{
    plan->counters = (gantry_counters){0};
    for (size_t i = 0; i < plan->body.lane_count; i++) {
        memset(plan->body.lanes[i].profile, 0, sizeof plan->body.lanes[i].profile);
    }
    TRY(data_before_run(plan));
    TRY(compile_variant(plan, plan->current));
    TRY(run_with_state(plan));
    plan->current->has_run = true;
    TRY(plan->options.profile ? learn_from_profile(plan) : GANTRY_OK);
    data_after_run(plan);
    return GANTRY_OK;
}

static bool needs_scheduler(const gantry_plan *plan)
{
    return plan->body.states.count || plan->options.profile;
}

static gantry_status enter_to_run(gantry_plan *plan)
{
    TRY(plan_enter(plan));
    __atomic_store_n(&plan->cancel, 0, __ATOMIC_RELAXED);
    if (needs_scheduler(plan)) {
        pthread_mutex_lock(&plan->scheduler->lock);
    }
    return GANTRY_OK;
}

static gantry_status run_and_leave(gantry_plan *plan)
{
    gantry_status status = run_plan(plan);
    if (needs_scheduler(plan)) {
        pthread_mutex_unlock(&plan->scheduler->lock);
    }
    return plan_leave(plan, status);
}

gantry_status gantry_plan_run(gantry_plan *plan)
{
    REQUIRE(plan);
    TRY(enter_to_run(plan));
    return run_and_leave(plan);
}

static void *run_in_background(void *argument)
{
    gantry_plan *plan = argument;
    gantry_status status = enter_to_run(plan);
    sem_post(&plan->background.has_entered);
    plan->background.status = status == GANTRY_OK ? run_and_leave(plan) : status;
    snprintf(plan->background.message, MESSAGE_BYTES, "%s", gantry_error_message());
    return NULL;
}

/* Software drivers compile a kernel when it is first launched. */
static bool run_compiles(const variant *chosen)
{
    bool compiles = false;
    for (size_t i = 0; i < chosen->steps.count && !chosen->has_run; i++) {
        const step *next = chosen->steps.items[i];
        compiles |= next->lane->device->capabilities.kind == GANTRY_DEVICE_SOFTWARE;
    }
    return compiles;
}

static gantry_status start(gantry_plan *plan)
{
    if (plan->background.is_started) {
        return FAIL(GANTRY_ERROR_STATE, "the run that was started has not been waited for");
    }
    /* No compiler may be at work when this returns: should the process exit, its exit handlers
     * would free what it is using. */
    TRY(plan_enter(plan));
    bool must_finish = run_compiles(plan->current);
    TRY(plan_leave(plan, compile_variant(plan, plan->current)));
    plan->background.is_started =
        thread_start(&plan->background.thread, "gantry-run", run_in_background, plan);
    if (!plan->background.is_started) {
        return FAIL(GANTRY_ERROR_MEMORY, "the system has no memory for another thread");
    }
    /* From then on, other calls on the plan, later users of its state and a shutdown wait for the
     * run. */
    while (sem_wait(&plan->background.has_entered) != 0 && errno == EINTR) {
    }
    if (must_finish && plan_enter(plan) == GANTRY_OK) {
        plan_leave(plan, GANTRY_OK);
    }
    return GANTRY_OK;
}

static gantry_status wait_for_end(gantry_plan *plan, double timeout_seconds)
{
    if (!plan->background.is_started) {
        return FAIL(GANTRY_ERROR_STATE, "no run has been started");
    }
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    double seconds = fmin(fmax(timeout_seconds, 0), 1e9) + (double)deadline.tv_nsec * 1e-9;
    deadline.tv_sec += (time_t)seconds;
    deadline.tv_nsec = (long)(fmod(seconds, 1) * 1e9);
    if (timeout_seconds < 0 ? pthread_join(plan->background.thread, NULL)
                            : pthread_timedjoin_np(plan->background.thread, NULL, &deadline)) {
        return FAIL(GANTRY_ERROR_TIMEOUT, "the run is still going");
    }
    plan->background.is_started = false;
    gantry_status status = plan->background.status;
    return status == GANTRY_OK ? status : FAIL(status, "%s", plan->background.message);
}

/* These two do not take the plan's lock, which the run holds. */
static gantry_status enter_background(gantry_plan *plan)
{
    TRY(plan_check(plan));
    TRY(runtime_enter(plan->client.runtime));
    pthread_mutex_lock(&plan->background.lock);
    return GANTRY_OK;
}

static gantry_status leave_background(gantry_plan *plan, gantry_status result)
{
    pthread_mutex_unlock(&plan->background.lock);
    runtime_leave(plan->client.runtime);
    return result;
}

gantry_status gantry_plan_start(gantry_plan *plan)
{
    REQUIRE(plan);
    TRY(enter_background(plan));
    return leave_background(plan, start(plan));
}

gantry_status gantry_plan_wait(gantry_plan *plan, double timeout_seconds)
{
    REQUIRE(plan);
    TRY(enter_background(plan));
    return leave_background(plan, wait_for_end(plan, timeout_seconds));
}

void gantry_plan_cancel(gantry_plan *plan)
{
    if (plan && plan_check(plan) == GANTRY_OK) {
        __atomic_store_n(&plan->cancel, 1, __ATOMIC_RELAXED);
    }
}

gantry_status gantry_plan_compile(gantry_plan *plan)
{
    REQUIRE(plan);
    TRY(plan_enter(plan));
    gantry_status status = GANTRY_OK;
    for (size_t i = 0; i < plan->body.variants.count && status == GANTRY_OK; i++) {
        status = compile_variant(plan, plan->body.variants.items[i]);
    }
    return plan_leave(plan, status);
}

gantry_status gantry_plan_counters(gantry_plan *plan, gantry_counters *counters)
{
    REQUIRE(plan);
    REQUIRE_SIZED(counters);
    TRY(plan_enter(plan));
    *counters = plan->counters;
    counters->struct_size = sizeof *counters;
    return plan_leave(plan, GANTRY_OK);
}
