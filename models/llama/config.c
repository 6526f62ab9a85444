/* Reads a Llama's settings from GGUF metadata or from config.json. */
#include "models/llama/llama.h"

#define MAX_LAYERS 1024
#define MAX_WIDTH (1 << 20)

typedef struct config_keys {
    const char *architecture, *layers, *width, *hidden, *heads, *key_heads, *head_size, *vocabulary,
        *context, *epsilon, *rope_base;
    const fixed_field *fixed;
} config_keys;

static const fixed_field gguf_fixed[] = {
    {"general.architecture", "llama"},
    {"split.count", "1"},
    {"llama.expert_count", "0"},
    {"llama.rope.scaling.type", "none"},
    {"llama.rope.scaling.factor", "1"},
    {"llama.rope.scaling.attn_factor", "1"},
    {"llama.rope.scale_linear", "1"},
    {"llama.attention.causal", "true"},
    {"llama.attention.sliding_window", "0"},
    {"llama.attention.scale", "0"},
    {NULL, NULL},
};

static const fixed_field hugging_face_fixed[] = {
    {"model_type", "llama"},
    {"hidden_act", "silu"},
    {"attention_bias", "false"},
    {"mlp_bias", "false"},
    {"quantization_config.quant_method", ""},
    {"quantization_config", ""},
    {"quantization", ""},
    {"rope_scaling.rope_type", "default"},
    {"rope_scaling.type", "default"},
    {"rope_scaling.factor", "1"},
    {"rope_parameters.rope_type", "default"},
    {"rope_parameters.type", "default"},
    {"rope_parameters.partial_rotary_factor", "1"},
    {"partial_rotary_factor", "1"},
    {"rope_interleaved", "false"},
    {"sliding_window", ""},
    {NULL, NULL},
};

static const config_keys keys_by_format[LLAMA_FORMATS] = {
    [LLAMA_GGUF] =
        {
            .architecture = "general.architecture",
            .layers = "llama.block_count",
            .width = "llama.embedding_length",
            .hidden = "llama.feed_forward_length",
            .heads = "llama.attention.head_count",
            .key_heads = "llama.attention.head_count_kv",
            .head_size = "llama.attention.key_length",
            .vocabulary = "llama.vocab_size",
            .context = "llama.context_length",
            .epsilon = "llama.attention.layer_norm_rms_epsilon",
            .rope_base = "llama.rope.freq_base",
            .fixed = gguf_fixed,
        },
    [LLAMA_HUGGING_FACE] =
        {
            .architecture = "model_type",
            .layers = "num_hidden_layers",
            .width = "hidden_size",
            .hidden = "intermediate_size",
            .heads = "num_attention_heads",
            .key_heads = "num_key_value_heads",
            .head_size = "head_dim",
            .vocabulary = "vocab_size",
            .context = "max_position_embeddings",
            .epsilon = "rms_norm_eps",
            .rope_base = "rope_theta",
            .fixed = hugging_face_fixed,
        },
};

static gantry_status read_sizes(const json_t *fields, const config_keys *keys, llama_config *config)
{
    TRY(field_integer(fields, keys->layers, 1, MAX_LAYERS, &config->layers));
    TRY(field_integer(fields, keys->width, 1, MAX_WIDTH, &config->width));
    TRY(field_integer(fields, keys->hidden, 1, MAX_WIDTH, &config->hidden));
    TRY(field_integer(fields, keys->vocabulary, 0, MAX_VOCABULARY, &config->vocabulary));
    TRY(field_integer(fields, keys->context, 0, INT32_MAX, &config->trained_context));
    TRY(field_integer(fields, keys->heads, 1, config->width, &config->heads));
    config->key_heads = config->heads;
    TRY(field_integer(fields, keys->key_heads, 1, config->heads, &config->key_heads));
    if (config->heads % config->key_heads != 0) {
        return FAIL(GANTRY_ERROR_FILE, "%s is not a multiple of %s", keys->heads, keys->key_heads);
    }
    config->head_size = config->width / config->heads;
    TRY(field_integer(fields, keys->head_size, 1, MAX_WIDTH, &config->head_size));
    config->rope_size = config->head_size;
    return GANTRY_OK;
}

static gantry_status read_reals(const json_t *fields, const config_keys *keys, llama_config *config)
{
    /* GGUF has no default epsilon; the other defaults are those of transformers. */
    config->epsilon = keys == &keys_by_format[LLAMA_GGUF] ? -1 : 1e-6;
    config->rope_base = 10000;
    TRY(field_real(fields, keys->epsilon, 0, 1, &config->epsilon));
    TRY(field_real(fields, keys->rope_base, 1, 1e30, &config->rope_base));
    return field_real(fields, "rope_parameters.rope_theta", 1, 1e30, &config->rope_base);
}

gantry_status llama_read_config(const json_t *fields, llama_format format, llama_config *config)
{
    const config_keys *keys = &keys_by_format[format];
    if (field_find(fields, keys->architecture) == NULL) {
        return FAIL(GANTRY_ERROR_FILE, "%s is missing", keys->architecture);
    }
    TRY(fields_check_fixed(fields, keys->fixed));
    TRY(read_sizes(fields, keys, config));
    TRY(read_reals(fields, keys, config));
    if (format == LLAMA_GGUF) {
        /* Conversion to GGUF reorders the rows of queries and keys, so that pairs are adjacent. */
        config->rope_interleaved = true;
        config->may_tie = true;
        TRY(field_integer(fields, "llama.rope.dimension_count", 1, config->head_size,
                          &config->rope_size));
    } else {
        TRY(field_flag(fields, "tie_word_embeddings", &config->may_tie));
    }
    if (config->rope_size % 2 != 0) {
        return FAIL(GANTRY_ERROR_FILE, "RoPE cannot pair the %" PRId64 " elements of a head",
                    config->rope_size);
    }
    return GANTRY_OK;
}
