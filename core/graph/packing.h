/* Moves block-quantized values between files' formats, the packed layouts and f32. */
#ifndef CORE_GRAPH_PACKING_H
#define CORE_GRAPH_PACKING_H

#include "core/graph/formats.h"

/* Packs up to 16 consecutive rows into a tile, and writes all of it. */
void pack_tile(const block_format *format, const uint8_t *rows, size_t row_count, int64_t columns,
               uint8_t *tile);

void decode_packed_row(const gantry_layout *layout, const void *matrix, int64_t columns,
                       int64_t row, float *values);

void decode_blocks(const block_format *format, const uint8_t *blocks, size_t count, float *values);

#endif
