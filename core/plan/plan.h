/* A finished plan: what the executor needs, and nothing of how it was made. */
#ifndef CORE_PLAN_PLAN_H
#define CORE_PLAN_PLAN_H

#include "core/plan/resident.h"

/* The first entries of every buffer table. The head holds the run-time sizes and the small inputs,
 * so that one copy takes them to a device. On the host, all other inputs and outputs follow it. */
enum { HEAD_BUFFER, ARENA_BUFFER, SCRATCH_BUFFER, WORKING_BUFFERS };

/* A plan's share of one pool. All variants use the same buffers. */
typedef struct domain {
    pool *pool;
    bool is_used;
    uint64_t working_bytes[WORKING_BUFFERS];
    buffer working[WORKING_BUFFERS];
    list sources;   /* where each entry of the table comes from, once it is allocated */
    void **buffers; /* the table */
    gantry_memory_info info;
    uint64_t unallocated; /* of the residents that this plan adds */
    block *open_constants;
    block *open_state;
} domain;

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
    const location *host;
    const location *remote;
    view shape; /* only the part that the current sizes reach is copied */
    size_t element_bytes;
} transfer;

/* A split or a transfer. */
typedef struct step {
    device *device;
    domain *domain;
    gantry_split *split;
    void *program;
    bool is_compiled;
    transfer transfer;
} step;

/* The plan for one bucket of the specializing size. */
typedef struct variant {
    size_table sizes;
    list steps;
    gantry_plan_info info;
} variant;

/* What each attempt at planning starts afresh. */
typedef struct plan_body {
    arena memory;
    domain *domains; /* the host's is first */
    size_t domain_count;
    port *ports; /* sorted by name */
    size_t port_count;
    uint64_t head_bytes; /* 0 if devices need nothing from it */
    list variants;       /* from the largest bucket down */
    list residents;
    list states;
    list written_states;
} plan_body;

struct gantry_plan {
    client client;
    gantry_scheduler *scheduler; /* retained */
    gantry_graph *graph;         /* retained for its names */
    plan_body body;
    int specializing; /* the index of that size, or GANTRY_FIXED */
    int64_t sizes[GANTRY_MAX_SIZES];
    variant *current;
    int cancel;
};

/* NULL if there is none. */
port *plan_port(const gantry_plan *plan, const char *name);

/* Lays out the inputs and outputs in the host's head buffer. */
gantry_status ports_create(gantry_plan *plan);

#endif
