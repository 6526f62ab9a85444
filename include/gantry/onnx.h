/* ONNX models on Gantry. Link with gantry-models.
 *
 *   named tensors -> session (of a model) -> outputs
 *
 * Errors and structs are as in gantry.h; handles, threads and files as in models.h. */
#ifndef GANTRY_ONNX_H
#define GANTRY_ONNX_H

#include <gantry/gantry.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gantry_onnx gantry_onnx;
typedef struct gantry_onnx_session gantry_onnx_session;

/* ---- Models ---- */

typedef struct gantry_onnx_input_info {
    size_t struct_size;
    const char *name;
    const char *description; /* "i64[batch, 128]" */
    gantry_dtype dtype;
    int rank;                           /* -1 if the file leaves it open */
    const int64_t *shape;               /* -1 where the file leaves an extent open */
    const char *const *dimension_names; /* for each axis; NULL where it has none */
    bool has_default;                   /* it may be left out */
    bool is_fixed; /* its data decides a shape or a branch, so other data needs another plan */
} gantry_onnx_input_info;

typedef struct gantry_onnx_info {
    size_t struct_size;
    int64_t opset;
    size_t node_count;
    uint64_t weight_bytes;
    size_t input_count;
    const gantry_onnx_input_info *const *inputs;
    size_t output_count;
    const char *const *output_names;
} gantry_onnx_info;

/* Reads a model, and the external data that it names in or below its folder. A model with ops or
 * attributes that are not supported gives GANTRY_ERROR_UNSUPPORTED, with a list of them all. */
GANTRY_API gantry_status gantry_onnx_open(const char *path, gantry_onnx **model);
GANTRY_API void gantry_onnx_release(gantry_onnx *model);

/* Valid as long as the model. */
GANTRY_API const gantry_onnx_info *gantry_onnx_describe(const gantry_onnx *model);

/* ---- Sessions ---- */

#define GANTRY_ONNX_DEFAULT_PLANS 8

/* A field that is 0 or NULL takes its default. */
typedef struct gantry_onnx_options {
    size_t struct_size;
    const char *devices;        /* as for gantry_scheduler_create() */
    gantry_precision precision; /* by default, f32 models compute in f32 */
    size_t plans;               /* how many to keep; each has working memory of its own */
} gantry_onnx_options;

typedef struct gantry_onnx_input {
    const char *name;
    gantry_tensor *tensor;
} gantry_onnx_input;

/* A session has a scheduler of its own, and makes plans as it needs them. `options` may be NULL. */
GANTRY_API gantry_status gantry_onnx_session_create(gantry_runtime *runtime, gantry_onnx *model,
                                                    const gantry_onnx_options *options,
                                                    gantry_onnx_session **session);
GANTRY_API void gantry_onnx_session_release(gantry_onnx_session *session);

/* For options and preferences; it ends with the session. Values have their names from the model. */
GANTRY_API gantry_scheduler *gantry_onnx_session_scheduler(gantry_onnx_session *session);

/* Finds or makes the plan for inputs of these shapes, and for the data of those that are fixed. An
 * input of the wrong name, type or shape gets a message that shows what the model expects. The plan
 * is there to compile, describe or cancel, and is valid until the session makes another. */
GANTRY_API gantry_status gantry_onnx_session_plan(gantry_onnx_session *session, size_t count,
                                                  const gantry_onnx_input *inputs,
                                                  gantry_plan **plan);

/* Runs that plan. `outputs` gets the model's outputs in their order, row-major and valid until the
 * session's next call. */
GANTRY_API gantry_status gantry_onnx_session_run(gantry_onnx_session *session, size_t count,
                                                 const gantry_onnx_input *inputs,
                                                 const gantry_tensor_info *const **outputs);

#ifdef __cplusplus
}
#endif

#endif
