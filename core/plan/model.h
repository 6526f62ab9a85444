/* A model of a run, on which an assignment is tried out op by op. */
#ifndef CORE_PLAN_MODEL_H
#define CORE_PLAN_MODEL_H

#include "core/plan/planner.h"

/* What giving an op to a lane would mean. */
typedef struct quote {
    bool is_possible;
    bool holds;      /* its large constants and state are there, or can be */
    bool lacks_room; /* for one that has no home yet */
    bool is_fault;   /* it breaks an offload rule or a budget, and so is a last resort */
    double compute;
    double moving; /* seconds */
    double streaming;
    double bytes;
    double end;
} quote;

typedef struct model {
    const planner *pass;
    bool is_tight; /* tables that are only looked up in leave the room to other weights */
    double room[MOST_LANES];
    bool is_closed[MOST_LANES]; /* to new residents */

    double compute[MOST_LANES];
    double moving[MOST_LANES];
    double free_at[MOST_LANES];
    double total; /* with one thing at a time */
    double end;   /* with lanes in parallel */
    double bytes;
    size_t faults;
} model;

/* Finds where constants and state are before anything is assigned. */
void model_prepare(const planner *pass);

void model_start(model *run, const planner *pass);
quote model_quote(model *run, const item *task, size_t index);

/* Also sets the task's `choice` and `streams`, and the homes of what it reads. */
void model_commit(model *run, item *task, size_t index);

/* Brings the results home. */
void model_finish(model *run);

/* By how much the constants and state that have no home yet exceed the room on a lane. */
double model_shortfall(const model *run, size_t index);

/* Earlier attempts found no room on it even for the working memory. */
bool lane_is_full(const planner *pass, size_t index);

/* `kind` is OP_CONSTANT or OP_STATE. */
bool reads_large(const item *task, int kind);

#endif
