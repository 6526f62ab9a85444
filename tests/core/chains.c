#include "tests/core/chains.h"

#include <math.h>
#include <stdio.h>

gantry_scheduler_options options_of(gantry_scheduler *scheduler)
{
    gantry_scheduler_options options = {.struct_size = sizeof options};
    ck_assert_ok(gantry_scheduler_get_options(scheduler, &options));
    return options;
}

const char *place_of(gantry_plan *plan, const gantry_value *value)
{
    const char *device = NULL;
    ck_assert_ok(gantry_plan_locate(plan, value, &device));
    return device;
}

gantry_value *batch_input(gantry_graph *graph)
{
    int64_t batch = gantry_size(graph, "batch", MOST_ROWS, GANTRY_SIZE_SPECIALIZING);
    return gantry_input(graph, "x", GANTRY_F32, SHAPE(batch, WIDTH));
}

gantry_value *chain(gantry_graph *graph, gantry_value *x, int first, int count)
{
    for (int i = first; i < first + count; i++) {
        char name[32];
        snprintf(name, sizeof name, "layer.%d", i);
        gantry_value *weights =
            gantry_name(graph, random_array(graph, (uint64_t)i, SHAPE(WIDTH, WIDTH)), name);
        x = UNARY(TANH, BINARY(MULTIPLY, gantry_linear(graph, x, weights),
                               gantry_scalar(graph, GANTRY_F32, 0.4)));
    }
    return x;
}

gantry_graph *chain_graph(int layers)
{
    gantry_graph *graph = new_graph();
    gantry_output(graph, "y", chain(graph, batch_input(graph), 0, layers));
    return graph;
}

void write_rows(gantry_plan *plan, size_t rows)
{
    static float x[MOST_ROWS * WIDTH];
    uint64_t seed = 7;
    for (size_t i = 0; i < rows * WIDTH; i++) {
        x[i] = random_float(&seed);
    }
    ck_assert_ok(gantry_plan_set_size(plan, "batch", (int64_t)rows));
    ck_assert_ok(gantry_plan_write(plan, "x", x, rows * WIDTH * sizeof *x));
}

void assert_close(gantry_plan *plan, gantry_plan *reference, size_t count)
{
    const float *actual = float_result(plan, "y", count);
    const float *expected = float_result(reference, "y", count);
    float worst = 0;
    for (size_t i = 0; i < count; i++) {
        worst = !(fabsf(actual[i] - expected[i]) <= worst) ? fabsf(actual[i] - expected[i]) : worst;
    }
    ck_assert_float_le(worst, 1e-4F);
}

void assert_runs_like_the_cpu(gantry_plan *plan, const gantry_graph *graph, size_t rows)
{
    gantry_scheduler *cpu = new_scheduler(NULL, "cpu");
    gantry_plan *plans[] = {plan, plan_on(cpu, graph)};
    for (int i = 0; i < 2; i++) {
        write_rows(plans[i], rows);
        ck_assert_ok(gantry_plan_run(plans[i]));
    }
    assert_close(plan, plans[1], rows * WIDTH);
    gantry_counters counters = {.struct_size = sizeof counters};
    ck_assert_ok(gantry_plan_counters(plan, &counters));
    ck_assert_uint_eq(counters.splits, plan_info(plan)->split_count);
    ck_assert_uint_eq(counters.transfers, plan_info(plan)->transfer_count);
    ck_assert_uint_eq(counters.bytes_moved, plan_info(plan)->bytes_moved);
    gantry_release(plans[1]);
    gantry_release(cpu);
}

bool has_parallel_splits(gantry_plan *plan)
{
    bool found = false;
    for (size_t i = 0; i < plan_info(plan)->split_count; i++) {
        found |= plan_info(plan)->splits[i]->parallel;
    }
    return found;
}
