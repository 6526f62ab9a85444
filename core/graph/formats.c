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

/* Splits 32 bytes into fields of `bits` bits. The lowest fields go to the first 32 quants, at bit
 * `position`, the next ones to the next 32, and so on. */
static inline void add_fields(const uint8_t *restrict bytes, int bits, int position,
                              uint8_t *restrict quants)
{
#pragma GCC unroll 8
    for (int shift = 0; shift < 8; shift += bits, quants += 32) {
        for (int i = 0; i < 32; i++) {
            quants[i] |= (uint8_t)((bytes[i] >> shift & ((1 << bits) - 1)) << position);
        }
    }
}

/* Bit i of four bytes becomes the fifth bit of quant i. */
static inline void add_fifth_bits(const uint8_t *restrict bytes, uint8_t *restrict quants)
{
#pragma GCC unroll 8
    for (size_t quad = 0; quad < 8; quad++) {
        uint32_t four;
        memcpy(&four, quants + 4 * quad, sizeof four);
        /* The product has a copy of the nibble at every seventh bit. */
        four |= ((uint32_t)bytes[quad / 2] >> quad % 2 * 4 & 15U) * 0x02040810U & 0x10101010U;
        memcpy(quants + 4 * quad, &four, sizeof four);
    }
}

/* f16 scale, perhaps an f16 to add, perhaps 4 bytes of fifth bits, 16 bytes of nibbles. */
static inline void decode_small_blocks(const uint8_t *restrict blocks, size_t count, bool adds,
                                       bool five_bits, quant_run *restrict run)
{
    for (size_t block = 0; block < count; block++) {
        const uint8_t *fifth_bits = blocks + (adds ? 4 : 2);
        const uint8_t *nibbles = fifth_bits + (five_bits ? 4 : 0);
        run->block_scales[block] = read_half(blocks);
        if (adds) {
            run->block_minimums[block] = read_half(blocks + 2) ^ 0x8000;
        }
        split_nibbles(nibbles, 16, run->quants + 32 * block);
        if (five_bits) {
            add_fifth_bits(fifth_bits, run->quants + 32 * block);
        }
        blocks = nibbles + 16;
    }
}

static void decode_q4_0(const uint8_t *restrict blocks, size_t count, quant_run *restrict run)
{
    decode_small_blocks(blocks, count, false, false, run);
}

static void decode_q4_1(const uint8_t *restrict blocks, size_t count, quant_run *restrict run)
{
    decode_small_blocks(blocks, count, true, false, run);
}

static void decode_q5_0(const uint8_t *restrict blocks, size_t count, quant_run *restrict run)
{
    decode_small_blocks(blocks, count, false, true, run);
}

static void decode_q5_1(const uint8_t *restrict blocks, size_t count, quant_run *restrict run)
{
    decode_small_blocks(blocks, count, true, true, run);
}

static void decode_iq4_nl(const uint8_t *restrict blocks, size_t count, quant_run *restrict run)
{
    decode_q4_0(blocks, count, run);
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

static inline void split_bit_pairs(const uint8_t *restrict bytes, quant_run *restrict run)
{
    memset(run->quants, 0, sizeof run->quants);
    add_fields(bytes, 2, 0, run->quants);
    add_fields(bytes + 32, 2, 0, run->quants + 128);
}

/* 16 bytes of 4-bit group scales and minimums, 64 of bit pairs, f16 scale and minimum. */
static void decode_q2_k(const uint8_t *restrict block, size_t count, quant_run *restrict run)
{
    (void)count;
    memcpy(run->group_scales, block, 16);
    memcpy(run->group_minimums, block, 16);
    split_bit_pairs(block + 16, run);
    run->block_scales[0] = read_half(block + 80);
    run->block_minimums[0] = read_half(block + 82);
}

/* 32 bytes of third bits, 64 of bit pairs, 12 of 6-bit group scales, f16 scale. */
static void decode_q3_k(const uint8_t *restrict block, size_t count, quant_run *restrict run)
{
    (void)count;
    split_bit_pairs(block + 32, run);
    add_fields(block, 1, 2, run->quants);
    uint8_t low[16];
    split_nibbles(block + 96, 8, low);
#pragma GCC unroll 16
    for (size_t i = 0; i < 16; i++) {
        run->group_scales[i] = (int8_t)((low[i] | (block[104 + i % 4] >> i / 4 * 2 & 3) << 4) - 32);
    }
    run->block_scales[0] = read_half(block + 108);
}

/* The start of a block is its f16 scale and minimum, and 12 bytes of 6-bit group scales and
 * minimums. There are 128 bytes of nibbles. */
static inline void decode_large_block(const uint8_t *restrict block,
                                      const uint8_t *restrict nibbles, quant_run *restrict run)
{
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
        split_nibbles(nibbles + 32 * i, 32, run->quants + 64 * i);
    }
}

static void decode_q4_k(const uint8_t *restrict block, size_t count, quant_run *restrict run)
{
    (void)count;
    decode_large_block(block, block + 16, run);
}

/* 32 bytes of fifth bits come before the nibbles. */
static void decode_q5_k(const uint8_t *restrict block, size_t count, quant_run *restrict run)
{
    (void)count;
    decode_large_block(block, block + 48, run);
    add_fields(block + 16, 1, 4, run->quants);
}

/* 128 bytes of low nibbles, 64 of high bit pairs, 16 int8 group scales, f16 scale. */
static void decode_q6_k(const uint8_t *restrict block, size_t count, quant_run *restrict run)
{
    (void)count;
    for (size_t half = 0; half < 2; half++) {
        split_nibbles(block + 64 * half, 64, run->quants + 128 * half);
        add_fields(block + 128 + 32 * half, 2, 4, run->quants + 128 * half);
    }
    memcpy(run->group_scales, block + 192, 16);
    run->block_scales[0] = read_half(block + 208);
}

/* f16 scale, 2 bytes of the group scales' high bit pairs, 4 of their nibbles, 128 of nibbles. */
static void decode_iq4_xs(const uint8_t *restrict block, size_t count, quant_run *restrict run)
{
    (void)count;
    run->block_scales[0] = read_half(block);
    for (size_t i = 0; i < 8; i++) {
        int low = block[4 + i / 2] >> i % 2 * 4 & 15;
        run->group_scales[i] = (int8_t)((low | (read_half(block + 2) >> 2 * i & 3) << 4) - 32);
        split_nibbles(block + 8 + 16 * i, 16, run->quants + 32 * i);
    }
}

#define FORMAT(dtype, name, bytes, low, high, zero, group, block, ...)                             \
    [(dtype)-GANTRY_Q4_0] = {{sizeof(gantry_dtype_info), #name, block, bytes},                     \
                             {low, high, zero, group, block, __VA_ARGS__},                         \
                             decode_##name},

static const block_format formats[] = {GANTRY_BLOCK_FORMATS(FORMAT)};

const block_format *block_format_of(gantry_dtype dtype)
{
    size_t index = (size_t)dtype - GANTRY_Q4_0;
    return index < sizeof formats / sizeof *formats ? &formats[index] : NULL;
}
