/* Reads boxes out of the tiles of a .tet file. A zstd tile of any size is decoded as a stream. */
#include "models/arrays/tet.h"

#include <zstd.h>
#include <zstd_errors.h>

typedef struct tet_decoder {
    ZSTD_DCtx *context;
    const tet_entry *entry; /* the tile that it is inside, or NULL */
    ZSTD_inBuffer input;
    uint64_t position; /* in the decoded bytes */
    char skipped[16384];
} tet_decoder;

typedef struct tile_reader {
    const tet_entry *entry;
    const char *stored;
    size_t element_bytes;
    tet_decoder *decoder;
    char *values;
} tile_reader;

void tet_decoder_free(tet_decoder *decoder)
{
    if (decoder) {
        ZSTD_freeDCtx(decoder->context);
        free(decoder);
    }
}

static gantry_status check_zstd(size_t result)
{
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) {
        return FAIL_MEMORY("a zstd window");
    }
    return ZSTD_isError(result)
               ? FAIL(GANTRY_ERROR_FILE, "corrupt: zstd: %s", ZSTD_getErrorName(result))
               : GANTRY_OK;
}

static gantry_status wrong_size(const tet_entry *entry)
{
    return FAIL(GANTRY_ERROR_FILE, "corrupt: it does not decode to %" PRIu64 " bytes",
                entry->raw_bytes);
}

/* Stops when the output is full or the input is over; `is_closed` if that ended a frame. */
static gantry_status pump(tet_decoder *decoder, ZSTD_outBuffer *output, bool *is_closed)
{
    for (bool moves = true; moves && output->pos < output->size;) {
        size_t before = output->pos + decoder->input.pos;
        size_t result = ZSTD_decompressStream(decoder->context, output, &decoder->input);
        TRY(check_zstd(result));
        moves = output->pos + decoder->input.pos > before;
        *is_closed = moves ? result == 0 : *is_closed;
    }
    return GANTRY_OK;
}

static gantry_status decode(tet_decoder *decoder, void *to, size_t bytes)
{
    ZSTD_outBuffer output = {to, bytes, 0};
    ZSTD_outBuffer excess = {decoder->skipped, 1, 0};
    bool is_closed = false;
    TRY(pump(decoder, &output, &is_closed));
    decoder->position += bytes;
    /* The frame's end has its checksum. */
    bool is_last = decoder->position == decoder->entry->raw_bytes;
    TRY(is_last ? pump(decoder, &excess, &is_closed) : GANTRY_OK);
    return output.pos < bytes || excess.pos || (is_last && !is_closed) ? wrong_size(decoder->entry)
                                                                       : GANTRY_OK;
}

static gantry_status read_zstd(const tile_reader *reader, uint64_t first, size_t bytes)
{
    const tet_entry *entry = reader->entry;
    tet_decoder *decoder = reader->decoder;
    if (bytes == entry->raw_bytes) {
        /* All at once needs no window to copy from. */
        decoder->entry = NULL;
        size_t result = ZSTD_decompressDCtx(decoder->context, reader->values, bytes, reader->stored,
                                            entry->stored_bytes);
        TRY(check_zstd(result));
        return result == bytes ? GANTRY_OK : wrong_size(entry);
    }
    if (decoder->entry != entry || decoder->position > first) {
        ZSTD_DCtx_reset(decoder->context, ZSTD_reset_session_only);
        decoder->entry = entry;
        decoder->input = (ZSTD_inBuffer){reader->stored, entry->stored_bytes, 0};
        decoder->position = 0;
    }
    for (uint64_t gap; (gap = first - decoder->position) > 0;) {
        TRY(decode(decoder, decoder->skipped,
                   gap < sizeof decoder->skipped ? gap : sizeof decoder->skipped));
    }
    return decode(decoder, reader->values, bytes);
}

static gantry_status read_run(void *context, uint64_t first, uint64_t count)
{
    tile_reader *reader = context;
    size_t bytes = count * reader->element_bytes;
    if (reader->decoder) {
        TRY(read_zstd(reader, first * reader->element_bytes, bytes));
    } else {
        memcpy(reader->values, reader->stored + first * reader->element_bytes, bytes);
    }
    reader->values += bytes;
    return GANTRY_OK;
}

static gantry_status take_decoder(tet *self, tet_decoder **taken)
{
    tet_decoder *decoder = atomic_exchange(&self->spare, NULL);
    if (!decoder && (decoder = malloc(sizeof *decoder))) {
        decoder->context = ZSTD_createDCtx();
        decoder->entry = NULL;
    }
    *taken = decoder;
    return decoder && decoder->context ? GANTRY_OK : FAIL_MEMORY("a zstd decoder");
}

gantry_status tet_read(void *context, const int64_t *start, const int64_t *count, void *values)
{
    const gantry_array_file *file = context;
    tet *self = file->tet;
    int64_t place[GANTRY_MAX_RANK] = {0};
    int64_t inside[GANTRY_MAX_RANK];
    int64_t extents[GANTRY_MAX_RANK];
    for (int axis = 0; axis < file->source.rank; axis++) {
        place[axis] = start[axis] / self->tile[axis];
        inside[axis] = start[axis] % self->tile[axis];
    }
    uint64_t number = tet_locate(file, place, extents);
    const tet_entry *entry = &self->entries[self->order ? self->order[number] : number];
    tile_reader reader = {entry, file->file->bytes.data + entry->offset,
                          gantry_dtype_describe(file->source.dtype)->block_bytes, NULL, values};
    gantry_status status =
        entry->codec == TET_ZSTD ? take_decoder(self, &reader.decoder) : GANTRY_OK;
    if (status == GANTRY_OK) {
        status = for_each_run(file->source.rank, extents, inside, count, read_run, &reader);
    }
    bool is_kept = reader.decoder && status == GANTRY_OK;
    tet_decoder_free(is_kept ? atomic_exchange(&self->spare, reader.decoder) : reader.decoder);
    return within(file->path, within_tile(file, entry, status));
}
