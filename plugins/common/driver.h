/* What the plugins' driver layers share. */
#ifndef GANTRY_GPU_DRIVER_H
#define GANTRY_GPU_DRIVER_H

#include "list.h"

/* For lists of a vendor's functions, as LIST(X) with X(name) for each. Names that the vendor's
 * header maps to a versioned symbol are looked up as that. */
#define GPU_QUOTE(name) #name
#define GPU_FUNCTION_FIELD(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
#define GPU_FUNCTION_NAME(name) GPU_QUOTE(name),

/* Fills a struct of GPU_FUNCTION_FIELDs from `names`, which end in NULL. The library is never
 * unmapped, since its threads may outlive its API. */
gantry_status gpu_load_library(const gantry_host *host, const char *file, const char *const *names,
                               void *functions);

/* Rough rates for the scheduler, where an API tells little more than a GPU's kind and size.
 * Matmuls at low precision are `matrix_speedup` times as fast as in f32. */
void gpu_estimate_rates(const gpu_target *target, double matrix_speedup,
                        gantry_capabilities *capabilities);

/* Reads a setting that is on or off, and leaves `on` alone if it is unset. */
gantry_status gpu_read_switch(const gantry_host *host, const char *plugin, const char *key,
                              bool *on);

/* Calls `poll` until it gives something other than GANTRY_ERROR_TIMEOUT, or the time is up. */
gantry_status gpu_wait(const gantry_host *host, uint64_t timeout_ns,
                       gantry_status (*poll)(void *context), void *context);

/* Reports, once, that a kernel has set the status word. */
gantry_status gpu_take_status(const gantry_host *host, volatile uint32_t *word);

#endif
