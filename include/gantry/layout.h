/* The packed form of block-quantized matrices, which CPU and GPU kernels read alike.
 *
 * This is outside the stable ABI: any change gets a new GANTRY_LAYOUT_NAME. A device that lists the
 * name in its capabilities is offered packed operands, and refuses in `supports` the members of the
 * family that it has no kernel for. A device that does not list it gets dense f32 values.
 *
 *   value = block_scale * group_scale * (quant - zero) - block_minimum * group_minimum
 *
 * Without group scales, group_scale and group_minimum are 1; without minimums the last term is 0.
 *
 * A matrix is a series of tiles of 16 rows, the last one padded with rows of zero. A tile holds
 * these planes one after the other, each running along the columns:
 *
 *   low, high        for each unit of 32 columns, one 64-byte vector for each bit of the plane
 *   group_scales     for each group, 16 int8, one a row
 *   group_minimums   for each group, 16 uint8
 *   block_scales     for each block, 16 f16
 *   block_minimums   for each block, 16 f16
 *
 * A vector has four bytes a row, one for each column of a quad. In a plane of w bits, quad q (0 to
 * 7) of a unit is in vector q % w, from bit q / w * w of each byte. Quants are unsigned:
 * low | high << low_bits, or the entry of GANTRY_LEVELS that `low` picks. */
#ifndef GANTRY_LAYOUT_H
#define GANTRY_LAYOUT_H

#include <gantry/plugin.h>

#define GANTRY_LAYOUT_NAME "planes-2"

enum { GANTRY_TILE_ROWS = 16, GANTRY_UNIT_COLUMNS = 32, GANTRY_VECTOR_BYTES = 64 };

/* The quants that the 16 values of a nibble stand for in a layout with levels, four to a word from
 * its lowest byte. With a zero of 128 they run from -127 to 113, closest together around 0. */
#define GANTRY_LEVELS 0x3f2d1801U, 0x766a5d4fU, 0xa6998d81U, 0xf1d9c5b5U

struct gantry_layout {
    int low_bits;  /* 2, 4 or 8 */
    int high_bits; /* 0, 1 or 2 */
    int zero;
    int group_columns; /* 16 or 32 */
    int block_columns; /* there are group scales if this is larger than a group */
    bool has_minimums;
    bool has_levels;
    /* The two group planes are one, with scales in the low nibbles and minimums in the high. */
    bool shares_bytes;
};

/* For each block format: its dtype, its name, the bytes of a block in a file, and its layout. A
 * layout with minimums has a zero of 0, and one with quants of 8 bits a zero of 128. */
/* clang-format off */
#define GANTRY_BLOCK_FORMATS(X)                                                                    \
    /*                          low high zero group block minimums levels shares */                \
    X(GANTRY_Q4_0,   q4_0,   18,  4,  0,   8,   32,   32, false,   false, false)                   \
    X(GANTRY_Q4_1,   q4_1,   20,  4,  0,   0,   32,   32, true,    false, false)                   \
    X(GANTRY_Q5_0,   q5_0,   22,  4,  1,  16,   32,   32, false,   false, false)                   \
    X(GANTRY_Q5_1,   q5_1,   24,  4,  1,   0,   32,   32, true,    false, false)                   \
    X(GANTRY_Q8_0,   q8_0,   34,  8,  0, 128,   32,   32, false,   false, false)                   \
    X(GANTRY_Q2_K,   q2_k,   84,  2,  0,   0,   16,  256, true,    false, true)                    \
    X(GANTRY_Q3_K,   q3_k,   110, 2,  1,   4,   16,  256, false,   false, false)                   \
    X(GANTRY_Q4_K,   q4_k,   144, 4,  0,   0,   32,  256, true,    false, false)                   \
    X(GANTRY_Q5_K,   q5_k,   176, 4,  1,   0,   32,  256, true,    false, false)                   \
    X(GANTRY_Q6_K,   q6_k,   210, 4,  2,  32,   16,  256, false,   false, false)                   \
    X(GANTRY_IQ4_NL, iq4_nl, 18,  4,  0, 128,   32,   32, false,   true,  false)                   \
    X(GANTRY_IQ4_XS, iq4_xs, 136, 4,  0, 128,   32,  256, false,   true,  false)
/* clang-format on */

static inline bool gantry_layout_equal(const gantry_layout *a, const gantry_layout *b)
{
    return a->low_bits == b->low_bits && a->high_bits == b->high_bits && a->zero == b->zero &&
           a->group_columns == b->group_columns && a->block_columns == b->block_columns &&
           a->has_minimums == b->has_minimums && a->has_levels == b->has_levels &&
           a->shares_bytes == b->shares_bytes;
}

/* Where each plane starts in a tile, in bytes. The low plane starts at 0. */
typedef struct gantry_tile {
    size_t high;
    size_t group_scales;
    size_t group_minimums;
    size_t block_scales;
    size_t block_minimums;
    size_t bytes; /* from one tile to the next: a multiple of 64 */
} gantry_tile;

static inline gantry_tile gantry_layout_tile(const gantry_layout *layout, int64_t columns)
{
    size_t plane_bit = (size_t)(columns / GANTRY_UNIT_COLUMNS) * GANTRY_VECTOR_BYTES;
    size_t groups = layout->block_columns > layout->group_columns
                        ? (size_t)(columns / layout->group_columns) * GANTRY_TILE_ROWS
                        : 0;
    size_t blocks = (size_t)(columns / layout->block_columns) * GANTRY_TILE_ROWS * sizeof(uint16_t);
    gantry_tile tile;
    tile.high = plane_bit * (size_t)layout->low_bits;
    tile.group_scales = tile.high + plane_bit * (size_t)layout->high_bits;
    tile.group_minimums = tile.group_scales + (layout->shares_bytes ? 0 : groups);
    tile.block_scales = tile.group_minimums + (layout->has_minimums ? groups : 0);
    tile.block_minimums = tile.block_scales + blocks;
    tile.bytes = tile.block_minimums + (layout->has_minimums ? blocks : 0);
    tile.bytes = (tile.bytes + GANTRY_VECTOR_BYTES - 1) / GANTRY_VECTOR_BYTES * GANTRY_VECTOR_BYTES;
    return tile;
}

#endif
