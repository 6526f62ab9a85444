/* The named tensors of a GGUF or safetensors file, or of several that hold one model. */
#ifndef GANTRY_MODELS_ARCHIVE_H
#define GANTRY_MODELS_ARCHIVE_H

#include "models/files/mapping.h"

#define MAX_TENSORS 65536
#define MAX_TENSOR_NAME 255
#define MAX_PARTS 1024 /* files in one archive */

typedef struct stored_tensor {
    char name[MAX_TENSOR_NAME + 1];
    gantry_dtype dtype;
    int rank;
    int64_t shape[GANTRY_MAX_RANK]; /* in NumPy's order */
    mapping *file;
    uint64_t offset; /* as read, from the start of the file's data; then from that of the file */
    uint64_t count;
    uint64_t bytes;
    bool taken; /* a reader has found a use for it */
} stored_tensor;

typedef struct archive {
    stored_tensor *tensors;
    size_t count;
} archive;

/* For each file, a reader adds its tensors, gives each its name, dtype, shape and offset, and
 * places them, which checks that they lie apart inside the file. Finishing checks that all names
 * are distinct. */
gantry_status archive_add(archive *self, uint64_t count, stored_tensor **added);
gantry_status stored_tensor_name(stored_tensor *tensor, span name);
gantry_status stored_tensor_measure(stored_tensor *tensor);
gantry_status stored_tensors_place(stored_tensor *tensors, size_t count, mapping *file,
                                   uint64_t data_start);
gantry_status archive_finish(archive *self);

/* Also for one that is zeroed or was read in part. */
void archive_close(archive *self);

/* Finds a tensor and marks it as taken; NULL if there is none. */
stored_tensor *archive_take(archive *self, const char *name);

/* Valid until the archive is closed, and perhaps not aligned. */
const char *archive_data(const archive *self, const stored_tensor *stored);

/* A handle that keeps the file mapped. */
gantry_status archive_tensor(const archive *self, const stored_tensor *stored,
                             gantry_tensor **tensor);

/* A handle on a copy in f32. */
gantry_status archive_decode(const archive *self, const stored_tensor *stored,
                             gantry_tensor **tensor);

gantry_status safetensors_open(const char *path, archive *self);

/* A Hugging Face folder's model.safetensors, or else the shards that its index names. */
gantry_status safetensors_open_folder(const char *folder, archive *self);

#endif
