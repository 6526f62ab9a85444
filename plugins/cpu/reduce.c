/* Reductions and scans. A tile of neighbouring lines is combined either all at once, a line in each
 * lane, or line by line: whichever reads memory in order. */
#include "plugins/cpu/space.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    CHUNK = 4096,
    /* With fewer tiles than this, long lines are cut into parts. The cuts depend on the shape
     * alone, so results do not change with the number of threads. */
    ENOUGH_ITEMS = 64,
    SHORT_LINE = 16
};

/* The totals of a tile in the wide dtype, and where each was last improved. */
typedef struct totals {
    uint64_t values[CHUNK];
    int64_t positions[CHUNK];
} totals;

typedef struct member_scratch {
    totals own;
    uint64_t input[CHUNK];
    uint64_t output[CHUNK];
} member_scratch;

typedef struct reduce_job {
    const cpu_kernels *kernels;
    cpu_space space; /* of the lines: x, then the output */
    gantry_dtype wide;
    int64_t size; /* of the wide dtype */
    gantry_reduction reduction;
    bool finds; /* arg-min or arg-max */
    bool scans;
    bool in_lanes;
    uint64_t identity;
    int64_t length;
    int64_t strides[2];
    int64_t width; /* of a tile */
    int64_t tiles_across;
    int64_t parts;
    totals *partials;
} reduce_job;

/* Views whose rows run along the lines, and whose columns are the lines. Returns how many. */
static int64_t locate_tile(const reduce_job *job, int64_t tile, cpu_view views[2])
{
    int64_t column = tile % job->tiles_across * job->width;
    cpu_space_locate(&job->space, tile / job->tiles_across, column, views);
    views[0].row_stride = job->strides[0];
    views[1].row_stride = job->strides[1];
    return cpu_min(job->width, job->space.columns - column);
}

static cpu_view line_of(const cpu_view *view, int64_t line, int64_t start)
{
    return (cpu_view){cpu_view_at(view, start, line), view->dtype, 0, view->row_stride};
}

/* Returns whether the values changed a line's total. */
static bool fold(const reduce_job *job, void *total, const void *values, int64_t count)
{
    uint64_t before;
    if (job->finds) {
        memcpy(&before, total, (size_t)job->size);
    }
    job->kernels->fold[job->wide][job->reduction](total, values, count);
    return job->finds && memcmp(&before, total, (size_t)job->size) != 0;
}

static void combine_lanes(const reduce_job *job, totals *out, const void *values, int64_t lines)
{
    static const gantry_op ops[] = {GANTRY_OP_ADD, GANTRY_OP_MULTIPLY, GANTRY_OP_MINIMUM,
                                    GANTRY_OP_MAXIMUM};
    job->kernels->map[job->wide][ops[job->reduction]](out->values,
                                                      (const void *[]){out->values, values}, lines);
}

static void combine_in_lanes(const reduce_job *job, const cpu_view views[2], int64_t lines,
                             int64_t start, int64_t end, totals *out, member_scratch *scratch)
{
    for (int64_t position = start; position < end; position++) {
        cpu_view x = cpu_view_from(&views[0], position, 0);
        const void *values = cpu_read(job->kernels, &x, lines, job->wide, scratch->input);
        if (job->finds) {
            job->kernels->improve[job->wide][job->reduction](out->values, out->positions, values,
                                                             position, lines);
        } else {
            combine_lanes(job, out, values, lines);
        }
        if (job->scans) {
            cpu_view to = cpu_view_from(&views[1], position, 0);
            cpu_write(job->kernels, &to, lines, job->wide, out->values);
        }
    }
}

static void combine_line(const reduce_job *job, const cpu_view views[2], int64_t line,
                         int64_t start, int64_t end, totals *out, member_scratch *scratch)
{
    void *total = (char *)out->values + line * job->size;

    for (int64_t position = start; position < end; position += CHUNK) {
        int64_t count = cpu_min(CHUNK, end - position);
        cpu_view x = line_of(&views[0], line, position);
        const void *values = cpu_read(job->kernels, &x, count, job->wide, scratch->input);
        if (job->scans) {
            cpu_view to = line_of(&views[1], line, position);
            job->kernels->scan[job->wide][job->reduction](total, scratch->output, values, count);
            cpu_write(job->kernels, &to, count, job->wide, scratch->output);
        } else if (fold(job, total, values, count)) {
            out->positions[line] = position + job->kernels->find[job->wide](total, values, count);
        }
    }
}

static void write_totals(const reduce_job *job, const cpu_view *to, int64_t lines,
                         const totals *result)
{
    if (job->finds) {
        cpu_write(job->kernels, to, lines, GANTRY_I64, result->positions);
    } else {
        cpu_write(job->kernels, to, lines, job->wide, result->values);
    }
}

static void combine_part(const void *context, int64_t item, char *memory)
{
    const reduce_job *job = context;
    member_scratch *scratch = (member_scratch *)memory;
    totals *out = job->parts > 1 ? &job->partials[item] : &scratch->own;
    cpu_view views[2];
    int64_t lines = locate_tile(job, item / job->parts, views);
    int64_t part_length = cpu_divide_up(job->length, job->parts);
    int64_t start = item % job->parts * part_length;
    int64_t end = cpu_min(job->length, start + part_length);
    job->kernels->move(&(cpu_view){out->values, job->wide, 0, 1},
                       &(cpu_view){(void *)&job->identity, job->wide, 0, 0}, 1, lines);
    for (int64_t line = 0; job->finds && line < lines; line++) {
        out->positions[line] = start;
    }
    if (job->in_lanes) {
        combine_in_lanes(job, views, lines, start, end, out, scratch);
    } else {
        for (int64_t line = 0; line < lines; line++) {
            combine_line(job, views, line, start, end, out, scratch);
        }
    }
    if (job->parts == 1 && !job->scans) {
        write_totals(job, &views[1], lines, out);
    }
}

static void join_parts(const void *context, int64_t tile, char *memory)
{
    (void)memory;
    const reduce_job *job = context;
    totals *first = &job->partials[tile * job->parts];
    cpu_view views[2];
    int64_t lines = locate_tile(job, tile, views);
    for (const totals *part = first + 1; part < first + job->parts; part++) {
        if (!job->finds) {
            combine_lanes(job, first, part->values, lines);
            continue;
        }
        for (int64_t line = 0; line < lines; line++) {
            int64_t offset = line * job->size;
            if (fold(job, (char *)first->values + offset, (const char *)part->values + offset, 1)) {
                first->positions[line] = part->positions[line];
            }
        }
    }
    write_totals(job, &views[1], lines, first);
}

/* Conversions saturate, so infinity becomes the highest value of any dtype. */
static void set_identity(reduce_job *job, gantry_dtype dtype)
{
    const double identities[] = {0, 1, INFINITY, -INFINITY};
    uint64_t narrow;
    job->kernels->convert[GANTRY_F64][dtype](&narrow, (const void *[]){&identities[job->reduction]},
                                             1);
    job->kernels->convert[dtype][job->wide](&job->identity, (const void *[]){&narrow}, 1);
}

/* Returns the number of tiles. */
static int64_t cut_work(reduce_job *job)
{
    const cpu_space *space = &job->space;
    bool neighbours_closer = llabs(space->origins[0].column_stride) < llabs(job->strides[0]);
    job->in_lanes =
        space->columns >= SHORT_LINE / 2 && (neighbours_closer || job->length < SHORT_LINE);
    int64_t length = cpu_max(job->length, 1);
    int64_t width = job->in_lanes ? CHUNK : cpu_divide_up(CPU_ITEM_ELEMENTS, length);
    job->width = cpu_min(space->columns, cpu_min(width, CHUNK));
    job->tiles_across = cpu_divide_up(space->columns, job->width);
    int64_t tiles = space->rows * job->tiles_across;
    int64_t parts = cpu_min(length * job->width / CPU_ITEM_ELEMENTS, length / SHORT_LINE);
    job->parts = job->scans ? 1 : cpu_max(1, cpu_min(parts, ENOUGH_ITEMS / tiles));
    return tiles;
}

static void run_reduction(cpu_run *run)
{
    const gantry_node *node = run->step->group->nodes[0];
    const gantry_operand *x = node->inputs[0];
    int axis = node->attributes->axis;
    gantry_reduction reduction = node->attributes->reduction;
    gantry_dtype wide =
        run->kernels->fold[x->dtype][GANTRY_REDUCE_SUM] ? x->dtype : cpu_wide_dtype(x->dtype);
    reduce_job job = {.kernels = run->kernels,
                      .wide = wide,
                      .size = cpu_dtype_size(wide),
                      .reduction = reduction == GANTRY_REDUCE_ARGMIN   ? GANTRY_REDUCE_MIN
                                   : reduction == GANTRY_REDUCE_ARGMAX ? GANTRY_REDUCE_MAX
                                                                       : reduction,
                      .finds = reduction >= GANTRY_REDUCE_ARGMIN,
                      .scans = node->op == GANTRY_OP_SCAN,
                      .length = cpu_extent(run, x, axis),
                      .strides = {x->strides[axis], node->output->strides[axis]},
                      .partials = (totals *)run->scratch};
    cpu_space_across(&job.space, run, 2, (const gantry_operand *[]){x, node->output}, 1U << axis);
    if (job.space.rows == 0 || job.space.columns == 0) {
        return;
    }
    set_identity(&job, x->dtype);
    int64_t tiles = cut_work(&job);
    cpu_for_each(run, tiles * job.parts, combine_part, &job);
    if (job.parts > 1 && !gantry_launch_cancelled(run->launch)) {
        cpu_for_each(run, tiles, join_parts, &job);
    }
}

bool cpu_prepare_reduction(const cpu_device *device, cpu_step *step)
{
    (void)device;
    const gantry_operand *x = step->group->nodes[0]->inputs[0];
    int64_t elements = 1;
    for (int axis = 0; axis < x->rank; axis++) {
        elements *= x->shape[axis];
    }
    /* A narrow last tile can add as many parts again as the elements account for. */
    int64_t parts = cpu_min(ENOUGH_ITEMS, elements / CPU_ITEM_ELEMENTS * 2);
    step->run = run_reduction;
    cpu_reserve(&step->shared_bytes, parts, sizeof(totals));
    cpu_reserve(&step->member_bytes, 1, sizeof(member_scratch));
    return true;
}
