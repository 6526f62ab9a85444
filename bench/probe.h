/* Measurements that need C. Each prints lines of a name and a number, for compare.py. */
#ifndef BENCH_PROBE_H
#define BENCH_PROBE_H

#include <gantry/gantry.h>

double seconds_now(void);

/* Ends the program, with Gantry's message, unless the status is GANTRY_OK. */
void require(gantry_status status);

/* Memory filled with random floats from -1 to 1, which the caller frees. */
float *random_floats(size_t count);

void probe_limits(gantry_runtime *runtime);
void probe_graphs(gantry_runtime *runtime);
void probe_model(gantry_runtime *runtime, const char *model_path);

#endif
