#include "core/base/text.h"

#include <stdio.h>
#include <string.h>

size_t printable_length(const char *text)
{
    /* Below these lie longer spellings of shorter characters, and the controls. */
    static const uint32_t least[] = {[2] = 0xa0, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text;
    if (*bytes < 0xc0 || *bytes >= 0xf8) {
        return *bytes >= ' ' && *bytes < 0x7f;
    }
    size_t length = *bytes >= 0xf0 ? 4 : *bytes >= 0xe0 ? 3 : 2;
    uint32_t code = *bytes & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80) {
            return 0;
        }
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    bool is_surrogate = code >= 0xd800 && code < 0xe000;
    return code >= least[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

void format_line(char line[MESSAGE_BYTES], const char *format, va_list arguments)
{
    char raw[MESSAGE_BYTES];
    vsnprintf(raw, sizeof raw, format, arguments);
    char *end = line;
    for (const char *next = raw; *next && end + sizeof "\\u0000" <= line + MESSAGE_BYTES;) {
        size_t length = printable_length(next);
        if (length) {
            end = mempcpy(end, next, length);
            next += length;
            continue;
        }
        bool is_wide = (uint8_t)next[0] == 0xc2 && ((uint8_t)next[1] & 0xe0) == 0x80;
        next += is_wide;
        end += snprintf(end, sizeof "\\u0000", is_wide ? "\\u%04x" : "\\x%02x", (uint8_t)*next++);
    }
    *end = '\0';
}
