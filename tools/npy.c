/* NumPy's .npy format, version 1. */
#include "tools/command.h"

#include <errno.h>

#define PREFIX_BYTES 10
#define HEADER_ALIGNMENT 64
#define CHUNK_VALUES 4096

/* NumPy has no bf16, so that is written as f32. */
static bool write_values(FILE *file, gantry_dtype dtype, const char *data, size_t count)
{
    size_t size = gantry_dtype_describe(dtype)->block_bytes;
    if (dtype != GANTRY_BF16) {
        return count == 0 || fwrite(data, size, count, file) == count;
    }
    float values[CHUNK_VALUES];
    for (size_t done = 0; done < count; done += CHUNK_VALUES) {
        size_t part = count - done < CHUNK_VALUES ? count - done : CHUNK_VALUES;
        if (gantry_dtype_decode(dtype, data + done * size, part, values) != GANTRY_OK ||
            fwrite(values, sizeof *values, part, file) != part) {
            return false;
        }
    }
    return true;
}

gantry_status write_array(const char *path, gantry_dtype dtype, int rank, const int64_t *shape,
                          const void *data)
{
    const gantry_dtype_info *type =
        gantry_dtype_describe(dtype == GANTRY_BF16 ? GANTRY_F32 : dtype);
    char header[320];
    size_t count = 1;
    /* The first letter of a dtype's name is NumPy's for its kind. */
    int length = sprintf(header, "{'descr': '%c%c%u', 'fortran_order': False, 'shape': (",
                         type->block_bytes > 1 ? '<' : '|', *type->name, type->block_bytes);
    for (int axis = 0; axis < rank; axis++) {
        length += sprintf(header + length, "%s%" PRId64 "%s", axis > 0 ? ", " : "", shape[axis],
                          rank == 1 ? "," : "");
        count *= (size_t)shape[axis];
    }
    length += sprintf(header + length, "), }");
    length = (PREFIX_BYTES + length) / HEADER_ALIGNMENT * HEADER_ALIGNMENT + HEADER_ALIGNMENT -
             PREFIX_BYTES;
    uint8_t prefix[] = {
        0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, (uint8_t)length, (uint8_t)(length >> 8)};
    FILE *file = fopen(path, "wbe");
    bool written = file != NULL && fwrite(prefix, sizeof prefix, 1, file) == 1 &&
                   fprintf(file, "%-*s\n", length - 1, header) > 0 &&
                   write_values(file, dtype, data, count);
    if (file == NULL || fclose(file) != 0 || !written) {
        return gantry_fail(GANTRY_ERROR_FILE, "cannot write %s: %s", path, strerror(errno));
    }
    return GANTRY_OK;
}

gantry_status write_npy(const char *path, const float *values, size_t count)
{
    return write_array(path, GANTRY_F32, 1, &(int64_t){(int64_t)count}, values);
}
