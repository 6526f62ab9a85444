/* Views, gathers, scatters and state. */
#include "cases.h"

static void views(twin *t, const recipe *r)
{
    shape extents = random_shape(t, 3, 900);
    const int64_t *e = extents.extents;
    array *x = random_view(t, r->dtype, extents);
    int axis = (int)pick(t, 0, 2);
    shape longer = extents;
    longer.extents[axis] = pick(t, 1, 9);
    twin_output(twin_reshape(x, SHAPE(e[0] * e[1], 1, e[2])));
    twin_output(twin_concatenate(axis, x, twin_input(t, r->dtype, longer)));
    twin_output(twin_pad(x, SHAPE(0, 2, 1), SHAPE(1, 0, 3), 1));
}

/* Several tiles along each axis, copied and computed with. */
static void transposes(twin *t, const recipe *r)
{
    array *x = twin_input(t, r->dtype, SHAPE(pick(t, 33, 47), pick(t, 2, 5), pick(t, 257, 300)));
    array *turned = twin_transpose(x, 0, 2);
    twin_output(turned);
    twin_output(twin_transpose(twin_transpose(x, 0, 1), 1, 2));
    twin_output(twin_binary(GANTRY_OP_MAXIMUM, turned, twin_slice(turned, 1, 0, 1, 1)));
}

static void empty_views(twin *t, const recipe *r)
{
    array *x = twin_input(t, r->dtype, SHAPE(5, 7));
    array *none = twin_slice(x, 1, 2, 0, 1);
    array *no_indices = twin_indices(t, GANTRY_I32, SHAPE(0), 1);
    twin_output(none);
    twin_output(twin_concatenate(1, none, x));
    twin_output(twin_pad(none, SHAPE(1, 1), SHAPE(0, 2), -1.5));
    twin_output(twin_gather(x, no_indices, 0));
    twin_output(twin_scatter(x, no_indices, none, 1));
}

static void sized_views(twin *t, const recipe *r)
{
    int64_t rows = varying_size(t, (gantry_size_kind)r->variant, 11);
    array *table = twin_input(t, r->dtype, SHAPE(30, 6, 5));
    array *x = twin_slice(table, 0, 25, rows, -2);
    array *indices = twin_indices(t, GANTRY_I32, SHAPE(rows), 30);
    twin_output(twin_transpose(x, 0, 2));
    twin_output(twin_reshape(twin_transpose(x, 1, 2), SHAPE(rows, 30)));
    twin_output(twin_concatenate(1, x, twin_gather(table, indices, 0)));
    twin_output(twin_pad(x, SHAPE(0, 1, 0), SHAPE(0, 0, 2), 7));
    twin_output(twin_scatter(table, indices, x, 0));
}

static gantry_dtype index_dtype(twin *t)
{
    return pick(t, 0, 1) ? GANTRY_I32 : GANTRY_I64;
}

static void gather_and_scatter(twin *t, const recipe *r)
{
    shape extents = random_shape(t, 3, r->variant);
    array *plain = twin_input(t, r->dtype, extents);
    array *view = random_view(t, r->dtype, extents);
    for (int axis = 0; axis < extents.rank; axis++) {
        array *x = pick(t, 0, 1) ? plain : view;
        int64_t limit = extents.extents[axis];
        shape slices = extents;
        slices.extents[axis] = pick(t, 1, limit + 1); /* with one more, an index repeats */
        array *targets = twin_indices(t, index_dtype(t), SHAPE(slices.extents[axis]), limit);
        shape sources = axis == 1 ? SCALAR : SHAPE(2, slices.extents[axis]);
        twin_output(twin_gather(x, twin_indices(t, index_dtype(t), sources, limit), axis));
        twin_output(twin_scatter(x, targets, random_view(t, r->dtype, slices), axis));
    }
}

static void embedding(twin *t, const recipe *r)
{
    int64_t block = gantry_dtype_describe(r->dtype)->block_values;
    int64_t rows = pick(t, 33, 47);
    array *table = random_weights(t, r->dtype, rows, block * (pick(t, 512, 800) / block));
    int64_t count = varying_size(t, GANTRY_SIZE_RUN_TIME, 50);
    array *tokens = twin_indices(t, index_dtype(t), SHAPE(count), rows);
    if (t->round == 4 && tokens->count > 0) {
        tokens->cells[0].bits = (uint64_t)rows; /* within the padding of a packed matrix */
    }
    twin_output(twin_gather(table, tokens, 0));
}

/* Even rounds have one index out of range; the others show that the plan still works. */
static void bad_index(twin *t, const recipe *r)
{
    enum { ROWS = 9 };
    int64_t far = r->dtype == GANTRY_I32 ? INT32_MIN : INT64_C(1) << 32;
    int64_t faults[] = {ROWS, -1, far};
    array *indices = twin_indices(t, r->dtype, SHAPE(5), ROWS);
    if (t->round % 2 == 0 && indices->count > 0) {
        indices->cells[4 - t->round].bits = (uint64_t)faults[t->round / 2];
    }
    shape extents = SHAPE(ROWS, 21);
    if (r->variant == 0) {
        twin_output(twin_gather(twin_input(t, GANTRY_F32, extents), indices, 0));
        return;
    }
    array *rows = twin_input(t, GANTRY_F32, SHAPE(5, 21));
    twin_output(r->variant == 1
                    ? twin_scatter(twin_input(t, GANTRY_F32, extents), indices, rows, 0)
                    : twin_update_rows(twin_state(t, GANTRY_F32, extents), indices, rows));
}

/* Older versions keep their meaning, though updates are in place. */
static void state(twin *t, const recipe *r)
{
    int64_t side = pick(t, 9, 40);
    array *first = twin_state(t, r->dtype, SHAPE(side, side));
    array *rows = twin_input(t, GANTRY_F32, SHAPE(3, side));
    for (int64_t i = 0; i < rows->count; i++) {
        rows->cells[i].real *= 64;
    }
    array *second = twin_update_rows(first, twin_indices(t, index_dtype(t), SHAPE(3), side), rows);
    array *third =
        twin_update(second, twin_binary(GANTRY_OP_SUBTRACT, twin_transpose(second, 0, 1), first));
    twin_output(first);
    twin_output(second);
    twin_output(twin_slice(third, 0, side - 1, side / 2, -2));
}

static void swapped_states(twin *t, const recipe *r)
{
    shape extents = random_shape(t, 1, 1000);
    array *a = twin_state(t, r->dtype, extents);
    array *b = twin_state(t, r->dtype, extents);
    array *sum = twin_binary(GANTRY_OP_ADD, a, twin_input(t, r->dtype, extents));
    twin_update(a, b);
    twin_update(b, sum);
    twin_output(twin_binary(GANTRY_OP_SUBTRACT, a, b));
}

void list_memory_cases(suite *s)
{
    static const char *const indexers[] = {"gather", "scatter", "update-rows"};
    uint64_t indices = GANTRY_DTYPE_BIT(GANTRY_I32) | GANTRY_DTYPE_BIT(GANTRY_I64);
    add_cases(s, (recipe){.build = views}, "views", GANTRY_DTYPES_DENSE);
    add_cases(s, (recipe){.build = transposes}, "views/transposes",
              F32_ONLY | GANTRY_DTYPE_BIT(GANTRY_U8));
    add_case(s, (recipe){.build = empty_views}, "views/empty");
    add_case(s, (recipe){sized_views, GANTRY_F32, GANTRY_SIZE_RUN_TIME, SIZE_ROUNDS},
             "views/run-time-size");
    add_case(s, (recipe){sized_views, GANTRY_F32, GANTRY_SIZE_SPECIALIZING, SIZE_ROUNDS},
             "views/specializing-size");
    add_cases(s, (recipe){gather_and_scatter, .variant = 900}, "gather-scatter",
              GANTRY_DTYPES_DENSE);
    add_case(s, (recipe){gather_and_scatter, .variant = 150000}, "gather-scatter/large");
    add_cases(s, (recipe){embedding, .rounds = SIZE_ROUNDS}, "embedding", WEIGHT_FORMATS);
    for (size_t i = 0; i < COUNT(indexers); i++) {
        for (gantry_dtype dtype = GANTRY_I32; dtype_in(dtype, indices); dtype++) {
            add_case(s, (recipe){bad_index, dtype, (int64_t)i, 6}, "bad-index/%s/%s", indexers[i],
                     dtype_name(dtype));
        }
    }
    add_cases(s, (recipe){state, .rounds = 4}, "state", GANTRY_DTYPES_FLOAT | indices);
    add_case(s, (recipe){swapped_states, .rounds = 5}, "state/swapped");
}
