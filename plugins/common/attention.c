#include "lower.h"
#include "sources.h"

enum { BATCH, ROW, HEAD, COLUMN };
enum { MOST_WIDTH = 1024, MOST_THREADS = 128, MOST_BLOCK_ROWS = 8 };

/* Of attention_row.kernel. A second launch costs about as much as UNSHARED_KEYS keys. */
enum { VECTOR_COLUMNS = 8, MOST_VECTOR_WIDTH = 256, ROW_THREADS = 256 };
enum { UNSHARED_KEYS = 768, MOST_PIECES = 16, FEWEST_F32_KEYS = 64 };

/* Of encoder.kernel, where 16 threads share two rows. */
enum { ENCODER_ROWS = 16, ENCODER_THREADS = 8 * ENCODER_ROWS, MOST_ENCODER_WIDTH = 128 };

static gantry_dtype sum_dtype(const gantry_node *node)
{
    return node->output->dtype == GANTRY_F64 ? GANTRY_F64 : GANTRY_F32;
}

static int thread_count(const gpu_target *target)
{
    return (int)least(MOST_THREADS, target->most_threads);
}

static bool fits(const gpu_target *target, const gantry_node *node, int64_t block_rows)
{
    int64_t threads = thread_count(target);
    int64_t values = (block_rows * (node->inputs[0]->shape[COLUMN] + threads)) + threads;
    return values * gpu_type_of(sum_dtype(node))->bytes <= target->shared_bytes;
}

bool gpu_supports_attention(const gpu_target *target, const gantry_node *node)
{
    for (int i = 0; i < 3; i++) {
        const gantry_operand *operand = node->inputs[i];
        if (!gpu_is_fixed(operand, AXIS(HEAD) | AXIS(COLUMN)) || operand->shape[HEAD] < 1 ||
            operand->shape[COLUMN] < 1 || operand->shape[COLUMN] > MOST_WIDTH) {
            return false;
        }
    }
    return fits(target, node, 1);
}

static void define_heads(gpu_writer *writer, const char *name, const gantry_operand *operand,
                         int row_axis, int head_axis)
{
    gpu_define_rows(writer, name, operand, AXIS(row_axis), COLUMN);
    gpu_define_offset(writer, name, "BATCH", operand, AXIS(BATCH));
    gpu_define_offset(writer, name, "HEAD", operand, AXIS(head_axis));
}

void gpu_begin_attention(gpu_writer *writer, gpu_list *list, const char *name,
                         const gantry_node *node)
{
    const gantry_operand *queries = node->inputs[0];
    const gantry_operand *keys = node->inputs[1];
    const gantry_attributes *attributes = node->attributes;
    gpu_begin(writer, list, name);
    define_heads(writer, "Q", queries, ROW, HEAD);
    define_heads(writer, "K", keys, ROW, HEAD);
    define_heads(writer, "V", node->inputs[2], ROW, HEAD);
    define_heads(writer, "Y", node->output, ROW, HEAD);
    gpu_define(writer, "MASKED", node->input_count > 3);
    if (node->input_count > 3) {
        define_heads(writer, "MASK", node->inputs[3], HEAD, ROW);
    }
    gpu_define_count(writer, "BATCHES", queries, AXIS(BATCH));
    gpu_define_count(writer, "QUERIES", queries, AXIS(ROW));
    gpu_define_count(writer, "KEYS", keys, AXIS(ROW));
    gpu_define(writer, "KEY_HEADS", keys->shape[HEAD]);
    gpu_define(writer, "GROUP", queries->shape[HEAD] / keys->shape[HEAD]);
    gpu_define(writer, "KEY_WIDTH", keys->shape[COLUMN]);
    gpu_define(writer, "VALUE_WIDTH", node->output->shape[COLUMN]);
    gpu_define(writer, "CAUSAL", attributes->causal);
    gpu_define(writer, "WINDOW",
               attributes->causal ? least(attributes->window, keys->shape[ROW]) : 0);
    gpu_define_real(writer, "SCALE", sum_dtype(node), attributes->scale);
    gpu_include(writer, source_visible);
}

bool gpu_has_vector_cache(const gantry_node *node, int bytes)
{
    bool suits = node->inputs[0]->dtype != GANTRY_F64 &&
                 node->inputs[1]->dtype == node->inputs[2]->dtype &&
                 gpu_elements(node->inputs[0], AXES_BELOW(COLUMN)) < INT32_MAX / 2;
    for (int i = 1; i < 3; i++) {
        const gantry_operand *cache = node->inputs[i];
        suits &= gpu_type_of(cache->dtype)->bytes == bytes && gpu_has_aligned_rows(cache) &&
                 cache->shape[COLUMN] % VECTOR_COLUMNS == 0 &&
                 cache->shape[COLUMN] <= MOST_VECTOR_WIDTH && cache->shape[ROW] < INT32_MAX / 2;
    }
    return suits;
}

/* With few rows and many keys, blocks share the keys of a row, and a second launch merges them. */
static void lower_by_rows(gpu_list *list, const gantry_node *node)
{
    const gpu_target *target = list->target;
    const gantry_operand *keys = node->inputs[1];
    int64_t rows = gpu_elements(node->output, AXES_BELOW(COLUMN));
    int64_t width = node->output->shape[COLUMN];
    int bytes = gpu_type_of(keys->dtype)->bytes;
    int threads = (int)least(ROW_THREADS, target->most_threads);
    int lanes =
        power_of_two(greatest(greatest(keys->shape[COLUMN], width) / VECTOR_COLUMNS, 4), threads);
    int64_t pieces = keys->shape[ROW] <= UNSHARED_KEYS ? 1 : (int64_t)target->units * 4 / rows;
    pieces = greatest(least(pieces, greatest(MOST_PIECES, keys->shape[ROW] / UNSHARED_KEYS)), 1);
    gpu_address shares =
        gpu_scratch(list, pieces > 1 ? rows * pieces * (width + 2) * (int64_t)sizeof(float) : 0);
    for (int merges = 0; merges <= (pieces > 1); merges++) {
        gpu_writer writer;
        gpu_begin_attention(&writer, list, merges ? "merge" : "attention_row", node);
        gpu_define_quads(&writer, "Q", node->inputs[0]);
        if (pieces > 1) {
            gpu_define_address(&writer, "SHARES", shares);
        }
        gpu_define(&writer, "BRAIN_FLOATS", keys->dtype == GANTRY_BF16);
        gpu_define(&writer, "LANES", lanes);
        gpu_define(&writer, "CACHE_BYTES", bytes);
        gpu_define(&writer, "DEPTH", least(lanes / 2, 16 / bytes));
        gpu_define(&writer, "PIECES", pieces);
        gpu_define(&writer, "MERGES", merges);
        gpu_include(&writer, source_attention_row);
        gpu_finish(&writer, threads, gpu_useful_blocks(list, rows), merges ? 1 : pieces);
    }
}

/* False unless many queries see all keys, in f32. */
static bool lower_encoder(gpu_list *list, const gantry_node *node)
{
    const gantry_operand *queries = node->inputs[0];
    bool suits = !node->attributes->causal && queries->shape[ROW] >= ENCODER_ROWS &&
                 list->target->most_threads >= ENCODER_THREADS;
    int64_t width = 0;
    for (int i = 0; i < 3; i++) {
        suits &= node->inputs[i]->dtype == GANTRY_F32 && node->inputs[i]->shape[COLUMN] % 4 == 0;
        width = greatest(width, round_up(node->inputs[i]->shape[COLUMN], 16));
    }
    int64_t keys = width <= MOST_ENCODER_WIDTH / 2 ? 64 : 32;
    int64_t shared = (ENCODER_ROWS + keys) * (width + 4) + ENCODER_ROWS * (keys + 20);
    if (!suits || width > MOST_ENCODER_WIDTH ||
        shared * (int64_t)sizeof(float) > list->target->shared_bytes) {
        return false;
    }
    gpu_writer writer;
    gpu_begin_attention(&writer, list, "encoder", node);
    gpu_define_quads(&writer, "K", node->inputs[1]);
    gpu_define_quads(&writer, "V", node->inputs[2]);
    gpu_define(&writer, "BLOCK_KEYS", keys);
    gpu_include(&writer, source_encoder);
    int64_t heads = queries->shape[BATCH] * node->inputs[1]->shape[HEAD];
    int64_t rows = gpu_elements(queries, AXES_BELOW(COLUMN)) / heads;
    gpu_finish(&writer, ENCODER_THREADS,
               gpu_useful_blocks(list, heads * divide_up(rows, ENCODER_ROWS)), 1);
    return true;
}

void gpu_lower_attention(gpu_list *list, const gantry_node *node)
{
    const gpu_target *target = list->target;
    if (gpu_elements(node->output, ALL_AXES) == 0 ||
        (target->lower_attention && target->lower_attention(list, node)) ||
        lower_encoder(list, node)) {
        return;
    }
    const gantry_operand *queries = node->inputs[0];
    if (gpu_has_vector_cache(node, GPU_HALF_BYTES) ||
        (gpu_has_vector_cache(node, sizeof(float)) && queries->shape[ROW] < ENCODER_ROWS &&
         node->inputs[1]->shape[ROW] >= FEWEST_F32_KEYS)) {
        lower_by_rows(list, node);
        return;
    }
    int64_t heads = queries->shape[BATCH] * node->inputs[1]->shape[HEAD];
    int64_t rows = gpu_elements(queries, AXES_BELOW(COLUMN)) / heads;
    /* More rows share each key, but leave fewer blocks. */
    int block_rows = power_of_two(least(rows, heads * rows / target->units), MOST_BLOCK_ROWS);
    while (!fits(target, node, block_rows)) {
        block_rows /= 2;
    }
    gpu_writer writer;
    gpu_begin_attention(&writer, list, "attention", node);
    gpu_define(&writer, "BLOCK_ROWS", block_rows);
    gpu_emit(&writer, "#define SUM %s\n", gpu_type_of(sum_dtype(node))->held);
    gpu_include(&writer, source_attention);
    gpu_finish(&writer, thread_count(target),
               gpu_useful_blocks(list, heads * divide_up(rows, block_rows)), 1);
}
