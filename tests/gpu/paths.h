/* Cases for the GPU kernels' paths: conformance cases by name, and larger shapes of our own. */
#ifndef TESTS_GPU_PATHS_H
#define TESTS_GPU_PATHS_H

#include "tests/support/harness.h"
#include "tools/conform/conform.h"

/* Skips the test if the plugin has no device. `setting` may be NULL. */
gantry_runtime *runtime_of(const char *backend, const char *setting);

/* Whether GPU_TESTS=all asks for every conformance case, where that takes many minutes. */
bool wants_all_cases(void);

/* Gets each case's outcome. */
typedef void case_check(void *context, const conform_result *result);
void expect_pass(void *context, const conform_result *result);

void run_conformance(gantry_runtime *runtime, const char *device, const char *filter,
                     case_check *check);

/* Shapes large enough to reach the paths that depend on a GPU's size. */
int path_count(void);
void run_path(gantry_runtime *runtime, const char *device, int index, case_check *check);

#endif
