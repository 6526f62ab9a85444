/* The shape rules of the op table. */
#include "core/graph/dtype.h"
#include "core/graph/ops.h"

#include <string.h>

#define INDEX_DTYPES (GANTRY_DTYPE_BIT(GANTRY_I32) | GANTRY_DTYPE_BIT(GANTRY_I64))

static const char *const no_broadcast = "the shapes do not broadcast";
static const char *const unequal_dtypes = "the dtypes differ";

/* Widens `shape` so that `other` broadcasts to it too. */
static bool join_shapes(view *shape, const view *other)
{
    view joined = shape->rank >= other->rank ? *shape : *other;
    const view *shorter = shape->rank >= other->rank ? other : shape;
    for (int axis = 0; axis < shorter->rank; axis++) {
        int64_t *extent = &joined.shape[joined.rank - shorter->rank + axis];
        if (*extent == 1) {
            *extent = shorter->shape[axis];
        } else if (shorter->shape[axis] != 1 && shorter->shape[axis] != *extent) {
            return false;
        }
    }
    *shape = joined;
    return true;
}

bool broadcasts_to(const view *from, const view *to)
{
    view joined = *to;
    return join_shapes(&joined, from) && same_shape(&joined, to);
}

static bool broadcast_input(gantry_graph *graph, gantry_value *draft, size_t input, const view *to)
{
    gantry_value **operand = &draft->inputs[input];
    if (same_shape(&(*operand)->view, to)) {
        return true;
    }
    if (!broadcasts_to(&(*operand)->view, to)) {
        return false;
    }
    *operand = gantry_broadcast(graph, *operand, to->rank, to->shape);
    return *operand != NULL;
}

static const char *broadcast_all(gantry_graph *graph, gantry_value *draft)
{
    for (size_t i = 1; i < draft->input_count; i++) {
        if (!join_shapes(&draft->view, &draft->inputs[i]->view)) {
            return no_broadcast;
        }
    }
    for (size_t i = 0; i < draft->input_count; i++) {
        if (!broadcast_input(graph, draft, i, &draft->view)) {
            return no_broadcast;
        }
    }
    return NULL;
}

const char *shape_same(gantry_graph *graph, gantry_value *draft)
{
    (void)graph;
    (void)draft;
    return NULL;
}

const char *shape_map(gantry_graph *graph, gantry_value *draft)
{
    return draft->inputs[1]->dtype == draft->dtype ? broadcast_all(graph, draft) : unequal_dtypes;
}

const char *shape_compare(gantry_graph *graph, gantry_value *draft)
{
    const char *fault = shape_map(graph, draft);
    draft->dtype = GANTRY_BOOL;
    return fault;
}

const char *shape_select(gantry_graph *graph, gantry_value *draft)
{
    if (draft->dtype != GANTRY_BOOL) {
        return "the condition must be bool";
    }
    draft->dtype = draft->inputs[2]->dtype;
    return shape_map(graph, draft);
}

const char *shape_reduce(gantry_graph *graph, gantry_value *draft)
{
    (void)graph;
    gantry_reduction reduction = draft->attributes->reduction;
    int64_t *extent = &draft->view.shape[draft->attributes->axis];
    if (*extent == 0 && reduction >= GANTRY_REDUCE_MIN) {
        return "an empty axis has no minimum or maximum";
    }
    *extent = 1;
    draft->dtype = reduction >= GANTRY_REDUCE_ARGMIN ? GANTRY_I64 : draft->dtype;
    return NULL;
}

const char *shape_gather(gantry_graph *graph, gantry_value *draft)
{
    (void)graph;
    const view *table = &draft->inputs[0]->view;
    const view *indices = &draft->inputs[1]->view;
    int axis = draft->attributes->axis;
    if (!dtype_in(draft->inputs[1]->dtype, INDEX_DTYPES)) {
        return "indices must be i32 or i64";
    }
    draft->view.rank = table->rank - 1 + indices->rank;
    if (draft->view.rank > GANTRY_MAX_RANK) {
        return "the result would have more than 8 axes";
    }
    memcpy(draft->view.shape + axis, indices->shape, (size_t)indices->rank * sizeof(int64_t));
    memcpy(draft->view.shape + axis + indices->rank, table->shape + axis + 1,
           (size_t)(table->rank - axis - 1) * sizeof(int64_t));
    return NULL;
}

const char *shape_scatter(gantry_graph *graph, gantry_value *draft)
{
    const gantry_value *indices = draft->inputs[1];
    if (!dtype_in(indices->dtype, INDEX_DTYPES) || indices->view.rank != 1 || !draft->view.rank) {
        return "indices must be i32 or i64 of rank 1, into a value that has an axis";
    }
    if (draft->inputs[2]->dtype != draft->dtype) {
        return unequal_dtypes;
    }
    view updates = draft->view;
    updates.shape[draft->attributes->axis] = indices->view.shape[0];
    return broadcast_input(graph, draft, 2, &updates) ? NULL
                                                      : "the updates are not one slice an index";
}

const char *shape_update(gantry_graph *graph, gantry_value *draft)
{
    return broadcast_input(graph, draft, 1, &draft->view) ? NULL : no_broadcast;
}

/* The builder has made both operands matrices or stacks of them, with the inner axis last. */
const char *shape_matmul(gantry_graph *graph, gantry_value *draft)
{
    view stacks[2];
    for (size_t i = 0; i < 2; i++) {
        stacks[i] = draft->inputs[i]->view;
        stacks[i].rank -= 2;
    }
    view common = stacks[0];
    if (!join_shapes(&common, &stacks[1])) {
        return "the leading axes do not broadcast";
    }
    int rows = common.rank;
    common.rank += 2;
    for (size_t i = 0; i < 2; i++) {
        memcpy(common.shape + rows, stacks[i].shape + stacks[i].rank, 2 * sizeof(int64_t));
        if (!broadcast_input(graph, draft, i, &common)) {
            return no_broadcast;
        }
    }
    draft->view = draft->inputs[0]->view;
    draft->view.shape[rows + 1] = common.shape[rows];
    return NULL;
}

const char *shape_norm(gantry_graph *graph, gantry_value *draft)
{
    for (size_t i = 1; i < draft->input_count; i++) {
        if (!dtype_in(draft->inputs[i]->dtype, GANTRY_DTYPES_FLOAT)) {
            return "weight and bias must be floats";
        }
        if (!broadcast_input(graph, draft, i, &draft->view)) {
            return no_broadcast;
        }
    }
    return draft->view.rank ? NULL : "a scalar has no last axis";
}

const char *shape_rope(gantry_graph *graph, gantry_value *draft)
{
    const view *cosines = &draft->inputs[1]->view;
    if (draft->inputs[1]->dtype != GANTRY_F32 || draft->inputs[2]->dtype != GANTRY_F32) {
        return "cosines and sines must be f32";
    }
    if (!draft->view.rank || !cosines->rank) {
        return "a scalar has no last axis";
    }
    view angles = draft->view;
    int64_t width = angles.shape[angles.rank - 1];
    int64_t pairs = angles.shape[angles.rank - 1] = cosines->shape[cosines->rank - 1];
    if (pairs < 1 || width < 2 * pairs) {
        return "the last axis must be fixed, with a pair for each cosine";
    }
    return broadcast_input(graph, draft, 1, &angles) && broadcast_input(graph, draft, 2, &angles)
               ? NULL
               : no_broadcast;
}

/* The builder has given queries, keys and values rank 4. */
const char *shape_attention(gantry_graph *graph, gantry_value *draft)
{
    enum { BATCH, ROWS, HEADS, WIDTH };
    const int64_t *queries = draft->inputs[0]->view.shape;
    const int64_t *keys = draft->inputs[1]->view.shape;
    const int64_t *values = draft->inputs[2]->view.shape;
    for (size_t i = 1; i < draft->input_count; i++) {
        if (!dtype_in(draft->inputs[i]->dtype, GANTRY_DTYPES_FLOAT)) {
            return "all operands must be floats";
        }
    }
    if (queries[HEADS] < 1 || keys[HEADS] < 1 || queries[WIDTH] < 1 || values[WIDTH] < 1) {
        return "the number and size of heads must be fixed and above 0";
    }
    if (queries[BATCH] != keys[BATCH] || queries[WIDTH] != keys[WIDTH] ||
        memcmp(keys, values, WIDTH * sizeof *keys) != 0) {
        return "the shapes of queries, keys and values do not agree";
    }
    if (queries[HEADS] % keys[HEADS]) {
        return "the query heads are not a multiple of the key heads";
    }
    view scores = {.rank = 4, .shape = {queries[BATCH], queries[HEADS], queries[ROWS], keys[ROWS]}};
    if (draft->input_count == 4 && !broadcast_input(graph, draft, 3, &scores)) {
        return "the mask does not broadcast to [batch, heads, queries, keys]";
    }
    draft->view.shape[WIDTH] = values[WIDTH];
    return NULL;
}
