/* Submits work, copies, and waits. */
#include "device.h"

#include <string.h>

#define ALL_WORK VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
#define ALL_ACCESS (VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT)

void vulkan_barrier(const vulkan_device *device, VkCommandBuffer commands,
                    VkPipelineStageFlags before, VkPipelineStageFlags after)
{
    bool among_kernels = (before | after) == VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_MEMORY_WRITE_BIT,
                               ALL_ACCESS};
    if (among_kernels) {
        barrier.srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT;
        barrier.dstAccessMask = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;
    }
    device->api->vkCmdPipelineBarrier(commands, before, after, 0, 1, &barrier, 0, NULL, 0, NULL);
}

VkResult vulkan_begin(const vulkan_device *device, VkCommandBuffer commands)
{
    VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    VkResult result = device->api->vkBeginCommandBuffer(commands, &info);
    if (!result) {
        vulkan_barrier(device, commands, ALL_WORK, ALL_WORK);
    }
    return result;
}

VkResult vulkan_end(const vulkan_device *device, VkCommandBuffer commands)
{
    vulkan_barrier(device, commands, ALL_WORK, VK_PIPELINE_STAGE_HOST_BIT);
    return device->api->vkEndCommandBuffer(commands);
}

VkResult vulkan_submit(vulkan_device *device, gantry_queue which, VkCommandBuffer commands,
                       gantry_event after, gantry_event *done)
{
    vulkan_queue *queue = &device->open.queues[which];
    uint64_t ticket = queue->last_ticket + 1;
    uint32_t waits = after.ticket != 0 && after.queue != which;
    VkPipelineStageFlags stages = ALL_WORK;
    VkTimelineSemaphoreSubmitInfo values = {
        VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, NULL, waits, &after.ticket, 1, &ticket};
    VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO,
                         &values,
                         .waitSemaphoreCount = waits,
                         .pWaitSemaphores = &device->open.queues[after.queue].timeline,
                         .pWaitDstStageMask = &stages,
                         .commandBufferCount = 1,
                         .pCommandBuffers = &commands,
                         .signalSemaphoreCount = 1,
                         .pSignalSemaphores = &queue->timeline};
    VkResult result = device->api->vkQueueSubmit(queue->handle, 1, &info, VK_NULL_HANDLE);
    if (!result) {
        queue->last_ticket = ticket;
        *done = (gantry_event){which, ticket};
    }
    return result;
}

/* VK_TIMEOUT if the event is still to come. */
static VkResult poll_event(vulkan_device *device, gantry_event event)
{
    vulkan_queue *queue = &device->open.queues[event.queue];
    VkResult result = VK_SUCCESS;
    if (queue->reached < event.ticket) {
        result = device->api->vkGetSemaphoreCounterValue(device->open.handle, queue->timeline,
                                                         &queue->reached);
    }
    return result || queue->reached >= event.ticket ? result : VK_TIMEOUT;
}

VkResult vulkan_block(vulkan_device *device, gantry_event event)
{
    VkSemaphoreWaitInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, .semaphoreCount = 1,
                                .pSemaphores = &device->open.queues[event.queue].timeline,
                                .pValues = &event.ticket};
    VkResult result = poll_event(device, event);
    return result == VK_TIMEOUT
               ? device->api->vkWaitSemaphores(device->open.handle, &info, UINT64_MAX)
               : result;
}

/* Shared memory belongs to the outside world, except during a copy. */
static void change_owner(const vulkan_device *device, VkCommandBuffer commands, gantry_queue queue,
                         const vulkan_slab *slab, bool acquires)
{
    uint32_t own =
        vulkan_family_count(device) > 1 ? VK_QUEUE_FAMILY_IGNORED : device->families[queue];
    VkBufferMemoryBarrier barrier = {
        VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
        .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
        .dstAccessMask = ALL_ACCESS,
        .srcQueueFamilyIndex = acquires ? VK_QUEUE_FAMILY_EXTERNAL : own,
        .dstQueueFamilyIndex = acquires ? own : VK_QUEUE_FAMILY_EXTERNAL,
        .buffer = slab->buffer,
        .size = VK_WHOLE_SIZE};
    if (vulkan_is_shared(slab)) {
        device->api->vkCmdPipelineBarrier(commands, ALL_WORK, ALL_WORK, 0, 0, NULL, 1, &barrier, 0,
                                          NULL);
    }
}

/* The copy's other end, on the host or on the device, starts `offset` bytes into `other`. */
static VkResult submit_copy(vulkan_device *device, const gantry_copy *copy,
                            const vulkan_piece *other, uint64_t offset, gantry_event *done)
{
    const vulkan_queue *queue = &device->open.queues[copy->queue];
    uint64_t ticket = queue->last_ticket + 1;
    VkCommandBuffer commands = queue->slots[ticket % VULKAN_SLOTS];
    gantry_event vacated = {copy->queue, ticket > VULKAN_SLOTS ? ticket - VULKAN_SLOTS : 0};
    VkResult result = vulkan_block(device, vacated);
    result = result ? result : vulkan_begin(device, commands);
    if (result) {
        return result;
    }
    const vulkan_piece *piece = copy->buffer;
    const vulkan_slab *slabs[] = {other->slab, piece->slab};
    uint64_t offsets[] = {other->offset + offset, piece->offset + copy->offset};
    int from = copy->direction == GANTRY_TO_HOST;
    VkBufferCopy region = {offsets[from], offsets[!from], copy->bytes};
    for (size_t i = 0; i < COUNT(slabs); i++) {
        change_owner(device, commands, copy->queue, slabs[i], true);
    }
    device->api->vkCmdCopyBuffer(commands, slabs[from]->buffer, slabs[!from]->buffer, 1, &region);
    for (size_t i = 0; i < COUNT(slabs); i++) {
        change_owner(device, commands, copy->queue, slabs[i], false);
    }
    result = vulkan_end(device, commands);
    return result ? result : vulkan_submit(device, copy->queue, commands, copy->after, done);
}

/* Memory that is not pinned goes through the staging buffer, and the call waits for it. */
static VkResult copy_in_stages(vulkan_device *device, const gantry_copy *copy, gantry_event *done)
{
    const vulkan_piece *staging = device->open.staging;
    gantry_copy part = *copy;
    part.host = vulkan_mapped(staging);
    VkResult result = VK_SUCCESS;
    for (uint64_t first = 0; first < copy->bytes && !result; first += part.bytes) {
        part.offset = copy->offset + first;
        part.bytes = (uint64_t)least((int64_t)(copy->bytes - first), (int64_t)staging->bytes);
        if (copy->direction == GANTRY_TO_DEVICE) {
            memcpy(part.host, (char *)copy->host + first, part.bytes);
        }
        result = submit_copy(device, &part, staging, 0, done);
        result = result ? result : vulkan_block(device, *done);
        if (!result && copy->direction == GANTRY_TO_HOST) {
            memcpy((char *)copy->host + first, part.host, part.bytes);
        }
    }
    return result;
}

gantry_status vulkan_copy(void *device, const gantry_copy *copy, gantry_event *done)
{
    vulkan_device *self = device;
    if (copy->bytes == 0) {
        return GANTRY_OK;
    }
    bool within = copy->direction == GANTRY_WITHIN_DEVICE;
    const vulkan_piece *other =
        within ? copy->source : vulkan_find_pinned(self, copy->host, copy->bytes);
    VkResult result = VK_SUCCESS;
    if (other) {
        uint64_t offset =
            within ? copy->source_offset : (uintptr_t)copy->host - (uintptr_t)vulkan_mapped(other);
        result = submit_copy(self, copy, other, offset, done);
    } else {
        result = copy_in_stages(self, copy, done);
    }
    return vulkan_check(self->host, result, "copy");
}

typedef struct awaited {
    vulkan_device *device;
    gantry_event event;
} awaited;

static gantry_status poll_awaited(void *context)
{
    const awaited *self = context;
    VkResult result = poll_event(self->device, self->event);
    return result == VK_TIMEOUT ? GANTRY_ERROR_TIMEOUT
                                : vulkan_check(self->device->host, result, "finish its work");
}

gantry_status vulkan_wait(void *device, gantry_event event, uint64_t timeout_ns)
{
    vulkan_device *self = device;
    gantry_status status = gpu_wait(self->host, timeout_ns, poll_awaited, &(awaited){self, event});
    return status || event.queue != GANTRY_QUEUE_COMPUTE
               ? status
               : gpu_take_status(self->host, vulkan_mapped(self->open.status));
}
