/* Builder calls that rearrange elements: views, concatenation and padding. */
#include "core/graph/ops.h"

#include <inttypes.h>
#include <string.h>

/* Starts a value with the dtype and shape of its first input. */
static bool begin(gantry_graph *graph, int op, size_t count, gantry_value **inputs,
                  gantry_value *draft)
{
    if (!graph_accepts(graph, op_of(op)->info.name, count, inputs) || !inputs) {
        return false;
    }
    *draft = (gantry_value){.op = op, .input_count = count, .inputs = inputs};
    draft->dtype = inputs[0]->dtype;
    draft->view = inputs[0]->view;
    return true;
}

static bool set_shape(gantry_graph *graph, gantry_value *draft, int rank, const int64_t *shape)
{
    gantry_status status = view_from_shape(&graph->sizes, rank, shape, &draft->view);
    if (status != GANTRY_OK) {
        graph_reject(graph, draft, status, "%s", gantry_error_message());
    }
    return status == GANTRY_OK;
}

/* What is left of `from` when `known` is taken out: a number, or a multiple of one named size. */
static int64_t infer_extent(gantry_graph *graph, const view *from, const view *known)
{
    int uses[GANTRY_MAX_SIZES] = {0};
    int64_t fixed[2] = {1, 1};
    const view *sides[2] = {from, known};
    for (int side = 0; side < 2; side++) {
        for (int axis = 0; axis < sides[side]->rank; axis++) {
            int64_t extent = sides[side]->shape[axis];
            if (is_named(extent)) {
                const named_size *size = &graph->sizes.sizes[size_index(extent)];
                uses[size->base] += side ? -1 : 1;
                extent = size->factor;
            }
            fixed[side] *= extent;
        }
    }
    int64_t factor = fixed[1] ? fixed[0] / fixed[1] : 0;
    for (int base = 0; base < graph->sizes.count && factor; base++) {
        if (uses[base] > 0) {
            return graph_size_multiple(graph, base, factor);
        }
    }
    return factor;
}

gantry_value *gantry_reshape(gantry_graph *graph, gantry_value *x, int rank, const int64_t *shape)
{
    gantry_value draft;
    if (!begin(graph, OP_RESHAPE, 1, &x, &draft)) {
        return NULL;
    }
    int64_t known[GANTRY_MAX_RANK];
    int unknown = -1;
    for (int axis = 0; shape && axis < rank && axis < GANTRY_MAX_RANK; axis++) {
        unknown = shape[axis] == -1 && unknown < 0 ? axis : unknown;
        known[axis] = unknown == axis ? 1 : shape[axis];
    }
    if (!set_shape(graph, &draft, rank, shape ? known : NULL)) {
        return NULL;
    }
    view asked = draft.view;
    if (unknown >= 0) {
        asked.shape[unknown] = -1;
        known[unknown] = infer_extent(graph, &x->view, &draft.view);
        if (!set_shape(graph, &draft, rank, known)) {
            return NULL;
        }
    }
    view dense = x->view;
    view_make_dense(&graph->sizes, &dense);
    if (!view_reshape(&graph->sizes, &dense, &draft.view)) {
        char text[SHAPE_TEXT_BYTES];
        return graph_reject(graph, &draft, GANTRY_ERROR_SHAPE, "the elements do not fit shape %s",
                            shape_text(&graph->sizes, &asked, text));
    }
    return same_shape(&x->view, &draft.view) ? x : graph_append(graph, &draft);
}

gantry_value *gantry_broadcast(gantry_graph *graph, gantry_value *x, int rank, const int64_t *shape)
{
    gantry_value draft;
    if (!begin(graph, OP_BROADCAST, 1, &x, &draft) || !set_shape(graph, &draft, rank, shape)) {
        return NULL;
    }
    if (!broadcasts_to(&x->view, &draft.view)) {
        char text[SHAPE_TEXT_BYTES];
        return graph_reject(graph, &draft, GANTRY_ERROR_SHAPE, "it does not broadcast to %s",
                            shape_text(&graph->sizes, &draft.view, text));
    }
    return same_shape(&x->view, &draft.view) ? x : graph_append(graph, &draft);
}

gantry_value *gantry_transpose(gantry_graph *graph, gantry_value *x, int first_axis,
                               int second_axis)
{
    gantry_value draft;
    if (!begin(graph, OP_TRANSPOSE, 1, &x, &draft)) {
        return NULL;
    }
    int64_t axes[] = {graph_axis(graph, &draft, first_axis),
                      graph_axis(graph, &draft, second_axis)};
    if (axes[0] < 0 || axes[1] < 0) {
        return NULL;
    }
    draft.view.shape[axes[0]] = x->view.shape[axes[1]];
    draft.view.shape[axes[1]] = x->view.shape[axes[0]];
    draft.arguments = graph_keep(graph, axes, sizeof axes);
    return graph_append(graph, &draft);
}

/* The index of an axis whose extent is a plain number, or -1 after an error. */
static int fixed_axis(gantry_graph *graph, const gantry_value *draft, int axis)
{
    axis = graph_axis(graph, draft, axis);
    if (axis >= 0 && is_named(draft->inputs[0]->view.shape[axis])) {
        graph_reject(graph, draft, GANTRY_ERROR_SHAPE, "axis %d has a named size, not a fixed one",
                     axis);
        return -1;
    }
    return axis;
}

gantry_value *gantry_slice(gantry_graph *graph, gantry_value *x, int axis, int64_t start,
                           int64_t count, int64_t step)
{
    gantry_value draft;
    if (!begin(graph, OP_SLICE, 1, &x, &draft)) {
        return NULL;
    }
    axis = fixed_axis(graph, &draft, axis);
    if (axis < 0) {
        return NULL;
    }
    draft.view.shape[axis] = count;
    if (!set_shape(graph, &draft, draft.view.rank, draft.view.shape)) {
        return NULL;
    }
    int64_t extent = x->view.shape[axis];
    int64_t most = extent_bound(&graph->sizes, count);
    int64_t last;
    if (most && (start < 0 || start >= extent || __builtin_mul_overflow(most - 1, step, &last) ||
                 __builtin_add_overflow(last, start, &last) || last < 0 || last >= extent)) {
        return graph_reject(graph, &draft, GANTRY_ERROR_SHAPE,
                            "%" PRId64 " elements from %" PRId64 " in steps of %" PRId64
                            " leave axis %d",
                            most, start, step, axis);
    }
    int64_t arguments[] = {axis, most ? start : 0, most > 1 ? step : 1};
    draft.arguments = graph_keep(graph, arguments, sizeof arguments);
    return graph_append(graph, &draft);
}

/* Takes the arguments of a view, and sets the strides that are never used to 0. */
static bool stays_within(const size_table *sizes, const view *shape, int64_t *arguments,
                         int64_t elements)
{
    int64_t ends[2] = {arguments[0], arguments[0]};
    bool overflows = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t steps = extent_bound(sizes, shape->shape[axis]) - 1;
        int64_t *stride = &arguments[axis + 1];
        int64_t reach;
        *stride = steps || (*stride >= -MAX_ELEMENTS && *stride <= MAX_ELEMENTS) ? *stride : 0;
        overflows |= __builtin_mul_overflow(steps, *stride, &reach) ||
                     __builtin_add_overflow(ends[reach > 0], reach, &ends[reach > 0]);
    }
    return !overflows && ends[0] >= 0 && ends[1] < elements;
}

gantry_value *gantry_view(gantry_graph *graph, gantry_value *x, int rank, const int64_t *shape,
                          const int64_t *strides, int64_t offset)
{
    gantry_value draft;
    if (!begin(graph, OP_VIEW, 1, &x, &draft) || !set_shape(graph, &draft, rank, shape)) {
        return NULL;
    }
    if (rank && !strides) {
        return graph_reject(graph, &draft, GANTRY_ERROR_ARGUMENT, "the strides are NULL");
    }
    const size_table *sizes = &graph->sizes;
    for (const int64_t *extent = x->view.shape; extent < x->view.shape + x->view.rank; extent++) {
        if (is_named(*extent) && sizes->sizes[size_index(*extent)].kind != GANTRY_SIZE_RUN_TIME) {
            return graph_reject(graph, &draft, GANTRY_ERROR_SHAPE,
                                "the operand has a specializing size");
        }
        graph->reads_past_sizes |= is_named(*extent);
    }
    int64_t arguments[GANTRY_MAX_RANK + 1] = {0};
    if (view_elements(sizes, &draft.view)) {
        arguments[0] = offset;
        for (int axis = 0; axis < rank; axis++) {
            arguments[axis + 1] = strides[axis];
        }
        if (!stays_within(sizes, &draft.view, arguments, view_elements(sizes, &x->view))) {
            return graph_reject(graph, &draft, GANTRY_ERROR_SHAPE,
                                "the strides and the offset reach outside the operand");
        }
    }
    draft.arguments = graph_keep(graph, arguments, (size_t)(rank + 1) * sizeof *arguments);
    return graph_append(graph, &draft);
}

/* Zeroed room for the position of each input of an assembly. */
static int64_t *new_positions(gantry_graph *graph, gantry_value *draft)
{
    int64_t *positions =
        ARENA_NEW(&graph->memory, int64_t, draft->input_count * (size_t)draft->view.rank);
    graph_check(graph, "graph", positions ? GANTRY_OK : OUT_OF_MEMORY());
    draft->arguments = positions;
    return positions;
}

gantry_value *gantry_concatenate(gantry_graph *graph, int axis, size_t count,
                                 gantry_value *const *parts)
{
    gantry_value draft;
    /* With no parts, this reports that the first is missing. */
    if (!begin(graph, OP_ASSEMBLE, count ? count : 1, count ? (gantry_value **)parts : NULL,
               &draft)) {
        return NULL;
    }
    axis = fixed_axis(graph, &draft, axis);
    int64_t *positions = axis < 0 ? NULL : new_positions(graph, &draft);
    if (!positions) {
        return NULL;
    }
    int64_t total = 0;
    for (size_t i = 0; i < count && total <= MAX_ELEMENTS; i++) {
        int64_t extent = draft.view.shape[axis] = parts[i]->view.shape[axis];
        if (is_named(extent) || parts[i]->dtype != draft.dtype ||
            !same_shape(&parts[i]->view, &draft.view)) {
            draft.input_count = 2;
            draft.inputs = (gantry_value *[]){parts[0], parts[i]};
            return graph_reject(graph, &draft, GANTRY_ERROR_SHAPE,
                                "parts may differ only in a fixed extent along axis %d", axis);
        }
        positions[i * (size_t)draft.view.rank + (size_t)axis] = total;
        total += extent;
    }
    draft.view.shape[axis] = total;
    return graph_append(graph, &draft);
}

gantry_value *gantry_pad(gantry_graph *graph, gantry_value *x, const int64_t *before,
                         const int64_t *after, double fill)
{
    gantry_value draft;
    if (!graph_accepts(graph, "pad", 1, &x) || !begin(graph, OP_ASSEMBLE, 1, &x, &draft)) {
        return NULL;
    }
    int rank = x->view.rank;
    for (int axis = 0; axis < rank; axis++) {
        if (!before || !after || (uint64_t)before[axis] > MAX_ELEMENTS ||
            (uint64_t)after[axis] > MAX_ELEMENTS) {
            return graph_reject(graph, &draft, GANTRY_ERROR_ARGUMENT,
                                "each axis needs two amounts of padding from 0 to 2^48");
        }
        if (before[axis] + after[axis] && fixed_axis(graph, &draft, axis) < 0) {
            return NULL;
        }
        draft.view.shape[axis] += before[axis] + after[axis];
    }
    if (same_shape(&draft.view, &x->view)) {
        return x;
    }
    gantry_value *inputs[] = {
        gantry_broadcast(graph, gantry_scalar(graph, x->dtype, fill), rank, draft.view.shape), x};
    draft.input_count = 2;
    draft.inputs = inputs;
    int64_t *positions = new_positions(graph, &draft);
    if (!positions) {
        return NULL;
    }
    memcpy(positions + rank, before, (size_t)rank * sizeof *before);
    return graph_append(graph, &draft);
}
