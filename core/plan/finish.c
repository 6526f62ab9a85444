/* Completes a variant once offsets are known: its operands, its scratch, and its estimated run. */
#include "core/plan/planner.h"

#include <math.h>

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
    device *target = next->lane->device;
    uint64_t bytes = 0;
    gantry_status status = GANTRY_OK;
    if (target->plugin->table.measure) {
        trace_step(&target->plugin->runtime->log, "measure %s on %s", next->name, target->name);
        device_lock(target);
        status = device_result(target,
                               target->plugin->table.measure(target->context, next->split, &bytes));
        device_unlock(target);
    }
    uint64_t *scratch = &next->lane->domain->working_bytes[SCRATCH_BUFFER];
    *scratch = larger(*scratch, smaller(bytes, TOO_MANY_BYTES));
    return status;
}

/* Plays the steps as the executor issues them. */
static void estimate_run(const planner *pass)
{
    gantry_plan_info *info = &pass->variant->info;
    double free_at[MOST_LANES][2] = {{0}};
    const step *latest_split[MOST_LANES] = {NULL};
    double host = 0;
    for (size_t i = 0; i < pass->variant->steps.count; i++) {
        step *next = pass->variant->steps.items[i];
        size_t own = (size_t)(next->lane - pass->body->lanes);
        for (size_t j = 0; j < next->waits.count; j++) {
            host = fmax(host, ((const step *)next->waits.items[j])->end);
        }
        for (size_t other = 0; other < pass->body->lane_count && !options_of(pass)->parallel;
             other++) {
            host = other == own ? host : fmax(host, fmax(free_at[other][0], free_at[other][1]));
        }
        double start =
            fmax(fmax(host, free_at[own][next->queue]), next->after ? next->after->end : 0);
        next->end = free_at[own][next->queue] = start + next->seconds;
        host = device_is_asynchronous(next->lane->device) && !next->transfer.is_staged ? host
                                                                                       : next->end;
        info->estimated_seconds = fmax(info->estimated_seconds, next->end);
        for (size_t other = 0; other < pass->body->lane_count && next->split; other++) {
            const step *beside = other == own ? NULL : latest_split[other];
            if (beside && beside->end > start && beside->end - beside->seconds < next->end) {
                beside->split_info->parallel = next->split_info->parallel = true;
            }
        }
        info->pipeline_depth += next->split && !latest_split[own];
        latest_split[own] = next->split ? next : latest_split[own];
    }
    if (options_of(pass)->strategy != GANTRY_STRATEGY_THROUGHPUT || pass->body->states.count ||
        !info->pipeline_depth) {
        info->pipeline_depth = 1;
    }
}

gantry_status finish(planner *pass)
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
    estimate_run(pass);
    return GANTRY_OK;
}
