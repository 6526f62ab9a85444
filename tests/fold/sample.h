/* Seeded arrays, and what a fold of them must give by plain loops in long double. */
#ifndef TESTS_FOLD_SAMPLE_H
#define TESTS_FOLD_SAMPLE_H

#include "tests/core/fixtures.h"

#include <gantry/arrays.h>

#define KIND(name) GANTRY_FOLD_BIT(GANTRY_FOLD_##name)
#define ALL_KINDS (2 * KIND(ALL_FINITE) - 1)
#define OPTIONS(...)                                                                               \
    (&(gantry_fold_options){.struct_size = sizeof(gantry_fold_options), __VA_ARGS__})

/* Row-major. It lasts until the next is made. */
typedef struct sample {
    gantry_source source;
    int64_t shape[GANTRY_MAX_RANK];
    int64_t count;
    size_t size; /* of an element */
    void *data;
} sample;

/* Floats lie near 1, so that products stay in range, and may include NaN, infinities and zeros. */
sample *new_sample(uint64_t seed, gantry_dtype dtype, int rank, const int64_t *shape);

/* The results last until the next call. */
const gantry_fold_info *fold_of(gantry_runtime *runtime, const gantry_source *source,
                                const gantry_fold_options *options);

/* Folds `source`, which has the sample's values, and checks all results and the preview. */
const gantry_fold_info *check_fold(gantry_runtime *runtime, const gantry_source *source,
                                   const sample *values, const gantry_fold_options *options,
                                   double tolerance);

/* Seeded kinds, axes, slice, preview and size of chunks. They last until the next call. */
gantry_fold_options *random_options(uint64_t *seed, const sample *values);

gantry_status try_fold(gantry_runtime *runtime, const gantry_source *source,
                       const gantry_fold_options *options);

double real_result(const gantry_fold_info *info, gantry_fold_kind kind);
int64_t integer_result(const gantry_fold_info *info, gantry_fold_kind kind);

/* 0 for a device that is not in the route. */
int64_t chunks_on(const gantry_fold_info *info, const char *device);

void add_value_tests(Suite *suite);
void add_device_tests(Suite *suite);
void add_file_tests(Suite *suite);

#endif
