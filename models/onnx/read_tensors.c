/* Turns a model's tensors into Gantry's, which stay in the mapped file. */
#include "models/onnx/model.h"

#include <stdio.h>

enum { MOST_SPARSE_BYTES = 1 << 30 };

gantry_status onnx_dtype(int64_t type, gantry_dtype *dtype)
{
    static const int dtypes[] = {-1,         GANTRY_F32, GANTRY_U8,  GANTRY_I8,  GANTRY_U16,
                                 GANTRY_I16, GANTRY_I32, GANTRY_I64, -1,         GANTRY_BOOL,
                                 GANTRY_F16, GANTRY_F64, GANTRY_U32, GANTRY_U64, -1,
                                 -1,         GANTRY_BF16};
    if ((uint64_t)type < COUNT_OF(dtypes) && dtypes[type] >= 0) {
        *dtype = (gantry_dtype)dtypes[type];
        return GANTRY_OK;
    }
    const ProtobufCEnumValue *known =
        protobuf_c_enum_descriptor_get_value(&onnx__tensor_proto__data_type__descriptor, (int)type);
    return FAIL(GANTRY_ERROR_UNSUPPORTED, "the element type %" PRId64 " (%s) is not supported",
                type, known != NULL ? known->name : "of 8 bits or fewer");
}

static gantry_status from_file(gantry_tensor_info info, mapping *file, span data,
                               gantry_tensor **tensor)
{
    /* Kernels rely on a bool being 0 or 1. */
    if (info.dtype == GANTRY_BOOL) {
        return new_tensor(info.dtype, info.rank, info.shape, data.data, tensor);
    }
    info.data = (void *)data.data;
    info.flags = GANTRY_TENSOR_READ_ONLY | GANTRY_TENSOR_MAPPED_FILE;
    info.release = mapping_release;
    info.context = file;
    TRY(gantry_tensor_create(&info, tensor));
    mapping_retain(file);
    return GANTRY_OK;
}

static const char *external_entry(const Onnx__TensorProto *proto, const char *key)
{
    for (size_t i = 0; i < proto->n_external_data; i++) {
        const Onnx__StringStringEntryProto *entry = proto->external_data[i];
        if (entry->key != NULL && strcmp(entry->key, key) == 0) {
            return entry->value;
        }
    }
    return NULL;
}

static gantry_status external_number(const Onnx__TensorProto *proto, const char *key, size_t *value)
{
    const char *text = external_entry(proto, key);
    char *end = NULL;
    *value = text != NULL ? strtoull(text, &end, 10) : *value;
    return text == NULL || (end != text && *end == '\0')
               ? GANTRY_OK
               : FAIL(GANTRY_ERROR_FILE, "its %s is '%.40s', which is no number", key, text);
}

static gantry_status open_external(onnx_files *files, const char *location)
{
    char path[PATH_MAX];
    if (files->location != NULL && strcmp(files->location, location) == 0) {
        return GANTRY_OK;
    }
    const char *slash = strrchr(files->path, '/');
    int folder = slash != NULL ? (int)(slash - files->path) + 1 : 0;
    if (snprintf(path, sizeof path, "%.*s%s", folder, files->path, location) >= PATH_MAX) {
        return FAIL(GANTRY_ERROR_FILE, "the path is too long");
    }
    /* A model that was saved on Windows may have its separators. */
    for (char *at = path + folder; *at != '\0'; at++) {
        *at = (char)(*at == '\\' ? '/' : *at);
    }
    const char *own = path + folder;
    if (*own == '/' || strncmp(own, "../", 3) == 0 || strstr(own, "/../") != NULL) {
        return FAIL(GANTRY_ERROR_FILE, "external data must be in or below the model's folder");
    }
    mapping *opened = NULL;
    TRY(mapping_open(path, &opened));
    mapping_release(files->external);
    files->external = opened;
    files->location = location;
    return GANTRY_OK;
}

static gantry_status find_external(onnx_files *files, const Onnx__TensorProto *proto, span *data)
{
    const char *location = external_entry(proto, "location");
    size_t offset = 0;
    if (location == NULL) {
        return FAIL(GANTRY_ERROR_FILE, "its external data has no location");
    }
    TRY(external_number(proto, "offset", &offset));
    TRY(external_number(proto, "length", &data->size));
    TRY(within(location, open_external(files, location)));
    span whole = files->external->bytes;
    if (offset > whole.size || data->size > whole.size - offset) {
        return FAIL(GANTRY_ERROR_FILE, "%s is cut short: it has no %zu bytes at offset %zu",
                    location, data->size, offset);
    }
    data->data = whole.data + offset;
    return GANTRY_OK;
}

/* A list of numbers, of which each has an element in its low bytes. */
typedef struct numbers {
    const void *data;
    size_t count;
    size_t size;
} numbers;

static numbers listed_data(const Onnx__TensorProto *proto, gantry_dtype dtype)
{
    switch (dtype) {
    case GANTRY_F32:
        return (numbers){proto->float_data, proto->n_float_data, sizeof(float)};
    case GANTRY_F64:
        return (numbers){proto->double_data, proto->n_double_data, sizeof(double)};
    case GANTRY_I64:
        return (numbers){proto->int64_data, proto->n_int64_data, sizeof(int64_t)};
    case GANTRY_U32:
    case GANTRY_U64:
        return (numbers){proto->uint64_data, proto->n_uint64_data, sizeof(uint64_t)};
    default:
        return (numbers){proto->int32_data, proto->n_int32_data, sizeof(int32_t)};
    }
}

static gantry_status read_data(onnx_files *files, const Onnx__TensorProto *proto,
                               gantry_tensor_info info, size_t bytes, gantry_tensor **tensor)
{
    size_t size = element_bytes(info.dtype);
    numbers list = listed_data(proto, info.dtype);
    span data = {NULL, list.count * size};
    bool is_external = proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    if (is_external) {
        data.size = bytes;
        TRY(bytes > 0 ? find_external(files, proto, &data) : GANTRY_OK);
    } else if (proto->has_raw_data) {
        memcpy(&data, proto->raw_data.data, sizeof data);
    }
    if (data.size != bytes) {
        return FAIL(GANTRY_ERROR_FILE, "it has %zu bytes, but its shape needs %zu", data.size,
                    bytes);
    }
    if (data.data != NULL) {
        return from_file(info, is_external ? files->external : files->model, data, tensor);
    }
    TRY(new_tensor(info.dtype, info.rank, info.shape, NULL, tensor));
    char *to = gantry_tensor_describe(*tensor)->data;
    for (size_t i = 0; i < bytes / size; i++) {
        memcpy(to + i * size, (const char *)list.data + i * list.size, size);
    }
    return GANTRY_OK;
}

gantry_status onnx_read_tensor(onnx_files *files, const Onnx__TensorProto *proto,
                               gantry_tensor **tensor)
{
    gantry_tensor_info info = {sizeof info, .rank = (int)proto->n_dims, .shape = proto->dims};
    size_t bytes = 0;
    TRY(onnx_dtype(proto->data_type, &info.dtype));
    TRY(measure_tensor(info.dtype, proto->n_dims, proto->dims, &bytes));
    TRY(read_data(files, proto, info, bytes, tensor));
    uint8_t *flags = gantry_tensor_describe(*tensor)->data;
    for (size_t i = 0; info.dtype == GANTRY_BOOL && i < bytes; i++) {
        flags[i] = flags[i] != 0;
    }
    return GANTRY_OK;
}

static gantry_status spread(onnx_files *files, const Onnx__SparseTensorProto *proto,
                            const gantry_tensor *values, const gantry_tensor *indices,
                            gantry_tensor **tensor)
{
    const gantry_tensor_info *from = gantry_tensor_describe(values);
    size_t size = element_bytes(from->dtype);
    size_t bytes = 0;
    TRY(measure_tensor(from->dtype, proto->n_dims, proto->dims, &bytes));
    if (bytes > MOST_SPARSE_BYTES - files->sparse_bytes) {
        return FAIL(GANTRY_ERROR_LIMIT, "sparse tensors may stand for at most 1 GiB in all");
    }
    files->sparse_bytes += bytes;
    /* An index is one for each axis, or one into the whole. */
    bool is_flat = gantry_tensor_describe(indices)->rank == 1;
    size_t width = is_flat ? 1 : proto->n_dims;
    if (tensor_count(indices) != tensor_count(values) * width) {
        return FAIL(GANTRY_ERROR_FILE, "a sparse tensor needs an index for each value");
    }
    TRY(new_tensor(from->dtype, (int)proto->n_dims, proto->dims, NULL, tensor));
    char *to = memset(gantry_tensor_describe(*tensor)->data, 0, bytes);
    for (size_t i = 0; i < tensor_count(values); i++) {
        size_t place = 0;
        for (size_t axis = 0; axis < width; axis++) {
            size_t index = (size_t)tensor_integer(indices, i * width + axis);
            size_t extent = is_flat ? bytes / size : (size_t)proto->dims[axis];
            if (index >= extent) {
                return FAIL(GANTRY_ERROR_FILE, "an index of a sparse tensor is out of range");
            }
            place = place * extent + index;
        }
        memcpy(to + place * size, (const char *)from->data + i * size, size);
    }
    return GANTRY_OK;
}

gantry_status onnx_read_sparse(onnx_files *files, const Onnx__SparseTensorProto *proto,
                               gantry_tensor **tensor)
{
    if (proto->values == NULL || proto->indices == NULL) {
        return FAIL(GANTRY_ERROR_FILE, "a sparse tensor needs values and indices");
    }
    gantry_tensor *values = NULL;
    gantry_tensor *indices = NULL;
    gantry_status status = onnx_read_tensor(files, proto->values, &values);
    status = status == GANTRY_OK ? onnx_read_tensor(files, proto->indices, &indices) : status;
    status = status == GANTRY_OK ? spread(files, proto, values, indices, tensor) : status;
    gantry_release(values);
    gantry_release(indices);
    return status;
}

gantry_status onnx_read_attribute(onnx_files *files, const Onnx__AttributeProto *proto,
                                  gantry_tensor **tensor)
{
    if (proto->t != NULL) {
        return onnx_read_tensor(files, proto->t, tensor);
    }
    if (proto->sparse_tensor != NULL) {
        return onnx_read_sparse(files, proto->sparse_tensor, tensor);
    }
    switch (proto->type) {
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT:
        return new_tensor(GANTRY_F32, 0, NULL, &proto->f, tensor);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT:
        return new_tensor(GANTRY_I64, 0, NULL, &proto->i, tensor);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS:
        return new_tensor(GANTRY_F32, 1, &(int64_t){(int64_t)proto->n_floats}, proto->floats,
                          tensor);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS:
        return new_tensor(GANTRY_I64, 1, &(int64_t){(int64_t)proto->n_ints}, proto->ints, tensor);
    default:
        return FAIL(GANTRY_ERROR_FILE, "its %s holds no numbers", proto->name);
    }
}
