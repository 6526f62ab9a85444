/* Gets a box of the slice out of its source. */
#include "core/fold/job.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    PIECE_BYTES = 256 << 10,
    SPENT_BYTES = 128 << 20,
    TILE_PIECE_BYTES = 32 << 20, /* a larger tile is read in pieces, one after the other */
    SPARE_BYTES = 64 << 20       /* for the pieces that cannot be decoded straight into the box */
};

/* The pieces of a box, which the threads take one by one. */
typedef struct reading {
    const space *slice;
    const box *place;
    view layout;
    char *values;
    extents lengths;
    pthread_mutex_t lock; /* for the rest */
    box piece;
    gantry_status status;
    char message[MESSAGE_BYTES];
} reading;

static view view_of(const space *slice, const extents count, const int64_t *strides)
{
    view made = {.rank = slice->rank};
    memcpy(made.shape, count, sizeof made.shape);
    if (strides) {
        memcpy(made.strides, strides, sizeof made.strides);
    } else {
        view_make_dense(NULL, &made);
    }
    return made;
}

static bool is_dense(const view *subject)
{
    view dense = *subject;
    view_make_dense(NULL, &dense);
    return same_view(&dense, subject);
}

static const char *address_of(const space *slice, const box *place)
{
    int64_t offset = 0;
    for (int axis = 0; axis < slice->rank; axis++) {
        offset += place->start[axis] * slice->strides[axis];
    }
    return slice->origin + offset * (int64_t)slice->element_bytes;
}

const void *box_in_place(const space *slice, const box *place)
{
    view stored = view_of(slice, place->count, slice->strides);
    bool is_usable = slice->origin && !(slice->source->flags & GANTRY_SOURCE_BIG_ENDIAN) &&
                     (uintptr_t)slice->origin % slice->element_bytes == 0 && is_dense(&stored);
    return is_usable ? address_of(slice, place) : NULL;
}

/* A callback knows no steps, so it gives all that the piece spans. */
static gantry_status decode_piece(const space *slice, const box *piece, char *to,
                                  const view *layout)
{
    const gantry_source *source = slice->source;
    box span = {0};
    for (int axis = 0; axis < slice->rank; axis++) {
        int64_t reach = (piece->count[axis] - 1) * slice->step[axis];
        span.start[axis] =
            slice->first[axis] + piece->start[axis] * slice->step[axis] + least(reach, 0);
        span.count[axis] = llabs(reach) + 1;
    }
    view picked = view_of(slice, span.count, NULL);
    for (int axis = 0; axis < slice->rank; axis++) {
        picked.offset += slice->step[axis] < 0 ? (span.count[axis] - 1) * picked.strides[axis] : 0;
        picked.strides[axis] *= slice->step[axis];
        picked.shape[axis] = piece->count[axis];
    }
    if (box_elements(slice, &span) == box_elements(slice, piece) && same_view(&picked, layout)) {
        return source->read(source->context, span.start, span.count, to);
    }
    void *spare = malloc((size_t)box_elements(slice, &span) * slice->element_bytes);
    gantry_status status = spare ? source->read(source->context, span.start, span.count, spare)
                                 : (gantry_status)OUT_OF_MEMORY();
    if (status == GANTRY_OK) {
        view_copy(to, layout, spare, &picked, slice->element_bytes);
    }
    free(spare);
    return status;
}

static gantry_status read_piece(const reading *task, const box *piece)
{
    const space *slice = task->slice;
    view layout = view_of(slice, piece->count, task->layout.strides);
    char *to = task->values;
    for (int axis = 0; axis < slice->rank; axis++) {
        to += (piece->start[axis] - task->place->start[axis]) * layout.strides[axis] *
              (int64_t)slice->element_bytes;
    }
    if (!slice->origin) {
        return decode_piece(slice, piece, to, &layout);
    }
    view stored = view_of(slice, piece->count, slice->strides);
    view_copy(to, &layout, address_of(slice, piece), &stored, slice->element_bytes);
    return GANTRY_OK;
}

static void read_pieces(void *context, size_t item, int member)
{
    (void)item, (void)member;
    reading *task = context;
    bool within_tile = !task->slice->origin && task->slice->source->tile;
    for (gantry_status status = GANTRY_OK;;) {
        pthread_mutex_lock(&task->lock);
        if (status != GANTRY_OK && task->status == GANTRY_OK) {
            task->status = status;
            snprintf(task->message, sizeof task->message, "%s", gantry_error_message());
        }
        bool has_more =
            task->status == GANTRY_OK &&
            space_next_box(task->slice, task->place, task->lengths, within_tile, &task->piece);
        box piece = task->piece;
        pthread_mutex_unlock(&task->lock);
        if (!has_more) {
            return;
        }
        status = read_piece(task, &piece);
    }
}

#define SWAP_EACH(bits)                                                                            \
    for (size_t i = 0; i < bytes / sizeof(uint##bits##_t); i++) {                                  \
        ((uint##bits##_t *)values)[i] = __builtin_bswap##bits(((uint##bits##_t *)values)[i]);      \
    }

static size_t bytes_of(const reading *task)
{
    return (size_t)box_elements(task->slice, task->place) * task->slice->element_bytes;
}

static void swap_bytes(void *context, size_t item, int member)
{
    (void)member;
    const reading *task = context;
    void *values = task->values + item * PIECE_BYTES;
    size_t bytes = smaller(PIECE_BYTES, bytes_of(task) - item * PIECE_BYTES);
    if (task->slice->element_bytes == 2) {
        SWAP_EACH(16)
    } else if (task->slice->element_bytes == 4) {
        SWAP_EACH(32)
    } else if (task->slice->element_bytes == 8) {
        SWAP_EACH(64)
    }
}

gantry_status box_read(team *helpers, int threads, const space *slice, const box *place,
                       void *values)
{
    reading task = {.slice = slice,
                    .place = place,
                    .layout = view_of(slice, place->count, NULL),
                    .values = values,
                    .lock = PTHREAD_MUTEX_INITIALIZER};
    int64_t size = (int64_t)slice->element_bytes;
    bool has_tiles = !slice->origin && slice->source->tile;
    int64_t span = space_piece(slice, place, (has_tiles ? TILE_PIECE_BYTES : PIECE_BYTES) / size,
                               task.lengths);
    size_t items = round_up(bytes_of(&task), PIECE_BYTES) / PIECE_BYTES;
    int64_t readers = least(threads, has_tiles ? SPARE_BYTES / (span * size) : (int64_t)items);
    bool cuts_tiles = has_tiles && span * size > TILE_PIECE_BYTES / 2;
    team_run(helpers, cuts_tiles ? 1 : (size_t)readers, read_pieces, &task);
    if (task.status != GANTRY_OK) {
        return FAIL(task.status, "%s", task.message);
    }
    team_run(helpers, slice->source->flags & GANTRY_SOURCE_BIG_ENDIAN ? items : 0, swap_bytes,
             &task);
    return GANTRY_OK;
}

static void drop_pages(void *context, size_t item, int member)
{
    (void)member;
    const job *self = context;
    size_t pages = (size_t)(self->spent[1] - self->spent[0]) / HUGE_PAGE_BYTES;
    size_t first = pages * item / (size_t)self->runtime->threads;
    size_t end = pages * (item + 1) / (size_t)self->runtime->threads;
    madvise((char *)self->spent[0] + first * HUGE_PAGE_BYTES, (end - first) * HUGE_PAGE_BYTES,
            MADV_DONTNEED);
}

/* This bounds the page tables, and shares out what unmapping would do on one thread. It interrupts
 * every core, so it is done seldom. */
void box_forget(job *self, const box *place)
{
    const space *slice = &self->slice;
    view stored = view_of(slice, place->count, slice->strides);
    if (!slice->origin || !(slice->source->flags & GANTRY_SOURCE_MAPPED_FILE) ||
        !is_dense(&stored)) {
        return;
    }
    const char *start = address_of(slice, place);
    if (start != self->spent[1]) {
        self->spent[0] = start + -(uintptr_t)start % HUGE_PAGE_BYTES;
    }
    self->spent[1] = start + (size_t)box_elements(slice, place) * slice->element_bytes;
    if (self->spent[1] - self->spent[0] >= SPENT_BYTES - HUGE_PAGE_BYTES) {
        team_run(self->runtime->team, (size_t)self->runtime->threads, drop_pages, self);
        self->spent[0] = self->spent[1] - (uintptr_t)self->spent[1] % HUGE_PAGE_BYTES;
    }
}
