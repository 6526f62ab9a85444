/* Measures a device's rates, by timing ordinary plans on it. */
#include "core/graph/tensor.h"
#include "core/plan/scheduler.h"
#include "core/runtime/rates.h"

#include <gantry/half.h>

#include <math.h>
#include <stdlib.h>

enum { WIDTH = 2048, HEADS = 32, HEAD = WIDTH / HEADS, LINK_BYTES = 256 << 20, LEAST_RUNS = 3 };

#define SECONDS_FOR_EACH 0.2
#define RUN_SECONDS 0.02 /* to aim for, by the reported rates */
#define FAST_FLOPS 1e11  /* in that time */

typedef struct workload {
    gantry_dtype dtype; /* of the weights */
    int64_t rows;
    int64_t width;
    int layers;
    bool attends;
    bool shares_weights; /* among the layers, where only the arithmetic counts */
} workload;

/* Weights of about 1 / sqrt(width), since zeros and overflows would both run at another speed. */
static gantry_value *new_weights(gantry_graph *graph, const workload *job, uint64_t *seed)
{
    const gantry_dtype_info *type = gantry_dtype_describe(job->dtype);
    size_t bytes = (size_t)(job->width * job->width) / type->block_values * type->block_bytes;
    uint16_t *halves = malloc(bytes);
    float spread = 1 / sqrtf((float)job->width);
    for (size_t i = 0; halves && i < bytes / 2; i++) {
        *seed = *seed * UINT64_C(6364136223846793005) + 1;
        float value = spread * (float)(int16_t)(*seed >> 48) / 19000;
        if (type->block_values > 1) {
            halves[i] = i % (type->block_bytes / 2) ? (uint16_t)(*seed >> 48)
                                                    : gantry_f32_to_f16(value / 4.6F);
        } else {
            halves[i] =
                job->dtype == GANTRY_F16 ? gantry_f32_to_f16(value) : gantry_f32_to_bf16(value);
        }
    }
    gantry_value *weights =
        gantry_array(graph, job->dtype, 2, (int64_t[]){job->width, job->width}, halves);
    free(halves);
    return weights;
}

static void build(gantry_graph *graph, const workload *job)
{
    uint64_t seed = 1;
    gantry_value *x =
        gantry_unary(graph, GANTRY_OP_SIN, gantry_iota(graph, GANTRY_F32, job->rows * job->width));
    x = gantry_reshape(graph, x, 2, (int64_t[]){job->rows, job->width});
    gantry_value *keys = NULL;
    gantry_value *weights = NULL;
    if (job->attends) {
        x = gantry_reshape(graph, x, 3, (int64_t[]){job->rows, HEADS, HEAD});
        keys = gantry_cast(graph, gantry_slice(graph, x, 1, 0, HEADS / 4, 1), GANTRY_F16);
    }
    gantry_attention_options causal = {.struct_size = sizeof causal, .causal = true};
    for (int layer = 0; layer < job->layers; layer++) {
        weights =
            keys || (weights && job->shares_weights) ? weights : new_weights(graph, job, &seed);
        x = keys ? gantry_attention(graph, x, keys, keys, &causal)
                 : gantry_linear(graph, x, weights);
    }
    gantry_output(graph, "first", gantry_slice(graph, x, 0, 0, 1, 1));
}

static gantry_status time_plan(gantry_plan *plan, double *seconds)
{
    *seconds = INFINITY;
    TRY(gantry_plan_run(plan));
    uint64_t begin = nanoseconds();
    for (int run = 0; run < LEAST_RUNS || (double)(nanoseconds() - begin) * 1e-9 < SECONDS_FOR_EACH;
         run++) {
        uint64_t start = nanoseconds();
        TRY(gantry_plan_run(plan));
        *seconds = fmin(*seconds, (double)(nanoseconds() - start) * 1e-9);
    }
    return GANTRY_OK;
}

/* Sets `*rate` to `amount` a layer over a layer's time, unless the device cannot run the job. */
static gantry_status measure(gantry_scheduler *scheduler, workload job, double amount,
                             double overhead, double *rate)
{
    gantry_graph *graph = NULL;
    gantry_plan *plan = NULL;
    double seconds = 0;
    TRY(gantry_graph_create(&graph));
    build(graph, &job);
    gantry_status status = gantry_plan_create(scheduler, graph, &plan);
    status = status == GANTRY_OK ? time_plan(plan, &seconds) : status;
    gantry_release(plan);
    gantry_release(graph);
    if (status == GANTRY_OK) {
        seconds /= job.layers;
        *rate = amount / fmax(seconds - overhead, seconds / 4);
    }
    return status == GANTRY_ERROR_UNSUPPORTED ? GANTRY_OK : status;
}

static gantry_status measure_arithmetic(gantry_scheduler *scheduler, gantry_dtype dtype,
                                        bool attends, double overhead, double *rate)
{
    enum { ROWS = 512, FEW_ROWS = 32, MOST_LAYERS = 16 };
    double affordable = *rate * RUN_SECONDS;
    /* A fast device reaches its speed only on matrices as large as a model's. */
    int64_t width = attends || affordable < FAST_FLOPS ? WIDTH : 3 * WIDTH;
    double row_flops = 2.0 * (double)width * (double)(attends ? ROWS : width);
    int64_t rows = attends || affordable > 2 * FEW_ROWS * row_flops ? ROWS : FEW_ROWS;
    double flops = row_flops * (double)rows;
    workload job = {dtype,   rows, width, (int)fmin(fmax(affordable / flops, 2), MOST_LAYERS),
                    attends, true};
    return measure(scheduler, job, flops, overhead, rate);
}

static gantry_status measure_compute(gantry_scheduler *scheduler, const device *target,
                                     gantry_rates *rates)
{
    double groups_per_second = 1 / rates->group_seconds;
    TRY(measure(scheduler, (workload){GANTRY_F16, 1, 64, .layers = 256}, 1, 0, &groups_per_second));
    double overhead = rates->group_seconds = 1 / groups_per_second;

    /* Far more than any cache holds, in matrices large enough to hide their launch. */
    double bytes = fmin(512e6, (double)pool_room(target->pool) / 4);
    workload reading = {GANTRY_F16, 1, .width = (int64_t)2 * WIDTH};
    double layer_bytes = 2.0 * (double)(reading.width * reading.width);
    reading.layers = (int)fmax(bytes / layer_bytes, 1);
    TRY(measure(scheduler, reading, layer_bytes, overhead, &rates->bytes_per_second));
    TRY(measure_arithmetic(scheduler, GANTRY_F32, false, overhead, &rates->exact_flops));
    TRY(measure_arithmetic(scheduler, GANTRY_F16, false, overhead, &rates->half_flops));
    TRY(measure_arithmetic(scheduler, GANTRY_Q4_0, false, overhead, &rates->int8_flops));
    /* As small as a small model's layers, unless their arithmetic would drown the rest. */
    bool is_fast = rates->int8_flops * RUN_SECONDS >= FAST_FLOPS;
    workload narrow = {GANTRY_Q4_0, is_fast ? 512 : 256, is_fast ? 768 : 128, .layers = 64};
    double narrow_flops = 2.0 * (double)(narrow.rows * narrow.width * narrow.width);
    TRY(measure(scheduler, narrow, 1, narrow_flops / rates->int8_flops, &groups_per_second));
    rates->batch_group_seconds = fmax(1 / groups_per_second, overhead);
    return measure_arithmetic(scheduler, GANTRY_F16, true, overhead, &rates->attention_flops);
}

static gantry_status measure_link(gantry_runtime *runtime, const device *target,
                                  gantry_rates *rates)
{
    gantry_link_test small = {sizeof small, "host", target->name, 64, .iterations = 100};
    gantry_link_test large = {sizeof large, "host", target->name,
                              smaller(LINK_BYTES, pool_room(target->pool) / 2), .iterations = 5};
    TRY(gantry_runtime_test_link(runtime, &small));
    TRY(gantry_runtime_test_link(runtime, &large));
    if (large.first_wrong_byte >= 0) {
        return FAIL(GANTRY_ERROR_DEVICE, "copies to %s arrive with wrong bytes", target->name);
    }
    rates->link_seconds = small.seconds;
    rates->link_bytes_per_second = (double)large.bytes / large.seconds;
    return GANTRY_OK;
}

static gantry_status calibrate(gantry_runtime *runtime, const char *name,
                               gantry_scheduler **scheduler, gantry_rates *result)
{
    device *target;
    TRY(selection_find(runtime, name, &target));
    TRY(device_open(target));
    pthread_mutex_lock(&runtime->lock);
    gantry_rates rates = target->rates;
    pthread_mutex_unlock(&runtime->lock);

    TRY(scheduler_create_alone(target, scheduler));
    gantry_scheduler_options plain = {.struct_size = sizeof plain, .level = GANTRY_LEVEL_STANDARD};
    TRY(gantry_scheduler_set_options(*scheduler, &plain));
    TRY(measure_compute(*scheduler, target, &rates));
    TRY(target->pool->owner ? measure_link(runtime, target, &rates) : GANTRY_OK);

    pthread_mutex_lock(&runtime->lock);
    gantry_status status = rates_store(target, &rates);
    pthread_mutex_unlock(&runtime->lock);
    *result = status == GANTRY_OK ? rates : *result;
    return status;
}

gantry_status gantry_runtime_calibrate(gantry_runtime *runtime, const char *name,
                                       gantry_rates *rates)
{
    REQUIRE(runtime);
    REQUIRE(name);
    REQUIRE_SIZED(rates);
    TRY(runtime_enter(runtime));
    gantry_scheduler *scheduler = NULL;
    gantry_status status = calibrate(runtime, name, &scheduler, rates);
    runtime_leave(runtime);
    gantry_release(scheduler);
    return status;
}
