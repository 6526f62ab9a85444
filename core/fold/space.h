/* The slice that is folded, with its axes in the order of memory, and how it is cut into boxes. */
#ifndef CORE_FOLD_SPACE_H
#define CORE_FOLD_SPACE_H

#include "core/graph/view.h"

#include <gantry/fold.h>

typedef int64_t extents[GANTRY_MAX_RANK];

typedef struct box {
    extents start;
    extents count;
} box;

typedef struct space {
    const gantry_source *source;
    size_t element_bytes;
    int rank; /* at least 1 */
    extents shape;
    extents first; /* index i of an axis is the source's first + i * step */
    extents step;
    extents strides; /* of a source in memory, from `origin` */
    const char *origin;
    extents tile; /* 1 without tiles */
    uint32_t folded;
    /* What a step adds to a position, along a folded axis, or else to the index of a result. */
    extents weights;
    /* The neighbouring folded axes that devices reduce. They give a record for each place on the
     * other axes of a chunk, and the host merges those that belong to one result. */
    int run_start;
    int run_end;
} space;

/* Checks the source and the slice. The axes stay in their logical order. */
gantry_status space_create(const gantry_source *source, const gantry_fold_options *options,
                           space *created);

/* Puts the axes in the order of memory, and chooses the run. */
void space_arrange(space *self, bool needs_positions);

/* The product of `count` over some axes. */
int64_t space_product(const space *self, const extents count, uint32_t axes);

static inline uint32_t space_run(const space *self)
{
    return (1U << self->run_end) - (1U << self->run_start);
}

static inline box space_whole(const space *self)
{
    box whole = {0};
    for (int axis = 0; axis < self->rank; axis++) {
        whole.count[axis] = self->shape[axis];
    }
    return whole;
}

/* Moves `inner`, which starts as zeros, to the next box of `outer` in row-major order; false after
 * the last. Boxes have at most these lengths, and end at the edge of a tile where they can; or, if
 * `within_tile`, always. */
bool space_next_box(const space *self, const box *outer, const extents lengths, bool within_tile,
                    box *inner);

/* Lengths of pieces of a box that each span at most `elements` of the source, and lie in one tile.
 * Returns what they do span. */
int64_t space_piece(const space *self, const box *place, int64_t elements, extents lengths);

/* A sheet has all values of some results, which are finished before the next sheet starts. It is
 * cut into blocks, which are whole tiles, and a block that is too large into chunks. */
enum { SHEET, BLOCK, CHUNK, LEVELS };

typedef struct cutter {
    extents lengths[LEVELS];
    box boxes[LEVELS];
} cutter;

/* A chunk has at most `elements`. It has at most `records` too, and mostly far fewer. */
void cutter_start(cutter *self, const space *slice, int64_t elements, int64_t records);
bool cutter_next(cutter *self, const space *slice);

static inline int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t most(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

#endif
