#include "models/onnx/step.h"

#include <stdio.h>

/* Tables of indices are along one axis. */
#define MOST_TABLE_ITEMS (1 << 26)

gantry_status step_status(const step *self)
{
    const build *job = self->build;
    return job->status != GANTRY_OK ? FAIL(job->status, "%s", job->message)
                                    : gantry_graph_status(self->graph);
}

gantry_value *step_fail(step *self, gantry_status status)
{
    build *job = self->build;
    if (status != GANTRY_OK && job->status == GANTRY_OK) {
        gantry_status earlier = gantry_graph_status(self->graph);
        job->status = earlier != GANTRY_OK ? earlier : status;
        snprintf(job->message, sizeof job->message, "%s", gantry_error_message());
    }
    return NULL;
}

void *new_table(step *self, int64_t count, size_t size)
{
    if (count < 0 || count > MOST_TABLE_ITEMS) {
        return step_fail(self, FAIL(GANTRY_ERROR_LIMIT, "it needs a table of over 2^26 numbers"));
    }
    void *table = pool_allocate(self->memory, (size_t)count, size);
    step_fail(self, table != NULL ? GANTRY_OK : FAIL_MEMORY("a table"));
    return step_status(self) == GANTRY_OK ? table : NULL;
}

bool has_input(const step *self, size_t index)
{
    return index < self->input_count && self->inputs[index] != NULL;
}

gantry_value *input(step *self, size_t index)
{
    if (!has_input(self, index)) {
        return NULL;
    }
    uint32_t flags = self->node->op->flags;
    gantry_value *x = operand(self, self->inputs[index]);
    if (self->stored_rank > 0 && (index == 0 || flags & POINTWISE)) {
        x = channels_last(self, with_rank(self, x, self->stored_rank));
    }
    return flags & WIDENS ? widen(self, x) : x;
}

const gantry_tensor *known(const step *self, size_t index)
{
    return has_input(self, index) ? slot_of(self->build, self->inputs[index])->tensor : NULL;
}

integers known_integers(step *self, size_t index)
{
    const gantry_tensor *tensor = known(self, index);
    if (tensor == NULL) {
        return (integers){0};
    }
    if (is_float(gantry_tensor_describe(tensor)->dtype)) {
        REFUSE("input %zu must hold integers", index + 1);
    }
    size_t count = tensor_count(tensor);
    int64_t *items = new_table(self, (int64_t)count, sizeof *items);
    for (size_t i = 0; items != NULL && i < count; i++) {
        items[i] = tensor_integer(tensor, i);
    }
    return (integers){items != NULL ? count : 0, items};
}

double known_real(step *self, size_t index, double fallback)
{
    const gantry_tensor *tensor = known(self, index);
    if (tensor != NULL && tensor_count(tensor) != 1) {
        REFUSE("input %zu must be one number", index + 1);
        return fallback;
    }
    return tensor != NULL ? tensor_real(tensor, 0) : fallback;
}

void set_output(step *self, size_t index, gantry_value *value)
{
    if (index < self->output_count) {
        self->outputs[index] = value;
    }
}

static const Onnx__AttributeProto *attribute(step *self, const char *name,
                                             Onnx__AttributeProto__AttributeType type)
{
    const Onnx__AttributeProto *found = onnx_find_attribute(self->node->proto, name);
    if (found != NULL && found->type != type) {
        step_fail(self, FAIL(GANTRY_ERROR_FILE, "its attribute %s has the wrong type", name));
        return NULL;
    }
    return found;
}

#define ATTRIBUTE(name, type) attribute(self, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##type)

int64_t integer_attribute(step *self, const char *name, int64_t fallback)
{
    const Onnx__AttributeProto *found = ATTRIBUTE(name, INT);
    return found != NULL ? found->i : fallback;
}

double real_attribute(step *self, const char *name, double fallback)
{
    const Onnx__AttributeProto *found = ATTRIBUTE(name, FLOAT);
    return found != NULL ? found->f : fallback;
}

integers list_attribute(step *self, const char *name)
{
    const Onnx__AttributeProto *found = ATTRIBUTE(name, INTS);
    return found != NULL ? (integers){found->n_ints, found->ints} : (integers){0};
}

gantry_dtype dtype_attribute(step *self, const char *name, int64_t fallback)
{
    gantry_dtype dtype = GANTRY_F32;
    step_fail(self, onnx_dtype(integer_attribute(self, name, fallback), &dtype));
    return dtype;
}

int choice_attribute(step *self, const char *name)
{
    const Onnx__AttributeProto *found = ATTRIBUTE(name, STRING);
    return found != NULL ? onnx_choice(self->node->op, found) : 0;
}

integers list_of(step *self, const char *name, size_t index)
{
    return has_input(self, index) ? known_integers(self, index) : list_attribute(self, name);
}

shape shape_of(const gantry_value *x)
{
    shape result = {.rank = x != NULL ? gantry_value_rank(x) : 0};
    for (int axis = 0; axis < result.rank; axis++) {
        result.extents[axis] = gantry_value_shape(x)[axis];
    }
    return result;
}

bool same_shape(shape a, shape b)
{
    return a.rank == b.rank && memcmp(a.extents, b.extents, (size_t)a.rank * sizeof(int64_t)) == 0;
}

int64_t extent_product(shape of, int first, int end)
{
    int64_t product = 1;
    for (int axis = first; axis < end; axis++) {
        product *= of.extents[axis];
    }
    return product;
}

void add_extent(step *self, shape *to, int64_t extent)
{
    if (to->rank < GANTRY_MAX_RANK) {
        to->extents[to->rank++] = extent;
    } else {
        step_fail(self, FAIL(GANTRY_ERROR_LIMIT, "it needs more than %d axes", GANTRY_MAX_RANK));
    }
}

shape shape_from(step *self, integers extents)
{
    shape result = {0};
    for (size_t i = 0; i < extents.count && i <= GANTRY_MAX_RANK; i++) {
        add_extent(self, &result, extents.items[i]);
    }
    return result;
}

int axis_of(step *self, int64_t axis, int rank)
{
    if (axis < -rank || axis >= rank) {
        REFUSE("a value of rank %d has no axis %" PRId64, rank, axis);
        return 0;
    }
    int place = (int)(axis < 0 ? axis + rank : axis);
    if (self->stored_rank == 0 || place == 0) {
        return place;
    }
    return place == 1 ? rank - 1 : place - 1;
}

uint32_t axes_of(step *self, integers axes, int rank)
{
    uint32_t bits = 0;
    for (size_t i = 0; i < axes.count; i++) {
        bits |= 1U << axis_of(self, axes.items[i], rank);
    }
    return bits;
}

gantry_value *number(step *self, const gantry_value *like, double amount)
{
    return gantry_scalar(self->graph, gantry_value_dtype(like), amount);
}

gantry_value *with_number(step *self, gantry_op op, gantry_value *x, double amount)
{
    return gantry_binary(self->graph, op, x, number(self, x, amount));
}

gantry_value *widen(step *self, gantry_value *x)
{
    gantry_dtype dtype = gantry_value_dtype(x);
    return dtype == GANTRY_F16 || dtype == GANTRY_BF16 ? CAST(x, GANTRY_F32) : x;
}

gantry_value *reshape(step *self, gantry_value *x, shape to)
{
    return gantry_reshape(self->graph, x, to.rank, to.extents);
}

gantry_value *broadcast(step *self, gantry_value *x, shape to)
{
    return gantry_broadcast(self->graph, x, to.rank, to.extents);
}

gantry_value *with_rank(step *self, gantry_value *x, int rank)
{
    shape from = shape_of(x);
    shape to = {0};
    for (int axis = from.rank > rank ? 0 : from.rank - rank; axis < from.rank; axis++) {
        add_extent(self, &to, axis < 0 ? 1 : from.extents[axis]);
    }
    return reshape(self, x, to);
}

gantry_value *along(step *self, gantry_value *vector, int axis, int rank)
{
    shape from = shape_of(vector);
    shape to = {0};
    while (to.rank < rank) {
        add_extent(self, &to, to.rank == axis ? extent_product(from, 0, from.rank) : 1);
    }
    return reshape(self, vector, to);
}

gantry_value *permute(step *self, gantry_value *x, const int *order)
{
    int held[GANTRY_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    for (int axis = 0; axis < gantry_value_rank(x); axis++) {
        for (int other = axis + 1; other < gantry_value_rank(x); other++) {
            if (held[other] == order[axis]) {
                x = gantry_transpose(self->graph, x, axis, other);
                held[other] = held[axis];
                break;
            }
        }
    }
    return x;
}

gantry_value *move_axis(step *self, gantry_value *x, int from, int to)
{
    for (int direction = from < to ? 1 : -1; from != to; from += direction) {
        x = gantry_transpose(self->graph, x, from, from + direction);
    }
    return x;
}

gantry_value *channels_last(step *self, gantry_value *x)
{
    return move_axis(self, x, 1, gantry_value_rank(x) - 1);
}

gantry_value *channels_first(step *self, gantry_value *x)
{
    return move_axis(self, x, gantry_value_rank(x) - 1, 1);
}

gantry_value *flip(step *self, gantry_value *x, int axis)
{
    int64_t extent = shape_of(x).extents[axis];
    return gantry_slice(self->graph, x, axis, extent - 1, extent, -1);
}

gantry_value *pad_axis(step *self, gantry_value *x, int axis, int64_t before, int64_t after,
                       double fill)
{
    int64_t amounts[2][GANTRY_MAX_RANK] = {{0}};
    int64_t extent = shape_of(x).extents[axis] + before + after;
    amounts[0][axis] = before > 0 ? before : 0;
    amounts[1][axis] = after > 0 ? after : 0;
    x = gantry_pad(self->graph, x, amounts[0], amounts[1], fill);
    return before < 0 || after < 0
               ? gantry_slice(self->graph, x, axis, amounts[0][axis] - before, extent, 1)
               : x;
}

gantry_value *take(step *self, gantry_value *x, int axis, const int64_t *indices, int64_t count)
{
    return gantry_gather(self->graph, x, gantry_array(self->graph, GANTRY_I64, 1, &count, indices),
                         axis);
}

gantry_value *mean(step *self, gantry_value *x, uint32_t axes)
{
    shape from = shape_of(x);
    double count = 1;
    for (int axis = 0; axis < from.rank; axis++) {
        count *= axes >> axis & 1 ? (double)from.extents[axis] : 1;
    }
    return WITH(DIVIDE, gantry_reduce(self->graph, GANTRY_REDUCE_SUM, x, axes, true), count);
}
