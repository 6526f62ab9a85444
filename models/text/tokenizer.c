/* Builds a tokenizer from what its readers find. */
#include "models/text/tokenizer.h"

#include "models/files/fields.h"
#include "models/files/mapping.h"
#include "models/text/letters.h"

#include <strings.h>

#define MAX_TEXT_BYTES ((size_t)1 << 28)
#define MAX_TRIE_NODES ((size_t)1 << 20)

/* Unicode's White_Space; PCRE2's \s would also take U+180E. */
#define WHITE "\\t-\\r\\x{85}\\p{Z}"
#define SPACES "[" WHITE "]+(?![^" WHITE "])|[" WHITE "]+"
#define SYMBOLS " ?[^" WHITE "\\p{L}\\p{N}]+"
#define LINES "[" WHITE "]*[\\r\\n]+|" SPACES
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define WORDS "'(?i:[stmd]|re|ve|ll)|" LEAD "\\p{L}+|"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

static const char *const pattern_sources[] = {
    [SPLIT_DIGIT] = "\\p{N}",
    [SPLIT_NUMBER] = "\\p{N}+",
    [SPLIT_GPT2] = "'(?:[stmd]|re|ve|ll)| ?\\p{L}+| ?\\p{N}+|" SYMBOLS "|" SPACES,
    [SPLIT_LLAMA3] = WORDS "\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|" LINES,
    [SPLIT_QWEN2] = WORDS "\\p{N}|" SYMBOLS "[\\r\\n]*|" LINES,
    [SPLIT_TEKKEN] =
        LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*|\\p{N}|" SYMBOLS "[\\r\\n/]*|" LINES,
    [SPLIT_MARK] = SPACE_MARK "[^" SPACE_MARK "]*",
};

/* The key under which a spelling is stored, or would be: the first after its hash that fits. */
static uint64_t word_key(const gantry_tokenizer *self, span spelled, int32_t *token)
{
    for (uint64_t key = table_hash(&self->words, spelled);; key++) {
        *token = (int32_t)table_get(&self->words, key) - 1;
        if (*token == NO_TOKEN) {
            return key;
        }
        span text = token_text(self, *token);
        if (text.size == spelled.size && memcmp(text.data, spelled.data, text.size) == 0) {
            return key;
        }
    }
}

int32_t tokenizer_find(const gantry_tokenizer *self, span spelled)
{
    int32_t token = NO_TOKEN;
    word_key(self, spelled, &token);
    return token;
}

int32_t tokenizer_find_byte(const gantry_tokenizer *self, int byte)
{
    char spelled[2];
    size_t size = spell((span){&(char){(char)byte}, 1}, spelled);
    return tokenizer_find(self, (span){spelled, size});
}

static gantry_status add_to_trie(table *trie, uint64_t root, span text, int32_t token)
{
    uint64_t node = root;
    if (trie->count > MAX_TRIE_NODES) {
        return FAIL(GANTRY_ERROR_LIMIT, "the added tokens are past the limit of %zu bytes",
                    MAX_TRIE_NODES);
    }
    for (size_t i = 0; i < text.size; i++) {
        uint64_t key = trie_key(node, (uint8_t)text.data[i]);
        node = table_get(trie, key);
        if (node == 0) {
            node = trie->count + 2;
            TRY(table_put(trie, key, node));
        }
    }
    return table_put(trie, trie_key(node, TRIE_END), (uint64_t)token + 1);
}

static gantry_status store_token(gantry_tokenizer *self, size_t token, span text, uint16_t flags)
{
    TRY(ARRAY_RESERVE(self->text, self->text.count + text.size));
    TRY(ARRAY_RESERVE(self->tokens, token + 1));
    while (self->tokens.count <= token) {
        self->tokens.items[self->tokens.count++] = (token_entry){0};
    }
    self->tokens.items[token] =
        (token_entry){(uint32_t)self->text.count, (uint16_t)text.size, flags};
    memcpy(self->text.items + self->text.count, text.data, text.size);
    self->text.count += text.size;
    return GANTRY_OK;
}

gantry_status tokenizer_normalize(const gantry_tokenizer *self, bool first, span *text,
                                  text_buffer *buffer)
{
    if (self->pieces && !self->marks_late) {
        return mark_spaces(text, wants_prefix(self, first), buffer);
    }
    return self->composes ? compose_text(text, buffer) : GANTRY_OK;
}

static gantry_status enter_token(gantry_tokenizer *self, int64_t token, span text, uint16_t flags)
{
    if (token >= MAX_VOCABULARY || text.size > MAX_TOKEN_BYTES ||
        self->text.count > MAX_TEXT_BYTES) {
        return FAIL(GANTRY_ERROR_LIMIT,
                    "token %" PRId64
                    " is past the limit of %d tokens, %d bytes each and %zu in all",
                    token, MAX_VOCABULARY, MAX_TOKEN_BYTES, MAX_TEXT_BYTES);
    }
    TRY(store_token(self, (size_t)token, text, flags));
    if ((flags & TOKEN_ADDED) != 0 && text.size > 0) {
        bool late = (flags & TOKEN_LATE) != 0;
        self->starts_added[late][(uint8_t)text.data[0]] = true;
        TRY(add_to_trie(&self->added, late, text, (int32_t)token));
    }
    int32_t earlier = NO_TOKEN;
    uint64_t key = word_key(self, text, &earlier);
    return earlier == NO_TOKEN ? table_put(&self->words, key, (uint64_t)token + 1) : GANTRY_OK;
}

gantry_status tokenizer_define(gantry_tokenizer *self, int64_t token, span text, uint16_t flags)
{
    if (tokenizer_has(self, token) && tokenizer_find(self, text) != token) {
        return FAIL(GANTRY_ERROR_FILE, "token %" PRId64 " is both \"%.*s\" and \"%.*s\"", token,
                    SHOW(token_text(self, (int32_t)token)), SHOW(text));
    }
    text_buffer buffer = {0};
    gantry_status status = (flags & TOKEN_NORMALIZED) != 0
                               ? tokenizer_normalize(self, true, &text, &buffer)
                               : GANTRY_OK;
    status = status == GANTRY_OK ? enter_token(self, token, text, flags) : status;
    free(buffer.items);
    return status;
}

gantry_status tokenizer_join(gantry_tokenizer *self, uint64_t rank, int32_t left, int32_t right,
                             int32_t result, size_t cut)
{
    const uint8_t *after = (const uint8_t *)token_text(self, result).data + cut;
    self->joins[after[-1]][after[0] / 64] |= UINT64_C(1) << after[0] % 64;
    return table_put(&self->merges, pair_of((uint64_t)left, right), pair_of(rank + 1, result));
}

gantry_status tokenizer_add_merge(gantry_tokenizer *self, size_t rank, span left, span right)
{
    char joined[2 * MAX_TOKEN_BYTES];
    int32_t first = tokenizer_find(self, left);
    int32_t second = tokenizer_find(self, right);
    int32_t result = NO_TOKEN;
    if (first != NO_TOKEN && second != NO_TOKEN && left.size > 0 && right.size > 0) {
        memcpy(mempcpy(joined, left.data, left.size), right.data, right.size);
        result = tokenizer_find(self, (span){joined, left.size + right.size});
    }
    if (result == NO_TOKEN) {
        return FAIL(GANTRY_ERROR_FILE, "merge %zu, \"%.*s %.*s\", needs a token that is missing",
                    rank, SHOW(left), SHOW(right));
    }
    if (self->pieces &&
        ((self->tokens.items[first].flags | self->tokens.items[second].flags) & TOKEN_BYTE) != 0) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED,
                    "merge %zu, of a byte token, is unsupported (supported: merges of text)", rank);
    }
    return tokenizer_join(self, rank, first, second, result, left.size);
}

gantry_status tokenizer_add_merge_line(gantry_tokenizer *self, size_t rank, span line)
{
    const char *space = memchr(line.data, ' ', line.size);
    if (space == NULL) {
        return FAIL(GANTRY_ERROR_FILE, "merge %zu, \"%.*s\", is not two tokens", rank, SHOW(line));
    }
    span left = {line.data, (size_t)(space - line.data)};
    return tokenizer_add_merge(self, rank, left, span_from(line, left.size + 1));
}

gantry_status tokenizer_add_pattern(gantry_tokenizer *self, split_pattern pattern)
{
    if (self->pattern_count == MAX_PATTERNS) {
        return FAIL(GANTRY_ERROR_LIMIT, "the limit is %d pre-tokenizers", MAX_PATTERNS);
    }
    int error = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern_sources[pattern], PCRE2_ZERO_TERMINATED,
                                     PCRE2_UTF | PCRE2_UCP, &error, &offset, NULL);
    if (code == NULL) {
        return FAIL(GANTRY_ERROR_MEMORY, "PCRE2 could not compile a pattern: error %d", error);
    }
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* where this fails, PCRE2 interprets */
    self->patterns[self->pattern_count++] = code;
    self->splits_words |= pattern != SPLIT_DIGIT && pattern != SPLIT_NUMBER;
    return GANTRY_OK;
}

gantry_status tokenizer_add_to_frame(gantry_tokenizer *self, token_frame *frame, int64_t token)
{
    if (token < 0 || (size_t)token >= self->tokens.count) {
        return FAIL(GANTRY_ERROR_FILE, "a token to put around each text is not in the vocabulary");
    }
    if (frame->count == MAX_FRAME_TOKENS) {
        return FAIL(GANTRY_ERROR_LIMIT, "the limit is %d tokens around a text", MAX_FRAME_TOKENS);
    }
    frame->tokens[frame->count++] = (int32_t)token;
    return GANTRY_OK;
}

static gantry_status read_folder(gantry_tokenizer *self, const char *given)
{
    char folder[PATH_MAX];
    char path[PATH_MAX];
    TRY(folder_resolve(given, folder));
    const char *name = folder_tokenizer(folder);
    name = name != NULL ? name : "tokenizer.json";
    TRY(path_join(folder, name, path));
    if (strcmp(name, "tokenizer.model") == 0) {
        return tokenizer_read_model(self, path, folder);
    }
    if (strcmp(name, "tokenizer.json") != 0) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED,
                    "%s is unsupported (supported: tokenizer.json, tokenizer.model)", name);
    }
    TRY(within(name, tokenizer_read_json(self, path)));
    /* Some published models have tokens that were added only to the settings. */
    json_t *config = NULL;
    TRY(fields_load_tokenizer_config(folder, &config));
    gantry_status status = tokenizer_read_listed(self, config, false);
    json_decref(config);
    return within(TOKENIZER_CONFIG, status);
}

static gantry_status read_any(gantry_tokenizer *self, const char *path)
{
    const char *name = basename(path);
    const char *suffix = strrchr(name, '.') != NULL ? strrchr(name, '.') : "";
    if (path_is_folder(path)) {
        return read_folder(self, path);
    }
    if (strcasecmp(suffix, ".json") == 0) {
        return tokenizer_read_json(self, path);
    }
    /* Mistral's are named as tokenizer.model.v3 is. */
    if (strcasecmp(suffix, ".model") == 0 ||
        (strcasestr(name, ".model.v") != NULL && strcasecmp(suffix, ".gguf") != 0)) {
        return tokenizer_read_model(self, path, NULL);
    }
    return tokenizer_read_gguf(self, path);
}

static void finish_byte_level(gantry_tokenizer *self)
{
    memset(self->joins, 0xff, sizeof self->joins);
    for (int byte = 0; byte < 256; byte++) {
        self->byte_tokens[byte] = tokenizer_find_byte(self, byte);
        if (self->splits_words && byte > ' ' && byte <= '~') {
            self->joins[byte][0] &= ~(UINT64_C(1) << ' ');
        }
    }
}

gantry_status gantry_tokenizer_open(const char *path, gantry_tokenizer **tokenizer)
{
    if (path == NULL || tokenizer == NULL) {
        return FAIL_NULL();
    }
    gantry_tokenizer *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return FAIL_MEMORY("a tokenizer");
    }
    atomic_init(&self->references, 1);
    gantry_status status = read_any(self, path);
    if (status != GANTRY_OK) {
        gantry_tokenizer_release(self);
        return within(path, status);
    }
    if (!self->pieces) {
        finish_byte_level(self);
    }
    *tokenizer = self;
    return GANTRY_OK;
}

void gantry_tokenizer_release(gantry_tokenizer *tokenizer)
{
    if (tokenizer == NULL || atomic_fetch_sub(&tokenizer->references, 1) > 1) {
        return;
    }
    for (size_t i = 0; i < tokenizer->pattern_count; i++) {
        pcre2_code_free(tokenizer->patterns[i]);
    }
    free(tokenizer->text.items);
    free(tokenizer->tokens.items);
    free(tokenizer->words.slots);
    free(tokenizer->merges.slots);
    free(tokenizer->added.slots);
    free(tokenizer);
}
