/* Device lists, such as GANTRY_BACKENDS, and the devices that they choose. */
#ifndef CORE_RUNTIME_SELECTION_H
#define CORE_RUNTIME_SELECTION_H

#include "core/base/arena.h"

struct device;

#define FALLBACK_BACKEND "cpu"

enum { EVERY_DEVICE = -1 };

typedef struct term {
    const char *backend;
    int index;
    bool excludes;
} term;

typedef struct selection {
    const char *origin; /* what messages call it */
    list terms;
    bool exclusive; /* it has a positive term */
} selection;

/* Parses "cuda" or "cuda:0", in place. */
bool term_parse(char *text, term *parsed);

bool term_matches(const term *pattern, const char *backend, int index);

/* `text` may be NULL. */
gantry_status selection_parse(const char *origin, const char *text, arena *memory,
                              selection *parsed);

/* With EVERY_DEVICE: whether it may allow some device of the backend. */
bool selection_allows(const selection *chosen, const char *backend, int index);

/* Appends the devices that both `chosen` and the runtime's own selection allow, best first. Probes
 * only the plugins that it must. */
gantry_status selection_resolve(gantry_runtime *runtime, const selection *chosen, arena *memory,
                                list *devices);

/* The one device that a caller's text names; a backend alone means its first. */
gantry_status selection_find(gantry_runtime *runtime, const char *name, struct device **found);

#endif
