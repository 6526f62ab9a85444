#include "core/plan/model.h"

#include "core/graph/tensor.h"

#include <math.h>

enum { USUAL_OFFLOAD_BATCH = 32 };

/* The first of the domains that draw on one budget. */
static size_t account_index(const planner *pass, size_t index)
{
    size_t first = 0;
    while (pass->body->domains[first].pool->account != pass->body->domains[index].pool->account) {
        first++;
    }
    return first;
}

static double move_seconds(const planner *pass, uint64_t present, size_t to, double bytes)
{
    size_t from = present ? (size_t)__builtin_ctzll(present) : 0;
    return (from ? link_seconds(lane_of_domain(pass, from), bytes) : 0) +
           (to ? link_seconds(lane_of_domain(pass, to), bytes) : 0);
}

/* One that is pinned counts as large, or it would just be copied to its readers. */
static bool is_large_resident(const storage *data)
{
    return is_resident(data->value) &&
           (item_of(data->value)->pin || value_bytes(data->value) >= SMALL_RESIDENT_BYTES);
}

bool reads_large(const item *task, int kind)
{
    bool reads = false;
    for (size_t i = 0; i < task->value->input_count; i++) {
        const storage *data = item_of(task->value->inputs[i])->storage;
        reads |= data->value->op == kind && is_large_resident(data);
    }
    return reads;
}

static whereabouts find_resident(const planner *pass, const gantry_value *source)
{
    whereabouts found = {NOWHERE, 0, 0};
    for (size_t i = 0; i < 2 * pass->body->domain_count; i++) {
        const resident *there =
            resident_find(scheduler_of(pass),
                          &(lodging){source, pass->body->domains[i / 2].pool, i % 2, NULL, NULL});
        if (there) {
            found.home = (int)pool_index(pass->body, there->pool);
            found.present |= bit((size_t)found.home);
        }
    }
    const device *pin = item_of(source)->pin;
    found.home = pin ? (int)pool_index(pass->body, pin->pool) : found.home;
    return found;
}

void model_prepare(const planner *pass)
{
    for (size_t i = 0; i < pass->leaves.count; i++) {
        storage *data = pass->leaves.items[i];
        bool travels_with_sizes =
            data->value->op == OP_SIZE || (data->port && data->port->home.buffer == HEAD_BUFFER);
        data->at_start = is_resident(data->value)
                             ? find_resident(pass, data->value)
                             : (whereabouts){NOWHERE, travels_with_sizes ? UINT64_MAX : bit(0), 0};
        data->is_only_looked_up = data->value->op == OP_CONSTANT;
    }
    for (size_t i = 0; i < pass->tasks.count; i++) {
        const gantry_value *value = ((const item *)pass->tasks.items[i])->value;
        storage *state = NULL;
        for (size_t input = value->op == GANTRY_OP_GATHER; input < value->input_count; input++) {
            storage *data = item_of(value->inputs[input])->storage;
            data->is_only_looked_up = false;
            if (data->value->op == OP_STATE && state && state != data) {
                state->partner = data;
                data->partner = state;
            }
            state = data->value->op == OP_STATE ? data : state;
        }
    }
}

static double footprint(const lane *user, const storage *data)
{
    const gantry_value *source = data->value;
    /* A mapped file takes nothing from the budget, but beyond it would be read in every run. */
    if (!user->device->pool->owner && source->tensor && source->tensor->info.strides &&
        (source->tensor->info.flags & GANTRY_TENSOR_MAPPED_FILE)) {
        return (double)source->tensor->bytes;
    }
    return (double)resident_footprint(
        &(lodging){source, user->device->pool, user->device->reads_packed && source->view.rank == 2,
                   NULL, NULL});
}

/* Its budget, so that others get what it cannot hold; but what they cannot hold stays here. */
static double host_room(const model *run)
{
    const planner *pass = run->pass;
    double homeless = 0;
    double largest = 0;
    double large_count = 0;
    for (size_t i = 0; i < pass->leaves.count; i++) {
        const storage *data = pass->leaves.items[i];
        double bytes =
            is_resident(data->value) && data->now.home == NOWHERE ? value_bytes(data->value) : 0;
        homeless += bytes;
        largest = fmax(largest, bytes);
        large_count += bytes >= SMALL_RESIDENT_BYTES;
    }
    /* No memory is ever filled to the brim. */
    double waste = homeless / fmax(large_count, 1) * 2 * (double)pass->body->domain_count;
    for (size_t i = 1; i < pass->body->domain_count; i++) {
        homeless -= fmax(run->room[i], 0);
    }
    /* Loading another memory takes two buffers here. */
    double room = run->room[0] - 2 * fmin(largest + GANTRY_ALIGNMENT, STAGING_BYTES);
    return homeless <= room ? room : homeless + waste;
}

void model_start(model *run, const planner *pass)
{
    *run = (model){.pass = pass};
    for (size_t i = 0; i < pass->body->domain_count; i++) {
        const domain *share = &pass->body->domains[i];
        size_t first = account_index(pass, i);
        run->room[first] +=
            (first == i ? (double)pool_room(share->pool) : 0) - (double)share->unallocated;
    }
    for (size_t i = 0; i < pass->body->lane_count; i++) {
        run->room[account_index(pass, domain_index(pass, &pass->body->lanes[i]))] -=
            (double)pass->shared->candidates[i].headroom;
    }
    for (size_t i = 0; i < pass->leaves.count; i++) {
        storage *data = pass->leaves.items[i];
        whereabouts *now = &data->now;
        *now = data->at_start;
        if (now->home != NOWHERE && !(now->present & bit((size_t)now->home))) {
            now->present |= bit((size_t)now->home);
            run->room[account_index(pass, (size_t)now->home)] -=
                now->home ? footprint(lane_of_domain(pass, (size_t)now->home), data) : 0;
        }
    }
    run->room[0] = pass->body->domain_count > 1 ? host_room(run) : INFINITY;
}

double model_shortfall(const model *run, size_t index)
{
    const planner *pass = run->pass;
    const lane *user = &pass->body->lanes[index];
    double bytes = -run->room[account_index(pass, domain_index(pass, user))];
    for (size_t i = 0; i < pass->leaves.count; i++) {
        const storage *data = pass->leaves.items[i];
        bytes += is_resident(data->value) && data->now.home == NOWHERE ? footprint(user, data) : 0;
    }
    return bytes;
}

bool lane_is_full(const planner *pass, size_t index)
{
    return pass->shared->candidates[index].headroom >
           pool_room(pass->body->lanes[index].device->pool);
}

/* How many times an op uses each of its weights. */
static int64_t batch_of(const gantry_value *value)
{
    const size_table *sizes = &value->graph->sizes;
    if (value->op == GANTRY_OP_ATTENTION || value->op == GANTRY_OP_SCATTER) {
        return extent_bound(sizes, value->op == GANTRY_OP_SCATTER ? value->inputs[1]->view.shape[0]
                                                                  : value->view.shape[1]);
    }
    int64_t columns =
        value->view.rank ? extent_bound(sizes, value->view.shape[value->view.rank - 1]) : 1;
    return value->op == GANTRY_OP_GATHER ? 0 : view_elements(sizes, &value->view) / columns;
}

static bool pays_to_stream(const planner *pass, const item *task, const lane *user,
                           const quote *offer)
{
    int64_t least = options_of(pass)->offload_min_batch;
    if (!least && user->is_measured && batch_of(task->value)) {
        double on_host = INFINITY;
        for (size_t i = 0; i < pass->body->lane_count && task->seconds; i++) {
            on_host = pass->body->lanes[i].device->pool->owner ? on_host
                                                               : fmin(on_host, task->seconds[i]);
        }
        /* Light ops keep to the rule of thumb, or they would drag their neighbours' results about.
         */
        if (task->value->op == GANTRY_OP_MATMUL || task->value->op == GANTRY_OP_CONVOLUTION) {
            return offer->streaming + offer->moving + offer->compute < on_host;
        }
    }
    least =
        least ? least
              : user->device->capabilities.offload_min_batch[op_of(task->value->op)->info.op_class];
    return batch_of(task->value) >= (least ? least : USUAL_OFFLOAD_BATCH);
}

/* One look at an op on a lane, which with `commits` also changes the model. */
typedef struct visit {
    model *run;
    const lane *user;
    size_t index;
    size_t domain;
    bool commits;
    double room;
    double start;
    bool needs_duplicate;
    quote offer;
} visit;

static void fetch(visit *look, storage *data, double *seconds)
{
    double bytes = value_bytes(data->value);
    double taken = move_seconds(look->run->pass, data->now.present, look->domain, bytes);
    *seconds += taken;
    look->offer.bytes += bytes * ((data->now.present & bit(0)) || !look->domain ? 1 : 2);
    look->start = fmax(look->start, data->now.ready + taken);
}

static void visit_resident(visit *look, storage *data)
{
    whereabouts *now = &data->now;
    bool is_large = is_large_resident(data);
    bool is_state = data->value->op == OP_STATE;
    double bytes = footprint(look->user, data);
    bool fits =
        bytes <= look->room && bytes <= (double)look->user->device->pool->largest_allocation;
    bool is_kept_out = look->run->is_closed[look->index] ||
                       (look->domain && look->run->is_tight && data->is_only_looked_up);
    bool stays = false;
    if (now->home == NOWHERE) {
        const storage *partner = data->partner;
        if (partner && partner->now.home != NOWHERE) {
            stays = partner->now.home == (int)look->domain;
        } else {
            fits = fits && (!partner || bytes + footprint(look->user, partner) <= look->room);
            stays = !is_large || (fits && !is_kept_out);
            look->offer.lacks_room |= !stays && !data->is_only_looked_up;
        }
    } else if (!is_state) {
        /* A second copy is made of what is small, or where the host has none to stream. */
        look->needs_duplicate |= is_large && !(now->present & bit(0)) && fits;
        stays = !is_large || (!(now->present & bit(0)) && fits);
    }
    look->offer.holds &= !is_large || (stays && now->home == NOWHERE);
    if (stays) {
        look->room -= bytes;
    } else {
        fetch(look, data, is_state ? &look->offer.moving : &look->offer.streaming);
    }
    if (look->commits) {
        now->home = now->home != NOWHERE ? now->home : stays ? (int)look->domain : 0;
        now->present |= (stays || is_state ? bit(look->domain) : 0) | (stays ? 0 : bit(0));
    }
}

static quote visit_task(model *run, const item *task, size_t index, bool commits)
{
    const planner *pass = run->pass;
    const lane *user = &pass->body->lanes[index];
    size_t budget = account_index(pass, domain_index(pass, user));
    visit look = {run,
                  user,
                  index,
                  domain_index(pass, user),
                  commits,
                  run->room[budget],
                  run->free_at[index],
                  false,
                  {.holds = true}};
    quote *offer = &look.offer;
    offer->compute = task->seconds ? task->seconds[index] : 0;
    offer->is_possible = isfinite(offer->compute) && !pass->shared->candidates[index].is_broken;
    /* A device with memory of its own is sent the sizes, and waited for. */
    offer->moving = look.domain && run->free_at[index] == 0 ? user->rates.link_seconds : 0;
    for (size_t i = 0; i < task->value->input_count; i++) {
        storage *data = item_of(task->value->inputs[i])->storage;
        look.start = fmax(look.start, data->now.ready);
        if (data->now.present & bit(look.domain)) {
            continue;
        }
        if (is_resident(data->value)) {
            visit_resident(&look, data);
        } else {
            fetch(&look, data, &offer->moving);
            data->now.present |= commits ? bit(look.domain) | bit(0) : 0;
        }
    }
    bool may_stream =
        look.domain && !look.needs_duplicate && pays_to_stream(pass, task, user, offer);
    offer->is_fault = lane_is_full(pass, index) || !(offer->holds || may_stream);
    offer->end = look.start + offer->compute;
    run->room[budget] = commits ? look.room : run->room[budget];
    return *offer;
}

quote model_quote(model *run, const item *task, size_t index)
{
    return visit_task(run, task, index, false);
}

void model_commit(model *run, item *task, size_t index)
{
    quote offer = visit_task(run, task, index, true);
    double compute = offer.is_possible ? offer.compute : 0;
    run->compute[index] += compute;
    run->moving[index] += offer.moving + offer.streaming;
    run->total += offer.moving + (options_of(run->pass)->overlap ? fmax(compute, offer.streaming)
                                                                 : compute + offer.streaming);
    run->free_at[index] = offer.is_possible ? offer.end : run->end;
    run->end = fmax(run->end, run->free_at[index]);
    run->bytes += offer.bytes;
    run->faults += offer.is_fault;
    task->choice = (int)index;
    task->streams = offer.streaming > 0;
    task->storage->now.present = bit(domain_index(run->pass, &run->pass->body->lanes[index]));
    task->storage->now.ready = run->free_at[index];
}

void model_finish(model *run)
{
    const planner *pass = run->pass;
    for (size_t i = 0; i < pass->results.count; i++) {
        const storage *data = pass->results.items[i];
        size_t home =
            data->value->op == OP_STATE && data->now.home != NOWHERE ? (size_t)data->now.home : 0;
        if (data->now.present && !(data->now.present & bit(home))) {
            double seconds = move_seconds(pass, data->now.present, home, value_bytes(data->value));
            run->total += seconds;
            run->end = fmax(run->end, data->now.ready + seconds);
            run->bytes += value_bytes(data->value);
        }
    }
}
