/* Writes packed weights as rows of f16, for cuBLASLt. A warp takes BATCH units of tile BLOCK_Y. */

#define SHARED_ARRAYS

KERNEL
{
    ENTER_KERNEL;
    i32 warp = TEAM;
    i32 first = (BLOCK_X * (THREADS / 32) + warp) * BATCH;
    Raw raw[BATCH];
    UNROLL for (i32 i = 0; i < BATCH; i++) {
        raw[i] = load_unit(arguments, 0, 0, BLOCK_Y, min(first + i, UNITS - 1));
    }
    wait_for_inputs();
    UNROLL for (i32 i = 0; i < BATCH; i++) {
        Halves halves = widen_unit(0, raw[i]);
        UNROLL for (i32 row = 0; row < 2; row++) {
            i64 unit = ((i64)BLOCK_Y * 16 + QUAD * 2 + row) * UNITS + first + i;
            if (first + i < UNITS) {
                ((words4 *)HALVES)[unit * 4 + MEMBER] = halves.rows[row];
            }
        }
    }
}
