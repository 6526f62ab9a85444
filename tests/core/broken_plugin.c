/* A plugin with the fault that the variable BROKEN_FAULT names. */
#include <gantry/plugin.h>

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static bool has_fault(const char *name)
{
    const char *fault = getenv("BROKEN_FAULT");
    return fault && strcmp(fault, name) == 0;
}

static void crash_if(const char *fault)
{
    if (has_fault(fault)) {
        raise(SIGKILL);
    }
}

__attribute__((constructor)) static void on_loading(void)
{
    crash_if("crashes on loading");
}

__attribute__((destructor)) static void on_unloading(void)
{
    crash_if("crashes on unloading");
}

static gantry_status probe(const gantry_host *host, void **state)
{
    (void)state;
    gantry_capabilities capabilities = {
        .struct_size = has_fault("no size") ? 0 : sizeof capabilities,
        .description = has_fault("no description") ? NULL : "Broken",
        .kind = has_fault("kind") ? (gantry_device_kind)-1 : GANTRY_DEVICE_CPU,
        .memory_bytes = UINT64_MAX,
        .largest_allocation = has_fault("largest") ? 1 : UINT64_MAX,
        .bytes_per_second = has_fault("slow")   ? 1e-300
                            : has_fault("fast") ? 1e300
                                                : 0,
        .flops = has_fault("no number")  ? NAN
                 : has_fault("negative") ? -1
                                         : 1};
    while (has_fault("endless")) {
        gantry_status status = host->add_device(host, &capabilities, NULL);
        if (status != GANTRY_OK) {
            return status;
        }
    }
    return has_fault("no devices") ? GANTRY_OK : host->add_device(host, &capabilities, NULL);
}

static bool supports(void *device, const gantry_node *node)
{
    (void)device, (void)node;
    crash_if("crashes in supports");
    return false;
}

static gantry_status run(void *device, const gantry_node *node, const gantry_launch *launch)
{
    (void)device, (void)node, (void)launch;
    return GANTRY_ERROR_UNSUPPORTED;
}

static void release(void *device, void *program)
{
    (void)device, (void)program;
}

const gantry_plugin *gantry_plugin_entry(uint32_t abi_major, uint32_t abi_minor)
{
    static gantry_plugin table;
    crash_if("crashes in its entry");
    table = (gantry_plugin){
        /* The shortest table that is allowed, unless a fault lies beyond it. */
        .struct_size = has_fault("short")     ? offsetof(gantry_plugin, run)
                       : has_fault("partial") ? sizeof table
                                              : offsetof(gantry_plugin, open),
        .abi_major = abi_major + has_fault("newer major") - has_fault("older major"),
        .abi_minor = abi_minor + has_fault("newer minor"),
        .name = has_fault("name") ? "other" : "broken",
        .flags = has_fault("needs a GPU") ? GANTRY_PLUGIN_NEEDS_GPU : GANTRY_PLUGIN_UNMAPPABLE,
        .probe = probe,
        .supports = has_fault("supports") ? NULL : supports,
        .run = has_fault("run") ? NULL : run,
        .release = release,
    };
    return has_fault("declines") ? NULL : &table;
}
