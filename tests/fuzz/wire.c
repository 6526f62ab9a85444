/* What a serving rank receives: each part is a message. The channel is memory, not MPI. */
#include "plugins/mpi/wire.h"
#include "tests/fuzz/frame.h"
#include "tools/serve/serve.h"

typedef struct client {
    fuzz_input rest;
    bool awaits_report;
    gantry_status reported;
} client;

static gantry_status receive(void *context, int tag, void *data, size_t capacity, size_t *bytes)
{
    client *self = context;
    fuzz_input message = fuzz_next_part(&self->rest);
    if (message.size > capacity) {
        return gantry_fail(GANTRY_ERROR_DEVICE, "a message is too long");
    }
    memcpy(data, message.data, message.size);
    *bytes = message.size;
    self->awaits_report = tag == WIRE_COMMAND_TAG && message.size && *message.data == WIRE_REPORT;
    return GANTRY_OK;
}

static gantry_status send(void *context, int tag, const void *data, size_t bytes)
{
    static char copy[WIRE_CHUNK_BYTES];
    client *self = context;
    FUZZ_REQUIRE(tag > WIRE_COMMAND_TAG && bytes <= sizeof copy);
    memcpy(copy, bytes ? data : "", bytes);
    if (self->awaits_report && bytes > sizeof(uint32_t)) {
        self->reported = gantry_fail(GANTRY_ERROR_DEVICE, "the report is %.*s",
                                     (int)(bytes - sizeof(uint32_t)), copy + sizeof(uint32_t));
    }
    return GANTRY_OK;
}

gantry_status fuzz_one(fuzz_input input)
{
    server *serving = NULL;
    client peer = {.rest = input};
    FUZZ_REQUIRE(server_create(fuzz_runtime(), "here", &serving) == GANTRY_OK);
    gantry_status status = server_run(serving, &(channel){receive, send, &peer});
    server_free(serving);
    return status ? status : peer.reported;
}
