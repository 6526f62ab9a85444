/* Products of bf16 activations and packed weights on AMX tiles. The weights are decoded into a
 * panel of bf16, so that no scale interrupts the sums. */
#include "plugins/cpu/kernels/planes.h"

enum {
    VECTORS = 2,
    WIDTH = VECTORS * LANES,
    PANEL_UNITS = 16 /* fills most of the first-level cache */
};

/* Two tiles of weights: each lane has a row's values for a pair of columns. */
typedef struct unit_tiles {
    words pairs[VECTORS][GANTRY_UNIT_COLUMNS / 2];
} unit_tiles;

_Static_assert(PANEL_UNITS * sizeof(unit_tiles) <= CPU_PANEL_BYTES, "the panel must fit");

/* The part of a product that one panel covers. */
typedef struct slab {
    const cpu_product *product;
    gantry_tile planes;
    int64_t column;
    int64_t start; /* in units */
    int64_t end;
} slab;

INLINE words round_pair(floats low, floats high)
{
    return ((words)low + 0x8000) >> 16 | (((words)high + 0x8000) & 0xffff0000U);
}

INLINE void decode_unit(const gantry_layout *layout, const slab *part, packed_rows rows,
                        int64_t unit, words *pairs)
{
    UNROLL
    for (int quad = 0; quad < UNIT_QUADS; quad++) {
        int64_t group =
            unit * (GANTRY_UNIT_COLUMNS / layout->group_columns) + quad * 4 / layout->group_columns;
        floats scale = read_factor(layout, &part->planes, rows, group, false);
        floats base = layout->has_minimums ? read_factor(layout, &part->planes, rows, group, true)
                                           : scale * (float)layout->zero;
        words quants = read_quad(layout, &part->planes, rows, unit, quad);
        floats values[4];
        UNROLL
        for (int i = 0; i < 4; i++) {
            values[i] = to_floats((integers)(quants >> 8 * i & 255)) * scale - base;
        }
        pairs[(ptrdiff_t)2 * quad] = round_pair(values[0], values[1]);
        pairs[(ptrdiff_t)2 * quad + 1] = round_pair(values[2], values[3]);
    }
}

/* The same units of the next columns, which are too far away for the processor to foresee. */
INLINE void fetch_next(const gantry_layout *layout, const slab *part, packed_rows rows,
                       int64_t unit)
{
    uintptr_t next = (uintptr_t)rows.tile + VECTORS * part->planes.bytes;
    size_t column = (size_t)unit * GANTRY_UNIT_COLUMNS;
    for (int line = 0; line < layout->low_bits; line++) {
        prefetch(next + (size_t)(unit * layout->low_bits + line) * GANTRY_VECTOR_BYTES);
    }
    for (int line = 0; line < layout->high_bits; line++) {
        prefetch(next + part->planes.high +
                 (size_t)(unit * layout->high_bits + line) * GANTRY_VECTOR_BYTES);
    }
    size_t group = column / (size_t)layout->group_columns * GANTRY_TILE_ROWS;
    size_t block = column / (size_t)layout->block_columns * GANTRY_TILE_ROWS * sizeof(uint16_t);
    prefetch(next + part->planes.block_scales + block);
    if (layout->block_columns > layout->group_columns) {
        prefetch(next + part->planes.group_scales + group);
    }
    if (layout->has_minimums) {
        prefetch(next + part->planes.group_minimums + group);
        prefetch(next + part->planes.block_minimums + block);
    }
}

INLINE void fill_panel(const gantry_layout *layout, const slab *part)
{
    const cpu_product *product = part->product;
    unit_tiles *panel = product->panel;
    for (int64_t v = 0; v < VECTORS; v++) {
        /* A vector past the end of the matrix repeats the first. */
        int64_t column =
            part->column + (part->column + v * LANES < product->columns ? v * LANES : 0);
        packed_rows rows = find_rows(product->right.data, &part->planes, product->first + column);
        for (int64_t unit = part->start; unit < part->end; unit++) {
            words pairs[GANTRY_UNIT_COLUMNS / 2];
            fetch_next(layout, part, rows, unit);
            decode_unit(layout, part, rows, unit, pairs);
            UNROLL
            for (int i = 0; i < GANTRY_UNIT_COLUMNS / 2; i++) {
                panel[unit - part->start].pairs[v][i] = pairs[i];
            }
        }
    }
}

/* Tiles 0 to 3 hold sums, 4 and 5 activations, 6 and 7 weights. */
INLINE void multiply_rows(const slab *part, int64_t row, bool two_tiles)
{
    const cpu_product *product = part->product;
    const unit_tiles *weights = product->panel;
    int64_t left_stride = product->left_stride * (int64_t)sizeof(uint16_t);
    int64_t out_stride = product->out_stride * (int64_t)sizeof(float);
    float *upper = (float *)product->out + row * product->out_stride + part->column;
    float *lower = upper + CPU_TILE_ROWS * product->out_stride;
    _tile_loadd(0, upper, out_stride);
    _tile_loadd(1, upper + LANES, out_stride);
    if (two_tiles) {
        _tile_loadd(2, lower, out_stride);
        _tile_loadd(3, lower + LANES, out_stride);
    }
    for (int64_t unit = part->start; unit < part->end; unit++, weights++) {
        const uint16_t *left = (const uint16_t *)product->left + row * product->left_stride +
                               unit * GANTRY_UNIT_COLUMNS;
        /* Activations pass through without displacing the panel. */
        _tile_stream_loadd(4, left, left_stride);
        _tile_loadd(6, weights->pairs[0], sizeof(words));
        _tile_dpbf16ps(0, 4, 6);
        _tile_loadd(7, weights->pairs[1], sizeof(words));
        _tile_dpbf16ps(1, 4, 7);
        if (two_tiles) {
            _tile_stream_loadd(5, left + CPU_TILE_ROWS * product->left_stride, left_stride);
            _tile_dpbf16ps(2, 5, 6);
            _tile_dpbf16ps(3, 5, 7);
        }
    }
    _tile_stored(0, upper, out_stride);
    _tile_stored(1, upper + LANES, out_stride);
    if (two_tiles) {
        _tile_stored(2, lower, out_stride);
        _tile_stored(3, lower + LANES, out_stride);
    }
}

/* GCC does not know that the tile instructions use memory. */
INLINE void expose_memory(const void *memory)
{
    __asm__ volatile("" : : "r"(memory) : "memory");
}

static void multiply_panel(const slab *part)
{
    int64_t rows = part->product->rows;
    expose_memory(part);
    for (int64_t row = 0; row < rows; row += (int64_t)2 * CPU_TILE_ROWS) {
        if (rows - row > CPU_TILE_ROWS) {
            multiply_rows(part, row, true);
        } else {
            multiply_rows(part, row, false);
        }
    }
    expose_memory(part);
}

static void configure_tiles(void)
{
    struct {
        uint8_t palette[16];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } configuration = {.palette = {1}};
    for (int tile = 0; tile < 8; tile++) {
        configuration.row_bytes[tile] = sizeof(words);
        configuration.rows[tile] = CPU_TILE_ROWS;
    }
    expose_memory(&configuration);
    _tile_loadconfig(&configuration);
}

/* The depth is the outer loop, so that a slab of activations stays in the second-level cache. */
INLINE void multiply_tiles(const gantry_layout *layout, const cpu_product *product)
{
    int64_t units = product->depth / GANTRY_UNIT_COLUMNS;
    slab part = {.product = product, .planes = gantry_layout_tile(layout, product->depth)};
    memset(product->out, 0,
           (size_t)(cpu_round_up(product->rows, CPU_TILE_ROWS) * product->out_stride) *
               sizeof(float));
    configure_tiles();
    for (; part.start < units; part.start = part.end) {
        part.end = cpu_min(units, part.start + PANEL_UNITS);
        for (part.column = 0; part.column < product->columns; part.column += WIDTH) {
            fill_panel(layout, &part);
            multiply_panel(&part);
        }
    }
    _tile_release();
}

#define MULTIPLY_IN_LAYOUT multiply_tiles
GANTRY_BLOCK_FORMATS(DEFINE_PRODUCT)

static cpu_product_kernel *find_multiply_tiles(const gantry_layout *layout)
{
    GANTRY_BLOCK_FORMATS(RETURN_IF_SAME)
    return NULL;
}

void cpu_add_kernels_amx(cpu_kernels *kernels)
{
    cpu_add_kernels_avx512(kernels);
    kernels->find_multiply_tiles = find_multiply_tiles;
}
