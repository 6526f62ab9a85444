/* Reductions, scans, softmax, norms and rope. */
#include "cases.h"

#include <math.h>

/* Data on which every element counts: products neither vanish nor overflow, extremes tie, and in
 * the second round there is a NaN or two. */
static array *terms(twin *t, gantry_reduction reduction, gantry_dtype dtype, shape extents)
{
    bool extreme = reduction >= GANTRY_REDUCE_MIN;
    array *x = extreme && t->round > 0 ? twin_input_between(t, dtype, extents, -9, 9)
                                       : twin_input(t, dtype, extents);
    for (int64_t i = 0; i < x->count; i++) {
        cell *term = &x->cells[i];
        if (!is_float(dtype)) {
            term->bits |= reduction == GANTRY_REDUCE_PRODUCT;
        } else if (reduction == GANTRY_REDUCE_PRODUCT) {
            *term = cell_number(dtype, copysign(exp((fabs(term->real) - 0.5) / 8), term->real));
        } else if (t->round > 0) {
            bool spoilt = extreme && t->round == 1 && i < x->count / 4 && i % 97 == 5;
            term->real = spoilt ? NAN : rint(term->real * 2);
        }
    }
    return x;
}

static void reduce(twin *t, const recipe *r)
{
    shape extents = random_shape(t, 3, 2500);
    for (gantry_reduction kind = 0; kind <= GANTRY_REDUCE_ARGMAX; kind++) {
        array *x = terms(t, kind, r->dtype, extents);
        uint32_t axes = (uint32_t)pick(t, 1, kind >= GANTRY_REDUCE_ARGMIN ? 2 : 7);
        twin_output(twin_reduce(kind, x, 4, false));
        twin_output(twin_reduce(kind, x, axes, true));
    }
}

static void scan(twin *t, const recipe *r)
{
    shape extents = random_shape(t, 3, 2500);
    for (gantry_reduction kind = 0; kind <= GANTRY_REDUCE_MAX; kind++) {
        array *x = terms(t, kind, r->dtype, extents);
        twin_output(twin_scan(kind, x, 2));
        twin_output(twin_scan(kind, x, (int)pick(t, 0, 1)));
    }
}

static void reduce_along(twin *t, gantry_dtype dtype, shape extents, int axis)
{
    static const gantry_reduction kinds[] = {GANTRY_REDUCE_SUM, GANTRY_REDUCE_MAX,
                                             GANTRY_REDUCE_ARGMIN};
    array *x = terms(t, GANTRY_REDUCE_SUM, dtype, extents);
    if (t->round == 0 && x->count > 0) { /* in the last part, if the line is cut into parts */
        x->cells[x->count - 1] = cell_number(dtype, -2);
    }
    bool empty = extents.extents[axis] == 0; /* only a named size may leave an extreme undefined */
    for (size_t i = 0; i < (empty ? 1 : COUNT(kinds)); i++) {
        twin_output(twin_reduce(kinds[i], x, 1U << axis, false));
    }
    twin_output(twin_scan(GANTRY_REDUCE_SUM, x, axis));
}

static const struct {
    const char *name;
    shape extents;
    int axis;
} layouts[] = {
    {"nothing", {2, {5, 0}}, 1},       {"no-rows", {2, {0, 5}}, 1},
    {"one", {2, {1, 1}}, 0},           {"long", {1, {150001}}, 0},
    {"many-rows", {2, {20011, 5}}, 1}, {"tall", {2, {20011, 5}}, 0},
    {"columns", {2, {131, 1021}}, 0},  {"rank8", {8, {2, 3, 1, 2, 5, 2, 3, 2}}, 4},
};

static void reduce_layout(twin *t, const recipe *r)
{
    reduce_along(t, r->dtype, layouts[r->variant].extents, layouts[r->variant].axis);
}

static void reduce_long_lines(twin *t, const recipe *r)
{
    reduce_along(t, r->dtype, SHAPE(3, pick(t, 8200, 9000)), 1);
}

static void reduce_sized(twin *t, const recipe *r)
{
    int64_t rows = varying_size(t, GANTRY_SIZE_SPECIALIZING, 7);
    int64_t columns = varying_size(t, GANTRY_SIZE_RUN_TIME, 700);
    reduce_along(t, r->dtype, SHAPE(rows, columns), (int)r->variant);
}

static void reduce_view(twin *t, const recipe *r)
{
    array *x = random_view(t, r->dtype, random_shape(t, 4, 3000));
    for (int axis = 0; axis < 4; axis++) {
        twin_output(
            twin_reduce(axis % 2 ? GANTRY_REDUCE_SUM : GANTRY_REDUCE_ARGMAX, x, 1U << axis, false));
    }
    twin_output(twin_reduce(GANTRY_REDUCE_SUM, x, 15, false));
    twin_output(twin_reduce(GANTRY_REDUCE_MIN, twin_broadcast(x, x->shape), 0, false));
    twin_output(twin_scan(GANTRY_REDUCE_MAX, x, (int)pick(t, 0, 3)));
}

static void softmax_and_norms(array *x, array *weight, array *bias)
{
    twin_output(twin_softmax(x));
    twin_output(twin_norm(GANTRY_OP_RMS_NORM, x, weight, NULL, 1e-5));
    twin_output(twin_norm(GANTRY_OP_LAYER_NORM, x, weight, bias, 0.01));
}

static void rows(twin *t, const recipe *r)
{
    int64_t columns = r->variant ? r->variant : pick(t, 17, 600);
    shape extents = SHAPE(columns > 1000 ? 7 : columns < 17 ? 29 : 2, 3, columns);
    /* Far from 0 in the second round, where a careless exponential or variance breaks down. */
    array *x = twin_input_between(t, r->dtype, extents, t->round ? 292 : -8, t->round ? 300 : 8);
    array *weight = twin_constant(t, r->dtype, SHAPE(columns), 2);
    softmax_and_norms(x, weight, twin_input(t, r->dtype, SHAPE(columns)));
}

static void rows_of_view(twin *t, const recipe *r)
{
    softmax_and_norms(random_view(t, r->dtype, random_shape(t, 3, 4000)), NULL, NULL);
}

static void sized_rows(twin *t, const recipe *r)
{
    int64_t count = varying_size(t, GANTRY_SIZE_SPECIALIZING, 6);
    int64_t columns = varying_size(t, GANTRY_SIZE_RUN_TIME, 300);
    softmax_and_norms(twin_input(t, r->dtype, SHAPE(count, columns)),
                      twin_input(t, r->dtype, SHAPE(columns)), NULL);
}

static void masked_softmax(twin *t, const recipe *r)
{
    int64_t columns = pick(t, 40, 90);
    array *x = twin_input(t, r->dtype, SHAPE(columns + 1, columns));
    for (int64_t i = 0; i < x->count; i++) {
        x->cells[i].real = i % columns < i / columns ? -INFINITY : x->cells[i].real;
    }
    twin_output(twin_softmax(x));
}

static void rope(twin *t, const recipe *r)
{
    int64_t tokens = varying_size(t, GANTRY_SIZE_RUN_TIME, 19);
    int64_t pairs[] = {32, pick(t, 1, 20), pick(t, 1, 20)};
    int64_t widths[] = {64, 41, 2 * pairs[2]};
    for (size_t i = 0; i < COUNT(pairs); i++) {
        array *x = twin_input(t, r->dtype, SHAPE(3, tokens, widths[i]));
        x = i == 0 ? x : twin_transpose(x, 0, 1);
        shape angles = i == 0 ? SHAPE(tokens, pairs[i]) : SHAPE(tokens, 1, pairs[i]);
        array *cosines = twin_input(t, GANTRY_F32, angles);
        twin_output(twin_rope(x, cosines, twin_input(t, GANTRY_F32, angles), r->variant));
    }
}

void list_row_cases(suite *s)
{
    uint64_t floats = GANTRY_DTYPES_FLOAT;
    add_cases(s, (recipe){reduce, .rounds = 3}, "reduce",
              gantry_op_describe(GANTRY_OP_REDUCE)->dtypes);
    add_cases(s, (recipe){.build = scan}, "scan", gantry_op_describe(GANTRY_OP_SCAN)->dtypes);
    for (size_t i = 0; i < COUNT(layouts); i++) {
        add_case(s, (recipe){reduce_layout, .variant = (int64_t)i}, "reduce/%s", layouts[i].name);
    }
    add_case(s, (recipe){reduce_layout, GANTRY_I16, .variant = 0}, "reduce/nothing/i16");
    add_cases(s, (recipe){.build = reduce_long_lines}, "reduce/long-lines",
              GANTRY_DTYPES_SIGNED | GANTRY_DTYPES_UNSIGNED | floats);
    add_case(s, (recipe){reduce_sized, GANTRY_F32, 0, SIZE_ROUNDS}, "reduce/specializing-size");
    add_case(s, (recipe){reduce_sized, GANTRY_F32, 1, SIZE_ROUNDS}, "reduce/run-time-size");
    add_case(s, (recipe){.build = reduce_view}, "reduce/view");
    add_cases(s, (recipe){.build = rows}, "softmax-norms", floats);
    add_case(s, (recipe){rows, .variant = 1}, "softmax-norms/one-column");
    add_case(s, (recipe){rows, .variant = 11}, "softmax-norms/short");
    add_case(s, (recipe){rows, .variant = 1024}, "softmax-norms/whole-tiles");
    add_case(s, (recipe){rows, .variant = 5003}, "softmax-norms/large");
    add_case(s, (recipe){.build = rows_of_view}, "softmax-norms/view");
    add_case(s, (recipe){sized_rows, .rounds = SIZE_ROUNDS}, "softmax-norms/sizes");
    add_cases(s, (recipe){.build = masked_softmax}, "softmax/masked", floats);
    add_cases(s, (recipe){rope, .variant = false, .rounds = 4}, "rope/halves", floats);
    add_cases(s, (recipe){rope, .variant = true, .rounds = 4}, "rope/interleaved", floats);
}
