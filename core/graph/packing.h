/* Moves block-quantized values between files' formats, the packed layouts and f32. */
#ifndef CORE_GRAPH_PACKING_H
#define CORE_GRAPH_PACKING_H

#include "core/graph/formats.h"

static inline uint64_t packed_bytes(const block_format *format, int64_t rows, int64_t columns)
{
    return ((uint64_t)rows + GANTRY_TILE_ROWS - 1) / GANTRY_TILE_ROWS *
           gantry_layout_tile(&format->layout, columns).bytes;
}

/* Packs up to 16 consecutive rows into a tile, and writes all of it. */
void pack_tile(const block_format *format, const uint8_t *rows, size_t row_count, int64_t columns,
               uint8_t *tile);

void decode_packed_row(const gantry_layout *layout, const void *matrix, int64_t columns,
                       int64_t row, float *values);

void decode_blocks(const block_format *format, const uint8_t *blocks, size_t count, float *values);

#endif
