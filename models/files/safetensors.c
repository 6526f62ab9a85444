/* A safetensors file is the length of a JSON header, that header, and the data. */
#include "models/files/archive.h"
#include "models/files/fields.h"

#include <strings.h>

#define MAX_HEADER_BYTES ((size_t)16 << 20)

/* The format's names are those of the dense dtypes, in capitals. */
static gantry_status read_dtype(const json_t *entry, gantry_dtype *dtype)
{
    const char *name = "(none)";
    TRY(field_string(entry, "dtype", &name));
    for (*dtype = GANTRY_F32; *dtype <= GANTRY_BOOL; (*dtype)++) {
        if (strcasecmp(name, gantry_dtype_describe(*dtype)->name) == 0) {
            return GANTRY_OK;
        }
    }
    return FAIL(GANTRY_ERROR_UNSUPPORTED, "type %.40s is unsupported (supported: F32, F16, BF16)",
                name);
}

static gantry_status read_shape(const json_t *shape, stored_tensor *tensor)
{
    bool valid = json_is_array(shape) && json_array_size(shape) <= GANTRY_MAX_RANK;
    for (size_t axis = 0; valid && axis < json_array_size(shape); axis++) {
        valid = value_as_integer(json_array_get(shape, axis), 0, INT64_MAX, &tensor->shape[axis]);
        tensor->rank++;
    }
    if (!valid) {
        return FAIL(GANTRY_ERROR_FILE, "shape is not a list of up to %d sizes", GANTRY_MAX_RANK);
    }
    return stored_tensor_measure(tensor);
}

static gantry_status read_entry(const json_t *entry, stored_tensor *tensor)
{
    TRY(read_dtype(entry, &tensor->dtype));
    TRY(read_shape(field_find(entry, "shape"), tensor));
    const json_t *offsets = field_find(entry, "data_offsets");
    int64_t start = 0;
    int64_t end = 0;
    if (!value_as_integer(json_array_get(offsets, 0), 0, INT64_MAX, &start) ||
        !value_as_integer(json_array_get(offsets, 1), start, INT64_MAX, &end) ||
        (uint64_t)(end - start) != tensor->bytes) {
        return FAIL(GANTRY_ERROR_FILE, "data_offsets do not span its %" PRIu64 " bytes",
                    tensor->bytes);
    }
    tensor->offset = (uint64_t)start;
    return GANTRY_OK;
}

static gantry_status read_entries(json_t *header, archive *self)
{
    const char *name = NULL;
    const json_t *entry = NULL;
    json_object_del(header, "__metadata__");
    TRY(archive_reserve(self, json_object_size(header)));
    json_object_foreach(header, name, entry)
    {
        stored_tensor *tensor = &self->tensors[self->count++];
        TRY(stored_tensor_name(tensor, (span){name, strlen(name)}));
        TRY(within(name, read_entry(entry, tensor)));
    }
    return archive_finish(self);
}

gantry_status safetensors_open(const char *path, archive *self)
{
    TRY(mapping_open(path, &self->file));
    span bytes = self->file->bytes;
    uint64_t length = 0;
    memcpy(&length, bytes.data, bytes.size < sizeof length ? bytes.size : sizeof length);
    if (bytes.size < sizeof length || length > bytes.size - sizeof length) {
        return FAIL(GANTRY_ERROR_FILE,
                    "truncated, or not safetensors: the header goes past the "
                    "file's %zu bytes",
                    bytes.size);
    }
    self->data_start = sizeof length + length;
    json_t *header = NULL;
    TRY(fields_parse((span){bytes.data + sizeof length, length}, MAX_HEADER_BYTES,
                     JSON_REJECT_DUPLICATES, &header));
    gantry_status status = read_entries(header, self);
    json_decref(header);
    return status;
}
