/* Shares a product of several rows out among the blocks and warps of product.glsl. */
#include "device.h"

#include "plugins/common/stages.h"

enum { FEWEST_ROWS = 4, FEWEST_PIECE_UNITS = 8, MOST_PIECES = 16, STAGED_ROW_BYTES = 80 };

/* Sides are counted in matrices. */
enum { BLOCK_SIDE = 8, WARP_SIDE = 4, WARPS = 4 };

typedef struct block {
    int64_t rows;
    int64_t columns;
    int64_t row_warps;
    int64_t column_warps;
} block;

/* With few rows, the warps are narrower. */
static block choose_block(const gpu_target *target, int64_t rows)
{
    int64_t side = target->generation;
    block self = {.rows = power_of_two(greatest(rows, side), BLOCK_SIDE * side),
                  .columns = BLOCK_SIDE * side};
    self.row_warps = self.rows > WARP_SIDE * side ? BLOCK_SIDE / WARP_SIDE : 1;
    self.column_warps = WARPS / self.row_warps;
    return self;
}

static void define_block(gpu_writer *writer, const block *shape)
{
    gpu_define(writer, "BLOCK_ROWS", shape->rows);
    gpu_define(writer, "BLOCK_COLUMNS", shape->columns);
    gpu_define(writer, "COLUMN_WARPS", shape->column_warps);
    gpu_include(writer, source_matrices);
}

bool vulkan_lower_product(gpu_list *list, const gpu_product *product)
{
    const gpu_target *target = list->target;
    gpu_stages stages;
    block shape = choose_block(target, product->rows);
    if (!gpu_describe_stages(list, product, &stages) || stages.dtype != GANTRY_F16 ||
        product->rows < FEWEST_ROWS ||
        (shape.rows + shape.columns) * STAGED_ROW_BYTES > target->shared_bytes) {
        return false;
    }
    gpu_writer writer;
    gpu_begin_narrowing(&writer, &stages, round_up(product->rows, shape.rows));
    define_block(&writer, &shape);
    gpu_finish_narrowing(&writer, &stages);

    /* The columns are cut into pieces until there are blocks enough for the device. */
    int64_t first_jobs[GANTRY_GROUP_MAX_ANCHORS] = {0};
    int64_t blocks = gpu_count_jobs(&stages, shape.columns / GANTRY_TILE_ROWS, first_jobs) *
                     (stages.padded_rows / shape.rows);
    int64_t wanted = (int64_t)target->units * (shape.row_warps > 1 ? 2 : 4) / greatest(blocks, 1);
    int64_t piece_units = divide_up(stages.units, greatest(least(wanted, MOST_PIECES), 1));
    piece_units = greatest(piece_units, FEWEST_PIECE_UNITS);
    gpu_allocate_sums(&stages, divide_up(stages.units, piece_units));

    gpu_begin(&writer, list, "product");
    gpu_define(&writer, "COLUMNS", product->columns);
    gpu_define_weights(&writer, stages.anchor_count, product->weights);
    gpu_define_jobs(&writer, &stages, first_jobs);
    gpu_define(&writer, "PIECE_UNITS", piece_units);
    define_block(&writer, &shape);
    gpu_include(&writer, source_product);
    gpu_finish(&writer, (int)(shape.row_warps * shape.column_warps) * target->shuffle_width, blocks,
               stages.pieces);
    gpu_run_epilogue(&stages);
    return true;
}
