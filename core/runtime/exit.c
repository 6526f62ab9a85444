#include "core/runtime/exit.h"

#include "core/runtime/runtime.h"

#include <time.h>
#include <unistd.h>

/* The device may be held by the very thread that exits, if it does so from a signal handler. */
enum { PATIENCE_SECONDS = 2 };

/* The Itanium C++ ABI's atexit(), whose handlers have an argument and can be withdrawn. */
int __cxa_atexit(void (*handler)(void *), void *argument, void *owner);
void __cxa_finalize(void *owner);

/* Handlers run newest first, so this comes before those of the device's driver. */
static void abandon(void *argument)
{
    device *target = argument;
    gantry_runtime *runtime = target->plugin->runtime;
    if (runtime->process != getpid() || !target->is_open) {
        return;
    }
    handle_retain(runtime); /* a thread whose run now fails may release it */
    target->plugin->is_abandoned = true;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += PATIENCE_SECONDS;
    if (pthread_mutex_timedlock(&target->lock, &deadline) == 0) {
        device_unlock(target);
    }
}

gantry_status exit_watch(device *target)
{
    bool is_wanted = target->plugin->table.flags & GANTRY_PLUGIN_ENDS_AT_EXIT;
    return is_wanted && __cxa_atexit(abandon, target, target->plugin->runtime) != 0
               ? OUT_OF_MEMORY()
               : GANTRY_OK;
}

void exit_forget(gantry_runtime *runtime)
{
    __cxa_finalize(runtime);
}
