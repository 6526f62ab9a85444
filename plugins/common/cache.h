/* Compiled kernels on disk, a file each. Any number of processes may share the folder, and a cache
 * that cannot be read or written only costs time. */
#ifndef GANTRY_GPU_CACHE_H
#define GANTRY_GPU_CACHE_H

#include "list.h"

/* `identity` names all else that shapes the binary: the compiler, its options and the device. */
bool gpu_cache_load(const gantry_host *host, const char *identity, gpu_kernel *kernel);
void gpu_cache_store(const gantry_host *host, const char *identity, const gpu_kernel *kernel);

#endif
