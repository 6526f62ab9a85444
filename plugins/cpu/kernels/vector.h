/* Vectors as wide as the instruction set that is being compiled. */
#ifndef CPU_VECTOR_H
#define CPU_VECTOR_H

#include "plugins/cpu/kernels/kernels.h"

#include <gantry/half.h>
#include <math.h>

#if defined(CPU_AVX512)
#include <immintrin.h>
#define PER_ISA(name) name##_avx512
#define X86(name) _mm512_##name
#define LANES 16
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
typedef __m512i native_integers;
typedef __m256i native_halves;
#elif defined(CPU_AVX2)
#include <immintrin.h>
#define PER_ISA(name) name##_avx2
#define X86(name) _mm256_##name
#define LANES 8
#define ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
typedef __m256i native_integers;
typedef __m128i native_halves;
#else
#ifdef CPU_NEON
#include <arm_neon.h>
#define PER_ISA(name) name##_neon
#else
#define PER_ISA(name) name##_baseline
#endif
#define LANES 4
#define ZIP_LOW 0, 4, 1, 5
#define ZIP_HIGH 2, 6, 3, 7
#endif

#if defined(CPU_AVX512) || defined(CPU_NEON)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

/* A function whose constant arguments specialise it wherever it is called. */
#define INLINE static inline __attribute__((always_inline))
#define SIMD _Pragma("omp simd")
#ifdef __clang__
/* Given a count, it would unroll before inlining has made the bounds constant. */
#define UNROLL _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed" /* some SIMD loops call the C library */
#else
#define UNROLL _Pragma("GCC unroll 24")
#endif

/* Calls function(..., rows) with a constant for the rows, of which it takes at most a strip. */
#define WITH_CONSTANT_ROWS(rows, function, ...)                                                    \
    ((rows) >= 6   ? function(__VA_ARGS__, 6)                                                      \
     : (rows) == 1 ? function(__VA_ARGS__, 1)                                                      \
     : (rows) == 2 ? function(__VA_ARGS__, 2)                                                      \
     : (rows) == 3 ? function(__VA_ARGS__, 3)                                                      \
     : (rows) == 4 ? function(__VA_ARGS__, 4)                                                      \
                   : function(__VA_ARGS__, 5))
_Static_assert(CPU_STRIP_ROWS == 6, "WITH_CONSTANT_ROWS lists every height of a strip");

enum { PANEL_VECTORS = REGISTERS / 8, PANEL_WIDTH = PANEL_VECTORS * LANES };

typedef float floats __attribute__((vector_size(LANES * 4)));
typedef int32_t integers __attribute__((vector_size(LANES * 4)));
typedef uint32_t words __attribute__((vector_size(LANES * 4)));
typedef uint16_t halves __attribute__((vector_size(LANES * 2)));

#define LANES_OF(type) ((int)(sizeof(floats) / sizeof(type)))

/* Adding this to a small float rounds it to an integer, which ends up in the lowest bits. */
#define ROUNDER 12582912.0F

void PER_ISA(cpu_add_conversions)(cpu_kernels *kernels);
void PER_ISA(cpu_add_elementwise)(cpu_kernels *kernels);
void PER_ISA(cpu_add_rows)(cpu_kernels *kernels);
void PER_ISA(cpu_add_summary)(cpu_kernels *kernels);
void PER_ISA(cpu_add_float_products)(cpu_kernels *kernels);
void PER_ISA(cpu_add_int8_products)(cpu_kernels *kernels);
void PER_ISA(cpu_add_other_products)(cpu_kernels *kernels);
void PER_ISA(cpu_add_panel_products)(cpu_kernels *kernels);
void PER_ISA(cpu_add_winograd)(cpu_kernels *kernels);

INLINE floats splat(float value)
{
    return value - (floats){0};
}

/* An initialiser would make GCC keep the array in memory. */
INLINE void clear(floats *vectors, int count)
{
    UNROLL
    for (int i = 0; i < count; i++) {
        vectors[i] = splat(0);
    }
}

INLINE floats load(const void *from)
{
    floats vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

INLINE void store(void *to, floats vector)
{
    memcpy(to, &vector, sizeof vector);
}

#ifdef CPU_AVX2
INLINE integers first_lanes(int64_t count)
{
    return (integers){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count;
}
#endif

/* The first `count` lanes, which may be more than there are; `fill` goes in the others. */
INLINE floats load_some(const float *from, int64_t count, float fill)
{
    if (count >= LANES) {
        return load(from);
    }
#ifdef CPU_AVX512
    return _mm512_mask_loadu_ps(splat(fill), (__mmask16)((1U << count) - 1), from);
#elif defined(CPU_AVX2)
    return _mm256_blendv_ps(splat(fill), _mm256_maskload_ps(from, (__m256i)first_lanes(count)),
                            (floats)first_lanes(count));
#else
    floats vector = splat(fill);
    memcpy(&vector, from, (size_t)count * sizeof(float));
    return vector;
#endif
}

INLINE void store_some(float *to, floats vector, int64_t count)
{
    if (count >= LANES) {
        store(to, vector);
        return;
    }
#ifdef CPU_AVX512
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), vector);
#elif defined(CPU_AVX2)
    _mm256_maskstore_ps(to, (__m256i)first_lanes(count), vector);
#else
    floats copy = vector;
    memcpy(to, &copy, (size_t)count * sizeof(float));
#endif
}

INLINE floats choose(integers mask, floats if_set, floats if_clear)
{
    return (floats)((mask & (integers)if_set) | (~mask & (integers)if_clear));
}

/* Gives b if either is NaN. */
INLINE floats larger(floats a, floats b)
{
#ifdef X86
    return X86(max_ps)(a, b);
#else
    return choose(a > b, a, b);
#endif
}

/* Gives b if either is NaN. */
INLINE floats smaller(floats a, floats b)
{
#ifdef X86
    return X86(min_ps)(a, b);
#else
    return choose(a < b, a, b);
#endif
}

INLINE floats to_floats(integers vector)
{
    return __builtin_convertvector(vector, floats);
}

INLINE floats absolute(floats vector)
{
    return (floats)((words)vector & 0x7fffffffU);
}

/* Loads f32, f16 or bf16. */
INLINE floats load_as_floats(const void *from, gantry_dtype dtype)
{
    if (dtype == GANTRY_F32) {
        return load(from);
    }
    halves narrow;
    memcpy(&narrow, from, sizeof narrow);
#ifdef X86
    return dtype == GANTRY_F16 ? (floats)X86(cvtph_ps)((native_halves)narrow)
                               : (floats)((words)X86(cvtepu16_epi32)((native_halves)narrow) << 16);
#else
    words bits = __builtin_convertvector(narrow, words);
    if (dtype == GANTRY_BF16) {
        return (floats)(bits << 16);
    }
#ifdef CPU_NEON
    return (floats)vcvt_f32_f16((float16x4_t)narrow);
#else
    integers magnitude = (integers)bits & 0x7fff;
    integers rebiased = (magnitude << 13) + 0x38000000 + ((magnitude >= 0x7c00) & 0x38000000);
    floats value = choose(magnitude < 0x400, to_floats(magnitude) * 0x1p-24F, (floats)rebiased);
    return (floats)((words)value | (bits & 0x8000U) << 16);
#endif
#endif
}

INLINE floats zip_low(floats a, floats b)
{
    return __builtin_shufflevector(a, b, ZIP_LOW);
}

INLINE floats zip_high(floats a, floats b)
{
    return __builtin_shufflevector(a, b, ZIP_HIGH);
}

INLINE void transpose(floats vectors[LANES])
{
    UNROLL
    for (int round = 1; round < LANES; round *= 2) {
        floats zipped[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++) {
            floats a = vectors[i / 2];
            floats b = vectors[i / 2 + LANES / 2];
            zipped[i] = i % 2 ? zip_high(a, b) : zip_low(a, b);
        }
        UNROLL
        for (int i = 0; i < LANES; i++) {
            vectors[i] = zipped[i];
        }
    }
}

INLINE void prefetch(uintptr_t address)
{
    __builtin_prefetch((const void *)address); /* NOLINT(performance-no-int-to-ptr) */
}

/* Only into the second cache. */
INLINE void prefetch_far(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

INLINE void look_ahead(cpu_lookahead *next)
{
    for (int64_t i = 0; i < next->lines; i++) {
        prefetch(next->row + (uintptr_t)next->offset);
        next->offset += CPU_CACHE_LINE;
        if (next->offset >= next->row_bytes) {
            next->offset = 0;
            next->row += (uintptr_t)next->row_stride;
        }
    }
}

typedef floats combiner(floats a, floats b);

INLINE floats add(floats a, floats b)
{
    return a + b;
}

INLINE float combine_lanes(floats vector, combiner *combine)
{
    UNROLL
    for (int width = LANES / 2; width > 0; width /= 2) {
        vector = combine(zip_low(vector, vector), zip_high(vector, vector));
    }
    return vector[0];
}

/* Lane i of the result combines the lanes of vectors[i]. Overwrites the vectors. */
INLINE floats combine_each(floats vectors[LANES], combiner *combine)
{
    UNROLL
    for (int width = LANES / 2; width > 0; width /= 2) {
        UNROLL
        for (int i = 0; i < LANES / 2; i++) {
            if (i < width) {
                floats a = vectors[i];
                floats b = vectors[i + width];
                vectors[i] = combine(zip_low(a, b), zip_high(a, b));
            }
        }
    }
    return vectors[0];
}

#endif
