#include "core/base/status.h"

#include "config.h"
#include "core/base/text.h"

static _Thread_local char thread_message[MESSAGE_BYTES];

const char *gantry_version(void)
{
    return PACKAGE_VERSION;
}

const char *gantry_status_name(gantry_status status)
{
    static const char *const names[] = {
        [GANTRY_OK] = "ok",
        [GANTRY_ERROR_ARGUMENT] = "bad argument",
        [GANTRY_ERROR_SHAPE] = "shape mismatch",
        [GANTRY_ERROR_INDEX] = "index out of range",
        [GANTRY_ERROR_LIMIT] = "past a limit",
        [GANTRY_ERROR_MEMORY] = "out of memory",
        [GANTRY_ERROR_UNSUPPORTED] = "unsupported",
        [GANTRY_ERROR_SETTING] = "bad setting",
        [GANTRY_ERROR_DEVICE] = "device error",
        [GANTRY_ERROR_FILE] = "bad file",
        [GANTRY_ERROR_STATE] = "wrong state",
        [GANTRY_ERROR_CANCELLED] = "cancelled",
        [GANTRY_ERROR_TIMEOUT] = "timed out",
    };
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}

const char *gantry_error_message(void)
{
    return thread_message;
}

gantry_status gantry_fail(gantry_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    format_line(thread_message, format, arguments);
    va_end(arguments);
    return status;
}
