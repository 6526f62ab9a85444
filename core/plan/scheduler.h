/* A scheduler: the devices that its plans may use, and the data that stays on them. */
#ifndef CORE_PLAN_SCHEDULER_H
#define CORE_PLAN_SCHEDULER_H

#include "core/runtime/runtime.h"

struct gantry_scheduler {
    client client;
    pthread_mutex_t lock; /* for all of this, and for its plans */
    arena memory;
    selection selection;
    list devices;        /* best first; empty until a job needs more than the CPU */
    void *residents;     /* a search tree; see resident.h */
    size_t planning_run; /* counts attempts to plan, so that each can mark what it has seen */
};

/* Brackets each public call on a scheduler or its plans. */
gantry_status scheduler_enter(gantry_scheduler *scheduler);
gantry_status scheduler_leave(gantry_scheduler *scheduler, gantry_status result); /* returns it */

/* Whether the caller or GANTRY_BACKENDS stated an order of devices. */
bool scheduler_has_priority(const gantry_scheduler *scheduler);

/* Fills in `devices`, which may start drivers. */
gantry_status scheduler_find_devices(gantry_scheduler *scheduler);

/* The CPU device, if the scheduler may use it. Starts no driver. */
device *scheduler_fallback(const gantry_scheduler *scheduler);

#endif
