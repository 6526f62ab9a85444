/* Products with weights in panels, and windows that keep their channels apart. */
#include "plugins/cpu/kernels/finish.h"

enum {
    /* So many terms of a panel, and of a block of rows, stay in the second cache. */
    PIECE_DEPTH = 512,
    SWEEP_ROWS = 4
};

/* Calls function(..., vectors) with a constant for the vectors that hold the columns. */
#define WITH_CONSTANT_VECTORS(columns, function, ...)                                              \
    ((columns) > PANEL_WIDTH - LANES ? function(__VA_ARGS__, PANEL_VECTORS)                        \
     : (columns) <= LANES            ? function(__VA_ARGS__, 1)                                    \
     : (columns) <= 2 * LANES        ? function(__VA_ARGS__, 2)                                    \
                                     : function(__VA_ARGS__, PANEL_VECTORS - 1))

typedef floats strip[CPU_STRIP_ROWS][PANEL_VECTORS];

/* Some terms of one panel. */
typedef struct piece {
    const cpu_panel_product *product;
    const float *weights;
    int64_t columns;
    const int64_t *run;
    int64_t skipped; /* of that run */
    int64_t depth;
    bool continues; /* the target holds the sums of earlier pieces */
    cpu_target target;
    uintptr_t ahead; /* the strips share the fetching of the next piece */
    uintptr_t ahead_step;
} piece;

INLINE void clear_strip(strip totals, float value, int rows, int vectors)
{
    UNROLL
    for (int i = 0; i < rows * vectors; i++) {
        totals[i / vectors][i % vectors] = splat(value);
    }
}

INLINE int64_t lanes_of(int64_t columns, int64_t v, int vectors)
{
    return v + 1 < vectors ? LANES : columns - v * LANES;
}

INLINE void finish_strip(cpu_target target, int64_t row, int64_t columns, bool continues,
                         strip totals, int rows, int vectors)
{
    UNROLL
    for (int64_t v = 0; v < vectors; v++) {
        int64_t count = lanes_of(columns, v, vectors);
        floats bias = load_bias(&target, v * LANES, count);
        UNROLL
        for (int r = 0; r < rows; r++) {
            floats sum = totals[r][v];
            if (continues) {
                sum += load_some(target.out + (row + r) * target.stride + v * LANES, count, 0);
            }
            finish(&target, row + r, v * LANES, count, sum + bias);
        }
    }
}

/* The rows of a target are too short for the processor to fetch them ahead by itself. */
INLINE void fetch_target(const cpu_target *target, int64_t row, int rows, int vectors)
{
    for (int64_t r = row; r < row + rows; r++) {
        UNROLL
        for (int64_t column = 0; column < (int64_t)vectors * LANES; column += 16) {
            __builtin_prefetch(target->out + r * target->stride + column, 1);
            if (target->addend) {
                __builtin_prefetch(target->addend + r * target->addend_stride + column);
            }
        }
    }
}

INLINE void multiply_strip(piece *part, int64_t row, int vectors, int rows)
{
    const cpu_panel_product *product = part->product;
    const float *left[CPU_STRIP_ROWS];
    UNROLL
    for (int r = 0; r < rows; r++) {
        left[r] = product->rows[row + r] + product->shift;
    }
    fetch_target(&part->target, row, rows, vectors);
    strip totals;
    clear_strip(totals, 0, rows, vectors);
    const float *weights = part->weights;
    const int64_t *run = part->run;
    uintptr_t ahead = part->ahead;
    for (int64_t rest = part->depth, skipped = part->skipped; rest > 0; run++, skipped = 0) {
        int64_t k = *run + skipped;
        int64_t end = k + cpu_min(product->run_length - skipped, rest);
        for (rest -= end - k; k < end; k++, weights += (int64_t)vectors * LANES) {
            prefetch_far(ahead);
            ahead += part->ahead_step;
            UNROLL
            for (int r = 0; r < rows; r++) {
                UNROLL
                for (int64_t v = 0; v < vectors; v++) {
                    totals[r][v] += load(weights + v * LANES) * left[r][k];
                }
            }
        }
    }
    part->ahead = ahead;
    finish_strip(part->target, row, part->columns, part->continues, totals, rows, vectors);
}

/* Strips are of nearly equal height, since a low one cannot keep the multipliers busy. */
INLINE void multiply_piece(piece *part, int64_t strips, int vectors)
{
    int64_t height = part->product->row_count / strips;
    int64_t higher = part->product->row_count % strips;
    for (int64_t i = 0, row = 0; i < strips; i++) {
        int64_t rows = height + (i < higher);
        WITH_CONSTANT_ROWS(rows, multiply_strip, part, row, vectors);
        row += rows;
    }
}

static void multiply_panels(const cpu_panel_product *product)
{
    int64_t strips = cpu_divide_up(product->row_count, CPU_STRIP_ROWS);
    int64_t most = cpu_divide_up(product->depth, cpu_divide_up(product->depth, PIECE_DEPTH));
    piece part = {.product = product, .weights = product->panels};
    for (int64_t column = 0; column < product->columns; column += PANEL_WIDTH) {
        part.columns = cpu_min(PANEL_WIDTH, product->columns - column);
        int64_t width = cpu_round_up(part.columns, LANES);
        cpu_target target = cpu_target_from(&product->target, 0, column);
        cpu_target plain = cpu_plain_target(target.out, target.stride);
        part.ahead_step = (uintptr_t)cpu_min(cpu_divide_up(width * 4, strips), CPU_CACHE_LINE);
        for (int64_t start = 0; start < product->depth; start += most) {
            part.run = product->runs + start / product->run_length;
            part.skipped = start % product->run_length;
            part.depth = cpu_min(most, product->depth - start);
            part.continues = start > 0;
            part.target = start + most < product->depth ? plain : target;
            part.ahead = (uintptr_t)(part.weights + part.depth * width);
            WITH_CONSTANT_VECTORS(part.columns, multiply_piece, &part, strips);
            part.weights += part.depth * width;
        }
    }
}

typedef enum sweep_kind { WEIGH, ADD_UP, KEEP_LARGEST } sweep_kind;

INLINE void take_term(const cpu_sweep *sweep, const float *x, const float *weights, int64_t columns,
                      strip totals, sweep_kind kind, int rows, int vectors)
{
    UNROLL
    for (int64_t v = 0; v < vectors; v++) {
        floats weight = kind == WEIGH ? load(weights + v * LANES) : splat(1);
        UNROLL
        for (int r = 0; r < rows; r++) {
            floats value =
                load_some(x + r * sweep->window_step + v * LANES, lanes_of(columns, v, vectors), 0);
            floats total = totals[r][v];
            totals[r][v] = kind == KEEP_LARGEST
                               ? choose(value == value, larger(value, total), value)
                               : total + value * weight;
        }
    }
}

INLINE void sweep_strip(const cpu_sweep *sweep, int64_t row, int64_t column, sweep_kind kind,
                        int rows, int vectors)
{
    const int64_t *counts = sweep->counts;
    const int64_t *steps = sweep->steps;
    int64_t columns = cpu_min(PANEL_WIDTH, sweep->columns - column);
    int64_t width = (int64_t)vectors * LANES;
    strip totals;
    clear_strip(totals, kind == KEEP_LARGEST ? -INFINITY : 0, rows, vectors);
    for (int64_t d = 0; d < counts[0]; d++) {
        for (int64_t h = 0; h < counts[1]; h++) {
            const float *x =
                sweep->x + row * sweep->window_step + column + d * steps[0] + h * steps[1];
            int64_t term = sweep->first_term + d * sweep->term_steps[0] + h * sweep->term_steps[1];
            const float *weights =
                kind == WEIGH ? sweep->panels + column * sweep->depth + term * width : NULL;
            for (int64_t w = 0; w < counts[2]; w++) {
                take_term(sweep, x + w * steps[2], kind == WEIGH ? weights + w * width : NULL,
                          columns, totals, kind, rows, vectors);
            }
        }
    }
    if (kind == ADD_UP && sweep->pooling == GANTRY_POOL_AVERAGE) {
        float share = 1 / (float)(counts[0] * counts[1] * counts[2]);
        UNROLL
        for (int i = 0; i < rows * vectors; i++) {
            totals[i / vectors][i % vectors] *= share;
        }
    }
    finish_strip(cpu_target_from(&sweep->target, 0, column), row, columns, false, totals, rows,
                 vectors);
}

INLINE void sweep_as(const cpu_sweep *sweep, sweep_kind kind)
{
    for (int64_t row = 0; row < sweep->windows;) {
        bool is_full = sweep->windows - row >= SWEEP_ROWS;
        for (int64_t column = 0; column < sweep->columns; column += PANEL_WIDTH) {
            int64_t columns = sweep->columns - column;
            if (is_full) {
                WITH_CONSTANT_VECTORS(columns, sweep_strip, sweep, row, column, kind, SWEEP_ROWS);
            } else {
                WITH_CONSTANT_VECTORS(columns, sweep_strip, sweep, row, column, kind, 1);
            }
        }
        row += is_full ? SWEEP_ROWS : 1;
    }
}

static void sweep_windows(const cpu_sweep *sweep)
{
    if (sweep->panels) {
        sweep_as(sweep, WEIGH);
    } else if (sweep->pooling == GANTRY_POOL_MAX) {
        sweep_as(sweep, KEEP_LARGEST);
    } else {
        sweep_as(sweep, ADD_UP);
    }
}

void PER_ISA(cpu_add_panel_products)(cpu_kernels *kernels)
{
    kernels->lanes = LANES;
    kernels->panel_columns = PANEL_WIDTH;
    kernels->multiply_panels = multiply_panels;
    kernels->sweep = sweep_windows;
}
