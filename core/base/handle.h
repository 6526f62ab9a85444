/* The reference count at the start of every public handle. */
#ifndef CORE_BASE_HANDLE_H
#define CORE_BASE_HANDLE_H

#include <stdatomic.h>
#include <stddef.h>

typedef struct handle {
    atomic_size_t references;
    void (*destroy)(void *object); /* frees what the object owns, but not the object */
} handle;

/* A zeroed object with one reference, or NULL. */
void *handle_create(size_t bytes, void (*destroy)(void *object));

/* Returns the object. The count is no part of an object's value, so it may be const. */
void *handle_retain(const void *object);

#endif
