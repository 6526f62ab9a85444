#include "plugins/cpu/matmul.h"
#include "plugins/cpu/rows.h"

#include <string.h>

enum {
    /* Multiplications that are worth handing to another thread. */
    ITEM_WORK = 1 << 16,
    /* With this many items each, the members finish close together. */
    ITEMS_PER_THREAD = 16,
    /* What one product of wide values may keep in a panel. */
    WIDE_CHUNK = CPU_PANEL_BYTES / 2 / sizeof(uint64_t)
};

typedef struct matmul_job {
    cpu_run *run;
    const cpu_matmul *state;
    int64_t batches;
    int64_t rows;
    int64_t depth;
    int64_t rows_per_item; /* while the forms are made */
    int64_t block_rows;
    int64_t row_blocks;
    int64_t column_blocks; /* of all branches */
    int64_t blocks;
    int64_t blocks_per_item;
    struct {
        int64_t columns;
        int64_t width;
        int64_t blocks;
    } branches[GANTRY_GROUP_MAX_ANCHORS];
    cpu_rows prologue;
} matmul_job;

/* One of an operand's matrices, which are numbered along its leading axes. */
static cpu_view matrix_of(const cpu_run *run, const gantry_operand *operand, int64_t batch,
                          int64_t *outer)
{
    int row_axis = operand->rank - 2;
    char *data = gantry_operand_address(operand, run->launch);
    for (int axis = row_axis - 1; axis >= 0; axis--) {
        int64_t extent = cpu_extent(run, operand, axis);
        outer[axis] = batch % extent;
        data += outer[axis] * operand->strides[axis] * cpu_dtype_size(operand->dtype);
        batch /= extent;
    }
    return (cpu_view){data, operand->dtype, operand->strides[row_axis],
                      operand->strides[row_axis + 1]};
}

static cpu_view rows_of(const matmul_job *job, const cpu_form *form, int64_t batch, int64_t row)
{
    cpu_view all = {job->run->scratch + form->offset, form->dtype, job->depth, 1};
    return cpu_view_from(&all, batch * job->rows + row, 0);
}

static cpu_unit *strip_of(const matmul_job *job, const cpu_form *form, int64_t batch, int64_t row)
{
    return (cpu_unit *)(job->run->scratch + form->offset) +
           (batch * job->rows + row) * (job->depth / GANTRY_UNIT_COLUMNS);
}

static void make_row(const matmul_job *job, int64_t batch, int64_t row, float *scratch)
{
    const cpu_matmul *state = job->state;
    const cpu_kernels *kernels = job->run->kernels;
    cpu_view x = {NULL, GANTRY_F32, 0, 1};
    if (state->prologue) {
        x.data = (void *)cpu_compute_row(&job->prologue, row, false, scratch);
    } else {
        int64_t outer[GANTRY_MAX_RANK];
        x = matrix_of(job->run, state->left, batch, outer);
        x = cpu_view_from(&x, row, 0);
    }
    for (const cpu_form *form = state->forms; form < state->forms + state->form_count; form++) {
        if (form->layout) {
            int64_t first = row - row % CPU_STRIP_ROWS;
            kernels->quantize(strip_of(job, form, batch, first) + (row - first),
                              cpu_min(CPU_STRIP_ROWS, job->rows - first),
                              cpu_read(kernels, &x, job->depth, GANTRY_F32, scratch), job->depth,
                              form->layout);
        } else if (!form->in_place) {
            cpu_view to = rows_of(job, form, batch, row);
            cpu_write(kernels, &to, job->depth, to.dtype,
                      cpu_read(kernels, &x, job->depth, to.dtype, to.data));
        }
    }
}

static void make_rows(const void *context, int64_t item, char *scratch)
{
    const matmul_job *job = context;
    int64_t end = cpu_min(job->batches * job->rows, (item + 1) * job->rows_per_item);
    for (int64_t index = item * job->rows_per_item; index < end; index++) {
        make_row(job, index / job->rows, index % job->rows, (float *)(scratch + job->state->row));
    }
}

static void make_forms(matmul_job *job)
{
    const cpu_matmul *state = job->state;
    if (job->depth == 0 || (state->form_count == 1 && state->forms[0].in_place)) {
        return;
    }
    if (state->prologue) {
        cpu_start_rows(&job->prologue, job->run, state->prologue);
    }
    job->rows_per_item = cpu_round_up(cpu_divide_up(CPU_ITEM_ELEMENTS, job->depth), CPU_STRIP_ROWS);
    cpu_for_each(job->run, cpu_divide_up(job->batches * job->rows, job->rows_per_item), make_rows,
                 job);
}

/* For f64 and integers, from the elementwise kernels. */
static void multiply_wide(const cpu_kernels *kernels, const cpu_product *product,
                          gantry_dtype dtype)
{
    uint64_t *buffer = product->panel;
    uint64_t *terms = buffer + WIDE_CHUNK;
    memset(product->out, 0, (size_t)(product->rows * product->out_stride) * sizeof *terms);
    for (int64_t column = 0; column < product->columns; column++) {
        for (int64_t start = 0; start < product->depth; start += WIDE_CHUNK) {
            int64_t count = cpu_min(WIDE_CHUNK, product->depth - start);
            cpu_view from = cpu_view_from(&product->right, product->first + column, start);
            const void *right = cpu_read(kernels, &from, count, dtype, buffer);
            for (int64_t row = 0; row < product->rows; row++) {
                const void *left =
                    (const uint64_t *)product->left + row * product->left_stride + start;
                kernels->map[dtype][GANTRY_OP_MULTIPLY](terms, (const void *[]){left, right},
                                                        count);
                kernels->fold[dtype][GANTRY_REDUCE_SUM](
                    (uint64_t *)product->out + row * product->out_stride + column, terms, count);
            }
        }
    }
}

/* Here the tile stands for the whole block. */
static cpu_view multiply_anchor(const matmul_job *job, const cpu_anchor *anchor, int64_t batch,
                                cpu_tile *block, char *scratch)
{
    const cpu_form *form = anchor->form;
    cpu_product product = {.right = matrix_of(job->run, anchor->right, batch, block->outer),
                           .layout = anchor->right->layout,
                           .out = scratch + anchor->block,
                           .out_stride = cpu_round_up(block->columns, CPU_COLUMN_STEP),
                           .rows = block->rows,
                           .first = block->column,
                           .columns = block->columns,
                           .depth = job->depth,
                           .panel = scratch + job->state->panel};
    if (form->layout) {
        product.left = strip_of(job, form, batch, block->row);
    } else {
        cpu_view left = form->in_place ? matrix_of(job->run, job->state->left, batch, block->outer)
                                       : rows_of(job, form, batch, 0);
        product.left = cpu_view_at(&left, block->row, 0);
        product.left_stride = left.row_stride;
    }
    if (anchor->kernel) {
        anchor->kernel(&product);
    } else {
        multiply_wide(job->run->kernels, &product, form->dtype);
    }
    return (cpu_view){product.out, form->dtype, product.out_stride, 1};
}

static void run_block(const matmul_job *job, int64_t index, char *scratch)
{
    const cpu_matmul *state = job->state;
    int64_t column_block = index % job->column_blocks;
    int64_t row_block = index / job->column_blocks;
    int which = 0;
    for (; column_block >= job->branches[which].blocks; which++) {
        column_block -= job->branches[which].blocks;
    }
    const cpu_branch *branch = &state->branches[which];
    cpu_tile tile = {.row = row_block % job->row_blocks * job->block_rows,
                     .column = column_block * job->branches[which].width,
                     .scratch = scratch + state->slots};
    tile.rows = cpu_min(job->block_rows, job->rows - tile.row);
    tile.columns = cpu_min(job->branches[which].width, job->branches[which].columns - tile.column);
    for (int i = 0; i < state->anchor_count; i++) {
        if (branch->anchors >> i & 1) {
            tile.anchors[i] = multiply_anchor(job, &state->anchors[i], row_block / job->row_blocks,
                                              &tile, scratch);
        }
    }
    for (int64_t end = tile.row + tile.rows; tile.row < end; tile.row += tile.rows) {
        tile.rows = cpu_min(CPU_TILE_ELEMENTS / tile.columns, end - tile.row);
        cpu_evaluate(job->run, &branch->epilogue, &tile);
        for (int i = 0; i < state->anchor_count; i++) {
            if (branch->anchors >> i & 1) {
                tile.anchors[i] = cpu_view_from(&tile.anchors[i], tile.rows, 0);
            }
        }
    }
}

static void run_blocks(const void *context, int64_t item, char *scratch)
{
    const matmul_job *job = context;
    int64_t end = cpu_min(job->blocks, (item + 1) * job->blocks_per_item);
    for (int64_t index = item * job->blocks_per_item; index < end; index++) {
        run_block(job, index, scratch);
    }
}

/* Blocks of one row block follow each other, so that a member keeps those rows in its cache. */
static void cut_blocks(matmul_job *job)
{
    const cpu_matmul *state = job->state;
    job->row_blocks = cpu_divide_up(job->rows, CPU_BLOCK_ROWS);
    job->block_rows = cpu_round_up(cpu_divide_up(job->rows, job->row_blocks), CPU_STRIP_ROWS);
    job->row_blocks = cpu_divide_up(job->rows, job->block_rows);
    int64_t all_columns = 0;
    for (int i = 0; i < state->branch_count; i++) {
        const gantry_operand *shape = state->branches[i].shape;
        job->branches[i].columns = cpu_extent(job->run, shape, shape->rank - 1);
        all_columns += job->branches[i].columns;
    }
    int64_t wanted = cpu_divide_up((int64_t)job->run->device->host->threads * ITEMS_PER_THREAD,
                                   job->batches * job->row_blocks);
    int64_t rows = cpu_min(job->rows, job->block_rows);
    int64_t width = cpu_min(all_columns / wanted, CPU_BLOCK_COLUMNS / cpu_min(rows, 8));
    if (!state->forms[0].layout && rows > CPU_STRIP_ROWS) {
        width = cpu_max(width, CPU_PANEL_COLUMNS);
    }
    for (int i = 0; i < state->branch_count; i++) {
        int64_t step = state->branches[i].column_step;
        job->branches[i].width = cpu_max(step, width / step * step);
        job->branches[i].blocks = cpu_divide_up(job->branches[i].columns, job->branches[i].width);
        job->column_blocks += job->branches[i].blocks;
    }
    job->blocks = job->batches * job->row_blocks * job->column_blocks;
    int64_t work = rows * job->branches[0].width * cpu_min(job->depth + 1, ITEM_WORK);
    job->blocks_per_item = cpu_max(1, ITEM_WORK / 2 / cpu_max(1, work));
}

void cpu_run_matmul(cpu_run *run)
{
    matmul_job job = {.run = run, .state = run->step->state, .batches = 1};
    const gantry_operand *left = job.state->left;
    for (int axis = 0; axis < left->rank - 2; axis++) {
        job.batches *= cpu_extent(run, left, axis);
    }
    job.rows = cpu_extent(run, left, left->rank - 2);
    job.depth = cpu_extent(run, left, left->rank - 1);
    if (job.batches > 0 && job.rows > 0) {
        make_forms(&job);
        cut_blocks(&job);
        cpu_for_each(run, cpu_divide_up(job.blocks, job.blocks_per_item), run_blocks, &job);
    }
}
