#include "core/runtime/memory.h"

#include "core/runtime/runtime.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* From here on, host memory is mapped: it is zero without being touched, and goes back at once. */
enum { MAPPED_BYTES = 256 << 10 };

typedef struct device_budget {
    term device;
    uint64_t bytes;
} device_budget;

gantry_status budgets_read(gantry_runtime *runtime)
{
    const char *text = settings_value(&runtime->settings, NULL, "MEMORY");
    char *rest = arena_format(&runtime->memory, "%s", text ? text : "");
    if (!rest) {
        return OUT_OF_MEMORY();
    }
    for (char *amount; (amount = next_field(&rest, ","));) {
        device_budget next;
        char *name = strsep(&amount, "=");
        name = next_field(&name, "");
        amount = next_field(&amount, "");
        if (!name || !amount || !term_parse(name, &next.device) ||
            !parse_bytes(amount, &next.bytes)) {
            return FAIL(GANTRY_ERROR_SETTING,
                        "GANTRY_MEMORY is \"%s\"; use a list like cuda:0=3GiB,cpu=500MB", text);
        }
        next.device.backend =
            strcmp(next.device.backend, "host") == 0 ? FALLBACK_BACKEND : next.device.backend;
        if (!plugin_find(runtime, next.device.backend)) {
            return FAIL(GANTRY_ERROR_SETTING, "GANTRY_MEMORY names %s, but there is no such plugin",
                        next.device.backend);
        }
        TRY(list_append(&runtime->budgets, &runtime->memory,
                        arena_copy(&runtime->memory, &next, sizeof next)));
    }
    return GANTRY_OK;
}

uint64_t budget_for(const gantry_runtime *runtime, const char *backend, int index,
                    uint64_t available)
{
    available = available ? smaller(available, TOO_MANY_BYTES - 1) : TOO_MANY_BYTES - 1;
    for (size_t i = 0; i < runtime->budgets.count; i++) {
        const device_budget *limit = runtime->budgets.items[i];
        if (term_matches(&limit->device, backend, index)) {
            available = smaller(available, limit->bytes);
        }
    }
    return available;
}

void pool_limit(pool *memory, uint64_t budget)
{
    uint64_t known = atomic_load(&memory->account->budget);
    while (budget < known &&
           !atomic_compare_exchange_weak(&memory->account->budget, &known, budget)) {
    }
}

uint64_t pool_room(const pool *memory)
{
    uint64_t budget = atomic_load(&memory->account->budget);
    return budget - smaller(budget, atomic_load(&memory->account->used));
}

static gantry_status reserve(pool *from, uint64_t bytes)
{
    account *shared = from->account;
    if (atomic_fetch_add(&shared->used, bytes) + bytes <= atomic_load(&shared->budget)) {
        return GANTRY_OK;
    }
    atomic_fetch_sub(&shared->used, bytes);
    return FAIL(GANTRY_ERROR_MEMORY,
                "cannot allocate %" PRIu64 " bytes of memory on %s: %" PRIu64 " are available",
                bytes, from->name, pool_room(from));
}

static gantry_status allocate_on_host(uint64_t bytes, void **address)
{
    void *memory;
    if (bytes < MAPPED_BYTES) {
        memory = aligned_alloc(GANTRY_ALIGNMENT, bytes);
        memory = memory ? memset(memory, 0, bytes) : MAP_FAILED;
    } else {
        memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    if (memory == MAP_FAILED) {
        return FAIL(GANTRY_ERROR_MEMORY, "cannot allocate %" PRIu64 " bytes of host memory: %s",
                    bytes, strerror(errno));
    }
    if (bytes >= MAPPED_BYTES) {
        madvise(memory, bytes, MADV_HUGEPAGE); /* far fewer page faults while weights load */
    }
    *address = memory;
    return GANTRY_OK;
}

static device *allocator_of(const buffer *allocated)
{
    return allocated->pinner ? allocated->pinner : allocated->pool->owner;
}

/* `shared` is NULL unless the memory is for export. */
static gantry_status allocate_on_device(device *allocator, gantry_shared_memory *shared,
                                        buffer *result)
{
    const gantry_plugin *table = &allocator->plugin->table;
    TRY(device_enter(allocator));
    gantry_status status =
        shared ? table->export_memory(allocator->context, shared, &result->handle)
               : table->allocate(allocator->context, result->kind, result->bytes, &result->handle);
    /* The core can do without the other kinds. */
    status = result->kind == GANTRY_MEMORY_DEVICE ? device_work_result(allocator, status)
                                                  : device_result(allocator, status);
    device_unlock(allocator);
    return status;
}

static gantry_status allocate(pool *from, device *pinner, gantry_shared_memory *shared,
                              uint64_t bytes, buffer *allocated)
{
    gantry_memory_kind kind = pinner ? GANTRY_MEMORY_PINNED : GANTRY_MEMORY_DEVICE;
    buffer result = {from, pinner, NULL, round_up(larger(bytes, 1), GANTRY_ALIGNMENT),
                     shared ? GANTRY_MEMORY_EXPORTED : kind};
    TRY(reserve(from, result.bytes));
    trace_step(&from->runtime->log, "allocate %" PRIu64 " bytes on %s%s%s", result.bytes,
               from->name, pinner ? " for " : "", pinner ? pinner->name : "");
    device *allocator = allocator_of(&result);
    gantry_status status = allocator ? allocate_on_device(allocator, shared, &result)
                                     : allocate_on_host(result.bytes, &result.handle);
    if (status == GANTRY_OK) {
        *allocated = result;
    } else {
        atomic_fetch_sub(&from->account->used, result.bytes);
    }
    return status;
}

gantry_status buffer_export(pool *from, gantry_shared_memory *shared, buffer *allocated)
{
    shared->bytes = round_up(shared->bytes, GANTRY_ALIGNMENT);
    return allocate(from, NULL, shared, shared->bytes, allocated);
}

gantry_status buffer_import(pool *to, const gantry_shared_memory *shared, buffer *imported)
{
    buffer result = {.pool = to, .kind = GANTRY_MEMORY_IMPORTED};
    trace_step(&to->runtime->log, "import %" PRIu64 " bytes on %s", shared->bytes, to->name);
    TRY(device_enter(to->owner));
    gantry_status status =
        to->owner->plugin->table.import_memory(to->owner->context, shared, &result.handle);
    device_unlock(to->owner);
    *imported = status == GANTRY_OK ? result : *imported;
    return device_result(to->owner, status);
}

gantry_status buffer_allocate(pool *from, uint64_t bytes, buffer *allocated)
{
    return allocate(from, NULL, NULL, bytes, allocated);
}

gantry_status buffer_allocate_pinned(pool *host, device *reader, uint64_t bytes, buffer *allocated)
{
    /* Pinned memory is scarce, and only quicker. */
    const topology *machine = &host->runtime->topology;
    bool is_near = reader && topology_prefer_node(machine, reader->numa_node);
    bool is_pinned = reader && allocate(host, reader, NULL, bytes, allocated) == GANTRY_OK;
    if (is_near) {
        topology_leave_node(machine);
    }
    return is_pinned ? GANTRY_OK : allocate(host, NULL, NULL, bytes, allocated);
}

void buffer_free(buffer *allocated)
{
    if (!allocated->pool) {
        return;
    }
    trace_step(&allocated->pool->runtime->log, "free %" PRIu64 " bytes on %s%s%s", allocated->bytes,
               allocated->pool->name, allocated->pinner ? " for " : "",
               allocated->pinner ? allocated->pinner->name : "");
    device *allocator = allocator_of(allocated);
    if (allocator) {
        device_lock(allocator);
        if (!allocator->plugin->is_abandoned) {
            allocator->plugin->table.free(allocator->context, allocated->kind, allocated->handle);
        }
        device_unlock(allocator);
    } else if (allocated->bytes < MAPPED_BYTES) {
        free(allocated->handle);
    } else {
        munmap(allocated->handle, allocated->bytes);
    }
    atomic_fetch_sub(&allocated->pool->account->used, allocated->bytes);
    *allocated = (buffer){0};
}
