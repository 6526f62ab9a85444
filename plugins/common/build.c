#include "build.h"

#include "cache.h"

#include <stdatomic.h>
#include <string.h>

typedef struct build {
    const gantry_host *host;
    const gpu_compiler *compiler;
    gpu_kernel *kernels;
    atomic_bool failed; /* whoever sets it fills in the rest */
    gantry_status status;
    const char *name;
    char log[GPU_LOG_BYTES];
} build;

static void compile_kernel(void *context, size_t item, int member)
{
    (void)member;
    build *self = context;
    gpu_kernel *kernel = &self->kernels[item];
    if (kernel->binary || atomic_load(&self->failed)) {
        return;
    }
    char log[GPU_LOG_BYTES] = "out of memory";
    gantry_status status = self->compiler->compile(self->compiler->context, kernel, log);
    if (status == GANTRY_OK) {
        gpu_cache_store(self->host, self->compiler->identity, kernel);
    } else if (!atomic_exchange(&self->failed, true)) {
        self->status = status;
        self->name = kernel->name;
        memcpy(self->log, log, sizeof log);
    }
}

gantry_status gpu_build(const gantry_host *host, const gpu_compiler *compiler, gpu_list *list)
{
    size_t missing = 0;
    for (size_t i = 0; i < list->kernel_count; i++) {
        missing += !gpu_cache_load(host, compiler->identity, &list->kernels[i]);
    }
    host->log(host, GANTRY_LOG_DEBUG, "%zu launches of %zu kernels, %zu to be compiled by %s",
              list->step_count, list->kernel_count, missing, compiler->name);
    build self = {.host = host, .compiler = compiler, .kernels = list->kernels};
    if (missing > 0) {
        host->trace(host, "compile %zu kernels with %s", missing, compiler->name);
        host->parallel(host, list->kernel_count, compile_kernel, &self);
    }
    if (self.status != GANTRY_OK) {
        return host->fail(self.status, "%s could not compile a %s kernel: %s", compiler->name,
                          self.name, self.log);
    }
    return GANTRY_OK;
}
