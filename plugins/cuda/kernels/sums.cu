/* An anchor's element, for the epilogue: the sum of its pieces, with the row's scaling undone. */

#define ANCHOR_SUM(anchor, row, column) sum_at(arguments, row, FIRST_COLUMN(anchor) + (column))

FUNCTION f32 sum_at(Arguments arguments, u32 row, u32 column)
{
    const f32 *first = (const f32 *)SUMS + (u64)row * ALL_COLUMNS + column;
    f32 sum = first[0];
    UNROLL for (i32 piece = 1; piece < PIECES; piece++) {
        sum += first[(i64)piece * PADDED_ROWS * ALL_COLUMNS];
    }
    return sum * load_f32(FACTORS, row);
}
