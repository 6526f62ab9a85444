/* Convolutions and pools. They work with the channels last, and leave their results so. */
#include "models/onnx/step.h"

enum { EXPLICIT, SAME_UPPER, SAME_LOWER, VALID };

typedef struct window {
    int rank; /* of space */
    int padding;
    int64_t lengths[GANTRY_MAX_WINDOW_RANK]; /* of the input */
    int64_t reaches[GANTRY_MAX_WINDOW_RANK]; /* from its first element to its last */
    gantry_window is;
} window;

/* Reads `parts` numbers for each axis, and takes part `part` of them. */
static void read_amounts(step *self, const char *name, int rank, size_t part, size_t parts,
                         int64_t least, int64_t *amounts)
{
    integers given = list_attribute(self, name);
    bool fits = given.count == parts * (size_t)rank;
    for (int axis = 0; axis < rank; axis++) {
        int64_t amount = fits ? given.items[part * (size_t)rank + (size_t)axis] : least;
        fits &= amount >= least && amount <= MOST_AMOUNT;
        amounts[axis] = fits ? amount : least;
    }
    if (given.count > 0 && !fits) {
        REFUSE("%s must be %zu numbers from %" PRId64 " up", name, parts * (size_t)rank, least);
    }
}

/* `kernel` has the extents from its element 1 on; a pool has none. After a failure the rank is 0.
 */
static window read_window(step *self, shape x, const int64_t *kernel)
{
    window w = {x.rank - 2, choice_attribute(self, "auto_pad"), .is = {.struct_size = sizeof w.is}};
    if (w.rank < 1 || w.rank > GANTRY_MAX_WINDOW_RANK) {
        step_fail(self, FAIL(GANTRY_ERROR_UNSUPPORTED, "it needs one to three spatial axes"));
        return (window){0};
    }
    read_amounts(self, "kernel_shape", w.rank, 0, 1, 1, w.is.extents);
    read_amounts(self, "strides", w.rank, 0, 1, 1, w.is.strides);
    read_amounts(self, "dilations", w.rank, 0, 1, 1, w.is.dilations);
    if (w.padding == EXPLICIT) {
        read_amounts(self, "pads", w.rank, 0, 2, 0, w.is.before);
        read_amounts(self, "pads", w.rank, 1, 2, 0, w.is.after);
    }
    bool has_extents = list_attribute(self, "kernel_shape").count > 0;
    for (int axis = 0; axis < w.rank; axis++) {
        int64_t extent = kernel != NULL ? kernel[axis + 1] : has_extents ? w.is.extents[axis] : 0;
        if (extent < 1 || extent > MOST_AMOUNT || x.extents[axis + 1] > MOST_AMOUNT ||
            (has_extents && extent != w.is.extents[axis]) ||
            (extent - 1) * w.is.dilations[axis] > MOST_AMOUNT) {
            REFUSE("its kernel_shape is missing, empty, too large, or not that of the weights");
            return (window){0};
        }
        w.is.extents[axis] = extent;
        w.lengths[axis] = x.extents[axis + 1];
        w.reaches[axis] = (extent - 1) * w.is.dilations[axis] + 1;
    }
    return w;
}

static int64_t divide_up(int64_t a, int64_t b)
{
    return (a + b - 1) / b;
}

static void share_padding(window *w, int axis, int64_t total)
{
    total = total > 0 ? total : 0;
    w->is.before[axis] = w->padding == SAME_UPPER ? total / 2 : total - total / 2;
    w->is.after[axis] = total - w->is.before[axis];
}

static window sliding_window(step *self, shape x, const int64_t *kernel)
{
    window w = read_window(self, x, kernel);
    for (int axis = 0; axis < w.rank && (w.padding == SAME_UPPER || w.padding == SAME_LOWER);
         axis++) {
        int64_t stride = w.is.strides[axis];
        int64_t last = (divide_up(w.lengths[axis], stride) - 1) * stride;
        share_padding(&w, axis, last + w.reaches[axis] - w.lengths[axis]);
    }
    return w;
}

static gantry_value *spatial_input(step *self)
{
    return channels_last(self, input(self, 0));
}

static gantry_value *spatial_result(step *self, gantry_value *y)
{
    self->stored_rank = shape_of(y).rank;
    return y;
}

static gantry_value *add_bias(step *self, gantry_value *y, gantry_value *bias)
{
    return bias != NULL ? BINARY(ADD, y, broadcast(self, bias, shape_of(y))) : y;
}

gantry_value *convolve(step *self, gantry_value *weights, gantry_value *bias)
{
    gantry_value *x = spatial_input(self);
    shape from = shape_of(x);
    shape kernel = shape_of(weights);
    window w = sliding_window(self, from, kernel.extents);
    int64_t groups = integer_attribute(self, "group", 1);
    int64_t channels = from.extents[w.rank + 1];
    if (groups < 1 || channels % groups != 0 || channels / groups != kernel.extents[w.rank + 1]) {
        return REFUSE("the weights do not fit %" PRId64 " channels in %" PRId64 " groups", channels,
                      groups);
    }
    return add_bias(self, gantry_convolve(self->graph, x, weights, &w.is), bias);
}

static gantry_value *convolution(step *self)
{
    return spatial_result(self,
                          convolve(self, channels_last(self, input(self, 1)), input(self, 2)));
}

/* Makes one axis of `axis` and the next. */
static gantry_value *merge_axes(step *self, gantry_value *x, int axis)
{
    shape from = shape_of(x);
    shape to = {0};
    for (int i = 0; i < from.rank; i += 1 + (i == axis)) {
        add_extent(self, &to, extent_product(from, i, i + 1 + (i == axis)));
    }
    return reshape(self, x, to);
}

/* Makes two axes of one. Either extent may be -1. */
static gantry_value *split_axis(step *self, gantry_value *x, int axis, int64_t outer, int64_t inner)
{
    shape from = shape_of(x);
    shape to = {0};
    for (int i = 0; i < from.rank; i++) {
        if (i == axis) {
            add_extent(self, &to, outer);
        }
        add_extent(self, &to, i == axis ? inner : from.extents[i]);
    }
    return reshape(self, x, to);
}

/* Output o * stride + r of a transposed convolution is an ordinary convolution, by the weights r,
 * r + stride and so on, backward. Each such phase becomes an output channel of its own. */
static gantry_value *phase_weights(step *self)
{
    gantry_value *weights = input(self, 1);
    window w =
        read_window(self, shape_of(channels_last(self, weights)), shape_of(weights).extents + 1);
    int64_t groups = integer_attribute(self, "group", 1);
    weights = split_axis(self, weights, 0, groups > 0 ? groups : INT64_MIN, -1);
    weights = merge_axes(self, channels_last(self, weights), 0);
    for (int axis = 0; axis < w.rank; axis++) {
        int64_t stride = w.is.strides[axis];
        int64_t dilation = w.is.dilations[axis];
        int64_t taps = divide_up(w.reaches[axis], stride);
        int64_t *sources = new_table(self, stride * taps, sizeof *sources);
        for (int64_t i = 0; sources != NULL && i < stride * taps; i++) {
            int64_t place = (taps - 1 - i % taps) * stride + i / taps;
            bool is_weight = place < w.reaches[axis] && place % dilation == 0;
            sources[i] = is_weight ? place / dilation : w.is.extents[axis];
        }
        weights = take(self, pad_axis(self, weights, axis + 1, 0, 1, 0), axis + 1, sources,
                       stride * taps);
        weights = split_axis(self, weights, axis + 1, stride, taps);
        weights = merge_axes(self, move_axis(self, weights, axis + 1, 1), 0);
    }
    return weights;
}

static gantry_value *transposed_convolution(step *self)
{
    gantry_value *x = spatial_input(self);
    shape kernel = shape_of(input(self, 1));
    window w = read_window(self, shape_of(x), kernel.extents + 1);
    integers wanted = list_attribute(self, "output_shape");
    int64_t extra[GANTRY_MAX_WINDOW_RANK] = {0};
    int64_t lengths[GANTRY_MAX_WINDOW_RANK] = {0};
    read_amounts(self, "output_padding", w.rank, 0, 1, 0, extra);
    read_amounts(self, "output_shape", w.rank, 0, 1, 0, lengths);
    if (kernel.extents[0] != shape_of(x).extents[w.rank + 1]) {
        return REFUSE("the weights do not fit the input's channels");
    }
    gantry_window full = {.struct_size = sizeof full};
    for (int axis = 0; axis < w.rank; axis++) {
        full.before[axis] = full.after[axis] = divide_up(w.reaches[axis], w.is.strides[axis]) - 1;
    }
    gantry_value *y =
        gantry_convolve(self->graph, x, precomputed(self, INPUT_BIT(1), phase_weights), &full);
    for (int axis = w.rank; axis-- > 0;) {
        int64_t stride = w.is.strides[axis];
        int64_t whole = stride * (w.lengths[axis] - 1) + w.reaches[axis] + extra[axis];
        if (wanted.count > 0 || w.padding == SAME_UPPER || w.padding == SAME_LOWER) {
            lengths[axis] = wanted.count > 0 ? lengths[axis] : w.lengths[axis] * stride;
            share_padding(&w, axis, whole - lengths[axis]);
        } else {
            lengths[axis] = whole - w.is.before[axis] - w.is.after[axis];
        }
        y = split_axis(self, y, w.rank + 1, -1, stride);
        y = merge_axes(self, move_axis(self, y, w.rank + 2, axis + 2), axis + 1);
        y = pad_axis(self, y, axis + 1, -w.is.before[axis],
                     w.is.before[axis] + lengths[axis] - shape_of(y).extents[axis + 1], 0);
    }
    return spatial_result(self, add_bias(self, y, input(self, 2)));
}

/* With ceil_mode, a last window may pass the padding, if it starts before the input's end. Returns
 * whether one does. */
static bool extend_to_last_window(step *self, window *w)
{
    bool extends = false;
    bool rounds_up = integer_attribute(self, "ceil_mode", 0) != 0 && w->padding == EXPLICIT;
    for (int axis = 0; axis < w->rank && rounds_up; axis++) {
        int64_t stride = w->is.strides[axis];
        int64_t end = w->is.before[axis] + w->lengths[axis];
        int64_t last = divide_up(end + w->is.after[axis] - w->reaches[axis], stride) * stride;
        last -= last >= end ? stride : 0;
        int64_t after = last + w->reaches[axis] - end;
        extends |= after > w->is.after[axis];
        w->is.after[axis] = after > 0 ? after : 0;
    }
    return extends;
}

static gantry_value *average_pool(step *self)
{
    gantry_value *x = spatial_input(self);
    window w = sliding_window(self, shape_of(x), NULL);
    window padded = w;
    bool extends = extend_to_last_window(self, &w);
    if (integer_attribute(self, "count_include_pad", 0) == 0) {
        return spatial_result(self, gantry_pool(self->graph, GANTRY_POOL_AVERAGE, x, &w.is));
    }
    /* The padding counts, but not what lies past it. */
    gantry_value *y = gantry_pool(self->graph, GANTRY_POOL_SUM, widen(self, x), &w.is);
    double size = 1;
    for (int axis = 0; axis < w.rank; axis++) {
        int64_t count = shape_of(y).extents[axis + 1];
        int64_t room = padded.is.before[axis] + w.lengths[axis] + padded.is.after[axis];
        size *= extends ? 1 : (double)w.is.extents[axis];
        if (extends) {
            gantry_value *starts = WITH(MULTIPLY, gantry_iota(self->graph, GANTRY_I64, count),
                                        (double)-w.is.strides[axis]);
            gantry_value *inside =
                WITH(DIVIDE, WITH(ADD, starts, (double)(room + w.is.dilations[axis] - 1)),
                     (double)w.is.dilations[axis]);
            inside = CAST(WITH(MINIMUM, inside, (double)w.is.extents[axis]), gantry_value_dtype(y));
            y = BINARY(DIVIDE, y, along(self, inside, axis + 1, w.rank + 2));
        }
    }
    return spatial_result(self, CAST(WITH(DIVIDE, y, size), gantry_value_dtype(x)));
}

/* [B, S..., C] becomes [B, O, K, O, K ..., C]. */
static gantry_value *unfold(step *self, gantry_value *x, const window *w, shape result, double fill)
{
    for (int axis = w->rank; axis-- > 0;) {
        int64_t count = result.extents[axis + 1];
        gantry_value *starts = WITH(MULTIPLY, gantry_iota(self->graph, GANTRY_I64, count),
                                    (double)w->is.strides[axis]);
        gantry_value *taps =
            WITH(MULTIPLY, gantry_iota(self->graph, GANTRY_I64, w->is.extents[axis]),
                 (double)w->is.dilations[axis]);
        x = pad_axis(self, x, axis + 1, w->is.before[axis], w->is.after[axis], fill);
        x = gantry_gather(self->graph, x, BINARY(ADD, RESHAPE(starts, count, 1), taps), axis + 1);
    }
    return x;
}

/* For each window, where in the whole of x its first maximum is. */
static gantry_value *find_maxima(step *self, gantry_value *x, gantry_value *y, const window *w)
{
    shape from = shape_of(channels_first(self, x));
    int64_t count = extent_product(from, 0, from.rank);
    gantry_value *places = reshape(self, gantry_iota(self->graph, GANTRY_I64, count), from);
    gantry_value *peaks = y;
    uint32_t taps = 0;
    for (int axis = w->rank; axis-- > 0;) {
        peaks = split_axis(self, peaks, axis + 1, shape_of(y).extents[axis + 1], 1);
        taps |= 4U << 2 * axis;
    }
    gantry_value *candidates =
        unfold(self, channels_last(self, places), w, shape_of(y), (double)count - 1);
    gantry_value *is_lower = BINARY(LESS, unfold(self, x, w, shape_of(y), -INFINITY), peaks);
    candidates = SELECT(is_lower, number(self, candidates, (double)count - 1), candidates);
    gantry_value *first = gantry_reduce(self->graph, GANTRY_REDUCE_MIN, candidates, taps, false);
    if (integer_attribute(self, "storage_order", 0) == 0 || w->rank < 2) {
        return first;
    }
    places = reshape(self, places, shape_of(gantry_transpose(self->graph, places, 2, -1)));
    return gantry_gather(self->graph, RESHAPE(gantry_transpose(self->graph, places, 2, -1), count),
                         first, 0);
}

static gantry_value *max_pool(step *self)
{
    gantry_value *x = spatial_input(self);
    gantry_dtype dtype = gantry_value_dtype(x);
    window w = sliding_window(self, shape_of(x), NULL);
    extend_to_last_window(self, &w);
    x = is_float(dtype) ? x : CAST(x, GANTRY_F32);
    gantry_value *y = gantry_pool(self->graph, GANTRY_POOL_MAX, x, &w.is);
    if (self->output_count > 1) {
        set_output(self, 1, find_maxima(self, x, y, &w));
    }
    return spatial_result(self, CAST(y, dtype));
}

/* Local response normalization: a window along the channels. */
static gantry_value *response_norm(step *self)
{
    gantry_value *x = spatial_input(self);
    shape from = shape_of(x);
    int64_t size = integer_attribute(self, "size", 0);
    if (x == NULL || size < 1) {
        return REFUSE("it needs a size from 1 up");
    }
    gantry_window across = {sizeof across, {size}, .before = {(size - 1) / 2}, .after = {size / 2}};
    gantry_value *squares = RESHAPE(BINARY(MULTIPLY, x, x), -1, from.extents[from.rank - 1], 1);
    gantry_value *sums =
        reshape(self, gantry_pool(self->graph, GANTRY_POOL_SUM, squares, &across), from);
    sums = WITH(MULTIPLY, sums, real_attribute(self, "alpha", 1e-4F) / (double)size);
    sums = WITH(ADD, sums, real_attribute(self, "bias", 1));
    return spatial_result(self,
                          BINARY(DIVIDE, x, WITH(POWER, sums, real_attribute(self, "beta", 0.75))));
}

#define WINDOW "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations kernel_shape pads strides "

const onnx_op onnx_window_ops[] = {
    {"AveragePool", 1, 1, 1, average_pool, .attributes = WINDOW "ceil_mode count_include_pad"},
    {"Conv", 1, 2, 3, convolution, .attributes = WINDOW "group"},
    {"ConvTranspose", 1, 2, 3, transposed_convolution,
     .attributes = WINDOW "group output_padding output_shape"},
    {"LRN", 1, 1, 1, response_norm, "alpha beta bias size", .flags = WIDENS},
    {"MaxPool", 1, 1, 1, max_pool, .attributes = WINDOW "ceil_mode storage_order"},
    {0},
};
