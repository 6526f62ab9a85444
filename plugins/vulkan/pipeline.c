/* From a kernel's source to its pipeline. A kernel's binary is its SPIR-V, then the driver's
 * pipeline cache for it alone, then the size of the SPIR-V. */
#include "device.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct binary {
    const uint32_t *code;
    uint64_t code_bytes;
    const void *cache;
    size_t cache_bytes;
} binary;

/* The caller destroys the cache, even on failure. */
static VkResult create_pipeline(const vulkan_device *device, const binary *from,
                                VkPipelineCache *cache, VkPipeline *pipeline)
{
    const vulkan_api *api = device->api;
    VkDevice handle = device->open.handle;
    VkPipelineCacheCreateInfo cached = {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                        .initialDataSize = from->cache_bytes,
                                        .pInitialData = from->cache};
    VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                     .codeSize = from->code_bytes, .pCode = from->code};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT width = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT,
        .requiredSubgroupSize = (uint32_t)device->target.shuffle_width};
    VkComputePipelineCreateInfo info = {
        VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = "main"},
        .layout = device->open.layout};
    if (device->uses[VULKAN_SUBGROUP_SIZE]) {
        info.stage.pNext = &width;
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
    }
    VkResult result = api->vkCreatePipelineCache(handle, &cached, NULL, cache);
    result = result ? result : api->vkCreateShaderModule(handle, &code, NULL, &info.stage.module);
    if (!result) {
        result = api->vkCreateComputePipelines(handle, *cache, 1, &info, NULL, pipeline);
        api->vkDestroyShaderModule(handle, info.stage.module, NULL);
    }
    return result;
}

static VkResult append_cache(const vulkan_device *device, VkPipelineCache cache, gpu_kernel *kernel)
{
    VkDevice handle = device->open.handle;
    uint64_t code_bytes = kernel->binary_bytes;
    size_t bytes = 0;
    VkResult result = device->api->vkGetPipelineCacheData(handle, cache, &bytes, NULL);
    char *whole = result ? NULL : realloc(kernel->binary, code_bytes + bytes + sizeof code_bytes);
    if (!whole) {
        return result ? result : VK_ERROR_OUT_OF_HOST_MEMORY;
    }
    kernel->binary = whole;
    result = device->api->vkGetPipelineCacheData(handle, cache, &bytes, whole + code_bytes);
    memcpy(whole + code_bytes + bytes, &code_bytes, sizeof code_bytes);
    kernel->binary_bytes += bytes + sizeof code_bytes;
    return result;
}

typedef struct creation {
    const vulkan_device *device;
    gpu_list *list;
    VkPipeline *pipelines;
    _Atomic VkResult result;
} creation;

/* The compiler lies beside this plugin. It stays mapped, since shaderc keeps state of its own. */
static gantry_status compile_glsl(gpu_kernel *kernel, char *log)
{
    Dl_info own = {0};
    const char *slash = dladdr(source_prelude, &own) ? strrchr(own.dli_fname, '/') : NULL;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/" VULKAN_COMPILER_FILE,
             slash ? (int)(slash - own.dli_fname) : 0, own.dli_fname);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    __typeof__(gantry_compile_glsl) *function =
        library ? dlsym(library, "gantry_compile_glsl") : NULL;
    if (!function) {
        snprintf(log, GPU_LOG_BYTES, "%s", dlerror());
    }
    gantry_status status = function ? function(kernel, log) : GANTRY_ERROR_DEVICE;
    if (library) {
        dlclose(library);
    }
    return status;
}

static gantry_status compile(void *context, gpu_kernel *kernel, char *log)
{
    const creation *self = context;
    const vulkan_device *device = self->device;
    gantry_status status = compile_glsl(kernel, log);
    if (status) {
        return status;
    }
    VkPipelineCache cache = VK_NULL_HANDLE;
    VkResult result =
        create_pipeline(device, &(binary){kernel->binary, kernel->binary_bytes, NULL, 0}, &cache,
                        &self->pipelines[kernel - self->list->kernels]);
    result = result ? result : append_cache(device, cache, kernel);
    device->api->vkDestroyPipelineCache(device->open.handle, cache, NULL);
    snprintf(log, GPU_LOG_BYTES, "the driver refused it with error %d", result);
    return vulkan_check(device->host, result, "compile");
}

static void load_kernel(void *context, size_t item, int member)
{
    (void)member;
    creation *self = context;
    if (self->pipelines[item]) {
        return;
    }
    const gpu_kernel *kernel = &self->list->kernels[item];
    binary parts = {.code = kernel->binary};
    size_t both = kernel->binary_bytes - sizeof parts.code_bytes;
    memcpy(&parts.code_bytes, (char *)kernel->binary + both, sizeof parts.code_bytes);
    parts.cache = (char *)kernel->binary + parts.code_bytes;
    parts.cache_bytes = both - parts.code_bytes;
    VkPipelineCache cache = VK_NULL_HANDLE;
    VkResult result = create_pipeline(self->device, &parts, &cache, &self->pipelines[item]);
    self->device->api->vkDestroyPipelineCache(self->device->open.handle, cache, NULL);
    if (result) {
        self->result = result;
    }
}

gantry_status vulkan_create_pipelines(const vulkan_device *device, gpu_list *list,
                                      VkPipeline *pipelines)
{
    const gantry_host *host = device->host;
    creation self = {device, list, pipelines, VK_SUCCESS};
    gantry_status status =
        gpu_build(host, &(gpu_compiler){"Vulkan", device->identity, &self, compile}, list);
    if (status) {
        return status;
    }
    host->parallel(host, list->kernel_count, load_kernel, &self);
    return vulkan_check(host, self.result, "load a kernel");
}
