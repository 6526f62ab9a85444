/* SentencePiece's vocabularies: tokens for single bytes, and merges that scores imply. */
#include "models/text/letters.h"
#include "models/text/tokenizer.h"

#include <gantry/half.h>

#include <stdio.h>
#include <unistr.h>

/* Every way to cut a piece is tried, which takes time by the square of its size. */
#define MAX_PIECE_BYTES 256

uint16_t piece_flags(int64_t type)
{
    switch (type) {
    case PIECE_UNKNOWN:
    case PIECE_CONTROL:
        return TOKEN_ADDED | TOKEN_SPECIAL;
    case PIECE_USER_DEFINED:
        return TOKEN_ADDED;
    case PIECE_UNUSED:
        return TOKEN_SPECIAL;
    default:
        return 0;
    }
}

gantry_status tokenizer_find_byte_pieces(gantry_tokenizer *self)
{
    for (int byte = 0; byte < 256; byte++) {
        char name[8];
        int32_t token = tokenizer_find(self, (span){name, (size_t)sprintf(name, "<0x%02X>", byte)});
        if (token == NO_TOKEN) {
            return FAIL(GANTRY_ERROR_UNSUPPORTED,
                        "a vocabulary without %s is unsupported (supported: byte fallback)", name);
        }
        self->byte_tokens[byte] = token;
        self->tokens.items[token].flags = TOKEN_BYTE;
    }
    return GANTRY_OK;
}

int32_t piece_symbol(const gantry_tokenizer *self, span text)
{
    int32_t token = tokenizer_find(self, text);
    if (token != NO_TOKEN &&
        (self->tokens.items[token].flags & (TOKEN_SPECIAL | TOKEN_BYTE)) == 0) {
        return token;
    }
    ucs4_t letter = 0;
    int size = u8_mbtoucr(&letter, (const uint8_t *)text.data, text.size);
    return size == (int)text.size ? LETTER_SYMBOLS + (int32_t)letter : NO_TOKEN;
}

/* The higher the score, the lower the rank. */
static uint32_t rank_of(float score)
{
    uint32_t bits = gantry_f32_bits(score == 0 ? 0 : score);
    uint32_t rank = bits >> 31 ? bits : INT32_MAX - bits;
    return rank < UINT32_MAX ? rank : rank - 1;
}

gantry_status tokenizer_add_score(gantry_tokenizer *self, int32_t token, float score)
{
    span text = token_text(self, token);
    if (self->tokens.items[token].flags != 0 || tokenizer_find(self, text) != token) {
        return GANTRY_OK;
    }
    if (text.size > MAX_PIECE_BYTES) {
        return FAIL(GANTRY_ERROR_LIMIT, "piece %" PRId32 " has %zu bytes; the limit is %d", token,
                    text.size, MAX_PIECE_BYTES);
    }
    for (size_t cut = 1; cut < text.size; cut++) {
        int32_t left =
            utf8_continues(text.data[cut]) ? NO_TOKEN : piece_symbol(self, (span){text.data, cut});
        int32_t right = left == NO_TOKEN ? NO_TOKEN : piece_symbol(self, span_from(text, cut));
        if (right != NO_TOKEN) {
            TRY(tokenizer_join(self, rank_of(score), left, right, token, cut));
        }
    }
    return GANTRY_OK;
}
