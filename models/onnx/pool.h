/* Allocations that are freed together. */
#ifndef GANTRY_MODELS_ONNX_POOL_H
#define GANTRY_MODELS_ONNX_POOL_H

#include "models/base.h"

typedef union pool_block {
    union pool_block *older;
    max_align_t alignment;
} pool_block;

typedef struct pool {
    pool_block *newest;
} pool;

/* Zeroed; NULL if memory is short. */
#define POOL_NEW(memory, type, count) ((type *)pool_allocate(memory, count, sizeof(type)))

static inline void *pool_allocate(pool *self, size_t count, size_t size)
{
    pool_block *block =
        count < SIZE_MAX / 2 / size ? calloc(1, sizeof *block + count * size) : NULL;
    if (block == NULL) {
        return NULL;
    }
    block->older = self->newest;
    self->newest = block;
    return block + 1;
}

static inline void pool_free(pool *self)
{
    while (self->newest != NULL) {
        pool_block *block = self->newest;
        self->newest = block->older;
        free(block);
    }
}

#endif
