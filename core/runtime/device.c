#include "core/runtime/device.h"

#include "core/runtime/exit.h"
#include "core/runtime/rates.h"
#include "core/runtime/runtime.h"

#include <gantry/layout.h>

#include <inttypes.h>
#include <string.h>
#include <strings.h>

enum { MOST_DEVICES = 1024 }; /* of one plugin */

/* Beyond any machine, and low enough that estimates stay finite. */
#define HIGHEST_RATE 1e24

static bool is_rate(double figure)
{
    return figure == 0 || (figure >= 1 && figure <= HIGHEST_RATE);
}

static void share_account(device *added)
{
    const list *plugins = &added->plugin->runtime->plugins;
    for (size_t i = 0; i < plugins->count; i++) {
        const plugin *source = plugins->items[i];
        for (size_t j = 0; j < source->devices.count; j++) {
            const device *other = source->devices.items[j];
            if (same_hardware(other, added)) {
                added->own_pool.account = other->own_pool.account;
            }
        }
    }
}

gantry_status device_add(plugin *source, const gantry_capabilities *capabilities, void *context)
{
    REQUIRE(capabilities);
    gantry_capabilities known = {0};
    memcpy(&known, capabilities, smaller(capabilities->struct_size, sizeof known));
    if (source->probed || source->devices.count == MOST_DEVICES) {
        return FAIL(GANTRY_ERROR_STATE, "up to %d devices may be added, during probe",
                    MOST_DEVICES);
    }
    if (!known.description || (unsigned)known.kind > GANTRY_DEVICE_SOFTWARE ||
        !is_rate(known.flops) || !is_rate(known.bytes_per_second) || !is_rate(known.half_flops) ||
        !is_rate(known.int8_flops) || !is_rate(known.link_bytes_per_second) ||
        !(known.link_seconds >= 0 && known.link_seconds <= HIGHEST_RATE)) {
        return FAIL(GANTRY_ERROR_DEVICE, "a device needs a struct_size, a description, a known "
                                         "kind and rates of 0 or 1 to 1e24");
    }
    if (known.largest_allocation && known.largest_allocation < GANTRY_ALIGNMENT) {
        return FAIL(GANTRY_ERROR_DEVICE, "a device must allow allocations of %d bytes",
                    GANTRY_ALIGNMENT);
    }
    known.struct_size = sizeof known;
    known.exports = source->table.allocate && source->table.export_memory ? known.exports : 0;
    known.imports = source->table.allocate && source->table.import_memory ? known.imports : 0;

    gantry_runtime *runtime = source->runtime;
    device *added = ARENA_NEW(&runtime->memory, device, 1);
    const char *name =
        arena_format(&runtime->memory, "%s:%zu", source->name, source->devices.count);
    if (!added || !name) {
        return OUT_OF_MEMORY();
    }
    *added = (device){
        .name = name,
        .capabilities = known,
        .plugin = source,
        .index = (int)source->devices.count,
        .context = context,
        .numa_node =
            topology_node_near(&runtime->topology, "/sys/bus/pci/devices", known.pci_address),
        .pool = source->table.allocate ? &added->own_pool : &runtime->host_pool,
        .own_pool = {runtime, added, name, &added->own_account,
                     known.largest_allocation ? known.largest_allocation : UINT64_MAX},
        .own_account = {.budget = TOO_MANY_BYTES},
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    for (const char *const *layout = known.layouts; layout && *layout; layout++) {
        added->reads_packed |= strcmp(*layout, GANTRY_LAYOUT_NAME) == 0;
    }
    share_account(added);
    pool_limit(&added->own_pool,
               budget_for(runtime, source->name, added->index, known.memory_bytes));
    rates_load(added);
    return list_append(&source->devices, &runtime->memory, added);
}

bool device_is_fallback(const device *candidate)
{
    return strcmp(candidate->plugin->name, FALLBACK_BACKEND) == 0;
}

bool same_hardware(const device *a, const device *b)
{
    static const uint8_t unknown[sizeof a->capabilities.uuid];
    const gantry_capabilities *left = &a->capabilities;
    const gantry_capabilities *right = &b->capabilities;
    /* One API may list several partitions of a card, all at one address. */
    bool same_address = a->plugin != b->plugin && left->pci_address && right->pci_address &&
                        strcasecmp(left->pci_address, right->pci_address) == 0;
    return same_address || (memcmp(left->uuid, unknown, sizeof unknown) != 0 &&
                            memcmp(left->uuid, right->uuid, sizeof unknown) == 0);
}

void device_lock(device *target)
{
    pthread_mutex_lock(&target->lock);
}

bool device_try_lock(device *target)
{
    return pthread_mutex_trylock(&target->lock) == 0;
}

void device_unlock(device *target)
{
    pthread_mutex_unlock(&target->lock);
}

gantry_status device_result(const device *target, gantry_status status)
{
    return status == GANTRY_OK ? status
                               : FAIL(status, "%s: %s", target->name, gantry_error_message());
}

gantry_status device_work_result(device *target, gantry_status status)
{
    if (status == GANTRY_ERROR_DEVICE && !target->is_lost) {
        snprintf(target->loss, sizeof target->loss, "%s", gantry_error_message());
        target->is_lost = true;
        log_message(&target->plugin->runtime->log, GANTRY_LOG_ERROR, "%s is lost: %s", target->name,
                    target->loss);
    }
    return device_result(target, status);
}

gantry_status device_check(const device *target)
{
    if (target->plugin->refuses_work) {
        return FAIL(GANTRY_ERROR_STATE, "%s has stopped, as the process is exiting", target->name);
    }
    return target->is_lost
               ? FAIL(GANTRY_ERROR_DEVICE, "%s was lost: %s", target->name, target->loss)
               : GANTRY_OK;
}

gantry_status device_enter(device *target)
{
    device_lock(target);
    gantry_status status = device_check(target);
    if (status != GANTRY_OK) {
        device_unlock(target);
    }
    return status;
}

gantry_status device_open(device *target)
{
    const plugin *source = target->plugin;
    gantry_status status = GANTRY_OK;
    TRY(device_enter(target));
    if (!target->is_open) {
        trace_step(&source->runtime->log, "open %s", target->name);
        uint64_t available = target->capabilities.memory_bytes;
        if (source->table.open) {
            status = device_result(target, source->table.open(target->context, &available));
        }
        if (status == GANTRY_OK && available != target->capabilities.memory_bytes) {
            /* What is free leaves out what Gantry holds through another API. */
            pool_limit(&target->own_pool, smaller(available, TOO_MANY_BYTES) +
                                              atomic_load(&target->own_pool.account->used));
        }
        target->is_open = status == GANTRY_OK;
        status = target->is_open ? exit_watch(target->plugin) : status;
    }
    device_unlock(target);
    return status;
}

void device_close(device *target)
{
    device_lock(target);
    if (target->is_open && target->plugin->table.close && !target->plugin->is_abandoned) {
        trace_step(&target->plugin->runtime->log, "close %s", target->name);
        target->plugin->table.close(target->context);
    }
    target->is_open = false;
    device_unlock(target);
}

gantry_status device_copy(device *target, const gantry_copy *copy, gantry_event *done)
{
    if (!copy->bytes) {
        return GANTRY_OK;
    }
    TRY(device_check(target));
    trace_step(&target->plugin->runtime->log, "copy %" PRIu64 " bytes %s %s", copy->bytes,
               direction_word(copy->direction), target->name);
    gantry_event event = {copy->queue, 0};
    TRY(device_work_result(target, target->plugin->table.copy(target->context, copy, &event)));
    *done = event.ticket ? event : *done;
    return GANTRY_OK;
}

gantry_status device_wait(device *target, gantry_event event)
{
    const gantry_plugin *table = &target->plugin->table;
    if (!event.ticket || !table->wait) {
        return GANTRY_OK;
    }
    TRY(target->plugin->is_abandoned ? device_check(target) : GANTRY_OK);
    trace_step(&target->plugin->runtime->log, "wait for %s", target->name);
    return device_work_result(target, table->wait(target->context, event, UINT64_MAX));
}

gantry_status device_drain(device *target, gantry_event event, gantry_status status)
{
    if (status == GANTRY_OK) {
        return device_wait(target, event);
    }
    char first_message[MESSAGE_BYTES];
    snprintf(first_message, sizeof first_message, "%s", gantry_error_message());
    device_wait(target, event);
    return FAIL(status, "%s", first_message);
}
