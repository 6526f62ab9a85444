/* The runtime: everything that is set up once, and the order in which it is taken down. */
#ifndef CORE_RUNTIME_RUNTIME_H
#define CORE_RUNTIME_RUNTIME_H

#include "core/base/handle.h"
#include "core/base/log.h"
#include "core/base/status.h"
#include "core/runtime/device.h"
#include "core/runtime/selection.h"
#include "core/runtime/team.h"

#include <sys/types.h>

/* A handle that holds resources of devices, which shutdown takes from it. */
typedef struct client {
    handle handle;
    gantry_runtime *runtime; /* retained */
    void (*let_go)(void *self);
    bool is_listed;
    struct client *older;
    struct client *newer;
} client;

struct gantry_runtime {
    handle handle;
    pid_t process;
    void *own_library; /* kept mapped until shutdown */
    atomic_bool stopping;
    bool stopped;
    pthread_rwlock_t gate; /* read by each call in progress, written by shutdown */
    pthread_mutex_t lock;  /* for the arena, probing and the list of clients */
    arena memory;
    settings settings;
    logger log;
    topology topology;
    int threads;
    team *team;
    const char *cache_folder;
    const char *plugin_folders; /* for messages */
    selection backends;
    gantry_scheduler_options scheduling; /* the defaults */
    list budgets;
    account host_account;
    pool host_pool;
    list plugins;
    list links; /* the pairs of devices that have been tested */
    client *newest_client;
    const gantry_runtime_info *info;
};

/* Brackets each public call. Entering fails after shutdown and in a forked child. */
gantry_status runtime_enter(gantry_runtime *runtime);
void runtime_leave(gantry_runtime *runtime);

/* Inside a call. Shutdown reaches newer clients first, so plans go before their scheduler. */
void client_join(client *self, gantry_runtime *runtime, void (*let_go)(void *self));

/* Lets go, unless shutdown has done so, and releases the runtime. */
void client_leave(client *self);

#endif
