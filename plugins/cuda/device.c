/* An open device: its context, memory, queues and events. */
#include "device.h"

#include <string.h>
#include <sys/mman.h>

/* Left free for kernels, graphs and cuBLASLt, which load after the core has allocated. */
enum { RESERVE_BYTES = 256 << 20 };

enum { HUGE_PAGE_BYTES = 2 << 20 };

/* Lies just before a pinned buffer. */
typedef struct mapping {
    void *start;
    size_t bytes;
} mapping;

gantry_status cuda_check(const cuda_device *device, CUresult result, const char *action)
{
    if (result == CUDA_SUCCESS) {
        return GANTRY_OK;
    }
    const char *text = NULL;
    device->driver->cuGetErrorString(result, &text);
    return device->host->fail(
        result == CUDA_ERROR_OUT_OF_MEMORY ? GANTRY_ERROR_MEMORY : GANTRY_ERROR_DEVICE,
        "CUDA could not %s: %s (error %d)", action, text ? text : "unknown cause", (int)result);
}

gantry_status cuda_enter(const cuda_device *device)
{
    return cuda_check(device, device->driver->cuCtxPushCurrent(device->context), "use its context");
}

gantry_status cuda_leave(const cuda_device *device, gantry_status status)
{
    CUcontext left;
    device->driver->cuCtxPopCurrent(&left);
    return status;
}

static CUresult open_queue(const cuda_driver *driver, cuda_queue *queue)
{
    CUresult result = driver->cuStreamCreate(&queue->stream, CU_STREAM_NON_BLOCKING);
    for (int i = 0; i < CUDA_MARKS && !result; i++) {
        result = driver->cuEventCreate(&queue->marks[i], CU_EVENT_DISABLE_TIMING);
    }
    return result;
}

static void close_queue(const cuda_driver *driver, const cuda_queue *queue)
{
    if (!queue->stream) {
        return;
    }
    driver->cuStreamSynchronize(queue->stream);
    for (int i = 0; i < CUDA_MARKS && queue->marks[i]; i++) {
        driver->cuEventDestroy(queue->marks[i]);
    }
    driver->cuStreamDestroy(queue->stream);
}

static CUresult open_resources(cuda_device *self, uint64_t *available)
{
    const cuda_driver *driver = self->driver;
    CUresult result = open_queue(driver, &self->queues[GANTRY_QUEUE_COMPUTE]);
    result = result ? result : open_queue(driver, &self->queues[GANTRY_QUEUE_COPY]);
    result =
        result ? result
               : driver->cuMemHostAlloc(&self->status, sizeof(uint32_t), CU_MEMHOSTALLOC_DEVICEMAP);
    result = result ? result : driver->cuMemAlloc(&self->counters, GPU_COUNTERS * sizeof(uint32_t));
    if (result) {
        return result;
    }
    memset(self->status, 0, sizeof(uint32_t));
    size_t free_bytes = 0;
    size_t total = 0;
    result = driver->cuMemGetInfo(&free_bytes, &total);
    *available = free_bytes - (uint64_t)least((int64_t)free_bytes, RESERVE_BYTES);
    return result ? result
                  : driver->cuMemsetD32Async(self->counters, 0, GPU_COUNTERS,
                                             self->queues[GANTRY_QUEUE_COMPUTE].stream);
}

gantry_status cuda_open(void *device, uint64_t *available)
{
    cuda_device *self = device;
    self->host->trace(self->host, "create the CUDA context of %s", self->name);
    CUresult result = self->driver->cuDevicePrimaryCtxRetain(&self->context, self->handle);
    if (result) {
        return cuda_check(self, result, "create a context");
    }
    gantry_status status = cuda_enter(self);
    if (status == GANTRY_OK) {
        status =
            cuda_leave(self, cuda_check(self, open_resources(self, available), "open a device"));
    }
    if (status != GANTRY_OK) {
        cuda_close(self);
    }
    return status;
}

void cuda_close(void *device)
{
    cuda_device *self = device;
    const cuda_driver *driver = self->driver;
    if (driver->cuCtxPushCurrent(self->context) == CUDA_SUCCESS) {
        close_queue(driver, &self->queues[GANTRY_QUEUE_COMPUTE]);
        close_queue(driver, &self->queues[GANTRY_QUEUE_COPY]);
        if (self->status) {
            driver->cuMemFreeHost(self->status);
        }
        if (self->counters) {
            driver->cuMemFree(self->counters);
        }
        cuda_blas_close(self);
        cuda_leave(self, GANTRY_OK);
    }
    driver->cuDevicePrimaryCtxRelease(self->handle);
    memset(self->queues, 0, sizeof self->queues);
    self->status = NULL;
    self->counters = 0;
}

/* The driver's own pinned memory has small pages, which are slower to pin and for the CPU to read.
 */
static CUresult allocate_pinned(const cuda_driver *driver, uint64_t bytes, void **buffer)
{
    mapping whole = {.bytes = bytes + HUGE_PAGE_BYTES};
    whole.start =
        mmap(NULL, whole.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (whole.start == MAP_FAILED) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    void *first =
        (char *)whole.start + HUGE_PAGE_BYTES - ((uintptr_t)whole.start % HUGE_PAGE_BYTES);
    ((mapping *)first)[-1] = whole;
    madvise(first, bytes, MADV_HUGEPAGE);
    madvise(first, bytes, MADV_DONTFORK); /* or a fork would copy the pages, or move them */
    CUresult result = driver->cuMemHostRegister(first, bytes, CU_MEMHOSTREGISTER_PORTABLE);
    if (result) {
        munmap(whole.start, whole.bytes);
    } else {
        *buffer = first;
    }
    return result;
}

static void free_pinned(const cuda_driver *driver, void *buffer)
{
    mapping whole = ((const mapping *)buffer)[-1];
    driver->cuMemHostUnregister(buffer);
    munmap(whole.start, whole.bytes);
}

gantry_status cuda_allocate(void *device, gantry_memory_kind kind, uint64_t bytes, void **buffer)
{
    cuda_device *self = device;
    gantry_status status = cuda_enter(self);
    if (status != GANTRY_OK) {
        return status;
    }
    if (kind == GANTRY_MEMORY_PINNED) {
        CUresult result = allocate_pinned(self->driver, bytes, buffer);
        return cuda_leave(self, cuda_check(self, result, "allocate pinned memory"));
    }
    CUdeviceptr address = 0;
    status = cuda_check(self, self->driver->cuMemAlloc(&address, bytes), "allocate memory");
    if (status == GANTRY_OK) {
        *buffer = cuda_pointer(address);
    }
    return cuda_leave(self, status);
}

void cuda_free(void *device, gantry_memory_kind kind, void *buffer)
{
    cuda_device *self = device;
    if (self->driver->cuCtxPushCurrent(self->context) != CUDA_SUCCESS) {
        return;
    }
    if (kind == GANTRY_MEMORY_PINNED) {
        free_pinned(self->driver, buffer);
    } else if (kind == GANTRY_MEMORY_IMPORTED) {
        cuda_free_import(self, (uintptr_t)buffer);
    } else {
        self->driver->cuMemFree((uintptr_t)buffer);
    }
    cuda_leave(self, GANTRY_OK);
}

/* An event at the ticket or after it. */
static CUresult find_mark(cuda_device *self, gantry_event event, CUevent *mark)
{
    cuda_queue *queue = &self->queues[event.queue];
    size_t slot = event.ticket % CUDA_MARKS;
    *mark = queue->marks[slot];
    if (queue->marked_tickets[slot] >= event.ticket) {
        return CUDA_SUCCESS;
    }
    CUresult result = self->driver->cuEventRecord(*mark, queue->stream);
    queue->marked_tickets[slot] = result ? 0 : queue->last_ticket;
    return result;
}

CUresult cuda_start_work(cuda_device *device, gantry_queue queue, gantry_event after)
{
    if (after.ticket == 0 || after.queue == queue) {
        return CUDA_SUCCESS;
    }
    CUevent mark;
    CUresult result = find_mark(device, after, &mark);
    return result ? result
                  : device->driver->cuStreamWaitEvent(device->queues[queue].stream, mark, 0);
}

/* Events between its steps slow every run, so the compute queue is marked only on demand, unless it
 * is working in step with the copy queue. */
CUresult cuda_end_work(cuda_device *device, gantry_queue queue, gantry_event after,
                       gantry_event *done)
{
    CUevent mark;
    *done = (gantry_event){queue, ++device->queues[queue].last_ticket};
    bool shared = queue == GANTRY_QUEUE_COPY || (after.queue != queue && after.ticket > 0);
    return shared ? find_mark(device, *done, &mark) : CUDA_SUCCESS;
}

static CUresult start_copy(const cuda_device *self, const gantry_copy *copy)
{
    CUdeviceptr address = (uintptr_t)copy->buffer + copy->offset;
    CUstream stream = self->queues[copy->queue].stream;
    switch (copy->direction) {
    case GANTRY_TO_DEVICE:
        return self->driver->cuMemcpyHtoDAsync(address, copy->host, copy->bytes, stream);
    case GANTRY_TO_HOST:
        return self->driver->cuMemcpyDtoHAsync(copy->host, address, copy->bytes, stream);
    default:
        return self->driver->cuMemcpyDtoDAsync(
            address, (uintptr_t)copy->source + copy->source_offset, copy->bytes, stream);
    }
}

gantry_status cuda_copy(void *device, const gantry_copy *copy, gantry_event *done)
{
    cuda_device *self = device;
    gantry_status status = cuda_enter(self);
    if (status != GANTRY_OK) {
        return status;
    }
    CUresult result = cuda_start_work(self, copy->queue, copy->after);
    result = result || copy->bytes == 0 ? result : start_copy(self, copy);
    result = result ? result : cuda_end_work(self, copy->queue, copy->after, done);
    return cuda_leave(self, cuda_check(self, result, "copy"));
}

typedef struct waiting {
    cuda_device *device;
    gantry_event event;
} waiting;

static gantry_status poll_mark(void *context)
{
    const waiting *self = context;
    CUevent mark;
    CUresult result = find_mark(self->device, self->event, &mark);
    result = result ? result : self->device->driver->cuEventQuery(mark);
    return result == CUDA_ERROR_NOT_READY ? GANTRY_ERROR_TIMEOUT
                                          : cuda_check(self->device, result, "finish its work");
}

gantry_status cuda_wait(void *device, gantry_event event, uint64_t timeout_ns)
{
    cuda_device *self = device;
    if (event.ticket == 0) {
        return GANTRY_OK;
    }
    gantry_status status = cuda_enter(self);
    if (status == GANTRY_OK) {
        status =
            cuda_leave(self, gpu_wait(self->host, timeout_ns, poll_mark, &(waiting){self, event}));
    }
    return status ? status : gpu_take_status(self->host, self->status);
}
