/* Cuts the groups into one split for each stretch on a device, and brings each split its inputs.
 * A value crosses to a domain once, and goes from device to device through the host. */
#include "core/graph/dtype.h"
#include "core/plan/planner.h"

typedef struct splitter {
    planner *pass;
    size_t time;  /* the group being looked at */
    size_t start; /* the first group of its split, before which transfers happen */
    list splits;
    list transfers;
    bool *has_head; /* for each domain */
} splitter;

static size_t domain_index(const splitter *state, const pool *memory)
{
    return (size_t)(domain_of(state->pass->body, memory) - state->pass->body->domains);
}

static location *keep_location(const splitter *state, location value)
{
    return arena_copy(&state->pass->body->memory, &value, sizeof value);
}

static location resident_location(const resident *source)
{
    return (location){source->block->table_index, source->offset};
}

/* Where a value lies whatever the arenas' layout; false if it belongs in an arena there. */
static bool fixed_location(const splitter *state, const storage *data, size_t index,
                           location *found)
{
    const gantry_value *value = data->value;
    if (value->op == OP_SIZE) {
        *found = (location){HEAD_BUFFER, (uint64_t)value->arguments[0] * sizeof(int64_t)};
    } else if (data->port && (index == 0 || data->port->home.buffer == HEAD_BUFFER)) {
        *found = data->port->home;
    } else if (data->state && index == domain_index(state, data->state->pool)) {
        *found = resident_location(data->state);
    } else {
        return false;
    }
    return true;
}

/* Makes sure that the value has memory in a domain at `time`. */
static gantry_status occupy(splitter *state, storage *data, size_t index, size_t time)
{
    planner *pass = state->pass;
    lease *held = &data->leases[index];
    if (!held->location) {
        location where = {ARENA_BUFFER, 0};
        bool is_fixed = fixed_location(state, data, index, &where);
        held->location = keep_location(state, where);
        if (!held->location) {
            return OUT_OF_MEMORY();
        }
        held->first = time;
        held->bytes = (uint64_t)view_elements(&pass->graph->sizes, &data->value->view) *
                      dtype_bytes(data->value->dtype);
        held->order = pass->leases[index].count;
        TRY(is_fixed || !held->bytes
                ? GANTRY_OK
                : list_append(&pass->leases[index], &pass->graph->memory, held));
    }
    held->last = larger(held->last, time);
    return GANTRY_OK;
}

static gantry_status add_transfer(splitter *state, size_t index, const transfer *copy,
                                  const char *name)
{
    planner *pass = state->pass;
    arena *memory = &pass->body->memory;
    domain *remote = &pass->body->domains[index];
    step added = {.device = remote->pool->owner, .domain = remote, .transfer = *copy};
    bool outward = copy->direction == GANTRY_TO_DEVICE;
    gantry_transfer_info info = {
        sizeof info,
        outward ? "host" : remote->pool->name,
        outward ? remote->pool->name : "host",
        name,
        (uint64_t)view_elements(&pass->graph->sizes, &copy->shape) * copy->element_bytes,
        state->splits.count,
    };
    TRY(list_append(&state->transfers, memory, arena_copy(memory, &info, sizeof info)));
    return list_append(&pass->variant->steps, memory, arena_copy(memory, &added, sizeof added));
}

static gantry_status move(splitter *state, storage *data, size_t index, gantry_direction direction)
{
    const gantry_value *value = data->value;
    TRY(occupy(state, data, 0, state->start));
    TRY(occupy(state, data, index, state->start));
    data->leases[0].is_current = data->leases[index].is_current = true;
    transfer copy = {direction, data->leases[0].location, data->leases[index].location, value->view,
                     dtype_bytes(value->dtype)};
    const char *name = data->port ? data->port->name : value->name;
    return add_transfer(state, index, &copy, name ? name : op_of(value->op)->info.name);
}

/* The domain that has the newest contents, preferably `wanted`, and then the host. */
static size_t current_domain(const splitter *state, storage *data, size_t wanted)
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
    size_t home = data->state ? domain_index(state, data->state->pool) : 0;
    data->leases[home].is_current = true;
    return home;
}

static gantry_status bring(splitter *state, storage *data, size_t index)
{
    size_t source = current_domain(state, data, index);
    if (source != index) {
        TRY(source ? move(state, data, source, GANTRY_TO_HOST) : GANTRY_OK);
        TRY(index ? move(state, data, index, GANTRY_TO_DEVICE) : GANTRY_OK);
    }
    return occupy(state, data, index, state->time);
}

static gantry_status locate_input(splitter *state, const gantry_group *owner, operand_record *input,
                                  size_t index)
{
    storage *data = item_of(input->root)->storage;
    if (input->abi.producer != GANTRY_OUTSIDE) {
        const operand_record *source = (const void *)owner->nodes[input->abi.producer]->output;
        input->abi.buffer = source->abi.buffer;
        input->location = source->location;
        return GANTRY_OK;
    }
    if (input->abi.constant) {
        const resident *source =
            resident_find(state->pass->shared->plan->scheduler, input->root,
                          state->pass->body->domains[index].pool, input->abi.layout != NULL);
        input->location = keep_location(state, resident_location(source));
        return input->location ? GANTRY_OK : OUT_OF_MEMORY();
    }
    if (data->port) {
        data->port->is_read = true;
    }
    TRY(bring(state, data, index));
    input->location = data->leases[index].location;
    return GANTRY_OK;
}

static gantry_status locate_operands(splitter *state, const gantry_group *next, size_t index)
{
    for (int i = 0; i < next->node_count; i++) {
        const gantry_node *node = next->nodes[i];
        for (int input = 0; input < node->input_count; input++) {
            TRY(locate_input(state, next, (operand_record *)node->inputs[input], index));
        }
        operand_record *output = (operand_record *)node->output;
        if (output->abi.buffer != GANTRY_NO_BUFFER) {
            storage *data = item_of(output->root)->storage;
            TRY(occupy(state, data, index, state->time));
            for (size_t other = 0; other < state->pass->body->domain_count; other++) {
                data->leases[other].is_current = other == index;
            }
            output->location = data->leases[index].location;
        }
    }
    return GANTRY_OK;
}

static gantry_status bring_head(splitter *state, size_t index)
{
    static const location start = {HEAD_BUFFER, 0};
    plan_body *body = state->pass->body;
    body->domains[index].is_used = true;
    if (index == 0 || state->has_head[index] || !body->head_bytes) {
        return GANTRY_OK;
    }
    state->has_head[index] = true;
    body->domains[index].working_bytes[HEAD_BUFFER] = body->head_bytes;
    view bytes = {.rank = 1, .shape = {(int64_t)body->head_bytes}, .strides = {1}};
    return add_transfer(state, index, &(transfer){GANTRY_TO_DEVICE, &start, &start, bytes, 1},
                        "sizes and small inputs");
}

static const char *explain(const planner *pass, const refusal *refused)
{
    static const char *const causes[] = {[REFUSED_OP] = "does not support",
                                         [REFUSED_ROOM] = "has no room for",
                                         [REFUSED_OPENING] = "failed to open for"};
    char text[VALUE_TEXT_BYTES];
    return refused->cause
               ? arena_format(&pass->body->memory, "%s %s %s giving %s", refused->device->name,
                              causes[refused->cause], op_of(refused->value->op)->info.name,
                              value_text(refused->value, text))
               : pass->shared->first_reason;
}

/* Makes a split of the groups from `start` up to `end`. */
static gantry_status add_split(splitter *state, size_t end)
{
    planner *pass = state->pass;
    arena *memory = &pass->body->memory;
    void **groups = pass->emitted.items + state->start;
    const item *leader = ((const emitted_group *)groups[0])->leader;
    size_t index = domain_index(state, leader->device->pool);
    gantry_split_info info = {.struct_size = sizeof info,
                              .device = leader->device->name,
                              .reason = explain(pass, &leader->refusal),
                              .group_count = end - state->start};
    TRY(bring_head(state, index));
    for (state->time = state->start; state->time < end; state->time++) {
        const emitted_group *next = pass->emitted.items[state->time];
        TRY(locate_operands(state, &next->abi, index));
        info.node_count += (size_t)next->abi.node_count;
        info.estimated_seconds += next->seconds;
    }
    gantry_split abi = {.struct_size = sizeof abi,
                        .group_count = info.group_count,
                        .groups = arena_copy(memory, groups, info.group_count * sizeof *groups),
                        .parameter_buffer = HEAD_BUFFER,
                        .scratch_buffer = SCRATCH_BUFFER};
    step added = {.device = leader->device,
                  .domain = &pass->body->domains[index],
                  .split = arena_copy(memory, &abi, sizeof abi)};
    if (!info.reason || !abi.groups || !added.split) {
        return OUT_OF_MEMORY();
    }
    pass->variant->info.estimated_seconds += info.estimated_seconds;
    TRY(list_append(&state->splits, memory, arena_copy(memory, &info, sizeof info)));
    return list_append(&pass->variant->steps, memory, arena_copy(memory, &added, sizeof added));
}

/* Outputs end on the host, and state at its home. */
static gantry_status bring_results_home(splitter *state)
{
    planner *pass = state->pass;
    plan_body *body = pass->body;
    for (size_t i = 0; i < pass->results.count; i++) {
        storage *data = pass->results.items[i];
        TRY(bring(state, data, data->state ? domain_index(state, data->state->pool) : 0));
        if (data->state && pass->variant == body->variants.items[0]) {
            TRY(list_append(&body->written_states, &body->memory, data->state));
        }
    }
    return GANTRY_OK;
}

static const device *device_at(const planner *pass, size_t time)
{
    return ((const emitted_group *)pass->emitted.items[time])->leader->device;
}

gantry_status split(planner *pass)
{
    size_t domains = pass->body->domain_count;
    splitter state = {.pass = pass, .has_head = ARENA_NEW(&pass->graph->memory, bool, domains)};
    pass->leases = ARENA_NEW(&pass->graph->memory, list, domains);
    if (!state.has_head || !pass->leases) {
        return OUT_OF_MEMORY();
    }
    for (size_t end = 1; end <= pass->emitted.count; end++) {
        if (end == pass->emitted.count || device_at(pass, end) != device_at(pass, state.start)) {
            TRY(add_split(&state, end));
            state.start = end;
        }
    }
    TRY(bring_results_home(&state));
    gantry_plan_info *info = &pass->variant->info;
    info->struct_size = sizeof *info;
    info->split_count = state.splits.count;
    info->splits = (const gantry_split_info *const *)state.splits.items;
    info->transfer_count = state.transfers.count;
    info->transfers = (const gantry_transfer_info *const *)state.transfers.items;
    return GANTRY_OK;
}

static void finish_operand(const gantry_operand *operand)
{
    operand_record *record = (operand_record *)operand;
    if (record->location) {
        record->abi.buffer = record->location->buffer;
        record->abi.offset += record->location->offset;
    }
}

static gantry_status measure_scratch(const step *next)
{
    device *target = next->device;
    uint64_t bytes = 0;
    gantry_status status = GANTRY_OK;
    if (target->plugin->table.measure) {
        device_lock(target);
        status = device_result(target,
                               target->plugin->table.measure(target->context, next->split, &bytes));
        device_unlock(target);
    }
    uint64_t *scratch = &next->domain->working_bytes[SCRATCH_BUFFER];
    *scratch = larger(*scratch, smaller(bytes, TOO_MANY_BYTES));
    return status;
}

gantry_status finish_splits(planner *pass)
{
    for (size_t time = 0; time < pass->emitted.count; time++) {
        const gantry_group *next = pass->emitted.items[time];
        for (int i = 0; i < next->node_count; i++) {
            for (int input = 0; input < next->nodes[i]->input_count; input++) {
                finish_operand(next->nodes[i]->inputs[input]);
            }
            finish_operand(next->nodes[i]->output);
        }
    }
    for (size_t i = 0; i < pass->variant->steps.count; i++) {
        const step *next = pass->variant->steps.items[i];
        TRY(next->split ? measure_scratch(next) : GANTRY_OK);
    }
    return GANTRY_OK;
}
