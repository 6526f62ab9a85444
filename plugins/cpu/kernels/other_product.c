/* Products in f64 and in integers, through a panel of the right operand with one output column in
 * each lane. Integers wrap around, so their signs do not matter. */
#include "plugins/cpu/kernels/vector.h"

enum { VECTORS = 2, PANEL_ROW_BYTES = VECTORS * sizeof(floats), DOT_ROWS = 3, DOT_DEPTH = 1024 };
_Static_assert(PANEL_ROW_BYTES / sizeof(int32_t) <= CPU_COLUMN_STEP, "no more may be written");
_Static_assert(2 * PANEL_ROW_BYTES * CPU_PANEL_DEPTH <= CPU_PANEL_BYTES, "two panels must fit");

/* The part of a product that one panel covers. */
typedef struct block {
    const cpu_product *product;
    int64_t column;
    int64_t start;
    int64_t depth;
    cpu_view panel; /* its rows run along the depth */
} block;

/* The right operand itself serves, if it has the form and will be read only once. */
static void fill_panel(block *part, gantry_dtype dtype)
{
    const cpu_product *product = part->product;
    int64_t width = PANEL_ROW_BYTES / cpu_dtype_size(dtype);
    int64_t columns = cpu_min(width, product->columns - part->column);
    cpu_view right = cpu_view_from(&product->right, product->first + part->column, part->start);
    part->panel = right = cpu_view_transposed(&right);
    if (right.dtype == dtype && right.column_stride == 1 && columns == width &&
        product->rows <= CPU_STRIP_ROWS) {
        return;
    }
    part->panel = (cpu_view){product->panel, dtype, width, 1};
    char *spare = (char *)product->panel + CPU_PANEL_BYTES / 2;
    cpu_view copy = {right.dtype == dtype ? product->panel : spare, right.dtype, width, 1};
    if (columns < width) {
        memset(copy.data, 0, (size_t)(part->depth * PANEL_ROW_BYTES));
    }
    product->kernels->move(&copy, &right, part->depth, columns);
    if (right.dtype != dtype) {
        product->kernels->convert[right.dtype][dtype](product->panel, (const void *[]){spare},
                                                      part->depth * width);
    }
}

/* For a right operand that runs along the depth, and too few rows to pay for turning it. */
static void multiply_by_dots(const cpu_product *product, gantry_dtype dtype)
{
    cpu_view left = {(void *)product->left, dtype, product->left_stride, 1};
    cpu_view out = {product->out, dtype, product->out_stride, 1};
    for (int64_t column = 0; column < product->columns; column++) {
        for (int64_t start = 0; start < product->depth; start += DOT_DEPTH) {
            int64_t count = cpu_min(DOT_DEPTH, product->depth - start);
            const void *right = cpu_view_at(&product->right, product->first + column, start);
            for (int64_t row = 0; row < product->rows; row++) {
                product->kernels->map[dtype][GANTRY_OP_MULTIPLY](
                    product->panel, (const void *[]){cpu_view_at(&left, row, start), right}, count);
                product->kernels->fold[dtype][GANTRY_REDUCE_SUM](cpu_view_at(&out, row, column),
                                                                 product->panel, count);
            }
        }
    }
}

static void multiply_blocks(const cpu_product *product, gantry_dtype dtype,
                            void (*multiply_strip)(const block *part, int64_t row))
{
    int64_t size = cpu_dtype_size(dtype);
    bool streams = product->rows <= CPU_STRIP_ROWS && product->right.row_stride == 1;
    memset(product->out, 0, (size_t)(product->rows * product->out_stride * size));
    if (product->rows <= DOT_ROWS && product->right.column_stride == 1 &&
        product->right.dtype == dtype && product->depth >= CPU_PANEL_COLUMNS) {
        multiply_by_dots(product, dtype);
        return;
    }
    for (block part = {.product = product}; part.start < product->depth; part.start += part.depth) {
        part.depth =
            cpu_min(streams ? CPU_SHALLOW_DEPTH : CPU_PANEL_DEPTH, product->depth - part.start);
        for (part.column = 0; part.column < product->columns;
             part.column += PANEL_ROW_BYTES / size) {
            fill_panel(&part, dtype);
            for (int64_t row = 0; row < product->rows; row += CPU_STRIP_ROWS) {
                multiply_strip(&part, row);
            }
        }
    }
}

#define EACH_TOTAL                                                                                 \
    UNROLL for (int64_t r = 0; r < rows; r++) UNROLL for (int64_t v = 0; v < VECTORS; v++)

#define DEFINE_PRODUCT(dtype, type)                                                                \
    typedef type lanes_##dtype __attribute__((vector_size(sizeof(floats))));                       \
    INLINE void multiply_rows_##dtype(const block *part, int64_t row, int rows)                    \
    {                                                                                              \
        const cpu_product *product = part->product;                                                \
        const type *left = (const type *)product->left + row * product->left_stride + part->start; \
        const type *right = part->panel.data;                                                      \
        lanes_##dtype totals[CPU_STRIP_ROWS][VECTORS];                                             \
        EACH_TOTAL                                                                                 \
        {                                                                                          \
            totals[r][v] = (lanes_##dtype){0};                                                     \
        }                                                                                          \
        for (int64_t k = 0; k < part->depth; k++, right += part->panel.row_stride) {               \
            EACH_TOTAL                                                                             \
            {                                                                                      \
                lanes_##dtype weights;                                                             \
                memcpy(&weights, right + v * LANES_OF(type), sizeof weights);                      \
                totals[r][v] += weights * left[r * product->left_stride + k];                      \
            }                                                                                      \
        }                                                                                          \
        EACH_TOTAL                                                                                 \
        {                                                                                          \
            void *out = (type *)product->out + (row + r) * product->out_stride + part->column +    \
                        v * LANES_OF(type);                                                        \
            lanes_##dtype sums;                                                                    \
            memcpy(&sums, out, sizeof sums);                                                       \
            sums += totals[r][v];                                                                  \
            memcpy(out, &sums, sizeof sums);                                                       \
        }                                                                                          \
    }                                                                                              \
    static void multiply_strip_##dtype(const block *part, int64_t row)                             \
    {                                                                                              \
        WITH_CONSTANT_ROWS(part->product->rows - row, multiply_rows_##dtype, part, row);           \
    }                                                                                              \
    static void multiply_##dtype(const cpu_product *product)                                       \
    {                                                                                              \
        multiply_blocks(product, GANTRY_##dtype, multiply_strip_##dtype);                          \
    }

DEFINE_PRODUCT(F64, double)
DEFINE_PRODUCT(I32, uint32_t)
DEFINE_PRODUCT(I64, uint64_t)

void PER_ISA(cpu_add_other_products)(cpu_kernels *kernels)
{
    kernels->multiply_others[GANTRY_F64] = multiply_F64;
    kernels->multiply_others[GANTRY_I32] = multiply_I32;
    kernels->multiply_others[GANTRY_I64] = multiply_I64;
}
