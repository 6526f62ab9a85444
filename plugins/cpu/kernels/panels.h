/* The kernels that read weights in panels, and finish their results while those are in registers.
 *
 * A panel holds `panel_columns` columns of the result, or a multiple of `lanes` if it is the last,
 * and has a row of them for each term of the sum. Panels follow each other without gaps. */
#ifndef CPU_PANELS_H
#define CPU_PANELS_H

#include <gantry/plugin.h>
#include <math.h>

/* out = min(max(sum + bias + addend, low), high), where the first two terms may be NULL. */
typedef struct cpu_target {
    float *out;
    int64_t stride;
    const float *bias; /* the same for every row */
    const float *addend;
    int64_t addend_stride;
    float low;
    float high;
} cpu_target;

/* The terms of a row lie in runs of equal length, at the same offsets from every row's start. */
typedef struct cpu_panel_product {
    const float *const *rows;
    int64_t row_count;
    const int64_t *runs;
    int64_t run_length;
    int64_t shift; /* is added to every offset */
    int64_t depth;
    const float *panels;
    int64_t columns;
    cpu_target target;
} cpu_panel_product;

/* Evenly spaced windows that are alike in what padding takes from them. Each channel of x gives a
 * column. */
typedef struct cpu_sweep {
    const float *x; /* the first element that is no padding */
    int64_t windows;
    int64_t window_step;
    int64_t counts[GANTRY_MAX_WINDOW_RANK];
    int64_t steps[GANTRY_MAX_WINDOW_RANK];
    const float *panels; /* NULL for a pool */
    int64_t depth;
    int64_t first_term;
    int64_t term_steps[GANTRY_MAX_WINDOW_RANK];
    gantry_pooling pooling;
    int64_t columns;
    cpu_target target;
} cpu_sweep;

/* Winograd's method computes a square tile of a 3 x 3 convolution from a square that is two wider,
 * with one product for each point of that. It interpolates at 0, infinity, and these two numbers
 * and their negatives, which lose less than the usual 1 and 2; a tile of 2 needs only 1 and -1. */
#define CPU_NEAR_POINT 0.625F
#define CPU_FAR_POINT 1.5F
enum { CPU_SMALL_TILE = 2, CPU_LARGE_TILE = 4, CPU_MOST_POINTS = 36 };

/* The channels of one tile's points, which are `step` apart. */
typedef struct cpu_points {
    float *data;
    int64_t step;
    int64_t channels;
    int tile;
} cpu_points;

static inline cpu_target cpu_plain_target(float *out, int64_t stride)
{
    return (cpu_target){out, stride, .low = -INFINITY, .high = INFINITY};
}

static inline cpu_target cpu_target_from(const cpu_target *target, int64_t row, int64_t column)
{
    cpu_target moved = *target;
    moved.out += row * moved.stride + column;
    moved.bias = moved.bias ? moved.bias + column : NULL;
    moved.addend = moved.addend ? moved.addend + row * moved.addend_stride + column : NULL;
    return moved;
}

#endif
