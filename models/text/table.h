/* The tokenizer's containers: a hash table of 64-bit numbers, and arrays that grow. */
#ifndef GANTRY_MODELS_TABLE_H
#define GANTRY_MODELS_TABLE_H

#include "models/base.h"

typedef struct table_slot {
    uint64_t key;
    uint64_t value; /* 0 marks a free slot */
} table_slot;

typedef struct table {
    table_slot *slots;
    size_t capacity;
    size_t count;
} table;

uint64_t table_hash(const table *self, span text);

/* Makes room for `count` keys in all. */
gantry_status table_reserve(table *self, size_t count);

/* The value must not be 0, which is what a missing key gives. */
gantry_status table_put(table *self, uint64_t key, uint64_t value);
uint64_t table_get(const table *self, uint64_t key);

#define ARRAY_OF(type)                                                                             \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count;                                                                              \
        size_t capacity;                                                                           \
    }

/* Makes room for `needed` items in all. Those past the count are not initialized. */
#define ARRAY_RESERVE(array, needed)                                                               \
    ((needed) < (array).capacity                                                                   \
         ? GANTRY_OK                                                                               \
         : array_reserve(&(array).items, &(array).capacity, needed, sizeof *(array).items))

gantry_status array_reserve(void *items, size_t *capacity, size_t needed, size_t item_size);

#endif
