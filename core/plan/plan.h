/* A finished plan: what the executor needs, and nothing of how it was made. */
#ifndef CORE_PLAN_PLAN_H
#define CORE_PLAN_PLAN_H

#include "core/plan/resident.h"
#include "core/runtime/link.h"
#include "core/runtime/staging.h"

#include <semaphore.h>

/* The first entries of every buffer table. The head holds the run-time sizes and the small inputs,
 * so that one copy takes them to a device. On the host, all other inputs and outputs follow it. */
enum { HEAD_BUFFER, ARENA_BUFFER, SCRATCH_BUFFER, WORKING_BUFFERS };

/* A plan's share of one pool. All variants use the same buffers. */
typedef struct domain {
    pool *pool;
    bool is_used;
    uint64_t working_bytes[WORKING_BUFFERS];
    buffer working[WORKING_BUFFERS];
    spare *borrowed[WORKING_BUFFERS];
    list sources;   /* where each entry of the table comes from, once it is allocated */
    void **buffers; /* the table */
    gantry_memory_info info;
    uint64_t bridge_bytes; /* of the crossings that start here */
    uint64_t unallocated;  /* of the residents that this plan adds */
    block *open[2][2];     /* by whether they hold state, and whether they are pinned */
} domain;

/* A plan's use of one device. */
typedef struct lane {
    device *device;
    domain *domain;
    gantry_rates rates;
    bool is_measured;
    bool is_used;
    uint64_t staged_bytes; /* of its largest transfer from or to memory that may not be pinned */
    staging stage;

    bool is_held;           /* locked by this run, from its first step until all its work is done */
    gantry_event latest[2]; /* by queue */
    double profile[2][2];   /* seconds of splits and of transfers, estimated and measured */
} lane;

/* The direct way from one lane to another. Each value that takes it in a run has a place of its
 * own. */
typedef struct crossing {
    lane *lanes[2];
    gantry_transport transport;
    uint64_t bytes;
    bridge bridge;
    uint32_t buffers[2];           /* its entry in each lane's table */
    const struct variant *variant; /* the one being planned, and how much that has used */
    uint64_t used;
} crossing;

/* Where a value lies in one domain. */
typedef struct location {
    uint32_t buffer;
    uint64_t offset;
} location;

/* An input or an output. */
typedef struct port {
    const char *name;
    bool is_input;
    bool is_read; /* an input that some result depends on */
    gantry_dtype dtype;
    view shape;
    location home;   /* in the host's table; outside the head, it has an entry of its own */
    uint64_t offset; /* of its memory in the host's head buffer */
    void *memory;
    gantry_tensor *tensor; /* bound and retained */
    bool has_data;
    view held; /* how the data in `memory` is laid out */
} port;

typedef struct transfer {
    gantry_direction direction;
    const location *host; /* within a device, the source there */
    const location *remote;
    view shape; /* only the part that the current sizes reach is copied */
    size_t element_bytes;
    bool is_staged;
    bool is_counted; /* of the two copies of a crossing, only the second is */
} transfer;

/* A split or a transfer. Steps are issued in order. */
typedef struct step {
    lane *lane;
    gantry_queue queue;
    const struct step *after; /* on the device's other queue */
    list waits;               /* steps of other devices that the host waits for first */
    const char *name;
    size_t index;
    double seconds; /* estimates: how long it takes, and when it ends */
    double end;

    gantry_split *split;
    gantry_split_info *split_info;
    void *program;
    bool is_compiled;
    transfer transfer;

    gantry_event done; /* in the current run */
} step;

/* The plan for one bucket of the specializing size. */
typedef struct variant {
    size_table sizes;
    list steps;
    gantry_plan_info info;
    bool has_run;
    const char **places; /* for each value of the caller's graph; NULL if it is not needed */
} variant;

/* What each attempt at planning starts afresh. */
typedef struct plan_body {
    arena memory;
    domain *domains; /* the host's is first */
    size_t domain_count;
    lane *lanes; /* best first */
    size_t lane_count;
    port *ports; /* sorted by name */
    size_t port_count;
    uint64_t head_bytes; /* 0 if devices need nothing from it */
    /* On a device. Long inputs count too, so that a reserve covers graphs in which they are short.
     */
    uint64_t head_capacity;
    list variants; /* from the largest bucket down */
    list crossings;
    list residents;
    list states;
    list written_states;
} plan_body;

struct gantry_plan {
    client client;
    gantry_scheduler *scheduler; /* retained */
    gantry_graph *graph;         /* retained for its names */
    size_t value_count;          /* of the graph, when it was planned */
    gantry_scheduler_options options;
    pthread_mutex_t lock; /* taken before the scheduler's */
    plan_body body;
    int specializing; /* the index of that size, or GANTRY_FIXED */
    int64_t sizes[GANTRY_MAX_SIZES];
    variant *current;
    int cancel;
    gantry_counters counters;

    /* A run on a thread of its own, which takes `lock` itself. */
    struct {
        pthread_mutex_t lock;
        pthread_t thread;
        bool is_started;
        sem_t has_entered;
        gantry_status status;
        char message[MESSAGE_BYTES];
    } background;
};

/* Fails for anything but a plan. */
gantry_status plan_check(const gantry_plan *plan);

/* Brackets each public call on a plan. */
gantry_status plan_enter(gantry_plan *plan);
gantry_status plan_leave(gantry_plan *plan, gantry_status result); /* returns it */

/* NULL if there is none. */
port *plan_port(const gantry_plan *plan, const char *name);

/* Lays out the inputs and outputs in the host's head buffer. */
gantry_status ports_create(gantry_plan *plan);

/* ---- A plan's memory (allocate.c); these need the scheduler's lock ---- */

uint64_t working_bytes(const domain *share);

/* Fails if a domain's memory does not fit, and sets by how much; TOO_MANY_BYTES if a buffer is
 * larger than the device allows. */
gantry_status check_budget(const gantry_plan *plan, const domain *share, uint64_t *excess);

gantry_status body_allocate(gantry_plan *plan);
void body_clear(gantry_plan *plan);

/* Hands the working memory and the constants to the scheduler, for later plans. */
gantry_status body_reserve(gantry_plan *plan);

#endif
