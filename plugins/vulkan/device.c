/* Opens and closes a device. */
#include "device.h"

enum { STAGING_BYTES = 4 << 20 };

static const char *result_text(VkResult result)
{
    switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
        return "out of host memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
    case VK_ERROR_MEMORY_MAP_FAILED:
        return "out of device memory";
    default:
        return NULL;
    }
}

gantry_status vulkan_check(const gantry_host *host, VkResult result, const char *action)
{
    if (result == VK_SUCCESS) {
        return GANTRY_OK;
    }
    const char *shortage = result_text(result);
    return host->fail(shortage ? GANTRY_ERROR_MEMORY : GANTRY_ERROR_DEVICE,
                      "Vulkan could not %s: %s (error %d)", action,
                      shortage                         ? shortage
                      : result == VK_ERROR_DEVICE_LOST ? "the device was lost"
                                                       : "the driver failed",
                      result);
}

static VkResult open_queue(vulkan_device *self, gantry_queue which)
{
    const vulkan_api *api = self->api;
    VkDevice handle = self->open.handle;
    vulkan_queue *queue = &self->open.queues[which];
    api->vkGetDeviceQueue(handle, self->families[which], 0, &queue->handle);
    VkSemaphoreTypeCreateInfo type = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                      .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    VkSemaphoreCreateInfo semaphore = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &type};
    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                    .queueFamilyIndex = self->families[which]};
    VkResult result = api->vkCreateSemaphore(handle, &semaphore, NULL, &queue->timeline);
    result = result ? result : api->vkCreateCommandPool(handle, &pool, NULL, &queue->pool);
    VkCommandBufferAllocateInfo slots = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                         .commandPool = queue->pool,
                                         .commandBufferCount = VULKAN_SLOTS};
    return result ? result : api->vkAllocateCommandBuffers(handle, &slots, queue->slots);
}

static VkResult open_resources(vulkan_device *self)
{
    vulkan_context *open = &self->open;
    VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                 (uint32_t)((size_t)self->pushed_arguments * sizeof(uint64_t))};
    VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                         .pushConstantRangeCount = 1,
                                         .pPushConstantRanges = &range};
    VkResult result = self->api->vkCreatePipelineLayout(open->handle, &layout, NULL, &open->layout);
    result = result ? result : open_queue(self, GANTRY_QUEUE_COMPUTE);
    result = result ? result : open_queue(self, GANTRY_QUEUE_COPY);
    result = result ? result
                    : vulkan_take(self, GANTRY_MEMORY_DEVICE,
                                  GPU_MOST_ARGUMENTS * sizeof(VkDeviceAddress), &open->arguments);
    result =
        result ? result : vulkan_take(self, GANTRY_MEMORY_PINNED, STAGING_BYTES, &open->staging);
    result =
        result ? result : vulkan_take(self, GANTRY_MEMORY_PINNED, sizeof(uint32_t), &open->status);
    if (!result) {
        *(uint32_t *)vulkan_mapped(open->status) = 0;
    }
    return result;
}

static void read_budget(const vulkan_device *self, uint64_t *available)
{
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                             .pNext = &budget};
    self->api->vkGetPhysicalDeviceMemoryProperties2(self->physical, &all);
    uint64_t allowed = budget.heapBudget[self->heap];
    uint64_t used = budget.heapUsage[self->heap];
    *available = allowed > used ? allowed - used : 0;
}

gantry_status vulkan_open(void *device, uint64_t *available)
{
    vulkan_device *self = device;
    self->host->trace(self->host, "create the Vulkan device of %s", self->properties.deviceName);
    VkResult result = vulkan_create_device(self);
    if (result) {
        self->open.handle = VK_NULL_HANDLE;
    } else if ((result = open_resources(self)) != VK_SUCCESS) {
        vulkan_close(self);
    } else if (self->uses[VULKAN_BUDGET]) {
        read_budget(self, available);
    }
    return vulkan_check(self->host, result, "open a device");
}

void vulkan_close(void *device)
{
    vulkan_device *self = device;
    const vulkan_api *api = self->api;
    vulkan_context *open = &self->open;
    api->vkDeviceWaitIdle(open->handle);
    for (size_t i = 0; i < COUNT(open->queues); i++) {
        api->vkDestroyCommandPool(open->handle, open->queues[i].pool, NULL);
        api->vkDestroySemaphore(open->handle, open->queues[i].timeline, NULL);
    }
    while (open->slabs) {
        vulkan_give_back(self, open->slabs->pieces);
    }
    api->vkDestroyPipelineLayout(open->handle, open->layout, NULL);
    api->vkDestroyDevice(open->handle, NULL);
    *open = (vulkan_context){0};
}
