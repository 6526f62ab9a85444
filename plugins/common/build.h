/* Gives each kernel of a list its binary: from the cache, or compiled, several at a time. */
#ifndef GANTRY_GPU_BUILD_H
#define GANTRY_GPU_BUILD_H

#include "list.h"

enum { GPU_LOG_BYTES = 1024 };

typedef struct gpu_compiler {
    const char *name;     /* for messages */
    const char *identity; /* see cache.h */
    void *context;
    /* Sets the kernel's binary, from malloc(), or says in `log` what went wrong. Called on several
     * threads at once. */
    gantry_status (*compile)(void *context, gpu_kernel *kernel, char *log);
} gpu_compiler;

gantry_status gpu_build(const gantry_host *host, const gpu_compiler *compiler, gpu_list *list);

#endif
