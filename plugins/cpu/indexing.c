/* Gather and scatter. Both pair the slices of a table with those of a list, through indices. */
#include "plugins/cpu/space.h"

#include <string.h>

enum { TABLE, INDICES, LIST, OPERANDS };

typedef struct indexing_job {
    cpu_run *run;
    const gantry_node *node;
    const gantry_operand *table;
    bool scatters;
    int64_t extent;  /* of the table's indexed axis */
    int64_t step;    /* its stride */
    cpu_space space; /* of the list */
} indexing_job;

/* The rows of the views are rows of the space. */
typedef struct block {
    cpu_view views[OPERANDS];
    int64_t rows;
    int64_t columns;
} block;

static inline __attribute__((always_inline)) void move_sized(const indexing_job *job, block part,
                                                             int64_t size)
{
    const cpu_view *views = part.views;
    int64_t extent = job->extent;
    int64_t step = job->step * size;
    bool scatters = job->scatters;
    bool is_wide = views[INDICES].dtype == GANTRY_I64;
    for (int64_t row = 0; row < part.rows; row++) {
        char *slices = (char *)views[TABLE].data + row * views[TABLE].row_stride * size;
        char *list = (char *)views[LIST].data + row * views[LIST].row_stride * size;
        const void *indices = cpu_view_at(&views[INDICES], row, 0);
        for (int64_t i = 0; i < part.columns; i++) {
            int64_t at = i * views[INDICES].column_stride;
            int64_t index =
                is_wide ? ((const int64_t *)indices)[at] : ((const int32_t *)indices)[at];
            if ((uint64_t)index >= (uint64_t)extent) {
                cpu_fail_index(job->run, job->node, index, extent);
                return;
            }
            char *table = slices + index * step + i * views[TABLE].column_stride * size;
            char *element = list + i * views[LIST].column_stride * size;
            memcpy(scatters ? table : element, scatters ? element : table, (size_t)size);
        }
    }
}

/* For columns that each have their own index. */
static void move_elements(const indexing_job *job, const block *part)
{
    switch (cpu_dtype_size(job->table->dtype)) {
    case 1:
        move_sized(job, *part, 1);
        break;
    case 2:
        move_sized(job, *part, 2);
        break;
    case 4:
        move_sized(job, *part, 4);
        break;
    default:
        move_sized(job, *part, 8);
    }
}

/* For columns that share one. */
static void move_slices(const indexing_job *job, const block *part)
{
    int64_t size = cpu_dtype_size(job->table->dtype);
    for (int64_t row = 0; row < part->rows; row++) {
        int64_t index = cpu_read_index(job->run, job->node,
                                       cpu_view_at(&part->views[INDICES], row, 0), job->extent);
        if (index < 0) {
            return;
        }
        cpu_view table = cpu_view_from(&part->views[TABLE], row, 0);
        cpu_view list = cpu_view_from(&part->views[LIST], row, 0);
        table.data = (char *)table.data + index * job->step * size;
        const cpu_view *to = job->scatters ? &table : &list;
        const cpu_view *from = job->scatters ? &list : &table;
        if (table.column_stride == 1 && list.column_stride == 1) {
            memcpy(to->data, from->data, (size_t)(part->columns * size));
        } else {
            job->run->kernels->move(to, from, 1, part->columns);
        }
    }
}

static void move_positions(const void *context, int64_t item, char *scratch)
{
    (void)scratch;
    const indexing_job *job = context;
    const cpu_space *space = &job->space;
    int64_t position = item * CPU_ITEM_ELEMENTS;
    int64_t end = cpu_min(space->rows * space->columns, position + CPU_ITEM_ELEMENTS);
    while (position < end) {
        int64_t row = position / space->columns;
        int64_t column = position % space->columns;
        block part = {.columns = cpu_min(space->columns - column, end - position)};
        part.rows = cpu_space_locate(space, row, column, part.views);
        part.rows = column ? 1 : cpu_min(part.rows, (end - position) / part.columns);
        (part.views[INDICES].column_stride == 0 ? move_slices : move_elements)(job, &part);
        position += part.rows * part.columns;
    }
}

static void decode_row(const void *context, int64_t item, char *scratch)
{
    (void)scratch;
    const indexing_job *job = context;
    cpu_view views[OPERANDS];
    cpu_space_locate(&job->space, item / job->space.columns, item % job->space.columns, views);
    int64_t index = cpu_read_index(job->run, job->node, views[INDICES].data, job->extent);
    if (index >= 0) {
        job->run->device->host->decode_row(job->table->layout, views[TABLE].data,
                                           job->table->shape[1], index, views[LIST].data);
    }
}

static void run_indexing(cpu_run *run)
{
    const gantry_node *node = run->step->group->nodes[0];
    bool scatters = node->op == GANTRY_OP_SCATTER;
    const gantry_operand *table = scatters ? node->output : node->inputs[0];
    const gantry_operand *indices = node->inputs[1];
    const gantry_operand *list = scatters ? node->inputs[2] : node->output;
    int first = node->attributes->axis;
    indexing_job job = {.run = run,
                        .node = node,
                        .table = table,
                        .scatters = scatters,
                        .extent = cpu_extent(run, table, first),
                        .step = table->strides[first]};
    cpu_space_start(&job.space, run, OPERANDS, (const gantry_operand *[]){table, indices, list});
    for (int axis = 0; axis < (table->layout ? indices->rank : list->rank); axis++) {
        int64_t strides[OPERANDS] = {[LIST] = list->strides[axis]};
        if (axis >= first && axis < first + indices->rank) {
            strides[INDICES] = indices->strides[axis - first];
        } else {
            strides[TABLE] = table->strides[axis < first ? axis : axis - indices->rank + 1];
        }
        cpu_space_add(&job.space, cpu_extent(run, list, axis), strides);
    }
    int64_t positions = job.space.rows * job.space.columns;
    if (table->layout) {
        cpu_for_each(run, positions, decode_row, &job);
    } else {
        cpu_for_each(run, cpu_divide_up(positions, CPU_ITEM_ELEMENTS), move_positions, &job);
    }
}

bool cpu_prepare_indexing(const cpu_device *device, cpu_step *step)
{
    (void)device;
    step->run = run_indexing;
    return true;
}
