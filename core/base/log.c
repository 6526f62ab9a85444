#include "core/base/log.h"

#include "core/base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

static const char *const level_names[] = {"error", "warning", "info", "debug", NULL};

static void write_to_standard_error(void *context, gantry_log_level level, const char *message)
{
    (void)context;
    fprintf(stderr, "gantry: %s: %s\n", level_names[level - GANTRY_LOG_ERROR], message);
}

static gantry_status open_file(const settings *all, const char *key, const char *mode, FILE **file)
{
    const char *path = settings_value(all, NULL, key);
    if (path) {
        *file = strcmp(path, "-") == 0 ? stderr : fopen(path, mode);
    }
    return path && !*file ? FAIL(GANTRY_ERROR_SETTING, "GANTRY_%s: cannot open %s: %s", key, path,
                                 strerror(errno))
                          : GANTRY_OK;
}

static void close_file(FILE **file)
{
    if (*file && *file != stderr) {
        fclose(*file);
    }
    *file = NULL;
}

gantry_status logger_open(logger *log, const settings *all, const gantry_runtime_options *options)
{
    *log = (logger){GANTRY_LOG_WARNING, options->log, options->log_context, NULL, NULL};
    int level = -1;
    TRY(settings_choice(all, "LOG", level_names, &level));
    if (level >= 0) {
        log->level = (gantry_log_level)(GANTRY_LOG_ERROR + level);
        log->sink = log->sink ? log->sink : write_to_standard_error;
    }
    TRY(open_file(all, "TRACE", "ae", &log->trace));
    TRY(open_file(all, "PROFILE", "we", &log->profile));
    if (log->profile) {
        fputs("[{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":1,\"args\":{\"name\":\"Gantry\"}}",
              log->profile);
        fflush(log->profile);
    }
    return GANTRY_OK;
}

void logger_close(logger *log)
{
    if (log->profile) {
        fputs("]\n", log->profile);
    }
    close_file(&log->profile);
    close_file(&log->trace);
}

void profile_event(const logger *log, const char *lane, const char *name, uint64_t start_ns,
                   uint64_t end_ns)
{
    if (!log->profile) {
        return;
    }
    flockfile(log->profile);
    /* Whole numbers, since the decimal point of %f follows the host program's locale. */
    fprintf(log->profile,
            ",\n{\"ph\":\"X\",\"pid\":1,\"tid\":\"%s\",\"ts\":%" PRIu64 "e-3,\"dur\":%" PRIu64
            "e-3,\"name\":\"",
            lane, start_ns, end_ns - start_ns);
    for (size_t length; *name; name += larger(length, 1)) {
        length = *name == '"' || *name == '\\' ? 0 : printable_length(name);
        if (length) {
            fwrite(name, 1, length, log->profile);
        } else {
            fprintf(log->profile, "\\u%04x", (uint8_t)*name);
        }
    }
    fputs("\"}", log->profile);
    fflush(log->profile);
    funlockfile(log->profile);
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
