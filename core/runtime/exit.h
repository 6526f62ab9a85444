/* Keeps a plugin with GANTRY_PLUGIN_ENDS_AT_EXIT from being called once the process is exiting. */
#ifndef CORE_RUNTIME_EXIT_H
#define CORE_RUNTIME_EXIT_H

#include "core/runtime/plugin.h"

/* After its probe, and again after each device opens, since its driver may then add handlers. */
gantry_status exit_watch(plugin *source);

/* Before the plugin is freed, though never in a forked child. */
void exit_forget(plugin *source);

#endif
