/* The loader unmaps drivers and layers with their last instance, although their threads and their
 * compilers' memory outlive it. This keeps them mapped. */
#include "device.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>

typedef struct search {
    size_t left;
    char path[PATH_MAX];
} search;

static int take_path(struct dl_phdr_info *library, size_t size, void *context)
{
    (void)size;
    search *self = context;
    return self->left-- == 0 &&
           snprintf(self->path, sizeof self->path, "%s", library->dlpi_name) >= 0;
}

static void pin_if_driver(const char *path)
{
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library) {
        return;
    }
    if (dlsym(library, "vk_icdGetInstanceProcAddr") ||
        dlsym(library, "vkNegotiateLoaderLayerInterfaceVersion")) {
        void *pinned = dlopen(path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
        if (pinned) {
            dlclose(pinned);
        }
    }
    dlclose(library);
}

/* Each library gets a walk of its own, since dlopen() within one could deadlock. */
void vulkan_pin_drivers(void)
{
    search found;
    for (size_t i = 1; found.left = i, dl_iterate_phdr(take_path, &found); i++) {
        pin_if_driver(found.path);
    }
}
