/* What is done to a text before it is split into words. */
#ifndef GANTRY_MODELS_NORMALIZE_H
#define GANTRY_MODELS_NORMALIZE_H

#include "models/text/table.h"

#define SPACE_MARK "\xe2\x96\x81" /* U+2581, which SentencePiece has for a space */

typedef ARRAY_OF(char) text_buffer;

/* These may leave the text in the buffer, in place of what was there. Invalid UTF-8 is kept. */
gantry_status compose_text(span *text, text_buffer *buffer); /* Unicode's NFC */
gantry_status mark_spaces(span *text, bool prefixed, text_buffer *buffer);

/* The reverse of marking. It writes no more bytes than the text has, and gives their number. */
size_t unmark_spaces(span text, char *bytes);

/* The bytes of white space at either end. */
size_t leading_space(span text);
size_t trailing_space(span text);

#endif
