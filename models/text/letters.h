/* UTF-8, and the alphabet in which byte-level vocabularies spell bytes. */
#ifndef GANTRY_MODELS_LETTERS_H
#define GANTRY_MODELS_LETTERS_H

#include "models/base.h"

typedef enum utf8_state { UTF8_VALID, UTF8_INVALID, UTF8_UNFINISHED } utf8_state;

utf8_state utf8_measure_long(span text, size_t *size);

/* Measures the first character of a text that is not empty. If it is not valid, `size` is that of
 * the longest start of a valid one, or else 1. */
static inline utf8_state utf8_measure(span text, size_t *size)
{
    *size = 1;
    return (uint8_t)text.data[0] < 0x80 ? UTF8_VALID : utf8_measure_long(text, size);
}

static inline bool utf8_continues(char byte)
{
    return ((uint8_t)byte & 0xc0) == 0x80;
}

/* Writes at most two bytes for each, and gives their number. */
size_t spell(span bytes, char *spelled);

/* The reverse. A text with letters from outside the alphabet is copied as it is. */
size_t unspell(span spelled, char *bytes);

#endif
