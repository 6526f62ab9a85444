#include "core/graph/packing.h"

#include "core/base/arena.h"

#include <gantry/half.h>

#include <string.h>

enum { QUADS = GANTRY_UNIT_COLUMNS / 4 };

static bool has_group_scales(const gantry_layout *layout)
{
    return layout->block_columns > layout->group_columns;
}

/* Where the quad of `row` lies in the first vector of the unit that starts at `column`. */
static size_t plane_offset(int bits, size_t column, size_t row)
{
    return column / GANTRY_UNIT_COLUMNS * (size_t)bits * GANTRY_VECTOR_BYTES + 4 * row;
}

/* Inlined with a constant `bits`, so that the loops unroll. */
static inline __attribute__((always_inline)) void
pack_units(const uint8_t *quants, size_t columns, int first_bit, int bits, uint8_t *plane)
{
    uint32_t mask = ((1U << bits) - 1) * 0x01010101U;
    for (size_t column = 0; column < columns; column += GANTRY_UNIT_COLUMNS) {
#pragma GCC unroll 8
        for (int vector = 0; vector < bits; vector++, plane += GANTRY_VECTOR_BYTES) {
            uint32_t packed = 0;
#pragma GCC unroll 8
            for (int quad = vector; quad < QUADS; quad += bits) {
                uint32_t four;
                memcpy(&four, quants + column + (size_t)quad * 4, sizeof four);
                packed |= (four >> first_bit & mask) << (quad - vector);
            }
            memcpy(plane, &packed, sizeof packed);
        }
    }
}

static void pack_plane(const uint8_t *quants, size_t columns, int first_bit, int bits,
                       uint8_t *plane)
{
    if (bits == 8) {
        pack_units(quants, columns, 0, 8, plane);
    } else if (bits == 4) {
        pack_units(quants, columns, 0, 4, plane);
    } else if (bits == 2) {
        pack_units(quants, columns, first_bit, 2, plane);
    } else if (bits) {
        pack_units(quants, columns, first_bit, 1, plane);
    }
}

static void unpack_plane(const uint8_t *plane, size_t columns, int first_bit, int bits,
                         uint8_t *quants)
{
    uint32_t mask = ((1U << bits) - 1) * 0x01010101U;
    for (size_t column = 0; column < columns; column += GANTRY_UNIT_COLUMNS) {
        for (int vector = 0; vector < bits; vector++, plane += GANTRY_VECTOR_BYTES) {
            uint32_t packed;
            memcpy(&packed, plane, sizeof packed);
            for (int quad = vector; quad < QUADS; quad += bits) {
                uint32_t four;
                memcpy(&four, quants + column + (size_t)quad * 4, sizeof four);
                four |= (packed >> (quad - vector) & mask) << first_bit;
                memcpy(quants + column + (size_t)quad * 4, &four, sizeof four);
            }
        }
    }
}

static inline void copy_strided(void *to, size_t to_stride, const void *from, size_t from_stride,
                                size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++) {
        memcpy((char *)to + i * to_stride * size, (const char *)from + i * from_stride * size,
               size);
    }
}

/* The scales of one run of one row, as indices into the planes of a tile. */
typedef struct run_place {
    size_t columns;
    size_t first_group;
    size_t groups;
    size_t first_block;
    size_t blocks;
} run_place;

static run_place place_run(const gantry_layout *layout, size_t column, size_t row_columns)
{
    size_t columns = smaller(RUN_COLUMNS, row_columns - column);
    size_t group = (size_t)layout->group_columns;
    size_t block = (size_t)layout->block_columns;
    return (run_place){columns, column / group * GANTRY_TILE_ROWS,
                       has_group_scales(layout) ? columns / group : 0,
                       column / block * GANTRY_TILE_ROWS, columns / block};
}

void pack_tile(const block_format *format, const uint8_t *rows, size_t row_count, int64_t columns,
               uint8_t *tile)
{
    const gantry_layout *layout = &format->layout;
    gantry_tile planes = gantry_layout_tile(layout, columns);
    size_t row_bytes = (size_t)columns / format->info.block_values * format->info.block_bytes;
    size_t first_unwritten = row_count < GANTRY_TILE_ROWS ? 0 : planes.bytes - GANTRY_VECTOR_BYTES;
    memset(tile + first_unwritten, 0, planes.bytes - first_unwritten);

    for (size_t column = 0; column < (size_t)columns; column += RUN_COLUMNS) {
        run_place at = place_run(layout, column, (size_t)columns);
        for (size_t row = 0; row < row_count; row++) {
            quant_run run;
            format->decode(rows + row * row_bytes, at.blocks, &run);
            pack_plane(run.quants, at.columns, 0, layout->low_bits,
                       tile + plane_offset(layout->low_bits, column, row));
            pack_plane(run.quants, at.columns, layout->low_bits, layout->high_bits,
                       tile + planes.high + plane_offset(layout->high_bits, column, row));
            size_t group = at.first_group + row;
            size_t block = 2 * (at.first_block + row);
            copy_strided(tile + planes.group_scales + group, GANTRY_TILE_ROWS, run.group_scales, 1,
                         at.groups, 1);
            copy_strided(tile + planes.block_scales + block, GANTRY_TILE_ROWS, run.block_scales, 1,
                         at.blocks, 2);
            if (layout->has_minimums) {
                copy_strided(tile + planes.group_minimums + group, GANTRY_TILE_ROWS,
                             run.group_minimums, 1, at.groups, 1);
                copy_strided(tile + planes.block_minimums + block, GANTRY_TILE_ROWS,
                             run.block_minimums, 1, at.blocks, 2);
            }
        }
        rows += at.blocks * format->info.block_bytes;
    }
}

static void evaluate_run(const gantry_layout *layout, const quant_run *restrict run, size_t columns,
                         float *restrict values)
{
    enum { STEP = 16 }; /* divides every group */
    static const uint32_t levels[] = {GANTRY_LEVELS};
    for (size_t column = 0; column < columns; column += STEP) {
        uint8_t looked_up[STEP];
        const uint8_t *quants = run->quants + column;
        if (layout->has_levels) {
            for (size_t i = 0; i < STEP; i++) {
                looked_up[i] = ((const uint8_t *)levels)[quants[i]];
            }
            quants = looked_up;
        }
        size_t block = column / (size_t)layout->block_columns;
        size_t group = column / (size_t)layout->group_columns;
        float scale = gantry_f16_to_f32(run->block_scales[block]);
        float minimum = layout->has_minimums ? gantry_f16_to_f32(run->block_minimums[block]) : 0;
        if (layout->shares_bytes) {
            scale *= (float)(run->group_scales[group] & 15);
            minimum *= (float)(run->group_minimums[group] >> 4);
        } else if (has_group_scales(layout)) {
            scale *= (float)run->group_scales[group];
            minimum *= layout->has_minimums ? (float)run->group_minimums[group] : 0;
        }
        for (size_t i = 0; i < STEP; i++) {
            values[column + i] = scale * (float)(quants[i] - layout->zero) - minimum;
        }
    }
}

void decode_packed_row(const gantry_layout *layout, const void *matrix, int64_t columns,
                       int64_t row, float *values)
{
    gantry_tile planes = gantry_layout_tile(layout, columns);
    const uint8_t *tile = (const uint8_t *)matrix + (size_t)row / GANTRY_TILE_ROWS * planes.bytes;
    size_t lane = (size_t)row % GANTRY_TILE_ROWS;
    for (size_t column = 0; column < (size_t)columns; column += RUN_COLUMNS) {
        run_place at = place_run(layout, column, (size_t)columns);
        quant_run run = {0};
        unpack_plane(tile + plane_offset(layout->low_bits, column, lane), at.columns, 0,
                     layout->low_bits, run.quants);
        unpack_plane(tile + planes.high + plane_offset(layout->high_bits, column, lane), at.columns,
                     layout->low_bits, layout->high_bits, run.quants);
        size_t group = at.first_group + lane;
        size_t block = 2 * (at.first_block + lane);
        copy_strided(run.group_scales, 1, tile + planes.group_scales + group, GANTRY_TILE_ROWS,
                     at.groups, 1);
        copy_strided(run.block_scales, 1, tile + planes.block_scales + block, GANTRY_TILE_ROWS,
                     at.blocks, 2);
        if (layout->has_minimums) {
            copy_strided(run.group_minimums, 1, tile + planes.group_minimums + group,
                         GANTRY_TILE_ROWS, at.groups, 1);
            copy_strided(run.block_minimums, 1, tile + planes.block_minimums + block,
                         GANTRY_TILE_ROWS, at.blocks, 2);
        }
        evaluate_run(layout, &run, at.columns, values + column);
    }
}

void decode_blocks(const block_format *format, const uint8_t *blocks, size_t count, float *values)
{
    for (size_t column = 0; column < count; column += RUN_COLUMNS) {
        run_place at = place_run(&format->layout, column, count);
        quant_run run;
        format->decode(blocks, at.blocks, &run);
        evaluate_run(&format->layout, &run, at.columns, values + column);
        blocks += at.blocks * format->info.block_bytes;
    }
}
