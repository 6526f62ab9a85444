/* Compiles kernels with NVRTC. */
#include "device.h"

#include "plugins/common/build.h"

#include <stdio.h>
#include <stdlib.h>

/* Each op's result is rounded, so only the kernels' own fma() fuses. */
#define ROUNDING_OPTION "--fmad=false"

gantry_status cuda_choose_generation(cuda_device *device, int generation)
{
    int count = 0;
    device->nvrtc->nvrtcGetNumSupportedArchs(&count);
    int *known = calloc((size_t)count + 1, sizeof *known);
    if (!known) {
        return device->host->fail(GANTRY_ERROR_MEMORY, "out of memory for NVRTC's targets");
    }
    device->nvrtc->nvrtcGetSupportedArchs(known);
    int best = 0;
    for (int i = 0; i < count; i++) {
        best = known[i] <= generation && known[i] > best ? known[i] : best;
    }
    free(known);
    device->target.generation = best;
    device->target.overlaps_kernels = best >= 90;
    device->has_machine_code = best == generation;
    return best > 0 ? GANTRY_OK
                    : device->host->fail(GANTRY_ERROR_UNSUPPORTED, "NVRTC cannot compile for sm_%d",
                                         generation);
}

static int version_of(const cuda_nvrtc *nvrtc)
{
    int major = 0;
    int minor = 0;
    nvrtc->nvrtcVersion(&major, &minor);
    return (major * 100) + minor;
}

static void format_architecture(const cuda_device *device, char *text, size_t capacity)
{
    snprintf(text, capacity, "--gpu-architecture=%s_%d",
             device->has_machine_code ? "sm" : "compute", device->target.generation);
}

static nvrtcResult take_binary(const cuda_device *device, nvrtcProgram program, gpu_kernel *kernel)
{
    const cuda_nvrtc *nvrtc = device->nvrtc;
    bool machine = device->has_machine_code;
    nvrtcResult result = (machine ? nvrtc->nvrtcGetCUBINSize
                                  : nvrtc->nvrtcGetPTXSize)(program, &kernel->binary_bytes);
    if (result) {
        return result;
    }
    kernel->binary = malloc(kernel->binary_bytes);
    return kernel->binary
               ? (machine ? nvrtc->nvrtcGetCUBIN : nvrtc->nvrtcGetPTX)(program, kernel->binary)
               : NVRTC_ERROR_OUT_OF_MEMORY;
}

static void explain(const cuda_nvrtc *nvrtc, nvrtcProgram program, nvrtcResult result, char *log)
{
    size_t bytes = 0;
    if (program) {
        nvrtc->nvrtcGetProgramLogSize(program, &bytes);
    }
    char *text = calloc(bytes + 1, 1);
    if (text && bytes > 0) {
        nvrtc->nvrtcGetProgramLog(program, text);
    }
    snprintf(log, GPU_LOG_BYTES, "%s %s", nvrtc->nvrtcGetErrorString(result), text ? text : "");
    free(text);
}

static gantry_status compile(void *context, gpu_kernel *kernel, char *log)
{
    const cuda_device *device = context;
    const cuda_nvrtc *nvrtc = device->nvrtc;
    char architecture[64];
    format_architecture(device, architecture, sizeof architecture);
    /* From 12.9 on NVRTC has a cache too, which would hold every kernel a second time. */
    const char *options[] = {architecture, ROUNDING_OPTION, "--std=c++17", "-default-device",
                             "-w",         "--no-cache"};
    int option_count = (int)COUNT(options) - (version_of(nvrtc) < 1209);
    nvrtcProgram program = NULL;
    nvrtcResult result =
        nvrtc->nvrtcCreateProgram(&program, kernel->source, kernel->name, 0, NULL, NULL);
    result = result ? result : nvrtc->nvrtcCompileProgram(program, option_count, options);
    result = result ? result : take_binary(device, program, kernel);
    if (result) {
        explain(nvrtc, program, result, log);
    }
    if (program) {
        nvrtc->nvrtcDestroyProgram(&program);
    }
    return result == NVRTC_SUCCESS               ? GANTRY_OK
           : result == NVRTC_ERROR_OUT_OF_MEMORY ? GANTRY_ERROR_MEMORY
                                                 : GANTRY_ERROR_DEVICE;
}

gantry_status cuda_build(cuda_device *device, gpu_list *list)
{
    char architecture[64];
    char identity[128];
    format_architecture(device, architecture, sizeof architecture);
    snprintf(identity, sizeof identity, "NVRTC %d %s " ROUNDING_OPTION, version_of(device->nvrtc),
             architecture);
    gpu_compiler compiler = {"NVRTC", identity, device, compile};
    return gpu_build(device->host, &compiler, list);
}
