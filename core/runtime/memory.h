/* Memory pools with budgets, and the buffers that come from them. */
#ifndef CORE_RUNTIME_MEMORY_H
#define CORE_RUNTIME_MEMORY_H

#include "core/base/arena.h"

#include <gantry/plugin.h>

#include <stdatomic.h>

/* Sums of sizes stop here, beyond any budget, so that they cannot overflow. */
#define TOO_MANY_BYTES (UINT64_C(1) << 60)

typedef struct device device;

/* A budget and its use. The pools of a GPU that several APIs reach share one. */
typedef struct account {
    _Atomic uint64_t budget;
    _Atomic uint64_t used;
} account;

/* The memory of one device, or of the host, which all devices without their own share. */
typedef struct pool {
    gantry_runtime *runtime;
    device *owner; /* NULL for the host */
    const char *name;
    account *account;
    uint64_t largest_allocation;
} pool;

typedef struct buffer {
    pool *pool;     /* NULL until it is allocated */
    device *pinner; /* the device that gave this host memory, if any */
    void *handle;   /* an address, on the host */
    uint64_t bytes; /* that count against the budget */
    gantry_memory_kind kind;
} buffer;

/* Parses GANTRY_MEMORY, once the plugins are found. */
gantry_status budgets_read(gantry_runtime *runtime);

/* The lower of `available`, unless that is 0 for unknown, and the budget that GANTRY_MEMORY gives
 * the device. */
uint64_t budget_for(const gantry_runtime *runtime, const char *backend, int index,
                    uint64_t available);

void pool_limit(pool *memory, uint64_t budget);
uint64_t pool_room(const pool *memory);

/* Host memory starts as zeros, unless it is pinned. These two take the device's lock. */
gantry_status buffer_allocate(pool *from, uint64_t bytes, buffer *allocated);

/* Host memory that `reader` copies quickly, if it offers any. With no reader, as above. */
gantry_status buffer_allocate_pinned(pool *host, device *reader, uint64_t bytes, buffer *allocated);

/* Memory of a device that another may import. */
gantry_status buffer_export(pool *from, gantry_shared_memory *shared, buffer *allocated);
gantry_status buffer_import(pool *to, const gantry_shared_memory *shared, buffer *imported);

/* Does nothing to a zeroed buffer. */
void buffer_free(buffer *allocated);

#endif
