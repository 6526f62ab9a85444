/* Copies what is live of the caller's graph, at one variant's bounds. */
#include "core/plan/planner.h"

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

static gantry_status annotate(planner *pass, gantry_value *value, const device *pin)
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
    *added = (item){.value = value, .storage = own, .pin = pin};
    value->annotation = added;
    if (is_leaf(value)) {
        own->now.home = NOWHERE;
        return list_append(&pass->leaves, memory, own);
    }
    return GANTRY_OK;
}

gantry_status admit(planner *pass, const device *pin, list *items)
{
    gantry_graph *graph = pass->graph;
    TRY(gantry_graph_status(graph));
    for (; pass->admitted < graph->values.count; pass->admitted++) {
        gantry_value *value = graph->values.items[pass->admitted];
        if (is_view(value)) {
            continue;
        }
        TRY(annotate(pass, value, pin));
        if (!is_leaf(value) && view_elements(&graph->sizes, &value->view)) {
            TRY(list_append(items, &graph->memory, item_of(value)));
        }
    }
    return GANTRY_OK;
}

/* In the bucket of 1, the specializing size can have no other value. */
static void fix_extents(const size_table *sizes, view *shape)
{
    for (int axis = 0; axis < shape->rank; axis++) {
        const named_size *size =
            is_named(shape->shape[axis]) ? &sizes->sizes[size_index(shape->shape[axis])] : NULL;
        if (size && size->kind == GANTRY_SIZE_SPECIALIZING && size->bound == size->factor) {
            shape->shape[axis] = size->factor;
        }
    }
}

static gantry_status copy_value(planner *pass, const gantry_value *value)
{
    gantry_graph *graph = pass->graph;
    gantry_value draft = *value;
    draft.inputs = ARENA_NEW(&graph->memory, gantry_value *, value->input_count);
    if (!draft.inputs) {
        return OUT_OF_MEMORY();
    }
    for (size_t i = 0; i < value->input_count; i++) {
        draft.inputs[i] = pass->copies[value->inputs[i]->index];
        /* Readers get a state's snapshot; only its update looks behind that. */
        if (i == 0 && is_state(value) && pass->shared->needs_snapshot[value->inputs[0]->index]) {
            draft.inputs[0] = draft.inputs[0]->inputs[0];
        }
    }
    fix_extents(&graph->sizes, &draft.view);

    gantry_value **copy = &pass->copies[value->index];
    const rule *wish = policy_rule(scheduler_of(pass), value);
    const device *pin = wish && wish->count == 1 ? wish->parts[0].device : NULL;
    int matrix = matrix_input(value);
    if (matrix >= 0) {
        TRY(cut_by_rows(pass, &draft, policy_rule(scheduler_of(pass), value->inputs[matrix]->root),
                        pin, copy));
    }
    *copy = *copy ? *copy : graph_append(graph, &draft);
    return admit(pass, pin, &pass->tasks);
}

/* Replaces `*value` by a row-major copy. */
static gantry_status add_copy(planner *pass, gantry_value **value)
{
    const char *name = (*value)->name;
    *value = op_copy(pass->graph, *value, (*value)->dtype);
    if (*value) {
        (*value)->name = name;
    }
    return admit(pass, NULL, &pass->tasks);
}

static gantry_status add_output(planner *pass, const char *name, gantry_value *value)
{
    const storage *own = item_of(value)->storage;
    if (is_leaf(own->value) || own->port || !is_whole(value)) {
        TRY(add_copy(pass, &value));
    }
    item *result = item_of(value);
    result->uses++;
    result->storage->port = plan_port(pass->shared->plan, name);
    return list_append(&pass->results, &pass->graph->memory, result->storage);
}

gantry_status specialize(planner *pass)
{
    const gantry_graph *source = pass->shared->plan->graph;
    arena *memory = &pass->graph->memory;
    pass->copies = ARENA_NEW(memory, gantry_value *, source->values.count);
    if (!pass->copies) {
        return OUT_OF_MEMORY();
    }
    for (size_t i = 0; i < source->values.count; i++) {
        const gantry_value *value = source->values.items[i];
        if (!pass->shared->is_live[i]) {
            continue;
        }
        TRY(copy_value(pass, value));
        if (value->op == OP_STATE && value->superseded) {
            TRY(list_append(&pass->results, memory, item_of(pass->copies[i])->storage));
        }
        TRY(pass->shared->needs_snapshot[i] ? add_copy(pass, &pass->copies[i]) : GANTRY_OK);
    }
    for (size_t i = 0; i < source->outputs.count; i++) {
        const graph_output *output = source->outputs.items[i];
        TRY(add_output(pass, output->name, pass->copies[output->value->index]));
    }
    return GANTRY_OK;
}
