/* Strided copies, and conversions between every two dtypes. */
#include "plugins/cpu/kernels/vector.h"

#include <stdlib.h>

#define DEFINE_MOVE(bits)                                                                          \
    INLINE void copy_##bits(uint##bits##_t *out, int64_t out_step, const uint##bits##_t *in,       \
                            int64_t in_step, int64_t count)                                        \
    {                                                                                              \
        SIMD for (int64_t i = 0; i < count; i++)                                                   \
        {                                                                                          \
            out[i * out_step] = in[i * in_step];                                                   \
        }                                                                                          \
    }                                                                                              \
    static void move_##bits(void *out, int64_t out_step, const void *in, int64_t in_step,          \
                            int64_t count)                                                         \
    {                                                                                              \
        if (out_step == 1 && in_step == 0) {                                                       \
            copy_##bits(out, 1, &(uint##bits##_t){*(const uint##bits##_t *)in}, 0, count);         \
        } else if (out_step == 1 && in_step == -1) {                                               \
            copy_##bits(out, 1, in, -1, count);                                                    \
        } else {                                                                                   \
            copy_##bits(out, out_step, in, in_step, count);                                        \
        }                                                                                          \
    }

DEFINE_MOVE(8)
DEFINE_MOVE(16)
DEFINE_MOVE(32)
DEFINE_MOVE(64)

INLINE void move_rows(const cpu_view *to, const cpu_view *from, int64_t rows, int64_t columns)
{
    int64_t size = cpu_dtype_size(to->dtype);
    for (int64_t row = 0; row < rows && columns > 0; row++) {
        void *out = cpu_view_at(to, row, 0);
        const void *in = cpu_view_at(from, row, 0);
        if (to->column_stride == 1 && from->column_stride == 1) {
            memcpy(out, in, (size_t)(columns * size));
        } else {
            (size == 4   ? move_32
             : size == 2 ? move_16
             : size == 8 ? move_64
                         : move_8)(out, to->column_stride, in, from->column_stride, columns);
        }
    }
}

/* The last squares overlap the ones before them. */
static void transpose_words(const cpu_view *to, const cpu_view *from, int64_t rows, int64_t columns)
{
    for (int64_t left = 0; left < columns; left += LANES) {
        int64_t column = cpu_min(left, columns - LANES);
        for (int64_t top = 0; top < rows; top += LANES) {
            int64_t row = cpu_min(top, rows - LANES);
            const float *in = (const float *)from->data + column * from->column_stride + row;
            float *out = (float *)to->data + row * to->row_stride + column;
            floats square[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++) {
                square[i] = load(in + i * from->column_stride);
            }
            transpose(square);
            UNROLL
            for (int i = 0; i < LANES; i++) {
                store(out + i * to->row_stride, square[i]);
            }
        }
    }
}

/* Goes column by column if the rows are short, or if that takes smaller steps through memory. */
static void move(const cpu_view *to, const cpu_view *from, int64_t rows, int64_t columns)
{
    if (rows >= LANES && columns >= LANES && to->column_stride == 1 && from->row_stride == 1 &&
        cpu_dtype_size(to->dtype) == sizeof(float)) {
        transpose_words(to, from, rows, columns);
    } else if (rows > 1 &&
               ((columns < 8 && rows > 8) || llabs(to->column_stride) + llabs(from->column_stride) >
                                                 llabs(to->row_stride) + llabs(from->row_stride))) {
        cpu_view target = cpu_view_transposed(to);
        cpu_view source = cpu_view_transposed(from);
        move_rows(&target, &source, columns, rows);
    } else {
        move_rows(to, from, rows, columns);
    }
}

/* Rounds to odd, so that a second rounding to 16 bits gives what a single one would. */
INLINE float round_to_odd(double value)
{
    float rounded = (float)value;
    uint32_t bits = gantry_f32_bits(rounded) - (fabs((double)rounded) > fabs(value));
    return gantry_f32_from_bits(bits | ((double)rounded != value));
}

/* Without a branch, which would take a narrow mask in each lane. */
INLINE int32_t clamp(float x, float lowest, float highest)
{
    float number = isnan(x) ? 0 : x;
    number = number < lowest ? lowest : number;
    return (int32_t)(number > highest ? highest : number);
}

#define IS_FLOAT(x) _Generic((x), float : true, double : true, default : false)
#define AS_FLOAT(x) _Generic((x), float : (float)(x), default : round_to_odd((double)(x)))
#define AS_REAL(x) _Generic((x), double : (double)(x), default : (float)(x))
/* A bound that f32 cannot hold becomes the power of two just past it. */
#define AS_INTEGER(x, type, lowest, highest)                                                       \
    (!IS_FLOAT(x) ? (type)(x)                                                                      \
     : sizeof(type) < sizeof(x) && sizeof(x) == sizeof(float)                                      \
         ? (type)clamp((float)(x), (float)(lowest), (float)(highest))                              \
     : AS_REAL(x) >= (float)(highest) ? (type)(highest)                                            \
     : AS_REAL(x) > (float)(lowest)   ? (type)(x)                                                  \
     : isnan(AS_REAL(x))              ? (type)0                                                    \
                                      : (type)(lowest))

/* Each dtype, how it is stored, and how it is made from a value x. */
#define TARGETS(X, ...)                                                                            \
    X(F32, float, (float)x, __VA_ARGS__)                                                           \
    X(F64, double, (double)x, __VA_ARGS__)                                                         \
    X(F16, uint16_t, gantry_f32_to_f16(AS_FLOAT(x)), __VA_ARGS__)                                  \
    X(BF16, uint16_t, gantry_f32_to_bf16(AS_FLOAT(x)), __VA_ARGS__)                                \
    X(I8, int8_t, AS_INTEGER(x, int8_t, INT8_MIN, INT8_MAX), __VA_ARGS__)                          \
    X(I16, int16_t, AS_INTEGER(x, int16_t, INT16_MIN, INT16_MAX), __VA_ARGS__)                     \
    X(I32, int32_t, AS_INTEGER(x, int32_t, INT32_MIN, INT32_MAX), __VA_ARGS__)                     \
    X(I64, int64_t, AS_INTEGER(x, int64_t, INT64_MIN, INT64_MAX), __VA_ARGS__)                     \
    X(U8, uint8_t, AS_INTEGER(x, uint8_t, 0, UINT8_MAX), __VA_ARGS__)                              \
    X(U16, uint16_t, AS_INTEGER(x, uint16_t, 0, UINT16_MAX), __VA_ARGS__)                          \
    X(U32, uint32_t, AS_INTEGER(x, uint32_t, 0, UINT32_MAX), __VA_ARGS__)                          \
    X(U64, uint64_t, AS_INTEGER(x, uint64_t, 0, UINT64_MAX), __VA_ARGS__)                          \
    X(BOOL, uint8_t, x != 0, __VA_ARGS__)

/* Each dtype, how it is stored, and how its value is read. */
#define SOURCES(X)                                                                                 \
    TARGETS(X, F32, float, )                                                                       \
    TARGETS(X, F64, double, )                                                                      \
    TARGETS(X, F16, uint16_t, gantry_f16_to_f32)                                                   \
    TARGETS(X, BF16, uint16_t, gantry_bf16_to_f32)                                                 \
    TARGETS(X, I8, int8_t, )                                                                       \
    TARGETS(X, I16, int16_t, )                                                                     \
    TARGETS(X, I32, int32_t, )                                                                     \
    TARGETS(X, I64, int64_t, )                                                                     \
    TARGETS(X, U8, uint8_t, )                                                                      \
    TARGETS(X, U16, uint16_t, )                                                                    \
    TARGETS(X, U32, uint32_t, )                                                                    \
    TARGETS(X, U64, uint64_t, )                                                                    \
    TARGETS(X, BOOL, uint8_t, )

#define DEFINE_CONVERSION(to, to_type, make, from, from_type, read)                                \
    static void from##_to_##to(void *out, const void *const *inputs, int64_t count)                \
    {                                                                                              \
        const from_type *in = inputs[0];                                                           \
        SIMD for (int64_t i = 0; i < count; i++)                                                   \
        {                                                                                          \
            __auto_type x = read(in[i]);                                                           \
            ((to_type *)out)[i] = (to_type)(make);                                                 \
        }                                                                                          \
    }

SOURCES(DEFINE_CONVERSION) /* NOLINT(bugprone-signed-char-misuse): i8 is a number here */

#if defined(X86) || defined(CPU_NEON)
/* Compilers do not find the instructions for f16 by themselves. */
static void widen_halves(void *out, const void *const *inputs, int64_t count)
{
    const uint16_t *in = inputs[0];
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        store((float *)out + i, load_as_floats(in + i, GANTRY_F16));
    }
    F16_to_F32((float *)out + i, (const void *[]){in + i}, count - i);
}

static void narrow_to_halves(void *out, const void *const *inputs, int64_t count)
{
    const float *in = inputs[0];
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
#ifdef X86
        native_halves narrow = X86(cvtps_ph)(load(in + i), _MM_FROUND_TO_NEAREST_INT);
#else
        float16x4_t narrow = vcvt_f16_f32(load(in + i));
#endif
        memcpy((uint16_t *)out + i, &narrow, sizeof narrow);
    }
    F32_to_F16((uint16_t *)out + i, (const void *[]){in + i}, count - i);
}
#endif

#define ADD_CONVERSION(to, to_type, make, from, ...)                                               \
    kernels->convert[GANTRY_##from][GANTRY_##to] = from##_to_##to;

void PER_ISA(cpu_add_conversions)(cpu_kernels *kernels)
{
    kernels->move = move;
    SOURCES(ADD_CONVERSION)
#if defined(X86) || defined(CPU_NEON)
    kernels->convert[GANTRY_F16][GANTRY_F32] = widen_halves;
    kernels->convert[GANTRY_F32][GANTRY_F16] = narrow_to_halves;
#endif
}
