/* Memory that another device fills: a peer's, or this GPU's own through another API. */
#include "device.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* Like every buffer, an import is known by its address. */
struct cuda_import {
    cuda_import *next;
    CUexternalMemory memory;
    CUdeviceptr address;
};

gantry_status cuda_export_memory(void *device, gantry_shared_memory *shared, void **buffer)
{
    const cuda_device *self = device;
    if (shared->transport != GANTRY_TRANSPORT_PEER) {
        return self->host->fail(GANTRY_ERROR_UNSUPPORTED, "CUDA exports memory only to its peers");
    }
    return cuda_allocate(device, GANTRY_MEMORY_DEVICE, shared->bytes, buffer);
}

static gantry_status reach_peer(const cuda_device *self, const cuda_device *peer)
{
    if (peer->context == self->context) {
        return GANTRY_OK;
    }
    int reaches = 0;
    CUresult result = self->driver->cuDeviceCanAccessPeer(&reaches, self->handle, peer->handle);
    if (!result && !reaches) {
        return self->host->fail(GANTRY_ERROR_UNSUPPORTED, "%s cannot reach the memory of %s",
                                self->name, peer->name);
    }
    result = result ? result : self->driver->cuCtxEnablePeerAccess(peer->context, 0);
    return cuda_check(self,
                      result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? CUDA_SUCCESS : result,
                      "reach a peer");
}

static gantry_status import_file(cuda_device *self, const gantry_shared_memory *shared,
                                 void **buffer)
{
    cuda_import *import = calloc(1, sizeof *import);
    /* The driver takes over the descriptor even if mapping then fails, so it gets a copy. */
    CUDA_EXTERNAL_MEMORY_HANDLE_DESC file = {
        .type = CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD,
        .handle.fd = import ? fcntl(shared->fd, F_DUPFD_CLOEXEC, 0) : -1,
        .size = shared->bytes,
        .flags = CUDA_EXTERNAL_MEMORY_DEDICATED};
    if (!import || file.handle.fd < 0) {
        free(import);
        return self->host->fail(GANTRY_ERROR_MEMORY, "out of memory or descriptors for an import");
    }
    CUDA_EXTERNAL_MEMORY_BUFFER_DESC range = {.size = shared->bytes};
    CUresult result = self->driver->cuImportExternalMemory(&import->memory, &file);
    if (result) {
        close(file.handle.fd);
    } else if ((result = self->driver->cuExternalMemoryGetMappedBuffer(&import->address,
                                                                       import->memory, &range))) {
        self->driver->cuDestroyExternalMemory(import->memory);
    }
    if (result) {
        free(import);
        return cuda_check(self, result, "import memory");
    }
    close(shared->fd);
    import->next = self->imports;
    self->imports = import;
    *buffer = cuda_pointer(import->address);
    return GANTRY_OK;
}

gantry_status cuda_import_memory(void *device, const gantry_shared_memory *shared, void **buffer)
{
    cuda_device *self = device;
    gantry_status status = cuda_enter(self);
    if (status != GANTRY_OK) {
        return status;
    }
    if (shared->transport == GANTRY_TRANSPORT_OPAQUE_FD) {
        return cuda_leave(self, import_file(self, shared, buffer));
    }
    status = reach_peer(self, shared->device);
    if (status == GANTRY_OK) {
        *buffer = shared->buffer;
    }
    return cuda_leave(self, status);
}

void cuda_free_import(cuda_device *device, CUdeviceptr address)
{
    cuda_import **link = &device->imports;
    while (*link && (*link)->address != address) {
        link = &(*link)->next;
    }
    cuda_import *import = *link;
    if (import) {
        *link = import->next;
        device->driver->cuMemFree(address);
        device->driver->cuDestroyExternalMemory(import->memory);
        free(import);
    }
}
