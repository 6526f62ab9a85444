/* Elementwise ops, alone and in the chains that get fused. */
#include "cases.h"

/* Every pair of awkward values, under each op of this arity that takes the dtype. */
static void every_op(twin *t, const recipe *r)
{
    shape extents = SHAPE(r->variant == 1 ? 3 : EDGE_COUNT, EDGE_COUNT);
    array *a = twin_edges(t, r->dtype, extents, 1);
    array *b = r->variant == 2 ? twin_edges(t, r->dtype, extents, EDGE_COUNT) : NULL;
    for (gantry_op op = GANTRY_OP_NEGATE; op < GANTRY_OP_LIMIT; op++) {
        const gantry_op_info *info = gantry_op_describe(op);
        if (info && info->op_class == GANTRY_CLASS_ELEMENTWISE && info->arity == r->variant &&
            dtype_in(r->dtype, info->dtypes)) {
            twin_output(b ? twin_binary(op, a, b) : twin_unary(op, a));
        }
    }
    if (b) {
        twin_output(twin_select(twin_input(t, GANTRY_BOOL, extents), a, b));
    }
}

/* Approximations have ranges, and go wrong between the awkward values too. */
static void functions(twin *t, const recipe *r)
{
    static const gantry_op ops[] = {GANTRY_OP_EXP,  GANTRY_OP_SIN,  GANTRY_OP_COS,
                                    GANTRY_OP_TANH, GANTRY_OP_ERF,  GANTRY_OP_SIGMOID,
                                    GANTRY_OP_SILU, GANTRY_OP_GELU, GANTRY_OP_ROUND};
    shape extents = SHAPE(1501);
    double reach = t->round == 0 ? 4 : t->round == 1 ? 80 : 0.01;
    array *x = twin_input_between(t, r->dtype, extents, -reach, reach);
    array *positive = twin_input_between(t, r->dtype, extents, 0, reach);
    for (size_t i = 0; i < COUNT(ops); i++) {
        twin_output(twin_unary(ops[i], x));
    }
    twin_output(twin_unary(GANTRY_OP_LOG, positive));
    twin_output(twin_unary(GANTRY_OP_SQRT, positive));
    twin_output(twin_binary(GANTRY_OP_POWER, positive, twin_input(t, r->dtype, extents)));
    twin_output(twin_binary(GANTRY_OP_REMAINDER, x, positive));
    /* Rounded multiples, whose quotients come out whole when they are not. */
    array *multiples = twin_input(t, r->dtype, extents);
    for (int64_t i = 0; i < multiples->count; i++) {
        multiples->cells[i] =
            cell_number(r->dtype, positive->cells[i].real * (double)(i % 99 - 49));
    }
    twin_output(twin_binary(GANTRY_OP_REMAINDER, multiples, positive));
}

static void casts(twin *t, const recipe *r)
{
    array *x = twin_edges(t, r->dtype, SHAPE(3, EDGE_COUNT), 1);
    for (gantry_dtype dtype = 0; dtype <= GANTRY_BOOL; dtype++) {
        twin_output(twin_cast(x, dtype));
    }
}

static void iota(twin *t, const recipe *r)
{
    twin_output(twin_iota(t, r->dtype, pick(t, 100, 127)));
}

static shape with_some_ones(twin *t, shape extents)
{
    for (int axis = 0; axis < extents.rank; axis++) {
        extents.extents[axis] = pick(t, 0, 2) ? extents.extents[axis] : 1;
    }
    return extents;
}

static void broadcasts(twin *t, const recipe *r)
{
    shape extents = random_shape(t, (int)r->variant, 3000);
    array *a = twin_input(t, r->dtype, with_some_ones(t, extents));
    array *b = random_view(t, r->dtype, with_some_ones(t, extents));
    array *c = random_view(t, r->dtype, extents);
    array *row = twin_input(t, r->dtype, SHAPE(extents.extents[extents.rank - 1]));
    twin_output(twin_binary(GANTRY_OP_SUBTRACT, a, b));
    twin_output(twin_binary(GANTRY_OP_MULTIPLY, row, c));
    twin_output(twin_select(twin_binary(GANTRY_OP_LESS, b, row), twin_scalar(t, r->dtype, 3), c));
    twin_output(twin_broadcast(a, extents));
}

/* Results that are used twice, that are both used and stored, and that change dtype. */
static void chain_over(twin *t, gantry_dtype dtype, shape extents)
{
    array *x = twin_input(t, dtype, extents);
    array *other = twin_input(t, GANTRY_F32, extents);
    array *scaled = twin_binary(GANTRY_OP_MULTIPLY, x, twin_scalar(t, dtype, 37.3));
    array *shifted = twin_binary(GANTRY_OP_SUBTRACT, scaled, x);
    array *wide = twin_binary(GANTRY_OP_ADD, twin_cast(shifted, GANTRY_F32), other);
    array *below = twin_binary(GANTRY_OP_LESS, wide, other);
    array *whole = twin_cast(wide, GANTRY_I32);
    twin_output(wide);
    twin_output(below);
    twin_output(twin_binary(GANTRY_OP_MULTIPLY, whole, whole));
    twin_output(twin_cast(twin_select(below, twin_unary(GANTRY_OP_RELU, other), wide), dtype));
}

static void chain(twin *t, const recipe *r)
{
    chain_over(t, r->dtype, random_shape(t, 2, 5000));
}

static const shape special_shapes[] = {{0, {0}},       {3, {1, 1, 1}}, {1, {0}},
                                       {3, {3, 0, 5}}, {2, {4, 256}},  {1, {200003}}};
static const char *const special_names[] = {"scalar",     "one",         "empty",
                                            "empty-axis", "whole-tiles", "large"};

static void special_chain(twin *t, const recipe *r)
{
    chain_over(t, r->dtype, special_shapes[r->variant]);
}

static void sized_chain(twin *t, const recipe *r)
{
    int64_t rows = varying_size(t, (gantry_size_kind)r->variant, 13);
    int64_t columns = varying_size(t, GANTRY_SIZE_RUN_TIME, 300);
    chain_over(t, r->dtype, SHAPE(rows, 3, columns));
    twin_output(
        twin_binary(GANTRY_OP_ADD, twin_iota(t, GANTRY_I64, columns), twin_size_value(t, rows)));
}

/* Longer than a group may be. */
static void long_chain(twin *t, const recipe *r)
{
    array *step = twin_input(t, r->dtype, SHAPE(pick(t, 100, 200)));
    array *x = step;
    for (int i = 0; i < 75; i++) {
        x = twin_binary(i % 3 ? GANTRY_OP_ADD : GANTRY_OP_SUBTRACT, step, x);
    }
    twin_output(x);
}

static void large_transposed(twin *t, const recipe *r)
{
    int64_t rows = pick(t, 300, 400);
    int64_t columns = pick(t, 300, 400);
    array *x = twin_transpose(twin_input(t, r->dtype, SHAPE(columns, rows)), 0, 1);
    twin_output(x);
    twin_output(twin_binary(GANTRY_OP_ADD, x, twin_input(t, r->dtype, SHAPE(rows, 1))));
}

void list_elementwise_cases(suite *s)
{
    static const gantry_dtype dtypes[] = {GANTRY_F32, GANTRY_F16, GANTRY_I64, GANTRY_U8};
    add_cases(s, (recipe){every_op, .variant = 1}, "unary", GANTRY_DTYPES_DENSE);
    add_cases(s, (recipe){every_op, .variant = 2}, "binary", GANTRY_DTYPES_DENSE);
    add_cases(s, (recipe){functions, .rounds = 3}, "functions", GANTRY_DTYPES_FLOAT);
    add_cases(s, (recipe){.build = casts}, "cast", GANTRY_DTYPES_DENSE);
    add_cases(s, (recipe){.build = iota}, "iota", gantry_op_describe(GANTRY_OP_IOTA)->dtypes);
    for (int rank = 1; rank <= GANTRY_MAX_RANK; rank++) {
        gantry_dtype dtype = dtypes[rank % 2 ? rank / 2 : 0];
        add_case(s, (recipe){broadcasts, dtype, .variant = rank}, "broadcast/%s/rank%d",
                 dtype_name(dtype), rank);
    }
    add_cases(s, (recipe){.build = chain}, "chain/odd", GANTRY_DTYPES_FLOAT);
    for (size_t i = 0; i < COUNT(special_shapes); i++) {
        add_case(s, (recipe){special_chain, .variant = (int64_t)i}, "chain/%s", special_names[i]);
    }
    add_case(s, (recipe){sized_chain, GANTRY_F32, GANTRY_SIZE_RUN_TIME, SIZE_ROUNDS},
             "chain/run-time-sizes");
    add_case(s, (recipe){sized_chain, GANTRY_F32, GANTRY_SIZE_SPECIALIZING, SIZE_ROUNDS},
             "chain/specializing-size");
    add_case(s, (recipe){.build = long_chain}, "chain/long");
    add_case(s, (recipe){.build = large_transposed}, "transpose/large");
}
