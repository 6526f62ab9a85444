/* The start of an epilogue, as far as a kernel can do it in registers: a bias, another addend, and
 * limits, in that order. An activation that is all that remains needs no interpreter either. */
#include "plugins/cpu/matmul.h"

#include <math.h>

/* The one node that reads a result which goes nowhere else, or 0. */
static int only_reader(const gantry_group *group, int source, int *input)
{
    int reader = 0;
    int count = group->nodes[source]->escapes;
    for (int i = source + 1; i < group->node_count; i++) {
        for (int j = 0; j < group->nodes[i]->input_count; j++) {
            if (group->nodes[i]->inputs[j]->producer == source) {
                reader = i;
                *input = j;
                count++;
            }
        }
    }
    return count == 1 ? reader : 0;
}

/* The first of the stages from `stage` on that can do a node, or CPU_STAGES. */
static int find_stage(const gantry_node *node, const gantry_operand *other, int stage)
{
    bool is_row = other && other->producer == GANTRY_OUTSIDE && other->strides[1] == 1;
    bool is_number =
        other && other->producer == GANTRY_OUTSIDE && !other->strides[0] && !other->strides[1];
    const bool fits[CPU_STAGES] = {
        [CPU_BIAS] = node->op == GANTRY_OP_ADD && is_row && !other->strides[0],
        [CPU_ADDEND] = node->op == GANTRY_OP_ADD && is_row,
        [CPU_LOW] = node->op == GANTRY_OP_RELU || (node->op == GANTRY_OP_MAXIMUM && is_number),
        [CPU_HIGH] = node->op == GANTRY_OP_MINIMUM && is_number};
    while (stage < CPU_STAGES && !fits[stage]) {
        stage++;
    }
    return stage;
}

static bool is_read(const gantry_group *group, int source)
{
    bool found = false;
    for (int i = source + 1; i < group->node_count; i++) {
        for (int j = 0; j < group->nodes[i]->input_count; j++) {
            found |= group->nodes[i]->inputs[j]->producer == source;
        }
    }
    return found;
}

static bool is_activation(const gantry_node *node)
{
    return node->op == GANTRY_OP_GELU || node->op == GANTRY_OP_SILU ||
           node->op == GANTRY_OP_SIGMOID || node->op == GANTRY_OP_TANH;
}

cpu_ending cpu_find_ending(const gantry_group *group, int anchor_node, gantry_node *rest)
{
    cpu_ending ending = {0};
    int last = anchor_node;
    if (group->nodes[last]->output->dtype != GANTRY_F32) {
        return ending;
    }
    for (int stage = 0, input = 0, next; (next = only_reader(group, last, &input)); last = next) {
        const gantry_node *node = group->nodes[next];
        const gantry_operand *other = node->input_count == 2 ? node->inputs[!input] : NULL;
        stage = find_stage(node, other, stage);
        if (is_activation(node) && !is_read(group, next)) {
            ending.activation = node->op;
            last = next;
        }
        if (stage == CPU_STAGES) {
            break;
        }
        ending.rectifies |= node->op == GANTRY_OP_RELU;
        ending.operands[stage++] = other;
        rest[next].op = GANTRY_OP_COPY;
        rest[next].input_count = 1;
        rest[next].inputs += input;
    }
    ending.output = is_read(group, last) ? NULL : group->nodes[last]->output;
    return ending;
}

cpu_target cpu_aim_ending(const cpu_run *run, const cpu_ending *ending, int64_t row, int64_t column,
                          float *elsewhere, int64_t stride)
{
    const float *data[CPU_STAGES] = {0};
    for (int stage = 0; stage < CPU_STAGES; stage++) {
        const gantry_operand *operand = ending->operands[stage];
        if (operand) {
            data[stage] = (const float *)gantry_operand_address(operand, run->launch) +
                          row * operand->strides[0] + column * operand->strides[1];
        }
    }
    cpu_target target = cpu_plain_target(elsewhere, stride);
    if (ending->output) {
        target.stride = ending->output->strides[0];
        target.out = (float *)gantry_operand_address(ending->output, run->launch) +
                     row * target.stride + column;
    }
    target.bias = data[CPU_BIAS];
    target.addend = data[CPU_ADDEND];
    target.addend_stride = target.addend ? ending->operands[CPU_ADDEND]->strides[0] : 0;
    target.low = data[CPU_LOW] ? *data[CPU_LOW] : ending->rectifies ? 0 : -INFINITY;
    target.high = data[CPU_HIGH] ? *data[CPU_HIGH] : INFINITY;
    return target;
}
