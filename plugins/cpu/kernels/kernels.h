/* The inner loops. This folder is compiled once for each instruction set, and the rest of the
 * plugin reaches it only through the table below. */
#ifndef CPU_KERNELS_H
#define CPU_KERNELS_H

#include "plugins/cpu/kernels/panels.h"

#include <gantry/layout.h>

enum {
    CPU_CACHE_LINE = 64,
    CPU_DTYPES = GANTRY_BOOL + 1,
    CPU_REDUCTIONS = GANTRY_REDUCE_MAX + 1,
    /* Products start at, and may write up to, multiples of this many columns. */
    CPU_COLUMN_STEP = 32,
    /* The rows of quantized activations are interleaved in strips of at most this many. */
    CPU_STRIP_ROWS = 6,
    CPU_TILE_ROWS = 16,
    CPU_PANEL_COLUMNS = 64,
    CPU_PANEL_DEPTH = 256,
    /* A few rows are bound by reading the right operand, which a shallow panel does in order. */
    CPU_SHALLOW_DEPTH = 16,
    CPU_PANEL_BYTES = sizeof(float) * CPU_PANEL_COLUMNS * CPU_PANEL_DEPTH
};

/* Rows and columns of memory, with strides in elements. */
typedef struct cpu_view {
    void *data;
    gantry_dtype dtype;
    int64_t row_stride;
    int64_t column_stride;
} cpu_view;

/* 32 activations as int8, with what each group of a layout needs to undo the bias of its quants. */
typedef struct cpu_unit {
    int8_t quants[GANTRY_UNIT_COLUMNS];
    float scale;
    union {
        int32_t offset; /* -zero * the sum of the quants; but see dots.h */
        float sum;      /* of the values, for a layout with minimums */
    } groups[2];
} cpu_unit;

/* Fetches rows of memory in address order, a few lines at a time, while the ones before them are
 * worked on. One such stream is much faster than the several in which the kernels read. It may run
 * past the end of an operand, which is harmless. */
typedef struct cpu_lookahead {
    uintptr_t row;
    int64_t row_bytes;
    int64_t row_stride; /* in bytes */
    int64_t lines;      /* at a time */
    int64_t offset;
} cpu_lookahead;

/* How packed weights are fetched ahead. Each way was the fastest on the processors named. */
typedef enum cpu_fetching {
    CPU_FETCH_NEXT,    /* the next columns' weights, to the first cache: Zen 5 */
    CPU_FETCH_STREAMS, /* several long streams, to the second, if the first is small: Zen 3 and 4 */
    CPU_FETCH_NEAR     /* each plane shortly before its use: Xeons with 2 MiB of second cache */
} cpu_fetching;

/* out[row][i] = the sum over `depth` of left[row] * right[first + i], for i below `columns`. */
typedef struct cpu_product {
    const struct cpu_kernels *kernels;
    const void *left;
    int64_t left_stride;
    cpu_view right;
    const gantry_layout *layout; /* if `right` is packed */
    void *out;
    int64_t out_stride;
    int64_t rows;
    int64_t first;
    int64_t columns;
    int64_t depth;
    bool accumulate; /* add to `out`; only for multiply_floats */
    cpu_fetching fetching;
    void *panel; /* CPU_PANEL_BYTES of scratch */
    /* If its rows have bytes, memory as large as a dense `right`, to fetch in place of what follows
     * that. */
    cpu_lookahead next;
} cpu_product;

typedef struct cpu_rotation {
    int64_t width;
    int64_t pairs;
    bool interleaved;
} cpu_rotation;

typedef void cpu_map_kernel(void *out, const void *const *inputs, int64_t count);
typedef void cpu_product_kernel(const cpu_product *product);

typedef struct cpu_kernels {
    /* Copies between views of one dtype. */
    void (*move)(const cpu_view *to, const cpu_view *from, int64_t rows, int64_t columns);
    cpu_map_kernel *convert[CPU_DTYPES][CPU_DTYPES]; /* from, to */
    /* NULL where the op runs in the wide dtype, or not at all. `out` may be an input. */
    cpu_map_kernel *map[CPU_DTYPES][GANTRY_OP_LIMIT];

    /* Not for 16-bit floats or bool. These combine `total` with the values, and change it only if
     * they must. */
    void (*fold[CPU_DTYPES][CPU_REDUCTIONS])(void *total, const void *values, int64_t count);
    void (*scan[CPU_DTYPES][CPU_REDUCTIONS])(void *total, void *out, const void *values,
                                             int64_t count);
    /* The first value that equals `wanted` or is NaN. */
    int64_t (*find[CPU_DTYPES])(const void *wanted, const void *values, int64_t count);

    /* Where a value beats its total, it replaces that, and `position` is noted. */
    void (*improve[CPU_DTYPES][CPU_REDUCTIONS])(void *totals, int64_t *positions,
                                                const void *values, int64_t position,
                                                int64_t count);

    const struct cpu_summary_kernels *summary; /* see summary.h */

    /* `bias` is NULL for an RMS norm. */
    void (*normalize)(float *out, const float *x, const float *weight, const float *bias,
                      int64_t count, float epsilon);
    void (*rotate)(float *out, const float *x, const float *cosines, const float *sines,
                   const cpu_rotation *rotation);
    /* Raises `peak` to the largest x, sets out = exp(x - peak) and returns the sum of those. */
    float (*exponentiate)(float *out, const float *x, int64_t count, float *peak);
    void (*scale)(float *out, const float *x, int64_t count, float factor);

    /* The left operand and the result are f32; the right is f32, f16, bf16 or packed. */
    cpu_product_kernel *multiply_floats;
    /* The left operand and the result are f64, i32 or i64. */
    cpu_product_kernel *multiply_others[CPU_DTYPES];
    /* The left operand is in strips of units. NULL if the layout has no int8 kernel. */
    cpu_product_kernel *(*find_multiply_units)(const gantry_layout *layout);
    /* The same for a left operand of bf16, or NULL without tiles. The kernel reads and writes rows
     * up to a multiple of CPU_TILE_ROWS. */
    cpu_product_kernel *(*find_multiply_tiles)(const gantry_layout *layout);
    void (*quantize)(cpu_unit *units, int64_t stride, const float *x, int64_t count,
                     const gantry_layout *layout);

    int64_t lanes;
    int64_t panel_columns; /* divides CPU_PANEL_COLUMNS */
    void (*multiply_panels)(const cpu_panel_product *product);
    void (*sweep)(const cpu_sweep *sweep);
    /* Writes whole vectors. `pixels` is a square of them, row by row. */
    void (*spread_tile)(const cpu_points *points, const float *const *pixels);
    /* Gives the results within `height` and `width`; the tile's lines are `pitch` rows apart. */
    void (*collect_tile)(const cpu_points *points, const cpu_target *target, int64_t pitch,
                         int64_t height, int64_t width);
} cpu_kernels;

static inline int64_t cpu_dtype_size(gantry_dtype dtype)
{
    static const int8_t sizes[CPU_DTYPES] = {4, 8, 2, 2, 1, 2, 4, 8, 1, 2, 4, 8, 1};
    return sizes[dtype];
}

static inline void *cpu_view_at(const cpu_view *view, int64_t row, int64_t column)
{
    return (char *)view->data +
           (row * view->row_stride + column * view->column_stride) * cpu_dtype_size(view->dtype);
}

static inline cpu_view cpu_view_from(const cpu_view *view, int64_t row, int64_t column)
{
    return (cpu_view){cpu_view_at(view, row, column), view->dtype, view->row_stride,
                      view->column_stride};
}

static inline cpu_view cpu_view_transposed(const cpu_view *view)
{
    return (cpu_view){view->data, view->dtype, view->column_stride, view->row_stride};
}

static inline int64_t cpu_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t cpu_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t cpu_divide_up(int64_t a, int64_t b)
{
    return (a + b - 1) / b;
}

static inline int64_t cpu_round_up(int64_t a, int64_t b)
{
    return cpu_divide_up(a, b) * b;
}

void cpu_add_kernels_baseline(cpu_kernels *kernels);
void cpu_add_kernels_avx2(cpu_kernels *kernels);
void cpu_add_kernels_avx512(cpu_kernels *kernels);
void cpu_add_kernels_amx(cpu_kernels *kernels);
void cpu_add_kernels_neon(cpu_kernels *kernels);

#endif
