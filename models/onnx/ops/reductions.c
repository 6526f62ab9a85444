/* Reductions, running sums and softmax. */
#include "models/onnx/step.h"

enum { MEAN = GANTRY_REDUCE_ARGMAX + 1, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP };

static gantry_value *sum(step *self, gantry_value *x, uint32_t axes)
{
    return gantry_reduce(self->graph, GANTRY_REDUCE_SUM, x, axes, true);
}

/* ONNX gives the end of the type's range for no elements. */
static gantry_value *extreme(step *self, gantry_reduction kind, gantry_value *x, uint32_t axes)
{
    shape from = shape_of(x);
    if (extent_product(from, 0, from.rank) > 0) {
        return gantry_reduce(self->graph, kind, x, axes, true);
    }
    return broadcast(self, number(self, x, kind == GANTRY_REDUCE_MIN ? INFINITY : -INFINITY),
                     shape_of(sum(self, x, axes)));
}

/* x without its peak, so that exp() cannot overflow. */
static gantry_value *lowered(step *self, gantry_value *x, uint32_t axes, gantry_value **peak)
{
    *peak = extreme(self, GANTRY_REDUCE_MAX, x, axes);
    *peak = SELECT(WITH(LESS, UNARY(ABS, *peak), INFINITY), *peak, number(self, x, 0));
    return BINARY(SUBTRACT, x, *peak);
}

static gantry_value *reduce_kept(step *self, gantry_value *x, uint32_t axes)
{
    gantry_value *real = is_float(gantry_value_dtype(x)) ? x : CAST(x, GANTRY_F64);
    gantry_value *peak = NULL;
    switch (self->code) {
    case GANTRY_REDUCE_MIN:
    case GANTRY_REDUCE_MAX:
        return extreme(self, (gantry_reduction)self->code, x, axes);
    case MEAN:
        return mean(self, x, axes);
    case L1:
        return sum(self, UNARY(ABS, x), axes);
    case L2:
        return UNARY(SQRT, sum(self, BINARY(MULTIPLY, real, real), axes));
    case SUM_SQUARE:
        return sum(self, BINARY(MULTIPLY, x, x), axes);
    case LOG_SUM:
        return UNARY(LOG, sum(self, real, axes));
    case LOG_SUM_EXP:
        real = UNARY(EXP, lowered(self, real, axes, &peak));
        return BINARY(ADD, UNARY(LOG, sum(self, real, axes)), peak);
    default:
        return gantry_reduce(self->graph, (gantry_reduction)self->code, x, axes, true);
    }
}

static gantry_value *drop_axes(step *self, gantry_value *x, uint32_t axes)
{
    if (integer_attribute(self, "keepdims", 1) != 0) {
        return x;
    }
    shape from = shape_of(x);
    shape to = {0};
    for (int axis = 0; axis < from.rank; axis++) {
        int place = axis_of(self, axis, from.rank);
        if (!(axes >> place & 1)) {
            add_extent(self, &to, from.extents[place]);
        }
    }
    x = self->stored_rank > 0 ? channels_first(self, x) : x;
    self->stored_rank = 0;
    return reshape(self, x, to);
}

static gantry_value *reduce(step *self)
{
    gantry_value *x = input(self, 0);
    int rank = shape_of(x).rank;
    uint32_t axes = axes_of(self, list_of(self, "axes", 1), rank);
    if (axes == 0 && integer_attribute(self, "noop_with_empty_axes", 0) == 0) {
        axes = (1U << rank) - 1;
    }
    x = gantry_value_dtype(x) == GANTRY_BOOL ? CAST(x, GANTRY_U8) : x;
    return drop_axes(self, reduce_kept(self, x, axes), axes);
}

static gantry_value *global_pool(step *self)
{
    gantry_value *x = input(self, 0);
    int rank = shape_of(x).rank;
    return reduce_kept(self, x,
                       (1U << rank) - 1 - axes_of(self, (integers){2, (int64_t[]){0, 1}}, rank));
}

static gantry_value *find_extreme(step *self)
{
    gantry_value *x = input(self, 0);
    int axis = axis_of(self, integer_attribute(self, "axis", 0), shape_of(x).rank);
    bool wants_last = integer_attribute(self, "select_last_index", 0) != 0;
    gantry_value *index = gantry_reduce(self->graph, (gantry_reduction)self->code,
                                        wants_last ? flip(self, x, axis) : x, 1U << axis, true);
    if (wants_last) {
        index = BINARY(SUBTRACT, number(self, index, (double)shape_of(x).extents[axis] - 1), index);
    }
    return drop_axes(self, index, 1U << axis);
}

static gantry_value *running(step *self)
{
    gantry_value *x = input(self, 0);
    integers given = known_integers(self, 1);
    if (given.count != 1) {
        return REFUSE("it needs one axis");
    }
    int axis = axis_of(self, given.items[0], shape_of(x).rank);
    bool is_reversed = integer_attribute(self, "reverse", 0) != 0;
    x = gantry_scan(self->graph, (gantry_reduction)self->code,
                    is_reversed ? flip(self, x, axis) : x, axis);
    if (integer_attribute(self, "exclusive", 0) != 0) {
        x = pad_axis(self, x, axis, 1, -1, self->code == GANTRY_REDUCE_PRODUCT);
    }
    return is_reversed ? flip(self, x, axis) : x;
}

/* The code tells whether it is the logarithm. Before opset 13, all axes from `axis` on are one. */
static gantry_value *softmax(step *self)
{
    gantry_value *x = input(self, 0);
    shape from = shape_of(x);
    int axis = axis_of(self, integer_attribute(self, "axis", self->opset < 13 ? 1 : -1), from.rank);
    if (self->opset < 13) {
        x = RESHAPE(x, extent_product(from, 0, axis), extent_product(from, axis, from.rank));
        axis = 1;
    }
    if (self->code) {
        gantry_value *peak = NULL;
        x = lowered(self, x, 1U << axis, &peak);
        x = BINARY(SUBTRACT, x, UNARY(LOG, sum(self, UNARY(EXP, x), 1U << axis)));
    } else {
        int last = shape_of(x).rank - 1;
        x = move_axis(self, gantry_softmax(self->graph, move_axis(self, x, axis, last)), last,
                      axis);
    }
    return reshape(self, x, from);
}

#define REDUCE(name, kind)                                                                         \
    {                                                                                              \
        name, 1, 1, 2, reduce, "axes keepdims noop_with_empty_axes", kind, INPUT_BIT(1),           \
            WIDENS | ANY_ORDER                                                                     \
    }
#define FIND(name, kind)                                                                           \
    {                                                                                              \
        name, 1, 1, 1, find_extreme, "axis keepdims select_last_index", kind, .flags = ANY_ORDER   \
    }
#define RUNNING(name, since, kind)                                                                 \
    {                                                                                              \
        name, since, 2, 2, running, "exclusive reverse", kind, .known = INPUT_BIT(1)               \
    }

const onnx_op onnx_reduction_ops[] = {
    FIND("ArgMax", GANTRY_REDUCE_ARGMAX),
    FIND("ArgMin", GANTRY_REDUCE_ARGMIN),
    RUNNING("CumProd", 26, GANTRY_REDUCE_PRODUCT),
    RUNNING("CumSum", 11, GANTRY_REDUCE_SUM),
    REDUCE("ReduceL1", L1),
    REDUCE("ReduceL2", L2),
    REDUCE("ReduceLogSum", LOG_SUM),
    REDUCE("ReduceLogSumExp", LOG_SUM_EXP),
    REDUCE("ReduceMax", GANTRY_REDUCE_MAX),
    REDUCE("ReduceMean", MEAN),
    REDUCE("ReduceMin", GANTRY_REDUCE_MIN),
    REDUCE("ReduceProd", GANTRY_REDUCE_PRODUCT),
    REDUCE("ReduceSum", GANTRY_REDUCE_SUM),
    REDUCE("ReduceSumSquare", SUM_SQUARE),
    {"GlobalAveragePool", 1, 1, 1, global_pool, .code = MEAN, .flags = WIDENS | ANY_ORDER},
    {"GlobalMaxPool", 1, 1, 1, global_pool, .code = GANTRY_REDUCE_MAX, .flags = ANY_ORDER},
    {"LogSoftmax", 1, 1, 1, softmax, "axis", true, .flags = WIDENS},
    {"Softmax", 1, 1, 1, softmax, "axis", .code = false},
    {0},
};
