#include "tests/fold/sample.h"

#include <gantry/half.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool is_float(gantry_dtype dtype)
{
    return GANTRY_DTYPE_BIT(dtype) & GANTRY_DTYPES_FLOAT;
}

static uint64_t random_bits(uint64_t *seed, gantry_dtype dtype, bool has_specials)
{
    static const float specials[] = {NAN, INFINITY, -INFINITY, 0, -1};
    float value = 1 + random_float(seed) / 16;
    value = has_specials && !random_below(seed, 300) ? specials[random_below(seed, 5)] : value;
    uint64_t bits = 0;
    switch (dtype) {
    case GANTRY_F64:
        memcpy(&bits, &(double){value / 1.0001}, sizeof bits);
        return bits;
    case GANTRY_F32:
        return gantry_f32_bits(value);
    case GANTRY_F16:
        return gantry_f32_to_f16(value);
    case GANTRY_BF16:
        return gantry_f32_to_bf16(value);
    case GANTRY_I64:
        return (*seed >> 20) - (UINT64_C(1) << 43);
    default:
        return *seed >> (dtype == GANTRY_BOOL ? 63 : 20);
    }
}

sample *new_sample(uint64_t seed, gantry_dtype dtype, int rank, const int64_t *shape)
{
    static sample made;
    free(made.data);
    made = (sample){.count = 1, .size = gantry_dtype_describe(dtype)->block_bytes};
    for (int axis = 0; axis < rank; axis++) {
        made.count *= made.shape[axis] = shape[axis];
    }
    made.data = malloc((size_t)made.count * made.size + !made.count);
    ck_assert_ptr_nonnull(made.data);
    bool has_specials = seed % 3 == 0;
    for (size_t i = 0; i < (size_t)made.count; i++) {
        memcpy((char *)made.data + i * made.size,
               &(uint64_t){random_bits(&seed, dtype, has_specials)}, made.size);
    }
    made.source = (gantry_source){sizeof made.source, dtype, rank, made.shape, .data = made.data};
    return &made;
}

static long double element(const void *data, gantry_dtype dtype, int64_t index)
{
    size_t size = gantry_dtype_describe(dtype)->block_bytes;
    const char *at = (const char *)data + (size_t)index * size;
    float single = 0;
    if (dtype == GANTRY_F64) {
        return *(const double *)at;
    }
    if (is_float(dtype) && gantry_dtype_decode(dtype, at, 1, &single) == GANTRY_OK) {
        return single;
    }
    uint64_t bits = 0;
    memcpy(&bits, at, size);
    uint64_t sign = UINT64_C(1) << (8 * size - 1);
    return GANTRY_DTYPE_BIT(dtype) & GANTRY_DTYPES_SIGNED
               ? (long double)(int64_t)((bits ^ sign) - sign)
               : (long double)bits;
}

/* Element `index` of the slice's axes in `axes`, as an offset into the sample. */
static int64_t offset_of(const sample *values, const gantry_fold_options *options, uint32_t axes,
                         int64_t index, int64_t *count)
{
    int64_t offset = 0;
    *count = 1;
    for (int64_t axis = values->source.rank - 1, stride = 1; axis >= 0;
         stride *= values->shape[axis--]) {
        gantry_range range = axis < options->slice_rank ? options->slice[axis]
                                                        : (gantry_range){0, values->shape[axis], 1};
        if (axes >> axis & 1) {
            offset += (range.start + index % range.count * range.step) * stride;
            index /= range.count;
            *count *= range.count;
        }
    }
    return offset;
}

static void expect_values(const long double *x, int64_t count, long double *expected)
{
    long double sums[2] = {0};
    long double deviations = 0;
    int64_t best[2] = {0};
    int exponents = 0;
    memset(expected, 0, GANTRY_FOLD_KIND_LIMIT * sizeof *expected);
    expected[GANTRY_FOLD_PRODUCT] = 1;
    for (int64_t i = 0; i < count; i++) {
        /* Tests in double, since x87 is very slow on what is not finite. */
        bool is_nan = isnan((double)x[i]);
        int exponent = 0;
        sums[is_nan] += x[i];
        best[0] = !isnan(x[best[0]]) && (is_nan || x[i] < x[best[0]]) ? i : best[0];
        best[1] = !isnan(x[best[1]]) && (is_nan || x[i] > x[best[1]]) ? i : best[1];
        expected[GANTRY_FOLD_PRODUCT] = frexpl(expected[GANTRY_FOLD_PRODUCT] * x[i], &exponent);
        exponents += exponent;
        expected[GANTRY_FOLD_L1] += fabsl(x[i]);
        expected[GANTRY_FOLD_L2] += x[i] * x[i];
        expected[GANTRY_FOLD_NAN_COUNT] += is_nan;
        expected[GANTRY_FOLD_INF_COUNT] += isinf(x[i]) != 0;
    }
    long double numbers = count - expected[GANTRY_FOLD_NAN_COUNT];
    for (int64_t i = 0; i < count; i++) {
        long double distance = x[i] - sums[0] / numbers;
        deviations += isnan(x[i]) ? 0 : distance * distance;
    }
    expected[GANTRY_FOLD_COUNT] = count;
    expected[GANTRY_FOLD_SUM] = sums[0] + sums[1];
    expected[GANTRY_FOLD_MEAN] = (sums[0] + sums[1]) / count;
    expected[GANTRY_FOLD_MIN] = x[best[0]];
    expected[GANTRY_FOLD_MAX] = x[best[1]];
    expected[GANTRY_FOLD_ARGMIN] = best[0];
    expected[GANTRY_FOLD_ARGMAX] = best[1];
    expected[GANTRY_FOLD_VAR] = (deviations + sums[1]) / count;
    expected[GANTRY_FOLD_STD] = sqrtl(expected[GANTRY_FOLD_VAR]);
    expected[GANTRY_FOLD_PRODUCT] = (double)ldexpl(expected[GANTRY_FOLD_PRODUCT], exponents);
    expected[GANTRY_FOLD_L2] = sqrtl(expected[GANTRY_FOLD_L2]);
    expected[GANTRY_FOLD_NAN_MEAN] = sums[0] / numbers;
    expected[GANTRY_FOLD_NAN_STD] = sqrtl(deviations / numbers);
    expected[GANTRY_FOLD_ANY_NAN] = numbers < count;
    expected[GANTRY_FOLD_ANY_INF] = expected[GANTRY_FOLD_INF_COUNT] > 0;
    expected[GANTRY_FOLD_ALL_FINITE] = numbers == count && expected[GANTRY_FOLD_INF_COUNT] == 0;
}

static void check_value(const char *what, int64_t cell, long double actual, long double expected,
                        long double slack)
{
    bool agrees = isfinite(expected) ? fabsl(actual - expected) <= slack
                                     : actual == expected || (isnan(actual) && isnan(expected));
    if (!agrees) {
        ck_abort_msg("%s[%ld] is %.20Lg, not %.20Lg", what, (long)cell, actual, expected);
    }
}

static void check_cell(const gantry_fold_info *info, int64_t cell, gantry_dtype dtype,
                       const long double *expected, double tolerance)
{
    for (gantry_fold_kind kind = 0; gantry_fold_kind_name(kind); kind++) {
        gantry_dtype result = gantry_fold_dtype(kind, dtype);
        bool is_exact = result != GANTRY_F64 || kind == GANTRY_FOLD_MIN || kind == GANTRY_FOLD_MAX;
        long double scale = fabsl(expected[kind]) + 1e-300;
        /* Values of both signs cancel. */
        if (kind == GANTRY_FOLD_SUM || kind == GANTRY_FOLD_MEAN || kind == GANTRY_FOLD_NAN_MEAN) {
            scale += isfinite(expected[GANTRY_FOLD_NAN_STD]) ? expected[GANTRY_FOLD_NAN_STD] : 0;
        }
        if (info->values[kind]) {
            check_value(gantry_fold_kind_name(kind), cell,
                        element(info->values[kind], result, cell), expected[kind],
                        is_exact ? 0 : tolerance * scale);
        }
    }
}

const gantry_fold_info *fold_of(gantry_runtime *runtime, const gantry_source *source,
                                const gantry_fold_options *options)
{
    static gantry_fold *latest;
    gantry_release(latest);
    latest = NULL;
    ck_assert_ok(gantry_fold_run(runtime, source, options, &latest));
    return gantry_fold_describe(latest);
}

gantry_status try_fold(gantry_runtime *runtime, const gantry_source *source,
                       const gantry_fold_options *options)
{
    gantry_fold *fold = NULL;
    gantry_status status = gantry_fold_run(runtime, source, options, &fold);
    gantry_release(fold);
    return status;
}

const gantry_fold_info *check_fold(gantry_runtime *runtime, const gantry_source *source,
                                   const sample *values, const gantry_fold_options *options,
                                   double tolerance)
{
    const gantry_fold_info *info = fold_of(runtime, source, options);
    gantry_dtype dtype = values->source.dtype;
    uint32_t folded = options->axes ? options->axes : UINT32_MAX;
    long double *line = calloc((size_t)values->count, sizeof *line);
    int64_t cells = 1;
    int64_t count = 1;
    for (int64_t cell = 0; cell < cells; cell++) {
        int64_t first = offset_of(values, options, ~folded, cell, &cells);
        for (int64_t i = 0; i < count; i++) {
            line[i] =
                element(values->data, dtype, first + offset_of(values, options, folded, i, &count));
        }
        long double expected[GANTRY_FOLD_KIND_LIMIT];
        expect_values(line, count, expected);
        check_cell(info, cell, dtype, expected, tolerance);
    }
    free(line);
    uint32_t kinds = 0;
    for (int kind = 0; kind < GANTRY_FOLD_KIND_LIMIT; kind++) {
        kinds |= info->values[kind] ? GANTRY_FOLD_BIT(kind) : 0;
    }
    ck_assert_uint_eq(kinds, options->kinds);
    ck_assert_int_eq(info->cells, cells);
    count *= cells;
    ck_assert_int_eq(info->preview_count, options->preview < count ? options->preview : count);
    for (int64_t i = 0; i < info->preview_count; i++) {
        check_value(
            "preview", i, element(info->preview, gantry_fold_dtype(GANTRY_FOLD_MIN, dtype), i),
            element(values->data, dtype, offset_of(values, options, UINT32_MAX, i, &count)), 0);
    }
    return info;
}

gantry_fold_options *random_options(uint64_t *seed, const sample *values)
{
    static const int64_t steps[] = {1, 1, 1, 2, 5, -1, -3};
    static gantry_fold_options options;
    static gantry_range slice[GANTRY_MAX_RANK];
    int rank = values->source.rank;
    uint32_t some_kinds = 0;
    for (int i = 0; i < 3; i++) {
        some_kinds |= GANTRY_FOLD_BIT(random_below(seed, GANTRY_FOLD_ALL_FINITE + 1));
    }
    options = *OPTIONS(.kinds = random_below(seed, 2) ? ALL_KINDS : some_kinds, .slice = slice);
    options.axes = (uint32_t)random_below(seed, 1 << rank);
    options.slice_rank = random_below(seed, 2) ? random_below(seed, rank + 1) : 0;
    options.preview = random_below(seed, 200);
    options.chunk_bytes =
        (uint64_t)values->count * values->size / (1 + (uint64_t)random_below(seed, 12));
    for (int axis = 0; axis < options.slice_rank; axis++) {
        int64_t skipped = random_below(seed, (int)values->shape[axis] / 3 + 1);
        int64_t step = steps[random_below(seed, COUNT(steps))];
        slice[axis] = (gantry_range){step > 0 ? skipped : values->shape[axis] - 1 - skipped,
                                     (values->shape[axis] - skipped - 1) / llabs(step) + 1, step};
    }
    return &options;
}

double real_result(const gantry_fold_info *info, gantry_fold_kind kind)
{
    return *(const double *)info->values[kind];
}

int64_t integer_result(const gantry_fold_info *info, gantry_fold_kind kind)
{
    return *(const int64_t *)info->values[kind];
}

int64_t chunks_on(const gantry_fold_info *info, const char *device)
{
    for (size_t i = 0; i < info->share_count; i++) {
        if (strcmp(info->shares[i]->device, device) == 0) {
            return info->shares[i]->chunks;
        }
    }
    return 0;
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("fold");
    add_value_tests(suite);
    add_device_tests(suite);
    add_file_tests(suite);
    return suite;
}
