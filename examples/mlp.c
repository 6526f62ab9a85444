/* A two-layer network on the best devices: y = relu(x W1') W2'.
 * Build: cc mlp.c $(pkg-config --cflags --libs gantry) */
#include <gantry/gantry.h>

#include <stdio.h>

int main(void)
{
    const float first[3][2] = {{1, -1}, {0.5F, 2}, {-3, 1}};
    const float second[1][3] = {{1, 2, 3}};
    const float batch[2][2] = {{1, 2}, {3, 1}};

    /* Builder calls pass an error on, so it is enough to check the plan. */
    gantry_graph *graph = NULL;
    gantry_graph_create(&graph);
    gantry_value *x = gantry_input(graph, "x", GANTRY_F32, 2, (int64_t[]){2, 2});
    x = gantry_linear(graph, x, gantry_array(graph, GANTRY_F32, 2, (int64_t[]){3, 2}, first));
    x = gantry_unary(graph, GANTRY_OP_RELU, x);
    x = gantry_linear(graph, x, gantry_array(graph, GANTRY_F32, 2, (int64_t[]){1, 3}, second));
    gantry_output(graph, "y", x);

    gantry_runtime *runtime = NULL;
    gantry_scheduler *scheduler = NULL;
    gantry_plan *plan = NULL;
    const void *y = NULL;
    int failed = gantry_runtime_create(NULL, &runtime) ||
                 gantry_scheduler_create(runtime, NULL, &scheduler) ||
                 gantry_plan_create(scheduler, graph, &plan) ||
                 gantry_plan_write(plan, "x", batch, sizeof batch) || gantry_plan_run(plan) ||
                 gantry_plan_result(plan, "y", &y, NULL);
    if (failed) {
        fprintf(stderr, "mlp: %s\n", gantry_error_message());
    } else {
        printf("y = %g, %g\n", ((const float *)y)[0], ((const float *)y)[1]);
    }
    gantry_release(plan);
    gantry_release(scheduler);
    gantry_release(runtime);
    gantry_release(graph);
    return failed;
}
