/* Elementwise ops and their folds, as plain loops that the compiler vectorises. */
#include "config.h"
#include "plugins/cpu/kernels/vector.h"

#if defined(HAVE_LIBMVEC) && !defined(__clang__)
/* glibc declares its vector math only under -ffast-math. */
#define VECTOR_FORM(name) __typeof__(name) name __attribute__((simd("notinbranch"), const));
#define VECTORISED(name) VECTOR_FORM(name) VECTOR_FORM(name##f)
VECTORISED(exp)
VECTORISED(log)
VECTORISED(sin)
VECTORISED(cos)
VECTORISED(tanh)
VECTORISED(erf)
VECTORISED(erfc)
VECTORISED(pow)
#endif

/* Each list gives ops, and their results in terms of a and b. Minimum and maximum prefer a, so that
 * a fold keeps its total unless a value beats it. */
#define FLOAT_FOLDS(X, ...)                                                                        \
    X(ADD, a + b, __VA_ARGS__)                                                                     \
    X(MULTIPLY, (a) * (b), __VA_ARGS__)                                                            \
    X(MINIMUM, (a <= b) | isunordered(a, a) ? a : b, __VA_ARGS__)                                  \
    X(MAXIMUM, (a >= b) | isunordered(a, a) ? a : b, __VA_ARGS__)

#define INTEGER_FOLDS(X, ...)                                                                      \
    X(ADD, (uint64_t)a + (uint64_t)b, __VA_ARGS__)                                                 \
    X(MULTIPLY, (uint64_t)(a) * (uint64_t)(b), __VA_ARGS__)                                        \
    X(MINIMUM, a <= b ? a : b, __VA_ARGS__)                                                        \
    X(MAXIMUM, a >= b ? a : b, __VA_ARGS__)

#define FLOAT_OPS(X, f, ...)                                                                       \
    FLOAT_FOLDS(X, __VA_ARGS__)                                                                    \
    X(NEGATE, -a, __VA_ARGS__)                                                                     \
    X(ABS, fabs##f(a), __VA_ARGS__)                                                                \
    X(FLOOR, floor##f(a), __VA_ARGS__)                                                             \
    X(CEIL, ceil##f(a), __VA_ARGS__)                                                               \
    X(ROUND, nearbyint##f(a), __VA_ARGS__)                                                         \
    X(SQRT, sqrt##f(a), __VA_ARGS__)                                                               \
    X(EXP, exp##f(a), __VA_ARGS__)                                                                 \
    X(LOG, log##f(a), __VA_ARGS__)                                                                 \
    X(SIN, sin##f(a), __VA_ARGS__)                                                                 \
    X(COS, cos##f(a), __VA_ARGS__)                                                                 \
    X(TANH, tanh##f(a), __VA_ARGS__)                                                               \
    X(ERF, erf##f(a), __VA_ARGS__)                                                                 \
    X(RELU, a < 0 ? 0 : a, __VA_ARGS__)                                                            \
    X(SUBTRACT, a - b, __VA_ARGS__)                                                                \
    X(DIVIDE, a / b, __VA_ARGS__)                                                                  \
    X(REMAINDER, fmod##f(a, b), __VA_ARGS__)                                                       \
    X(POWER, pow##f(a, b), __VA_ARGS__)

#define BIT_OPS(X, ...)                                                                            \
    X(AND, (a) & (b), __VA_ARGS__)                                                                 \
    X(OR, a | b, __VA_ARGS__)                                                                      \
    X(XOR, a ^ b, __VA_ARGS__)

#define INTEGER_OPS(X, ...)                                                                        \
    INTEGER_FOLDS(X, __VA_ARGS__)                                                                  \
    BIT_OPS(X, __VA_ARGS__)                                                                        \
    X(NEGATE, 0 - (uint64_t)a, __VA_ARGS__)                                                        \
    X(NOT, ~a, __VA_ARGS__)                                                                        \
    X(SUBTRACT, (uint64_t)a - (uint64_t)b, __VA_ARGS__)

#define SIGNED_OPS(X, ...)                                                                         \
    INTEGER_OPS(X, __VA_ARGS__)                                                                    \
    X(ABS, a < 0 ? 0 - (uint64_t)a : (uint64_t)a, __VA_ARGS__)                                     \
    X(DIVIDE, b == 0 ? 0 : b == -1 ? 0 - (uint64_t)a : (uint64_t)(a / b), __VA_ARGS__)             \
    X(REMAINDER, b == 0 || b == -1 ? 0 : a % b, __VA_ARGS__)

#define UNSIGNED_OPS(X, ...)                                                                       \
    INTEGER_OPS(X, __VA_ARGS__)                                                                    \
    X(ABS, a, __VA_ARGS__)                                                                         \
    X(DIVIDE, b == 0 ? 0 : a / b, __VA_ARGS__)                                                     \
    X(REMAINDER, b == 0 ? 0 : a % b, __VA_ARGS__)

#define COMPARISONS(X, dtype, type, ...)                                                           \
    X(EQUAL, a == b, dtype, type, uint8_t)                                                         \
    X(LESS, a < b, dtype, type, uint8_t)                                                           \
    X(LESS_EQUAL, a <= b, dtype, type, uint8_t)

/* The dtypes that C computes in. */
#define FLOATS(X, Y) X(Y, F32, float, float) X(Y, F64, double, double)
#define SIGNED(X, Y)                                                                               \
    X(Y, I8, int8_t, int8_t)                                                                       \
    X(Y, I16, int16_t, int16_t) X(Y, I32, int32_t, int32_t) X(Y, I64, int64_t, int64_t)
#define UNSIGNED(X, Y)                                                                             \
    X(Y, U8, uint8_t, uint8_t)                                                                     \
    X(Y, U16, uint16_t, uint16_t) X(Y, U32, uint32_t, uint32_t) X(Y, U64, uint64_t, uint64_t)
#define NUMBERS(X, Y) FLOATS(X, Y) SIGNED(X, Y) UNSIGNED(X, Y)

#define MAPS(X)                                                                                    \
    FLOAT_OPS(X, f, F32, float, float)                                                             \
    FLOAT_OPS(X, , F64, double, double)                                                            \
    X(GELU, a / 2 * erfc(-a * M_SQRT1_2), F64, double, double)                                     \
    SIGNED(SIGNED_OPS, X)                                                                          \
    UNSIGNED(UNSIGNED_OPS, X)                                                                      \
    BIT_OPS(X, BOOL, uint8_t, uint8_t)                                                             \
    X(NOT, !a, BOOL, uint8_t, uint8_t)                                                             \
    NUMBERS(COMPARISONS, X)

#define FOLDS(X) FLOATS(FLOAT_FOLDS, X) SIGNED(INTEGER_FOLDS, X) UNSIGNED(INTEGER_FOLDS, X)

#define IS_BINARY(op) ((op) >= GANTRY_OP_ADD && (op) <= GANTRY_OP_XOR)

#define DEFINE_MAP(op, expression, dtype, type, result)                                            \
    INLINE result op##_##dtype(type a, type b)                                                     \
    {                                                                                              \
        (void)b;                                                                                   \
        return (result)(expression);                                                               \
    }                                                                                              \
    static void map_##op##_##dtype(void *out, const void *const *inputs, int64_t count)            \
    {                                                                                              \
        const type *a = inputs[0];                                                                 \
        const type *b = inputs[IS_BINARY(GANTRY_OP_##op)];                                         \
        SIMD for (int64_t i = 0; i < count; i++)                                                   \
        {                                                                                          \
            ((result *)out)[i] = op##_##dtype(a[i], b[i]);                                         \
        }                                                                                          \
    }

MAPS(DEFINE_MAP)

/* The C library has no vector form of fmod. While the quotient is a small whole number, rounding
 * can only take it one too far, and a fused step leaves the remainder exactly. */
#define DEFINE_REMAINDER(dtype, type, f, most_quotient)                                            \
    static void map_small_REMAINDER_##dtype(void *out, const void *const *inputs, int64_t count)   \
    {                                                                                              \
        const type *a = inputs[0];                                                                 \
        const type *b = inputs[1];                                                                 \
        int64_t small = 0;                                                                         \
        _Pragma("omp simd reduction(+ : small)") for (int64_t i = 0; i < count; i++)               \
        {                                                                                          \
            small +=                                                                               \
                (fabs##f(a[i]) < fabs##f(b[i]) * (most_quotient)) & (fabs##f(b[i]) < INFINITY);    \
        }                                                                                          \
        if (small < count) {                                                                       \
            map_REMAINDER_##dtype(out, inputs, count);                                             \
            return;                                                                                \
        }                                                                                          \
        SIMD for (int64_t i = 0; i < count; i++)                                                   \
        {                                                                                          \
            type x = fabs##f(a[i]);                                                                \
            type y = fabs##f(b[i]);                                                                \
            type rest = fma##f(-trunc##f(x / y), y, x);                                            \
            ((type *)out)[i] = copysign##f(rest < 0 ? rest + y : rest, a[i]);                      \
        }                                                                                          \
    }

DEFINE_REMAINDER(F32, float, f, 0x1p23F)
DEFINE_REMAINDER(F64, double, , 0x1p52)

/* Enough vectors of partial totals to hide the latency of an op. */
enum { PARTIALS = 4, FOLD_AHEAD = 2048 };

/* The first `bytes`, a power of two, become the ones that follow them. */
INLINE floats shift_down(floats vector, size_t bytes)
{
    if (bytes < sizeof(float)) {
        return (floats)((words)vector >> 8 * bytes);
    }
    floats shifted = vector;
    UNROLL
    for (size_t i = 0; i < LANES; i++) {
        shifted[i] = vector[i ^ bytes / sizeof(float)];
    }
    return shifted;
}

/* Leaves the total in the first element, of `size` bytes. */
INLINE floats fold_vectors(const char *x, int64_t count, size_t size, combiner *combine)
{
    const int64_t step = sizeof(floats);
    floats total = load(x);
    int64_t i = 1;
    if (count >= PARTIALS) {
        floats partials[PARTIALS] = {total, load(x + step), load(x + 2 * step), load(x + 3 * step)};
        for (i = PARTIALS; i + PARTIALS <= count; i += PARTIALS) {
            prefetch((uintptr_t)(x + i * step) + FOLD_AHEAD);
            prefetch((uintptr_t)(x + i * step) + FOLD_AHEAD + CPU_CACHE_LINE);
            UNROLL
            for (int j = 0; j < PARTIALS; j++) {
                partials[j] = combine(partials[j], load(x + (i + j) * step));
            }
        }
        total = combine(combine(partials[0], partials[1]), combine(partials[2], partials[3]));
    }
    for (; i < count; i++) {
        total = combine(total, load(x + i * step));
    }
    UNROLL
    for (size_t bytes = sizeof total / 2; bytes >= size; bytes /= 2) {
        total = combine(total, shift_down(total, bytes));
    }
    return total;
}

#define DEFINE_FOLD(op, expression, dtype, type, ...)                                              \
    INLINE floats lanes_##op##_##dtype(floats a, floats b)                                         \
    {                                                                                              \
        union {                                                                                    \
            floats all;                                                                            \
            type each[LANES_OF(type)];                                                             \
        } x = {a}, y = {b};                                                                        \
        SIMD for (int i = 0; i < LANES_OF(type); i++)                                              \
        {                                                                                          \
            x.each[i] = op##_##dtype(x.each[i], y.each[i]);                                        \
        }                                                                                          \
        return x.all;                                                                              \
    }                                                                                              \
    static void fold_##op##_##dtype(void *total, const void *values, int64_t count)                \
    {                                                                                              \
        const type *x = values;                                                                    \
        type result = *(type *)total;                                                              \
        int64_t vectors = count / LANES_OF(type);                                                  \
        if (vectors > 0) {                                                                         \
            type first;                                                                            \
            floats folded = fold_vectors(values, vectors, sizeof first, lanes_##op##_##dtype);     \
            memcpy(&first, &folded, sizeof first);                                                 \
            result = op##_##dtype(result, first);                                                  \
        }                                                                                          \
        for (int64_t i = vectors * LANES_OF(type); i < count; i++) {                               \
            result = op##_##dtype(result, x[i]);                                                   \
        }                                                                                          \
        *(type *)total = result;                                                                   \
    }                                                                                              \
    static void scan_##op##_##dtype(void *total, void *out, const void *values, int64_t count)     \
    {                                                                                              \
        type result = *(type *)total;                                                              \
        for (int64_t i = 0; i < count; i++) {                                                      \
            ((type *)out)[i] = result = op##_##dtype(result, ((const type *)values)[i]);           \
        }                                                                                          \
        *(type *)total = result;                                                                   \
    }

#define IS_NAN(x) _Generic((x), float : isnan((float)(x)), double : isnan((double)(x)), default : 0)

#define DEFINE_IMPROVE(op, holds, dtype, type)                                                     \
    static void improve_##op##_##dtype(void *totals, int64_t *positions, const void *values,       \
                                       int64_t position, int64_t count)                            \
    {                                                                                              \
        SIMD for (int64_t i = 0; i < count; i++)                                                   \
        {                                                                                          \
            type total = ((type *)totals)[i];                                                      \
            type x = ((const type *)values)[i];                                                    \
            int64_t before = positions[i];                                                         \
            positions[i] = (total holds x) | IS_NAN(total) ? before : position;                    \
            ((type *)totals)[i] = op##_##dtype(total, x);                                          \
        }                                                                                          \
    }

#define DEFINE_FIND(unused, dtype, type, ...)                                                      \
    static int64_t find_##dtype(const void *wanted, const void *values, int64_t count)             \
    {                                                                                              \
        const type *x = values;                                                                    \
        int64_t i = 0;                                                                             \
        while (i + 1 < count && x[i] != *(const type *)wanted && !IS_NAN(x[i])) {                  \
            i++;                                                                                   \
        }                                                                                          \
        return i;                                                                                  \
    }                                                                                              \
    DEFINE_IMPROVE(MINIMUM, <=, dtype, type)                                                       \
    DEFINE_IMPROVE(MAXIMUM, >=, dtype, type)

#define DEFINE_SELECT(bits)                                                                        \
    static void select_##bits(void *out, const void *const *inputs, int64_t count)                 \
    {                                                                                              \
        const uint8_t *condition = inputs[0];                                                      \
        const uint##bits##_t *if_true = inputs[1];                                                 \
        const uint##bits##_t *if_false = inputs[2];                                                \
        SIMD for (int64_t i = 0; i < count; i++)                                                   \
        {                                                                                          \
            uint##bits##_t a = if_true[i];                                                         \
            uint##bits##_t b = if_false[i];                                                        \
            ((uint##bits##_t *)out)[i] = condition[i] ? a : b;                                     \
        }                                                                                          \
    }

FOLDS(DEFINE_FOLD)
NUMBERS(DEFINE_FIND, )
DEFINE_SELECT(8)
DEFINE_SELECT(16)
DEFINE_SELECT(32)
DEFINE_SELECT(64)

enum {
    REDUCE_ADD = GANTRY_REDUCE_SUM,
    REDUCE_MULTIPLY = GANTRY_REDUCE_PRODUCT,
    REDUCE_MINIMUM = GANTRY_REDUCE_MIN,
    REDUCE_MAXIMUM = GANTRY_REDUCE_MAX
};

#define ADD_MAP(op, expression, dtype, ...)                                                        \
    kernels->map[GANTRY_##dtype][GANTRY_OP_##op] = map_##op##_##dtype;
#define ADD_FOLD(op, expression, dtype, ...)                                                       \
    kernels->fold[GANTRY_##dtype][REDUCE_##op] = fold_##op##_##dtype;                              \
    kernels->scan[GANTRY_##dtype][REDUCE_##op] = scan_##op##_##dtype;
#define ADD_FIND(unused, dtype, ...)                                                               \
    kernels->find[GANTRY_##dtype] = find_##dtype;                                                  \
    kernels->improve[GANTRY_##dtype][GANTRY_REDUCE_MIN] = improve_MINIMUM_##dtype;                 \
    kernels->improve[GANTRY_##dtype][GANTRY_REDUCE_MAX] = improve_MAXIMUM_##dtype;

void PER_ISA(cpu_add_elementwise)(cpu_kernels *kernels)
{
    MAPS(ADD_MAP)
    kernels->map[GANTRY_F32][GANTRY_OP_REMAINDER] = map_small_REMAINDER_F32;
    kernels->map[GANTRY_F64][GANTRY_OP_REMAINDER] = map_small_REMAINDER_F64;
    FOLDS(ADD_FOLD)
    NUMBERS(ADD_FIND, )
    cpu_map_kernel *selects[] = {[1] = select_8, [2] = select_16, [4] = select_32, [8] = select_64};
    for (gantry_dtype dtype = GANTRY_F32; dtype <= GANTRY_BOOL; dtype++) {
        kernels->map[dtype][GANTRY_OP_SELECT] = selects[cpu_dtype_size(dtype)];
    }
}
