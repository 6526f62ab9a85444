/* Reads what a device offers, and switches on what the kernels use of it. */
#include "config.h"

#include "device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(VK_KHR_cooperative_matrix) && defined(SHADERC_HAS_MATRICES)
#define HAS_MATRICES 1
#else
#define HAS_MATRICES 0
#endif

enum {
    API_RANK = 20,
    MOST_FAMILIES = 16,
    COPY_ENGINE = VK_QUEUE_TRANSFER_BIT | VK_QUEUE_SPARSE_BINDING_BIT | VK_QUEUE_PROTECTED_BIT,
    WIDEST_SHUFFLE = 32,
    MATRIX_SPEEDUP = 10,
    ALLOCATION_MARGIN = 1 << 20, /* for the padding that we and the driver add */
    /* Only two vendors tell how many compute units a device has. A software device gets more
     * blocks too, which keeps the loops of each short. */
    GUESSED_UNITS = 32
};

static const char *const extension_names[VULKAN_EXTENSION_COUNT] = {
    [VULKAN_BUDGET] = "VK_EXT_memory_budget",
    [VULKAN_PCI_ADDRESS] = "VK_EXT_pci_bus_info",
    [VULKAN_NVIDIA_UNITS] = "VK_NV_shader_sm_builtins",
    [VULKAN_AMD_UNITS] = "VK_AMD_shader_core_properties2",
    [VULKAN_MEMORY_FD] = "VK_KHR_external_memory_fd",
    [VULKAN_SUBGROUP_SIZE] = "VK_EXT_subgroup_size_control",
    [VULKAN_DOT_PRODUCT] = "VK_KHR_shader_integer_dot_product",
    [VULKAN_MATRICES] = "VK_KHR_cooperative_matrix"};

typedef struct features {
    VkPhysicalDeviceFeatures2 base;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
    VkPhysicalDeviceSubgroupSizeControlFeaturesEXT sizes;
    VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dot;
#if HAS_MATRICES
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices;
#endif
} features;

typedef struct properties {
    VkPhysicalDeviceProperties2 base;
    VkPhysicalDeviceVulkan11Properties v11;
    VkPhysicalDeviceVulkan12Properties v12;
    VkPhysicalDevicePCIBusInfoPropertiesEXT pci;
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia;
    VkPhysicalDeviceShaderCoreProperties2AMD amd;
    VkPhysicalDeviceSubgroupSizeControlPropertiesEXT sizes;
} properties;

/* Puts a structure second in a chain. */
static void add_link(void *head, bool wanted, void *link, VkStructureType type)
{
    if (wanted) {
        VkBaseOutStructure added = {type, NULL};
        char *next = (char *)head + offsetof(VkBaseOutStructure, pNext);
        memcpy(&added.pNext, next, sizeof link);
        memcpy(link, &added, sizeof added);
        memcpy(next, &link, sizeof link);
    }
}

#define LINK(all, wanted, field, type)                                                             \
    add_link(&(all)->base, wanted, &(all)->field, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type)

static void link_features(const bool *uses, features *all)
{
    all->base.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
    LINK(all, true, v11, VULKAN_1_1_FEATURES);
    LINK(all, true, v12, VULKAN_1_2_FEATURES);
    LINK(all, uses[VULKAN_SUBGROUP_SIZE], sizes, SUBGROUP_SIZE_CONTROL_FEATURES_EXT);
    LINK(all, uses[VULKAN_DOT_PRODUCT], dot, SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR);
#if HAS_MATRICES
    LINK(all, uses[VULKAN_MATRICES], matrices, COOPERATIVE_MATRIX_FEATURES_KHR);
#endif
}

static void link_properties(const bool *uses, properties *all)
{
    all->base.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2;
    LINK(all, true, v11, VULKAN_1_1_PROPERTIES);
    LINK(all, true, v12, VULKAN_1_2_PROPERTIES);
    LINK(all, uses[VULKAN_PCI_ADDRESS], pci, PCI_BUS_INFO_PROPERTIES_EXT);
    LINK(all, uses[VULKAN_NVIDIA_UNITS], nvidia, SHADER_SM_BUILTINS_PROPERTIES_NV);
    LINK(all, uses[VULKAN_AMD_UNITS], amd, SHADER_CORE_PROPERTIES_2_AMD);
    LINK(all, uses[VULKAN_SUBGROUP_SIZE], sizes, SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT);
}

static VkResult find_extensions(vulkan_device *device)
{
    const vulkan_api *api = device->api;
    uint32_t count = 0;
    VkResult result =
        api->vkEnumerateDeviceExtensionProperties(device->physical, NULL, &count, NULL);
    VkExtensionProperties *offered = calloc((size_t)count + 1, sizeof *offered);
    if (!offered) {
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    }
    if (!result) {
        result = api->vkEnumerateDeviceExtensionProperties(device->physical, NULL, &count, offered);
    }
    for (uint32_t i = 0; i < count; i++) {
        for (int known = 0; known < VULKAN_EXTENSION_COUNT; known++) {
            device->uses[known] |= strcmp(offered[i].extensionName, extension_names[known]) == 0;
        }
    }
    free(offered);
    return result;
}

/* Families that do less are engines of their own, with less to switch between launches. */
static uint32_t find_family(const vulkan_device *device, VkQueueFlags wanted, VkQueueFlags unwanted,
                            uint32_t otherwise)
{
    VkQueueFamilyProperties families[MOST_FAMILIES];
    uint32_t count = MOST_FAMILIES;
    device->api->vkGetPhysicalDeviceQueueFamilyProperties(device->physical, &count, families);
    for (uint32_t i = 0; i < count; i++) {
        if ((families[i].queueFlags & (wanted | unwanted)) == wanted) {
            return i;
        }
    }
    return otherwise;
}

static bool find_families(vulkan_device *device)
{
    uint32_t any = find_family(device, VK_QUEUE_COMPUTE_BIT, 0, MOST_FAMILIES);
    uint32_t compute = find_family(device, VK_QUEUE_COMPUTE_BIT, VK_QUEUE_GRAPHICS_BIT, any);
    device->families[GANTRY_QUEUE_COMPUTE] = compute;
    device->families[GANTRY_QUEUE_COPY] =
        find_family(device, VK_QUEUE_TRANSFER_BIT, ~(VkQueueFlags)COPY_ENGINE, compute);
    return compute < MOST_FAMILIES;
}

static void find_heap(vulkan_device *device)
{
    VkPhysicalDeviceMemoryProperties2 all = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
    device->api->vkGetPhysicalDeviceMemoryProperties2(device->physical, &all);
    device->memory = all.memoryProperties;
    uint64_t largest = 0;
    for (uint32_t i = 0; i < device->memory.memoryHeapCount; i++) {
        const VkMemoryHeap *heap = &device->memory.memoryHeaps[i];
        if ((heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) && heap->size > largest) {
            largest = heap->size;
            device->heap = i;
        }
    }
}

static const char *find_lack(vulkan_device *device, const features *has)
{
    const VkPhysicalDeviceFeatures *base = &has->base.features;
    if (!has->v12.bufferDeviceAddress || !has->v12.timelineSemaphore) {
        return "buffer device addresses or timeline semaphores";
    }
    if (!base->shaderInt64 || !base->shaderInt16 || !has->v12.shaderInt8 ||
        !has->v11.storageBuffer16BitAccess || !has->v12.storageBuffer8BitAccess) {
        return "integers of 8, 16 or 64 bits";
    }
    return find_families(device) ? NULL : "a compute queue";
}

/* Shuffles need whole subgroups of a known size, which divides every block. */
static int find_shuffle_width(const features *has, const properties *is)
{
    int64_t width = least(is->sizes.maxSubgroupSize, WIDEST_SHUFFLE);
    bool pins = has->sizes.subgroupSizeControl && has->sizes.computeFullSubgroups &&
                (is->sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
                is->sizes.minSubgroupSize <= width;
    bool shuffles = is->v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
    return pins && shuffles && is->sizes.maxComputeWorkgroupSubgroups * width >= 128 ? (int)width
                                                                                     : 1;
}

/* The side of the square matrices of f16 that a subgroup multiplies into f32, or 0. */
static int find_matrix_side(const vulkan_device *device, const features *has)
{
#if HAS_MATRICES
    PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list_shapes =
        (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)device->api->vkGetInstanceProcAddr(
            device->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    VkCooperativeMatrixPropertiesKHR shapes[128] = {0};
    uint32_t count = COUNT(shapes);
    for (uint32_t i = 0; i < count; i++) {
        shapes[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR;
    }
    if (!has->matrices.cooperativeMatrix || !has->v12.shaderFloat16 ||
        !has->v12.vulkanMemoryModel || !list_shapes ||
        list_shapes(device->physical, &count, shapes) < 0) {
        return 0;
    }
    int64_t side = 0;
    for (const VkCooperativeMatrixPropertiesKHR *shape = shapes; shape < shapes + count; shape++) {
        bool square = shape->MSize == shape->NSize && shape->MSize == shape->KSize &&
                      (shape->MSize == 8 || shape->MSize == 16) &&
                      shape->MSize <= (uint32_t)device->target.shuffle_width;
        if (square && shape->scope == VK_SCOPE_SUBGROUP_KHR &&
            shape->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && shape->BType == shape->AType &&
            shape->CType == VK_COMPONENT_TYPE_FLOAT32_KHR && shape->ResultType == shape->CType) {
            side = greatest(side, shape->MSize);
        }
    }
    return (int)side;
#else
    (void)device, (void)has;
    return 0;
#endif
}

static void describe_target(vulkan_device *device, const features *has, const properties *is)
{
    const VkPhysicalDeviceLimits *limits = &device->properties.limits;
    int64_t units = greatest(is->nvidia.shaderSMCount, is->amd.activeComputeUnitCount);
    int64_t threads =
        least(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]);
    int width = find_shuffle_width(has, is);
    if (width > 1) {
        threads = least(threads, (int64_t)width * is->sizes.maxComputeWorkgroupSubgroups);
    }
    device->target = (gpu_target){.units = units > 0 ? (int)units : GUESSED_UNITS,
                                  .most_threads = power_of_two((threads / 2) + 1, 1024),
                                  .shuffle_width = width,
                                  .shared_bytes = limits->maxComputeSharedMemorySize,
                                  .has_f64 = has->base.features.shaderFloat64};
    device->target.generation = find_matrix_side(device, has);
    device->uses[VULKAN_SUBGROUP_SIZE] = width > 1;
    device->uses[VULKAN_DOT_PRODUCT] = has->dot.shaderIntegerDotProduct;
    device->uses[VULKAN_MATRICES] = device->target.generation > 0;
    if (device->uses[VULKAN_MATRICES]) {
        device->target.lower_product = vulkan_lower_product;
        device->target.lower_attention = vulkan_lower_attention;
    }
    device->pushed_arguments =
        (int)least(limits->maxPushConstantsSize / (int)sizeof(VkDeviceAddress), GPU_MOST_ARGUMENTS);
}

/* The functions of real numbers are one source, read once for each width. */
static bool write_prelude(vulkan_device *device, const properties *is)
{
    bool has_f64 = device->target.has_f64;
    char *text = NULL;
    if (asprintf(
            &text,
            "#define PUSHED_ARGUMENTS %d\n#define HAS_DOT_PRODUCT %d\n#define SIDE_OF_MATRIX %d\n"
            "#define KEEPS_NAN_32 %d\n#define KEEPS_NAN_64 %d\n"
            "%s#define REAL_BITS 32\n%s%s%s#define REAL_BITS 0\n%s",
            device->pushed_arguments, device->uses[VULKAN_DOT_PRODUCT], device->target.generation,
            is->v12.shaderSignedZeroInfNanPreserveFloat32 != 0,
            has_f64 && is->v12.shaderSignedZeroInfNanPreserveFloat64, source_prelude,
            source_functions, has_f64 ? "#define REAL_BITS 64\n" : "",
            has_f64 ? source_functions : "", source_functions) < 0) {
        return false;
    }
    device->prelude = text;
    device->target.prelude = text;
    return true;
}

static void write_identity(vulkan_device *device)
{
    const VkPhysicalDeviceProperties *is = &device->properties;
    uint64_t cache[2];
    memcpy(cache, is->pipelineCacheUUID, sizeof cache);
    snprintf(device->identity, sizeof device->identity,
             "shaderc " SHADERC_VERSION "\n%s\n%x %x %x %llx %llx", is->deviceName, is->vendorID,
             is->deviceID, is->driverVersion, (unsigned long long)cache[0],
             (unsigned long long)cache[1]);
}

static void describe_capabilities(vulkan_device *device, const properties *is,
                                  gantry_capabilities *capabilities)
{
    static const char *const layouts[] = {GANTRY_LAYOUT_NAME, NULL};
    VkPhysicalDeviceType type = device->properties.deviceType;
    int length = snprintf(device->description, sizeof device->description, "%s",
                          device->properties.deviceName);
    if (device->group_size > 1) {
        snprintf(device->description + length, sizeof device->description - (size_t)length,
                 ", in a device group of %u", device->group_size);
    }
    capabilities->description = device->description;
    capabilities->kind = type == VK_PHYSICAL_DEVICE_TYPE_CPU ? GANTRY_DEVICE_SOFTWARE
                         : type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU
                             ? GANTRY_DEVICE_INTEGRATED_GPU
                             : GANTRY_DEVICE_GPU;
    capabilities->api_rank = API_RANK;
    memcpy(capabilities->uuid, is->v11.deviceUUID, sizeof capabilities->uuid);
    if (device->uses[VULKAN_PCI_ADDRESS]) {
        snprintf(device->pci_address, sizeof device->pci_address, "%04x:%02x:%02x.%x",
                 is->pci.pciDomain & 0xffff, is->pci.pciBus & 0xff, is->pci.pciDevice & 0xff,
                 is->pci.pciFunction & 0xf);
        capabilities->pci_address = device->pci_address;
    }
    uint64_t bytes = device->memory.memoryHeaps[device->heap].size;
    uint64_t largest = is->v11.maxMemoryAllocationSize;
    capabilities->memory_bytes = bytes;
    device->largest_allocation = (largest < bytes ? largest : bytes) - ALLOCATION_MARGIN;
    capabilities->largest_allocation = device->largest_allocation;
    capabilities->compute_units = is->nvidia.shaderSMCount + is->amd.activeComputeUnitCount;
    capabilities->layouts = layouts;
    snprintf(device->driver, sizeof device->driver, "%.100s %.100s", is->v12.driverName,
             is->v12.driverInfo);
    capabilities->driver = device->driver;
    gpu_estimate_rates(&device->target, device->uses[VULKAN_MATRICES] ? MATRIX_SPEEDUP : 1,
                       capabilities);
}

static void describe_transports(const vulkan_device *device, gantry_capabilities *capabilities)
{
    VkPhysicalDeviceExternalBufferInfo info = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_BUFFER_INFO, .usage = VULKAN_BUFFER_USAGE,
        .handleType = VULKAN_FD_HANDLE};
    VkExternalBufferProperties offer = {.sType = VK_STRUCTURE_TYPE_EXTERNAL_BUFFER_PROPERTIES};
    if (device->uses[VULKAN_MEMORY_FD]) {
        device->api->vkGetPhysicalDeviceExternalBufferProperties(device->physical, &info, &offer);
    }
    VkFlags can = offer.externalMemoryProperties.externalMemoryFeatures;
    uint32_t bit = 1U << GANTRY_TRANSPORT_OPAQUE_FD;
    capabilities->exports = can & VK_EXTERNAL_MEMORY_FEATURE_EXPORTABLE_BIT ? bit : 0;
    capabilities->imports = can & VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT ? bit : 0;
}

static gantry_status leave_out(const vulkan_device *device, const char *lack)
{
    const char *name = device->properties.deviceName;
    device->host->log(device->host, GANTRY_LOG_INFO, "leaving out %s, which lacks %s", name, lack);
    return device->host->fail(GANTRY_ERROR_UNSUPPORTED, "%s lacks %s", name, lack);
}

gantry_status vulkan_describe(vulkan_device *device, bool plain, gantry_capabilities *capabilities)
{
    device->api->vkGetPhysicalDeviceProperties(device->physical, &device->properties);
    if (device->properties.apiVersion < VK_API_VERSION_1_2) {
        return leave_out(device, "Vulkan 1.2");
    }
    VkResult result = find_extensions(device);
    if (result < 0) {
        return vulkan_check(device->host, result, "query a device");
    }
    for (int i = VULKAN_SUBGROUP_SIZE; plain && i < VULKAN_EXTENSION_COUNT; i++) {
        device->uses[i] = false;
    }
    features has = {0};
    properties is = {0};
    link_features(device->uses, &has);
    link_properties(device->uses, &is);
    device->api->vkGetPhysicalDeviceFeatures2(device->physical, &has.base);
    device->api->vkGetPhysicalDeviceProperties2(device->physical, &is.base);
    const char *lack = find_lack(device, &has);
    if (lack) {
        return leave_out(device, lack);
    }
    find_heap(device);
    describe_target(device, &has, &is);
    describe_capabilities(device, &is, capabilities);
    describe_transports(device, capabilities);
    write_identity(device);
    return write_prelude(device, &is)
               ? GANTRY_OK
               : vulkan_check(device->host, VK_ERROR_OUT_OF_HOST_MEMORY, "describe a device");
}

VkResult vulkan_create_device(vulkan_device *device)
{
    bool matrices = device->uses[VULKAN_MATRICES];
    features wanted = {.base.features = {.shaderInt64 = true,
                                         .shaderInt16 = true,
                                         .shaderFloat64 = device->target.has_f64},
                       .v11.storageBuffer16BitAccess = true,
                       .v12 = {.bufferDeviceAddress = true,
                               .timelineSemaphore = true,
                               .shaderInt8 = true,
                               .storageBuffer8BitAccess = true,
                               .shaderFloat16 = matrices,
                               .vulkanMemoryModel = matrices},
                       .sizes = {.subgroupSizeControl = true, .computeFullSubgroups = true},
                       .dot.shaderIntegerDotProduct = true};
#if HAS_MATRICES
    wanted.matrices.cooperativeMatrix = true;
#endif
    link_features(device->uses, &wanted);
    const char *names[VULKAN_EXTENSION_COUNT];
    uint32_t count = 0;
    for (int i = VULKAN_MEMORY_FD; i < VULKAN_EXTENSION_COUNT; i++) {
        names[count] = extension_names[i];
        count += device->uses[i];
    }
    const float priority = 1;
    VkDeviceQueueCreateInfo queues[COUNT(device->families)];
    for (size_t i = 0; i < COUNT(queues); i++) {
        queues[i] = (VkDeviceQueueCreateInfo){VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                              .queueFamilyIndex = device->families[i],
                                              .queueCount = 1, .pQueuePriorities = &priority};
    }
    VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               &wanted.base,
                               .queueCreateInfoCount = vulkan_family_count(device),
                               .pQueueCreateInfos = queues,
                               .enabledExtensionCount = count,
                               .ppEnabledExtensionNames = names};
    return device->api->vkCreateDevice(device->physical, &info, NULL, &device->open.handle);
}
