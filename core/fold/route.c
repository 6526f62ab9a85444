/* Chooses the devices of a fold, and the size of its chunks. */
#include "core/fold/job.h"
#include "core/graph/dtype.h"
#include "core/plan/scheduler.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

/* To start a driver and compile, and the bus that a device is assumed to have before that. */
#define START_SECONDS 1.5
#define LINK_BYTES_PER_SECOND 25e9

enum {
    CHUNK_BYTES = 32 << 20,
    ALL_CHUNK_BYTES = 64 << 20, /* of all workers; each may hold two chunks */
    MOST_ELEMENTS = 1 << 24,    /* so that f32 holds counts and positions */
    MOST_WORDS = 1 << 21,       /* so that f64 holds a sum of 32-bit integers */
    SMALL_CHUNK = 1 << 16,
    CHUNKS_A_DEVICE = 4,
    WORKING_BYTES = 48 /* for each element of a chunk, in a decomposed summary */
};

void route_add_reason(job *self, const char *format, ...)
{
    size_t used = strlen(self->reason);
    if (used + sizeof "; " < sizeof self->reason) {
        used += (size_t)sprintf(self->reason + used, "%s", used ? "; " : "");
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(self->reason + used, sizeof self->reason - used, format, arguments);
        va_end(arguments);
    }
}

/* The f64 operations that the CPU spends on a value. */
static double operations(uint32_t fields)
{
    return 3 + (fields & (STATISTIC(DEVIATIONS) | STATISTIC(MIN) | STATISTIC(MAX)) ? 5 : 0) +
           (fields & (STATISTIC(ARGMIN) | STATISTIC(ARGMAX)) ? 9 : 0) +
           (fields & STATISTIC(NAN_COUNT) ? 7 : 0) + (fields & STATISTIC(PRODUCT) ? 14 : 0) +
           (fields & (STATISTIC(MAGNITUDES) | STATISTIC(SQUARES) | STATISTIC(INF_COUNT)) ? 6 : 0);
}

/* To feed another device the CPU reads and writes each byte, where folding only reads it. So help
 * pays only where arithmetic is the limit, and then on the half of the chunks that it takes. */
static bool would_gain(const job *self, const gantry_scheduler *scheduler, const device *cpu)
{
    bool is_measured;
    gantry_rates rates = scheduler_rates(scheduler, cpu, &is_measured);
    double bytes = (double)self->elements * (double)self->slice.element_bytes;
    /* A lane of f64 takes two of f32, and the rate counts an FMA twice. */
    double folding = (double)self->elements * operations(self->fields) / (rates.flops / 4);
    double feeding = bytes / fmin(rates.bytes_per_second / 2, LINK_BYTES_PER_SECOND);
    return (folding - feeding) / 2 > START_SECONDS;
}

static bool is_asked_for(const selection *order, const device *candidate)
{
    bool found = !order->exclusive;
    for (size_t i = 0; i < order->terms.count; i++) {
        const term *pattern = order->terms.items[i];
        found |=
            !pattern->excludes && term_matches(pattern, candidate->plugin->name, candidate->index);
    }
    return found;
}

static gantry_status choose_workers(job *self, gantry_scheduler *scheduler)
{
    void *cpu = scheduler_fallback(scheduler);
    list devices = {.items = &cpu, .count = 1};
    if (scheduler_has_priority(scheduler) || !cpu || would_gain(self, scheduler, cpu)) {
        TRY(scheduler_find_devices(scheduler));
        devices = scheduler->devices;
    } else if (self->elements > SMALL_CHUNK && topology_has_gpu()) {
        route_add_reason(self, "by estimate, the CPU is done sooner alone than with a GPU");
    }
    self->workers = ARENA_NEW(&self->result->memory, worker, devices.count);
    if (!self->workers) {
        return OUT_OF_MEMORY();
    }
    const selection *order =
        scheduler->selection.exclusive ? &scheduler->selection : &self->runtime->backends;
    for (size_t i = 0; i < devices.count; i++) {
        device *next = devices.items[i];
        self->workers[self->worker_count++] =
            (worker){.job = self, .device = next, .is_standby = !is_asked_for(order, next)};
    }
    return GANTRY_OK;
}

static void choose_chunk(job *self)
{
    int64_t size = (int64_t)self->slice.element_bytes;
    int64_t active = 0;
    int64_t elements = size == 4 && self->dtype != GANTRY_F32 ? MOST_WORDS : MOST_ELEMENTS;
    for (const worker *each = self->workers; each < self->workers + self->worker_count; each++) {
        const pool *memory = each->device->pool;
        active += !each->is_standby;
        if (!device_is_fallback(each->device)) {
            /* Several plans hold working memory at once. */
            uint64_t room = smaller(pool_room(memory) / 8, memory->largest_allocation);
            elements = least(elements, most((int64_t)(room / WORKING_BYTES), SMALL_CHUNK));
        }
    }
    if (self->options->chunk_bytes) {
        elements =
            (int64_t)smaller((uint64_t)elements, self->options->chunk_bytes / (uint64_t)size);
    } else {
        elements = least(elements, least(CHUNK_BYTES, ALL_CHUNK_BYTES / most(active, 1)) / size);
        int64_t share = most(self->elements / (CHUNKS_A_DEVICE * most(active, 1)), SMALL_CHUNK);
        /* A power of two, so that other arrays find the same kernels in the cache. */
        elements = active > 1 ? least(elements, share) : elements;
        elements = INT64_C(1) << (63 - __builtin_clzll((uint64_t)elements));
    }
    self->chunk_elements = most(elements, 1);
}

gantry_status route_choose(job *self)
{
    const char *requested = self->options->devices;
    requested = requested ? requested : settings_value(&self->runtime->settings, NULL, "BACKENDS");
    self->result->info.requested =
        arena_format(&self->result->memory, "%s", requested && *requested ? requested : "auto");
    gantry_scheduler *scheduler = NULL;
    TRY(self->result->info.requested ? GANTRY_OK : OUT_OF_MEMORY());
    TRY(gantry_scheduler_create(self->runtime, self->options->devices, &scheduler));
    gantry_status status = choose_workers(self, scheduler);
    gantry_release(scheduler);
    choose_chunk(self);
    return status;
}
