/* Messages between rank 0 and the serving ranks. Only link.c knows MPI. The plugin loads it as a
 * module of its own, and only under a launcher, so that libmpi costs nothing elsewhere. */
#ifndef PLUGINS_MPI_LINK_H
#define PLUGINS_MPI_LINK_H

#include <gantry/gantry.h>

#include <time.h>

typedef struct mpi_link mpi_link;

typedef struct link_request {
    void *handle; /* room for an MPI_Request */
    size_t capacity;
} link_request;

typedef gantry_status link_failure(gantry_status status, const char *format, ...)
    GANTRY_PRINTF(2, 3);

/* Peers are numbered from 0 in the order of their ranks. Any thread may send, expect and await, and
 * a long wait sleeps. */
typedef struct link_table {
    /* For rank 0: waits for up to `most` servers. A process has one link in its life, which is to
     * be closed whenever `*link` was set. */
    gantry_status (*connect)(link_failure *fail, int most, mpi_link **link, int *peer_count);
    /* For a server: waits for rank 0, which becomes its one peer. */
    gantry_status (*offer)(link_failure *fail, mpi_link **link);
    int (*rank_of)(const mpi_link *link, int peer);
    /* Returns when the data may be used again. */
    gantry_status (*send)(mpi_link *link, int peer, int tag, const void *data, size_t bytes);
    gantry_status (*expect)(mpi_link *link, int peer, int tag, void *data, size_t capacity,
                            link_request *request);
    /* Only after GANTRY_ERROR_TIMEOUT is the request still open. */
    gantry_status (*await)(mpi_link *link, link_request *request, uint64_t timeout_ns,
                           size_t *bytes);
    /* Ends the servers, and MPI if the link started it. */
    void (*close)(mpi_link *link);
} link_table;

GANTRY_API extern const link_table gantry_mpi_link;

static inline uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

#endif
