/* Arithmetic, logic and activations. */
#include "models/onnx/step.h"

static gantry_value *unary(step *self)
{
    return gantry_unary(self->graph, (gantry_op)self->code, input(self, 0));
}

static gantry_value *combine(step *self)
{
    gantry_value *result = input(self, 0);
    for (size_t i = 1; i < self->input_count; i++) {
        result = gantry_binary(self->graph, (gantry_op)self->code, result, input(self, i));
    }
    return result;
}

static gantry_value *swapped(step *self)
{
    return gantry_binary(self->graph, (gantry_op)self->code, input(self, 1), input(self, 0));
}

static gantry_value *average(step *self)
{
    return WITH(DIVIDE, combine(self), (double)self->input_count);
}

static gantry_value *where(step *self)
{
    return SELECT(input(self, 0), input(self, 1), input(self, 2));
}

static gantry_value *cast(step *self)
{
    return CAST(input(self, 0), dtype_attribute(self, "to", 0));
}

static gantry_value *cast_like(step *self)
{
    return CAST(input(self, 0), gantry_value_dtype(input(self, 1)));
}

static gantry_value *is_negative(step *self, gantry_value *x)
{
    return WITH(LESS, x, 0);
}

static gantry_value *modulo(step *self)
{
    gantry_value *divisor = input(self, 1);
    gantry_value *rest = BINARY(REMAINDER, input(self, 0), divisor);
    if (integer_attribute(self, "fmod", 0) != 0) {
        return rest;
    }
    gantry_value *signs_differ = BINARY(XOR, is_negative(self, rest), is_negative(self, divisor));
    gantry_value *wraps = BINARY(AND, signs_differ, UNARY(NOT, WITH(EQUAL, rest, 0)));
    return SELECT(wraps, BINARY(ADD, rest, divisor), rest);
}

static gantry_value *power(step *self)
{
    gantry_value *x = input(self, 0);
    gantry_value *exponent = input(self, 1);
    const gantry_tensor *fixed = known(self, 1);
    double times = fixed != NULL && tensor_count(fixed) == 1 ? tensor_real(fixed, 0) : 0;
    if (times == 2 || times == 3) {
        x = with_rank(self, x, gantry_value_rank(exponent));
        gantry_value *square = BINARY(MULTIPLY, x, x);
        return times == 2 ? square : BINARY(MULTIPLY, square, x);
    }
    if (is_float(gantry_value_dtype(x))) {
        return BINARY(POWER, x, CAST(exponent, gantry_value_dtype(x)));
    }
    /* A whole result that a device misses by a hair must not lose 1 when it is truncated. */
    gantry_value *real = BINARY(POWER, CAST(x, GANTRY_F64), CAST(exponent, GANTRY_F64));
    gantry_value *whole = UNARY(ROUND, real);
    gantry_value *miss = UNARY(ABS, BINARY(SUBTRACT, real, whole));
    return SELECT(BINARY(LESS, miss, WITH(MULTIPLY, UNARY(ABS, whole), 1e-13)), whole, real);
}

static gantry_value *reciprocal(step *self)
{
    gantry_value *x = input(self, 0);
    return BINARY(DIVIDE, number(self, x, 1), x);
}

static gantry_value *tangent(step *self)
{
    gantry_value *x = input(self, 0);
    return BINARY(DIVIDE, UNARY(SIN, x), UNARY(COS, x));
}

static gantry_value *sign(step *self)
{
    gantry_value *x = input(self, 0);
    gantry_value *below = SELECT(is_negative(self, x), number(self, x, -1), x);
    return SELECT(BINARY(LESS, number(self, x, 0), x), number(self, x, 1), below);
}

static gantry_value *is_nan(step *self)
{
    gantry_value *x = input(self, 0);
    return UNARY(NOT, BINARY(EQUAL, x, x));
}

static gantry_value *is_infinite(step *self)
{
    gantry_value *x = input(self, 0);
    double low = integer_attribute(self, "detect_negative", 1) != 0 ? -INFINITY : NAN;
    double high = integer_attribute(self, "detect_positive", 1) != 0 ? INFINITY : NAN;
    return BINARY(OR, WITH(EQUAL, x, low), WITH(EQUAL, x, high));
}

static gantry_value *limit(step *self, gantry_op op, gantry_value *x, size_t index,
                           const char *name)
{
    if (onnx_find_attribute(self->node->proto, name) != NULL) {
        return with_number(self, op, x, real_attribute(self, name, 0));
    }
    return has_input(self, index) ? gantry_binary(self->graph, op, x, input(self, index)) : x;
}

static gantry_value *clip(step *self)
{
    gantry_value *raised = limit(self, GANTRY_OP_MAXIMUM, input(self, 0), 1, "min");
    return limit(self, GANTRY_OP_MINIMUM, raised, 2, "max");
}

static gantry_value *dropout(step *self)
{
    gantry_value *x = input(self, 0);
    if (known_real(self, 2, 0) != 0 && known_real(self, 1, 0.5) != 0) {
        return step_fail(self, FAIL(GANTRY_ERROR_UNSUPPORTED, "training mode is not supported"));
    }
    gantry_dtype dtype = self->opset < 10 ? gantry_value_dtype(x) : GANTRY_BOOL;
    set_output(self, 1, broadcast(self, gantry_scalar(self->graph, dtype, 1), shape_of(x)));
    return x;
}

static gantry_value *relu(step *self)
{
    gantry_value *x = input(self, 0);
    return is_float(gantry_value_dtype(x)) ? UNARY(RELU, x) : WITH(MAXIMUM, x, 0);
}

static gantry_value *leaky_relu(step *self)
{
    gantry_value *x = input(self, 0);
    gantry_value *slope =
        has_input(self, 1) ? input(self, 1) : number(self, x, real_attribute(self, "alpha", 0.01F));
    return SELECT(is_negative(self, x), BINARY(MULTIPLY, x, slope), x);
}

static gantry_value *thresholded_relu(step *self)
{
    gantry_value *x = input(self, 0);
    return SELECT(BINARY(LESS, number(self, x, real_attribute(self, "alpha", 1)), x), x,
                  number(self, x, 0));
}

/* x, or alpha (exp(x / width) - 1) below 0; by tanh, which does not cancel near 0. */
static gantry_value *exponential_unit(step *self, double alpha, double width)
{
    gantry_value *x = input(self, 0);
    gantry_value *half = UNARY(TANH, WITH(MULTIPLY, x, 0.5 / width));
    gantry_value *below = BINARY(DIVIDE, WITH(MULTIPLY, half, -2 * alpha), WITH(SUBTRACT, half, 1));
    return SELECT(is_negative(self, x), below, x);
}

static gantry_value *elu(step *self)
{
    return exponential_unit(self, real_attribute(self, "alpha", 1), 1);
}

static gantry_value *celu(step *self)
{
    double alpha = real_attribute(self, "alpha", 1);
    return exponential_unit(self, alpha, alpha);
}

static gantry_value *selu(step *self)
{
    gantry_value *unit = exponential_unit(self, real_attribute(self, "alpha", 1.67326319F), 1);
    return WITH(MULTIPLY, unit, real_attribute(self, "gamma", 1.05070102F));
}

static gantry_value *ramp(step *self, gantry_value *x, double slope, double offset)
{
    return WITH(MINIMUM, WITH(MAXIMUM, WITH(ADD, WITH(MULTIPLY, x, slope), offset), 0), 1);
}

static gantry_value *hard_sigmoid(step *self)
{
    return ramp(self, input(self, 0), real_attribute(self, "alpha", 0.2F),
                real_attribute(self, "beta", 0.5));
}

static gantry_value *hard_swish(step *self)
{
    gantry_value *x = input(self, 0);
    return BINARY(MULTIPLY, x, ramp(self, x, 1.0 / 6, 0.5));
}

static gantry_value *swish(step *self)
{
    gantry_value *x = input(self, 0);
    double alpha = real_attribute(self, "alpha", 1);
    return alpha == 1 ? UNARY(SILU, x)
                      : BINARY(MULTIPLY, x, UNARY(SIGMOID, WITH(MULTIPLY, x, alpha)));
}

/* max(x, 0) + log(1 + u), with u = exp(-|x|); where the sum would round u off, u - u^2 / 2. */
static gantry_value *softplus(step *self)
{
    gantry_value *x = input(self, 0);
    gantry_value *u = UNARY(EXP, UNARY(NEGATE, UNARY(ABS, x)));
    gantry_value *series = BINARY(MULTIPLY, u, WITH(ADD, WITH(MULTIPLY, u, -0.5), 1));
    gantry_value *is_small = WITH(LESS, u, gantry_value_dtype(x) == GANTRY_F64 ? 1e-5 : 5e-3);
    return BINARY(ADD, WITH(MAXIMUM, x, 0), SELECT(is_small, series, UNARY(LOG, WITH(ADD, u, 1))));
}

static gantry_value *mish(step *self)
{
    return BINARY(MULTIPLY, UNARY(TANH, softplus(self)), input(self, 0));
}

static gantry_value *softsign(step *self)
{
    gantry_value *x = input(self, 0);
    return BINARY(DIVIDE, x, WITH(ADD, UNARY(ABS, x), 1));
}

/* (1 + tanh(z)) / 2 is sigmoid(2 z), which does not cancel far below 0. */
static gantry_value *gelu(step *self)
{
    gantry_value *x = input(self, 0);
    if (choice_attribute(self, "approximate") == 0) {
        return UNARY(GELU, x);
    }
    double scale = 2 * sqrt(2 / M_PI);
    gantry_value *inner =
        WITH(ADD, WITH(MULTIPLY, BINARY(MULTIPLY, x, x), 0.044715 * scale), scale);
    return BINARY(MULTIPLY, x, UNARY(SIGMOID, BINARY(MULTIPLY, inner, x)));
}

#define ONE(name, since, op)                                                                       \
    {                                                                                              \
        name, since, 1, 1, unary, .code = GANTRY_OP_##op, .flags = POINTWISE                       \
    }
#define OF(name, since, least, most, lower, op)                                                    \
    {                                                                                              \
        name, since, least, most, lower, .code = GANTRY_OP_##op, .flags = POINTWISE                \
    }
#define TWO(name, since, op) OF(name, since, 2, 2, combine, op)
#define FORMULA(name, since, lower, attributes)                                                    \
    {                                                                                              \
        name, since, 1, 1, lower, attributes, .flags = POINTWISE | WIDENS                          \
    }

const onnx_op onnx_elementwise_ops[] = {
    ONE("Abs", 6, ABS),
    ONE("BitwiseNot", 18, NOT),
    ONE("Ceil", 6, CEIL),
    ONE("Cos", 7, COS),
    ONE("Erf", 9, ERF),
    ONE("Exp", 6, EXP),
    ONE("Floor", 6, FLOOR),
    ONE("Log", 6, LOG),
    ONE("Neg", 6, NEGATE),
    ONE("Not", 1, NOT),
    ONE("Round", 11, ROUND),
    ONE("Sigmoid", 6, SIGMOID),
    ONE("Sin", 7, SIN),
    ONE("Sqrt", 6, SQRT),
    ONE("Tanh", 6, TANH),
    TWO("Add", 7, ADD),
    TWO("And", 7, AND),
    TWO("BitwiseAnd", 18, AND),
    TWO("BitwiseOr", 18, OR),
    TWO("BitwiseXor", 18, XOR),
    TWO("Div", 7, DIVIDE),
    TWO("Equal", 7, EQUAL),
    TWO("Less", 7, LESS),
    TWO("LessOrEqual", 12, LESS_EQUAL),
    TWO("Mul", 7, MULTIPLY),
    TWO("Or", 7, OR),
    TWO("Sub", 7, SUBTRACT),
    TWO("Xor", 7, XOR),
    OF("Greater", 7, 2, 2, swapped, LESS),
    OF("GreaterOrEqual", 12, 2, 2, swapped, LESS_EQUAL),
    OF("Max", 6, 1, MANY, combine, MAXIMUM),
    OF("Min", 6, 1, MANY, combine, MINIMUM),
    OF("Sum", 6, 1, MANY, combine, ADD),
    FORMULA("Celu", 12, celu, "alpha"),
    FORMULA("Elu", 6, elu, "alpha"),
    FORMULA("Gelu", 20, gelu, "approximate=none|tanh"),
    FORMULA("HardSigmoid", 6, hard_sigmoid, "alpha beta"),
    FORMULA("HardSwish", 14, hard_swish, ""),
    FORMULA("LeakyRelu", 6, leaky_relu, "alpha"),
    FORMULA("Mish", 18, mish, ""),
    FORMULA("Selu", 6, selu, "alpha gamma"),
    FORMULA("Softplus", 1, softplus, ""),
    FORMULA("Softsign", 1, softsign, ""),
    FORMULA("Swish", 24, swish, "alpha"),
    FORMULA("Tan", 7, tangent, ""),
    FORMULA("ThresholdedRelu", 10, thresholded_relu, "alpha"),
    /* saturate and round_mode concern only floats of 8 bits. */
    {"Cast", 6, 1, 1, cast, "to saturate round_mode", .flags = POINTWISE},
    {"CastLike", 15, 2, 2, cast_like, "saturate round_mode", .flags = ANY_ORDER},
    {"Clip", 6, 1, 3, clip, "min max", .flags = POINTWISE},
    {"Dropout", 7, 1, 3, dropout, "ratio seed", .known = INPUT_BIT(2), .flags = ANY_ORDER},
    {"IsInf", 10, 1, 1, is_infinite, "detect_negative detect_positive", .flags = POINTWISE},
    {"IsNaN", 9, 1, 1, is_nan, .flags = POINTWISE},
    {"Mean", 6, 1, MANY, average, .code = GANTRY_OP_ADD, .flags = POINTWISE | WIDENS},
    {"Mod", 10, 2, 2, modulo, "fmod", .flags = POINTWISE},
    {"Pow", 7, 2, 2, power, .flags = POINTWISE | WIDENS},
    {"PRelu", 7, 2, 2, leaky_relu, .flags = POINTWISE},
    {"Reciprocal", 6, 1, 1, reciprocal, .flags = POINTWISE},
    {"Relu", 6, 1, 1, relu, .flags = POINTWISE},
    {"Sign", 9, 1, 1, sign, .flags = POINTWISE},
    {"Where", 9, 3, 3, where, .flags = POINTWISE},
    {0},
};
