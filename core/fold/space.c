#include "core/fold/space.h"

#include "core/base/status.h"
#include "core/graph/dtype.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONG_RUN = 256,          /* with this many values to a record, the host's share is slight */
    USUAL_RECORDS = 1 << 16, /* more are taken only to decode a tile once */
    MOST_CELLS = 1 << 20     /* of a sheet, each with a partial */
};

static gantry_status check_source(const gantry_source *source, view *whole)
{
    if (!dtype_in(source->dtype, GANTRY_DTYPES_DENSE)) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "a source's dtype cannot be %s",
                    dtype_name(source->dtype));
    }
    if (source->rank < 0 || source->rank > GANTRY_MAX_RANK) {
        return FAIL(GANTRY_ERROR_LIMIT, "a source has up to %d axes", GANTRY_MAX_RANK);
    }
    TRY(view_from_shape(NULL, source->rank, source->shape, whole));
    if (source->data ? source->read != NULL : !source->read && view_elements(NULL, whole)) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "a source has either data or a callback");
    }
    for (int axis = 0; axis < source->rank; axis++) {
        int64_t stride = source->data && source->strides ? source->strides[axis] : 0;
        int64_t bound = MAX_ELEMENTS / most(source->shape[axis] - 1, 1);
        if (stride < -bound || stride > bound) {
            return FAIL(GANTRY_ERROR_LIMIT, "stride %" PRId64 " overflows the source's size",
                        stride);
        }
        if (source->read && source->tile && source->tile[axis] < 1) {
            return FAIL(GANTRY_ERROR_ARGUMENT, "a tile's extent is %" PRId64, source->tile[axis]);
        }
    }
    return GANTRY_OK;
}

static gantry_status check_range(gantry_range *range, int axis, int64_t extent)
{
    range->step = range->step && range->count > 1 ? range->step : 1;
    range->start = range->count ? range->start : 0;
    int64_t last = 0;
    if (range->count < 0 ||
        (range->count && (range->start < 0 || range->start >= extent ||
                          __builtin_mul_overflow(range->count - 1, range->step, &last) ||
                          last < -range->start || last >= extent - range->start))) {
        return FAIL(GANTRY_ERROR_SHAPE,
                    "%" PRId64 " indices from %" PRId64 " in steps of %" PRId64
                    " leave axis %d, which has %" PRId64,
                    range->count, range->start, range->step, axis, extent);
    }
    return GANTRY_OK;
}

static void set_weights(space *self)
{
    int64_t weights[2] = {1, 1};
    for (int axis = self->rank - 1; axis >= 0; axis--) {
        int64_t *weight = &weights[self->folded >> axis & 1];
        self->weights[axis] = *weight;
        *weight *= most(self->shape[axis], 1);
    }
}

gantry_status space_create(const gantry_source *source, const gantry_fold_options *options,
                           space *created)
{
    view whole;
    TRY(check_source(source, &whole));
    if (options->axes >> source->rank) {
        return FAIL(GANTRY_ERROR_SHAPE, "there is no axis %d in an array of rank %d",
                    31 - __builtin_clz(options->axes), source->rank);
    }
    if (options->slice_rank < 0 || options->slice_rank > source->rank ||
        (options->slice_rank && !options->slice)) {
        return FAIL(GANTRY_ERROR_SHAPE, "a slice of %d axes does not fit an array of rank %d",
                    options->slice_rank, source->rank);
    }
    space self = {.source = source,
                  .element_bytes = dtype_bytes(source->dtype),
                  .rank = source->rank ? source->rank : 1,
                  .shape = {1},
                  .step = {1},
                  .origin = source->data,
                  .tile = {1},
                  .folded = options->axes ? options->axes : UINT32_MAX};
    for (int axis = 0; axis < source->rank; axis++) {
        int64_t extent = source->shape[axis];
        gantry_range range =
            axis < options->slice_rank ? options->slice[axis] : (gantry_range){0, extent, 1};
        TRY(check_range(&range, axis, extent));
        int64_t stride = (source->data && source->strides ? source->strides : whole.strides)[axis];
        self.shape[axis] = range.count;
        self.first[axis] = range.start;
        self.step[axis] = range.step;
        self.strides[axis] = stride * range.step;
        self.tile[axis] = source->read && source->tile ? least(source->tile[axis], extent) : 1;
        if (self.origin) {
            self.origin += stride * range.start * (int64_t)self.element_bytes;
        }
    }
    set_weights(&self);
    *created = self;
    return GANTRY_OK;
}

int64_t space_product(const space *self, const extents count, uint32_t axes)
{
    int64_t product = 1;
    for (int axis = 0; axis < self->rank; axis++) {
        product *= axes >> axis & 1 ? count[axis] : 1;
    }
    return product;
}

static void swap_with_next(space *self, int axis)
{
    int64_t *lists[] = {self->shape, self->strides, self->weights};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        int64_t kept = lists[i][axis];
        lists[i][axis] = lists[i][axis + 1];
        lists[i][axis + 1] = kept;
    }
    uint32_t differ = (self->folded >> axis ^ self->folded >> (axis + 1)) & 1;
    self->folded ^= differ * 3 << axis;
}

/* The innermost run that is long, or else the longest. A device picks the first of equal values,
 * so for positions the axes of a run must be in their logical order. */
static void choose_run(space *self, bool needs_positions)
{
    int64_t best = 0;
    for (int end = self->rank; end > 0 && best < LONG_RUN; end--) {
        int64_t length = 1;
        int64_t weight = 0;
        int start = end;
        for (; start > 0 && self->folded >> (start - 1) & 1; start--) {
            if (self->shape[start - 1] > 1 && needs_positions &&
                self->weights[start - 1] < weight) {
                break;
            }
            weight = self->shape[start - 1] > 1 ? self->weights[start - 1] : weight;
            length *= self->shape[start - 1];
        }
        if (length > best) {
            best = length;
            self->run_start = start;
            self->run_end = end;
        }
    }
}

void space_arrange(space *self, bool needs_positions)
{
    /* A callback's boxes are row-major already. */
    for (int pass = 1; self->origin && pass < self->rank; pass++) {
        for (int axis = 0; axis + pass < self->rank; axis++) {
            if (llabs(self->strides[axis]) < llabs(self->strides[axis + 1])) {
                swap_with_next(self, axis);
            }
        }
    }
    /* Folding an axis of 1 changes nothing, and lets a run go on. */
    for (int axis = 0; axis < self->rank; axis++) {
        self->folded |= (uint32_t)(self->shape[axis] == 1) << axis;
    }
    choose_run(self, needs_positions);
}

/* How many indices before this one lie in its tile; or, with a direction of -1, after it. */
static int64_t tile_mates(const space *self, int axis, int64_t index, int direction)
{
    int64_t step = self->step[axis];
    int64_t place = (self->first[axis] + index * step) % self->tile[axis];
    return (step * direction > 0 ? place : self->tile[axis] - 1 - place) / llabs(step);
}

static int64_t cut_length(const space *self, int axis, int64_t start, int64_t length, int64_t end,
                          bool within_tile)
{
    if (self->tile[axis] == 1 && !within_tile) {
        return least(length, end - start);
    }
    length = within_tile ? least(length, tile_mates(self, axis, start, -1) + 1) : length;
    if (start + length >= end) {
        return end - start;
    }
    int64_t beyond_edge = tile_mates(self, axis, start + length, 1);
    return beyond_edge < length ? length - beyond_edge : length;
}

bool space_next_box(const space *self, const box *outer, const extents lengths, bool within_tile,
                    box *inner)
{
    int moved = inner->count[0] ? self->rank - 1 : -1;
    while (moved >= 0 &&
           inner->start[moved] + inner->count[moved] == outer->start[moved] + outer->count[moved]) {
        moved--;
    }
    if (moved < 0 && inner->count[0]) {
        return false;
    }
    for (int axis = moved < 0 ? 0 : moved; axis < self->rank; axis++) {
        inner->start[axis] =
            axis == moved ? inner->start[axis] + inner->count[axis] : outer->start[axis];
        inner->count[axis] = cut_length(self, axis, inner->start[axis], lengths[axis],
                                        outer->start[axis] + outer->count[axis], within_tile);
    }
    return true;
}

typedef struct limits {
    int64_t elements;
    int64_t records;
    bool in_order; /* the boxes must follow each other through their bounds */
} limits;

/* Multiplies each length as far as its bound and the limits allow, from the innermost axis out. */
static void grow(const space *self, extents lengths, const extents bounds, limits limit)
{
    for (int axis = self->rank - 1; axis >= 0 && axis < GANTRY_MAX_RANK; axis--) {
        uint32_t others = ~(1U << axis);
        int64_t room = limit.elements / space_product(self, lengths, others);
        if (!(space_run(self) >> axis & 1)) {
            room = least(room,
                         limit.records / space_product(self, lengths, others & ~space_run(self)));
        }
        lengths[axis] =
            room >= bounds[axis] ? bounds[axis] : most(room / lengths[axis], 1) * lengths[axis];
        if (limit.in_order && lengths[axis] < bounds[axis]) {
            return;
        }
    }
}

static bool has_tiles(const space *self)
{
    return self->source->read && self->source->tile;
}

int64_t space_piece(const space *self, const box *place, int64_t elements, extents lengths)
{
    extents bounds = {0};
    extents steps;
    for (int axis = 0; axis < self->rank; axis++) {
        steps[axis] = self->origin ? 1 : llabs(self->step[axis]);
        bounds[axis] = least((place->count[axis] - 1) * steps[axis] + 1,
                             has_tiles(self) ? self->tile[axis] : INT64_MAX);
        lengths[axis] = 1;
    }
    grow(self, lengths, bounds, (limits){elements, INT64_MAX, true});
    int64_t span = space_product(self, lengths, UINT32_MAX);
    for (int axis = 0; axis < self->rank; axis++) {
        lengths[axis] = (lengths[axis] - 1) / steps[axis] + 1;
    }
    return span;
}

void cutter_start(cutter *self, const space *slice, int64_t elements, int64_t records)
{
    *self = (cutter){0};
    int64_t *sheet = self->lengths[SHEET];
    int64_t *block = self->lengths[BLOCK];
    int64_t *chunk = self->lengths[CHUNK];
    for (int axis = 0; axis < slice->rank; axis++) {
        block[axis] =
            least((slice->tile[axis] - 1) / llabs(slice->step[axis]) + 1, slice->shape[axis]);
        sheet[axis] = chunk[axis] = 1;
    }
    int64_t tile_records = space_product(slice, block, ~space_run(slice));
    records = least(most(USUAL_RECORDS, tile_records), least(records, MOST_CELLS));
    limits limit = {elements, records,
                    tile_records > records || space_product(slice, block, UINT32_MAX) > elements};
    if (!limit.in_order) {
        grow(slice, block, slice->shape, limit);
    }
    extents bounds = {0};
    for (int axis = 0; axis < slice->rank; axis++) {
        bounds[axis] = slice->folded >> axis & 1 ? 1 : block[axis];
    }
    grow(slice, sheet, bounds, (limits){MOST_CELLS, INT64_MAX, true});
    for (int axis = 0; axis < slice->rank; axis++) {
        sheet[axis] = slice->folded >> axis & 1 ? slice->shape[axis] : sheet[axis];
        bounds[axis] = least(block[axis], sheet[axis]);
    }
    grow(slice, chunk, bounds, limit);
}

static bool advance(cutter *self, const space *slice, int level)
{
    box whole = space_whole(slice);
    const box *outer = level == SHEET ? &whole : &self->boxes[level - 1];
    while (!outer->count[0] ||
           !space_next_box(slice, outer, self->lengths[level], false, &self->boxes[level])) {
        if (level == SHEET || !advance(self, slice, level - 1)) {
            return false;
        }
        self->boxes[level] = (box){0};
    }
    return true;
}

bool cutter_next(cutter *self, const space *slice)
{
    return advance(self, slice, CHUNK);
}
