#include "twin.h"

#include <string.h>

static array *copy_of(array *y, const array *x)
{
    memcpy(y->cells, x->cells, (size_t)y->count * sizeof(cell));
    return y;
}

array *twin_reshape(array *x, shape extents)
{
    gantry_value *value = gantry_reshape(x->twin->graph, x->value, extents.rank, extents.extents);
    return copy_of(twin_array(x->twin, value, "reshape", x, NULL, NULL), x);
}

array *twin_broadcast(array *x, shape extents)
{
    gantry_value *value = gantry_broadcast(x->twin->graph, x->value, extents.rank, extents.extents);
    array *y = twin_array(x->twin, value, "broadcast", x, NULL, NULL);
    for (int64_t i = 0; i < y->count; i++) {
        shape index = array_index(y, i);
        y->cells[i] = *array_at(x, &index);
    }
    return y;
}

array *twin_transpose(array *x, int first_axis, int second_axis)
{
    gantry_value *value = gantry_transpose(x->twin->graph, x->value, first_axis, second_axis);
    array *y = twin_array(x->twin, value, "transpose", x, NULL, NULL);
    for (int64_t i = 0; i < y->count; i++) {
        shape index = array_index(y, i);
        int64_t first = index.extents[first_axis];
        index.extents[first_axis] = index.extents[second_axis];
        index.extents[second_axis] = first;
        y->cells[i] = *array_at(x, &index);
    }
    return y;
}

array *twin_slice(array *x, int axis, int64_t start, int64_t count, int64_t step)
{
    gantry_value *value = gantry_slice(x->twin->graph, x->value, axis, start, count, step);
    array *y = twin_array(x->twin, value, "slice", x, NULL, NULL);
    for (int64_t i = 0; i < y->count; i++) {
        shape index = array_index(y, i);
        index.extents[axis] = start + (index.extents[axis] * step);
        y->cells[i] = *array_at(x, &index);
    }
    return y;
}

static void paste(array *y, const array *x, const shape *corner)
{
    for (int64_t i = 0; i < x->count; i++) {
        shape index = array_index(x, i);
        for (int axis = 0; axis < index.rank; axis++) {
            index.extents[axis] += corner->extents[axis];
        }
        *array_at(y, &index) = x->cells[i];
    }
}

array *twin_concatenate(int axis, array *first, array *second)
{
    gantry_value *parts[] = {first->value, second->value};
    gantry_value *value = gantry_concatenate(first->twin->graph, axis, COUNT(parts), parts);
    array *y = twin_array(first->twin, value, "concatenate", first, second, NULL);
    shape corner = {0};
    paste(y, first, &corner);
    corner.extents[axis] = first->shape.extents[axis];
    paste(y, second, &corner);
    return y;
}

array *twin_pad(array *x, shape before, shape after, double fill)
{
    gantry_value *value = gantry_pad(x->twin->graph, x->value, before.extents, after.extents, fill);
    array *y = twin_array(x->twin, value, "pad", x, NULL, NULL);
    for (int64_t i = 0; i < y->count; i++) {
        y->cells[i] = cell_number(y->dtype, fill);
    }
    paste(y, x, &before);
    return y;
}

/* If not, the run must fail. */
static bool all_in_range(const array *indices, int64_t extent)
{
    for (int64_t i = 0; i < indices->count; i++) {
        if (indices->cells[i].bits >= (uint64_t)extent) {
            indices->twin->expected = GANTRY_ERROR_INDEX;
            return false;
        }
    }
    return true;
}

static int64_t stride_of(const array *x, int axis)
{
    int64_t stride = 1;
    while (++axis < x->shape.rank) {
        stride *= x->shape.extents[axis];
    }
    return stride;
}

/* The cell of `table` that matches cell `flat` of a gather's result or a scatter's updates. */
static int64_t indexed(const array *table, const array *indices, int axis, int64_t flat)
{
    int64_t stride = stride_of(table, axis);
    int64_t outer = flat / stride / indices->count;
    int64_t index = (int64_t)indices->cells[flat / stride % indices->count].bits;
    return (((outer * table->shape.extents[axis]) + index) * stride) + (flat % stride);
}

array *twin_gather(array *x, array *indices, int axis)
{
    gantry_value *value = gantry_gather(x->twin->graph, x->value, indices->value, axis);
    array *y = twin_array(x->twin, value, "gather", x, indices, NULL);
    bool valid = all_in_range(indices, x->shape.extents[axis]);
    for (int64_t i = 0; valid && i < y->count; i++) {
        y->cells[i] = x->cells[indexed(x, indices, axis, i)];
    }
    return y;
}

static array *scatter_into(array *y, const array *indices, const array *updates, int axis)
{
    bool *written = twin_allocate(y->twin, y->count, sizeof *written);
    bool valid = all_in_range(indices, y->shape.extents[axis]);
    for (int64_t i = 0; valid && i < updates->count; i++) {
        int64_t target = indexed(y, indices, axis, i);
        cell update = cell_cast(updates->dtype, y->dtype, updates->cells[i]);
        y->cells[target] =
            written[target] ? cell_either(y->dtype, update, y->cells[target]) : update;
        written[target] = true;
    }
    return y;
}

array *twin_scatter(array *x, array *indices, array *updates, int axis)
{
    gantry_value *value =
        gantry_scatter(x->twin->graph, x->value, indices->value, updates->value, axis);
    array *y = twin_array(x->twin, value, "scatter", x, indices, updates);
    return scatter_into(copy_of(y, x), indices, updates, axis);
}

static array *keep(array *next, const array *state)
{
    next->state = state->state;
    memcpy(next->twin->states[next->state], next->cells, (size_t)next->count * sizeof(cell));
    return next;
}

array *twin_update(array *state, array *value)
{
    gantry_value *next = gantry_update(state->twin->graph, state->value, value->value);
    array *y = twin_array(state->twin, next, "update", state, value, NULL);
    for (int64_t i = 0; i < y->count; i++) {
        y->cells[i] = cell_cast(value->dtype, y->dtype, value->cells[i]);
    }
    return keep(y, state);
}

array *twin_update_rows(array *state, array *indices, array *rows)
{
    gantry_value *next =
        gantry_update_rows(state->twin->graph, state->value, indices->value, rows->value);
    array *y = twin_array(state->twin, next, "update_rows", state, indices, rows);
    return keep(scatter_into(copy_of(y, state), indices, rows, 0), state);
}
