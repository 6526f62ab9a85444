/* The named tensors of a GGUF or safetensors file. */
#ifndef GANTRY_MODELS_ARCHIVE_H
#define GANTRY_MODELS_ARCHIVE_H

#include "models/files/mapping.h"

#define MAX_TENSORS 65536
#define MAX_TENSOR_NAME 255

typedef struct stored_tensor {
    char name[MAX_TENSOR_NAME + 1];
    gantry_dtype dtype;
    int rank;
    int64_t shape[GANTRY_MAX_RANK]; /* in NumPy's order */
    uint64_t offset;                /* from the start of the file's data */
    uint64_t count;
    uint64_t bytes;
    bool taken; /* a reader has found a use for it */
} stored_tensor;

typedef struct archive {
    mapping *file;
    uint64_t data_start;
    stored_tensor *tensors;
    size_t count;
} archive;

/* A reader reserves the tensors, gives each its name, dtype, shape and offset, and then finishes,
 * which checks that they have distinct names and lie apart inside the file. */
gantry_status archive_reserve(archive *self, uint64_t count);
gantry_status stored_tensor_name(stored_tensor *tensor, span name);
gantry_status stored_tensor_measure(stored_tensor *tensor);
gantry_status archive_finish(archive *self);

/* Also for one that is zeroed or was read in part. */
void archive_close(archive *self);

/* Finds a tensor and marks it as taken; NULL if there is none. */
stored_tensor *archive_take(archive *self, const char *name);

/* A handle that keeps the file mapped. */
gantry_status archive_tensor(const archive *self, const stored_tensor *stored,
                             gantry_tensor **tensor);

/* A handle on a copy in f32. */
gantry_status archive_decode(const archive *self, const stored_tensor *stored,
                             gantry_tensor **tensor);

gantry_status safetensors_open(const char *path, archive *self);

#endif
