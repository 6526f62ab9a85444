/* Finds the devices of all drivers. No logical device is made here. */
#include "device.h"

#include <stdlib.h>

enum { MOST_DEVICES = 64 };

typedef struct vulkan_state {
    vulkan_api api;
    VkInstance instance;
    vulkan_device *devices;
} vulkan_state;

static gantry_status create_instance(const gantry_host *host, vulkan_state *state)
{
    VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Gantry",
                                     .apiVersion = VK_API_VERSION_1_2};
    VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pApplicationInfo = &application};
    VkInstance instance = VK_NULL_HANDLE;
    host->trace(host, "start the Vulkan drivers");
    VkResult result = state->api.vkCreateInstance(&info, NULL, &instance);
    vulkan_pin_drivers();
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER) {
        return host->fail(GANTRY_ERROR_DEVICE, "no Vulkan driver is installed");
    }
    state->instance = result ? VK_NULL_HANDLE : instance;
    return vulkan_check(host, result, "start");
}

static uint32_t group_size(const vulkan_state *state, VkPhysicalDevice physical)
{
    VkPhysicalDeviceGroupProperties groups[MOST_DEVICES] = {0};
    uint32_t count = MOST_DEVICES;
    for (uint32_t i = 0; i < count; i++) {
        groups[i].sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_GROUP_PROPERTIES;
    }
    if (state->api.vkEnumeratePhysicalDeviceGroups(state->instance, &count, groups) < 0) {
        return 1;
    }
    for (uint32_t i = 0; i < count; i++) {
        for (uint32_t j = 0; j < groups[i].physicalDeviceCount; j++) {
            if (groups[i].physicalDevices[j] == physical) {
                return groups[i].physicalDeviceCount;
            }
        }
    }
    return 1;
}

static gantry_status add_device(const gantry_host *host, vulkan_state *state,
                                VkPhysicalDevice physical, bool plain)
{
    vulkan_device *device = malloc(sizeof *device);
    if (!device) {
        return host->fail(GANTRY_ERROR_MEMORY, "out of memory for a Vulkan device");
    }
    *device = (vulkan_device){.host = host,
                              .api = &state->api,
                              .next = state->devices,
                              .instance = state->instance,
                              .physical = physical,
                              .group_size = group_size(state, physical)};
    state->devices = device;
    gantry_capabilities capabilities = {.struct_size = sizeof capabilities};
    gantry_status status = vulkan_describe(device, plain, &capabilities);
    return status ? status : host->add_device(host, &capabilities, device);
}

/* If every device is left out, the last one's reason is the plugin's. */
static gantry_status add_devices(const gantry_host *host, vulkan_state *state, bool plain)
{
    VkPhysicalDevice handles[MOST_DEVICES];
    uint32_t count = MOST_DEVICES;
    VkResult result = state->api.vkEnumeratePhysicalDevices(state->instance, &count, handles);
    if (result < 0 || count == 0) {
        return host->fail(GANTRY_ERROR_DEVICE, "no Vulkan driver offers a device");
    }
    gantry_status outcome = GANTRY_ERROR_UNSUPPORTED;
    for (uint32_t i = 0; i < count; i++) {
        gantry_status status = add_device(host, state, handles[i], plain);
        if (status != GANTRY_OK && status != GANTRY_ERROR_UNSUPPORTED) {
            return status;
        }
        outcome = status ? outcome : status;
    }
    return outcome;
}

static void finish(void *context)
{
    vulkan_state *state = context;
    while (state->devices) {
        vulkan_device *device = state->devices;
        state->devices = device->next;
        free(device->prelude);
        free(device);
    }
    if (state->instance) {
        state->api.vkDestroyInstance(state->instance, NULL);
    }
    free(state);
}

static gantry_status probe(const gantry_host *host, void **context)
{
    static const char *const names[] = {VULKAN_FUNCTIONS(GPU_FUNCTION_NAME) NULL};
    vulkan_state *state = calloc(1, sizeof *state);
    if (!state) {
        return host->fail(GANTRY_ERROR_MEMORY, "out of memory for the Vulkan plugin");
    }
    bool extended = true;
    gantry_status status = gpu_read_switch(host, "VULKAN", "EXTENSIONS", &extended);
    status = status ? status : gpu_load_library(host, "libvulkan.so.1", names, &state->api);
    status = status ? status : create_instance(host, state);
    status = status ? status : add_devices(host, state, !extended);
    if (status) {
        finish(state);
    } else {
        *context = state;
    }
    return status;
}

static bool supports(void *device, const gantry_node *node)
{
    return gpu_supports(&((vulkan_device *)device)->target, node);
}

static gantry_status measure(void *device, const gantry_split *split, uint64_t *scratch_bytes)
{
    *scratch_bytes = gpu_measure(&((vulkan_device *)device)->target, split);
    return GANTRY_OK;
}

const gantry_plugin *gantry_plugin_entry(uint32_t abi_major, uint32_t abi_minor)
{
    static const char *const settings[] = {
        "EXTENSIONS",
        "on (the default) or off: whether kernels use subgroups, integer dot products and "
        "cooperative matrices",
        NULL};
    static const gantry_plugin plugin = {
        .struct_size = sizeof plugin,
        .abi_major = GANTRY_ABI_MAJOR,
        .abi_minor = GANTRY_ABI_MINOR,
        .name = "vulkan",
        .flags = GANTRY_PLUGIN_UNMAPPABLE | GANTRY_PLUGIN_NEEDS_GPU | GANTRY_PLUGIN_ENDS_AT_EXIT,
        .settings = settings,
        .probe = probe,
        .supports = supports,
        .open = vulkan_open,
        .close = vulkan_close,
        .finish = finish,
        .allocate = vulkan_allocate,
        .free = vulkan_free,
        .copy = vulkan_copy,
        .compile = vulkan_compile,
        .launch = vulkan_launch,
        .release = vulkan_release,
        .measure = measure,
        .accepts_group = gpu_accepts_group,
        .wait = vulkan_wait,
        .export_memory = vulkan_export,
        .import_memory = vulkan_import};
    (void)abi_minor;
    return abi_major == GANTRY_ABI_MAJOR ? &plugin : NULL;
}
