/* Fills residents: packs, decodes or copies constants and zeroes state, on all threads. */
#include "core/graph/packing.h"
#include "core/graph/tensor.h"
#include "core/plan/resident.h"
#include "core/runtime/staging.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    /* At most this much of a mapped file is in memory beside its packed copy. */
    CHUNK_BYTES = STAGING_BYTES,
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
    if (job.format && (target->tensor->info.flags & GANTRY_TENSOR_PACKED)) {
        /* It is copied as it is, or decoded a row at a time. */
        int64_t columns = target->shape.shape[1];
        if (!target->packed) {
            job.piece_bytes = (size_t)columns * sizeof(float);
            job.source_piece_bytes = packed_bytes(job.format, 1, columns) / GANTRY_TILE_ROWS;
        }
        job.format = target->packed ? NULL : job.format;
    } else if (job.format) {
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
    } else if (target->tensor->info.flags & GANTRY_TENSOR_PACKED) {
        decode_packed_row(&job->format->layout, target->tensor->lowest, target->shape.shape[1],
                          (int64_t)piece, to);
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

static size_t chunk_bytes(const resident *target)
{
    size_t piece = larger(plan_filling(target).piece_bytes, 1);
    /* Pinning a buffer takes longer than sending several of zeros. */
    size_t most = target->tensor
                      ? CHUNK_BYTES
                      : smaller(larger(target->bytes / 16, CHUNK_BYTES / 16), CHUNK_BYTES);
    return smaller(larger(most / piece, 1) * piece, target->bytes);
}

static gantry_status prepare(const resident *target)
{
    const preparation *job = &target->prepared;
    const gantry_tensor *tensor = target->tensor;
    char *copy = tensor->is_aligned ? NULL : malloc(tensor->bytes);
    if (!tensor->is_aligned && !copy) {
        return OUT_OF_MEMORY();
    }
    const char *source = copy ? memcpy(copy, tensor->lowest, tensor->bytes) : tensor->lowest;
    device_lock(job->device);
    job->device->plugin->table.prepare(job->device->context, &job->weights,
                                       source + job->weights.offset,
                                       (char *)target->block->buffer.handle + target->offset);
    device_unlock(job->device);
    drop_source(tensor, 0, tensor->bytes);
    free(copy);
    return GANTRY_OK;
}

/* `stage` is NULL for the host. */
static gantry_status fill(staging *stage, const resident *target)
{
    if (target->prepared.device) {
        return prepare(target);
    }
    filling job = plan_filling(target);
    const buffer *home = &target->block->buffer;
    for (uint64_t done = 0; done < target->bytes;) {
        gantry_copy copy = {.direction = GANTRY_TO_DEVICE,
                            .buffer = home->handle,
                            .offset = target->offset + done,
                            .bytes = smaller(chunk_bytes(target), target->bytes - done)};
        size_t pieces = round_up(copy.bytes, job.piece_bytes) / job.piece_bytes;
        if (stage) {
            TRY(staging_take(stage, &job.chunk));
        } else {
            job.chunk = (char *)home->handle + copy.offset;
        }
        team_run(target->pool->runtime->team, pieces, fill_piece, &job);
        TRY(stage ? staging_queue(stage, copy) : GANTRY_OK);
        drop_source(target->tensor, job.first_piece * job.source_piece_bytes,
                    pieces * job.source_piece_bytes);
        job.first_piece += pieces;
        done += copy.bytes;
    }
    return GANTRY_OK;
}

static gantry_status fill_all(staging *stage, const pool *memory, const list *residents)
{
    for (size_t i = 0; i < residents->count; i++) {
        const resident *target = residents->items[i];
        /* New host memory is zero already, unless it is pinned, and costs nothing until written. */
        bool is_zero = target->state && !stage && !target->is_spoiled && !target->block->pinner;
        TRY(target->pool != memory || target->is_loaded || is_zero ? GANTRY_OK
                                                                   : fill(stage, target));
    }
    return GANTRY_OK;
}

static gantry_status load_pool(pool *memory, const list *residents)
{
    size_t largest_chunk = 0;
    for (size_t i = 0; i < residents->count; i++) {
        const resident *target = residents->items[i];
        block *home = target->block;
        if (target->pool == memory && !target->is_loaded) {
            largest_chunk = larger(largest_chunk, chunk_bytes(target));
            TRY(home->buffer.pool
                    ? GANTRY_OK
                    : buffer_allocate_pinned(memory, home->pinner, home->bytes, &home->buffer));
        }
    }
    if (!memory->owner) {
        return fill_all(NULL, memory, residents);
    }
    staging stage;
    gantry_status status = staging_open(&stage, memory->owner, largest_chunk);
    if (status == GANTRY_OK) {
        device_lock(memory->owner);
        status = staging_drain(&stage, fill_all(&stage, memory, residents));
        device_unlock(memory->owner);
    }
    staging_close(&stage);
    return status;
}

gantry_status residents_load(const list *residents)
{
    for (size_t i = 0; i < residents->count; i++) {
        const resident *first = residents->items[i];
        if (first->is_loaded) {
            continue;
        }
        TRY(load_pool(first->pool, residents));
        for (size_t j = i; j < residents->count; j++) {
            resident *target = residents->items[j];
            if (target->pool == first->pool && !target->is_loaded) {
                target->is_loaded = true;
                target->is_spoiled = false;
            }
        }
    }
    return GANTRY_OK;
}
