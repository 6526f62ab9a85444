/* Finds the devices of all platforms. No context is made here. */
#include "device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { API_RANK = 10, MOST_HANDLES = 64, MOST_THREADS = 256, FEWEST_THREADS = 64 };

/* Of cl_khr_device_uuid and cl_nv_device_attribute_query, which older headers lack. */
enum { DEVICE_UUID = 0x106A, NVIDIA_GENERATION = 0x4000 };

/* From this generation on, the prelude uses NVIDIA's own instructions. */
enum { NVIDIA_VENDOR = 0x10de, FIRST_PTX_GENERATION = 7, PTX_THREADS = 1024, PTX_WARP = 32 };

typedef struct opencl_state {
    opencl_api api;
    opencl_device *devices;
} opencl_state;

/* What a device cannot tell stays as it was. */
static void query(const opencl_device *device, cl_device_info which, void *value, size_t bytes)
{
    device->api->clGetDeviceInfo(device->handle, which, bytes, value, NULL);
}

static uint64_t query_long(const opencl_device *device, cl_device_info which)
{
    cl_ulong value = 0;
    query(device, which, &value, sizeof value);
    return value;
}

static uint32_t query_word(const opencl_device *device, cl_device_info which)
{
    cl_uint value = 0;
    query(device, which, &value, sizeof value);
    return value;
}

static gantry_device_kind kind_of(const opencl_device *device)
{
    uint64_t type = query_long(device, CL_DEVICE_TYPE);
    if (type & CL_DEVICE_TYPE_GPU) {
        return query_word(device, CL_DEVICE_HOST_UNIFIED_MEMORY) ? GANTRY_DEVICE_INTEGRATED_GPU
                                                                 : GANTRY_DEVICE_GPU;
    }
    return type & CL_DEVICE_TYPE_CPU ? GANTRY_DEVICE_SOFTWARE : GANTRY_DEVICE_ACCELERATOR;
}

/* False if the kernels cannot run on it. */
static bool describe_target(opencl_device *device)
{
    char version[256] = "";
    size_t threads = 0;
    query(device, CL_DEVICE_NAME, device->name, sizeof device->name - 1);
    query(device, CL_DEVICE_VERSION, version, sizeof version - 1);
    query(device, CL_DRIVER_VERSION, device->driver, sizeof device->driver - 1);
    query(device, CL_DEVICE_MAX_WORK_GROUP_SIZE, &threads, sizeof threads);
    device->options =
        query_long(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT
            ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt"
            : "-cl-std=CL1.2 -w";
    snprintf(device->identity, sizeof device->identity, "%s\n%s\n%s\n%s", device->name, version,
             device->driver, device->options);
    bool ptx = query_word(device, CL_DEVICE_VENDOR_ID) == NVIDIA_VENDOR &&
               query_word(device, NVIDIA_GENERATION) >= FIRST_PTX_GENERATION;
    device->target = (gpu_target){
        .prelude = source_prelude,
        .units = (int)greatest(query_word(device, CL_DEVICE_MAX_COMPUTE_UNITS), 1),
        .most_threads = power_of_two((int64_t)(threads / 2) + 1, ptx ? PTX_THREADS : MOST_THREADS),
        .shuffle_width = ptx ? PTX_WARP : 1,
        .shared_bytes = least((int64_t)query_long(device, CL_DEVICE_LOCAL_MEM_SIZE), 64 << 10),
        .has_f64 = query_long(device, CL_DEVICE_DOUBLE_FP_CONFIG) != 0};
    return strncmp(version, "OpenCL 1.2", strlen("OpenCL 1.2")) >= 0 &&
           device->target.most_threads >= FEWEST_THREADS &&
           query_word(device, CL_DEVICE_COMPILER_AVAILABLE) &&
           query_word(device, CL_DEVICE_ENDIAN_LITTLE);
}

static gantry_status add_device(const gantry_host *host, opencl_state *state, cl_device_id handle)
{
    static const char *const layouts[] = {GANTRY_LAYOUT_NAME, NULL};
    opencl_device *device = malloc(sizeof *device);
    if (!device) {
        return host->fail(GANTRY_ERROR_MEMORY, "out of memory for an OpenCL device");
    }
    *device =
        (opencl_device){.host = host, .api = &state->api, .next = state->devices, .handle = handle};
    if (!describe_target(device)) {
        host->log(host, GANTRY_LOG_INFO, "leaving out %s, which cannot run the kernels",
                  device->name);
        free(device);
        return GANTRY_OK;
    }
    state->devices = device;
    gantry_capabilities capabilities = {
        .struct_size = sizeof capabilities,
        .description = device->name,
        .kind = kind_of(device),
        .api_rank = API_RANK,
        .memory_bytes = query_long(device, CL_DEVICE_GLOBAL_MEM_SIZE),
        .largest_allocation = query_long(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
        .compute_units = (uint32_t)device->target.units,
        .layouts = layouts,
        .driver = device->driver};
    gpu_estimate_rates(&device->target, 1, &capabilities);
    query(device, DEVICE_UUID, capabilities.uuid, sizeof capabilities.uuid);
    return host->add_device(host, &capabilities, device);
}

/* A platform that fails has no devices to offer. */
static gantry_status add_platforms(const gantry_host *host, opencl_state *state)
{
    cl_platform_id platforms[MOST_HANDLES];
    cl_uint platform_count = 0;
    host->trace(host, "start the OpenCL drivers");
    if (state->api.clGetPlatformIDs(MOST_HANDLES, platforms, &platform_count) != CL_SUCCESS) {
        return host->fail(GANTRY_ERROR_DEVICE, "no OpenCL driver is installed");
    }
    gantry_status status = GANTRY_OK;
    for (int i = 0; i < least(platform_count, MOST_HANDLES); i++) {
        cl_device_id handles[MOST_HANDLES];
        cl_uint count = 0;
        cl_int result = state->api.clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, MOST_HANDLES,
                                                  handles, &count);
        for (int j = 0; !result && j < least(count, MOST_HANDLES) && status == GANTRY_OK; j++) {
            status = add_device(host, state, handles[j]);
        }
    }
    return status || state->devices
               ? status
               : host->fail(GANTRY_ERROR_DEVICE, "no driver offers a device with OpenCL 1.2");
}

static void finish(void *context)
{
    opencl_state *state = context;
    while (state->devices) {
        opencl_device *next = state->devices->next;
        free(state->devices);
        state->devices = next;
    }
    free(state);
}

static gantry_status probe(const gantry_host *host, void **context)
{
    static const char *const names[] = {OPENCL_FUNCTIONS(GPU_FUNCTION_NAME) NULL};
    opencl_state *state = calloc(1, sizeof *state);
    if (!state) {
        return host->fail(GANTRY_ERROR_MEMORY, "out of memory for the OpenCL plugin");
    }
    gantry_status status = gpu_load_library(host, "libOpenCL.so.1", names, &state->api);
    status = status ? status : add_platforms(host, state);
    if (status == GANTRY_OK) {
        *context = state;
    } else {
        finish(state);
    }
    return status;
}

static bool supports(void *device, const gantry_node *node)
{
    return gpu_supports(&((opencl_device *)device)->target, node);
}

static gantry_status measure(void *device, const gantry_split *split, uint64_t *scratch_bytes)
{
    *scratch_bytes = gpu_measure(&((opencl_device *)device)->target, split);
    return GANTRY_OK;
}

const gantry_plugin *gantry_plugin_entry(uint32_t abi_major, uint32_t abi_minor)
{
    static const gantry_plugin plugin = {.struct_size = sizeof plugin,
                                         .abi_major = GANTRY_ABI_MAJOR,
                                         .abi_minor = GANTRY_ABI_MINOR,
                                         .name = "opencl",
                                         .flags =
                                             GANTRY_PLUGIN_UNMAPPABLE | GANTRY_PLUGIN_NEEDS_GPU,
                                         .probe = probe,
                                         .supports = supports,
                                         .open = opencl_open,
                                         .close = opencl_close,
                                         .finish = finish,
                                         .allocate = opencl_allocate,
                                         .free = opencl_free,
                                         .copy = opencl_copy,
                                         .compile = opencl_compile,
                                         .launch = opencl_launch,
                                         .release = opencl_release,
                                         .measure = measure,
                                         .accepts_group = gpu_accepts_group,
                                         .wait = opencl_wait};
    (void)abi_minor;
    return abi_major == GANTRY_ABI_MAJOR ? &plugin : NULL;
}
