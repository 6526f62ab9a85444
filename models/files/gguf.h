/* GGUF files: metadata, a list of tensors, and their data. */
#ifndef GANTRY_MODELS_GGUF_H
#define GANTRY_MODELS_GGUF_H

#include "models/files/archive.h"
#include "models/files/fields.h"

typedef struct gguf {
    const char *path; /* the caller's */
    int64_t parts;    /* the files that the model is split into */
    mapping *file;
    /* The metadata. Arrays can be long, so they stay in the file: each is [its offset] here. */
    json_t *fields;
    uint64_t tensor_count;
    span rest; /* what follows the metadata */
} gguf;

/* Reads the metadata, which for any part of a split model is that of the first. Close it even if
 * this fails. */
gantry_status gguf_open(const char *path, gguf *self);
void gguf_close(gguf *self);

/* Those of all parts. */
gantry_status gguf_read_tensors(const gguf *self, archive *tensors);

typedef enum gguf_type { GGUF_I32 = 5, GGUF_F32 = 6, GGUF_STRING = 8, GGUF_ARRAY = 9 } gguf_type;

/* An array whose bounds have been checked. Take at most `count` elements from it. */
typedef struct gguf_array {
    uint64_t count;
    span rest;
} gguf_array;

gantry_status gguf_find_array(const gguf *self, const char *key, gguf_type type, gguf_array *array);
span gguf_next_string(gguf_array *array);
int32_t gguf_next_i32(gguf_array *array);
float gguf_next_f32(gguf_array *array);

#endif
