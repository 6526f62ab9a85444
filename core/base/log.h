/* The log and the life-cycle trace. Both are silent unless asked for, and safe on any thread. */
#ifndef CORE_BASE_LOG_H
#define CORE_BASE_LOG_H

#include "core/base/settings.h"

#include <stdarg.h>
#include <stdio.h>

typedef struct logger {
    gantry_log_level level;
    void (*sink)(void *context, gantry_log_level level, const char *message);
    void *context;
    FILE *trace;
} logger;

gantry_status logger_open(logger *log, const settings *all, const gantry_runtime_options *options);
void logger_close(logger *log);

void log_message(const logger *log, gantry_log_level level, const char *format, ...)
    GANTRY_PRINTF(3, 4);
void log_arguments(const logger *log, gantry_log_level level, const char *format, va_list arguments)
    GANTRY_PRINTF(3, 0);

void trace_step(const logger *log, const char *format, ...) GANTRY_PRINTF(2, 3);
void trace_arguments(const logger *log, const char *format, va_list arguments) GANTRY_PRINTF(2, 0);

#endif
