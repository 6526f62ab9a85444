/* The log, the life-cycle trace and the profile. All are silent unless asked for, and safe on any
 * thread. */
#ifndef CORE_BASE_LOG_H
#define CORE_BASE_LOG_H

#include "core/base/settings.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

typedef struct logger {
    gantry_log_level level;
    void (*sink)(void *context, gantry_log_level level, const char *message);
    void *context;
    FILE *trace;
    FILE *profile;
} logger;

gantry_status logger_open(logger *log, const settings *all, const gantry_runtime_options *options);
void logger_close(logger *log);

void log_message(const logger *log, gantry_log_level level, const char *format, ...)
    GANTRY_PRINTF(3, 4);
void log_arguments(const logger *log, gantry_log_level level, const char *format, va_list arguments)
    GANTRY_PRINTF(3, 0);

void trace_step(const logger *log, const char *format, ...) GANTRY_PRINTF(2, 3);
void trace_arguments(const logger *log, const char *format, va_list arguments) GANTRY_PRINTF(2, 0);

/* An event of the Chrome trace. `lane` needs no escaping. */
void profile_event(const logger *log, const char *lane, const char *name, uint64_t start_ns,
                   uint64_t end_ns);

static inline uint64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

#endif
