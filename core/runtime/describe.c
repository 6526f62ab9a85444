/* The runtime's public description of its plugins, devices and settings. */
#include "core/runtime/runtime.h"

static gantry_device_info describe_device(const device *subject, const list *selected,
                                          arena *memory)
{
    const selection *backends = &subject->plugin->runtime->backends;
    gantry_device_info info = {sizeof info,
                               subject->name,
                               false,
                               "software: used only when named",
                               &subject->capabilities,
                               atomic_load(&subject->pool->account->budget)};
    if (!selection_allows(backends, subject->plugin->name, subject->index)) {
        info.reason = "excluded by GANTRY_BACKENDS";
        return info;
    }
    for (size_t i = 0; i < selected->count && !info.selected; i++) {
        const device *chosen = selected->items[i];
        if (chosen == subject) {
            info.selected = true;
            info.reason = i && device_is_fallback(subject)
                              ? "fallback"
                              : arena_format(memory, "priority %zu", i + 1);
        } else if (same_hardware(chosen, subject)) {
            info.reason = arena_format(memory, "the same device as %s", chosen->name);
        }
    }
    return info;
}

/* With the runtime's lock. */
static gantry_status build_description(gantry_runtime *runtime, const list *selected)
{
    arena *memory = &runtime->memory;
    list plugins = {0};
    list devices = {0};
    for (size_t i = 0; i < runtime->plugins.count; i++) {
        plugin *source = runtime->plugins.items[i];
        TRY(list_append(&plugins, memory, &source->info));
        for (size_t j = 0; j < source->devices.count; j++) {
            gantry_device_info info = describe_device(source->devices.items[j], selected, memory);
            TRY(list_append(&devices, memory,
                            info.reason ? arena_copy(memory, &info, sizeof info) : NULL));
        }
    }
    gantry_runtime_info info = {
        .struct_size = sizeof info,
        .threads = runtime->threads,
        .cores = runtime->topology.cores,
        .numa_nodes = runtime->topology.numa_nodes,
        .device_count = devices.count,
        .devices = (const gantry_device_info *const *)devices.items,
        .plugin_count = plugins.count,
        .plugins = (const gantry_plugin_info *const *)plugins.items,
        .setting_count = runtime->settings.declared.count,
        .settings = (const gantry_setting_info *const *)runtime->settings.declared.items,
    };
    runtime->info = arena_copy(memory, &info, sizeof info);
    return runtime->info ? GANTRY_OK : OUT_OF_MEMORY();
}

gantry_status gantry_runtime_describe(gantry_runtime *runtime, const gantry_runtime_info **info)
{
    REQUIRE(runtime);
    REQUIRE(info);
    TRY(runtime_enter(runtime));
    arena memory = {0};
    list selected = {0};
    gantry_status status = GANTRY_OK;
    for (size_t i = 0; i < runtime->plugins.count && status == GANTRY_OK; i++) {
        plugin *source = runtime->plugins.items[i];
        status = source->library ? plugin_probe(source) : GANTRY_OK;
    }
    status = status ? status : selection_resolve(runtime, &runtime->backends, &memory, &selected);
    /* With no device to use, the description is what tells why. */
    if (status == GANTRY_OK || status == GANTRY_ERROR_DEVICE) {
        pthread_mutex_lock(&runtime->lock);
        status = runtime->info ? GANTRY_OK : build_description(runtime, &selected);
        *info = runtime->info ? runtime->info : *info;
        pthread_mutex_unlock(&runtime->lock);
    }
    arena_free(&memory);
    runtime_leave(runtime);
    return status;
}

gantry_status gantry_runtime_open_device(gantry_runtime *runtime, const char *name,
                                         uint64_t *budget)
{
    REQUIRE(runtime);
    REQUIRE(name);
    TRY(runtime_enter(runtime));
    device *target = NULL;
    gantry_status status = selection_find(runtime, name, &target);
    status = status ? status : device_open(target);
    if (status == GANTRY_OK && budget) {
        *budget = atomic_load(&target->pool->account->budget);
    }
    runtime_leave(runtime);
    return status;
}
