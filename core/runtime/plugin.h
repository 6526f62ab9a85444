/* Finding, loading, probing and unloading plugins. */
#ifndef CORE_RUNTIME_PLUGIN_H
#define CORE_RUNTIME_PLUGIN_H

#include "core/base/arena.h"

#include <gantry/plugin.h>

/* One file that was found, whether or not it could be used. */
typedef struct plugin {
    gantry_host host; /* first, so that a service finds its plugin */
    gantry_plugin_info info;
    gantry_runtime *runtime;
    const char *name;
    void *library;       /* NULL if it was rejected on loading */
    gantry_plugin table; /* padded with zeros to this version's size */
    bool probed;
    struct exit_guard *guard;
    _Atomic bool refuses_work; /* the process is exiting */
    _Atomic bool is_abandoned; /* and it gets no more calls at all */
    gantry_status probe_status;
    void *state;
    list devices;
} plugin;

/* Lower-case letters, digits, '_' and '-', starting with a letter. */
bool is_plugin_name(const char *text, size_t length);

/* Loads what the runtime's selection allows, and lists the rest with reasons. Starts no driver. */
gantry_status plugins_load(gantry_runtime *runtime);

/* The loaded plugin of that name, else the first rejected one, else NULL. */
plugin *plugin_find(const gantry_runtime *runtime, const char *name);

/* Finds a loaded plugin's devices, once. A plugin that has none just gets a reason; only a bad
 * setting is an error. Takes the runtime's lock. */
gantry_status plugin_probe(plugin *source);

/* Finishes all plugins in reverse order, then unloads them. */
void plugins_unload(gantry_runtime *runtime);

/* Gives the plugin its table of services. */
void plugin_connect_host(plugin *source);

#endif
