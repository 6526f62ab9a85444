/* A device of a serving rank, as rank 0 sees it. */
#ifndef PLUGINS_MPI_DEVICE_H
#define PLUGINS_MPI_DEVICE_H

#include "plugins/mpi/link.h"
#include "plugins/mpi/wire.h"

#include <gantry/plugin.h>

enum { MOST_REPLIES = 32 };

/* A reply that has been asked for. */
typedef struct reply {
    link_request request;
    uint64_t ticket;
    size_t bytes; /* of a read; 0 for a report */
} reply;

typedef struct remote_device {
    const gantry_host *host;
    const link_table *calls;
    mpi_link *link;
    int peer;
    uint32_t index; /* among its rank's */
    wire_device facts;
    const char *layouts[2];
    uint64_t last_id;

    /* Both queues are one, whose tickets count the commands. */
    uint64_t sent;
    uint64_t confirmed; /* the commands that are known to have ended */
    reply replies[MOST_REPLIES];
    size_t asked;
    size_t received;
    bool has_failed; /* a read came back empty, and the next report says why */
    bool is_report_due;
    wire_report report;
} remote_device;

/* Fills in `facts`. */
gantry_status remote_describe(remote_device *device);

/* See gantry_plugin. */
gantry_status remote_allocate(void *context, gantry_memory_kind kind, uint64_t bytes,
                              void **buffer);
void remote_free(void *device, gantry_memory_kind kind, void *buffer);
gantry_status remote_copy(void *context, const gantry_copy *copy, gantry_event *done);
gantry_status remote_compile(void *context, const gantry_split *split, void **program);
gantry_status remote_launch(void *context, void *program, const gantry_launch *launch,
                            gantry_event *done);
void remote_release(void *device, void *program);
gantry_status remote_wait(void *context, gantry_event event, uint64_t timeout_ns);

/* One round trip, which returns the first failure of all that was sent. */
gantry_status remote_report(remote_device *device);

/* The split as wire.h lays it out, in memory that the caller frees. */
gantry_status encode_split(const gantry_host *host, const gantry_split *split, void **encoded,
                           size_t *bytes);

#endif
