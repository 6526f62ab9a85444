/* Resize, an axis at a time: a gather of the nearest elements, or a blend of two gathers. */
#include "models/onnx/step.h"

enum { ROI = 1, SCALES, SIZES };

/* In the order of the op's entry. */
enum { HALF_PIXEL, SYMMETRIC, PYTORCH, ALIGN_CORNERS, ASYMMETRIC, HALF_PIXEL_NEAREST, CROP };
enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL };
enum { STRETCH, NOT_LARGER, NOT_SMALLER };

typedef struct stretch {
    int axis;
    double from;   /* the input's extent */
    double length; /* the output's, before it is made whole */
    double count;
    double start; /* of the region, from 0 to 1 */
    double end;
} stretch;

/* Where in the input an element of the output lies. */
static double source_of(const stretch *by, int transform, double x)
{
    double centered = (x + 0.5) * by->from / by->length;
    double fraction = by->count > 1 ? x / (by->count - 1) : transform == CROP ? 0.5 : 0;
    switch (transform) {
    case SYMMETRIC:
        return by->from / 2 * (1 - by->count / by->length) + centered - 0.5;
    case PYTORCH:
        return by->count > 1 ? centered - 0.5 : 0;
    case ALIGN_CORNERS:
    case CROP:
        return (by->start + fraction * (by->end - by->start)) * (by->from - 1);
    case ASYMMETRIC:
        return x * by->from / by->length;
    case HALF_PIXEL_NEAREST:
        return centered;
    default:
        return centered - 0.5;
    }
}

static double nearest(int rounding, double x)
{
    return rounding == PREFER_FLOOR  ? ceil(x - 0.5)
           : rounding == PREFER_CEIL ? floor(x + 0.5)
           : rounding == FLOOR       ? floor(x)
                                     : ceil(x);
}

static gantry_value *table_along(step *self, gantry_dtype dtype, const void *data, int64_t count,
                                 int axis, int rank)
{
    return along(self, gantry_array(self->graph, dtype, 1, &count, data), axis, rank);
}

static gantry_value *resize_axis(step *self, gantry_value *x, const stretch *by)
{
    int transform = choice_attribute(self, "coordinate_transformation_mode");
    int rounding = choice_attribute(self, "nearest_mode");
    bool is_linear = choice_attribute(self, "mode") != 0;
    if (!(by->count >= 0 && by->count <= MOST_AMOUNT) || (by->from == 0 && by->count > 0)) {
        return REFUSE("an axis of %g cannot become one of %g", by->from, by->count);
    }
    int64_t count = (int64_t)by->count;
    int64_t *low = new_table(self, count, sizeof *low);
    int64_t *high = new_table(self, count, sizeof *high);
    float *weights = new_table(self, count, sizeof *weights);
    bool *is_outside = new_table(self, count, sizeof *is_outside);
    for (int64_t i = 0; is_outside != NULL && i < count; i++) {
        /* A scale such as 0.6 is not exact in the file; rounding to its precision undoes that. */
        double source = source_of(by, transform, (double)i);
        source = !is_linear && by->from < 0x1p20 ? (float)source : source;
        is_outside[i] = source < 0 || source > by->from - 1;
        source = fmin(fmax(is_linear ? source : nearest(rounding, source), 0), by->from - 1);
        low[i] = (int64_t)floor(source);
        high[i] = (int64_t)ceil(source);
        weights[i] = (float)(source - floor(source));
    }
    int rank = shape_of(x).rank;
    gantry_value *y = take(self, x, by->axis, low, count);
    if (is_linear) {
        gantry_value *rise = BINARY(SUBTRACT, take(self, x, by->axis, high, count), y);
        gantry_value *share = table_along(self, GANTRY_F32, weights, count, by->axis, rank);
        y = BINARY(ADD, y, BINARY(MULTIPLY, rise, CAST(share, gantry_value_dtype(y))));
    }
    return transform != CROP
               ? y
               : SELECT(table_along(self, GANTRY_BOOL, is_outside, count, by->axis, rank),
                        number(self, y, real_attribute(self, "extrapolation_value", 0)), y);
}

static size_t count_of(const step *self, size_t index)
{
    return known(self, index) != NULL ? tensor_count(known(self, index)) : 0;
}

static void keep_aspect_ratio(stretch *axes, size_t count, int policy)
{
    double scale = policy == NOT_LARGER ? INFINITY : 0;
    for (size_t i = 0; i < count; i++) {
        scale = (policy == NOT_LARGER ? fmin : fmax)(scale, axes[i].length / axes[i].from);
    }
    for (size_t i = 0; i < count; i++) {
        axes[i].length = scale * axes[i].from;
        axes[i].count = floor(axes[i].length + 0.5);
    }
}

static gantry_value *resize(step *self)
{
    gantry_value *x = input(self, 0);
    shape from = shape_of(x);
    integers listed = list_attribute(self, "axes");
    size_t count = listed.count > 0 ? listed.count : (size_t)from.rank;
    bool has_sizes = count_of(self, SIZES) > 0;
    bool crops = choice_attribute(self, "coordinate_transformation_mode") == CROP;
    if (count > (size_t)from.rank || count_of(self, has_sizes ? SIZES : SCALES) != count ||
        (crops && count_of(self, ROI) != 2 * count)) {
        return REFUSE("it needs a size or a scale, and to crop a region, for each of %zu axes",
                      count);
    }
    stretch axes[GANTRY_MAX_RANK];
    for (size_t i = 0; i < count; i++) {
        int axis = axis_of(self, listed.count > 0 ? listed.items[i] : (int64_t)i, from.rank);
        double extent = (double)from.extents[axis];
        double given = tensor_real(known(self, has_sizes ? SIZES : SCALES), i);
        /* In f32, as the scale is, 10 times 0.7 is 7. */
        double scaled = given == 1 ? extent : floorf((float)(extent * given));
        axes[i] = (stretch){axis,
                            extent,
                            has_sizes ? given : extent * given,
                            has_sizes ? given : scaled,
                            crops ? tensor_real(known(self, ROI), i) : 0,
                            crops ? tensor_real(known(self, ROI), count + i) : 1};
    }
    int policy = choice_attribute(self, "keep_aspect_ratio_policy");
    if (has_sizes && policy != STRETCH) {
        keep_aspect_ratio(axes, count, policy);
    }
    bool blends = choice_attribute(self, "mode") != 0;
    x = blends && !is_float(gantry_value_dtype(x)) ? CAST(x, GANTRY_F32) : x;
    for (const stretch *by = axes; by < axes + count; by++) {
        x = by->length != by->from || by->start != 0 || by->end != 1 ? resize_axis(self, x, by) : x;
    }
    return x;
}

/* cubic_coeff_a and exclude_outside make a difference only to cubic interpolation. */
const onnx_op onnx_resize_ops[] = {
    {"Resize", 11, 1, 4, resize,
     "mode=nearest|linear antialias=0 axes cubic_coeff_a exclude_outside extrapolation_value "
     "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|"
     "align_corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize "
     "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil "
     "keep_aspect_ratio_policy=stretch|not_larger|not_smaller",
     .known = ~INPUT_BIT(0), .flags = WIDENS | ANY_ORDER},
    {0},
};
