/* Attention with a running softmax. A block of queries holds every head that shares one key head,
 * so that it makes two matrix products with each block of keys. */
#include "plugins/cpu/space.h"

#include <math.h>
#include <string.h>

enum {
    BLOCK_ROWS = 96, /* queries times heads */
    BLOCK_KEYS = 256,
    /* Multiplications that are worth handing to another thread. */
    ITEM_WORK = 1 << 16
};

enum { QUERIES, KEYS, VALUES, MASK };

/* Offsets in a member's scratch. */
typedef struct workspace {
    int64_t panel;
    int64_t queries;
    int64_t scores;
    int64_t mask;
    int64_t totals;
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
    int64_t block_rows;
    int64_t blocks_per_head;
    int64_t blocks;
    int64_t blocks_per_item;
} attention_job;

/* Row r stands for query (first + r) / group, and head (first + r) % group of the key head. */
typedef struct block {
    const attention_job *job;
    char *scratch;
    int64_t batch;
    int64_t key_head;
    int64_t first;
    int64_t rows;
    float peaks[BLOCK_ROWS];
    float sums[BLOCK_ROWS];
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
    offsets.totals =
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

/* Turns a row of scores into weights, and scales the row's earlier totals to match. */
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
    float before = part->peaks[row];
    float sum =
        kernels->exponentiate(scores + start, scores + start, end - start, &part->peaks[row]);
    if (end - start < count) {
        memset(scores, 0, (size_t)start * sizeof *scores);
        memset(scores + end, 0, (size_t)(count - end) * sizeof *scores);
    }
    if (part->peaks[row] > before && before > -INFINITY) {
        float factor = expf(before - part->peaks[row]);
        float *totals = floats_at(part, job->offsets.totals) + row * job->stride;
        kernels->scale(totals, totals, job->width, factor);
        part->sums[row] *= factor;
    }
    part->sums[row] += sum;
}

static void attend_to_keys(block *part, range keys)
{
    const attention_job *job = part->job;
    cpu_product scores = {.left = floats_at(part, job->offsets.queries),
                          .left_stride = job->depth,
                          .right =
                              view_of(part, job->node->inputs[KEYS], keys.start, part->key_head),
                          .out = floats_at(part, job->offsets.scores),
                          .out_stride = BLOCK_KEYS,
                          .rows = part->rows,
                          .columns = keys.end - keys.start,
                          .depth = job->depth,
                          .panel = floats_at(part, job->offsets.panel)};
    job->run->kernels->multiply_floats(&scores);
    for (int64_t row = 0; row < part->rows; row++) {
        weigh_row(part, row, keys);
    }
    cpu_view values = view_of(part, job->node->inputs[VALUES], keys.start, part->key_head);
    cpu_product totals = {
        .left = scores.out,
        .left_stride = BLOCK_KEYS,
        .right = {values.data, values.dtype, values.column_stride, values.row_stride},
        .out = floats_at(part, job->offsets.totals),
        .out_stride = job->stride,
        .rows = part->rows,
        .columns = job->width,
        .depth = scores.columns,
        .accumulate = true,
        .panel = scores.panel};
    job->run->kernels->multiply_floats(&totals);
}

static void attend(block *part)
{
    const attention_job *job = part->job;
    const cpu_kernels *kernels = job->run->kernels;
    float *totals = floats_at(part, job->offsets.totals);
    memset(totals, 0, (size_t)(part->rows * job->stride) * sizeof *totals);
    for (int64_t row = 0; row < part->rows; row++) {
        float *query = floats_at(part, job->offsets.queries) + row * job->depth;
        cpu_view from =
            view_of(part, job->node->inputs[QUERIES], query_of(part, row), head_of(part, row));
        kernels->scale(query, cpu_read(kernels, &from, job->depth, GANTRY_F32, query), job->depth,
                       (float)job->node->attributes->scale);
        part->peaks[row] = -INFINITY;
        part->sums[row] = 0;
    }
    int64_t end = visible_keys(job, query_of(part, part->rows - 1)).end;
    for (int64_t key = visible_keys(job, query_of(part, 0)).start; key < end; key += BLOCK_KEYS) {
        attend_to_keys(part, (range){key, cpu_min(end, key + BLOCK_KEYS)});
    }
    for (int64_t row = 0; row < part->rows; row++, totals += job->stride) {
        cpu_view to = view_of(part, job->node->output, query_of(part, row), head_of(part, row));
        kernels->scale(totals, totals, job->width, part->sums[row] == 0 ? 0 : 1 / part->sums[row]);
        cpu_write(kernels, &to, job->width, GANTRY_F32, totals);
    }
}

static void attend_blocks(const void *context, int64_t item, char *scratch)
{
    const attention_job *job = context;
    int64_t end = cpu_min(job->blocks, (item + 1) * job->blocks_per_item);
    block part = {.job = job, .scratch = scratch};
    for (int64_t index = item * job->blocks_per_item; index < end; index++) {
        int64_t head = index / job->blocks_per_head;
        part.batch = head / job->key_heads;
        part.key_head = head % job->key_heads;
        /* Later queries see more keys, and the team finishes together if those go first. */
        part.first = (job->blocks_per_head - 1 - index % job->blocks_per_head) * job->block_rows;
        part.rows = cpu_min(job->block_rows, job->queries * job->group - part.first);
        attend(&part);
    }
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
    int64_t shares = cpu_divide_up(run->device->host->threads, batches * job.key_heads);
    job.block_rows = cpu_min(BLOCK_ROWS, cpu_divide_up(rows, shares));
    job.blocks_per_head = cpu_divide_up(rows, job.block_rows);
    job.blocks = batches * job.key_heads * job.blocks_per_head;
    int64_t work = job.block_rows * cpu_min(job.keys + 1, ITEM_WORK) * (job.depth + job.width);
    job.blocks_per_item = cpu_divide_up(ITEM_WORK, work);
    cpu_for_each(run, cpu_divide_up(job.blocks, job.blocks_per_item), attend_blocks, &job);
}

bool cpu_prepare_attention(const cpu_device *device, cpu_step *step)
{
    (void)device;
    step->run = run_attention;
    step->member_bytes = plan_workspace(step->group->nodes[0]).bytes;
    return true;
}
