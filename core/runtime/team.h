/* The worker threads, which run one parallel loop at a time.
 *
 * A loop waits for its items, never for its threads: when another process holds a worker's core,
 * the rest of the team does that worker's share. */
#ifndef CORE_RUNTIME_TEAM_H
#define CORE_RUNTIME_TEAM_H

#include "core/runtime/topology.h"

#include <gantry/plugin.h>

#include <pthread.h>

typedef struct team team;

/* `threads` counts the caller. Workers start with the first loop, at the latest. */
gantry_status team_create(const topology *machine, int threads, team **created);

/* Starts the workers now, unless a loop is running, in which case they have started. */
void team_start(team *workers);

/* See `parallel` in plugin.h. */
void team_run(team *workers, size_t count, gantry_task *task, void *context);

/* The same, by the caller and the workers of one NUMA node; by all if that is NULL. */
void team_run_near(team *workers, hwloc_obj_t node, size_t count, gantry_task *task, void *context);

/* Joins the workers; later loops run on their caller, until the team is passed to free(). NULL is
 * ignored. */
void team_stop(team *workers);

/* Starts a thread that takes none of the host program's signals. */
bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

#endif
