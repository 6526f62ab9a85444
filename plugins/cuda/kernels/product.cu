/* Tensor-core products of weights with 8 * FRAGMENTS rows of narrowed activations.
 *
 * A warp takes TILES tiles of one anchor, over piece BLOCK_Y of the columns, straight from global
 * memory. The warps of a block read the same activations, which the L1 cache serves. SUMS is
 * [pieces, PADDED_ROWS, ALL_COLUMNS], with the anchors side by side. */

#define WARPS (THREADS / 32)

FUNCTION void multiply_tiles(Arguments arguments, i32 kind, i32 anchor, i32 first_tile,
                             i32 first_row)
{
    i32 last_tile = DIVIDE_UP(WEIGHT_ROWS(anchor), 16) - 1;
    i32 begin = BLOCK_Y * PIECE_UNITS;
    i32 end = min(begin + PIECE_UNITS, UNITS);
    Raw raw[BATCH][TILES];
    auto load = [&](i32 i, i32 unit) {
        UNROLL for (i32 t = 0; t < TILES; t++) {
            raw[i][t] = load_unit(arguments, kind, anchor, min(first_tile + t, last_tile), unit);
        }
    };
    UNROLL for (i32 i = 0; i < BATCH; i++) {
        load(i, min(begin + i, end - 1));
    }
    wait_for_inputs();

    f32 sums[TILES][FRAGMENTS][4] = {};
    const words4 *halves = (const words4 *)HALVES + (i64)first_row / 8 * UNITS * 32 + LANE;
    NO_UNROLL for (i32 unit = begin; unit < end; unit += BATCH) {
        UNROLL for (i32 i = 0; i < BATCH; i++) {
            Halves weights[TILES];
            UNROLL for (i32 t = 0; t < TILES; t++) {
                weights[t] = widen_unit(kind, raw[i][t]);
            }
            load(i, min(unit + BATCH + i, end - 1));
            UNROLL for (i32 f = 0; f < FRAGMENTS; f++) {
                words4 x = halves[(f * UNITS + unit + i) * 32];
                UNROLL for (i32 t = 0; t < TILES; t++) {
                    words4 even = weights[t].rows[0];
                    words4 odd = weights[t].rows[1];
                    multiply_fragments(sums[t][f], even.x, odd.x, even.y, odd.y, x.x, x.y);
                    multiply_fragments(sums[t][f], even.z, odd.z, even.w, odd.w, x.z, x.w);
                }
            }
        }
    }

    UNROLL for (i32 t = 0; t < TILES; t++) {
        i32 column = FIRST_COLUMN(anchor) + (first_tile + t) * 16 + QUAD * 2;
        UNROLL for (i32 i = 0; i < 2 * FRAGMENTS; i++) {
            i32 row = first_row + i / 2 * 8 + MEMBER * 2 + i % 2;
            if (first_tile + t <= last_tile && row < INPUT_ROWS) {
                i64 at = ((i64)BLOCK_Y * PADDED_ROWS + row) * ALL_COLUMNS + column;
                f32(&sum)[4] = sums[t][i / 2];
                ((float2 *)SUMS)[at / 2] = make_float2(sum[i % 2], sum[i % 2 + 2]);
            }
        }
    }
}

#define SHARED_ARRAYS

KERNEL
{
    ENTER_KERNEL;
    i32 warp = TEAM;
    /* Blocks that read the same weights run side by side. */
    i32 first_row = BLOCK_X % ROW_BLOCKS * 8 * FRAGMENTS;
    i32 job = BLOCK_X / ROW_BLOCKS * WARPS + warp;
    i32 anchor = ANCHOR_OF(job);
    bool works = job < JOBS && first_row < INPUT_ROWS;
    if (!CONSTANT_WEIGHTS || !works) {
        wait_for_inputs();
    }
    UNROLL for (i32 kind = 0; kind < KINDS; kind++) {
        if (works && kind == KIND_OF(anchor)) {
            multiply_tiles(arguments, kind, anchor, (job - FIRST_JOB(anchor)) * TILES, first_row);
        }
    }
}
