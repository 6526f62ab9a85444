#include "models/text/merge.h"

#include "models/text/letters.h"

#include <unistr.h>

#define NOWHERE (-1)

static void push(merger *self, uint64_t entry)
{
    uint64_t *heap = self->heap.items;
    size_t at = self->heap.count++;
    for (; at > 0 && heap[(at - 1) / 2] > entry; at = (at - 1) / 2) {
        heap[at] = heap[(at - 1) / 2];
    }
    heap[at] = entry;
}

static uint64_t pop(merger *self)
{
    uint64_t *heap = self->heap.items;
    uint64_t least = heap[0];
    size_t count = --self->heap.count;
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (heap[child] >= heap[count]) {
            break;
        }
        heap[at] = heap[child];
    }
    heap[at] = heap[count];
    return least;
}

/* The merge of the token at a position with the next, or 0. */
static uint64_t merge_at(const merger *self, const table *merges, const int32_t *tokens, int32_t at)
{
    if (at == NOWHERE || tokens[at] == NO_TOKEN || self->links.items[at].next == NOWHERE) {
        return 0;
    }
    return table_get(merges, pair_of((uint64_t)tokens[at], tokens[self->links.items[at].next]));
}

static void offer(merger *self, const table *merges, const int32_t *tokens, int32_t at)
{
    uint64_t merge = merge_at(self, merges, tokens, at);
    if (merge != 0) {
        push(self, pair_of(merge >> 32, at));
    }
}

/* Leaves NO_TOKEN where a token was merged into the one before. */
static void merge_all(merger *self, const table *merges, int32_t *tokens, int32_t count)
{
    neighbours *links = self->links.items;
    for (int32_t at = 0; at < count; at++) {
        links[at] = (neighbours){at - 1, at + 1 < count ? at + 1 : NOWHERE};
        offer(self, merges, tokens, at);
    }
    while (self->heap.count > 0) {
        uint64_t entry = pop(self);
        int32_t at = (int32_t)entry;
        uint64_t merge = merge_at(self, merges, tokens, at);
        if (merge >> 32 != entry >> 32) {
            continue; /* the pair has changed since it was offered */
        }
        tokens[at] = (int32_t)merge;
        tokens[links[at].next] = NO_TOKEN;
        links[at].next = links[links[at].next].next;
        if (links[at].next != NOWHERE) {
            links[links[at].next].previous = at;
        }
        offer(self, merges, tokens, links[at].previous);
        offer(self, merges, tokens, at);
    }
}

static size_t close_gaps(int32_t *tokens, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (tokens[i] != NO_TOKEN) {
            tokens[kept++] = tokens[i];
        }
    }
    return kept;
}

static int32_t find_whole(const gantry_tokenizer *tokenizer, span word)
{
    char spelled[2 * MAX_TOKEN_BYTES];
    if (!tokenizer->whole_words || word.size > MAX_TOKEN_BYTES) {
        return NO_TOKEN;
    }
    int32_t token = tokenizer_find(tokenizer, (span){spelled, spell(word, spelled)});
    return token != NO_TOKEN && tokenizer->tokens.items[token].flags == 0 ? token : NO_TOKEN;
}

/* As in Hugging Face's tokenizers, a byte that the vocabulary lacks is left out. */
static size_t read_bytes(const gantry_tokenizer *tokenizer, span word, int32_t *symbols)
{
    for (size_t i = 0; i < word.size; i++) {
        symbols[i] = tokenizer->byte_tokens[(uint8_t)word.data[i]];
    }
    return close_gaps(symbols, word.size);
}

static size_t read_characters(const gantry_tokenizer *tokenizer, span word, int32_t *symbols)
{
    size_t count = 0;
    for (size_t size = 0; word.size > 0; word = span_from(word, size)) {
        if (utf8_measure(word, &size) == UTF8_VALID) {
            symbols[count++] = piece_symbol(tokenizer, (span){word.data, size});
        } else {
            count += read_bytes(tokenizer, (span){word.data, size}, symbols + count);
        }
    }
    return count;
}

/* Spells in bytes the characters that have no token, working from the end of the room. */
static size_t fall_back(const gantry_tokenizer *tokenizer, int32_t *tokens, size_t count,
                        size_t room)
{
    size_t start = room;
    while (count > 0) {
        int32_t symbol = tokens[--count];
        if (symbol < LETTER_SYMBOLS) {
            tokens[--start] = symbol;
            continue;
        }
        uint8_t bytes[4];
        for (int i = u8_uctomb(bytes, (ucs4_t)(symbol - LETTER_SYMBOLS), sizeof bytes); i > 0;
             i--) {
            tokens[--start] = tokenizer->byte_tokens[bytes[i - 1]];
        }
    }
    memmove(tokens, tokens + start, (room - start) * sizeof *tokens);
    return room - start;
}

gantry_status merge_word(merger *self, const gantry_tokenizer *tokenizer, span word,
                         int32_t *tokens, size_t *count)
{
    tokens[0] = find_whole(tokenizer, word);
    if (tokens[0] != NO_TOKEN) {
        *count = 1;
        return GANTRY_OK;
    }
    size_t symbols = (tokenizer->pieces ? read_characters : read_bytes)(tokenizer, word, tokens);
    TRY(ARRAY_RESERVE(self->links, symbols));
    TRY(ARRAY_RESERVE(self->heap, 2 * symbols)); /* a merge takes one entry and offers two */
    merge_all(self, &tokenizer->merges, tokens, (int32_t)symbols);
    *count = close_gaps(tokens, symbols);
    if (tokenizer->pieces) {
        *count = fall_back(tokenizer, tokens, *count, word.size);
    }
    return GANTRY_OK;
}

void merger_free(merger *self)
{
    free(self->links.items);
    free(self->heap.items);
}
