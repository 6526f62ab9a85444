#include "models/text/letters.h"

utf8_state utf8_measure_long(span text, size_t *size)
{
    const uint8_t *bytes = (const uint8_t *)text.data;
    uint8_t lead = bytes[0];
    if (lead < 0xc2 || lead > 0xf4) {
        return UTF8_INVALID;
    }
    /* The second byte's range rules out long forms, surrogates and all past U+10FFFF. */
    int least = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    int most = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    for (size_t whole = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4; *size < whole; (*size)++) {
        if (*size == text.size) {
            return UTF8_UNFINISHED;
        }
        if (bytes[*size] < least || bytes[*size] > most) {
            return UTF8_INVALID;
        }
        least = 0x80;
        most = 0xbf;
    }
    return UTF8_VALID;
}

/* Visible Latin-1 characters stand for themselves; the other bytes count up from U+0100. */
static unsigned letter_of(unsigned byte)
{
    if (byte <= 0x20) {
        return 0x100 + byte;
    }
    if (byte >= 0x7f && byte <= 0xa0) {
        return 0x121 + byte - 0x7f;
    }
    return byte == 0xad ? 0x143 : byte;
}

/* Meaningful only if letter_of() leads back to the letter. */
static uint8_t byte_of(unsigned letter)
{
    if (letter <= 0x120) {
        return (uint8_t)letter;
    }
    return letter == 0x143 ? 0xad : (uint8_t)(letter - 0x121 + 0x7f);
}

size_t spell(span bytes, char *spelled)
{
    size_t size = 0;
    for (size_t i = 0; i < bytes.size; i++) {
        unsigned letter = letter_of((uint8_t)bytes.data[i]);
        if (letter >= 0x80) {
            spelled[size++] = (char)(0xc0 | letter >> 6);
            letter = 0x80 | (letter & 0x3f);
        }
        spelled[size++] = (char)letter;
    }
    return size;
}

size_t unspell(span spelled, char *bytes)
{
    size_t count = 0;
    for (size_t at = 0, size = 0; at < spelled.size; at += size) {
        const uint8_t *units = (const uint8_t *)spelled.data + at;
        bool valid = utf8_measure(span_from(spelled, at), &size) == UTF8_VALID && size <= 2;
        unsigned letter = size == 2 ? (units[0] & 0x1fU) << 6 | (units[1] & 0x3fU) : units[0];
        if (!valid || letter_of(byte_of(letter)) != letter) {
            memcpy(bytes, spelled.data, spelled.size);
            return spelled.size;
        }
        bytes[count++] = (char)byte_of(letter);
    }
    return count;
}
