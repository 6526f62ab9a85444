/* What the caller asks of a scheduler's plans: options, pins, shards and preferences. */
#include "core/graph/ops.h"
#include "core/graph/tensor.h"
#include "core/plan/scheduler.h"

#include <fnmatch.h>
#include <math.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define CLASS_PREFIX "class:"

gantry_status gantry_scheduler_get_options(gantry_scheduler *scheduler,
                                           gantry_scheduler_options *options)
{
    REQUIRE(scheduler);
    REQUIRE_SIZED(options);
    TRY(scheduler_enter(scheduler));
    *options = scheduler->options;
    return scheduler_leave(scheduler, GANTRY_OK);
}

gantry_status gantry_scheduler_set_options(gantry_scheduler *scheduler,
                                           const gantry_scheduler_options *options)
{
    REQUIRE(scheduler);
    REQUIRE_SIZED(options);
    if ((unsigned)options->strategy > GANTRY_STRATEGY_LATENCY ||
        (unsigned)options->level > GANTRY_LEVEL_AGGRESSIVE || options->offload_min_batch < 0) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "the strategy, level or offload batch is out of range");
    }
    TRY(scheduler_enter(scheduler));
    scheduler->options = *options;
    scheduler->options.struct_size = sizeof *options;
    return scheduler_leave(scheduler, GANTRY_OK);
}

static gantry_status find_own_device(gantry_scheduler *scheduler, const char *name, device **found)
{
    REQUIRE(name);
    TRY(scheduler_find_devices(scheduler));
    TRY(selection_find(scheduler->client.runtime, name, found));
    for (size_t i = 0; i < scheduler->devices.count; i++) {
        if (scheduler->devices.items[i] == *found) {
            return GANTRY_OK;
        }
    }
    return FAIL(GANTRY_ERROR_DEVICE, "%s is not one of the scheduler's devices", (*found)->name);
}

static int compare_rules(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)((const rule *)left)->value;
    uintptr_t b = (uintptr_t)((const rule *)right)->value;
    return (a > b) - (a < b);
}

const rule *policy_rule(const gantry_scheduler *scheduler, const gantry_value *value)
{
    rule *const *found = tfind(&(rule){.value = value}, &scheduler->rules, compare_rules);
    return found ? *found : NULL;
}

static void destroy_rule(void *object)
{
    rule *gone = object;
    if (gone) {
        gantry_release(gone->value->graph);
        free(gone);
    }
}

static gantry_status fill_rule(gantry_scheduler *scheduler, rule *made, const char *const *devices,
                               const double *shares)
{
    char text[VALUE_TEXT_BYTES];
    const gantry_value *value = made->value;
    for (size_t i = 0; i < made->count; i++) {
        TRY(find_own_device(scheduler, devices[i], &made->parts[i].device));
        made->parts[i].share = shares[i];
        if (!(shares[i] > 0 && shares[i] < 1e300)) {
            return FAIL(GANTRY_ERROR_ARGUMENT, "share %zu is %g, not a positive number", i,
                        shares[i]);
        }
    }
    if ((value->op == OP_INPUT || value->op == OP_SIZE) && made->parts[0].device->pool->owner) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "%s comes from the host, and cannot be pinned to %s",
                    value_text(value, text), made->parts[0].device->name);
    }
    if (made->count > 1 && !(value->tensor && value->view.rank == 2 && is_whole(value))) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "%s is not a row-major constant matrix",
                    value_text(value, text));
    }
    return GANTRY_OK;
}

/* Sets `*unused` to the rule that is no longer wanted: the old one, or on failure the new. */
static gantry_status replace_rule(gantry_scheduler *scheduler, const gantry_value *value,
                                  size_t count, const char *const *devices, const double *shares,
                                  rule **unused)
{
    if (!count) {
        *unused = (rule *)policy_rule(scheduler, value);
        tdelete(&(rule){.value = value}, &scheduler->rules, compare_rules);
        return GANTRY_OK;
    }
    rule *made = *unused = calloc(1, sizeof *made + count * sizeof *made->parts);
    if (!made) {
        return OUT_OF_MEMORY();
    }
    made->value = value;
    made->count = count;
    handle_retain(value->graph);
    TRY(fill_rule(scheduler, made, devices, shares));
    rule **slot = tsearch(made, &scheduler->rules, compare_rules);
    if (!slot) {
        return OUT_OF_MEMORY();
    }
    *unused = *slot == made ? NULL : *slot;
    *slot = made;
    return GANTRY_OK;
}

static gantry_status set_rule(gantry_scheduler *scheduler, const gantry_value *value, size_t count,
                              const char *const *devices, const double *shares)
{
    TRY(scheduler_enter(scheduler));
    rule *unused = NULL;
    gantry_status status = scheduler_leave(
        scheduler, replace_rule(scheduler, value->root, count, devices, shares, &unused));
    destroy_rule(unused);
    return status;
}

gantry_status gantry_scheduler_pin(gantry_scheduler *scheduler, const gantry_value *value,
                                   const char *name)
{
    REQUIRE(scheduler);
    REQUIRE(value);
    return set_rule(scheduler, value, name != NULL, &name, &(double){1});
}

gantry_status gantry_scheduler_shard(gantry_scheduler *scheduler, const gantry_value *weights,
                                     size_t count, const char *const *devices, const double *shares)
{
    enum { MOST_SHARDS = 1024 };
    REQUIRE(scheduler);
    REQUIRE(weights);
    REQUIRE(devices);
    REQUIRE(shares);
    if (!count || count > MOST_SHARDS) {
        return FAIL(GANTRY_ERROR_LIMIT, "there must be 1 to %d shards, not %zu", MOST_SHARDS,
                    count);
    }
    return set_rule(scheduler, weights, count, devices, shares);
}

static gantry_status add_preference(gantry_scheduler *scheduler, const char *pattern,
                                    const char *name)
{
    static const char *const classes[] = {
        [GANTRY_CLASS_ELEMENTWISE] = "elementwise", [GANTRY_CLASS_REDUCTION] = "reduction",
        [GANTRY_CLASS_MEMORY] = "memory",           [GANTRY_CLASS_MATMUL] = "matmul",
        [GANTRY_CLASS_ATTENTION] = "attention",     [GANTRY_CLASS_CONVOLUTION] = "convolution"};
    preference added = {.op_class = -1};
    TRY(selection_find(scheduler->client.runtime, name, &added.device));
    if (strncasecmp(pattern, CLASS_PREFIX, strlen(CLASS_PREFIX)) == 0) {
        const char *wanted = pattern + strlen(CLASS_PREFIX);
        for (int i = 0; i < (int)(sizeof classes / sizeof *classes); i++) {
            added.op_class =
                strcasecmp(wanted + strspn(wanted, " "), classes[i]) == 0 ? i : added.op_class;
        }
        if (added.op_class < 0) {
            return FAIL(GANTRY_ERROR_ARGUMENT,
                        "\"%s\" is not elementwise, reduction, memory, matmul, attention or "
                        "convolution",
                        wanted);
        }
    } else {
        added.pattern = arena_format(&scheduler->memory, "%s", pattern);
        TRY(added.pattern ? GANTRY_OK : OUT_OF_MEMORY());
    }
    return list_append(&scheduler->preferences, &scheduler->memory,
                       arena_copy(&scheduler->memory, &added, sizeof added));
}

gantry_status gantry_scheduler_prefer(gantry_scheduler *scheduler, const char *pattern,
                                      const char *name)
{
    REQUIRE(scheduler);
    REQUIRE(pattern);
    TRY(scheduler_enter(scheduler));
    /* Only here: the setting is for all schedulers, whatever their devices. */
    device *own;
    gantry_status status = find_own_device(scheduler, name, &own);
    return scheduler_leave(scheduler,
                           status == GANTRY_OK ? add_preference(scheduler, pattern, name) : status);
}

bool preference_matches(const preference *wish, const gantry_value *value)
{
    if (!wish->pattern) {
        return (int)op_of(value->op)->info.op_class == wish->op_class;
    }
    bool matches = value->name && fnmatch(wish->pattern, value->name, 0) == 0;
    for (size_t i = 0; i < value->input_count && !matches; i++) {
        const gantry_value *root = value->inputs[i]->root;
        matches = (root->tensor || is_state(root)) && root->name &&
                  fnmatch(wish->pattern, root->name, 0) == 0;
    }
    return matches;
}

gantry_status policy_read_settings(gantry_scheduler *scheduler)
{
    const gantry_runtime *runtime = scheduler->client.runtime;
    const char *text = settings_value(&runtime->settings, NULL, "PREFER");
    char *rest = arena_format(&scheduler->memory, "%s", text ? text : "");
    if (!rest) {
        return OUT_OF_MEMORY();
    }
    scheduler->options = runtime->scheduling;
    for (char *name; (name = next_field(&rest, ","));) {
        char *pattern = strsep(&name, "=");
        pattern = next_field(&pattern, "");
        name = next_field(&name, "");
        if (!pattern || !name) {
            return FAIL(
                GANTRY_ERROR_SETTING,
                "GANTRY_PREFER is \"%s\"; use a list like blk.0.*=cpu,class:attention=cuda:0",
                text);
        }
        if (add_preference(scheduler, pattern, name) != GANTRY_OK) {
            return FAIL(GANTRY_ERROR_SETTING, "GANTRY_PREFER: %s", gantry_error_message());
        }
    }
    return GANTRY_OK;
}

void policy_free(gantry_scheduler *scheduler)
{
    tdestroy(scheduler->rules, destroy_rule);
}
