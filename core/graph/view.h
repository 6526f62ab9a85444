/* Shapes with named sizes, and strides over them. */
#ifndef CORE_GRAPH_VIEW_H
#define CORE_GRAPH_VIEW_H

#include <gantry/gantry.h>

/* Far above any memory, and low enough that no byte count or offset can overflow. */
#define MAX_ELEMENTS (INT64_C(1) << 48)

enum { SHAPE_TEXT_BYTES = 160 };

/* A size that the caller declared (factor 1, its own base), or a multiple of one: the rows of
 * [batch, 7, K] when they are merged. */
typedef struct named_size {
    const char *name;
    int64_t bound;
    gantry_size_kind kind;
    int base;
    int64_t factor;
} named_size;

typedef struct size_table {
    int count;
    named_size sizes[GANTRY_MAX_SIZES];
} size_table;

/* An extent below -1 stands for an entry of a size table. */
static inline bool is_named(int64_t extent)
{
    return extent < 0;
}

static inline int size_index(int64_t extent)
{
    return (int)(-2 - extent);
}

static inline int64_t size_extent(int index)
{
    return -2 - (int64_t)index;
}

/* `table` may be NULL, here and below, for shapes without named sizes. */
static inline int64_t extent_bound(const size_table *table, int64_t extent)
{
    return table && is_named(extent) ? table->sizes[size_index(extent)].bound : extent;
}

/* Strides are those of the bounds; `offset` and strides count elements. */
typedef struct view {
    int rank;
    int64_t shape[GANTRY_MAX_RANK];
    int64_t strides[GANTRY_MAX_RANK];
    int64_t offset;
} view;

/* Checks a caller's shape and makes a row-major view of it. */
gantry_status view_from_shape(const size_table *table, int rank, const int64_t *shape, view *made);

void view_make_dense(const size_table *table, view *changed);
int64_t view_elements(const size_table *table, const view *of);
bool same_shape(const view *a, const view *b);

/* Whether both address the same elements in the same order. */
bool same_view(const view *a, const view *b);

/* Gives `to`, whose shape is set, the strides that read `from` in row-major order. False if the
 * shapes differ in content, or if no strides can. */
bool view_reshape(const size_table *table, const view *from, view *to);

/* Copies between two views of one fixed shape. They may overlap if each element moves down. */
void view_copy(void *to, const view *to_view, const void *from, const view *from_view,
               size_t element_bytes);

/* "[batch, 64]", in `text`. */
const char *shape_text(const size_table *table, const view *of, char text[SHAPE_TEXT_BYTES]);

#endif
