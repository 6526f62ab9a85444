/* Hands out each chunk once, takes back those of a device that fails, and merges in order. */
#include "core/fold/job.h"

#include <stdlib.h>

enum {
    /* Quick workers may run this far ahead of a slow one. */
    MOST_AHEAD = 4096,
    AHEAD_BYTES = 16 << 20
};

static void fail_locked(job *self, gantry_status status, const char *message)
{
    if (self->status == GANTRY_OK) {
        self->status = status;
        snprintf(self->message, sizeof self->message, "%s", message);
        pthread_cond_broadcast(&self->changed);
    }
}

gantry_status job_fail(job *self, gantry_status status)
{
    if (status != GANTRY_OK) {
        pthread_mutex_lock(&self->lock);
        fail_locked(self, status, gantry_error_message());
        pthread_mutex_unlock(&self->lock);
    }
    return status;
}

static chunk *issue(job *self)
{
    for (int64_t i = self->merged; self->returned && i < self->issued; i++) {
        chunk *again = &self->ring[i % self->ring_size];
        if (!again->is_taken) {
            again->is_taken = true;
            self->returned--;
            return again;
        }
    }
    if (self->issued - self->merged == self->ring_size ||
        !cutter_next(&self->cutter, &self->slice)) {
        return NULL;
    }
    chunk *next = &self->ring[self->issued++ % self->ring_size];
    *next = (chunk){self->cutter.boxes[CHUNK], self->cutter.boxes[SHEET], true, NULL};
    return next;
}

gantry_status queue_start(job *self)
{
    int64_t records =
        space_product(&self->slice, self->cutter.lengths[CHUNK], ~space_run(&self->slice));
    int64_t bytes = records * __builtin_popcount(self->fields) * (int64_t)sizeof(gantry_number);
    int64_t ahead =
        least(least(MOST_AHEAD, AHEAD_BYTES / bytes), self->elements / self->chunk_elements);
    self->ring_size = self->worker_count > 1 ? most(ahead, 2 * (int64_t)self->worker_count) : 2;
    self->ring = calloc((size_t)self->ring_size, sizeof *self->ring);
    if (!self->ring) {
        return OUT_OF_MEMORY();
    }
    for (worker *each = self->workers; each < self->workers + self->worker_count; each++) {
        each->dealt = each->is_standby ? NULL : issue(self);
    }
    return GANTRY_OK;
}

static bool has_worker(const job *self, bool counts_standby)
{
    bool found = false;
    for (const worker *each = self->workers; each < self->workers + self->worker_count; each++) {
        found |= !each->has_failed && (counts_standby || !each->is_standby);
    }
    return found;
}

static bool is_over(const job *self)
{
    return self->status != GANTRY_OK || self->merged_elements == self->elements;
}

/* Gives up the lock for the call. */
static void report_progress(job *self)
{
    int64_t done = self->merged_elements;
    pthread_mutex_unlock(&self->lock);
    bool goes_on = self->options->progress(self->options->progress_context, done, self->elements);
    pthread_mutex_lock(&self->lock);
    if (!goes_on) {
        fail_locked(self, GANTRY_ERROR_CANCELLED, "the fold was cancelled");
    }
}

chunk *queue_take(worker *self, bool may_wait)
{
    job *shared = self->job;
    bool reports = shared->options->progress && self == &shared->workers[shared->worker_count - 1];
    chunk *taken = NULL;
    pthread_mutex_lock(&shared->lock);
    for (int64_t reported = -1; !is_over(shared);) {
        if (reports && reported < 0) {
            reported = shared->merged;
            report_progress(shared);
            continue;
        }
        if (!self->has_failed && !(self->is_standby && has_worker(shared, false))) {
            taken = self->dealt ? self->dealt : issue(shared);
            self->dealt = NULL;
        }
        if (taken || !may_wait) {
            break;
        }
        pthread_cond_wait(&shared->changed, &shared->lock);
        reported = reported == shared->merged ? reported : -1;
    }
    pthread_mutex_unlock(&shared->lock);
    return taken;
}

void queue_deliver(worker *self, chunk *done, gantry_number *records)
{
    job *shared = self->job;
    pthread_mutex_lock(&shared->lock);
    done->records = records;
    self->chunks++;
    for (chunk *oldest; !shared->is_merging && !is_over(shared) &&
                        (oldest = &shared->ring[shared->merged % shared->ring_size])->records;) {
        shared->is_merging = true;
        pthread_mutex_unlock(&shared->lock);
        merge_chunk(shared, oldest);
        box_forget(shared, &oldest->place);
        pthread_mutex_lock(&shared->lock);
        free(oldest->records);
        oldest->records = NULL;
        shared->is_merging = false;
        shared->merged++;
        shared->merged_elements += box_elements(&shared->slice, &oldest->place);
        pthread_cond_broadcast(&shared->changed);
    }
    pthread_mutex_unlock(&shared->lock);
}

void queue_retire(worker *self, gantry_status status, chunk *const held[2])
{
    job *shared = self->job;
    pthread_mutex_lock(&shared->lock);
    self->has_failed = true;
    for (int i = 0; i < 2; i++) {
        if (held[i]) {
            held[i]->is_taken = false;
            shared->returned++;
        }
    }
    route_add_reason(shared, "%s was dropped: %s", self->device->name, gantry_error_message());
    if (!has_worker(shared, true)) {
        fail_locked(shared, status,
                    shared->worker_count > 1 ? shared->reason : gantry_error_message());
    }
    pthread_cond_broadcast(&shared->changed);
    pthread_mutex_unlock(&shared->lock);
}

void turn_begin(job *self)
{
    pthread_mutex_lock(&self->lock);
    for (uint64_t own = self->turns++; own != self->past_turns;) {
        pthread_cond_wait(&self->changed, &self->lock);
    }
    pthread_mutex_unlock(&self->lock);
}

void turn_end(job *self)
{
    pthread_mutex_lock(&self->lock);
    if (++self->past_turns != self->turns) {
        pthread_cond_broadcast(&self->changed);
    }
    pthread_mutex_unlock(&self->lock);
}
