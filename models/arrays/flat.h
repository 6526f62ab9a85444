/* An array that lies in one piece in a mapped file. */
#ifndef GANTRY_MODELS_FLAT_H
#define GANTRY_MODELS_FLAT_H

#include "models/files/archive.h"

typedef struct flat_array {
    stored_tensor stored; /* its offset is from the start of the file */
    bool column_major;
    bool big_endian;
} flat_array;

#define NPY_MAGIC "\x93NUMPY"

/* Reads the header, and checks that the file holds the data. */
gantry_status npy_parse(span file, flat_array *array);

/* Copies values of `size` bytes, reversing the bytes of each. Nothing need be aligned. */
void copy_swapped(void *to, const void *from, size_t count, size_t size);

#endif
