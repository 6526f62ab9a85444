/* Tetration's .tet files, layout version 1: arrays cut into a grid of tiles, which the format calls
 * chunks, each stored raw or as zstd. Tiles at the far edges are clipped. */
#ifndef GANTRY_MODELS_TET_H
#define GANTRY_MODELS_TET_H

#include "models/arrays/arrays.h"

enum { TET_RAW = 0, TET_ZSTD = 1 };

/* A row of the index, as it is stored. */
typedef struct tet_entry {
    uint64_t dataset;
    int64_t place[GANTRY_MAX_RANK]; /* in the grid */
    uint64_t offset;
    uint64_t raw_bytes;
    uint64_t stored_bytes;
    uint32_t codec;
    uint32_t reserved;
} tet_entry;

typedef struct tet {
    int64_t tile[GANTRY_MAX_RANK];
    int64_t grid[GANTRY_MAX_RANK];
    /* The entries of the tiles in row-major order: from `entries` on, or where `order` says. */
    const tet_entry *entries;
    uint32_t *order;
    /* The latest decoder, so that a tile that is read in pieces is still decoded once. */
    _Atomic(struct tet_decoder *) spare;
} tet;

/* The source's callback. */
gantry_status tet_read(void *context, const int64_t *start, const int64_t *count, void *values);

void tet_decoder_free(struct tet_decoder *decoder);

/* Sets a tile's extents, and returns its row-major number in the grid. */
uint64_t tet_locate(const gantry_array_file *file, const int64_t *place, int64_t *extents);

/* Puts "chunk [1, 2]" before the message of a failure. */
gantry_status within_tile(const gantry_array_file *file, const tet_entry *entry,
                          gantry_status status);

#endif
