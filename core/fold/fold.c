/* A fold from the caller's side: its results, its preview, its threads and its route. */
#include "core/fold/job.h"
#include "core/graph/dtype.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { RECORD_BYTES = 8 << 20 }; /* of one chunk from each worker */

static void destroy_fold(void *object)
{
    gantry_fold *fold = object;
    for (int kind = 0; kind < KINDS; kind++) {
        free((void *)fold->info.values[kind]);
    }
    free((void *)fold->info.partials);
    arena_free(&fold->memory);
}

static gantry_status allocate_cells(int64_t cells, size_t size, const void **memory)
{
    char *start = calloc((size_t)cells + 1, size);
    size_t bytes = (size_t)cells * size;
    size_t skipped = -(uintptr_t)start % HUGE_PAGE_BYTES;
    if (start && bytes > skipped + HUGE_PAGE_BYTES) {
        madvise(start + skipped, bytes - skipped, MADV_HUGEPAGE); /* far fewer page faults */
    }
    *memory = start;
    return *memory ? GANTRY_OK
                   : FAIL(GANTRY_ERROR_MEMORY, "out of host memory for %" PRId64 " results", cells);
}

static gantry_status allocate_results(const job *self)
{
    const space *slice = &self->slice;
    gantry_fold_info *info = &self->result->info;
    *info = (gantry_fold_info){.struct_size = sizeof *info,
                               .shape = self->result->shape,
                               .cells = space_product(slice, slice->shape, ~slice->folded)};
    for (int axis = 0; axis < slice->rank; axis++) {
        if (!(slice->folded >> axis & 1)) {
            self->result->shape[info->rank++] = slice->shape[axis];
        }
    }
    const void *partials = NULL;
    if (self->options->partials) {
        TRY(allocate_cells(info->cells, sizeof(gantry_partial), &partials));
        info->partials = partials;
    }
    for (gantry_fold_kind kind = 0; (int)kind < KINDS && !partials; kind++) {
        if (self->options->kinds >> kind & 1) {
            size_t size = dtype_bytes(gantry_fold_dtype(kind, self->dtype));
            TRY(allocate_cells(info->cells, size, &info->values[kind]));
        }
    }
    return GANTRY_OK;
}

/* While the axes are in their logical order. Reads the least box that starts with the values. */
static gantry_status read_preview(const job *self)
{
    const space *slice = &self->slice;
    gantry_fold *result = self->result;
    int64_t count = least(self->options->preview, self->elements);
    if (count <= 0) {
        return GANTRY_OK;
    }
    box first = {0};
    for (int64_t axis = slice->rank - 1, rest = count; axis >= 0; axis--) {
        first.count[axis] = least(rest, slice->shape[axis]);
        rest = (rest - 1) / slice->shape[axis] + 1;
    }
    gantry_number *preview = ARENA_NEW(&result->memory, gantry_number, (size_t)count);
    void *values = malloc((size_t)box_elements(slice, &first) * slice->element_bytes);
    gantry_status status = preview && values ? GANTRY_OK : OUT_OF_MEMORY();
    if (status == GANTRY_OK) {
        status = box_read(self->runtime->team, self->runtime->threads, slice, &first, values);
    }
    if (status == GANTRY_OK) {
        widen(preview, gantry_fold_dtype(GANTRY_FOLD_MIN, self->dtype), values, self->dtype, count);
        result->info.preview = preview;
        result->info.preview_count = count;
    }
    free(values);
    return status;
}

static gantry_status fold_nothing(const job *self)
{
    gantry_partial nothing = {.kinds = self->options->kinds,
                              .dtype = gantry_fold_dtype(GANTRY_FOLD_MIN, self->dtype)};
    for (int64_t cell = 0; cell < self->result->info.cells; cell++) {
        TRY(merge_finish(self, &nothing, cell));
    }
    return GANTRY_OK;
}

static gantry_status cut_up(job *self)
{
    space *slice = &self->slice;
    space_arrange(slice, self->fields & (STATISTIC(ARGMIN) | STATISTIC(ARGMAX)));
    size_t record_bytes = (size_t)__builtin_popcount(self->fields) * sizeof(gantry_number);
    cutter_start(&self->cutter, slice, self->chunk_elements,
                 (int64_t)(RECORD_BYTES / self->worker_count / record_bytes));
    const int64_t *lengths = self->cutter.lengths[CHUNK];
    self->chunk_elements = space_product(slice, lengths, UINT32_MAX);
    if (space_product(slice, lengths, slice->folded) <
        space_product(slice, slice->shape, slice->folded)) {
        int64_t cells = space_product(slice, self->cutter.lengths[SHEET], ~slice->folded);
        self->totals = malloc((size_t)cells * sizeof *self->totals);
        TRY(self->totals ? GANTRY_OK : OUT_OF_MEMORY());
    }
    return queue_start(self);
}

/* The last worker runs on the caller's thread. */
static gantry_status run_workers(job *self)
{
    worker *last = &self->workers[self->worker_count - 1];
    for (worker *each = self->workers; each < last; each++) {
        each->has_thread = thread_start(&each->thread, "gantry-fold", worker_run, each);
        if (!each->has_thread) {
            queue_retire(each, FAIL(GANTRY_ERROR_MEMORY, "the system has no memory for a thread"),
                         (chunk *[]){each->dealt, NULL});
        }
    }
    worker_run(last);
    for (worker *each = self->workers; each < last; each++) {
        if (each->has_thread) {
            pthread_join(each->thread, NULL);
        }
    }
    return self->status == GANTRY_OK ? GANTRY_OK : FAIL(self->status, "%s", self->message);
}

static gantry_status describe_route(const job *self)
{
    arena *memory = &self->result->memory;
    gantry_fold_info *info = &self->result->info;
    list shares = {0};
    for (const worker *each = self->workers; each < self->workers + self->worker_count; each++) {
        if (each->chunks) {
            gantry_fold_share share = {sizeof share, arena_format(memory, "%s", each->device->name),
                                       each->chunks};
            TRY(list_append(&shares, memory,
                            share.device ? arena_copy(memory, &share, sizeof share) : NULL));
        }
    }
    info->share_count = shares.count;
    info->shares = (const gantry_fold_share *const *)shares.items;
    info->chunks = self->merged;
    info->fallback_reason = *self->reason ? arena_format(memory, "%s", self->reason) : NULL;
    return info->fallback_reason || !*self->reason ? GANTRY_OK : OUT_OF_MEMORY();
}

static gantry_status run_job(job *self, const gantry_source *source)
{
    uint32_t kinds = self->options->kinds;
    if (!kinds || kinds >> KINDS) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "the set of kinds is empty or has an unknown one");
    }
    TRY(space_create(source, self->options, &self->slice));
    self->elements = space_product(&self->slice, self->slice.shape, UINT32_MAX);
    self->dtype = source->dtype == GANTRY_BOOL ? GANTRY_U8 : source->dtype;
    self->fields = fields_of_kinds(kinds, self->dtype);
    /* Even a count reads the data, so that a damaged source never passes. */
    self->fields = self->fields ? self->fields : STATISTIC(SUM);
    TRY(allocate_results(self));
    TRY(route_choose(self));
    TRY(read_preview(self));
    if (self->elements) {
        TRY(cut_up(self));
        TRY(run_workers(self));
    } else {
        TRY(fold_nothing(self));
    }
    return describe_route(self);
}

gantry_status gantry_fold_run(gantry_runtime *runtime, const gantry_source *source,
                              const gantry_fold_options *options, gantry_fold **fold)
{
    REQUIRE(runtime);
    REQUIRE_SIZED(source);
    REQUIRE_SIZED(options);
    REQUIRE(fold);
    TRY(runtime_enter(runtime));
    job self = {.runtime = runtime,
                .options = options,
                .result = handle_create(sizeof(gantry_fold), destroy_fold),
                .lock = PTHREAD_MUTEX_INITIALIZER,
                .changed = PTHREAD_COND_INITIALIZER};
    gantry_status status = self.result ? GANTRY_OK : OUT_OF_MEMORY();
    status = status == GANTRY_OK ? run_job(&self, source) : status;
    for (int64_t i = self.merged; i < self.issued; i++) {
        free(self.ring[i % self.ring_size].records);
    }
    free(self.ring);
    free(self.totals);
    runtime_leave(runtime);
    if (status == GANTRY_OK) {
        *fold = self.result;
    } else {
        gantry_release(self.result);
    }
    return status;
}

const gantry_fold_info *gantry_fold_describe(const gantry_fold *fold)
{
    return fold ? &fold->info : NULL;
}
