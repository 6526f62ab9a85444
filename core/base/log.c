#include "core/base/log.h"

#include "core/base/status.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

static const char *const level_names[] = {"", "error", "warning", "info", "debug"};

static void write_to_standard_error(void *context, gantry_log_level level, const char *message)
{
    (void)context;
    fprintf(stderr, "gantry: %s: %s\n", level_names[level], message);
}

static gantry_status read_level(logger *log, const char *text)
{
    for (int level = GANTRY_LOG_ERROR; level <= GANTRY_LOG_DEBUG; level++) {
        if (strcasecmp(text, level_names[level]) == 0) {
            log->level = (gantry_log_level)level;
            log->sink = log->sink ? log->sink : write_to_standard_error;
            return GANTRY_OK;
        }
    }
    return FAIL(GANTRY_ERROR_SETTING, "GANTRY_LOG is \"%s\"; use error, warning, info or debug",
                text);
}

gantry_status logger_open(logger *log, const settings *all, const gantry_runtime_options *options)
{
    *log = (logger){GANTRY_LOG_WARNING, options->log, options->log_context, NULL};
    const char *level = settings_value(all, NULL, "LOG");
    if (level) {
        TRY(read_level(log, level));
    }
    const char *path = settings_value(all, NULL, "TRACE");
    if (path) {
        log->trace = strcmp(path, "-") == 0 ? stderr : fopen(path, "ae");
        if (!log->trace) {
            return FAIL(GANTRY_ERROR_SETTING, "GANTRY_TRACE: cannot open %s: %s", path,
                        strerror(errno));
        }
    }
    return GANTRY_OK;
}

void logger_close(logger *log)
{
    if (log->trace && log->trace != stderr) {
        fclose(log->trace);
    }
    log->trace = NULL;
}

/* Names from files must not start a line of their own or drive a terminal. */
GANTRY_PRINTF(2, 0) static void format_line(char *line, const char *format, va_list arguments)
{
    vsnprintf(line, MESSAGE_BYTES, format, arguments);
    for (char *letter = line; *letter; letter++) {
        if ((unsigned char)*letter < ' ' || *letter == '\x7f') {
            *letter = ' ';
        }
    }
}

void log_arguments(const logger *log, gantry_log_level level, const char *format, va_list arguments)
{
    if (log->sink && level <= log->level) {
        char line[MESSAGE_BYTES];
        format_line(line, format, arguments);
        log->sink(log->context, level, line);
    }
}

void log_message(const logger *log, gantry_log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_arguments(log, level, format, arguments);
    va_end(arguments);
}

void trace_arguments(const logger *log, const char *format, va_list arguments)
{
    if (log->trace) {
        char line[MESSAGE_BYTES];
        format_line(line, format, arguments);
        fprintf(log->trace, "%s\n", line);
        fflush(log->trace);
    }
}

void trace_step(const logger *log, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    trace_arguments(log, format, arguments);
    va_end(arguments);
}
