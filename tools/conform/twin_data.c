#include "twin.h"

#include <gantry/half.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Ties, the ends of each integer type and of f16, f16's subnormals, and where exp leaves f32. */
/* clang-format off */
static const double real_edges[] = {
    0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 2, 3, -3, 0.49999997, 1e-4, 1 + 0x1p-11, 1 + 0x3p-8,
    INFINITY, -INFINITY, NAN, 127.5, -128.9, 256, 32768, -32769, 65504, 65520, 0x1p23 + 1, 0x1p31,
    -0x1p31, 0x1p32, 0x1p63, -0x1p63, 0x1p64, 1e30, -1e-30, 0x1p-24, 0x3p-25, 88, -90, 20, -20};
static const int64_t integer_edges[] = {
    0, 1, -1, 2, -2, 3, 7, -7, INT8_MAX, INT8_MIN, 128, UINT8_MAX, 256, 2049, INT16_MAX, INT16_MIN,
    32768, 65519, UINT16_MAX, 65536, (1 << 24) + 1, INT32_MAX, INT32_MIN, INT64_C(1) << 31,
    UINT32_MAX, INT64_C(1) << 32, (INT64_C(1) << 53) + 1, INT64_MAX, INT64_MIN, INT64_MIN + 1};
/* clang-format on */

/* Where a block keeps its f16 factors, and about the largest integer that each multiplies. Real
 * files have factors of either sign, except where there are minimums. */
static const struct {
    gantry_dtype format;
    int sign;
    size_t offset;
    double reach;
} block_factors[] = {
    {GANTRY_Q4_0, 0, 0, 8},        {GANTRY_Q4_1, 1, 0, 15},        {GANTRY_Q4_1, -1, 2, 2},
    {GANTRY_Q5_0, 0, 0, 16},       {GANTRY_Q5_1, 1, 0, 31},        {GANTRY_Q5_1, -1, 2, 2},
    {GANTRY_Q8_0, 0, 0, 128},      {GANTRY_Q2_K, 1, 80, 3 * 15},   {GANTRY_Q2_K, 1, 82, 2 * 15},
    {GANTRY_Q3_K, 0, 108, 4 * 32}, {GANTRY_Q4_K, 1, 0, 15 * 63},   {GANTRY_Q4_K, 1, 2, 2 * 63},
    {GANTRY_Q5_K, 1, 0, 31 * 63},  {GANTRY_Q5_K, 1, 2, 2 * 63},    {GANTRY_Q6_K, 0, 208, 32 * 64},
    {GANTRY_IQ4_NL, 0, 0, 127},    {GANTRY_IQ4_XS, 0, 0, 127 * 32}};

static void seed_data(twin *t, int round)
{
    t->data = t->seed + ((uint64_t)++t->leaf_count << 32) + (uint64_t)round;
    t->data = next_random(&t->data);
}

static double uniform(twin *t, double low, double high)
{
    return low + ((high - low) * (double)(next_random(&t->data) >> 11) * 0x1p-53);
}

static array *new_input(twin *t, gantry_dtype dtype, shape extents)
{
    const char *name = twin_name(t, 'x', t->input_count);
    gantry_value *value = gantry_input(t->graph, name, dtype, extents.rank, extents.extents);
    seed_data(t, t->round);
    return t->inputs[t->input_count++] = twin_array(t, value, "input", NULL, NULL, NULL);
}

array *twin_input(twin *t, gantry_dtype dtype, shape extents)
{
    array *x = new_input(t, dtype, extents);
    for (int64_t i = 0; i < x->count; i++) {
        x->cells[i] = is_float(dtype) ? cell_number(dtype, uniform(t, -1, 1))
                                      : cell_integer(dtype, next_random(&t->data));
    }
    return x;
}

array *twin_input_between(twin *t, gantry_dtype dtype, shape extents, double low, double high)
{
    array *x = new_input(t, dtype, extents);
    for (int64_t i = 0; i < x->count; i++) {
        double value = uniform(t, low, high);
        x->cells[i] = cell_number(dtype, is_float(dtype) ? value : rint(value));
    }
    return x;
}

array *twin_edges(twin *t, gantry_dtype dtype, shape extents, int64_t repeat)
{
    array *x = twin_input_between(t, dtype, extents, -8, 8);
    for (int64_t i = 0; i < x->count; i++) {
        size_t edge = (size_t)((i / repeat) + t->round) % EDGE_COUNT;
        if (!is_float(dtype)) {
            bool listed = edge < COUNT(integer_edges);
            x->cells[i] = cell_integer(dtype, listed ? (uint64_t)integer_edges[edge]
                                                     : next_random(&t->data) >> edge % 2 * 24);
        } else if (edge < COUNT(real_edges)) {
            x->cells[i] = cell_number(dtype, real_edges[edge]);
        }
    }
    return x;
}

array *twin_indices(twin *t, gantry_dtype dtype, shape extents, int64_t limit)
{
    array *x = new_input(t, dtype, extents);
    uint64_t *order = twin_allocate(t, limit, sizeof *order);
    for (uint64_t i = 0; i < (uint64_t)limit; i++) {
        uint64_t other = next_random(&t->data) % (i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    for (int64_t i = 0; i < x->count; i++) {
        x->cells[i].bits = i < limit ? order[i] : x->cells[i - limit].bits;
    }
    return x;
}

static void fill_block(twin *t, gantry_dtype format, uint8_t *block, double scale)
{
    size_t bytes = gantry_dtype_describe(format)->block_bytes;
    /* Some blocks have only the least or the largest quants, which try narrow sums. */
    uint64_t kind = next_random(&t->data) % 16;
    for (size_t i = 0; i < bytes; i++) {
        block[i] = (uint8_t)(kind < 2 ? kind * UINT8_MAX : next_random(&t->data));
    }
    for (size_t i = 0; i < COUNT(block_factors); i++) {
        if (block_factors[i].format == format) {
            double factor = uniform(t, 0.25, 1) * scale / block_factors[i].reach;
            int sign = block_factors[i].sign;
            bool negative = sign ? sign < 0 : next_random(&t->data) % 2;
            uint16_t half = gantry_f32_to_f16((float)(negative ? -factor : factor));
            memcpy(block + block_factors[i].offset, &half, sizeof half);
        }
    }
}

static void fill_constant(array *x, uint8_t *data, double scale)
{
    twin *t = x->twin;
    const gantry_dtype_info *info = gantry_dtype_describe(x->format);
    if (info->block_values == 1) {
        for (int64_t i = 0; i < x->count; i++) {
            x->cells[i] = cell_number(x->dtype, uniform(t, -scale, scale));
            cell_store(x->dtype, data, i, x->cells[i]);
        }
        return;
    }
    float *values = twin_allocate(t, info->block_values, sizeof *values);
    for (int64_t i = 0; i < x->count; i += info->block_values, data += info->block_bytes) {
        fill_block(t, x->format, data, scale);
        twin_check(t, gantry_dtype_decode(x->format, data, info->block_values, values));
        for (int64_t j = 0; j < info->block_values; j++) {
            /* A decoder may multiply the factors in another order. */
            x->cells[i + j] = (cell){.real = values[j], .error = scale * 0x1p-22};
        }
    }
}

array *twin_constant(twin *t, gantry_dtype format, shape extents, double scale)
{
    size_t count = 1;
    for (int axis = 0; axis < extents.rank; axis++) {
        count *= (size_t)extents.extents[axis];
    }
    const gantry_dtype_info *about = gantry_dtype_describe(format);
    void *data = calloc(count / about->block_values + !count, about->block_bytes);
    if (!data) {
        twin_stop(t, gantry_fail(GANTRY_ERROR_MEMORY, "no memory for a constant"));
    }
    gantry_tensor_info info = {
        sizeof info, format, extents.rank, extents.extents, NULL, data, GANTRY_TENSOR_READ_ONLY,
        free,        data};
    gantry_tensor *tensor = NULL;
    gantry_status status = gantry_tensor_create(&info, &tensor);
    if (status != GANTRY_OK) {
        free(data);
        twin_stop(t, status);
    }
    gantry_value *value = gantry_constant(t->graph, NULL, tensor);
    gantry_release(tensor);
    array *x = twin_array(t, value, "constant", NULL, NULL, NULL);
    x->format = format;
    seed_data(t, 0);
    fill_constant(x, data, scale); /* nothing reads it before there is a plan */
    return x;
}

static array *counting(twin *t, gantry_value *value, const char *op, double first)
{
    array *x = twin_array(t, value, op, NULL, NULL, NULL);
    for (int64_t i = 0; i < x->count; i++) {
        x->cells[i] = cell_number(x->dtype, first + (double)i);
    }
    return x;
}

array *twin_scalar(twin *t, gantry_dtype dtype, double value)
{
    return counting(t, gantry_scalar(t->graph, dtype, value), "scalar", value);
}

array *twin_size_value(twin *t, int64_t size)
{
    return counting(t, gantry_size_value(t->graph, size), "size", (double)twin_extent(t, size));
}

array *twin_iota(twin *t, gantry_dtype dtype, int64_t count)
{
    return counting(t, gantry_iota(t->graph, dtype, count), "iota", 0);
}

array *twin_state(twin *t, gantry_dtype dtype, shape extents)
{
    const char *name = twin_name(t, 's', t->state_count);
    gantry_value *value = gantry_state(t->graph, name, dtype, extents.rank, extents.extents);
    array *x = twin_array(t, value, "state", NULL, NULL, NULL);
    x->state = t->state_count++;
    cell **kept = &t->states[x->state];
    *kept = *kept ? *kept : calloc((size_t)x->count + 1, sizeof(cell));
    if (!*kept) {
        twin_stop(t, gantry_fail(GANTRY_ERROR_MEMORY, "no memory for a state"));
    }
    memcpy(x->cells, *kept, (size_t)x->count * sizeof(cell));
    return x;
}
