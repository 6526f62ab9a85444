/* Llama models with seeded random weights, for demonstrations, benchmarks and tests. */
#ifndef GANTRY_TOOLS_RANDOM_H
#define GANTRY_TOOLS_RANDOM_H

#include <gantry/gantry.h>

#include <jansson.h>

typedef struct random_shape {
    const char *name;
    int layers;
    int width;
    int hidden;
    int heads;
    int key_heads;
    int vocabulary;
    bool tied;
} random_shape;

/* Change the two objects freely before writing. */
typedef struct random_model {
    json_t *metadata; /* GGUF's keys: numbers, flags, strings, and lists of strings or integers */
    json_t *tensors;  /* a name -> [dtype, rows, columns], with 0 rows for a vector */
    uint64_t seed;
} random_model;

/* `type` is a mix such as q4_k_m, or else a dtype's name, perhaps after "pure-". Free the model
 * even if this fails. */
gantry_status random_model_describe(const random_shape *shape, const char *type, uint64_t seed,
                                    random_model *model);
void random_model_free(random_model *model);

/* Makes a Llama a "qwen2" or a "qwen3". */
gantry_status random_model_set_family(random_model *model, const char *family);

/* Its steps, which give false or NULL if memory runs out. The first adds to each layer a vector as
 * long as one of `parts` of a matrix's rows; the second gives the metadata under another name. */
bool random_model_add_vector(random_model *model, const char *name, const char *matrix, int parts);
json_t *random_model_rename(const random_model *model, const char *family);

typedef struct random_tensor {
    gantry_dtype dtype;
    bool vector;
    size_t rows;
    size_t columns;
    size_t row_bytes;
    uint64_t seed;
} random_tensor;

random_tensor random_model_tensor(const random_model *model, const char *name);

/* A vector's values are near 1. A matrix has mean 0, and keeps the size of what it multiplies. */
void random_tensor_row(const random_tensor *tensor, size_t row, void *data);

/* Writes GGUF. `progress` gets the number of each tensor in turn, and may be NULL. */
gantry_status random_model_write(const random_model *model, const char *path,
                                 void (*progress)(size_t tensor, size_t count));

#endif
