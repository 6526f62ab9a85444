/* What the core's tests share. */
#ifndef TESTS_CORE_FIXTURES_H
#define TESTS_CORE_FIXTURES_H

#include "tests/support/harness.h"

#define PLUGIN_FOLDERS BUILD_FOLDER "/tests/core/.libs:" BUILD_FOLDER "/plugins/cpu/.libs"

#define SHAPE(...)                                                                                 \
    (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (int64_t[])                         \
    {                                                                                              \
        __VA_ARGS__                                                                                \
    }
#define SETTINGS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define UNARY(op, x) gantry_unary(graph, GANTRY_OP_##op, x)
#define BINARY(op, a, b) gantry_binary(graph, GANTRY_OP_##op, a, b)
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* Sees the mock plugins, and leaves out the bundled GPU plugins, whose devices vary. */
gantry_status try_runtime(const char *const *settings, gantry_runtime **runtime);
gantry_runtime *new_runtime(const char *const *settings);

gantry_graph *new_graph(void);

/* The CPU's reported speed follows its threads and instruction set, so both are fixed. */
#define PLAIN_CPU "GANTRY_THREADS=1", "GANTRY_CPU_ISA=baseline"
#define TWO_GPUS "GANTRY_MOCK_DEVICES=gg", PLAIN_CPU

gantry_scheduler *new_scheduler(const char *const *settings, const char *devices);
gantry_plan *plan_on(gantry_scheduler *scheduler, const gantry_graph *graph);

/* With a runtime and a scheduler of its own, which go with it. Releases the graph. */
gantry_plan *new_plan(const char *const *settings, gantry_graph *graph);

const gantry_plan_info *plan_info(gantry_plan *plan);
const gantry_memory_info *memory_on(gantry_plan *plan, const char *device);
const float *float_result(gantry_plan *plan, const char *name, size_t count);

/* Seeded, from 0 to count - 1. */
int random_below(uint64_t *seed, int count);

/* Seeded, from -1 to 1. */
float random_float(uint64_t *state);
gantry_value *random_array(gantry_graph *graph, uint64_t seed, int rank, const int64_t *shape);
gantry_value *random_q8_0(gantry_graph *graph, uint64_t seed, int64_t rows, int64_t columns);

/* The devices of the splits, as "mock:0 cpu:0". Valid until the next call. */
const char *split_devices(gantry_plan *plan);

/* The text of a small file, valid until the next call. */
const char *read_text(const char *path);
void write_text(const char *path, const char *text);

/* One suite with one case, to add tests to. */
TCase *new_suite(const char *name, Suite **suite);

#endif
