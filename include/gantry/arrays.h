/* Files of arrays. Link with gantry-models.
 *
 * Errors and structs are as in gantry.h. Files are mapped, and must not change while in use. */
#ifndef GANTRY_ARRAYS_H
#define GANTRY_ARRAYS_H

#include <gantry/gantry.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Reads a NumPy .npy file of floats, integers or bools as a read-only tensor. Fortran order gives
 * strides. Only data that is big-endian or unaligned is copied. */
GANTRY_API gantry_status gantry_npy_read(const char *path, gantry_tensor **tensor);

#ifdef __cplusplus
}
#endif

#endif
