/* A compiled split is one CUDA graph, captured from its list of launches. */
#include "device.h"

#include <stdio.h>
#include <stdlib.h>

/* Of a multiprocessor's L1 cache; and over half of what that comes to. */
enum { SHARED_PERCENT = 40, SOLE_SHARED_BYTES = 52 << 10 };

typedef struct loaded_kernel {
    CUmodule module;
    CUfunction function;
} loaded_kernel;

typedef struct cuda_program {
    CUgraphExec graph;
    size_t kernel_count;
    loaded_kernel kernels[];
} cuda_program;

static gpu_target without_library(const cuda_device *device)
{
    gpu_target target = device->target;
    target.has_library = false;
    return target;
}

/* cuBLASLt may yet turn out to be missing, so the scratch serves either way. */
gantry_status cuda_measure(void *device, const gantry_split *split, uint64_t *scratch_bytes)
{
    const cuda_device *self = device;
    gpu_target plain = without_library(self);
    uint64_t with = gpu_measure(&self->target, split);
    uint64_t without = gpu_measure(&plain, split);
    *scratch_bytes = with > without ? with : without;
    return GANTRY_OK;
}

static gantry_status lower(cuda_device *self, const gantry_split *split, const gpu_target *plain,
                           gpu_list *list)
{
    gantry_status status = gpu_lower(self->host, &self->target, split, list);
    bool calls_library = false;
    for (size_t i = 0; i < list->step_count; i++) {
        calls_library |= list->steps[i].kernel == GPU_LIBRARY_CALL;
    }
    if (status != GANTRY_OK || !calls_library || cuda_blas_open(self) == GANTRY_OK) {
        return status;
    }
    self->host->log(self->host, GANTRY_LOG_WARNING,
                    "cuBLASLt for CUDA %d could not be started, so large batches will be slower",
                    CUDA_VERSION / 1000);
    gpu_list_free(list);
    return gpu_lower(self->host, plain, split, list);
}

static CUresult load_kernel(const cuda_driver *driver, const gpu_kernel *kernel,
                            loaded_kernel *loaded)
{
    char name[64];
    snprintf(name, sizeof name, "gantry_%s", kernel->name);
    CUresult result = driver->cuModuleLoadData(&loaded->module, kernel->binary);
    result = result ? result : driver->cuModuleGetFunction(&loaded->function, loaded->module, name);
    /* Kernels overlap on a multiprocessor only if they split its L1 and shared memory alike. */
    return result ? result
                  : driver->cuFuncSetAttribute(loaded->function,
                                               CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                               SHARED_PERCENT);
}

static CUdeviceptr resolve(const cuda_device *self, const gantry_split *split, gpu_address address)
{
    switch (address.buffer) {
    case GPU_STATUS_BUFFER:
        return (uintptr_t)self->status;
    case GPU_COUNTER_BUFFER:
        return self->counters;
    case GANTRY_NO_BUFFER:
        return 0;
    default:
        return (uintptr_t)split->buffers[address.buffer] + address.offset;
    }
}

/* A kernel that starts early gets its blocks wherever there is room, so some multiprocessors would
 * run two and others none. Unused shared memory leaves room for only one. */
static CUresult spread(const cuda_driver *driver, CUfunction function, CUlaunchConfig *launch)
{
    int used = 0;
    CUresult result =
        driver->cuFuncGetAttribute(&used, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
    launch->sharedMemBytes = (unsigned)(SOLE_SHARED_BYTES - used);
    return result ? result
                  : driver->cuFuncSetAttribute(function,
                                               CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                               SOLE_SHARED_BYTES - used);
}

static gantry_status add_step(cuda_device *self, const cuda_program *program, const gpu_list *list,
                              size_t index)
{
    const gpu_step *step = &list->steps[index];
    CUdeviceptr arguments[GPU_MOST_ARGUMENTS] = {0};
    for (int i = 0; i < step->argument_count; i++) {
        arguments[i] = resolve(self, list->split, step->arguments[i]);
    }
    if (step->kernel == GPU_LIBRARY_CALL) {
        return cuda_blas_multiply(self, &step->call, arguments);
    }
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig launch = {.gridDimX = step->blocks[0],
                             .gridDimY = step->blocks[1],
                             .gridDimZ = 1,
                             .blockDimX = (unsigned)list->kernels[step->kernel].threads,
                             .blockDimY = 1,
                             .blockDimZ = 1,
                             .hStream = self->queues[GANTRY_QUEUE_COMPUTE].stream,
                             .attrs = &early,
                             .numAttrs = index > 0 && self->target.overlaps_kernels};
    CUfunction function = program->kernels[step->kernel].function;
    CUresult result =
        step->is_spread && launch.numAttrs ? spread(self->driver, function, &launch) : CUDA_SUCCESS;
    result = result
                 ? result
                 : self->driver->cuLaunchKernelEx(&launch, function, (void *[]){arguments}, NULL);
    return cuda_check(self, result, "add a kernel to a graph");
}

static gantry_status capture(cuda_device *self, const gpu_list *list, cuda_program *program)
{
    const cuda_driver *driver = self->driver;
    CUstream stream = self->queues[GANTRY_QUEUE_COMPUTE].stream;
    CUresult result = driver->cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    if (result) {
        return cuda_check(self, result, "begin a graph");
    }
    gantry_status status = GANTRY_OK;
    for (size_t i = 0; i < list->step_count && status == GANTRY_OK; i++) {
        status = add_step(self, program, list, i);
    }
    CUgraph graph = NULL;
    result = driver->cuStreamEndCapture(stream, &graph);
    if (status == GANTRY_OK) {
        result = result ? result : driver->cuGraphInstantiateWithFlags(&program->graph, graph, 0);
        status = cuda_check(self, result, "build a graph");
    }
    if (graph) {
        driver->cuGraphDestroy(graph);
    }
    return status;
}

static gantry_status create_program(cuda_device *self, const gpu_list *list, void **result)
{
    cuda_program *program =
        calloc(1, sizeof *program + (list->kernel_count * sizeof(loaded_kernel)));
    if (!program) {
        return self->host->fail(GANTRY_ERROR_MEMORY, "out of memory for a CUDA program");
    }
    program->kernel_count = list->kernel_count;
    gantry_status status = GANTRY_OK;
    for (size_t i = 0; i < list->kernel_count && status == GANTRY_OK; i++) {
        status =
            cuda_check(self, load_kernel(self->driver, &list->kernels[i], &program->kernels[i]),
                       "load a kernel");
    }
    if (status == GANTRY_OK && list->step_count > 0) {
        status = capture(self, list, program);
    }
    if (status != GANTRY_OK) {
        cuda_release(self, program);
        return status;
    }
    *result = program;
    return GANTRY_OK;
}

gantry_status cuda_compile(void *device, const gantry_split *split, void **program)
{
    cuda_device *self = device;
    gantry_status status = cuda_enter(self);
    if (status != GANTRY_OK) {
        return status;
    }
    gpu_target plain = without_library(self);
    gpu_list list;
    status = lower(self, split, &plain, &list);
    status = status ? status : cuda_build(self, &list);
    status = status ? status : create_program(self, &list, program);
    gpu_list_free(&list);
    return cuda_leave(self, status);
}

gantry_status cuda_launch(void *device, void *program, const gantry_launch *launch,
                          gantry_event *done)
{
    cuda_device *self = device;
    CUgraphExec graph = ((const cuda_program *)program)->graph;
    gantry_status status = cuda_enter(self);
    if (status != GANTRY_OK) {
        return status;
    }
    CUresult result = cuda_start_work(self, GANTRY_QUEUE_COMPUTE, launch->after);
    if (!result && graph) {
        result = self->driver->cuGraphLaunch(graph, self->queues[GANTRY_QUEUE_COMPUTE].stream);
    }
    result = result ? result : cuda_end_work(self, GANTRY_QUEUE_COMPUTE, launch->after, done);
    return cuda_leave(self, cuda_check(self, result, "launch a graph"));
}

void cuda_release(void *device, void *program)
{
    const cuda_device *self = device;
    const cuda_driver *driver = self->driver;
    cuda_program *released = program;
    if (driver->cuCtxPushCurrent(self->context) == CUDA_SUCCESS) {
        if (released->graph) {
            driver->cuStreamSynchronize(self->queues[GANTRY_QUEUE_COMPUTE].stream);
            driver->cuGraphExecDestroy(released->graph);
        }
        for (size_t i = 0; i < released->kernel_count && released->kernels[i].module; i++) {
            driver->cuModuleUnload(released->kernels[i].module);
        }
        cuda_leave(self, GANTRY_OK);
    }
    free(released);
}
