/* A server announces itself to rank 0, which answers, and the two make a communicator of their own.
 * Nothing is collective over MPI_COMM_WORLD, as the job may hold ranks that know nothing of this.
 */
#include "plugins/mpi/link.h"
#include "plugins/mpi/wire.h"

#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    MEETING_TAG = 26489,
    /* MPI's own waits spin, so these poll. Each nap is a small part of the wait so far, which
     * bounds both the delay that it adds and the cost of an idle rank. */
    SPIN_NS = 50 * 1000,
    NAP_DIVISOR = 64,
    LONGEST_NAP_NS = 10 * 1000 * 1000
};

/* Servers announce themselves as soon as MPI has started, which it does for all ranks at once. */
#define MEETING_NS UINT64_C(5000000000)

_Static_assert(sizeof(MPI_Request) <= sizeof(void *), "a request must fit");

typedef struct peer {
    int rank;
    MPI_Comm pair;
} peer;

struct mpi_link {
    link_failure *fail;
    pthread_mutex_t lock; /* for each call into MPI, which then needs no thread support itself */
    bool is_server;
    bool has_started_mpi;
    bool has_ended;
    int key; /* of the attribute through which MPI_Finalize() ends the servers */
    int peer_count;
    peer peers[];
};

/* MPI and the servers belong to the process and start once, so this cannot be a runtime's. */
static atomic_bool is_taken;

static gantry_status check(const mpi_link *link, int code)
{
    if (code == MPI_SUCCESS) {
        return GANTRY_OK;
    }
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    return link->fail(GANTRY_ERROR_DEVICE, "MPI failed: %s", text);
}

static gantry_status enter(mpi_link *link)
{
    pthread_mutex_lock(&link->lock);
    if (!link->has_ended) {
        return GANTRY_OK;
    }
    pthread_mutex_unlock(&link->lock);
    link->fail(GANTRY_ERROR_STATE, "the application has finalized MPI, which ended the servers");
    return GANTRY_ERROR_STATE;
}

static gantry_status leave(mpi_link *link, int code)
{
    gantry_status status = check(link, code);
    pthread_mutex_unlock(&link->lock);
    return status;
}

/* A long message moves only while both ends poll, so each byte puts off the naps by a nanosecond.
 */
static gantry_status complete(mpi_link *link, MPI_Request *request, size_t bytes,
                              uint64_t timeout_ns, MPI_Status *outcome)
{
    for (uint64_t start = now_ns();;) {
        int is_done = 0;
        TRY(enter(link));
        TRY(leave(link, MPI_Test(request, &is_done, outcome)));
        if (is_done) {
            return GANTRY_OK;
        }
        uint64_t waited = now_ns() - start;
        if (waited >= timeout_ns) {
            return link->fail(GANTRY_ERROR_TIMEOUT, "the other rank is still working");
        }
        uint64_t nap = waited / NAP_DIVISOR;
        if (waited >= SPIN_NS + bytes) {
            nanosleep(&(struct timespec){0, nap < LONGEST_NAP_NS ? (long)nap : LONGEST_NAP_NS},
                      NULL);
        } else if (waited >= SPIN_NS) {
            sched_yield();
        }
    }
}

static int other_end(const mpi_link *link)
{
    return link->is_server ? 0 : 1;
}

static gantry_status send_message(mpi_link *link, int index, int tag, const void *data,
                                  size_t bytes)
{
    MPI_Request request;
    TRY(enter(link));
    TRY(leave(link, MPI_Isend(data, (int)bytes, MPI_BYTE, other_end(link), tag,
                              link->peers[index].pair, &request)));
    return complete(link, &request, bytes, UINT64_MAX, MPI_STATUS_IGNORE);
}

static gantry_status expect(mpi_link *link, int index, int tag, void *data, size_t capacity,
                            link_request *request)
{
    request->capacity = capacity;
    TRY(enter(link));
    return leave(link, MPI_Irecv(data, (int)capacity, MPI_BYTE, other_end(link), tag,
                                 link->peers[index].pair, (MPI_Request *)request));
}

static gantry_status await(mpi_link *link, link_request *request, uint64_t timeout_ns,
                           size_t *bytes)
{
    MPI_Status outcome;
    int count = 0;
    TRY(complete(link, (MPI_Request *)request, request->capacity, timeout_ns, &outcome));
    TRY(enter(link));
    TRY(leave(link, MPI_Get_count(&outcome, MPI_BYTE, &count)));
    *bytes = (size_t)count;
    return GANTRY_OK;
}

/* Runs when the link's attribute is deleted: by close_link(), or first thing in MPI_Finalize(). */
static int end_link(MPI_Comm self, int key, void *attribute, void *context)
{
    (void)self, (void)key, (void)context;
    mpi_link *link = attribute;
    pthread_mutex_lock(&link->lock);
    for (peer *next = link->peers; next < link->peers + link->peer_count; next++) {
        if (!link->is_server) {
            MPI_Send(NULL, 0, MPI_BYTE, other_end(link), WIRE_COMMAND_TAG, next->pair);
        }
        MPI_Comm_free(&next->pair);
    }
    MPI_Comm_free_keyval(&link->key);
    link->has_ended = true;
    pthread_mutex_unlock(&link->lock);
    return MPI_SUCCESS;
}

static void close_link(mpi_link *link)
{
    if (!link->has_ended) {
        MPI_Comm_delete_attr(MPI_COMM_SELF, link->key);
        if (link->has_started_mpi) {
            MPI_Finalize();
        }
    }
    free(link);
}

static gantry_status open_link(link_failure *fail, int most, mpi_link **opened)
{
    int is_finalized;
    int is_initialized;
    MPI_Finalized(&is_finalized);
    if (is_finalized || atomic_exchange(&is_taken, true)) {
        fail(GANTRY_ERROR_STATE,
             is_finalized ? "MPI has been finalized, and cannot start again in this process"
                          : "the serving ranks went to an earlier runtime of this process");
        return GANTRY_ERROR_STATE;
    }
    mpi_link *link = calloc(1, sizeof *link + (size_t)most * sizeof(peer));
    if (!link) {
        fail(GANTRY_ERROR_MEMORY, "out of host memory");
        return GANTRY_ERROR_MEMORY;
    }
    MPI_Initialized(&is_initialized);
    *link = (mpi_link){fail, PTHREAD_MUTEX_INITIALIZER, .has_started_mpi = !is_initialized};
    /* Failures of these end the job, by MPI's rules. */
    if (!is_initialized) {
        int provided;
        MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
    }
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, end_link, &link->key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, link->key, link);
    *opened = link;
    return GANTRY_OK;
}

static gantry_status pair_up(mpi_link *link, int server_rank)
{
    peer *added = &link->peers[link->peer_count];
    MPI_Group world;
    MPI_Group two;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 2, (int[]){0, server_rank}, &two);
    int code = MPI_Comm_create_group(MPI_COMM_WORLD, two, MEETING_TAG, &added->pair);
    MPI_Group_free(&two);
    MPI_Group_free(&world);
    TRY(check(link, code));
    added->rank = link->is_server ? 0 : server_rank;
    link->peer_count++;
    return check(link, MPI_Comm_set_errhandler(added->pair, MPI_ERRORS_RETURN));
}

/* Sets `*rank` to the sender, or to MPI_PROC_NULL if the time is up. */
static gantry_status hear(mpi_link *link, uint64_t timeout_ns, int *rank)
{
    MPI_Request request;
    MPI_Status outcome;
    TRY(check(link, MPI_Irecv(NULL, 0, MPI_BYTE, link->is_server ? 0 : MPI_ANY_SOURCE, MEETING_TAG,
                              MPI_COMM_WORLD, &request)));
    gantry_status status = complete(link, &request, 0, timeout_ns, &outcome);
    int is_cancelled = 0;
    if (status == GANTRY_ERROR_TIMEOUT) {
        MPI_Cancel(&request);
        status = check(link, MPI_Wait(&request, &outcome));
        MPI_Test_cancelled(&outcome, &is_cancelled);
    }
    *rank = status != GANTRY_OK || is_cancelled ? MPI_PROC_NULL : outcome.MPI_SOURCE;
    return status;
}

static gantry_status greet(mpi_link *link, int rank)
{
    return check(link, MPI_Send(NULL, 0, MPI_BYTE, rank, MEETING_TAG, MPI_COMM_WORLD));
}

static int compare_peers(const void *a, const void *b)
{
    return ((const peer *)a)->rank - ((const peer *)b)->rank;
}

static gantry_status meet_servers(mpi_link *link, int most)
{
    while (link->peer_count < most) {
        int rank;
        TRY(hear(link, MEETING_NS, &rank));
        if (rank == MPI_PROC_NULL) {
            break;
        }
        TRY(greet(link, rank));
        TRY(pair_up(link, rank));
    }
    qsort(link->peers, (size_t)link->peer_count, sizeof(peer), compare_peers);
    return GANTRY_OK;
}

static gantry_status meet_rank_0(mpi_link *link)
{
    int own;
    int other;
    MPI_Comm_rank(MPI_COMM_WORLD, &own);
    if (own == 0) {
        return link->fail(GANTRY_ERROR_STATE, "rank 0 must be the application, not a server");
    }
    link->is_server = true;
    TRY(greet(link, 0));
    TRY(hear(link, UINT64_MAX, &other));
    return pair_up(link, own);
}

static gantry_status connect_link(link_failure *fail, int most, mpi_link **link, int *peer_count)
{
    TRY(open_link(fail, most, link));
    gantry_status status = meet_servers(*link, most);
    *peer_count = (*link)->peer_count;
    return status;
}

static gantry_status offer_link(link_failure *fail, mpi_link **link)
{
    TRY(open_link(fail, 1, link));
    return meet_rank_0(*link);
}

static int rank_of(const mpi_link *link, int index)
{
    return link->peers[index].rank;
}

const link_table gantry_mpi_link = {connect_link, offer_link, rank_of,   send_message,
                                    expect,       await,      close_link};
