/* Finds a Llama's weights in a file and checks their shapes. */
#include "models/llama/llama.h"

#include <stdio.h>

static const char *const layer_prefixes[LLAMA_FORMATS] = {"blk", "model.layers"};

static const char *const part_names[LLAMA_PARTS] = {"weight", "bias"};

typedef enum extent { NONE, WIDTH, HIDDEN, QUERIES, KEYS, HEAD, PAIRS, VOCABULARY } extent;

/* A bias has as many elements as its weight has rows. */
static const struct {
    const char *names[LLAMA_FORMATS];
    extent rows, columns;
} weights[LLAMA_WEIGHTS] = {
    [LLAMA_EMBEDDING] = {{"token_embd", "model.embed_tokens"}, VOCABULARY, WIDTH},
    [LLAMA_OUTPUT_NORM] = {{"output_norm", "model.norm"}, WIDTH, NONE},
    [LLAMA_OUTPUT] = {{"output", "lm_head"}, VOCABULARY, WIDTH},
    [LLAMA_ROPE_DIVISORS] = {{"rope_freqs", NULL}, PAIRS, NONE},
    [LLAMA_ATTENTION_NORM] = {{"attn_norm", "input_layernorm"}, WIDTH, NONE},
    [LLAMA_QUERY] = {{"attn_q", "self_attn.q_proj"}, QUERIES, WIDTH},
    [LLAMA_KEY] = {{"attn_k", "self_attn.k_proj"}, KEYS, WIDTH},
    [LLAMA_VALUE] = {{"attn_v", "self_attn.v_proj"}, KEYS, WIDTH},
    [LLAMA_QUERY_NORM] = {{"attn_q_norm", "self_attn.q_norm"}, HEAD, NONE},
    [LLAMA_KEY_NORM] = {{"attn_k_norm", "self_attn.k_norm"}, HEAD, NONE},
    [LLAMA_ATTENTION_OUTPUT] = {{"attn_output", "self_attn.o_proj"}, WIDTH, QUERIES},
    [LLAMA_FEED_NORM] = {{"ffn_norm", "post_attention_layernorm"}, WIDTH, NONE},
    [LLAMA_GATE] = {{"ffn_gate", "mlp.gate_proj"}, HIDDEN, WIDTH},
    [LLAMA_UP] = {{"ffn_up", "mlp.up_proj"}, HIDDEN, WIDTH},
    [LLAMA_DOWN] = {{"ffn_down", "mlp.down_proj"}, WIDTH, HIDDEN},
};

typedef struct weight_shape {
    int rank;
    int64_t shape[2];
} weight_shape;

static weight_shape expected_shape(const llama_config *config, llama_weight weight, llama_part part)
{
    const int64_t extents[] = {[WIDTH] = config->width,
                               [HIDDEN] = config->hidden,
                               [QUERIES] = config->heads * config->head_size,
                               [KEYS] = config->key_heads * config->head_size,
                               [HEAD] = config->head_size,
                               [PAIRS] = config->rope_size / 2,
                               [VOCABULARY] = config->vocabulary};
    extent columns = part == LLAMA_WEIGHT ? weights[weight].columns : NONE;
    return (weight_shape){columns != NONE ? 2 : 1,
                          {extents[weights[weight].rows], extents[columns]}};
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

static gantry_status take_tensor(llama *self, llama_format format, archive *tensors, int64_t layer,
                                 llama_weight weight, llama_part part)
{
    char name[MAX_TENSOR_NAME + 1];
    uint32_t bit = LLAMA_BIT(weight, part);
    if (((self->config.required | self->config.optional) & bit) == 0) {
        return GANTRY_OK;
    }
    if (weight < LLAMA_ATTENTION_NORM) {
        snprintf(name, sizeof name, "%s.%s", weights[weight].names[format], part_names[part]);
    } else {
        snprintf(name, sizeof name, "%s.%" PRId64 ".%s.%s", layer_prefixes[format], layer,
                 weights[weight].names[format], part_names[part]);
    }
    const stored_tensor *stored = archive_take(tensors, name);
    if (stored == NULL) {
        bool required = (self->config.required & bit) != 0;
        return required ? FAIL(GANTRY_ERROR_FILE, "tensor %s is missing", name) : GANTRY_OK;
    }
    if (self->config.vocabulary == 0) {
        int64_t rows = stored->shape[0];
        self->config.vocabulary = rows < 1 ? 1 : rows > MAX_VOCABULARY ? MAX_VOCABULARY : rows;
    }
    TRY(check_weight(stored, expected_shape(&self->config, weight, part)));
    self->layer_parameters += weight >= LLAMA_ATTENTION_NORM ? stored->count : 0;
    named_tensor *slot = &self->layers[layer][weight][part];
    slot->name = stored->name;
    if (stored->rank == 1 && stored->dtype != GANTRY_F32) {
        return archive_decode(tensors, stored, &slot->tensor);
    }
    return archive_tensor(tensors, stored, &slot->tensor);
}

static gantry_status refuse_others(const llama_config *config, const archive *tensors)
{
    for (size_t i = 0; i < tensors->count; i++) {
        const char *name = tensors->tensors[i].name;
        /* Older checkpoints store these frequencies, which transformers computes anew. */
        if (!tensors->tensors[i].taken && strstr(name, "rotary_emb.inv_freq") == NULL) {
            return FAIL(GANTRY_ERROR_UNSUPPORTED,
                        "tensor %s is unsupported (supported: those that the settings of this %s "
                        "call for, in %" PRId64 " layers)",
                        name, config->architecture, config->layers);
        }
    }
    return GANTRY_OK;
}

static gantry_status check_divisors(const named_tensor *divisors)
{
    if (divisors->tensor == NULL) {
        return GANTRY_OK;
    }
    const gantry_tensor_info *info = gantry_tensor_describe(divisors->tensor);
    const float *values = info->data;
    for (int64_t i = 0; i < info->shape[0]; i++) {
        if (!(values[i] >= MIN_ROPE_DIVISOR)) {
            return FAIL(GANTRY_ERROR_FILE, "%s holds %g; the least is %g", divisors->name,
                        values[i], MIN_ROPE_DIVISOR);
        }
    }
    return GANTRY_OK;
}

gantry_status llama_take_weights(llama *self, llama_format format, archive *tensors)
{
    self->layers = calloc((size_t)self->config.layers, sizeof *self->layers);
    if (self->layers == NULL) {
        return FAIL_MEMORY("the list of weights");
    }
    for (int64_t layer = 0; layer < self->config.layers; layer++) {
        llama_weight first = layer == 0 ? LLAMA_EMBEDDING : LLAMA_ATTENTION_NORM;
        for (llama_weight weight = first; weight < LLAMA_WEIGHTS; weight++) {
            TRY(take_tensor(self, format, tensors, layer, weight, LLAMA_WEIGHT));
            TRY(take_tensor(self, format, tensors, layer, weight, LLAMA_BIAS));
        }
    }
    TRY(check_divisors(&self->layers[0][LLAMA_ROPE_DIVISORS][LLAMA_WEIGHT]));
    return refuse_others(&self->config, tensors);
}

void llama_close(llama *self)
{
    for (int64_t layer = 0; self->layers != NULL && layer < self->config.layers; layer++) {
        for (int weight = 0; weight < LLAMA_WEIGHTS; weight++) {
            gantry_release(self->layers[layer][weight][LLAMA_WEIGHT].tensor);
            gantry_release(self->layers[layer][weight][LLAMA_BIAS].tensor);
        }
    }
    free(self->layers);
}
