/* One fold in progress. Each device has a worker, which takes chunks as it becomes free and leaves
 * their records in a ring. Whoever completes the oldest chunk merges it, so the order is fixed. */
#ifndef CORE_FOLD_JOB_H
#define CORE_FOLD_JOB_H

#include "core/fold/partial.h"
#include "core/fold/space.h"
#include "core/runtime/runtime.h"
#include "core/runtime/staging.h"

enum { HUGE_PAGE_BYTES = 2 << 20 };

struct gantry_fold {
    handle handle;
    arena memory;
    gantry_fold_info info;
    extents shape;
};

typedef struct chunk {
    box place;
    box sheet;
    bool is_taken;
    gantry_number *records; /* once it is folded: for each of the job's fields, all its records */
} chunk;

/* The shape [A, N, B] in which a device sees a chunk. */
typedef struct chunk_shape {
    int64_t extents[3];
} chunk_shape;

typedef struct worker {
    struct job *job;
    device *device;
    bool is_standby; /* it works only once all others have failed */
    bool has_failed;
    bool has_thread;
    pthread_t thread;
    chunk *dealt; /* a first chunk that waits for it, however long its device takes to start */
    int64_t chunks;
} worker;

typedef struct job {
    gantry_runtime *runtime;
    const gantry_fold_options *options;
    gantry_fold *result;
    space slice;
    int64_t elements;
    gantry_dtype dtype; /* as devices see the data */
    uint32_t fields;
    int64_t chunk_elements; /* the most */
    worker *workers;
    size_t worker_count;
    const char *spent[2];   /* the start and end of mapped memory that has been merged */
    gantry_partial *totals; /* of the current sheet, if it takes several chunks to finish one */

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t changed;
    cutter cutter;
    chunk *ring;
    int64_t ring_size;
    int64_t issued;
    int64_t merged;
    int64_t returned; /* chunks that failed workers gave back */
    int64_t merged_elements;
    bool is_merging;
    uint64_t turns; /* at the team of threads: those given out, and those that are over */
    uint64_t past_turns;
    gantry_status status;
    char message[MESSAGE_BYTES];
    char reason[MESSAGE_BYTES];
} job;

static inline int64_t box_elements(const space *slice, const box *place)
{
    return space_product(slice, place->count, UINT32_MAX);
}

/* ---- route.c ---- */

/* Chooses the workers and the size of a chunk. */
gantry_status route_choose(job *self);

/* With the lock, once workers run. */
void route_add_reason(job *self, const char *format, ...) GANTRY_PRINTF(2, 3);

/* ---- queue.c ---- */

/* Deals the first chunks. */
gantry_status queue_start(job *self);

/* NULL if the fold is over, or if there is no chunk just now and the worker would rather not wait.
 */
chunk *queue_take(worker *self, bool may_wait);

/* Takes over the records, and merges whatever is due. */
void queue_deliver(worker *self, chunk *done, gantry_number *records);

/* The device has failed, with this thread's message. Its two chunks may be NULL. */
void queue_retire(worker *self, gantry_status status, chunk *const held[2]);

/* Ends the fold with this thread's message, unless the status is GANTRY_OK. Returns it. */
gantry_status job_fail(job *self, gantry_status status);

/* Workers use the team in turns, since a second loop at once would get only one thread. */
void turn_begin(job *self);
void turn_end(job *self);

/* ---- worker.c ---- */

/* Returns when the fold is over. Takes a worker. */
void *worker_run(void *argument);

/* ---- read.c ---- */

/* Where a box lies, if it is in memory as a device would read it; otherwise NULL. */
const void *box_in_place(const space *slice, const box *place);

/* Copies or decodes a box, on all threads. */
gantry_status box_read(team *helpers, int threads, const space *slice, const box *place,
                       void *values);

/* After a chunk's merge: lets go of the pages of a mapped file that are no longer needed. */
void box_forget(job *self, const box *place);

/* ---- recipe.c ---- */

/* Whether the job can be done on a device without f64. */
bool recipe_fits_f32(const job *self);

/* Adds the outputs for a chunk x [A, N, B], computed in f64 or f32. */
void recipe_build(const job *self, gantry_graph *graph, gantry_value *x, gantry_dtype precision);

/* Reads them after a run, as records that the caller frees. */
gantry_status recipe_collect(const job *self, gantry_plan *plan, chunk_shape shape,
                             gantry_dtype precision, gantry_number **records);

/* ---- merge.c ---- */

/* Adds the oldest chunk to the totals, and writes the results that it completes. */
void merge_chunk(job *self, const chunk *done);

/* Writes one result. */
gantry_status merge_finish(const job *self, const gantry_partial *total, int64_t cell);

#endif
