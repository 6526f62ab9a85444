/* Runs a plan's steps in order. Work for one device is queued without waiting; the executor waits
 * when it turns to another device, and at the end. */
#include "core/run/data.h"

typedef struct execution {
    gantry_plan *plan;
    device *active; /* locked, so that its deferred errors are this run's */
    gantry_event latest;
} execution;

static gantry_status compile_variant(const gantry_plan *plan, const variant *chosen)
{
    for (size_t i = 0; i < chosen->steps.count; i++) {
        step *next = chosen->steps.items[i];
        device *target = next->device;
        if (!next->split || next->is_compiled || !target->plugin->table.compile) {
            continue;
        }
        trace_step(&plan->client.runtime->log, "compile a split on %s", target->name);
        device_lock(target);
        gantry_status status =
            target->plugin->table.compile(target->context, next->split, &next->program);
        device_unlock(target);
        TRY(device_result(target, status));
        next->is_compiled = true;
    }
    return GANTRY_OK;
}

static gantry_status check_cancelled(const gantry_plan *plan)
{
    return __atomic_load_n(&plan->cancel, __ATOMIC_RELAXED)
               ? FAIL(GANTRY_ERROR_CANCELLED, "the run was cancelled")
               : GANTRY_OK;
}

static gantry_status run_split(execution *run, const step *next)
{
    device *target = next->device;
    const gantry_plugin *table = &target->plugin->table;
    gantry_launch launch = {sizeof launch,
                            next->domain->buffers,
                            run->plan->sizes,
                            &run->plan->cancel,
                            {GANTRY_QUEUE_COMPUTE, 0}};
    trace_step(&run->plan->client.runtime->log, "run a split on %s", target->name);
    if (next->is_compiled) {
        gantry_event done = {GANTRY_QUEUE_COMPUTE, 0};
        TRY(device_result(target, table->launch(target->context, next->program, &launch, &done)));
        run->latest = done.ticket ? done : run->latest;
        return GANTRY_OK;
    }
    /* Single nodes run outside the device's queues. */
    TRY(device_wait(target, run->latest));
    for (size_t i = 0; i < next->split->group_count; i++) {
        TRY(check_cancelled(run->plan));
        TRY(device_result(target,
                          table->run(target->context, next->split->groups[i]->nodes[0], &launch)));
    }
    return GANTRY_OK;
}

static gantry_status run_transfer(execution *run, const step *next)
{
    const transfer *what = &next->transfer;
    view shape = at_current_sizes(run->plan, &what->shape);
    int64_t span = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        span += (shape.shape[axis] - 1) * shape.strides[axis];
    }
    void *const *host_buffers = run->plan->body.domains[0].buffers;
    gantry_copy copy = {
        .struct_size = sizeof copy,
        .direction = what->direction,
        .buffer = next->domain->buffers[what->remote->buffer],
        .offset = what->remote->offset,
        .host = (char *)host_buffers[what->host->buffer] + what->host->offset,
        .bytes = view_elements(NULL, &shape) ? (uint64_t)span * what->element_bytes : 0,
        .queue = GANTRY_QUEUE_COMPUTE,
    };
    return device_copy(next->device, &copy, &run->latest);
}

/* Finishes the active device's work, and then takes `next`, unless something failed. */
static gantry_status turn_to(execution *run, device *next, gantry_status status)
{
    if (run->active) {
        status = device_drain(run->active, run->latest, status);
        device_unlock(run->active);
    }
    run->latest.ticket = 0;
    run->active = status == GANTRY_OK ? next : NULL;
    if (run->active) {
        device_lock(run->active);
    }
    return status;
}

static gantry_status run_steps(execution *run)
{
    const list *steps = &run->plan->current->steps;
    for (size_t i = 0; i < steps->count; i++) {
        const step *next = steps->items[i];
        TRY(next->device == run->active ? GANTRY_OK : turn_to(run, next->device, GANTRY_OK));
        TRY(check_cancelled(run->plan));
        TRY(next->split ? run_split(run, next) : run_transfer(run, next));
    }
    return GANTRY_OK;
}

static gantry_status run_plan(gantry_plan *plan)
{
    const plan_body *body = &plan->body;
    __atomic_store_n(&plan->cancel, 0, __ATOMIC_RELAXED);
    TRY(data_before_run(plan));
    for (size_t i = 0; i < body->states.count; i++) {
        const resident *state = body->states.items[i];
        if (state->is_spoiled) {
            return FAIL(GANTRY_ERROR_STATE,
                        "a failed run left state '%s' invalid; see gantry_scheduler_clear_state()",
                        state->state);
        }
    }
    TRY(compile_variant(plan, plan->current));
    execution run = {.plan = plan};
    gantry_status status = turn_to(&run, NULL, run_steps(&run));
    if (status == GANTRY_OK) {
        data_after_run(plan);
    }
    for (size_t i = 0; status != GANTRY_OK && i < body->written_states.count; i++) {
        ((resident *)body->written_states.items[i])->is_spoiled = true;
    }
    return status;
}

gantry_status gantry_plan_run(gantry_plan *plan)
{
    REQUIRE(plan);
    TRY(scheduler_enter(plan->scheduler));
    return scheduler_leave(plan->scheduler, run_plan(plan));
}

void gantry_plan_cancel(gantry_plan *plan)
{
    if (plan) {
        __atomic_store_n(&plan->cancel, 1, __ATOMIC_RELAXED);
    }
}

gantry_status gantry_plan_reserve(gantry_plan *plan)
{
    REQUIRE(plan);
    TRY(scheduler_enter(plan->scheduler));
    gantry_status status = GANTRY_OK;
    for (size_t i = 0; i < plan->body.variants.count && status == GANTRY_OK; i++) {
        status = compile_variant(plan, plan->body.variants.items[i]);
    }
    return scheduler_leave(plan->scheduler, status);
}

gantry_status gantry_plan_describe(gantry_plan *plan, const gantry_plan_info **info)
{
    REQUIRE(plan);
    REQUIRE(info);
    TRY(scheduler_enter(plan->scheduler));
    *info = &plan->current->info;
    return scheduler_leave(plan->scheduler, GANTRY_OK);
}
