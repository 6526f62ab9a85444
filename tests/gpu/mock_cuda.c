/* A libcuda.so.1 without a GPU. Memory is the host's and copies work, but kernels do nothing.
 *
 *   MOCK_CUDA_GENERATIONS   a device for each number, as "90 75"
 *   MOCK_CUDA_FAILURE       "FUNCTION ERROR": that function gives that error
 *   MOCK_CUDA_LARGEST       device memory runs out for allocations of more bytes
 *
 * mock_cuda_live counts what has been made and not yet freed, and mock_cuda_runs graph launches. */
#pragma GCC visibility push(default)
#pragma GCC diagnostic ignored "-Wunused-parameter"

#include <cuda.h>
#include <elf.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* NOLINTBEGIN(performance-no-int-to-ptr, readability-inconsistent-declaration-parameter-name) */

atomic_int mock_cuda_live;
atomic_int mock_cuda_runs;

static CUresult outcome_of(const char *function)
{
    const char *failure = getenv("MOCK_CUDA_FAILURE");
    const char *space = failure ? strchr(failure, ' ') : NULL;
    return space && strncmp(failure, function, (size_t)(space - failure)) == 0
               ? (CUresult)strtol(space, NULL, 10)
               : CUDA_SUCCESS;
}

#define MOCK(name, parameters, ...)                                                                \
    CUresult name parameters                                                                       \
    {                                                                                              \
        CUresult outcome = outcome_of(#name);                                                      \
        if (outcome == CUDA_SUCCESS) {                                                             \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        return outcome;                                                                            \
    }

static void *make(size_t bytes)
{
    mock_cuda_live++;
    return aligned_alloc(256, (bytes + 256) / 256 * 256);
}

static void drop(void *object)
{
    mock_cuda_live--;
    free(object);
}

/* 0 past the last device. */
static int generation_of(int device)
{
    char *rest = getenv("MOCK_CUDA_GENERATIONS");
    long generation = 0;
    for (int i = 0; rest && i <= device; i++) {
        generation = strtol(rest, &rest, 10);
    }
    return (int)generation;
}

static int count_devices(void)
{
    int count = 0;
    while (generation_of(count) > 0) {
        count++;
    }
    return count;
}

static int attribute_of(CUdevice_attribute which, int device)
{
    switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return generation_of(device) / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        return generation_of(device) % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return 132;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
        return 2000000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
        return 5120;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return device + 1;
    default:
        return 0;
    }
}

static CUresult allocate(CUdeviceptr *address, size_t bytes)
{
    const char *largest = getenv("MOCK_CUDA_LARGEST");
    if (largest && bytes > strtoul(largest, NULL, 10)) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *address = (uintptr_t)make(bytes);
    return CUDA_SUCCESS;
}

static CUresult load_module(CUmodule *module, const void *image)
{
    if (memcmp(image, ELFMAG, SELFMAG) != 0 && !strstr(image, ".entry")) {
        return CUDA_ERROR_INVALID_IMAGE;
    }
    *module = make(1);
    return CUDA_SUCCESS;
}

static CUresult check_launch(const CUlaunchConfig *launch)
{
    return launch->gridDimX > 0 && launch->gridDimY > 0 && launch->gridDimY <= 65535 &&
                   launch->blockDimX > 0 && launch->blockDimX <= 1024
               ? CUDA_SUCCESS
               : CUDA_ERROR_INVALID_VALUE;
}

#define MEMORY_BYTES ((size_t)16 << 30)

/* clang-format off */
MOCK(cuInit, (unsigned flags), )
MOCK(cuDriverGetVersion, (int *version), *version = CUDA_VERSION)
MOCK(cuGetErrorString, (CUresult error, const char **text), *text = "mock failure")
MOCK(cuDeviceGetCount, (int *count), *count = count_devices())
MOCK(cuDeviceGet, (CUdevice *device, int index), *device = index)
MOCK(cuDeviceGetAttribute, (int *value, CUdevice_attribute which, CUdevice device), *value = attribute_of(which, device))
MOCK(cuDeviceGetName, (char *name, int capacity, CUdevice device), snprintf(name, (size_t)capacity, "Mock GPU %d", device))
MOCK(cuDeviceGetUuid, (CUuuid *uuid, CUdevice device), memset(uuid, device + 1, sizeof *uuid))
MOCK(cuDeviceTotalMem, (size_t *bytes, CUdevice device), *bytes = MEMORY_BYTES)
MOCK(cuDevicePrimaryCtxRetain, (CUcontext *context, CUdevice device), *context = (CUcontext)(uintptr_t)(device + 1); mock_cuda_live++)
MOCK(cuDevicePrimaryCtxRelease, (CUdevice device), mock_cuda_live--)
MOCK(cuCtxPushCurrent, (CUcontext context), mock_cuda_live++)
MOCK(cuCtxPopCurrent, (CUcontext *context), mock_cuda_live--)
MOCK(cuMemGetInfo, (size_t *unused, size_t *total), *unused = *total = MEMORY_BYTES)
MOCK(cuMemAlloc, (CUdeviceptr *address, size_t bytes), outcome = allocate(address, bytes))
MOCK(cuMemFree, (CUdeviceptr address), drop((void *)address))
MOCK(cuMemHostAlloc, (void **address, size_t bytes, unsigned flags), *address = make(bytes))
MOCK(cuMemHostRegister, (void *address, size_t bytes, unsigned flags), mock_cuda_live++)
MOCK(cuMemHostUnregister, (void *address), mock_cuda_live--)
MOCK(cuMemFreeHost, (void *address), drop(address))
MOCK(cuMemsetD32Async, (CUdeviceptr to, unsigned value, size_t count, CUstream stream), memset((void *)to, 0, count * sizeof value))
MOCK(cuMemcpyHtoDAsync, (CUdeviceptr to, const void *from, size_t bytes, CUstream stream), memcpy((void *)to, from, bytes))
MOCK(cuMemcpyDtoHAsync, (void *to, CUdeviceptr from, size_t bytes, CUstream stream), memcpy(to, (void *)from, bytes))
MOCK(cuStreamCreate, (CUstream *stream, unsigned flags), *stream = make(1))
MOCK(cuStreamDestroy, (CUstream stream), drop(stream))
MOCK(cuStreamSynchronize, (CUstream stream), )
MOCK(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags), )
MOCK(cuStreamBeginCapture, (CUstream stream, CUstreamCaptureMode mode), )
MOCK(cuStreamEndCapture, (CUstream stream, CUgraph *graph), *graph = make(1))
MOCK(cuEventCreate, (CUevent *event, unsigned flags), *event = make(1))
MOCK(cuEventDestroy, (CUevent event), drop(event))
MOCK(cuEventRecord, (CUevent event, CUstream stream), )
MOCK(cuEventQuery, (CUevent event), )
MOCK(cuModuleLoadData, (CUmodule *module, const void *image), outcome = load_module(module, image))
MOCK(cuModuleUnload, (CUmodule module), drop(module))
MOCK(cuModuleGetFunction, (CUfunction *function, CUmodule module, const char *name), *function = (CUfunction)module)
MOCK(cuFuncGetAttribute, (int *value, CUfunction_attribute which, CUfunction function), *value = 0)
MOCK(cuFuncSetAttribute, (CUfunction function, CUfunction_attribute which, int value), )
MOCK(cuLaunchKernelEx, (const CUlaunchConfig *launch, CUfunction function, void **arguments, void **extra), outcome = check_launch(launch))
MOCK(cuGraphInstantiateWithFlags, (CUgraphExec *ready, CUgraph graph, unsigned long long flags), *ready = make(1))
MOCK(cuGraphLaunch, (CUgraphExec ready, CUstream stream), mock_cuda_runs++)
MOCK(cuGraphDestroy, (CUgraph graph), drop(graph))
MOCK(cuGraphExecDestroy, (CUgraphExec ready), drop(ready))
MOCK(cuDeviceCanAccessPeer, (int *reaches, CUdevice device, CUdevice peer), *reaches = generation_of(device) == generation_of(peer))
MOCK(cuCtxEnablePeerAccess, (CUcontext peer, unsigned flags), )
MOCK(cuMemcpyDtoDAsync, (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream), memcpy((void *)to, (void *)from, bytes))
MOCK(cuImportExternalMemory, (CUexternalMemory *memory, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *file), *memory = make(1); close(file->handle.fd))
MOCK(cuExternalMemoryGetMappedBuffer, (CUdeviceptr *address, CUexternalMemory memory, const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *range), outcome = allocate(address, range->size))
MOCK(cuDestroyExternalMemory, (CUexternalMemory memory), drop(memory))
/* clang-format on */

/* NOLINTEND(performance-no-int-to-ptr, readability-inconsistent-declaration-parameter-name) */
