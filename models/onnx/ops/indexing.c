/* Gathers and scatters. Those by element or by tuple become ones along the first axis of a table.
 */
#include "models/onnx/step.h"

/* x as a table, and which of its rows are meant. */
typedef struct addressing {
    gantry_value *table; /* [rows, width] */
    gantry_value *rows;  /* [count] */
    shape picked;        /* of what they address */
} addressing;

static gantry_value *from_start(step *self, gantry_value *indices, int64_t extent)
{
    return SELECT(WITH(LESS, indices, 0), WITH(ADD, indices, (double)extent), indices);
}

static gantry_value *gather(step *self)
{
    gantry_value *x = input(self, 0);
    shape from = shape_of(x);
    int axis = axis_of(self, integer_attribute(self, "axis", 0), from.rank);
    int64_t extent = from.extents[axis];
    gantry_value *indices = input(self, 1);
    integers fixed = known_integers(self, 1);
    bool has_negative = known(self, 1) == NULL;
    for (size_t i = 0; i < fixed.count; i++) {
        if (fixed.items[i] < -extent || fixed.items[i] >= extent) {
            return step_fail(self, FAIL(GANTRY_ERROR_INDEX,
                                        "index %" PRId64 " is outside an axis of %" PRId64,
                                        fixed.items[i], extent));
        }
        has_negative |= fixed.items[i] < 0;
    }
    if (fixed.count == 1 && gantry_value_rank(indices) == 0) {
        x = gantry_slice(self->graph, x, axis, (fixed.items[0] + extent) % extent, 1, 1);
        memmove(from.extents + axis, from.extents + axis + 1,
                (size_t)(--from.rank - axis) * sizeof(int64_t));
        return reshape(self, x, from);
    }
    return gantry_gather(self->graph, x, has_negative ? from_start(self, indices, extent) : indices,
                         axis);
}

/* Appends a digit to each row number. Looking it up fails the run if it is out of range. */
static gantry_value *add_digit(step *self, gantry_value *rows, gantry_value *digit, int64_t extent)
{
    digit = gantry_gather(self->graph, gantry_iota(self->graph, GANTRY_I64, extent),
                          from_start(self, digit, extent), 0);
    return BINARY(ADD, WITH(MULTIPLY, rows, (double)extent), digit);
}

static addressing address(step *self, gantry_value *rows, shape picked, int indexed_axes)
{
    gantry_value *x = input(self, 0);
    shape from = shape_of(x);
    int64_t width = extent_product(from, indexed_axes, from.rank);
    addressing result = {
        RESHAPE(x, extent_product(from, 0, indexed_axes), width),
        RESHAPE(broadcast(self, rows, picked), extent_product(picked, 0, picked.rank)), picked};
    for (int axis = indexed_axes; axis < from.rank; axis++) {
        add_extent(self, &result.picked, from.extents[axis]);
    }
    return result;
}

static addressing address_elements(step *self)
{
    gantry_value *indices = input(self, 1);
    shape from = shape_of(input(self, 0));
    shape picked = shape_of(indices);
    int indexed = axis_of(self, integer_attribute(self, "axis", 0), from.rank);
    gantry_value *rows = gantry_size_value(self->graph, 0);
    if (picked.rank != from.rank) {
        REFUSE("the indices must have the rank of the data");
    }
    for (int axis = 0; axis < from.rank; axis++) {
        gantry_value *own = gantry_iota(self->graph, GANTRY_I64, picked.extents[axis]);
        rows = add_digit(self, rows, axis == indexed ? indices : along(self, own, axis, from.rank),
                         from.extents[axis]);
    }
    return address(self, rows, picked, from.rank);
}

static addressing address_tuples(step *self)
{
    gantry_value *indices = input(self, 1);
    shape from = shape_of(input(self, 0));
    shape picked = shape_of(indices);
    int64_t batch_axes = integer_attribute(self, "batch_dims", 0);
    if (batch_axes < 0 || batch_axes >= picked.rank ||
        batch_axes + picked.extents[picked.rank - 1] > from.rank ||
        memcmp(from.extents, picked.extents, (size_t)batch_axes * sizeof(int64_t)) != 0) {
        REFUSE("the indices do not fit the data");
        return (addressing){0};
    }
    int first = (int)batch_axes;
    int length = (int)picked.extents[--picked.rank];
    shape batch = picked;
    for (int axis = first; axis < batch.rank; axis++) {
        batch.extents[axis] = 1;
    }
    gantry_value *rows =
        reshape(self, gantry_iota(self->graph, GANTRY_I64, extent_product(from, 0, first)), batch);
    for (int i = 0; i < length; i++) {
        gantry_value *digit =
            reshape(self, gantry_slice(self->graph, indices, -1, i, 1, 1), picked);
        rows = add_digit(self, rows, digit, from.extents[first + i]);
    }
    return address(self, rows, picked, first + length);
}

enum { BY_ELEMENT, BY_TUPLE };

static gantry_value *gather_addressed(step *self)
{
    addressing at = self->code == BY_TUPLE ? address_tuples(self) : address_elements(self);
    return reshape(self, gantry_gather(self->graph, at.table, at.rows, 0), at.picked);
}

/* The order that sorts `keys`, which are below `limit`: a stable split by each bit in turn. */
static gantry_value *sorting_order(step *self, gantry_value *keys, int64_t limit)
{
    gantry_graph *graph = self->graph;
    int64_t count = shape_of(keys).extents[0];
    gantry_value *own = gantry_iota(graph, GANTRY_I64, count);
    gantry_value *order = own;
    for (int64_t weight = 1; weight < limit; weight *= 2) {
        gantry_value *sorted = gantry_gather(graph, keys, order, 0);
        gantry_value *bit = WITH(REMAINDER, WITH(DIVIDE, sorted, (double)weight), 2);
        gantry_value *ones = gantry_scan(graph, GANTRY_REDUCE_SUM, bit, 0);
        gantry_value *later = BINARY(SUBTRACT, ones, gantry_slice(graph, ones, 0, count - 1, 1, 1));
        gantry_value *place = SELECT(WITH(EQUAL, bit, 0), BINARY(SUBTRACT, own, ones),
                                     WITH(ADD, later, (double)(count - 1)));
        order = gantry_scatter(graph, order, place, order, 0);
    }
    return order;
}

/* A plain scatter keeps one update of each row. So the updates are sorted by row, each run of them
 * is combined into its last by doubling, and the others go to a spare row. */
static gantry_value *scatter_combined(step *self, addressing at, gantry_value *updates,
                                      gantry_op op)
{
    gantry_graph *graph = self->graph;
    int64_t limit = shape_of(at.table).extents[0];
    int64_t count = shape_of(at.rows).extents[0];
    gantry_value *order = sorting_order(self, at.rows, limit);
    gantry_value *rows = gantry_gather(graph, at.rows, order, 0);
    updates = gantry_gather(graph, updates, order, 0);
    for (int64_t back = 1; back < count; back *= 2) {
        gantry_value *is_same = BINARY(EQUAL, rows, pad_axis(self, rows, 0, back, -back, -1));
        gantry_value *joined =
            gantry_binary(graph, op, pad_axis(self, updates, 0, back, -back, 0), updates);
        updates = SELECT(RESHAPE(is_same, count, 1), joined, updates);
    }
    updates = gantry_binary(graph, op, gantry_gather(graph, at.table, rows, 0), updates);
    gantry_value *is_followed = BINARY(EQUAL, rows, pad_axis(self, rows, 0, -1, 1, -1));
    rows = SELECT(is_followed, number(self, rows, (double)limit), rows);
    gantry_value *table =
        gantry_scatter(graph, pad_axis(self, at.table, 0, 0, 1, 0), rows, updates, 0);
    return pad_axis(self, table, 0, 0, -1, 0);
}

static gantry_value *scatter_addressed(step *self)
{
    static const gantry_op ops[] = {GANTRY_OP_COPY, GANTRY_OP_ADD, GANTRY_OP_MULTIPLY,
                                    GANTRY_OP_MAXIMUM, GANTRY_OP_MINIMUM};
    addressing at = self->code == BY_TUPLE ? address_tuples(self) : address_elements(self);
    gantry_op op = ops[choice_attribute(self, "reduction")];
    gantry_value *updates = input(self, 2);
    if (!same_shape(shape_of(updates), at.picked)) {
        return REFUSE("the updates do not have the shape of what the indices address");
    }
    int64_t count = shape_of(at.rows).extents[0];
    updates = RESHAPE(updates, count, shape_of(at.table).extents[1]);
    gantry_value *table = op == GANTRY_OP_COPY || count == 0
                              ? gantry_scatter(self->graph, at.table, at.rows, updates, 0)
                              : scatter_combined(self, at, updates, op);
    return reshape(self, table, shape_of(input(self, 0)));
}

static gantry_value *triangle(step *self)
{
    gantry_value *x = input(self, 0);
    shape from = shape_of(x);
    int64_t height = from.extents[axis_of(self, -2, from.rank)];
    int64_t width = from.extents[axis_of(self, -1, from.rank)];
    gantry_value *diagonal =
        BINARY(SUBTRACT, gantry_iota(self->graph, GANTRY_I64, width),
               RESHAPE(gantry_iota(self->graph, GANTRY_I64, height), height, 1));
    gantry_value *edge = has_input(self, 1) ? reshape(self, input(self, 1), (shape){0})
                                            : gantry_size_value(self->graph, 0);
    gantry_value *is_kept = integer_attribute(self, "upper", 1) != 0
                                ? BINARY(LESS_EQUAL, edge, diagonal)
                                : BINARY(LESS_EQUAL, diagonal, edge);
    return SELECT(is_kept, x, number(self, x, 0));
}

#define REDUCTIONS "reduction=none|add|mul|max|min"

const onnx_op onnx_indexing_ops[] = {
    {"Gather", 1, 2, 2, gather, .attributes = "axis"},
    {"GatherElements", 11, 2, 2, gather_addressed, "axis", .code = BY_ELEMENT},
    {"GatherND", 11, 2, 2, gather_addressed, "batch_dims", .code = BY_TUPLE},
    {"ScatterElements", 11, 3, 3, scatter_addressed, "axis " REDUCTIONS, .code = BY_ELEMENT},
    {"ScatterND", 11, 3, 3, scatter_addressed, REDUCTIONS, .code = BY_TUPLE},
    {"Trilu", 14, 1, 2, triangle, .attributes = "upper"},
    {0},
};
