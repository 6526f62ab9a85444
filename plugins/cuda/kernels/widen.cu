/* A unit of a tile of weights as tensor-core fragments. A lane gets eight columns of rows 2 * QUAD
 * and 2 * QUAD + 1: of packed weights, quads MEMBER and MEMBER + 4. */

#define UNITS (COLUMNS / 32)

struct Halves {
    words4 rows[2];
};

#if PACKED
struct Raw {
    words2 low[2];
    words2 high;
    u32 group_scales[2];
    u32 group_minimums[2];
    u32 block_scales;
    u32 block_minimums;
};

FUNCTION Raw load_unit(Arguments arguments, i32 kind, i32 anchor, i32 tile_number, u32 unit)
{
    address tile = WEIGHTS(anchor) + (i64)tile_number * TILE_BYTES(kind);
    address groups = tile + unit * GROUP_AT(kind, 32) + QUAD * 2;
    address blocks = tile + BLOCK_AT(kind, unit * 32) + QUAD * 4;
    Raw raw = {};
    UNROLL for (i32 i = 0; i < 2; i++) {
        i32 vector = LOW_VECTOR(kind, MEMBER + 4 * i);
        raw.low[i] = i == 1 && LAYOUT_LOW(kind) < 8
                         ? raw.low[0]
                         : stream_words2(tile + LOW_AT(kind, unit, vector) + QUAD * 8);
        if (i == 1 && LAYOUT_GROUP(kind) == 32) {
            raw.group_scales[1] = raw.group_scales[0];
            raw.group_minimums[1] = raw.group_minimums[0];
        } else if (HAS_GROUP_SCALES(kind)) {
            raw.group_scales[i] = stream_half(groups + TILE_GROUP_SCALES(kind) + i * 16);
            if (LAYOUT_MINIMUMS(kind)) {
                raw.group_minimums[i] = stream_half(groups + TILE_GROUP_MINIMUMS(kind) + i * 16);
            }
        }
    }
    if (LAYOUT_HIGH(kind) > 0) {
        raw.high = stream_words2(tile + HIGH_AT(kind, unit, HIGH_VECTOR(kind, MEMBER)) + QUAD * 8);
    }
    raw.block_scales = stream_word(blocks + TILE_BLOCK_SCALES(kind));
    if (LAYOUT_MINIMUMS(kind)) {
        raw.block_minimums = stream_word(blocks + TILE_BLOCK_MINIMUMS(kind));
    }
    return raw;
}

FUNCTION u32 multiply_add_halves(u32 a, u32 b, u32 c)
{
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

/* Two bytes less `zero`, exactly: a byte under 0x64 is the f16 of 1024 more than it. */
FUNCTION u32 bytes_to_halves(u32 word, i32 pair, i32 zero)
{
    u32 halves = __byte_perm(word, 0x64646464u, pair == 0 ? 0x4140 : 0x4342);
    asm("sub.f16x2 %0, %0, %1;" : "+r"(halves) : "r"((0x6400u + zero) * 0x10001u));
    return halves;
}

/* Both halves of the result are the row's half of `pair`. */
FUNCTION u32 spread_half(u32 pair, i32 row)
{
    u32 spread;
    asm("{.reg .f16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {a, a};}" : "=r"(spread) : "r"(pair));
    if (row == 1) {
        asm("{.reg .f16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {b, b};}" : "=r"(spread) : "r"(pair));
    }
    return spread;
}

FUNCTION Halves widen_unit(i32 kind, Raw raw)
{
    const u32 minus_zeros = 0x80008000u;
    u32 words[2][4];
    UNROLL for (i32 i = 0; i < 2; i++) {
        u32 scales = raw.block_scales;
        u32 offsets = raw.block_minimums ^ minus_zeros;
        if (HAS_GROUP_SCALES(kind)) {
            u32 bytes = SCALE_IN(kind, raw.group_scales[i], 0x0101);
            u32 factors = bytes_to_halves(bytes ^ 0x8080u, 0, 128);
            scales = multiply_add_halves(scales, factors, minus_zeros);
        }
        if (HAS_GROUP_SCALES(kind) && LAYOUT_MINIMUMS(kind)) {
            u32 factors = bytes_to_halves(MINIMUM_IN(kind, raw.group_minimums[i], 0x0101), 0, 0);
            offsets = multiply_add_halves(offsets, factors, minus_zeros);
        }
        UNROLL for (i32 row = 0; row < 2; row++) {
            u32 quants = quad_quants(kind, row == 0 ? raw.low[i].x : raw.low[i].y,
                                     row == 0 ? raw.high.x : raw.high.y, MEMBER + 4 * i);
            UNROLL for (i32 pair = 0; pair < 2; pair++) {
                words[row][2 * i + pair] =
                    multiply_add_halves(bytes_to_halves(quants, pair, LAYOUT_ZERO(kind)),
                                        spread_half(scales, row), spread_half(offsets, row));
            }
        }
    }
    return {{make_uint4(words[0][0], words[0][1], words[0][2], words[0][3]),
             make_uint4(words[1][0], words[1][1], words[1][2], words[1][3])}};
}
#else
typedef Halves Raw;

FUNCTION address row_address(Arguments arguments, i32 anchor, i32 row)
{
    return WEIGHTS(anchor) + (i64)min(row, WEIGHT_ROWS(anchor) - 1) * WEIGHT_ROW_BYTES(anchor);
}

FUNCTION Raw load_unit(Arguments arguments, i32 kind, i32 anchor, i32 tile, u32 unit)
{
    Raw raw;
    UNROLL for (i32 i = 0; i < 2; i++) {
        address row = row_address(arguments, anchor, tile * 16 + QUAD * 2 + i);
        raw.rows[i] = stream_words4(row + unit * 64 + MEMBER * 16);
    }
    return raw;
}

FUNCTION Halves widen_unit(i32 kind, Raw raw)
{
    return raw;
}
#endif
