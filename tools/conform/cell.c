#include "cell.h"

#include <gantry/half.h>
#include <math.h>

/* Devices may flush subnormal f32 to zero, also within a composite. */
#define UNDERFLOW 1e-35

static bool is_signed(gantry_dtype dtype)
{
    return dtype_in(dtype, GANTRY_DTYPES_SIGNED);
}

static int width(gantry_dtype dtype)
{
    return dtype == GANTRY_BOOL ? 1 : 8 << (dtype - GANTRY_I8) % 4;
}

double op_error(gantry_op op, gantry_dtype dtype, double magnitude)
{
    double tolerance = gantry_op_describe(op)->tolerance;
    if (tolerance == 0) {
        return 0;
    }
    /* f64 has 29 more bits than f32; three are left for the reference's own rounding. */
    return dtype == GANTRY_F64 ? (tolerance * 0x1p-26 * magnitude) + 1e-300
                               : (tolerance * magnitude) + UNDERFLOW;
}

static double round_to_digits(double value, int digits, int least_exponent, double largest)
{
    int exponent = 0;
    frexp(value, &exponent);
    double step = ldexp(1, (exponent > least_exponent ? exponent : least_exponent) - digits);
    double rounded = rint(value / step) * step;
    return fabs(rounded) > largest ? copysign(INFINITY, value) : rounded;
}

static double round_to(gantry_dtype dtype, double value)
{
    switch (dtype) {
    case GANTRY_F32:
        return (float)value;
    case GANTRY_F16:
        return round_to_digits(value, 11, -13, 65504);
    case GANTRY_BF16:
        return round_to_digits(value, 8, -125, 0x1.fep127);
    default:
        return value;
    }
}

cell cell_real(gantry_dtype dtype, double value, double error)
{
    cell result = {.real = round_to(dtype, value)};
    if (error != 0 && isfinite(value)) {
        double low = round_to(dtype, value - error);
        double high = round_to(dtype, value + error);
        double reach = fmax(high - result.real, result.real - low);
        result.error = low == high ? 0 : isnan(reach) ? INFINITY : reach;
    }
    return result;
}

cell cell_integer(gantry_dtype dtype, uint64_t bits)
{
    int spare = 64 - width(dtype);
    bits <<= spare;
    return (cell){.bits = is_signed(dtype) ? (uint64_t)((int64_t)bits >> spare) : bits >> spare};
}

cell cell_number(gantry_dtype dtype, double value)
{
    if (is_float(dtype)) {
        return cell_real(dtype, value, 0);
    }
    if (dtype == GANTRY_BOOL) {
        return (cell){.bits = value != 0};
    }
    uint64_t highest = UINT64_MAX >> (64 - width(dtype) + is_signed(dtype));
    uint64_t lowest = is_signed(dtype) ? ~highest : 0;
    if (isnan(value)) {
        return (cell){.bits = 0};
    }
    if (value >= (double)highest || value <= (double)(int64_t)lowest) {
        return (cell){.bits = value > 0 ? highest : lowest};
    }
    return (cell){.bits = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value};
}

cell cell_cast(gantry_dtype from, gantry_dtype to, cell x)
{
    if (is_float(to)) {
        double value = is_float(from)    ? x.real
                       : is_signed(from) ? (double)(int64_t)x.bits
                                         : (double)x.bits;
        cell result = cell_real(to, value, x.error);
        /* A device may go by way of f32, and so round twice. */
        return to == GANTRY_F64 ? result
                                : cell_either(to, result, cell_real(to, (float)value, x.error));
    }
    if (is_float(from)) {
        cell result = cell_either(to, cell_number(to, x.real), cell_number(to, x.real - x.error));
        result = cell_either(to, result, cell_number(to, x.real + x.error));
        bool may_be_zero = to == GANTRY_BOOL && x.error > 0 && x.error >= fabs(x.real);
        result.error = may_be_zero ? INFINITY : result.error;
        return result;
    }
    cell result = cell_integer(to, to == GANTRY_BOOL ? x.bits != 0 : x.bits);
    result.error = x.error;
    return result;
}

static double apply_real(gantry_op op, double a, double b)
{
    switch (op) {
        /* clang-format off */
    case GANTRY_OP_NEGATE: return -a;
    case GANTRY_OP_ABS: return fabs(a);
    case GANTRY_OP_FLOOR: return floor(a);
    case GANTRY_OP_CEIL: return ceil(a);
    case GANTRY_OP_ROUND: return rint(a);
    case GANTRY_OP_SQRT: return sqrt(a);
    case GANTRY_OP_EXP: return exp(a);
    case GANTRY_OP_LOG: return log(a);
    case GANTRY_OP_SIN: return sin(a);
    case GANTRY_OP_COS: return cos(a);
    case GANTRY_OP_TANH: return tanh(a);
    case GANTRY_OP_ERF: return erf(a);
    case GANTRY_OP_RELU: return a < 0 ? 0 : a;
    case GANTRY_OP_SIGMOID: return 1 / (1 + exp(-a));
    case GANTRY_OP_SILU: return a / (1 + exp(-a));
    case GANTRY_OP_GELU: return a / 2 * erfc(-a * M_SQRT1_2);
    case GANTRY_OP_ADD: return a + b;
    case GANTRY_OP_SUBTRACT: return a - b;
    case GANTRY_OP_MULTIPLY: return a * b;
    case GANTRY_OP_DIVIDE: return a / b;
    case GANTRY_OP_REMAINDER: return fmod(a, b);
    case GANTRY_OP_POWER: return pow(a, b);
    case GANTRY_OP_MINIMUM: return isnan(a) || a < b ? a : b;
    case GANTRY_OP_MAXIMUM: return isnan(a) || a > b ? a : b;
    case GANTRY_OP_EQUAL: return a == b;
    case GANTRY_OP_LESS: return a < b;
    case GANTRY_OP_LESS_EQUAL: return a <= b;
    default: return a;
        /* clang-format on */
    }
}

static uint64_t divide(bool has_sign, uint64_t a, uint64_t b)
{
    if (b == 0) {
        return 0;
    }
    if (!has_sign) {
        return a / b;
    }
    return (int64_t)b == -1 ? 0 - a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint64_t apply_integer(gantry_op op, bool has_sign, uint64_t a, uint64_t b)
{
    bool less = has_sign ? (int64_t)a < (int64_t)b : a < b;
    switch (op) {
        /* clang-format off */
    case GANTRY_OP_NEGATE: return 0 - a;
    case GANTRY_OP_ABS: return has_sign && (int64_t)a < 0 ? 0 - a : a;
    case GANTRY_OP_NOT: return ~a;
    case GANTRY_OP_ADD: return a + b;
    case GANTRY_OP_SUBTRACT: return a - b;
    case GANTRY_OP_MULTIPLY: return a * b;
    case GANTRY_OP_DIVIDE: return divide(has_sign, a, b);
    case GANTRY_OP_REMAINDER: return b == 0 ? 0 : a - (divide(has_sign, a, b) * b);
    case GANTRY_OP_MINIMUM: return less ? a : b;
    case GANTRY_OP_MAXIMUM: return less ? b : a;
    case GANTRY_OP_EQUAL: return a == b;
    case GANTRY_OP_LESS: return less;
    case GANTRY_OP_LESS_EQUAL: return less || a == b;
    case GANTRY_OP_AND: return a & b;
    case GANTRY_OP_OR: return a | b;
    case GANTRY_OP_XOR: return a ^ b;
    default: return a;
        /* clang-format on */
    }
}

/* How far the result moves as the operands move within their errors. */
static double inherited_error(gantry_op op, double value, cell a, cell b)
{
    if (a.error == 0 && b.error == 0) {
        return 0;
    }
    if (op == GANTRY_OP_SIN || op == GANTRY_OP_COS) {
        return a.error;
    }
    if (op == GANTRY_OP_EQUAL) {
        return fabs(a.real - b.real) <= a.error + b.error;
    }
    if (op == GANTRY_OP_REMAINDER || (op == GANTRY_OP_DIVIDE && b.error >= fabs(b.real))) {
        return INFINITY;
    }
    double error = 0;
    for (int corner = 0; corner < 4; corner += b.error == 0 ? 2 : 1) {
        double moved = apply_real(op, a.real + (corner & 2 ? a.error : -a.error),
                                  b.real + (corner & 1 ? b.error : -b.error));
        double distance = moved == value ? 0 : fabs(moved - value);
        error = isnan(distance) ? INFINITY : distance > error ? distance : error;
    }
    return error;
}

cell cell_apply(gantry_op op, gantry_dtype dtype, cell a, cell b)
{
    if (!is_float(dtype)) {
        cell result = cell_integer(dtype, apply_integer(op, is_signed(dtype), a.bits, b.bits));
        result.error = a.error + b.error > 0 ? INFINITY : 0;
        return result;
    }
    double value = apply_real(op, a.real, b.real);
    double inherited = inherited_error(op, value, a, b);
    if (op == GANTRY_OP_EQUAL || op == GANTRY_OP_LESS || op == GANTRY_OP_LESS_EQUAL) {
        return (cell){.bits = value != 0, .error = inherited > 0 ? INFINITY : 0};
    }
    /* At minus infinity, these two may give their limit or NaN. */
    bool open = (op == GANTRY_OP_SILU || op == GANTRY_OP_GELU) && a.real == -INFINITY;
    if (open || isinf(inherited)) {
        return (cell){.real = round_to(dtype, value), .error = INFINITY};
    }
    double magnitude = fabs(op == GANTRY_OP_GELU ? a.real : value); /* 1 + erf cancels */
    return cell_real(dtype, value, inherited + op_error(op, dtype, magnitude + inherited));
}

cell cell_either(gantry_dtype dtype, cell first, cell second)
{
    double distance = first.bits == second.bits ? 0
                      : is_float(dtype)         ? fabs(first.real - second.real)
                                                : INFINITY;
    first.error = fmax(first.error, distance + second.error);
    return first;
}

bool cell_allows(gantry_dtype dtype, cell expected, cell actual)
{
    if (expected.bits == actual.bits || isinf(expected.error)) {
        return true;
    }
    return is_float(dtype) && (fabs(expected.real - actual.real) <= expected.error ||
                               (isnan(expected.real) && isnan(actual.real)));
}

cell cell_load(gantry_dtype dtype, const void *data, int64_t index)
{
    switch (dtype) {
        /* clang-format off */
    case GANTRY_F32: return (cell){.real = ((const float *)data)[index]};
    case GANTRY_F16: return (cell){.real = gantry_f16_to_f32(((const uint16_t *)data)[index])};
    case GANTRY_BF16: return (cell){.real = gantry_bf16_to_f32(((const uint16_t *)data)[index])};
    case GANTRY_BOOL: return (cell){.bits = ((const uint8_t *)data)[index]};
    case GANTRY_I8: case GANTRY_U8: return cell_integer(dtype, ((const uint8_t *)data)[index]);
    case GANTRY_I16: case GANTRY_U16: return cell_integer(dtype, ((const uint16_t *)data)[index]);
    case GANTRY_I32: case GANTRY_U32: return cell_integer(dtype, ((const uint32_t *)data)[index]);
    default: return (cell){.bits = ((const uint64_t *)data)[index]};
        /* clang-format on */
    }
}

void cell_store(gantry_dtype dtype, void *data, int64_t index, cell x)
{
    switch (dtype) {
        /* clang-format off */
    case GANTRY_F32: ((float *)data)[index] = (float)x.real; break;
    case GANTRY_F16: ((uint16_t *)data)[index] = gantry_f32_to_f16((float)x.real); break;
    case GANTRY_BF16: ((uint16_t *)data)[index] = gantry_f32_to_bf16((float)x.real); break;
    case GANTRY_I8: case GANTRY_U8:
    case GANTRY_BOOL: ((uint8_t *)data)[index] = (uint8_t)x.bits; break;
    case GANTRY_I16: case GANTRY_U16: ((uint16_t *)data)[index] = (uint16_t)x.bits; break;
    case GANTRY_I32: case GANTRY_U32: ((uint32_t *)data)[index] = (uint32_t)x.bits; break;
    default: ((uint64_t *)data)[index] = x.bits; break;
        /* clang-format on */
    }
}
