/* One device's part of a fold.
 *
 * A device that works in host memory reads each chunk where it lies, if it can. Any other has two
 * pinned buffers and two on the device, which its plans know as state: one chunk is read and then
 * goes up on the copy queue while the one before it is folded. */
#include "core/fold/job.h"
#include "core/plan/plan.h"

#include <string.h>

enum { KEPT_PLANS = 6 }; /* a ragged edge or two, for each half */

typedef struct shaped_plan {
    gantry_plan *plan;
    chunk_shape shape;
    int half;
} shaped_plan;

typedef struct workshop {
    job *job;
    device *device;
    gantry_dtype precision;
    gantry_scheduler *scheduler;
    shaped_plan plans[KEPT_PLANS]; /* the latest first */
    buffer values;                 /* for a device that works in host memory */
    staging stage;                 /* for any other */
} workshop;

/* A chunk on its way through the device. */
typedef struct load {
    chunk *chunk;
    shaped_plan work;
} load;

static bool is_remote(const workshop *self)
{
    return self->device->pool->owner;
}

static chunk_shape shape_of(const space *slice, const box *place)
{
    uint32_t before = (1U << slice->run_start) - 1;
    return (chunk_shape){{space_product(slice, place->count, before),
                          space_product(slice, place->count, space_run(slice)),
                          space_product(slice, place->count, ~(before | space_run(slice)))}};
}

static gantry_status make_plan(const workshop *self, shaped_plan *wanted)
{
    const job *shared = self->job;
    const int64_t *shape = wanted->shape.extents;
    gantry_graph *graph = NULL;
    TRY(gantry_graph_create(&graph));
    gantry_value *x = NULL;
    if (is_remote(self)) {
        x = gantry_state(graph, wanted->half ? "odd" : "even", shared->dtype, 1,
                         &shared->chunk_elements);
        x = gantry_slice(graph, x, 0, 0, shape[0] * shape[1] * shape[2], 1);
        x = gantry_reshape(graph, x, 3, shape);
    } else {
        x = gantry_input(graph, "chunk", shared->dtype, 3, shape);
    }
    recipe_build(shared, graph, x, self->precision);
    gantry_status status = gantry_plan_create(self->scheduler, graph, &wanted->plan);
    gantry_release(graph);
    return status;
}

static gantry_status find_plan(workshop *self, shaped_plan *wanted)
{
    size_t index = 0;
    for (; index < KEPT_PLANS && !wanted->plan; index++) {
        const shaped_plan *kept = &self->plans[index];
        bool fits =
            kept->half == wanted->half && !memcmp(&kept->shape, &wanted->shape, sizeof kept->shape);
        wanted->plan = fits ? kept->plan : NULL;
    }
    if (!wanted->plan) {
        gantry_release(self->plans[KEPT_PLANS - 1].plan);
        self->plans[KEPT_PLANS - 1] = (shaped_plan){0};
        gantry_status status = make_plan(self, wanted);
        if (status == GANTRY_ERROR_UNSUPPORTED && !self->plans[0].plan &&
            recipe_fits_f32(self->job)) {
            self->precision = GANTRY_F32;
            status = make_plan(self, wanted);
        }
        TRY(status);
    }
    memmove(self->plans + 1, self->plans, (index - 1) * sizeof *self->plans);
    self->plans[0] = *wanted;
    return GANTRY_OK;
}

static uint64_t buffer_bytes(const job *shared)
{
    return (uint64_t)shared->chunk_elements * shared->slice.element_bytes;
}

static gantry_status open_workshop(workshop *self)
{
    TRY(scheduler_create_alone(self->device, &self->scheduler));
    TRY(device_open(self->device));
    return is_remote(self) ? staging_open(&self->stage, self->device, buffer_bytes(self->job))
                           : GANTRY_OK;
}

static void close_workshop(workshop *self)
{
    if (self->stage.device) {
        device_lock(self->device);
        staging_drain(&self->stage, GANTRY_OK);
        device_unlock(self->device);
    }
    for (size_t i = 0; i < KEPT_PLANS; i++) {
        gantry_release(self->plans[i].plan);
    }
    gantry_release(self->scheduler);
    staging_close(&self->stage);
    buffer_free(&self->values);
}

/* A fault of the source ends the fold, since no other device would fare better. */
static gantry_status read_chunk(job *shared, const box *place, void *values)
{
    turn_begin(shared);
    gantry_status status =
        box_read(shared->runtime->team, shared->runtime->threads, &shared->slice, place, values);
    turn_end(shared);
    return job_fail(shared, status);
}

static gantry_status bind_chunk(workshop *self, load *next)
{
    job *shared = self->job;
    gantry_tensor_info info = {.struct_size = sizeof info,
                               .dtype = shared->dtype,
                               .rank = 3,
                               .shape = next->work.shape.extents,
                               .data = (void *)box_in_place(&shared->slice, &next->chunk->place),
                               .flags = GANTRY_TENSOR_READ_ONLY};
    if (!info.data) {
        TRY(self->values.pool
                ? GANTRY_OK
                : buffer_allocate(self->device->pool, buffer_bytes(shared), &self->values));
        info.data = self->values.handle;
        TRY(read_chunk(shared, &next->chunk->place, info.data));
    }
    gantry_tensor *tensor = NULL;
    TRY(find_plan(self, &next->work));
    TRY(gantry_tensor_create(&info, &tensor));
    gantry_status status = gantry_plan_bind(next->work.plan, "chunk", tensor);
    gantry_release(tensor);
    return status;
}

static gantry_status upload_chunk(workshop *self, load *next)
{
    const space *slice = &self->job->slice;
    const box *place = &next->chunk->place;
    char *values = NULL;
    device_lock(self->device);
    gantry_status status = staging_take(&self->stage, &values);
    device_unlock(self->device);
    TRY(status);
    uint64_t bytes = (uint64_t)box_elements(slice, place) * slice->element_bytes;
    const void *stored = box_in_place(slice, place);
    if (stored) {
        turn_begin(self->job);
        staging_fill(&self->stage, stored, bytes);
        turn_end(self->job);
    } else {
        TRY(read_chunk(self->job, place, values));
    }
    next->work.half = self->stage.current;
    TRY(find_plan(self, &next->work));
    const resident *state = next->work.plan->body.states.items[0];
    if (state->pool != self->device->pool) {
        return FAIL(GANTRY_ERROR_MEMORY, "a chunk does not fit in its memory");
    }
    gantry_copy copy = {.direction = GANTRY_TO_DEVICE,
                        .buffer = state->block->buffer.handle,
                        .offset = state->offset,
                        .bytes = bytes};
    device_lock(self->device);
    status = staging_queue(&self->stage, copy);
    device_unlock(self->device);
    return status;
}

static gantry_status start_load(workshop *self, load *next)
{
    job *shared = self->job;
    TRY(self->scheduler ? GANTRY_OK : open_workshop(self));
    next->work.shape = shape_of(&shared->slice, &next->chunk->place);
    TRY(is_remote(self) ? upload_chunk(self, next) : bind_chunk(self, next));
    uint64_t bytes =
        (uint64_t)box_elements(&shared->slice, &next->chunk->place) * shared->slice.element_bytes;
    __atomic_fetch_add(&shared->result->info.bytes_read, bytes, __ATOMIC_RELAXED);
    return GANTRY_OK;
}

static gantry_status run_load(workshop *self, const load *current)
{
    if (is_remote(self)) {
        device_lock(self->device);
        gantry_status status = device_wait(self->device, self->stage.copied[current->work.half]);
        self->stage.copied[current->work.half].ticket = 0;
        device_unlock(self->device);
        return status == GANTRY_OK ? gantry_plan_run(current->work.plan) : status;
    }
    if (!device_is_fallback(self->device)) {
        return gantry_plan_run(current->work.plan);
    }
    turn_begin(self->job);
    gantry_status status = gantry_plan_run(current->work.plan);
    turn_end(self->job);
    return status;
}

static gantry_status finish_load(worker *owner, workshop *self, const load *current)
{
    gantry_number *records = NULL;
    TRY(run_load(self, current));
    TRY(recipe_collect(self->job, current->work.plan, current->work.shape, self->precision,
                       &records));
    queue_deliver(owner, current->chunk, records);
    return GANTRY_OK;
}

void *worker_run(void *argument)
{
    worker *owner = argument;
    workshop self = {.job = owner->job, .device = owner->device, .precision = GANTRY_F64};
    load current = {0};
    for (load next;
         (next = (load){.chunk = queue_take(owner, !current.chunk)}).chunk || current.chunk;
         current = next) {
        if (next.chunk && current.chunk) {
            __atomic_store_n(&self.job->result->info.pipelined, true, __ATOMIC_RELAXED);
        }
        gantry_status status = next.chunk ? start_load(&self, &next) : GANTRY_OK;
        if (!is_remote(&self)) {
            current = next;
            next.chunk = NULL;
        }
        status =
            status == GANTRY_OK && current.chunk ? finish_load(owner, &self, &current) : status;
        if (status != GANTRY_OK) {
            queue_retire(owner, status, (chunk *[]){current.chunk, next.chunk});
            break;
        }
    }
    close_workshop(&self);
    /* The caller's thread goes on reporting progress. */
    queue_take(owner, true);
    return NULL;
}
