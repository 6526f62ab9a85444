/* Products of several rows on matrix hardware take three stages: narrow the activations to 16 bits,
 * multiply them by all anchors into f32 sums, and run the epilogue on those. The second is the
 * API's own. */
#ifndef GANTRY_GPU_STAGES_H
#define GANTRY_GPU_STAGES_H

#include "lower.h"

typedef struct gpu_stages {
    gpu_list *list;
    const gpu_product *product;
    int anchor_count;
    gantry_dtype dtype; /* of the narrowed operands */
    int64_t units;
    int64_t tiles[GANTRY_GROUP_MAX_ANCHORS];
    int64_t first_columns[GANTRY_GROUP_MAX_ANCHORS]; /* in the sums */
    int64_t all_columns;
    int64_t padded_rows;
    int64_t pieces; /* of the columns, each with sums of its own */
    gpu_address halves;
    gpu_address factors;
    gpu_address sums;
} gpu_stages;

/* False if the product must stay exact, or its columns do not suit. */
bool gpu_describe_stages(gpu_list *list, const gpu_product *product, gpu_stages *stages);

/* Begins the first stage's kernel. The API then defines HALVES_OF(quad), its four floats as two
 * words, and PLACE_OF(row, column), the index of those in HALVES. */
void gpu_begin_narrowing(gpu_writer *writer, gpu_stages *stages, int64_t padded_rows);
void gpu_finish_narrowing(gpu_writer *writer, const gpu_stages *stages);

/* The sums are [PIECES, PADDED_ROWS, ALL_COLUMNS], and an anchor's start at FIRST_COLUMN. */
void gpu_allocate_sums(gpu_stages *stages, int64_t pieces);

/* Cuts each anchor into jobs of `tiles` tiles, and gives their number. */
int64_t gpu_count_jobs(const gpu_stages *stages, int64_t tiles, int64_t *first_jobs);

/* For the second stage: the sums, HALVES, INPUT_ROWS, ANCHOR_OF(job) and FIRST_JOB(anchor). */
void gpu_define_jobs(gpu_writer *writer, const gpu_stages *stages, const int64_t *first_jobs);

void gpu_run_epilogue(const gpu_stages *stages);

#endif
