/* Cooperative matrices of SIDE x SIDE, which a warp (a subgroup) holds and multiplies. */

#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require

#define SIDE SIDE_OF_MATRIX
#define SIDE_VECTORS (SIDE / 8) /* of eight f16 */
#define WARP i32(gl_SubgroupID & 31u)
#define LANE (THREAD % SHUFFLE_WIDTH)

#define Left coopmat<float16_t, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseB>
#define Sums coopmat<f32, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

u32 pack_halves(f32 low, f32 high)
{
    return packFloat2x16(f16vec2(low, high));
}

words4 pack_quads(floats4 a, floats4 b)
{
    return words4(pack_halves(a.x, a.y), pack_halves(a.z, a.w), pack_halves(b.x, b.y),
                  pack_halves(b.z, b.w));
}

/* For narrow.kernel. What a block of product.glsl takes in one step is one run of bytes. Packed
 * weights unpack with the columns of a quad in the order 0, 2, 1, 3. */
#define STEP_OF(row, column) ((row) / BLOCK_ROWS * (COLUMNS / 32) + (column) / 32)
#define PLACE_OF(row, column)                                                                      \
    ((STEP_OF(row, column) * BLOCK_ROWS + (row) % BLOCK_ROWS) * 8 + (column) % 32 / 4)
#define HALVES_OF(quad) pack_quads(PACKED != 0 ? quad.xzyw : quad, quad).xy
