/* Multiplies BLOCK_ROWS narrowed rows by BLOCK_COLUMNS rows of weights, which become f16 on their
 * way to shared memory. A step takes one unit, while the next one's operands travel to registers.
 * A warp keeps ROW_MATRICES x COLUMN_MATRICES matrices of sums.
 *
 * Longer steps or a second buffer lose on an H100, where they leave room for one block only. */

#define UNITS (COLUMNS / 32)
#define PITCH 5 /* a unit's four vectors and one more, so that rows fall in different banks */
#define ROW_BLOCKS (PADDED_ROWS / BLOCK_ROWS)
#define ROW_WARPS (THREADS / SHUFFLE_WIDTH / COLUMN_WARPS)
#define ROW_MATRICES (BLOCK_ROWS / ROW_WARPS / SIDE)
#define COLUMN_MATRICES (BLOCK_COLUMNS / COLUMN_WARPS / SIDE)

/* Shares `count` items out among the threads; a thread's item number i is `item`. */
#define EACH_ITEM(count, statement)                                                                \
    UNROLL for (i32 i = 0; i < DIVIDE_UP(count, THREADS); i++) {                                   \
        i32 item = i * THREADS + THREAD;                                                           \
        if ((count) % THREADS == 0 || item < (count)) {                                            \
            statement;                                                                             \
        }                                                                                          \
    }

layout(buffer_reference, std430, buffer_reference_align = 16) buffer Quads
{
    floats4 at[];
};

shared words4 staged[(BLOCK_ROWS + BLOCK_COLUMNS) * PITCH];

#if PACKED
/* An item is a unit of one row. Nothing is computed until it is staged, so loads need no wait. */
#define WEIGHT_ITEMS BLOCK_COLUMNS

struct Raw {
    u32 low[8];
    u32 high[2];
    i32 group_scales[2];
    u32 group_minimums[2];
    u32 block_scale;
    u32 block_minimum;
};

Raw load_weights(Arguments arguments, i32 kind, i32 anchor, i32 first_row, u32 unit, i32 item)
{
    u32 matrix_row = u32(min(first_row + item, WEIGHT_ROWS(anchor) - 1));
    u32 row = matrix_row % 16u;
    address tile = ADVANCE(WEIGHTS(anchor), u64(matrix_row / 16u) * u32(TILE_BYTES(kind)));
    address low = ADVANCE(tile, LOW_AT(kind, unit, 0u) + row * 4u);
    address high = ADVANCE(tile, HIGH_AT(kind, unit, 0u) + row * 4u);
    address groups = ADVANCE(tile, unit * GROUP_AT(kind, 32) + row);
    address blocks = ADVANCE(tile, BLOCK_AT(kind, unit * 32u) + row * 2u);
    Raw raw;
    UNROLL for (i32 v = 0; v < 8; v++) {
        raw.low[v] = v < LAYOUT_LOW(kind) ? load_u32(low, v * 16) : 0u;
    }
    UNROLL for (i32 i = 0; i < 2; i++) {
        bool scaled = HAS_GROUP_SCALES(kind) && i < 32 / LAYOUT_GROUP(kind);
        raw.high[i] = i < LAYOUT_HIGH(kind) ? load_u32(high, i * 16) : 0u;
        raw.group_scales[i] = scaled ? load_i8(groups, TILE_GROUP_SCALES(kind) + i * 16) : 1;
        raw.group_minimums[i] = scaled && LAYOUT_MINIMUMS(kind) != 0
                                    ? load_u8(groups, TILE_GROUP_MINIMUMS(kind) + i * 16)
                                    : 1u;
    }
    raw.block_scale = load_u16(blocks, TILE_BLOCK_SCALES(kind) / 2);
    raw.block_minimum =
        LAYOUT_MINIMUMS(kind) != 0 ? load_u16(blocks, TILE_BLOCK_MINIMUMS(kind) / 2) : 0u;
    return raw;
}

void stage_weights(i32 kind, Raw raw, i32 item)
{
    UNROLL for (i32 v = 0; v < 4; v++) {
        i32 group = v * 8 / LAYOUT_GROUP(kind);
        f16vec2 scale = f16vec2(f16_from_bits(raw.block_scale) *
                                f32(SCALE_IN(kind, raw.group_scales[group], 1)));
        f16vec2 offset = f16vec2(-f16_from_bits(raw.block_minimum) *
                                 f32(MINIMUM_IN(kind, raw.group_minimums[group], 1)));
        words4 vector;
        UNROLL for (i32 i = 0; i < 4; i++) {
            i32 quad = v * 2 + i / 2;
            u32 quants = quad_quants(kind, raw.low[LOW_VECTOR(kind, quad)],
                                     raw.high[HIGH_VECTOR(kind, quad)], quad);
            /* A byte under 0x64 is the f16 of 1024 more than it. */
            precise f16vec2 pair =
                unpackFloat2x16((quants >> (i % 2 * 8) & 0x00ff00ffu) | 0x64006400u) -
                                   f16vec2(1024 + LAYOUT_ZERO(kind));
            vector[i] = packFloat2x16(fma(pair, scale, offset));
        }
        staged[(BLOCK_ROWS + item) * PITCH + v] = vector;
    }
}
#else
#define WEIGHT_ITEMS (BLOCK_COLUMNS * 4)
#define Raw words4

Raw load_weights(Arguments arguments, i32 kind, i32 anchor, i32 first_row, u32 unit, i32 item)
{
    i32 row = min(first_row + item / 4, WEIGHT_ROWS(anchor) - 1);
    return READ(words4, ADVANCE(WEIGHTS(anchor), i64(row) * WEIGHT_ROW_BYTES(anchor)),
                unit * 4u + item % 4);
}

void stage_weights(i32 kind, Raw raw, i32 item)
{
    staged[(BLOCK_ROWS + item / 4) * PITCH + item % 4] = raw;
}
#endif

#define ROW_ITEMS (BLOCK_ROWS * 4)
#define LOAD_STEP(unit)                                                                            \
    EACH_ITEM(WEIGHT_ITEMS,                                                                        \
              raw[i] = load_weights(arguments, kind, anchor, first_column, u32(unit), item))       \
    EACH_ITEM(ROW_ITEMS,                                                                           \
              rows[i] = READ(words4, ADVANCE(halves, u32(unit) * BLOCK_ROWS * 64u), i * THREADS))

void multiply(Arguments arguments, i32 kind, i32 anchor, i32 first_row, i32 first_column)
{
    i32 warp_row = WARP / COLUMN_WARPS * ROW_MATRICES * SIDE;
    i32 warp_column = WARP % COLUMN_WARPS * COLUMN_MATRICES * SIDE;
    i32 begin = BLOCK_Y * PIECE_UNITS;
    i32 end = min(begin + PIECE_UNITS, UNITS);
    address halves = ADVANCE(HALVES, i64(first_row) * (COLUMNS * 2) + THREAD * 16);
    Raw raw[DIVIDE_UP(WEIGHT_ITEMS, THREADS)];
    words4 rows[DIVIDE_UP(ROW_ITEMS, THREADS)];
    Sums sums[ROW_MATRICES * COLUMN_MATRICES];
    UNROLL for (i32 i = 0; i < ROW_MATRICES * COLUMN_MATRICES; i++) {
        sums[i] = Sums(0.0f);
    }

    LOAD_STEP(begin)
    NO_UNROLL for (i32 unit = begin; unit < end; unit++) {
        EACH_ITEM(WEIGHT_ITEMS, stage_weights(kind, raw[i], item))
        EACH_ITEM(ROW_ITEMS, staged[item / 4 * PITCH + item % 4] = rows[i])
        synchronize();
        LOAD_STEP(min(unit + 1, UNITS - 1))
        UNROLL for (i32 vector = 0; vector < 4; vector += SIDE_VECTORS) {
            Right weights[COLUMN_MATRICES];
            UNROLL for (i32 j = 0; j < COLUMN_MATRICES; j++) {
                i32 row = BLOCK_ROWS + warp_column + j * SIDE;
                coopMatLoad(weights[j], staged, row * PITCH + vector, PITCH, BY_COLUMNS);
            }
            UNROLL for (i32 i = 0; i < ROW_MATRICES; i++) {
                Left left;
                coopMatLoad(left, staged, (warp_row + i * SIDE) * PITCH + vector, PITCH, BY_ROWS);
                UNROLL for (i32 j = 0; j < COLUMN_MATRICES; j++) {
                    i32 at = i * COLUMN_MATRICES + j;
                    sums[at] = coopMatMulAdd(left, weights[j], sums[at]);
                }
            }
        }
        synchronize();
    }

    UNROLL for (i32 i = 0; i < ROW_MATRICES * COLUMN_MATRICES; i++) {
        i64 row = i64(BLOCK_Y) * PADDED_ROWS + first_row + warp_row + i / COLUMN_MATRICES * SIDE;
        i32 column = first_column + warp_column + i % COLUMN_MATRICES * SIDE;
        if (column < WEIGHT_ROWS(anchor)) {
            Quads to =
                Quads(ADVANCE(SUMS, (row * ALL_COLUMNS + FIRST_COLUMN(anchor) + column) * 4));
            coopMatStore(sums[i], to.at, 0, ALL_COLUMNS / 4, BY_ROWS);
        }
    }
}

#define SHARED_ARRAYS

KERNEL
{
    ENTER_KERNEL;
    /* Blocks that read the same weights are neighbours. */
    i32 job = BLOCK_X / ROW_BLOCKS;
    i32 first_row = BLOCK_X % ROW_BLOCKS * BLOCK_ROWS;
    i32 anchor = ANCHOR_OF(job);
    i32 first_column = (job - FIRST_JOB(anchor)) * BLOCK_COLUMNS;
    if (first_row < INPUT_ROWS) {
        WITH_KIND_OF(anchor, multiply(arguments, kind, anchor, first_row, first_column))
    }
}
