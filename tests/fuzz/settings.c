/* Lines: a scheduler's device list, the name of a device, and then settings. */
#include "tests/fuzz/frame.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_LINES = 12 };

static gantry_status plan_with(gantry_runtime *runtime, const char *devices, const char *device)
{
    gantry_scheduler *scheduler = NULL;
    gantry_graph *graph = NULL;
    gantry_plan *plan = NULL;
    FUZZ_REQUIRE(gantry_graph_create(&graph) == GANTRY_OK);
    gantry_value *x = gantry_state(graph, "blk.0.x", GANTRY_F32, 2, (int64_t[]){4, 4});
    gantry_value *product = gantry_matmul(graph, x, x);
    gantry_output(graph, "y", gantry_softmax(graph, product));
    gantry_status status = gantry_scheduler_create(runtime, devices, &scheduler);
    status = status || !*device ? status : gantry_scheduler_pin(scheduler, product, device);
    status = status ? status : gantry_plan_create(scheduler, graph, &plan);
    status = status ? status : gantry_plan_run(plan);
    gantry_release(plan);
    gantry_release(graph);
    gantry_release(scheduler);
    return status;
}

gantry_status fuzz_one(fuzz_input input)
{
    char plugins[4096];
    snprintf(plugins, sizeof plugins, "GANTRY_PLUGIN_PATH=%s", getenv("GANTRY_PLUGIN_PATH"));
    /* The last of a name wins, so an input opens no file and does not steer the mock. */
    const char *const fixed[] = {plugins,
                                 "GANTRY_TRACE=",
                                 "GANTRY_PROFILE=",
                                 "GANTRY_CACHE_DIR=/nonexistent",
                                 "GANTRY_MOCK_DEVICES=gis",
                                 NULL};
    const char *lines[MOST_LINES + sizeof fixed / sizeof *fixed] = {"", ""};
    char *text = strndup(input.data, input.size);
    size_t count = 0;
    for (char *rest = text; rest && count < MOST_LINES;) {
        lines[count] = strsep(&rest, "\n");
        count += !strcasestr(lines[count], "MOCK_");
    }
    memcpy(&lines[count < 2 ? 2 : count], fixed, sizeof fixed);

    gantry_runtime_options options = {.struct_size = sizeof options, .settings = lines + 2};
    gantry_runtime *runtime = NULL;
    const gantry_runtime_info *info = NULL;
    gantry_status status = gantry_runtime_create(&options, &runtime);
    status = status ? status : plan_with(runtime, lines[0], lines[1]);
    status = status ? status : gantry_runtime_describe(runtime, &info);
    gantry_release(runtime);
    free(text);
    return status;
}
