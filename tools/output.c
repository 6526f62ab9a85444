/* Keeps text from files and drivers from being taken as anything else, and shows progress. */
#include "tools/command.h"

#include <stdarg.h>
#include <time.h>
#include <unistd.h>

static bool is_utf8(const char *text, size_t size)
{
    json_t *string = json_stringn(text, size);
    bool valid = string != NULL;
    json_decref(string);
    return valid;
}

static void print_escaped(FILE *stream, const char *text, size_t size, const char *allowed,
                          bool utf8, const char *backslash)
{
    const uint8_t *bytes = (const uint8_t *)text;
    for (size_t i = 0; i < size; i++) {
        bool control = bytes[i] < 0x20 || bytes[i] == 0x7f || (bytes[i] >= 0x80 && !utf8);
        if (utf8 && bytes[i] == 0xc2 && bytes[i + 1] < 0xa0) {
            fprintf(stream, "%su%04x", backslash, bytes[++i]);
        } else if (control && (bytes[i] == 0 || strchr(allowed, bytes[i]) == NULL)) {
            fprintf(stream, "%sx%02x", backslash, bytes[i]);
        } else {
            fputc(bytes[i], stream);
        }
    }
}

void print_text(FILE *stream, const char *text, size_t size, const char *backslash)
{
    print_escaped(stream, text, size, "\n\t", true, backslash);
}

void print_line(FILE *stream, const char *format, ...)
{
    char *line = NULL;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&line, format, arguments);
    va_end(arguments);
    if (size < 0) {
        fputs("(out of memory)\n", stream);
        return;
    }
    bool ended = size > 0 && line[size - 1] == '\n';
    print_escaped(stream, line, (size_t)size - ended, "", is_utf8(line, (size_t)size), "\\");
    fputs(ended ? "\n" : "", stream);
    free(line);
}

json_t *json_text(const char *text)
{
    json_t *string = text != NULL ? json_string(text) : json_null();
    char *escaped = NULL;
    size_t size = 0;
    FILE *stream = string == NULL && text != NULL ? open_memstream(&escaped, &size) : NULL;
    if (stream != NULL) {
        print_escaped(stream, text, strlen(text), "", false, "\\");
        string = fclose(stream) == 0 ? json_string(escaped) : NULL;
        free(escaped);
    }
    return string;
}

void json_add(json_t **list, json_t *value)
{
    if (json_array_append_new(*list, value) != 0) {
        json_decref(*list);
        *list = NULL;
    }
}

gantry_status print_json(json_t *value)
{
    /* Jansson leaves the C1 control characters as they are, unless it writes ASCII. */
    int result = json_dumpf(value, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
    json_decref(value);
    putchar('\n');
    return result == 0 ? GANTRY_OK
                       : gantry_fail(GANTRY_ERROR_MEMORY, "out of memory for the output");
}

void show_progress(const char *format, ...)
{
    if (isatty(STDERR_FILENO)) {
        va_list arguments;
        va_start(arguments, format);
        fflush(stdout);
        clear_progress();
        vfprintf(stderr, format, arguments);
        va_end(arguments);
    }
}

void clear_progress(void)
{
    if (isatty(STDERR_FILENO)) {
        fputs("\r\033[K", stderr);
    }
}

byte_text show_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; unit < 6 && amount >= 1024; unit++) {
        amount /= 1024;
    }
    byte_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, amount, units[unit]);
    return result;
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
