/* A safetensors file is the length of a JSON header, that header, and the data. */
#include "models/files/archive.h"
#include "models/files/fields.h"

#include <strings.h>

#define MAX_HEADER_BYTES ((size_t)16 << 20)
#define SINGLE_NAME "model.safetensors"
#define INDEX_NAME "model.safetensors.index.json"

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

static gantry_status read_entries(json_t *header, mapping *file, uint64_t data_start, archive *self)
{
    const char *name = NULL;
    const json_t *entry = NULL;
    stored_tensor *added = NULL;
    size_t count = 0;
    json_object_del(header, "__metadata__");
    TRY(archive_add(self, json_object_size(header), &added));
    json_object_foreach(header, name, entry)
    {
        TRY(stored_tensor_name(&added[count], (span){name, strlen(name)}));
        TRY(within(name, read_entry(entry, &added[count++])));
    }
    return stored_tensors_place(added, count, file, data_start);
}

static gantry_status read_mapped(mapping *file, archive *self)
{
    span bytes = file->bytes;
    uint64_t length = 0;
    memcpy(&length, bytes.data, bytes.size < sizeof length ? bytes.size : sizeof length);
    if (bytes.size < sizeof length || length > bytes.size - sizeof length) {
        return FAIL(GANTRY_ERROR_FILE,
                    "truncated, or not safetensors: the header goes past the file's %zu bytes",
                    bytes.size);
    }
    json_t *header = NULL;
    TRY(fields_parse((span){bytes.data + sizeof length, length}, MAX_HEADER_BYTES,
                     JSON_REJECT_DUPLICATES, &header));
    gantry_status status = read_entries(header, file, sizeof length + length, self);
    json_decref(header);
    return status;
}

static gantry_status read_file(const char *path, archive *self)
{
    mapping *file = NULL;
    TRY(mapping_open(path, &file));
    gantry_status status = read_mapped(file, self);
    mapping_release(file);
    return status;
}

gantry_status safetensors_open(const char *path, archive *self)
{
    TRY(read_file(path, self));
    return archive_finish(self);
}

static gantry_status read_shards(const char *folder, json_t *map, json_t *done, archive *self)
{
    const char *tensor = NULL;
    const json_t *value = NULL;
    if (json_object_size(map) == 0) {
        return FAIL(GANTRY_ERROR_FILE, "weight_map is missing, empty or not an object");
    }
    json_object_foreach(map, tensor, value)
    {
        span shard = value_as_span(value);
        char path[PATH_MAX];
        TRY(within(tensor, path_inside(folder, shard, path)));
        if (json_object_get(done, shard.data) != NULL) {
            continue;
        }
        if (json_object_size(done) == MAX_PARTS) {
            return FAIL(GANTRY_ERROR_LIMIT, "too many shards; the limit is %d", MAX_PARTS);
        }
        TRY(within(shard.data, read_file(path, self)));
        if (json_object_set_new(done, shard.data, json_true()) != 0) {
            return FAIL_MEMORY("the list of shards");
        }
    }
    return archive_finish(self);
}

static gantry_status open_index(const char *folder, archive *self)
{
    json_t *index = NULL;
    TRY(fields_load_from(folder, INDEX_NAME, MAX_HEADER_BYTES, &index));
    json_t *done = json_object();
    gantry_status status = read_shards(folder, field_find(index, "weight_map"), done, self);
    json_decref(done);
    json_decref(index);
    return within(INDEX_NAME, status);
}

gantry_status safetensors_open_folder(const char *folder, archive *self)
{
    static const char *const others[] = {"pytorch_model.bin", "pytorch_model.bin.index.json",
                                         "consolidated.safetensors"};
    bool single = folder_has(folder, SINGLE_NAME);
    if (!single && folder_has(folder, INDEX_NAME)) {
        return open_index(folder, self);
    }
    for (size_t i = 0; i < COUNT_OF(others) && !single; i++) {
        if (folder_has(folder, others[i])) {
            return FAIL(GANTRY_ERROR_UNSUPPORTED, "%s is unsupported (supported: %s, %s)",
                        others[i], SINGLE_NAME, INDEX_NAME);
        }
    }
    char path[PATH_MAX];
    TRY(path_join(folder, SINGLE_NAME, path));
    return within(SINGLE_NAME, safetensors_open(path, self));
}
