/* The reference count at the start of every public handle. */
#ifndef CORE_BASE_HANDLE_H
#define CORE_BASE_HANDLE_H

#include <gantry/gantry.h>

#include <stdatomic.h>

typedef struct handle {
    uint64_t seal; /* tells a handle from the other things that a void pointer may lead to */
    atomic_size_t references;
    void (*destroy)(void *object); /* frees what the object owns, but not the object */
    bool calls_back;               /* destroying it runs the caller's code */
    struct handle *next_deferred;
} handle;

/* A zeroed object with one reference, or NULL. */
void *handle_create(size_t bytes, void (*destroy)(void *object));

/* Fails unless `object` is a handle that was made with `destroy`. Bindings pass bare pointers, so
 * no compiler has checked that. */
gantry_status handle_check(const void *object, void (*destroy)(void *object), const char *kind);

/* Returns the object. The count is no part of an object's value, so it may be const. */
void *handle_retain(const void *object);

/* Between these two, which nest, the thread may hold the library's locks. A handle that calls back
 * is destroyed after the last of them, since its callback may call the library. */
void callbacks_defer(void);
void callbacks_resume(void);

#endif
