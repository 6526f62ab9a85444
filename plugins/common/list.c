#include "list.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* Arrays double whenever their count reaches a power of two. */
static void *make_room(gpu_list *list, void *array, size_t count, size_t size)
{
    void *room = count & (count - 1) ? array : reallocarray(array, count ? 2 * count : 1, size);
    list->failed |= room == NULL;
    return room;
}

gpu_address gpu_scratch(gpu_list *list, int64_t bytes)
{
    gpu_address address = {list->split->scratch_buffer, list->scratch_used};
    list->scratch_used += (uint64_t)round_up(bytes, GANTRY_ALIGNMENT);
    if (list->scratch_used > list->scratch_bytes) {
        list->scratch_bytes = list->scratch_used;
    }
    return address;
}

void gpu_add_step(gpu_list *list, const gpu_step *step)
{
    if (list->measuring) {
        return;
    }
    gpu_step *steps = make_room(list, list->steps, list->step_count, sizeof *steps);
    if (steps) {
        list->steps = steps;
        steps[list->step_count++] = *step;
    }
}

size_t gpu_add_kernel(gpu_list *list, const char *name, char *source, int threads)
{
    uint64_t hash = XXH3_64bits(source, strlen(source));
    for (size_t i = 0; i < list->kernel_count; i++) {
        if (list->kernels[i].hash == hash && strcmp(list->kernels[i].source, source) == 0) {
            free(source);
            return i;
        }
    }
    gpu_kernel *kernels = make_room(list, list->kernels, list->kernel_count, sizeof *kernels);
    if (!kernels) {
        free(source);
        return 0;
    }
    list->kernels = kernels;
    kernels[list->kernel_count] =
        (gpu_kernel){.name = name, .source = source, .hash = hash, .threads = threads};
    return list->kernel_count++;
}

void gpu_list_free(gpu_list *list)
{
    for (size_t i = 0; i < list->kernel_count; i++) {
        free(list->kernels[i].source);
        free(list->kernels[i].binary);
    }
    free(list->kernels);
    free(list->steps);
    *list = (gpu_list){0};
}
