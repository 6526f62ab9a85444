#include "core/graph/tensor.h"

#include "core/base/status.h"
#include "core/graph/dtype.h"
#include "core/graph/packing.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void destroy_tensor(void *object)
{
    gantry_tensor *tensor = object;
    if (tensor->info.release) {
        tensor->info.release(tensor->info.context);
    }
}

gantry_status tensor_check(const gantry_tensor *tensor)
{
    return handle_check(tensor, destroy_tensor, "tensor");
}

/* Sets the caller's strides, and counts the elements from the lowest to the highest. */
static gantry_status apply_strides(const int64_t *strides, view *of, int64_t *span)
{
    *span = 1;
    for (int axis = 0; axis < of->rank; axis++) {
        if (of->shape[axis] == 1) {
            continue;
        }
        int64_t reach;
        if (__builtin_mul_overflow(strides[axis], of->shape[axis] - 1, &reach) ||
            reach < -MAX_ELEMENTS || reach > MAX_ELEMENTS) {
            return FAIL(GANTRY_ERROR_LIMIT, "stride %" PRId64 " overflows the tensor's size",
                        strides[axis]);
        }
        of->strides[axis] = strides[axis];
        of->offset += reach < 0 ? -reach : 0;
        *span += llabs(reach);
    }
    return GANTRY_OK;
}

static gantry_status measure(const gantry_tensor_info *info, view *of, size_t *bytes)
{
    const gantry_dtype_info *type = gantry_dtype_describe(info->dtype);
    if (!type) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "%d is not a dtype", (int)info->dtype);
    }
    TRY(view_from_shape(NULL, info->rank, info->shape, of));
    int64_t span = view_elements(NULL, of);
    if (type->block_values > 1 &&
        (info->strides || !of->rank || of->shape[of->rank - 1] % type->block_values)) {
        return FAIL(GANTRY_ERROR_SHAPE,
                    "a %s tensor has no strides, and a last extent that is a multiple of %u",
                    type->name, type->block_values);
    }
    if (span && info->strides) {
        TRY(apply_strides(info->strides, of, &span));
    }
    if (span && !info->data) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "the tensor's data is NULL");
    }
    *bytes = (size_t)span / type->block_values * type->block_bytes;
    if (info->flags & GANTRY_TENSOR_PACKED) {
        if (type->block_values == 1 || of->rank != 2 ||
            (uintptr_t)info->data % GANTRY_VECTOR_BYTES) {
            return FAIL(GANTRY_ERROR_ARGUMENT,
                        "a packed tensor is an aligned matrix of a block format");
        }
        *bytes = packed_bytes(block_format_of(info->dtype), of->shape[0], of->shape[1]);
    }
    return GANTRY_OK;
}

gantry_status gantry_tensor_create(const gantry_tensor_info *info, gantry_tensor **tensor)
{
    REQUIRE_SIZED(info);
    REQUIRE(tensor);
    view shape;
    size_t bytes;
    TRY(measure(info, &shape, &bytes));
    bool dense = dtype_in(info->dtype, GANTRY_DTYPES_DENSE);
    bool is_aligned = !dense || (uintptr_t)info->data % dtype_bytes(info->dtype) == 0;
    if (!is_aligned && !(info->flags & GANTRY_TENSOR_MAPPED_FILE)) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "%s data must be aligned to %zu bytes",
                    dtype_name(info->dtype), dtype_bytes(info->dtype));
    }
    gantry_tensor *created = handle_create(sizeof *created, destroy_tensor);
    if (!created) {
        return OUT_OF_MEMORY();
    }
    created->handle.calls_back = info->release && info->release != free;
    created->view = shape;
    created->info = *info;
    created->info.struct_size = sizeof *info;
    created->info.shape = created->view.shape;
    created->info.strides = dense ? created->view.strides : NULL;
    created->lowest = info->data;
    if (shape.offset) {
        created->lowest -= (size_t)shape.offset * dtype_bytes(info->dtype);
    }
    created->bytes = bytes;
    created->is_aligned = is_aligned;
    created->whole = created;
    *tensor = created;
    return GANTRY_OK;
}

const gantry_tensor_info *gantry_tensor_describe(const gantry_tensor *tensor)
{
    return tensor && tensor_check(tensor) == GANTRY_OK ? &tensor->info : NULL;
}

size_t gantry_tensor_bytes(const gantry_tensor *tensor)
{
    return tensor ? tensor->bytes : 0;
}

gantry_status tensor_copy(gantry_dtype dtype, int rank, const int64_t *shape, const void *data,
                          gantry_tensor **tensor)
{
    gantry_tensor_info info = {.struct_size = sizeof info,
                               .dtype = dtype,
                               .rank = rank,
                               .shape = shape,
                               .data = (void *)data,
                               .release = free};
    view checked;
    size_t bytes;
    TRY(measure(&info, &checked, &bytes));
    info.context = info.data = malloc(bytes + 1);
    if (!info.data) {
        return FAIL(GANTRY_ERROR_MEMORY, "out of host memory for %zu bytes", bytes);
    }
    if (bytes) {
        memcpy(info.data, data, bytes);
    }
    gantry_status status = gantry_tensor_create(&info, tensor);
    if (status != GANTRY_OK) {
        free(info.data);
    }
    return status;
}

gantry_status tensor_rows(gantry_tensor *matrix, int64_t first, int64_t count, gantry_tensor **rows)
{
    gantry_tensor_info info = matrix->info;
    info.shape = (int64_t[]){count, matrix->view.shape[1]};
    info.data = matrix->lowest + matrix->bytes / (size_t)matrix->view.shape[0] * (size_t)first;
    if (info.flags & GANTRY_TENSOR_PACKED) {
        info.data =
            matrix->lowest + packed_bytes(block_format_of(info.dtype), first, info.shape[1]);
    }
    info.release = gantry_release;
    info.context = matrix;
    TRY(gantry_tensor_create(&info, rows));
    (*rows)->whole = handle_retain(matrix);
    return GANTRY_OK;
}
