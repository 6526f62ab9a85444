/* The caller's data on its way into and out of a run. */
#ifndef CORE_RUN_DATA_H
#define CORE_RUN_DATA_H

#include "core/plan/plan.h"

/* Checks that every input is there and every bound tensor fits, and points the host's buffer table
 * at the data, copying what cannot be used in place. */
gantry_status data_before_run(gantry_plan *plan);

/* After a run that succeeded. */
void data_after_run(gantry_plan *plan);

/* `shape` with the current value of each named size. */
view at_current_sizes(const gantry_plan *plan, const view *shape);

#endif
