/* Finds a Llama's weights in a file and checks their shapes. */
#include "models/llama/llama.h"

#include <stdio.h>

static const char *const layer_prefixes[LLAMA_FORMATS] = {"blk", "model.layers"};

static const char *const weight_names[LLAMA_WEIGHTS][LLAMA_FORMATS] = {
    [LLAMA_EMBEDDING] = {"token_embd", "model.embed_tokens"},
    [LLAMA_OUTPUT_NORM] = {"output_norm", "model.norm"},
    [LLAMA_OUTPUT] = {"output", "lm_head"},
    [LLAMA_ATTENTION_NORM] = {"attn_norm", "input_layernorm"},
    [LLAMA_QUERY] = {"attn_q", "self_attn.q_proj"},
    [LLAMA_KEY] = {"attn_k", "self_attn.k_proj"},
    [LLAMA_VALUE] = {"attn_v", "self_attn.v_proj"},
    [LLAMA_ATTENTION_OUTPUT] = {"attn_output", "self_attn.o_proj"},
    [LLAMA_FEED_NORM] = {"ffn_norm", "post_attention_layernorm"},
    [LLAMA_GATE] = {"ffn_gate", "mlp.gate_proj"},
    [LLAMA_UP] = {"ffn_up", "mlp.up_proj"},
    [LLAMA_DOWN] = {"ffn_down", "mlp.down_proj"},
};

typedef struct weight_shape {
    int rank;
    int64_t shape[2];
} weight_shape;

static weight_shape expected_shape(const llama_config *config, llama_weight weight)
{
    switch (weight) {
    case LLAMA_EMBEDDING:
    case LLAMA_OUTPUT:
        return (weight_shape){2, {config->vocabulary, config->width}};
    case LLAMA_QUERY:
        return (weight_shape){2, {config->heads * config->head_size, config->width}};
    case LLAMA_KEY:
    case LLAMA_VALUE:
        return (weight_shape){2, {config->key_heads * config->head_size, config->width}};
    case LLAMA_ATTENTION_OUTPUT:
        return (weight_shape){2, {config->width, config->heads * config->head_size}};
    case LLAMA_GATE:
    case LLAMA_UP:
        return (weight_shape){2, {config->hidden, config->width}};
    case LLAMA_DOWN:
        return (weight_shape){2, {config->width, config->hidden}};
    default:
        return (weight_shape){1, {config->width}};
    }
}

typedef struct shape_text {
    char text[24 * GANTRY_MAX_RANK];
} shape_text;

static shape_text show_shape(int rank, const int64_t *shape)
{
    shape_text result = {""};
    for (int axis = 0; axis < rank; axis++) {
        size_t used = strlen(result.text);
        snprintf(result.text + used, sizeof result.text - used, "%s%" PRId64, axis > 0 ? ", " : "",
                 shape[axis]);
    }
    return result;
}

static gantry_status check_weight(const stored_tensor *stored, weight_shape expected)
{
    const gantry_dtype_info *type = gantry_dtype_describe(stored->dtype);
    if (type->block_values == 1 && stored->dtype != GANTRY_F32 && stored->dtype != GANTRY_F16 &&
        stored->dtype != GANTRY_BF16) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED,
                    "%s: type %s is unsupported (supported: f32, f16, bf16 and block formats)",
                    stored->name, type->name);
    }
    if (stored->rank != expected.rank ||
        memcmp(stored->shape, expected.shape, sizeof expected.shape) != 0) {
        return FAIL(GANTRY_ERROR_FILE, "%s has shape [%s]; the model's settings call for [%s]",
                    stored->name, show_shape(stored->rank, stored->shape).text,
                    show_shape(expected.rank, expected.shape).text);
    }
    return GANTRY_OK;
}

static gantry_status take_weight(llama *self, llama_format format, archive *tensors, int64_t layer,
                                 llama_weight weight)
{
    char name[MAX_TENSOR_NAME + 1];
    if (weight < LLAMA_ATTENTION_NORM) {
        snprintf(name, sizeof name, "%s.weight", weight_names[weight][format]);
    } else {
        snprintf(name, sizeof name, "%s.%" PRId64 ".%s.weight", layer_prefixes[format], layer,
                 weight_names[weight][format]);
    }
    const stored_tensor *stored = archive_take(tensors, name);
    if (stored == NULL) {
        bool tied = weight == LLAMA_OUTPUT && self->config.may_tie;
        return tied ? GANTRY_OK : FAIL(GANTRY_ERROR_FILE, "tensor %s is missing", name);
    }
    if (self->config.vocabulary == 0) {
        int64_t rows = stored->shape[0];
        self->config.vocabulary = rows < 1 ? 1 : rows > MAX_VOCABULARY ? MAX_VOCABULARY : rows;
    }
    TRY(check_weight(stored, expected_shape(&self->config, weight)));
    self->layer_parameters += weight >= LLAMA_ATTENTION_NORM ? stored->count : 0;
    named_tensor *slot = &self->weights[layer][weight];
    slot->name = stored->name;
    if (stored->rank == 1 && stored->dtype != GANTRY_F32) {
        return archive_decode(tensors, stored, &slot->tensor);
    }
    return archive_tensor(tensors, stored, &slot->tensor);
}

static gantry_status refuse_others(const archive *tensors)
{
    for (size_t i = 0; i < tensors->count; i++) {
        const char *name = tensors->tensors[i].name;
        /* Older checkpoints store these frequencies, which transformers computes anew. */
        if (!tensors->tensors[i].taken && strstr(name, "rotary_emb.inv_freq") == NULL) {
            return FAIL(GANTRY_ERROR_UNSUPPORTED,
                        "tensor %s is unsupported (supported: the weights of the stated layers of "
                        "a Llama without biases, experts or RoPE scaling)",
                        name);
        }
    }
    return GANTRY_OK;
}

gantry_status llama_take_weights(llama *self, llama_format format, archive *tensors)
{
    self->weights = calloc((size_t)self->config.layers, sizeof *self->weights);
    if (self->weights == NULL) {
        return FAIL_MEMORY("the list of weights");
    }
    for (int64_t layer = 0; layer < self->config.layers; layer++) {
        llama_weight first = layer == 0 ? LLAMA_EMBEDDING : LLAMA_ATTENTION_NORM;
        for (llama_weight weight = first; weight < LLAMA_WEIGHTS; weight++) {
            TRY(take_weight(self, format, tensors, layer, weight));
        }
    }
    return refuse_others(tensors);
}

void llama_close(llama *self)
{
    for (int64_t layer = 0; self->weights != NULL && layer < self->config.layers; layer++) {
        for (int weight = 0; weight < LLAMA_WEIGHTS; weight++) {
            gantry_release(self->weights[layer][weight].tensor);
        }
    }
    free(self->weights);
}
