/* Groups of elementwise nodes, and iota. */
#include "plugins/cpu/expression.h"
#include "plugins/cpu/space.h"

#include <stdlib.h>
#include <string.h>

/* The columns of a tile that has a transposed operand, which then uses all of each cache line. */
enum { TRANSPOSED_COLUMNS = 32 };

typedef struct map {
    cpu_expression expression;
    const gantry_operand *shape;
    int64_t widest; /* tile */
    cpu_instruction code[];
} map;

typedef struct map_job {
    cpu_run *run;
    const map *state;
    int64_t rows;
    int64_t columns;
    int64_t tile_rows;
    int64_t tile_columns;
    int64_t tiles;
    int64_t tiles_per_item;
} map_job;

static void run_tiles(const void *context, int64_t item, char *scratch)
{
    const map_job *job = context;
    const cpu_expression *expression = &job->state->expression;
    int64_t across = cpu_divide_up(job->columns, job->tile_columns);
    int64_t down = cpu_divide_up(job->rows, job->tile_rows);
    int64_t end = cpu_min(job->tiles, (item + 1) * job->tiles_per_item);
    int64_t outer[GANTRY_MAX_RANK];
    cpu_tile tile = {.outer = outer, .scratch = scratch};
    for (int64_t index = item * job->tiles_per_item; index < end; index++) {
        tile.column = index % across * job->tile_columns;
        tile.columns = cpu_min(job->tile_columns, job->columns - tile.column);
        tile.row = index / across % down * job->tile_rows;
        tile.rows = cpu_min(job->tile_rows, job->rows - tile.row);
        int64_t plane = index / across / down;
        for (int axis = expression->row_axis - 1; axis >= 0; axis--) {
            int64_t extent = cpu_extent(job->run, job->state->shape, axis);
            outer[axis] = plane % extent;
            plane /= extent;
        }
        cpu_evaluate(job->run, expression, &tile);
    }
}

static void run_map(cpu_run *run)
{
    const map *state = run->step->state;
    int64_t planes = 1;
    int64_t rows = 1;
    int64_t columns = 1;
    for (int axis = 0; axis < state->shape->rank; axis++) {
        planes *= rows;
        rows = columns;
        columns = cpu_extent(run, state->shape, axis);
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
    map_job job = {.run = run, .state = state, .rows = rows, .columns = columns};
    job.tile_columns = cpu_min(columns, cpu_max(state->widest, CPU_TILE_ELEMENTS / rows));
    job.tile_rows = cpu_min(rows, CPU_TILE_ELEMENTS / job.tile_columns);
    job.tiles =
        planes * cpu_divide_up(rows, job.tile_rows) * cpu_divide_up(columns, job.tile_columns);
    job.tiles_per_item = CPU_ITEM_ELEMENTS / (job.tile_rows * job.tile_columns);
    cpu_for_each(run, cpu_divide_up(job.tiles, job.tiles_per_item), run_tiles, &job);
}

static bool is_transposed(const gantry_operand *operand)
{
    return operand && operand->rank >= 2 && llabs(operand->strides[operand->rank - 2]) == 1 &&
           llabs(operand->strides[operand->rank - 1]) > 1;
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
    *state = (map){expression, step->group->nodes[0]->output, CPU_TILE_ELEMENTS};
    state->expression.code = memcpy(state->code, code, code_bytes);
    for (int i = 0; i < expression.count; i++) {
        state->widest = is_transposed(code[i].operand) ? TRANSPOSED_COLUMNS : state->widest;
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
