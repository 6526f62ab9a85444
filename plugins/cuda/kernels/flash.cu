/* Attention on the tensor cores, with a running softmax.
 *
 * A warp takes TILE_ROWS rows of one key head, 16 keys at a time. A dot product may take its terms
 * in any order, so each lane loads whole 16-byte vectors.
 *
 * With many rows, the warps of a block take a tile each and share keys staged in shared memory.
 * With few, KEY_WARPS warps share out the keys of one tile, straight from global memory, and meet
 * at the end. Up to PIECES blocks do likewise, and the last to finish adds up their results. */

#define WARPS (THREADS / 32)
#define BLOCK_ROWS (WARPS / KEY_WARPS * TILE_ROWS)
#define TILES DIVIDE_UP(MOST_ROWS, BLOCK_ROWS)
#define HALVES (TILE_ROWS / 8)
#define KEY_VECTORS DIVIDE_UP(KEY_WIDTH, 32)
#define VALUE_VECTORS DIVIDE_UP(VALUE_WIDTH, 64)
#define LOG2_E 1.4426950408889634f

/* Sums are rescaled only when a score passes the highest so far by this many powers of two. */
#define HEADROOM 6.0f

/* A partial result: a row of sums, then the highest score and the total weight. */
#define PITCH (VALUE_WIDTH + 4)

struct Partial {
    floats4 sums;
    f32 highest;
    f32 total;
};

FUNCTION f32 power_of_two(f32 x)
{
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

FUNCTION f32 centre_of(f32 highest)
{
    return highest == -INFINITE ? 0.0f : highest;
}

/* Four columns of the `count` partial results that lie `step` floats apart. */
template <i32 MOST> FUNCTION Partial merge(const f32 *first, i32 step, i32 count, i32 column)
{
    Partial merged = {make_floats4(0.0f, 0.0f, 0.0f, 0.0f), -INFINITE, 0.0f};
    UNROLL for (i32 i = 0; i < MOST; i++) {
        merged.highest = fmax(merged.highest, first[min(i, count - 1) * step + VALUE_WIDTH]);
    }
    UNROLL for (i32 i = 0; i < MOST; i++) {
        const f32 *partial = first + min(i, count - 1) * step;
        f32 weight = power_of_two(partial[VALUE_WIDTH] - centre_of(merged.highest));
        weight = i < count ? weight : 0.0f;
        floats4 x = READ(floats4, partial + column, 0);
        floats4 sums = merged.sums;
        merged.sums = make_floats4(fma(weight, x.x, sums.x), fma(weight, x.y, sums.y),
                                   fma(weight, x.z, sums.z), fma(weight, x.w, sums.w));
        merged.total = fma(weight, partial[VALUE_WIDTH + 1], merged.total);
    }
    return merged;
}

FUNCTION void store_partial(f32 *partial, i32 column, Partial x)
{
    *(floats4 *)(partial + column) = x.sums;
    if (column == 0) {
        *(float2 *)(partial + VALUE_WIDTH) = make_float2(x.highest, x.total);
    }
}

FUNCTION void store_result(Arguments arguments, isize at, i32 column, Partial x)
{
    f32 factor = x.total == 0.0f ? 0.0f : quick_divide(1.0f, x.total);
#if Y_QUADS_ALIGNED
    *(floats4 *)((f32 *)Y + at + column) =
        make_floats4(x.sums.x * factor, x.sums.y * factor, x.sums.z * factor, x.sums.w * factor);
#else
    UNROLL for (i32 i = 0; i < 4; i++) {
        Y_STORE(at + Y_COLUMN(column + i), COMPONENT(x.sums, i) * factor);
    }
#endif
}

FUNCTION words4 load_vector(const u16 *row, i32 column, i32 width, i32 multiple)
{
    bool inside = width % multiple == 0 || column < width;
    return inside ? READ(words4, row + column, 0) : make_uint4(0, 0, 0, 0);
}

/* Copies 16 bytes to shared memory. All but the last `pending` batches are done after a wait. */
FUNCTION void stage_vector(u16 *to, const u16 *from)
{
#if __CUDA_ARCH__ >= 800
    u32 shared = (u32)__cvta_generic_to_shared(to);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(from) : "memory");
#else
    *(words4 *)to = READ(words4, from, 0);
#endif
}

#if __CUDA_ARCH__ >= 800
#define end_batch() asm volatile("cp.async.commit_group;" ::: "memory")
#define wait_for_batches(pending) asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")
#else
#define end_batch()
#define wait_for_batches(pending)
#endif

/* With tiles of eight rows, the lower half of every product is dropped and takes no registers. */
FUNCTION void multiply_rows(f32 (&sums)[2 * HALVES], const u32 (&a)[2][HALVES], u32 b0, u32 b1)
{
#if HALVES == 2
    multiply_fragments(sums, a[0][0], a[0][1], a[1][0], a[1][1], b0, b1);
#else
    f32 whole[4] = {sums[0], sums[1], 0.0f, 0.0f};
    multiply_fragments(whole, a[0][0], 0u, a[1][0], 0u, b0, b1);
    sums[0] = whole[0];
    sums[1] = whole[1];
#endif
}

#if KEY_WARPS > 1
#define SHARED_ARRAYS SHARED(f32, partials, WARPS *USED_ROWS *PITCH)
#else
/* These pitches spread the vectors that neighbouring lanes load over all banks. */
#define KEY_PITCH (DIVIDE_UP(KEY_WIDTH, 64) * 64 + 32)
#define VALUE_PITCH (VALUE_VECTORS * 64 + 8)
#define STAGE_HALVES (16 * (KEY_PITCH + VALUE_PITCH))
#define STAGES LEAST(3, 48 * 1024 / 2 / STAGE_HALVES)
#define SHARED_ARRAYS SHARED(u16, staged, STAGES *STAGE_HALVES)
#endif

KERNEL
{
    ENTER_KERNEL;
    i32 warp = TEAM;
    /* The last rows see the most keys, so they go first. */
    i32 key_head = BLOCK_X % KEY_HEADS;
    isize batch = BLOCK_X / KEY_HEADS / TILES;
    i32 block_row = (TILES - 1 - BLOCK_X / KEY_HEADS % TILES) * BLOCK_ROWS;
    i32 first_row = block_row + warp / KEY_WARPS * TILE_ROWS;
    i32 last_row = min(first_row + TILE_ROWS, (i32)ROWS) - 1;
    i32 begin = FIRST_KEY(block_row);
    i32 end = END_KEY(min(block_row + BLOCK_ROWS, (i32)ROWS) - 1);
    i32 pieces = max(1, min(PIECES, DIVIDE_UP(end - begin, PIECE_KEYS)));
    if (BLOCK_Y >= pieces) {
        return;
    }
    if (block_row >= ROWS || batch >= BATCHES) {
        wait_for_inputs();
        return;
    }
    begin += (BLOCK_Y * KEY_WARPS + warp % KEY_WARPS) * 16;
    i32 stride = pieces * KEY_WARPS * 16;

    /* Keys past the end repeat the last one: what lies there may not be numbers. */
    auto key_row = [&](i32 key) { return (const u16 *)K + KEY_AT(K, min(key, end - 1)); };
    auto value_row = [&](i32 key) { return (const u16 *)V + KEY_AT(V, min(key, end - 1)); };
    words4 keys[2][KEY_VECTORS];
    words4 values[4][VALUE_VECTORS];
    auto load_keys = [&](auto row_of, i32 first) {
        UNROLL for (i32 i = 0; i < 2 * KEY_VECTORS; i++) {
            const u16 *row = row_of(first + i % 2 * 8 + QUAD);
            keys[i % 2][i / 2] = load_vector(row, i / 2 * 32 + MEMBER * 8, KEY_WIDTH, 32);
        }
    };
    auto load_values = [&](auto row_of, i32 first) {
        UNROLL for (i32 i = 0; i < 4 * VALUE_VECTORS; i++) {
            const u16 *row = row_of(first + i % 4 / 2 * 8 + MEMBER * 2 + i % 2);
            values[i % 4][i / 4] = load_vector(row, i / 4 * 64 + QUAD * 8, VALUE_WIDTH, 64);
        }
    };

#if KEY_WARPS > 1
    /* The cache was last read a whole run ago, so its first keys are called back from memory. */
    const u16 *row = LANE < 16 ? key_row(begin + LANE) : value_row(begin + LANE - 16);
    for (i32 i = 0; begin < end && i < (LANE < 16 ? KEY_WIDTH : VALUE_WIDTH); i += 32) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(row + i));
    }
    wait_for_inputs();
    if (begin < end) {
        load_keys(key_row, begin);
        load_values(value_row, begin);
    }
#else
    auto stage_of = [&](i32 first) {
        return staged + (u32)(first - begin) / 16 % STAGES * STAGE_HALVES;
    };
    auto stage_rows = [&](u16 *to, i32 pitch, auto row_of, i32 first, i32 width) {
        UNROLL for (i32 i = 0; i < DIVIDE_UP(2 * width, THREADS); i++) {
            i32 row = (i * THREADS + THREAD) / (width / 8);
            i32 column = (i * THREADS + THREAD) % (width / 8) * 8;
            if (first < end && (2 * width % THREADS == 0 || row < 16)) {
                stage_vector(to + row * pitch + column, row_of(first + row) + column);
            }
        }
    };
    auto stage = [&](i32 first) {
        stage_rows(stage_of(first), KEY_PITCH, key_row, first, KEY_WIDTH);
        stage_rows(stage_of(first) + 16 * KEY_PITCH, VALUE_PITCH, value_row, first, VALUE_WIDTH);
        end_batch();
    };
    wait_for_inputs();
    UNROLL for (i32 i = 0; i < STAGES - 1; i++) {
        stage(begin + i * 16);
    }
#endif

    u32 queries[2 * KEY_VECTORS][2][HALVES];
    f32 sums[8 * VALUE_VECTORS][2 * HALVES] = {};
    f32 highest[HALVES];
    f32 totals[HALVES] = {};
    i32 rows[HALVES];
    UNROLL for (i32 h = 0; h < HALVES; h++) {
        rows[h] = min(first_row + h * 8 + QUAD, last_row);
        highest[h] = -INFINITE;
        UNROLL for (i32 i = 0; i < 2 * KEY_VECTORS; i++) {
            i32 column = i / 2 * 32 + MEMBER * 8 + i % 2 * 4;
            floats4 x = make_floats4(0.0f, 0.0f, 0.0f, 0.0f);
            if (KEY_WIDTH % 32 == 0 || column < KEY_WIDTH) {
                x = Q_QUAD(ROW_AT(Q, rows[h]), column);
            }
            queries[i][0][h] = pack_halves(x.x, x.y);
            queries[i][1][h] = pack_halves(x.z, x.w);
        }
    }

    NO_UNROLL for (i32 first = begin; first < end; first += stride) {
#if KEY_WARPS == 1
        wait_for_batches(STAGES - 2);
        synchronize();
        const u16 *current = stage_of(first);
        load_keys([&](i32 key) { return current + key * KEY_PITCH; }, 0);
        stage(first + (STAGES - 1) * 16);
#endif
        f32 scores[2][2 * HALVES] = {};
        UNROLL for (i32 i = 0; i < 2 * KEY_VECTORS; i++) {
            words4 key = keys[i % 2][i / 2];
            multiply_rows(scores[i % 2], queries[i / 2 * 2], key.x, key.y);
            multiply_rows(scores[i % 2], queries[i / 2 * 2 + 1], key.z, key.w);
        }
#if KEY_WARPS == 1
        load_values([&](i32 key) { return current + 16 * KEY_PITCH + key * VALUE_PITCH; }, 0);
#else
        if (first + stride < end) {
            load_keys(key_row, first + stride);
        }
#endif

        f32 peaks[HALVES];
        bool rises = false;
        UNROLL for (i32 h = 0; h < HALVES; h++) {
            peaks[h] = highest[h];
            UNROLL for (i32 i = 0; i < 4; i++) {
                i32 key = first + i / 2 * 8 + MEMBER * 2 + i % 2;
                bool seen = key >= FIRST_KEY(rows[h]) && key < END_KEY(rows[h]);
                f32 &score = scores[i / 2][h * 2 + i % 2];
                score = seen ? score * (SCALE * LOG2_E) : -INFINITE;
#if MASKED
                score += seen ? (f32)MASK_OF(rows[h], key) * LOG2_E : 0.0f;
#endif
                peaks[h] = fmax(peaks[h], score);
            }
            rises |= peaks[h] > highest[h] + HEADROOM;
        }
        if (__any_sync(0xffffffffu, rises)) {
            UNROLL for (i32 h = 0; h < HALVES; h++) {
                peaks[h] = fmax(peaks[h], shuffle_xor(peaks[h], 1));
                peaks[h] = fmax(peaks[h], shuffle_xor(peaks[h], 2));
                f32 fading = power_of_two(highest[h] - centre_of(peaks[h]));
                highest[h] = peaks[h];
                totals[h] *= fading;
                UNROLL for (i32 i = 0; i < 16 * VALUE_VECTORS; i++) {
                    sums[i / 2][h * 2 + i % 2] *= fading;
                }
            }
        }
        u32 weights[2][HALVES];
        UNROLL for (i32 i = 0; i < 2 * HALVES; i++) {
            i32 h = i / 2;
            f32 low = power_of_two(scores[i % 2][h * 2] - centre_of(highest[h]));
            f32 high = power_of_two(scores[i % 2][h * 2 + 1] - centre_of(highest[h]));
            totals[h] += low + high;
            weights[i % 2][h] = pack_halves(low, high);
        }
        UNROLL for (i32 i = 0; i < 8 * VALUE_VECTORS; i++) {
            auto pair = [&](i32 key) {
                return __byte_perm(COMPONENT(values[key][i / 8], i % 8 / 2),
                                   COMPONENT(values[key + 1][i / 8], i % 8 / 2),
                                   i % 2 == 0 ? 0x5410 : 0x7632);
            };
            multiply_rows(sums[i], weights, pair(0), pair(2));
        }
        if (KEY_WARPS > 1 && first + stride < end) {
            load_values(value_row, first + stride);
        }
    }

    /* Of each 64 columns, a lane now has the 16 from 16 * MEMBER on. */
    UNROLL for (i32 h = 0; h < HALVES; h++) {
        totals[h] += shuffle_xor(totals[h], 1);
        totals[h] += shuffle_xor(totals[h], 2);
        UNROLL for (i32 i = 0; i < 4 * VALUE_VECTORS; i++) {
            i32 column = i / 4 * 64 + MEMBER * 16 + i % 4 * 4;
            i32 j = i / 4 * 8 + i % 2 * 4;
            i32 k = h * 2 + i % 4 / 2;
            Partial x = {make_floats4(sums[j][k], sums[j + 1][k], sums[j + 2][k], sums[j + 3][k]),
                         highest[h], totals[h]};
            if (first_row + h * 8 + QUAD <= last_row && column < VALUE_WIDTH) {
#if KEY_WARPS > 1
                store_partial(partials + (warp * USED_ROWS + h * 8 + QUAD) * PITCH, column, x);
#else
                store_result(arguments, ROW_AT(Y, rows[h]), column, x);
#endif
            }
        }
    }

#if KEY_WARPS > 1
    synchronize();
    i32 quads = (last_row + 1 - first_row) * (VALUE_WIDTH / 4);
    f32 *shares = (f32 *)SHARES + (i64)BLOCK_X * PIECES * USED_ROWS * PITCH;
    for (i32 quad = THREAD; quad < quads; quad += THREADS) {
        i32 row = quad / (VALUE_WIDTH / 4);
        i32 column = quad % (VALUE_WIDTH / 4) * 4;
        Partial x = merge<WARPS>(partials + row * PITCH, USED_ROWS * PITCH, WARPS, column);
        if (pieces == 1) {
            store_result(arguments, ROW_AT(Y, first_row + row), column, x);
        } else {
            store_partial(shares + (BLOCK_Y * USED_ROWS + row) * PITCH, column, x);
        }
    }
    if (pieces == 1) {
        return;
    }
    __threadfence();
    synchronize();
    /* The counter wraps around to 0, ready for the next kernel. */
    bool last = THREAD == 0 && atomicInc((u32 *)COUNTERS + BLOCK_X, pieces - 1) == pieces - 1;
    if (!__syncthreads_or(last)) {
        return;
    }
    __threadfence();
    for (i32 quad = THREAD; quad < quads; quad += THREADS) {
        i32 row = quad / (VALUE_WIDTH / 4);
        i32 column = quad % (VALUE_WIDTH / 4) * 4;
        store_result(arguments, ROW_AT(Y, first_row + row), column,
                     merge<PIECES>(shares + row * PITCH, USED_ROWS * PITCH, pieces, column));
    }
#endif
}
