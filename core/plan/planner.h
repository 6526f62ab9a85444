/* What the planning passes share while they make one variant:
 *
 *   place    copies the live graph at the variant's bounds, giving each op a device, whole or
 *            decomposed
 *   fuse     gathers the ops into groups
 *   emit     writes the groups in the terms of the plugin ABI
 *   split    cuts them into splits and adds the transfers
 *   lay out  gives each value an offset in an arena */
#ifndef CORE_PLAN_PLANNER_H
#define CORE_PLAN_PLANNER_H

#include "core/graph/ops.h"
#include "core/plan/plan.h"

/* A value's memory in one domain. Times count groups. */
typedef struct lease {
    location *location; /* NULL until it is needed there */
    bool is_current;    /* holds the newest contents */
    uint64_t bytes;
    size_t first;
    size_t last;
    size_t order; /* breaks ties, so that plans are deterministic */
} lease;

/* The memory of a value that is no view. An op that works in place shares its input's. */
typedef struct storage {
    const gantry_value *value;
    resident *state;
    port *port;
    lease leases[]; /* one for each domain */
} storage;

typedef enum refusal_cause { NOT_REFUSED, REFUSED_OP, REFUSED_ROOM, REFUSED_OPENING } refusal_cause;

/* Why the best device did not get an op. */
typedef struct refusal {
    refusal_cause cause;
    const device *device;
    const gantry_value *value;
} refusal;

typedef struct group group;

/* The annotation of a value that is no view. */
typedef struct item {
    gantry_value *value;
    storage *storage;
    device *device; /* NULL for a leaf or an empty result */
    bool reads_packed;
    refusal refusal;

    size_t uses;
    size_t position; /* in the planner's list */
    group *group;
    struct item *next_member;
    group *left_of;  /* the latest group of matmuls that have this as their left operand */
    int64_t columns; /* as an anchor or in an epilogue */
    bool is_rotated; /* a RoPE lies between its anchor and here */
} item;

struct group {
    gantry_group_kind kind;
    device *device;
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
    const item *leader; /* gives the device, and the reason for it */
    double seconds;
} emitted_group;

/* What does not change from variant to variant. */
typedef struct candidate {
    device *device;
    uint64_t headroom; /* kept free of residents, for the plan's working memory */
    bool is_broken;
} candidate;

typedef struct planning {
    gantry_plan *plan;
    arena memory;
    bool *is_live;        /* for each value of the caller's graph */
    bool *needs_snapshot; /* a version of a state that is read after its update */
    candidate *candidates;
    size_t candidate_count;
    const char *first_reason; /* for an op on the first candidate */
} planning;

typedef struct planner {
    planning *shared;
    plan_body *body;
    variant *variant;
    gantry_graph *graph; /* the copy; its arena serves all that the plan does not keep */
    list items;          /* those with a device, each after the ones that it reads */
    list results;        /* the storage of outputs and of updated state */
    list groups;         /* of group, in running order */
    list emitted;
    list *leases; /* for each domain, those in its arena */
} planner;

static inline item *item_of(const gantry_value *value)
{
    return value->root->annotation;
}

domain *domain_of(const plan_body *body, const pool *memory);

/* The kind of group that a value makes by itself. */
gantry_group_kind group_kind_of(const gantry_value *value);

gantry_status find_live_values(planning *shared);
gantry_status place(planner *pass);
gantry_status fuse(planner *pass);
gantry_status emit(planner *pass);
gantry_status split(planner *pass);
gantry_status lay_out_arenas(planner *pass);
gantry_status finish_splits(planner *pass); /* once offsets are known */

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
} operand_record;

/* An assembly is a copy for each input; any other op is one node. */
size_t work_count(const gantry_value *value);
void work_describe(const item *subject, size_t part, work *described);

/* The input that a device could read as a packed matrix, or -1. */
int packable_input(const gantry_value *value);

/* Brings a member of a matmul group into the shape that plugin.h gives it; false if it cannot be.
 * `columns` is the width of its rows. */
bool work_as_rows(work *member, int64_t rows, int64_t columns);

/* `records` has room for the operands, and `inputs` for pointers to those that are read. */
void work_to_node(const work *described, gantry_node *node, operand_record *records,
                  const gantry_operand **inputs);

#endif
