#include "models/text/normalize.h"

#include "models/text/letters.h"

#include <unictype.h>
#include <uninorm.h>
#include <unistr.h>

#define MARK_BYTES (sizeof SPACE_MARK - 1)

/* No character before U+0300 changes in NFC or joins the one before it. This is its first byte. */
#define FIRST_UNSTABLE 0xcc

static gantry_status append(text_buffer *buffer, span text)
{
    TRY(ARRAY_RESERVE(*buffer, buffer->count + text.size));
    memcpy(buffer->items + buffer->count, text.data, text.size);
    buffer->count += text.size;
    return GANTRY_OK;
}

static gantry_status append_composed(text_buffer *buffer, span text)
{
    size_t size = 3 * text.size; /* the most that NFC makes, so the result is written in place */
    TRY(ARRAY_RESERVE(*buffer, buffer->count + size));
    uint8_t *end = (uint8_t *)buffer->items + buffer->count;
    if (u8_normalize(UNINORM_NFC, (const uint8_t *)text.data, text.size, end, &size) == NULL) {
        return FAIL_MEMORY("normalizing the text");
    }
    buffer->count += size;
    return GANTRY_OK;
}

/* Unified ideographs, U+4000 to U+9FFF, are as stable, and are most of a Chinese text. */
static bool is_stable(char first)
{
    return (uint8_t)first < FIRST_UNSTABLE || ((uint8_t)first >= 0xe4 && (uint8_t)first <= 0xe9);
}

/* Composes only the runs of other characters, each with the one before it. */
gantry_status compose_text(span *text, text_buffer *buffer)
{
    size_t copied = 0;
    size_t start = 0;
    bool unstable = false;
    buffer->count = 0;
    for (size_t at = 0, size = 1; at <= text->size; at += size) {
        bool valid = at < text->size && utf8_measure(span_from(*text, at), &size) == UTF8_VALID;
        if (valid && !is_stable(text->data[at])) {
            unstable = true;
            continue;
        }
        if (unstable) {
            TRY(append(buffer, (span){text->data + copied, start - copied}));
            TRY(append_composed(buffer, (span){text->data + start, at - start}));
            copied = at;
        }
        unstable = false;
        start = valid ? at : at + size;
    }
    if (copied > 0) {
        TRY(append(buffer, span_from(*text, copied)));
        *text = (span){buffer->items, buffer->count};
    }
    return GANTRY_OK;
}

gantry_status mark_spaces(span *text, bool prefixed, text_buffer *buffer)
{
    TRY(ARRAY_RESERVE(*buffer, MARK_BYTES * (text->size + 1)));
    char *end = mempcpy(buffer->items, SPACE_MARK, prefixed && text->size > 0 ? MARK_BYTES : 0);
    for (size_t i = 0; i < text->size; i++) {
        if (text->data[i] == ' ') {
            end = mempcpy(end, SPACE_MARK, MARK_BYTES);
        } else {
            *end++ = text->data[i];
        }
    }
    *text = (span){buffer->items, (size_t)(end - buffer->items)};
    return GANTRY_OK;
}

size_t unmark_spaces(span text, char *bytes)
{
    size_t count = 0;
    while (text.size > 0) {
        bool marked = span_starts_with(text, SPACE_MARK);
        bytes[count++] = (char)(marked ? ' ' : text.data[0]);
        text = span_from(text, marked ? MARK_BYTES : 1);
    }
    return count;
}

size_t leading_space(span text)
{
    size_t at = 0;
    while (at < text.size) {
        ucs4_t letter = 0;
        int size = u8_mbtouc(&letter, (const uint8_t *)text.data + at, text.size - at);
        if (!uc_is_property_white_space(letter)) {
            break;
        }
        at += (size_t)size;
    }
    return at;
}

size_t trailing_space(span text)
{
    const uint8_t *start = (const uint8_t *)text.data;
    const uint8_t *end = start + text.size;
    const uint8_t *previous = NULL;
    ucs4_t letter = 0;
    while ((previous = u8_prev(&letter, end, start)) != NULL &&
           uc_is_property_white_space(letter)) {
        end = previous;
    }
    return text.size - (size_t)(end - start);
}
