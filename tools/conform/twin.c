#include "twin.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

struct allocation {
    struct allocation *next;
    max_align_t data[];
};

static void end_round(twin *t)
{
    gantry_release(t->graph);
    t->graph = NULL;
    while (t->allocations) {
        struct allocation *next = t->allocations->next;
        free(t->allocations);
        t->allocations = next;
    }
}

void twin_begin_round(twin *t, int round)
{
    end_round(t);
    t->round = round;
    t->choices = t->seed;
    t->precision = GANTRY_PRECISION_AUTO;
    t->expected = GANTRY_OK;
    t->leaf_count = t->size_count = t->input_count = t->output_count = t->state_count = 0;
    twin_check(t, gantry_graph_create(&t->graph));
}

void twin_clear_states(twin *t)
{
    for (int i = 0; i < TWIN_MAX_STATES; i++) {
        free(t->states[i]);
        t->states[i] = NULL;
    }
}

void twin_finish(twin *t)
{
    end_round(t);
    twin_clear_states(t);
}

void twin_stop(twin *t, gantry_status status)
{
    longjmp(t->stop, (int)status);
}

void twin_check(twin *t, gantry_status status)
{
    if (status != GANTRY_OK) {
        twin_stop(t, status);
    }
}

void *twin_allocate(twin *t, int64_t count, size_t size)
{
    struct allocation *allocation = calloc(1, sizeof *allocation + ((size_t)count * size));
    if (!allocation) {
        twin_stop(t, gantry_fail(GANTRY_ERROR_MEMORY, "no memory for the reference"));
    }
    allocation->next = t->allocations;
    t->allocations = allocation;
    return allocation->data;
}

const char *twin_name(twin *t, char kind, int index)
{
    int limit = kind == 'n' ? GANTRY_MAX_SIZES : kind == 's' ? TWIN_MAX_STATES : TWIN_MAX_PORTS;
    if (index >= limit) {
        twin_stop(t, gantry_fail(GANTRY_ERROR_LIMIT, "the case has no room for %c%d", kind, index));
    }
    enum { LENGTH = 16 };
    char *name = twin_allocate(t, LENGTH, 1);
    snprintf(name, LENGTH, "%c%d", kind, index);
    return name;
}

array *twin_array(twin *t, gantry_value *value, const char *op, const array *first,
                  const array *second, const array *third)
{
    twin_check(t, gantry_graph_status(t->graph));
    array *x = twin_allocate(t, 1, sizeof *x);
    *x = (array){.twin = t, .value = value, .op = op, .operands = {first, second, third}};
    x->dtype = x->format = gantry_value_dtype(value);
    x->shape.rank = gantry_value_rank(value);
    x->count = !t->dry;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        x->shape.extents[axis] = twin_extent(t, gantry_value_shape(value)[axis]);
        x->count *= x->shape.extents[axis];
    }
    x->cells = twin_allocate(t, x->count, sizeof(cell));
    return x;
}

int64_t twin_size(twin *t, gantry_size_kind kind, int64_t bound, int64_t value)
{
    int64_t handle = gantry_size(t->graph, twin_name(t, 'n', t->size_count), bound, kind);
    t->size_handles[t->size_count] = handle;
    t->size_values[t->size_count++] = value;
    return handle;
}

int64_t twin_extent(const twin *t, int64_t size)
{
    for (int i = 0; i < t->size_count; i++) {
        if (t->size_handles[i] == size) {
            return t->size_values[i];
        }
    }
    return size;
}

void twin_output(array *x)
{
    twin *t = x->twin;
    twin_name(t, 'y', t->output_count); /* checks for room */
    t->outputs[t->output_count++] = x;
}

void twin_output_within(array *x, double share)
{
    double squares = 0;
    for (int64_t i = 0; i < x->count; i++) {
        squares += x->cells[i].real * x->cells[i].real;
    }
    for (int64_t i = 0; i < x->count; i++) {
        x->cells[i].error = share * sqrt(squares / (double)x->count);
    }
    twin_output(x);
}

/* SplitMix64. */
uint64_t next_random(uint64_t *generator)
{
    uint64_t bits = *generator += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return bits ^ (bits >> 31);
}

int64_t pick(twin *t, int64_t lowest, int64_t highest)
{
    return lowest + (int64_t)(next_random(&t->choices) % (uint64_t)(highest - lowest + 1));
}

shape array_index(const array *x, int64_t flat)
{
    shape index = x->shape;
    for (int axis = index.rank - 1; axis >= 0; axis--) {
        index.extents[axis] = flat % x->shape.extents[axis];
        flat /= x->shape.extents[axis];
    }
    return index;
}

cell *array_at(const array *x, const shape *index)
{
    int64_t flat = 0;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int64_t extent = x->shape.extents[axis];
        flat *= extent;
        flat += extent == 1 ? 0 : index->extents[index->rank - x->shape.rank + axis];
    }
    return &x->cells[flat];
}

int64_t array_columns(const array *x)
{
    return x->shape.extents[x->shape.rank - 1];
}
