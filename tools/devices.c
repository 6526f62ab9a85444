#include "tools/command.h"

static const char *kind_name(gantry_device_kind kind)
{
    static const char *const names[] = {"cpu", "gpu", "integrated gpu", "accelerator", "software"};
    return (size_t)kind < sizeof names / sizeof *names ? names[kind] : "other";
}

static void print_devices(const gantry_runtime_info *info)
{
    printf("Devices (* is selected):\n");
    for (size_t i = 0; i < info->device_count; i++) {
        const gantry_device_info *device = info->devices[i];
        const gantry_capabilities *can = device->capabilities;
        print_line(stdout, "%c %-9s %s (%s, %s)\n", device->selected ? '*' : ' ', device->name,
                   can->description, kind_name(can->kind), show_bytes(can->memory_bytes).text);
        if (*device->reason != '\0') {
            print_line(stdout, "  %-9s %s\n", "", device->reason);
        }
    }
    printf("Plugins:\n");
    for (size_t i = 0; i < info->plugin_count; i++) {
        const gantry_plugin_info *plugin = info->plugins[i];
        print_line(stdout, "  %s: %s%s\n", plugin->path,
                   plugin->loaded ? "loaded" : "not loaded: ", plugin->reason);
    }
    printf("Threads: %d (cores: %d, NUMA nodes: %d)\n", info->threads, info->cores,
           info->numa_nodes);
}

static json_t *device_json(const gantry_device_info *device)
{
    const gantry_capabilities *can = device->capabilities;
    return json_pack(
        "{so sb so ss so so sI sI}", "name", json_text(device->name), "selected", device->selected,
        "reason", json_text(device->reason), "kind", kind_name(can->kind), "description",
        json_text(can->description), "pci_address", json_text(can->pci_address), "memory_bytes",
        (json_int_t)can->memory_bytes, "compute_units", (json_int_t)can->compute_units);
}

static json_t *plugin_json(const gantry_plugin_info *plugin)
{
    return json_pack("{so sb so}", "path", json_text(plugin->path), "loaded", plugin->loaded,
                     "reason", json_text(plugin->reason));
}

gantry_status run_devices(invocation *call)
{
    const gantry_runtime_info *info = NULL;
    TRY(parse_options(call, NULL));
    TRY(start_runtime(call));
    TRY(gantry_runtime_describe(call->runtime, &info));
    if (!call->json) {
        print_devices(info);
        return GANTRY_OK;
    }
    json_t *devices = json_array();
    json_t *plugins = json_array();
    for (size_t i = 0; i < info->device_count; i++) {
        json_add(&devices, device_json(info->devices[i]));
    }
    for (size_t i = 0; i < info->plugin_count; i++) {
        json_add(&plugins, plugin_json(info->plugins[i]));
    }
    return print_json(json_pack("{so so si si si}", "devices", devices, "plugins", plugins,
                                "threads", info->threads, "cores", info->cores, "numa_nodes",
                                info->numa_nodes));
}
