/* NumPy's .npy format, version 1. */
#include "tools/command.h"

#include <errno.h>

#define HEADER_BYTES 128

gantry_status write_npy(const char *path, const float *values, size_t count)
{
    static const uint8_t start[] = {0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, HEADER_BYTES - 10, 0};
    char header[HEADER_BYTES];
    snprintf(header, sizeof header, "{'descr': '<f4', 'fortran_order': False, 'shape': (%zu,), }",
             count);
    FILE *file = fopen(path, "wbe");
    bool written = file != NULL && fwrite(start, sizeof start, 1, file) == 1 &&
                   fprintf(file, "%-*s\n", HEADER_BYTES - (int)sizeof start - 1, header) > 0 &&
                   fwrite(values, sizeof *values, count, file) == count;
    if (file == NULL || fclose(file) != 0 || !written) {
        return gantry_fail(GANTRY_ERROR_FILE, "cannot write %s: %s", path, strerror(errno));
    }
    return GANTRY_OK;
}
