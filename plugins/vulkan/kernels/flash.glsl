/* Attention of many rows on cooperative matrices, with a running softmax. A warp takes SIDE rows of
 * one key head, and the block's warps share STEP_KEYS keys at a time. Which lane holds which
 * element of a matrix is the driver's secret, so scores pass through shared memory for the
 * softmax. */

#define WARPS (THREADS / SHUFFLE_WIDTH)
#define BLOCK_ROWS (WARPS * SIDE)
#define TILES DIVIDE_UP(MOST_ROWS, BLOCK_ROWS)
#define ROW_LANES (SHUFFLE_WIDTH / SIDE)
#define LANE_QUADS (STEP_KEYS / 4 / ROW_LANES)
#define LOG2_E 1.4426950408889634f

/* In vectors of 16 bytes. All are odd, so that rows fall in different banks. */
#define KEY_PITCH (KEY_WIDTH / 8 + 1)
#define VALUE_PITCH (VALUE_WIDTH / 8 + 1)
#define SCORE_PITCH (STEP_KEYS / 4 + 1)
#define WEIGHT_PITCH (STEP_KEYS / 8 + 1)
#define FIRST_VALUE (STEP_KEYS * KEY_PITCH)

/* A thread's share of the vectors of a step, as `key` and `vector`. */
#define EACH_VECTOR(width, statement)                                                              \
    UNROLL for (i32 i = 0; i < DIVIDE_UP(STEP_KEYS * width / 8, THREADS); i++) {                   \
        i32 key = (i * THREADS + THREAD) / (width / 8);                                            \
        i32 vector = (i * THREADS + THREAD) % (width / 8);                                         \
        if (STEP_KEYS * width / 8 % THREADS == 0 || key < STEP_KEYS) {                             \
            statement;                                                                             \
        }                                                                                          \
    }

/* Keys past the end repeat the last one: what lies there may not be numbers. */
#define VECTOR_OF(base, at) READ(words4, ADVANCE(base, i64(at) * 2), vector)
#define LOAD_STEP(first)                                                                           \
    EACH_VECTOR(KEY_WIDTH, keys[i] = VECTOR_OF(K, KEY_AT(K, min(first + key, end - 1))))           \
    EACH_VECTOR(VALUE_WIDTH, values[i] = VECTOR_OF(V, KEY_AT(V, min(first + key, end - 1))))

/* `staged` holds the queries at first, and then each step's keys and values. */
#define SHARED_ARRAYS                                                                              \
    SHARED(words4, staged, GREATEST(BLOCK_ROWS *KEY_PITCH, FIRST_VALUE + STEP_KEYS * VALUE_PITCH)) \
    SHARED(floats4, scores, BLOCK_ROWS *SCORE_PITCH)                                               \
    SHARED(words4, weights, BLOCK_ROWS *WEIGHT_PITCH)

KERNEL
{
    ENTER_KERNEL;
    /* The last rows see the most keys, so they go first. */
    i32 key_head = BLOCK_X % KEY_HEADS;
    isize batch = BLOCK_X / KEY_HEADS / TILES;
    i32 first_row = (TILES - 1 - BLOCK_X / KEY_HEADS % TILES) * BLOCK_ROWS;
    if (first_row >= ROWS || batch >= BATCHES) {
        return;
    }
    i32 last_row = min(first_row + BLOCK_ROWS, i32(ROWS)) - 1;
    i32 begin = i32(FIRST_KEY(first_row));
    i32 end = i32(END_KEY(last_row));
    words4 keys[DIVIDE_UP(STEP_KEYS * KEY_WIDTH / 8, THREADS)];
    words4 values[DIVIDE_UP(STEP_KEYS * VALUE_WIDTH / 8, THREADS)];
    if (begin < end) {
        LOAD_STEP(begin)
    }

    UNROLL for (i32 i = 0; i < BLOCK_ROWS * KEY_WIDTH / 8 / THREADS; i++) {
        i32 row = (i * THREADS + THREAD) / (KEY_WIDTH / 8);
        i32 vector = (i * THREADS + THREAD) % (KEY_WIDTH / 8);
        isize at = ROW_AT(Q, min(first_row + row, last_row));
        staged[row * KEY_PITCH + vector] =
            pack_quads(Q_QUAD(at, vector * 8), Q_QUAD(at, vector * 8 + 4));
    }
    synchronize();
    i32 warp_row = WARP * SIDE;
    Left queries[KEY_WIDTH / SIDE];
    UNROLL for (i32 i = 0; i < KEY_WIDTH / SIDE; i++) {
        coopMatLoad(queries[i], staged, warp_row * KEY_PITCH + i * SIDE_VECTORS, KEY_PITCH,
                    BY_ROWS);
    }
    Sums sums[VALUE_WIDTH / SIDE];
    UNROLL for (i32 i = 0; i < VALUE_WIDTH / SIDE; i++) {
        sums[i] = Sums(0.0f);
    }

    /* For the softmax, ROW_LANES lanes share a row. */
    i32 own = warp_row + LANE % SIDE;
    i32 part = LANE / SIDE;
    i32 row = min(first_row + own, last_row);
    i32 first_seen = i32(FIRST_KEY(row));
    i32 end_seen = i32(END_KEY(row));
    f32 highest = -INFINITE;
    f32 total = 0.0f;
    NO_UNROLL for (i32 first = begin; first < end; first += STEP_KEYS) {
        synchronize();
        EACH_VECTOR(KEY_WIDTH, staged[key * KEY_PITCH + vector] = keys[i])
        EACH_VECTOR(VALUE_WIDTH, staged[FIRST_VALUE + key * VALUE_PITCH + vector] = values[i])
        synchronize();
        LOAD_STEP(first + STEP_KEYS)
        UNROLL for (i32 key = 0; key < STEP_KEYS; key += SIDE) {
            Sums products = Sums(0.0f);
            UNROLL for (i32 i = 0; i < KEY_WIDTH / SIDE; i++) {
                Right right;
                coopMatLoad(right, staged, key * KEY_PITCH + i * SIDE_VECTORS, KEY_PITCH,
                            BY_COLUMNS);
                products = coopMatMulAdd(queries[i], right, products);
            }
            coopMatStore(products, scores, warp_row * SCORE_PITCH + key / 4, SCORE_PITCH, BY_ROWS);
        }
        subgroupBarrier();

        floats4 quads[LANE_QUADS];
        f32 peak = highest;
        UNROLL for (i32 i = 0; i < LANE_QUADS; i++) {
            quads[i] = scores[own * SCORE_PITCH + part * LANE_QUADS + i] * (SCALE * LOG2_E);
            UNROLL for (i32 j = 0; j < 4; j++) {
                i32 key = first + (part * LANE_QUADS + i) * 4 + j;
#if MASKED
                quads[i][j] += f32(MASK_OF(row, min(key, end - 1))) * LOG2_E;
#endif
                quads[i][j] = key >= first_seen && key < end_seen ? quads[i][j] : -INFINITE;
                peak = max(peak, quads[i][j]);
            }
        }
        UNROLL for (i32 mask = SIDE; mask < SHUFFLE_WIDTH; mask *= 2) {
            peak = max(peak, shuffle_xor(peak, mask));
        }
        f32 centre = peak == -INFINITE ? 0.0f : peak;
        f32 fading = exp2(highest - centre);
        highest = peak;
        total *= fading;
        UNROLL for (i32 i = 0; i < LANE_QUADS; i += 2) {
            floats4 a = exp2(quads[i] - centre);
            floats4 b = exp2(quads[i + 1] - centre);
            total += dot(a + b, floats4(1.0f));
            weights[own * WEIGHT_PITCH + (part * LANE_QUADS + i) / 2] = pack_quads(a, b);
        }

        /* The sums fade by a matrix that has its row's factor in each element. */
        subgroupBarrier();
        UNROLL for (i32 i = 0; i < SIDE / 4 / ROW_LANES; i++) {
            scores[own * SCORE_PITCH + i * ROW_LANES + part] = floats4(fading);
        }
        subgroupBarrier();
        Sums factors;
        coopMatLoad(factors, scores, warp_row * SCORE_PITCH, SCORE_PITCH, BY_ROWS);
        UNROLL for (i32 i = 0; i < VALUE_WIDTH / SIDE; i++) {
            sums[i] = sums[i] * factors;
        }
        UNROLL for (i32 key = 0; key < STEP_KEYS; key += SIDE) {
            Left left;
            coopMatLoad(left, weights, warp_row * WEIGHT_PITCH + key / 8, WEIGHT_PITCH, BY_ROWS);
            UNROLL for (i32 i = 0; i < VALUE_WIDTH / SIDE; i++) {
                Right right;
                coopMatLoad(right, staged, FIRST_VALUE + key * VALUE_PITCH + i * SIDE_VECTORS,
                            VALUE_PITCH, BY_ROWS);
                sums[i] = coopMatMulAdd(left, right, sums[i]);
            }
        }
    }

    UNROLL for (i32 mask = SIDE; mask < SHUFFLE_WIDTH; mask *= 2) {
        total += shuffle_xor(total, mask);
    }
    f32 factor = total == 0.0f ? 0.0f : 1.0f / total;
    UNROLL for (i32 i = 0; i < VALUE_WIDTH / SIDE; i++) {
        subgroupBarrier();
        coopMatStore(sums[i], scores, warp_row * SCORE_PITCH, SCORE_PITCH, BY_ROWS);
        subgroupBarrier();
        UNROLL for (i32 quad = 0; quad < SIDE / 4; quad += ROW_LANES) {
            floats4 x = scores[own * SCORE_PITCH + quad + part] * factor;
            i32 column = i * SIDE + (quad + part) * 4;
            if (first_row + own <= last_row) {
#if Y_QUADS_ALIGNED
                WRITE(floats4, Y, (ROW_AT(Y, row) + column) / 4, x);
#else
                UNROLL for (i32 j = 0; j < 4; j++) {
                    Y_STORE(ROW_AT(Y, row) + Y_COLUMN(column + j), x[j]);
                }
#endif
            }
        }
    }
}
