/* Lists the metadata and the tensors of a random model. */
#include "tools/random/random.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#define SPACE "\xc4\xa0" /* as byte-level vocabularies spell it */
#define VISIBLE ('~' - '!' + 1)
#define LETTERS 26

enum { ORDINARY_TOKEN = 1 };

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

static bool add_layer(json_t *tensors, const random_shape *shape, int layer, gantry_dtype dtype,
                      gantry_dtype sensitive)
{
    char prefix[24];
    int width = shape->width;
    int key_width = width / shape->heads * shape->key_heads;
    snprintf(prefix, sizeof prefix, "blk.%d.", layer);
    return add_tensor(tensors, prefix, "attn_norm", GANTRY_F32, 0, width) &&
           add_tensor(tensors, prefix, "attn_q", dtype, width, width) &&
           add_tensor(tensors, prefix, "attn_k", dtype, key_width, width) &&
           add_tensor(tensors, prefix, "attn_v", sensitive, key_width, width) &&
           add_tensor(tensors, prefix, "attn_output", dtype, width, width) &&
           add_tensor(tensors, prefix, "ffn_norm", GANTRY_F32, 0, width) &&
           add_tensor(tensors, prefix, "ffn_gate", dtype, shape->hidden, width) &&
           add_tensor(tensors, prefix, "ffn_up", dtype, shape->hidden, width) &&
           add_tensor(tensors, prefix, "ffn_down", sensitive, width, shape->hidden);
}

/* Published 4-bit files keep the output weights in q6_k, and q4_k_m also two weights in half of
 * the layers, so files made here have the same sizes. */
static bool add_tensors(json_t *tensors, const random_shape *shape, gantry_dtype dtype, bool mixed)
{
    gantry_dtype output = dtype == GANTRY_Q4_0 || mixed ? GANTRY_Q6_K : dtype;
    bool added = add_tensor(tensors, "", "token_embd", shape->tied ? output : dtype,
                            shape->vocabulary, shape->width);
    for (int layer = 0; layer < shape->layers && added; layer++) {
        added = add_layer(tensors, shape, layer, dtype, mixed && layer % 2 ? GANTRY_Q6_K : dtype);
    }
    return added && add_tensor(tensors, "", "output_norm", GANTRY_F32, 0, shape->width) &&
           (shape->tied ||
            add_tensor(tensors, "", "output", output, shape->vocabulary, shape->width));
}

gantry_status random_model_describe(const random_shape *shape, const char *type, uint64_t seed,
                                    random_model *model)
{
    static const gantry_dtype dtypes[] = {GANTRY_F32,  GANTRY_F16,  GANTRY_BF16, GANTRY_Q4_0,
                                          GANTRY_Q8_0, GANTRY_Q4_K, GANTRY_Q6_K};
    bool mixed = strcasecmp(type, "q4_k_m") == 0;
    *model = (random_model){describe_shape(shape), json_object(), seed};
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
        if (strcasecmp(mixed ? "q4_k" : type, gantry_dtype_describe(dtypes[i])->name) == 0) {
            bool made = add_vocabulary(model->metadata, shape->vocabulary) &&
                        add_tensors(model->tensors, shape, dtypes[i], mixed);
            return made ? GANTRY_OK : gantry_fail(GANTRY_ERROR_MEMORY, "out of memory for a model");
        }
    }
    return gantry_fail(GANTRY_ERROR_ARGUMENT,
                       "unknown type '%s' (known: f32, f16, bf16, q8_0, q4_0, q4_k, q4_k_m, q6_k)",
                       type);
}

void random_model_free(random_model *model)
{
    json_decref(model->metadata);
    json_decref(model->tensors);
}
