/* A small job for any device: rows of a table go through layers, and are added to a state. It needs
 * only the installed library, so that it can be built on any machine. */
#ifndef TESTS_RELIABILITY_JOB_H
#define TESTS_RELIABILITY_JOB_H

#include <gantry/gantry.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        gantry_status tried = (call);                                                              \
        if (tried != GANTRY_OK) {                                                                  \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

/* Returns a failure unless the condition holds. */
#define EXPECT(condition)                                                                          \
    TRY((condition) ? GANTRY_OK                                                                    \
                    : gantry_fail(GANTRY_ERROR_STATE, "%s:%d: not true: %s (\"%s\")", __FILE__,    \
                                  __LINE__, #condition, gantry_error_message()))

enum { RUNTIME, SCHEDULER, GRAPH, TENSOR, PLAN, HANDLES };
enum { JOB_ROWS = 16, JOB_WIDTH = 256, SHORT_JOB = 1, LONG_JOB = 20 };

typedef struct job {
    void *handles[HANDLES];
    int runs;
    const char *setting; /* one more for its runtime, or NULL */
    bool has_no_worker;
} job;

/* A runtime with this device alone, and one worker thread or none. */
gantry_status job_open(job *self, const char *device);

/* Makes all the other handles, and writes the input. */
gantry_status job_plan(job *self, int layers);

/* Runs once more, and checks the result. */
gantry_status job_run(job *self);

/* All three, with the short job. */
gantry_status job_do(job *self, const char *device);

/* Releases the handles from `first` on. */
void job_release(job *self, int first);

#endif
