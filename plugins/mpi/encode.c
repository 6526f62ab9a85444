/* Writes a split in the terms of wire.h. Groups are left out, as the server fuses again. */
#include "plugins/mpi/device.h"

#include <stdio.h>
#include <stdlib.h>

static void encode_shape(const gantry_operand *operand, wire_shape *shape)
{
    shape->rank = operand->rank;
    for (int axis = 0; axis < operand->rank; axis++) {
        int size = (int)operand->sizes[axis];
        shape->extents[axis] = size == GANTRY_FIXED ? operand->shape[axis] : -1 - size;
    }
}

static void encode_value(const gantry_split *split, const gantry_split_value *value,
                         wire_value *encoded)
{
    uint32_t buffer = value->whole.buffer;
    encoded->buffer = buffer == GANTRY_NO_BUFFER ? 0 : (uintptr_t)split->buffers[buffer];
    encoded->offset = value->whole.offset;
    encoded->lifetime = value->lifetime;
    encoded->format = value->format;
    encode_shape(&value->whole, &encoded->shape);
}

static void encode_operand(const gantry_split *split, const gantry_operand *operand,
                           wire_operand *encoded)
{
    static const uint8_t element_bytes[] = {
        [GANTRY_F32] = 4, [GANTRY_F64] = 8, [GANTRY_F16] = 2, [GANTRY_BF16] = 2, [GANTRY_I8] = 1,
        [GANTRY_I16] = 2, [GANTRY_I32] = 4, [GANTRY_I64] = 8, [GANTRY_U8] = 1,   [GANTRY_U16] = 2,
        [GANTRY_U32] = 4, [GANTRY_U64] = 8, [GANTRY_BOOL] = 1};
    encoded->value = operand->value;
    encoded->offset = (int64_t)((operand->offset - split->values[operand->value]->whole.offset) /
                                element_bytes[operand->dtype]);
    encode_shape(operand, &encoded->shape);
    memcpy(encoded->strides, operand->strides, (size_t)operand->rank * sizeof(int64_t));
}

static void encode_node(const gantry_node *node, wire_node *encoded)
{
    const gantry_attributes *attributes = node->attributes;
    *encoded = (wire_node){.op = node->op,
                           .input_count = (uint32_t)node->input_count,
                           .axis = attributes->axis,
                           .reduction = attributes->reduction,
                           .precision = attributes->precision,
                           .interleaved = attributes->interleaved,
                           .causal = attributes->causal,
                           .window = attributes->window,
                           .scale = attributes->scale,
                           .epsilon = attributes->epsilon,
                           .pooling = attributes->pooling,
                           .statistics = attributes->statistics};
    memcpy(encoded->slides, attributes->slides, sizeof encoded->slides);
    snprintf(encoded->name, sizeof encoded->name, "%s", node->name);
}

static wire_split encode_head(const gantry_split *split)
{
    wire_split head = {.scheduler = (uintptr_t)split->scheduler, .value_count = split->value_count};
    for (int i = 0; i < GANTRY_MAX_SIZES; i++) {
        head.bounds[i] = split->sizes[i].bound;
        head.bases[i] = (uint8_t)split->sizes[i].base;
    }
    for (size_t i = 0; i < split->group_count; i++) {
        for (int j = 0; j < split->groups[i]->node_count; j++) {
            head.node_count++;
            head.operand_count += (uint64_t)split->groups[i]->nodes[j]->input_count + 1;
        }
    }
    return head;
}

gantry_status encode_split(const gantry_host *host, const gantry_split *split, void **encoded,
                           size_t *bytes)
{
    wire_split counts = encode_head(split);
    *bytes = wire_split_bytes(&counts);
    wire_split *head = *encoded = *bytes <= WIRE_SPLIT_BYTES ? calloc(1, *bytes) : NULL;
    if (!head) {
        gantry_status status =
            *bytes <= WIRE_SPLIT_BYTES ? GANTRY_ERROR_MEMORY : GANTRY_ERROR_LIMIT;
        host->fail(status, "a split of %zu ops is too large to send", (size_t)counts.node_count);
        return status;
    }
    *head = counts;
    wire_value *values = (wire_value *)(head + 1);
    wire_node *next_node = (wire_node *)(values + head->value_count);
    wire_operand *next_operand = (wire_operand *)(next_node + head->node_count);
    for (size_t i = 0; i < split->value_count; i++) {
        encode_value(split, split->values[i], &values[i]);
    }
    for (size_t i = 0; i < split->group_count; i++) {
        for (int j = 0; j < split->groups[i]->node_count; j++) {
            const gantry_node *node = split->groups[i]->nodes[j];
            encode_node(node, next_node++);
            for (int input = 0; input < node->input_count; input++) {
                encode_operand(split, node->inputs[input], next_operand++);
            }
            encode_operand(split, node->output, next_operand++);
        }
    }
    return GANTRY_OK;
}
