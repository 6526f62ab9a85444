/* Reads packed matrices of any layout, LANES rows at a time: a lane is a row. */
#ifndef CPU_PLANES_H
#define CPU_PLANES_H

#include "plugins/cpu/kernels/vector.h"

enum { UNIT_QUADS = GANTRY_UNIT_COLUMNS / 4 };

/* For GANTRY_BLOCK_FORMATS: a copy of the inline function MULTIPLY_IN_LAYOUT for each layout, and
 * the search for it. */
#define DEFINE_PRODUCT(dtype, name, bytes, ...)                                                    \
    static const gantry_layout name = {__VA_ARGS__};                                               \
    static void multiply_##name(const cpu_product *product)                                        \
    {                                                                                              \
        MULTIPLY_IN_LAYOUT(&(name), product);                                                      \
    }
#define RETURN_IF_SAME(dtype, name, ...)                                                           \
    if (gantry_layout_equal(layout, &(name))) {                                                    \
        return multiply_##name;                                                                    \
    }

/* Where LANES rows of a matrix start: their tile, and their first row within it. */
typedef struct packed_rows {
    const uint8_t *tile;
    int64_t lane;
} packed_rows;

INLINE packed_rows find_rows(const void *matrix, const gantry_tile *planes, int64_t row)
{
    return (packed_rows){(const uint8_t *)matrix + (size_t)row / GANTRY_TILE_ROWS * planes->bytes,
                         LANES == GANTRY_TILE_ROWS ? 0 : row % GANTRY_TILE_ROWS};
}

INLINE words read_plane(const uint8_t *plane, int bits, int64_t unit, int quad, int position)
{
    words vector = (words)load(plane + (unit * bits + quad % bits) * GANTRY_VECTOR_BYTES);
    int shift = quad / bits * bits - position;
    uint32_t mask = ((1U << bits) - 1) * 0x01010101U << position;
    return (shift >= 0 ? vector >> shift : vector << -shift) & mask;
}

INLINE words look_up_levels(words nibbles)
{
    static const uint32_t levels[] = {GANTRY_LEVELS, GANTRY_LEVELS, GANTRY_LEVELS, GANTRY_LEVELS};
#ifdef X86
    return (words)X86(shuffle_epi8)((native_integers)load(levels), (native_integers)nibbles);
#elif defined(CPU_NEON)
    return (words)vqtbl1q_u8((uint8x16_t)load(levels), (uint8x16_t)nibbles);
#else
    typedef uint8_t bytes __attribute__((vector_size(LANES * 4)));
    bytes quants = (bytes)nibbles;
    for (size_t i = 0; i < sizeof quants; i++) {
        quants[i] = ((const uint8_t *)levels)[quants[i]];
    }
    return (words)quants;
#endif
}

/* Quads that are four apart are put together at once, as the nibbles of a vector. */
INLINE words read_three_bits(const uint8_t *low, const uint8_t *high, int64_t unit, int quad)
{
    words pairs = (words)load(low + (unit * 2 + quad % 2) * GANTRY_VECTOR_BYTES) >> (quad & 2);
    words thirds = (words)load(high + unit * GANTRY_VECTOR_BYTES);
    thirds = quad % 4 < 3 ? thirds << (2 - quad % 4) : thirds >> 1;
    return ((pairs & 0x33333333U) | (thirds & ~0x33333333U)) >> (quad & 4) & 0x07070707U;
}

/* Four quants in each lane, a byte each. */
INLINE words read_quad(const gantry_layout *layout, const gantry_tile *planes, packed_rows rows,
                       int64_t unit, int quad)
{
    const uint8_t *low = rows.tile + rows.lane * 4;
    if (layout->low_bits == 2 && layout->high_bits == 1) {
        return read_three_bits(low, low + planes->high, unit, quad);
    }
    words quants = read_plane(low, layout->low_bits, unit, quad, 0);
    if (layout->high_bits > 0) {
        quants |= read_plane(low + planes->high, layout->high_bits, unit, quad, layout->low_bits);
    }
    return layout->has_levels ? look_up_levels(quants) : quants;
}

INLINE integers read_bytes(const uint8_t *from, bool is_signed)
{
#ifdef X86
    __m128i bytes = {0};
    memcpy(&bytes, from, LANES);
    return (integers)(is_signed ? X86(cvtepi8_epi32)(bytes) : X86(cvtepu8_epi32)(bytes));
#elif defined(CPU_NEON)
    uint8x8_t bytes = {0};
    memcpy(&bytes, from, LANES);
    int16x8_t wider = is_signed ? vmovl_s8((int8x8_t)bytes) : (int16x8_t)vmovl_u8(bytes);
    return (integers)vmovl_s16(vget_low_s16(wider));
#else
    integers values = {from[0], from[1], from[2], from[3]};
    return is_signed ? (values ^ 128) - 128 : values;
#endif
}

INLINE bool has_group_scales(const gantry_layout *layout)
{
    return layout->block_columns > layout->group_columns;
}

INLINE floats read_block_factor(const gantry_layout *layout, const gantry_tile *planes,
                                packed_rows rows, int64_t group, bool minimum)
{
    size_t groups_in_block = (size_t)(layout->block_columns / layout->group_columns);
    size_t block = (size_t)group / groups_in_block * GANTRY_TILE_ROWS + (size_t)rows.lane;
    const uint8_t *blocks = rows.tile + (minimum ? planes->block_minimums : planes->block_scales);
    return load_as_floats(blocks + block * sizeof(uint16_t), GANTRY_F16);
}

INLINE floats read_group_factor(const gantry_layout *layout, const gantry_tile *planes,
                                packed_rows rows, int64_t group, bool minimum)
{
    bool apart = minimum && !layout->shares_bytes;
    const uint8_t *groups = rows.tile + (apart ? planes->group_minimums : planes->group_scales);
    integers bytes = read_bytes(groups + group * GANTRY_TILE_ROWS + rows.lane,
                                !minimum && !layout->shares_bytes);
    return to_floats(!layout->shares_bytes ? bytes : minimum ? bytes >> 4 : bytes & 15);
}

/* The scale or the minimum of a group: its block's, times its own if it has one. */
INLINE floats read_factor(const gantry_layout *layout, const gantry_tile *planes, packed_rows rows,
                          int64_t group, bool minimum)
{
    floats factor = read_block_factor(layout, planes, rows, group, minimum);
    return has_group_scales(layout)
               ? factor * read_group_factor(layout, planes, rows, group, minimum)
               : factor;
}

#endif
