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

/* The name of the best file for a tokenizer there, which may be of an unsupported kind; or NULL. */
const char *folder_tokenizer(const char *folder);

/* Joins a name that a file gave, which must be that of an entry of the folder itself. The entry may
 * be a link: those are made by the folder's owner, as in the Hugging Face cache. */
gantry_status path_inside(const char *folder, span name, char path[PATH_MAX]);

/* The folder that holds a model's files: this one or, for a repository in the Hugging Face cache,
 * the snapshot of its main branch. */
gantry_status folder_resolve(const char *folder, char resolved[PATH_MAX]);

#endif
