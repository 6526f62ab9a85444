/* Serves the devices of a runtime to the mpi plugin of another process. */
#ifndef TOOLS_SERVE_SERVE_H
#define TOOLS_SERVE_SERVE_H

#include <gantry/gantry.h>

/* Whole messages to and from rank 0. One that is longer than `capacity` is a failure. */
typedef struct channel {
    gantry_status (*receive)(void *context, int tag, void *data, size_t capacity, size_t *bytes);
    gantry_status (*send)(void *context, int tag, const void *data, size_t bytes);
    void *context;
} channel;

typedef struct server server;

/* Offers the devices that the runtime selects. `place` ends their descriptions. */
gantry_status server_create(gantry_runtime *runtime, const char *place, server **created);

/* Carries out commands until rank 0 ends. It fails only if the two can no longer understand each
 * other; the failure of a command is reported to rank 0. */
gantry_status server_run(server *self, const channel *client);

void server_free(server *self);

#endif
