/* A tensor's description never changes, so it may be shared among threads. */
#ifndef CORE_GRAPH_TENSOR_H
#define CORE_GRAPH_TENSOR_H

#include "core/base/handle.h"
#include "core/graph/view.h"

struct gantry_tensor {
    handle handle;
    gantry_tensor_info info;
    view view;    /* from `lowest` */
    char *lowest; /* the first of the bytes that it spans, whatever the strides' signs */
    size_t bytes;
    bool is_aligned;            /* if not, only memcpy() may read it */
    const gantry_tensor *whole; /* what it is some rows of, or itself */
};

/* Fails for anything but a tensor. */
gantry_status tensor_check(const gantry_tensor *tensor);

/* A tensor that owns a copy of row-major data. */
gantry_status tensor_copy(gantry_dtype dtype, int rank, const int64_t *shape, const void *data,
                          gantry_tensor **tensor);

/* Some rows of a row-major matrix, sharing its data. If it is packed, they start a tile. */
gantry_status tensor_rows(gantry_tensor *matrix, int64_t first, int64_t count,
                          gantry_tensor **rows);

#endif
