/* Makes, reads and rearranges tensors in host memory. */
#include "models/onnx/model.h"

#include <sys/mman.h>
#include <unistd.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

size_t tensor_count(const gantry_tensor *tensor)
{
    const gantry_tensor_info *info = gantry_tensor_describe(tensor);
    size_t count = 1;
    for (int axis = 0; axis < info->rank; axis++) {
        count *= (size_t)info->shape[axis];
    }
    return count;
}

size_t tensor_bytes(const gantry_tensor *tensor)
{
    return tensor_count(tensor) * element_bytes(gantry_tensor_describe(tensor)->dtype);
}

int64_t tensor_integer(const gantry_tensor *tensor, size_t index)
{
    const gantry_tensor_info *info = gantry_tensor_describe(tensor);
    size_t size = element_bytes(info->dtype);
    uint64_t bits = 0;
    memcpy(&bits, (const char *)info->data + index * size, is_float(info->dtype) ? 0 : size);
    bool is_signed = GANTRY_DTYPE_BIT(info->dtype) & GANTRY_DTYPES_SIGNED;
    uint64_t sign = (uint64_t)is_signed << (8 * size - 1);
    return (int64_t)((bits ^ sign) - sign);
}

double tensor_real(const gantry_tensor *tensor, size_t index)
{
    const gantry_tensor_info *info = gantry_tensor_describe(tensor);
    double wide = 0;
    float value = 0;
    if (!is_float(info->dtype)) {
        return (double)tensor_integer(tensor, index);
    }
    size_t size = element_bytes(info->dtype);
    memcpy(&wide, (const char *)info->data + index * size, size);
    if (info->dtype == GANTRY_F64) {
        return wide;
    }
    gantry_dtype_decode(info->dtype, &wide, 1, &value);
    return value;
}

gantry_status measure_tensor(gantry_dtype dtype, size_t rank, const int64_t *shape, size_t *bytes)
{
    if (rank > GANTRY_MAX_RANK) {
        return FAIL(GANTRY_ERROR_LIMIT, "it has %zu axes; the limit is %d", rank, GANTRY_MAX_RANK);
    }
    *bytes = element_bytes(dtype);
    for (size_t axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0 || __builtin_mul_overflow(*bytes, (size_t)shape[axis], bytes)) {
            return FAIL(GANTRY_ERROR_FILE, "an extent of %" PRId64 " is impossible", shape[axis]);
        }
    }
    return GANTRY_OK;
}

gantry_status new_tensor(gantry_dtype dtype, int rank, const int64_t *shape, const void *data,
                         gantry_tensor **tensor)
{
    size_t bytes = 0;
    void *memory = NULL;
    TRY(measure_tensor(dtype, (size_t)rank, shape, &bytes));
    if (posix_memalign(&memory, bytes < HUGE_PAGE ? CACHE_LINE : HUGE_PAGE, bytes + !bytes) != 0) {
        return FAIL(GANTRY_ERROR_MEMORY, "out of memory for a tensor of %zu bytes", bytes);
    }
    if (bytes >= HUGE_PAGE) {
        madvise(memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    }
    if (data != NULL) {
        memcpy(memory, data, bytes);
    }
    gantry_tensor_info info = {
        sizeof info, dtype, rank, shape, .data = memory, .release = free, .context = memory};
    gantry_status status = gantry_tensor_create(&info, tensor);
    if (status != GANTRY_OK) {
        free(memory);
    }
    return status;
}

/* Of a mapped file, so that weights that were copied are not in memory twice. */
static void drop_pages(span from)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t lead = (uintptr_t)from.data % page;
    if (from.size >= page) {
        madvise((char *)from.data - lead, lead + from.size, MADV_DONTNEED);
    }
}

gantry_status store_channels_last(gantry_tensor **weights)
{
    gantry_tensor_info info = *gantry_tensor_describe(*weights);
    size_t count = tensor_count(*weights);
    if (info.dtype != GANTRY_F32 && info.dtype != GANTRY_F16) {
        return GANTRY_OK;
    }
    if (info.rank < 3 || count == 0 || info.shape[1] == 1 || info.strides[1] == 1) {
        return GANTRY_OK;
    }
    gantry_tensor *copy = NULL;
    TRY(new_tensor(info.dtype, info.rank, info.shape, NULL, &copy));
    void *data = gantry_tensor_describe(copy)->data;
    size_t channels = (size_t)info.shape[1];
    size_t points = (size_t)info.strides[1];
    for (size_t filter = 0, to = 0; filter < count; filter += channels * points) {
        for (size_t point = 0; point < points; point++) {
            for (size_t from = filter + point; from < filter + channels * points; from += points) {
                if (info.dtype == GANTRY_F32) {
                    memcpy((uint32_t *)data + to++, (const char *)info.data + 4 * from, 4);
                } else {
                    memcpy((uint16_t *)data + to++, (const char *)info.data + 2 * from, 2);
                }
            }
        }
    }
    drop_pages((span){info.data, info.flags & GANTRY_TENSOR_MAPPED_FILE ? tensor_bytes(copy) : 0});
    int64_t strides[GANTRY_MAX_RANK] = {info.strides[0], 1};
    for (int axis = 2; axis < info.rank; axis++) {
        strides[axis] = info.strides[axis] * info.shape[1];
    }
    gantry_tensor *old = *weights;
    info = (gantry_tensor_info){
        sizeof info,    info.dtype, info.rank, info.shape, strides, data, .release = gantry_release,
        .context = copy};
    gantry_status status = gantry_tensor_create(&info, weights);
    gantry_release(status == GANTRY_OK ? old : copy);
    return status;
}
