/* Finds the parts of a group's expression, and what it needs of a kernel. */
#include "expression.h"

/* Labels each node with the first node that it is linked to. */
static void link_nodes(const gpu_expression *expression, int *labels)
{
    for (int node = expression->first; node < expression->node_count; node++) {
        labels[node] = expression->anchor_count > 0 ? node : expression->first;
        for (int i = 0; i < input_count(expression, node); i++) {
            const gantry_operand *input = expression->nodes[node]->inputs[i];
            int other = labels[is_inside(expression, input) ? input->producer : node];
            int kept = (int)least(labels[node], other);
            int dropped = (int)greatest(labels[node], other);
            for (int earlier = expression->first; earlier <= node; earlier++) {
                labels[earlier] = labels[earlier] == dropped ? kept : labels[earlier];
            }
        }
    }
}

/* A block finds one mean square, which must hold for an element's partner under RoPE too. */
static int64_t find_head(const gpu_expression *expression)
{
    int norms[GANTRY_GROUP_MAX_ANCHORS] = {0};
    int64_t head = 0;
    bool has_norms = false;
    bool suits = true;
    for (int node = expression->first; node < expression->node_count; node++) {
        const gantry_node *current = expression->nodes[node];
        if (current->op == GANTRY_OP_RMS_NORM) {
            has_norms = true;
            suits &= norms[expression->part_of[node]]++ == 0;
        }
        if (current->op == GANTRY_OP_RMS_NORM || current->op == GANTRY_OP_ROPE) {
            suits &= head == 0 || head == last_extent(current->output);
            head = last_extent(current->output);
        }
    }
    return !has_norms ? 0 : suits ? head : -1;
}

gpu_expression gpu_expression_of(const gantry_group *group)
{
    bool anchored = group->kind == GANTRY_GROUP_MATMUL;
    gpu_expression expression = {.nodes = group->nodes,
                                 .node_count = group->node_count,
                                 .first = anchored ? group->prologue_count : 0,
                                 .anchor_count = anchored ? group->anchor_count : 0};
    int labels[GANTRY_GROUP_MAX_NODES] = {0};
    link_nodes(&expression, labels);
    for (int node = expression.first; node < group->node_count; node++) {
        if (labels[node] == node) {
            expression.part_of[node] = expression.part_count;
            expression.parts[expression.part_count++].shape = group->nodes[node]->output;
        }
        expression.part_of[node] = expression.part_of[labels[node]];
        gpu_part *part = &expression.parts[expression.part_of[node]];
        if (is_anchor(&expression, node)) {
            part->members[part->member_count++] = node - expression.first;
            expression.most_members = (int)greatest(expression.most_members, part->member_count);
        }
    }
    expression.head = find_head(&expression);
    return expression;
}

int gpu_expression_arguments(const gpu_expression *expression)
{
    int count = 2; /* the sizes and the status */
    for (int node = expression->first; node < expression->node_count; node++) {
        const gantry_node *current = expression->nodes[node];
        count +=
            current->escapes || current->op == GANTRY_OP_SCATTER || is_anchor(expression, node);
        for (int input = 0; input < input_count(expression, node); input++) {
            count += is_read(expression, node, input);
        }
    }
    return count;
}
