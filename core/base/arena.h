/* Memory that is freed all at once, and lists that grow in it. Both start zeroed. */
#ifndef CORE_BASE_ARENA_H
#define CORE_BASE_ARENA_H

#include <gantry/gantry.h>

typedef struct arena {
    struct arena_chunk *newest;
} arena;

/* These return zeroed memory that never moves, or NULL. */
void *arena_allocate(arena *memory, size_t count, size_t size);
void *arena_copy(arena *memory, const void *data, size_t bytes);
char *arena_format(arena *memory, const char *format, ...) GANTRY_PRINTF(2, 3);
void arena_free(arena *memory);

#define ARENA_NEW(memory, type, count) ((type *)arena_allocate((memory), (count), sizeof(type)))

typedef struct list {
    void **items;
    size_t count;
    size_t capacity;
} list;

/* NULL is taken for a failed allocation, so that one check serves for both. */
gantry_status list_append(list *to, arena *memory, void *item);

static inline uint64_t round_up(uint64_t value, uint64_t multiple)
{
    return (value + multiple - 1) / multiple * multiple;
}

static inline uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

#endif
