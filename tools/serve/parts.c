/* Concatenation and padding arrive as copies into parts of a value, and are put together again. */
#include "tools/serve/rebuild.h"

#include <stdlib.h>

/* The copy has merged the axes that it could, so each of its own may span several of the value's.
 * One with a named size is always whole. */
static bool find_box(const builder *self, const wire_shape *whole, const wire_operand *output,
                     box *found)
{
    int64_t strides[GANTRY_MAX_RANK];
    dense_strides(self->bounds, whole, strides);
    if (!shape_elements(self->bounds, whole) || output->offset < 0) {
        return false;
    }
    *found = (box){.shape.rank = whole->rank};
    for (int axis = 0; axis < whole->rank; axis++) {
        int64_t extent = whole->extents[axis];
        found->position[axis] = extent < 0 ? 0 : output->offset / strides[axis] % extent;
        found->shape.extents[axis] = extent < 0 ? extent : 1;
    }
    for (int merged = 0; merged < output->shape.rank; merged++) {
        int64_t left = output->shape.extents[merged];
        for (int64_t axis = whole->rank - 1; axis >= 0 && left > 1; axis--) {
            int64_t extent = whole->extents[axis];
            if (strides[axis] >= output->strides[merged] && extent > 1) {
                found->shape.extents[axis] = left < extent ? left : extent;
                left /= found->shape.extents[axis];
            }
        }
    }
    return true;
}

/* The axis along which `next` continues the slot's parts, or -1. */
static int continued_axis(const slot *own, const box *next)
{
    const box *last = &own->covered;
    int found = -1;
    for (int axis = 0; axis < next->shape.rank; axis++) {
        if (next->position[axis] == last->position[axis] &&
            next->shape.extents[axis] == last->shape.extents[axis]) {
            continue;
        }
        if (found >= 0 ||
            next->position[axis] != last->position[axis] + last->shape.extents[axis]) {
            return -1;
        }
        found = axis;
    }
    return own->part_count == 1 || found == own->axis ? found : -1;
}

gantry_status write_part(builder *self, const wire_operand *output, gantry_value *part)
{
    slot *own = &self->slots[output->value];
    box next;
    if (!find_box(self, &self->target->split.values[output->value].shape, output, &next)) {
        return MALFORMED("a copy lies outside its value");
    }
    int axis = own->part_count ? continued_axis(own, &next) : -1;
    if (axis >= 0) {
        own->axis = axis;
        own->covered.shape.extents[axis] += next.shape.extents[axis];
    } else {
        TRY(join_parts(self, output->value));
        own->covered = next;
    }
    /* The list doubles whenever its count is a power of two. */
    if (!(own->part_count & (own->part_count - 1))) {
        gantry_value **grown = reallocarray(own->parts, 2 * own->part_count + 1, sizeof *grown);
        if (!grown) {
            return OUT_OF_MEMORY();
        }
        own->parts = grown;
    }
    own->parts[own->part_count++] = reshape_to(self, part, &next.shape);
    return gantry_graph_status(self->graph);
}

/* `base`, with `part` in the place of `where`. The two agree on the axes before `axis`. */
static gantry_value *overwrite(gantry_graph *graph, gantry_value *base, gantry_value *part,
                               const box *where, int axis)
{
    if (!base || !part || axis == where->shape.rank) {
        return part;
    }
    int64_t extent = gantry_value_shape(base)[axis];
    int64_t count = gantry_value_shape(part)[axis];
    int64_t start = where->position[axis];
    if (count == extent) {
        return overwrite(graph, base, part, where, axis + 1);
    }
    gantry_value *middle = gantry_slice(graph, base, axis, start, count, 1);
    gantry_value *pieces[] = {
        gantry_slice(graph, base, axis, 0, start, 1),
        overwrite(graph, middle, part, where, axis + 1),
        gantry_slice(graph, base, axis, start + count, extent - start - count, 1)};
    return gantry_concatenate(graph, axis, 3, pieces);
}

gantry_status join_parts(builder *self, size_t index)
{
    slot *own = &self->slots[index];
    const wire_shape *whole = &self->target->split.values[index].shape;
    if (!own->part_count) {
        return GANTRY_OK;
    }
    gantry_value *joined = own->part_count == 1 ? own->parts[0]
                                                : gantry_concatenate(self->graph, own->axis,
                                                                     own->part_count, own->parts);
    own->part_count = 0;
    own->is_view = false;
    if (memcmp(own->covered.shape.extents, whole->extents, (size_t)whole->rank * sizeof(int64_t)) !=
        0) {
        TRY(load_value(self, index));
        joined =
            overwrite(self->graph, reshape_to(self, own->current, whole), joined, &own->covered, 0);
    }
    own->current = joined;
    return gantry_graph_status(self->graph);
}
