/* Decides what the generator takes, and hands each group to the code for its kind. */
#include "lower.h"

/* Beside the expression's: the input, the norm's weights, the next group's, and each anchor's. */
enum { PRODUCT_ARGUMENTS = 3 + GANTRY_GROUP_MAX_ANCHORS };

/* Kernels count columns and a tile's bytes in 32 bits. */
#define MOST_PACKED_COLUMNS (INT64_C(1) << 24)

static bool supports_operand(const gpu_target *target, const gantry_operand *operand)
{
    const gantry_layout *layout = operand->layout;
    if (layout) {
        return operand->shape[operand->rank - 1] <= MOST_PACKED_COLUMNS;
    }
    return operand->dtype <= GANTRY_BOOL && (operand->dtype != GANTRY_F64 || target->has_f64);
}

static bool has_fixed_rows(const gantry_operand *operand)
{
    int last = operand->rank - 1;
    return gpu_is_fixed(operand, AXIS(last)) && operand->shape[last] > 0;
}

bool gpu_supports(const gpu_target *target, const gantry_node *node)
{
    bool supported = supports_operand(target, node->output);
    for (int i = 0; i < node->input_count; i++) {
        supported &= supports_operand(target, node->inputs[i]);
    }
    switch (node->op) {
    case GANTRY_OP_ROPE:
        return supported && has_fixed_rows(node->inputs[0]) && has_fixed_rows(node->inputs[1]);
    case GANTRY_OP_ATTENTION:
        return supported && gpu_supports_attention(target, node);
    case GANTRY_OP_CONVOLUTION:
    case GANTRY_OP_POOL:
        return supported && node->inputs[0]->dtype != GANTRY_F64 &&
               node->inputs[node->input_count - 1]->dtype != GANTRY_F64;
    case GANTRY_OP_REDUCE:
    case GANTRY_OP_SCAN:
    case GANTRY_OP_GATHER:
    case GANTRY_OP_SCATTER:
    case GANTRY_OP_MATMUL:
    case GANTRY_OP_SOFTMAX:
    case GANTRY_OP_RMS_NORM:
    case GANTRY_OP_LAYER_NORM:
        return supported;
    default:
        return supported && gpu_is_expression(node->op);
    }
}

bool gpu_accepts_group(void *device, const gantry_group *group)
{
    (void)device;
    if (group->kind != GANTRY_GROUP_MAP && group->kind != GANTRY_GROUP_MATMUL) {
        return false;
    }
    gpu_expression expression = gpu_expression_of(group);
    return expression.head >= 0 &&
           gpu_expression_arguments(&expression) + PRODUCT_ARGUMENTS <= GPU_MOST_ARGUMENTS;
}

static void lower_map(gpu_list *list, const gantry_group *group)
{
    gpu_expression expression = gpu_expression_of(group);
    gpu_writer writer;
    gpu_begin(&writer, list, "map");
    gpu_finish_map(&writer, &expression, GPU_ANCHORS_IN_MEMORY);
}

static void lower_group(gpu_list *list, const gantry_group *group)
{
    const gantry_node *node = group->nodes[0];
    if (node->op == GANTRY_OP_CONVOLUTION || node->op == GANTRY_OP_POOL) {
        gpu_lower_windows(list, group);
    } else if (group->kind == GANTRY_GROUP_MATMUL || node->op == GANTRY_OP_MATMUL) {
        gpu_lower_matmul(list, group);
    } else if (gpu_is_expression(node->op)) {
        lower_map(list, group);
    } else if (node->op == GANTRY_OP_GATHER || node->op == GANTRY_OP_SCATTER) {
        gpu_lower_indexed(list, node);
    } else if (node->op == GANTRY_OP_REDUCE || node->op == GANTRY_OP_SCAN) {
        gpu_lower_fold(list, node);
    } else if (node->op == GANTRY_OP_ATTENTION) {
        gpu_lower_attention(list, node);
    } else {
        gpu_lower_normalize(list, node);
    }
}

static void lower_split(gpu_list *list)
{
    for (size_t i = 0; i < list->split->group_count && !list->failed; i++) {
        list->group = i;
        list->scratch_used = 0;
        lower_group(list, list->split->groups[i]);
    }
}

uint64_t gpu_measure(const gpu_target *target, const gantry_split *split)
{
    gpu_list list = {.target = target, .split = split, .measuring = true};
    lower_split(&list);
    return list.scratch_bytes;
}

gantry_status gpu_lower(const gantry_host *host, const gpu_target *target,
                        const gantry_split *split, gpu_list *list)
{
    *list = (gpu_list){.target = target, .split = split};
    lower_split(list);
    return list->failed ? host->fail(GANTRY_ERROR_MEMORY, "out of memory while writing kernels")
                        : GANTRY_OK;
}
