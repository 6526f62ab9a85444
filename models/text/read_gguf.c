/* Reads a tokenizer from GGUF metadata. */
#include "models/files/gguf.h"
#include "models/text/tokenizer.h"

/* Conversion gives this score to the tokens that were added to SentencePiece's own. */
#define ADDED_SCORE (-1000)

typedef struct family {
    size_t pattern_count;
    split_pattern patterns[2];
    bool whole_words;
    bool begins; /* a text starts with a token of its own, unless the file says otherwise */
    bool composes;
} family;

/* In the order of the names. GGUF does not record a normalizer, so that is the family's. */
#define FAMILY_NAMES "gpt-2, smollm, llama-bpe, llama3, llama-v3, qwen2, deepseek-r1-qwen, tekken"
static const family families[] = {
    {1, {SPLIT_GPT2}, false, false, false}, {2, {SPLIT_DIGIT, SPLIT_GPT2}, false, false, false},
    {1, {SPLIT_LLAMA3}, true, true, false}, {1, {SPLIT_LLAMA3}, true, true, false},
    {1, {SPLIT_LLAMA3}, true, true, false}, {1, {SPLIT_QWEN2}, false, false, true},
    {1, {SPLIT_QWEN2}, false, false, true}, {1, {SPLIT_TEKKEN}, true, true, false},
};

static const fixed_field byte_level_fixed[] = {{"tokenizer.ggml.add_space_prefix", "false"},
                                               {NULL, NULL}};
static const fixed_field pieces_fixed[] = {{"tokenizer.ggml.pre", "default"},
                                           {"tokenizer.ggml.remove_extra_whitespaces", "false"},
                                           {"tokenizer.ggml.precompiled_charsmap", ""},
                                           {NULL, NULL}};

static gantry_status choose(const gguf *file, const char *key, const char *names, size_t *place)
{
    const json_t *value = field_find(file->fields, key);
    if (value == NULL) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED, "%s is missing, which is unsupported (supported: %s)",
                    key, names);
    }
    return value_choose(key, value, names, place);
}

static gantry_status find_column(const gguf *file, const char *key, gguf_type type, uint64_t count,
                                 gguf_array *column)
{
    TRY(gguf_find_array(file, key, type, column));
    if (column->count != count) {
        return FAIL(GANTRY_ERROR_FILE, "%s has %" PRIu64 " entries for %" PRIu64 " tokens", key,
                    column->count, count);
    }
    return GANTRY_OK;
}

/* Finds the scores too, if there are to be any. */
static gantry_status read_tokens(gantry_tokenizer *self, const gguf *file, gguf_array *scores)
{
    gguf_array tokens;
    gguf_array types;
    gguf_array rest = {0};
    TRY(gguf_find_array(file, "tokenizer.ggml.tokens", GGUF_STRING, &tokens));
    TRY(find_column(file, "tokenizer.ggml.token_type", GGUF_I32, tokens.count, &types));
    if (scores != NULL) {
        TRY(find_column(file, "tokenizer.ggml.scores", GGUF_F32, tokens.count, scores));
        rest = *scores;
    }
    TRY(table_reserve(&self->words, tokens.count));
    for (int64_t i = 0; i < (int64_t)tokens.count; i++) {
        int32_t type = gguf_next_i32(&types);
        bool own = scores != NULL && gguf_next_f32(&rest) != ADDED_SCORE;
        int late = own && type == PIECE_USER_DEFINED ? TOKEN_LATE : 0;
        TRY(tokenizer_define(self, i, gguf_next_string(&tokens),
                             (uint16_t)(piece_flags(type) | late)));
    }
    return GANTRY_OK;
}

static bool has_scores(gguf_array scores)
{
    for (uint64_t i = 0; i < scores.count; i++) {
        if (gguf_next_f32(&scores) != ADDED_SCORE) {
            return true;
        }
    }
    return false;
}

/* A conversion from tokenizer.json loses the scores. SentencePiece numbers its pieces in their
 * order, except that Llama 2 and Mistral merge runs of spaces last. */
static float recover_score(const gantry_tokenizer *self, int32_t token)
{
    span text = token_text(self, token);
    while (span_starts_with(text, SPACE_MARK)) {
        text = span_from(text, strlen(SPACE_MARK));
    }
    return text.size > 0 ? -(float)token : -1e9F;
}

static gantry_status read_pieces(gantry_tokenizer *self, const gguf *file)
{
    gguf_array scores;
    bool prefixed = true;
    TRY(fields_check_fixed(file->fields, pieces_fixed));
    TRY(field_flag(file->fields, "tokenizer.ggml.add_space_prefix", &prefixed));
    self->pieces = true;
    self->prefix = prefixed ? PREFIX_ALWAYS : PREFIX_NEVER;
    TRY(read_tokens(self, file, &scores));
    TRY(tokenizer_find_byte_pieces(self));
    bool scored = has_scores(scores);
    for (int32_t token = 0; token < (int32_t)scores.count; token++) {
        TRY(tokenizer_add_score(self, token,
                                scored ? gguf_next_f32(&scores) : recover_score(self, token)));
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

static gantry_status read_byte_level(gantry_tokenizer *self, const gguf *file, bool *begins)
{
    size_t index = 0;
    TRY(fields_check_fixed(file->fields, byte_level_fixed));
    TRY(choose(file, "tokenizer.ggml.pre", FAMILY_NAMES, &index));
    const family *kind = &families[index];
    self->whole_words = kind->whole_words;
    self->composes = kind->composes;
    *begins = kind->begins;
    for (size_t i = 0; i < kind->pattern_count; i++) {
        TRY(tokenizer_add_pattern(self, kind->patterns[i]));
    }
    TRY(read_tokens(self, file, NULL));
    return read_merges(self, file);
}

static gantry_status read_all(gantry_tokenizer *self, const gguf *file)
{
    size_t pieces = 0;
    bool begins = true;
    if (field_find(file->fields, "tokenizer.ggml.tokens") == NULL) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED, "the file has no tokenizer");
    }
    TRY(choose(file, "tokenizer.ggml.model", "gpt2, llama", &pieces));
    TRY(pieces ? read_pieces(self, file) : read_byte_level(self, file, &begins));
    TRY(read_frame(self, file->fields, "tokenizer.ggml.add_bos_token", begins,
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
