#include "tests/core/fixtures.h"

#include <gantry/half.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

gantry_status try_runtime(const char *const *settings, gantry_runtime **runtime)
{
    setenv("GANTRY_PLUGIN_PATH", PLUGIN_FOLDERS, 0);
    setenv("GANTRY_BACKENDS", "-cuda,-opencl,-vulkan,-broken", 0);
    gantry_runtime_options options = {.struct_size = sizeof options, .settings = settings};
    return gantry_runtime_create(&options, runtime);
}

gantry_runtime *new_runtime(const char *const *settings)
{
    gantry_runtime *runtime = NULL;
    ck_assert_ok(try_runtime(settings, &runtime));
    return runtime;
}

gantry_graph *new_graph(void)
{
    gantry_graph *graph = NULL;
    ck_assert_ok(gantry_graph_create(&graph));
    return graph;
}

gantry_scheduler *new_scheduler(const char *const *settings, const char *devices)
{
    gantry_runtime *runtime = new_runtime(settings);
    gantry_scheduler *scheduler = NULL;
    ck_assert_ok(gantry_scheduler_create(runtime, devices, &scheduler));
    gantry_release(runtime);
    return scheduler;
}

gantry_plan *plan_on(gantry_scheduler *scheduler, const gantry_graph *graph)
{
    gantry_plan *plan = NULL;
    ck_assert_ok(gantry_plan_create(scheduler, graph, &plan));
    return plan;
}

gantry_plan *new_plan(const char *const *settings, gantry_graph *graph)
{
    gantry_runtime *runtime = new_runtime(settings);
    gantry_scheduler *scheduler = NULL;
    gantry_plan *plan = NULL;
    ck_assert_ok(gantry_scheduler_create(runtime, NULL, &scheduler));
    ck_assert_ok(gantry_plan_create(scheduler, graph, &plan));
    gantry_release(graph);
    gantry_release(scheduler);
    gantry_release(runtime);
    return plan;
}

const gantry_plan_info *plan_info(gantry_plan *plan)
{
    const gantry_plan_info *info = NULL;
    ck_assert_ok(gantry_plan_describe(plan, &info));
    return info;
}

const gantry_memory_info *memory_on(gantry_plan *plan, const char *device)
{
    const gantry_plan_info *info = plan_info(plan);
    for (size_t i = 0; i < info->memory_count; i++) {
        if (strcmp(info->memories[i]->device, device) == 0) {
            return info->memories[i];
        }
    }
    ck_abort_msg("the plan has no memory on %s", device);
    return NULL;
}

const float *float_result(gantry_plan *plan, const char *name, size_t count)
{
    const void *data = NULL;
    size_t bytes = 0;
    ck_assert_ok(gantry_plan_result(plan, name, &data, &bytes));
    ck_assert_uint_eq(bytes, count * sizeof(float));
    return data;
}

float random_float(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (float)(*state >> 40) / (1 << 23) - 1;
}

int random_below(uint64_t *seed, int count)
{
    return (int)((random_float(seed) + 1) / 2 * (float)count) % count;
}

gantry_value *random_array(gantry_graph *graph, uint64_t seed, int rank, const int64_t *shape)
{
    size_t count = 1;
    for (int axis = 0; axis < rank; axis++) {
        count *= (size_t)shape[axis];
    }
    float *data = malloc(count * sizeof *data);
    for (size_t i = 0; i < count; i++) {
        data[i] = random_float(&seed) / 4;
    }
    gantry_value *value = gantry_array(graph, GANTRY_F32, rank, shape, data);
    free(data);
    return value;
}

gantry_value *random_q8_0(gantry_graph *graph, uint64_t seed, int64_t rows, int64_t columns)
{
    size_t count = (size_t)(rows * columns / 32);
    struct {
        uint16_t scale;
        int8_t quants[32];
    } *blocks = malloc(count * sizeof *blocks);
    for (size_t i = 0; i < count; i++) {
        blocks[i].scale = gantry_f32_to_f16(random_float(&seed) / 400);
        for (int j = 0; j < 32; j++) {
            blocks[i].quants[j] = (int8_t)(random_float(&seed) * 127);
        }
    }
    gantry_value *value = gantry_array(graph, GANTRY_Q8_0, SHAPE(rows, columns), blocks);
    free(blocks);
    return value;
}

const char *split_devices(gantry_plan *plan)
{
    static char text[4096];
    const gantry_plan_info *info = plan_info(plan);
    size_t length = 0;
    text[0] = '\0';
    for (size_t i = 0; i < info->split_count && length < sizeof text; i++) {
        length += (size_t)snprintf(text + length, sizeof text - length, "%s%s", i ? " " : "",
                                   info->splits[i]->device);
    }
    return text;
}

const char *read_text(const char *path)
{
    static char text[1 << 16];
    FILE *file = fopen(path, "r");
    ck_assert_ptr_nonnull(file);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

void write_text(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    fputs(text, file);
    fclose(file);
}

TCase *new_suite(const char *name, Suite **suite)
{
    TCase *tests = tcase_create(name);
    *suite = suite_create(name);
    suite_add_tcase(*suite, tests);
    return tests;
}
