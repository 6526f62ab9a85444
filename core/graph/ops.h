/* The table of ops: everything that the core knows of each. */
#ifndef CORE_GRAPH_OPS_H
#define CORE_GRAPH_OPS_H

#include "core/graph/graph.h"

enum { MAX_NODE_INPUTS = 4 };

/* Sets the dtype and shape of `draft`, which start as those of its first input, and broadcasts its
 * inputs. Returns what is wrong with them, or NULL. */
typedef const char *shape_rule(gantry_graph *graph, gantry_value *draft);

/* Builds the same result from simpler ops. */
typedef gantry_value *decomposition(gantry_graph *graph, const gantry_value *composite);

typedef struct op_entry {
    gantry_op_info info;
    shape_rule *shape;
    double flops; /* for each element of its largest operand, or each term of a product */
    decomposition *decompose;
} op_entry;

/* Takes the core's own ops too. */
const op_entry *op_of(int op);

/* Checks the inputs and appends the op. `attributes` may be NULL. */
gantry_value *op_apply(gantry_graph *graph, int op, const gantry_attributes *attributes,
                       size_t count, gantry_value *const *inputs);

/* A row-major copy, even where gantry_cast() would return x itself. */
gantry_value *op_copy(gantry_graph *graph, gantry_value *x, gantry_dtype dtype);

static inline bool is_elementwise(int op)
{
    return op_of(op)->info.op_class == GANTRY_CLASS_ELEMENTWISE;
}

static inline bool is_windowed(int op)
{
    return op == GANTRY_OP_CONVOLUTION || op == GANTRY_OP_POOL;
}

static inline int64_t window_elements(const gantry_value *windowed)
{
    const gantry_slide *slides = windowed->attributes->slides;
    return slides[0].extent * slides[1].extent * slides[2].extent;
}

/* The graph's precision, or the one that suits these operands. */
gantry_precision precision_for(const gantry_graph *graph, const gantry_value *left,
                               const gantry_value *weights);

/* What a value takes at its bounds, when it runs alone. */
typedef struct op_cost {
    double flops;
    double bytes; /* read and written */
} op_cost;

op_cost op_cost_of(const gantry_value *value);

/* The bytes that reading a value touches: broadcast elements once, packed ones at their size. */
double value_bytes(const gantry_value *value);

bool broadcasts_to(const view *from, const view *to);

shape_rule shape_same, shape_map, shape_compare, shape_select, shape_reduce, shape_gather,
    shape_scatter, shape_update, shape_matmul, shape_norm, shape_rope, shape_attention,
    shape_convolution, shape_pool, shape_summary;

decomposition decompose_relu, decompose_sigmoid, decompose_silu, decompose_gelu, decompose_softmax,
    decompose_rms_norm, decompose_layer_norm, decompose_rope, decompose_attention,
    decompose_convolution, decompose_pool, decompose_summary;

#endif
