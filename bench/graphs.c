/* The runtime's overhead, and single ops on large tensors. */
#include "bench/probe.h"

#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 4096, MATRIX = 1024, TINY = 16, CHAIN = 1000 };

#define LARGE ((int64_t)SIDE * SIDE)
#define SECONDS_PER_CASE 0.3

typedef struct bench {
    gantry_scheduler *scheduler;
    gantry_graph *graph;
    float *data; /* LARGE values, from which every input is filled */
    size_t input_bytes;
} bench;

/* Starts a graph, and returns its input. */
static gantry_value *start(bench *self, int rank, const int64_t *shape)
{
    require(gantry_graph_create(&self->graph));
    self->input_bytes = sizeof(float);
    for (int axis = 0; axis < rank; axis++) {
        self->input_bytes *= (size_t)shape[axis];
    }
    return gantry_input(self->graph, "x", GANTRY_F32, rank, shape);
}

static gantry_plan *finish(bench *self, gantry_value *result)
{
    gantry_plan *plan = NULL;
    gantry_output(self->graph, "y", result);
    require(gantry_plan_create(self->scheduler, self->graph, &plan));
    require(gantry_plan_compile(plan));
    gantry_release(self->graph);
    return plan;
}

/* The best time of a run. */
static double time_runs(bench *self, gantry_value *result)
{
    gantry_plan *plan = finish(self, result);
    require(gantry_plan_write(plan, "x", self->data, self->input_bytes));
    require(gantry_plan_run(plan));
    double best = 1e9;
    for (double total = 0; total < SECONDS_PER_CASE;) {
        double before = seconds_now();
        require(gantry_plan_run(plan));
        double seconds = seconds_now() - before;
        best = seconds < best ? seconds : best;
        total += seconds;
    }
    gantry_release(plan);
    return best;
}

/* Adds and subtracts in turn. Reading each result backwards keeps the nodes from being fused. */
static gantry_value *tiny_chain(bench *self, int nodes, bool apart)
{
    gantry_value *x = start(self, 1, (int64_t[]){TINY});
    gantry_value *y = x;
    for (int i = 0; i < nodes; i++) {
        y = apart ? gantry_slice(self->graph, y, 0, TINY - 1, TINY, -1) : y;
        y = gantry_binary(self->graph, i % 2 ? GANTRY_OP_SUBTRACT : GANTRY_OP_ADD, y, x);
    }
    return y;
}

static double time_planning(bench *self, int nodes)
{
    double best = 1e9;
    for (int trial = 0; trial < 3; trial++) {
        double before = seconds_now();
        gantry_plan *plan = finish(self, tiny_chain(self, nodes, false));
        double seconds = seconds_now() - before;
        best = seconds < best ? seconds : best;
        gantry_release(plan);
    }
    return best;
}

/* |relu((x * x + x) * 0.5 - x) * x| + x */
static gantry_value *eight_ops(bench *self)
{
    gantry_value *x = start(self, 1, (int64_t[]){LARGE});
    gantry_graph *graph = self->graph;
    gantry_value *y = gantry_binary(graph, GANTRY_OP_MULTIPLY, x, x);
    y = gantry_binary(graph, GANTRY_OP_ADD, y, x);
    y = gantry_binary(graph, GANTRY_OP_MULTIPLY, y, gantry_scalar(graph, GANTRY_F32, 0.5));
    y = gantry_binary(graph, GANTRY_OP_SUBTRACT, y, x);
    y = gantry_unary(graph, GANTRY_OP_RELU, y);
    y = gantry_binary(graph, GANTRY_OP_MULTIPLY, y, x);
    y = gantry_unary(graph, GANTRY_OP_ABS, y);
    return gantry_binary(graph, GANTRY_OP_ADD, y, x);
}

/* In operations a second. */
static double matmul_rate(bench *self, int64_t batches, int64_t side)
{
    gantry_value *x = start(self, 3, (int64_t[]){batches, side, side});
    double seconds = time_runs(self, gantry_matmul(self->graph, x, x));
    return 2.0 * (double)(batches * side * side * side) / seconds;
}

/* In bytes a second. */
static double sum_rate(bench *self, uint32_t axes)
{
    gantry_value *x = start(self, 2, (int64_t[]){SIDE, SIDE});
    gantry_value *sum = gantry_reduce(self->graph, GANTRY_REDUCE_SUM, x, axes, false);
    return (double)self->input_bytes / time_runs(self, sum);
}

void probe_graphs(gantry_runtime *runtime)
{
    bench self = {.data = random_floats(LARGE)};
    require(gantry_scheduler_create(runtime, NULL, &self.scheduler));
    printf("tiny_fused_s %g\n", time_runs(&self, tiny_chain(&self, CHAIN, false)) / CHAIN);
    printf("tiny_apart_s %g\n", time_runs(&self, tiny_chain(&self, CHAIN, true)) / CHAIN);
    for (int nodes = 1000; nodes <= 100000; nodes *= 10) {
        printf("plan_%d_s %g\n", nodes, time_planning(&self, nodes));
    }
    printf("eight_ops_s %g\n", time_runs(&self, eight_ops(&self)));
    printf("eight_ops_bytes %zu\n", 2 * self.input_bytes);
    printf("matmul_ops_per_s %g\n", matmul_rate(&self, 1, MATRIX));
    printf("batched_matmul_ops_per_s %g\n", matmul_rate(&self, 256, 64));
    printf("sum_down_bytes_per_s %g\n", sum_rate(&self, 1));
    printf("sum_across_bytes_per_s %g\n", sum_rate(&self, 2));
    gantry_release(self.scheduler);
    free(self.data);
}
