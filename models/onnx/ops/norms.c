/* Normalizations. All compute in f32 or better, whatever their stash_type allows. */
#include "models/onnx/step.h"

enum { SCALE = 1, BIAS, MEANS, VARIANCES };

static double epsilon(step *self)
{
    return real_attribute(self, "epsilon", 1e-5F);
}

/* Parameters may have a type of their own. */
static gantry_value *parameter(step *self, size_t index, const gantry_value *like)
{
    return CAST(input(self, index), gantry_value_dtype(like));
}

gantry_value *batch_norm_factors(step *self)
{
    gantry_value *scale = input(self, SCALE);
    return BINARY(DIVIDE, scale,
                  UNARY(SQRT, WITH(ADD, parameter(self, VARIANCES, scale), epsilon(self))));
}

gantry_value *batch_norm_offsets(step *self)
{
    gantry_value *factors = batch_norm_factors(self);
    return BINARY(SUBTRACT, parameter(self, BIAS, factors),
                  BINARY(MULTIPLY, parameter(self, MEANS, factors), factors));
}

static gantry_value *by_channel(step *self, gantry_value *vector, const gantry_value *x)
{
    shape from = shape_of(x);
    int axis = from.rank > 1 ? axis_of(self, 1, from.rank) : 0;
    return broadcast(self, along(self, CAST(vector, gantry_value_dtype(x)), axis, from.rank), from);
}

static gantry_value *batch_norm(step *self)
{
    gantry_value *x = input(self, 0);
    gantry_value *factors = precomputed(self, ~INPUT_BIT(0), batch_norm_factors);
    gantry_value *offsets = precomputed(self, ~INPUT_BIT(0), batch_norm_offsets);
    return BINARY(ADD, BINARY(MULTIPLY, x, by_channel(self, factors, x)),
                  by_channel(self, offsets, x));
}

/* Without num_groups, each channel is a group. In opset 18 the parameters are those of groups. */
static gantry_value *group_norm(step *self)
{
    gantry_value *x = input(self, 0);
    shape from = shape_of(x);
    int64_t channels = from.extents[axis_of(self, 1, from.rank)];
    int64_t groups = integer_attribute(self, "num_groups", channels);
    if (groups < 1 || channels % groups != 0) {
        return REFUSE("%" PRId64 " channels do not make %" PRId64 " groups", channels, groups);
    }
    int64_t points = extent_product(from, 2, from.rank);
    x = RESHAPE(x, from.extents[0], groups, channels / groups * points);
    x = gantry_layer_norm(self->graph, x, NULL, NULL, epsilon(self));
    x = RESHAPE(x, from.extents[0], groups, channels / groups, points);
    shape whole = shape_of(x);
    x = BINARY(MULTIPLY, x,
               broadcast(self, RESHAPE(parameter(self, SCALE, x), groups, -1, 1), whole));
    x = BINARY(ADD, x, broadcast(self, RESHAPE(parameter(self, BIAS, x), groups, -1, 1), whole));
    return reshape(self, x, from);
}

/* A value that broadcasts to `whole`, with the axes from `axis` on as one. */
static gantry_value *as_rows(step *self, gantry_value *x, shape whole, int axis)
{
    if (x == NULL || axis == whole.rank - 1) {
        return x;
    }
    shape own = shape_of(with_rank(self, x, whole.rank));
    memcpy(own.extents + axis, whole.extents + axis, (size_t)(whole.rank - axis) * sizeof(int64_t));
    x = broadcast(self, x, own);
    own.extents[axis] = extent_product(whole, axis, whole.rank);
    own.rank = axis + 1;
    return reshape(self, x, own);
}

static void add_statistics(step *self, gantry_value *x, int axis, gantry_dtype dtype)
{
    uint32_t axes = (1U << shape_of(x).rank) - (1U << axis);
    gantry_value *means = mean(self, x, axes);
    gantry_value *centered = BINARY(SUBTRACT, x, means);
    gantry_value *variances = mean(self, BINARY(MULTIPLY, centered, centered), axes);
    gantry_value *deviations = UNARY(SQRT, WITH(ADD, variances, epsilon(self)));
    set_output(self, 1, CAST(means, dtype));
    set_output(self, 2, CAST(BINARY(DIVIDE, number(self, x, 1), deviations), dtype));
}

/* The code tells whether the mean is taken out. */
static gantry_value *row_norm(step *self)
{
    gantry_value *x = input(self, 0);
    shape from = shape_of(x);
    int axis = axis_of(self, integer_attribute(self, "axis", -1), from.rank);
    gantry_dtype stash = dtype_attribute(self, "stash_type", ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT);
    gantry_value *scale = as_rows(self, input(self, SCALE), from, axis);
    gantry_value *bias = as_rows(self, input(self, BIAS), from, axis);
    gantry_dtype dtype = gantry_value_dtype(self->code ? x : scale);
    x = stash == GANTRY_F64 ? CAST(x, stash) : x;
    if (self->output_count > 1 && self->code) {
        add_statistics(self, widen(self, x), axis, stash);
    }
    x = as_rows(self, x, from, axis);
    x = self->code ? gantry_layer_norm(self->graph, x, scale, bias, epsilon(self))
                   : gantry_rms_norm(self->graph, x, scale, epsilon(self));
    return reshape(self, CAST(x, dtype), from);
}

static gantry_value *unit_norm(step *self)
{
    gantry_value *x = input(self, 0);
    uint32_t axes = 1U << axis_of(self, integer_attribute(self, "axis", -1), shape_of(x).rank);
    bool is_euclidean = integer_attribute(self, "p", 2) == 2;
    gantry_value *length =
        gantry_reduce(self->graph, GANTRY_REDUCE_SUM,
                      is_euclidean ? BINARY(MULTIPLY, x, x) : UNARY(ABS, x), axes, true);
    length = is_euclidean ? UNARY(SQRT, length) : length;
    return SELECT(WITH(EQUAL, length, 0), number(self, x, 0), BINARY(DIVIDE, x, length));
}

const onnx_op onnx_norm_ops[] = {
    {"BatchNormalization", 7, 5, 5, batch_norm, "epsilon momentum spatial=1 training_mode=0",
     .flags = WIDENS | ANY_ORDER},
    {"GroupNormalization", 18, 3, 3, group_norm, "epsilon num_groups stash_type", .flags = WIDENS},
    {"InstanceNormalization", 6, 3, 3, group_norm, "epsilon", .flags = WIDENS},
    {"LayerNormalization", 1, 2, 3, row_norm, "axis epsilon stash_type", .code = true},
    {"LpNormalization", 1, 1, 1, unit_norm, "axis p=2|1", .flags = WIDENS | ANY_ORDER},
    {"RMSNormalization", 23, 2, 2, row_norm, "axis epsilon stash_type", .code = false},
    {0},
};
