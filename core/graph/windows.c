/* Convolution and pooling: their builder calls, shape rules and decompositions. */
#include "core/graph/dtype.h"
#include "core/graph/ops.h"

#include <inttypes.h>
#include <math.h>

#define BINARY(op, a, b) gantry_binary(graph, GANTRY_OP_##op, a, b)

/* Operands have all three spatial axes, between these two. */
enum { BATCH, CHANNELS = GANTRY_MAX_WINDOW_RANK + 1, FULL_RANK };

/* Sets `slide`, whose extent is known, for an axis of `length`. */
static bool plan_slide(gantry_graph *graph, const gantry_value *draft, const gantry_window *window,
                       int axis, gantry_slide *slide)
{
    int64_t length = draft->inputs[0]->view.shape[axis + 1];
    int64_t stride = window->strides[axis] ? window->strides[axis] : 1;
    int64_t dilation = window->dilations[axis] ? window->dilations[axis] : 1;
    int64_t padding = window->before[axis] | window->after[axis];
    if (is_named(length) || slide->extent < 1) {
        return graph_reject(graph, draft, GANTRY_ERROR_SHAPE,
                            "spatial axis %d must be fixed, with a window of 1 or more", axis);
    }
    if ((uint64_t)(slide->extent | stride | dilation | padding) > INT32_MAX) {
        return graph_reject(graph, draft, GANTRY_ERROR_ARGUMENT,
                            "along spatial axis %d, the window's extent, stride, dilation and "
                            "padding must be from 0 to 2^31 - 1",
                            axis);
    }
    int64_t span = (slide->extent - 1) * dilation + 1;
    length += window->before[axis] + window->after[axis];
    if (span > length) {
        return graph_reject(graph, draft, GANTRY_ERROR_SHAPE,
                            "along spatial axis %d, the window spans %" PRId64
                            " elements of %" PRId64 " with padding",
                            axis, span, length);
    }
    slide->positions = (length - span) / stride + 1;
    slide->stride = slide->positions > 1 ? stride : 1;
    slide->dilation = slide->extent > 1 ? dilation : 1;
    slide->before = window->before[axis];
    return true;
}

static gantry_value *with_all_axes(gantry_graph *graph, gantry_value *x)
{
    int64_t shape[FULL_RANK] = {x->view.shape[BATCH]};
    for (int axis = 1; axis < FULL_RANK; axis++) {
        int own = axis - (FULL_RANK - x->view.rank);
        shape[axis] = own > 0 ? x->view.shape[own] : 1;
    }
    return gantry_reshape(graph, x, FULL_RANK, shape);
}

/* [B, positions and extent of each axis, C] */
static void unfolded_shape(const gantry_value *x, const gantry_slide *slides, int64_t *shape)
{
    *shape++ = x->view.shape[BATCH];
    for (int axis = 0; axis < GANTRY_MAX_WINDOW_RANK; axis++) {
        *shape++ = slides[axis].positions;
        *shape++ = slides[axis].extent;
    }
    *shape = x->view.shape[x->view.rank - 1];
}

/* `draft` holds the op and the caller's operands. */
static gantry_value *slide_window(gantry_graph *graph, const gantry_value *draft,
                                  const gantry_window *window, gantry_attributes attributes)
{
    gantry_value *x = draft->inputs[0];
    gantry_value *weights = draft->input_count > 1 ? draft->inputs[1] : NULL;
    view result = x->view;
    int spatial = result.rank - 2;
    if (!window || window->struct_size < sizeof *window) {
        return graph_reject(graph, draft, GANTRY_ERROR_ARGUMENT,
                            "it needs a window with its struct_size");
    }
    if (spatial < 1 || spatial > GANTRY_MAX_WINDOW_RANK ||
        (weights && weights->view.rank != result.rank)) {
        return graph_reject(graph, draft, GANTRY_ERROR_SHAPE,
                            "operands have the same 1 to 3 spatial axes, between two others");
    }
    for (int full = 0; full < GANTRY_MAX_WINDOW_RANK; full++) {
        gantry_slide *slide = &attributes.slides[full];
        int axis = full - (GANTRY_MAX_WINDOW_RANK - spatial);
        *slide = (gantry_slide){.positions = 1, .extent = 1, .stride = 1, .dilation = 1};
        if (axis >= 0) {
            slide->extent = weights ? weights->view.shape[axis + 1] : window->extents[axis];
            if (!plan_slide(graph, draft, window, axis, slide)) {
                return NULL;
            }
            result.shape[axis + 1] = slide->positions;
        }
    }
    view unfolded;
    unfolded_shape(x, attributes.slides, unfolded.shape);
    if (view_from_shape(&graph->sizes, GANTRY_MAX_RANK, unfolded.shape, &unfolded) != GANTRY_OK) {
        return graph_reject(graph, draft, GANTRY_ERROR_LIMIT,
                            "its windows hold more than 2^48 elements in all");
    }
    gantry_value *inputs[] = {with_all_axes(graph, x),
                              weights ? with_all_axes(graph, weights) : NULL};
    gantry_value *rows = op_apply(graph, draft->op, &attributes, draft->input_count, inputs);
    result.shape[result.rank - 1] = rows ? rows->view.shape[1] : 0;
    return gantry_reshape(graph, rows, result.rank, result.shape);
}

gantry_value *gantry_convolve(gantry_graph *graph, gantry_value *x, gantry_value *weights,
                              const gantry_window *window)
{
    const gantry_window plain = {.struct_size = sizeof plain};
    gantry_value *inputs[] = {x, weights};
    if (!graph_accepts(graph, "convolution", 2, inputs)) {
        return NULL;
    }
    gantry_value draft = {.op = GANTRY_OP_CONVOLUTION, .input_count = 2, .inputs = inputs};
    gantry_attributes attributes = default_attributes;
    attributes.precision = precision_for(graph, x, weights);
    return slide_window(graph, &draft, window ? window : &plain, attributes);
}

gantry_value *gantry_pool(gantry_graph *graph, gantry_pooling pooling, gantry_value *x,
                          const gantry_window *window)
{
    if (!graph_accepts(graph, "pool", 1, &x)) {
        return NULL;
    }
    gantry_value draft = {.op = GANTRY_OP_POOL, .input_count = 1, .inputs = &x};
    if ((unsigned)pooling > GANTRY_POOL_SUM) {
        return graph_reject(graph, &draft, GANTRY_ERROR_ARGUMENT, "unknown pooling");
    }
    gantry_attributes attributes = default_attributes;
    attributes.pooling = pooling;
    return slide_window(graph, &draft, window, attributes);
}

const char *shape_pool(gantry_graph *graph, gantry_value *draft)
{
    int64_t batch = draft->view.shape[BATCH];
    int64_t channels = draft->view.shape[CHANNELS];
    if (channels < 1) {
        return "the channels must be fixed and above 0";
    }
    const named_size *size = is_named(batch) ? &graph->sizes.sizes[size_index(batch)] : NULL;
    int64_t rows = size ? size->factor : batch;
    for (int axis = 0; axis < GANTRY_MAX_WINDOW_RANK; axis++) {
        rows *= draft->attributes->slides[axis].positions;
    }
    rows = size ? graph_size_multiple(graph, size->base, rows) : rows;
    draft->view = (view){.rank = 2, .shape = {rows, channels}};
    return NULL;
}

const char *shape_convolution(gantry_graph *graph, gantry_value *draft)
{
    const int64_t *weights = draft->inputs[1]->view.shape;
    int64_t channels = draft->view.shape[CHANNELS];
    if (!dtype_in(draft->inputs[1]->dtype, GANTRY_DTYPES_FLOAT)) {
        return "the weights must be floats";
    }
    if (channels < 1 || weights[0] < 1 || weights[CHANNELS] < 1) {
        return "the channels must be fixed and above 0";
    }
    if (channels % weights[CHANNELS] || weights[0] % (channels / weights[CHANNELS])) {
        return "the channels, which come last, do not divide into equal groups";
    }
    const char *fault = shape_pool(graph, draft);
    draft->view.shape[1] = weights[0];
    return fault;
}

static gantry_value *multiples(gantry_graph *graph, int64_t count, int64_t step)
{
    gantry_value *numbers = gantry_iota(graph, GANTRY_I64, count);
    return BINARY(MULTIPLY, numbers, gantry_size_value(graph, step));
}

/* Replaces an axis by [positions, extent]. One element of `fill` stands for all its padding. */
static gantry_value *unfold_axis(gantry_graph *graph, gantry_value *x, int axis,
                                 const gantry_slide *slide, double fill)
{
    int64_t length = x->view.shape[axis];
    gantry_value *starts = gantry_reshape(graph, multiples(graph, slide->positions, slide->stride),
                                          2, (int64_t[]){slide->positions, 1});
    gantry_value *indices = BINARY(ADD, starts, multiples(graph, slide->extent, slide->dilation));
    if (slide->before ||
        (slide->positions - 1) * slide->stride + (slide->extent - 1) * slide->dilation >= length) {
        int64_t after[GANTRY_MAX_RANK] = {0};
        after[axis] = 1;
        x = gantry_pad(graph, x, (int64_t[GANTRY_MAX_RANK]){0}, after, fill);
        gantry_value *end = gantry_size_value(graph, length);
        indices = BINARY(SUBTRACT, indices, gantry_size_value(graph, slide->before));
        gantry_value *is_early = BINARY(LESS, indices, gantry_size_value(graph, 0));
        indices = gantry_select(graph, is_early, end, BINARY(MINIMUM, indices, end));
    }
    return gantry_gather(graph, x, indices, axis);
}

/* The contents of every window, as [rows, elements of a window, C]. */
static gantry_value *unfold(gantry_graph *graph, const gantry_value *composite, gantry_value *x,
                            double fill)
{
    const gantry_slide *slides = composite->attributes->slides;
    int64_t shape[GANTRY_MAX_RANK];
    if (!x) {
        return NULL;
    }
    unfolded_shape(x, slides, shape);
    for (int axis = GANTRY_MAX_WINDOW_RANK; axis > 0 && x; axis--) {
        const gantry_slide *slide = &slides[axis - 1];
        bool is_plain = slide->extent == 1 && slide->stride == 1 && !slide->before &&
                        slide->positions == x->view.shape[axis];
        x = is_plain ? x : unfold_axis(graph, x, axis, slide, fill);
    }
    x = gantry_reshape(graph, x, GANTRY_MAX_RANK, shape);
    /* The positions move ahead of the extents. */
    x = gantry_transpose(graph, gantry_transpose(graph, x, 2, 3), 4, 5);
    x = gantry_transpose(graph, x, 3, 4);
    return gantry_reshape(graph, x, 3,
                          (int64_t[]){composite->view.shape[0], window_elements(composite),
                                      shape[GANTRY_MAX_RANK - 1]});
}

gantry_value *decompose_convolution(gantry_graph *graph, const gantry_value *composite)
{
    gantry_value *weights = composite->inputs[1];
    int64_t rows = composite->view.shape[0];
    int64_t width = weights->view.shape[CHANNELS];
    int64_t groups = composite->inputs[0]->view.shape[CHANNELS] / width;
    int64_t taps = window_elements(composite);
    gantry_value *left = unfold(graph, composite, composite->inputs[0], 0);
    left = gantry_reshape(graph, left, 4, (int64_t[]){rows, taps, groups, width});
    left = gantry_reshape(graph, gantry_transpose(graph, left, 1, 2), 3,
                          (int64_t[]){rows, groups, taps * width});
    weights = gantry_reshape(graph, weights, 3, (int64_t[]){groups, -1, taps * width});
    gantry_graph_set_precision(graph, composite->attributes->precision);
    gantry_value *product = gantry_matmul(graph, gantry_transpose(graph, left, 0, 1),
                                          gantry_transpose(graph, weights, 1, 2));
    return gantry_reshape(graph, gantry_transpose(graph, product, 0, 1), 2, composite->view.shape);
}

gantry_value *decompose_pool(gantry_graph *graph, const gantry_value *composite)
{
    gantry_pooling pooling = composite->attributes->pooling;
    gantry_value *x = composite->inputs[0];
    if (pooling == GANTRY_POOL_MAX) {
        return gantry_reduce(graph, GANTRY_REDUCE_MAX, unfold(graph, composite, x, -INFINITY), 2,
                             false);
    }
    gantry_dtype dtype = dtype_widened(x->dtype);
    gantry_value *sums = unfold(graph, composite, gantry_cast(graph, x, dtype), 0);
    sums = gantry_reduce(graph, GANTRY_REDUCE_SUM, sums, 2, false);
    if (pooling == GANTRY_POOL_SUM) {
        return sums;
    }
    view channel = x->view;
    channel.shape[CHANNELS] = 1;
    gantry_value *ones =
        gantry_broadcast(graph, gantry_scalar(graph, dtype, 1), FULL_RANK, channel.shape);
    return BINARY(
        DIVIDE, sums,
        gantry_reduce(graph, GANTRY_REDUCE_SUM, unfold(graph, composite, ones, 0), 2, false));
}
