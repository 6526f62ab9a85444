/* The GLSL compiler is a file of its own beside the plugin, because shaderc is large and is needed
 * only for kernels that are not in the cache. */
#ifndef GANTRY_VULKAN_COMPILER_H
#define GANTRY_VULKAN_COMPILER_H

#include "plugins/common/build.h"

#define VULKAN_COMPILER_FILE "vulkan-compiler.so"

/* Sets the kernel's binary to its SPIR-V, as gpu_compiler's `compile` does. */
GANTRY_API gantry_status gantry_compile_glsl(gpu_kernel *kernel, char *log);

#endif
