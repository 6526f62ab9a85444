/* What the planning passes share while they make one variant:
 *
 *   specialize  copies the live graph at the variant's bounds, and cuts matrices that need it
 *   survey      finds what each device can run, whole or decomposed, and how long that takes
 *   assign      chooses a device for each op, and a home for constants and state
 *   place       decomposes what needs it, and creates the residents
 *   fuse        gathers the ops into groups
 *   emit        writes the groups in the terms of the plugin ABI
 *   order       interleaves the devices' groups, and marks where splits start
 *   split       makes the steps: splits, transfers, and the waits between them
 *   lay out     gives each value an offset in an arena
 *   finish      completes the operands, and estimates the run
 *   list values tells the plugins that ask what their operands are views of */
#ifndef CORE_PLAN_PLANNER_H
#define CORE_PLAN_PLANNER_H

#include "core/graph/ops.h"
#include "core/plan/plan.h"

/* Constants and state below this size are no reason to prefer a device. */
enum { SMALL_RESIDENT_BYTES = 32 << 10, NOWHERE = -1 };

/* A value's memory in one domain. Times count groups. */
typedef struct lease {
    location *location; /* NULL until it is needed there */
    bool is_current;    /* holds the newest contents */
    uint64_t bytes;
    size_t first;
    size_t last;
    size_t order; /* breaks ties, so that plans are deterministic */
} lease;

/* What is known of a value while an assignment is tried out. Sets of domains are bit masks. */
typedef struct whereabouts {
    int home; /* of a constant or state */
    uint64_t present;
    double ready; /* the time */
} whereabouts;

/* The memory of a value that is no view. An op that works in place shares its input's. */
typedef struct storage {
    const gantry_value *value;
    resident *state;
    port *port;
    const char *place; /* of a constant or state, for the caller */

    bool is_only_looked_up;
    struct storage
        *partner; /* a state that one op reads with this one, and so should share its home */
    whereabouts at_start;
    whereabouts now;

    struct emitted_group *writer; /* the latest, as a pass goes along */
    uint64_t reading_lanes;
    bool is_exported; /* its final contents leave its writer's domain through the host */
    step *download;   /* the latest to the host */
    uint64_t uploading_lanes;
    size_t last_split;             /* that reads or writes it */
    const gantry_split *listed_in; /* the latest that lists it, at `listed_at` */
    uint32_t listed_at;
    lease leases[]; /* one for each domain */
} storage;

typedef struct group group;

/* The annotation of a value that is no view. */
typedef struct item {
    gantry_value *value;
    storage *storage;
    const device *pin;
    list pieces; /* of a constant that is cut by rows */

    double *seconds;             /* on each lane; infinite where it cannot run */
    const gantry_value *refused; /* the part of it that the first lane does not support */
    int choice;
    bool streams; /* its constants come from the host in each run */
    const char *reason;

    lane *lane; /* NULL for a leaf or an empty result */
    bool reads_packed;
    const preparation *prepared; /* its second input, or NULL */

    size_t uses;
    size_t position; /* in the planner's list */
    /* The position of the latest op on another lane that it depends on. A group that started before
     * then could run beside that op, so it is not held back for this one. */
    size_t arrival;
    group *group;
    struct item *next_member;
    group *left_of;  /* the latest group of matmuls that have this as their left operand */
    int64_t columns; /* as an anchor or in an epilogue */
    bool is_rotated; /* a RoPE lies between its anchor and here */
} item;

struct group {
    gantry_group_kind kind;
    lane *lane;
    item *members; /* in no order */
    int member_count;
    int anchor_count;
    item *prologue;
    const gantry_value *left; /* of its matmuls */
    size_t first;             /* positions of its members; it runs at the last */
    size_t last;
    bool is_closed;
    bool reads_state; /* a group of several never does both, in case it is the same state */
    bool writes_state;
};

/* A group as its device will see it. */
typedef struct emitted_group {
    gantry_group abi;
    lane *lane;
    const item **members;
    double seconds;
    list sources;     /* the groups whose results it reads or overwrites */
    bool follows_all; /* it overwrites what another device has read */
    bool is_ordered;
    bool exports; /* another device reads a result of it */
    bool starts_split;
    size_t time;
    size_t split;
} emitted_group;

/* What lasts from one attempt at a plan to the next. */
typedef struct candidate {
    device *device;
    uint64_t headroom; /* kept free of residents, for the plan's working memory */
    bool is_broken;
} candidate;

typedef struct planning {
    gantry_plan *plan;
    arena memory;
    bool *is_live;         /* for each value of the caller's graph */
    bool *needs_snapshot;  /* a version of a state that is read after its update */
    candidate *candidates; /* one for each lane */
    size_t candidate_count;
    const char *first_reason; /* for an op on the first lane */
} planning;

typedef struct planner {
    planning *shared;
    plan_body *body;
    variant *variant;
    gantry_graph *graph;   /* the copy; its arena serves all that the plan does not keep */
    gantry_value **copies; /* of the caller's values */
    size_t admitted;       /* how many of the copy's values have been annotated */
    list leaves;           /* their storage */
    list tasks;            /* the items to place, each after the ones that it reads */
    list items;            /* the same with their lanes, and decomposed */
    list results;          /* the storage of outputs and of updated state */
    list groups;           /* of group, in running order */
    list emitted;
    list *leases; /* for each domain, those in its arena */
} planner;

static inline item *item_of(const gantry_value *value)
{
    return value->root->annotation;
}

static inline gantry_scheduler *scheduler_of(const planner *pass)
{
    return pass->shared->plan->scheduler;
}

static inline const gantry_scheduler_options *options_of(const planner *pass)
{
    return &pass->shared->plan->options;
}

static inline bool is_resident(const gantry_value *value)
{
    return value->op == OP_CONSTANT || value->op == OP_STATE;
}

static inline uint64_t bit(size_t index)
{
    return UINT64_C(1) << index;
}

static inline size_t domain_index(const planner *pass, const lane *user)
{
    return (size_t)(user->domain - pass->body->domains);
}

/* For a domain other than the host's. */
static inline lane *lane_of_domain(const planner *pass, size_t index)
{
    lane *user = pass->body->lanes;
    while (domain_index(pass, user) != index) {
        user++;
    }
    return user;
}

/* Whether values go from one lane's memory to the other's without the host. */
static inline gantry_transport transport_between(const lane *from, const lane *to)
{
    bool may_be_direct = from->device->capabilities.exports & to->device->capabilities.imports;
    return may_be_direct ? link_choose(from->device, to->device) : GANTRY_TRANSPORT_STAGING;
}

size_t pool_index(const plan_body *body, const pool *memory);

/* Annotates the values that were appended since the last call, and adds the ops to `items`. */
gantry_status admit(planner *pass, const device *pin, list *items);

/* If `draft` reads a constant that is sharded or too large for a device, builds it from pieces and
 * sets `*result`. `pin` is the op's, or NULL. */
gantry_status cut_by_rows(planner *pass, const gantry_value *draft, const rule *shard,
                          const device *pin, gantry_value **result);

/* Seconds, from the lane's rates. */
double compute_seconds(const lane *user, const gantry_value *value);
double launch_seconds(const lane *user, const gantry_value *value);
double work_seconds(const lane *user, double compute, double bytes);
double link_seconds(const lane *user, double bytes);

/* The host's copy of a constant operand that is not on its reader's device, or NULL. */
struct operand_record;
const resident *streamed_resident(const planner *pass, const lane *reader,
                                  const struct operand_record *input);

/* The kind of group that a value makes by itself. */
gantry_group_kind group_kind_of(const gantry_value *value);

gantry_status find_live_values(planning *shared);
gantry_status specialize(planner *pass);
gantry_status survey(planner *pass);
gantry_status assign(planner *pass);
gantry_status place(planner *pass);
gantry_status fuse(planner *pass);
gantry_status emit(planner *pass);
gantry_status order(planner *pass);
gantry_status split(planner *pass);
gantry_status lay_out_arenas(planner *pass);
gantry_status finish(planner *pass);
gantry_status list_values(planner *pass);

/* ---- One node of the ABI (work.c) ---- */

typedef struct view_of_root {
    const gantry_value *root;
    view view;
} view_of_root;

/* An op as a device runs it. The output follows the inputs. */
typedef struct work {
    const item *item;
    gantry_op op;
    int input_count;
    view_of_root operands[MAX_NODE_INPUTS + 1];
} work;

/* An operand of the ABI, with what the later passes need to complete it. */
typedef struct operand_record {
    gantry_operand abi;
    const gantry_value *root;
    const location *location;
    const preparation *prepared; /* lasts as long as the planner's graph */
} operand_record;

/* An assembly is a copy for each input; any other op is one node. */
size_t work_count(const gantry_value *value);
void work_describe(const item *subject, size_t part, work *described);

/* The input that is a whole row-major constant whose rows the op takes one by one, or -1. */
int matrix_input(const gantry_value *value);

/* The same, if a device could read it packed. */
int packable_input(const gantry_value *value);

/* Brings a member of a matmul group into the shape that plugin.h gives it; false if it cannot be.
 * `columns` is the width of its rows. */
bool work_as_rows(work *member, int64_t rows, int64_t columns);

void fill_operand(const view_of_root *source, bool packed, operand_record *record);

/* `records` has room for the operands, and `inputs` for pointers to those that are read. */
void work_to_node(const work *described, gantry_node *node, operand_record *records,
                  const gantry_operand **inputs);

#endif
