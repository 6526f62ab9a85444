#include "models/text/table.h"

/* Seeded by the table's address, so that a file cannot choose keys that collide. */
static uint64_t mix(const table *self, uint64_t bits)
{
    bits = (bits ^ (uintptr_t)self) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ (bits >> 32)) * UINT64_C(0xd6e8feb86659fd93);
    return bits ^ (bits >> 32);
}

uint64_t table_hash(const table *self, span text)
{
    uint64_t hash = mix(self, text.size);
    for (size_t start = 0; start < text.size; start += 8) {
        uint64_t chunk = 0;
        for (size_t i = start; i < start + 8 && i < text.size; i++) {
            chunk = chunk << 8 | (uint8_t)text.data[i];
        }
        hash = mix(self, hash ^ chunk);
    }
    return hash;
}

static table_slot *find_slot(const table *self, uint64_t key)
{
    size_t at = mix(self, key) & (self->capacity - 1);
    while (self->slots[at].value != 0 && self->slots[at].key != key) {
        at = (at + 1) & (self->capacity - 1);
    }
    return &self->slots[at];
}

gantry_status table_reserve(table *self, size_t count)
{
    table old = *self;
    size_t capacity = old.capacity > 0 ? old.capacity : 16;
    while (count > capacity / 4 * 3) {
        capacity *= 2;
    }
    if (capacity == old.capacity) {
        return GANTRY_OK;
    }
    table_slot *slots = calloc(capacity, sizeof *slots);
    if (slots == NULL) {
        return FAIL_MEMORY("the tokenizer");
    }
    self->slots = slots;
    self->capacity = capacity;
    for (size_t i = 0; i < old.capacity; i++) {
        if (old.slots[i].value != 0) {
            *find_slot(self, old.slots[i].key) = old.slots[i];
        }
    }
    free(old.slots);
    return GANTRY_OK;
}

gantry_status table_put(table *self, uint64_t key, uint64_t value)
{
    TRY(table_reserve(self, self->count + 1));
    table_slot *slot = find_slot(self, key);
    self->count += slot->value == 0;
    *slot = (table_slot){key, value};
    return GANTRY_OK;
}

uint64_t table_get(const table *self, uint64_t key)
{
    return self->count > 0 ? find_slot(self, key)->value : 0;
}

gantry_status array_reserve(void *items, size_t *capacity, size_t needed, size_t item_size)
{
    void *memory = NULL;
    memcpy(&memory, items, sizeof memory);
    if (memory != NULL && needed <= *capacity) {
        return GANTRY_OK;
    }
    size_t enlarged = needed > 2 * *capacity ? needed : 2 * *capacity;
    memory = reallocarray(memory, enlarged + 1, item_size);
    if (memory == NULL) {
        return FAIL_MEMORY("the tokenizer");
    }
    memcpy(items, &memory, sizeof memory);
    *capacity = enlarged;
    return GANTRY_OK;
}
