/* A compiled split is one kernel object for each launch, with its arguments set. */
#include "device.h"

#include "plugins/common/build.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct ready_step {
    cl_kernel kernel;
    size_t global[2];
    size_t local[2];
} ready_step;

typedef struct opencl_program {
    bool sets_status;
    size_t step_count;
    ready_step steps[];
} opencl_program;

static cl_int take_binary(const opencl_api *api, cl_program program, gpu_kernel *kernel)
{
    cl_int result = api->clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES,
                                          sizeof kernel->binary_bytes, &kernel->binary_bytes, NULL);
    if (result) {
        return result;
    }
    kernel->binary = malloc(kernel->binary_bytes);
    return kernel->binary ? api->clGetProgramInfo(program, CL_PROGRAM_BINARIES,
                                                  sizeof kernel->binary, &kernel->binary, NULL)
                          : CL_OUT_OF_HOST_MEMORY;
}

static void explain(const opencl_device *self, cl_program program, cl_int result, char *log)
{
    size_t bytes = 0;
    if (program) {
        self->api->clGetProgramBuildInfo(program, self->handle, CL_PROGRAM_BUILD_LOG, 0, NULL,
                                         &bytes);
    }
    char *text = calloc(bytes + 1, 1);
    if (text && bytes > 0) {
        self->api->clGetProgramBuildInfo(program, self->handle, CL_PROGRAM_BUILD_LOG, bytes, text,
                                         NULL);
    }
    snprintf(log, GPU_LOG_BYTES, "error %d %s", result, text ? text : "");
    free(text);
}

static gantry_status compile(void *context, gpu_kernel *kernel, char *log)
{
    const opencl_device *self = context;
    const char *source = kernel->source;
    cl_int result = CL_SUCCESS;
    cl_program program =
        self->api->clCreateProgramWithSource(self->context, 1, &source, NULL, &result);
    result = result
                 ? result
                 : self->api->clBuildProgram(program, 1, &self->handle, self->options, NULL, NULL);
    result = result ? result : take_binary(self->api, program, kernel);
    if (result) {
        explain(self, program, result, log);
    }
    if (program) {
        self->api->clReleaseProgram(program);
    }
    return opencl_check(self, result, "compile");
}

static cl_int set_arguments(const opencl_device *self, const gpu_list *list, const gpu_step *step,
                            cl_kernel kernel, bool *sets_status)
{
    cl_int result = CL_SUCCESS;
    for (cl_uint i = 0; i < (cl_uint)step->argument_count && !result; i++) {
        gpu_address address = step->arguments[i];
        cl_mem memory = address.buffer == GPU_STATUS_BUFFER  ? self->status_buffer
                        : address.buffer == GANTRY_NO_BUFFER ? NULL
                                                             : list->split->buffers[address.buffer];
        *sets_status |= address.buffer == GPU_STATUS_BUFFER;
        result = self->api->clSetKernelArg(kernel, 2 * i, sizeof(cl_mem), &memory);
        result = result ? result
                        : self->api->clSetKernelArg(kernel, (2 * i) + 1, sizeof address.offset,
                                                    &address.offset);
    }
    return result;
}

/* Readies every step that launches this kernel. */
static cl_int load_kernel(const opencl_device *self, const gpu_list *list, size_t index,
                          opencl_program *program)
{
    const opencl_api *api = self->api;
    const gpu_kernel *kernel = &list->kernels[index];
    const unsigned char *binary = kernel->binary;
    size_t threads = (size_t)kernel->threads;
    char name[64];
    snprintf(name, sizeof name, "gantry_%s", kernel->name);
    cl_int result = CL_SUCCESS;
    cl_program loaded = api->clCreateProgramWithBinary(
        self->context, 1, &self->handle, &kernel->binary_bytes, &binary, NULL, &result);
    if (result) {
        return result;
    }
    result = api->clBuildProgram(loaded, 1, &self->handle, self->options, NULL, NULL);
    for (size_t i = 0; i < list->step_count && !result; i++) {
        const gpu_step *step = &list->steps[i];
        if (step->kernel == index) {
            cl_kernel handle = api->clCreateKernel(loaded, name, &result);
            program->steps[i] =
                (ready_step){handle, {step->blocks[0] * threads, step->blocks[1]}, {threads, 1}};
            result =
                result ? result : set_arguments(self, list, step, handle, &program->sets_status);
        }
    }
    api->clReleaseProgram(loaded);
    return result;
}

static gantry_status create_program(opencl_device *self, const gpu_list *list, void **created)
{
    opencl_program *program = calloc(1, sizeof *program + (list->step_count * sizeof(ready_step)));
    cl_int result = program ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY;
    for (size_t i = 0; i < list->kernel_count && !result; i++) {
        program->step_count = list->step_count;
        result = load_kernel(self, list, i, program);
    }
    if (!result) {
        *created = program;
    } else if (program) {
        opencl_release(self, program);
    }
    return opencl_check(self, result, "load a kernel");
}

gantry_status opencl_compile(void *device, const gantry_split *split, void **program)
{
    opencl_device *self = device;
    gpu_compiler compiler = {"OpenCL", self->identity, self, compile};
    gpu_list list;
    gantry_status status = gpu_lower(self->host, &self->target, split, &list);
    status = status ? status : gpu_build(self->host, &compiler, &list);
    status = status ? status : create_program(self, &list, program);
    gpu_list_free(&list);
    return status;
}

gantry_status opencl_launch(void *device, void *program, const gantry_launch *launch,
                            gantry_event *done)
{
    opencl_device *self = device;
    const opencl_program *ready = program;
    cl_command_queue queue = self->queues[GANTRY_QUEUE_COMPUTE].handle;
    cl_int result = opencl_start_work(self, GANTRY_QUEUE_COMPUTE, launch->after);
    for (size_t i = 0; i < ready->step_count && !result; i++) {
        const ready_step *step = &ready->steps[i];
        result = self->api->clEnqueueNDRangeKernel(queue, step->kernel, 2, NULL, step->global,
                                                   step->local, 0, NULL, NULL);
    }
    if (!result && ready->sets_status) {
        result = self->api->clEnqueueReadBuffer(queue, self->status_buffer, CL_FALSE, 0,
                                                sizeof self->status, &self->status, 0, NULL, NULL);
    }
    result = result ? result : opencl_end_work(self, GANTRY_QUEUE_COMPUTE, done);
    return opencl_check(self, result, "launch a kernel");
}

void opencl_release(void *device, void *program)
{
    const opencl_device *self = device;
    opencl_program *released = program;
    for (size_t i = 0; i < released->step_count; i++) {
        if (released->steps[i].kernel) {
            self->api->clReleaseKernel(released->steps[i].kernel);
        }
    }
    free(released);
}
