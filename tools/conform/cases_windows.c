/* Convolution and pooling, alone and with what networks put after them, and an encoder's layers. */
#include "cases.h"

#include <math.h>
#include <stdio.h>

enum {
    CHANNELS_FIRST = 1, /* in memory, for the weights too */
    VIEWS = 2,          /* both operands are strided inputs */
    SIZED = 4,          /* the batch is a run-time size */
    SPECIALIZED = 8,
    ALL_FLOATS = 16
};

/* The window's extents are those of the weights. A pool has no outputs and no groups. */
static const struct layer {
    const char *name;
    shape input;
    int64_t outputs, groups;
    gantry_window window;
    int flags;
} layers[] = {
    /* clang-format off */
    {"1-axis", {3, {2, 41, 7}}, 19, 1, {0, {5}, {2}, {3}, {4}, {1}}, ALL_FLOATS},
    {"3-axes", {5, {2, 5, 6, 7, 6}}, 10, 2, {0, {2, 3, 2}, {1, 2, 3}, {2, 1, 1}, {1, 0, 2}, {0, 2, 1}}, 0},
    {"stem", {4, {2, 23, 21, 3}}, 64, 1, {0, {7, 7}, {2, 2}, {0}, {3, 3}, {3, 3}}, CHANNELS_FIRST},
    {"patches", {4, {1, 16, 24, 3}}, 70, 1, {0, {4, 4}, {4, 4}, {0}, {0}, {0}}, CHANNELS_FIRST},
    {"pointwise", {4, {1, 7, 7, 72}}, 136, 1, {0, {1, 1}, {0}, {0}, {0}, {0}}, 0},
    {"pointwise-wide", {4, {1, 16, 15, 24}}, 250, 1, {0, {1, 1}, {0}, {0}, {0}, {0}}, 0},
    {"pointwise-deep", {4, {1, 3, 5, 1100}}, 37, 1, {0, {1, 1}, {0}, {0}, {0}, {0}}, 0},
    {"pointwise-strided", {4, {-1, 9, 8, 20}}, 48, 1, {0, {1, 1}, {2, 2}, {0}, {0}, {0}}, SIZED},
    {"3x3", {4, {2, 15, 18, 37}}, 45, 1, {0, {3, 3}, {0}, {0}, {1, 1}, {1, 1}}, 0},
    {"3x3-unevenly-padded", {4, {1, 13, 11, 32}}, 80, 1, {0, {3, 3}, {0}, {0}, {0, 2}, {3, 0}}, CHANNELS_FIRST},
    {"3x3-deep", {4, {1, 7, 7, 144}}, 96, 1, {0, {3, 3}, {0}, {0}, {1, 1}, {1, 1}}, 0},
    {"3x3-batches", {4, {-1, 7, 7, 32}}, 32, 1, {0, {3, 3}, {0}, {0}, {1, 1}, {1, 1}}, SPECIALIZED},
    {"3x3-strided", {4, {1, 14, 13, 72}}, 33, 1, {0, {3, 3}, {2, 2}, {0}, {1, 1}, {1, 1}}, 0},
    {"dilated", {4, {1, 9, 10, 12}}, 17, 1, {0, {3, 2}, {0}, {4, 6}, {4, 6}, {4, 0}}, 0},
    {"views", {4, {2, 6, 7, 10}}, 6, 2, {0, {2, 3}, {0}, {0}, {1, 0}, {0, 1}}, VIEWS},
    {"groups", {4, {-1, 6, 7, 24}}, 60, 3, {0, {3, 3}, {0}, {0}, {1, 1}, {1, 1}}, SIZED},
    {"depthwise", {4, {2, 11, 14, 83}}, 83, 83, {0, {3, 3}, {0}, {0}, {1, 1}, {1, 1}}, ALL_FLOATS},
    {"depthwise-strided", {4, {-1, 12, 9, 32}}, 32, 32, {0, {5, 5}, {2, 2}, {0}, {1, 2}, {2, 1}}, SIZED},
    {"depthwise-views", {3, {2, 30, 9}}, 9, 9, {0, {4}, {0}, {2}, {6}, {0}}, VIEWS},
    {"depthwise-multiplied", {4, {1, 6, 5, 7}}, 21, 7, {0, {3, 3}, {0}, {0}, {1, 1}, {1, 1}}, 0},
    {"mostly-padding", {3, {1, 3, 4}}, 5, 1, {0, {2}, {1 << 30}, {0}, {1 << 30}, {(1 << 30) + 9}}, 0},
    {"one-element", {3, {1, 1, 1}}, 1, 1, {0, {1}, {0}, {0}, {0}, {0}}, 0},

    {"1-axis", {3, {3, 37, 5}}, 0, 0, {0, {4}, {3}, {2}, {2}, {5}}, ALL_FLOATS},
    {"3-axes", {5, {2, 5, 6, 7, 19}}, 0, 0, {0, {2, 3, 2}, {1, 2, 3}, {2, 1, 1}, {1, 0, 1}, {0, 2, 1}}, VIEWS},
    {"3x3", {4, {-1, 17, 16, 70}}, 0, 0, {0, {3, 3}, {2, 2}, {0}, {1, 1}, {1, 1}}, SIZED},
    {"whole", {4, {2, 7, 7, 130}}, 0, 0, {0, {7, 7}, {0}, {0}, {0}, {0}}, CHANNELS_FIRST},
    {"only-padding", {3, {1, 4, 3}}, 0, 0, {0, {2}, {0}, {0}, {3}, {2}}, 0},
    /* clang-format on */
};

static array *operand_of(twin *t, int flags, gantry_dtype dtype, shape extents, double scale)
{
    if (flags & VIEWS) {
        return random_view(t, dtype, extents);
    }
    int last = extents.rank - 1;
    for (int axis = last; axis > 1 && flags & CHANNELS_FIRST; axis--) {
        int64_t channels = extents.extents[axis];
        extents.extents[axis] = extents.extents[axis - 1];
        extents.extents[axis - 1] = channels;
    }
    array *x = scale > 0 ? twin_constant(t, dtype, extents, scale) : twin_input(t, dtype, extents);
    for (int axis = 1; axis < last && flags & CHANNELS_FIRST; axis++) {
        x = twin_transpose(x, axis, axis + 1);
    }
    return x;
}

static array *input_of(twin *t, const struct layer *l, gantry_dtype dtype)
{
    shape extents = l->input;
    if (l->flags & (SIZED | SPECIALIZED)) {
        extents.extents[0] =
            varying_size(t, l->flags & SIZED ? GANTRY_SIZE_RUN_TIME : GANTRY_SIZE_SPECIALIZING, 4);
    }
    return operand_of(t, l->flags, dtype, extents, 0);
}

static array *weights_of(twin *t, const struct layer *l, gantry_dtype dtype)
{
    shape extents = l->input;
    int64_t terms = extents.extents[extents.rank - 1] /= l->groups;
    extents.extents[0] = l->outputs;
    for (int axis = 1; axis < extents.rank - 1; axis++) {
        terms *= extents.extents[axis] = l->window.extents[axis - 1];
    }
    return operand_of(t, l->flags, dtype, extents, sqrt(3 / (double)terms));
}

static array *input_like(const array *x)
{
    shape extents = x->shape;
    extents.extents[0] = gantry_value_shape(x->value)[0];
    return twin_input(x->twin, x->dtype, extents);
}

/* One of the epilogues that devices treat apart, by turns. */
static array *finish_layer(array *y, int64_t kind)
{
    twin *t = y->twin;
    array *bias = twin_constant(t, y->dtype, SHAPE(array_columns(y)), 1);
    array *biased = twin_binary(GANTRY_OP_ADD, y, bias);
    switch (kind % 5) {
    case 0:
        return twin_unary(GANTRY_OP_RELU, twin_binary(GANTRY_OP_ADD, input_like(y), biased));
    case 1:
        y = twin_binary(GANTRY_OP_MAXIMUM, biased, twin_scalar(t, y->dtype, -0.25));
        return twin_binary(GANTRY_OP_MINIMUM, y, twin_scalar(t, y->dtype, 0.5));
    case 2:
        return twin_unary(GANTRY_OP_GELU, biased);
    case 3:
        twin_output(biased);
        return twin_unary(GANTRY_OP_RELU, biased);
    default:
        return twin_binary(GANTRY_OP_MULTIPLY, twin_unary(GANTRY_OP_RELU, biased), y);
    }
}

static void convolution(twin *t, const recipe *r)
{
    const struct layer *l = &layers[r->variant];
    array *x = input_of(t, l, r->dtype);
    twin_output(twin_convolve(x, weights_of(t, l, r->dtype), l->window));
    array *y = twin_convolve(x, weights_of(t, l, r->dtype), l->window);
    twin_output(finish_layer(y, pick(t, 0, 4)));
}

/* Every epilogue, and weights that several layers read, not all in the same way. */
static void epilogues(twin *t, const recipe *r)
{
    int64_t groups = r->variant;
    struct layer l = {.input = SHAPE(1, 9, 8, 36), 36, groups, {.extents = {3, 3}}};
    array *x = input_of(t, &l, r->dtype);
    array *weights = weights_of(t, &l, r->dtype);
    for (int64_t kind = 0; kind < 10; kind++) {
        l.window.strides[1] = 1 + (kind / 5);
        twin_output(finish_layer(twin_convolve(x, weights, l.window), kind));
    }
    twin_output(twin_convolve(x, twin_transpose(weights, 1, 2), l.window));
    twin_output(twin_convolve(twin_cast(x, GANTRY_F16), weights, l.window));
}

/* Matmuls with f32 weights share the convolution's kernels. These are an encoder's. */
static void projections(twin *t, const recipe *r)
{
    int64_t rows = varying_size(t, GANTRY_SIZE_RUN_TIME, 70);
    array *x = twin_input(t, r->dtype, SHAPE(rows, r->variant));
    array *normal = twin_norm(GANTRY_OP_LAYER_NORM, x, NULL, NULL, 1e-5);
    for (int64_t kind = 0; kind < 3; kind++) {
        array *weights = twin_constant(t, r->dtype, SHAPE(r->variant, 83), 0.1);
        twin_output(finish_layer(twin_matmul(normal, weights), kind));
    }
    array *gate = twin_linear(x, random_weights(t, r->dtype, 40, r->variant));
    array *up = twin_linear(x, random_weights(t, r->dtype, 40, r->variant));
    twin_output(twin_binary(GANTRY_OP_MULTIPLY, finish_layer(gate, 1), up));
}

/* A padded batch, whose mask hides the same keys from all queries, and a second source. */
static void encoder_attention(twin *t, const recipe *r)
{
    int64_t length = varying_size(t, GANTRY_SIZE_RUN_TIME, 75);
    shape heads = SHAPE(2, length, 3, r->variant);
    array *queries = twin_input_between(t, r->dtype, heads, -4, 4);
    array *keys = twin_input(t, r->dtype, heads);
    array *values = twin_input(t, r->dtype, heads);
    array *mask = twin_input(t, r->dtype, SHAPE(2, 1, 1, length));
    for (int64_t i = 0; i < mask->count; i++) {
        mask->cells[i].real = mask->cells[i].real < -0.5 ? -INFINITY : 0;
    }
    twin_output(twin_attention(queries, keys, values, mask, (gantry_attention_options){0}));
    keys = random_view(t, r->dtype, SHAPE(2, 41, 1, r->variant));
    values = twin_input(t, r->dtype, SHAPE(2, 41, 1, 20));
    twin_output(twin_attention(queries, keys, values, NULL, (gantry_attention_options){0}));
}

static void pool(twin *t, const recipe *r)
{
    const struct layer *l = &layers[r->variant];
    array *x = input_of(t, l, r->dtype);
    if (x->count > 0 && t->round % 2 && !(l->flags & (VIEWS | CHANNELS_FIRST))) {
        x->cells[x->count / 2].real = NAN;
    }
    twin_output(twin_pool(GANTRY_POOL_MAX, x, l->window));
    twin_output(twin_pool(GANTRY_POOL_AVERAGE, x, l->window));
    twin_output(finish_layer(twin_pool(GANTRY_POOL_SUM, x, l->window), pick(t, 0, 4)));
}

void list_window_cases(suite *s)
{
    for (size_t i = 0; i < COUNT(layers); i++) {
        const struct layer *l = &layers[i];
        char name[64];
        snprintf(name, sizeof name, "%s/%s", l->groups ? "convolution" : "pool", l->name);
        recipe r = {l->groups ? convolution : pool, GANTRY_F32, (int64_t)i,
                    l->flags & (SIZED | SPECIALIZED) ? 4 : 2};
        add_cases(s, r, name, l->flags & ALL_FLOATS ? GANTRY_DTYPES_FLOAT : F32_ONLY);
    }
    add_case(s, (recipe){epilogues, GANTRY_F32, 1, 1}, "convolution/epilogues/dense");
    add_case(s, (recipe){epilogues, GANTRY_F32, 36, 1}, "convolution/epilogues/depthwise");
    add_case(s, (recipe){projections, GANTRY_F32, 27, 4}, "projections/shallow");
    add_case(s, (recipe){projections, GANTRY_F32, 900, 2}, "projections/deep");
    add_case(s, (recipe){encoder_attention, GANTRY_F32, 32, 4}, "attention/encoder-32");
    add_case(s, (recipe){encoder_attention, GANTRY_F32, 72, 2}, "attention/encoder-72");
}
