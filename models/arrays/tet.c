/* Reads and checks the directory and the index of a .tet file. Everything in them is 8-aligned. */
#include "models/arrays/tet.h"

#include <stdio.h>

typedef struct superblock {
    char magic[4];
    uint32_t version;
    uint32_t datasets;
    uint32_t flags;
    uint64_t index_offset;
    uint64_t index_bytes;
} superblock;

/* Followed by the name, padding, the shape and the shape of a tile. */
typedef struct record {
    uint32_t name_bytes;
    uint32_t dtype;
    uint32_t rank;
    uint32_t reserved;
} record;

typedef struct index_header {
    char magic[4];
    uint32_t version;
    uint64_t entries;
    uint64_t settings[2];
} index_header;

_Static_assert(sizeof(tet_entry) == 104, "an entry is read where it lies");

enum { HAS_FOOTER = 1, FOOTER_TAIL_BYTES = 16 };

/* `taken` is the address of a pointer, of any type. */
static gantry_status take(span *rest, uint64_t bytes, const char *what, void *taken)
{
    if (bytes > rest->size) {
        return FAIL(GANTRY_ERROR_FILE, "truncated, or a bad header: %s is cut short", what);
    }
    memcpy(taken, &rest->data, sizeof rest->data);
    *rest = span_from(*rest, bytes);
    return GANTRY_OK;
}

static gantry_status take_superblock(span *rest, const superblock **head)
{
    if (!span_starts_with(*rest, TET_MAGIC)) {
        return FAIL(GANTRY_ERROR_FILE, "bad header: not a .tet file");
    }
    TRY(take(rest, sizeof **head, "the superblock", head));
    if ((*head)->version != 1) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED,
                    "layout version %" PRIu32 " is unsupported (supported: 1)", (*head)->version);
    }
    return GANTRY_OK;
}

static gantry_status describe(gantry_array_file *self, const record *found, const int64_t *extents)
{
    static const gantry_dtype dtypes[] = {GANTRY_F32, GANTRY_F64, GANTRY_I32, GANTRY_I64,
                                          GANTRY_U8,  GANTRY_U16, GANTRY_I16, GANTRY_U32,
                                          GANTRY_F16, GANTRY_U64};
    if (found->dtype < 1 || found->dtype > COUNT_OF(dtypes)) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED,
                    "dtype %" PRIu32 " is unsupported (supported: 1 to 10)", found->dtype);
    }
    stored_tensor stored = {.dtype = dtypes[found->dtype - 1], .rank = (int)found->rank};
    memcpy(stored.shape, extents, found->rank * sizeof *extents);
    TRY(within("bad header", stored_tensor_measure(&stored)));
    for (int axis = 0; axis < stored.rank; axis++) {
        int64_t tile = self->tet->tile[axis] = extents[stored.rank + axis];
        if (tile < 1) {
            return FAIL(GANTRY_ERROR_FILE, "bad header: a chunk's extent is %" PRId64, tile);
        }
        self->tet->grid[axis] = stored.count ? (stored.shape[axis] - 1) / tile + 1 : 0;
    }
    array_describe(self, &stored, NULL);
    return GANTRY_OK;
}

static gantry_status choose_dataset(gantry_array_file *self, span directory, uint32_t count,
                                    const char *name, uint64_t *chosen)
{
    name_list names = {0};
    for (*chosen = 0; *chosen < count; ++*chosen) {
        const record *next = NULL;
        const char *text = NULL;
        const int64_t *extents = NULL;
        TRY(take(&directory, sizeof *next, "the directory", &next));
        if (next->rank < 1 || next->rank > GANTRY_MAX_RANK) {
            return FAIL(GANTRY_ERROR_FILE, "bad header: a dataset has %" PRIu32 " axes",
                        next->rank);
        }
        TRY(take(&directory, ((uint64_t)next->name_bytes + 7) / 8 * 8, "a name", &text));
        TRY(take(&directory, sizeof *extents * 2 * next->rank, "a shape", &extents));
        if (name ? strlen(name) == next->name_bytes && !memcmp(name, text, next->name_bytes)
                 : count == 1) {
            return describe(self, next, extents);
        }
        name_list_add(&names, (span){text, next->name_bytes});
    }
    return name_list_refuse(&names, name);
}

uint64_t tet_locate(const gantry_array_file *file, const int64_t *place, int64_t *extents)
{
    const tet *self = file->tet;
    int64_t number = 0;
    for (int axis = 0; axis < file->source.rank; axis++) {
        int64_t left = file->shape[axis] - place[axis] * self->tile[axis];
        extents[axis] = left < self->tile[axis] ? left : self->tile[axis];
        number = number * self->grid[axis] + place[axis];
    }
    return (uint64_t)number;
}

gantry_status within_tile(const gantry_array_file *file, const tet_entry *entry,
                          gantry_status status)
{
    char text[GANTRY_MAX_RANK * 24] = "";
    for (int axis = 0; status != GANTRY_OK && axis < file->source.rank; axis++) {
        sprintf(strchr(text, '\0'), "%s%" PRId64, axis ? ", " : "", entry->place[axis]);
    }
    return status == GANTRY_OK ? status
                               : FAIL(status, "chunk [%s]: %s", text, gantry_error_message());
}

static gantry_status check_entry(const gantry_array_file *self, const tet_entry *entry,
                                 uint64_t *number)
{
    size_t size = self->file->bytes.size;
    uint64_t bytes = gantry_dtype_describe(self->source.dtype)->block_bytes;
    int64_t extents[GANTRY_MAX_RANK];
    for (int axis = 0; axis < self->source.rank; axis++) {
        if (entry->place[axis] < 0 || entry->place[axis] >= self->tet->grid[axis]) {
            return FAIL(GANTRY_ERROR_FILE, "corrupt: it lies outside the array");
        }
    }
    *number = tet_locate(self, entry->place, extents);
    for (int axis = 0; axis < self->source.rank; axis++) {
        bytes *= (uint64_t)extents[axis];
    }
    if (entry->codec > TET_ZSTD) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED,
                    "codec %" PRIu32 " is unsupported (supported: raw, zstd)", entry->codec);
    }
    if (entry->raw_bytes != bytes || (entry->codec == TET_RAW && entry->stored_bytes != bytes)) {
        return FAIL(GANTRY_ERROR_FILE, "corrupt: the index does not give it %" PRIu64 " bytes",
                    bytes);
    }
    if (entry->offset > size || entry->stored_bytes > size - entry->offset) {
        return FAIL(GANTRY_ERROR_FILE, "truncated: it goes past the file's %zu bytes", size);
    }
    return GANTRY_OK;
}

/* For entries that were checked, and are as many as the tiles. */
static gantry_status sort_entries(gantry_array_file *self, uint64_t dataset, uint64_t count,
                                  uint64_t tiles)
{
    tet *own = self->tet;
    own->order = count < UINT32_MAX ? malloc(tiles * sizeof *own->order) : NULL;
    if (!own->order) {
        return FAIL_MEMORY("the index");
    }
    memset(own->order, 0xff, tiles * sizeof *own->order);
    for (const tet_entry *entry = own->entries; entry < own->entries + count; entry++) {
        int64_t extents[GANTRY_MAX_RANK];
        if (entry->dataset == dataset) {
            uint32_t *slot = &own->order[tet_locate(self, entry->place, extents)];
            if (*slot != UINT32_MAX) {
                return within_tile(self, entry,
                                   FAIL(GANTRY_ERROR_FILE, "corrupt: it occurs twice"));
            }
            *slot = (uint32_t)(entry - own->entries);
        }
    }
    return GANTRY_OK;
}

/* Whether tiles in order make up the array in row-major order. */
static bool tiles_are_slabs(const gantry_array_file *self)
{
    bool are_slabs = true;
    bool is_thick = false;
    for (int axis = 0; axis < self->source.rank; axis++) {
        are_slabs &= !is_thick || self->tet->grid[axis] == 1;
        is_thick |= self->tet->tile[axis] > 1 && self->shape[axis] > 1;
    }
    return are_slabs;
}

static gantry_status read_entries(gantry_array_file *self, uint64_t dataset, uint64_t count)
{
    tet *own = self->tet;
    const tet_entry *first = NULL;
    uint64_t found = 0;
    bool is_in_order = true;
    bool is_one_piece = tiles_are_slabs(self);
    for (const tet_entry *entry = own->entries; entry < own->entries + count; entry++) {
        uint64_t number = 0;
        if (entry->dataset == dataset) {
            TRY(within_tile(self, entry, check_entry(self, entry, &number)));
            first = first ? first : entry;
            is_in_order &= number == found && entry == first + found;
            is_one_piece &= entry->codec == TET_RAW &&
                            (!found || entry->offset == entry[-1].offset + entry[-1].raw_bytes);
            found++;
        }
    }
    uint64_t tiles = 1;
    for (int axis = 0; axis < self->source.rank; axis++) {
        tiles *= (uint64_t)own->grid[axis];
    }
    if (found != tiles) {
        return FAIL(GANTRY_ERROR_FILE, "corrupt: the index has %" PRIu64 " chunks, not %" PRIu64,
                    found, tiles);
    }
    if (first && is_in_order && is_one_piece) {
        self->source.data = self->file->bytes.data + first->offset;
        self->source.flags = GANTRY_SOURCE_MAPPED_FILE;
        return GANTRY_OK;
    }
    self->source.read = tet_read;
    self->source.tile = own->tile;
    own->entries = is_in_order ? first : own->entries;
    return is_in_order ? GANTRY_OK : sort_entries(self, dataset, count, tiles);
}

static gantry_status read_index(gantry_array_file *self, const superblock *head, span rest,
                                uint64_t dataset)
{
    const index_header *index = NULL;
    uint64_t offset = self->file->bytes.size - rest.size;
    TRY(take(&rest, sizeof *index, "the index", &index));
    if (head->index_offset != offset || memcmp(index->magic, "TIDX", 4) != 0 ||
        index->version != 1 || index->entries > UINT64_MAX / 2 / sizeof(tet_entry) ||
        head->index_bytes != sizeof *index + index->entries * sizeof(tet_entry)) {
        return FAIL(GANTRY_ERROR_FILE, "bad header: the index is not as the superblock says");
    }
    TRY(take(&rest, index->entries * sizeof(tet_entry), "the index", &self->tet->entries));
    TRY(read_entries(self, dataset, index->entries));
    if (head->flags & HAS_FOOTER && (rest.size < FOOTER_TAIL_BYTES ||
                                     !span_starts_with(span_from(rest, rest.size - 4), "THST"))) {
        return FAIL(GANTRY_ERROR_FILE, "truncated: the history footer is missing");
    }
    return GANTRY_OK;
}

gantry_status tet_open(gantry_array_file *self, const char *name)
{
    span rest = self->file->bytes;
    const superblock *head = NULL;
    const uint64_t *directory_bytes = NULL;
    span directory = {NULL, 0};
    uint64_t dataset = 0;
    TRY(take_superblock(&rest, &head));
    if (head->datasets) {
        TRY(take(&rest, sizeof *directory_bytes, "the directory", &directory_bytes));
        directory.size = *directory_bytes;
        TRY(take(&rest, directory.size, "the directory", &directory.data));
        TRY(take(&rest, -directory.size % 8, "the directory", &directory_bytes));
    }
    self->tet = calloc(1, sizeof *self->tet);
    if (!self->tet) {
        return FAIL_MEMORY("the index");
    }
    TRY(choose_dataset(self, directory, head->datasets, name, &dataset));
    return read_index(self, head, rest, dataset);
}

void tet_close(tet *self)
{
    if (self) {
        tet_decoder_free(self->spare);
        free(self->order);
        free(self);
    }
}
