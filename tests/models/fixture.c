#include "tests/models/fixture.h"

#include <ctype.h>

const random_shape wide_shape = {"wide", 2, 256, 512, 4, 2, 301, true};
const random_shape narrow_shape = {"narrow", 2, 24, 20, 6, 2, 130, false};

file_bytes read_file(const char *path)
{
    FILE *file = fopen(path, "rb");
    ck_assert_msg(file != NULL && fseek(file, 0, SEEK_END) == 0, "cannot read %s", path);
    file_bytes bytes = {.size = (size_t)ftell(file)};
    bytes.data = calloc(bytes.size + 1, 1);
    rewind(file);
    ck_assert_uint_eq(fread(bytes.data, 1, bytes.size, file), bytes.size);
    fclose(file);
    return bytes;
}

const char *write_file(const char *name, const void *data, size_t size)
{
    const char *path = test_path(name);
    FILE *file = fopen(path, "wb");
    ck_assert(file != NULL && fwrite(data, 1, size, file) == size && fclose(file) == 0);
    return path;
}

json_t *parse_json(const char *text)
{
    char *copy = strdup(text);
    for (char *quote = copy; (quote = strchr(quote, '\'')) != NULL;) {
        *quote = '"';
    }
    json_t *value = json_loads(copy, 0, NULL);
    free(copy);
    ck_assert_msg(value != NULL, "not JSON: %s", text);
    return value;
}

static void merge(json_t *object, json_t *changes)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(changes, key, value)
    {
        if (json_is_null(value)) {
            json_object_del(object, key);
        } else if (json_is_object(value) && json_is_object(json_object_get(object, key))) {
            merge(json_object_get(object, key), value);
        } else {
            json_object_set(object, key, value);
        }
    }
}

void patch_json(json_t *object, const char *changes)
{
    json_t *parsed = parse_json(changes);
    merge(object, parsed);
    json_decref(parsed);
}

const char *write_json(const char *name, json_t *value)
{
    const char *path = test_path(name);
    ck_assert_int_eq(json_dump_file(value, path, JSON_INDENT(1)), 0);
    json_decref(value);
    return path;
}

random_model describe_model(const random_shape *shape, const char *type)
{
    random_model model;
    ck_assert_ok(random_model_describe(shape, type, 7, &model));
    /* A low base makes every pair of a head turn within a short prompt. */
    patch_json(model.metadata, "{'llama.rope.freq_base': 100.0}");
    return model;
}

void add_vectors(random_model *model, const char *kinds)
{
    static const char *const vectors[][3] = {
        {"qkv", "attn_q", "attn_q.bias"},         {"qkv", "attn_k", "attn_k.bias"},
        {"qkv", "attn_v", "attn_v.bias"},         {"all", "attn_output", "attn_output.bias"},
        {"all", "ffn_gate", "ffn_gate.bias"},     {"all", "ffn_up", "ffn_up.bias"},
        {"all", "ffn_down", "ffn_down.bias"},     {"norms", "attn_q", "attn_q_norm.weight"},
        {"norms", "attn_q", "attn_k_norm.weight"}};
    json_int_t heads =
        json_integer_value(json_object_get(model->metadata, "llama.attention.head_count"));
    for (int i = 0; i < COUNT_OF(vectors); i++) {
        int parts = strcmp(vectors[i][0], "norms") == 0 ? (int)heads : 1;
        if (strstr(kinds, vectors[i][0]) != NULL) {
            ck_assert(random_model_add_vector(model, vectors[i][2], vectors[i][1], parts));
        }
    }
}

static const char *write_gguf_as(const random_model *model, const char *name)
{
    const char *family =
        json_string_value(json_object_get(model->metadata, "general.architecture"));
    random_model renamed = {random_model_rename(model, family != NULL ? family : "llama"),
                            model->tensors, model->seed};
    const char *path = test_path(name);
    ck_assert_ok(random_model_write(&renamed, path, NULL));
    json_decref(renamed.metadata);
    return path;
}

const char *write_gguf(const random_model *model)
{
    return write_gguf_as(model, "model.gguf");
}

static random_model take_part(const random_model *model, int part)
{
    random_model result = {part == 0 ? json_deep_copy(model->metadata) : json_object(),
                           json_object(), model->seed};
    const char *name = NULL;
    json_t *value = NULL;
    int index = 0;
    json_object_foreach(model->tensors, name, value)
    {
        if (index++ % PARTS == part) {
            json_object_set(result.tensors, name, value);
        }
    }
    return result;
}

const char *write_gguf_part(const random_model *model, int part, const char *changes)
{
    char name[64];
    random_model some = take_part(model, part);
    json_object_update_new(some.metadata,
                           json_pack("{si si si}", "split.no", part, "split.count", PARTS,
                                     "split.tensors.count", (int)json_object_size(model->tensors)));
    patch_json(some.metadata, changes);
    sprintf(name, "a.b-%05d-of-%05d.gguf", part + 1, PARTS);
    const char *path = write_gguf_as(&some, name);
    random_model_free(&some);
    return path;
}

static void folder_name(const char *name, char renamed[128])
{
    static const char *const stems[][2] = {{"token_embd.", "model.embed_tokens."},
                                           {"output_norm.", "model.norm."},
                                           {"output.", "lm_head."},
                                           {"attn_norm.", "input_layernorm."},
                                           {"attn_q.", "self_attn.q_proj."},
                                           {"attn_k.", "self_attn.k_proj."},
                                           {"attn_v.", "self_attn.v_proj."},
                                           {"attn_q_norm.", "self_attn.q_norm."},
                                           {"attn_k_norm.", "self_attn.k_norm."},
                                           {"attn_output.", "self_attn.o_proj."},
                                           {"ffn_norm.", "post_attention_layernorm."},
                                           {"ffn_gate.", "mlp.gate_proj."},
                                           {"ffn_up.", "mlp.up_proj."},
                                           {"ffn_down.", "mlp.down_proj."}};
    if (strncmp(name, "blk.", 4) == 0) {
        renamed += sprintf(renamed, "model.layers.%c.", name[4]);
        name += strlen("blk.0.");
    }
    for (int i = 0; i < COUNT_OF(stems); i++) {
        if (strncmp(name, stems[i][0], strlen(stems[i][0])) == 0) {
            renamed = stpcpy(renamed, stems[i][1]);
            name += strlen(stems[i][0]);
        }
    }
    stpcpy(renamed, name);
}

static json_t *add_tensor(const random_tensor *tensor, file_bytes *data)
{
    char dtype[8] = "";
    for (const char *name = gantry_dtype_describe(tensor->dtype)->name; *name != '\0'; name++) {
        *strchr(dtype, '\0') = (char)toupper(*name);
    }
    size_t start = data->size;
    data->data = realloc(data->data, start + tensor->rows * tensor->row_bytes);
    for (size_t row = 0; row < tensor->rows; row++, data->size += tensor->row_bytes) {
        random_tensor_row(tensor, row, data->data + data->size);
    }
    json_t *shape = tensor->vector ? json_pack("[i]", (int)tensor->columns)
                                   : json_pack("[ii]", (int)tensor->rows, (int)tensor->columns);
    return json_pack("{ss so s[ii]}", "dtype", dtype, "shape", shape, "data_offsets", (int)start,
                     (int)data->size);
}

static void write_safetensors(const random_model *model, const char *file_name, int skew,
                              json_t *index)
{
    json_t *header = parse_json("{'__metadata__': {'format': 'pt'}}");
    file_bytes data = {0};
    const char *name = NULL;
    const json_t *value = NULL;
    json_object_foreach(model->tensors, name, value)
    {
        char renamed[128];
        random_tensor tensor = random_model_tensor(model, name);
        folder_name(name, renamed);
        json_object_set_new(header, renamed, add_tensor(&tensor, &data));
        json_object_set_new(json_object_get(index, "weight_map"), renamed, json_string(file_name));
    }
    char *text = json_dumps(header, JSON_COMPACT);
    uint64_t length = (strlen(text) + 7) / 8 * 8 + (size_t)skew;
    FILE *file = fopen(test_path(file_name), "wb");
    ck_assert_ptr_nonnull(file);
    fwrite(&length, sizeof length, 1, file);
    fprintf(file, "%-*s", (int)length, text);
    fwrite(data.data, 1, data.size, file);
    ck_assert_int_eq(fclose(file), 0);
    free(text);
    free(data.data);
    json_decref(header);
}

const char *write_folder(const random_model *model, const char *config_changes, int skew)
{
    static const char *const keys[][2] = {
        {"general.architecture", "model_type"},
        {"llama.block_count", "num_hidden_layers"},
        {"llama.embedding_length", "hidden_size"},
        {"llama.feed_forward_length", "intermediate_size"},
        {"llama.attention.head_count", "num_attention_heads"},
        {"llama.attention.head_count_kv", "num_key_value_heads"},
        {"llama.attention.key_length", "head_dim"},
        {"llama.attention.layer_norm_rms_epsilon", "rms_norm_eps"},
        {"llama.rope.freq_base", "rope_theta"},
        {"llama.vocab_size", "vocab_size"}};
    bool tied = json_object_get(model->tensors, "output.weight") == NULL;
    json_t *config = json_pack("{sb sn}", "tie_word_embeddings", tied, "rope_scaling");
    for (int i = 0; i < COUNT_OF(keys); i++) {
        json_object_set(config, keys[i][1], json_object_get(model->metadata, keys[i][0]));
    }
    patch_json(config, config_changes);
    write_json("config.json", config);
    write_safetensors(model, "model.safetensors", skew, NULL);
    return test_folder();
}

const char *write_shards(const random_model *model, const char *index_changes)
{
    json_t *index = parse_json("{'metadata': {'total_size': 1}, 'weight_map': {}}");
    write_folder(model, "{}", 0);
    ck_assert_int_eq(remove(test_path("model.safetensors")), 0);
    for (int part = 0; part < PARTS; part++) {
        char name[64];
        random_model some = take_part(model, part);
        sprintf(name, "model-%d.safetensors", part);
        write_safetensors(&some, name, 0, index);
        random_model_free(&some);
    }
    patch_json(index, index_changes);
    write_json("model.safetensors.index.json", index);
    return test_folder();
}

gantry_status try_model(const char *path)
{
    gantry_model *model = NULL;
    gantry_status status = gantry_model_open(path, &model);
    ck_assert((status == GANTRY_OK) == (model != NULL));
    gantry_model_release(model);
    return status;
}
