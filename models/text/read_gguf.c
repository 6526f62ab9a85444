/* Reads a tokenizer from GGUF metadata. */
#include "models/files/gguf.h"
#include "models/text/tokenizer.h"

typedef struct family {
    const char *name;
    size_t pattern_count;
    split_pattern patterns[2];
    bool whole_words;
    bool begins; /* a text starts with a token of its own, unless the file says otherwise */
} family;

static const family families[] = {
    {"gpt-2", 1, {SPLIT_GPT2}, false, false},
    {"smollm", 2, {SPLIT_DIGIT, SPLIT_GPT2}, false, false},
    {"llama-bpe", 1, {SPLIT_LLAMA3}, true, true},
};

static const fixed_field fixed[] = {
    {"tokenizer.ggml.model", "gpt2"},
    {"tokenizer.ggml.add_space_prefix", "false"},
    {NULL, NULL},
};

static gantry_status find_family(const json_t *fields, const family **found)
{
    const char *name = "missing";
    TRY(field_string(fields, "tokenizer.ggml.pre", &name));
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (strcmp(name, families[i].name) == 0) {
            *found = &families[i];
            return GANTRY_OK;
        }
    }
    return FAIL(GANTRY_ERROR_UNSUPPORTED,
                "tokenizer.ggml.pre is %s, which is unsupported (supported: gpt-2, smollm, "
                "llama-bpe)",
                name);
}

static uint16_t flags_of(int32_t type)
{
    enum { UNKNOWN = 2, CONTROL = 3, USER_DEFINED = 4, UNUSED = 5 };
    if (type == UNKNOWN || type == CONTROL) {
        return TOKEN_ADDED | TOKEN_SPECIAL;
    }
    return type == USER_DEFINED ? TOKEN_ADDED : type == UNUSED ? TOKEN_SPECIAL : 0;
}

static gantry_status read_tokens(gantry_tokenizer *self, const gguf *file)
{
    const char *types_key = "tokenizer.ggml.token_type";
    gguf_array tokens;
    gguf_array types;
    TRY(gguf_find_array(file, "tokenizer.ggml.tokens", GGUF_STRING, &tokens));
    TRY(gguf_find_array(file, types_key, GGUF_I32, &types));
    if (types.count != tokens.count) {
        return FAIL(GANTRY_ERROR_FILE, "%s has %" PRIu64 " entries for %" PRIu64 " tokens",
                    types_key, types.count, tokens.count);
    }
    TRY(table_reserve(&self->words, tokens.count));
    for (int64_t i = 0; i < (int64_t)tokens.count; i++) {
        TRY(tokenizer_define(self, i, gguf_next_string(&tokens), flags_of(gguf_next_i32(&types))));
    }
    return GANTRY_OK;
}

static gantry_status read_merges(gantry_tokenizer *self, const gguf *file)
{
    gguf_array merges;
    TRY(gguf_find_array(file, "tokenizer.ggml.merges", GGUF_STRING, &merges));
    TRY(table_reserve(&self->merges, merges.count));
    for (size_t rank = 0; rank < merges.count; rank++) {
        TRY(tokenizer_add_merge_line(self, rank, gguf_next_string(&merges)));
    }
    return GANTRY_OK;
}

static gantry_status read_frame(gantry_tokenizer *self, const json_t *fields, const char *flag_key,
                                bool wanted, const char *token_key, token_frame *frame)
{
    int64_t token = NO_TOKEN;
    TRY(field_flag(fields, flag_key, &wanted));
    if (!wanted) {
        return GANTRY_OK;
    }
    TRY(field_integer(fields, token_key, 0, MAX_VOCABULARY, &token));
    return tokenizer_add_to_frame(self, frame, token);
}

static gantry_status read_all(gantry_tokenizer *self, const gguf *file)
{
    const family *kind = NULL;
    if (field_find(file->fields, "tokenizer.ggml.tokens") == NULL) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED, "the file has no tokenizer");
    }
    TRY(fields_check_fixed(file->fields, fixed));
    TRY(find_family(file->fields, &kind));
    self->whole_words = kind->whole_words;
    for (size_t i = 0; i < kind->pattern_count; i++) {
        TRY(tokenizer_add_pattern(self, kind->patterns[i]));
    }
    TRY(read_tokens(self, file));
    TRY(read_merges(self, file));
    TRY(read_frame(self, file->fields, "tokenizer.ggml.add_bos_token", kind->begins,
                   "tokenizer.ggml.bos_token_id", &self->before));
    return read_frame(self, file->fields, "tokenizer.ggml.add_eos_token", false,
                      "tokenizer.ggml.eos_token_id", &self->after);
}

gantry_status tokenizer_read_gguf(gantry_tokenizer *self, const char *path)
{
    gguf file;
    gantry_status status = gguf_open(path, &file);
    if (status == GANTRY_OK) {
        status = read_all(self, &file);
    }
    gguf_close(&file);
    return status;
}
