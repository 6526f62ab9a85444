/* Products in f32. A few rows take dot products with the right operand where it lies; more rows
 * share a panel of it that is converted to f32, with one output column in each lane. */
#include "plugins/cpu/kernels/planes.h"

enum {
    DOT_COLUMNS = 4,
    DOT_ROWS = REGISTERS == 32 ? 4 : 3,
    DOT_SUMS = 4 * DOT_COLUMNS, /* a multiple of LANES */
    FEW_ROWS = 20,
    /* How often a strip looks ahead, and how far dot products do. */
    LOOKAHEAD_DEPTH = 16,
    LOOKAHEAD_BYTES = 16384,
    STREAM_BYTES = 1024
};

/* The part of a product that one panel covers. */
typedef struct block {
    const cpu_product *product;
    int64_t column;
    int64_t columns;
    int64_t lanes; /* that are multiplied: half of the panel's width, or all of it */
    int64_t start;
    int64_t depth;
    bool streams;
    cpu_lookahead next;
    int64_t fetching_rows; /* the strips after this many rows have nothing left to fetch */
} block;

/* Up to LANES elements, `stride` apart, followed by zeros. */
INLINE floats gather(const char *from, int64_t stride, int64_t count, gantry_dtype dtype)
{
    if (stride == 1 && count >= LANES) {
        return load_as_floats(from, dtype);
    }
    int64_t size = cpu_dtype_size(dtype);
    char elements[sizeof(floats)] = {0};
    for (int64_t i = 0; i < cpu_min(count, LANES); i++) {
        memcpy(elements + i * size, from + i * stride * size, (size_t)size);
    }
    return load_as_floats(elements, dtype);
}

INLINE void fill_panel_dense(const block *part, gantry_dtype dtype)
{
    cpu_view right = part->product->right;
    right.dtype = dtype;
    right.data = cpu_view_at(&right, part->product->first + part->column, part->start);
    float *panel = part->product->panel;
    int64_t whole = right.column_stride == 1 ? part->depth / LANES * LANES : 0;
    for (int64_t column = 0; column < part->lanes; column += LANES) {
        int64_t last = part->columns - 1;
        for (int64_t k = 0; k < whole; k += LANES) {
            floats vectors[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++) {
                vectors[i] =
                    load_as_floats(cpu_view_at(&right, cpu_min(column + i, last), k), dtype);
            }
            transpose(vectors);
            UNROLL
            for (int i = 0; i < LANES; i++) {
                store(panel + (k + i) * PANEL_WIDTH + column, vectors[i]);
            }
        }
    }
    for (int64_t k = whole; k < part->depth; k++) {
        for (int64_t column = 0; column < part->lanes; column += LANES) {
            store(panel + k * PANEL_WIDTH + column,
                  gather(cpu_view_at(&right, column, k), right.row_stride, part->columns - column,
                         dtype));
        }
    }
}

static void fill_panel_packed(const block *part)
{
    const cpu_product *product = part->product;
    const gantry_layout layout = *product->layout;
    gantry_tile planes = gantry_layout_tile(&layout, product->depth);
    for (int64_t column = 0; column < part->lanes; column += LANES) {
        int64_t first = product->first + part->column + (column < part->columns ? column : 0);
        packed_rows rows = find_rows(product->right.data, &planes, first);
        float *out = (float *)product->panel + column;
        for (int64_t k = part->start; k < part->start + part->depth; k += layout.group_columns) {
            int64_t group = k / layout.group_columns;
            floats scale = read_factor(&layout, &planes, rows, group, false);
            floats minimum =
                layout.has_minimums ? read_factor(&layout, &planes, rows, group, true) : splat(0);
            for (int64_t quad = k / 4; quad < (k + layout.group_columns) / 4; quad++) {
                words quants =
                    read_quad(&layout, &planes, rows, quad / UNIT_QUADS, (int)(quad % UNIT_QUADS));
                UNROLL
                for (int shift = 0; shift < 32; shift += 8, out += PANEL_WIDTH) {
                    integers quant = (integers)(quants >> shift & 255) - layout.zero;
                    store(out, to_floats(quant) * scale - minimum);
                }
            }
        }
    }
}

/* The rows of `right` run along the depth. */
INLINE void multiply_strip(block *part, int64_t row, cpu_view right, int vectors, int rows)
{
    const cpu_product *product = part->product;
    const float *left = (const float *)product->left + row * product->left_stride + part->start;
    cpu_lookahead next = part->next;
    floats totals[CPU_STRIP_ROWS][PANEL_VECTORS];
    UNROLL
    for (int r = 0; r < rows; r++) {
        clear(totals[r], vectors);
    }
    for (int64_t k = 0; k < part->depth; k++) {
        if (k % LOOKAHEAD_DEPTH == 0) {
            look_ahead(&next);
        }
        floats weights[PANEL_VECTORS];
        UNROLL
        for (int64_t v = 0; v < vectors; v++) {
            weights[v] = load_as_floats(cpu_view_at(&right, k, v * LANES), right.dtype);
        }
        /* Row by row, so that only one element of the left takes a register at a time. */
        UNROLL
        for (int r = 0; r < rows; r++) {
            UNROLL
            for (int64_t v = 0; v < vectors; v++) {
                totals[r][v] += weights[v] * left[r * product->left_stride + k];
            }
        }
    }
    part->next = next;
    /* Adding the earlier panels' sum last keeps long sums accurate. */
    bool accumulate = product->accumulate || part->start > 0;
    int64_t stride = product->out_stride;
    float *out = (float *)product->out + row * stride + part->column;
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int64_t v = 0; v < vectors; v++) {
            float *to = out + r * stride + v * LANES;
            store(to, accumulate ? load(to) + totals[r][v] : totals[r][v]);
        }
    }
}

/* At what the next panel will be filled from. */
static cpu_lookahead aim_at_next_panel(const block *part)
{
    const cpu_product *product = part->product;
    const cpu_view *right = &product->right;
    bool deeper = part->start + part->depth < product->depth;
    int64_t column = product->first + part->column + (deeper ? 0 : PANEL_WIDTH);
    int64_t start = deeper ? part->start + part->depth : 0;
    bool along_depth = right->column_stride == 1;
    if (product->layout || part->depth == 0 || !(along_depth || right->row_stride == 1)) {
        return (cpu_lookahead){0};
    }
    int64_t size = cpu_dtype_size(right->dtype);
    int64_t depth = cpu_min(CPU_PANEL_DEPTH, product->depth - start);
    return (cpu_lookahead){
        .row = (uintptr_t)right->data +
               (uintptr_t)((column * right->row_stride + start * right->column_stride) * size),
        .row_bytes = (along_depth ? depth : PANEL_WIDTH) * size,
        .row_stride = (along_depth ? right->row_stride : right->column_stride) * size};
}

static void multiply_panel(block *part)
{
    int64_t rows = part->product->rows;
    cpu_view panel = {part->product->panel, GANTRY_F32, PANEL_WIDTH, 1};
    for (int64_t row = 0; row < rows; row += CPU_STRIP_ROWS) {
        part->next.lines = row < part->fetching_rows ? part->next.lines : 0;
        if (part->lanes == PANEL_WIDTH) {
            WITH_CONSTANT_ROWS(rows - row, multiply_strip, part, row, panel, PANEL_VECTORS);
        } else {
            WITH_CONSTANT_ROWS(rows - row, multiply_strip, part, row, panel, PANEL_VECTORS / 2);
        }
    }
}

INLINE void multiply_block(block *part, gantry_dtype dtype)
{
    const cpu_product *product = part->product;
    if (product->next.row_bytes == 0 && !part->streams) {
        part->next = aim_at_next_panel(part);
    }
    int64_t bytes = cpu_dtype_size(dtype) * PANEL_WIDTH * LOOKAHEAD_DEPTH;
    int64_t strips = cpu_divide_up(product->rows, CPU_STRIP_ROWS);
    part->fetching_rows = bytes / CPU_CACHE_LINE * CPU_STRIP_ROWS;
    part->next.lines =
        part->next.row_bytes == 0 ? 0 : cpu_divide_up(bytes, strips * CPU_CACHE_LINE);
    if (product->layout) {
        fill_panel_packed(part);
        multiply_panel(part);
    } else if (strips == 1 && product->right.row_stride == 1 && part->columns == PANEL_WIDTH) {
        /* It is laid out as a panel already, and will be read only once. */
        cpu_view right = {cpu_view_at(&product->right, product->first + part->column, part->start),
                          dtype, product->right.column_stride, 1};
        WITH_CONSTANT_ROWS(product->rows, multiply_strip, part, 0, right, PANEL_VECTORS);
    } else {
        fill_panel_dense(part, dtype);
        multiply_panel(part);
    }
}

INLINE void add_dots(floats sums[DOT_SUMS], const float *left, int64_t left_stride,
                     const char *const right[DOT_COLUMNS], int64_t k, int64_t count,
                     gantry_dtype dtype, int rows)
{
    UNROLL
    for (int column = 0; column < DOT_COLUMNS; column++) {
        floats weights = gather(right[column] + k * cpu_dtype_size(dtype), 1, count, dtype);
        UNROLL
        for (int r = 0; r < rows; r++) {
            sums[r * DOT_COLUMNS + column] +=
                weights * load_some(left + r * left_stride + k, count, 0);
        }
    }
}

/* Of DOT_COLUMNS columns, `spacing` apart. Without a lookahead, each fetches its own stream. */
INLINE void take_dots(const cpu_product *product, int64_t row, int64_t column, int64_t spacing,
                      cpu_lookahead *next, gantry_dtype dtype, int rows)
{
    if (rows > DOT_ROWS) {
        return;
    }
    const float *left = (const float *)product->left + row * product->left_stride;
    const char *right[DOT_COLUMNS];
    UNROLL
    for (int i = 0; i < DOT_COLUMNS; i++) {
        int64_t index = product->first + cpu_min(column + i * spacing, product->columns - 1);
        right[i] = (const char *)product->right.data +
                   index * product->right.row_stride * cpu_dtype_size(dtype);
    }

    floats sums[DOT_SUMS];
    clear(sums, DOT_SUMS);
    int64_t k = 0;
    for (; k + LANES <= product->depth; k += LANES) {
        if (next) {
            look_ahead(next);
        } else if (k * cpu_dtype_size(dtype) % CPU_CACHE_LINE == 0) {
            UNROLL
            for (int i = 0; i < DOT_COLUMNS; i++) {
                prefetch((uintptr_t)right[i] + (size_t)(k * cpu_dtype_size(dtype)) + STREAM_BYTES);
            }
        }
        add_dots(sums, left, product->left_stride, right, k, LANES, dtype, rows);
    }
    if (k < product->depth) {
        add_dots(sums, left, product->left_stride, right, k, product->depth - k, dtype, rows);
    }
    float totals[DOT_SUMS];
    UNROLL
    for (int i = 0; i < rows * DOT_COLUMNS; i += LANES) {
        store(totals + i, combine_each(sums + i, add));
    }
    UNROLL
    for (int i = 0; i < rows * DOT_COLUMNS; i++) {
        ((float *)product->out)[(row + i / DOT_COLUMNS) * product->out_stride + column +
                                i % DOT_COLUMNS * spacing] = totals[i];
    }
}

INLINE void multiply_by_dots(const cpu_product *product, gantry_dtype dtype)
{
    if (product->fetching == CPU_FETCH_STREAMS && product->rows <= DOT_ROWS &&
        product->next.row_bytes == 0) {
        int64_t spacing = cpu_divide_up(product->columns, DOT_COLUMNS);
        for (int64_t column = 0; column < spacing; column++) {
            WITH_CONSTANT_ROWS(product->rows, take_dots, product, 0, column, spacing, NULL, dtype);
        }
        return;
    }
    int64_t size = cpu_dtype_size(dtype);
    int64_t passes = cpu_divide_up(product->rows, DOT_ROWS);
    int64_t rows = cpu_divide_up(product->rows, passes);
    cpu_lookahead next = product->next;
    next.lines = cpu_divide_up(size * DOT_COLUMNS * LANES, passes * CPU_CACHE_LINE);
    int64_t row_bytes = product->depth * size;
    int64_t distance = cpu_max(DOT_COLUMNS, LOOKAHEAD_BYTES / (row_bytes + 1));
    for (int64_t column = 0; column < product->columns; column += DOT_COLUMNS) {
        if (product->next.row_bytes == 0) {
            int64_t stride = product->right.row_stride * size;
            uintptr_t row = (uintptr_t)product->right.data +
                            (uintptr_t)((product->first + column + distance) * stride);
            next = (cpu_lookahead){row, row_bytes, stride, next.lines, 0};
        }
        for (int64_t row = 0; row < product->rows; row += rows) {
            WITH_CONSTANT_ROWS(cpu_min(product->rows - row, rows), take_dots, product, row, column,
                               1, &next, dtype);
        }
    }
}

INLINE void multiply_as(const cpu_product *product, gantry_dtype dtype)
{
    if (!product->layout && !product->accumulate && product->right.column_stride == 1 &&
        product->rows <= FEW_ROWS) {
        multiply_by_dots(product, dtype);
        return;
    }
    /* A few rows read a wide operand where it lies, a band at a time. */
    bool streams = !product->layout && product->rows <= CPU_STRIP_ROWS &&
                   product->right.row_stride == 1 && product->next.row_bytes == 0 &&
                   product->columns > (int64_t)2 * CPU_PANEL_COLUMNS;
    block part = {.product = product, .next = product->next, .streams = streams};
    int64_t band = 0;
    do {
        int64_t end = streams ? cpu_min(product->depth, band + CPU_SHALLOW_DEPTH) : product->depth;
        for (part.column = 0; part.column < product->columns; part.column += PANEL_WIDTH) {
            part.columns = cpu_min(PANEL_WIDTH, product->columns - part.column);
            part.lanes = cpu_round_up(part.columns, PANEL_WIDTH / 2);
            part.start = band;
            do {
                part.depth = cpu_min(CPU_PANEL_DEPTH, end - part.start);
                multiply_block(&part, dtype);
                part.start += CPU_PANEL_DEPTH;
            } while (part.start < end);
        }
        band = end;
    } while (band < product->depth);
}

static void multiply_floats(const cpu_product *product)
{
    if (product->right.dtype == GANTRY_F16) {
        multiply_as(product, GANTRY_F16);
    } else if (product->right.dtype == GANTRY_BF16) {
        multiply_as(product, GANTRY_BF16);
    } else {
        multiply_as(product, GANTRY_F32);
    }
}

void PER_ISA(cpu_add_float_products)(cpu_kernels *kernels)
{
    kernels->multiply_floats = multiply_floats;
}
