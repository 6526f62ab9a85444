/* Makes a plan: runs the passes for each variant, again if the result does not fit. */
#include "core/graph/dtype.h"
#include "core/plan/planner.h"

/* The least that a run costs on any other device: a launch and a wait, and the bus. */
#define OFFLOAD_SECONDS 20e-6
#define OFFLOAD_BYTES_PER_SECOND 25e9

static void destroy_plan(void *object);

gantry_status plan_check(const gantry_plan *plan)
{
    return handle_check(plan, destroy_plan, "plan");
}

gantry_status plan_enter(gantry_plan *plan)
{
    TRY(plan_check(plan));
    TRY(runtime_enter(plan->client.runtime));
    pthread_mutex_lock(&plan->lock);
    return GANTRY_OK;
}

gantry_status plan_leave(gantry_plan *plan, gantry_status result)
{
    pthread_mutex_unlock(&plan->lock);
    runtime_leave(plan->client.runtime);
    return result;
}

static void let_go_of_body(void *object)
{
    gantry_plan *plan = object;
    pthread_mutex_lock(&plan->background.lock);
    if (plan->background.is_started) {
        pthread_join(plan->background.thread, NULL);
        plan->background.is_started = false;
    }
    pthread_mutex_unlock(&plan->background.lock);
    pthread_mutex_lock(&plan->scheduler->lock);
    body_clear(plan);
    pthread_mutex_unlock(&plan->scheduler->lock);
}

static void destroy_plan(void *object)
{
    gantry_plan *plan = object;
    client_leave(&plan->client);
    gantry_release(plan->scheduler);
    gantry_release(plan->graph);
}

/* Whether the CPU would be done before another device had the inputs and gave the outputs back. */
static bool is_too_small_to_offload(const planning *shared, device *fallback)
{
    lane cpu = {.device = fallback};
    cpu.rates = scheduler_rates(shared->plan->scheduler, fallback, &cpu.is_measured);
    const gantry_graph *graph = shared->plan->graph;
    double seconds = 0;
    double bytes = 0;
    for (size_t i = 0; i < graph->values.count; i++) {
        const gantry_value *value = graph->values.items[i];
        if (!shared->is_live[i] || is_view(value)) {
            continue;
        }
        /* State belongs with the scheduler's other plans, which may be large. */
        if (value->op == OP_STATE) {
            return false;
        }
        bytes += value->op == OP_INPUT ? value_bytes(value) : 0;
        seconds += is_leaf(value)
                       ? 0
                       : work_seconds(&cpu, compute_seconds(&cpu, value), op_cost_of(value).bytes);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        bytes += value_bytes(((const graph_output *)graph->outputs.items[i])->value);
    }
    return seconds < OFFLOAD_SECONDS + bytes / OFFLOAD_BYTES_PER_SECOND;
}

static gantry_status choose_candidates(planning *shared)
{
    gantry_scheduler *scheduler = shared->plan->scheduler;
    void *cpu = scheduler_fallback(scheduler);
    list devices = {.items = &cpu, .count = 1};
    shared->first_reason = "the job is too small to gain from another device";
    bool has_wishes = scheduler_has_priority(scheduler) || scheduler->rules ||
                      scheduler->options.strategy != GANTRY_STRATEGY_AUTO;
    if (has_wishes || !cpu || !is_too_small_to_offload(shared, cpu)) {
        TRY(scheduler_find_devices(scheduler));
        devices = scheduler->devices;
        shared->first_reason = devices.count > 1 ? "first in priority" : "the only device selected";
    }
    shared->candidates = ARENA_NEW(&shared->memory, candidate, devices.count);
    if (!shared->candidates) {
        return OUT_OF_MEMORY();
    }
    for (size_t i = 0; i < devices.count; i++) {
        if (device_check(devices.items[i]) == GANTRY_OK) {
            shared->candidates[shared->candidate_count++].device = devices.items[i];
        } else if (!shared->candidate_count) {
            shared->first_reason = "first of the devices that are not lost";
        }
    }
    return shared->candidate_count ? GANTRY_OK : GANTRY_ERROR_DEVICE;
}

/* After the candidates are chosen, so that whatever passes here lies on one of them. */
static gantry_status check_nothing_is_lost(const planning *shared)
{
    const gantry_plan *plan = shared->plan;
    for (size_t i = 0; i < plan->graph->values.count; i++) {
        const gantry_value *value = plan->graph->values.items[i];
        const rule *wish = shared->is_live[i] ? policy_rule(plan->scheduler, value) : NULL;
        for (size_t part = 0; wish && part < wish->count; part++) {
            if (device_check(wish->parts[part].device) != GANTRY_OK) {
                return FAIL(GANTRY_ERROR_DEVICE, "a pin is impossible: %s", gantry_error_message());
            }
        }
        const resident *state = shared->is_live[i] && value->op == OP_STATE
                                    ? resident_find(plan->scheduler, &(lodging){.source = value})
                                    : NULL;
        if (state && pool_is_lost(state->pool)) {
            return FAIL(GANTRY_ERROR_STATE,
                        "state '%s' was lost with %s; see gantry_scheduler_clear_state()",
                        state->state, state->pool->name);
        }
    }
    return GANTRY_OK;
}

static gantry_status add_domain(plan_body *body, pool *memory)
{
    domain *added = &body->domains[body->domain_count++];
    added->pool = memory;
    added->is_used = !memory->owner;
    for (int i = 0; i < WORKING_BUFFERS; i++) {
        TRY(list_append(&added->sources, &body->memory, &added->working[i].handle));
    }
    return GANTRY_OK;
}

static gantry_status run_passes(planner *pass)
{
    static const struct {
        const char *name;
        gantry_status (*run)(planner *);
    } passes[] = {{"specialize", specialize},
                  {"survey", survey},
                  {"assign", assign},
                  {"place", place},
                  {"fuse", fuse},
                  {"emit", emit},
                  {"order", order},
                  {"split", split},
                  {"lay out", lay_out_arenas},
                  {"finish", finish},
                  {"list values", list_values}};
    for (size_t i = 0; i < sizeof passes / sizeof *passes; i++) {
        trace_step(&pass->shared->plan->client.runtime->log, "plan: %s", passes[i].name);
        TRY(passes[i].run(pass));
    }
    return GANTRY_OK;
}

static gantry_status add_variant(planning *shared, int64_t bucket)
{
    gantry_plan *plan = shared->plan;
    variant *added = ARENA_NEW(&plan->body.memory, variant, 1);
    if (!added || list_append(&plan->body.variants, &plan->body.memory, added) != GANTRY_OK) {
        return OUT_OF_MEMORY();
    }
    added->sizes = plan->graph->sizes;
    for (named_size *size = added->sizes.sizes; size < added->sizes.sizes + added->sizes.count;
         size++) {
        size->bound = size->base == plan->specializing ? bucket * size->factor : size->bound;
    }
    planner pass = {.shared = shared, .body = &plan->body, .variant = added};
    TRY(gantry_graph_create(&pass.graph));
    pass.graph->sizes = added->sizes;
    gantry_status status = run_passes(&pass);
    gantry_release(pass.graph);
    return status;
}

static gantry_status draft_body(planning *shared)
{
    gantry_plan *plan = shared->plan;
    plan_body *body = &plan->body;
    plan->scheduler->planning_run++;
    body->domains = ARENA_NEW(&body->memory, domain, shared->candidate_count + 1);
    body->lanes = ARENA_NEW(&body->memory, lane, shared->candidate_count);
    if (!body->domains || !body->lanes) {
        return OUT_OF_MEMORY();
    }
    TRY(add_domain(body, &plan->client.runtime->host_pool));
    for (; body->lane_count < shared->candidate_count; body->lane_count++) {
        lane *added = &body->lanes[body->lane_count];
        added->device = shared->candidates[body->lane_count].device;
        added->rates = scheduler_rates(plan->scheduler, added->device, &added->is_measured);
        TRY(added->device->pool->owner ? add_domain(body, added->device->pool) : GANTRY_OK);
        added->domain = &body->domains[pool_index(body, added->device->pool)];
    }
    TRY(ports_create(plan));
    for (size_t i = 1; i < body->domain_count; i++) {
        body->domains[i].working_bytes[HEAD_BUFFER] = body->head_capacity;
    }
    /* The bound, then each power of two below it. */
    int64_t bucket = plan->specializing == GANTRY_FIXED ? 1 : plan->sizes[plan->specializing];
    TRY(add_variant(shared, bucket));
    plan->current = body->variants.items[0];
    while (bucket > 1) {
        bucket = INT64_C(1) << (63 - __builtin_clzll((uint64_t)bucket - 1));
        TRY(add_variant(shared, bucket));
    }
    return GANTRY_OK;
}

/* A device's working memory is known only after placement. Where it did not fit, the next attempt
 * keeps more room for it, and in the end passes the device over. */
static bool make_more_room(planning *shared)
{
    bool changed = false;
    for (size_t i = 0; i < shared->candidate_count; i++) {
        candidate *option = &shared->candidates[i];
        const domain *share = shared->plan->body.lanes[i].domain;
        uint64_t excess;
        if (shared->plan->body.domain_count > 1 &&
            check_budget(shared->plan, share, &excess) != GANTRY_OK &&
            option->headroom <= pool_room(share->pool)) {
            uint64_t working = working_bytes(share);
            option->headroom = option->headroom < working && excess < TOO_MANY_BYTES
                                   ? working
                                   : option->headroom + larger(excess, option->headroom / 8);
            changed = true;
        }
    }
    return changed;
}

static size_t count_broken(const planning *shared)
{
    size_t broken = 0;
    for (size_t i = 0; i < shared->candidate_count; i++) {
        broken += shared->candidates[i].is_broken;
    }
    return broken;
}

static gantry_status make_body(planning *shared)
{
    gantry_plan *plan = shared->plan;
    const size_table *sizes = &plan->graph->sizes;
    plan->specializing = GANTRY_FIXED;
    for (int i = 0; i < sizes->count; i++) {
        plan->sizes[i] = sizes->sizes[i].bound;
        if (sizes->sizes[i].kind == GANTRY_SIZE_SPECIALIZING) {
            plan->specializing = sizes->sizes[i].base;
        }
    }
    TRY(find_live_values(shared));
    TRY(choose_candidates(shared));
    TRY(check_nothing_is_lost(shared));
    for (bool again = true; again;) {
        size_t broken = count_broken(shared);
        body_clear(plan);
        gantry_status status = draft_body(shared);
        again = count_broken(shared) > broken;
        TRY(again ? GANTRY_OK : status);
        again = again || make_more_room(shared);
    }
    return body_allocate(plan);
}

/* With `plan` NULL, only the plan's memory is kept, by the scheduler. */
static gantry_status create(gantry_scheduler *scheduler, const gantry_graph *graph,
                            gantry_plan **plan)
{
    TRY(gantry_graph_status(graph));
    TRY(scheduler_enter(scheduler));
    gantry_plan *created = handle_create(sizeof *created, destroy_plan);
    if (!created) {
        return scheduler_leave(scheduler, OUT_OF_MEMORY());
    }
    created->scheduler = handle_retain(scheduler);
    created->graph = handle_retain(graph);
    created->value_count = graph->values.count;
    created->options = scheduler->options;
    pthread_mutex_init(&created->lock, NULL);
    pthread_mutex_init(&created->background.lock, NULL);
    sem_init(&created->background.has_entered, 0, 0);
    client_join(&created->client, scheduler->client.runtime, let_go_of_body);

    planning shared = {.plan = created};
    gantry_status status = make_body(&shared);
    status = status == GANTRY_OK && !plan ? body_reserve(created) : status;
    if (status != GANTRY_OK) {
        body_clear(created); /* before another plan can find its unloaded residents */
    }
    arena_free(&shared.memory);
    if (scheduler_leave(scheduler, status) == GANTRY_OK && plan) {
        *plan = created;
    } else {
        gantry_release(created);
    }
    return status;
}

gantry_status gantry_plan_create(gantry_scheduler *scheduler, const gantry_graph *graph,
                                 gantry_plan **plan)
{
    REQUIRE(scheduler);
    REQUIRE(graph);
    REQUIRE(plan);
    return create(scheduler, graph, plan);
}

gantry_status gantry_scheduler_reserve(gantry_scheduler *scheduler, const gantry_graph *graph)
{
    REQUIRE(scheduler);
    REQUIRE(graph);
    return create(scheduler, graph, NULL);
}

gantry_status gantry_plan_describe(gantry_plan *plan, const gantry_plan_info **info)
{
    REQUIRE(plan);
    REQUIRE(info);
    TRY(plan_enter(plan));
    *info = &plan->current->info;
    return plan_leave(plan, GANTRY_OK);
}

gantry_status gantry_plan_locate(gantry_plan *plan, const gantry_value *value, const char **name)
{
    REQUIRE(plan);
    REQUIRE(value);
    REQUIRE(name);
    TRY(plan_enter(plan));
    bool is_planned = value->graph == plan->graph && value->index < plan->value_count;
    const char *found = is_planned ? plan->current->places[value->index] : NULL;
    *name = found ? found : *name;
    return plan_leave(
        plan, found ? GANTRY_OK
                    : FAIL(GANTRY_ERROR_ARGUMENT, "the plan does not compute or use this value"));
}
