#include "core/graph/view.h"

#include "core/base/status.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

gantry_status view_from_shape(const size_table *table, int rank, const int64_t *shape, view *made)
{
    if (rank < 0 || rank > GANTRY_MAX_RANK) {
        return FAIL(GANTRY_ERROR_LIMIT, "rank %d is outside 0 to %d", rank, GANTRY_MAX_RANK);
    }
    if (rank && !shape) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "the shape is NULL");
    }
    view checked = {.rank = rank};
    int64_t elements = 1;
    bool overflows = false;
    for (int axis = 0; axis < rank; axis++) {
        int64_t extent = checked.shape[axis] = shape[axis];
        if (extent == -1 || (extent < 0 && (!table || extent <= size_extent(table->count)))) {
            return FAIL(GANTRY_ERROR_SHAPE, "extent %" PRId64 " is negative, and no named size",
                        extent);
        }
        int64_t bound = extent_bound(table, extent);
        overflows |= __builtin_mul_overflow(elements, bound ? bound : 1, &elements);
    }
    if (overflows || elements > MAX_ELEMENTS) {
        char text[SHAPE_TEXT_BYTES];
        return FAIL(GANTRY_ERROR_LIMIT, "the size of shape %s overflows the limit of 2^48 elements",
                    shape_text(table, &checked, text));
    }
    view_make_dense(table, &checked);
    *made = checked;
    return GANTRY_OK;
}

void view_make_dense(const size_table *table, view *changed)
{
    int64_t stride = 1;
    for (int axis = changed->rank - 1; axis >= 0; axis--) {
        changed->strides[axis] = stride;
        stride *= extent_bound(table, changed->shape[axis]);
    }
    changed->offset = 0;
}

int64_t view_elements(const size_table *table, const view *of)
{
    int64_t elements = 1;
    for (int axis = 0; axis < of->rank; axis++) {
        elements *= extent_bound(table, of->shape[axis]);
    }
    return elements;
}

bool same_shape(const view *a, const view *b)
{
    return a->rank == b->rank && !memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape);
}

bool same_view(const view *a, const view *b)
{
    bool same = same_shape(a, b) && a->offset == b->offset;
    for (int axis = 0; same && axis < a->rank; axis++) {
        same = a->shape[axis] == 1 || a->strides[axis] == b->strides[axis];
    }
    return same;
}

/* A shape without its unit axes, and with each multiple of a size split into base and factor. */
typedef struct factors {
    int count;
    int64_t extents[2 * GANTRY_MAX_RANK];
    int64_t strides[2 * GANTRY_MAX_RANK];
} factors;

static void factorize(const size_table *table, const view *of, factors *result)
{
    result->count = 0;
    for (int axis = 0; axis < of->rank; axis++) {
        int64_t extent = of->shape[axis];
        if (is_named(extent)) {
            const named_size *size = &table->sizes[size_index(extent)];
            result->extents[result->count] = size_extent(size->base);
            result->strides[result->count++] = of->strides[axis] * size->factor;
            extent = size->factor;
        }
        if (extent != 1) {
            result->extents[result->count] = extent;
            result->strides[result->count++] = of->strides[axis];
        }
    }
}

/* Pairs runs of equal product, in which the source must be contiguous. */
static bool restride(const factors *from, factors *to)
{
    int source = 0;
    int target = 0;
    while (source < from->count && target < to->count) {
        int first_target = target;
        int64_t have = from->extents[source++];
        int64_t want = to->extents[target++];
        while (have != want) {
            if (is_named(have) || is_named(want)) {
                return false;
            }
            if (have > want && target < to->count) {
                want *= to->extents[target++];
            } else if (have < want && source < from->count &&
                       from->strides[source - 1] == from->strides[source] * from->extents[source]) {
                have *= from->extents[source++];
            } else {
                return false;
            }
        }
        int64_t stride = from->strides[source - 1];
        for (int axis = target - 1; axis >= first_target; axis--) {
            to->strides[axis] = stride;
            stride *= to->extents[axis];
        }
    }
    return source == from->count && target == to->count;
}

bool view_reshape(const size_table *table, const view *from, view *to)
{
    view_make_dense(table, to);
    int64_t elements = view_elements(table, from);
    if (elements != view_elements(table, to) || elements == 0) {
        return elements == view_elements(table, to);
    }
    factors source;
    factors target = {0};
    factorize(table, from, &source);
    factorize(table, to, &target);
    if (!restride(&source, &target)) {
        return false;
    }
    int64_t unit_stride = 1;
    int next = target.count;
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        int64_t extent = to->shape[axis];
        int64_t stride = extent == 1 ? unit_stride : target.strides[--next];
        int64_t factor = is_named(extent) ? table->sizes[size_index(extent)].factor : 1;
        if (factor != 1 && target.strides[--next] != stride * factor) {
            return false;
        }
        to->strides[axis] = stride;
        unit_stride = stride * extent_bound(table, extent);
    }
    to->offset = from->offset;
    return true;
}

void view_copy(void *to, const view *to_view, const void *from, const view *from_view,
               size_t element_bytes)
{
    int outer = to_view->rank;
    int64_t run = 1;
    while (outer > 0 &&
           (to_view->shape[outer - 1] == 1 ||
            (to_view->strides[outer - 1] == run && from_view->strides[outer - 1] == run))) {
        run *= to_view->shape[--outer];
    }
    int64_t position[GANTRY_MAX_RANK] = {0};
    int64_t to_offset = to_view->offset;
    int64_t from_offset = from_view->offset;
    for (int64_t left = view_elements(NULL, to_view); left > 0; left -= run) {
        memmove((char *)to + to_offset * (int64_t)element_bytes,
                (const char *)from + from_offset * (int64_t)element_bytes,
                (size_t)run * element_bytes);
        for (int axis = outer - 1; axis >= 0; axis--) {
            int64_t step = position[axis] + 1 < to_view->shape[axis] ? 1 : -position[axis];
            position[axis] += step;
            to_offset += step * to_view->strides[axis];
            from_offset += step * from_view->strides[axis];
            if (step == 1) {
                break;
            }
        }
    }
}

const char *shape_text(const size_table *table, const view *of, char text[SHAPE_TEXT_BYTES])
{
    size_t length = 1;
    text[0] = '[';
    for (int axis = 0; axis < of->rank && length < SHAPE_TEXT_BYTES; axis++) {
        const char *comma = axis ? ", " : "";
        int64_t extent = of->shape[axis];
        size_t room = SHAPE_TEXT_BYTES - length;
        length +=
            (size_t)(extent < -1 ? snprintf(text + length, room, "%s%s", comma,
                                            table->sizes[size_index(extent)].name)
                                 : snprintf(text + length, room, "%s%" PRId64, comma, extent));
    }
    if (length < SHAPE_TEXT_BYTES) {
        snprintf(text + length, SHAPE_TEXT_BYTES - length, "]");
    }
    return text;
}
