#include "compiler.h"

#include <shaderc/shaderc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static gantry_status take_result(shaderc_compilation_result_t result, gpu_kernel *kernel, char *log)
{
    if (shaderc_result_get_compilation_status(result) != shaderc_compilation_status_success) {
        snprintf(log, GPU_LOG_BYTES, "%s", shaderc_result_get_error_message(result));
        return GANTRY_ERROR_DEVICE;
    }
    kernel->binary_bytes = shaderc_result_get_length(result);
    kernel->binary = malloc(kernel->binary_bytes);
    if (!kernel->binary) {
        return GANTRY_ERROR_MEMORY;
    }
    memcpy(kernel->binary, shaderc_result_get_bytes(result), kernel->binary_bytes);
    return GANTRY_OK;
}

gantry_status gantry_compile_glsl(gpu_kernel *kernel, char *log)
{
    shaderc_compiler_t compiler = shaderc_compiler_initialize();
    shaderc_compile_options_t options = shaderc_compile_options_initialize();
    shaderc_compilation_result_t result = NULL;
    if (compiler && options) {
        shaderc_compile_options_set_forced_version_profile(options, 460, shaderc_profile_core);
        shaderc_compile_options_set_target_env(options, shaderc_target_env_vulkan,
                                               shaderc_env_version_vulkan_1_2);
        shaderc_compile_options_set_suppress_warnings(options);
        result = shaderc_compile_into_spv(compiler, kernel->source, strlen(kernel->source),
                                          shaderc_compute_shader, kernel->name, "main", options);
    }
    gantry_status status = result ? take_result(result, kernel, log) : GANTRY_ERROR_MEMORY;
    shaderc_result_release(result);
    shaderc_compile_options_release(options);
    shaderc_compiler_release(compiler);
    return status;
}
