/* Constants and state: the data that stays in a pool between runs, shared by a scheduler's plans.
 * A constant stays while some plan uses it, and state until the scheduler ends. */
#ifndef CORE_PLAN_RESIDENT_H
#define CORE_PLAN_RESIDENT_H

#include "core/graph/graph.h"
#include "core/plan/scheduler.h"

/* One allocation that holds several residents, or a caller's tensor that is used where it lies. */
typedef struct block {
    buffer buffer;  /* for a caller's tensor, only the handle */
    device *pinner; /* for host memory that is copied to this device in every run */
    uint64_t bytes;
    size_t residents;
    size_t listed_in; /* the planning run whose buffer table has it, at `table_index` */
    uint32_t table_index;
} block;

/* Weights in a form that a device chose, and writes itself. */
typedef struct preparation {
    device *device; /* NULL for a resident that is not prepared */
    gantry_operand weights;
    uint64_t bytes;
} preparation;

typedef struct resident {
    /* The key: a constant in one pool and form, or the name of a state, which has one home. */
    gantry_tensor *tensor; /* retained */
    bool packed;
    preparation prepared;
    char *state;
    pool *pool;

    gantry_dtype dtype; /* of a state */
    view shape;
    uint64_t bytes;
    block *block;
    uint64_t offset;
    bool is_loaded;
    bool is_spoiled;   /* a state that a failed run wrote */
    bool is_abandoned; /* a state on a lost device; its name is free again */
    size_t plans;
    size_t listed_in; /* the planning run that last counted it */
} resident;

/* A constant or a state, and where and how it is wanted. */
typedef struct lodging {
    const gantry_value *source;
    pool *pool;
    bool packed;
    device *pinner;
    const preparation *prepared; /* or NULL */
} lodging;

/* A state is found wherever it is. A preparation whose form is 0 finds one in any form. */
resident *resident_find(const gantry_scheduler *scheduler, const lodging *wanted);

/* The memory that it would take; 0 for a constant that is used where it lies. */
uint64_t resident_footprint(const lodging *wanted);

/* Adds a resident, not yet loaded, at the end of `*open`, or of a new block that replaces it. */
gantry_status resident_create(gantry_scheduler *scheduler, const lodging *wanted, block **open,
                              resident **created);

/* One plan fewer uses it. */
void resident_release(gantry_scheduler *scheduler, resident *used);

/* Allocates and fills those of `residents` that are not loaded. */
gantry_status residents_load(const list *residents);

gantry_status residents_clear_state(gantry_scheduler *scheduler);
void residents_free(gantry_scheduler *scheduler);

#endif
