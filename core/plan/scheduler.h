/* A scheduler: the devices that its plans may use, and the data that stays on them. */
#ifndef CORE_PLAN_SCHEDULER_H
#define CORE_PLAN_SCHEDULER_H

#include "core/runtime/runtime.h"

enum { MOST_LANES = 64 }; /* the planner keeps sets of devices, and of pools, in a word */

/* A pin, or with several parts a shard. */
typedef struct rule {
    const gantry_value *value; /* its graph is retained */
    size_t count;
    struct rule_part {
        device *device;
        double share;
    } parts[];
} rule;

typedef struct preference {
    const char *pattern; /* NULL for a class */
    int op_class;
    device *device;
} preference;

/* Working memory that was reserved, and that a plan may borrow. */
typedef struct spare {
    buffer buffer;
    int purpose; /* which of a domain's working buffers it is */
    bool is_lent;
    bool is_given_up; /* so the borrower frees it */
} spare;

typedef struct lesson {
    const device *device;
    gantry_rates rates; /* corrected by a profile */
} lesson;

struct gantry_scheduler {
    client client;
    pthread_mutex_t lock; /* for all of this; a run that uses state holds it */
    arena memory;
    selection selection;
    list devices; /* best first; empty until a job needs more than the CPU */
    list device_names;
    gantry_scheduler_options options;
    void *rules; /* a search tree */
    list preferences;
    list lessons;
    void *residents;     /* a search tree; see resident.h */
    size_t planning_run; /* counts attempts to plan, so that each can mark what it has seen */
    list reserved_residents;
    list spares;
};

/* Brackets each public call on a scheduler. */
gantry_status scheduler_enter(gantry_scheduler *scheduler);
gantry_status scheduler_leave(gantry_scheduler *scheduler, gantry_status result); /* returns it */

/* Whether the caller or GANTRY_BACKENDS stated an order of devices. */
bool scheduler_has_priority(const gantry_scheduler *scheduler);

/* Of one device, without a fallback. */
gantry_status scheduler_create_alone(const device *target, gantry_scheduler **scheduler);

/* Fills in `devices`, which may start drivers. */
gantry_status scheduler_find_devices(gantry_scheduler *scheduler);

/* The CPU device, if the scheduler may use it. Starts no driver. */
device *scheduler_fallback(const gantry_scheduler *scheduler);

/* ---- The caller's wishes (policy.c) ---- */

gantry_status policy_read_settings(gantry_scheduler *scheduler);
void policy_free(gantry_scheduler *scheduler);

/* For a value of the caller's that is no view; or NULL. */
const rule *policy_rule(const gantry_scheduler *scheduler, const gantry_value *value);

bool preference_matches(const preference *wish, const gantry_value *value);

/* The device's rates, as corrected by profiles. */
gantry_rates scheduler_rates(const gantry_scheduler *scheduler, const device *target,
                             bool *is_measured);
gantry_status scheduler_learn(gantry_scheduler *scheduler, const device *target,
                              const gantry_rates *rates);

#endif
