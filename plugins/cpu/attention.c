/* Attention with a running softmax. A block of queries holds every head that shares one key head,
 * so that it makes two matrix products with each block of keys. */
#include "plugins/cpu/space.h"

#include <math.h>
#include <string.h>

enum {
    BLOCK_ROWS = 96, /* queries times heads */
    BLOCK_KEYS = 256,
    /* Multiplications that are worth handing to another thread. */
    ITEM_WORK = 1 << 14,
    /* With fewer blocks than this for each thread, their keys are cut into parts. */
    ITEMS_PER_THREAD = 4,
    LEAST_PART_KEYS = 128
};

enum { QUERIES, KEYS, VALUES, MASK };

/* Offsets in a member's scratch. */
typedef struct workspace {
    int64_t panel;
    int64_t queries;
    int64_t scores;
    int64_t mask;
    int64_t progress;
    int64_t bytes;
} workspace;

typedef struct attention_job {
    const cpu_run *run;
    const gantry_node *node;
    workspace offsets;
    int64_t queries;
    int64_t keys;
    int64_t key_heads;
    int64_t group; /* heads for each key head */
    int64_t depth;
    int64_t width;  /* of the values */
    int64_t stride; /* of the totals */
    int64_t blocks_per_head;
    int64_t blocks;
    int64_t parts; /* of each block */
    int64_t parts_per_item;
} attention_job;

/* The softmax of a block so far. */
typedef struct progress {
    float peaks[BLOCK_ROWS];
    float sums[BLOCK_ROWS];
    float totals[];
} progress;

/* Row r stands for query (first + r) / group, and head (first + r) % group of the key head. */
typedef struct block {
    const attention_job *job;
    char *scratch;
    int64_t batch;
    int64_t key_head;
    int64_t first;
    int64_t rows;
    progress *softmax;
} block;

typedef struct range {
    int64_t start;
    int64_t end;
} range;

static workspace plan_workspace(const gantry_node *node)
{
    workspace offsets = {0};
    int64_t rows = BLOCK_ROWS * (int64_t)sizeof(float);
    offsets.panel = cpu_reserve(&offsets.bytes, CPU_PANEL_BYTES, 1);
    offsets.queries = cpu_reserve(&offsets.bytes, node->inputs[QUERIES]->shape[3], rows);
    offsets.scores = cpu_reserve(&offsets.bytes, BLOCK_KEYS, rows);
    offsets.mask = cpu_reserve(&offsets.bytes, BLOCK_KEYS, sizeof(float));
    offsets.progress = cpu_reserve(&offsets.bytes, 1, sizeof(progress));
    cpu_reserve(&offsets.bytes, cpu_round_up(node->output->shape[3], CPU_COLUMN_STEP), rows);
    return offsets;
}

/* Its rows run along axis 1 and its columns along axis 3. */
static cpu_view view_of(const block *part, const gantry_operand *operand, int64_t second,
                        int64_t third)
{
    const int64_t *strides = operand->strides;
    int64_t offset = part->batch * strides[0] + second * strides[1] + third * strides[2];
    char *origin = gantry_operand_address(operand, part->job->run->launch);
    return (cpu_view){origin + offset * cpu_dtype_size(operand->dtype), operand->dtype, strides[1],
                      strides[3]};
}

static int64_t query_of(const block *part, int64_t row)
{
    return (part->first + row) / part->job->group;
}

static int64_t head_of(const block *part, int64_t row)
{
    return part->key_head * part->job->group + (part->first + row) % part->job->group;
}

static float *floats_at(const block *part, int64_t offset)
{
    return (float *)(part->scratch + offset);
}

static range visible_keys(const attention_job *job, int64_t query)
{
    const gantry_attributes *attributes = job->node->attributes;
    if (!attributes->causal) {
        return (range){0, job->keys};
    }
    int64_t end = cpu_max(0, query + 1 + job->keys - job->queries);
    return (range){attributes->window > 0 ? cpu_max(0, end - attributes->window) : 0, end};
}

static void raise_peak(const attention_job *job, progress *softmax, int64_t row, float peak)
{
    if (peak > softmax->peaks[row] && softmax->peaks[row] > -INFINITY) {
        float factor = expf(softmax->peaks[row] - peak);
        float *totals = softmax->totals + row * job->stride;
        job->run->kernels->scale(totals, totals, job->width, factor);
        softmax->sums[row] *= factor;
    }
    softmax->peaks[row] = peak;
}

/* Turns a row of scores into weights. */
static void weigh_row(block *part, int64_t row, range keys)
{
    const attention_job *job = part->job;
    const cpu_kernels *kernels = job->run->kernels;
    float *scores = floats_at(part, job->offsets.scores) + row * BLOCK_KEYS;
    range seen = visible_keys(job, query_of(part, row));
    int64_t count = keys.end - keys.start;
    int64_t start = cpu_min(count, cpu_max(0, seen.start - keys.start));
    int64_t end = cpu_min(count, cpu_max(start, seen.end - keys.start));
    if (job->node->input_count > MASK) {
        cpu_view mask =
            view_of(part, job->node->inputs[MASK], head_of(part, row), query_of(part, row));
        mask = cpu_view_from(&mask, 0, keys.start);
        const void *terms =
            cpu_read(kernels, &mask, count, GANTRY_F32, floats_at(part, job->offsets.mask));
        kernels->map[GANTRY_F32][GANTRY_OP_ADD](scores, (const void *[]){scores, terms}, count);
    }
    float peak = part->softmax->peaks[row];
    float sum = kernels->exponentiate(scores + start, scores + start, end - start, &peak);
    if (end - start < count) {
        memset(scores, 0, (size_t)start * sizeof *scores);
        memset(scores + end, 0, (size_t)(count - end) * sizeof *scores);
    }
    raise_peak(job, part->softmax, row, peak);
    part->softmax->sums[row] += sum;
}

/* Nothing unless its rows are contiguous. */
static cpu_lookahead aim_at(const cpu_view *view, int64_t row, int64_t columns)
{
    int64_t size = cpu_dtype_size(view->dtype);
    return (cpu_lookahead){.row =
                               (uintptr_t)view->data + (uintptr_t)(row * view->row_stride * size),
                           .row_bytes = view->column_stride == 1 ? columns * size : 0,
                           .row_stride = view->row_stride * size};
}

static void attend_to_keys(block *part, range keys)
{
    const attention_job *job = part->job;
    cpu_view values = view_of(part, job->node->inputs[VALUES], keys.start, part->key_head);
    cpu_product scores = {.left = floats_at(part, job->offsets.queries),
                          .left_stride = job->depth,
                          .right =
                              view_of(part, job->node->inputs[KEYS], keys.start, part->key_head),
                          .out = floats_at(part, job->offsets.scores),
                          .out_stride = BLOCK_KEYS,
                          .rows = part->rows,
                          .columns = keys.end - keys.start,
                          .depth = job->depth,
                          .panel = floats_at(part, job->offsets.panel),
                          .next = aim_at(&values, 0, job->width)};
    job->run->kernels->multiply_floats(&scores);
    for (int64_t row = 0; row < part->rows; row++) {
        weigh_row(part, row, keys);
    }
    cpu_product totals = {.left = scores.out,
                          .left_stride = BLOCK_KEYS,
                          .right = cpu_view_transposed(&values),
                          .out = part->softmax->totals,
                          .out_stride = job->stride,
                          .rows = part->rows,
                          .columns = job->width,
                          .depth = scores.columns,
                          .accumulate = true,
                          .panel = scores.panel,
                          .next = aim_at(&scores.right, scores.columns, job->depth)};
    job->run->kernels->multiply_floats(&totals);
}

static void attend(block *part, int64_t share)
{
    const attention_job *job = part->job;
    const cpu_kernels *kernels = job->run->kernels;
    memset(part->softmax->totals, 0, (size_t)(part->rows * job->stride) * sizeof(float));
    for (int64_t row = 0; row < part->rows; row++) {
        float *query = floats_at(part, job->offsets.queries) + row * job->depth;
        cpu_view from =
            view_of(part, job->node->inputs[QUERIES], query_of(part, row), head_of(part, row));
        kernels->scale(query, cpu_read(kernels, &from, job->depth, GANTRY_F32, query), job->depth,
                       (float)job->node->attributes->scale);
        part->softmax->peaks[row] = -INFINITY;
        part->softmax->sums[row] = 0;
    }
    int64_t start = visible_keys(job, query_of(part, 0)).start;
    int64_t end = visible_keys(job, query_of(part, part->rows - 1)).end;
    int64_t length = cpu_divide_up(end - start, job->parts);
    start += share * length;
    end = cpu_min(end, start + length);
    for (int64_t key = start; key < end && !gantry_launch_cancelled(job->run->launch);
         key += BLOCK_KEYS) {
        attend_to_keys(part, (range){key, cpu_min(end, key + BLOCK_KEYS)});
    }
}

static void write_block(const block *part)
{
    const attention_job *job = part->job;
    for (int64_t row = 0; row < part->rows; row++) {
        float *totals = part->softmax->totals + row * job->stride;
        float sum = part->softmax->sums[row];
        cpu_view to = view_of(part, job->node->output, query_of(part, row), head_of(part, row));
        float *out = cpu_is_plain(&to, GANTRY_F32) ? to.data : totals;
        job->run->kernels->scale(out, totals, job->width, sum == 0 ? 0 : 1 / sum);
        cpu_write(job->run->kernels, &to, job->width, GANTRY_F32, out);
    }
}

static progress *shared_progress(const attention_job *job, int64_t index)
{
    return (progress *)(job->run->scratch + index * (job->offsets.bytes - job->offsets.progress));
}

static block find_block(const attention_job *job, int64_t index, char *scratch)
{
    int64_t head = index / job->blocks_per_head;
    /* Later queries see more keys, and the team finishes together if those go first. */
    int64_t first = (job->blocks_per_head - 1 - index % job->blocks_per_head) * BLOCK_ROWS;
    return (block){.job = job,
                   .scratch = scratch,
                   .batch = head / job->key_heads,
                   .key_head = head % job->key_heads,
                   .first = first,
                   .rows = cpu_min(BLOCK_ROWS, job->queries * job->group - first),
                   .softmax = (progress *)(scratch + job->offsets.progress)};
}

static void attend_parts(const void *context, int64_t item, char *scratch)
{
    const attention_job *job = context;
    int64_t end = cpu_min(job->blocks * job->parts, (item + 1) * job->parts_per_item);
    for (int64_t index = item * job->parts_per_item; index < end; index++) {
        block part = find_block(job, index / job->parts, scratch);
        if (job->parts > 1) {
            part.softmax = shared_progress(job, index);
        }
        attend(&part, index % job->parts);
        if (job->parts == 1) {
            write_block(&part);
        }
    }
}

static void join_parts(const attention_job *job, int64_t index)
{
    block whole = find_block(job, index, job->run->scratch);
    progress *all = whole.softmax = shared_progress(job, index * job->parts);
    for (int64_t share = 1; share < job->parts; share++) {
        progress *next = shared_progress(job, index * job->parts + share);
        for (int64_t row = 0; row < whole.rows; row++) {
            float *totals = all->totals + row * job->stride;
            float peak = fmaxf(all->peaks[row], next->peaks[row]);
            raise_peak(job, all, row, peak);
            raise_peak(job, next, row, peak);
            all->sums[row] += next->sums[row];
            job->run->kernels->map[GANTRY_F32][GANTRY_OP_ADD](
                totals, (const void *[]){totals, next->totals + row * job->stride}, job->width);
        }
    }
    write_block(&whole);
}

static void run_attention(cpu_run *run)
{
    const gantry_node *node = run->step->group->nodes[0];
    int64_t batches = cpu_extent(run, node->output, 0);
    int64_t heads = cpu_extent(run, node->output, 2);
    attention_job job = {.run = run,
                         .node = node,
                         .offsets = plan_workspace(node),
                         .queries = cpu_extent(run, node->output, 1),
                         .keys = cpu_extent(run, node->inputs[KEYS], 1),
                         .key_heads = cpu_extent(run, node->inputs[KEYS], 2),
                         .depth = cpu_extent(run, node->inputs[KEYS], 3),
                         .width = cpu_extent(run, node->output, 3)};
    if (batches == 0 || heads == 0 || job.key_heads == 0 || job.queries == 0 || job.width == 0) {
        return;
    }
    job.group = heads / job.key_heads;
    job.stride = cpu_round_up(job.width, CPU_COLUMN_STEP);
    int64_t rows = job.queries * job.group;
    job.blocks_per_head = cpu_divide_up(rows, BLOCK_ROWS);
    job.blocks = batches * job.key_heads * job.blocks_per_head;
    int threads = run->device->host->threads;
    int64_t parts = threads == 1 ? 1 : (int64_t)threads * ITEMS_PER_THREAD / job.blocks;
    job.parts = cpu_max(1, cpu_min(parts, job.keys / LEAST_PART_KEYS));
    int64_t work = cpu_min(rows, BLOCK_ROWS) * cpu_min(job.keys / job.parts + 1, ITEM_WORK) *
                   (job.depth + job.width);
    job.parts_per_item = cpu_divide_up(ITEM_WORK, work);
    cpu_for_each(run, cpu_divide_up(job.blocks * job.parts, job.parts_per_item), attend_parts,
                 &job);
    for (int64_t index = 0; job.parts > 1 && index < job.blocks; index++) {
        join_parts(&job, index);
    }
}

bool cpu_prepare_attention(const cpu_device *device, cpu_step *step)
{
    workspace offsets = plan_workspace(step->group->nodes[0]);
    step->run = run_attention;
    step->member_bytes = offsets.bytes;
    cpu_reserve(&step->shared_bytes, (int64_t)device->host->threads * ITEMS_PER_THREAD,
                offsets.bytes - offsets.progress);
    return true;
}
