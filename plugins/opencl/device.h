/* The OpenCL plugin, for version 1.2 and up. The ICD loader is opened at run time. */
#ifndef GANTRY_OPENCL_DEVICE_H
#define GANTRY_OPENCL_DEVICE_H

#include "plugins/common/driver.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

/* clang-format off */
#define OPENCL_FUNCTIONS(X) \
    X(clGetPlatformIDs) X(clGetDeviceIDs) X(clGetDeviceInfo) \
    X(clCreateContext) X(clReleaseContext) X(clCreateCommandQueue) X(clReleaseCommandQueue) \
    X(clCreateBuffer) X(clReleaseMemObject) X(clEnqueueReadBuffer) X(clEnqueueWriteBuffer) \
    X(clEnqueueFillBuffer) X(clEnqueueMarkerWithWaitList) X(clEnqueueBarrierWithWaitList) \
    X(clFlush) X(clFinish) X(clGetEventInfo) X(clReleaseEvent) \
    X(clCreateProgramWithSource) X(clCreateProgramWithBinary) X(clBuildProgram) \
    X(clGetProgramInfo) X(clGetProgramBuildInfo) X(clReleaseProgram) \
    X(clCreateKernel) X(clSetKernelArg) X(clEnqueueNDRangeKernel) X(clReleaseKernel)
/* clang-format on */

typedef struct opencl_api {
    OPENCL_FUNCTIONS(GPU_FUNCTION_FIELD)
} opencl_api;

enum { OPENCL_MARKS = 16 };

/* Mark t % OPENCL_MARKS is at ticket t or later. */
typedef struct opencl_queue {
    cl_command_queue handle;
    uint64_t last_ticket;
    cl_event marks[OPENCL_MARKS];
} opencl_queue;

typedef struct opencl_device {
    const gantry_host *host;
    const opencl_api *api;
    struct opencl_device *next;
    cl_device_id handle;
    char name[256];
    char driver[256];
    char identity[1024];
    const char *options;
    gpu_target target;

    /* While it is open. */
    cl_context context;
    opencl_queue queues[2];
    cl_mem status_buffer;
    uint32_t status; /* read back after each launch that may set it */
} opencl_device;

/* Turns a result into a status, with a message that it was not possible to do `action`. */
gantry_status opencl_check(const opencl_device *device, cl_int result, const char *action);

/* Work is queued between these two. */
cl_int opencl_start_work(opencl_device *device, gantry_queue queue, gantry_event after);
cl_int opencl_end_work(opencl_device *device, gantry_queue queue, gantry_event *done);

/* The plugin's entry points, from device.c and program.c. */
gantry_status opencl_open(void *device, uint64_t *available);
void opencl_close(void *device);
gantry_status opencl_allocate(void *device, gantry_memory_kind kind, uint64_t bytes, void **buffer);
void opencl_free(void *device, gantry_memory_kind kind, void *buffer);
gantry_status opencl_copy(void *device, const gantry_copy *copy, gantry_event *done);
gantry_status opencl_wait(void *device, gantry_event event, uint64_t timeout_ns);
gantry_status opencl_compile(void *device, const gantry_split *split, void **program);
gantry_status opencl_launch(void *device, void *program, const gantry_launch *launch,
                            gantry_event *done);
void opencl_release(void *device, void *program);

extern const char source_prelude[];

#endif
