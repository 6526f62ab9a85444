/* Shares attention out among the warps and blocks of flash.cu. */
#include "device.h"

#include "plugins/common/lower.h"

enum { WARP = 32, STEP_KEYS = 16, MOST_WIDTH = 256, MOST_PIECES = 16 };

bool cuda_lower_attention(gpu_list *list, const gantry_node *node)
{
    const gpu_target *target = list->target;
    if (node->attributes->precision == GANTRY_PRECISION_EXACT ||
        !gpu_has_vector_cache(node, GPU_HALF_BYTES) ||
        !cuda_has_tensor_type(target, node->inputs[1]->dtype)) {
        return false;
    }
    const gantry_operand *keys = node->inputs[1];
    int64_t heads = keys->shape[0] * keys->shape[2];
    int64_t rows = gpu_elements(node->output, AXES_BELOW(3)) / heads;
    int64_t width = greatest(keys->shape[3], node->output->shape[3]);
    int64_t tile_rows = rows <= 8 || width > MOST_WIDTH / 2 ? 8 : 16;
    int64_t used_rows = least(rows, tile_rows);
    int64_t partial_bytes = used_rows * (node->output->shape[3] + 4) * (int64_t)sizeof(float);

    /* With too few tiles to fill the device, warps and then blocks share the keys of each. */
    int64_t tiles = heads * divide_up(rows, tile_rows);
    bool shares_keys = tiles < least((int64_t)target->units * 4, GPU_COUNTERS);
    int64_t warps = shares_keys && tiles <= target->units ? 8 : 4;
    while (shares_keys && warps * partial_bytes > target->shared_bytes) {
        warps /= 2;
    }
    int64_t blocks = shares_keys ? tiles : heads * divide_up(rows, tile_rows * warps);
    int64_t piece_keys = warps * 2 * STEP_KEYS;
    int64_t pieces =
        least(least(divide_up(keys->shape[1], piece_keys), MOST_PIECES), target->units / blocks);
    pieces = shares_keys ? greatest(pieces, 1) : 1;

    gpu_writer writer;
    gpu_begin_attention(&writer, list, "flash", node);
    gpu_define_quads(&writer, "Q", node->inputs[0]);
    gpu_define_quads(&writer, "Y", node->output);
    if (shares_keys) {
        gpu_define_address(&writer, "SHARES", gpu_scratch(list, blocks * pieces * partial_bytes));
        gpu_define_address(&writer, "COUNTERS", (gpu_address){GPU_COUNTER_BUFFER, 0});
    }
    gpu_define(&writer, "BRAIN_FLOATS", keys->dtype == GANTRY_BF16);
    gpu_define(&writer, "MOST_ROWS", rows);
    gpu_define(&writer, "TILE_ROWS", tile_rows);
    gpu_define(&writer, "USED_ROWS", used_rows);
    gpu_define(&writer, "KEY_WARPS", shares_keys ? warps : 1);
    gpu_define(&writer, "PIECES", pieces);
    gpu_define(&writer, "PIECE_KEYS", piece_keys);
    gpu_include(&writer, source_tensor);
    gpu_include(&writer, source_flash);
    /* A decoding block leaves half of the registers to the matvecs around it. */
    writer.resident_blocks = tile_rows == 8 && width <= MOST_WIDTH / 2 ? (int)(16 / warps) : 1;
    gpu_finish(&writer, (int)warps * WARP, blocks, pieces);
    return true;
}
