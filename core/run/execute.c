/* One thread issues all steps in order, and waits only where the plan says. A device stays locked
 * while it has work of this run, so that its deferred errors are this run's. */
#include "core/run/execute.h"

#include "core/run/data.h"

#include <stdio.h>

static gantry_status check_cancelled(const gantry_plan *plan)
{
    return __atomic_load_n(&plan->cancel, __ATOMIC_RELAXED)
               ? FAIL(GANTRY_ERROR_CANCELLED, "the run was cancelled")
               : GANTRY_OK;
}

static gantry_status drain(lane *user, gantry_status status)
{
    for (int queue = 0; queue < 2; queue++) {
        status = device_drain(user->device, user->latest[queue], status);
        user->latest[queue].ticket = 0;
    }
    return status;
}

static gantry_status let_go(lane *user, gantry_status status)
{
    if (user->is_held) {
        status = drain(user, status);
        user->is_held = false;
        device_unlock(user->device);
    }
    return status;
}

static gantry_status let_go_of_all(gantry_plan *plan, const lane *except, gantry_status status)
{
    for (lane *user = plan->body.lanes; user < plan->body.lanes + plan->body.lane_count; user++) {
        status = user == except ? status : let_go(user, status);
    }
    return status;
}

/* Never blocks on one device while holding another, so runs cannot deadlock. */
static gantry_status hold(gantry_plan *plan, lane *user)
{
    if (!user->is_held && !device_try_lock(user->device)) {
        TRY(let_go_of_all(plan, NULL, GANTRY_OK));
        device_lock(user->device);
    }
    user->is_held = true;
    return GANTRY_OK;
}

static gantry_status await(const step *earlier)
{
    lane *user = earlier->lane;
    if (!user->is_held) {
        return GANTRY_OK;
    }
    bool is_last = earlier->done.ticket == user->latest[earlier->queue].ticket;
    return is_last ? let_go(user, GANTRY_OK) : device_wait(user->device, earlier->done);
}

static gantry_event event_before(const step *next)
{
    return next->after ? next->after->done : (gantry_event){GANTRY_QUEUE_COMPUTE, 0};
}

static gantry_status run_split(gantry_plan *plan, step *next)
{
    device *target = next->lane->device;
    const gantry_plugin *table = &target->plugin->table;
    gantry_launch launch = {sizeof launch, next->lane->domain->buffers, plan->sizes, &plan->cancel,
                            event_before(next)};
    TRY(device_check(target));
    trace_step(&plan->client.runtime->log, "run %s on %s", next->name, target->name);
    plan->counters.splits++;
    if (next->is_compiled) {
        return device_work_result(
            target, table->launch(target->context, next->program, &launch, &next->done));
    }
    for (size_t i = 0; i < next->split->group_count; i++) {
        TRY(check_cancelled(plan));
        TRY(device_work_result(
            target, table->run(target->context, next->split->groups[i]->nodes[0], &launch)));
    }
    return GANTRY_OK;
}

static gantry_status run_transfer(gantry_plan *plan, step *next)
{
    const transfer *what = &next->transfer;
    view shape = at_current_sizes(plan, &what->shape);
    int64_t span = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        span += (shape.shape[axis] - 1) * shape.strides[axis];
    }
    const domain *host = &plan->body.domains[0];
    gantry_copy copy = {
        .struct_size = sizeof copy,
        .direction = what->direction,
        .buffer = next->lane->domain->buffers[what->remote->buffer],
        .offset = what->remote->offset,

        .bytes = view_elements(NULL, &shape) ? (uint64_t)span * what->element_bytes : 0,
        .queue = next->queue,
        .after = event_before(next),
    };
    if (what->direction == GANTRY_WITHIN_DEVICE) {
        copy.source = next->lane->domain->buffers[what->host->buffer];
        copy.source_offset = what->host->offset;
    } else {
        copy.host = (char *)host->buffers[what->host->buffer] + what->host->offset;
    }
    plan->counters.transfers += what->is_counted;
    plan->counters.bytes_moved += what->is_counted ? copy.bytes : 0;
    const buffer *own = &host->working[HEAD_BUFFER];
    if (!what->is_staged || (uintptr_t)copy.host - (uintptr_t)own->handle < own->bytes) {
        return device_copy(next->lane->device, &copy, &next->done);
    }
    /* Staging uses the copy queue, and is over when it returns. */
    copy.after =
        next->queue == GANTRY_QUEUE_COMPUTE ? next->lane->latest[GANTRY_QUEUE_COMPUTE] : copy.after;
    return staging_copy(&next->lane->stage, &copy);
}

static void record_time(const gantry_plan *plan, const step *next, uint64_t start)
{
    uint64_t end = nanoseconds();
    double *seconds = next->lane->profile[!next->split];
    seconds[0] += next->seconds;
    seconds[1] += (double)(end - start) * 1e-9;
    const char *name = next->lane->device->name;
    char link[128];
    snprintf(link, sizeof link, "%s %s", direction_word(next->transfer.direction), name);
    profile_event(&plan->client.runtime->log, next->split ? name : link, next->name, start, end);
}

static gantry_status run_step(gantry_plan *plan, step *next)
{
    lane *user = next->lane;
    for (size_t i = 0; i < next->waits.count; i++) {
        TRY(await(next->waits.items[i]));
    }
    TRY(plan->options.parallel ? GANTRY_OK : let_go_of_all(plan, user, GANTRY_OK));
    TRY(check_cancelled(plan));
    TRY(hold(plan, user));
    uint64_t start = plan->options.profile ? nanoseconds() : 0;
    next->done = (gantry_event){next->queue, 0};
    TRY(next->split ? run_split(plan, next) : run_transfer(plan, next));
    /* Waiting for a step that queued nothing must still cover the steps before it. */
    next->done = user->latest[next->queue] =
        next->done.ticket ? next->done : user->latest[next->queue];
    if (plan->options.profile || !device_is_asynchronous(user->device)) {
        TRY(let_go(user, GANTRY_OK));
    }
    if (plan->options.profile) {
        record_time(plan, next, start);
    }
    return GANTRY_OK;
}

gantry_status execute_steps(gantry_plan *plan)
{
    const list *steps = &plan->current->steps;
    gantry_status status = GANTRY_OK;
    for (size_t i = 0; i < steps->count && status == GANTRY_OK; i++) {
        status = run_step(plan, steps->items[i]);
    }
    return let_go_of_all(plan, NULL, status);
}
