#include "core/graph/formats.h"

#include <string.h>

static uint16_t read_half(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

/* `count` low nibbles, then as many high ones. */
static inline void split_nibbles(const uint8_t *restrict bytes, int count, uint8_t *restrict quants)
{
    for (int i = 0; i < count; i++) {
        quants[i] = bytes[i] & 15;
        quants[count + i] = bytes[i] >> 4;
    }
}

/* f16 scale, 16 bytes of nibbles. */
static void decode_q4_0(const uint8_t *restrict blocks, size_t count, quant_run *restrict run)
{
    for (size_t block = 0; block < count; block++, blocks += 18) {
        run->block_scales[block] = read_half(blocks);
        split_nibbles(blocks + 2, 16, run->quants + 32 * block);
    }
}

/* f16 scale, 32 int8. */
static void decode_q8_0(const uint8_t *restrict blocks, size_t count, quant_run *restrict run)
{
    for (size_t block = 0; block < count; block++, blocks += 34) {
        run->block_scales[block] = read_half(blocks);
        for (size_t i = 0; i < 32; i++) {
            run->quants[32 * block + i] = blocks[2 + i] ^ 0x80;
        }
    }
}

/* f16 scale and minimum, 12 bytes of 6-bit group scales and minimums, 128 bytes of nibbles. */
static void decode_q4_k(const uint8_t *restrict block, size_t count, quant_run *restrict run)
{
    (void)count;
    run->block_scales[0] = read_half(block);
    run->block_minimums[0] = read_half(block + 2);
    const uint8_t *scales = block + 4;
    const uint8_t *minimums = block + 8;
    const uint8_t *shared = block + 12;
    for (size_t i = 0; i < 4; i++) {
        run->group_scales[i] = (int8_t)(scales[i] & 63);
        run->group_minimums[i] = minimums[i] & 63;
        run->group_scales[4 + i] = (int8_t)((shared[i] & 15) | (scales[i] >> 6) << 4);
        run->group_minimums[4 + i] = (uint8_t)(shared[i] >> 4 | (minimums[i] >> 6) << 4);
        split_nibbles(block + 16 + 32 * i, 32, run->quants + 64 * i);
    }
}

/* 128 bytes of low nibbles, 64 of high bit pairs, 16 int8 group scales, f16 scale. */
static void decode_q6_k(const uint8_t *restrict block, size_t count, quant_run *restrict run)
{
    (void)count;
    for (size_t half = 0; half < 2; half++) {
        uint8_t *quants = run->quants + 128 * half;
        const uint8_t *high = block + 128 + 32 * half;
        split_nibbles(block + 64 * half, 64, quants);
        for (int i = 0; i < 32; i++) {
            quants[i] |= (uint8_t)(high[i] << 4 & 0x30);
            quants[32 + i] |= (uint8_t)(high[i] << 2 & 0x30);
            quants[64 + i] |= (uint8_t)(high[i] & 0x30);
            quants[96 + i] |= (uint8_t)(high[i] >> 2 & 0x30);
        }
    }
    memcpy(run->group_scales, block + 192, 16);
    run->block_scales[0] = read_half(block + 208);
}

#define FORMAT(name, bytes, low, high, zero, group, block, minimums)                               \
    {                                                                                              \
        {sizeof(gantry_dtype_info), #name, block, bytes},                                          \
            {low, high, zero, group, block, minimums}, decode_##name                               \
    }

static const block_format formats[] = {
    [0] = FORMAT(q4_0, 18, 4, 0, 8, 32, 32, false),
    [GANTRY_Q8_0 - GANTRY_Q4_0] = FORMAT(q8_0, 34, 8, 0, 128, 32, 32, false),
    [GANTRY_Q4_K - GANTRY_Q4_0] = FORMAT(q4_k, 144, 4, 0, 0, 32, 256, true),
    [GANTRY_Q6_K - GANTRY_Q4_0] = FORMAT(q6_k, 210, 4, 2, 32, 16, 256, false),
};

const block_format *block_format_of(gantry_dtype dtype)
{
    size_t index = (size_t)dtype - GANTRY_Q4_0;
    return index < sizeof formats / sizeof *formats ? &formats[index] : NULL;
}
