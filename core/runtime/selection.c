#include "core/runtime/selection.h"

#include "core/runtime/runtime.h"

#include <stdlib.h>
#include <string.h>

enum { HIGHEST_INDEX = 9999 };

bool term_parse(char *text, term *parsed)
{
    char *index = text;
    char *backend = strsep(&index, ":");
    backend = next_field(&backend, "");
    if (!backend) {
        return false;
    }
    for (char *letter = backend; *letter; letter++) {
        *letter = (char)(*letter >= 'A' && *letter <= 'Z' ? *letter - 'A' + 'a' : *letter);
    }
    *parsed = (term){backend, EVERY_DEVICE, false};
    return is_plugin_name(backend, strlen(backend)) &&
           (!index || parse_count(index, HIGHEST_INDEX, &parsed->index));
}

bool term_matches(const term *pattern, const char *backend, int index)
{
    return strcmp(pattern->backend, backend) == 0 &&
           (pattern->index == EVERY_DEVICE || pattern->index == index);
}

gantry_status selection_parse(const char *origin, const char *text, arena *memory,
                              selection *parsed)
{
    selection result = {.origin = origin};
    char *rest = arena_format(memory, "%s", text ? text : "");
    if (!rest) {
        return OUT_OF_MEMORY();
    }
    for (char *field; (field = next_field(&rest, ","));) {
        term next;
        if (!term_parse(field + (*field == '-'), &next)) {
            return FAIL(GANTRY_ERROR_SETTING,
                        "%s is \"%s\"; use a list like cuda:0,vulkan,cpu or -opencl,-cuda:1",
                        origin, text);
        }
        next.excludes = *field == '-';
        result.exclusive |= !next.excludes;
        TRY(list_append(&result.terms, memory, arena_copy(memory, &next, sizeof next)));
    }
    *parsed = result;
    return GANTRY_OK;
}

bool selection_allows(const selection *chosen, const char *backend, int index)
{
    bool allowed = !chosen->exclusive || strcmp(backend, FALLBACK_BACKEND) == 0;
    for (size_t i = 0; i < chosen->terms.count; i++) {
        const term *next = chosen->terms.items[i];
        if (next->excludes && term_matches(next, backend, index)) {
            return false;
        }
        allowed |= !next->excludes &&
                   term_matches(next, backend, index == EVERY_DEVICE ? next->index : index);
    }
    return allowed;
}

static int preference(const device *candidate)
{
    static const int by_kind[] = {
        [GANTRY_DEVICE_GPU] = 0,
        [GANTRY_DEVICE_ACCELERATOR] = 1,
        [GANTRY_DEVICE_INTEGRATED_GPU] = 2,
        [GANTRY_DEVICE_CPU] = 3,
        [GANTRY_DEVICE_SOFTWARE] = 4,
    };
    return device_is_fallback(candidate) ? 5 : by_kind[candidate->capabilities.kind];
}

static int compare_devices(const void *left, const void *right)
{
    const device *a = *(void *const *)left;
    const device *b = *(void *const *)right;
    if (preference(a) != preference(b)) {
        return preference(a) - preference(b);
    }
    if (a->capabilities.api_rank != b->capabilities.api_rank) {
        return a->capabilities.api_rank > b->capabilities.api_rank ? -1 : 1;
    }
    int by_backend = strcmp(a->plugin->name, b->plugin->name);
    return by_backend ? by_backend : a->index - b->index;
}

typedef struct search {
    gantry_runtime *runtime;
    const selection *chosen;
    arena *memory;
    list *devices;
} search;

static bool is_allowed(const search *wanted, const char *backend, int index)
{
    return selection_allows(wanted->chosen, backend, index) &&
           selection_allows(&wanted->runtime->backends, backend, index);
}

/* Appends the allowed devices that match `pattern`, or all if it is NULL, best first. */
static gantry_status append_matches(const search *wanted, const term *pattern)
{
    list *devices = wanted->devices;
    size_t first = devices->count;
    for (size_t i = 0; i < wanted->runtime->plugins.count; i++) {
        plugin *source = wanted->runtime->plugins.items[i];
        if (!source->library || !is_allowed(wanted, source->name, EVERY_DEVICE) ||
            (pattern && strcmp(pattern->backend, source->name) != 0)) {
            continue;
        }
        if (!pattern && (source->table.flags & GANTRY_PLUGIN_NEEDS_GPU) && !topology_has_gpu()) {
            continue;
        }
        TRY(plugin_probe(source));
        for (size_t j = 0; j < source->devices.count; j++) {
            device *candidate = source->devices.items[j];
            bool take = is_allowed(wanted, source->name, candidate->index) &&
                        (!pattern || term_matches(pattern, source->name, candidate->index));
            for (size_t k = 0; k < first; k++) {
                take = take && devices->items[k] != candidate;
            }
            TRY(take ? list_append(devices, wanted->memory, candidate) : GANTRY_OK);
        }
    }
    if (devices->count > first) {
        qsort(devices->items + first, devices->count - first, sizeof(void *), compare_devices);
    }
    return GANTRY_OK;
}

/* Fails, with the reason, unless a positive term names a device that could be used. */
static gantry_status check_present(gantry_runtime *runtime, const char *origin, const term *pattern)
{
    const char *backend = pattern->backend;
    plugin *source = plugin_find(runtime, backend);
    if (!source) {
        return FAIL(GANTRY_ERROR_DEVICE, "%s asks for %s, but no plugin gantry-%s.so is in %s",
                    origin, backend, backend, runtime->plugin_folders);
    }
    TRY(source->library ? plugin_probe(source) : GANTRY_OK);
    if (!source->info.loaded) {
        return FAIL(GANTRY_ERROR_DEVICE, "%s asks for %s, but %s is not usable: %s", origin,
                    backend, source->info.path, source->info.reason);
    }
    if (pattern->index >= (int)source->devices.count) {
        return FAIL(GANTRY_ERROR_DEVICE, "%s asks for %s:%d, but the last one is %s:%zu", origin,
                    backend, pattern->index, backend, source->devices.count - 1);
    }
    if (!selection_allows(&runtime->backends, backend, pattern->index)) {
        return FAIL(GANTRY_ERROR_DEVICE, "%s asks for %s:%d, but GANTRY_BACKENDS excludes it",
                    origin, backend, pattern->index);
    }
    return GANTRY_OK;
}

static gantry_status append_named(const search *wanted, const selection *order)
{
    for (size_t i = 0; i < order->terms.count; i++) {
        const term *pattern = order->terms.items[i];
        if (!pattern->excludes) {
            TRY(check_present(wanted->runtime, order->origin, pattern));
            TRY(append_matches(wanted, pattern));
        }
    }
    return append_matches(wanted, &(term){FALLBACK_BACKEND, EVERY_DEVICE, false});
}

/* Every real device, each through its best API. */
static gantry_status append_defaults(const search *wanted)
{
    TRY(append_matches(wanted, NULL));
    list *devices = wanted->devices;
    size_t kept = 0;
    for (size_t i = 0; i < devices->count; i++) {
        device *candidate = devices->items[i];
        bool keep = candidate->capabilities.kind != GANTRY_DEVICE_SOFTWARE;
        for (size_t j = 0; j < kept; j++) {
            keep = keep && !same_hardware(devices->items[j], candidate);
        }
        if (keep) {
            devices->items[kept++] = candidate;
        }
    }
    devices->count = kept;
    return GANTRY_OK;
}

gantry_status selection_resolve(gantry_runtime *runtime, const selection *chosen, arena *memory,
                                list *devices)
{
    list found = {0};
    search wanted = {runtime, chosen, memory, &found};
    const selection *order = chosen->exclusive ? chosen : &runtime->backends;
    TRY(order->exclusive ? append_named(&wanted, order) : append_defaults(&wanted));
    if (!found.count) {
        if (is_allowed(&wanted, FALLBACK_BACKEND, 0)) {
            TRY(check_present(runtime, "the fallback", &(term){FALLBACK_BACKEND, 0, false}));
        }
        return FAIL(GANTRY_ERROR_DEVICE, "%s leaves no device to use", chosen->origin);
    }
    *devices = found;
    return GANTRY_OK;
}

gantry_status selection_find(gantry_runtime *runtime, const char *name, device **found)
{
    char text[64];
    term named;
    if (snprintf(text, sizeof text, "%s", name) >= (int)sizeof text || !term_parse(text, &named)) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "\"%s\" is not the name of a device, such as cuda:0",
                    name);
    }
    named.index = named.index == EVERY_DEVICE ? 0 : named.index;
    TRY(check_present(runtime, "the caller", &named));
    *found = plugin_find(runtime, named.backend)->devices.items[named.index];
    return GANTRY_OK;
}
