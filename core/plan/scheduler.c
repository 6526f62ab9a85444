#include "core/plan/scheduler.h"

#include "core/plan/resident.h"

gantry_status scheduler_enter(gantry_scheduler *scheduler)
{
    TRY(runtime_enter(scheduler->client.runtime));
    pthread_mutex_lock(&scheduler->lock);
    return GANTRY_OK;
}

gantry_status scheduler_leave(gantry_scheduler *scheduler, gantry_status result)
{
    pthread_mutex_unlock(&scheduler->lock);
    runtime_leave(scheduler->client.runtime);
    return result;
}

bool scheduler_has_priority(const gantry_scheduler *scheduler)
{
    return scheduler->selection.exclusive || scheduler->client.runtime->backends.exclusive;
}

gantry_status scheduler_find_devices(gantry_scheduler *scheduler)
{
    return scheduler->devices.count
               ? GANTRY_OK
               : selection_resolve(scheduler->client.runtime, &scheduler->selection,
                                   &scheduler->memory, &scheduler->devices);
}

device *scheduler_fallback(const gantry_scheduler *scheduler)
{
    const gantry_runtime *runtime = scheduler->client.runtime;
    const plugin *source = plugin_find(runtime, FALLBACK_BACKEND);
    bool allowed = selection_allows(&scheduler->selection, FALLBACK_BACKEND, 0) &&
                   selection_allows(&runtime->backends, FALLBACK_BACKEND, 0);
    return allowed && source && source->devices.count ? source->devices.items[0] : NULL;
}

static void let_go_of_residents(void *object)
{
    residents_free(object);
}

static void destroy_scheduler(void *object)
{
    gantry_scheduler *scheduler = object;
    client_leave(&scheduler->client);
    arena_free(&scheduler->memory);
}

static gantry_status set_up(gantry_scheduler *scheduler, const char *devices)
{
    TRY(selection_parse("the scheduler's device list", devices, &scheduler->memory,
                        &scheduler->selection));
    bool can_wait = !scheduler_has_priority(scheduler) && scheduler_fallback(scheduler);
    return can_wait ? GANTRY_OK : scheduler_find_devices(scheduler);
}

gantry_status gantry_scheduler_create(gantry_runtime *runtime, const char *devices,
                                      gantry_scheduler **scheduler)
{
    REQUIRE(runtime);
    REQUIRE(scheduler);
    TRY(runtime_enter(runtime));
    gantry_scheduler *created = handle_create(sizeof *created, destroy_scheduler);
    gantry_status status = created ? GANTRY_OK : OUT_OF_MEMORY();
    if (created) {
        pthread_mutex_init(&created->lock, NULL);
        client_join(&created->client, runtime, let_go_of_residents);
        status = set_up(created, devices);
    }
    runtime_leave(runtime);
    if (status == GANTRY_OK) {
        *scheduler = created;
    } else {
        gantry_release(created);
    }
    return status;
}

gantry_status gantry_scheduler_clear_state(gantry_scheduler *scheduler)
{
    REQUIRE(scheduler);
    TRY(scheduler_enter(scheduler));
    return scheduler_leave(scheduler, residents_clear_state(scheduler));
}
