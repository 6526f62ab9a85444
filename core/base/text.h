/* Names come from files and drivers, and must stay text wherever they are shown. */
#ifndef CORE_BASE_TEXT_H
#define CORE_BASE_TEXT_H

#include "core/base/status.h"

#include <stdarg.h>

/* The bytes of the first character; 0 if it is a control character, or is not valid UTF-8. */
size_t printable_length(const char *text);

/* One line of valid UTF-8, with all else escaped as \x1b or \u009b. An argument may be `line`. */
void format_line(char line[MESSAGE_BYTES], const char *format, va_list arguments)
    GANTRY_PRINTF(2, 0);

#endif
