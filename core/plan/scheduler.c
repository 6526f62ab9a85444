#include "core/plan/scheduler.h"

#include "core/plan/resident.h"

static void destroy_scheduler(void *object);

gantry_status scheduler_enter(gantry_scheduler *scheduler)
{
    TRY(handle_check(scheduler, destroy_scheduler, "scheduler"));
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
    if (scheduler->devices.count) {
        return GANTRY_OK;
    }
    list found;
    list names = {0};
    TRY(selection_resolve(scheduler->client.runtime, &scheduler->selection, &scheduler->memory,
                          &found));
    if (found.count >= MOST_LANES) {
        return FAIL(GANTRY_ERROR_LIMIT, "a scheduler has at most %d devices, not %zu",
                    MOST_LANES - 1, found.count);
    }
    for (size_t i = 0; i < found.count; i++) {
        TRY(list_append(&names, &scheduler->memory, (char *)((device *)found.items[i])->name));
    }
    scheduler->devices = found;
    scheduler->device_names = names;
    return GANTRY_OK;
}

gantry_status gantry_scheduler_devices(gantry_scheduler *scheduler, size_t *count,
                                       const char *const **names)
{
    REQUIRE(scheduler);
    REQUIRE(count);
    REQUIRE(names);
    TRY(scheduler_enter(scheduler));
    gantry_status status = scheduler_find_devices(scheduler);
    if (status == GANTRY_OK) {
        *count = scheduler->device_names.count;
        *names = (const char *const *)scheduler->device_names.items;
    }
    return scheduler_leave(scheduler, status);
}

static lesson *find_lesson(const gantry_scheduler *scheduler, const device *target)
{
    for (size_t i = 0; i < scheduler->lessons.count; i++) {
        lesson *learned = scheduler->lessons.items[i];
        if (learned->device == target) {
            return learned;
        }
    }
    return NULL;
}

gantry_rates scheduler_rates(const gantry_scheduler *scheduler, const device *target,
                             bool *is_measured)
{
    const lesson *learned = find_lesson(scheduler, target);
    pthread_mutex_lock(&scheduler->client.runtime->lock);
    gantry_rates rates = learned ? learned->rates : target->rates;
    *is_measured = learned || target->is_calibrated;
    pthread_mutex_unlock(&scheduler->client.runtime->lock);
    return rates;
}

gantry_status scheduler_learn(gantry_scheduler *scheduler, const device *target,
                              const gantry_rates *rates)
{
    lesson *learned = find_lesson(scheduler, target);
    if (learned) {
        learned->rates = *rates;
        return GANTRY_OK;
    }
    return list_append(&scheduler->lessons, &scheduler->memory,
                       arena_copy(&scheduler->memory, &(lesson){target, *rates}, sizeof(lesson)));
}

device *scheduler_fallback(const gantry_scheduler *scheduler)
{
    const gantry_runtime *runtime = scheduler->client.runtime;
    const plugin *source = plugin_find(runtime, FALLBACK_BACKEND);
    bool allowed = selection_allows(&scheduler->selection, FALLBACK_BACKEND, 0) &&
                   selection_allows(&runtime->backends, FALLBACK_BACKEND, 0);
    return allowed && source && source->devices.count ? source->devices.items[0] : NULL;
}

static void give_up_reserve(gantry_scheduler *scheduler)
{
    for (size_t i = 0; i < scheduler->spares.count; i++) {
        spare *reserved = scheduler->spares.items[i];
        reserved->is_given_up = true;
        if (!reserved->is_lent) {
            buffer_free(&reserved->buffer);
        }
    }
    for (size_t i = 0; i < scheduler->reserved_residents.count; i++) {
        resident_release(scheduler, scheduler->reserved_residents.items[i]);
    }
    scheduler->spares.count = scheduler->reserved_residents.count = 0;
}

static void let_go_of_memory(void *object)
{
    give_up_reserve(object);
    residents_free(object);
}

static void destroy_scheduler(void *object)
{
    gantry_scheduler *scheduler = object;
    client_leave(&scheduler->client);
    policy_free(scheduler);
    arena_free(&scheduler->memory);
}

static gantry_status set_up(gantry_scheduler *scheduler, const char *devices)
{
    TRY(selection_parse("the scheduler's device list", devices, &scheduler->memory,
                        &scheduler->selection));
    TRY(policy_read_settings(scheduler));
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
        client_join(&created->client, runtime, let_go_of_memory);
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

gantry_status gantry_scheduler_reset(gantry_scheduler *scheduler)
{
    REQUIRE(scheduler);
    TRY(scheduler_enter(scheduler));
    give_up_reserve(scheduler);
    scheduler->lessons.count = 0;
    return scheduler_leave(scheduler, residents_clear_state(scheduler));
}

gantry_status scheduler_create_alone(const device *target, gantry_scheduler **scheduler)
{
    char devices[128];
    snprintf(devices, sizeof devices, "%s%s", target->name,
             device_is_fallback(target) ? "" : ",-" FALLBACK_BACKEND);
    return gantry_scheduler_create(target->plugin->runtime, devices, scheduler);
}
