/* BPE over bytes or, as in SentencePiece, over characters. A reader says how text is normalized,
 * defines the tokens, and then adds the merges. */
#ifndef GANTRY_MODELS_TOKENIZER_H
#define GANTRY_MODELS_TOKENIZER_H

#include "models/text/normalize.h"

#include <jansson.h>
#include <stdatomic.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define MAX_TOKEN_BYTES 4096
#define MAX_PATTERNS 4
#define MAX_FRAME_TOKENS 4
#define NO_TOKEN (-1)
#define LETTER_SYMBOLS MAX_VOCABULARY /* plus a character that has no token, while merging */

enum {
    TOKEN_ADDED = 1,   /* found in the text before it is split, and not spelled in the alphabet */
    TOKEN_LATE = 2,    /* but only in what the other added tokens leave */
    TOKEN_SPECIAL = 4, /* decodes to nothing */
    TOKEN_NORMALIZED = 8,   /* its text is to be normalized as the input is */
    TOKEN_STRIPS_LEFT = 16, /* it takes in the white space before it */
    TOKEN_STRIPS_RIGHT = 32,
    TOKEN_BYTE = 64, /* such as <0x0A> */
};

typedef struct token_entry {
    uint32_t offset; /* in the tokenizer's text */
    uint16_t size;
    uint16_t flags;
} token_entry;

typedef enum split_pattern {
    SPLIT_DIGIT,
    SPLIT_NUMBER,
    SPLIT_GPT2,
    SPLIT_LLAMA3,
    SPLIT_QWEN2,
    SPLIT_TEKKEN,
    SPLIT_MARK
} split_pattern;

/* Which of the stretches between added tokens start with a space of the tokenizer's own. */
typedef enum space_prefix { PREFIX_NEVER, PREFIX_FIRST, PREFIX_ALWAYS } space_prefix;

typedef struct token_frame {
    int32_t tokens[MAX_FRAME_TOKENS];
    size_t count;
} token_frame;

struct gantry_tokenizer {
    atomic_size_t references;
    ARRAY_OF(char) text;
    ARRAY_OF(token_entry) tokens;
    table words;  /* the hash of a spelling -> its token + 1 */
    table merges; /* a pair of tokens -> the pair of rank + 1 and result */
    table added;  /* a trie whose roots are 0 and 1, the late tokens': see trie_key() */
    bool starts_added[2][256];
    int32_t byte_tokens[256];
    uint64_t joins[256][4]; /* a bit for each two bytes between which text may not be cut */
    bool splits_words;      /* some pattern ends every match before a space that follows a word */
    bool composes;
    bool pieces;     /* SentencePiece: spaces are marked, and merging starts from characters */
    bool marks_late; /* after the late tokens are found, and with no prefix before a space */
    space_prefix prefix;
    bool whole_words; /* a word that is in the vocabulary is not built by merges */
    pcre2_code *patterns[MAX_PATTERNS];
    size_t pattern_count;
    token_frame before; /* around a whole text */
    token_frame after;
};

static inline uint64_t pair_of(uint64_t high, int32_t low)
{
    return high << 32 | (uint32_t)low;
}

/* At a node of the trie, a byte leads to the next node and TRIE_END to a token + 1. */
#define TRIE_END 256
static inline uint64_t trie_key(uint64_t node, int step)
{
    return pair_of(node, step);
}

static inline span token_text(const gantry_tokenizer *self, int32_t token)
{
    const token_entry *entry = &self->tokens.items[token];
    return (span){self->text.items + entry->offset, entry->size};
}

static inline bool tokenizer_has(const gantry_tokenizer *self, int64_t token)
{
    return (size_t)token < self->tokens.count && self->tokens.items[token].size > 0;
}

static inline bool may_join(const gantry_tokenizer *self, uint8_t left, uint8_t right)
{
    return (self->joins[left][right / 64] >> right % 64 & 1) != 0;
}

/* `first` is for the start of a whole text. */
static inline bool wants_prefix(const gantry_tokenizer *self, bool first)
{
    return self->prefix == PREFIX_ALWAYS || (self->prefix == PREFIX_FIRST && first);
}

/* For what lies between the tokens that are not late. */
gantry_status tokenizer_normalize(const gantry_tokenizer *self, bool first, span *text,
                                  text_buffer *buffer);

gantry_status tokenizer_define(gantry_tokenizer *self, int64_t token, span text, uint16_t flags);
int32_t tokenizer_find(const gantry_tokenizer *self, span spelled);
int32_t tokenizer_find_byte(const gantry_tokenizer *self, int byte);

/* Merges go in the order of their ranks. The second form has both halves, with a space between. */
gantry_status tokenizer_add_merge(gantry_tokenizer *self, size_t rank, span left, span right);
gantry_status tokenizer_add_merge_line(gantry_tokenizer *self, size_t rank, span line);

/* The first `cut` bytes of the result are those of the left symbol. */
gantry_status tokenizer_join(gantry_tokenizer *self, uint64_t rank, int32_t left, int32_t right,
                             int32_t result, size_t cut);

/* For pieces, once all are defined: first the bytes, and then either merges or scores. */
uint16_t piece_flags(int64_t type);
gantry_status tokenizer_find_byte_pieces(gantry_tokenizer *self);
gantry_status tokenizer_add_score(gantry_tokenizer *self, int32_t token, float score);

/* What stands for a text that is not empty while merging, or NO_TOKEN. */
int32_t piece_symbol(const gantry_tokenizer *self, span text);

/* Each pattern splits the pieces of the one before into its matches and what lies between them. */
gantry_status tokenizer_add_pattern(gantry_tokenizer *self, split_pattern pattern);
gantry_status tokenizer_add_to_frame(gantry_tokenizer *self, token_frame *frame, int64_t token);

gantry_status tokenizer_read_json(gantry_tokenizer *self, const char *path);
gantry_status tokenizer_read_gguf(gantry_tokenizer *self, const char *path);

/* `folder`, if not NULL, may hold further settings. */
gantry_status tokenizer_read_model(gantry_tokenizer *self, const char *path, const char *folder);

/* An object from texts to tokens. */
gantry_status tokenizer_read_vocabulary(gantry_tokenizer *self, json_t *vocabulary, uint16_t flags);

/* The added tokens of tokenizer_config.json: all, or those that are not yet defined. */
gantry_status tokenizer_read_listed(gantry_tokenizer *self, const json_t *config, bool overrides);

#endif
