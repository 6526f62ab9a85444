/* Builds the graph of a split. Its nodes write memory that others view with strides; here each
 * write becomes a value, and each operand a view of the latest. */
#include "tools/serve/rebuild.h"

#include <stdio.h>
#include <stdlib.h>

const char *size_name(int index)
{
    static const char names[GANTRY_MAX_SIZES][3] = {"n0", "n1", "n2", "n3", "n4", "n5", "n6", "n7",
                                                    "n8", "n9", "na", "nb", "nc", "nd", "ne", "nf"};
    return names[index];
}

/* In the terms of the graph; returns `extents`. */
static int64_t *graph_shape(const builder *self, const wire_shape *shape, int64_t *extents)
{
    for (int axis = 0; axis < shape->rank; axis++) {
        extents[axis] = extent_at(self->sizes, shape->extents[axis]);
    }
    return extents;
}

gantry_value *reshape_to(const builder *self, gantry_value *x, const wire_shape *shape)
{
    int64_t extents[GANTRY_MAX_RANK];
    return gantry_reshape(self->graph, x, (int)shape->rank, graph_shape(self, shape, extents));
}

/* The shape of a value of the graph, in the terms of the wire. */
static gantry_status shape_of(const builder *self, const gantry_value *x, wire_shape *shape)
{
    TRY(gantry_graph_status(self->graph));
    *shape = (wire_shape){.rank = gantry_value_rank(x)};
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t extent = shape->extents[axis] = gantry_value_shape(x)[axis];
        int size = 0;
        while (extent < 0 && size < GANTRY_MAX_SIZES && self->sizes[size] != extent) {
            size++;
        }
        TRY(size == GANTRY_MAX_SIZES ? MALFORMED("a result has an unknown size") : GANTRY_OK);
        shape->extents[axis] = extent < 0 ? -1 - size : extent;
    }
    return GANTRY_OK;
}

static const char *add_port(const builder *self, size_t index, const wire_shape *shape)
{
    program *target = self->target;
    port *added = &target->ports[target->port_count];
    *added = (port){.dtype = (gantry_dtype)target->split.values[index].format,
                    .shape = *shape,
                    .data = target->homes[index].data};
    snprintf(added->name, sizeof added->name, "port %zu", target->port_count++);
    return added->name;
}

/* Results may reuse the memory of streamed weights, so the constant is a copy. */
static gantry_status load_streamed(builder *self, size_t index)
{
    const wire_value *value = &self->target->split.values[index];
    const home *source = &self->target->homes[index];
    size_t bytes = (source->bytes / GANTRY_ALIGNMENT + 1) * GANTRY_ALIGNMENT;
    void *copy = aligned_alloc(GANTRY_ALIGNMENT, bytes);
    if (!copy) {
        return OUT_OF_MEMORY();
    }
    memcpy(copy, source->data, source->bytes);
    gantry_tensor *tensor = NULL;
    gantry_status status = tensor_of(value, copy, free, &tensor);
    if (status != GANTRY_OK) {
        free(copy);
        return status;
    }
    self->slots[index].current = gantry_constant(self->graph, NULL, tensor);
    gantry_release(tensor);
    return GANTRY_OK;
}

gantry_status load_value(builder *self, size_t index)
{
    const wire_value *value = &self->target->split.values[index];
    const resident *kept = self->target->homes[index].resident;
    gantry_value **current = &self->slots[index].current;
    gantry_dtype dtype = (gantry_dtype)value->format;
    int rank = (int)value->shape.rank;
    int64_t extents[GANTRY_MAX_RANK];
    graph_shape(self, &value->shape, extents);
    if (*current) {
        return GANTRY_OK;
    }
    if (!value->buffer) {
        return MALFORMED("a value without memory is read before it is written");
    }
    if (kept) {
        *current = kept->tensor ? gantry_constant(self->graph, NULL, kept->tensor)
                                : gantry_state(self->graph, kept->name, dtype, rank, extents);
    } else if (is_packed(value)) {
        TRY(load_streamed(self, index));
    } else {
        *current =
            gantry_input(self->graph, add_port(self, index, &value->shape), dtype, rank, extents);
    }
    return gantry_graph_status(self->graph);
}

static gantry_value *view_of(const builder *self, gantry_value *x, const wire_shape *shape,
                             const int64_t *strides, int64_t offset)
{
    int64_t extents[GANTRY_MAX_RANK];
    return gantry_view(self->graph, x, (int)shape->rank, graph_shape(self, shape, extents), strides,
                       offset);
}

static gantry_status read_operand(builder *self, const wire_operand *operand, gantry_value **read)
{
    slot *source = &self->slots[operand->value];
    TRY(join_parts(self, operand->value));
    TRY(load_value(self, operand->value));
    /* Once, or each reader would make a copy of its own. */
    if (source->is_view) {
        wire_shape shape;
        int64_t strides[GANTRY_MAX_RANK];
        TRY(shape_of(self, source->current, &shape));
        dense_strides(self->bounds, &shape, strides);
        source->current = view_of(self, source->current, &shape, strides, 0);
        source->is_view = false;
    }
    *read =
        is_packed(&self->target->split.values[operand->value])
            ? source->current
            : view_of(self, source->current, &operand->shape, operand->strides, operand->offset);
    return gantry_graph_status(self->graph);
}

/* A node that writes a state is a copy or a scatter of rows, whose axes may have been merged. */
static gantry_status update_state(builder *self, const wire_node *node,
                                  const wire_operand *operands, gantry_value *const *inputs)
{
    size_t index = operands[node->input_count].value;
    wire_shape shape = self->target->split.values[index].shape;
    gantry_value **state = &self->slots[index].current;
    TRY(load_value(self, index));
    if (node->op == GANTRY_OP_COPY) {
        *state = gantry_update(self->graph, *state, reshape_to(self, inputs[0], &shape));
    } else if (node->op == GANTRY_OP_SCATTER && node->input_count == 3 && node->axis == 0 &&
               operands[0].value == index && operands[1].shape.rank == 1) {
        shape.extents[0] = operands[1].shape.extents[0];
        *state =
            gantry_update_rows(self->graph, *state, inputs[1], reshape_to(self, inputs[2], &shape));
    } else {
        return MALFORMED("a state is written by neither a copy nor a scatter of rows");
    }
    gantry_name(self->graph, *state, node->name);
    return gantry_graph_status(self->graph);
}

static gantry_status write_result(builder *self, const wire_node *node, const wire_operand *output,
                                  gantry_value *const *inputs)
{
    const wire_value *value = &self->target->split.values[output->value];
    slot *own = &self->slots[output->value];
    int64_t extents[GANTRY_MAX_RANK] = {0};
    gantry_value *result = build_op(self->graph, node, inputs, (gantry_dtype)value->format,
                                    graph_shape(self, &output->shape, extents));
    wire_shape shape;
    TRY(shape_of(self, result, &shape));
    int64_t elements = shape_elements(self->bounds, &output->shape);
    if (gantry_value_dtype(result) != value->format ||
        shape_elements(self->bounds, &shape) != elements) {
        return MALFORMED("a result does not have the dtype and size of its output");
    }
    gantry_name(self->graph, result, *node->name ? node->name : NULL);
    own->is_written = true;
    if (elements != shape_elements(self->bounds, &value->shape)) {
        return write_part(self, output, result);
    }
    own->current = result;
    own->is_view = result == inputs[0]; /* a copy that changes nothing */
    own->part_count = 0;
    return GANTRY_OK;
}

static gantry_status add_node(builder *self, const wire_node *node, const wire_operand *operands)
{
    gantry_value *inputs[WIRE_MOST_INPUTS] = {NULL};
    for (uint32_t i = 0; i < node->input_count; i++) {
        TRY(read_operand(self, &operands[i], &inputs[i]));
    }
    const wire_operand *output = &operands[node->input_count];
    const wire_value *value = &self->target->split.values[output->value];
    if (value->lifetime == GANTRY_LIFETIME_CONSTANT || is_packed(value)) {
        return MALFORMED("a constant is written");
    }
    return value->lifetime == GANTRY_LIFETIME_STATE ? update_state(self, node, operands, inputs)
                                                    : write_result(self, node, output, inputs);
}

static gantry_status add_output(builder *self, size_t index)
{
    TRY(join_parts(self, index));
    gantry_value *result = self->slots[index].current;
    wire_shape shape;
    TRY(shape_of(self, result, &shape));
    return gantry_output(self->graph, add_port(self, index, &shape), result);
}

/* A multiple of a size is made by merging axes. The value that does so is never used. */
static int64_t declare_size(const builder *self, int index)
{
    int base = self->target->split.head->bases[index];
    if (base == index) {
        return gantry_size(self->graph, size_name(index), self->bounds[index],
                           GANTRY_SIZE_RUN_TIME);
    }
    int64_t shape[] = {self->sizes[base], self->bounds[index] / self->bounds[base]};
    gantry_value *rows = gantry_broadcast(self->graph, gantry_size_value(self->graph, 0), 2, shape);
    rows = gantry_reshape(self->graph, rows, 1, (int64_t[]){-1});
    return rows ? gantry_value_shape(rows)[0] : 0;
}

static gantry_status build(builder *self)
{
    const split *source = &self->target->split;
    for (int i = 0; i < GANTRY_MAX_SIZES; i++) {
        self->sizes[i] = self->bounds[i] ? declare_size(self, i) : 0;
    }
    const wire_operand *operands = source->operands;
    for (size_t i = 0; i < source->head->node_count; i++) {
        TRY(add_node(self, &source->nodes[i], operands));
        operands += source->nodes[i].input_count + 1;
    }
    for (size_t i = 0; i < source->head->value_count; i++) {
        bool is_needed = source->values[i].lifetime == GANTRY_LIFETIME_RUN;
        TRY(is_needed && self->slots[i].is_written ? add_output(self, i) : GANTRY_OK);
    }
    return gantry_graph_status(self->graph);
}

gantry_status rebuild(program *target, gantry_graph *graph)
{
    size_t count = target->split.head->value_count;
    builder self = {target, graph, target->split.head->bounds,
                    .slots = calloc(count + 1, sizeof(slot))};
    if (!self.slots) {
        return OUT_OF_MEMORY();
    }
    target->port_count = 0;
    gantry_status status = build(&self);
    for (size_t i = 0; i < count; i++) {
        free(self.slots[i].parts);
    }
    free(self.slots);
    return status;
}
