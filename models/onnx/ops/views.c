/* Ops that rearrange, cut, join and pad. */
#include "models/onnx/step.h"

static gantry_value *reshape_to(step *self)
{
    gantry_value *x = input(self, 0);
    shape from = shape_of(x);
    shape to = shape_from(self, known_integers(self, 1));
    for (int axis = 0; axis < to.rank && integer_attribute(self, "allowzero", 0) == 0; axis++) {
        if (to.extents[axis] == 0) {
            to.extents[axis] = from.extents[axis_of(self, axis, from.rank)];
        }
    }
    return reshape(self, x, to);
}

static gantry_value *flatten(step *self)
{
    gantry_value *x = input(self, 0);
    shape from = shape_of(x);
    int64_t given = integer_attribute(self, "axis", 1);
    int axis = given == from.rank ? from.rank : axis_of(self, given, from.rank);
    return RESHAPE(x, extent_product(from, 0, axis), extent_product(from, axis, from.rank));
}

static gantry_value *squeeze(step *self)
{
    gantry_value *x = input(self, 0);
    shape from = shape_of(x);
    shape to = {0};
    uint32_t axes = axes_of(self, list_of(self, "axes", 1), from.rank);
    for (int axis = 0; axis < from.rank; axis++) {
        if (axes != 0 ? !(axes >> axis & 1) : from.extents[axis] != 1) {
            add_extent(self, &to, from.extents[axis]);
        }
    }
    return reshape(self, x, to);
}

static gantry_value *unsqueeze(step *self)
{
    gantry_value *x = input(self, 0);
    shape from = shape_of(x);
    integers added = list_of(self, "axes", 1);
    shape to = from;
    for (size_t i = 0; i < added.count; i++) {
        add_extent(self, &to, 1);
    }
    uint32_t axes = axes_of(self, added, to.rank);
    if (__builtin_popcount(axes) != to.rank - from.rank) {
        return REFUSE("it lists an axis twice");
    }
    for (int axis = 0, next = 0; axis < to.rank; axis++) {
        to.extents[axis] = axes >> axis & 1 ? 1 : from.extents[next++];
    }
    return reshape(self, x, to);
}

static gantry_value *transpose(step *self)
{
    gantry_value *x = input(self, 0);
    int rank = shape_of(x).rank;
    integers given = list_attribute(self, "perm");
    int order[GANTRY_MAX_RANK] = {0};
    if (given.count > 0 &&
        (given.count != (size_t)rank || axes_of(self, given, rank) + 1 != 1U << rank)) {
        return REFUSE("perm must list each of the %d axes once", rank);
    }
    for (int axis = 0; axis < rank; axis++) {
        order[axis] = given.count > 0 ? axis_of(self, given.items[axis], rank) : rank - 1 - axis;
    }
    return permute(self, x, order);
}

static gantry_value *expand(step *self)
{
    shape given = shape_from(self, known_integers(self, 1));
    gantry_value *x = with_rank(self, input(self, 0), given.rank);
    shape to = shape_of(x);
    for (int i = 1; i <= given.rank && i <= to.rank; i++) {
        int64_t extent = given.extents[given.rank - i];
        to.extents[to.rank - i] = extent != 1 ? extent : to.extents[to.rank - i];
    }
    return broadcast(self, x, to);
}

static gantry_value *tile(step *self)
{
    gantry_value *x = input(self, 0);
    shape to = shape_of(x);
    integers repeats = known_integers(self, 1);
    if (repeats.count != (size_t)to.rank) {
        return REFUSE("it needs a number of repeats for each of the %d axes", to.rank);
    }
    for (int axis = 0; axis < to.rank && x != NULL; axis++) {
        shape copies = {
            3,
            {extent_product(to, 0, axis), repeats.items[axis], extent_product(to, axis, to.rank)}};
        x = broadcast(self, RESHAPE(x, copies.extents[0], 1, copies.extents[2]), copies);
        if (__builtin_mul_overflow(to.extents[axis], repeats.items[axis], &to.extents[axis])) {
            return REFUSE("it repeats an axis too often");
        }
        x = reshape(self, x, to);
    }
    return x;
}

static gantry_value *concat(step *self)
{
    gantry_value **parts = new_table(self, (int64_t)self->input_count, sizeof *parts);
    if (parts == NULL) {
        return NULL;
    }
    for (size_t i = 0; i < self->input_count; i++) {
        parts[i] = input(self, i);
    }
    int axis = axis_of(self, integer_attribute(self, "axis", 1), shape_of(parts[0]).rank);
    return self->input_count == 1 ? parts[0]
                                  : gantry_concatenate(self->graph, axis, self->input_count, parts);
}

static gantry_value *split(step *self)
{
    gantry_value *x = input(self, 0);
    int axis = axis_of(self, integer_attribute(self, "axis", 0), shape_of(x).rank);
    int64_t extent = shape_of(x).extents[axis];
    int64_t count = (int64_t)self->output_count;
    integers sizes = list_of(self, "split", 1);
    if (sizes.count > 0 ? sizes.count != self->output_count
                        : integer_attribute(self, "num_outputs", count) != count) {
        return REFUSE("it needs an output for each part");
    }
    int64_t even = (extent + count - 1) / count;
    int64_t start = 0;
    for (size_t i = 0; i < self->output_count; i++) {
        int64_t rest = extent - start;
        int64_t size = sizes.count > 0 ? sizes.items[i] : even < rest ? even : rest;
        set_output(self, i, gantry_slice(self->graph, x, axis, start, size, 1));
        start += self->outputs[i] != NULL ? size : 0;
    }
    return start == extent ? self->outputs[0]
                           : REFUSE("its parts do not add up to %" PRId64, extent);
}

static int64_t clamp_index(int64_t index, int64_t extent, int64_t least, int64_t most)
{
    index += index < 0 ? extent : 0;
    index = index < least ? least : index;
    return index > most ? most : index;
}

static gantry_value *slice(step *self)
{
    gantry_value *x = input(self, 0);
    shape from = shape_of(x);
    integers starts = list_of(self, "starts", 1);
    integers ends = list_of(self, "ends", 2);
    integers axes = list_of(self, "axes", 3);
    integers steps = known_integers(self, 4);
    if (ends.count != starts.count || (axes.count > 0 && axes.count != starts.count) ||
        (steps.count > 0 && steps.count != starts.count) || starts.count > (size_t)from.rank) {
        return REFUSE("starts, ends, axes and steps must be equally long, and fit the rank");
    }
    for (size_t i = 0; i < starts.count; i++) {
        int axis = axis_of(self, axes.count > 0 ? axes.items[i] : (int64_t)i, from.rank);
        int64_t extent = from.extents[axis];
        int64_t stride = steps.count > 0 ? steps.items[i] : 1;
        if (stride == 0) {
            return REFUSE("a step is 0");
        }
        int64_t back = stride < 0;
        int64_t start = clamp_index(starts.items[i], extent, 0, extent - back);
        int64_t distance = clamp_index(ends.items[i], extent, -back, extent - back) - start;
        bool is_empty = distance == 0 || (distance < 0) != back;
        int64_t count = is_empty ? 0 : (distance + (back ? 1 : -1)) / stride + 1;
        x = gantry_slice(self->graph, x, axis, start, count, stride);
    }
    return x;
}

enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP };

static gantry_value *pad_from_inside(step *self, gantry_value *x, int mode, int axis,
                                     int64_t before, int64_t after)
{
    int64_t extent = shape_of(x).extents[axis];
    int64_t period = mode == PAD_WRAP ? extent : extent > 1 ? 2 * extent - 2 : 1;
    if (extent == 0) {
        return REFUSE("an empty axis can be padded only with a constant");
    }
    int64_t *sources = new_table(self, before + extent + after, sizeof *sources);
    for (int64_t i = -before; sources != NULL && i < extent + after; i++) {
        int64_t place = (i % period + period) % period;
        sources[i + before] = mode == PAD_EDGE ? clamp_index(i, 0, 0, extent - 1)
                              : place < extent ? place
                                               : period - place;
    }
    return take(self, x, axis, sources, before + extent + after);
}

static gantry_value *pad_with_constant(step *self, gantry_value *x, const int64_t *before,
                                       const int64_t *after)
{
    bool is_exact = known(self, 2) != NULL && fabs(known_real(self, 2, 0)) < 0x1p53;
    if (!has_input(self, 2) || is_exact) {
        return gantry_pad(self->graph, x, before, after,
                          known_real(self, 2, real_attribute(self, "value", 0)));
    }
    gantry_value *inside = broadcast(self, gantry_scalar(self->graph, GANTRY_BOOL, 1), shape_of(x));
    return SELECT(gantry_pad(self->graph, inside, before, after, 0),
                  gantry_pad(self->graph, x, before, after, 0),
                  reshape(self, input(self, 2), (shape){0}));
}

static gantry_value *pad(step *self)
{
    gantry_value *x = input(self, 0);
    int rank = shape_of(x).rank;
    int mode = choice_attribute(self, "mode");
    integers pads = list_of(self, "pads", 1);
    integers axes = known_integers(self, 3);
    size_t count = has_input(self, 3) ? axes.count : (size_t)rank;
    int64_t added[2][GANTRY_MAX_RANK] = {{0}};
    if (pads.count != 2 * count || count > (size_t)rank) {
        return REFUSE("it needs two pads for each of %zu axes", count);
    }
    for (size_t i = 0; i < count; i++) {
        int axis = axis_of(self, axes.count > 0 ? axes.items[i] : (int64_t)i, rank);
        int64_t before = pads.items[i];
        int64_t after = pads.items[count + i];
        if (before < -MOST_AMOUNT || before > MOST_AMOUNT || after < -MOST_AMOUNT ||
            after > MOST_AMOUNT) {
            return REFUSE("a pad is too large");
        }
        added[0][axis] = before > 0 ? before : 0;
        added[1][axis] = after > 0 ? after : 0;
        x = pad_axis(self, x, axis, before - added[0][axis], after - added[1][axis], 0);
        if (mode != PAD_CONSTANT && (before > 0 || after > 0)) {
            x = pad_from_inside(self, x, mode, axis, added[0][axis], added[1][axis]);
        }
    }
    return mode == PAD_CONSTANT ? pad_with_constant(self, x, added[0], added[1]) : x;
}

/* The code tells whether it goes from depth to space. */
static gantry_value *move_blocks(step *self)
{
    gantry_value *x = input(self, 0);
    shape from = shape_of(x);
    const int64_t *extent = from.extents;
    int64_t size = integer_attribute(self, "blocksize", 0);
    if (from.rank != 4 || size < 1 || size > 1 << 7) {
        return REFUSE("it needs four axes and a blocksize from 1 to 128");
    }
    bool is_by_depth = choice_attribute(self, "mode") == 0;
    if (!self->code) {
        x = RESHAPE(x, extent[0], extent[1], extent[2] / size, size, extent[3] / size, size);
        x = permute(self, x, is_by_depth ? (int[]){0, 3, 5, 1, 2, 4} : (int[]){0, 1, 3, 5, 2, 4});
        return RESHAPE(x, extent[0], extent[1] * size * size, extent[2] / size, extent[3] / size);
    }
    int64_t depth = extent[1] / (size * size);
    x = is_by_depth ? permute(self, RESHAPE(x, extent[0], size, size, depth, extent[2], extent[3]),
                              (int[]){0, 3, 4, 1, 5, 2})
                    : permute(self, RESHAPE(x, extent[0], depth, size, size, extent[2], extent[3]),
                              (int[]){0, 1, 4, 2, 5, 3});
    return RESHAPE(x, extent[0], depth, extent[2] * size, extent[3] * size);
}

#define AFTER_FIRST (~INPUT_BIT(0))

const onnx_op onnx_view_ops[] = {
    {"Concat", 4, 1, MANY, concat, "axis", .flags = POINTWISE},
    {"DepthToSpace", 1, 1, 1, move_blocks, "blocksize mode=DCR|CRD", .code = true},
    {"Expand", 8, 2, 2, expand, .known = AFTER_FIRST},
    {"Flatten", 1, 1, 1, flatten, .attributes = "axis"},
    {"Pad", 2, 1, 4, pad, "mode=constant|reflect|edge|wrap pads value",
     .known = INPUT_BIT(1) | INPUT_BIT(3), .flags = ANY_ORDER},
    {"Reshape", 5, 2, 2, reshape_to, "allowzero", .known = AFTER_FIRST},
    {"Slice", 1, 1, 5, slice, "starts ends axes", .known = AFTER_FIRST, .flags = ANY_ORDER},
    {"SpaceToDepth", 1, 1, 1, move_blocks, "blocksize mode=DCR|CRD", .code = false},
    {"Split", 2, 1, 2, split, "axis split num_outputs", .known = AFTER_FIRST, .flags = ANY_ORDER},
    {"Squeeze", 1, 1, 2, squeeze, "axes", .known = AFTER_FIRST},
    {"Tile", 6, 2, 2, tile, .known = AFTER_FIRST},
    {"Transpose", 1, 1, 1, transpose, .attributes = "perm"},
    {"Unsqueeze", 1, 1, 2, unsqueeze, "axes", .known = AFTER_FIRST},
    {0},
};
