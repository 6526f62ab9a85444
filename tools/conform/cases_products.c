/* Matmul and attention, in each format and precision. */
#include "cases.h"

#include <math.h>
#include <stdio.h>

/* Rows of unlike magnitudes that end in equal values, and in odd rounds a run of zeros, as a
 * quantizer must expect. */
static array *activations(twin *t, int64_t rows, int64_t columns)
{
    array *x = twin_input(t, GANTRY_F32, SHAPE(rows, columns));
    for (int64_t i = 0; i < x->count; i++) {
        bool zero = t->round % 2 && i < 256 && i < x->count / 2;
        if (columns > 64 && i % columns >= columns - 32) {
            x->cells[i].real = i / columns % 2 ? 0.75 : -0.75;
        }
        x->cells[i].real *= zero ? 0 : (double)(1 << i / columns * 3 % 10) / 8;
    }
    return x;
}

static int64_t whole_blocks(twin *t, gantry_dtype format, int64_t least, int64_t most)
{
    int64_t block = gantry_dtype_describe(format)->block_values;
    return block * pick(t, (least + block - 1) / block, most / block);
}

static int64_t ragged(twin *t, int64_t most_tiles)
{
    int64_t tiles = pick(t, most_tiles / 2, most_tiles);
    return (16 * tiles) + pick(t, 1, 15);
}

static void linear(twin *t, const recipe *r)
{
    int64_t columns = whole_blocks(t, r->dtype, 90, 800);
    array *weights = random_weights(t, r->dtype, ragged(t, 8), columns);
    twin_output(twin_linear(activations(t, r->variant, columns), weights));
}

/* Deep enough to be cut along K, and wide enough to be shared out. */
static void large_linear(twin *t, const recipe *r)
{
    int64_t columns = r->variant ? whole_blocks(t, r->dtype, 4100, 9000) : 256;
    array *weights = random_weights(t, r->dtype, ragged(t, r->variant ? 3 : 100), columns);
    twin_output(twin_linear(activations(t, 1, columns), weights));
    twin_output(twin_linear(activations(t, pick(t, 4, 40), columns), weights));
}

/* The shapes of real models, which get the fastest kernels. */
static void round_linear(twin *t, const recipe *r)
{
    array *weights = random_weights(t, r->dtype, 256, 512);
    twin_output(twin_linear(activations(t, 1, 512), weights));
    twin_output(twin_linear(activations(t, 128, 512), weights));
}

static void precisions(twin *t, const recipe *r)
{
    int64_t columns = whole_blocks(t, r->dtype, 200, 600);
    array *weights = random_weights(t, r->dtype, ragged(t, 4), columns);
    for (gantry_precision p = GANTRY_PRECISION_EXACT; p <= GANTRY_PRECISION_INT8; p++) {
        twin_set_precision(t, p);
        twin_output(twin_linear(activations(t, 1, columns), weights));
        twin_output(twin_linear(activations(t, 37, columns), weights));
    }
}

/* As in a model: a table of embeddings that is also multiplied, in a group with other formats. */
static void mixed_linear(twin *t, const recipe *r)
{
    enum { FORMATS = GANTRY_IQ4_XS - GANTRY_Q4_0 + 1 };
    int64_t rows = ragged(t, 2);
    array *table = random_weights(t, r->dtype, rows, 512);
    array *x = activations(t, r->variant, 512);
    twin_output(twin_gather(table, twin_indices(t, GANTRY_I32, SHAPE(rows), rows), 0));
    twin_output(twin_linear(x, table));
    for (unsigned step = 1; step < FORMATS / 2; step += 3) {
        gantry_dtype other = GANTRY_Q4_0 + ((r->dtype - GANTRY_Q4_0 + step) % FORMATS);
        twin_output(twin_linear(x, random_weights(t, other, ragged(t, 2), 512)));
    }
}

static void sized_linear(twin *t, const recipe *r)
{
    int64_t columns = whole_blocks(t, r->dtype, 32, 300);
    array *weights = random_weights(t, r->dtype, ragged(t, 2), columns);
    int64_t rows = varying_size(t, (gantry_size_kind)r->variant, 40);
    twin_output(twin_linear(activations(t, rows, columns), weights));
}

/* Left operands that are no plain f32 matrix, and weights of one row or one block. */
static void unusual_linear(twin *t, const recipe *r)
{
    int64_t columns = gantry_dtype_describe(r->dtype)->block_values;
    columns = columns > 1 ? columns : pick(t, 2, 70);
    array *weights = random_weights(t, r->dtype, ragged(t, 2), columns);
    twin_output(twin_linear(random_view(t, GANTRY_F32, SHAPE(2, 5, columns)), weights));
    twin_output(twin_linear(twin_input(t, GANTRY_F16, SHAPE(columns)), weights));
    twin_output(twin_linear(twin_input(t, GANTRY_BF16, SHAPE(19, columns)), weights));
    twin_output(twin_linear(activations(t, 3, columns), random_weights(t, r->dtype, 1, columns)));
}

static void matmul(twin *t, const recipe *r)
{
    shape sides = random_shape(t, 3, r->variant);
    int64_t m = sides.extents[0];
    int64_t k = sides.extents[1];
    int64_t n = sides.extents[2];
    array *a = twin_input(t, r->dtype, SHAPE(m, k));
    twin_output(twin_matmul(a, twin_input(t, r->dtype, SHAPE(k, n))));
    twin_output(twin_linear(a, twin_input(t, r->dtype, SHAPE(n, k))));
    array *batch = random_view(t, r->dtype, SHAPE(2, 1, (m + 3) / 4, k));
    twin_output(twin_matmul(batch, random_view(t, r->dtype, SHAPE(3, k, (n + 3) / 4))));
}

/* Few rows or one column, with sums long enough to be taken in parts. */
static void thin_matmul(twin *t, const recipe *r)
{
    int64_t m = pick(t, 2, 3);
    int64_t k = pick(t, 1025, 1100);
    int64_t n = ragged(t, 4) + 128;
    array *a = twin_input(t, r->dtype, SHAPE(m, k));
    array *b = twin_input(t, r->dtype, SHAPE(k, n));
    twin_output(twin_matmul(a, b));
    twin_output(twin_linear(a, twin_input(t, r->dtype, SHAPE(9, k))));
    twin_output(twin_matmul(twin_transpose(b, 0, 1), twin_input(t, r->dtype, SHAPE(k, 1))));
    twin_output(twin_matmul(twin_input(t, r->dtype, SHAPE(13, k)), twin_slice(b, 1, 1, 19, 1)));
}

static void sized_matmul(twin *t, const recipe *r)
{
    int64_t sides[] = {3, 13, 37, 21};
    sides[r->variant] = varying_size(t, GANTRY_SIZE_RUN_TIME, 50);
    array *a = twin_input(t, r->dtype, SHAPE(sides[0], sides[1], sides[2]));
    twin_output(twin_matmul(a, twin_input(t, r->dtype, SHAPE(sides[0], sides[2], sides[3]))));
}

static void tiny_matmul(twin *t, const recipe *r)
{
    static const int64_t sides[][3] = {{1, 1, 1}, {3, 0, 5}, {0, 4, 5}, {3, 4, 0}, {9, 1, 33}};
    for (size_t i = 0; i < COUNT(sides); i++) {
        array *a = twin_input(t, r->dtype, SHAPE(sides[i][0], sides[i][1]));
        twin_output(twin_matmul(a, twin_input(t, r->dtype, SHAPE(sides[i][1], sides[i][2]))));
    }
}

enum {
    CAUSAL = 1,
    WINDOW = 2,
    MASK = 4,
    BATCH = 8,
    CACHE = 16,       /* the number of keys is a run-time size */
    HEADS_FIRST = 32, /* in memory */
    NARROW_QUERIES = 64,
    EXACT = 128,
    OTHER_VALUES = 256, /* of another width, under a scale that is given */
    SIZED_QUERIES = 512
};

static const struct attention {
    const char *name;
    int64_t queries, keys, heads, key_heads, width;
    int flags;
} attentions[] = {
    {"one-key", 1, 1, 1, 1, 1, 0},
    {"decode-32", 1, 75, 4, 4, 32, CAUSAL | CACHE},
    {"decode-64", 1, 1100, 8, 2, 64, CAUSAL | CACHE},
    {"decode-80", 1, 130, 9, 3, 80, CAUSAL | WINDOW | CACHE},
    {"decode-128", 1, 2100, 7, 1, 128, CAUSAL | EXACT},
    {"few-96", 3, 200, 4, 2, 96, CAUSAL | CACHE | HEADS_FIRST},
    {"prefill-64", 150, 150, 4, 2, 64, CAUSAL},
    {"prefill-128", 70, 201, 3, 1, 128, CAUSAL | CACHE},
    {"window-32", 90, 131, 2, 1, 32, CAUSAL | WINDOW | EXACT},
    {"window-80", 67, 67, 2, 2, 80, CAUSAL | WINDOW | NARROW_QUERIES},
    {"full-96", 33, 65, 2, 1, 96, BATCH | HEADS_FIRST},
    {"mask-64", 19, 83, 4, 2, 64, MASK | BATCH},
    {"mask-odd", 5, 23, 6, 2, 13, MASK | CAUSAL | OTHER_VALUES | NARROW_QUERIES},
    {"more-queries", 21, 9, 2, 1, 40, CAUSAL | BATCH | OTHER_VALUES},
    {"sizes-64", 20, 90, 4, 2, 64, CAUSAL | CACHE | SIZED_QUERIES},
    {"no-keys", 3, 0, 2, 1, 32, 0},
};

/* `length` of `capacity` positions; the rest, as stale entries of a cache may, hold NaN. */
static array *sequence(twin *t, const struct attention *a, gantry_dtype dtype, int64_t capacity,
                       int64_t length, int64_t heads, int64_t width)
{
    int64_t batch = a->flags & BATCH ? 2 : 1;
    bool swap = a->flags & HEADS_FIRST;
    shape extents = SHAPE(batch, swap ? heads : capacity, swap ? capacity : heads, width);
    array *x = twin_input_between(t, dtype, extents, -2, 2);
    for (int64_t i = 0; i < x->count; i++) {
        int64_t position = i / width / (swap ? 1 : heads) % capacity;
        x->cells[i].real = position < twin_extent(t, length) ? x->cells[i].real : NAN;
    }
    x = swap ? twin_transpose(x, 1, 2) : x;
    x = length == capacity ? x : twin_slice(x, 1, 0, length, 1);
    return batch > 1 ? x : twin_reshape(x, SHAPE(length, heads, width));
}

/* It hides some keys from every query, and all from the first. */
static array *random_mask(twin *t, const struct attention *a, gantry_dtype dtype)
{
    array *mask = twin_input_between(t, dtype, SHAPE(a->heads, a->queries, a->keys), -3, 3);
    for (int64_t i = 0; i < mask->count; i++) {
        bool hidden = i < a->keys || mask->cells[i].real < -1;
        mask->cells[i].real = hidden ? -INFINITY : mask->cells[i].real;
    }
    return mask;
}

static void attention(twin *t, const recipe *r)
{
    const struct attention *a = &attentions[r->variant];
    gantry_dtype dtype =
        a->flags & NARROW_QUERIES || r->dtype == GANTRY_F64 ? r->dtype : GANTRY_F32;
    int64_t length = a->flags & CACHE ? varying_size(t, GANTRY_SIZE_RUN_TIME, a->keys) : a->keys;
    int64_t count =
        a->flags & SIZED_QUERIES ? varying_size(t, GANTRY_SIZE_RUN_TIME, a->queries) : a->queries;
    int64_t value_width = a->flags & OTHER_VALUES ? pick(t, 3, 50) : a->width;
    gantry_attention_options options = {.scale = a->flags & OTHER_VALUES ? 0.21 : 0,
                                        .causal = a->flags & CAUSAL,
                                        .window = a->flags & WINDOW ? pick(t, 5, 40) : 0};
    twin_set_precision(t, a->flags & EXACT ? GANTRY_PRECISION_EXACT : GANTRY_PRECISION_AUTO);
    array *queries = sequence(t, a, dtype, a->queries, count, a->heads, a->width);
    array *keys = sequence(t, a, r->dtype, a->keys, length, a->key_heads, a->width);
    array *values = sequence(t, a, r->dtype, a->keys, length, a->key_heads, value_width);
    array *mask = a->flags & MASK ? random_mask(t, a, dtype) : NULL;
    twin_output(twin_attention(queries, keys, values, mask, options));
}

static void add_linear_case(suite *s, gantry_dtype format, int rows)
{
    add_case(s, (recipe){linear, format, .variant = rows}, "linear/%s/%d-rows", dtype_name(format),
             rows);
}

/* These reach each kernel that reads weights. */
static void list_format_cases(suite *s, gantry_dtype format)
{
    const char *name = dtype_name(format);
    add_linear_case(s, format, 1);
    add_linear_case(s, format, 3);
    add_linear_case(s, format, 70);
    add_case(s, (recipe){large_linear, format, .variant = 1}, "linear/%s/deep", name);
    add_case(s, (recipe){precisions, .dtype = format}, "linear/%s/precisions", name);
    if (format >= GANTRY_Q4_0) {
        add_case(s, (recipe){mixed_linear, format, .variant = 1}, "linear/%s/mixed-1", name);
        add_case(s, (recipe){mixed_linear, format, .variant = 29}, "linear/%s/mixed-29", name);
    }
}

/* These are about how the work is cut, which a few formats show as well as all. */
static void list_shape_cases(suite *s, gantry_dtype format)
{
    static const int row_counts[] = {2, 8, 17, 290};
    const char *name = dtype_name(format);
    for (size_t i = 0; i < COUNT(row_counts); i++) {
        add_linear_case(s, format, row_counts[i]);
    }
    add_case(s, (recipe){large_linear, format, .variant = 0}, "linear/%s/wide", name);
    add_case(s, (recipe){round_linear, .dtype = format}, "linear/%s/whole-tiles", name);
    add_case(s, (recipe){unusual_linear, .dtype = format}, "linear/%s/unusual", name);
    add_case(s, (recipe){sized_linear, format, GANTRY_SIZE_RUN_TIME, SIZE_ROUNDS},
             "linear/%s/run-time-size", name);
    add_case(s, (recipe){sized_linear, format, GANTRY_SIZE_SPECIALIZING, SIZE_ROUNDS},
             "linear/%s/specializing-size", name);
}

void list_product_cases(suite *s)
{
    for (gantry_dtype format = 0; format < GANTRY_DTYPE_LIMIT; format++) {
        if (dtype_in(format, WEIGHT_FORMATS) ||
            (format >= GANTRY_Q4_0 && gantry_dtype_describe(format))) {
            list_format_cases(s, format);
        }
        if (dtype_in(format, WEIGHT_FORMATS)) {
            list_shape_cases(s, format);
        }
    }
    add_cases(s, (recipe){matmul, .variant = 60000}, "matmul",
              gantry_op_describe(GANTRY_OP_MATMUL)->dtypes & GANTRY_DTYPES_DENSE);
    add_case(s, (recipe){matmul, .variant = 20000000}, "matmul/large");
    add_cases(s, (recipe){.build = thin_matmul}, "matmul/thin",
              F32_ONLY | GANTRY_DTYPE_BIT(GANTRY_F64) | GANTRY_DTYPE_BIT(GANTRY_F16) |
                  GANTRY_DTYPE_BIT(GANTRY_I8) | GANTRY_DTYPE_BIT(GANTRY_I32) |
                  GANTRY_DTYPE_BIT(GANTRY_U64));
    add_case(s, (recipe){.build = tiny_matmul}, "matmul/tiny");
    for (int axis = 0; axis < 4; axis++) {
        add_case(s, (recipe){sized_matmul, GANTRY_F32, axis, SIZE_ROUNDS}, "matmul/run-time-%c",
                 "bmkn"[axis]);
    }
    for (size_t i = 0; i < COUNT(attentions); i++) {
        int flags = attentions[i].flags;
        char name[64];
        snprintf(name, sizeof name, "attention/%s", attentions[i].name);
        add_cases(s, (recipe){attention, GANTRY_F32, (int64_t)i, flags & CACHE ? 4 : 2}, name,
                  flags & (NARROW_QUERIES | HEADS_FIRST) ? GANTRY_DTYPES_FLOAT
                                                         : F32_ONLY | GANTRY_DTYPE_BIT(GANTRY_F16));
    }
}
