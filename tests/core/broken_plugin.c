/* A plugin with the fault that the variable BROKEN_FAULT names. */
#include <gantry/plugin.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool has_fault(const char *name)
{
    const char *fault = getenv("BROKEN_FAULT");
    return fault && strcmp(fault, name) == 0;
}

static gantry_status probe(const gantry_host *host, void **state)
{
    (void)state;
    gantry_capabilities capabilities = {.struct_size = sizeof capabilities,
                                        .description = "Broken",
                                        .flops = has_fault("capabilities") ? NAN : 1};
    return has_fault("no devices") ? GANTRY_OK : host->add_device(host, &capabilities, NULL);
}

static bool supports(void *device, const gantry_node *node)
{
    (void)device, (void)node;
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
    table = (gantry_plugin){
        /* The shortest table that is allowed, unless a fault lies beyond it. */
        .struct_size = has_fault("short")     ? offsetof(gantry_plugin, run)
                       : has_fault("partial") ? sizeof table
                                              : offsetof(gantry_plugin, open),
        .abi_major = abi_major + has_fault("newer major") - has_fault("older major"),
        .abi_minor = abi_minor + has_fault("newer minor"),
        .name = has_fault("name") ? "other" : "broken",
        .flags = has_fault("needs a GPU") ? GANTRY_PLUGIN_NEEDS_GPU : 0,
        .probe = probe,
        .supports = has_fault("supports") ? NULL : supports,
        .run = has_fault("run") ? NULL : run,
        .release = release,
    };
    return has_fault("declines") ? NULL : &table;
}
