/* Lists the metadata and the tensors of a random model. */
#include "tools/random/random.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#define SPACE "\xc4\xa0" /* as byte-level vocabularies spell it */
#define VISIBLE ('~' - '!' + 1)
#define LETTERS 26
#define PURE "pure-"

enum { ORDINARY_TOKEN = 1 };

/* Published files spend more bits on some matrices, so files made here have about their sizes. */
typedef struct type_mix {
    const char *name;
    gantry_dtype most;
    gantry_dtype logits;
    gantry_dtype attention_output;
    gantry_dtype values; /* in one layer of every `period`, like the next */
    gantry_dtype down;
    int period;
} type_mix;

#define MIX(name, most, attention_output, values, down, period)                                    \
    {                                                                                              \
        name, GANTRY_##most, GANTRY_Q6_K, GANTRY_##attention_output, GANTRY_##values,              \
            GANTRY_##down, period                                                                  \
    }

static const type_mix mixes[] = {
    MIX("q2_k", Q2_K, Q3_K, Q4_K, Q3_K, 1),       MIX("q3_k_s", Q3_K, Q3_K, Q3_K, Q3_K, 1),
    MIX("q3_k_m", Q3_K, Q4_K, Q4_K, Q4_K, 1),     MIX("q3_k_l", Q3_K, Q5_K, Q5_K, Q5_K, 1),
    MIX("q4_0", Q4_0, Q4_0, Q4_0, Q4_0, 1),       MIX("q4_1", Q4_1, Q4_1, Q4_1, Q4_1, 1),
    MIX("q4_k_s", Q4_K, Q4_K, Q5_K, Q5_K, 8),     MIX("q4_k_m", Q4_K, Q4_K, Q6_K, Q6_K, 2),
    MIX("q5_0", Q5_0, Q5_0, Q5_0, Q5_0, 1),       MIX("q5_1", Q5_1, Q5_1, Q5_1, Q5_1, 1),
    MIX("q5_k_s", Q5_K, Q5_K, Q5_K, Q5_K, 1),     MIX("q5_k_m", Q5_K, Q5_K, Q6_K, Q6_K, 2),
    MIX("iq4_nl", IQ4_NL, IQ4_NL, Q5_K, Q5_K, 8), MIX("iq4_xs", IQ4_XS, IQ4_XS, Q5_K, Q5_K, 8)};

/* The space, the other visible ASCII characters, and then every word that starts with a space,
 * the short ones first. Each word is an earlier one and a letter. */
static bool add_vocabulary(json_t *metadata, int count)
{
    json_t *tokens = json_pack("[s]", SPACE);
    json_t *types = json_pack("[i]", ORDINARY_TOKEN);
    json_t *merges = json_array();
    int failures = 0;
    for (int token = 1; token < count && failures == 0; token++) {
        int word = token - VISIBLE - 1;
        if (word < 0) {
            failures += json_array_append_new(tokens, json_sprintf("%c", ' ' + token));
        } else {
            size_t parent = word < LETTERS ? 0 : (size_t)(VISIBLE + word / LETTERS);
            const char *start = json_string_value(json_array_get(tokens, parent));
            int letter = 'a' + word % LETTERS;
            failures += json_array_append_new(tokens, json_sprintf("%s%c", start, letter));
            failures += json_array_append_new(merges, json_sprintf("%s %c", start, letter));
        }
        failures += json_array_append(types, json_array_get(types, 0));
    }
    json_t *fields = json_pack("{ss ss so so so}", "tokenizer.ggml.model", "gpt2",
                               "tokenizer.ggml.pre", "gpt-2", "tokenizer.ggml.tokens", tokens,
                               "tokenizer.ggml.token_type", types, "tokenizer.ggml.merges", merges);
    return json_object_update_new(metadata, fields) == 0 && failures == 0;
}

static json_t *describe_shape(const random_shape *shape)
{
    return json_pack("{ss ss si si si si si si si sf sf}", "general.architecture", "llama",
                     "general.name", shape->name, "llama.block_count", shape->layers,
                     "llama.embedding_length", shape->width, "llama.feed_forward_length",
                     shape->hidden, "llama.attention.head_count", shape->heads,
                     "llama.attention.head_count_kv", shape->key_heads, "llama.vocab_size",
                     shape->vocabulary, "llama.context_length", 8192,
                     "llama.attention.layer_norm_rms_epsilon", 1e-5, "llama.rope.freq_base", 5e5);
}

/* Rows that are not whole blocks of the wanted type become q8_0, or else f16. */
static bool add_tensor(json_t *tensors, const char *prefix, const char *stem, gantry_dtype dtype,
                       int rows, int columns)
{
    char name[64];
    snprintf(name, sizeof name, "%s%s.weight", prefix, stem);
    if (columns % (int)gantry_dtype_describe(dtype)->block_values != 0) {
        dtype = columns % 32 == 0 ? GANTRY_Q8_0 : GANTRY_F16;
    }
    return json_object_set_new(tensors, name, json_pack("[iii]", dtype, rows, columns)) == 0;
}

static bool add_layer(json_t *tensors, const random_shape *shape, int layer, const type_mix *mix)
{
    gantry_dtype dtype = mix->most;
    bool favoured = (layer + 1) % mix->period == 0;
    char prefix[24];
    int width = shape->width;
    int key_width = width / shape->heads * shape->key_heads;
    snprintf(prefix, sizeof prefix, "blk.%d.", layer);
    return add_tensor(tensors, prefix, "attn_norm", GANTRY_F32, 0, width) &&
           add_tensor(tensors, prefix, "attn_q", dtype, width, width) &&
           add_tensor(tensors, prefix, "attn_k", dtype, key_width, width) &&
           add_tensor(tensors, prefix, "attn_v", favoured ? mix->values : dtype, key_width,
                      width) &&
           add_tensor(tensors, prefix, "attn_output", mix->attention_output, width, width) &&
           add_tensor(tensors, prefix, "ffn_norm", GANTRY_F32, 0, width) &&
           add_tensor(tensors, prefix, "ffn_gate", dtype, shape->hidden, width) &&
           add_tensor(tensors, prefix, "ffn_up", dtype, shape->hidden, width) &&
           add_tensor(tensors, prefix, "ffn_down", favoured ? mix->down : dtype, width,
                      shape->hidden);
}

static bool add_tensors(json_t *tensors, const random_shape *shape, const type_mix *mix)
{
    bool added = add_tensor(tensors, "", "token_embd", shape->tied ? mix->logits : mix->most,
                            shape->vocabulary, shape->width);
    for (int layer = 0; layer < shape->layers && added; layer++) {
        added = add_layer(tensors, shape, layer, mix);
    }
    return added && add_tensor(tensors, "", "output_norm", GANTRY_F32, 0, shape->width) &&
           (shape->tied ||
            add_tensor(tensors, "", "output", mix->logits, shape->vocabulary, shape->width));
}

static bool find_mix(const char *type, type_mix *mix)
{
    for (size_t i = 0; i < sizeof mixes / sizeof *mixes; i++) {
        if (strcasecmp(type, mixes[i].name) == 0) {
            *mix = mixes[i];
            return true;
        }
    }
    type += strncasecmp(type, PURE, strlen(PURE)) == 0 ? strlen(PURE) : 0;
    for (gantry_dtype dtype = 0; dtype < GANTRY_DTYPE_LIMIT; dtype++) {
        const gantry_dtype_info *info = gantry_dtype_describe(dtype);
        bool is_float = dtype == GANTRY_F32 || dtype == GANTRY_F16 || dtype == GANTRY_BF16;
        if (info && (is_float || info->block_values > 1) && strcasecmp(type, info->name) == 0) {
            *mix = (type_mix){info->name, dtype, dtype, dtype, dtype, dtype, 1};
            return true;
        }
    }
    return false;
}

gantry_status random_model_describe(const random_shape *shape, const char *type, uint64_t seed,
                                    random_model *model)
{
    type_mix mix;
    *model = (random_model){describe_shape(shape), json_object(), seed};
    if (!find_mix(type, &mix)) {
        return gantry_fail(
            GANTRY_ERROR_ARGUMENT,
            "unknown type '%s' (known: f32, f16, bf16, q8_0, q6_k, q5_k_m, q5_k_s, "
            "q5_1, q5_0, q4_k_m, q4_k_s, q4_1, q4_0, iq4_nl, iq4_xs, q3_k_l, q3_k_m, "
            "q3_k_s, q2_k, or one format alone, as in " PURE "q2_k)",
            type);
    }
    bool made = add_vocabulary(model->metadata, shape->vocabulary) &&
                add_tensors(model->tensors, shape, &mix);
    return made ? GANTRY_OK : gantry_fail(GANTRY_ERROR_MEMORY, "out of memory for a model");
}

void random_model_free(random_model *model)
{
    json_decref(model->metadata);
    json_decref(model->tensors);
}
