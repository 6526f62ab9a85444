#include "core/base/arena.h"

#include "core/base/status.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CHUNK_BYTES = 4 << 10, LARGEST_CHUNK_BYTES = 96 << 10 };

struct arena_chunk {
    struct arena_chunk *older;
    size_t used;
    size_t capacity;
    alignas(max_align_t) char data[];
};

void *arena_allocate(arena *memory, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2) {
        return NULL;
    }
    bytes = round_up(bytes, alignof(max_align_t));
    struct arena_chunk *chunk = memory->newest;
    if (!chunk || chunk->capacity - chunk->used < bytes) {
        size_t usual =
            chunk ? smaller(2 * chunk->capacity, LARGEST_CHUNK_BYTES) : FIRST_CHUNK_BYTES;
        size_t capacity = larger(usual, bytes);
        chunk = malloc(sizeof *chunk + capacity);
        if (!chunk) {
            return NULL;
        }
        *chunk = (struct arena_chunk){.older = memory->newest, .capacity = capacity};
        memory->newest = chunk;
    }
    chunk->used += bytes;
    return memset(chunk->data + chunk->used - bytes, 0, bytes);
}

void *arena_copy(arena *memory, const void *data, size_t bytes)
{
    void *copy = arena_allocate(memory, 1, bytes);
    return copy && bytes ? memcpy(copy, data, bytes) : copy;
}

char *arena_format(arena *memory, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : arena_allocate(memory, 1, (size_t)length + 1);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return text;
}

void arena_free(arena *memory)
{
    while (memory->newest) {
        struct arena_chunk *chunk = memory->newest;
        memory->newest = chunk->older;
        free(chunk);
    }
}

gantry_status list_append(list *to, arena *memory, void *item)
{
    if (!item) {
        return OUT_OF_MEMORY();
    }
    if (to->count == to->capacity) {
        size_t capacity = larger(4, 2 * to->capacity);
        void **items = ARENA_NEW(memory, void *, capacity);
        if (!items) {
            return OUT_OF_MEMORY();
        }
        if (to->count) {
            memcpy(items, to->items, to->count * sizeof *items);
        }
        to->items = items;
        to->capacity = capacity;
    }
    to->items[to->count++] = item;
    return GANTRY_OK;
}
