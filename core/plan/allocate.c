/* A plan's memory: checked against the budgets, allocated or borrowed, and given back. */
#include "core/plan/plan.h"

#include <inttypes.h>

#define THREAD_START_SECONDS 10e-6

/* Pinned memory is scarce, so a larger arena on the host is left as it is. */
#define LARGEST_PINNED_ARENA (UINT64_C(256) << 20)

static uint64_t buffer_bytes(const domain *share, int index)
{
    return round_up(larger(share->working_bytes[index], 1), GANTRY_ALIGNMENT);
}

uint64_t working_bytes(const domain *share)
{
    uint64_t total = share->bridge_bytes;
    for (int i = 0; i < WORKING_BUFFERS; i++) {
        total += buffer_bytes(share, i);
    }
    return total;
}

/* The device that should pin one of the host's working buffers, if any. */
static device *pinner_of(const plan_body *body, const domain *share, int index)
{
    bool is_copied = index == HEAD_BUFFER ||
                     (index == ARENA_BUFFER && share->working_bytes[index] <= LARGEST_PINNED_ARENA);
    for (size_t i = 1; i < body->domain_count && is_copied && !share->pool->owner; i++) {
        if (body->domains[i].is_used) {
            return body->domains[i].pool->owner;
        }
    }
    return NULL;
}

/* A reserved buffer that served the same purpose. */
static spare *find_spare(const gantry_plan *plan, const domain *share, int index)
{
    const list *spares = &plan->scheduler->spares;
    for (size_t i = 0; i < spares->count; i++) {
        spare *reserved = spares->items[i];
        if (!reserved->is_lent && reserved->purpose == index &&
            reserved->buffer.pool == share->pool &&
            reserved->buffer.bytes >= buffer_bytes(share, index)) {
            return reserved;
        }
    }
    return NULL;
}

gantry_status check_budget(const gantry_plan *plan, const domain *share, uint64_t *excess)
{
    const plan_body *body = &plan->body;
    const pool *memory = share->pool;
    uint64_t residents = 0;
    uint64_t needed = 0;
    for (const domain *other = body->domains; other < body->domains + body->domain_count; other++) {
        if (other->is_used && other->pool->account == memory->account) {
            residents = smaller(residents + other->unallocated, TOO_MANY_BYTES);
            needed += other->bridge_bytes;
            for (int i = 0; i < WORKING_BUFFERS; i++) {
                needed = smaller(needed + (find_spare(plan, other, i) ? 0 : buffer_bytes(other, i)),
                                 TOO_MANY_BYTES);
            }
        }
    }
    needed += residents;
    uint64_t room = pool_room(memory);
    uint64_t largest =
        larger(share->working_bytes[ARENA_BUFFER], share->working_bytes[SCRATCH_BUFFER]);
    *excess =
        largest > memory->largest_allocation ? TOO_MANY_BYTES : needed - smaller(needed, room);
    if (largest > memory->largest_allocation) {
        return FAIL(GANTRY_ERROR_MEMORY,
                    "the plan needs a buffer of %" PRIu64 " bytes, but %s allows %" PRIu64, largest,
                    memory->name, memory->largest_allocation);
    }
    if (share->is_used && *excess) {
        return FAIL(GANTRY_ERROR_MEMORY,
                    "the plan needs %" PRIu64 " bytes of memory on %s (%" PRIu64
                    " for constants and state), but %" PRIu64 " are available",
                    needed, memory->name, residents, room);
    }
    return GANTRY_OK;
}

static gantry_status allocate_domain(gantry_plan *plan, domain *share)
{
    for (int i = 0; i < WORKING_BUFFERS; i++) {
        spare *reserved = share->borrowed[i] = find_spare(plan, share, i);
        if (reserved) {
            reserved->is_lent = true;
            share->working[i] = reserved->buffer;
        } else {
            TRY(buffer_allocate_pinned(share->pool, pinner_of(&plan->body, share, i),
                                       share->working_bytes[i], &share->working[i]));
        }
    }
    share->info.struct_size = sizeof share->info;
    share->info.device = share->pool->name;
    share->info.working_bytes = working_bytes(share);
    share->buffers = ARENA_NEW(&plan->body.memory, void *, share->sources.count);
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
                next->split->buffers = next->lane->domain->buffers;
                next->split->buffer_count = next->lane->domain->sources.count;
            }
        }
    }
}

gantry_status body_allocate(gantry_plan *plan)
{
    plan_body *body = &plan->body;
    for (size_t i = body->domain_count; i-- > 0;) {
        uint64_t excess;
        TRY(check_budget(plan, &body->domains[i], &excess));
    }
    list memories = {0};
    for (domain *share = body->domains; share < body->domains + body->domain_count; share++) {
        if (share->is_used) {
            TRY(allocate_domain(plan, share));
            TRY(list_append(&memories, &body->memory, &share->info));
        }
    }
    for (lane *user = body->lanes; user < body->lanes + body->lane_count; user++) {
        TRY(user->staged_bytes ? staging_open(&user->stage, user->device,
                                              smaller(user->staged_bytes / 4, STAGING_BYTES))
                               : GANTRY_OK);
    }
    for (size_t i = 0; i < body->crossings.count; i++) {
        crossing *way = body->crossings.items[i];
        TRY(bridge_open(way->lanes[0]->device, way->lanes[1]->device, way->transport, way->bytes,
                        &way->bridge));
    }
    TRY(residents_load(&body->residents));
    publish(body, &memories);
    /* So that runs allocate nothing; a job that one thread finishes sooner starts none. */
    if (plan->current->info.estimated_seconds > THREAD_START_SECONDS) {
        team_start(plan->client.runtime->team);
    }
    return GANTRY_OK;
}

gantry_status body_reserve(gantry_plan *plan)
{
    gantry_scheduler *scheduler = plan->scheduler;
    plan_body *body = &plan->body;
    for (size_t i = 0; i < body->residents.count; i++) {
        resident *kept = body->residents.items[i];
        TRY(list_append(&scheduler->reserved_residents, &scheduler->memory, kept));
        kept->plans++;
    }
    for (domain *share = body->domains; share < body->domains + body->domain_count; share++) {
        for (int i = 0; i < WORKING_BUFFERS && share->is_used; i++) {
            if (!share->borrowed[i]) {
                spare *reserved = arena_copy(
                    &scheduler->memory, &(spare){share->working[i], i, true, false}, sizeof(spare));
                TRY(list_append(&scheduler->spares, &scheduler->memory, reserved));
                share->borrowed[i] = reserved;
            }
        }
    }
    return GANTRY_OK;
}

static void release_programs(const variant *compiled)
{
    for (size_t i = 0; i < compiled->steps.count; i++) {
        const step *next = compiled->steps.items[i];
        device *target = next->lane->device;
        if (next->is_compiled) {
            trace_step(&target->plugin->runtime->log, "release a split on %s", target->name);
            device_lock(target);
            if (!target->plugin->is_abandoned) {
                target->plugin->table.release(target->context, next->program);
            }
            device_unlock(target);
        }
    }
}

void body_clear(gantry_plan *plan)
{
    plan_body *body = &plan->body;
    for (size_t i = 0; i < body->variants.count; i++) {
        release_programs(body->variants.items[i]);
    }
    for (size_t i = 0; i < body->port_count; i++) {
        gantry_release(body->ports[i].tensor);
    }
    for (size_t i = 0; i < body->crossings.count; i++) {
        bridge_close(&((crossing *)body->crossings.items[i])->bridge);
    }
    for (size_t i = 0; i < body->lane_count; i++) {
        staging_close(&body->lanes[i].stage);
    }
    for (size_t i = 0; i < body->domain_count; i++) {
        for (int j = 0; j < WORKING_BUFFERS; j++) {
            spare *reserved = body->domains[i].borrowed[j];
            if (reserved && !reserved->is_given_up) {
                reserved->is_lent = false;
            } else {
                buffer_free(&body->domains[i].working[j]);
            }
        }
    }
    for (size_t i = 0; i < body->residents.count; i++) {
        resident_release(plan->scheduler, body->residents.items[i]);
    }
    arena_free(&body->memory);
    *body = (plan_body){0};
}
