#ifndef CORE_RUN_EXECUTE_H
#define CORE_RUN_EXECUTE_H

#include "core/plan/plan.h"

/* Issues the current variant's steps, and returns when no device has any of them left. */
gantry_status execute_steps(gantry_plan *plan);

#endif
