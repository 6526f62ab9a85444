#include "core/fold/partial.h"

#include "core/base/status.h"
#include "core/graph/dtype.h"

#include <gantry/half.h>

#include <math.h>

_Static_assert(sizeof(gantry_partial) == 128, "a partial's size is part of the ABI");

#define LIKE_DATA GANTRY_DTYPE_LIMIT
#define SPREAD (STATISTIC(SUM) | STATISTIC(DEVIATIONS))
#define NOT_FINITE (STATISTIC(NAN_COUNT) | STATISTIC(INF_COUNT))

static const struct {
    const char *name;
    int dtype;
    uint32_t fields;
} kinds_table[KINDS] = {
    [GANTRY_FOLD_COUNT] = {"count", GANTRY_I64, 0},
    [GANTRY_FOLD_SUM] = {"sum", LIKE_DATA, STATISTIC(SUM) | 1U << FIELD_WRAPPED_SUM},
    [GANTRY_FOLD_MEAN] = {"mean", GANTRY_F64, STATISTIC(SUM)},
    [GANTRY_FOLD_MIN] = {"min", LIKE_DATA, STATISTIC(MIN)},
    [GANTRY_FOLD_MAX] = {"max", LIKE_DATA, STATISTIC(MAX)},
    [GANTRY_FOLD_ARGMIN] = {"argmin", GANTRY_I64, STATISTIC(MIN) | STATISTIC(ARGMIN)},
    [GANTRY_FOLD_ARGMAX] = {"argmax", GANTRY_I64, STATISTIC(MAX) | STATISTIC(ARGMAX)},
    [GANTRY_FOLD_VAR] = {"var", GANTRY_F64, SPREAD},
    [GANTRY_FOLD_STD] = {"std", GANTRY_F64, SPREAD},
    [GANTRY_FOLD_PRODUCT] = {"product", GANTRY_F64,
                             STATISTIC(PRODUCT) | STATISTIC(PRODUCT_EXPONENT)},
    [GANTRY_FOLD_L1] = {"l1", GANTRY_F64, STATISTIC(MAGNITUDES)},
    [GANTRY_FOLD_L2] = {"l2", GANTRY_F64, STATISTIC(SQUARES)},
    [GANTRY_FOLD_NAN_MEAN] = {"nan_mean", GANTRY_F64, STATISTIC(SUM) | STATISTIC(NAN_COUNT)},
    [GANTRY_FOLD_NAN_STD] = {"nan_std", GANTRY_F64, SPREAD | STATISTIC(NAN_COUNT)},
    [GANTRY_FOLD_NAN_COUNT] = {"nan_count", GANTRY_I64, STATISTIC(NAN_COUNT)},
    [GANTRY_FOLD_INF_COUNT] = {"inf_count", GANTRY_I64, STATISTIC(INF_COUNT)},
    [GANTRY_FOLD_ANY_NAN] = {"any_nan", GANTRY_BOOL, STATISTIC(NAN_COUNT)},
    [GANTRY_FOLD_ANY_INF] = {"any_inf", GANTRY_BOOL, STATISTIC(INF_COUNT)},
    [GANTRY_FOLD_ALL_FINITE] = {"all_finite", GANTRY_BOOL, NOT_FINITE},
};

const char *gantry_fold_kind_name(gantry_fold_kind kind)
{
    return (unsigned)kind < KINDS ? kinds_table[kind].name : NULL;
}

gantry_dtype gantry_fold_dtype(gantry_fold_kind kind, gantry_dtype data)
{
    if ((unsigned)kind < KINDS && kinds_table[kind].dtype != LIKE_DATA) {
        return (gantry_dtype)kinds_table[kind].dtype;
    }
    return dtype_in(data, GANTRY_DTYPES_FLOAT)    ? GANTRY_F64
           : dtype_in(data, GANTRY_DTYPES_SIGNED) ? GANTRY_I64
                                                  : GANTRY_U64;
}

uint32_t fields_of_kinds(uint32_t kinds, gantry_dtype dtype)
{
    uint32_t fields = 0;
    for (int kind = 0; kind < KINDS; kind++) {
        fields |= kinds >> kind & 1 ? kinds_table[kind].fields : 0;
    }
    return fields & ~(dtype_in(dtype, GANTRY_DTYPES_FLOAT) ? 1U << FIELD_WRAPPED_SUM : NOT_FINITE);
}

/* Below 0 if `a` is the better minimum or maximum, 0 for a tie. NaN is best of all. */
static int compare_extremes(gantry_number a, gantry_number b, gantry_dtype dtype, bool largest)
{
    if (dtype == GANTRY_F64 && isunordered(a.f64, b.f64)) {
        return !isnan(a.f64) - !isnan(b.f64);
    }
    int order = dtype == GANTRY_F64   ? (a.f64 > b.f64) - (a.f64 < b.f64)
                : dtype == GANTRY_I64 ? (a.i64 > b.i64) - (a.i64 < b.i64)
                                      : (a.u64 > b.u64) - (a.u64 < b.u64);
    return largest ? -order : order;
}

static void absorb_extremes(gantry_partial *total, const gantry_partial *next)
{
    int order = compare_extremes(next->min, total->min, total->dtype, false);
    if (order < 0 || (order == 0 && next->argmin < total->argmin)) {
        total->min = next->min;
        total->argmin = next->argmin;
    }
    order = compare_extremes(next->max, total->max, total->dtype, true);
    if (order < 0 || (order == 0 && next->argmax < total->argmax)) {
        total->max = next->max;
        total->argmax = next->argmax;
    }
}

/* Chan's update: the two spreads, and that of the two means. */
static void absorb_deviations(gantry_partial *total, const gantry_partial *next)
{
    double own = (double)(total->count - total->nan_count);
    double other = (double)(next->count - next->nan_count);
    total->deviations += next->deviations;
    if (own > 0 && other > 0) {
        double distance = next->sum / other - total->sum / own;
        total->deviations += distance * distance * (own * other / (own + other));
    }
}

void partial_absorb(gantry_partial *total, const gantry_partial *next, uint32_t fields)
{
    if (fields & STATISTIC(DEVIATIONS)) {
        absorb_deviations(total, next);
    }
    if (fields & (STATISTIC(MIN) | STATISTIC(MAX))) {
        absorb_extremes(total, next);
    }
    if (fields & STATISTIC(PRODUCT)) {
        int exponent = 0;
        total->product = frexp(total->product * next->product, &exponent);
        total->product_exponent += next->product_exponent + exponent;
    }
    total->count += next->count;
    total->nan_count += next->nan_count;
    total->inf_count += next->inf_count;
    total->sum += next->sum;
    total->magnitudes += next->magnitudes;
    total->squares += next->squares;
    bool carry =
        __builtin_add_overflow(total->exact_sum[0], next->exact_sum[0], &total->exact_sum[0]);
    total->exact_sum[1] += next->exact_sum[1] + carry;
}

/* A partial may have come from anywhere, and its counts must not overflow when added. */
static gantry_status check_partial(const gantry_partial *partial)
{
    const int64_t counts[] = {partial->nan_count, partial->inf_count, partial->argmin,
                              partial->argmax, 0};
    bool is_valid = !partial->kinds || partial->dtype == GANTRY_F64 ||
                    partial->dtype == GANTRY_I64 || partial->dtype == GANTRY_U64;
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        is_valid &= counts[i] >= 0 && counts[i] <= partial->count;
    }
    return is_valid && partial->count <= INT64_MAX / 2
               ? GANTRY_OK
               : FAIL(GANTRY_ERROR_ARGUMENT, "the partial did not come from a fold");
}

static bool is_blank(const gantry_partial *partial)
{
    return !partial->kinds && !partial->count;
}

gantry_status gantry_partial_merge(gantry_partial *total, const gantry_partial *next)
{
    REQUIRE(total);
    REQUIRE(next);
    TRY(check_partial(total));
    TRY(check_partial(next));
    if (is_blank(total) || is_blank(next)) {
        *total = is_blank(total) ? *next : *total;
        return GANTRY_OK;
    }
    if (total->dtype != next->dtype) {
        return FAIL(GANTRY_ERROR_SHAPE, "cannot merge a partial of %s with one of %s",
                    dtype_name(total->dtype), dtype_name(next->dtype));
    }
    gantry_partial moved = *next;
    moved.argmin += total->count;
    moved.argmax += total->count;
    total->kinds = moved.kinds &= total->kinds;
    if (!total->count) {
        *total = moved;
    } else if (moved.count) {
        partial_absorb(total, &moved, UINT32_MAX);
    }
    return GANTRY_OK;
}

static gantry_status sum_of(const gantry_partial *partial, gantry_number *value)
{
    if (partial->dtype == GANTRY_F64) {
        value->f64 = partial->nan_count ? NAN : partial->sum;
        return GANTRY_OK;
    }
    bool is_negative = partial->dtype == GANTRY_I64 && partial->exact_sum[0] >> 63;
    if (partial->exact_sum[1] != (is_negative ? UINT64_MAX : 0)) {
        return FAIL(GANTRY_ERROR_LIMIT, "the sum, about %.6g, overflows %s", partial->sum,
                    dtype_name(partial->dtype));
    }
    value->u64 = partial->exact_sum[0];
    return GANTRY_OK;
}

static double product_of(const gantry_partial *partial)
{
    /* Beyond these the result is 0 or infinite anyway. */
    double exponent = fmin(fmax(partial->product_exponent, -4096), 4096);
    double whole = floor(exponent);
    return partial->count ? ldexp(partial->product * exp2(exponent - whole), (int)whole) : 1;
}

static double real_value(const gantry_partial *partial, gantry_fold_kind kind)
{
    double numbers = (double)(partial->count - partial->nan_count);
    double spoiled = partial->nan_count ? NAN : 1;
    switch (kind) {
    case GANTRY_FOLD_MEAN:
        return spoiled * partial->sum / numbers;
    case GANTRY_FOLD_VAR:
        return spoiled * partial->deviations / numbers;
    case GANTRY_FOLD_STD:
        return spoiled * sqrt(partial->deviations / numbers);
    case GANTRY_FOLD_NAN_MEAN:
        return partial->sum / numbers;
    case GANTRY_FOLD_NAN_STD:
        return sqrt(partial->deviations / numbers);
    case GANTRY_FOLD_L1:
        return partial->magnitudes;
    case GANTRY_FOLD_L2:
        return sqrt(partial->squares);
    default:
        return product_of(partial);
    }
}

gantry_status partial_value(const gantry_partial *partial, gantry_fold_kind kind,
                            gantry_number *value)
{
    if (!partial->count && kind >= GANTRY_FOLD_MIN && kind <= GANTRY_FOLD_ARGMAX) {
        return FAIL(GANTRY_ERROR_SHAPE, "empty input has no %s", kinds_table[kind].name);
    }
    switch (kind) {
    case GANTRY_FOLD_SUM:
        return sum_of(partial, value);
    case GANTRY_FOLD_MIN:
    case GANTRY_FOLD_MAX:
        *value = kind == GANTRY_FOLD_MIN ? partial->min : partial->max;
        break;
    case GANTRY_FOLD_ARGMIN:
    case GANTRY_FOLD_ARGMAX:
        value->i64 = kind == GANTRY_FOLD_ARGMIN ? partial->argmin : partial->argmax;
        break;
    case GANTRY_FOLD_COUNT:
        value->i64 = partial->count;
        break;
    case GANTRY_FOLD_NAN_COUNT:
    case GANTRY_FOLD_INF_COUNT:
        value->i64 = kind == GANTRY_FOLD_NAN_COUNT ? partial->nan_count : partial->inf_count;
        break;
    case GANTRY_FOLD_ANY_NAN:
    case GANTRY_FOLD_ANY_INF:
        value->boolean = kind == GANTRY_FOLD_ANY_NAN ? partial->nan_count : partial->inf_count;
        break;
    case GANTRY_FOLD_ALL_FINITE:
        value->boolean = !partial->nan_count && !partial->inf_count;
        break;
    default:
        value->f64 = real_value(partial, kind);
    }
    return GANTRY_OK;
}

gantry_status gantry_partial_value(const gantry_partial *partial, gantry_fold_kind kind,
                                   gantry_number *value)
{
    REQUIRE(partial);
    REQUIRE(value);
    TRY(check_partial(partial));
    if ((unsigned)kind >= KINDS) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "%d is no kind of fold", (int)kind);
    }
    if (!is_blank(partial) && !(partial->kinds >> kind & 1)) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "the partial was not folded for %s",
                    kinds_table[kind].name);
    }
    return partial_value(partial, kind, value);
}

#define WIDEN(dtype, type, member, expression)                                                     \
    case dtype:                                                                                    \
        for (int64_t i = 0; i < count; i++) {                                                      \
            type x = ((const type *)from)[i];                                                      \
            to[i].member = (expression);                                                           \
        }                                                                                          \
        break;

void widen(gantry_number *to, gantry_dtype wide, const void *from, gantry_dtype dtype,
           int64_t count)
{
    switch (dtype) {
        WIDEN(GANTRY_F32, float, f64, x)
        WIDEN(GANTRY_F16, uint16_t, f64, gantry_f16_to_f32(x))
        WIDEN(GANTRY_BF16, uint16_t, f64, gantry_bf16_to_f32(x))
        WIDEN(GANTRY_I8, int8_t, i64, (int64_t)x)
        WIDEN(GANTRY_I16, int16_t, i64, x)
        WIDEN(GANTRY_I32, int32_t, i64, x)
        WIDEN(GANTRY_U16, uint16_t, u64, x)
        WIDEN(GANTRY_U32, uint32_t, u64, x)
        WIDEN(GANTRY_U8, uint8_t, u64, x)
        WIDEN(GANTRY_BOOL, uint8_t, u64, x)
    default:
        memcpy(to, from, (size_t)count * sizeof *to);
    }
    for (int64_t i = 0; wide != GANTRY_F64 && dtype_in(dtype, GANTRY_DTYPES_FLOAT) && i < count;
         i++) {
        /* A faulty device may give anything, and converting NaN is undefined. */
        to[i].i64 = fabs(to[i].f64) < 0x1p63 ? (int64_t)to[i].f64 : 0;
    }
}
