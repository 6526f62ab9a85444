/* Makes a plan: runs the passes for each variant, checks the budgets, and allocates. */
#include "core/graph/dtype.h"
#include "core/plan/planner.h"

#include <inttypes.h>

/* The least that a run costs on any other device: a launch and a wait, and the bus. */
#define OFFLOAD_SECONDS 20e-6
#define OFFLOAD_BYTES_PER_SECOND 25e9

static void release_programs(const variant *compiled)
{
    for (size_t i = 0; i < compiled->steps.count; i++) {
        const step *next = compiled->steps.items[i];
        if (next->is_compiled) {
            const plugin *source = next->device->plugin;
            trace_step(&source->runtime->log, "release a split on %s", next->device->name);
            device_lock(next->device);
            source->table.release(next->device->context, next->program);
            device_unlock(next->device);
        }
    }
}

static void clear_body(gantry_plan *plan)
{
    plan_body *body = &plan->body;
    for (size_t i = 0; i < body->variants.count; i++) {
        release_programs(body->variants.items[i]);
    }
    for (size_t i = 0; i < body->port_count; i++) {
        gantry_release(body->ports[i].tensor);
    }
    for (size_t i = 0; i < body->domain_count; i++) {
        for (int j = 0; j < WORKING_BUFFERS; j++) {
            buffer_free(&body->domains[i].working[j]);
        }
    }
    for (size_t i = 0; i < body->residents.count; i++) {
        resident_release(plan->scheduler, body->residents.items[i]);
    }
    arena_free(&body->memory);
    *body = (plan_body){0};
}

static void let_go_of_body(void *object)
{
    gantry_plan *plan = object;
    pthread_mutex_lock(&plan->scheduler->lock);
    clear_body(plan);
    pthread_mutex_unlock(&plan->scheduler->lock);
}

static void destroy_plan(void *object)
{
    gantry_plan *plan = object;
    client_leave(&plan->client);
    gantry_release(plan->scheduler);
    gantry_release(plan->graph);
}

static double port_bytes(const gantry_value *value)
{
    return (double)view_elements(&value->graph->sizes, &value->view) *
           (double)dtype_bytes(value->dtype);
}

/* Whether the CPU would be done before another device had the inputs and gave the outputs back. */
static bool is_too_small_to_offload(const planning *shared, const device *cpu)
{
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
        bytes += value->op == OP_INPUT ? port_bytes(value) : 0;
        seconds += is_leaf(value) ? 0 : op_seconds(value, &cpu->capabilities);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        bytes += port_bytes(((const graph_output *)graph->outputs.items[i])->value);
    }
    return seconds < OFFLOAD_SECONDS + bytes / OFFLOAD_BYTES_PER_SECOND;
}

static gantry_status choose_candidates(planning *shared)
{
    gantry_scheduler *scheduler = shared->plan->scheduler;
    void *cpu = scheduler_fallback(scheduler);
    list devices = {.items = &cpu, .count = 1};
    shared->first_reason = "the job is too small to gain from another device";
    if (scheduler_has_priority(scheduler) || !cpu || !is_too_small_to_offload(shared, cpu)) {
        TRY(scheduler_find_devices(scheduler));
        devices = scheduler->devices;
        shared->first_reason = devices.count > 1 ? "first in priority" : "the only device selected";
    }
    shared->candidates = ARENA_NEW(&shared->memory, candidate, devices.count);
    if (!shared->candidates) {
        return OUT_OF_MEMORY();
    }
    for (; shared->candidate_count < devices.count; shared->candidate_count++) {
        shared->candidates[shared->candidate_count].device = devices.items[shared->candidate_count];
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
    TRY(place(pass));
    TRY(fuse(pass));
    TRY(emit(pass));
    TRY(split(pass));
    TRY(lay_out_arenas(pass));
    return finish_splits(pass);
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
    if (!body->domains) {
        return OUT_OF_MEMORY();
    }
    TRY(add_domain(body, &plan->client.runtime->host_pool));
    for (size_t i = 0; i < shared->candidate_count; i++) {
        pool *memory = shared->candidates[i].device->pool;
        TRY(memory->owner ? add_domain(body, memory) : GANTRY_OK);
    }
    TRY(ports_create(plan));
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

static uint64_t working_bytes(const domain *share)
{
    uint64_t total = 0;
    for (int i = 0; i < WORKING_BUFFERS; i++) {
        total += round_up(larger(share->working_bytes[i], 1), GANTRY_ALIGNMENT);
    }
    return total;
}

static gantry_status check_budget(const domain *share)
{
    const pool *memory = share->pool;
    uint64_t needed = share->unallocated + working_bytes(share);
    uint64_t largest =
        larger(share->working_bytes[ARENA_BUFFER], share->working_bytes[SCRATCH_BUFFER]);
    largest = larger(largest, share->open_constants ? share->open_constants->bytes : 0);
    if (share->is_used && needed > pool_room(memory)) {
        return FAIL(GANTRY_ERROR_MEMORY,
                    "the plan needs %" PRIu64 " bytes of memory on %s (%" PRIu64
                    " for constants and state), but %" PRIu64 " are available",
                    needed, memory->name, share->unallocated, pool_room(memory));
    }
    if (largest > memory->largest_allocation) {
        return FAIL(GANTRY_ERROR_MEMORY,
                    "the plan needs a buffer of %" PRIu64 " bytes, but %s allows %" PRIu64, largest,
                    memory->name, memory->largest_allocation);
    }
    return GANTRY_OK;
}

/* A device's working memory is known only after placement. Where it did not fit, the next attempt
 * keeps more room for it, and in the end passes the device over. */
static bool make_more_room(planning *shared)
{
    bool changed = false;
    for (size_t i = 0; i + 1 < shared->candidate_count; i++) {
        candidate *option = &shared->candidates[i];
        const domain *share = domain_of(&shared->plan->body, option->device->pool);
        if (share->pool->owner && check_budget(share) != GANTRY_OK &&
            option->headroom <= share->pool->budget) {
            option->headroom = larger(working_bytes(share), 2 * option->headroom);
            changed = true;
        }
    }
    return changed;
}

static gantry_status allocate_domain(plan_body *body, domain *share, device *reader)
{
    for (int i = 0; i < WORKING_BUFFERS; i++) {
        TRY(i == HEAD_BUFFER && !share->pool->owner
                ? buffer_allocate_pinned(share->pool, reader, share->working_bytes[i],
                                         &share->working[i])
                : buffer_allocate(share->pool, share->working_bytes[i], &share->working[i]));
    }
    share->info.struct_size = sizeof share->info;
    share->info.device = share->pool->name;
    share->info.working_bytes = working_bytes(share);
    share->buffers = ARENA_NEW(&body->memory, void *, share->sources.count);
    return share->buffers ? GANTRY_OK : OUT_OF_MEMORY();
}

/* Everything has its memory now, so the buffer tables and what refers to them can be filled in. */
static void publish(plan_body *body, const list *memories)
{
    for (port *next = body->ports; next < body->ports + body->port_count; next++) {
        next->memory = (char *)body->domains[0].working[HEAD_BUFFER].handle + next->offset;
    }
    for (domain *share = body->domains; share < body->domains + body->domain_count; share++) {
        for (size_t i = 0; share->is_used && i < share->sources.count; i++) {
            share->buffers[i] = *(void **)share->sources.items[i];
        }
    }
    for (size_t i = 0; i < body->variants.count; i++) {
        variant *each = body->variants.items[i];
        each->info.memory_count = memories->count;
        each->info.memories = (const gantry_memory_info *const *)memories->items;
        for (size_t j = 0; j < each->steps.count; j++) {
            const step *next = each->steps.items[j];
            if (next->split) {
                next->split->buffers = next->domain->buffers;
                next->split->buffer_count = next->domain->sources.count;
            }
        }
    }
}

static gantry_status allocate_body(gantry_plan *plan)
{
    plan_body *body = &plan->body;
    device *reader = NULL;
    for (size_t i = body->domain_count; i-- > 0;) {
        TRY(check_budget(&body->domains[i]));
        reader = i && body->domains[i].is_used ? body->domains[i].pool->owner : reader;
    }
    list memories = {0};
    for (domain *share = body->domains; share < body->domains + body->domain_count; share++) {
        if (share->is_used) {
            TRY(allocate_domain(body, share, reader));
            TRY(list_append(&memories, &body->memory, &share->info));
        }
    }
    TRY(residents_load(plan->client.runtime, &body->residents));
    publish(body, &memories);
    return GANTRY_OK;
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
    do {
        clear_body(plan);
        TRY(draft_body(shared));
    } while (make_more_room(shared));
    return allocate_body(plan);
}

gantry_status gantry_plan_create(gantry_scheduler *scheduler, const gantry_graph *graph,
                                 gantry_plan **plan)
{
    REQUIRE(scheduler);
    REQUIRE(graph);
    REQUIRE(plan);
    TRY(gantry_graph_status(graph));
    TRY(scheduler_enter(scheduler));
    planning shared = {.plan = handle_create(sizeof(gantry_plan), destroy_plan)};
    gantry_status status = shared.plan ? GANTRY_OK : OUT_OF_MEMORY();
    if (shared.plan) {
        shared.plan->scheduler = handle_retain(scheduler);
        shared.plan->graph = handle_retain(graph);
        client_join(&shared.plan->client, scheduler->client.runtime, let_go_of_body);
        status = make_body(&shared);
        if (status != GANTRY_OK) {
            clear_body(shared.plan); /* before another plan can find its unloaded residents */
        }
    }
    arena_free(&shared.memory);
    if (scheduler_leave(scheduler, status) == GANTRY_OK) {
        *plan = shared.plan;
    } else {
        gantry_release(shared.plan);
    }
    return status;
}
