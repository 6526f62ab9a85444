/* An open device: its context, memory, queues and events. */
#include "device.h"

#include <string.h>

gantry_status opencl_check(const opencl_device *device, cl_int result, const char *action)
{
    if (result == CL_SUCCESS) {
        return GANTRY_OK;
    }
    bool memory = result == CL_MEM_OBJECT_ALLOCATION_FAILURE || result == CL_OUT_OF_HOST_MEMORY ||
                  result == CL_INVALID_BUFFER_SIZE;
    return device->host->fail(memory ? GANTRY_ERROR_MEMORY : GANTRY_ERROR_DEVICE,
                              "OpenCL could not %s: %serror %d", action,
                              memory ? "out of memory, " : "", result);
}

static cl_int clear_status(const opencl_device *self)
{
    const uint32_t zero = 0;
    return self->api->clEnqueueFillBuffer(self->queues[GANTRY_QUEUE_COMPUTE].handle,
                                          self->status_buffer, &zero, sizeof zero, 0, sizeof zero,
                                          0, NULL, NULL);
}

gantry_status opencl_open(void *device, uint64_t *available)
{
    (void)available; /* OpenCL does not tell what is free */
    opencl_device *self = device;
    const opencl_api *api = self->api;
    cl_int result = CL_SUCCESS;
    self->host->trace(self->host, "create the OpenCL context of %s", self->name);
    self->context = api->clCreateContext(NULL, 1, &self->handle, NULL, NULL, &result);
    for (size_t i = 0; i < COUNT(self->queues) && !result; i++) {
        self->queues[i].handle = api->clCreateCommandQueue(self->context, self->handle, 0, &result);
    }
    if (!result) {
        self->status_buffer = api->clCreateBuffer(self->context, CL_MEM_READ_WRITE,
                                                  sizeof self->status, NULL, &result);
    }
    result = result ? result : clear_status(self);
    if (result) {
        opencl_close(self);
    }
    return opencl_check(self, result, "open a device");
}

void opencl_close(void *device)
{
    opencl_device *self = device;
    const opencl_api *api = self->api;
    for (size_t i = 0; i < COUNT(self->queues) && self->queues[i].handle; i++) {
        api->clFinish(self->queues[i].handle);
        for (int mark = 0; mark < OPENCL_MARKS; mark++) {
            if (self->queues[i].marks[mark]) {
                api->clReleaseEvent(self->queues[i].marks[mark]);
            }
        }
        api->clReleaseCommandQueue(self->queues[i].handle);
    }
    if (self->status_buffer) {
        api->clReleaseMemObject(self->status_buffer);
    }
    if (self->context) {
        api->clReleaseContext(self->context);
    }
    memset(self->queues, 0, sizeof self->queues);
    self->status_buffer = NULL;
    self->context = NULL;
    self->status = 0;
}

gantry_status opencl_allocate(void *device, gantry_memory_kind kind, uint64_t bytes, void **buffer)
{
    const opencl_device *self = device;
    if (kind == GANTRY_MEMORY_PINNED) {
        return self->host->fail(GANTRY_ERROR_UNSUPPORTED, "the OpenCL plugin has no pinned memory");
    }
    cl_int result = CL_SUCCESS;
    cl_mem memory =
        self->api->clCreateBuffer(self->context, CL_MEM_READ_WRITE, bytes, NULL, &result);
    if (!result) {
        *buffer = memory;
    }
    return opencl_check(self, result, "allocate memory");
}

void opencl_free(void *device, gantry_memory_kind kind, void *buffer)
{
    (void)kind;
    ((const opencl_device *)device)->api->clReleaseMemObject(buffer);
}

static cl_event *mark_of(opencl_device *self, gantry_event event)
{
    return &self->queues[event.queue].marks[event.ticket % OPENCL_MARKS];
}

cl_int opencl_start_work(opencl_device *device, gantry_queue queue, gantry_event after)
{
    if (after.ticket == 0 || after.queue == queue) {
        return CL_SUCCESS;
    }
    return device->api->clEnqueueBarrierWithWaitList(device->queues[queue].handle, 1,
                                                     mark_of(device, after), NULL);
}

cl_int opencl_end_work(opencl_device *device, gantry_queue queue, gantry_event *done)
{
    cl_event mark = NULL;
    cl_command_queue handle = device->queues[queue].handle;
    cl_int result = device->api->clEnqueueMarkerWithWaitList(handle, 0, NULL, &mark);
    if (result) {
        return result;
    }
    *done = (gantry_event){queue, ++device->queues[queue].last_ticket};
    if (*mark_of(device, *done)) {
        device->api->clReleaseEvent(*mark_of(device, *done));
    }
    *mark_of(device, *done) = mark;
    return device->api->clFlush(handle);
}

gantry_status opencl_copy(void *device, const gantry_copy *copy, gantry_event *done)
{
    opencl_device *self = device;
    cl_command_queue queue = self->queues[copy->queue].handle;
    cl_int result = opencl_start_work(self, copy->queue, copy->after);
    if (!result && copy->bytes > 0) {
        result = copy->direction == GANTRY_TO_DEVICE
                     ? self->api->clEnqueueWriteBuffer(queue, copy->buffer, CL_FALSE, copy->offset,
                                                       copy->bytes, copy->host, 0, NULL, NULL)
                     : self->api->clEnqueueReadBuffer(queue, copy->buffer, CL_FALSE, copy->offset,
                                                      copy->bytes, copy->host, 0, NULL, NULL);
    }
    result = result ? result : opencl_end_work(self, copy->queue, done);
    if (result) {
        /* The core gets no event to wait for, and may free the host memory next. */
        self->api->clFinish(queue);
    }
    return opencl_check(self, result, "copy");
}

typedef struct awaited {
    const opencl_device *device;
    cl_event mark;
} awaited;

static gantry_status poll_mark(void *context)
{
    const awaited *self = context;
    cl_int state = CL_COMPLETE;
    cl_int result = self->device->api->clGetEventInfo(self->mark, CL_EVENT_COMMAND_EXECUTION_STATUS,
                                                      sizeof state, &state, NULL);
    return state > CL_COMPLETE
               ? GANTRY_ERROR_TIMEOUT
               : opencl_check(self->device, result ? result : state, "finish its work");
}

gantry_status opencl_wait(void *device, gantry_event event, uint64_t timeout_ns)
{
    opencl_device *self = device;
    if (event.ticket == 0) {
        return GANTRY_OK;
    }
    gantry_status status =
        gpu_wait(self->host, timeout_ns, poll_mark, &(awaited){self, *mark_of(self, event)});
    status = status ? status : gpu_take_status(self->host, &self->status);
    if (status == GANTRY_ERROR_INDEX) {
        clear_status(self);
    }
    return status;
}
