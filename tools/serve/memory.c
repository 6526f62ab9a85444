/* Buffers, and the constants and state that splits have declared in them. */
#include "tools/serve/server.h"

#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

int compare_ids(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

void *find_record(void *const *tree, uint64_t id)
{
    void *const *found = tfind(&id, tree, compare_ids);
    return found ? *found : NULL;
}

gantry_status add_record(void **tree, void *record)
{
    void *const *slot = tsearch(record, tree, compare_ids);
    if (!slot) {
        return OUT_OF_MEMORY();
    }
    return *slot == record ? GANTRY_OK : FAIL(GANTRY_ERROR_ARGUMENT, "an id is in use");
}

/* A kernel may read a value's padding. */
static size_t mapped_bytes(uint64_t bytes)
{
    return bytes + GANTRY_ALIGNMENT;
}

gantry_status buffer_create(device *owner, uint64_t id, uint64_t bytes)
{
    if (bytes > owner->facts.memory_bytes && bytes > WIRE_SPLIT_BYTES) {
        return FAIL(GANTRY_ERROR_MEMORY, "%" PRIu64 " bytes are more than %s has", bytes,
                    owner->name);
    }
    buffer *added = malloc(sizeof *added);
    if (!added) {
        return OUT_OF_MEMORY();
    }
    void *data = mmap(NULL, mapped_bytes(bytes), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED) {
        free(added);
        return FAIL(GANTRY_ERROR_MEMORY, "cannot allocate %" PRIu64 " bytes of host memory: %s",
                    bytes, strerror(errno));
    }
    madvise(data, bytes, MADV_HUGEPAGE);
    *added = (buffer){.id = id, .users = 1, .data = data, .bytes = bytes};
    gantry_status status = add_record(&owner->buffers, added);
    if (status != GANTRY_OK) {
        buffer_release(added);
    }
    return status;
}

gantry_status buffer_find(const device *owner, uint64_t id, uint64_t offset, uint64_t bytes,
                          buffer **found)
{
    buffer *known = find_record(&owner->buffers, id);
    if (!known || offset > known->bytes || bytes > known->bytes - offset) {
        return FAIL(GANTRY_ERROR_ARGUMENT,
                    "%" PRIu64 " bytes at %" PRIu64 " do not lie in a buffer %" PRIu64, bytes,
                    offset, id);
    }
    *found = known;
    return GANTRY_OK;
}

static void free_resident(void *object)
{
    resident *gone = object;
    if (gone->family) {
        state_to_buffer(gone);
        family_leave(gone->family);
    }
    gantry_release(gone->tensor);
    free(gone);
}

void buffer_release(void *used)
{
    buffer *self = used;
    if (self && --self->users == 0) {
        tdestroy(self->residents, free_resident);
        munmap(self->data, mapped_bytes(self->bytes));
        free(self);
    }
}

/* Those that overlap are equal. An empty one still takes a place. */
static int compare_places(const void *left, const void *right)
{
    const resident *a = left;
    const resident *b = right;
    if (a->offset == b->offset) {
        return 0;
    }
    return (b->offset + b->bytes <= a->offset && b->offset < a->offset) -
           (a->offset + a->bytes <= b->offset && a->offset < b->offset);
}

resident *resident_at(const buffer *within, uint64_t offset, uint64_t bytes)
{
    resident *const *found =
        tfind(&(resident){.offset = offset, .bytes = bytes}, &within->residents, compare_places);
    return found ? *found : NULL;
}

gantry_status tensor_of(const wire_value *value, void *data, void (*release)(void *data),
                        gantry_tensor **tensor)
{
    gantry_tensor_info info = {.struct_size = sizeof info,
                               .dtype = (gantry_dtype)value->format,
                               .rank = (int)value->shape.rank,
                               .shape = value->shape.extents,
                               .data = data,
                               .flags = is_packed(value) ? GANTRY_TENSOR_PACKED : 0,
                               .release = release,
                               .context = data};
    return gantry_tensor_create(&info, tensor);
}

static gantry_status add_resident(family *kin, buffer *within, resident *added)
{
    if (added->value.lifetime == GANTRY_LIFETIME_CONSTANT) {
        TRY(tensor_of(&added->value, added->data, NULL, &added->tensor));
    } else {
        TRY(family_join(kin->owner, kin->id, &added->family));
        snprintf(added->name, sizeof added->name, "%" PRIu64 "+%" PRIu64, within->id,
                 added->offset);
    }
    return tsearch(added, &within->residents, compare_places) ? GANTRY_OK : OUT_OF_MEMORY();
}

gantry_status resident_declare(family *kin, const wire_value *value, home *place)
{
    resident *known = place->resident = resident_at(place->buffer, value->offset, place->bytes);
    if (known) {
        return memcmp(&known->value, value, sizeof *value) == 0 &&
                       (!known->family || known->family == kin)
                   ? GANTRY_OK
                   : MALFORMED("a constant or a state overlaps another");
    }
    resident *added = malloc(sizeof *added);
    if (!added) {
        return OUT_OF_MEMORY();
    }
    *added = (resident){value->offset, place->bytes, place->data, .value = *value};
    gantry_status status = add_resident(kin, place->buffer, added);
    if (status == GANTRY_OK) {
        place->resident = added;
    } else {
        free_resident(added);
    }
    return status;
}
