/* Shares attention of many rows out among the blocks of flash.glsl. */
#include "device.h"

#include "plugins/common/lower.h"

/* With fewer queries, a block for each row fills the device better. */
enum { FEWEST_QUERIES = 16, WARPS = 4, STEP_KEYS = 32, WIDTH_STEP = 16, VECTOR_BYTES = 16 };

static int64_t shared_bytes(int64_t block_rows, int64_t keys, int64_t key_width,
                            int64_t value_width)
{
    int64_t staged =
        greatest(block_rows * ((key_width / 8) + 1), keys * (((key_width + value_width) / 8) + 2));
    return (staged + (block_rows * ((keys / 4) + (keys / 8) + 2))) * VECTOR_BYTES;
}

bool vulkan_lower_attention(gpu_list *list, const gantry_node *node)
{
    const gpu_target *target = list->target;
    const gantry_operand *keys = node->inputs[1];
    int64_t key_width = keys->shape[3];
    int64_t value_width = node->output->shape[3];
    int64_t block_rows = (int64_t)WARPS * target->generation;
    if (node->attributes->precision == GANTRY_PRECISION_EXACT ||
        !gpu_has_vector_cache(node, GPU_HALF_BYTES) || keys->dtype != GANTRY_F16 ||
        node->output->shape[1] < FEWEST_QUERIES || key_width % WIDTH_STEP != 0 ||
        value_width % WIDTH_STEP != 0 ||
        shared_bytes(block_rows, STEP_KEYS, key_width, value_width) > target->shared_bytes) {
        return false;
    }
    int64_t heads = keys->shape[0] * keys->shape[2];
    int64_t rows = gpu_elements(node->output, AXES_BELOW(3)) / heads;
    gpu_writer writer;
    gpu_begin_attention(&writer, list, "flash", node);
    gpu_define_quads(&writer, "Q", node->inputs[0]);
    gpu_define_quads(&writer, "Y", node->output);
    gpu_define(&writer, "MOST_ROWS", rows);
    gpu_define(&writer, "STEP_KEYS", STEP_KEYS);
    gpu_include(&writer, source_matrices);
    gpu_include(&writer, source_flash);
    gpu_finish(&writer, WARPS * target->shuffle_width, heads * divide_up(rows, block_rows), 1);
    return true;
}
