/* Builds a model's graph for given inputs, computing on the way all that does not depend on them.
 */
#ifndef GANTRY_MODELS_ONNX_BUILD_H
#define GANTRY_MODELS_ONNX_BUILD_H

#include "models/onnx/model.h"

enum { MOST_PRECOMPUTED = 4 }; /* by one node */

/* Constants that come from the weights alone. A session keeps them, so that its plans share them.
 */
typedef struct lasting {
    gantry_tensor *value;
    gantry_tensor *precomputed[MOST_PRECOMPUTED];
} lasting;

/* What a value of the model has become. */
typedef struct slot {
    gantry_value *value;   /* in the graph */
    gantry_tensor *tensor; /* its data, if that is known */
    size_t uses;           /* so far */
    bool owns_tensor;
    bool is_lasting;
    bool is_channels_last; /* in memory; the value's shape is always the model's */
} slot;

typedef struct build {
    const gantry_onnx *model;
    gantry_graph *graph;
    gantry_scheduler *folder; /* on the CPU */
    lasting *lasting;         /* one for each value, like the slots */
    slot *slots;
    double growth;        /* of the constants, in elements */
    gantry_status status; /* the first failure that is not a graph's own */
    char message[512];
} build;

static inline slot *slot_of(const build *self, const onnx_value *value)
{
    return &self->slots[value->index];
}

/* The graph's inputs and outputs are named for their places, because a model's names may clash. */
typedef struct port_name {
    char text[96];
} port_name;

port_name onnx_port_name(const char *role, size_t index, const char *name);

/* `inputs` are in the model's order. `outputs` gets the values of the graph's outputs. */
gantry_status onnx_build(build *self, gantry_tensor *const *inputs, gantry_value **outputs);

/* A better value for the node's output, if it ends a known pattern; else NULL. */
gantry_value *onnx_recognize(step *self);

#endif
