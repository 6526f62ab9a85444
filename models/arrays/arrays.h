/* An open array, and what its readers share. */
#ifndef GANTRY_MODELS_ARRAYS_H
#define GANTRY_MODELS_ARRAYS_H

#include "models/files/archive.h"

#include <gantry/arrays.h>

#define NPY_MAGIC "\x93NUMPY"
#define TET_MAGIC "TETR"

struct gantry_array_file {
    gantry_source source;
    int64_t shape[GANTRY_MAX_RANK];
    int64_t strides[GANTRY_MAX_RANK];
    char *path;
    mapping *file;
    archive tensors;
    const stored_tensor *blocks; /* a tensor in a block format */
    struct tet *tet;
};

/* These read the header of the mapped file, and fill in the source. */
gantry_status npy_open(gantry_array_file *self);
gantry_status tet_open(gantry_array_file *self, const char *name);

/* NULL is ignored. */
void tet_close(struct tet *self);

void array_describe(gantry_array_file *self, const stored_tensor *stored, const void *data);

/* The names of a file's arrays, for a message. */
typedef struct name_list {
    size_t count;
    char text[400];
} name_list;

void name_list_add(name_list *names, span name);

/* Fails: no array has the name, or none was given and there is not just one. */
gantry_status name_list_refuse(const name_list *names, const char *wanted);

/* Calls `take` for each stretch of a box that is contiguous in a row-major array, in order. */
typedef gantry_status run_taker(void *context, uint64_t first, uint64_t count);
gantry_status for_each_run(int rank, const int64_t *shape, const int64_t *start,
                           const int64_t *count, run_taker *take, void *context);

#endif
