#include "bench/probe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void require(gantry_status status)
{
    if (status != GANTRY_OK) {
        fprintf(stderr, "probe: %s\n", gantry_error_message());
        exit(1);
    }
}

float *random_floats(size_t count)
{
    const size_t huge_page = (size_t)2 << 20;
    size_t bytes = (count * sizeof(float) / huge_page + 1) * huge_page;
    float *values = aligned_alloc(huge_page, bytes);
    if (!values) {
        require(gantry_fail(GANTRY_ERROR_MEMORY, "cannot allocate %zu bytes", bytes));
        return NULL;
    }
    madvise(values, bytes, MADV_HUGEPAGE);
    uint32_t state = 1;
    for (size_t i = 0; i < count; i++) {
        state = state * 1664525U + 1013904223U;
        values[i] = (float)state * 0x1p-31F - 1;
    }
    return values;
}

int main(int count, char **arguments)
{
    const char *const settings[] = {"GANTRY_BACKENDS=cpu", NULL};
    gantry_runtime_options options = {.struct_size = sizeof options, .settings = settings};
    gantry_runtime *runtime = NULL;
    require(gantry_runtime_create(&options, &runtime));
    int status = 0;
    if (count == 2 && strcmp(arguments[1], "limits") == 0) {
        probe_limits(runtime);
    } else if (count == 2 && strcmp(arguments[1], "graphs") == 0) {
        probe_graphs(runtime);
    } else if (count == 3 && strcmp(arguments[1], "model") == 0) {
        probe_model(runtime, arguments[2]);
    } else {
        fprintf(stderr, "usage: probe limits | graphs | model MODEL\n");
        status = 2;
    }
    gantry_release(runtime);
    return status;
}
