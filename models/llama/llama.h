/* Llama and the architectures that vary it: settings and weights as files give them, and the graph.
 */
#ifndef GANTRY_MODELS_LLAMA_H
#define GANTRY_MODELS_LLAMA_H

#include "models/files/archive.h"
#include "models/files/fields.h"

typedef enum llama_format { LLAMA_GGUF, LLAMA_HUGGING_FACE, LLAMA_FORMATS } llama_format;

#define MAX_LAYERS 1024
#define MIN_ROPE_DIVISOR 1e-3

typedef enum llama_weight {
    LLAMA_EMBEDDING,
    LLAMA_OUTPUT_NORM,
    LLAMA_OUTPUT,
    LLAMA_ROPE_DIVISORS, /* one for each frequency */
    /* Each layer has the rest. */
    LLAMA_ATTENTION_NORM,
    LLAMA_QUERY,
    LLAMA_KEY,
    LLAMA_VALUE,
    LLAMA_QUERY_NORM, /* this and the next are over each head */
    LLAMA_KEY_NORM,
    LLAMA_ATTENTION_OUTPUT,
    LLAMA_FEED_NORM,
    LLAMA_GATE,
    LLAMA_UP,
    LLAMA_DOWN,
    LLAMA_WEIGHTS
} llama_weight;

typedef enum llama_part { LLAMA_WEIGHT, LLAMA_BIAS, LLAMA_PARTS } llama_part;

/* A set of tensors has this bit for each. */
#define LLAMA_BIT(weight, part) (UINT32_C(1) << ((part)*LLAMA_WEIGHTS + (weight)))
_Static_assert(LLAMA_PARTS *LLAMA_WEIGHTS <= 32, "a set of tensors is 32 bits");

/* Llama 3 divides by `factor` the frequencies that make fewer than `low` turns in `context` tokens,
 * keeps those that make more than `high`, and blends those between. */
typedef struct rope_scaling {
    double factor; /* 0 for none */
    double low;
    double high;
    double context;
} rope_scaling;

typedef struct llama_config {
    const char *architecture;
    int64_t layers;
    int64_t width;
    int64_t hidden;
    int64_t heads;
    int64_t key_heads;
    int64_t head_size;
    int64_t rope_size;  /* the elements of a head that rotate */
    int64_t vocabulary; /* 0 leaves it to the embedding */
    int64_t trained_context;
    int64_t window;            /* how many keys a query sees; 0 for all */
    bool sees_all[MAX_LAYERS]; /* the layers without that window */
    double epsilon;
    double rope_base;
    rope_scaling scaling;
    bool rope_interleaved;
    uint32_t required; /* tensors */
    uint32_t optional; /* without output weights, the embedding stands in */
} llama_config;

typedef struct named_tensor {
    const char *name;
    gantry_tensor *tensor; /* NULL if the model has none */
} named_tensor;

typedef named_tensor llama_layer[LLAMA_WEIGHTS][LLAMA_PARTS];

typedef struct llama {
    llama_config config;
    llama_layer *layers; /* the first has the tensors of no layer too */
    uint64_t layer_parameters;
} llama;

gantry_status llama_read_config(const json_t *fields, llama_format format, llama_config *config);

/* Takes the weights that the config calls for, and refuses an archive that has others. Their names
 * stay in the archive. */
gantry_status llama_take_weights(llama *self, llama_format format, archive *tensors);
void llama_close(llama *self);

/* Sizes "batch" and "length"; inputs "tokens" and "positions", i32 [batch], and output "logits".
 * Unless those are for all rows, the input "last", i32 [1], picks one. */
gantry_status llama_build(const llama *self, int64_t batch, int64_t context, bool all_rows,
                          gantry_graph *graph);

#endif
