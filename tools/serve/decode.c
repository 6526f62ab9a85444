/* Checks the records of a split, so that no count, index or size in them can lead astray. Whether
 * they make sense together is for the graph's builder to say. */
#include "tools/serve/server.h"

#include <stdlib.h>

#define MOST_ELEMENTS (INT64_C(1) << 48)

int64_t extent_at(const int64_t *sizes, int64_t extent)
{
    return extent < 0 ? sizes[-1 - extent] : extent;
}

int64_t shape_elements(const int64_t *sizes, const wire_shape *shape)
{
    int64_t elements = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        elements *= extent_at(sizes, shape->extents[axis]);
    }
    return elements;
}

void dense_strides(const int64_t *bounds, const wire_shape *shape, int64_t *strides)
{
    int64_t stride = 1;
    for (int64_t axis = shape->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= extent_at(bounds, shape->extents[axis]);
    }
}

bool is_packed(const wire_value *value)
{
    return gantry_dtype_describe((gantry_dtype)value->format)->block_values > 1;
}

gantry_status measure_value(const int64_t *bounds, const wire_value *value, uint64_t *bytes)
{
    static _Alignas(GANTRY_ALIGNMENT) const char unread = 0;
    wire_value largest = *value;
    for (int axis = 0; axis < value->shape.rank; axis++) {
        largest.shape.extents[axis] = extent_at(bounds, value->shape.extents[axis]);
    }
    gantry_tensor *tensor = NULL;
    TRY(tensor_of(&largest, (void *)&unread, NULL, &tensor));
    *bytes = gantry_tensor_bytes(tensor);
    gantry_release(tensor);
    return GANTRY_OK;
}

/* With `bounds` NULL, it must be fixed. */
static bool is_valid_shape(const int64_t *bounds, const wire_shape *shape)
{
    if (shape->rank < 0 || shape->rank > GANTRY_MAX_RANK) {
        return false;
    }
    int64_t elements = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t extent = shape->extents[axis];
        if (extent < 0 && (!bounds || extent < -GANTRY_MAX_SIZES || !extent_at(bounds, extent))) {
            return false;
        }
        extent = extent_at(bounds, extent);
        if (__builtin_mul_overflow(elements, extent ? extent : 1, &elements)) {
            return false;
        }
    }
    return elements <= MOST_ELEMENTS;
}

static gantry_status check_value(const int64_t *bounds, const wire_value *value)
{
    if (value->lifetime > GANTRY_LIFETIME_STATE || value->format >= GANTRY_DTYPE_LIMIT ||
        !gantry_dtype_describe((gantry_dtype)value->format)) {
        return MALFORMED("a value has an unknown lifetime or dtype");
    }
    bool is_fixed = value->lifetime >= GANTRY_LIFETIME_CONSTANT || is_packed(value);
    if (!is_valid_shape(is_fixed ? NULL : bounds, &value->shape)) {
        return MALFORMED("a value has an impossible shape");
    }
    if (!value->buffer && (is_fixed || value->lifetime == GANTRY_LIFETIME_RUN)) {
        return MALFORMED("a value that lasts has no memory");
    }
    return is_packed(value) && (value->lifetime == GANTRY_LIFETIME_STATE || value->shape.rank != 2)
               ? MALFORMED("a block format is not that of a constant matrix")
               : GANTRY_OK;
}

static gantry_status check_node(const wire_node *node)
{
    if (!is_known_op(node->op) || node->input_count > WIRE_MOST_INPUTS) {
        return MALFORMED("a node has an unknown op, or too many inputs");
    }
    if (node->axis < 0 || node->axis >= GANTRY_MAX_RANK ||
        !memchr(node->name, '\0', sizeof node->name)) {
        return MALFORMED("a node has an impossible axis or name");
    }
    return GANTRY_OK;
}

static gantry_status check_records(const split *decoded)
{
    const wire_split *head = decoded->head;
    for (int i = 0; i < GANTRY_MAX_SIZES; i++) {
        int64_t bound = head->bounds[i];
        int base = head->bases[i];
        if (bound && (bound < 0 || bound > MOST_ELEMENTS || base > i || !head->bounds[base] ||
                      head->bases[base] != base || bound % head->bounds[base])) {
            return MALFORMED("a size is out of range, or no multiple of its base");
        }
    }
    for (size_t i = 0; i < head->value_count; i++) {
        TRY(check_value(head->bounds, &decoded->values[i]));
    }
    uint64_t operands = 0;
    for (size_t i = 0; i < head->node_count; i++) {
        TRY(check_node(&decoded->nodes[i]));
        operands += decoded->nodes[i].input_count + 1;
    }
    for (size_t i = 0; i < head->operand_count; i++) {
        const wire_operand *operand = &decoded->operands[i];
        if (operand->value >= head->value_count || !is_valid_shape(head->bounds, &operand->shape)) {
            return MALFORMED("an operand has an unknown value or an impossible shape");
        }
    }
    return operands == head->operand_count ? GANTRY_OK
                                           : MALFORMED("the operands are not those of the nodes");
}

gantry_status split_decode(const void *data, size_t bytes, split *decoded)
{
    wire_split counts = {0};
    memcpy(&counts, data, bytes < sizeof counts ? 0 : sizeof counts);
    if (bytes > WIRE_SPLIT_BYTES || counts.value_count > bytes || counts.node_count > bytes ||
        counts.operand_count > bytes || wire_split_bytes(&counts) != bytes) {
        return MALFORMED("its length is not that of its records");
    }
    decoded->head = malloc(bytes);
    if (!decoded->head) {
        return OUT_OF_MEMORY();
    }
    memcpy(decoded->head, data, bytes);
    decoded->values = (const wire_value *)(decoded->head + 1);
    decoded->nodes = (const wire_node *)(decoded->values + counts.value_count);
    decoded->operands = (const wire_operand *)(decoded->nodes + counts.node_count);
    return check_records(decoded);
}
