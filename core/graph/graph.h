/* A graph is a list of values, each after those that it reads. */
#ifndef CORE_GRAPH_GRAPH_H
#define CORE_GRAPH_GRAPH_H

#include "core/base/arena.h"
#include "core/base/handle.h"
#include "core/base/status.h"
#include "core/graph/view.h"

#include <gantry/plugin.h>

/* Ops that no plugin sees. */
enum {
    OP_INPUT = GANTRY_OP_LIMIT,
    OP_CONSTANT,
    OP_STATE,
    OP_SIZE, /* arguments: the size's index */
    OP_RESHAPE,
    OP_BROADCAST,
    OP_VIEW,      /* arguments: the offset, then the strides */
    OP_TRANSPOSE, /* arguments: two axes */
    OP_SLICE,     /* arguments: axis, start, step */
    OP_ASSEMBLE,  /* copies each input in turn; arguments: its position, an index for each axis */
    OP_UPDATE,    /* overwrites its first input, a state, with its second */
    OP_LIMIT
};

struct gantry_value {
    gantry_graph *graph;
    size_t index;
    int op;
    gantry_dtype dtype;
    view view;          /* of its root's memory */
    gantry_value *root; /* what it is a view of, or itself */
    size_t input_count;
    gantry_value **inputs;
    const gantry_attributes *attributes;
    const int64_t *arguments;
    const char *name;
    gantry_tensor *tensor; /* of a constant */
    const char *key;       /* by which an input is bound, or a state shared; also on each version */
    bool superseded;       /* a version of a state that has been updated */
    void *annotation;      /* the planner's, on its own copy of the graph */
};

typedef struct graph_output {
    const char *name;
    gantry_value *value;
} graph_output;

struct gantry_graph {
    handle handle;
    arena memory;
    list values;
    list outputs;
    list tensors; /* retained */
    void *names;  /* a search tree of the names of inputs, outputs and state */
    size_table sizes;
    bool reads_past_sizes; /* a view may reach past the current sizes, up to their bounds */
    gantry_precision precision;
    gantry_status status;
    char message[MESSAGE_BYTES];
};

extern const gantry_attributes default_attributes;

static inline bool is_leaf(const gantry_value *value)
{
    return value->op >= OP_INPUT && value->op <= OP_SIZE;
}

static inline bool is_view(const gantry_value *value)
{
    return value->op >= OP_RESHAPE && value->op <= OP_SLICE;
}

/* The result takes the place of the first input. */
static inline bool is_in_place(const gantry_value *value)
{
    return value->op == GANTRY_OP_SCATTER || value->op == OP_UPDATE;
}

static inline bool is_state(const gantry_value *value)
{
    return value->key && value->op != OP_INPUT;
}

/* Whether a value reads all of its root, in row-major order. */
bool is_whole(const gantry_value *value);

/* Appends a copy of `draft`, whose op, dtype, shape and inputs are set, and works out its strides.
 * What its other pointers refer to must outlive the graph. */
gantry_value *graph_append(gantry_graph *graph, const gantry_value *draft);

/* Whether building can go on with these operands; if not, the graph has an error. */
bool graph_accepts(gantry_graph *graph, const char *call, size_t count,
                   gantry_value *const *operands);

/* Keeps this thread's message as the graph's error, unless it has one. True for GANTRY_OK. */
bool graph_check(gantry_graph *graph, const char *call, gantry_status status);

/* Records why `draft` cannot be built, with its op and its operands. Returns NULL. */
gantry_value *graph_reject(gantry_graph *graph, const gantry_value *draft, gantry_status status,
                           const char *format, ...) GANTRY_PRINTF(4, 5);

/* A lasting copy; NULL, with the graph's error set, if memory is short. */
void *graph_keep(gantry_graph *graph, const void *data, size_t bytes);

/* Reserves the name of an input, output or state, and returns a lasting copy or NULL. */
const char *graph_claim_name(gantry_graph *graph, const char *call, const char *name);

/* The extent that stands for `factor` times a declared size; 0, with an error, if there is none. */
int64_t graph_size_multiple(gantry_graph *graph, int base, int64_t factor);

/* Turns a caller's axis, which may count from the end, into an index; -1 after an error. */
int graph_axis(gantry_graph *graph, const gantry_value *draft, int axis);

/* "'name' f32[batch, 64]", in `text`. */
enum { VALUE_TEXT_BYTES = 256 };
const char *value_text(const gantry_value *value, char text[VALUE_TEXT_BYTES]);

#endif
