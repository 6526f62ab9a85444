/* Tensor-core fragments of f16, or of bf16 if BRAIN_FLOATS. A lane holds pieces of row or column
 * QUAD, and is number MEMBER of the four that share it. */

#define LANE (THREAD % 32)
#define QUAD (LANE / 4)
#define MEMBER (THREAD % 4)

#if BRAIN_FLOATS
#define HALF_TYPE "bf16"
#else
#define HALF_TYPE "f16"
#endif

FUNCTION u32 pack_halves(f32 low, f32 high)
{
#if __CUDA_ARCH__ >= 800
    u32 pair;
    asm("cvt.rn." HALF_TYPE "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return f16_bits(low) | f16_bits(high) << 16;
#endif
}

/* sums[16 x 8] += a[16 x 16] * b[16 x 8] */
FUNCTION void multiply_fragments(f32 (&sums)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1)
{
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32." HALF_TYPE "." HALF_TYPE ".f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
#else
    UNROLL for (i32 i = 0; i < 2; i++) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(i == 0 ? a0 : a2), "r"(i == 0 ? a1 : a3), "r"(i == 0 ? b0 : b1));
    }
#endif
}

/* For narrow.kernel. Packed weights unpack with quads q and q + 4 side by side. */
#define HALVES_OF(quad) make_uint2(pack_halves(quad.x, quad.y), pack_halves(quad.z, quad.w))
#define WITHIN_UNIT(quad) (PACKED ? (quad) % 4 * 2 + (quad) / 4 : (quad))
#define UNIT_AT(row, unit)                                                                         \
    (FRAGMENT_ORDER ? ((row) / 8 * (COLUMNS / 32) + (unit)) * 8 + (row) % 8                        \
                    : (row) * (COLUMNS / 32) + (unit))
#define PLACE_OF(row, column) (UNIT_AT(row, (column) / 32) * 8 + WITHIN_UNIT((column) % 32 / 4))
