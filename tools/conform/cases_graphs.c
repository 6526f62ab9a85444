/* The groups that fusion makes around matmuls, a whole transformer layer, and random graphs. */
#include "cases.h"

enum { WIDTH = 256, CONTEXT = 80 };

/* Models mix formats, so some anchors of a group get the next one. */
static gantry_dtype next_format(gantry_dtype format)
{
    do {
        format = (format + 1) % GANTRY_DTYPE_LIMIT;
    } while (!dtype_in(format, WEIGHT_FORMATS));
    return format;
}

static array *project(array *x, gantry_dtype format, int64_t rows)
{
    return twin_linear(x, random_weights(x->twin, format, rows, array_columns(x)));
}

static array *normalize(gantry_op op, array *x)
{
    shape row = SHAPE(array_columns(x));
    array *weight = twin_constant(x->twin, GANTRY_F32, row, 1.7);
    array *bias = op == GANTRY_OP_LAYER_NORM ? twin_constant(x->twin, GANTRY_F32, row, 1) : NULL;
    return twin_norm(op, x, weight, bias, 1e-5);
}

static array *add_bias(array *x)
{
    return twin_binary(GANTRY_OP_ADD, x,
                       twin_constant(x->twin, GANTRY_F32, SHAPE(array_columns(x)), 1));
}

static array *gated(array *x, gantry_dtype format, int64_t rows)
{
    array *gate = twin_unary(GANTRY_OP_SILU, project(x, format, rows));
    return twin_binary(GANTRY_OP_MULTIPLY, gate, project(x, format, rows));
}

/* The batch in each round: a prompt, single tokens, and a few at once. */
static const int64_t batches[] = {37, 1, 1, 3, 1};
enum { BATCH_ROUNDS = COUNT(batches) };

static int64_t batch_size(twin *t)
{
    return twin_size(t, GANTRY_SIZE_SPECIALIZING, 40, batches[t->round]);
}

typedef struct heads {
    int64_t tokens;
    int64_t width;
    array *cosines;
    array *sines;
    bool interleaved;
} heads;

static heads random_heads(twin *t, int64_t tokens, int64_t width, int64_t pairs)
{
    array *cosines = twin_input(t, GANTRY_F32, SHAPE(tokens, 1, pairs));
    int64_t step = pick(t, 0, 3) ? 1 : 2;
    array *sines = twin_input(t, GANTRY_F32, SHAPE(tokens, 1, pairs * step));
    sines = twin_slice(sines, 2, 0, pairs, step);
    return (heads){tokens, width, cosines, sines, pick(t, 0, 1)};
}

static array *rotate(const heads *h, array *x)
{
    array *split = twin_reshape(x, SHAPE(h->tokens, array_columns(x) / h->width, h->width));
    return twin_rope(split, h->cosines, h->sines, h->interleaved);
}

static array *remember(array *rows, array *positions, int64_t tokens, int64_t columns)
{
    array *cache = twin_state(rows->twin, GANTRY_F16, SHAPE(CONTEXT, columns));
    return twin_update_rows(cache, positions, twin_reshape(rows, SHAPE(tokens, columns)));
}

static void query_key_value(twin *t, const recipe *r)
{
    static const int64_t widths[] = {24, 32, 64, 80, 128};
    int64_t tokens = batch_size(t);
    int64_t width = PICK(t, widths);
    heads h = random_heads(t, tokens, width, r->variant ? width / 4 : width / 2);
    array *positions = twin_indices(t, GANTRY_I32, SHAPE(tokens), CONTEXT);
    if (t->round == 2 && positions->count > 0) {
        positions->cells[0].bits = CONTEXT;
    }
    array *x = twin_input(t, GANTRY_F32, SHAPE(tokens, WIDTH));
    x = normalize(r->variant ? GANTRY_OP_LAYER_NORM : GANTRY_OP_RMS_NORM, x);
    array *queries = project(x, r->dtype, 3 * width);
    array *keys = project(x, r->dtype, width);
    array *values = project(x, next_format(r->dtype), width);
    if (r->variant) {
        queries = add_bias(queries);
        keys = add_bias(keys);
        values = add_bias(values);
    }
    twin_output(rotate(&h, queries));
    twin_output(remember(rotate(&h, keys), positions, tokens, width));
    twin_output(remember(values, positions, tokens, width));
}

/* Norms over heads: before RoPE and a store, as an output too, and beside columns of no head. */
static void head_norms(twin *t, const recipe *r)
{
    static const int64_t widths[] = {24, 64, 128};
    int64_t tokens = batch_size(t);
    int64_t width = PICK(t, widths);
    heads h = random_heads(t, tokens, width, width / 2);
    array *positions = twin_indices(t, GANTRY_I32, SHAPE(tokens), CONTEXT);
    array *x = normalize(GANTRY_OP_RMS_NORM, twin_input(t, GANTRY_F32, SHAPE(tokens, WIDTH)));
    array *queries = twin_reshape(project(x, r->dtype, 3 * width), SHAPE(tokens, 3, width));
    array *keys = twin_reshape(project(x, r->dtype, 2 * width), SHAPE(tokens, 2, width));
    array *values = project(x, r->dtype, width + 5);
    queries = normalize(GANTRY_OP_RMS_NORM, queries);
    keys = twin_rope(normalize(GANTRY_OP_RMS_NORM, keys), h.cosines, h.sines, h.interleaved);
    twin_output(queries);
    twin_output(twin_rope(queries, h.cosines, h.sines, h.interleaved));
    twin_output(remember(keys, positions, tokens, 2 * width));
    twin_output(remember(values, positions, tokens, width + 5));
}

static void gate_and_up(twin *t, const recipe *r)
{
    array *x = twin_input(t, GANTRY_F32, SHAPE(batch_size(t), WIDTH));
    twin_output(gated(normalize(GANTRY_OP_RMS_NORM, x), r->dtype, pick(t, 100, 200)));
}

/* A residual, and an epilogue whose steps escape and change dtype. */
static void epilogues(twin *t, const recipe *r)
{
    int64_t tokens = batch_size(t);
    int64_t rows = pick(t, 50, 100);
    array *residual = twin_input(t, GANTRY_F32, SHAPE(tokens, rows));
    array *x = twin_input(t, GANTRY_F32, SHAPE(tokens, WIDTH));
    twin_output(twin_binary(GANTRY_OP_ADD, residual, project(x, r->dtype, rows)));

    array *other = twin_input(t, GANTRY_F32, SHAPE(tokens, WIDTH));
    array *product = project(other, r->dtype, rows);
    array *active = twin_unary(GANTRY_OP_GELU, add_bias(product));
    array *per_row = twin_input(t, GANTRY_F32, SHAPE(tokens, 1));
    twin_output(product);
    twin_output(twin_cast(twin_binary(GANTRY_OP_MULTIPLY, active, per_row), GANTRY_BF16));
    twin_output(twin_select(twin_binary(GANTRY_OP_LESS, residual, per_row), active, product));
}

/* More anchors than a group holds, after a norm that is an output too. */
static void many_anchors(twin *t, const recipe *r)
{
    array *x = normalize(GANTRY_OP_RMS_NORM, twin_input(t, GANTRY_F32, SHAPE(r->variant, WIDTH)));
    gantry_dtype format = r->dtype;
    twin_output(x);
    for (int i = 0; i < 7; i++, format = next_format(format)) {
        twin_output(project(x, format, pick(t, 1, 60)));
    }
}

static array *recall(array *cache, int64_t length, int64_t width)
{
    return twin_reshape(twin_slice(cache, 0, 0, length, 1),
                        SHAPE(length, array_columns(cache) / width, width));
}

static void layer(twin *t, const recipe *r)
{
    enum { HEAD = 64, KEYS = 2 * HEAD };
    int64_t past = 0;
    for (int round = 0; round < t->round; round++) {
        past += batches[round];
    }
    int64_t tokens = batch_size(t);
    int64_t length = twin_size(t, GANTRY_SIZE_RUN_TIME, CONTEXT, past + batches[t->round]);
    heads h = random_heads(t, tokens, HEAD, HEAD / 2);
    array *positions = twin_input(t, GANTRY_I32, SHAPE(tokens));
    for (int64_t i = 0; i < positions->count; i++) {
        positions->cells[i].bits = (uint64_t)(past + i);
    }
    twin_set_precision(t, (gantry_precision)r->variant);

    array *x = twin_input_between(t, GANTRY_F32, SHAPE(tokens, WIDTH), -0.5, 0.5);
    array *normal = normalize(GANTRY_OP_RMS_NORM, x);
    array *queries = rotate(&h, project(normal, r->dtype, WIDTH));
    array *keys = remember(rotate(&h, project(normal, r->dtype, KEYS)), positions, tokens, KEYS);
    array *values = remember(project(normal, r->dtype, KEYS), positions, tokens, KEYS);
    keys = recall(keys, length, HEAD);
    values = recall(values, length, HEAD);
    array *mixed =
        twin_attention(queries, keys, values, NULL, (gantry_attention_options){.causal = true});
    mixed = twin_reshape(mixed, SHAPE(tokens, WIDTH));
    x = twin_binary(GANTRY_OP_ADD, x, project(mixed, r->dtype, WIDTH));
    array *hidden = gated(normalize(GANTRY_OP_RMS_NORM, x), r->dtype, 512);
    x = twin_binary(GANTRY_OP_ADD, x, project(hidden, r->dtype, WIDTH));
    /* Even exact sums differ enough to round an entry of the f16 cache the other way. */
    bool exact = r->variant == GANTRY_PRECISION_EXACT;
    twin_output_within(x, exact ? 0.002 : dtype_in(r->dtype, BLOCK_FORMATS) ? 0.12 : 0.03);
}

/* Every value of a random graph has rank 3 and broadcasts to one shape, whose middle extent may be
 * a named size. */
static array *random_rearrangement(twin *t, array *x)
{
    int axis = t->size_count > 0 ? 2 * (int)pick(t, 0, 1) : (int)pick(t, 0, 2);
    int64_t extent = x->shape.extents[axis];
    int64_t cut = pick(t, 0, extent - 1);
    switch (pick(t, 0, 3)) {
    case 0:
        return twin_slice(x, axis, extent - 1, extent, -1);
    case 1:
        return twin_slice(x, axis, cut, 1, 1);
    case 2:
        return twin_gather(x, twin_indices(t, GANTRY_I32, SHAPE(extent), extent), axis);
    default: {
        array *head = twin_slice(x, axis, 0, cut, 1);
        return twin_concatenate(axis, twin_slice(x, axis, cut, extent - cut, 1), head);
    }
    }
}

static array *random_step(twin *t, array *x, array *other)
{
    static const gantry_op unary[] = {GANTRY_OP_NEGATE,  GANTRY_OP_ABS,  GANTRY_OP_TANH,
                                      GANTRY_OP_SIN,     GANTRY_OP_RELU, GANTRY_OP_SILU,
                                      GANTRY_OP_SIGMOID, GANTRY_OP_GELU};
    static const gantry_op binary[] = {GANTRY_OP_ADD, GANTRY_OP_SUBTRACT, GANTRY_OP_MULTIPLY,
                                       GANTRY_OP_MAXIMUM};
    int axis = (int)pick(t, 0, 2);
    switch (pick(t, 0, 15)) {
    case 0:
        return twin_reduce(axis % 2 ? GANTRY_REDUCE_SUM : GANTRY_REDUCE_MAX, x, 1U << axis, true);
    case 1:
        return axis ? twin_softmax(x) : twin_scan(GANTRY_REDUCE_MIN, x, 1);
    case 2:
        return twin_norm(GANTRY_OP_RMS_NORM, x, NULL, NULL, 0.01);
    case 3:
    case 4:
        return project(x, GANTRY_F32, array_columns(x));
    case 5:
        return twin_cast(twin_cast(x, axis ? GANTRY_F16 : GANTRY_F64), GANTRY_F32);
    case 6:
        return twin_select(twin_binary(GANTRY_OP_LESS, x, twin_scalar(t, GANTRY_F32, 0.1)), other,
                           x);
    case 7:
    case 8:
        return random_rearrangement(t, x);
    case 9:
    case 10:
        return twin_unary(PICK(t, unary), x);
    default:
        return twin_binary(PICK(t, binary), x, other);
    }
}

static void random_graph(twin *t, const recipe *r)
{
    enum { INPUTS = 3, STEPS = 20 };
    shape extents = random_shape(t, 3, 2000);
    extents.extents[0] = r->variant % 2 ? 1 : extents.extents[0];
    shape whole = extents;
    if (r->variant % 3 == 2) {
        whole.extents[1] = varying_size(t, (gantry_size_kind)pick(t, 0, 1), 9);
        extents.extents[1] = 1;
    }
    array *values[INPUTS + STEPS] = {twin_input(t, GANTRY_F32, whole)};
    bool used[INPUTS + STEPS] = {false};
    values[1] = random_view(t, GANTRY_F32, extents);
    values[2] = twin_state(t, GANTRY_F32, extents);
    for (int i = INPUTS; i < INPUTS + STEPS; i++) {
        int64_t recent = pick(t, i - INPUTS, i - 1);
        values[i] = random_step(t, values[recent], values[pick(t, 0, i - 1)]);
        used[recent] = true;
    }
    for (int i = INPUTS; i < INPUTS + STEPS; i++) {
        if (!used[i] || pick(t, 0, 9) == 0) {
            twin_output(values[i]);
        }
    }
    twin_update(values[2], twin_binary(GANTRY_OP_SUBTRACT, values[1], values[2]));
}

void list_graph_cases(suite *s)
{
    add_cases(s, (recipe){query_key_value, .variant = 0, .rounds = BATCH_ROUNDS}, "fused/qkv",
              WEIGHT_FORMATS);
    add_cases(s, (recipe){query_key_value, .variant = 1, .rounds = BATCH_ROUNDS}, "fused/qkv-bias",
              WEIGHT_FORMATS);
    add_cases(s, (recipe){head_norms, .rounds = BATCH_ROUNDS}, "fused/head-norms",
              F32_ONLY | GANTRY_DTYPE_BIT(GANTRY_F16) | GANTRY_DTYPE_BIT(GANTRY_Q8_0));
    add_cases(s, (recipe){gate_and_up, .rounds = 4}, "fused/gate-up", WEIGHT_FORMATS);
    add_cases(s, (recipe){epilogues, .rounds = 4}, "fused/epilogues", WEIGHT_FORMATS);
    add_case(s, (recipe){many_anchors, .variant = 1}, "fused/anchors/1-row");
    add_case(s, (recipe){many_anchors, .variant = 21}, "fused/anchors/21-rows");
    add_cases(s, (recipe){layer, .rounds = BATCH_ROUNDS}, "layer/auto", WEIGHT_FORMATS);
    add_cases(s, (recipe){layer, .variant = GANTRY_PRECISION_EXACT, .rounds = BATCH_ROUNDS},
              "layer/exact", F32_ONLY | GANTRY_DTYPE_BIT(GANTRY_Q4_K));
    for (int i = 0; i < 24; i++) {
        add_case(s, (recipe){random_graph, .variant = i, .rounds = 3}, "random/%02d", i);
    }
}
