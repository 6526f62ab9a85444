/* The summary op, in one pass over x [A, N, B]. A tile of results is spread over lanes in whichever
 * way reads memory in order and keeps the lanes full. */
#include "plugins/cpu/kernels/summary.h"
#include "plugins/cpu/space.h"

#include <math.h>
#include <string.h>

enum {
    MOST_LANES = 1024,
    LANE_STRIDE = MOST_LANES + 8, /* so that the fields fall into different cache sets */
    BLOCK_ELEMENTS = 2048,
    LEAST_ROWS = 8,     /* in a block, to pay for loading and storing the lanes */
    SHORT_LENGTH = 128, /* below it, merging lanes would cost more than filling them */
    PART_ELEMENTS = 32768,
    PART_ROWS = 256,
    /* With fewer tiles than this, N is cut into parts. The cuts depend on the shape alone, so
     * results do not change with the number of threads. */
    ENOUGH_ITEMS = 256
};

typedef enum lane_layout {
    ACROSS, /* a lane for each of some of B */
    FOLDED, /* B is small, so a row of lanes takes several of N; they are merged at the end */
    TURNED  /* N is small too, so a lane is one of A, gathered for each of B in turn */
} lane_layout;

typedef struct summary_job {
    const cpu_kernels *kernels;
    uint32_t statistics;
    cpu_view x;
    int64_t outer;
    int64_t length;
    int64_t inner;
    lane_layout layout;
    int64_t fold;  /* how many of N a row of lanes takes */
    int64_t width; /* the results in a tile */
    int64_t tiles;
    int64_t tiles_per_item;
    int64_t part_length;
    int64_t parts;
    double *results;
    double *partials;
} summary_job;

typedef struct member_scratch {
    double lanes[CPU_FIELDS * LANE_STRIDE];
    double rest[CPU_FIELDS * LANE_STRIDE];
    double offsets[MOST_LANES];
    double values[LEAST_ROWS * MOST_LANES];
} member_scratch;

typedef struct tile {
    cpu_view x; /* a row for each of N, and a column for each result */
    int64_t width;
    double *results;
    int64_t result_stride;
} tile;

static summary_job cut_work(const gantry_node *node)
{
    const int64_t *shape = node->inputs[0]->shape;
    summary_job job = {.statistics = node->attributes->statistics,
                       .outer = shape[0],
                       .length = shape[1],
                       .inner = shape[2],
                       .fold = 1};
    job.layout = job.inner >= CPU_SUMMARY_STEP ? ACROSS
                 : job.length >= SHORT_LENGTH  ? FOLDED
                                               : TURNED;
    if (job.layout == TURNED) {
        job.width = cpu_min(job.outer, job.length < LEAST_ROWS ? 256 : 2 * CPU_SUMMARY_STEP);
        job.tiles = cpu_divide_up(job.outer, job.width) * job.inner;
    } else {
        job.width = cpu_min(job.inner, MOST_LANES);
        job.tiles = cpu_divide_up(job.inner, job.width) * job.outer;
        job.fold = job.layout == FOLDED ? CPU_SUMMARY_STEP : 1;
    }
    int64_t least = cpu_max(PART_ELEMENTS / job.width, PART_ROWS);
    job.parts = cpu_max(1, cpu_min(job.length / least, ENOUGH_ITEMS / job.tiles));
    job.part_length = job.length / job.parts / job.fold * job.fold;
    job.tiles_per_item = cpu_max(1, CPU_ITEM_ELEMENTS / (job.length * job.width));
    return job;
}

static tile locate_tile(const summary_job *job, int64_t index)
{
    bool is_turned = job->layout == TURNED;
    int64_t across = is_turned ? job->inner : cpu_divide_up(job->inner, job->width);
    int64_t outer = index / across * (is_turned ? job->width : 1);
    int64_t inner = index % across * (is_turned ? 1 : job->width);
    int64_t plane = job->length * job->inner;
    return (tile){.x = {cpu_view_at(&job->x, 0, outer * plane + inner), job->x.dtype, job->inner,
                        is_turned ? plane : 1},
                  .width = cpu_min(job->width, is_turned ? job->outer - outer : job->inner - inner),
                  .results = job->results + outer * job->inner + inner,
                  .result_stride = is_turned ? job->inner : 1};
}

/* Gives the kernel whole steps of f32 or f64, through the scratch if the block is not that yet.
 * Lanes beyond the block's take values that mean nothing, and are never read. */
static void add_block(const summary_job *job, const cpu_lanes *lanes, cpu_block block,
                      const char *end, member_scratch *scratch)
{
    cpu_view from = block.values;
    gantry_dtype dtype = cpu_wide_dtype(from.dtype) == GANTRY_F32 ? GANTRY_F32 : GANTRY_F64;
    int64_t padded = cpu_round_up(block.columns, CPU_SUMMARY_STEP);
    if (!cpu_is_plain(&from, dtype) ||
        end - (char *)cpu_view_at(&from, block.rows - 1, 0) < padded * cpu_dtype_size(dtype)) {
        block.values = (cpu_view){scratch->values, dtype, padded, 1};
        bool is_whole = from.row_stride == padded && block.columns == padded;
        int64_t count = block.columns * (is_whole ? block.rows : 1);
        for (int64_t row = 0; row < (is_whole ? 1 : block.rows); row++) {
            cpu_view to = cpu_view_from(&block.values, row, 0);
            cpu_view line = cpu_view_from(&from, row, 0);
            cpu_write(job->kernels, &to, count, dtype,
                      cpu_read(job->kernels, &line, count, dtype, to.data));
        }
    }
    job->kernels->summary->add(lanes, &block);
}

/* Memory is read fastest in a few long streams. So a block whose rows adjoin, as part of a window
 * of that many, fetches its share of each stream of the next window. */
static void aim_at_next(const summary_job *job, cpu_block *block, int64_t rows)
{
    const int64_t window = (int64_t)CPU_STREAMS * CPU_STREAM_BYTES;
    block->next = cpu_view_from(&block->values, rows, 0);
    block->has_streams = block->values.row_stride == block->columns && job->layout != TURNED;
    if (block->has_streams) {
        int64_t inside = ((char *)block->values.data - (char *)job->x.data) % window;
        block->next.data = (char *)block->values.data - inside + window + inside / CPU_STREAMS;
    }
}

/* Leaves positions `start` to `end` of the tile in the first of the member's lanes. */
static void add_part(const summary_job *job, const tile *at, int64_t start, int64_t end,
                     const cpu_lanes *lanes, member_scratch *scratch)
{
    const char *limit = cpu_view_at(&job->x, 0, job->outer * job->length * job->inner);
    int64_t fold = job->fold;
    int64_t columns = fold * at->width;
    int64_t rows = cpu_max(BLOCK_ELEMENTS / cpu_round_up(columns, CPU_SUMMARY_STEP), LEAST_ROWS);
    cpu_block block = {.position_step = fold, .offsets = scratch->offsets};
    for (block.position = start; block.position < end; block.position += block.rows * fold) {
        int64_t left = end - block.position;
        block.rows = cpu_max(cpu_min(left / fold, rows), 1);
        block.columns = cpu_min(left, fold) * at->width;
        block.values = cpu_view_from(&at->x, block.position, 0);
        block.values.row_stride *= fold;
        aim_at_next(job, &block, rows);
        /* A last row that is not full gets lanes of its own, so as not to spoil the others. */
        cpu_lanes rest = {lanes->statistics, scratch->rest, LANE_STRIDE};
        block.is_first = block.position == start || left < fold;
        add_block(job, left < fold ? &rest : lanes, block, limit, scratch);
        if (left < fold) {
            job->kernels->summary->merge(lanes, &rest, block.columns);
        }
    }
    for (; fold > 1; fold /= 2) {
        int64_t half = fold / 2 * at->width;
        job->kernels->summary->merge(
            lanes, &(cpu_lanes){lanes->statistics, lanes->data + half, lanes->stride}, half);
    }
}

static double result_of(const summary_job *job, const cpu_lanes *lanes, int which, int64_t lane)
{
    if (which == GANTRY_STATISTIC_NAN_COUNT) {
        return (double)job->length - cpu_field(lanes, CPU_FIELD_NUMBERS)[lane];
    }
    double value = cpu_field(lanes, which)[lane];
    if (which == GANTRY_STATISTIC_DEVIATIONS) {
        double residue = cpu_field(lanes, CPU_FIELD_RESIDUE)[lane];
        double numbers = cpu_field(lanes, CPU_FIELD_NUMBERS)[lane];
        value -= residue * (residue / (numbers > 0 ? numbers : 1));
        return value < 0 ? 0 : value;
    }
    return value;
}

static void write_results(const summary_job *job, const tile *at, const cpu_lanes *lanes)
{
    double *results = at->results;
    for (uint32_t rest = job->statistics; rest; rest &= rest - 1) {
        for (int64_t lane = 0; lane < at->width; lane++) {
            results[lane * at->result_stride] = result_of(job, lanes, __builtin_ctz(rest), lane);
        }
        results += job->outer * job->inner;
    }
}

static cpu_lanes partial_of(const summary_job *job, int64_t index, int64_t part)
{
    return (cpu_lanes){job->statistics,
                       job->partials + (index * job->parts + part) * CPU_FIELDS * job->width,
                       job->width};
}

/* Gathering would otherwise wait for each line of memory in turn. The tiles for each of B
 * share their memory, so each fetches a part. */
static void fetch_next_tile(const summary_job *job, const tile *at, int64_t index)
{
    int64_t bytes = job->width * at->x.column_stride * cpu_dtype_size(at->x.dtype);
    for (int64_t offset = bytes + index % job->inner * CPU_CACHE_LINE; offset < 2 * bytes;
         offset += CPU_CACHE_LINE * job->inner) {
        __builtin_prefetch((const char *)at->x.data + offset);
    }
}

static void summarize_item(const void *context, int64_t item, char *memory)
{
    const summary_job *job = context;
    member_scratch *scratch = (member_scratch *)memory;
    cpu_lanes lanes = {job->statistics, scratch->lanes, LANE_STRIDE};
    for (int64_t lane = 0; lane < job->fold * job->width; lane++) {
        int64_t offset = job->fold > 1 ? lane / job->width : 0;
        scratch->offsets[lane] = (double)offset;
    }
    int64_t part = item % job->parts;
    int64_t first = item / job->parts * job->tiles_per_item;
    int64_t start = part * job->part_length;
    int64_t end = part + 1 < job->parts ? start + job->part_length : job->length;
    for (int64_t index = first; index < cpu_min(first + job->tiles_per_item, job->tiles); index++) {
        tile at = locate_tile(job, index);
        if (job->layout == TURNED) {
            fetch_next_tile(job, &at, index);
        }
        add_part(job, &at, start, end, &lanes, scratch);
        if (job->parts == 1) {
            write_results(job, &at, &lanes);
            continue;
        }
        cpu_lanes kept = partial_of(job, index, part);
        for (int field = 0; field < CPU_FIELDS; field++) {
            memcpy(cpu_field(&kept, field), cpu_field(&lanes, field),
                   (size_t)at.width * sizeof(double));
        }
    }
}

static void join_parts(const void *context, int64_t index, char *memory)
{
    (void)memory;
    const summary_job *job = context;
    tile at = locate_tile(job, index);
    cpu_lanes first = partial_of(job, index, 0);
    for (int64_t part = 1; part < job->parts; part++) {
        cpu_lanes next = partial_of(job, index, part);
        job->kernels->summary->merge(&first, &next, at.width);
    }
    write_results(job, &at, &first);
}

static void run_summary(cpu_run *run)
{
    const gantry_node *node = run->step->group->nodes[0];
    summary_job job = cut_work(node);
    job.kernels = run->kernels;
    job.x = (cpu_view){gantry_operand_address(node->inputs[0], run->launch), node->inputs[0]->dtype,
                       0, 1};
    job.results = gantry_operand_address(node->output, run->launch);
    job.partials = (double *)run->scratch;
    cpu_for_each(run, cpu_divide_up(job.tiles, job.tiles_per_item) * job.parts, summarize_item,
                 &job);
    if (job.parts > 1 && !gantry_launch_cancelled(run->launch)) {
        cpu_for_each(run, job.tiles, join_parts, &job);
    }
}

bool cpu_supports_summary(const gantry_node *node)
{
    const gantry_operand *x = node->inputs[0];
    bool is_row_major = true;
    for (int64_t axis = 2, stride = 1; axis >= 0; stride *= x->shape[axis--]) {
        is_row_major &= x->shape[axis] == 1 || x->strides[axis] == stride;
    }
    return is_row_major && node->output->dtype == GANTRY_F64;
}

bool cpu_prepare_summary(const cpu_device *device, cpu_step *step)
{
    (void)device;
    summary_job job = cut_work(step->group->nodes[0]);
    step->run = run_summary;
    cpu_reserve(&step->shared_bytes, job.parts > 1 ? job.tiles * job.parts * job.width : 0,
                CPU_FIELDS * sizeof(double));
    cpu_reserve(&step->member_bytes, 1, sizeof(member_scratch));
    return true;
}
