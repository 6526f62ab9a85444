/* `endure` plays a host program: it loads the trials as a module, as R or Python would load a
 * binding, and repeats one of them while it watches the process. */
#ifndef TESTS_RELIABILITY_ENDURE_H
#define TESTS_RELIABILITY_ENDURE_H

#include <gantry/gantry.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED 1
#else
#define IS_SANITIZED 0
#endif

enum { ABSENT_STATUS = 77 };

/* One turn of a trial. NULL if it passed; else the cause, valid until the module is unloaded. */
typedef const char *trial_function(const char *name, const char *device, long turn);
GANTRY_API trial_function run_trial;

/* ---- The host's services (allocator.c) ---- */

/* Of the allocations that Gantry's libraries and plugins make from now on, the `nth` fails; 0 for
 * none. Threads and mappings count too. Returns how many were left of the previous `nth`. */
GANTRY_API long fail_allocation(long nth);

/* ---- What the process holds (usage.c) ---- */

enum { HEAP, RESIDENT, MAPPINGS, DESCRIPTORS, THREADS, GPU_MEMORY, RESOURCES };

typedef struct usage {
    long amounts[RESOURCES];
} usage;

/* Until all other threads sleep, or for ten seconds: drivers free on threads of their own. */
GANTRY_API void wait_for_quiet(void);

usage usage_now(void);

/* Prints the growth, and returns whether it is within the noise. */
bool usage_is_steady(const usage *before, const usage *after, long turns);

bool is_mapped(const char *file);

#endif
