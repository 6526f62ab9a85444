/* What the files that turn a split into a graph share. As in any graph, a builder that fails gives
 * NULL, and the graph keeps the cause. */
#ifndef TOOLS_SERVE_REBUILD_H
#define TOOLS_SERVE_REBUILD_H

#include "tools/serve/server.h"

/* Part of a value: where it starts, and its extents in the terms of the wire. */
typedef struct box {
    int64_t position[GANTRY_MAX_RANK];
    wire_shape shape;
} box;

/* A value of the split, as the nodes so far have left it. */
typedef struct slot {
    gantry_value *current; /* in any shape with its elements; NULL until it is used */
    bool is_written;
    bool is_view; /* so it may not be row-major */

    /* Copies into parts of it that lie side by side, and are yet to be joined. */
    gantry_value **parts;
    size_t part_count;
    int axis;
    box covered;
} slot;

typedef struct builder {
    program *target;
    gantry_graph *graph;
    const int64_t *bounds;
    int64_t sizes[GANTRY_MAX_SIZES]; /* the graph's for each of the split's */
    slot *slots;
} builder;

gantry_value *reshape_to(const builder *self, gantry_value *x, const wire_shape *shape);

/* Sets the slot's `current` to what the value's memory holds, unless it is set. */
gantry_status load_value(builder *self, size_t index);

/* ---- parts.c ---- */

gantry_status write_part(builder *self, const wire_operand *output, gantry_value *part);
gantry_status join_parts(builder *self, size_t index);

/* ---- ops.c ---- */

/* `inputs` has NULL after the node's own. The output has `dtype` and `shape`. */
gantry_value *build_op(gantry_graph *graph, const wire_node *node, gantry_value *const *inputs,
                       gantry_dtype dtype, const int64_t *shape);

#endif
