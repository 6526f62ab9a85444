/* Times the way from one memory to another, and checks what arrives. */
#include "core/runtime/runtime.h"
#include "core/runtime/staging.h"

#include <string.h>
#include <strings.h>

enum { SENT, RECEIVED, RELAY, SOURCE, TARGET, BUFFERS, MOST_ITERATIONS = 1000000 };

typedef struct link_trial {
    uint64_t bytes;
    device *ends[2]; /* NULL for host memory */
    staging stages[2];
    buffer buffers[BUFFERS];
} link_trial;

static gantry_status find_end(gantry_runtime *runtime, const char *name, device **end)
{
    REQUIRE(name);
    if (strcasecmp(name, "host") == 0) {
        return GANTRY_OK;
    }
    device *found;
    TRY(selection_find(runtime, name, &found));
    *end = found->pool->owner;
    return *end ? device_open(found) : GANTRY_OK;
}

static gantry_status set_up(gantry_runtime *runtime, const gantry_link_test *test,
                            link_trial *trial)
{
    if (!test->bytes || test->bytes >= TOO_MANY_BYTES || test->iterations < 1 ||
        test->iterations > MOST_ITERATIONS) {
        return FAIL(GANTRY_ERROR_LIMIT, "a link test takes at least a byte, 1 to %d times",
                    MOST_ITERATIONS);
    }
    trial->bytes = test->bytes;
    TRY(find_end(runtime, test->from, &trial->ends[0]));
    TRY(find_end(runtime, test->to, &trial->ends[1]));
    for (int i = 0; i < BUFFERS; i++) {
        device *owner = i >= SOURCE ? trial->ends[i - SOURCE] : NULL;
        TRY(i >= SOURCE && !owner ? GANTRY_OK
                                  : buffer_allocate(owner ? owner->pool : &runtime->host_pool,
                                                    test->bytes, &trial->buffers[i]));
        TRY(owner ? staging_open(&trial->stages[i - SOURCE], owner,
                                 smaller(test->bytes, STAGING_BYTES))
                  : GANTRY_OK);
    }
    /* An odd multiplier gives every word another value, so a misplaced chunk shows too. */
    uint64_t *words = trial->buffers[SENT].handle;
    for (uint64_t i = 0; i < trial->buffers[SENT].bytes / sizeof *words; i++) {
        words[i] = (i + 1) * UINT64_C(0x9e3779b97f4a7c15);
    }
    return GANTRY_OK;
}

static gantry_status copy_end(link_trial *trial, int end, gantry_direction direction, int host)
{
    gantry_copy copy = {.direction = direction,
                        .buffer = trial->buffers[SOURCE + end].handle,
                        .host = trial->buffers[host].handle,
                        .bytes = trial->bytes};
    device_lock(trial->ends[end]);
    gantry_status status = staging_copy(&trial->stages[end], &copy);
    device_unlock(trial->ends[end]);
    return status;
}

static gantry_status cross(link_trial *trial)
{
    int middle = !trial->ends[0] ? SENT : trial->ends[1] ? RELAY : RECEIVED;
    if (!trial->ends[0] && !trial->ends[1]) {
        memcpy(trial->buffers[RECEIVED].handle, trial->buffers[SENT].handle, trial->bytes);
    }
    TRY(trial->ends[0] ? copy_end(trial, 0, GANTRY_TO_HOST, middle) : GANTRY_OK);
    return trial->ends[1] ? copy_end(trial, 1, GANTRY_TO_DEVICE, middle) : GANTRY_OK;
}

static gantry_status run_trial(link_trial *trial, gantry_link_test *test)
{
    TRY(trial->ends[0] ? copy_end(trial, 0, GANTRY_TO_DEVICE, SENT) : GANTRY_OK);
    /* The target's memory may still hold the pattern of an earlier test. */
    TRY(trial->ends[1] ? copy_end(trial, 1, GANTRY_TO_DEVICE, RECEIVED) : GANTRY_OK);
    uint64_t quickest = UINT64_MAX;
    for (int i = 0; i < test->iterations; i++) {
        uint64_t start = nanoseconds();
        TRY(cross(trial));
        quickest = smaller(quickest, nanoseconds() - start);
    }
    TRY(trial->ends[1] ? copy_end(trial, 1, GANTRY_TO_HOST, RECEIVED) : GANTRY_OK);
    const char *sent = trial->buffers[SENT].handle;
    const char *received = trial->buffers[RECEIVED].handle;
    test->seconds = (double)larger(quickest, 1) * 1e-9;
    test->first_wrong_byte = memcmp(sent, received, trial->bytes) == 0 ? -1 : 0;
    while (test->first_wrong_byte >= 0 &&
           sent[test->first_wrong_byte] == received[test->first_wrong_byte]) {
        test->first_wrong_byte++;
    }
    return GANTRY_OK;
}

gantry_status gantry_runtime_test_link(gantry_runtime *runtime, gantry_link_test *test)
{
    REQUIRE(runtime);
    REQUIRE_SIZED(test);
    TRY(runtime_enter(runtime));
    link_trial trial = {0};
    gantry_status status = set_up(runtime, test, &trial);
    status = status == GANTRY_OK ? run_trial(&trial, test) : status;
    for (int i = 0; i < BUFFERS; i++) {
        buffer_free(&trial.buffers[i]);
    }
    staging_close(&trial.stages[0]);
    staging_close(&trial.stages[1]);
    runtime_leave(runtime);
    return status;
}
