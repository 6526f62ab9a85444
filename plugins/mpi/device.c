/* Turns the core's calls into commands. Those of a run go out without a wait between them, so a
 * split with its inputs and results takes one round trip. */
#include "plugins/mpi/device.h"

#include <stdlib.h>

/* Buffers and programs are known by number. */
static void *new_handle(remote_device *device)
{
    return (void *)(uintptr_t)++device->last_id; /* NOLINT(performance-no-int-to-ptr) */
}

static gantry_status send_command(remote_device *device, wire_kind kind, const void *handle,
                                  uint64_t offset, uint64_t bytes, const void *payload)
{
    wire_message message;
    message.command = (wire_command){kind, device->index, (uintptr_t)handle, offset, bytes};
    bool is_inline = payload && bytes <= WIRE_INLINE_BYTES;
    if (is_inline) {
        memcpy(message.payload, payload, bytes);
    }
    device->sent++;
    TRY(device->calls->send(device->link, device->peer, WIRE_COMMAND_TAG, &message,
                            sizeof message.command + (is_inline ? bytes : 0)));
    return payload && !is_inline ? device->calls->send(device->link, device->peer,
                                                       wire_tag(device->index), payload, bytes)
                                 : GANTRY_OK;
}

static gantry_status receive_oldest(remote_device *device, uint64_t timeout_ns)
{
    reply *oldest = &device->replies[device->received % MOST_REPLIES];
    size_t bytes = 0;
    gantry_status status = device->calls->await(device->link, &oldest->request, timeout_ns, &bytes);
    if (status == GANTRY_ERROR_TIMEOUT) {
        return status;
    }
    device->received++;
    device->confirmed = oldest->ticket;
    if (oldest->bytes) {
        device->has_failed |= bytes != oldest->bytes;
    } else if (status == GANTRY_OK && bytes < sizeof device->report.status) {
        device->report = (wire_report){GANTRY_ERROR_DEVICE, "its report is malformed"};
    }
    return status;
}

/* The reply has its place before the command leaves, so that a server is never held up by it. */
static gantry_status ask(remote_device *device, wire_kind kind, const void *buffer, uint64_t offset,
                         void *data, size_t bytes)
{
    if (device->asked - device->received == MOST_REPLIES) {
        TRY(receive_oldest(device, UINT64_MAX));
    }
    reply *added = &device->replies[device->asked % MOST_REPLIES];
    *added = (reply){.ticket = device->sent + 1, .bytes = kind == WIRE_REPORT ? 0 : bytes};
    TRY(device->calls->expect(device->link, device->peer, wire_tag(device->index), data, bytes,
                              &added->request));
    device->asked++;
    return send_command(device, kind, buffer, offset, bytes, NULL);
}

static gantry_status receive_up_to(remote_device *device, uint64_t ticket, uint64_t deadline_ns)
{
    while (device->received < device->asked && device->confirmed < ticket) {
        uint64_t now = now_ns();
        TRY(receive_oldest(device, deadline_ns > now ? deadline_ns - now : 0));
    }
    return GANTRY_OK;
}

static gantry_status fetch_report(remote_device *device, uint64_t deadline_ns)
{
    wire_report *report = &device->report;
    if (!device->is_report_due) {
        memset(report, 0, sizeof *report);
        TRY(ask(device, WIRE_REPORT, NULL, 0, report, sizeof *report - 1));
        device->is_report_due = true;
    }
    TRY(receive_up_to(device, device->sent, deadline_ns));
    bool has_failed = device->has_failed || report->status != GANTRY_OK;
    device->is_report_due = device->has_failed = false;
    if (!has_failed) {
        return GANTRY_OK;
    }
    /* A timeout there is no reason to wait again here. */
    bool is_known = report->status != GANTRY_OK && report->status < GANTRY_ERROR_TIMEOUT;
    return device->host->fail(is_known ? (gantry_status)report->status : GANTRY_ERROR_DEVICE,
                              "rank %d: %s", device->calls->rank_of(device->link, device->peer),
                              *report->message ? report->message : "its reply is malformed");
}

gantry_status remote_wait(void *context, gantry_event event, uint64_t timeout_ns)
{
    remote_device *device = context;
    uint64_t now = now_ns();
    uint64_t deadline = timeout_ns < UINT64_MAX - now ? now + timeout_ns : UINT64_MAX;
    TRY(receive_up_to(device, event.ticket, deadline));
    /* A read that came back whole shows that all went well before it. */
    while (device->is_report_due || device->has_failed || device->confirmed < event.ticket) {
        TRY(fetch_report(device, deadline));
    }
    return GANTRY_OK;
}

gantry_status remote_report(remote_device *device)
{
    return remote_wait(device, (gantry_event){.ticket = device->sent + 1}, UINT64_MAX);
}

gantry_status remote_describe(remote_device *device)
{
    wire_device *facts = &device->facts;
    TRY(ask(device, WIRE_DESCRIBE, NULL, 0, facts, sizeof *facts));
    TRY(receive_oldest(device, UINT64_MAX));
    if (device->has_failed || facts->protocol != WIRE_PROTOCOL ||
        facts->device_count > WIRE_MOST_DEVICES) {
        return device->host->fail(GANTRY_ERROR_UNSUPPORTED,
                                  "rank %d has another version of Gantry, or another byte order",
                                  device->calls->rank_of(device->link, device->peer));
    }
    facts->description[sizeof facts->description - 1] = '\0';
    facts->driver[sizeof facts->driver - 1] = '\0';
    facts->layout[sizeof facts->layout - 1] = '\0';
    return GANTRY_OK;
}

gantry_status remote_allocate(void *context, gantry_memory_kind kind, uint64_t bytes, void **buffer)
{
    remote_device *device = context;
    if (kind != GANTRY_MEMORY_DEVICE) {
        return device->host->fail(GANTRY_ERROR_UNSUPPORTED, "it has no pinned memory");
    }
    void *handle = new_handle(device);
    TRY(send_command(device, WIRE_ALLOCATE, handle, 0, bytes, NULL));
    TRY(remote_report(device));
    *buffer = handle;
    return GANTRY_OK;
}

void remote_free(void *device, gantry_memory_kind kind, void *buffer)
{
    (void)kind;
    send_command(device, WIRE_FREE, buffer, 0, 0, NULL);
}

static gantry_status write_buffer(remote_device *device, const void *buffer, uint64_t offset,
                                  const char *data, uint64_t bytes)
{
    for (uint64_t done = 0, chunk; done < bytes; done += chunk) {
        chunk = bytes - done < WIRE_CHUNK_BYTES ? bytes - done : WIRE_CHUNK_BYTES;
        /* State starts as zeros, and may be as large as the weights. */
        bool is_blank = is_zero(data + done, chunk);
        TRY(send_command(device, is_blank ? WIRE_ZERO : WIRE_WRITE, buffer, offset + done, chunk,
                         is_blank ? NULL : data + done));
    }
    return GANTRY_OK;
}

/* A short first chunk ends this end's naps before the long ones start. */
static gantry_status read_buffer(remote_device *device, const void *buffer, uint64_t offset,
                                 char *data, uint64_t bytes)
{
    for (uint64_t done = 0, chunk; done < bytes; done += chunk) {
        uint64_t most = done ? WIRE_CHUNK_BYTES : WIRE_INLINE_BYTES;
        chunk = bytes - done < most ? bytes - done : most;
        TRY(ask(device, WIRE_READ, buffer, offset + done, data + done, chunk));
    }
    return GANTRY_OK;
}

gantry_status remote_copy(void *context, const gantry_copy *copy, gantry_event *done)
{
    remote_device *device = context;
    TRY(copy->direction == GANTRY_TO_DEVICE
            ? write_buffer(device, copy->buffer, copy->offset, copy->host, copy->bytes)
            : read_buffer(device, copy->buffer, copy->offset, copy->host, copy->bytes));
    done->ticket = device->sent;
    return GANTRY_OK;
}

static gantry_status send_split(remote_device *device, void *handle, const void *encoded,
                                size_t bytes)
{
    TRY(send_command(device, WIRE_ALLOCATE, handle, 0, bytes, NULL));
    TRY(write_buffer(device, handle, 0, encoded, bytes));
    TRY(send_command(device, WIRE_COMPILE, handle, 0, bytes, NULL));
    TRY(send_command(device, WIRE_FREE, handle, 0, 0, NULL));
    return remote_report(device);
}

gantry_status remote_compile(void *context, const gantry_split *split, void **program)
{
    remote_device *device = context;
    void *encoded;
    size_t bytes;
    TRY(encode_split(device->host, split, &encoded, &bytes));
    void *handle = new_handle(device);
    gantry_status status = send_split(device, handle, encoded, bytes);
    free(encoded);
    *program = status == GANTRY_OK ? handle : *program;
    return status;
}

gantry_status remote_launch(void *context, void *program, const gantry_launch *launch,
                            gantry_event *done)
{
    remote_device *device = context;
    TRY(send_command(device, WIRE_LAUNCH, program, 0, GANTRY_MAX_SIZES * sizeof(int64_t),
                     launch->sizes));
    done->ticket = device->sent;
    return GANTRY_OK;
}

void remote_release(void *device, void *program)
{
    send_command(device, WIRE_RELEASE, program, 0, 0, NULL);
}
