/* What folds give on the CPU: for any dtype, layout and source, and at the edges of arithmetic. */
#include "tests/fold/sample.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define SOURCE(dtype, array)                                                                       \
    (&(gantry_source){sizeof(gantry_source), dtype, 1, (int64_t[]){COUNT(array)}, .data = (array)})

static gantry_runtime *runtime;

static void start(void)
{
    runtime = new_runtime(SETTINGS("GANTRY_THREADS=2", "GANTRY_BACKENDS=cpu"));
}

static void finish(void)
{
    gantry_release(runtime);
}

static sample *random_sample(uint64_t *seed, gantry_dtype dtype)
{
    static const int64_t extents[] = {1, 2, 3, 7, 33, 130, 300, 1100};
    int64_t shape[5];
    int rank = random_below(seed, COUNT(shape) + 1);
    for (int64_t axis = 0, room = 6000; axis < rank; room /= shape[axis++]) {
        do {
            shape[axis] = extents[random_below(seed, COUNT(extents))];
        } while (shape[axis] > room);
    }
    return new_sample(*seed >> 40, dtype, rank, shape);
}

START_TEST(every_dtype_agrees_with_plain_loops)
{
    for (uint64_t seed = (uint64_t)_i, round = 0; round < 20; round++) {
        const sample *values = random_sample(&seed, (gantry_dtype)_i);
        check_fold(runtime, &values->source, values, random_options(&seed, values), 1e-11);
    }
}
END_TEST

/* Large enough for the threads to share a line, and for more results than one chunk may have. */
START_TEST(large_shapes_agree_on_every_instruction_set)
{
    static const struct {
        int64_t shape[2];
        uint32_t axes;
    } cases[] = {
        {{1, 70001}, 0}, {{23003, 3}, 1}, {{600, 113}, 1}, {{2, 66000}, 1}, {{66000, 2}, 2}};
    gantry_runtime *own = NULL;
    const char *const choices[] = {"GANTRY_CPU_ISA=baseline", "GANTRY_CPU_ISA=avx2", NULL};
    if (try_runtime(SETTINGS("GANTRY_THREADS=3", choices[_i]), &own) != GANTRY_OK) {
        test_skip("%s", gantry_error_message());
    }
    for (int i = 0; i < (choices[_i] ? 3 : COUNT(cases)); i++) {
        const sample *values = new_sample(2 + (uint64_t)i, GANTRY_F32, 2, cases[i].shape);
        uint32_t kinds = i % 2 ? ALL_KINDS : KIND(VAR) | KIND(MIN) | KIND(PRODUCT);
        check_fold(own, &values->source, values, OPTIONS(kinds, cases[i].axes), 1e-11);
    }
    gantry_release(own);
}
END_TEST

START_TEST(any_order_of_axes_and_bytes_gives_the_same)
{
    for (uint64_t seed = 5, round = 0; round < 60; round++) {
        const sample *values = random_sample(&seed, (gantry_dtype)random_below(&seed, 12));
        int rank = values->source.rank;
        ck_assert_int_le(rank, GANTRY_MAX_RANK);
        int64_t strides[GANTRY_MAX_RANK] = {0};
        for (int64_t i = 0, stride = 1, first = random_below(&seed, 5); i < rank; i++) {
            strides[(first + i) % rank] = stride;
            stride *= values->shape[(first + i) % rank];
        }
        char *stored = malloc((size_t)values->count * values->size + 1);
        gantry_source source = values->source;
        source.flags = round % 2 ? GANTRY_SOURCE_BIG_ENDIAN : 0;
        source.strides = strides;
        source.data = stored + (round % 3 == 0);
        for (size_t byte = 0; byte < (size_t)values->count * values->size; byte++) {
            int64_t offset = 0;
            for (int64_t axis = rank - 1, rest = (int64_t)(byte / values->size); axis >= 0;
                 rest /= values->shape[axis--]) {
                offset += rest % values->shape[axis] * strides[axis];
            }
            size_t place =
                source.flags ? values->size - 1 - byte % values->size : byte % values->size;
            ((char *)source.data)[(size_t)offset * values->size + place] =
                ((char *)values->data)[byte];
        }
        check_fold(runtime, &source, values, random_options(&seed, values), 1e-11);
        free(stored);
    }
}
END_TEST

typedef struct decoder {
    const sample *values;
    int64_t tile[3];
    atomic_int calls;
    atomic_long elements;
    int failing_call;
} decoder;

static gantry_status decode(void *context, const int64_t *start, const int64_t *count, void *values)
{
    decoder *self = context;
    const int64_t *shape = self->values->shape;
    size_t size = self->values->size;
    if (++self->calls == self->failing_call) {
        return gantry_fail(GANTRY_ERROR_FILE, "the tape is torn");
    }
    for (int axis = 0; axis < 3 && self->tile[0]; axis++) {
        if (start[axis] / self->tile[axis] != (start[axis] + count[axis] - 1) / self->tile[axis]) {
            return gantry_fail(GANTRY_ERROR_ARGUMENT, "a box crosses the edge of a tile");
        }
    }
    for (int64_t row = 0; row < count[0] * count[1]; row++) {
        int64_t from =
            ((start[0] + row / count[1]) * shape[1] + start[1] + row % count[1]) * shape[2] +
            start[2];
        memcpy((char *)values + (size_t)(row * count[2]) * size,
               (char *)self->values->data + (size_t)from * size, (size_t)count[2] * size);
    }
    self->elements += count[0] * count[1] * count[2];
    return GANTRY_OK;
}

static gantry_source source_of(decoder *self)
{
    gantry_source source = self->values->source;
    source.data = NULL;
    source.read = decode;
    source.context = self;
    source.tile = self->tile[0] ? self->tile : NULL;
    return source;
}

START_TEST(a_callback_gets_boxes_within_its_tiles)
{
    for (uint64_t seed = 9, round = 0; round < 60; round++) {
        decoder self = {.values = new_sample(round, GANTRY_I16, SHAPE(11, 17, 13))};
        for (int axis = 0; axis < 3 && round % 4; axis++) {
            self.tile[axis] = 1 + random_below(&seed, 18);
        }
        gantry_source source = source_of(&self);
        check_fold(runtime, &source, self.values, random_options(&seed, self.values), 1e-11);
    }
}
END_TEST

START_TEST(each_tile_is_decoded_once)
{
    decoder self = {.values = new_sample(1, GANTRY_F32, SHAPE(10, 30, 21)), .tile = {3, 7, 5}};
    gantry_source source = source_of(&self);
    const gantry_fold_info *info =
        check_fold(runtime, &source, self.values,
                   OPTIONS(KIND(VAR), (uint32_t)_i, .chunk_bytes = 3000), 1e-11);
    ck_assert_int_eq(self.calls, 100);
    ck_assert_int_eq(self.elements, self.values->count);
    ck_assert_uint_eq(info->bytes_read, (uint64_t)self.values->count * 4);
    self.failing_call = self.calls + 50;
    ck_assert_fails(try_fold(runtime, &source, OPTIONS(KIND(COUNT))), GANTRY_ERROR_FILE, "torn");
}
END_TEST

START_TEST(results_do_not_depend_on_the_threads)
{
    const sample *values = new_sample(1, GANTRY_F64, SHAPE(300001));
    const gantry_fold_options *options =
        OPTIONS(ALL_KINDS, .chunk_bytes = 1 << 20, .partials = true);
    gantry_partial first = *fold_of(runtime, &values->source, options)->partials;
    gantry_runtime *other = new_runtime(SETTINGS("GANTRY_THREADS=5"));
    ck_assert_mem_eq(fold_of(other, &values->source, options)->partials, &first, sizeof first);
    gantry_release(other);
}
END_TEST

/* Repeating the values leaves their variance as it is. */
START_TEST(the_variance_of_a_billion_values_far_from_zero_is_right)
{
    enum { LENGTH = 1 << 20 };
    sample *values = new_sample(1, GANTRY_F32, SHAPE(LENGTH));
    float *x = values->data;
    double sum = 0;
    double squares = 0;
    for (int i = 0; i < LENGTH; i++) {
        x[i] = 1e4F + (x[i] - 1) * 27.7F;
        sum += x[i] - 1e4;
        squares += (x[i] - 1e4) * (x[i] - 1e4);
    }
    const gantry_fold_info *info = fold_of(
        runtime, &values->source, OPTIONS(KIND(VAR), .partials = true, .chunk_bytes = 1 << 19));
    gantry_partial total = {0};
    for (int i = 0; i < 1000; i++) {
        ck_assert_ok(gantry_partial_merge(&total, info->partials));
    }
    gantry_number variance;
    ck_assert_ok(gantry_partial_value(&total, GANTRY_FOLD_VAR, &variance));
    ck_assert_int_gt(total.count, 1000000000);
    ck_assert_double_eq_tol(variance.f64, squares / LENGTH - pow(sum / LENGTH, 2), 1e-11);
}
END_TEST

START_TEST(an_outlier_at_the_start_costs_few_digits)
{
    sample *values = new_sample(1, GANTRY_F64, SHAPE(100000));
    double *x = values->data;
    for (int i = 0; i < values->count; i++) {
        x[i] += i ? 1e6 : -1e9;
    }
    check_fold(runtime, &values->source, values, OPTIONS(KIND(VAR)), 1e-11);
    x[0] = NAN;
    check_fold(runtime, &values->source, values, OPTIONS(KIND(NAN_STD)), 1e-9);
}
END_TEST

START_TEST(integer_sums_are_exact_or_refused)
{
    const int64_t cancelling[] = {INT64_MAX,  INT64_MAX,     INT64_MAX,    7, -INT64_MAX, INT64_MIN,
                                  -INT64_MAX, INT64_MAX - 1, INT64_MIN + 1};
    const int64_t too_low[] = {INT64_MIN, 0, -1};
    const uint64_t highest[] = {UINT64_MAX - 1, 1};
    const uint64_t too_high[] = {UINT64_MAX, 1};
    gantry_fold_options *options =
        OPTIONS(KIND(SUM) | KIND(ARGMAX) | KIND(MIN), .chunk_bytes = 8U << _i);
    const gantry_fold_info *info = fold_of(runtime, SOURCE(GANTRY_I64, cancelling), options);
    ck_assert_int_eq(integer_result(info, GANTRY_FOLD_SUM), 5);
    ck_assert_int_eq(integer_result(info, GANTRY_FOLD_MIN), INT64_MIN);
    ck_assert_int_eq(integer_result(info, GANTRY_FOLD_ARGMAX), 0);
    info = fold_of(runtime, SOURCE(GANTRY_U64, highest), options);
    ck_assert_uint_eq((uint64_t)integer_result(info, GANTRY_FOLD_SUM), UINT64_MAX);
    ck_assert_fails(try_fold(runtime, SOURCE(GANTRY_I64, too_low), options), GANTRY_ERROR_LIMIT,
                    "overflows i64");
    ck_assert_fails(try_fold(runtime, SOURCE(GANTRY_U64, too_high), options), GANTRY_ERROR_LIMIT,
                    "overflows u64");
}
END_TEST

START_TEST(a_sum_of_words_is_exact_beyond_f64)
{
    enum { LENGTH = (3 << 20) + 1 };
    uint32_t *words = memset(malloc(sizeof *words * LENGTH), 0xff, sizeof *words * LENGTH);
    gantry_source source = {sizeof source, GANTRY_U32, SHAPE(LENGTH), .data = words};
    ck_assert_int_eq(integer_result(fold_of(runtime, &source, OPTIONS(KIND(SUM))), GANTRY_FOLD_SUM),
                     (int64_t)UINT32_MAX * LENGTH);
    free(words);
}
END_TEST

START_TEST(a_product_does_not_overflow_on_the_way)
{
    double x[4099] = {[4096] = 0x1p-1074, 0x1p1000, -0x3p74};
    for (int i = 0; i < 4096; i++) {
        x[i] = i % 2 ? 0x1p900 : 0x1p-900;
    }
    const gantry_fold_info *info = fold_of(runtime, SOURCE(GANTRY_F64, x), OPTIONS(KIND(PRODUCT)));
    ck_assert_double_eq(real_result(info, GANTRY_FOLD_PRODUCT), -3);
}
END_TEST

START_TEST(infinities_of_both_signs_are_not_taken_for_nan)
{
    float x[200] = {INFINITY, [32] = -INFINITY, [199] = 1};
    const gantry_fold_info *info =
        fold_of(runtime, SOURCE(GANTRY_F32, x), OPTIONS(KIND(MIN) | KIND(MAX) | KIND(VAR)));
    ck_assert_double_eq(real_result(info, GANTRY_FOLD_MIN), -INFINITY);
    ck_assert_double_eq(real_result(info, GANTRY_FOLD_MAX), INFINITY);
    ck_assert_double_nan(real_result(info, GANTRY_FOLD_VAR));
}
END_TEST

START_TEST(empty_input_is_as_in_numpy)
{
    gantry_source source = {sizeof source, GANTRY_F32, SHAPE(0, 3), .data = NULL};
    uint32_t extremes = KIND(MIN) | KIND(MAX) | KIND(ARGMIN) | KIND(ARGMAX);
    const gantry_fold_info *info =
        fold_of(runtime, &source, OPTIONS(ALL_KINDS & ~extremes, 1, .preview = 2));
    ck_assert(info->cells == 3 && info->chunks == 0 && info->preview_count == 0);
    ck_assert_double_eq(real_result(info, GANTRY_FOLD_SUM), 0);
    ck_assert_double_eq(real_result(info, GANTRY_FOLD_PRODUCT), 1);
    ck_assert_double_nan(real_result(info, GANTRY_FOLD_MEAN));
    ck_assert_double_nan(real_result(info, GANTRY_FOLD_NAN_STD));
    ck_assert(((const bool *)info->values[GANTRY_FOLD_ALL_FINITE])[2]);
    ck_assert_int_eq(fold_of(runtime, &source, OPTIONS(extremes, 2))->cells, 0);
    ck_assert_fails(try_fold(runtime, &source, OPTIONS(KIND(ARGMAX))), GANTRY_ERROR_SHAPE,
                    "no argmax");
}
END_TEST

START_TEST(partials_of_slices_merge_into_the_whole)
{
    const sample *values = new_sample((uint64_t)_i, _i < 3 ? GANTRY_F16 : GANTRY_I8, SHAPE(50, 9));
    static const gantry_range parts[] = {{0, 0, 1}, {0, 7, 1}, {7, 0, 1}, {7, 1, 1}, {8, 42, 1}};
    gantry_partial total = {0};
    for (int i = 0; i < COUNT(parts); i++) {
        const gantry_fold_info *part = fold_of(
            runtime, &values->source, OPTIONS(ALL_KINDS, 0, 1, &parts[i], .partials = true));
        ck_assert_ok(gantry_partial_merge(&total, part->partials));
    }
    const gantry_fold_info *whole =
        check_fold(runtime, &values->source, values, OPTIONS(ALL_KINDS), 1e-12);
    for (gantry_fold_kind kind = 0; gantry_fold_kind_name(kind); kind++) {
        gantry_dtype dtype = gantry_fold_dtype(kind, values->source.dtype);
        gantry_number value;
        ck_assert_ok(gantry_partial_value(&total, kind, &value));
        if (dtype != GANTRY_F64) {
            ck_assert_mem_eq(&value, whole->values[kind],
                             gantry_dtype_describe(dtype)->block_bytes);
            continue;
        }
        double expected = real_result(whole, kind);
        ck_assert_msg(value.f64 == expected || (isnan(value.f64) && isnan(expected)) ||
                          fabs(value.f64 / expected - 1) < 1e-12,
                      "%s", gantry_fold_kind_name(kind));
    }
}
END_TEST

START_TEST(misuse_is_refused)
{
    gantry_source source = new_sample(1, GANTRY_F32, SHAPE(4, 5))->source;
    static const gantry_range outside[] = {
        {4, 1, 1}, {1, 3, 2}, {1, 3, -1}, {0, -1, 1}, {0, 3, INT64_MAX}};
    for (int i = 0; i < COUNT(outside); i++) {
        ck_assert_fails(try_fold(runtime, &source, OPTIONS(1, 0, 1, &outside[i])),
                        GANTRY_ERROR_SHAPE, "leave axis 0");
    }
    ck_assert_fails(try_fold(runtime, &source, OPTIONS(0)), GANTRY_ERROR_ARGUMENT, "kinds");
    ck_assert_fails(try_fold(runtime, &source, OPTIONS(1U << 30)), GANTRY_ERROR_ARGUMENT, "kinds");
    ck_assert_fails(try_fold(runtime, &source, OPTIONS(1, 4)), GANTRY_ERROR_SHAPE, "no axis 2");
    ck_assert_fails(try_fold(runtime, &source, OPTIONS(1, 0, 3, outside)), GANTRY_ERROR_SHAPE,
                    "slice");
    ck_assert_fails(try_fold(runtime, &source, OPTIONS(1, .devices = "absent")),
                    GANTRY_ERROR_DEVICE, "absent");
    ck_assert_fails(try_fold(runtime, NULL, OPTIONS(1)), GANTRY_ERROR_ARGUMENT, "NULL");

    gantry_partial total =
        *fold_of(runtime, &source, OPTIONS(KIND(SUM), .partials = true))->partials;
    ck_assert_fails(gantry_partial_value(&total, GANTRY_FOLD_VAR, &(gantry_number){0}),
                    GANTRY_ERROR_ARGUMENT, "for var");
    ck_assert_fails(gantry_partial_merge(&total, &(gantry_partial){1, GANTRY_I64, .count = 1}),
                    GANTRY_ERROR_SHAPE, "i64");
    ck_assert_fails(gantry_partial_merge(&total, &(gantry_partial){1, GANTRY_F64, .count = -1}),
                    GANTRY_ERROR_ARGUMENT, "did not come");
    source.data = NULL;
    ck_assert_fails(try_fold(runtime, &source, OPTIONS(1)), GANTRY_ERROR_ARGUMENT,
                    "data or a callback");
    gantry_runtime_shutdown(runtime);
    ck_assert_fails(try_fold(runtime, &source, OPTIONS(1)), GANTRY_ERROR_STATE, "shut down");
}
END_TEST

void add_value_tests(Suite *suite)
{
    TCase *tests = tcase_create("values");
    tcase_add_checked_fixture(tests, start, finish);
    tcase_set_timeout(tests, 120);
    tcase_add_loop_test(tests, every_dtype_agrees_with_plain_loops, 0, GANTRY_BOOL + 1);
    tcase_add_loop_test(tests, large_shapes_agree_on_every_instruction_set, 0, 3);
    tcase_add_test(tests, any_order_of_axes_and_bytes_gives_the_same);
    tcase_add_test(tests, a_callback_gets_boxes_within_its_tiles);
    tcase_add_loop_test(tests, each_tile_is_decoded_once, 0, 7);
    tcase_add_test(tests, results_do_not_depend_on_the_threads);
    tcase_add_test(tests, the_variance_of_a_billion_values_far_from_zero_is_right);
    tcase_add_test(tests, an_outlier_at_the_start_costs_few_digits);
    tcase_add_loop_test(tests, integer_sums_are_exact_or_refused, 0, 5);
    tcase_add_test(tests, a_sum_of_words_is_exact_beyond_f64);
    tcase_add_test(tests, a_product_does_not_overflow_on_the_way);
    tcase_add_test(tests, infinities_of_both_signs_are_not_taken_for_nan);
    tcase_add_test(tests, empty_input_is_as_in_numpy);
    tcase_add_loop_test(tests, partials_of_slices_merge_into_the_whole, 0, 4);
    tcase_add_test(tests, misuse_is_refused);
    suite_add_tcase(suite, tests);
}
