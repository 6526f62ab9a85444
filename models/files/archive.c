#include "models/files/archive.h"

gantry_status archive_add(archive *self, uint64_t count, stored_tensor **added)
{
    if (count > MAX_TENSORS - self->count) {
        return FAIL(GANTRY_ERROR_LIMIT, "too many tensors; the limit is %d", MAX_TENSORS);
    }
    stored_tensor *all = reallocarray(self->tensors, self->count + count + 1, sizeof *all);
    if (all == NULL) {
        return FAIL_MEMORY("the list of tensors");
    }
    *added = memset(all + self->count, 0, count * sizeof *all);
    self->tensors = all;
    self->count += count;
    return GANTRY_OK;
}

gantry_status stored_tensor_name(stored_tensor *tensor, span name)
{
    if (name.size > MAX_TENSOR_NAME) {
        return FAIL(GANTRY_ERROR_LIMIT, "a tensor's name has %zu bytes; the limit is %d", name.size,
                    MAX_TENSOR_NAME);
    }
    if (memchr(name.data, '\0', name.size) != NULL) {
        return FAIL(GANTRY_ERROR_FILE, "a tensor's name holds a NUL");
    }
    memcpy(tensor->name, name.data, name.size);
    return GANTRY_OK;
}

gantry_status stored_tensor_measure(stored_tensor *tensor)
{
    const gantry_dtype_info *type = gantry_dtype_describe(tensor->dtype);
    bool overflow = false;
    tensor->count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        overflow |= tensor->shape[axis] < 0;
        overflow |= __builtin_mul_overflow(tensor->count, tensor->shape[axis], &tensor->count);
    }
    uint64_t blocks = tensor->count / type->block_values;
    if (overflow || __builtin_mul_overflow(blocks, type->block_bytes, &tensor->bytes)) {
        return FAIL(GANTRY_ERROR_LIMIT, "its size overflows");
    }
    int64_t row = tensor->rank > 0 ? tensor->shape[tensor->rank - 1] : 1;
    if (row % type->block_values != 0) {
        return FAIL(GANTRY_ERROR_FILE, "rows of %" PRId64 " values are not whole %s blocks", row,
                    type->name);
    }
    return GANTRY_OK;
}

static int compare_places(const void *first, const void *second)
{
    const stored_tensor *a = first;
    const stored_tensor *b = second;
    if (a->offset != b->offset) {
        return a->offset < b->offset ? -1 : 1;
    }
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* A tensor starts with its name, so this also compares a name with a tensor. */
static int compare_names(const void *first, const void *second)
{
    return strcmp(first, second);
}

/* Without overlaps, a small file cannot ask for much memory. */
gantry_status stored_tensors_place(stored_tensor *tensors, size_t count, mapping *file,
                                   uint64_t data_start)
{
    uint64_t previous_end = 0;
    qsort(tensors, count, sizeof *tensors, compare_places);
    for (stored_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        uint64_t end = 0;
        if (__builtin_add_overflow(data_start, tensor->offset, &tensor->offset) ||
            __builtin_add_overflow(tensor->offset, tensor->bytes, &end) || end > file->bytes.size) {
            return FAIL(GANTRY_ERROR_FILE, "truncated: tensor %s goes past the file's %zu bytes",
                        tensor->name, file->bytes.size);
        }
        if (tensor->offset < previous_end) {
            return FAIL(GANTRY_ERROR_FILE, "tensors %s and %s overlap", tensor[-1].name,
                        tensor->name);
        }
        tensor->file = mapping_retain(file);
        previous_end = end;
    }
    return GANTRY_OK;
}

gantry_status archive_finish(archive *self)
{
    qsort(self->tensors, self->count, sizeof *self->tensors, compare_names);
    for (size_t i = 1; i < self->count; i++) {
        if (compare_names(&self->tensors[i - 1], &self->tensors[i]) == 0) {
            return FAIL(GANTRY_ERROR_FILE, "tensor %s occurs twice", self->tensors[i].name);
        }
    }
    return GANTRY_OK;
}

void archive_close(archive *self)
{
    for (size_t i = 0; i < self->count; i++) {
        mapping_release(self->tensors[i].file);
    }
    free(self->tensors);
}

stored_tensor *archive_take(archive *self, const char *name)
{
    stored_tensor *found = bsearch(name, self->tensors, self->count, sizeof *found, compare_names);
    if (found != NULL) {
        found->taken = true;
    }
    return found;
}

const char *archive_data(const archive *self, const stored_tensor *stored)
{
    (void)self;
    return stored->file->bytes.data + stored->offset;
}

/* Releases the data if it fails. */
static gantry_status wrap(const stored_tensor *stored, gantry_tensor_info info,
                          gantry_tensor **tensor)
{
    info.struct_size = sizeof info;
    info.rank = stored->rank;
    info.shape = stored->shape;
    info.flags |= GANTRY_TENSOR_READ_ONLY;
    gantry_status status = gantry_tensor_create(&info, tensor);
    if (status != GANTRY_OK) {
        info.release(info.context);
    }
    return status;
}

gantry_status archive_tensor(const archive *self, const stored_tensor *stored,
                             gantry_tensor **tensor)
{
    const gantry_dtype_info *type = gantry_dtype_describe(stored->dtype);
    gantry_tensor_info info = {.dtype = stored->dtype, .data = (void *)archive_data(self, stored)};
    if (type->block_values > 1 || (uintptr_t)info.data % type->block_bytes == 0) {
        info.flags = GANTRY_TENSOR_MAPPED_FILE;
        info.release = mapping_release;
        info.context = mapping_retain(stored->file);
        return wrap(stored, info, tensor);
    }
    /* Older safetensors writers do not pad the header, which leaves the data unaligned. */
    info.context = malloc(stored->bytes + 1);
    if (info.context == NULL) {
        return FAIL_MEMORY(stored->name);
    }
    info.data = memcpy(info.context, info.data, stored->bytes);
    info.release = free;
    return wrap(stored, info, tensor);
}

gantry_status archive_decode(const archive *self, const stored_tensor *stored,
                             gantry_tensor **tensor)
{
    gantry_tensor *source = NULL;
    TRY(archive_tensor(self, stored, &source));
    float *values = calloc(stored->count + 1, sizeof *values);
    const void *data = gantry_tensor_describe(source)->data;
    gantry_status status = values != NULL
                               ? gantry_dtype_decode(stored->dtype, data, stored->count, values)
                               : FAIL_MEMORY(stored->name);
    gantry_release(source);
    if (status != GANTRY_OK) {
        free(values);
        return status;
    }
    gantry_tensor_info info = {
        .dtype = GANTRY_F32, .data = values, .release = free, .context = values};
    return wrap(stored, info, tensor);
}
