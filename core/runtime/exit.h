/* Keeps a plugin with GANTRY_PLUGIN_ENDS_AT_EXIT from being called once the process is exiting. */
#ifndef CORE_RUNTIME_EXIT_H
#define CORE_RUNTIME_EXIT_H

#include "core/runtime/device.h"

/* For a device that has just been opened. */
gantry_status exit_watch(device *target);

/* For all of a runtime's devices, once it has stopped or is inherited. */
void exit_forget(gantry_runtime *runtime);

#endif
