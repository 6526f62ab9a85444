#include "core/base/handle.h"

#include "core/base/status.h"

#include <stdlib.h>

#define SEAL UINT64_C(0xe9a7c3d1f58b2647)

static _Thread_local struct {
    size_t depth;
    handle *newest;
} deferred;

void *handle_create(size_t bytes, void (*destroy)(void *object))
{
    handle *created = calloc(1, bytes);
    if (created) {
        created->seal = SEAL;
        atomic_init(&created->references, 1);
        created->destroy = destroy;
    }
    return created;
}

gantry_status handle_check(const void *object, void (*destroy)(void *object), const char *kind)
{
    const handle *checked = object;
    return checked && checked->seal == SEAL && checked->destroy == destroy
               ? GANTRY_OK
               : FAIL(GANTRY_ERROR_ARGUMENT, "what was given as a %s is not one", kind);
}

void *handle_retain(const void *object)
{
    handle *retained = (handle *)object;
    atomic_fetch_add(&retained->references, 1);
    return retained;
}

static void free_handle(handle *gone)
{
    gone->destroy(gone);
    free(gone);
}

void gantry_release(void *object)
{
    handle *released = object;
    if (released && released->seal != SEAL) {
        gantry_fail(GANTRY_ERROR_ARGUMENT, "gantry_release: that is not one of its handles");
        return;
    }
    if (!released || atomic_fetch_sub(&released->references, 1) != 1) {
        return;
    }
    if (released->calls_back && deferred.depth) {
        released->next_deferred = deferred.newest;
        deferred.newest = released;
    } else {
        free_handle(released);
    }
}

void callbacks_defer(void)
{
    deferred.depth++;
}

void callbacks_resume(void)
{
    if (--deferred.depth) {
        return;
    }
    /* Taken all at once, so that calls from the callbacks do not nest ever deeper. */
    handle *next = deferred.newest;
    deferred.newest = NULL;
    while (next) {
        handle *gone = next;
        next = gone->next_deferred;
        free_handle(gone);
    }
}
