/* Turns a placed value into nodes of the plugin ABI. */
#include "core/graph/dtype.h"
#include "core/graph/formats.h"
#include "core/graph/tensor.h"
#include "core/plan/planner.h"

size_t work_count(const gantry_value *value)
{
    return value->op == OP_ASSEMBLE ? value->input_count : 1;
}

static view_of_root as_operand(const gantry_value *value)
{
    return (view_of_root){value->root, value->view};
}

void work_describe(const item *subject, size_t part, work *described)
{
    const gantry_value *value = subject->value;
    described->item = subject;
    if (value->op < GANTRY_OP_LIMIT) {
        described->op = (gantry_op)value->op;
        described->input_count = (int)value->input_count;
        for (size_t i = 0; i < value->input_count; i++) {
            described->operands[i] = as_operand(value->inputs[i]);
        }
        described->operands[value->input_count] = as_operand(value);
        return;
    }
    const gantry_value *source = value->inputs[value->op == OP_UPDATE ? 1 : part];
    described->op = GANTRY_OP_COPY;
    described->input_count = 1;
    described->operands[0] = as_operand(source);
    described->operands[1] = as_operand(value);
    view *target = &described->operands[1].view;
    for (int axis = 0; axis < target->rank && value->op == OP_ASSEMBLE; axis++) {
        target->shape[axis] = source->view.shape[axis];
        target->offset +=
            value->arguments[part * (size_t)target->rank + (size_t)axis] * target->strides[axis];
    }
}

int matrix_input(const gantry_value *value)
{
    bool is_lookup = value->op == GANTRY_OP_GATHER && value->attributes->axis == 0;
    if (!is_lookup && value->op != GANTRY_OP_MATMUL) {
        return -1;
    }
    const gantry_value *matrix = value->inputs[!is_lookup];
    const gantry_tensor *tensor = matrix->root->tensor;
    bool is_matrix = tensor && tensor->bytes && matrix->view.rank == 2 &&
                     same_view(&matrix->view, &tensor->view) && is_whole(matrix);
    return is_matrix ? !is_lookup : -1;
}

int packable_input(const gantry_value *value)
{
    int input = matrix_input(value);
    return input >= 0 && block_format_of(value->inputs[input]->root->tensor->info.dtype) ? input
                                                                                         : -1;
}

bool work_as_rows(work *member, int64_t rows, int64_t columns)
{
    const size_table *sizes = &member->item->value->graph->sizes;
    const view *output = &member->operands[member->input_count].view;
    bool has_heads = member->op == GANTRY_OP_ROPE || (member->op == GANTRY_OP_RMS_NORM &&
                                                      output->shape[output->rank - 1] != columns);
    int64_t head = has_heads ? output->shape[output->rank - 1] : 0;
    if (head && (is_named(columns) || columns % head)) {
        return false;
    }
    for (int i = 0; i <= member->input_count; i++) {
        view *from = &member->operands[i].view;
        view to = {.rank = 2, .shape = {rows, columns}};
        if (head) {
            to = (view){.rank = 3, .shape = {rows, columns / head, from->shape[from->rank - 1]}};
        } else if (member->op == GANTRY_OP_SCATTER && i == 1) {
            to = (view){.rank = 1, .shape = {rows}};
        } else if (member->op == GANTRY_OP_SCATTER && i != 2) {
            to.shape[0] = from->shape[0];
        }
        if (!view_reshape(sizes, from, &to)) {
            return false;
        }
        *from = to;
    }
    return true;
}

void fill_operand(const view_of_root *source, bool packed, operand_record *record)
{
    const gantry_value *root = source->root;
    *record = (operand_record){.root = root};
    gantry_operand *operand = &record->abi;
    operand->struct_size = sizeof *operand;
    operand->dtype = root->dtype;
    operand->rank = source->view.rank;
    operand->producer = GANTRY_OUTSIDE;
    operand->offset = (uint64_t)source->view.offset * dtype_bytes(root->dtype);
    operand->constant = root->op == OP_CONSTANT;
    operand->layout = packed ? &block_format_of(root->tensor->info.dtype)->layout : NULL;
    for (int axis = 0; axis < GANTRY_MAX_RANK; axis++) {
        int64_t extent = axis < operand->rank ? source->view.shape[axis] : 0;
        operand->shape[axis] = extent_bound(&root->graph->sizes, extent);
        operand->strides[axis] = axis < operand->rank ? source->view.strides[axis] : 0;
        operand->sizes[axis] = (int8_t)(is_named(extent) ? size_index(extent) : GANTRY_FIXED);
    }
}

void work_to_node(const work *described, gantry_node *node, operand_record *records,
                  const gantry_operand **inputs)
{
    const gantry_value *value = described->item->value;
    int packed = described->item->reads_packed ? packable_input(value) : -1;
    for (int i = 0; i <= described->input_count; i++) {
        fill_operand(&described->operands[i], i == packed, &records[i]);
        if (i < described->input_count) {
            inputs[i] = &records[i].abi;
        }
    }
    if (described->item->prepared) {
        records[1].prepared = described->item->prepared;
        records[1].abi.form = records[1].prepared->weights.form;
        records[1].abi.offset = 0;
    }
    *node = (gantry_node){.struct_size = sizeof *node,
                          .op = described->op,
                          .input_count = described->input_count,
                          .inputs = inputs,
                          .output = &records[described->input_count].abi,
                          .attributes = value->attributes,
                          .name = value->name ? value->name : "",
                          .escapes = true};
}
