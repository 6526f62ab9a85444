/* The part of int8 products that differs by instruction set.
 *
 * In each lane, start_dot, add_dot and finish_dot sum the products of a group's weights, less their
 * zero or centre, with signed activations, four at a time. `offset` is what offset_of() gives. */
#ifndef CPU_DOTS_H
#define CPU_DOTS_H

#include "plugins/cpu/kernels/vector.h"

INLINE int quant_bits(const gantry_layout *layout)
{
    return layout->has_levels ? 8 : layout->low_bits + layout->high_bits;
}

/* AVX2 sums the first and the second pairs of a group's quads apart, in 16 bits. Quants of 5 or 6
 * bits fit only once they are centred, so for them the offset has a half for each of those sums:
 * -centre * its activations. With minimums, it lies in the unit's second group, which is free. */
INLINE int centre_of(const gantry_layout *layout)
{
#ifdef CPU_AVX2
    int bits = quant_bits(layout);
    return bits == 5 || bits == 6 ? 1 << (bits - 1) : 0;
#else
    (void)layout;
    return 0;
#endif
}

INLINE int32_t offset_of(const gantry_layout *layout, const cpu_unit *unit, int group)
{
    return layout->zero        ? unit->groups[group].offset
           : centre_of(layout) ? unit->groups[1].offset
                               : 0;
}

/* What add_dot takes for quants. Some take 8-bit ones as signed bytes, less their zero of 128. */
INLINE words as_weights(const gantry_layout *layout, words quants)
{
#if defined(CPU_AVX2) || defined(CPU_NEON)
    return quant_bits(layout) == 8 ? quants ^ 0x80808080U : quants;
#else
    (void)layout;
    return quants;
#endif
}

#if defined(CPU_AVX512) || defined(CPU_NEON)

enum { VECTORS = 2 };

#ifdef CPU_AVX512
INLINE integers start_dot(const gantry_layout *layout, int32_t offset)
{
    (void)layout;
    return (integers){0} + offset;
}

INLINE integers add_dot(const gantry_layout *layout, integers sums, words weights,
                        words activations)
{
    (void)layout;
    /* With the intrinsic, GCC 12 copies the sums between registers at every step. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(activations));
    return sums;
}
#else
INLINE integers start_dot(const gantry_layout *layout, int32_t offset)
{
    return (integers){0} + (quant_bits(layout) < 8 ? offset : 0);
}

INLINE integers add_dot(const gantry_layout *layout, integers sums, words weights,
                        words activations)
{
    (void)layout;
    return vdotq_s32(sums, (int8x16_t)weights, (int8x16_t)activations);
}
#endif

INLINE integers finish_dot(const gantry_layout *layout, integers sums, int32_t offset)
{
    (void)layout;
    (void)offset;
    return sums;
}

#elif defined(CPU_AVX2)

enum { VECTORS = 2 };

INLINE integers start_dot(const gantry_layout *layout, int32_t offset)
{
    return (integers){0} + (centre_of(layout) ? offset : 0);
}

INLINE integers add_pairs(integers pairs)
{
    return (integers)_mm256_madd_epi16((__m256i)pairs, _mm256_set1_epi16(1));
}

/* 16 bits do not hold even two products of 8-bit weights: those hand their
 * signs to the activations. */
INLINE integers add_dot(const gantry_layout *layout, integers sums, words weights,
                        words activations)
{
    __m256i a = (__m256i)activations;
    if (quant_bits(layout) < 8) {
        sums = (integers)_mm256_add_epi16((__m256i)sums, _mm256_maddubs_epi16((__m256i)weights, a));
    } else {
        __m256i w = (__m256i)weights;
        sums +=
            add_pairs((integers)_mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(a, w)));
    }
    /* Or the compiler reorders the additions, and runs out of registers. */
    __asm__("" : "+x"(sums));
    return sums;
}

INLINE integers finish_dot(const gantry_layout *layout, integers sums, int32_t offset)
{
    return quant_bits(layout) < 8 ? add_pairs(sums) + (centre_of(layout) ? 0 : offset) : sums;
}

#else

enum { VECTORS = 1 };

typedef int16_t shorts __attribute__((vector_size(LANES * 4)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(LANES * 4)));

INLINE integers start_dot(const gantry_layout *layout, int32_t offset)
{
    (void)layout;
    (void)offset;
    return (integers){0};
}

INLINE integers add_pairs(shorts pairs)
{
    return ((integers)((words)pairs << 16) >> 16) + ((integers)pairs >> 16);
}

INLINE integers add_dot(const gantry_layout *layout, integers sums, words weights,
                        words activations)
{
    shorts even = ((shorts)weights & 255) * ((shorts)((unsigned_shorts)activations << 8) >> 8);
    shorts odd = (shorts)((unsigned_shorts)weights >> 8) * ((shorts)activations >> 8);
    return quant_bits(layout) <= 4 ? (integers)((shorts)sums + even + odd)
                                   : sums + add_pairs(even) + add_pairs(odd);
}

INLINE integers finish_dot(const gantry_layout *layout, integers sums, int32_t offset)
{
    return (quant_bits(layout) <= 4 ? add_pairs((shorts)sums) : sums) + offset;
}

#endif

#endif
