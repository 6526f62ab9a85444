/* Turns the elementwise nodes of a group into two functions of an element's row-major index:
 * fetch() loads what the element needs, and finish() computes and stores it. */
#ifndef GANTRY_GPU_EXPRESSION_H
#define GANTRY_GPU_EXPRESSION_H

#include "writer.h"

/* Nodes that are linked by their results, and so have as many elements. */
typedef struct gpu_part {
    const gantry_operand *shape;
    int member_count;
    int members[GANTRY_GROUP_MAX_ANCHORS]; /* its anchors, counted from the first */
} gpu_part;

typedef struct gpu_expression {
    const gantry_node *const *nodes;
    int node_count;
    int first; /* the first anchor; earlier nodes are no part of it */
    int anchor_count;
    int part_count;
    int most_members;
    int64_t head; /* the columns of its norms: 0 if it has none, -1 if no kernel suits them */
    gpu_part parts[GANTRY_GROUP_MAX_ANCHORS];
    int part_of[GANTRY_GROUP_MAX_NODES];
} gpu_expression;

typedef enum gpu_anchor_source {
    GPU_ANCHORS_IN_MEMORY,  /* their outputs are stored already */
    GPU_ANCHORS_BY_MACRO,   /* ANCHOR_SUM(anchor, row, column) gives them */
    GPU_ANCHORS_AFTER_FETCH /* the kernel puts its members' sums in `sums`, then their partners' */
} gpu_anchor_source;

static inline bool is_anchor(const gpu_expression *expression, int node)
{
    return node < expression->first + expression->anchor_count;
}

/* The inputs that the expression itself deals with. */
static inline int input_count(const gpu_expression *expression, int node)
{
    return is_anchor(expression, node) ? 0 : expression->nodes[node]->input_count;
}

static inline bool is_inside(const gpu_expression *expression, const gantry_operand *operand)
{
    return operand->producer >= expression->first;
}

static inline bool is_read(const gpu_expression *expression, int node, int input)
{
    const gantry_node *reader = expression->nodes[node];
    return !is_inside(expression, reader->inputs[input]) &&
           !(reader->op == GANTRY_OP_SCATTER && input == 0);
}

static inline int64_t last_extent(const gantry_operand *operand)
{
    return operand->shape[operand->rank - 1];
}

bool gpu_is_expression(gantry_op op);
gpu_expression gpu_expression_of(const gantry_group *group);

/* The most kernel arguments that it can need. */
int gpu_expression_arguments(const gpu_expression *expression);

void gpu_emit_expression(gpu_writer *writer, const gpu_expression *expression,
                         gpu_anchor_source source);

/* Ends a kernel that evaluates it everywhere. */
void gpu_finish_map(gpu_writer *writer, const gpu_expression *expression, gpu_anchor_source source);

/* The same for one with norms, whose anchors are in memory. */
void gpu_finish_heads(gpu_writer *writer, const gpu_expression *expression);

#endif
