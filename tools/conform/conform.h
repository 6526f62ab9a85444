/* The conformance suite: runs every op on one device and compares it with a float64 reference. */
#ifndef GANTRY_TOOLS_CONFORM_H
#define GANTRY_TOOLS_CONFORM_H

#include <gantry/gantry.h>

typedef enum conform_outcome { CONFORM_PASSED, CONFORM_FAILED, CONFORM_SKIPPED } conform_outcome;

typedef struct conform_result {
    const char
        *name; /* "linear/q4_k/rows17"; as a filter, with the same seed, it repeats the case */
    conform_outcome outcome;
    const char *description; /* one line on what failed or is not claimed; "" if all of it passed */
    size_t index;            /* among the `count` cases that the filter selects */
    size_t count;
} conform_result;

typedef struct conform_options {
    const char *device; /* "cpu", "cuda:0"; no other device helps it */
    uint64_t seed;
    const char *filter; /* only the cases whose name contains this; NULL for all */
    /* Called after each case; may be NULL. The strings last only for the call. */
    void (*report)(void *context, const conform_result *result);
    void *context;
} conform_options;

typedef struct conform_totals {
    size_t passed;
    size_t failed;
    size_t skipped; /* the device does not claim them */
} conform_totals;

/* Failed cases are only counted. The call itself fails, with a message, if the device is absent or
 * the filter selects nothing. */
gantry_status conform_run(gantry_runtime *runtime, const conform_options *options,
                          conform_totals *totals);

#endif
