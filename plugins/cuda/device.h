/* The CUDA plugin: the driver API, NVRTC and cuBLASLt, each opened at run time. */
#ifndef GANTRY_CUDA_DEVICE_H
#define GANTRY_CUDA_DEVICE_H

#include "plugins/common/driver.h"

#include <cuda.h>
#include <nvrtc.h>

/* clang-format off */
#define DRIVER_FUNCTIONS(X) \
    X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) \
    X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetAttribute) X(cuDeviceGetName) \
    X(cuDeviceGetUuid) X(cuDeviceTotalMem) \
    X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) X(cuCtxPopCurrent) \
    X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) \
    X(cuMemHostRegister) X(cuMemHostUnregister) \
    X(cuMemsetD32Async) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) \
    X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent) \
    X(cuStreamBeginCapture) X(cuStreamEndCapture) \
    X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) \
    X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) \
    X(cuFuncGetAttribute) X(cuFuncSetAttribute) \
    X(cuLaunchKernelEx) X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphDestroy) \
    X(cuGraphExecDestroy) \
    X(cuDeviceCanAccessPeer) X(cuCtxEnablePeerAccess) X(cuMemcpyDtoDAsync) \
    X(cuImportExternalMemory) X(cuExternalMemoryGetMappedBuffer) X(cuDestroyExternalMemory)

#define NVRTC_FUNCTIONS(X) \
    X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs) \
    X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcCompileProgram) \
    X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) \
    X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) X(nvrtcGetPTXSize) X(nvrtcGetPTX)
/* clang-format on */

typedef struct cuda_driver {
    DRIVER_FUNCTIONS(GPU_FUNCTION_FIELD)
} cuda_driver;

typedef struct cuda_nvrtc {
    NVRTC_FUNCTIONS(GPU_FUNCTION_FIELD)
} cuda_nvrtc;

enum { CUDA_MARKS = 16, CUDA_WORKSPACE_BYTES = 4 << 20 };

/* Ticket t is served by mark t % CUDA_MARKS, once that is recorded at t or later. */
typedef struct cuda_queue {
    CUstream stream;
    uint64_t last_ticket;
    CUevent marks[CUDA_MARKS];
    uint64_t marked_tickets[CUDA_MARKS];
} cuda_queue;

typedef struct cuda_blas cuda_blas;
typedef struct cuda_import cuda_import;

typedef struct cuda_device {
    const gantry_host *host;
    const cuda_driver *driver;
    const cuda_nvrtc *nvrtc;
    CUdevice handle;
    char name[128];
    char pci_address[32];
    char driver_version[32];
    gpu_target target;     /* its generation is 90 for sm_90 */
    bool has_machine_code; /* NVRTC knows this very generation; else the driver gets PTX */

    /* While it is open. */
    CUcontext context;
    cuda_queue queues[2];
    void *status; /* pinned, and so at the same address on the device */
    CUdeviceptr counters;
    cuda_blas *blas;
    cuda_import *imports;
} cuda_device;

/* Turns a result into a status, with a message that it was not possible to do `action`. */
gantry_status cuda_check(const cuda_device *device, CUresult result, const char *action);

/* Makes the device's context current; leaving restores the caller's and passes `status` on. */
gantry_status cuda_enter(const cuda_device *device);
gantry_status cuda_leave(const cuda_device *device, gantry_status status);

/* Within the context: work is queued between these two. */
CUresult cuda_start_work(cuda_device *device, gantry_queue queue, gantry_event after);
CUresult cuda_end_work(cuda_device *device, gantry_queue queue, gantry_event after,
                       gantry_event *done);

/* The plugin's entry points, from device.c and program.c. */
gantry_status cuda_open(void *device, uint64_t *available);
void cuda_close(void *device);
gantry_status cuda_allocate(void *device, gantry_memory_kind kind, uint64_t bytes, void **buffer);
void cuda_free(void *device, gantry_memory_kind kind, void *buffer);
gantry_status cuda_copy(void *device, const gantry_copy *copy, gantry_event *done);
gantry_status cuda_wait(void *device, gantry_event event, uint64_t timeout_ns);
gantry_status cuda_measure(void *device, const gantry_split *split, uint64_t *scratch_bytes);
gantry_status cuda_compile(void *device, const gantry_split *split, void **program);
gantry_status cuda_launch(void *device, void *program, const gantry_launch *launch,
                          gantry_event *done);
void cuda_release(void *device, void *program);

/* sharing.c. Freeing is within the context, and leaves a peer's memory to the peer. */
gantry_status cuda_export_memory(void *device, gantry_shared_memory *shared, void **buffer);
gantry_status cuda_import_memory(void *device, const gantry_shared_memory *shared, void **buffer);
void cuda_free_import(cuda_device *device, CUdeviceptr address);

/* compiler.c */
gantry_status cuda_choose_generation(cuda_device *device, int generation);
gantry_status cuda_build(cuda_device *device, gpu_list *list);

/* blas.c; within the context. */
gantry_status cuda_blas_open(cuda_device *device);
void cuda_blas_close(cuda_device *device);
gantry_status cuda_blas_multiply(cuda_device *device, const gpu_library_call *call,
                                 const CUdeviceptr *arguments);

/* product.c and flash.c */
bool cuda_lower_product(gpu_list *list, const gpu_product *product);
bool cuda_lower_attention(gpu_list *list, const gantry_node *node);

static inline bool cuda_has_tensor_type(const gpu_target *target, gantry_dtype dtype)
{
    return dtype == GANTRY_F16 || (dtype == GANTRY_BF16 && target->generation >= 80);
}

static inline void *cuda_pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* The files in kernels/, as text. */
extern const char source_flash[], source_prelude[], source_product[], source_tensor[],
    source_unpack[], source_widen[];

#endif
