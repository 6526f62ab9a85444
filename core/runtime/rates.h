/* A device's speed: worked out from what it reports, unless a calibration is stored. */
#ifndef CORE_RUNTIME_RATES_H
#define CORE_RUNTIME_RATES_H

#include "core/runtime/device.h"

/* These two need the runtime's lock. A stored file that cannot be read counts as none. */
void rates_load(device *target);
gantry_status rates_store(device *target, const gantry_rates *measured);

#endif
