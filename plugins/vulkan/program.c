/* A compiled split is one command buffer, recorded once. Kernels get addresses, not descriptors. */
#include "device.h"

#include <stdlib.h>

#define KERNELS VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
#define TRANSFERS VK_PIPELINE_STAGE_TRANSFER_BIT

typedef struct vulkan_program {
    VkCommandBuffer commands;
    gantry_event last_launch;
    size_t pipeline_count;
    VkPipeline pipelines[];
} vulkan_program;

static VkDeviceAddress address_of(const vulkan_piece *piece, uint64_t offset)
{
    return piece ? piece->slab->address + piece->offset + offset : 0;
}

/* Arguments that do not fit the push constants go to a table, whose address is pushed instead. */
static void record_arguments(const vulkan_device *self, VkCommandBuffer commands,
                             const gpu_list *list, const gpu_step *step)
{
    VkDeviceAddress addresses[GPU_MOST_ARGUMENTS] = {0};
    for (int i = 0; i < step->argument_count; i++) {
        uint32_t buffer = step->arguments[i].buffer;
        addresses[i] = address_of(buffer == GPU_STATUS_BUFFER  ? self->open.status
                                  : buffer == GANTRY_NO_BUFFER ? NULL
                                                               : list->split->buffers[buffer],
                                  step->arguments[i].offset);
    }
    size_t bytes = (size_t)greatest(step->argument_count, 1) * sizeof *addresses;
    if (step->argument_count > self->pushed_arguments) {
        const vulkan_piece *table = self->open.arguments;
        vulkan_barrier(self, commands, KERNELS | TRANSFERS, TRANSFERS);
        self->api->vkCmdUpdateBuffer(commands, table->slab->buffer, table->offset, bytes,
                                     addresses);
        vulkan_barrier(self, commands, TRANSFERS, KERNELS);
        addresses[0] = address_of(table, 0);
        bytes = sizeof *addresses;
    }
    self->api->vkCmdPushConstants(commands, self->open.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                  (uint32_t)bytes, addresses);
}

static VkResult record(const vulkan_device *self, const gpu_list *list, vulkan_program *program)
{
    const vulkan_api *api = self->api;
    VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = self->open.queues[GANTRY_QUEUE_COMPUTE].pool,
                                        .commandBufferCount = 1};
    VkResult result = api->vkAllocateCommandBuffers(self->open.handle, &info, &program->commands);
    VkCommandBuffer commands = program->commands;
    result = result ? result : vulkan_begin(self, commands);
    for (size_t i = 0; i < list->step_count && !result; i++) {
        const gpu_step *step = &list->steps[i];
        api->vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                               program->pipelines[step->kernel]);
        record_arguments(self, commands, list, step);
        if (i > 0) {
            vulkan_barrier(self, commands, KERNELS, KERNELS);
        }
        api->vkCmdDispatch(commands, step->blocks[0], step->blocks[1], 1);
    }
    return result ? result : vulkan_end(self, commands);
}

static gantry_status check_blocks(const vulkan_device *self, const gpu_list *list)
{
    const uint32_t *most = self->properties.limits.maxComputeWorkGroupCount;
    for (const gpu_step *step = list->steps; step < list->steps + list->step_count; step++) {
        if (step->blocks[0] > most[0] || step->blocks[1] > most[1]) {
            return self->host->fail(GANTRY_ERROR_LIMIT,
                                    "a %s kernel needs %u x %u blocks, and the limit is %u x %u",
                                    list->kernels[step->kernel].name, step->blocks[0],
                                    step->blocks[1], most[0], most[1]);
        }
    }
    return GANTRY_OK;
}

static gantry_status create_program(vulkan_device *self, gpu_list *list, void **created)
{
    vulkan_program *program =
        calloc(1, sizeof *program + (list->kernel_count * sizeof(VkPipeline)));
    if (!program) {
        return vulkan_check(self->host, VK_ERROR_OUT_OF_HOST_MEMORY, "compile");
    }
    program->pipeline_count = list->kernel_count;
    gantry_status status = vulkan_create_pipelines(self, list, program->pipelines);
    status = status ? status : vulkan_check(self->host, record(self, list, program), "record work");
    if (status) {
        vulkan_release(self, program);
    } else {
        *created = program;
    }
    return status;
}

gantry_status vulkan_compile(void *device, const gantry_split *split, void **program)
{
    vulkan_device *self = device;
    gpu_list list;
    gantry_status status = gpu_lower(self->host, &self->target, split, &list);
    status = status ? status : check_blocks(self, &list);
    status = status ? status : create_program(self, &list, program);
    gpu_list_free(&list);
    return status;
}

gantry_status vulkan_launch(void *device, void *program, const gantry_launch *launch,
                            gantry_event *done)
{
    vulkan_device *self = device;
    vulkan_program *ready = program;
    /* A command buffer may be in a queue only once. */
    VkResult result = vulkan_block(self, ready->last_launch);
    result = result ? result
                    : vulkan_submit(self, GANTRY_QUEUE_COMPUTE, ready->commands, launch->after,
                                    &ready->last_launch);
    if (!result) {
        *done = ready->last_launch;
    }
    return vulkan_check(self->host, result, "launch kernels");
}

void vulkan_release(void *device, void *program)
{
    vulkan_device *self = device;
    vulkan_program *released = program;
    vulkan_block(self, released->last_launch);
    self->api->vkFreeCommandBuffers(self->open.handle, self->open.queues[GANTRY_QUEUE_COMPUTE].pool,
                                    1, &released->commands);
    for (size_t i = 0; i < released->pipeline_count; i++) {
        self->api->vkDestroyPipeline(self->open.handle, released->pipelines[i], NULL);
    }
    free(released);
}
