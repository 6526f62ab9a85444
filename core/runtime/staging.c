#include "core/runtime/staging.h"

#include "core/runtime/runtime.h"

#include <string.h>

enum { PIECE_BYTES = 256 << 10, LEAST_CHUNKS = 8 };

gantry_status staging_open(staging *stage, device *target, uint64_t half_bytes)
{
    *stage = (staging){.device = target};
    pool *host = &target->plugin->runtime->host_pool;
    TRY(buffer_allocate_pinned(host, target, half_bytes, &stage->halves[0]));
    return buffer_allocate_pinned(host, target, half_bytes, &stage->halves[1]);
}

void staging_close(staging *stage)
{
    buffer_free(&stage->halves[0]);
    buffer_free(&stage->halves[1]);
}

static gantry_status await_half(staging *stage, int half, gantry_status status)
{
    status = device_drain(stage->device, stage->copied[half], status);
    stage->copied[half].ticket = 0;
    return status;
}

gantry_status staging_drain(staging *stage, gantry_status status)
{
    return await_half(stage, stage->current, await_half(stage, !stage->current, status));
}

gantry_status staging_take(staging *stage, char **half)
{
    stage->current = !stage->current;
    *half = stage->halves[stage->current].handle;
    return await_half(stage, stage->current, GANTRY_OK);
}

gantry_status staging_queue(staging *stage, gantry_copy copy)
{
    copy.struct_size = sizeof copy;
    copy.host = stage->halves[stage->current].handle;
    copy.queue = GANTRY_QUEUE_COPY;
    return device_copy(stage->device, &copy, &stage->copied[stage->current]);
}

typedef struct host_copy {
    char *to;
    const char *from;
    size_t bytes;
} host_copy;

static void copy_piece(void *context, size_t item, int member)
{
    (void)member;
    const host_copy *job = context;
    size_t first = item * PIECE_BYTES;
    memcpy(job->to + first, job->from + first, smaller(PIECE_BYTES, job->bytes - first));
}

static void copy_on_threads(const staging *stage, host_copy job)
{
    team_run_near(stage->device->plugin->runtime->team, stage->device->numa_node,
                  round_up(job.bytes, PIECE_BYTES) / PIECE_BYTES, copy_piece, &job);
}

void staging_fill(const staging *stage, const void *from, size_t bytes)
{
    copy_on_threads(stage, (host_copy){stage->halves[stage->current].handle, from, bytes});
}

/* A download empties each half when it next takes it, so it goes round twice more. */
static gantry_status copy_chunks(staging *stage, const gantry_copy *copy)
{
    /* The first and last chunks overlap with nothing, so a short copy gets shorter ones. */
    uint64_t chunk = smaller(stage->halves[0].bytes,
                             round_up(copy->bytes / LEAST_CHUNKS + 1, (uint64_t)4 * PIECE_BYTES));
    bool upload = copy->direction == GANTRY_TO_DEVICE;
    char *host = copy->host;
    for (uint64_t first = 0; first < copy->bytes + (upload ? 0 : 2 * chunk); first += chunk) {
        char *half;
        TRY(staging_take(stage, &half));
        if (!upload && first >= 2 * chunk) {
            uint64_t earlier = first - 2 * chunk;
            copy_on_threads(
                stage, (host_copy){host + earlier, half, smaller(chunk, copy->bytes - earlier)});
        }
        if (first < copy->bytes) {
            gantry_copy part = *copy;
            part.offset += first;
            part.bytes = smaller(chunk, copy->bytes - first);
            if (upload) {
                staging_fill(stage, host + first, part.bytes);
            }
            TRY(staging_queue(stage, part));
        }
    }
    return GANTRY_OK;
}

gantry_status staging_copy(staging *stage, const gantry_copy *copy)
{
    return staging_drain(stage, copy_chunks(stage, copy));
}
