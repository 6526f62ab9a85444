/* Puts ops on devices, whole or decomposed: on trial for the survey, and then for good. */
#include "core/graph/dtype.h"
#include "core/graph/tensor.h"
#include "core/plan/planner.h"

#include <math.h>

/* `*refused` is set to an op that cannot run. A NULL lane means the first that can run it. */
static gantry_status place_item(planner *pass, lane *target, item *subject, bool is_trial,
                                const gantry_value **refused);

size_t pool_index(const plan_body *body, const pool *memory)
{
    size_t index = 0;
    while (body->domains[index].pool != memory) {
        index++;
    }
    return index;
}

static bool is_supported(const device *target, const item *subject)
{
    uint64_t dtypes = target->capabilities.dtypes ? target->capabilities.dtypes : UINT64_MAX;
    bool supported = true;
    for (size_t part = 0; supported && part < work_count(subject->value); part++) {
        work described;
        gantry_node node;
        operand_record records[MAX_NODE_INPUTS + 1];
        const gantry_operand *inputs[MAX_NODE_INPUTS];
        work_describe(subject, part, &described);
        work_to_node(&described, &node, records, inputs);
        for (int i = 0; i <= node.input_count; i++) {
            supported = supported && dtype_in(records[i].abi.dtype, dtypes);
        }
        supported = supported && target->plugin->table.supports(target->context, &node);
    }
    return supported;
}

static bool runs_whole(const planner *pass, const lane *target, item *subject)
{
    subject->reads_packed = target->device->reads_packed && packable_input(subject->value) >= 0;
    if (is_supported(target->device, subject)) {
        return true;
    }
    /* Dense weights are several times larger, so they are a last resort. */
    bool tries_dense =
        subject->reads_packed && target == &pass->body->lanes[pass->body->lane_count - 1];
    subject->reads_packed = false;
    return tries_dense && is_supported(target->device, subject);
}

/* The composite becomes its own last part, so that whatever reads it needs no change. */
static void absorb(planner *pass, item *composite)
{
    void **slot = &pass->items.items[pass->items.count - 1];
    const item *last = *slot;
    gantry_value *value = composite->value;
    value->op = last->value->op;
    value->input_count = last->value->input_count;
    value->inputs = last->value->inputs;
    value->attributes = last->value->attributes;
    value->arguments = last->value->arguments;
    composite->lane = last->lane;
    composite->reads_packed = last->reads_packed;
    *slot = composite;
}

static gantry_status place_parts(planner *pass, lane *target, item *composite, bool is_trial,
                                 const gantry_value **refused)
{
    gantry_graph *graph = pass->graph;
    const gantry_value *value = composite->value;
    gantry_value *result = op_of(value->op)->decompose(graph, value);
    if (result && (is_view(result) || result->dtype != value->dtype ||
                   result->index + 1 != graph->values.count)) {
        op_copy(graph, result, value->dtype);
    }
    list parts = {0};
    TRY(admit(pass, NULL, &parts));
    size_t placed_before = pass->items.count;
    *refused = NULL;
    for (size_t i = 0; i < parts.count && !*refused; i++) {
        item *part = parts.items[i];
        part->value->name = value->name;
        part->reason = composite->reason;
        part->streams = composite->streams;
        TRY(place_item(pass, target, part, false, refused));
    }
    if (*refused) {
        pass->items.count = placed_before;
    } else if (!is_trial) {
        absorb(pass, composite);
    }
    return GANTRY_OK;
}

static gantry_status place_item(planner *pass, lane *target, item *subject, bool is_trial,
                                const gantry_value **refused)
{
    *refused = subject->value;
    if (target && runs_whole(pass, target, subject)) {
        *refused = NULL;
        subject->lane = target;
        return list_append(&pass->items, &pass->graph->memory, subject);
    }
    for (size_t i = 0; !target && *refused && i < pass->body->lane_count; i++) {
        if (!pass->shared->candidates[i].is_broken) {
            TRY(place_item(pass, &pass->body->lanes[i], subject, false, refused));
        }
    }
    /* Where no one device runs all of a composite, together they may. */
    return *refused && op_of(subject->value->op)->decompose
               ? place_parts(pass, target, subject, is_trial, refused)
               : GANTRY_OK;
}

static gantry_status survey_task(planner *pass, item *task)
{
    task->seconds = ARENA_NEW(&pass->graph->memory, double, pass->body->lane_count);
    if (!task->seconds) {
        return OUT_OF_MEMORY();
    }
    for (size_t i = 0; i < pass->body->lane_count; i++) {
        lane *target = &pass->body->lanes[i];
        const gantry_value *refused;
        TRY(place_item(pass, target, task, true, &refused));
        task->refused = i ? task->refused : refused;
        task->seconds[i] = refused ? INFINITY : 0;
        for (; pass->items.count; pass->items.count--) {
            /* Elementwise ops mostly end up inside a group. */
            const gantry_value *part =
                ((const item *)pass->items.items[pass->items.count - 1])->value;
            task->seconds[i] +=
                work_seconds(target, compute_seconds(target, part), op_cost_of(part).bytes) +
                (is_elementwise(part->op) ? 0 : launch_seconds(target, part));
        }
    }
    return GANTRY_OK;
}

gantry_status survey(planner *pass)
{
    for (size_t i = 0; i < pass->tasks.count && pass->body->lane_count > 1; i++) {
        TRY(survey_task(pass, pass->tasks.items[i]));
    }
    return GANTRY_OK;
}

static gantry_status report_refusal(const planner *pass, const item *task,
                                    const gantry_value *value)
{
    char text[VALUE_TEXT_BYTES];
    const char *who = task->choice == NOWHERE ? "no device supports"
                                              : pass->body->lanes[task->choice].device->name;
    gantry_fail(GANTRY_ERROR_UNSUPPORTED, "%s%s%s %s giving %s",
                task->pin ? "a pin is impossible: " : "", who,
                task->choice == NOWHERE ? "" : " does not support", op_of(value->op)->info.name,
                value_text(value, text));
    for (size_t i = 0; i < smaller(value->input_count, MAX_NODE_INPUTS); i++) {
        gantry_fail(GANTRY_ERROR_UNSUPPORTED, "%s%s %s", gantry_error_message(), i ? "," : " from",
                    value_text(value->inputs[i], text));
    }
    return GANTRY_ERROR_UNSUPPORTED;
}

/* A device that fails to open is left out of the next attempt, unless it was asked for. */
static gantry_status open_lane(planner *pass, size_t index)
{
    lane *target = &pass->body->lanes[index];
    const gantry_scheduler *scheduler = scheduler_of(pass);
    gantry_status status = target->is_used ? GANTRY_OK : device_open(target->device);
    target->is_used = status == GANTRY_OK;
    if (status == GANTRY_OK || index + 1 == pass->body->lane_count ||
        scheduler_has_priority(scheduler)) {
        return status;
    }
    log_message(&scheduler->client.runtime->log, GANTRY_LOG_WARNING, "%s", gantry_error_message());
    pass->shared->candidates[index].is_broken = true;
    return status;
}

/* Counts a resident as the plan's, and enters its block into a buffer table. */
static gantry_status list_resident(planner *pass, resident *used)
{
    plan_body *body = pass->body;
    size_t run = scheduler_of(pass)->planning_run;
    if (used->listed_in == run) {
        return GANTRY_OK;
    }
    used->listed_in = run;
    used->plans++;
    if (list_append(&body->residents, &body->memory, used) != GANTRY_OK) {
        resident_release(scheduler_of(pass), used);
        return GANTRY_ERROR_MEMORY;
    }
    domain *home = &body->domains[pool_index(body, used->pool)];
    home->is_used = true;
    *(used->state ? &home->info.state_bytes : &home->info.constant_bytes) += used->bytes;
    TRY(used->state ? list_append(&body->states, &body->memory, used) : GANTRY_OK);
    if (used->block->listed_in == run) {
        return GANTRY_OK;
    }
    used->block->listed_in = run;
    used->block->table_index = (uint32_t)home->sources.count;
    return list_append(&home->sources, &body->memory, &used->block->buffer.handle);
}

/* State goes to its home. A constant goes to its reader, unless that streams it from the host. */
static lodging choose_lodging(const planner *pass, const item *reader, size_t input)
{
    const storage *data = item_of(reader->value->inputs[input])->storage;
    device *target = reader->lane->device;
    lodging wanted = {data->value, target->pool,
                      reader->reads_packed && packable_input(reader->value) == (int)input, NULL,
                      input == 1 ? reader->prepared : NULL};
    int home = data->now.home;
    if (home != NOWHERE && data->value->op == OP_STATE) {
        wanted.pool = pass->body->domains[home].pool;
    } else if (home != NOWHERE && reader->streams &&
               !(data->now.present & bit(domain_index(pass, reader->lane))) &&
               !resident_find(scheduler_of(pass), &wanted)) {
        wanted.pool = pass->body->domains[0].pool;
    }
    wanted.pinner = target->pool->owner && !wanted.pool->owner ? target : NULL;
    return wanted;
}

static const resident *find_in_plan(const planner *pass, const lodging *wanted)
{
    const resident *found = resident_find(scheduler_of(pass), wanted);
    return found && found->listed_in == scheduler_of(pass)->planning_run ? found : NULL;
}

/* Lets a device that works in host memory ask for weights in a form of its own. So that the host
 * holds them once, the device is told the form that a larger variant has, and a copy that is pinned
 * for streaming is read as it is. */
static gantry_status choose_form(planner *pass, item *reader)
{
    const gantry_value *value = reader->value;
    device *target = reader->lane->device;
    const gantry_plugin *table = &target->plugin->table;
    bool has_weights = value->op == GANTRY_OP_MATMUL || value->op == GANTRY_OP_CONVOLUTION;
    const gantry_tensor *tensor = has_weights ? value->inputs[1]->root->tensor : NULL;
    if (!tensor || !dtype_in(tensor->info.dtype, GANTRY_DTYPES_DENSE) || target->pool->owner ||
        !table->choose_form || !table->prepare) {
        return GANTRY_OK;
    }
    lodging wanted = {.source = item_of(value->inputs[1])->storage->value, .pool = target->pool};
    const resident *held = find_in_plan(pass, &wanted);
    if (held && held->block->pinner) {
        return GANTRY_OK;
    }
    work described;
    gantry_node node;
    operand_record records[MAX_NODE_INPUTS + 1];
    const gantry_operand *inputs[MAX_NODE_INPUTS];
    work_describe(reader, 0, &described);
    work_to_node(&described, &node, records, inputs);
    preparation chosen = {.device = target, .weights = *inputs[1]};
    wanted.prepared = &chosen;
    held = find_in_plan(pass, &wanted);
    records[1].abi.form = held ? held->prepared.weights.form : 0;
    chosen.weights.form = table->choose_form(target->context, &node, &chosen.bytes);
    chosen.bytes = smaller(chosen.bytes, TOO_MANY_BYTES);
    if (!chosen.weights.form) {
        return GANTRY_OK;
    }
    reader->prepared = arena_copy(&pass->graph->memory, &chosen, sizeof chosen);
    return reader->prepared ? GANTRY_OK : OUT_OF_MEMORY();
}

static gantry_status settle_input(planner *pass, const item *reader, size_t input)
{
    storage *data = item_of(reader->value->inputs[input])->storage;
    const gantry_value *source = data->value;
    if (!is_resident(source)) {
        return GANTRY_OK;
    }
    lodging wanted = choose_lodging(pass, reader, input);
    resident *used = resident_find(scheduler_of(pass), &wanted);
    if (!used) {
        domain *home = &pass->body->domains[pool_index(pass->body, wanted.pool)];
        TRY(wanted.pool->owner ? device_open(wanted.pool->owner) : GANTRY_OK);
        home->unallocated =
            smaller(home->unallocated + resident_footprint(&wanted), TOO_MANY_BYTES);
        TRY(resident_create(scheduler_of(pass), &wanted,
                            &home->open[!source->tensor][wanted.pinner != NULL], &used));
    }
    TRY(list_resident(pass, used));
    char text[VALUE_TEXT_BYTES];
    if (used->state && (used->dtype != source->dtype || !same_shape(&used->shape, &source->view))) {
        char shape[SHAPE_TEXT_BYTES];
        return FAIL(GANTRY_ERROR_SHAPE, "state %s is %s%s in another plan of the scheduler",
                    value_text(source, text), dtype_name(used->dtype),
                    shape_text(NULL, &used->shape, shape));
    }
    const device *pin = item_of(source)->pin;
    if (used->state && pin && pin->pool != used->pool) {
        return FAIL(GANTRY_ERROR_STATE, "a pin is impossible: state %s already lives on %s",
                    value_text(source, text), used->pool->name);
    }
    data->state = used->state ? used : NULL;
    data->place = data->place ? data->place : used->pool->name;
    return GANTRY_OK;
}

static gantry_status record_places(planner *pass)
{
    size_t count = pass->shared->plan->value_count;
    const char **places = pass->variant->places =
        ARENA_NEW(&pass->body->memory, const char *, count);
    for (size_t i = 0; places && i < count; i++) {
        const item *subject = pass->copies[i] ? item_of(pass->copies[i]) : NULL;
        if (subject && subject->pieces.count) {
            subject = item_of(subject->pieces.items[0]);
        }
        if (subject) {
            places[i] = subject->lane             ? subject->lane->device->name
                        : subject->storage->place ? subject->storage->place
                                                  : "host";
        }
    }
    return places ? GANTRY_OK : OUT_OF_MEMORY();
}

gantry_status place(planner *pass)
{
    for (size_t i = 0; i < pass->tasks.count; i++) {
        item *task = pass->tasks.items[i];
        const gantry_value *refused;
        TRY(place_item(pass, task->choice == NOWHERE ? NULL : &pass->body->lanes[task->choice],
                       task, false, &refused));
        TRY(refused ? report_refusal(pass, task, refused) : GANTRY_OK);
    }
    for (size_t i = 0; i < pass->items.count; i++) {
        item *reader = pass->items.items[i];
        TRY(open_lane(pass, (size_t)(reader->lane - pass->body->lanes)));
        TRY(choose_form(pass, reader));
        for (size_t input = 0; input < reader->value->input_count; input++) {
            TRY(settle_input(pass, reader, input));
        }
    }
    return record_places(pass);
}
