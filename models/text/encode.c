/* Cuts text at added tokens, normalizes what lies between, and cuts that at the late tokens, at
 * invalid UTF-8 and by each pattern; what is left are words. */
#include "models/text/letters.h"
#include "models/text/merge.h"

#define MAX_INPUT_BYTES ((size_t)1 << 29) /* normalizing may triple it, and positions are i32 */

#define MOST_MEMOS (1 << 15)
#define MIXER UINT64_C(0x9e3779b97f4a7c15)

/* A short text that was seen before, and where its tokens are. */
typedef struct memo {
    uint64_t key[3];
    uint8_t size;
    uint8_t pattern; /* the first that it had yet to meet */
    uint16_t count;
    uint32_t first; /* for a count of 1, the token itself */
} memo;

typedef struct encoder {
    const gantry_tokenizer *tokenizer;
    uint32_t flags;
    pcre2_match_data *match;
    pcre2_match_context *limits;
    merger words;
    memo *memos;
    size_t memo_count; /* a power of two */
    text_buffer normalized;
    text_buffer marked;
    ARRAY_OF(int32_t) tokens;
} encoder;

static gantry_status emit(encoder *self, const int32_t *tokens, size_t count)
{
    TRY(ARRAY_RESERVE(self->tokens, self->tokens.count + count));
    memcpy(self->tokens.items + self->tokens.count, tokens, count * sizeof *tokens);
    self->tokens.count += count;
    return GANTRY_OK;
}

static gantry_status encode_word(encoder *self, span word)
{
    size_t count = 0;
    TRY(ARRAY_RESERVE(self->tokens, self->tokens.count + word.size));
    TRY(merge_word(&self->words, self->tokenizer, word, self->tokens.items + self->tokens.count,
                   &count));
    self->tokens.count += count;
    return GANTRY_OK;
}

static gantry_status encode_matches(encoder *self, span text, size_t pattern);

static gantry_status encode_anew(encoder *self, span text, size_t pattern)
{
    return pattern < self->tokenizer->pattern_count ? encode_matches(self, text, pattern)
                                                    : encode_word(self, text);
}

/* Loads that overlap cover the text without a loop. */
static inline memo make_memo(span text, size_t pattern)
{
    memo made = {.size = (uint8_t)text.size, .pattern = (uint8_t)pattern};
    for (size_t i = 0; i < COUNT_OF(made.key); i++) {
        uint64_t part = 0;
        if (text.size >= 8) {
            memcpy(&part, text.data + (text.size - 8) * i / 2, 8);
        } else if (text.size >= 4) {
            memcpy(&part, text.data + (text.size - 4) * i / 2, 4);
        } else {
            part = (uint8_t)text.data[(text.size - 1) * i / 2];
        }
        made.key[i] = part;
    }
    return made;
}

/* Most words of a text have come before. */
static gantry_status encode_piece(encoder *self, span text, size_t pattern)
{
    if (text.size == 0 || text.size > sizeof self->memos->key) {
        return text.size > 0 ? encode_anew(self, text, pattern) : GANTRY_OK;
    }
    memo seen = make_memo(text, pattern);
    uint64_t hash = (((seen.key[0] + pattern) * MIXER ^ seen.key[1]) * MIXER ^ seen.key[2]) * MIXER;
    memo *slot = &self->memos[hash >> 49 & (self->memo_count - 1)];
    size_t first = self->tokens.count;
    if (slot->key[0] == seen.key[0] && slot->key[1] == seen.key[1] && slot->key[2] == seen.key[2] &&
        slot->size == seen.size && slot->pattern == seen.pattern) {
        TRY(ARRAY_RESERVE(self->tokens, first + slot->count));
        int32_t *tokens = self->tokens.items;
        for (size_t i = 0; i < slot->count; i++) {
            tokens[first + i] = slot->count == 1 ? (int32_t)slot->first : tokens[slot->first + i];
        }
        self->tokens.count += slot->count;
        return GANTRY_OK;
    }
    TRY(encode_anew(self, text, pattern));
    seen.count = (uint16_t)(self->tokens.count - first);
    seen.first = seen.count == 1 ? (uint32_t)self->tokens.items[first] : (uint32_t)first;
    *slot = seen;
    return GANTRY_OK;
}

/* No pattern matches an empty text. */
static gantry_status encode_matches(encoder *self, span text, size_t pattern)
{
    while (text.size > 0) {
        int result = pcre2_match(self->tokenizer->patterns[pattern], (PCRE2_SPTR)text.data,
                                 text.size, 0, PCRE2_NO_UTF_CHECK, self->match, self->limits);
        if (result == PCRE2_ERROR_NOMATCH) {
            return encode_piece(self, text, pattern + 1);
        }
        if (result < 0) {
            return FAIL(GANTRY_ERROR_MEMORY, "PCRE2 could not split the text: error %d", result);
        }
        size_t start = pcre2_get_ovector_pointer(self->match)[0];
        size_t end = pcre2_get_ovector_pointer(self->match)[1];
        TRY(encode_piece(self, (span){text.data, start}, pattern + 1));
        TRY(encode_piece(self, (span){text.data + start, end - start}, pattern + 1));
        text = span_from(text, end);
    }
    return GANTRY_OK;
}

/* Cuts where neither patterns nor merges could join two characters, so that the parts are short
 * enough to remember. Bytes that form no character are a word of their own. */
static gantry_status encode_plain(encoder *self, span text)
{
    const uint8_t *bytes = (const uint8_t *)text.data;
    size_t start = 0;
    for (size_t at = 0, size = 0; at < text.size; at += size) {
        if (utf8_measure(span_from(text, at), &size) != UTF8_VALID) {
            TRY(encode_piece(self, (span){text.data + start, at - start}, 0));
            TRY(encode_word(self, (span){text.data + at, size}));
            start = at + size;
        } else if (at > start && !may_join(self->tokenizer, bytes[at - 1], bytes[at])) {
            TRY(encode_piece(self, (span){text.data + start, at - start}, 0));
            start = at;
        }
    }
    return encode_piece(self, span_from(text, start), 0);
}

/* The size of the longest added token that starts the text, or 0. */
static size_t match_added(const table *trie, uint64_t node, span text, int32_t *token)
{
    size_t longest = 0;
    for (size_t i = 0; i < text.size; i++) {
        node = table_get(trie, trie_key(node, (uint8_t)text.data[i]));
        if (node == 0) {
            break;
        }
        uint64_t ending = table_get(trie, trie_key(node, TRIE_END));
        if (ending != 0) {
            *token = (int32_t)ending - 1;
            longest = i + 1;
        }
    }
    return longest;
}

static gantry_status encode_added(encoder *self, span text, bool late, bool first);

/* `first` says that this starts the whole text. */
static gantry_status encode_between(encoder *self, span text, bool late, bool first)
{
    const gantry_tokenizer *tokenizer = self->tokenizer;
    if (!late) {
        TRY(tokenizer_normalize(tokenizer, first, &text, &self->normalized));
        return encode_added(self, text, true, first);
    }
    if (tokenizer->marks_late) {
        bool spaced = span_starts_with(text, " ") || span_starts_with(text, SPACE_MARK);
        TRY(mark_spaces(&text, !spaced && wants_prefix(tokenizer, first), &self->marked));
    }
    return encode_plain(self, text);
}

static gantry_status encode_added(encoder *self, span text, bool late, bool first)
{
    const gantry_tokenizer *tokenizer = self->tokenizer;
    int ignored = (self->flags & GANTRY_ENCODE_LITERAL) != 0 ? TOKEN_SPECIAL : 0;
    size_t start = 0;
    for (size_t at = 0; at < text.size;) {
        if (!tokenizer->starts_added[late][(uint8_t)text.data[at]]) {
            at++;
            continue;
        }
        int32_t token = NO_TOKEN;
        size_t size = match_added(&tokenizer->added, late, span_from(text, at), &token);
        int flags = size > 0 ? tokenizer->tokens.items[token].flags : 0;
        if (size == 0 || (flags & ignored) != 0) {
            at += size > 0 ? size : 1;
            continue;
        }
        span before = {text.data + start, at - start};
        before.size -= (flags & TOKEN_STRIPS_LEFT) != 0 ? trailing_space(before) : 0;
        TRY(encode_between(self, before, late, first && start == 0));
        TRY(emit(self, &token, 1));
        at += size;
        at += (flags & TOKEN_STRIPS_RIGHT) != 0 ? leading_space(span_from(text, at)) : 0;
        start = at;
    }
    return encode_between(self, span_from(text, start), late, first && start == 0);
}

static gantry_status encode_all(encoder *self, span text)
{
    const gantry_tokenizer *tokenizer = self->tokenizer;
    bool framed = (self->flags & GANTRY_ENCODE_BARE) == 0;
    for (self->memo_count = 1; self->memo_count < MOST_MEMOS && self->memo_count < text.size / 8;) {
        self->memo_count *= 2;
    }
    self->memos = calloc(self->memo_count, sizeof *self->memos);
    if (self->match == NULL || self->limits == NULL || self->memos == NULL) {
        return FAIL_MEMORY("the tokenizer");
    }
    /* The patterns take linear time, but one long run of spaces could pass the default limit. */
    pcre2_set_match_limit(self->limits, UINT32_MAX);
    TRY(emit(self, tokenizer->before.tokens, framed ? tokenizer->before.count : 0));
    TRY(encode_added(self, text, false, true));
    return emit(self, tokenizer->after.tokens, framed ? tokenizer->after.count : 0);
}

gantry_status gantry_tokenizer_encode(const gantry_tokenizer *tokenizer, const char *text,
                                      size_t bytes, uint32_t flags, int32_t **tokens, size_t *count)
{
    if (tokenizer == NULL || text == NULL || tokens == NULL || count == NULL) {
        return FAIL_NULL();
    }
    if ((flags & ~(uint32_t)(GANTRY_ENCODE_BARE | GANTRY_ENCODE_LITERAL)) != 0) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "unknown flags in %#" PRIx32, flags);
    }
    if (bytes > MAX_INPUT_BYTES) {
        return FAIL(GANTRY_ERROR_LIMIT, "%zu bytes of text; the limit is %zu", bytes,
                    MAX_INPUT_BYTES);
    }
    encoder self = {.tokenizer = tokenizer,
                    .flags = flags,
                    .match = pcre2_match_data_create(1, NULL),
                    .limits = pcre2_match_context_create(NULL)};
    gantry_status status = encode_all(&self, (span){text, bytes});
    pcre2_match_data_free(self.match);
    pcre2_match_context_free(self.limits);
    merger_free(&self.words);
    free(self.memos);
    free(self.normalized.items);
    free(self.marked.items);
    if (status != GANTRY_OK) {
        free(self.tokens.items);
        return status;
    }
    *tokens = self.tokens.items;
    *count = self.tokens.count;
    return GANTRY_OK;
}
