#include "plugins/cpu/matmul.h"
#include "plugins/cpu/rows.h"

enum {
    /* Multiplications that are worth handing to another thread. */
    ITEM_WORK = 1 << 15,
    /* More items let the members finish closer together, but one that changes hands has not been
     * fetched ahead. That matters when there are few rows to multiply it with, and most for
     * dense weights, where narrow items can also cut each run of memory short. */
    ITEMS_PER_THREAD = 32,
    FEW_ROWS_PACKED_ITEMS = 8,
    FEW_ROWS_DENSE_ITEMS = 4,
    FEW_ROWS = 8,
    OWN_ROWS = 48,
    BLOCK_ELEMENTS = CPU_BLOCK_ROWS * 256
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
    int64_t block_columns;
    int64_t columns[GANTRY_GROUP_MAX_ANCHORS]; /* of each branch */
    int64_t all_columns;
    int64_t columns_per_item;
    cpu_rows prologue;
    cpu_target tiled; /* has the results of Winograd's method */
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
    cpu_view all = {job->run->scratch + form->offset, form->dtype, job->depth + form->padding, 1};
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
        x.data = (void *)cpu_compute_row(&job->prologue, row, scratch);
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

static cpu_view left_of(const matmul_job *job, const cpu_form *form, int64_t batch, int64_t *outer)
{
    return form->in_place ? matrix_of(job->run, job->state->left, batch, outer)
                          : rows_of(job, form, batch, 0);
}

static void multiply_panels(const matmul_job *job, const cpu_anchor *anchor, const cpu_tile *block,
                            const cpu_target *target)
{
    static const int64_t one_run = 0;
    int64_t outer[GANTRY_MAX_RANK];
    cpu_view left = left_of(job, anchor->form, 0, outer);
    const float *rows[CPU_BLOCK_ROWS];
    for (int64_t row = 0; row < block->rows; row++) {
        rows[row] = (const float *)left.data + (block->row + row) * left.row_stride;
    }
    const float *panels = gantry_operand_address(anchor->right, job->run->launch);
    job->run->kernels->multiply_panels(
        &(cpu_panel_product){.rows = rows,
                             .row_count = block->rows,
                             .runs = &one_run,
                             .run_length = job->depth,
                             .depth = job->depth,
                             .panels = panels + block->column * job->depth,
                             .columns = block->columns,
                             .target = *target});
}

/* For the anchors that have an ending. Here and below, the tile stands for the whole block. */
static cpu_view finish_anchor(const matmul_job *job, const cpu_anchor *anchor,
                              const cpu_tile *block, char *scratch)
{
    const cpu_windows *windows = &job->state->windows;
    const cpu_ending *ending = &anchor->ending;
    cpu_target target;
    if (windows->tile) {
        target = cpu_target_from(&job->tiled, block->row, block->column);
    } else {
        target = cpu_aim_ending(job->run, ending, block->row, block->column,
                                (float *)(scratch + anchor->block), block->columns);
        if (windows->node) {
            cpu_slide_block(job->run, windows, block, &target);
        } else {
            multiply_panels(job, anchor, block, &target);
        }
    }
    for (int64_t row = 0; row < block->rows && ending->activation != GANTRY_OP_COPY; row++) {
        float *values = target.out + row * target.stride;
        job->run->kernels->map[GANTRY_F32][ending->activation](values, (const void *[]){values},
                                                               block->columns);
    }
    return (cpu_view){target.out, GANTRY_F32, target.stride, 1};
}

static cpu_view multiply_anchor(const matmul_job *job, const cpu_anchor *anchor, int64_t batch,
                                const cpu_tile *block, int64_t *outer, char *scratch)
{
    if (job->state->windows.node || anchor->right->form) {
        return finish_anchor(job, anchor, block, scratch);
    }
    const cpu_form *form = anchor->form;
    cpu_product product = {.kernels = job->run->kernels,
                           .right = matrix_of(job->run, anchor->right, batch, outer),
                           .layout = anchor->right->layout,
                           .out = scratch + anchor->block,
                           .out_stride = cpu_round_up(block->columns, CPU_COLUMN_STEP),
                           .rows = block->rows,
                           .first = block->column,
                           .columns = block->columns,
                           .depth = job->depth,
                           .fetching = job->run->device->fetching,
                           .panel = scratch + job->state->panel};
    if (form->layout) {
        product.left = strip_of(job, form, batch, block->row);
    } else {
        cpu_view left = left_of(job, form, batch, outer);
        product.left = cpu_view_at(&left, block->row, 0);
        product.left_stride = left.row_stride;
    }
    anchor->kernel(&product);
    return (cpu_view){product.out, anchor->dtype, product.out_stride, 1};
}

/* The tile comes with the block's position and size. */
static void run_block(const matmul_job *job, const cpu_branch *branch, int64_t batch, cpu_tile tile,
                      char *scratch)
{
    const cpu_matmul *state = job->state;
    int64_t outer[GANTRY_MAX_RANK];
    cpu_view results[GANTRY_GROUP_MAX_ANCHORS];
    tile.outer = outer;
    tile.anchors = results;
    tile.scratch = scratch + state->slots;
    for (int i = 0; i < state->anchor_count; i++) {
        if (branch->anchors >> i & 1) {
            results[i] = multiply_anchor(job, &state->anchors[i], batch, &tile, outer, scratch);
            if (state->anchors[i].ending.output) {
                return;
            }
        }
    }
    for (int64_t end = tile.row + tile.rows; tile.row < end; tile.row += tile.rows) {
        tile.rows = cpu_min(CPU_TILE_ELEMENTS / tile.columns, end - tile.row);
        cpu_evaluate(job->run, &branch->epilogue, &tile);
        for (int i = 0; i < state->anchor_count; i++) {
            if (branch->anchors >> i & 1) {
                results[i] = cpu_view_from(&results[i], tile.rows, 0);
            }
        }
    }
}

/* The columns of every branch, for one block of rows after another, form a line that is cut evenly
 * into items. So a member reads weights in order, and keeps its rows in the cache. */
static void run_item(const void *context, int64_t item, char *scratch)
{
    const matmul_job *job = context;
    int64_t start = item * job->columns_per_item;
    int64_t end =
        cpu_min(start + job->columns_per_item, job->batches * job->row_blocks * job->all_columns);
    for (int64_t row_block = start / job->all_columns; row_block * job->all_columns < end;
         row_block++) {
        cpu_tile block = {.row = row_block % job->row_blocks * job->block_rows};
        block.rows = cpu_min(job->block_rows, job->rows - block.row);
        int64_t origin = row_block * job->all_columns;
        for (int i = 0; i < job->state->branch_count; origin += job->columns[i++]) {
            const cpu_branch *branch = &job->state->branches[i];
            int64_t step = branch->column_step;
            int64_t width = cpu_max(step, job->block_columns / step * step);
            int64_t last = cpu_min(job->columns[i], cpu_round_up(cpu_max(0, end - origin), step));
            block.column = cpu_round_up(cpu_max(0, start - origin), step);
            for (; block.column < last && !gantry_launch_cancelled(job->run->launch);
                 block.column += width) {
                block.columns = cpu_min(width, last - block.column);
                run_block(job, branch, row_block / job->row_blocks, block, scratch);
            }
        }
    }
}

/* Weights in panels cost nothing to start on, so members can keep to their own rows from one layer
 * to the next, as long as each has enough of them to pay for fetching all the weights. */
static int64_t count_row_blocks(const matmul_job *job)
{
    const cpu_matmul *state = job->state;
    int64_t fewest = cpu_divide_up(job->rows, CPU_BLOCK_ROWS);
    if (!state->windows.node && !state->anchors[0].right->form) {
        return fewest;
    }
    int64_t even = cpu_round_up(fewest, job->run->device->host->threads);
    return cpu_max(fewest, cpu_min(even, job->rows / OWN_ROWS));
}

/* Returns the number of items. */
static int64_t cut_work(matmul_job *job)
{
    const cpu_matmul *state = job->state;
    job->row_blocks = count_row_blocks(job);
    job->block_rows = cpu_round_up(cpu_divide_up(job->rows, job->row_blocks), CPU_STRIP_ROWS);
    job->row_blocks = cpu_divide_up(job->rows, job->block_rows);
    int64_t rows = cpu_min(job->rows, job->block_rows);
    job->block_columns = cpu_min(CPU_BLOCK_COLUMNS, BLOCK_ELEMENTS / rows);
    for (int i = 0; i < state->branch_count; i++) {
        const gantry_operand *shape = state->branches[i].shape;
        job->columns[i] = cpu_extent(job->run, shape, shape->rank - 1);
        job->all_columns += job->columns[i];
    }
    int64_t line = job->batches * job->row_blocks * job->all_columns;
    bool is_packed = !state->windows.node && state->anchors[0].right->layout;
    int64_t few = is_packed ? FEW_ROWS_PACKED_ITEMS : FEW_ROWS_DENSE_ITEMS;
    int64_t items =
        (int64_t)job->run->device->host->threads * (rows <= FEW_ROWS ? few : ITEMS_PER_THREAD);
    int64_t least = cpu_divide_up(ITEM_WORK / rows, job->depth + CPU_COLUMN_STEP);
    job->columns_per_item = cpu_max(cpu_divide_up(line, items), least);
    return cpu_divide_up(line, job->columns_per_item);
}

static void run_windows(matmul_job *job)
{
    cpu_run *run = job->run;
    const cpu_windows *windows = &job->state->windows;
    const gantry_node *node = windows->node;
    const cpu_ending *ending = &job->state->anchors[0].ending;
    job->rows = cpu_extent(run, node->output, 0);
    job->depth =
        cpu_window_terms(node) * (windows->groups ? node->inputs[1]->shape[CPU_CHANNELS] : 1);
    if (job->rows == 0) {
        return;
    }
    cpu_start_windows(run, windows);
    if (windows->tile) {
        job->tiled = cpu_aim_ending(run, ending, 0, 0, (float *)(run->scratch + job->state->tiled),
                                    node->output->shape[1]);
        cpu_run_tiles(run, windows, &job->tiled);
    }
    if (!windows->tile || !ending->output || ending->activation != GANTRY_OP_COPY) {
        cpu_for_each(run, cut_work(job), run_item, job);
    }
}

void cpu_run_matmul(cpu_run *run)
{
    matmul_job job = {.run = run, .state = run->step->state, .batches = 1};
    if (job.state->windows.node) {
        run_windows(&job);
        return;
    }
    const gantry_operand *left = job.state->left;
    for (int axis = 0; axis < left->rank - 2; axis++) {
        job.batches *= cpu_extent(run, left, axis);
    }
    job.rows = cpu_extent(run, left, left->rank - 2);
    job.depth = cpu_extent(run, left, left->rank - 1);
    if (job.batches > 0 && job.rows > 0) {
        make_forms(&job);
        cpu_for_each(run, cut_work(&job), run_item, &job);
    }
}
