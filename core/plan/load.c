/* Fills residents: packs, decodes or copies constants and zeroes state, on all threads. */
#include "core/graph/packing.h"
#include "core/graph/tensor.h"
#include "core/plan/resident.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    /* At most this much of a mapped file is in memory beside its packed copy. */
    CHUNK_BYTES = 16 << 20,
    PIECE_BYTES = 64 << 10
};

/* A resident is made in pieces that are independent: tiles, or runs of values or of bytes. */
typedef struct filling {
    const resident *target;
    const block_format *format;
    size_t piece_bytes;
    size_t source_piece_bytes;
    size_t first_piece;
    char *chunk;
} filling;

static filling plan_filling(const resident *target)
{
    filling job = {target, NULL, PIECE_BYTES, PIECE_BYTES, 0, NULL};
    job.format = target->tensor ? block_format_of(target->tensor->info.dtype) : NULL;
    if (job.format) {
        int64_t columns = target->shape.shape[target->shape.rank - 1];
        size_t values =
            target->packed ? GANTRY_TILE_ROWS * (size_t)columns : PIECE_BYTES / sizeof(float);
        job.source_piece_bytes =
            values / job.format->info.block_values * job.format->info.block_bytes;
        job.piece_bytes =
            target->packed ? gantry_layout_tile(&job.format->layout, columns).bytes : PIECE_BYTES;
    }
    return job;
}

static void fill_piece(void *context, size_t item, int member)
{
    (void)member;
    const filling *job = context;
    const resident *target = job->target;
    size_t piece = job->first_piece + item;
    size_t bytes = smaller(job->piece_bytes, target->bytes - piece * job->piece_bytes);
    void *to = job->chunk + item * job->piece_bytes;
    if (!target->tensor) {
        memset(to, 0, bytes);
        return;
    }
    const void *from = target->tensor->lowest + piece * job->source_piece_bytes;
    if (!job->format) {
        memcpy(to, from, bytes);
    } else if (target->packed) {
        size_t rows = (size_t)target->shape.shape[0] - piece * GANTRY_TILE_ROWS;
        pack_tile(job->format, from, smaller(rows, GANTRY_TILE_ROWS), target->shape.shape[1], to);
    } else {
        decode_blocks(job->format, from, bytes / sizeof(float), to);
    }
}

/* Pages of an unmodified file come back if they are read again, so neighbours may go too. */
static void drop_source(const gantry_tensor *tensor, size_t first, size_t bytes)
{
    if (tensor && (tensor->info.flags & GANTRY_TENSOR_MAPPED_FILE)) {
        char *start = tensor->lowest + first;
        size_t lead = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
        madvise(start - lead, lead + smaller(bytes, tensor->bytes - first), MADV_DONTNEED);
    }
}

/* Two host buffers, so that one fills while the other is copied to a device. */
typedef struct staging {
    device *target;
    buffer halves[2];
    gantry_event copied[2];
    int next;
} staging;

static gantry_status await_half(staging *stage, int half, gantry_status status)
{
    if (stage->copied[half].ticket) {
        device_lock(stage->target);
        status = device_drain(stage->target, stage->copied[half], status);
        device_unlock(stage->target);
        stage->copied[half].ticket = 0;
    }
    return status;
}

static gantry_status close_staging(staging *stage, gantry_status status)
{
    for (int half = 0; half < 2; half++) {
        status = await_half(stage, half, status);
        buffer_free(&stage->halves[half]);
    }
    return status;
}

static gantry_status take_half(gantry_runtime *runtime, staging *stage, device *target,
                               size_t bytes, char **chunk)
{
    if (stage->target != target) {
        TRY(close_staging(stage, GANTRY_OK));
        stage->target = target;
    }
    stage->next = !stage->next;
    TRY(await_half(stage, stage->next, GANTRY_OK));
    buffer *half = &stage->halves[stage->next];
    if (half->bytes < bytes) {
        buffer_free(half);
        /* Pinning is slow, so sizes go up in few steps. */
        size_t size = larger(bytes, bytes > PIECE_BYTES ? CHUNK_BYTES : PIECE_BYTES);
        TRY(buffer_allocate_pinned(&runtime->host_pool, target, size, half));
    }
    *chunk = half->handle;
    return GANTRY_OK;
}

static gantry_status send_half(staging *stage, const resident *target, uint64_t offset,
                               size_t bytes)
{
    gantry_copy copy = {.struct_size = sizeof copy,
                        .direction = GANTRY_TO_DEVICE,
                        .buffer = target->block->buffer.handle,
                        .offset = target->offset + offset,
                        .host = stage->halves[stage->next].handle,
                        .bytes = bytes,
                        .queue = GANTRY_QUEUE_COPY};
    device_lock(stage->target);
    gantry_status status = device_copy(stage->target, &copy, &stage->copied[stage->next]);
    device_unlock(stage->target);
    return status;
}

static gantry_status fill(gantry_runtime *runtime, staging *stage, const resident *target)
{
    filling job = plan_filling(target);
    device *owner = target->pool->owner;
    for (uint64_t done = 0; done < target->bytes;) {
        size_t most = larger(CHUNK_BYTES / job.piece_bytes, 1) * job.piece_bytes;
        size_t bytes = smaller(most, target->bytes - done);
        size_t pieces = round_up(bytes, job.piece_bytes) / job.piece_bytes;
        if (owner) {
            TRY(take_half(runtime, stage, owner, bytes, &job.chunk));
        } else {
            job.chunk = (char *)target->block->buffer.handle + target->offset + done;
        }
        team_run(runtime->team, pieces, fill_piece, &job);
        TRY(owner ? send_half(stage, target, done, bytes) : GANTRY_OK);
        drop_source(target->tensor, job.first_piece * job.source_piece_bytes,
                    pieces * job.source_piece_bytes);
        job.first_piece += pieces;
        done += bytes;
    }
    return GANTRY_OK;
}

static gantry_status load(gantry_runtime *runtime, staging *stage, const resident *target)
{
    block *home = target->block;
    if (!home->buffer.pool) {
        TRY(buffer_allocate(target->pool, home->bytes, &home->buffer));
    }
    /* New host memory is zero already, and costs nothing until it is written. */
    bool is_zero = target->state && !target->pool->owner && !target->is_spoiled;
    return is_zero ? GANTRY_OK : fill(runtime, stage, target);
}

gantry_status residents_load(gantry_runtime *runtime, const list *residents)
{
    staging stage = {0};
    gantry_status status = GANTRY_OK;
    for (size_t i = 0; i < residents->count && status == GANTRY_OK; i++) {
        const resident *target = residents->items[i];
        status = target->is_loaded ? GANTRY_OK : load(runtime, &stage, target);
    }
    TRY(close_staging(&stage, status));
    for (size_t i = 0; i < residents->count; i++) {
        resident *target = residents->items[i];
        target->is_spoiled = target->is_spoiled && target->is_loaded;
        target->is_loaded = true;
    }
    return GANTRY_OK;
}
