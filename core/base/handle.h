/* The reference count at the start of every public handle. */
#ifndef CORE_BASE_HANDLE_H
#define CORE_BASE_HANDLE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct handle {
    atomic_size_t references;
    void (*destroy)(void *object); /* frees what the object owns, but not the object */
    bool calls_back;               /* destroying it runs the caller's code */
    struct handle *next_deferred;
} handle;

/* A zeroed object with one reference, or NULL. */
void *handle_create(size_t bytes, void (*destroy)(void *object));

/* Returns the object. The count is no part of an object's value, so it may be const. */
void *handle_retain(const void *object);

/* Between these two, which nest, the thread may hold the library's locks. A handle that calls back
 * is destroyed after the last of them, since its callback may call the library. */
void callbacks_defer(void);
void callbacks_resume(void);

#endif
