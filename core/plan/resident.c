#include "core/plan/resident.h"

#include "core/graph/dtype.h"
#include "core/graph/packing.h"
#include "core/graph/tensor.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare_addresses(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static int compare_preparations(const preparation *a, const preparation *b)
{
    const gantry_operand *x = &a->weights;
    const gantry_operand *y = &b->weights;
    int order = compare_addresses(a->device, b->device);
    order = order ? order : memcmp(&x->offset, &y->offset, sizeof x->offset);
    order = order ? order : memcmp(x->shape, y->shape, sizeof x->shape);
    order = order ? order : memcmp(x->strides, y->strides, sizeof x->strides);
    return order || !x->form || !y->form ? order : memcmp(&x->form, &y->form, sizeof x->form);
}

static preparation preparation_of(const lodging *wanted)
{
    return wanted->prepared ? *wanted->prepared : (preparation){0};
}

static int compare_keys(const void *left, const void *right)
{
    const resident *a = left;
    const resident *b = right;
    if (!a->tensor || !b->tensor) {
        return a->tensor || b->tensor ? compare_addresses(a->tensor, b->tensor)
                                      : strcmp(a->state, b->state);
    }
    /* Each plan makes its own handles on the rows of a matrix that is cut. */
    int order = compare_addresses(a->tensor->whole, b->tensor->whole);
    order = order ? order : compare_addresses(a->tensor->lowest, b->tensor->lowest);
    order = order ? order
                  : (a->tensor->bytes > b->tensor->bytes) - (a->tensor->bytes < b->tensor->bytes);
    order = order ? order : compare_addresses(a->pool, b->pool);
    order = order ? order : a->packed - b->packed;
    return order ? order : compare_preparations(&a->prepared, &b->prepared);
}

resident *resident_find(const gantry_scheduler *scheduler, const lodging *wanted)
{
    resident key = {.tensor = wanted->source->tensor,
                    .packed = wanted->packed,
                    .prepared = preparation_of(wanted),
                    .state = (char *)wanted->source->key,
                    .pool = wanted->pool};
    resident *const *found = tfind(&key, &scheduler->residents, compare_keys);
    return found ? *found : NULL;
}

static bool is_used_in_place(const lodging *wanted)
{
    const gantry_tensor *tensor = wanted->source->tensor;
    return tensor && tensor->is_aligned && !wanted->pool->owner && !wanted->pinner &&
           !wanted->prepared &&
           (!block_format_of(tensor->info.dtype) ||
            (wanted->packed && (tensor->info.flags & GANTRY_TENSOR_PACKED)));
}

static uint64_t stored_bytes(const lodging *wanted)
{
    if (wanted->prepared) {
        return wanted->prepared->bytes;
    }
    const gantry_value *source = wanted->source;
    const block_format *format =
        source->tensor ? block_format_of(source->tensor->info.dtype) : NULL;
    if (format && wanted->packed) {
        return packed_bytes(format, source->view.shape[0], source->view.shape[1]);
    }
    if (source->tensor && !format) {
        return source->tensor->bytes;
    }
    return (uint64_t)view_elements(NULL, &source->view) * dtype_bytes(source->dtype);
}

uint64_t resident_footprint(const lodging *wanted)
{
    return is_used_in_place(wanted) ? 0
                                    : round_up(larger(stored_bytes(wanted), 1), GANTRY_ALIGNMENT);
}

static void destroy_resident(void *object)
{
    resident *gone = object;
    if (gone->block && --gone->block->residents == 0) {
        buffer_free(&gone->block->buffer);
        free(gone->block);
    }
    gantry_release(gone->tensor);
    free(gone->state);
    free(gone);
}

gantry_status resident_create(gantry_scheduler *scheduler, const lodging *wanted, block **open,
                              resident **created)
{
    const gantry_value *source = wanted->source;
    resident *added = malloc(sizeof *added);
    if (!added) {
        return OUT_OF_MEMORY();
    }
    *added = (resident){.tensor = source->tensor ? handle_retain(source->tensor) : NULL,
                        .packed = wanted->packed,
                        .prepared = preparation_of(wanted),
                        .state = source->tensor ? NULL : strdup(source->key),
                        .pool = wanted->pool,
                        .dtype = source->dtype,
                        .shape = source->view,
                        .bytes = stored_bytes(wanted),
                        .is_loaded = is_used_in_place(wanted)};
    uint64_t footprint = resident_footprint(wanted);
    bool fits = !added->is_loaded && *open &&
                (*open)->bytes + footprint <= wanted->pool->largest_allocation;
    added->block = fits ? *open : calloc(1, sizeof(block));
    if (added->block) {
        added->block->residents++;
        added->block->pinner = wanted->pinner;
    }
    if (!added->block || !(added->tensor || added->state) ||
        !tsearch(added, &scheduler->residents, compare_keys)) {
        destroy_resident(added);
        return OUT_OF_MEMORY();
    }
    added->offset = added->block->bytes;
    added->block->bytes += footprint;
    if (added->tensor && added->is_loaded) {
        added->block->buffer.handle = added->tensor->lowest;
    } else {
        *open = added->block;
    }
    *created = added;
    return GANTRY_OK;
}

void resident_release(gantry_scheduler *scheduler, resident *used)
{
    if (--used->plans == 0 && used->is_abandoned) {
        destroy_resident(used);
    } else if (!used->plans && !(used->state && (used->is_loaded || used->is_spoiled))) {
        tdelete(used, &scheduler->residents, compare_keys);
        destroy_resident(used);
    }
}

/* The plans that have it can no longer run, and later ones make the state anew. */
static void abandon(gantry_scheduler *scheduler, resident *state)
{
    tdelete(state, &scheduler->residents, compare_keys);
    state->is_abandoned = true;
    if (!state->plans) {
        destroy_resident(state);
    }
}

typedef struct state_list {
    arena memory;
    list states;
    gantry_status status;
} state_list;

static void collect_state(const void *node, VISIT visit, void *context)
{
    state_list *found = context;
    resident *candidate = *(resident *const *)node;
    if ((visit == postorder || visit == leaf) && candidate->state && found->status == GANTRY_OK) {
        found->status = list_append(&found->states, &found->memory, candidate);
    }
}

gantry_status residents_clear_state(gantry_scheduler *scheduler)
{
    state_list found = {0};
    twalk_r(scheduler->residents, collect_state, &found);
    size_t kept = 0;
    for (size_t i = 0; i < found.states.count && found.status == GANTRY_OK; i++) {
        resident *state = found.states.items[i];
        if (pool_is_lost(state->pool)) {
            abandon(scheduler, state);
            continue;
        }
        state->is_loaded = false;
        state->is_spoiled = true; /* until the zeros are in */
        found.states.items[kept++] = state;
    }
    found.states.count = kept;
    if (found.status == GANTRY_OK) {
        found.status = residents_load(&found.states);
    }
    arena_free(&found.memory);
    return found.status;
}

void residents_free(gantry_scheduler *scheduler)
{
    tdestroy(scheduler->residents, destroy_resident);
    scheduler->residents = NULL;
}
