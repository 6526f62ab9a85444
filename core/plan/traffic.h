/* Keeps track of where each value is while a variant's steps are made, and adds the transfers and
 * the waits that bring it where it is needed. A value crosses to a domain once, and goes from
 * device to device through the host unless they have a direct transport. */
#ifndef CORE_PLAN_TRAFFIC_H
#define CORE_PLAN_TRAFFIC_H

#include "core/plan/planner.h"

/* What is known of a lane at this point of the run. */
typedef struct progress {
    step *latest;  /* on its compute queue */
    step *awaited; /* the latest that the host has waited for */
    list uploads;  /* pairs of a step and the host's lease that it reads */
    size_t uploads_done;
    bool has_head;
} progress;

typedef struct traffic {
    planner *pass;
    size_t time;  /* the group being looked at */
    size_t start; /* the time at which transfers happen: before the group's split */
    list splits;
    list transfers;
    progress lanes[MOST_LANES];
} traffic;

/* Appends a step that was allocated in the plan's arena; NULL is a failed allocation. */
gantry_status traffic_add_step(traffic *state, step *added);

/* These make `user` wait for what it must, and set the operand's location. */
gantry_status traffic_read(traffic *state, step *user, operand_record *input);
gantry_status traffic_write(traffic *state, step *user, operand_record *output);

/* Copies the sizes and small inputs to a lane, once. */
gantry_status traffic_send_head(traffic *state, lane *target);

/* Copies a constant from the host, for the group at `last` alone; sets `*added`. */
gantry_status traffic_stream(traffic *state, lane *target, const resident *source,
                             operand_record *input, size_t last, gantry_queue queue, step **added);

/* Starts bringing a value to a domain. */
gantry_status traffic_bring(traffic *state, storage *data, size_t index);

/* Ends the run: host memory that is still being read stays taken. */
void traffic_end(traffic *state);

#endif
