/* Ops that make values from shapes and numbers, or only pass them on. */
#include "models/onnx/step.h"

/* A Constant becomes a tensor when the model is opened, and an Identity its input. */
static gantry_value *resolved(step *self)
{
    return REFUSE("it has one output");
}

static gantry_value *choose_branch(step *self)
{
    size_t first = known_real(self, 0, 0) != 0 ? 1 : 1 + self->output_count;
    for (size_t i = 0; i < self->output_count; i++) {
        set_output(self, i, input(self, first + i));
    }
    return self->outputs[0];
}

static shape input_shape(step *self)
{
    const gantry_tensor_info *info = gantry_tensor_describe(known(self, 0));
    return info != NULL ? shape_from(self, (integers){(size_t)info->rank, info->shape})
                        : shape_of(slot_of(self->build, self->inputs[0])->value);
}

static int64_t clamp_axis(int64_t axis, int rank)
{
    return axis < -rank ? 0 : axis < 0 ? axis + rank : axis > rank ? rank : axis;
}

static gantry_value *extents(step *self)
{
    shape from = input_shape(self);
    int64_t start = clamp_axis(integer_attribute(self, "start", 0), from.rank);
    int64_t end = clamp_axis(integer_attribute(self, "end", from.rank), from.rank);
    int64_t count = end > start ? end - start : 0;
    return gantry_array(self->graph, GANTRY_I64, 1, &count, from.extents + start);
}

static gantry_value *size(step *self)
{
    shape from = input_shape(self);
    return gantry_size_value(self->graph, extent_product(from, 0, from.rank));
}

static gantry_value *constant_of_shape(step *self)
{
    gantry_value *fill = has_input(self, 1) ? reshape(self, input(self, 1), (shape){0})
                                            : gantry_scalar(self->graph, GANTRY_F32, 0);
    return broadcast(self, fill, shape_from(self, known_integers(self, 0)));
}

static gantry_value *range(step *self)
{
    gantry_value *start = reshape(self, input(self, 0), (shape){0});
    gantry_value *delta = reshape(self, input(self, 2), (shape){0});
    double distance = known_real(self, 1, 0) - known_real(self, 0, 0);
    if (step_status(self) == GANTRY_OK && !is_float(gantry_value_dtype(start))) {
        /* Large integers that are near each other differ only in bits that a double lacks. */
        int64_t exact = 0;
        distance = __builtin_sub_overflow(tensor_integer(known(self, 1), 0),
                                          tensor_integer(known(self, 0), 0), &exact)
                       ? distance
                       : (double)exact;
    }
    double count = ceil(distance / known_real(self, 2, 1));
    if (!isfinite(count) || count > 0x1p48) {
        return REFUSE("it would never end");
    }
    gantry_value *steps =
        gantry_iota(self->graph, gantry_value_dtype(start), count > 0 ? (int64_t)count : 0);
    return BINARY(ADD, BINARY(MULTIPLY, steps, delta), start);
}

const onnx_op onnx_source_ops[] = {
    {"Constant", 1, 0, 0, resolved,
     .attributes = "value sparse_value value_float value_floats value_int value_ints"},
    {"ConstantOfShape", 9, 1, 1, constant_of_shape, "value", .known = INPUT_BIT(0)},
    {"Identity", 1, 1, 1, resolved, .flags = 0},
    {"If", 1, 1, 1, choose_branch, "then_branch else_branch", .known = INPUT_BIT(0)},
    {"Range", 11, 3, 3, range, "stash_type", .known = ~0U, .flags = WIDENS},
    {"Shape", 1, 1, 1, extents, "start end", .flags = READS_SHAPE},
    {"Size", 1, 1, 1, size, .flags = READS_SHAPE},
    {0},
};
