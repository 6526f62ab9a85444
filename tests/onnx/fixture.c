#include "tests/onnx/fixture.h"

#include <math.h>

gantry_runtime *runtime_for(const char *backend)
{
    char choice[64];
    snprintf(choice, sizeof choice, "GANTRY_BACKENDS=%s%s", backend,
             strcmp(backend, "cpu") == 0 ? "" : ",-cpu");
    gantry_runtime_options options = {sizeof options, .settings = (const char *[]){choice, NULL}};
    gantry_runtime *runtime = NULL;
    if (gantry_runtime_create(&options, &runtime) != GANTRY_OK) {
        ck_assert_msg(strcmp(backend, "cpu") != 0, "%s", gantry_error_message());
        test_skip("%s", gantry_error_message());
    }
    return runtime;
}

size_t array_count(const gantry_tensor_info *array)
{
    size_t count = 1;
    for (int axis = 0; axis < array->rank; axis++) {
        count *= (size_t)array->shape[axis];
    }
    return count;
}

long double array_element(const gantry_tensor_info *array, size_t index)
{
    size_t size = gantry_dtype_describe(array->dtype)->block_bytes;
    const char *at = (const char *)array->data + index * size;
    float real = 0;
    uint64_t bits = 0;
    if (array->dtype == GANTRY_F64) {
        return ((const double *)array->data)[index];
    }
    if (GANTRY_DTYPE_BIT(array->dtype) & GANTRY_DTYPES_FLOAT) {
        gantry_dtype_decode(array->dtype, at, 1, &real);
        return real;
    }
    memcpy(&bits, at, size);
    bool is_negative =
        GANTRY_DTYPE_BIT(array->dtype) & GANTRY_DTYPES_SIGNED && bits >> (8 * size - 1) != 0;
    return (long double)bits - (is_negative ? ldexpl(1, 8 * (int)size) : 0);
}

gantry_status compare_arrays(const gantry_tensor_info *actual, const gantry_tensor_info *expected,
                             double relative, double absolute)
{
    if (actual->dtype != expected->dtype || actual->rank != expected->rank ||
        memcmp(actual->shape, expected->shape, (size_t)actual->rank * sizeof(int64_t)) != 0) {
        return gantry_fail(GANTRY_ERROR_SHAPE, "it gives %zu %s in %d axes, not %zu %s in %d",
                           array_count(actual), gantry_dtype_describe(actual->dtype)->name,
                           actual->rank, array_count(expected),
                           gantry_dtype_describe(expected->dtype)->name, expected->rank);
    }
    bool is_float = GANTRY_DTYPE_BIT(actual->dtype) & GANTRY_DTYPES_FLOAT;
    for (size_t i = 0; i < array_count(actual); i++) {
        long double got = array_element(actual, i);
        long double wanted = array_element(expected, i);
        bool is_near = is_float && isfinite(wanted) &&
                       fabsl(got - wanted) <= absolute + relative * fabsl(wanted);
        if (got != wanted && !is_near && !(isnan(got) && isnan(wanted))) {
            return gantry_fail(GANTRY_ERROR_SHAPE, "element %zu is %.9Lg, not %.9Lg", i, got,
                               wanted);
        }
    }
    return GANTRY_OK;
}

void write_bytes(const char *path, const void *data, size_t size)
{
    FILE *file = fopen(path, "wbe");
    ck_assert(file != NULL && fwrite(data, 1, size, file) == size && fclose(file) == 0);
}

size_t read_bytes(const char *path, char *data, size_t most)
{
    FILE *file = fopen(path, "rbe");
    ck_assert_msg(file != NULL, "there is no %s", path);
    size_t size = fread(data, 1, most - 1, file);
    data[size] = '\0';
    fclose(file);
    return size;
}
