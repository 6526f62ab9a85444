/* Opens a model: a GGUF file, or a Hugging Face folder. */
#include "models/model.h"

#include "models/files/gguf.h"

static gantry_status keep_end_token(gantry_model *self, const char *key, int64_t token)
{
    /* Some files say "none" with -1, signed or not. */
    bool wanted = token >= 0 && token <= INT32_MAX;
    for (size_t i = 0; i < self->info.end_token_count; i++) {
        wanted &= self->end_tokens[i] != token;
    }
    if (wanted && self->info.end_token_count == MAX_END_TOKENS) {
        return FAIL(GANTRY_ERROR_LIMIT, "%s: the limit is %d tokens", key, MAX_END_TOKENS);
    }
    if (wanted) {
        self->end_tokens[self->info.end_token_count++] = (int32_t)token;
    }
    return GANTRY_OK;
}

static gantry_status add_end_token(gantry_model *self, const char *key, const json_t *value)
{
    int64_t token = 0;
    if (!value_as_integer(value, INT32_MIN, UINT32_MAX, &token)) {
        return FAIL(GANTRY_ERROR_FILE, "%s is not a token or a list of tokens", key);
    }
    return keep_end_token(self, key, token);
}

/* Files often give the end of a text and omit the end of a turn, or the reverse. */
static gantry_status keep_if_ending(gantry_model *self, span name, int64_t token)
{
    static const char *const names[] = {"<|eot_id|>", "<|eom_id|>",    "<|end_of_text|>",
                                        "<|im_end|>", "<|endoftext|>", "</s>"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        TRY(span_equals(name, names[i]) ? keep_end_token(self, names[i], token) : GANTRY_OK);
    }
    return GANTRY_OK;
}

static gantry_status find_end_tokens(gantry_model *self, const gguf *file)
{
    gguf_array tokens;
    gguf_array types;
    if (gguf_find_array(file, "tokenizer.ggml.tokens", GGUF_STRING, &tokens) != GANTRY_OK ||
        gguf_find_array(file, "tokenizer.ggml.token_type", GGUF_I32, &types) != GANTRY_OK) {
        return GANTRY_OK; /* the model runs on token numbers */
    }
    for (uint64_t token = 0; token < tokens.count && token < types.count; token++) {
        span text = gguf_next_string(&tokens);
        bool control = gguf_next_i32(&types) == PIECE_CONTROL;
        TRY(control ? keep_if_ending(self, text, (int64_t)token) : GANTRY_OK);
    }
    return GANTRY_OK;
}

static gantry_status read_gguf(gantry_model *self, const gguf *file)
{
    static const char *const end_keys[] = {"tokenizer.ggml.eos_token_id",
                                           "tokenizer.ggml.eot_token_id",
                                           "tokenizer.ggml.eom_token_id"};
    TRY(llama_read_config(file->fields, LLAMA_GGUF, &self->network.config));
    for (size_t i = 0; i < COUNT_OF(end_keys); i++) {
        const json_t *value = field_find(file->fields, end_keys[i]);
        TRY(value != NULL ? add_end_token(self, end_keys[i], value) : GANTRY_OK);
    }
    TRY(find_end_tokens(self, file));
    self->info.has_tokenizer = field_find(file->fields, "tokenizer.ggml.tokens") != NULL;
    TRY(gguf_read_tensors(file, &self->tensors));
    return llama_take_weights(&self->network, LLAMA_GGUF, &self->tensors);
}

static gantry_status open_gguf(gantry_model *self, const char *path)
{
    gguf file;
    gantry_status status = gguf_open(path, &file);
    if (status == GANTRY_OK) {
        status = read_gguf(self, &file);
    }
    gguf_close(&file);
    return status;
}

static gantry_status read_end_tokens(gantry_model *self, const json_t *fields)
{
    const char *key = "eos_token_id";
    const json_t *value = field_find(fields, key);
    if (value != NULL && !json_is_array(value)) {
        return add_end_token(self, key, value);
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        TRY(add_end_token(self, key, json_array_get(value, i)));
    }
    return GANTRY_OK;
}

static gantry_status find_listed_end_tokens(gantry_model *self, const json_t *config)
{
    const char *key = NULL;
    const json_t *entry = NULL;
    json_t *list = field_find(config, "added_tokens_decoder");
    json_object_foreach(list, key, entry)
    {
        int64_t token = 0;
        TRY(key_as_token(key, &token));
        if (json_is_true(field_find(entry, "special"))) {
            TRY(keep_if_ending(self, value_as_span(field_find(entry, "content")), token));
        }
    }
    return GANTRY_OK;
}

static gantry_status read_config(gantry_model *self, const json_t *fields)
{
    TRY(llama_read_config(fields, LLAMA_HUGGING_FACE, &self->network.config));
    return read_end_tokens(self, fields);
}

static gantry_status read_json(gantry_model *self, const char *folder, const char *name,
                               gantry_status (*read)(gantry_model *, const json_t *))
{
    json_t *fields = NULL;
    TRY(fields_load_from(folder, name, MAX_CONFIG_BYTES, &fields));
    gantry_status status = read(self, fields);
    json_decref(fields);
    return within(name, status);
}

static gantry_status open_folder(gantry_model *self, const char *path)
{
    char folder[PATH_MAX];
    TRY(folder_resolve(path, folder));
    TRY(read_json(self, folder, "config.json", read_config));
    if (folder_has(folder, "generation_config.json")) {
        TRY(read_json(self, folder, "generation_config.json", read_end_tokens));
    }
    json_t *fields = NULL;
    TRY(fields_load_tokenizer_config(folder, &fields));
    gantry_status status = find_listed_end_tokens(self, fields);
    json_decref(fields);
    TRY(within(TOKENIZER_CONFIG, status));
    self->info.has_tokenizer = folder_tokenizer(folder) != NULL;
    TRY(safetensors_open_folder(folder, &self->tensors));
    return llama_take_weights(&self->network, LLAMA_HUGGING_FACE, &self->tensors);
}

static void summarize(gantry_model *self)
{
    gantry_model_info *info = &self->info;
    info->struct_size = sizeof *info;
    info->architecture = self->network.config.architecture;
    info->layers = self->network.config.layers;
    info->vocabulary = self->network.config.vocabulary;
    info->trained_context = self->network.config.trained_context;
    info->layer_parameters = self->network.layer_parameters;
    info->end_tokens = self->end_tokens;
    for (size_t i = 0; i < self->tensors.count; i++) {
        info->parameters += self->tensors.tensors[i].count;
        info->weight_bytes += self->tensors.tensors[i].bytes;
    }
}

gantry_status gantry_model_open(const char *path, gantry_model **model)
{
    if (path == NULL || model == NULL) {
        return FAIL_NULL();
    }
    gantry_model *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return FAIL_MEMORY("a model");
    }
    gantry_status status = path_is_folder(path) ? open_folder(self, path) : open_gguf(self, path);
    if (status != GANTRY_OK) {
        gantry_model_release(self);
        return within(path, status);
    }
    summarize(self);
    *model = self;
    return GANTRY_OK;
}

void gantry_model_release(gantry_model *model)
{
    if (model != NULL) {
        llama_close(&model->network);
        archive_close(&model->tensors);
        free(model);
    }
}

const gantry_model_info *gantry_model_describe(const gantry_model *model)
{
    return model != NULL ? &model->info : NULL;
}
