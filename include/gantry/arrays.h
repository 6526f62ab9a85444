/* Files of arrays. Link with gantry-models.
 *
 * Errors and structs are as in gantry.h. Files are mapped, and must not change while in use. */
#ifndef GANTRY_ARRAYS_H
#define GANTRY_ARRAYS_H

#include <gantry/fold.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Reads a NumPy .npy file of floats, integers or bools as a read-only tensor. Fortran order gives
 * strides. Only data that is big-endian or unaligned is copied. */
GANTRY_API gantry_status gantry_npy_read(const char *path, gantry_tensor **tensor);

/* ---- Sources for folds ---- */

typedef struct gantry_array_file gantry_array_file;

typedef struct gantry_array_options {
    size_t struct_size;
    /* Which array of a safetensors, GGUF or .tet file; may be NULL if there is only one. */
    const char *name;
    /* A raw file has no header, and these describe it. */
    bool raw;
    bool big_endian;
    gantry_dtype dtype;
    uint64_t offset; /* bytes to skip */
    int rank;        /* 0 for one axis that fills the file */
    const int64_t *shape;
} gantry_array_options;

/* Opens a .npy, safetensors, GGUF or .tet file, told by its content, or a raw one. `options` may be
 * NULL. GGUF's block formats are decoded to f32. */
GANTRY_API gantry_status gantry_array_file_open(const char *path,
                                                const gantry_array_options *options,
                                                gantry_array_file **file);

/* Valid until the file is released. Several folds may read it at once. */
GANTRY_API const gantry_source *gantry_array_file_source(const gantry_array_file *file);

/* NULL is ignored. */
GANTRY_API void gantry_array_file_release(gantry_array_file *file);

#ifdef __cplusplus
}
#endif

#endif
