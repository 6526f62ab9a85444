#include "lower.h"
#include "sources.h"

enum { BATCH, ROW, HEAD, COLUMN };
enum { MOST_WIDTH = 1024, MOST_THREADS = 128, MOST_BLOCK_ROWS = 8 };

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

void gpu_lower_attention(gpu_list *list, const gantry_node *node)
{
    const gpu_target *target = list->target;
    if (gpu_elements(node->output, ALL_AXES) == 0 ||
        (target->lower_attention && target->lower_attention(list, node))) {
        return;
    }
    const gantry_operand *queries = node->inputs[0];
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
