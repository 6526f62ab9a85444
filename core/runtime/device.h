/* A device that a plugin reported. */
#ifndef CORE_RUNTIME_DEVICE_H
#define CORE_RUNTIME_DEVICE_H

#include "core/runtime/memory.h"
#include "core/runtime/plugin.h"

#include <hwloc.h>
#include <pthread.h>

struct device {
    const char *name;
    gantry_capabilities capabilities;
    plugin *plugin;
    int index;
    void *context;
    hwloc_obj_t numa_node; /* for its pinned memory and the threads that fill it; or NULL */
    bool reads_packed;
    gantry_rates rates; /* under the runtime's lock */
    bool is_calibrated;
    pool *pool; /* its own, whose budget may shrink when it opens, or the host's */
    pool own_pool;
    account own_account;
    pthread_mutex_t lock; /* held for each call into the plugin, and until queued work is done */
    bool is_open;
    atomic_bool is_lost;
    char loss[256]; /* the message that came with it; set first */
};

gantry_status device_add(plugin *source, const gantry_capabilities *capabilities, void *context);

bool device_is_fallback(const device *candidate);
bool same_hardware(const device *a, const device *b);

/* Whether the host can go on while it works. */
static inline bool device_is_asynchronous(const device *candidate)
{
    return candidate->pool->owner && candidate->plugin->table.wait &&
           candidate->plugin->table.launch;
}

/* Opens it, unless it is open. Takes its lock. */
gantry_status device_open(device *target);
void device_close(device *target);

void device_lock(device *target);
bool device_try_lock(device *target);
void device_unlock(device *target);

/* Passes on the result of a call into the plugin, with the device's name before a message. */
gantry_status device_result(const device *target, gantry_status status);

/* The same, with the lock held, for allocating, copying, running and waiting. There,
 * GANTRY_ERROR_DEVICE means that the device is lost, with its memory, for the runtime's life. */
gantry_status device_work_result(device *target, gantry_status status);

/* Fails, with the cause, if it is lost or the process is exiting. Once lost, it gets only the calls
 * that clean up. */
gantry_status device_check(const device *target);

/* Takes its lock, unless the check fails. */
gantry_status device_enter(device *target);

static inline bool pool_is_lost(const pool *memory)
{
    return memory->owner && memory->owner->is_lost;
}

static inline const char *direction_word(gantry_direction direction)
{
    return direction == GANTRY_TO_DEVICE ? "to" : direction == GANTRY_TO_HOST ? "from" : "within";
}

/* With the lock held. A copy sets `done` only if it is still running. */
gantry_status device_copy(device *target, const gantry_copy *copy, gantry_event *done);
gantry_status device_wait(device *target, gantry_event event);

/* Waits so that nothing is left in flight, and returns `status` unless that was a success. */
gantry_status device_drain(device *target, gantry_event event, gantry_status status);

#endif
