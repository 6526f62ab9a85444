/* Groups of elementwise nodes, and iota. */
#include "plugins/cpu/expression.h"
#include "plugins/cpu/space.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* The columns of a tile that has a transposed operand, which then uses all of each cache line.
     */
    TRANSPOSED_COLUMNS = 32,
    COPIED_COLUMNS = 64,
    LONG_AXIS = 8,
    UNCACHED_TILES = 4096
};

typedef struct map {
    cpu_expression expression;
    const gantry_operand *shape;
    int64_t widest; /* tile */
    int64_t largest;
    cpu_instruction code[];
} map;

typedef struct map_job {
    cpu_run *run;
    const map *state;
    const int64_t *planes; /* along each outer axis */
    int64_t rows;
    int64_t columns;
    int64_t tile_rows;
    int64_t tile_columns;
    int64_t tiles;
    int64_t tiles_per_item;
} map_job;

/* Returns whether it came to the end, and started again. */
static inline bool advance(int64_t *position, int64_t step, int64_t end)
{
    *position = *position + step < end ? *position + step : 0;
    return *position == 0;
}

static void run_tiles(const void *context, int64_t item, char *scratch)
{
    const map_job *job = context;
    const cpu_expression *expression = &job->state->expression;
    int64_t across = cpu_divide_up(job->columns, job->tile_columns);
    int64_t down = cpu_divide_up(job->rows, job->tile_rows);
    int64_t index = item * job->tiles_per_item;
    int64_t end = cpu_min(job->tiles, index + job->tiles_per_item);
    int64_t plane = index / across / down;
    int64_t outer[GANTRY_MAX_RANK];
    bool fetches = expression->computations > 1 && job->tiles >= UNCACHED_TILES;
    cpu_ahead ahead;
    cpu_tile tile = {.outer = outer,
                     .ahead = fetches ? &ahead : NULL,
                     .row = index / across % down * job->tile_rows,
                     .column = index % across * job->tile_columns,
                     .scratch = scratch};
    for (int axis = expression->outer_axes - 1; axis >= 0; axis--) {
        outer[axis] = plane % job->planes[axis];
        plane /= job->planes[axis];
    }
    for (; index < end; index++) {
        tile.columns = cpu_min(job->tile_columns, job->columns - tile.column);
        tile.rows = cpu_min(job->tile_rows, job->rows - tile.row);
        if (fetches) {
            cpu_aim_ahead(job->run, expression, &tile);
        }
        cpu_evaluate(job->run, expression, &tile);
        bool carries = advance(&tile.column, tile.columns, job->columns) &&
                       advance(&tile.row, tile.rows, job->rows);
        for (int axis = expression->outer_axes - 1; carries && axis >= 0; axis--) {
            carries = advance(&outer[axis], 1, job->planes[axis]);
        }
    }
}

static void run_map(cpu_run *run)
{
    const map *state = run->step->state;
    int row_axis = state->expression.row_axis;
    int64_t rows = row_axis < 0 ? 1 : cpu_extent(run, state->shape, row_axis);
    int64_t columns = cpu_extent(run, state->shape, state->shape->rank - 1);
    int64_t extents[GANTRY_MAX_RANK];
    int64_t planes = 1;
    for (int axis = 0; axis < state->expression.outer_axes; axis++) {
        extents[axis] = axis == row_axis ? 1 : cpu_extent(run, state->shape, axis);
        planes *= extents[axis];
    }
    if (planes == 0 || rows == 0 || columns == 0) {
        return;
    }
    if (planes == 1 && rows * columns <= CPU_TILE_ELEMENTS) {
        static const int64_t origin[GANTRY_MAX_RANK] = {0};
        cpu_tile tile = {
            .outer = origin, .rows = rows, .columns = columns, .scratch = run->scratch};
        cpu_evaluate(run, &state->expression, &tile);
        return;
    }
    map_job job = {.run = run, .state = state, .planes = extents, .rows = rows, .columns = columns};
    job.tile_columns = cpu_min(columns, cpu_max(state->widest, state->largest / rows));
    job.tile_rows = cpu_min(rows, state->largest / job.tile_columns);
    job.tiles =
        planes * cpu_divide_up(rows, job.tile_rows) * cpu_divide_up(columns, job.tile_columns);
    job.tiles_per_item = CPU_ITEM_ELEMENTS / (job.tile_rows * job.tile_columns);
    cpu_for_each(run, cpu_divide_up(job.tiles, job.tiles_per_item), run_tiles, &job);
}

/* The axis along which an operand lies in memory, if that is not the last; else -1. */
static int transposed_axis(const gantry_operand *operand)
{
    int last = operand ? operand->rank - 1 : 0;
    for (int axis = last - 1; axis >= 0 && llabs(operand->strides[last]) > 1; axis--) {
        if (llabs(operand->strides[axis]) == 1 &&
            (axis == last - 1 || operand->shape[axis] >= LONG_AXIS)) {
            return axis;
        }
    }
    return -1;
}

bool cpu_prepare_map(const cpu_device *device, cpu_step *step)
{
    cpu_instruction code[CPU_MAX_INSTRUCTIONS];
    cpu_expression expression =
        cpu_compile_expression(&device->kernels, step->group, UINT32_MAX, code);
    size_t code_bytes = (size_t)expression.count * sizeof *code;
    map *state = malloc(sizeof *state + code_bytes);
    if (!state) {
        return false;
    }
    bool copies = cpu_is_copy(&expression);
    int64_t largest = copies ? CPU_ITEM_ELEMENTS : CPU_TILE_ELEMENTS;
    *state = (map){expression, step->group->nodes[0]->output, largest, largest};
    state->expression.code = memcpy(state->code, code, code_bytes);
    for (int i = 0; i < expression.count; i++) {
        int axis = transposed_axis(code[i].operand);
        if (axis >= 0) {
            state->widest = copies ? COPIED_COLUMNS : TRANSPOSED_COLUMNS;
            state->expression.outer_axes =
                state->shape->rank - 1 - (axis == state->shape->rank - 2);
            cpu_choose_rows(&state->expression, state->code, axis);
        }
    }
    step->run = run_map;
    step->state = state;
    step->member_bytes = expression.scratch_bytes;
    return true;
}

static void count_up(const void *context, int64_t item, char *scratch)
{
    const cpu_run *run = context;
    const gantry_operand *output = run->step->group->nodes[0]->output;
    int64_t start = item * CPU_ITEM_ELEMENTS;
    int64_t count = cpu_min(CPU_ITEM_ELEMENTS, cpu_extent(run, output, 0) - start);
    int64_t *numbers = (int64_t *)scratch;
    for (int64_t i = 0; i < count; i++) {
        numbers[i] = start + i;
    }
    cpu_view out = {gantry_operand_address(output, run->launch), output->dtype, 0, 1};
    out = cpu_view_from(&out, 0, start);
    cpu_write(run->kernels, &out, count, GANTRY_I64, numbers);
}

static void run_iota(cpu_run *run)
{
    int64_t count = cpu_extent(run, run->step->group->nodes[0]->output, 0);
    cpu_for_each(run, cpu_divide_up(count, CPU_ITEM_ELEMENTS), count_up, run);
}

bool cpu_prepare_iota(const cpu_device *device, cpu_step *step)
{
    (void)device;
    int64_t count = step->group->nodes[0]->output->shape[0];
    step->run = run_iota;
    cpu_reserve(&step->member_bytes, cpu_min(count, CPU_ITEM_ELEMENTS), sizeof(int64_t));
    return true;
}
