/* Finds the devices. No context is made here. */
#include "device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_GENERATION = 75, API_RANK = 30, STATIC_SHARED_BYTES = 48 << 10 };

typedef struct cuda_state {
    cuda_driver driver;
    cuda_nvrtc nvrtc;
    cuda_device *devices;
} cuda_state;

static int attribute(const cuda_device *device, CUdevice_attribute which)
{
    int value = 0;
    device->driver->cuDeviceGetAttribute(&value, which, device->handle);
    return value;
}

static gantry_status identify(cuda_device *device, int index, gantry_capabilities *capabilities)
{
    const cuda_driver *driver = device->driver;
    CUuuid uuid = {{0}};
    size_t bytes = 0;
    CUresult result = driver->cuDeviceGet(&device->handle, index);
    result = result ? result
                    : driver->cuDeviceGetName(device->name, sizeof device->name, device->handle);
    result = result ? result : driver->cuDeviceGetUuid(&uuid, device->handle);
    result = result ? result : driver->cuDeviceTotalMem(&bytes, device->handle);
    memcpy(capabilities->uuid, uuid.bytes, sizeof capabilities->uuid);
    capabilities->memory_bytes = bytes;
    capabilities->largest_allocation = bytes;
    return cuda_check(device, result, "query a device");
}

/* Of f16 with f32 sums over f32 lanes. Of a generation's cards, the slower are assumed. */
static int tensor_speedup(int generation)
{
    switch (generation) {
    case 80:
    case 100:
        return 32;
    case 90:
        return 16;
    case 75:
        return 4;
    default:
        return 2;
    }
}

static void describe(cuda_device *device, int generation, gantry_capabilities *capabilities)
{
    static const char *const layouts[] = {GANTRY_LAYOUT_NAME, NULL};
    int lanes = generation == 75 || generation == 80 ? 64 : 128;
    device->target.units =
        (int)greatest(attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), 1);
    snprintf(device->pci_address, sizeof device->pci_address, "%04x:%02x:%02x.0",
             attribute(device, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
             attribute(device, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
             attribute(device, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID));
    capabilities->description = device->name;
    capabilities->kind = attribute(device, CU_DEVICE_ATTRIBUTE_INTEGRATED)
                             ? GANTRY_DEVICE_INTEGRATED_GPU
                             : GANTRY_DEVICE_GPU;
    capabilities->api_rank = API_RANK;
    capabilities->pci_address = device->pci_address;
    capabilities->compute_units = (uint32_t)device->target.units;
    /* Clocks are in kHz; memory moves two words a cycle, and a lane does two operations. */
    capabilities->bytes_per_second =
        2e3 * attribute(device, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
        attribute(device, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
    capabilities->flops =
        2e3 * attribute(device, CU_DEVICE_ATTRIBUTE_CLOCK_RATE) * device->target.units * lanes;
    /* On an H100, whole layers reach these shares of the tensor cores' peak. */
    double tensor_flops = capabilities->flops * tensor_speedup(generation);
    capabilities->half_flops = 0.45 * tensor_flops;
    capabilities->int8_flops = 0.3 * tensor_flops;
    capabilities->layouts = layouts;
    capabilities->exports = 1U << GANTRY_TRANSPORT_PEER;
    capabilities->imports = capabilities->exports | 1U << GANTRY_TRANSPORT_OPAQUE_FD;
    capabilities->driver = device->driver_version;
}

/* A device that is too old gives GANTRY_ERROR_UNSUPPORTED. */
static gantry_status add_device(cuda_device *device, int index)
{
    const gantry_host *host = device->host;
    gantry_capabilities capabilities = {.struct_size = sizeof capabilities};
    gantry_status status = identify(device, index, &capabilities);
    if (status != GANTRY_OK) {
        return status;
    }
    int generation = (attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10) +
                     attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    if (generation < OLDEST_GENERATION) {
        host->log(host, GANTRY_LOG_INFO, "leaving out %s, which is sm_%d", device->name,
                  generation);
        return host->fail(GANTRY_ERROR_UNSUPPORTED,
                          "%s is sm_%d, and sm_%d is the oldest supported", device->name,
                          generation, OLDEST_GENERATION);
    }
    describe(device, generation, &capabilities);
    status = cuda_choose_generation(device, generation);
    return status == GANTRY_OK ? host->add_device(host, &capabilities, device) : status;
}

static gantry_status start_driver(cuda_device *model, cuda_state *state, int *count)
{
    static const char *const driver_names[] = {DRIVER_FUNCTIONS(GPU_FUNCTION_NAME) NULL};
    static const char *const nvrtc_names[] = {NVRTC_FUNCTIONS(GPU_FUNCTION_NAME) NULL};
    const gantry_host *host = model->host;
    gantry_status status = gpu_load_library(host, "libcuda.so.1", driver_names, &state->driver);
    if (status != GANTRY_OK) {
        return status;
    }
    int version = 0;
    host->trace(host, "start the CUDA driver");
    CUresult result = state->driver.cuInit(0);
    result = result ? result : state->driver.cuDriverGetVersion(&version);
    result = result ? result : state->driver.cuDeviceGetCount(count);
    if (result != CUDA_SUCCESS || *count < 1) {
        return cuda_check(model, result ? result : CUDA_ERROR_NO_DEVICE, "start");
    }
    if (version / 1000 < CUDA_VERSION / 1000) {
        return host->fail(GANTRY_ERROR_DEVICE, "the driver is for CUDA %d, and this plugin for %d",
                          version / 1000, CUDA_VERSION / 1000);
    }
    snprintf(model->driver_version, sizeof model->driver_version, "CUDA %d.%d", version / 1000,
             version % 1000 / 10);
    char file[32];
    snprintf(file, sizeof file, "libnvrtc.so.%d", CUDA_VERSION / 1000);
    return gpu_load_library(host, file, nvrtc_names, &state->nvrtc);
}

static gantry_status add_devices(const cuda_device *model, cuda_state *state, int count)
{
    state->devices = calloc((size_t)greatest(count, 1), sizeof *state->devices);
    if (!state->devices) {
        return model->host->fail(GANTRY_ERROR_MEMORY, "out of memory for the CUDA devices");
    }
    gantry_status outcome = GANTRY_ERROR_UNSUPPORTED;
    for (int i = 0; i < count; i++) {
        state->devices[i] = *model;
        gantry_status status = add_device(&state->devices[i], i);
        if (status != GANTRY_OK && status != GANTRY_ERROR_UNSUPPORTED) {
            return status;
        }
        outcome = status == GANTRY_OK ? status : outcome;
    }
    return outcome;
}

static void finish(void *context)
{
    cuda_state *state = context;
    free(state->devices);
    free(state);
}

static gantry_status probe(const gantry_host *host, void **context)
{
    cuda_state *state = calloc(1, sizeof *state);
    if (!state) {
        return host->fail(GANTRY_ERROR_MEMORY, "out of memory for the CUDA plugin");
    }
    cuda_device model = {.host = host,
                         .driver = &state->driver,
                         .nvrtc = &state->nvrtc,
                         .target = {.prelude = source_prelude,
                                    .most_threads = 1024,
                                    .shuffle_width = 32,
                                    .shared_bytes = STATIC_SHARED_BYTES,
                                    .has_f64 = true,
                                    .has_library = true,
                                    .lower_product = cuda_lower_product,
                                    .lower_attention = cuda_lower_attention}};
    int count = 0;
    gantry_status status = gpu_read_switch(host, "CUDA", "CUBLAS", &model.target.has_library);
    status = status ? status : start_driver(&model, state, &count);
    status = status ? status : add_devices(&model, state, count);
    if (status != GANTRY_OK) {
        finish(state);
        return status;
    }
    *context = state;
    return GANTRY_OK;
}

static bool supports(void *device, const gantry_node *node)
{
    return gpu_supports(&((cuda_device *)device)->target, node);
}

const gantry_plugin *gantry_plugin_entry(uint32_t abi_major, uint32_t abi_minor)
{
    static const char *const settings[] = {
        "CUBLAS", "on (the default) or off: whether large batches use cuBLASLt", NULL};
    static const gantry_plugin plugin = {.struct_size = sizeof plugin,
                                         .abi_major = GANTRY_ABI_MAJOR,
                                         .abi_minor = GANTRY_ABI_MINOR,
                                         .name = "cuda",
                                         .flags = GANTRY_PLUGIN_UNMAPPABLE,
                                         .settings = settings,
                                         .probe = probe,
                                         .supports = supports,
                                         .open = cuda_open,
                                         .close = cuda_close,
                                         .finish = finish,
                                         .allocate = cuda_allocate,
                                         .free = cuda_free,
                                         .copy = cuda_copy,
                                         .compile = cuda_compile,
                                         .launch = cuda_launch,
                                         .release = cuda_release,
                                         .measure = cuda_measure,
                                         .accepts_group = gpu_accepts_group,
                                         .wait = cuda_wait,
                                         .export_memory = cuda_export_memory,
                                         .import_memory = cuda_import_memory};
    (void)abi_minor;
    return abi_major == GANTRY_ABI_MAJOR ? &plugin : NULL;
}
