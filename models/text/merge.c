#include "models/text/merge.h"

#include "models/text/letters.h"

#include <unistr.h>

#define NOWHERE (-1)
#define BRANCHES 4    /* of the heap, which make it shallow and share a cache line */
#define SHORT_WORD 24 /* up to here, looking at every pair is quicker than a heap */

static void push(merger *self, uint64_t entry)
{
    uint64_t *heap = self->heap.items;
    size_t at = self->heap.count++;
    for (; at > 0 && heap[(at - 1) / BRANCHES] > entry; at = (at - 1) / BRANCHES) {
        heap[at] = heap[(at - 1) / BRANCHES];
    }
    heap[at] = entry;
}

static uint64_t pop(merger *self)
{
    uint64_t *heap = self->heap.items;
    uint64_t least = heap[0];
    size_t count = --self->heap.count;
    size_t at = 0;
    for (size_t first = 1; first < count; first = BRANCHES * at + 1) {
        size_t child = first;
        uint64_t entry = heap[first];
        /* Past the end, this sees the entry that is to be placed. */
        for (size_t i = first + 1; i < first + BRANCHES; i++) {
            uint64_t other = heap[i < count ? i : count];
            child = other < entry ? i : child;
            entry = other < entry ? other : entry;
        }
        if (entry >= heap[count]) {
            break;
        }
        heap[at] = entry;
        at = child;
    }
    heap[at] = heap[count];
    return least;
}

static void offer(merger *self, const table *merges, const int32_t *tokens, int32_t at)
{
    neighbours *link = &self->links.items[at];
    link->merge = link->next != NOWHERE
                      ? table_get(merges, pair_of((uint64_t)tokens[at], tokens[link->next]))
                      : 0;
    if (link->merge != 0 && self->links.count > SHORT_WORD) {
        push(self, pair_of(link->merge >> 32, at));
    }
}

/* The leftmost of the pairs with the least rank, or NOWHERE. */
static int32_t choose(merger *self)
{
    const neighbours *links = self->links.items;
    if (self->links.count <= SHORT_WORD) {
        uint64_t least = UINT64_MAX;
        for (int32_t at = 0; at < (int32_t)self->links.count; at++) {
            uint64_t entry = pair_of((links[at].merge >> 32) - 1, at); /* none comes last */
            least = entry < least ? entry : least;
        }
        return least >> 32 != UINT32_MAX ? (int32_t)least : NOWHERE;
    }
    while (self->heap.count > 0) {
        uint64_t entry = pop(self);
        /* Unless the pair has changed since it was offered. */
        if (links[(int32_t)entry].merge >> 32 == entry >> 32) {
            return (int32_t)entry;
        }
    }
    return NOWHERE;
}

/* Leaves NO_TOKEN where a token was merged into the one before. */
static void merge_all(merger *self, const table *merges, int32_t *tokens, int32_t count)
{
    neighbours *links = self->links.items;
    self->links.count = (size_t)count;
    for (int32_t at = 0; at < count; at++) {
        links[at] = (neighbours){at - 1, at + 1 < count ? at + 1 : NOWHERE, 0};
        offer(self, merges, tokens, at);
    }
    for (int32_t at = choose(self); at != NOWHERE; at = choose(self)) {
        int32_t gone = links[at].next;
        tokens[at] = (int32_t)links[at].merge;
        tokens[gone] = NO_TOKEN;
        links[gone].merge = 0;
        links[at].next = links[gone].next;
        if (links[at].next != NOWHERE) {
            links[links[at].next].previous = at;
        }
        if (links[at].previous != NOWHERE) {
            offer(self, merges, tokens, links[at].previous);
        }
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
