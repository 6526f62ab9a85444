/* Gives each lease an offset in its domain's arena, by playing the run through an allocator whose
 * steps take constant time: free ranges are binned by size, and merge with their neighbours. */
#include "core/plan/planner.h"

#include <stdlib.h>

enum { BINS = 64, RANGES_TRIED = 8 };

typedef struct range {
    uint64_t offset;
    uint64_t bytes;
    bool is_free;
    struct range *below;
    struct range *above;
    struct range *next_free;
    struct range **free_link; /* what points to it in its bin */
} range;

typedef struct allocator {
    range *spare; /* each allocation makes at most one new range */
    range *top;
    range *bins[BINS];
} allocator;

static int bin_of(uint64_t bytes)
{
    return BINS - 1 - __builtin_clzll(bytes);
}

static void mark_free(allocator *heap, range *freed)
{
    range **bin = &heap->bins[bin_of(freed->bytes)];
    freed->is_free = true;
    freed->next_free = *bin;
    freed->free_link = bin;
    if (*bin) {
        (*bin)->free_link = &freed->next_free;
    }
    *bin = freed;
}

static void mark_taken(range *taken)
{
    taken->is_free = false;
    *taken->free_link = taken->next_free;
    if (taken->next_free) {
        taken->next_free->free_link = taken->free_link;
    }
}

static range *insert_above(allocator *heap, range *below, uint64_t bytes)
{
    range *added = heap->spare++;
    *added = (range){.offset = below->offset + below->bytes,
                     .bytes = bytes,
                     .below = below,
                     .above = below->above};
    *(added->above ? &added->above->below : &heap->top) = added;
    below->above = added;
    return added;
}

static void absorb_above(allocator *heap, range *kept)
{
    kept->bytes += kept->above->bytes;
    kept->above = kept->above->above;
    *(kept->above ? &kept->above->below : &heap->top) = kept;
}

static range *take(allocator *heap, uint64_t bytes)
{
    range *best = NULL;
    for (int bin = bin_of(bytes); bin < BINS && !best; bin++) {
        range *next = heap->bins[bin];
        for (int tried = 0; next && tried < RANGES_TRIED; next = next->next_free, tried++) {
            best = next->bytes >= bytes && (!best || next->bytes < best->bytes) ? next : best;
        }
    }
    best = !best && heap->top->is_free ? heap->top : best;
    if (!best) {
        return insert_above(heap, heap->top, bytes);
    }
    mark_taken(best);
    uint64_t had = best->bytes;
    best->bytes = bytes;
    if (had > bytes) {
        mark_free(heap, insert_above(heap, best, had - bytes));
    }
    return best;
}

static void give_back(allocator *heap, range *freed)
{
    if (freed->above && freed->above->is_free) {
        mark_taken(freed->above);
        absorb_above(heap, freed);
    }
    if (freed->below->is_free) {
        freed = freed->below;
        mark_taken(freed);
        absorb_above(heap, freed);
    }
    mark_free(heap, freed);
}

static int compare_times(size_t a_time, const lease *a, size_t b_time, const lease *b)
{
    return a_time != b_time ? (a_time < b_time ? -1 : 1) : (a->order < b->order ? -1 : 1);
}

static int by_first(const void *left, const void *right)
{
    const lease *a = *(void *const *)left;
    const lease *b = *(void *const *)right;
    return compare_times(a->first, a, b->first, b);
}

static int by_last(const void *left, const void *right)
{
    const lease *a = *(void *const *)left;
    const lease *b = *(void *const *)right;
    return compare_times(a->last, a, b->last, b);
}

/* Raises `*peak` to the arena's size. */
static gantry_status lay_out(arena *memory, const list *leases, bool reuses, uint64_t *peak)
{
    size_t count = leases->count;
    void **starting = leases->items;
    void **ending = arena_copy(memory, starting, count * sizeof *starting);
    range **held = ARENA_NEW(memory, range *, count);
    range *ranges = ARENA_NEW(memory, range, count + 1);
    if (!ending || !held || !ranges) {
        return OUT_OF_MEMORY();
    }
    qsort(starting, count, sizeof *starting, by_first);
    qsort(ending, count, sizeof *ending, by_last);

    /* The first range is an empty floor, so that every other has one below it. */
    allocator heap = {.spare = ranges + 1, .top = ranges};
    for (size_t started = 0, ended = 0; started < count && *peak < TOO_MANY_BYTES; started++) {
        const lease *next = starting[started];
        for (; reuses && ((const lease *)ending[ended])->last < next->first; ended++) {
            give_back(&heap, held[((const lease *)ending[ended])->order]);
        }
        const range *taken = held[next->order] =
            take(&heap, round_up(next->bytes, GANTRY_ALIGNMENT));
        next->location->offset = taken->offset;
        *peak = larger(*peak, taken->offset + taken->bytes);
    }
    return GANTRY_OK;
}

gantry_status lay_out_arenas(planner *pass)
{
    bool reuses = options_of(pass)->level >= GANTRY_LEVEL_STANDARD;
    for (size_t i = 0; i < pass->body->domain_count; i++) {
        uint64_t *peak = &pass->body->domains[i].working_bytes[ARENA_BUFFER];
        TRY(pass->leases[i].count ? lay_out(&pass->graph->memory, &pass->leases[i], reuses, peak)
                                  : GANTRY_OK);
    }
    return GANTRY_OK;
}
