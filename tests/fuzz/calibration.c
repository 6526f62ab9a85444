/* A device's calibration file. Whatever rates come of it, a plan must still be made. */
#include "core/runtime/rates.h"
#include "core/runtime/runtime.h"
#include "tests/fuzz/frame.h"

#include <glob.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static gantry_runtime *runtime;
static device *mock;
static char name[256];
static char subject[1024];

/* The file's name and its first line depend on the machine, so the library writes one first. */
static void set_up(void)
{
    setenv("GANTRY_CACHE_DIR", fuzz_folder(), 1);
    FUZZ_REQUIRE(gantry_runtime_create(NULL, &runtime) == GANTRY_OK);
    FUZZ_REQUIRE(selection_find(runtime, "mock", &mock) == GANTRY_OK);
    FUZZ_REQUIRE(rates_store(mock, &mock->rates) == GANTRY_OK);
    glob_t found;
    snprintf(subject, sizeof subject, "%s/calibration/*", fuzz_folder());
    FUZZ_REQUIRE(glob(subject, 0, NULL, &found) == 0);
    snprintf(name, sizeof name, "%s", found.gl_pathv[0] + strlen(fuzz_folder()));
    FILE *file = fopen(found.gl_pathv[0], "r");
    FUZZ_REQUIRE(file && fgets(subject, sizeof subject, file));
    fclose(file);
    globfree(&found);
}

static void check_planning(gantry_strategy strategy)
{
    gantry_scheduler *scheduler = NULL;
    gantry_graph *graph = NULL;
    gantry_plan *plan = NULL;
    const gantry_plan_info *info = NULL;
    runtime->scheduling.strategy = strategy;
    FUZZ_REQUIRE(gantry_graph_create(&graph) == GANTRY_OK);
    gantry_value *x = gantry_state(graph, "x", GANTRY_F32, 2, (int64_t[]){16, 16});
    gantry_output(graph, "y", gantry_softmax(graph, gantry_matmul(graph, x, x)));
    FUZZ_REQUIRE(gantry_scheduler_create(runtime, NULL, &scheduler) == GANTRY_OK);
    FUZZ_REQUIRE(gantry_plan_create(scheduler, graph, &plan) == GANTRY_OK);
    FUZZ_REQUIRE(gantry_plan_describe(plan, &info) == GANTRY_OK);
    FUZZ_REQUIRE(isfinite(info->estimated_seconds) && info->estimated_seconds > 0);
    gantry_release(plan);
    gantry_release(graph);
    gantry_release(scheduler);
}

/* A leading "=" stands for the right first line. */
gantry_status fuzz_one(fuzz_input input)
{
    if (!runtime) {
        set_up();
    }
    size_t marks = input.size && *input.data == '=';
    size_t lead = marks ? strlen(subject) : 0;
    char *text = malloc(lead + input.size + 1);
    FUZZ_REQUIRE(text);
    memcpy(mempcpy(text, subject, lead), input.data + marks, input.size - marks);
    fuzz_write(name, (fuzz_input){text, lead + input.size - marks});
    free(text);
    rates_load(mock);
    if (!mock->is_calibrated) {
        return FAIL(GANTRY_ERROR_FILE, "the file is ignored");
    }
    check_planning((gantry_strategy)(input.size % (GANTRY_STRATEGY_LATENCY + 1)));
    return GANTRY_OK;
}
