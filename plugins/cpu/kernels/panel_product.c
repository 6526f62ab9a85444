/* Products with weights in panels, and windows that keep their channels apart. */
#include "plugins/cpu/kernels/finish.h"

enum {
    /* So many terms of a panel, and of a block of rows, stay in the second cache. */
    PIECE_DEPTH = 768,
    LINE_FLOATS = CPU_CACHE_LINE / sizeof(float),
    SWEEP_ROWS = 4,
    SWEEP_AHEAD = 2 * SWEEP_ROWS,
    SWEEP_STRIDE = 2 /* the pixels of a larger one are fetched only in part */
};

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

/* Of the strip's `height`, only `rows` are stored. */
INLINE void finish_strip(cpu_target target, int64_t columns, bool continues, strip totals,
                         int64_t rows, int height, int vectors)
{
    floats biases[PANEL_VECTORS];
    UNROLL
    for (int64_t v = 0; v < vectors; v++) {
        biases[v] = load_bias(&target, v * LANES, v + 1 < vectors ? LANES : columns - v * LANES);
    }
    UNROLL
    for (int64_t r = 0; r < height; r++) {
        UNROLL
        for (int64_t v = 0; v < vectors; v++) {
            if (r >= rows) {
                return;
            }
            int64_t count = v + 1 < vectors ? LANES : columns - v * LANES;
            floats sum = totals[r][v];
            if (continues) {
                sum += load_some(target.out + r * target.stride + v * LANES, count, 0);
            }
            finish(&target, r, v * LANES, count, sum + biases[v]);
        }
    }
}

/* The rows of a target are too short for the processor to fetch them ahead by itself. */
INLINE void fetch_target(const cpu_target *target, int64_t row, int64_t rows, int vectors)
{
    for (int64_t r = row; r < row + rows; r++) {
        UNROLL
        for (int64_t column = 0; column < (int64_t)vectors * LANES; column += LINE_FLOATS) {
            __builtin_prefetch(target->out + r * target->stride + column, 1);
            if (target->addend) {
                __builtin_prefetch(target->addend + r * target->addend_stride + column);
            }
        }
    }
}

/* A strip that is higher than `rows` repeats the last. */
INLINE void multiply_strip(piece *part, int64_t row, int64_t rows, int height, int vectors)
{
    const cpu_panel_product *product = part->product;
    const float *left[CPU_STRIP_ROWS];
    UNROLL
    for (int r = 0; r < height; r++) {
        left[r] = product->rows[row + cpu_min(r, rows - 1)] + product->shift;
    }
    fetch_target(&part->target, row, rows, vectors);
    strip totals;
    clear_strip(totals, 0, height, vectors);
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
            for (int r = 0; r < height; r++) {
                UNROLL
                for (int64_t v = 0; v < vectors; v++) {
                    totals[r][v] += load(weights + v * LANES) * left[r][k];
                }
            }
        }
    }
    part->ahead = ahead;
    finish_strip(cpu_target_from(&part->target, row, 0), part->columns, part->continues, totals,
                 rows, height, vectors);
}

/* Strips are of nearly equal height, since a low one cannot keep the multipliers busy. */
static void multiply_piece(piece *part, int64_t strips)
{
    int64_t height = part->product->row_count / strips;
    int64_t higher = part->product->row_count % strips;
    for (int64_t i = 0, row = 0; i < strips; i++) {
        int64_t rows = height + (i < higher);
        if (part->columns <= LANES) {
            multiply_strip(part, row, rows, CPU_STRIP_ROWS, 1);
        } else if (PANEL_VECTORS > 2 && part->columns <= (int64_t)2 * LANES) {
            multiply_strip(part, row, rows, CPU_STRIP_ROWS, 2);
        } else if (PANEL_VECTORS > 2 && part->columns <= PANEL_WIDTH - LANES) {
            multiply_strip(part, row, rows, CPU_STRIP_ROWS, PANEL_VECTORS - 1);
        } else if (rows == CPU_STRIP_ROWS) {
            multiply_strip(part, row, CPU_STRIP_ROWS, CPU_STRIP_ROWS, PANEL_VECTORS);
        } else if (rows == CPU_STRIP_ROWS - 1) {
            multiply_strip(part, row, CPU_STRIP_ROWS - 1, CPU_STRIP_ROWS - 1, PANEL_VECTORS);
        } else {
            multiply_strip(part, row, rows, CPU_STRIP_ROWS - 2, PANEL_VECTORS);
        }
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
            multiply_piece(&part, strips);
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
                load_some(x + r * sweep->window_step + v * LANES, vectors > 1 ? LANES : columns, 0);
            floats total = totals[r][v];
            totals[r][v] = kind == KEEP_LARGEST
                               ? choose(value <= INFINITY, larger(value, total), value)
                               : total + value * weight;
        }
    }
}

INLINE void sweep_strip(const cpu_sweep *sweep, int64_t row, int64_t column, sweep_kind kind,
                        int rows, int vectors)
{
    const int64_t *counts = sweep->counts;
    const int64_t *steps = sweep->steps;
    int64_t columns = vectors > 1 ? PANEL_WIDTH : sweep->columns - column;
    int64_t panel = column - column % PANEL_WIDTH;
    int64_t width = cpu_min(PANEL_WIDTH, cpu_round_up(sweep->columns, LANES) - panel);
    strip totals;
    clear_strip(totals, kind == KEEP_LARGEST ? -INFINITY : 0, rows, vectors);
    /* Only the last line of a window is new to the cache. */
    int64_t newest =
        row * sweep->window_step + column + (counts[0] - 1) * steps[0] + (counts[1] - 1) * steps[1];
    for (int64_t at = 0; at < rows * sweep->window_step && at < steps[2] * SWEEP_STRIDE * rows;
         at += steps[2]) {
        UNROLL
        for (int64_t v = 0; v < (int64_t)vectors * LANES; v += LINE_FLOATS) {
            prefetch((uintptr_t)sweep->x +
                     (uintptr_t)((newest + at + v + SWEEP_AHEAD * sweep->window_step) * 4));
        }
    }
    for (int64_t d = 0; d < counts[0]; d++) {
        for (int64_t h = 0; h < counts[1]; h++) {
            const float *x =
                sweep->x + row * sweep->window_step + column + d * steps[0] + h * steps[1];
            int64_t term = sweep->first_term + d * sweep->term_steps[0] + h * sweep->term_steps[1];
            const float *weights = kind == WEIGH ? sweep->panels + panel * sweep->depth +
                                                       term * width + (column - panel)
                                                 : NULL;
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
    finish_strip(cpu_target_from(&sweep->target, row, column), columns, false, totals, rows, rows,
                 vectors);
}

INLINE void sweep_rows(const cpu_sweep *sweep, int64_t row, sweep_kind kind, int rows)
{
    int64_t column = 0;
    for (; column + PANEL_WIDTH <= sweep->columns; column += PANEL_WIDTH) {
        sweep_strip(sweep, row, column, kind, rows, PANEL_VECTORS);
    }
    for (; column < sweep->columns; column += LANES) {
        sweep_strip(sweep, row, column, kind, rows, 1);
    }
}

INLINE void sweep_as(const cpu_sweep *sweep, sweep_kind kind)
{
    int64_t row = 0;
    for (; kind == WEIGH && row + SWEEP_ROWS <= sweep->windows; row += SWEEP_ROWS) {
        sweep_rows(sweep, row, kind, SWEEP_ROWS);
    }
    for (; row < sweep->windows; row++) {
        sweep_rows(sweep, row, kind, 1);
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
