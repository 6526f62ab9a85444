/* Writes each group in the terms of the plugin ABI, or its members singly if it is turned down. */
#include "core/plan/planner.h"

#include <stdlib.h>

/* The shape with the fewest axes that every operand of a map can take. */
static view merged_shape(const work *members, int count)
{
    const view *full = &members[0].operands[0].view;
    view merged = {0};
    int previous = -1;
    for (int axis = 0; axis < full->rank; axis++) {
        int64_t extent = full->shape[axis];
        if (extent == 1) {
            continue;
        }
        bool merges = previous >= 0 && !is_named(extent) && !is_named(full->shape[previous]);
        for (const work *member = members; merges && member < members + count; member++) {
            for (int i = 0; i <= member->input_count; i++) {
                const int64_t *strides = member->operands[i].view.strides;
                merges = merges && strides[previous] == strides[axis] * extent;
            }
        }
        if (merges) {
            merged.shape[merged.rank - 1] *= extent;
        } else {
            merged.shape[merged.rank++] = extent;
        }
        previous = axis;
    }
    return merged.rank ? merged : (view){.rank = 1, .shape = {1}};
}

static void merge_axes(const size_table *sizes, work *members, int count)
{
    view shape = merged_shape(members, count);
    for (work *member = members; member < members + count; member++) {
        for (int i = 0; i <= member->input_count; i++) {
            if (!same_shape(&member->operands[i].view, &shape)) {
                view_reshape(sizes, &member->operands[i].view, &shape);
                member->operands[i].view = shape;
            }
        }
    }
}

static gantry_node *keep_node(arena *memory, const work *described)
{
    size_t count = (size_t)described->input_count;
    gantry_node *node = ARENA_NEW(memory, gantry_node, 1);
    operand_record *records = ARENA_NEW(memory, operand_record, count + 1);
    const gantry_operand **inputs = ARENA_NEW(memory, const gantry_operand *, count);
    if (!node || !records || !inputs) {
        return NULL;
    }
    work_to_node(described, node, records, inputs);
    /* Those of a decomposition end with the planner's graph. */
    if (node->attributes != &default_attributes) {
        node->attributes = arena_copy(memory, node->attributes, sizeof *node->attributes);
    }
    return node->attributes ? node : NULL;
}

/* Links readers to producers, and takes the memory from results that stay inside. */
static void link_members(const gantry_group *abi, gantry_node **nodes, const work *members)
{
    for (int producer = 0; producer < abi->node_count; producer++) {
        const item *source = members[producer].item;
        size_t inside = 0;
        for (int reader = producer + 1; reader < abi->node_count; reader++) {
            for (int i = 0; i < members[reader].input_count; i++) {
                if (members[reader].operands[i].root == source->value) {
                    ((gantry_operand *)nodes[reader]->inputs[i])->producer = producer;
                    inside++;
                }
            }
        }
        nodes[producer]->escapes = source->uses > inside || !inside;
        if (!nodes[producer]->escapes && producer >= abi->prologue_count) {
            ((gantry_operand *)nodes[producer]->output)->buffer = GANTRY_NO_BUFFER;
        }
    }
}

/* Its ops' arithmetic, against the traffic that is left when results stay inside. */
static double group_seconds(const emitted_group *emitted)
{
    double compute = 0;
    double bytes = 0;
    for (int i = 0; i < emitted->abi.node_count; i++) {
        const gantry_node *node = emitted->abi.nodes[i];
        const gantry_value *value = emitted->members[i]->value;
        double parts = (double)work_count(value);
        compute += compute_seconds(emitted->lane, value) / parts;
        bytes += op_cost_of(value).bytes / parts - (node->escapes ? 0 : value_bytes(value));
        for (int input = 0; input < node->input_count; input++) {
            bytes -= node->inputs[input]->producer == GANTRY_OUTSIDE
                         ? 0
                         : value_bytes(value->inputs[input]);
        }
    }
    return launch_seconds(emitted->lane, emitted->members[emitted->abi.prologue_count]->value) +
           work_seconds(emitted->lane, compute, bytes);
}

static gantry_status emit_group(planner *pass, gantry_group abi, work *members, bool *accepted)
{
    arena *memory = &pass->body->memory;
    if (abi.kind == GANTRY_GROUP_MAP) {
        merge_axes(&pass->graph->sizes, members, abi.node_count);
    }
    size_t count = (size_t)abi.node_count;
    emitted_group *emitted = ARENA_NEW(memory, emitted_group, 1);
    gantry_node **nodes = ARENA_NEW(memory, gantry_node *, count);
    const item **items = ARENA_NEW(&pass->graph->memory, const item *, count);
    if (!emitted || !nodes || !items) {
        return OUT_OF_MEMORY();
    }
    for (size_t i = 0; i < count; i++) {
        items[i] = members[i].item;
        nodes[i] = keep_node(memory, &members[i]);
        if (!nodes[i]) {
            return OUT_OF_MEMORY();
        }
    }
    abi.struct_size = sizeof abi;
    abi.nodes = (const gantry_node *const *)nodes;
    link_members(&abi, nodes, members);
    *emitted = (emitted_group){.abi = abi, .lane = members[0].item->lane, .members = items};
    emitted->seconds = group_seconds(emitted);
    const device *target = emitted->lane->device;
    *accepted = count == 1 || target->plugin->table.accepts_group(target->context, &abi);
    return *accepted ? list_append(&pass->emitted, &pass->graph->memory, emitted) : GANTRY_OK;
}

static gantry_status emit_alone(planner *pass, const item *member)
{
    gantry_group abi = {.kind = group_kind_of(member->value), .node_count = 1};
    abi.anchor_count = abi.kind == GANTRY_GROUP_MATMUL;
    for (size_t part = 0; part < work_count(member->value); part++) {
        work described;
        bool accepted;
        work_describe(member, part, &described);
        if (view_elements(&pass->graph->sizes, &described.operands[described.input_count].view)) {
            TRY(emit_group(pass, abi, &described, &accepted));
        }
    }
    return GANTRY_OK;
}

static bool is_anchor(const item *member)
{
    return group_kind_of(member->value) == GANTRY_GROUP_MATMUL;
}

/* The prologue, the anchors, then the rest, each in the graph's order. */
static int compare_members(const void *left, const void *right)
{
    const item *pair[] = {*(item *const *)left, *(item *const *)right};
    int stages[2];
    for (int i = 0; i < 2; i++) {
        stages[i] = pair[i] == pair[i]->group->prologue ? 0 : is_anchor(pair[i]) ? 1 : 2;
    }
    if (stages[0] != stages[1]) {
        return stages[0] - stages[1];
    }
    return pair[0]->position < pair[1]->position ? -1 : 1;
}

static gantry_status emit_fused(planner *pass, const group *fused)
{
    item *members[GANTRY_GROUP_MAX_NODES];
    int count = 0;
    for (item *member = fused->members; member; member = member->next_member) {
        members[count++] = member;
    }
    bool accepted = false;
    if (count > 1) {
        qsort(members, (size_t)count, sizeof *members, compare_members);
        work described[GANTRY_GROUP_MAX_NODES];
        for (int i = 0; i < count; i++) {
            work_describe(members[i], 0, &described[i]);
            if (fused->kind == GANTRY_GROUP_MATMUL && !is_anchor(members[i])) {
                work_as_rows(&described[i], fused->left->view.shape[0], members[i]->columns);
            }
        }
        gantry_group abi = {.kind = fused->kind,
                            .node_count = count,
                            .prologue_count = fused->prologue != NULL,
                            .anchor_count = fused->anchor_count};
        TRY(emit_group(pass, abi, described, &accepted));
    }
    for (int i = 0; i < count && !accepted; i++) {
        TRY(emit_alone(pass, members[i]));
    }
    return GANTRY_OK;
}

gantry_status emit(planner *pass)
{
    for (size_t i = 0; i < pass->groups.count; i++) {
        TRY(emit_fused(pass, pass->groups.items[i]));
    }
    return GANTRY_OK;
}
