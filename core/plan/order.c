/* Interleaves the devices' groups, each device's in their own order, so that splits are few and
 * asynchronous devices get their work first. Then marks where each split starts. */
#include "core/plan/planner.h"

/* Work that is worth a split of its own, so that another device can be busy meanwhile. */
#define WORTHWHILE_SECONDS 50e-6

static emitted_group *group_at(const planner *pass, size_t time)
{
    return pass->emitted.items[time];
}

static size_t lane_index(const planner *pass, const emitted_group *next)
{
    return (size_t)(next->lane - pass->body->lanes);
}

static gantry_status depend(planner *pass, emitted_group *next, const gantry_operand *operand,
                            bool writes)
{
    storage *data = item_of(((const operand_record *)operand)->root)->storage;
    emitted_group *writer = data->writer;
    if (writer && writer != next) {
        TRY(list_append(&next->sources, &pass->graph->memory, writer));
        writer->exports |= writer->lane != next->lane;
        data->is_exported |=
            writer->lane->domain != next->lane->domain &&
            transport_between(writer->lane, next->lane) == GANTRY_TRANSPORT_STAGING;
    }
    uint64_t own = bit(lane_index(pass, next));
    if (writes) {
        next->follows_all |= (data->reading_lanes & ~own) != 0;
        data->writer = next;
        data->is_exported = false;
    }
    data->reading_lanes = writes ? 0 : data->reading_lanes | own;
    return GANTRY_OK;
}

static gantry_status find_sources(planner *pass, emitted_group *next)
{
    for (int i = 0; i < next->abi.node_count; i++) {
        const gantry_node *node = next->abi.nodes[i];
        for (int input = 0; input < node->input_count; input++) {
            TRY(depend(pass, next, node->inputs[input], false));
        }
        TRY(depend(pass, next, node->output, true));
    }
    return GANTRY_OK;
}

/* `heads` has the position of each lane's next group. */
static bool is_ready(const planner *pass, const size_t *heads, size_t index)
{
    if (heads[index] == pass->emitted.count) {
        return false;
    }
    const emitted_group *next = group_at(pass, heads[index]);
    bool ready = true;
    for (size_t i = 0; i < next->sources.count; i++) {
        ready &= ((const emitted_group *)next->sources.items[i])->is_ordered;
    }
    for (size_t other = 0; other < pass->body->lane_count && next->follows_all; other++) {
        ready &= heads[other] >= heads[index];
    }
    return ready;
}

static size_t next_on_lane(const planner *pass, size_t index, size_t position)
{
    while (position < pass->emitted.count && lane_index(pass, group_at(pass, position)) != index) {
        position++;
    }
    return position;
}

/* An asynchronous lane if splits run in parallel; else the current one; else the oldest work. */
static size_t choose_lane(const planner *pass, const size_t *heads, size_t current)
{
    size_t best = current;
    int best_merit = -1;
    for (size_t index = 0; index < pass->body->lane_count; index++) {
        bool starts_early =
            options_of(pass)->parallel && device_is_asynchronous(pass->body->lanes[index].device);
        int merit = 2 * starts_early + (index == current);
        if (is_ready(pass, heads, index) &&
            (merit > best_merit || (merit == best_merit && heads[index] < heads[best]))) {
            best = index;
            best_merit = merit;
        }
    }
    return best;
}

static gantry_status interleave(planner *pass)
{
    size_t heads[MOST_LANES] = {0};
    for (size_t index = 0; index < pass->body->lane_count; index++) {
        heads[index] = next_on_lane(pass, index, 0);
    }
    list ordered = {0};
    for (size_t current = lane_index(pass, group_at(pass, 0));
         ordered.count < pass->emitted.count;) {
        current = choose_lane(pass, heads, current);
        emitted_group *next = group_at(pass, heads[current]);
        next->is_ordered = true;
        TRY(list_append(&ordered, &pass->graph->memory, next));
        heads[current] = next_on_lane(pass, current, heads[current] + 1);
    }
    pass->emitted = ordered;
    return GANTRY_OK;
}

const resident *streamed_resident(const planner *pass, const lane *reader,
                                  const operand_record *input)
{
    lodging wanted = {input->root, reader->device->pool, input->abi.layout != NULL, NULL, NULL};
    if (!input->abi.constant || !wanted.pool->owner || resident_find(scheduler_of(pass), &wanted)) {
        return NULL;
    }
    wanted.pool = pass->body->domains[0].pool;
    return resident_find(scheduler_of(pass), &wanted);
}

static bool streams(const planner *pass, const emitted_group *next)
{
    bool found = false;
    for (int i = 0; i < next->abi.node_count; i++) {
        const gantry_node *node = next->abi.nodes[i];
        for (int input = 0; input < node->input_count && next->members[i]->streams; input++) {
            found = found || streamed_resident(pass, next->lane,
                                               (const operand_record *)node->inputs[input]);
        }
    }
    return found;
}

/* Within a stretch on one lane: before a group that needs newer results from another device than
 * those before it did, and after one whose results another device waits for. */
static void cut_for_parallelism(const planner *pass, size_t start, size_t end)
{
    double remaining = 0;
    for (size_t time = start; time < end; time++) {
        remaining += group_at(pass, time)->seconds;
    }
    double so_far = 0;
    size_t imported = 0; /* one past the time of the newest result that came in */
    for (size_t time = start; time < end; time++) {
        emitted_group *next = group_at(pass, time);
        for (size_t i = 0; i < next->sources.count; i++) {
            const emitted_group *source = next->sources.items[i];
            if (source->lane != next->lane && source->time >= imported &&
                device_is_asynchronous(source->lane->device)) {
                imported = source->time + 1;
                next->starts_split |= so_far > WORTHWHILE_SECONDS;
            }
        }
        next->starts_split |= time > start && group_at(pass, time - 1)->exports &&
                              remaining > WORTHWHILE_SECONDS &&
                              device_is_asynchronous(next->lane->device);
        so_far = (next->starts_split ? 0 : so_far) + next->seconds;
        remaining -= next->seconds;
    }
}

gantry_status order(planner *pass)
{
    const gantry_scheduler_options *options = options_of(pass);
    size_t count = pass->emitted.count;
    for (size_t i = 0; i < count; i++) {
        TRY(find_sources(pass, group_at(pass, i)));
    }
    TRY(count && pass->body->lane_count > 1 && options->level >= GANTRY_LEVEL_BASIC
            ? interleave(pass)
            : GANTRY_OK);
    for (size_t time = 0, start = 0; time < count; time++) {
        emitted_group *next = group_at(pass, time);
        next->time = time;
        /* Streamed weights take memory only while their split, or the one before it, runs. */
        next->starts_split =
            time == start || options->level == GANTRY_LEVEL_NONE || streams(pass, next);
        if (time + 1 == count || group_at(pass, time + 1)->lane != next->lane) {
            if (options->parallel) {
                cut_for_parallelism(pass, start, time + 1);
            }
            start = time + 1;
        }
    }
    return GANTRY_OK;
}
