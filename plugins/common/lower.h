/* Each of these adds the launches for one kind of work to a list. */
#ifndef GANTRY_GPU_LOWER_H
#define GANTRY_GPU_LOWER_H

#include "expression.h"

enum { GPU_HALF_BYTES = 2 };

static inline void gpu_place_in_scratch(gpu_list *list, gantry_operand *operand, int64_t elements)
{
    gpu_address address = gpu_scratch(list, elements * gpu_type_of(operand->dtype)->bytes);
    operand->buffer = address.buffer;
    operand->offset = address.offset;
}

void gpu_lower_indexed(gpu_list *list, const gantry_node *node);
void gpu_lower_normalize(gpu_list *list, const gantry_node *node);

/* A reduce or a scan; given two inputs, of their products. */
void gpu_lower_fold(gpu_list *list, const gantry_node *node);

/* A group whose anchor is a convolution or a pool. */
void gpu_lower_windows(gpu_list *list, const gantry_group *group);

/* The anchors and the epilogue of a matmul group; false unless its weights are f32 constants. */
bool gpu_lower_as_windows(gpu_list *list, const gantry_group *group);

bool gpu_supports_attention(const gpu_target *target, const gantry_node *node);
void gpu_lower_attention(gpu_list *list, const gantry_node *node);

/* Whether keys and values have one dtype of that size, in whole aligned vectors, and all counts
 * fit 32 bits. */
bool gpu_has_vector_cache(const gantry_node *node, int bytes);

/* Begins an attention kernel with its operands and sizes, and visible.kernel. */
void gpu_begin_attention(gpu_writer *writer, gpu_list *list, const char *name,
                         const gantry_node *node);

/* A matmul group that fast kernels can take: one left operand of floats, and weights of fixed shape
 * that are all packed, or all of one dtype with aligned rows. */
struct gpu_product {
    gpu_expression expression;
    const gantry_operand *input; /* [rows, columns] */
    const gantry_node *norm;     /* an RMS norm still to be applied to it, or NULL */
    int64_t rows;
    int64_t columns;
    gantry_precision precision; /* the strictest of the anchors' */
    bool packed;
    bool constant_weights;
    const gantry_operand *weights[GANTRY_GROUP_MAX_ANCHORS];
};

void gpu_lower_matmul(gpu_list *list, const gantry_group *group);

/* False if the product does not suit it. */
bool gpu_lower_matvec(gpu_list *list, const gpu_product *product);

/* The left operand and activations.kernel, for the row that `row` names. */
void gpu_define_input(gpu_writer *writer, const gpu_product *product, const char *row);

/* WEIGHTS(anchor), their shapes and, if they are packed, their layouts by KIND_OF(anchor).
 * WITH_KIND_OF(anchor, statement) runs a copy of the statement in which `kind` is a constant. */
void gpu_define_weights(gpu_writer *writer, int count, const gantry_operand *const *weights);

#endif
