/* Turns one word into tokens, by merging pairs in the order of their ranks. */
#ifndef GANTRY_MODELS_MERGE_H
#define GANTRY_MODELS_MERGE_H

#include "models/text/tokenizer.h"

typedef struct neighbours {
    int32_t previous;
    int32_t next;
    uint64_t merge; /* with the next, as the table gives it */
} neighbours;

/* Working memory, kept from word to word. It starts as zeros. */
typedef struct merger {
    ARRAY_OF(neighbours) links;
    ARRAY_OF(uint64_t) heap; /* pairs of a rank and a position, the least first */
} merger;

/* `tokens` has room for one a byte. A word of n bytes takes O(n log n) time. */
gantry_status merge_word(merger *self, const gantry_tokenizer *tokenizer, span word,
                         int32_t *tokens, size_t *count);
void merger_free(merger *self);

#endif
