/* Turns a random Llama into one of the architectures that vary it. */
#include "tools/random/random.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#define PREFIX "llama."

static json_int_t setting(const random_model *model, const char *key)
{
    return json_integer_value(json_object_get(model->metadata, key));
}

bool random_model_add_vector(random_model *model, const char *name, const char *matrix, int parts)
{
    int failures = 0;
    for (int layer = 0; layer < setting(model, PREFIX "block_count"); layer++) {
        char full[64];
        snprintf(full, sizeof full, "blk.%d.%s.weight", layer, matrix);
        json_int_t size = (json_int_t)random_model_tensor(model, full).rows / parts;
        snprintf(full, sizeof full, "blk.%d.%s", layer, name);
        failures +=
            json_object_set_new(model->tensors, full, json_pack("[iiI]", GANTRY_F32, 0, size));
    }
    return failures == 0;
}

json_t *random_model_rename(const random_model *model, const char *family)
{
    json_t *renamed = json_object();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(model->metadata, key, value)
    {
        char full[128];
        bool own = strncmp(key, PREFIX, strlen(PREFIX)) == 0;
        snprintf(full, sizeof full, "%s%s", own ? family : "", own ? strchr(key, '.') : key);
        if (json_object_set(renamed, full, value) != 0) {
            json_decref(renamed);
            return NULL;
        }
    }
    return renamed;
}

gantry_status random_model_set_family(random_model *model, const char *family)
{
    int heads = (int)setting(model, PREFIX "attention.head_count");
    bool made = true;
    if (strcasecmp(family, "qwen2") == 0) {
        family = "qwen2";
        made = random_model_add_vector(model, "attn_q.bias", "attn_q", 1) &&
               random_model_add_vector(model, "attn_k.bias", "attn_k", 1) &&
               random_model_add_vector(model, "attn_v.bias", "attn_v", 1);
    } else if (strcasecmp(family, "qwen3") == 0) {
        family = "qwen3";
        made = random_model_add_vector(model, "attn_q_norm.weight", "attn_q", heads) &&
               random_model_add_vector(model, "attn_k_norm.weight", "attn_q", heads);
    } else if (strcasecmp(family, "llama") == 0) {
        return GANTRY_OK;
    } else {
        return gantry_fail(GANTRY_ERROR_ARGUMENT,
                           "unknown family '%s' (known: llama, qwen2, qwen3)", family);
    }
    json_t *renamed = random_model_rename(model, family);
    json_decref(model->metadata);
    model->metadata = renamed;
    made &= json_object_set_new(renamed, "general.architecture", json_string(family)) == 0;
    return made ? GANTRY_OK : gantry_fail(GANTRY_ERROR_MEMORY, "out of memory for a model");
}
