/* Makes a variant's steps: for each split its transfers, the weights of the next one, the split
 * itself, and the copies of those results that leave its device. */
#include "core/plan/traffic.h"

#include <stdlib.h>

typedef struct splitter {
    traffic traffic;
    list nodes;
    step *prefetch; /* the last copy of the coming split's weights, if they were sent ahead */
} splitter;

static emitted_group *group_at(const splitter *state, size_t time)
{
    return state->traffic.pass->emitted.items[time];
}

static size_t split_end(const splitter *state, size_t start)
{
    size_t end = start + 1;
    while (end < state->traffic.pass->emitted.count && !group_at(state, end)->starts_split) {
        end++;
    }
    return end;
}

/* Only a split's first group streams. */
static gantry_status stream_weights(splitter *state, const emitted_group *next, gantry_queue queue,
                                    step **last)
{
    for (int i = 0; i < next->abi.node_count; i++) {
        const gantry_node *node = next->abi.nodes[i];
        for (int input = 0; input < node->input_count && next->members[i]->streams; input++) {
            operand_record *operand = (operand_record *)node->inputs[input];
            const resident *source = streamed_resident(state->traffic.pass, next->lane, operand);
            if (source && !operand->location) {
                TRY(traffic_stream(&state->traffic, next->lane, source, operand, next->time, queue,
                                   last));
            }
        }
    }
    return GANTRY_OK;
}

static gantry_status locate_operands(splitter *state, step *user, const gantry_group *next)
{
    for (int i = 0; i < next->node_count; i++) {
        const gantry_node *node = next->nodes[i];
        for (int index = 0; index < node->input_count; index++) {
            operand_record *input = (operand_record *)node->inputs[index];
            if (input->abi.producer != GANTRY_OUTSIDE) {
                const operand_record *source =
                    (const void *)next->nodes[input->abi.producer]->output;
                input->abi.buffer = source->abi.buffer;
                input->location = source->location;
            } else if (!input->location) {
                TRY(traffic_read(&state->traffic, user, input));
            }
        }
        if (node->output->buffer != GANTRY_NO_BUFFER) {
            TRY(traffic_write(&state->traffic, user, (operand_record *)node->output));
        }
    }
    return GANTRY_OK;
}

static gantry_status describe_nodes(splitter *state, const emitted_group *next)
{
    arena *memory = &state->traffic.pass->body->memory;
    for (int i = 0; i < next->abi.node_count; i++) {
        const gantry_node *node = next->abi.nodes[i];
        gantry_node_info info = {sizeof info, node->name, op_of((int)node->op)->info.name,
                                 next->members[i]->reason, next->split};
        TRY(list_append(&state->nodes, memory, arena_copy(memory, &info, sizeof info)));
    }
    return GANTRY_OK;
}

static int compare_indices(const void *left, const void *right)
{
    return (*(const size_t *)left > *(const size_t *)right) -
           (*(const size_t *)left < *(const size_t *)right);
}

static gantry_status list_dependencies(splitter *state, size_t start, size_t end,
                                       gantry_split_info *info)
{
    size_t count = 0;
    for (size_t time = start; time < end; time++) {
        count += group_at(state, time)->sources.count;
    }
    size_t *splits = ARENA_NEW(&state->traffic.pass->body->memory, size_t, count);
    if (!splits) {
        return OUT_OF_MEMORY();
    }
    count = 0;
    for (size_t time = start; time < end; time++) {
        const list *sources = &group_at(state, time)->sources;
        for (size_t i = 0; i < sources->count; i++) {
            const emitted_group *source = sources->items[i];
            splits[count] = source->split;
            count += source->time < start;
        }
    }
    qsort(splits, count, sizeof *splits, compare_indices);
    for (size_t i = 0; i < count; i++) {
        if (!i || splits[i] != splits[info->dependency_count - 1]) {
            splits[info->dependency_count++] = splits[i];
        }
    }
    info->dependencies = splits;
    return GANTRY_OK;
}

static step *new_split(const splitter *state, size_t start, size_t end)
{
    arena *memory = &state->traffic.pass->body->memory;
    const emitted_group *first = group_at(state, start);
    gantry_split abi = {.struct_size = sizeof abi,
                        .group_count = end - start,
                        .groups = arena_copy(memory, state->traffic.pass->emitted.items + start,
                                             (end - start) * sizeof(void *)),
                        .parameter_buffer = HEAD_BUFFER,
                        .scratch_buffer = SCRATCH_BUFFER};
    gantry_split_info info = {.struct_size = sizeof info,
                              .device = first->lane->device->name,
                              .reason = first->members[first->abi.prologue_count]->reason,
                              .group_count = end - start};
    step added = {.lane = first->lane,
                  .after = state->prefetch,
                  .name = arena_format(memory, "split %zu", state->traffic.splits.count),
                  .split = arena_copy(memory, &abi, sizeof abi),
                  .split_info = arena_copy(memory, &info, sizeof info)};
    return abi.groups && added.name && added.split && added.split_info
               ? arena_copy(memory, &added, sizeof added)
               : NULL;
}

/* Sends off the final contents that are needed elsewhere, so that nobody waits behind later work
 * for them, and their memory is free. */
static gantry_status export_results(splitter *state, size_t start, size_t end)
{
    for (size_t time = start; time < end; time++) {
        const emitted_group *next = group_at(state, time);
        for (int i = 0; i < next->abi.node_count; i++) {
            storage *data = item_of(next->members[i]->value)->storage;
            bool is_away =
                data->port || (data->state && data->state->pool != next->lane->device->pool);
            if (data->writer == next && (data->is_exported || is_away)) {
                TRY(traffic_bring(&state->traffic, data, 0));
            }
        }
    }
    return GANTRY_OK;
}

static gantry_status add_split(splitter *state, size_t start, size_t end)
{
    traffic *flow = &state->traffic;
    const gantry_scheduler_options *options = options_of(flow->pass);
    step *added = new_split(state, start, end);
    if (!added) {
        return OUT_OF_MEMORY();
    }
    gantry_split_info *info = added->split_info;
    flow->start = start;
    TRY(traffic_send_head(flow, added->lane));
    TRY(stream_weights(state, group_at(state, start), GANTRY_QUEUE_COMPUTE, &state->prefetch));
    for (flow->time = start; flow->time < end; flow->time++) {
        emitted_group *next = group_at(state, flow->time);
        next->split = flow->splits.count;
        TRY(locate_operands(state, added, &next->abi));
        TRY(describe_nodes(state, next));
        info->node_count += (size_t)next->abi.node_count;
        added->seconds = info->estimated_seconds += next->seconds;
    }
    state->prefetch = NULL;
    if (options->overlap && options->level >= GANTRY_LEVEL_STANDARD &&
        end < flow->pass->emitted.count && group_at(state, end)->lane == added->lane &&
        device_is_asynchronous(added->lane->device)) {
        TRY(stream_weights(state, group_at(state, end), GANTRY_QUEUE_COPY, &state->prefetch));
    }
    TRY(list_dependencies(state, start, end, info));
    TRY(list_append(&flow->splits, &flow->pass->body->memory, info));
    TRY(traffic_add_step(flow, added));
    flow->start = flow->time = end - 1;
    return export_results(state, start, end);
}

/* Outputs end on the host, and state at its home. */
static gantry_status bring_results_home(traffic *flow)
{
    planner *pass = flow->pass;
    plan_body *body = pass->body;
    flow->start = flow->time = pass->emitted.count;
    for (size_t i = 0; i < pass->results.count; i++) {
        storage *data = pass->results.items[i];
        TRY(traffic_bring(flow, data, data->state ? pool_index(body, data->state->pool) : 0));
        if (data->state && pass->variant == body->variants.items[0]) {
            TRY(list_append(&body->written_states, &body->memory, data->state));
        }
    }
    traffic_end(flow);
    return GANTRY_OK;
}

gantry_status split(planner *pass)
{
    splitter state = {.traffic.pass = pass};
    pass->leases = ARENA_NEW(&pass->graph->memory, list, pass->body->domain_count);
    if (!pass->leases) {
        return OUT_OF_MEMORY();
    }
    for (size_t start = 0, end; start < pass->emitted.count; start = end) {
        end = split_end(&state, start);
        TRY(add_split(&state, start, end));
    }
    TRY(bring_results_home(&state.traffic));
    gantry_plan_info *info = &pass->variant->info;
    info->struct_size = sizeof *info;
    info->split_count = state.traffic.splits.count;
    info->splits = (const gantry_split_info *const *)state.traffic.splits.items;
    info->transfer_count = state.traffic.transfers.count;
    info->transfers = (const gantry_transfer_info *const *)state.traffic.transfers.items;
    info->node_count = state.nodes.count;
    info->nodes = (const gantry_node_info *const *)state.nodes.items;
    return GANTRY_OK;
}
