/* Tensors to and from DLPack 1. Its structs are restated, since distros ship older headers. */
#include "core/base/status.h"
#include "core/graph/dtype.h"
#include "core/graph/tensor.h"

#include <stdlib.h>

enum { DLPACK_MAJOR = 1, DLPACK_READ_ONLY = 1 };
enum { ON_CPU = 1, PINNED_BY_CUDA = 3, PINNED_BY_ROCM = 11 };
enum { SIGNED = 0, UNSIGNED = 1, IEEE_FLOAT = 2, BRAIN_FLOAT = 4, BOOLEAN = 6 };

typedef struct DLManagedTensorVersioned {
    uint32_t major;
    uint32_t minor;
    void *owner;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    void *data;
    int32_t device_type;
    int32_t device_index;
    int32_t rank;
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
    const int64_t *shape;
    const int64_t *strides;
    uint64_t byte_offset;
} dlpack;

static uint8_t code_of(gantry_dtype dtype)
{
    return dtype == GANTRY_BF16                    ? BRAIN_FLOAT
           : dtype == GANTRY_BOOL                  ? BOOLEAN
           : dtype_in(dtype, GANTRY_DTYPES_FLOAT)  ? IEEE_FLOAT
           : dtype_in(dtype, GANTRY_DTYPES_SIGNED) ? SIGNED
                                                   : UNSIGNED;
}

static gantry_status find_dtype(const dlpack *managed, gantry_dtype *dtype)
{
    for (*dtype = 0; dtype_in(*dtype, GANTRY_DTYPES_DENSE); (*dtype)++) {
        if (managed->lanes == 1 && managed->code == code_of(*dtype) &&
            managed->bits == 8 * dtype_bytes(*dtype)) {
            return GANTRY_OK;
        }
    }
    return FAIL(GANTRY_ERROR_UNSUPPORTED, "no dtype is DLPack's code %u with %u bits and %u lanes",
                managed->code, managed->bits, managed->lanes);
}

static void give_back(void *context)
{
    dlpack *managed = context;
    if (managed->deleter) {
        managed->deleter(managed);
    }
}

gantry_status gantry_tensor_from_dlpack(dlpack *managed, gantry_tensor **tensor)
{
    REQUIRE(managed);
    if (managed->major != DLPACK_MAJOR) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED, "the tensor is of DLPack %u, not %d", managed->major,
                    DLPACK_MAJOR);
    }
    int32_t place = managed->device_type;
    if (place != ON_CPU && place != PINNED_BY_CUDA && place != PINNED_BY_ROCM) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED,
                    "the tensor is on DLPack's device type %d, not in host memory", place);
    }
    gantry_tensor_info info = {
        .struct_size = sizeof info,
        .rank = managed->rank,
        .shape = managed->shape,
        .strides = managed->strides,
        .data = managed->data ? (char *)managed->data + managed->byte_offset : NULL,
        .flags = managed->flags & DLPACK_READ_ONLY ? GANTRY_TENSOR_READ_ONLY : 0,
        .release = give_back,
        .context = managed};
    TRY(find_dtype(managed, &info.dtype));
    return gantry_tensor_create(&info, tensor);
}

static void delete_export(dlpack *managed)
{
    gantry_release(managed->owner);
    free(managed);
}

gantry_status gantry_tensor_to_dlpack(gantry_tensor *tensor, dlpack **managed)
{
    REQUIRE(tensor);
    REQUIRE(managed);
    const gantry_tensor_info *info = &tensor->info;
    if (!dtype_in(info->dtype, GANTRY_DTYPES_DENSE)) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED, "DLPack has no %s", dtype_name(info->dtype));
    }
    dlpack *exported = malloc(sizeof *exported);
    if (!exported) {
        return OUT_OF_MEMORY();
    }
    *exported = (dlpack){.major = DLPACK_MAJOR,
                         .owner = handle_retain(tensor),
                         .deleter = delete_export,
                         .flags = info->flags & GANTRY_TENSOR_READ_ONLY ? DLPACK_READ_ONLY : 0,
                         .data = info->data,
                         .device_type = ON_CPU,
                         .rank = info->rank,
                         .code = code_of(info->dtype),
                         .bits = (uint8_t)(8 * dtype_bytes(info->dtype)),
                         .lanes = 1,
                         .shape = info->shape,
                         .strides = info->strides};
    *managed = exported;
    return GANTRY_OK;
}
