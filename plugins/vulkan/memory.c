/* Drivers allow few allocations and make them slowly, so small buffers share slabs. A slab goes
 * back to the driver with its last piece. */
#include "device.h"

#include <stdlib.h>

/* Drivers add no padding to a multiple of SHARED_STEP, so both ends agree on its size. */
enum { SLAB_BYTES = 8 << 20, SHARED_STEP = 2 << 20 };

/* The first allowed type that has the most of what is wanted; drivers list the better ones first.
 */
static uint32_t choose_type(const vulkan_device *device, gantry_memory_kind kind, uint32_t allowed)
{
    const VkMemoryPropertyFlags mappable =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    uint32_t found = VK_MAX_MEMORY_TYPES;
    for (uint32_t i = 0; i < device->memory.memoryTypeCount; i++) {
        const VkMemoryType *type = &device->memory.memoryTypes[i];
        bool pinned = kind == GANTRY_MEMORY_PINNED;
        bool suits =
            pinned ? (type->propertyFlags & mappable) == mappable : type->heapIndex == device->heap;
        bool ideal = type->propertyFlags & (pinned ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT
                                                   : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
        if ((allowed >> i & 1) && suits) {
            if (ideal) {
                return i;
            }
            found = found < i ? found : i;
        }
    }
    return found;
}

static VkResult create_buffer(const vulkan_device *device, vulkan_slab *slab)
{
    uint32_t families = vulkan_family_count(device);
    VkExternalMemoryBufferCreateInfo external = {
        VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, .handleTypes = VULKAN_FD_HANDLE};
    VkBufferCreateInfo info = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                               vulkan_is_shared(slab) ? &external : NULL,
                               .size = slab->bytes,
                               .usage = VULKAN_BUFFER_USAGE,
                               .sharingMode = families > 1 ? VK_SHARING_MODE_CONCURRENT
                                                           : VK_SHARING_MODE_EXCLUSIVE,
                               .queueFamilyIndexCount = families,
                               .pQueueFamilyIndices = device->families};
    return device->api->vkCreateBuffer(device->open.handle, &info, NULL, &slab->buffer);
}

/* `sharing` is NULL, or tells how the memory is exported or imported. */
static VkResult allocate_memory(const vulkan_device *device, vulkan_slab *slab, const void *sharing)
{
    VkMemoryRequirements needs;
    device->api->vkGetBufferMemoryRequirements(device->open.handle, slab->buffer, &needs);
    VkMemoryDedicatedAllocateInfo dedicated = {VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO,
                                               sharing, .buffer = slab->buffer};
    VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                       sharing ? &dedicated : NULL,
                                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                                 choose_type(device, slab->kind, needs.memoryTypeBits)};
    if (info.memoryTypeIndex == VK_MAX_MEMORY_TYPES || (sharing && needs.size != slab->bytes)) {
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    }
    return device->api->vkAllocateMemory(device->open.handle, &info, NULL, &slab->memory);
}

static VkResult fill_slab(const vulkan_device *device, vulkan_slab *slab, const void *sharing)
{
    const vulkan_api *api = device->api;
    VkDevice handle = device->open.handle;
    VkResult result = create_buffer(device, slab);
    result = result ? result : allocate_memory(device, slab, sharing);
    result = result ? result : api->vkBindBufferMemory(handle, slab->buffer, slab->memory, 0);
    if (result || sharing) {
        return result;
    }
    VkBufferDeviceAddressInfo address = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                         .buffer = slab->buffer};
    slab->address = api->vkGetBufferDeviceAddress(handle, &address);
    void *mapped = NULL;
    if (slab->kind == GANTRY_MEMORY_PINNED) {
        result = api->vkMapMemory(handle, slab->memory, 0, VK_WHOLE_SIZE, 0, &mapped);
    }
    slab->mapped = mapped;
    return result;
}

static void free_slab(vulkan_device *device, vulkan_slab *slab)
{
    vulkan_slab **link = &device->open.slabs;
    while (*link != slab) {
        link = &(*link)->next;
    }
    *link = slab->next;
    device->api->vkDestroyBuffer(device->open.handle, slab->buffer, NULL);
    device->api->vkFreeMemory(device->open.handle, slab->memory, NULL);
    free(slab);
}

/* Drivers need not align a slab as the core needs its buffers. */
static uint64_t first_offset(const vulkan_slab *slab)
{
    return -(slab->mapped ? (uintptr_t)slab->mapped : slab->address) % GANTRY_ALIGNMENT;
}

/* Puts the piece in the first gap that holds it. */
static bool place(vulkan_slab *slab, vulkan_piece *piece)
{
    uint64_t offset = first_offset(slab);
    for (vulkan_piece **link = &slab->pieces;; link = &(*link)->next) {
        if (offset + piece->bytes <= (*link ? (*link)->offset : slab->bytes)) {
            *piece = (vulkan_piece){*link, slab, offset, piece->bytes};
            *link = piece;
            return true;
        }
        if (!*link) {
            return false;
        }
        offset = (*link)->offset + (*link)->bytes;
    }
}

static VkResult place_in_new_slab(vulkan_device *device, gantry_memory_kind kind,
                                  const void *sharing, vulkan_piece *piece)
{
    vulkan_slab *slab = malloc(sizeof *slab);
    if (!slab) {
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    }
    uint64_t bytes = piece->bytes > SLAB_BYTES / 2 ? piece->bytes + GANTRY_ALIGNMENT : SLAB_BYTES;
    *slab = (vulkan_slab){
        .next = device->open.slabs, .kind = kind, .bytes = sharing ? piece->bytes : bytes};
    device->open.slabs = slab;
    VkResult result = fill_slab(device, slab, sharing);
    if (result || !place(slab, piece)) {
        free_slab(device, slab);
        return result ? result : VK_ERROR_OUT_OF_DEVICE_MEMORY;
    }
    return VK_SUCCESS;
}

/* A shared piece fills its slab, so no other is ever put beside it. */
static VkResult take(vulkan_device *device, gantry_memory_kind kind, const void *sharing,
                     uint64_t bytes, vulkan_piece **taken)
{
    if (bytes > device->largest_allocation) {
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    }
    vulkan_piece *piece = malloc(sizeof *piece);
    if (!piece) {
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    }
    piece->bytes = (uint64_t)round_up(greatest((int64_t)bytes, 1), GANTRY_ALIGNMENT);
    vulkan_slab *slab = device->open.slabs;
    while (slab && !(slab->kind == kind && place(slab, piece))) {
        slab = slab->next;
    }
    VkResult result = slab ? VK_SUCCESS : place_in_new_slab(device, kind, sharing, piece);
    if (result) {
        free(piece);
    } else {
        *taken = piece;
    }
    return result;
}

VkResult vulkan_take(vulkan_device *device, gantry_memory_kind kind, uint64_t bytes,
                     vulkan_piece **taken)
{
    return take(device, kind, NULL, bytes, taken);
}

void vulkan_give_back(vulkan_device *device, vulkan_piece *piece)
{
    vulkan_slab *slab = piece->slab;
    vulkan_piece **link = &slab->pieces;
    while (*link != piece) {
        link = &(*link)->next;
    }
    *link = piece->next;
    free(piece);
    if (!slab->pieces) {
        free_slab(device, slab);
    }
}

vulkan_piece *vulkan_find_pinned(const vulkan_device *device, const void *host, uint64_t bytes)
{
    for (const vulkan_slab *slab = device->open.slabs; slab; slab = slab->next) {
        for (vulkan_piece *piece = slab->pieces; slab->mapped && piece; piece = piece->next) {
            uint64_t within = (uintptr_t)host - (uintptr_t)vulkan_mapped(piece);
            if (within < piece->bytes && bytes <= piece->bytes - within) {
                return piece;
            }
        }
    }
    return NULL;
}

gantry_status vulkan_allocate(void *device, gantry_memory_kind kind, uint64_t bytes, void **buffer)
{
    vulkan_device *self = device;
    vulkan_piece *piece = NULL;
    VkResult result = vulkan_take(self, kind, bytes, &piece);
    if (!result) {
        *buffer = kind == GANTRY_MEMORY_PINNED ? vulkan_mapped(piece) : piece;
    }
    return vulkan_check(self->host, result, "allocate memory");
}

void vulkan_free(void *device, gantry_memory_kind kind, void *buffer)
{
    vulkan_give_back(device,
                     kind == GANTRY_MEMORY_PINNED ? vulkan_find_pinned(device, buffer, 1) : buffer);
}

gantry_status vulkan_export(void *device, gantry_shared_memory *shared, void **buffer)
{
    vulkan_device *self = device;
    PFN_vkGetMemoryFdKHR get_fd =
        (PFN_vkGetMemoryFdKHR)self->api->vkGetDeviceProcAddr(self->open.handle, "vkGetMemoryFdKHR");
    VkExportMemoryAllocateInfo sharing = {VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO,
                                          .handleTypes = VULKAN_FD_HANDLE};
    uint64_t bytes = (uint64_t)round_up((int64_t)shared->bytes, SHARED_STEP);
    vulkan_piece *piece = NULL;
    VkResult result = get_fd ? take(self, GANTRY_MEMORY_EXPORTED, &sharing, bytes, &piece)
                             : VK_ERROR_EXTENSION_NOT_PRESENT;
    if (!result) {
        VkMemoryGetFdInfoKHR info = {VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR, NULL,
                                     piece->slab->memory, VULKAN_FD_HANDLE};
        result = get_fd(self->open.handle, &info, &shared->fd);
    }
    if (!result) {
        shared->bytes = bytes;
        *buffer = piece;
    } else if (piece) {
        vulkan_give_back(self, piece);
    }
    return vulkan_check(self->host, result, "export memory");
}

gantry_status vulkan_import(void *device, const gantry_shared_memory *shared, void **buffer)
{
    vulkan_device *self = device;
    VkImportMemoryFdInfoKHR sharing = {VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR, NULL,
                                       VULKAN_FD_HANDLE, shared->fd};
    vulkan_piece *piece = NULL;
    VkResult result = take(self, GANTRY_MEMORY_IMPORTED, &sharing, shared->bytes, &piece);
    if (!result) {
        *buffer = piece;
    }
    return vulkan_check(self->host, result, "import memory");
}
