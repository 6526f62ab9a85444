/* The Llama architecture: its settings and weights as files give them, and its graph. */
#ifndef GANTRY_MODELS_LLAMA_H
#define GANTRY_MODELS_LLAMA_H

#include "models/files/archive.h"
#include "models/files/fields.h"

typedef enum llama_format { LLAMA_GGUF, LLAMA_HUGGING_FACE, LLAMA_FORMATS } llama_format;

typedef struct llama_config {
    int64_t layers;
    int64_t width;
    int64_t hidden;
    int64_t heads;
    int64_t key_heads;
    int64_t head_size;
    int64_t rope_size;  /* the elements of a head that rotate */
    int64_t vocabulary; /* 0 leaves it to the embedding */
    int64_t trained_context;
    double epsilon;
    double rope_base;
    bool rope_interleaved;
    bool may_tie; /* the embedding stands in for missing output weights */
} llama_config;

typedef enum llama_weight {
    LLAMA_EMBEDDING,
    LLAMA_OUTPUT_NORM,
    LLAMA_OUTPUT,
    /* Each layer has the rest. */
    LLAMA_ATTENTION_NORM,
    LLAMA_QUERY,
    LLAMA_KEY,
    LLAMA_VALUE,
    LLAMA_ATTENTION_OUTPUT,
    LLAMA_FEED_NORM,
    LLAMA_GATE,
    LLAMA_UP,
    LLAMA_DOWN,
    LLAMA_WEIGHTS
} llama_weight;

typedef struct named_tensor {
    const char *name;
    gantry_tensor *tensor; /* NULL for tied output weights */
} named_tensor;

typedef struct llama {
    llama_config config;
    named_tensor (*weights)[LLAMA_WEIGHTS]; /* by layer; the first has those of no layer too */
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
