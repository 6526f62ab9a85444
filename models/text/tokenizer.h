/* Byte-level BPE. A reader defines the tokens, then the merges and the patterns. */
#ifndef GANTRY_MODELS_TOKENIZER_H
#define GANTRY_MODELS_TOKENIZER_H

#include "models/text/table.h"

#include <stdatomic.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define MAX_TOKEN_BYTES 4096
#define MAX_PATTERNS 4
#define MAX_FRAME_TOKENS 4
#define NO_TOKEN (-1)

enum {
    TOKEN_ADDED = 1,   /* found in the text before it is split, and not spelled in the alphabet */
    TOKEN_LATE = 2,    /* but only in what the other added tokens leave */
    TOKEN_SPECIAL = 4, /* decodes to nothing */
};

typedef struct token_entry {
    uint32_t offset; /* in the tokenizer's text */
    uint16_t size;
    uint16_t flags;
} token_entry;

typedef enum split_pattern { SPLIT_DIGIT, SPLIT_NUMBER, SPLIT_GPT2, SPLIT_LLAMA3 } split_pattern;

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
    int32_t byte_tokens[256];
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

gantry_status tokenizer_define(gantry_tokenizer *self, int64_t token, span text, uint16_t flags);
int32_t tokenizer_find(const gantry_tokenizer *self, span spelled);
int32_t tokenizer_find_byte(const gantry_tokenizer *self, int byte);

/* Merges go in the order of their ranks. The second form has both halves, with a space between. */
gantry_status tokenizer_add_merge(gantry_tokenizer *self, size_t rank, span left, span right);
gantry_status tokenizer_add_merge_line(gantry_tokenizer *self, size_t rank, span line);

/* Each pattern splits the pieces of the one before into its matches and what lies between them. */
gantry_status tokenizer_add_pattern(gantry_tokenizer *self, split_pattern pattern);
gantry_status tokenizer_add_to_frame(gantry_tokenizer *self, token_frame *frame, int64_t token);

gantry_status tokenizer_read_json(gantry_tokenizer *self, const char *path);
gantry_status tokenizer_read_gguf(gantry_tokenizer *self, const char *path);

#endif
