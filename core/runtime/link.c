#include "core/runtime/link.h"

#include "core/runtime/runtime.h"
#include "core/runtime/staging.h"

#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { SENT, RECEIVED, RELAY, SOURCE, TARGET, BUFFERS, MOST_ITERATIONS = 1000000 };

static gantry_status check_transport(const device *from, const device *to,
                                     gantry_transport transport)
{
    if (!from || !to) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED, "both ends need memory of their own");
    }
    if (!(from->capabilities.exports >> transport & 1)) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED, "%s does not send by this transport", from->name);
    }
    if (!(to->capabilities.imports >> transport & 1)) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED, "%s does not receive by this transport", to->name);
    }
    if (transport == GANTRY_TRANSPORT_PEER ? from->plugin != to->plugin
                                           : !same_hardware(from, to)) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED, "%s and %s are not of one %s", from->name, to->name,
                    transport == GANTRY_TRANSPORT_PEER ? "plugin" : "GPU");
    }
    return GANTRY_OK;
}

gantry_status bridge_open(device *from, device *to, gantry_transport transport, uint64_t bytes,
                          bridge *opened)
{
    TRY(check_transport(from, to, transport));
    gantry_shared_memory shared = {sizeof shared, transport, bytes, -1, from->context, NULL};
    TRY(buffer_export(from->pool, &shared, &opened->ends[0]));
    shared.buffer = opened->ends[0].handle;
    gantry_status status = buffer_import(to->pool, &shared, &opened->ends[1]);
    if (status != GANTRY_OK && shared.fd >= 0) {
        close(shared.fd);
    }
    return status;
}

void bridge_close(bridge *opened)
{
    buffer_free(&opened->ends[1]);
    buffer_free(&opened->ends[0]);
}

typedef struct link_trial {
    uint64_t bytes;
    device *ends[2]; /* NULL for host memory */
    staging stages[2];
    bridge bridge; /* unless it is staged */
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
    trial->bytes = test->bytes;
    if (test->transport != GANTRY_TRANSPORT_STAGING) {
        TRY(bridge_open(trial->ends[0], trial->ends[1], test->transport, test->bytes,
                        &trial->bridge));
    }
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

static gantry_status copy_within(device *target, const buffer *from, const buffer *to,
                                 uint64_t bytes)
{
    gantry_copy copy = {.struct_size = sizeof copy,
                        .direction = GANTRY_WITHIN_DEVICE,
                        .buffer = to->handle,
                        .bytes = bytes,
                        .source = from->handle};
    gantry_event done = {0};
    device_lock(target);
    gantry_status status = device_copy(target, &copy, &done);
    status = device_drain(target, done, status);
    device_unlock(target);
    return status;
}

static gantry_status cross(link_trial *trial)
{
    const buffer *ends = trial->bridge.ends;
    if (ends[0].pool) {
        TRY(copy_within(trial->ends[0], &trial->buffers[SOURCE], &ends[0], trial->bytes));
        return copy_within(trial->ends[1], &ends[1], &trial->buffers[TARGET], trial->bytes);
    }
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

static gantry_status test_link(gantry_runtime *runtime, device *from, device *to,
                               gantry_link_test *test)
{
    link_trial trial = {.ends = {from, to}};
    gantry_status status = set_up(runtime, test, &trial);
    status = status == GANTRY_OK ? run_trial(&trial, test) : status;
    for (int i = 0; i < BUFFERS; i++) {
        buffer_free(&trial.buffers[i]);
    }
    staging_close(&trial.stages[0]);
    staging_close(&trial.stages[1]);
    bridge_close(&trial.bridge);
    return status;
}

gantry_status gantry_runtime_test_link(gantry_runtime *runtime, gantry_link_test *test)
{
    REQUIRE(runtime);
    REQUIRE_SIZED(test);
    if (!test->bytes || test->bytes >= TOO_MANY_BYTES || test->iterations < 1 ||
        test->iterations > MOST_ITERATIONS || (unsigned)test->transport > GANTRY_TRANSPORT_PEER) {
        return FAIL(GANTRY_ERROR_ARGUMENT,
                    "a link test sends at least a byte, 1 to %d times, by a known transport",
                    MOST_ITERATIONS);
    }
    TRY(runtime_enter(runtime));
    device *ends[2] = {NULL};
    gantry_status status = find_end(runtime, test->from, &ends[0]);
    status = status == GANTRY_OK ? find_end(runtime, test->to, &ends[1]) : status;
    status = status == GANTRY_OK ? test_link(runtime, ends[0], ends[1], test) : status;
    runtime_leave(runtime);
    return status;
}

typedef struct tested_link {
    const device *from;
    const device *to;
    gantry_transport transport;
} tested_link;

static bool carries_pattern(device *from, device *to, gantry_transport transport)
{
    gantry_runtime *runtime = from->plugin->runtime;
    gantry_link_test test = {.bytes = 64 << 10, .iterations = 1, .transport = transport};
    if (check_transport(from, to, transport) != GANTRY_OK) {
        return false;
    }
    gantry_status status = test_link(runtime, from, to, &test);
    if (status == GANTRY_OK && test.first_wrong_byte < 0) {
        return true;
    }
    log_message(&runtime->log, status == GANTRY_OK ? GANTRY_LOG_WARNING : GANTRY_LOG_INFO,
                "staging from %s to %s: %s", from->name, to->name,
                status == GANTRY_OK ? "direct copies arrive wrong" : gantry_error_message());
    return false;
}

gantry_transport link_choose(device *from, device *to)
{
    gantry_runtime *runtime = from->plugin->runtime;
    const tested_link *known = NULL;
    pthread_mutex_lock(&runtime->lock);
    for (size_t i = 0; i < runtime->links.count && !known; i++) {
        const tested_link *next = runtime->links.items[i];
        known = next->from == from && next->to == to ? next : NULL;
    }
    pthread_mutex_unlock(&runtime->lock);
    if (known) {
        return known->transport;
    }
    tested_link tested = {from, to, GANTRY_TRANSPORT_PEER};
    while (tested.transport != GANTRY_TRANSPORT_STAGING &&
           !carries_pattern(from, to, tested.transport)) {
        tested.transport--;
    }
    /* Staging always works, so a lack of memory here is no error. */
    pthread_mutex_lock(&runtime->lock);
    gantry_status status = list_append(&runtime->links, &runtime->memory,
                                       arena_copy(&runtime->memory, &tested, sizeof tested));
    pthread_mutex_unlock(&runtime->lock);
    return status == GANTRY_OK ? tested.transport : GANTRY_TRANSPORT_STAGING;
}
