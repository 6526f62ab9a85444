/* The block formats: one decoder each, into the terms of its packed layout. */
#ifndef CORE_GRAPH_FORMATS_H
#define CORE_GRAPH_FORMATS_H

#include <gantry/layout.h>

enum { RUN_COLUMNS = 256 }; /* a whole number of blocks of every format */

/* Up to RUN_COLUMNS consecutive values of a row, taken apart. */
typedef struct quant_run {
    uint8_t quants[RUN_COLUMNS];
    int8_t group_scales[RUN_COLUMNS / 16];
    uint8_t group_minimums[RUN_COLUMNS / 16];
    uint16_t block_scales[RUN_COLUMNS / 32];
    uint16_t block_minimums[RUN_COLUMNS / 32];
} quant_run;

typedef struct block_format {
    gantry_dtype_info info;
    gantry_layout layout;
    void (*decode)(const uint8_t *restrict blocks, size_t block_count, quant_run *restrict run);
} block_format;

/* NULL unless `dtype` is a block format. */
const block_format *block_format_of(gantry_dtype dtype);

#endif
