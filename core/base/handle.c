#include "core/base/handle.h"

#include <gantry/gantry.h>

#include <stdlib.h>

void *handle_create(size_t bytes, void (*destroy)(void *object))
{
    handle *created = calloc(1, bytes);
    if (created) {
        atomic_init(&created->references, 1);
        created->destroy = destroy;
    }
    return created;
}

void *handle_retain(const void *object)
{
    handle *retained = (handle *)object;
    atomic_fetch_add(&retained->references, 1);
    return retained;
}

void gantry_release(void *object)
{
    handle *released = object;
    if (released && atomic_fetch_sub(&released->references, 1) == 1) {
        released->destroy(released);
        free(released);
    }
}
