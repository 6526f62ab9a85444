/* A read-only mapping of a whole file, shared by the tensors in it. */
#ifndef GANTRY_MODELS_MAPPING_H
#define GANTRY_MODELS_MAPPING_H

#include "models/base.h"

#include <limits.h>
#include <stdatomic.h>

typedef struct mapping {
    atomic_size_t references;
    span bytes;
} mapping;

/* Messages leave the path to the caller. */
gantry_status mapping_open(const char *path, mapping **file);
mapping *mapping_retain(mapping *file);

/* Fits a tensor's release callback. NULL is ignored. */
void mapping_release(void *file);

bool path_is_folder(const char *path);
gantry_status path_join(const char *folder, const char *name, char path[PATH_MAX]);
bool folder_has(const char *folder, const char *name);

#endif
