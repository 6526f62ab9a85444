/* Reads a model's settings from GGUF metadata or from config.json. */
#include "models/llama/llama.h"

#include <stdio.h>

#define MAX_WIDTH (1 << 20)

#define WEIGHT(name) LLAMA_BIT(LLAMA_##name, LLAMA_WEIGHT)
#define BIAS(name) LLAMA_BIT(LLAMA_##name, LLAMA_BIAS)
#define HEAD_NORMS (WEIGHT(QUERY_NORM) | WEIGHT(KEY_NORM))
#define HEAD_BIASES (BIAS(QUERY) | BIAS(KEY) | BIAS(VALUE))
#define ATTENTION_BIASES (HEAD_BIASES | BIAS(ATTENTION_OUTPUT))
#define FEED_BIASES (BIAS(GATE) | BIAS(UP) | BIAS(DOWN))
#define ALL_WEIGHTS (LLAMA_BIT(0, LLAMA_BIAS) - 1)
#define COMMON_WEIGHTS (ALL_WEIGHTS & ~(HEAD_NORMS | WEIGHT(OUTPUT) | WEIGHT(ROPE_DIVISORS)))

typedef enum windowing { NO_WINDOW, WINDOW_BY_DEFAULT, WINDOW_ON_REQUEST } windowing;

typedef struct architecture {
    const char *name;
    uint32_t tensors; /* besides the common ones */
    bool reordered;   /* conversion to GGUF makes the rows that RoPE pairs adjacent */
    windowing window; /* in config.json */
} architecture;

static const architecture architectures[] = {
    {"llama", 0, true, NO_WINDOW},
    {"qwen2", HEAD_BIASES, false, WINDOW_ON_REQUEST},
    {"qwen3", HEAD_NORMS, false, WINDOW_ON_REQUEST},
    {"mistral", 0, true, WINDOW_BY_DEFAULT},
};

/* In the same order. */
static const char *const architecture_names[LLAMA_FORMATS] = {"llama, qwen2, qwen3",
                                                              "llama, qwen2, qwen3, mistral"};

typedef enum setting {
    ARCHITECTURE,
    LAYERS,
    WIDTH,
    HIDDEN,
    HEADS,
    KEY_HEADS,
    HEAD_SIZE,
    VOCABULARY,
    CONTEXT,
    EPSILON,
    ROPE_BASE,
    SETTINGS
} setting;

/* In GGUF, the architecture's name goes before a key that starts with a dot. */
static const char *const keys[SETTINGS][LLAMA_FORMATS] = {
    [ARCHITECTURE] = {"general.architecture", "model_type"},
    [LAYERS] = {".block_count", "num_hidden_layers"},
    [WIDTH] = {".embedding_length", "hidden_size"},
    [HIDDEN] = {".feed_forward_length", "intermediate_size"},
    [HEADS] = {".attention.head_count", "num_attention_heads"},
    [KEY_HEADS] = {".attention.head_count_kv", "num_key_value_heads"},
    [HEAD_SIZE] = {".attention.key_length", "head_dim"},
    [VOCABULARY] = {".vocab_size", "vocab_size"},
    [CONTEXT] = {".context_length", "max_position_embeddings"},
    [EPSILON] = {".attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    [ROPE_BASE] = {".rope.freq_base", "rope_theta"},
};

static const fixed_field gguf_fixed[] = {
    {".expert_count", "0"},
    {".rope.scaling.type", "none"},
    {".rope.scaling.factor", "1"},
    {".rope.scaling.attn_factor", "1"},
    {".rope.scale_linear", "1"},
    {".attention.causal", "true"},
    {".attention.sliding_window_pattern", ""},
    {".attention.scale", "0"},
    {NULL, NULL},
};

static const fixed_field hugging_face_fixed[] = {
    {"hidden_act", "silu, swish"},
    {"quantization_config.quant_method", ""},
    {"quantization_config", ""},
    {"quantization", ""},
    {"partial_rotary_factor", "1"},
    {"rope_interleaved", "false"},
    {"no_rope_layers", ""},
    {"is_causal", "true"},
    {"use_bidirectional_attention", "false"},
    {NULL, NULL},
};

static const fixed_field rope_fixed[] = {{"partial_rotary_factor", "1"},
                                         {"full_attention", ""},
                                         {"sliding_attention", ""},
                                         {NULL, NULL}};

typedef struct reader {
    const json_t *fields;
    llama_format format;
    const architecture *kind;
    llama_config *config;
} reader;

typedef struct full_key {
    char text[64];
} full_key;

static full_key expand(const reader *self, const char *key)
{
    full_key result;
    snprintf(result.text, sizeof result.text, "%s%s", *key == '.' ? self->kind->name : "", key);
    return result;
}

static full_key key_of(const reader *self, setting which)
{
    return expand(self, keys[which][self->format]);
}

static gantry_status read_size(const reader *self, setting which, int64_t least, int64_t most,
                               int64_t *value)
{
    return field_integer(self->fields, key_of(self, which).text, least, most, value);
}

static gantry_status read_sizes(const reader *self)
{
    llama_config *config = self->config;
    TRY(read_size(self, LAYERS, 1, MAX_LAYERS, &config->layers));
    TRY(read_size(self, WIDTH, 1, MAX_WIDTH, &config->width));
    TRY(read_size(self, HIDDEN, 1, MAX_WIDTH, &config->hidden));
    TRY(read_size(self, VOCABULARY, 0, MAX_VOCABULARY, &config->vocabulary));
    TRY(read_size(self, CONTEXT, 0, INT32_MAX, &config->trained_context));
    TRY(read_size(self, HEADS, 1, config->width, &config->heads));
    config->key_heads = config->heads;
    TRY(read_size(self, KEY_HEADS, 1, config->heads, &config->key_heads));
    if (config->heads % config->key_heads != 0) {
        return FAIL(GANTRY_ERROR_FILE, "%s is not a multiple of %s", key_of(self, HEADS).text,
                    key_of(self, KEY_HEADS).text);
    }
    /* Qwen3's heads have a size of their own, whatever the width. */
    bool own_size = self->format == LLAMA_HUGGING_FACE && self->kind->tensors == HEAD_NORMS;
    config->head_size = own_size ? 128 : config->width / config->heads;
    TRY(read_size(self, HEAD_SIZE, 1, MAX_WIDTH, &config->head_size));
    config->rope_size = config->head_size;
    return GANTRY_OK;
}

static gantry_status read_reals(const reader *self)
{
    llama_config *config = self->config;
    /* GGUF has no default epsilon; the other defaults are those of transformers. */
    config->epsilon = self->format == LLAMA_GGUF ? -1 : 1e-6;
    config->rope_base = 10000;
    TRY(field_real(self->fields, key_of(self, EPSILON).text, 0, 1, &config->epsilon));
    return field_real(self->fields, key_of(self, ROPE_BASE).text, 1, 1e30, &config->rope_base);
}

/* GGUF has no settings for biases and RoPE scaling: it has their tensors, or not. */
static gantry_status read_gguf(const reader *self)
{
    llama_config *config = self->config;
    config->rope_interleaved = self->kind->reordered;
    config->optional = WEIGHT(OUTPUT) | WEIGHT(ROPE_DIVISORS) | ATTENTION_BIASES | FEED_BIASES;
    TRY(field_integer(self->fields, expand(self, ".attention.sliding_window").text, 0, INT32_MAX,
                      &config->window));
    return field_integer(self->fields, expand(self, ".rope.dimension_count").text, 1,
                         config->head_size, &config->rope_size);
}

static gantry_status read_rope(const json_t *fields, llama_config *config)
{
    const char *key = field_find(fields, "rope_type") != NULL ? "rope_type" : "type";
    size_t is_llama3 = 0;
    if (fields != NULL && !json_is_object(fields)) {
        return FAIL(GANTRY_ERROR_FILE, "it is not an object");
    }
    TRY(value_choose(key, field_find(fields, key), "default, llama3", &is_llama3));
    TRY(fields_check_fixed(fields, rope_fixed));
    TRY(field_real(fields, "rope_theta", 1, 1e30, &config->rope_base));
    if (!is_llama3) {
        return value_choose("factor", field_find(fields, "factor"), "1", NULL);
    }
    rope_scaling *scaling = &config->scaling;
    *scaling = (rope_scaling){.context = (double)config->trained_context};
    TRY(field_real(fields, "factor", MIN_ROPE_DIVISOR, 1e9, &scaling->factor));
    TRY(field_real(fields, "low_freq_factor", 1e-9, 1e9, &scaling->low));
    TRY(field_real(fields, "high_freq_factor", scaling->low, 1e9, &scaling->high));
    return field_real(fields, "original_max_position_embeddings", 1, 1e12, &scaling->context);
}

/* Newer files list the layers that have the window; older Qwens give the first. */
static gantry_status read_layer_types(const reader *self, int64_t first)
{
    llama_config *config = self->config;
    const json_t *types = field_find(self->fields, "layer_types");
    if (types != NULL && json_array_size(types) != (size_t)config->layers) {
        return FAIL(GANTRY_ERROR_FILE, "layer_types is not a list of %" PRId64, config->layers);
    }
    for (int64_t layer = 0; layer < config->layers; layer++) {
        size_t slides = layer >= first;
        TRY(value_choose("layer_types", json_array_get(types, (size_t)layer),
                         "full_attention, sliding_attention", &slides));
        if (slides && types != NULL && config->window == 0) {
            return FAIL(GANTRY_ERROR_FILE, "layer_types has sliding_attention, with no window");
        }
        config->sees_all[layer] = !slides;
    }
    return GANTRY_OK;
}

static gantry_status read_window(const reader *self)
{
    const char *key = "sliding_window";
    bool used = self->kind->window == WINDOW_BY_DEFAULT;
    int64_t first = 0;
    if (self->kind->window == NO_WINDOW) {
        TRY(value_choose(key, field_find(self->fields, key), "", NULL));
    } else if (self->kind->window == WINDOW_ON_REQUEST) {
        first = 28;
        TRY(field_flag(self->fields, "use_sliding_window", &used));
        TRY(field_integer(self->fields, "max_window_layers", 0, INT32_MAX, &first));
    }
    /* Here a null is not the same as no field. */
    if (used && !json_is_null(json_object_get(self->fields, key))) {
        self->config->window = 4096;
        TRY(field_integer(self->fields, key, 1, INT32_MAX, &self->config->window));
    }
    return read_layer_types(self, first);
}

static gantry_status read_hugging_face(const reader *self)
{
    static const char *const rope_keys[] = {"rope_parameters", "rope_scaling"};
    llama_config *config = self->config;
    bool tied = false;
    bool attention_biases = false;
    bool feed_biases = false;
    TRY(field_flag(self->fields, "tie_word_embeddings", &tied));
    TRY(field_flag(self->fields, "attention_bias", &attention_biases));
    TRY(field_flag(self->fields, "mlp_bias", &feed_biases));
    /* Qwen2 has its three biases whatever the file says. */
    attention_biases &= self->kind->tensors != HEAD_BIASES;
    config->optional = WEIGHT(OUTPUT);
    config->required |= (tied ? 0 : WEIGHT(OUTPUT)) | (attention_biases ? ATTENTION_BIASES : 0) |
                        (feed_biases ? FEED_BIASES : 0);
    for (size_t i = 0; i < COUNT_OF(rope_keys); i++) {
        TRY(within(rope_keys[i], read_rope(field_find(self->fields, rope_keys[i]), config)));
    }
    return read_window(self);
}

static gantry_status find_architecture(reader *self)
{
    const char *key = keys[ARCHITECTURE][self->format];
    const json_t *name = field_find(self->fields, key);
    size_t index = 0;
    if (name == NULL) {
        return FAIL(GANTRY_ERROR_FILE, "%s is missing", key);
    }
    TRY(value_choose(key, name, architecture_names[self->format], &index));
    self->kind = &architectures[index];
    self->config->architecture = self->kind->name;
    self->config->required = COMMON_WEIGHTS | self->kind->tensors;
    return GANTRY_OK;
}

gantry_status llama_read_config(const json_t *fields, llama_format format, llama_config *config)
{
    reader self = {.fields = fields, .format = format, .config = config};
    TRY(find_architecture(&self));
    for (const fixed_field *fixed = format == LLAMA_GGUF ? gguf_fixed : hugging_face_fixed;
         fixed->key != NULL; fixed++) {
        full_key key = expand(&self, fixed->key);
        TRY(value_choose(key.text, field_find(fields, key.text), fixed->value, NULL));
    }
    TRY(read_sizes(&self));
    TRY(read_reals(&self));
    TRY(format == LLAMA_GGUF ? read_gguf(&self) : read_hugging_face(&self));
    if (config->rope_size % 2 != 0) {
        return FAIL(GANTRY_ERROR_FILE, "RoPE cannot pair the %" PRId64 " elements of a head",
                    config->rope_size);
    }
    return GANTRY_OK;
}
