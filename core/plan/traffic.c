#include "core/plan/traffic.h"

#include "core/graph/dtype.h"

/* From this size on, the core stages memory that is not pinned, on all threads. */
enum { STAGED_BYTES = 4 << 20 };

enum { LARGEST_BRIDGE_BYTES = 64 << 20 };

static progress *progress_of(traffic *state, const lane *user)
{
    return &state->lanes[user - state->pass->body->lanes];
}

static location *keep_location(const traffic *state, location value)
{
    return arena_copy(&state->pass->body->memory, &value, sizeof value);
}

static location resident_location(const resident *source)
{
    return (location){source->block->table_index, source->offset};
}

gantry_status traffic_add_step(traffic *state, step *added)
{
    list *steps = &state->pass->variant->steps;
    if (!added) {
        return OUT_OF_MEMORY();
    }
    added->index = steps->count;
    if (added->queue == GANTRY_QUEUE_COMPUTE) {
        progress_of(state, added->lane)->latest = added;
    }
    return list_append(steps, &state->pass->body->memory, added);
}

/* Makes the host wait for `earlier` before it issues `user`; one queue keeps its own order. */
static gantry_status await(traffic *state, step *user, step *earlier)
{
    progress *known = earlier ? progress_of(state, earlier->lane) : NULL;
    if (!known || earlier->lane == user->lane) {
        return GANTRY_OK;
    }
    if (known->awaited && known->awaited->index >= earlier->index) {
        /* That wait may be the coming split's, whose transfers are issued before it. */
        return user->split ? GANTRY_OK
                           : list_append(&user->waits, &state->pass->body->memory, earlier);
    }
    known->awaited = earlier;
    for (void **upload; known->uploads_done < known->uploads.count; known->uploads_done += 2) {
        upload = &known->uploads.items[known->uploads_done];
        if (((const step *)upload[0])->index > earlier->index) {
            break;
        }
        lease *source = upload[1];
        source->last = larger(source->last, state->start);
    }
    return list_append(&user->waits, &state->pass->body->memory, earlier);
}

void traffic_end(traffic *state)
{
    for (const progress *known = state->lanes; known < state->lanes + state->pass->body->lane_count;
         known++) {
        for (size_t i = known->uploads_done; i < known->uploads.count; i += 2) {
            ((lease *)known->uploads.items[i + 1])->last = SIZE_MAX;
        }
    }
}

/* Before `user` touches the host's copy of a value. */
static gantry_status await_host_copy(traffic *state, step *user, storage *data, bool writes)
{
    TRY(await(state, user, data->download));
    for (size_t i = 0; writes && i < state->pass->body->lane_count; i++) {
        TRY(data->uploading_lanes & bit(i) ? await(state, user, state->lanes[i].latest)
                                           : GANTRY_OK);
    }
    return GANTRY_OK;
}

static gantry_status start_lease(traffic *state, lease *held, size_t index, uint64_t bytes,
                                 size_t time)
{
    planner *pass = state->pass;
    *held = (lease){.location = keep_location(state, (location){ARENA_BUFFER, 0}),
                    .is_current = held->is_current,
                    .bytes = bytes,
                    .first = time,
                    .order = pass->leases[index].count};
    if (!held->location) {
        return OUT_OF_MEMORY();
    }
    return bytes ? list_append(&pass->leases[index], &pass->graph->memory, held) : GANTRY_OK;
}

/* Where a value lies whatever the arenas' layout; false if it belongs in an arena there. */
static bool fixed_location(const traffic *state, const storage *data, size_t index, location *found)
{
    const gantry_value *value = data->value;
    if (value->op == OP_SIZE) {
        *found = (location){HEAD_BUFFER, (uint64_t)value->arguments[0] * sizeof(int64_t)};
    } else if (data->port && (index == 0 || data->port->home.buffer == HEAD_BUFFER)) {
        *found = data->port->home;
    } else if (data->state && index == pool_index(state->pass->body, data->state->pool)) {
        *found = resident_location(data->state);
    } else {
        return false;
    }
    return true;
}

/* Makes sure that the value has memory in a domain at `time`. */
static gantry_status occupy(traffic *state, storage *data, size_t index, size_t time)
{
    lease *held = &data->leases[index];
    if (!held->location) {
        location where = {ARENA_BUFFER, 0};
        uint64_t bytes = (uint64_t)view_elements(&state->pass->graph->sizes, &data->value->view) *
                         dtype_bytes(data->value->dtype);
        TRY(start_lease(state, held, index, fixed_location(state, data, index, &where) ? 0 : bytes,
                        time));
        *held->location = where;
    }
    held->last = larger(held->last, time);
    return GANTRY_OK;
}

static uint64_t bytes_of(const traffic *state, const transfer *copy)
{
    return (uint64_t)view_elements(&state->pass->graph->sizes, &copy->shape) * copy->element_bytes;
}

static gantry_status report_transfer(traffic *state, step *added, const char *from, const char *to,
                                     double seconds)
{
    arena *memory = &state->pass->body->memory;
    gantry_transfer_info info = {
        sizeof info,         from,   to, added->name, bytes_of(state, &added->transfer),
        state->splits.count, seconds};
    added->transfer.is_counted = true;
    added->lane->domain->is_used = true;
    state->pass->variant->info.bytes_moved += info.bytes;
    TRY(list_append(&state->transfers, memory, arena_copy(memory, &info, sizeof info)));
    return traffic_add_step(state, added);
}

/* `added` has its lane, name, queue and transfer, to or from the host. */
static gantry_status add_transfer(traffic *state, step *added, bool is_pinned)
{
    transfer *copy = &added->transfer;
    lane *remote = added->lane;
    bool outward = copy->direction == GANTRY_TO_DEVICE;
    uint64_t bytes = bytes_of(state, copy);
    added->seconds = link_seconds(remote, (double)bytes);
    copy->is_staged = !is_pinned && bytes >= STAGED_BYTES;
    remote->staged_bytes = larger(remote->staged_bytes, copy->is_staged ? bytes : 0);
    return report_transfer(state, added, outward ? "host" : remote->device->name,
                           outward ? remote->device->name : "host", added->seconds);
}

static const char *name_of(const storage *data)
{
    const char *name = data->port ? data->port->name : data->value->name;
    return name ? name : op_of(data->value->op)->info.name;
}

static transfer copy_of(const storage *data, gantry_direction direction, const location *host,
                        const location *remote)
{
    return (transfer){direction, host, remote, data->value->view,
                      .element_bytes = dtype_bytes(data->value->dtype)};
}

static step *new_transfer(const traffic *state, lane *remote, const char *name, transfer copy)
{
    step added = {.lane = remote, .name = name, .transfer = copy};
    return copy.host && copy.remote ? arena_copy(&state->pass->body->memory, &added, sizeof added)
                                    : NULL;
}

static gantry_status move(traffic *state, storage *data, size_t index, gantry_direction direction)
{
    TRY(occupy(state, data, 0, state->start));
    TRY(occupy(state, data, index, state->start));
    lease *host = &data->leases[0];
    host->is_current = data->leases[index].is_current = true;
    lane *remote = lane_of_domain(state->pass, index);
    step *added =
        new_transfer(state, remote, name_of(data),
                     copy_of(data, direction, host->location, data->leases[index].location));
    if (!added) {
        return OUT_OF_MEMORY();
    }
    TRY(await_host_copy(state, added, data, direction == GANTRY_TO_HOST));
    if (direction == GANTRY_TO_HOST) {
        data->download = added;
    } else {
        list *uploads = &progress_of(state, remote)->uploads;
        data->uploading_lanes |= bit((size_t)(remote - state->pass->body->lanes));
        TRY(list_append(uploads, &state->pass->graph->memory, added));
        TRY(list_append(uploads, &state->pass->graph->memory, host));
    }
    /* A port may be bound to any memory. */
    bool is_at_home = data->state && !data->state->pool->owner;
    return add_transfer(state, added,
                        is_at_home ? data->state->block->pinner != NULL : !data->port);
}

static gantry_status find_crossing(traffic *state, lane *from, lane *to, crossing **found)
{
    plan_body *body = state->pass->body;
    for (size_t i = 0; i < body->crossings.count; i++) {
        *found = body->crossings.items[i];
        if ((*found)->lanes[0] == from && (*found)->lanes[1] == to) {
            return GANTRY_OK;
        }
    }
    crossing *way = *found =
        arena_copy(&body->memory, &(crossing){{from, to}, .transport = transport_between(from, to)},
                   sizeof *way);
    if (!way) {
        return OUT_OF_MEMORY();
    }
    for (int end = 0; end < 2; end++) {
        list *table = &way->lanes[end]->domain->sources;
        way->buffers[end] = (uint32_t)table->count;
        TRY(list_append(table, &body->memory, &way->bridge.ends[end].handle));
    }
    return list_append(&body->crossings, &body->memory, way);
}

/* The sender copies into the bridge, and the receiver out of it. Leaves the value where it is if
 * there is no direct transport, or the bridge would grow too large. */
static gantry_status cross(traffic *state, storage *data, size_t source, size_t index)
{
    lane *from = lane_of_domain(state->pass, source);
    lane *to = lane_of_domain(state->pass, index);
    transfer copy = copy_of(data, GANTRY_WITHIN_DEVICE, NULL, NULL);
    uint64_t bytes = round_up(bytes_of(state, &copy), GANTRY_ALIGNMENT);
    uint64_t most = smaller(LARGEST_BRIDGE_BYTES, from->device->pool->largest_allocation);
    if (bytes > most || !from->is_used || !to->is_used ||
        transport_between(from, to) == GANTRY_TRANSPORT_STAGING) {
        return GANTRY_OK;
    }
    crossing *way;
    TRY(find_crossing(state, from, to, &way));
    way->used = way->variant == state->pass->variant ? way->used : 0;
    way->variant = state->pass->variant;
    if (way->used + bytes > most) {
        return GANTRY_OK;
    }
    TRY(occupy(state, data, source, state->start));
    TRY(occupy(state, data, index, state->start));
    data->leases[index].is_current = true;
    copy.host = data->leases[source].location;
    copy.remote = keep_location(state, (location){way->buffers[0], way->used});
    step *sent = new_transfer(state, from, name_of(data), copy);
    copy.host = keep_location(state, (location){way->buffers[1], way->used});
    copy.remote = data->leases[index].location;
    step *received = new_transfer(state, to, name_of(data), copy);
    if (!sent || !received) {
        return OUT_OF_MEMORY();
    }
    way->used += bytes;
    from->domain->bridge_bytes += way->used - smaller(way->used, way->bytes);
    way->bytes = larger(way->bytes, way->used);
    sent->seconds = from->rates.link_seconds + 2 * (double)bytes / from->rates.bytes_per_second;
    received->seconds =
        way->transport == GANTRY_TRANSPORT_PEER ? link_seconds(to, (double)bytes) : sent->seconds;
    TRY(traffic_add_step(state, sent));
    TRY(await(state, received, sent));
    return report_transfer(state, received, from->device->name, to->device->name,
                           sent->seconds + received->seconds);
}

static gantry_status send_bytes(traffic *state, lane *target, const char *name,
                                const location *ends[2], uint64_t bytes, step **added)
{
    view shape = {.rank = 1, .shape = {(int64_t)bytes}, .strides = {1}};
    *added =
        new_transfer(state, target, name,
                     (transfer){GANTRY_TO_DEVICE, ends[0], ends[1], shape, .element_bytes = 1});
    return *added ? GANTRY_OK : OUT_OF_MEMORY();
}

gantry_status traffic_send_head(traffic *state, lane *target)
{
    static const location start = {HEAD_BUFFER, 0};
    uint64_t bytes = state->pass->body->head_bytes;
    progress *known = progress_of(state, target);
    target->domain->is_used = true;
    if (!target->device->pool->owner || known->has_head || !bytes) {
        return GANTRY_OK;
    }
    known->has_head = true;

    step *added;
    TRY(send_bytes(state, target, "sizes and small inputs", (const location *[]){&start, &start},
                   bytes, &added));
    return add_transfer(state, added, true);
}

gantry_status traffic_stream(traffic *state, lane *target, const resident *source,
                             operand_record *input, size_t last, gantry_queue queue, step **added)
{
    lease *held = ARENA_NEW(&state->pass->graph->memory, lease, 1);
    if (!held) {
        return OUT_OF_MEMORY();
    }
    TRY(start_lease(state, held, domain_index(state->pass, target), source->bytes, state->start));
    held->last = last;
    input->location = held->location;
    const location *ends[] = {keep_location(state, resident_location(source)), held->location};
    TRY(send_bytes(state, target, input->root->name ? input->root->name : "constant", ends,
                   source->bytes, added));
    (*added)->queue = queue;
    /* The memory may have served the work that is queued so far. */
    (*added)->after = queue == GANTRY_QUEUE_COPY ? progress_of(state, target)->latest : NULL;
    return add_transfer(state, *added, source->block->pinner != NULL);
}

/* The domain that has the newest contents, preferably `wanted`, and then the host. */
static size_t current_domain(const traffic *state, storage *data, size_t wanted)
{
    const lease *leases = data->leases;
    for (size_t i = 0; i < state->pass->body->domain_count && !leases[wanted].is_current; i++) {
        if (leases[i].is_current) {
            return i;
        }
    }
    const gantry_value *value = data->value;
    bool is_everywhere = value->op == OP_SIZE ||
                         !view_elements(&value->graph->sizes, &value->view) ||
                         (data->port && data->port->home.buffer == HEAD_BUFFER);
    if (leases[wanted].is_current || is_everywhere) {
        return wanted;
    }
    size_t home = data->state ? pool_index(state->pass->body, data->state->pool) : 0;
    data->leases[home].is_current = true;
    return home;
}

gantry_status traffic_bring(traffic *state, storage *data, size_t index)
{
    size_t source = current_domain(state, data, index);
    if (source != index) {
        TRY(source && index ? cross(state, data, source, index) : GANTRY_OK);
        bool has_arrived = data->leases[index].is_current;
        TRY(source && !has_arrived ? move(state, data, source, GANTRY_TO_HOST) : GANTRY_OK);
        TRY(index && !has_arrived ? move(state, data, index, GANTRY_TO_DEVICE) : GANTRY_OK);
        /* Without optimization, each reader fetches its own. */
        data->leases[index].is_current =
            !index || options_of(state->pass)->level > GANTRY_LEVEL_NONE;
    }
    return occupy(state, data, index, state->time);
}

gantry_status traffic_read(traffic *state, step *user, operand_record *input)
{
    size_t index = domain_index(state->pass, user->lane);
    if (input->abi.constant) {
        lodging wanted = {input->root, user->lane->device->pool, input->abi.layout != NULL, NULL,
                          input->prepared};
        input->location = keep_location(
            state, resident_location(resident_find(scheduler_of(state->pass), &wanted)));
        return input->location ? GANTRY_OK : OUT_OF_MEMORY();
    }
    storage *data = item_of(input->root)->storage;
    if (data->port) {
        data->port->is_read = true;
    }
    TRY(traffic_bring(state, data, index));
    input->location = data->leases[index].location;
    return index ? GANTRY_OK : await_host_copy(state, user, data, false);
}

gantry_status traffic_write(traffic *state, step *user, operand_record *output)
{
    size_t index = domain_index(state->pass, user->lane);
    storage *data = item_of(output->root)->storage;
    TRY(occupy(state, data, index, state->time));
    for (size_t other = 0; other < state->pass->body->domain_count; other++) {
        data->leases[other].is_current = other == index;
    }
    output->location = data->leases[index].location;
    return index ? GANTRY_OK : await_host_copy(state, user, data, true);
}
