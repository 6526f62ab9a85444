#include "job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

gantry_status job_open(job *self, const char *device)
{
    char backends[128];
    snprintf(backends, sizeof backends, "GANTRY_BACKENDS=%s%s", device,
             strncmp(device, "cpu", 3) == 0 || strchr(device, ',') ? "" : ",-cpu");
    const char *threads = self->has_no_worker ? "GANTRY_THREADS=1" : "GANTRY_THREADS=2";
    gantry_runtime_options options = {
        .struct_size = sizeof options,
        .settings = (const char *const[]){backends, threads, self->setting, NULL}};
    return gantry_runtime_create(&options, (gantry_runtime **)&self->handles[RUNTIME]);
}

/* An identity matrix, on the heap, so that a use after its release is a finding. */
static gantry_status make_weights(job *self)
{
    float *data = calloc((size_t)JOB_WIDTH * JOB_WIDTH, sizeof *data);
    EXPECT(data);
    for (size_t i = 0; data && i < JOB_WIDTH; i++) {
        data[i * JOB_WIDTH + i] = 1;
    }
    gantry_tensor_info info = {
        sizeof info,     GANTRY_F32,     2, (int64_t[]){JOB_WIDTH, JOB_WIDTH}, .data = data,
        .release = free, .context = data};
    gantry_status status = gantry_tensor_create(&info, (gantry_tensor **)&self->handles[TENSOR]);
    if (status != GANTRY_OK) {
        free(data);
    }
    return status;
}

gantry_status job_plan(job *self, int layers)
{
    void **handles = self->handles;
    TRY(make_weights(self));
    TRY(gantry_graph_create((gantry_graph **)&handles[GRAPH]));
    gantry_graph *graph = handles[GRAPH];
    gantry_value *weights = gantry_constant(graph, "weights", handles[TENSOR]);
    gantry_value *rows = gantry_input(graph, "rows", GANTRY_I64, 1, (int64_t[]){JOB_ROWS});
    gantry_value *x = gantry_gather(graph, weights, rows, 0);
    for (int i = 0; i < layers; i++) {
        x = gantry_linear(graph, x, weights);
    }
    gantry_value *total =
        gantry_state(graph, "total", GANTRY_F32, 2, (int64_t[]){JOB_ROWS, JOB_WIDTH});
    gantry_output(graph, "y",
                  gantry_update(graph, total, gantry_binary(graph, GANTRY_OP_ADD, total, x)));
    TRY(gantry_scheduler_create(handles[RUNTIME], NULL, (gantry_scheduler **)&handles[SCHEDULER]));
    TRY(gantry_plan_create(handles[SCHEDULER], graph, (gantry_plan **)&handles[PLAN]));
    int64_t indices[JOB_ROWS];
    for (int64_t row = 0; row < JOB_ROWS; row++) {
        indices[row] = 3 * row;
    }
    self->runs = 0;
    return gantry_plan_write(handles[PLAN], "rows", indices, sizeof indices);
}

gantry_status job_run(job *self)
{
    const void *result = NULL;
    TRY(gantry_plan_run(self->handles[PLAN]));
    TRY(gantry_plan_result(self->handles[PLAN], "y", &result, NULL));
    self->runs++;
    const float *y = result;
    for (int i = 0; i < JOB_ROWS * JOB_WIDTH; i++) {
        EXPECT(y[i] == (float)(i % JOB_WIDTH == i / JOB_WIDTH * 3 ? self->runs : 0));
    }
    return GANTRY_OK;
}

gantry_status job_do(job *self, const char *device)
{
    TRY(self->handles[RUNTIME] ? GANTRY_OK : job_open(self, device));
    TRY(job_plan(self, SHORT_JOB));
    return job_run(self);
}

void job_release(job *self, int first)
{
    for (int i = first; i < HANDLES; i++) {
        gantry_release(self->handles[i]);
        self->handles[i] = NULL;
    }
}
