/* Describes the devices, and carries out rank 0's commands. */
#include "tools/serve/serve.h"
#include "tools/serve/server.h"

#include <gantry/layout.h>

#include <search.h>
#include <stdio.h>
#include <stdlib.h>

struct server {
    const channel *client;
    char discarded[WIRE_CHUNK_BYTES]; /* room for the payload of a command that fails */
    size_t device_count;
    device devices[];
};

static void describe(const gantry_device_info *info, const char *place, wire_device *facts)
{
    const gantry_capabilities *known = info->capabilities;
    *facts = (wire_device){.protocol = WIRE_PROTOCOL,
                           .kind = known->kind,
                           .api_rank = known->api_rank,
                           .compute_units = known->compute_units,
                           .specializations = known->specializations,
                           .largest_allocation = known->largest_allocation,
                           .dtypes = known->dtypes,
                           .bytes_per_second = known->bytes_per_second,
                           .flops = known->flops,
                           .half_flops = known->half_flops,
                           .int8_flops = known->int8_flops};
    /* Software devices have one UUID on all machines. */
    if (known->kind != GANTRY_DEVICE_SOFTWARE) {
        memcpy(facts->uuid, known->uuid, sizeof facts->uuid);
    }
    for (uint32_t op = 0; op < GANTRY_OP_LIMIT; op++) {
        facts->ops[op] = is_known_op(op);
    }
    snprintf(facts->description, sizeof facts->description, "%.160s, %s of %s", known->description,
             info->name, place);
    snprintf(facts->driver, sizeof facts->driver, "%s", known->driver ? known->driver : "");
    for (const char *const *layout = known->layouts; layout && *layout; layout++) {
        if (strcmp(*layout, GANTRY_LAYOUT_NAME) == 0) {
            snprintf(facts->layout, sizeof facts->layout, "%s", *layout);
        }
    }
}

static gantry_status list_devices(server *self, gantry_runtime *runtime,
                                  gantry_scheduler *selection, const char *place)
{
    const gantry_runtime_info *info;
    const char *const *names;
    size_t count;
    TRY(gantry_scheduler_devices(selection, &count, &names));
    TRY(gantry_runtime_describe(runtime, &info));
    for (size_t i = 0; i < count && i < WIRE_MOST_DEVICES; i++) {
        device *added = &self->devices[self->device_count++];
        added->runtime = runtime;
        snprintf(added->name, sizeof added->name, "%s", names[i]);
        for (size_t j = 0; j < info->device_count; j++) {
            if (strcmp(info->devices[j]->name, names[i]) == 0) {
                describe(info->devices[j], place, &added->facts);
            }
        }
        TRY(gantry_runtime_open_device(runtime, names[i], &added->facts.memory_bytes));
    }
    self->devices[0].facts.device_count = (uint32_t)self->device_count;
    return GANTRY_OK;
}

gantry_status server_create(gantry_runtime *runtime, const char *place, server **created)
{
    server *self = calloc(1, sizeof *self + WIRE_MOST_DEVICES * sizeof(device));
    if (!self) {
        return OUT_OF_MEMORY();
    }
    gantry_scheduler *selection = NULL;
    gantry_status status = gantry_scheduler_create(runtime, NULL, &selection);
    status = status ? status : list_devices(self, runtime, selection, place);
    gantry_release(selection);
    if (status == GANTRY_OK) {
        *created = self;
    } else {
        server_free(self);
    }
    return status;
}

void server_free(server *self)
{
    for (size_t i = 0; self && i < self->device_count; i++) {
        tdestroy(self->devices[i].programs, program_free);
        tdestroy(self->devices[i].buffers, buffer_release);
    }
    free(self);
}

/* Keeps the first failure for the next report. True if `status` is none. */
static bool note(device *target, gantry_status status)
{
    if (status != GANTRY_OK && target->report.status == GANTRY_OK) {
        target->report.status = status;
        snprintf(target->report.message, sizeof target->report.message - 1, "%s",
                 gantry_error_message());
    }
    return status == GANTRY_OK;
}

/* The memory that a copy reaches, with what a state there needs before it. */
static gantry_status reach(const device *target, const wire_command *command, char **data)
{
    buffer *within;
    if (command->bytes > WIRE_CHUNK_BYTES) {
        return FAIL(GANTRY_ERROR_LIMIT, "a copy is longer than %d bytes", WIRE_CHUNK_BYTES);
    }
    TRY(buffer_find(target, command->id, command->offset, command->bytes, &within));
    resident *state = resident_at(within, command->offset, command->bytes);
    if (state && state->family && command->kind != WIRE_READ) {
        state_to_buffer(state);
    } else if (state && state->family && command->offset <= state->offset) {
        TRY(state_fetch(state)); /* all of it, for the chunks to come too */
    }
    *data = within->data + command->offset;
    return GANTRY_OK;
}

static gantry_status write_buffer(server *self, device *target, const wire_message *message)
{
    const wire_command *command = &message->command;
    char *data = self->discarded;
    note(target, reach(target, command, &data));
    if (command->bytes <= WIRE_INLINE_BYTES) {
        memcpy(data, message->payload, command->bytes);
        return GANTRY_OK;
    }
    size_t bytes;
    TRY(self->client->receive(self->client->context, wire_tag(command->device), data,
                              command->bytes, &bytes));
    return bytes == command->bytes ? GANTRY_OK
                                   : FAIL(GANTRY_ERROR_ARGUMENT, "a payload is cut short");
}

static gantry_status zero_buffer(const device *target, const wire_command *command)
{
    char *data;
    TRY(reach(target, command, &data));
    /* Pages that were never written stay free. */
    if (!is_zero(data, command->bytes)) {
        memset(data, 0, command->bytes);
    }
    return GANTRY_OK;
}

static gantry_status compile(device *target, const wire_command *command)
{
    buffer *source;
    TRY(buffer_find(target, command->id, 0, command->bytes, &source));
    return program_create(target, command->id, source->data, command->bytes);
}

static gantry_status launch(const device *target, const wire_message *message)
{
    int64_t sizes[GANTRY_MAX_SIZES];
    program *known = find_record(&target->programs, message->command.id);
    if (!known || message->command.bytes != sizeof sizes) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "a launch lacks its program or its sizes");
    }
    memcpy(sizes, message->payload, sizeof sizes);
    return program_launch(known, sizes);
}

static void forget(void **tree, uint64_t id, void (*release)(void *record))
{
    void *record = find_record(tree, id);
    if (record) {
        tdelete(record, tree, compare_ids);
        release(record);
    }
}

static gantry_status answer(const server *self, device *target, const wire_command *command)
{
    const void *data = &target->facts;
    size_t bytes = sizeof target->facts;
    wire_report report;
    if (command->kind == WIRE_REPORT) {
        report = target->report;
        data = &report;
        bytes = sizeof report.status + (report.status ? strlen(report.message) : 0);
        target->report.status = GANTRY_OK;
    } else if (command->kind == WIRE_READ) {
        char *source = NULL;
        bool is_sound = !target->report.status && note(target, reach(target, command, &source));
        data = source;
        bytes = is_sound ? command->bytes : 0;
    }
    /* Another version may have left less room. */
    return self->client->send(self->client->context, wire_tag(command->device), data,
                              bytes < command->bytes ? bytes : command->bytes);
}

static gantry_status carry_out(server *self, const wire_message *message)
{
    const wire_command *command = &message->command;
    device *target = &self->devices[command->device];
    switch (command->kind) {
    case WIRE_WRITE:
        return write_buffer(self, target, message);
    case WIRE_ALLOCATE:
        note(target, buffer_create(target, command->id, command->bytes));
        return GANTRY_OK;
    case WIRE_FREE:
        forget(&target->buffers, command->id, buffer_release);
        return GANTRY_OK;
    case WIRE_ZERO:
        note(target, zero_buffer(target, command));
        return GANTRY_OK;
    case WIRE_COMPILE:
        note(target, target->report.status ? GANTRY_OK : compile(target, command));
        return GANTRY_OK;
    case WIRE_LAUNCH:
        note(target, target->report.status ? GANTRY_OK : launch(target, message));
        return GANTRY_OK;
    case WIRE_RELEASE:
        forget(&target->programs, command->id, program_free);
        return GANTRY_OK;
    default:
        return answer(self, target, command);
    }
}

static bool is_well_formed(const server *self, const wire_command *command, size_t bytes)
{
    if (bytes < sizeof *command || command->kind > WIRE_RELEASE ||
        command->device >= self->device_count) {
        return false;
    }
    uint64_t payload = wire_payload_bytes(command);
    bool follows = command->kind == WIRE_WRITE && payload > WIRE_INLINE_BYTES;
    return payload <= WIRE_CHUNK_BYTES && bytes == sizeof *command + (follows ? 0 : payload);
}

gantry_status server_run(server *self, const channel *client)
{
    self->client = client;
    for (;;) {
        wire_message message;
        size_t bytes;
        TRY(client->receive(client->context, WIRE_COMMAND_TAG, &message, sizeof message, &bytes));
        if (!bytes) {
            return GANTRY_OK;
        }
        if (!is_well_formed(self, &message.command, bytes)) {
            return FAIL(GANTRY_ERROR_ARGUMENT, "rank 0 sent a malformed command");
        }
        TRY(carry_out(self, &message));
    }
}
