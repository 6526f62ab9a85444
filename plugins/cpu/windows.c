/* A convolution is a product whose rows are read through windows, from an input that includes its
 * padding. Pools and depthwise convolutions leave the padding out instead. */
#include "plugins/cpu/windows.h"

#include "plugins/cpu/matmul.h"
#include "plugins/cpu/space.h"

#include <string.h>

enum { RANK = GANTRY_MAX_WINDOW_RANK, INNER = RANK - 1 };

typedef struct range {
    int64_t start;
    int64_t end;
} range;

int64_t cpu_window_groups(const gantry_node *node)
{
    if (node->op == GANTRY_OP_POOL) {
        return 0;
    }
    const int64_t *weights = node->inputs[1]->shape;
    int64_t groups = node->inputs[0]->shape[CPU_CHANNELS] / weights[CPU_CHANNELS];
    return weights[CPU_CHANNELS] == 1 && weights[0] == groups ? 0 : groups;
}

int64_t cpu_window_column_step(const gantry_node *node)
{
    int64_t groups = cpu_window_groups(node);
    int64_t share = groups > 1 ? node->output->shape[1] / groups : CPU_PANEL_COLUMNS;
    return share % CPU_PANEL_COLUMNS ? cpu_round_up(CPU_PANEL_COLUMNS, share) : CPU_PANEL_COLUMNS;
}

static int64_t padded_length(const gantry_slide *slide)
{
    return (slide->positions - 1) * slide->stride + (slide->extent - 1) * slide->dilation + 1;
}

bool cpu_supports_windows(const gantry_node *node)
{
    /* Windows that are far apart in much padding take less memory when they are decomposed. */
    double padded = 1;
    double needed = 4;
    for (int axis = 0; axis < RANK; axis++) {
        const gantry_slide *slide = &node->attributes->slides[axis];
        padded *= (double)padded_length(slide);
        needed *= (double)cpu_max(slide->positions * slide->extent,
                                  node->inputs[0]->shape[CPU_SPATIAL + axis]);
    }
    return !cpu_window_groups(node) ||
           (padded <= needed && cpu_window_column_step(node) <= CPU_BLOCK_COLUMNS);
}

static void plan_input(cpu_step *step, cpu_windows *windows)
{
    const gantry_operand *x = windows->node->inputs[0];
    const gantry_slide *slides = windows->node->attributes->slides;
    bool pads = windows->groups && !windows->tile;
    windows->is_copied =
        x->dtype != GANTRY_F32 || (x->strides[CPU_CHANNELS] != 1 && x->shape[CPU_CHANNELS] > 1);
    for (int axis = 0; axis < RANK; axis++) {
        int64_t length = x->shape[CPU_SPATIAL + axis];
        windows->lengths[axis] = pads ? padded_length(&slides[axis]) : length;
        windows->before[axis] = pads ? 0 : slides[axis].before;
        windows->is_copied |= pads && (slides[axis].before || windows->lengths[axis] > length);
    }
    memcpy(windows->strides, x->strides, sizeof windows->strides);
    if (windows->is_copied) {
        int64_t stride = x->shape[CPU_CHANNELS];
        for (int axis = INNER; axis >= 0; axis--) {
            windows->strides[CPU_SPATIAL + axis] = stride;
            stride *= windows->lengths[axis];
        }
        windows->strides[CPU_BATCH] = stride;
        windows->copy =
            cpu_reserve(&step->shared_bytes, x->shape[CPU_BATCH] * stride, sizeof(float));
    }
}

/* A whole line of a window is one run if nothing lies between its pixels. */
static int64_t taps_per_run(const cpu_windows *windows)
{
    const gantry_slide *slide = &windows->node->attributes->slides[INNER];
    int64_t step = slide->dilation * windows->strides[CPU_SPATIAL + INNER];
    return step == windows->node->inputs[1]->shape[CPU_CHANNELS] ? slide->extent : 1;
}

static uint64_t plain_form(const cpu_windows *windows)
{
    return (uint64_t)cpu_max(1, windows->groups) * CPU_FORM_GROUP;
}

cpu_windows cpu_plan_windows(const cpu_device *device, cpu_step *step, const gantry_node *node)
{
    const gantry_operand *weights = node->op == GANTRY_OP_POOL ? NULL : node->inputs[1];
    cpu_windows windows = {.node = node,
                           .groups = cpu_window_groups(node),
                           .tile = weights ? (int)(weights->form % CPU_FORM_GROUP) : 0};
    plan_input(step, &windows);
    if (weights && !weights->form) {
        windows.panels =
            cpu_reserve(&step->shared_bytes, 1,
                        cpu_form_bytes(&device->kernels, weights, plain_form(&windows)));
    }
    if (windows.tile) {
        cpu_plan_tiles(step, &windows);
    } else if (weights && windows.groups) {
        windows.runs = cpu_reserve(&step->shared_bytes, cpu_window_terms(node), sizeof(int64_t));
        windows.run_length = taps_per_run(&windows) * weights->shape[CPU_CHANNELS];
    }
    return windows;
}

typedef struct copy_job {
    const cpu_run *run;
    const cpu_windows *windows;
    int64_t lines;
    int64_t lines_per_item;
} copy_job;

/* A line runs along the innermost spatial axis. */
static void copy_line(const copy_job *job, int64_t line)
{
    const cpu_windows *windows = job->windows;
    const gantry_operand *x = windows->node->inputs[0];
    const gantry_slide *slides = windows->node->attributes->slides;
    int64_t channels = x->shape[CPU_CHANNELS];
    int64_t length = windows->lengths[INNER];
    float *to = (float *)(job->run->scratch + windows->copy) + line * length * channels;
    int64_t start = cpu_min(length, slides[INNER].before - windows->before[INNER]);
    int64_t count = cpu_min(length - start, x->shape[CPU_SPATIAL + INNER]);
    int64_t offset = 0;
    for (int axis = INNER - 1; axis >= 0; line /= windows->lengths[axis--]) {
        int64_t index = line % windows->lengths[axis] - slides[axis].before + windows->before[axis];
        count = index >= 0 && index < x->shape[CPU_SPATIAL + axis] ? count : 0;
        offset += count ? index * x->strides[CPU_SPATIAL + axis] : 0;
    }
    offset += line * x->strides[CPU_BATCH];
    char *origin = gantry_operand_address(x, job->run->launch);
    cpu_view from = {origin + offset * cpu_dtype_size(x->dtype), x->dtype,
                     x->strides[CPU_SPATIAL + INNER], x->strides[CPU_CHANNELS]};
    memset(to, 0, (size_t)(start * channels) * sizeof *to);
    cpu_read_rows(job->run->kernels, &from, count, channels, to + start * channels, channels);
    memset(to + (start + count) * channels, 0,
           (size_t)((length - start - count) * channels) * sizeof *to);
}

static void copy_lines(const void *context, int64_t item, char *scratch)
{
    (void)scratch;
    const copy_job *job = context;
    int64_t end = cpu_min(job->lines, (item + 1) * job->lines_per_item);
    for (int64_t line = item * job->lines_per_item; line < end; line++) {
        copy_line(job, line);
    }
}

static void list_runs(const cpu_windows *windows, int64_t *runs)
{
    const gantry_slide *slides = windows->node->attributes->slides;
    for (int64_t tap = 0; tap < cpu_window_terms(windows->node);
         tap += taps_per_run(windows), runs++) {
        *runs = 0;
        int64_t rest = tap;
        for (int axis = INNER; axis >= 0; rest /= slides[axis--].extent) {
            *runs += rest % slides[axis].extent * slides[axis].dilation *
                     windows->strides[CPU_SPATIAL + axis];
        }
    }
}

void cpu_start_windows(const cpu_run *run, const cpu_windows *windows)
{
    const gantry_node *node = windows->node;
    if (windows->is_copied) {
        int64_t line = windows->lengths[INNER] * node->inputs[0]->shape[CPU_CHANNELS];
        copy_job job = {run, windows,
                        cpu_extent(run, node->inputs[0], CPU_BATCH) * windows->lengths[0] *
                            windows->lengths[1],
                        cpu_divide_up(CPU_ITEM_ELEMENTS, line + 1)};
        cpu_for_each(run, cpu_divide_up(job.lines, job.lines_per_item), copy_lines, &job);
    }
    if (node->op == GANTRY_OP_CONVOLUTION && !node->inputs[1]->form) {
        gantry_operand weights = *node->inputs[1];
        weights.form = plain_form(windows);
        cpu_prepare_weights((void *)run->device, &weights,
                            gantry_operand_address(&weights, run->launch),
                            run->scratch + windows->panels);
    }
    if (windows->run_length) {
        list_runs(windows, (int64_t *)(run->scratch + windows->runs));
    }
}

static const float *panels_of(const cpu_run *run, const cpu_windows *windows)
{
    const gantry_node *node = windows->node;
    if (node->op == GANTRY_OP_POOL) {
        return NULL;
    }
    return node->inputs[1]->form ? gantry_operand_address(node->inputs[1], run->launch)
                                 : run->scratch + windows->panels;
}

/* Sets the position of a row's window along each axis, and returns its batch. */
static int64_t locate(const gantry_slide *slides, int64_t row, int64_t *positions)
{
    for (int axis = INNER; axis >= 0; row /= slides[axis--].positions) {
        positions[axis] = row % slides[axis].positions;
    }
    return row;
}

static void multiply_block(const cpu_run *run, const cpu_windows *windows, const cpu_tile *block,
                           const cpu_target *target)
{
    const gantry_slide *slides = windows->node->attributes->slides;
    const int64_t *weights = windows->node->inputs[1]->shape;
    const float *x = cpu_windows_input(run, windows);
    const float *rows[CPU_BLOCK_ROWS];
    for (int64_t row = 0; row < block->rows;) {
        int64_t positions[RANK];
        int64_t offset = locate(slides, block->row + row, positions) * windows->strides[CPU_BATCH];
        for (int axis = 0; axis < RANK; axis++) {
            offset += positions[axis] * slides[axis].stride * windows->strides[CPU_SPATIAL + axis];
        }
        for (int64_t end = cpu_min(block->rows, row + slides[INNER].positions - positions[INNER]);
             row < end; row++) {
            rows[row] = x + offset;
            offset += slides[INNER].stride * windows->strides[CPU_SPATIAL + INNER];
        }
    }
    cpu_panel_product product = {.rows = rows,
                                 .row_count = block->rows,
                                 .runs = (const int64_t *)(run->scratch + windows->runs),
                                 .run_length = windows->run_length,
                                 .depth = cpu_window_terms(windows->node) * weights[CPU_CHANNELS]};
    int64_t share = weights[0] / windows->groups;
    for (int64_t done = 0; done < block->columns; done += product.columns) {
        int64_t group = (block->column + done) / share;
        int64_t first = (block->column + done) % share;
        product.shift = group * weights[CPU_CHANNELS];
        product.panels = panels_of(run, windows) +
                         (group * cpu_round_up(share, run->kernels->lanes) + first) * product.depth;
        product.columns = cpu_min(share - first, block->columns - done);
        product.target = cpu_target_from(target, 0, done);
        run->kernels->multiply_panels(&product);
    }
}

/* The elements of a window that starts at `origin` which lie inside an axis. */
static range clip(const gantry_slide *slide, int64_t origin, int64_t length)
{
    range taps = {0, slide->extent};
    if (origin < 0) {
        taps.start = cpu_divide_up(-origin, slide->dilation);
    }
    if (origin + (slide->extent - 1) * slide->dilation >= length) {
        taps.end = origin < length ? cpu_divide_up(length - origin, slide->dilation) : 0;
    }
    return taps.start < taps.end ? taps : (range){0, 0};
}

/* Aims at the window at `positions`, and at those after it in its line that are as whole. */
static void aim_sweep(const cpu_windows *windows, const int64_t *positions, cpu_sweep *sweep)
{
    const gantry_slide *slides = windows->node->attributes->slides;
    sweep->first_term = 0;
    sweep->windows = 1;
    for (int axis = 0; axis < RANK; axis++) {
        const gantry_slide *slide = &slides[axis];
        int64_t origin = positions[axis] * slide->stride - windows->before[axis];
        range taps = clip(slide, origin, windows->lengths[axis]);
        sweep->counts[axis] = taps.end - taps.start;
        sweep->first_term += taps.start * sweep->term_steps[axis];
        if (taps.end > 0) {
            sweep->x +=
                (origin + taps.start * slide->dilation) * windows->strides[CPU_SPATIAL + axis];
        }
        if (axis == INNER && sweep->counts[axis] == slide->extent) {
            int64_t room =
                windows->lengths[axis] - 1 - origin - (slide->extent - 1) * slide->dilation;
            sweep->windows = cpu_min(room / slide->stride + 1, slide->positions - positions[axis]);
        }
    }
}

static void sweep_block(const cpu_run *run, const cpu_windows *windows, const cpu_tile *block,
                        const cpu_target *target)
{
    const gantry_slide *slides = windows->node->attributes->slides;
    const float *panels = panels_of(run, windows);
    cpu_sweep sweep = {.window_step = slides[INNER].stride * windows->strides[CPU_SPATIAL + INNER],
                       .depth = 1,
                       .pooling = windows->node->attributes->pooling,
                       .columns = block->columns};
    for (int axis = INNER; axis >= 0; sweep.depth *= slides[axis--].extent) {
        sweep.steps[axis] = slides[axis].dilation * windows->strides[CPU_SPATIAL + axis];
        sweep.term_steps[axis] = sweep.depth;
    }
    sweep.panels = panels ? panels + block->column * sweep.depth : NULL;
    for (int64_t row = 0; row < block->rows;) {
        int64_t positions[RANK];
        int64_t batch = locate(slides, block->row + row, positions);
        for (; positions[INNER] < slides[INNER].positions && row < block->rows;
             row += sweep.windows) {
            sweep.x = cpu_windows_input(run, windows) + batch * windows->strides[CPU_BATCH] +
                      block->column;
            aim_sweep(windows, positions, &sweep);
            sweep.windows = cpu_min(sweep.windows, block->rows - row);
            sweep.target = cpu_target_from(target, row, 0);
            run->kernels->sweep(&sweep);
            positions[INNER] += sweep.windows;
        }
    }
}

void cpu_slide_block(const cpu_run *run, const cpu_windows *windows, const cpu_tile *block,
                     const cpu_target *target)
{
    (windows->groups ? multiply_block : sweep_block)(run, windows, block, target);
}
