/* Goes through the cases that a filter selects. */
#include "cases.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

struct suite {
    gantry_runtime *runtime; /* NULL while the cases are only counted */
    const conform_options *options;
    char devices[128];
    size_t index;
    size_t count;
    conform_totals totals;
};

/* Each case has its own seed, so that it is the same under any filter. */
static uint64_t seed_of(uint64_t seed, const char *name)
{
    for (; *name; name++) {
        seed = next_random(&seed) + (unsigned char)*name;
    }
    return next_random(&seed);
}

static void run_and_report(suite *s, const recipe *r, const char *name)
{
    enum { CAUSE_LENGTH = 1024 };
    char description[CAUSE_LENGTH + 256];
    uint64_t seed = s->options->seed;
    conform_outcome outcome =
        run_case(s->runtime, s->devices, r, seed_of(seed, name), description, CAUSE_LENGTH);
    if (outcome == CONFORM_FAILED) {
        size_t length = strlen(description);
        snprintf(description + length, sizeof description - length,
                 " (repeat with seed %" PRIu64 " and filter %s)", seed, name);
    }
    s->totals.passed += outcome == CONFORM_PASSED;
    s->totals.failed += outcome == CONFORM_FAILED;
    s->totals.skipped += outcome == CONFORM_SKIPPED;
    conform_result result = {name, outcome, description, s->index++, s->count};
    if (s->options->report) {
        s->options->report(s->options->context, &result);
    }
}

void add_case(suite *s, recipe r, const char *name_format, ...)
{
    char name[128];
    va_list arguments;
    va_start(arguments, name_format);
    vsnprintf(name, sizeof name, name_format, arguments);
    va_end(arguments);
    if (s->options->filter && !strcasestr(name, s->options->filter)) {
        return;
    }
    r.rounds = r.rounds ? r.rounds : 2;
    if (s->runtime) {
        run_and_report(s, &r, name);
    } else {
        s->count++;
    }
}

void add_cases(suite *s, recipe r, const char *name, uint64_t dtypes)
{
    for (r.dtype = 0; r.dtype < GANTRY_DTYPE_LIMIT; r.dtype++) {
        if (dtype_in(r.dtype, dtypes)) {
            add_case(s, r, "%s/%s", name, dtype_name(r.dtype));
        }
    }
}

static void list_cases(suite *s)
{
    list_elementwise_cases(s);
    list_memory_cases(s);
    list_row_cases(s);
    list_product_cases(s);
    list_window_cases(s);
    list_graph_cases(s);
}

static gantry_status name_devices(suite *s, const char *device)
{
    device += strspn(device, " \t");
    if (!*device || *device == '-' || strchr(device, ',') || strlen(device) > 100) {
        return gantry_fail(GANTRY_ERROR_ARGUMENT, "\"%.100s\" is not the name of a device", device);
    }
    bool is_cpu = strcspn(device, ": \t") == 3 && strncasecmp(device, "cpu", 3) == 0;
    snprintf(s->devices, sizeof s->devices, "%s%s", device, is_cpu ? "" : ",-cpu");
    return GANTRY_OK;
}

gantry_status conform_run(gantry_runtime *runtime, const conform_options *options,
                          conform_totals *totals)
{
    suite s = {.options = options};
    list_cases(&s);
    if (s.count == 0) {
        return gantry_fail(GANTRY_ERROR_ARGUMENT, "no case has \"%s\" in its name",
                           options->filter);
    }
    gantry_scheduler *scheduler = NULL; /* shows that the device is there, and keeps it open */
    gantry_status status = name_devices(&s, options->device);
    if (status == GANTRY_OK) {
        status = gantry_scheduler_create(runtime, s.devices, &scheduler);
    }
    if (status == GANTRY_OK) {
        s.runtime = runtime;
        list_cases(&s);
        *totals = s.totals;
    }
    gantry_release(scheduler);
    return status;
}
