/* What the ONNX tests share. */
#ifndef TESTS_ONNX_FIXTURE_H
#define TESTS_ONNX_FIXTURE_H

#include "models/base.h"
#include "tests/support/harness.h"

#include <gantry/onnx.h>

#include <limits.h>
#include <stdio.h>

/* With that backend alone. Skips the test if it has no device. */
gantry_runtime *runtime_for(const char *backend);

void write_bytes(const char *path, const void *data, size_t size);

/* Ends the data with a NUL, and returns its size. */
size_t read_bytes(const char *path, char *data, size_t most);

/* Of a row-major array. */
size_t array_count(const gantry_tensor_info *array);
long double array_element(const gantry_tensor_info *array, size_t index);

/* Integers must be equal. */
gantry_status compare_arrays(const gantry_tensor_info *actual, const gantry_tensor_info *expected,
                             double relative, double absolute);

#endif
