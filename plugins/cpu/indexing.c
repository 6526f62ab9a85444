/* Gather and scatter. Both pair the slices of a table with those of a list, through indices. */
#include "plugins/cpu/space.h"

#include <string.h>

enum { TABLE, INDICES, LIST, OPERANDS };

typedef struct indexing_job {
    cpu_run *run;
    const gantry_node *node;
    const gantry_operand *table;
    bool scatters;
    int64_t extent;  /* of the table's indexed axis, along which the rows of its views run */
    cpu_space space; /* of the list */
} indexing_job;

/* For columns that share one index. */
static void move_slice(const indexing_job *job, const cpu_view *views, int64_t count)
{
    int64_t index = cpu_read_index(job->run, job->node, views[INDICES].data, job->extent);
    if (index >= 0) {
        cpu_view table = cpu_view_from(&views[TABLE], index, 0);
        job->run->kernels->move(job->scatters ? &table : &views[LIST],
                                job->scatters ? &views[LIST] : &table, 1, count);
    }
}

/* For columns that each have their own. */
static void move_elements(const indexing_job *job, const cpu_view *views, int64_t count)
{
    int64_t size = cpu_dtype_size(views[LIST].dtype);
    for (int64_t i = 0; i < count; i++) {
        int64_t index =
            cpu_read_index(job->run, job->node, cpu_view_at(&views[INDICES], 0, i), job->extent);
        if (index < 0) {
            return;
        }
        void *table = cpu_view_at(&views[TABLE], index, i);
        void *list = cpu_view_at(&views[LIST], 0, i);
        void *to = job->scatters ? table : list;
        const void *from = job->scatters ? list : table;
        /* The commonest size is worth a copy without a call. */
        if (size == sizeof(float)) {
            memcpy(to, from, sizeof(float));
        } else {
            memcpy(to, from, (size_t)size);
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
        cpu_view views[OPERANDS];
        int64_t column = position % space->columns;
        int64_t count = cpu_min(space->columns - column, end - position);
        cpu_space_locate(space, position / space->columns, column, views);
        (views[INDICES].column_stride == 0 ? move_slice : move_elements)(job, views, count);
        position += count;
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
                        .extent = cpu_extent(run, table, first)};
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
    job.space.origins[TABLE].row_stride = table->strides[first];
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
