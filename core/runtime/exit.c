#include "core/runtime/exit.h"

#include "core/runtime/runtime.h"

#include <time.h>
#include <unistd.h>

/* A device may be held by the very thread that exits, if it does so from a signal handler. */
enum { PATIENCE_SECONDS = 2 };

/* The Itanium C++ ABI's atexit(), whose handlers have an argument and can be run early. */
int __cxa_atexit(void (*handler)(void *), void *argument, void *owner);
void __cxa_finalize(void *owner);

/* The plugin and each handler have a reference, since a shutdown may race with the exit. */
typedef struct exit_guard {
    handle handle;
    pid_t process;
    pthread_mutex_t lock;
    plugin *source; /* NULL once it is forgotten */
} exit_guard;

static void await_devices(const plugin *source, const struct timespec *deadline)
{
    for (size_t i = 0; i < source->devices.count; i++) {
        device *target = source->devices.items[i];
        if (pthread_mutex_timedlock(&target->lock, deadline) == 0) {
            device_unlock(target);
        }
    }
}

/* Runs in progress still wait for what they queued; only then do the calls that clean up end. */
static void abandon(plugin *source)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += PATIENCE_SECONDS;
    source->refuses_work = true;
    await_devices(source, &deadline);
    source->is_abandoned = true;
    await_devices(source, &deadline);
}

/* Handlers run newest first, so this comes before those of the plugin's driver. */
static void handle_exit(void *argument)
{
    exit_guard *guard = argument;
    if (guard->process == getpid()) {
        pthread_mutex_lock(&guard->lock);
        if (guard->source && !guard->source->is_abandoned) {
            abandon(guard->source);
        }
        pthread_mutex_unlock(&guard->lock);
    }
    gantry_release(guard);
}

static void destroy_guard(void *object)
{
    pthread_mutex_destroy(&((exit_guard *)object)->lock);
}

gantry_status exit_watch(plugin *source)
{
    if (!(source->table.flags & GANTRY_PLUGIN_ENDS_AT_EXIT)) {
        return GANTRY_OK;
    }
    if (!source->guard) {
        source->guard = handle_create(sizeof(exit_guard), destroy_guard);
        TRY(source->guard ? GANTRY_OK : OUT_OF_MEMORY());
        source->guard->process = getpid();
        source->guard->source = source;
        pthread_mutex_init(&source->guard->lock, NULL);
    }
    if (__cxa_atexit(handle_exit, handle_retain(source->guard), source->guard) != 0) {
        gantry_release(source->guard);
        return OUT_OF_MEMORY();
    }
    return GANTRY_OK;
}

void exit_forget(plugin *source)
{
    exit_guard *guard = source->guard;
    if (guard) {
        pthread_mutex_lock(&guard->lock);
        guard->source = NULL;
        pthread_mutex_unlock(&guard->lock);
        __cxa_finalize(guard);
        gantry_release(guard);
    }
}
