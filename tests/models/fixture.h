/* Model files made by the tests, and a plain float64 Llama to compare with. */
#ifndef GANTRY_TESTS_MODELS_FIXTURE_H
#define GANTRY_TESTS_MODELS_FIXTURE_H

#include "tests/support/harness.h"
#include "tools/random/random.h"

#include <gantry/models.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Wide enough for every block format, and a few kilobytes with dense weights. */
extern const random_shape wide_shape;
extern const random_shape narrow_shape;

typedef struct file_bytes {
    char *data; /* with a NUL after the end */
    size_t size;
} file_bytes;

file_bytes read_file(const char *path);
const char *write_file(const char *name, const void *data, size_t size);

/* JSON with single quotes in place of double ones. */
json_t *parse_json(const char *text);

/* Merges such a text into an object, and into the objects in it; a null removes its key. */
void patch_json(json_t *object, const char *changes);

/* Takes over the value. */
const char *write_json(const char *name, json_t *value);

random_model describe_model(const random_shape *shape, const char *type);

/* These give the path of what they wrote. The folder is the test's own; the data in its
 * safetensors file starts `skew` bytes past a multiple of 8. */
const char *write_gguf(const random_model *model);
const char *write_folder(const random_model *model, const char *config_changes, int skew);

/* Adds to each layer the vectors that these name: "qkv" biases, "all" biases, head "norms". */
void add_vectors(random_model *model, const char *kinds);

/* Every third tensor goes to each part. The first gives the path of that part. */
#define PARTS 3
const char *write_gguf_part(const random_model *model, int part, const char *changes);
const char *write_shards(const random_model *model, const char *index_changes);

gantry_status try_model(const char *path);

#define LLAMA3_FACTOR 8

/* The logits after the last token. The caller frees them. A model's keys start with "llama." until
 * it is written, and test.llama3_context and test.first_sliding_layer say what GGUF cannot. */
double *reference_logits(const random_model *model, bool interleaved, const int32_t *tokens,
                         size_t count);
double relative_error(const float *actual, const double *expected, size_t count);

#endif
