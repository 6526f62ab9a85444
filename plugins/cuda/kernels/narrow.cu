/* Turns a row of activations into 16-bit floats, for the tensor cores. The row is scaled by a power
 * of two into the range of f16; FACTORS gets what undoes that, times the norm's factor. */

#define ROUNDS DIVIDE_UP(COLUMNS / 4, THREADS)
#define COLUMN_OF(round) (((round)*THREADS + THREAD) * 4)

/* Where four columns go, in fours. Packed weights unpack with quads q and q + 4 side by side. */
FUNCTION isize place_of(isize row, i32 column)
{
    i32 quad = column % 32 / 4;
    i32 within = PACKED ? quad % 4 * 2 + quad / 4 : quad;
#if FRAGMENT_ORDER
    return ((row / 8 * (COLUMNS / 32) + column / 32) * 8 + row % 8) * 8 + within;
#else
    return (row * (COLUMNS / 32) + column / 32) * 8 + within;
#endif
}

#define SHARED_ARRAYS SHARED(f32, warp_squares, 32) SHARED(u32, warp_greatest, 32)

KERNEL
{
    ENTER_KERNEL;
    i32 warp = TEAM;
    wait_for_inputs();
    floats4 values[ROUNDS];
    f32 squares = 0.0f;
    u32 greatest = 0u;
    UNROLL for (i32 round = 0; round < ROUNDS; round++) {
        values[round] = make_floats4(0.0f, 0.0f, 0.0f, 0.0f);
        if (INPUT_ROW < INPUT_ROWS && COLUMN_OF(round) < COLUMNS) {
            squares = add_squares(squares, input_quad(arguments, COLUMN_OF(round)));
            values[round] = activations(arguments, COLUMN_OF(round));
        }
        greatest = greatest_magnitude(greatest, values[round]);
    }
    UNROLL for (i32 level = 0; level < 2; level++) {
        UNROLL for (i32 mask = 1; mask < 32; mask *= 2) {
            squares += shuffle_xor(squares, mask);
            greatest = max(greatest, shuffle_xor(greatest, mask));
        }
        if (level == 0) {
            if (LANE == 0) {
                warp_squares[warp] = squares;
                warp_greatest[warp] = greatest;
            }
            synchronize();
            squares = LANE < THREADS / 32 ? warp_squares[LANE] : 0.0f;
            greatest = LANE < THREADS / 32 ? warp_greatest[LANE] : 0u;
        }
    }

    /* The greatest magnitude goes to between 2^14 and 2^15; bf16 has range enough as it is. */
    u32 exponent = BRAIN_FLOATS ? 127u : max(greatest >> 23, 15u) - 14u;
    f32 scale = f32_from_bits((254u - exponent) << 23);
    if (THREAD == 0) {
        store_f32(FACTORS, INPUT_ROW, f32_from_bits(exponent << 23) * NORM_FACTOR(squares));
    }
    UNROLL for (i32 round = 0; round < ROUNDS; round++) {
        floats4 x = values[round];
        if (COLUMN_OF(round) < COLUMNS) {
            ((words2 *)HALVES)[place_of(INPUT_ROW, COLUMN_OF(round))] = make_uint2(
                pack_halves(x.x * scale, x.y * scale), pack_halves(x.z * scale, x.w * scale));
        }
    }
}
