/* Gives each op to the first device that supports it, whole or decomposed, and can hold its data.
 */
#include "core/graph/dtype.h"
#include "core/graph/tensor.h"
#include "core/plan/planner.h"

#include <string.h>

/* Values being copied into the planner's graph: the caller's, or those of a decomposition. */
typedef struct original {
    const gantry_graph *graph;
    size_t first;
    gantry_value **copies; /* of the values from `first` on */
    candidate *only;       /* the one device to try, or NULL for each in turn */
} original;

static gantry_status place_value(planner *pass, candidate *only, gantry_value **value,
                                 refusal *refused);

gantry_status find_live_values(planning *shared)
{
    const gantry_graph *graph = shared->plan->graph;
    bool *is_live = shared->is_live = ARENA_NEW(&shared->memory, bool, graph->values.count);
    bool *is_read = ARENA_NEW(&shared->memory, bool, graph->values.count);
    shared->needs_snapshot = ARENA_NEW(&shared->memory, bool, graph->values.count);
    if (!is_live || !is_read || !shared->needs_snapshot) {
        return OUT_OF_MEMORY();
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const gantry_value *output = ((const graph_output *)graph->outputs.items[i])->value;
        is_live[output->index] = is_read[output->root->index] = true;
    }
    for (size_t i = graph->values.count; i-- > 0;) {
        const gantry_value *value = graph->values.items[i];
        bool updates = is_state(value) && is_in_place(value);
        is_live[i] |= updates;
        for (size_t j = value->input_count; is_live[i] && j-- > 0;) {
            size_t root = value->inputs[j]->root->index;
            is_live[value->inputs[j]->index] = true;
            if (updates && j == 0) {
                shared->needs_snapshot[root] = is_read[root];
            }
            is_read[root] |= !is_view(value);
        }
    }
    return GANTRY_OK;
}

domain *domain_of(const plan_body *body, const pool *memory)
{
    domain *found = body->domains;
    while (found->pool != memory) {
        found++;
    }
    return found;
}

static gantry_status annotate(planner *pass, gantry_value *value)
{
    arena *memory = &pass->graph->memory;
    item *added = ARENA_NEW(memory, item, 1);
    storage *own =
        is_in_place(value)
            ? item_of(value->inputs[0])->storage
            : arena_allocate(memory, 1, sizeof(storage) + pass->body->domain_count * sizeof(lease));
    if (!added || !own) {
        return OUT_OF_MEMORY();
    }
    own->value = own->value ? own->value : value;
    if (value->op == OP_INPUT) {
        own->port = plan_port(pass->shared->plan, value->key);
    }
    added->value = value;
    added->storage = own;
    value->annotation = added;
    return GANTRY_OK;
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

/* The constant or state behind an input, or NULL. */
static const gantry_value *resident_source(const item *reader, size_t input, bool *packed)
{
    const gantry_value *source = item_of(reader->value->inputs[input])->storage->value;
    *packed = reader->reads_packed && packable_input(reader->value) == (int)input;
    return source->op == OP_CONSTANT || source->op == OP_STATE ? source : NULL;
}

static bool has_room(const planner *pass, const candidate *option, const item *subject)
{
    pool *memory = option->device->pool;
    uint64_t needed = domain_of(pass->body, memory)->unallocated + option->headroom;
    for (size_t i = 0; i < subject->value->input_count && needed < TOO_MANY_BYTES; i++) {
        bool packed;
        const gantry_value *source = resident_source(subject, i, &packed);
        if (source && !resident_find(pass->shared->plan->scheduler, source, memory, packed)) {
            uint64_t bytes = resident_footprint(source, memory, packed);
            needed += bytes > memory->largest_allocation ? TOO_MANY_BYTES : bytes;
        }
    }
    return needed <= pool_room(memory);
}

/* A device that was asked for must open; of the others, one that fails is left out. */
static gantry_status open_candidate(const planner *pass, candidate *option, bool is_last)
{
    const gantry_scheduler *scheduler = pass->shared->plan->scheduler;
    gantry_status status = option->is_broken ? GANTRY_OK : device_open(option->device);
    if (status == GANTRY_OK || is_last || scheduler_has_priority(scheduler)) {
        return status;
    }
    log_message(&scheduler->client.runtime->log, GANTRY_LOG_WARNING, "%s", gantry_error_message());
    option->is_broken = true;
    return GANTRY_OK;
}

/* Sets the item's device, or `*cause`. */
static gantry_status offer(planner *pass, candidate *option, item *subject, refusal_cause *cause)
{
    /* The last device has nobody to pass work on to; a shortage there is reported in full later. */
    bool is_last = option == &pass->shared->candidates[pass->shared->candidate_count - 1];
    subject->reads_packed = option->device->reads_packed && packable_input(subject->value) >= 0;
    bool supported = is_supported(option->device, subject);
    if (!supported && subject->reads_packed && is_last) {
        subject->reads_packed = false;
        supported = is_supported(option->device, subject);
    }
    TRY(supported ? open_candidate(pass, option, is_last) : GANTRY_OK);
    if (!supported || option->is_broken) {
        *cause = supported ? REFUSED_OPENING : REFUSED_OP;
        return GANTRY_OK;
    }
    if (!is_last && option->device->pool->owner && !has_room(pass, option, subject)) {
        *cause = REFUSED_ROOM;
        return GANTRY_OK;
    }
    *cause = NOT_REFUSED;
    subject->device = option->device;
    return list_append(&pass->items, &pass->graph->memory, subject);
}

static gantry_value *copy_of(const original *from, gantry_value *value)
{
    return value->graph == from->graph && value->index >= from->first
               ? from->copies[value->index - from->first]
               : value;
}

/* Copies a value into the planner's graph, and places it. */
static gantry_status adopt(planner *pass, const original *from, const gantry_value *value,
                           refusal *refused)
{
    gantry_graph *graph = pass->graph;
    gantry_value *few[MAX_NODE_INPUTS];
    gantry_value draft = *value;
    draft.inputs = value->input_count <= MAX_NODE_INPUTS
                       ? few
                       : ARENA_NEW(&graph->memory, gantry_value *, value->input_count);
    if (!draft.inputs) {
        return OUT_OF_MEMORY();
    }
    for (size_t i = 0; i < value->input_count; i++) {
        draft.inputs[i] = copy_of(from, value->inputs[i]);
        if (i == 0 && is_state(value) && pass->shared->needs_snapshot[value->inputs[0]->index]) {
            draft.inputs[0] = draft.inputs[0]->inputs[0];
        }
    }
    /* In the bucket of 1, the size can have no other value. */
    for (int axis = 0; axis < draft.view.rank; axis++) {
        int64_t extent = draft.view.shape[axis];
        const named_size *size = is_named(extent) ? &graph->sizes.sizes[size_index(extent)] : NULL;
        if (size && size->kind == GANTRY_SIZE_SPECIALIZING && size->bound == size->factor) {
            draft.view.shape[axis] = size->factor;
        }
    }
    gantry_value **copy = &from->copies[value->index - from->first];
    *copy = graph_append(graph, &draft);
    if (!*copy) {
        return gantry_graph_status(graph);
    }
    /* A reshape may have had to make its own root. */
    gantry_value *root = (*copy)->root;
    return root->annotation ? GANTRY_OK
                            : place_value(pass, from->only, is_view(*copy) ? &root : copy, refused);
}

/* Replaces `*value` by its decomposition, unless a part of that is refused. */
static gantry_status place_parts(planner *pass, candidate *only, gantry_value **value,
                                 refusal *refused)
{
    gantry_graph *graph = pass->graph;
    original from = {graph, graph->values.count, NULL, only};
    gantry_value *result =
        gantry_cast(graph, op_of((*value)->op)->decompose(graph, *value), (*value)->dtype);
    TRY(gantry_graph_status(graph));
    size_t end = graph->values.count;
    from.copies = ARENA_NEW(&graph->memory, gantry_value *, end - from.first);
    if (!from.copies) {
        return OUT_OF_MEMORY();
    }
    size_t placed_before = pass->items.count;
    *refused = (refusal){0};
    for (size_t i = from.first; i < end && !refused->cause; i++) {
        gantry_value *part = graph->values.items[i];
        part->name = part->name ? part->name : (*value)->name;
        TRY(adopt(pass, &from, part, refused));
    }
    if (refused->cause) {
        pass->items.count = placed_before;
    } else {
        *value = copy_of(&from, result);
    }
    return GANTRY_OK;
}

static gantry_status place_on(planner *pass, candidate *option, gantry_value **value,
                              refusal *refused)
{
    *refused = (refusal){NOT_REFUSED, option->device, *value};
    TRY(offer(pass, option, item_of(*value), &refused->cause));
    bool can_decompose = refused->cause == REFUSED_OP && op_of((*value)->op)->decompose;
    return can_decompose ? place_parts(pass, option, value, refused) : GANTRY_OK;
}

static gantry_status place_value(planner *pass, candidate *only, gantry_value **value,
                                 refusal *refused)
{
    TRY(annotate(pass, *value));
    if (is_leaf(*value) || !view_elements(&pass->graph->sizes, &(*value)->view)) {
        return GANTRY_OK;
    }
    if (only) {
        return place_on(pass, only, value, refused);
    }
    size_t placed_before = pass->items.count;
    refusal first = {0};
    for (size_t i = 0; i < pass->shared->candidate_count && (!i || refused->cause); i++) {
        TRY(place_on(pass, &pass->shared->candidates[i], value, refused));
        first = i ? first : *refused;
    }
    if (refused->cause) {
        /* No device runs all of a composite, but together they may. */
        return op_of((*value)->op)->decompose ? place_parts(pass, NULL, value, refused) : GANTRY_OK;
    }
    for (size_t i = placed_before; i < pass->items.count; i++) {
        ((item *)pass->items.items[i])->refusal = first;
    }
    return GANTRY_OK;
}

static gantry_status report_refusal(const planner *pass, const refusal *refused)
{
    char text[VALUE_TEXT_BYTES];
    const gantry_value *value = refused->value;
    gantry_fail(GANTRY_ERROR_UNSUPPORTED, "%s%s does not support %s giving %s",
                pass->shared->candidate_count > 1 ? "no device can run the graph: the last, " : "",
                refused->device->name, op_of(value->op)->info.name, value_text(value, text));
    for (size_t i = 0; i < smaller(value->input_count, MAX_NODE_INPUTS); i++) {
        gantry_fail(GANTRY_ERROR_UNSUPPORTED, "%s%s %s", gantry_error_message(), i ? "," : " from",
                    value_text(value->inputs[i], text));
    }
    return GANTRY_ERROR_UNSUPPORTED;
}

/* Counts a resident as the plan's, and enters its block into a buffer table. */
static gantry_status list_resident(planner *pass, resident *used)
{
    plan_body *body = pass->body;
    size_t run = pass->shared->plan->scheduler->planning_run;
    if (used->listed_in == run) {
        return GANTRY_OK;
    }
    used->listed_in = run;
    used->plans++;
    if (list_append(&body->residents, &body->memory, used) != GANTRY_OK) {
        resident_release(pass->shared->plan->scheduler, used);
        return GANTRY_ERROR_MEMORY;
    }
    domain *home = domain_of(body, used->pool);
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

static gantry_status settle_input(planner *pass, const item *reader, size_t input)
{
    gantry_scheduler *scheduler = pass->shared->plan->scheduler;
    bool packed;
    const gantry_value *source = resident_source(reader, input, &packed);
    if (!source) {
        return GANTRY_OK;
    }
    pool *memory = reader->device->pool;
    resident *used = resident_find(scheduler, source, memory, packed);
    if (!used) {
        domain *home = domain_of(pass->body, memory);
        home->unallocated =
            smaller(home->unallocated + resident_footprint(source, memory, packed), TOO_MANY_BYTES);
        TRY(resident_create(scheduler, source, memory, packed,
                            source->tensor ? &home->open_constants : &home->open_state, &used));
    }
    if (used->state && (used->dtype != source->dtype || !same_shape(&used->shape, &source->view))) {
        char text[VALUE_TEXT_BYTES];
        char shape[SHAPE_TEXT_BYTES];
        return FAIL(GANTRY_ERROR_SHAPE, "state %s is %s%s in another plan of the scheduler",
                    value_text(source, text), dtype_name(used->dtype),
                    shape_text(NULL, &used->shape, shape));
    }
    item_of(source)->storage->state = used->state ? used : NULL;
    return list_resident(pass, used);
}

/* Makes the choices from `first` on final, by giving their constants and state a home. */
static gantry_status settle(planner *pass, size_t first, const refusal *refused)
{
    TRY(refused->cause ? report_refusal(pass, refused) : GANTRY_OK);
    for (size_t i = first; i < pass->items.count; i++) {
        const item *reader = pass->items.items[i];
        for (size_t input = 0; input < reader->value->input_count; input++) {
            TRY(settle_input(pass, reader, input));
        }
    }
    return GANTRY_OK;
}

/* Replaces `*value` by a row-major copy. */
static gantry_status place_copy(planner *pass, gantry_value **value)
{
    size_t first = pass->items.count;
    refusal refused = {0};
    const char *name = (*value)->name;
    *value = op_copy(pass->graph, *value, (*value)->dtype);
    if (!*value) {
        return gantry_graph_status(pass->graph);
    }
    (*value)->name = name;
    TRY(place_value(pass, NULL, value, &refused));
    return settle(pass, first, &refused);
}

static gantry_status place_output(planner *pass, const char *name, gantry_value *value)
{
    const storage *own = item_of(value)->storage;
    if (is_leaf(own->value) || own->port || !is_whole(value)) {
        TRY(place_copy(pass, &value));
    }
    item *result = item_of(value);
    result->uses++;
    result->storage->port = plan_port(pass->shared->plan, name);
    return list_append(&pass->results, &pass->graph->memory, result->storage);
}

gantry_status place(planner *pass)
{
    const gantry_graph *source = pass->shared->plan->graph;
    original from = {source, 0,
                     ARENA_NEW(&pass->graph->memory, gantry_value *, source->values.count), NULL};
    if (!from.copies) {
        return OUT_OF_MEMORY();
    }
    for (size_t i = 0; i < source->values.count; i++) {
        const gantry_value *value = source->values.items[i];
        if (!pass->shared->is_live[i]) {
            continue;
        }
        size_t first = pass->items.count;
        refusal refused = {0};
        TRY(adopt(pass, &from, value, &refused));
        TRY(settle(pass, first, &refused));
        if (value->op == OP_STATE && value->superseded) {
            TRY(list_append(&pass->results, &pass->graph->memory,
                            item_of(from.copies[i])->storage));
        }
        /* Its readers get the snapshot; only its update looks behind that. */
        TRY(pass->shared->needs_snapshot[i] ? place_copy(pass, &from.copies[i]) : GANTRY_OK);
    }
    for (size_t i = 0; i < source->outputs.count; i++) {
        const graph_output *output = source->outputs.items[i];
        TRY(place_output(pass, output->name, from.copies[output->value->index]));
    }
    return GANTRY_OK;
}
