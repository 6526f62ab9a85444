/* The Vulkan plugin, for version 1.2 and up. The loader is opened at run time. */
#ifndef GANTRY_VULKAN_DEVICE_H
#define GANTRY_VULKAN_DEVICE_H

#include "compiler.h"
#include "plugins/common/driver.h"

#include <vulkan/vulkan_core.h>

/* clang-format off */
#define VULKAN_FUNCTIONS(X) \
    X(vkGetInstanceProcAddr) X(vkCreateInstance) X(vkDestroyInstance) \
    X(vkEnumeratePhysicalDevices) X(vkEnumerateDeviceExtensionProperties) \
    X(vkGetPhysicalDeviceProperties) X(vkGetPhysicalDeviceProperties2) \
    X(vkGetPhysicalDeviceFeatures2) X(vkGetPhysicalDeviceMemoryProperties2) \
    X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkGetPhysicalDeviceExternalBufferProperties) \
    X(vkEnumeratePhysicalDeviceGroups) X(vkGetDeviceProcAddr) \
    X(vkCreateDevice) X(vkDestroyDevice) X(vkDeviceWaitIdle) X(vkGetDeviceQueue) X(vkQueueSubmit) \
    X(vkCreateSemaphore) X(vkDestroySemaphore) X(vkWaitSemaphores) X(vkGetSemaphoreCounterValue) \
    X(vkCreateBuffer) X(vkDestroyBuffer) X(vkGetBufferMemoryRequirements) X(vkBindBufferMemory) \
    X(vkGetBufferDeviceAddress) X(vkAllocateMemory) X(vkFreeMemory) X(vkMapMemory) \
    X(vkCreateCommandPool) X(vkDestroyCommandPool) X(vkAllocateCommandBuffers) \
    X(vkFreeCommandBuffers) X(vkBeginCommandBuffer) X(vkEndCommandBuffer) \
    X(vkCmdPipelineBarrier) X(vkCmdCopyBuffer) X(vkCmdFillBuffer) X(vkCmdUpdateBuffer) \
    X(vkCmdBindPipeline) X(vkCmdPushConstants) X(vkCmdDispatch) \
    X(vkCreateShaderModule) X(vkDestroyShaderModule) \
    X(vkCreatePipelineLayout) X(vkDestroyPipelineLayout) \
    X(vkCreatePipelineCache) X(vkDestroyPipelineCache) X(vkGetPipelineCacheData) \
    X(vkCreateComputePipelines) X(vkDestroyPipeline)
/* clang-format on */

typedef struct vulkan_api {
    VULKAN_FUNCTIONS(GPU_FUNCTION_FIELD)
} vulkan_api;

/* Optional extensions. The first four only describe a device, and the last three serve kernels. */
typedef enum vulkan_extension {
    VULKAN_BUDGET,
    VULKAN_PCI_ADDRESS,
    VULKAN_NVIDIA_UNITS,
    VULKAN_AMD_UNITS,
    VULKAN_MEMORY_FD,
    VULKAN_SUBGROUP_SIZE,
    VULKAN_DOT_PRODUCT,
    VULKAN_MATRICES,
    VULKAN_EXTENSION_COUNT
} vulkan_extension;

#define VULKAN_FD_HANDLE VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT
#define VULKAN_BUFFER_USAGE                                                                        \
    (VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |                         \
     VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT)

/* One allocation of the driver's, bound whole to one buffer. */
typedef struct vulkan_slab {
    struct vulkan_slab *next;
    gantry_memory_kind kind;
    VkDeviceMemory memory;
    VkBuffer buffer;
    VkDeviceAddress address;
    char *mapped; /* if it is pinned */
    uint64_t bytes;
    struct vulkan_piece *pieces; /* by offset */
} vulkan_slab;

/* The handle of a buffer of device memory. */
typedef struct vulkan_piece {
    struct vulkan_piece *next;
    vulkan_slab *slab;
    uint64_t offset;
    uint64_t bytes;
} vulkan_piece;

enum { VULKAN_SLOTS = 16 };

/* The semaphore counts tickets. Work that is recorded anew for ticket t uses slot t % SLOTS. */
typedef struct vulkan_queue {
    VkQueue handle;
    VkSemaphore timeline;
    VkCommandPool pool;
    VkCommandBuffer slots[VULKAN_SLOTS];
    uint64_t last_ticket;
    uint64_t reached; /* as far as the host has seen */
} vulkan_queue;

/* What a device has only while it is open. */
typedef struct vulkan_context {
    VkDevice handle;
    VkPipelineLayout layout;
    vulkan_queue queues[2];
    vulkan_slab *slabs;
    vulkan_piece *status;    /* pinned */
    vulkan_piece *staging;   /* pinned; for copies of memory that is not */
    vulkan_piece *arguments; /* of a kernel that has too many for push constants */
} vulkan_context;

typedef struct vulkan_device {
    const gantry_host *host;
    const vulkan_api *api;
    struct vulkan_device *next;
    VkInstance instance;
    VkPhysicalDevice physical;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    bool uses[VULKAN_EXTENSION_COUNT];
    uint32_t heap;        /* of device memory */
    uint32_t families[2]; /* of the two queues; perhaps the same */
    uint64_t largest_allocation;
    int pushed_arguments;
    char pci_address[16];
    uint32_t group_size; /* the devices that the driver can link it with, and itself */
    char description[320];
    char driver[256];
    char identity[512];
    char *prelude;
    gpu_target target; /* its generation is the side of a cooperative matrix, or 0 */
    vulkan_context open;
} vulkan_device;

static inline uint32_t vulkan_family_count(const vulkan_device *device)
{
    return device->families[GANTRY_QUEUE_COMPUTE] == device->families[GANTRY_QUEUE_COPY] ? 1 : 2;
}

/* pin.c */
void vulkan_pin_drivers(void);

/* features.c. GANTRY_ERROR_UNSUPPORTED says why the kernels cannot run on the device. */
gantry_status vulkan_describe(vulkan_device *device, bool plain, gantry_capabilities *capabilities);
VkResult vulkan_create_device(vulkan_device *device);

/* device.c. Turns a result into a status, with a message that `action` was not possible. */
gantry_status vulkan_check(const gantry_host *host, VkResult result, const char *action);
gantry_status vulkan_open(void *device, uint64_t *available);
void vulkan_close(void *device);

/* memory.c */
VkResult vulkan_take(vulkan_device *device, gantry_memory_kind kind, uint64_t bytes,
                     vulkan_piece **taken);
void vulkan_give_back(vulkan_device *device, vulkan_piece *piece);
vulkan_piece *vulkan_find_pinned(const vulkan_device *device, const void *host, uint64_t bytes);
gantry_status vulkan_allocate(void *device, gantry_memory_kind kind, uint64_t bytes, void **buffer);
void vulkan_free(void *device, gantry_memory_kind kind, void *buffer);
gantry_status vulkan_export(void *device, gantry_shared_memory *shared, void **buffer);
gantry_status vulkan_import(void *device, const gantry_shared_memory *shared, void **buffer);

static inline bool vulkan_is_shared(const vulkan_slab *slab)
{
    return slab->kind == GANTRY_MEMORY_EXPORTED || slab->kind == GANTRY_MEMORY_IMPORTED;
}

static inline void *vulkan_mapped(const vulkan_piece *piece)
{
    return piece->slab->mapped + piece->offset;
}

/* queue.c. Commands recorded between begin and end follow all earlier work of their queue, and the
 * host sees what they write. */
VkResult vulkan_begin(const vulkan_device *device, VkCommandBuffer commands);
VkResult vulkan_end(const vulkan_device *device, VkCommandBuffer commands);
void vulkan_barrier(const vulkan_device *device, VkCommandBuffer commands,
                    VkPipelineStageFlags before, VkPipelineStageFlags after);
VkResult vulkan_submit(vulkan_device *device, gantry_queue which, VkCommandBuffer commands,
                       gantry_event after, gantry_event *done);
VkResult vulkan_block(vulkan_device *device, gantry_event event);
gantry_status vulkan_copy(void *device, const gantry_copy *copy, gantry_event *done);
gantry_status vulkan_wait(void *device, gantry_event event, uint64_t timeout_ns);

/* pipeline.c. Fills `pipelines`, one for each kernel, as far as it gets. */
gantry_status vulkan_create_pipelines(const vulkan_device *device, gpu_list *list,
                                      VkPipeline *pipelines);

/* program.c */
gantry_status vulkan_compile(void *device, const gantry_split *split, void **program);
gantry_status vulkan_launch(void *device, void *program, const gantry_launch *launch,
                            gantry_event *done);
void vulkan_release(void *device, void *program);

/* product.c and flash.c, for devices with cooperative matrices. */
bool vulkan_lower_product(gpu_list *list, const gpu_product *product);
bool vulkan_lower_attention(gpu_list *list, const gantry_node *node);

extern const char source_prelude[], source_functions[], source_matrices[], source_product[],
    source_flash[];

#endif
