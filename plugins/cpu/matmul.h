/* Matmuls, or a convolution or a pool, with their prologue and epilogue. First the left operand is
 * brought into the forms that the kernels read. Then each item computes a block of some anchors
 * and, while that is still in the cache, their epilogue. */
#ifndef CPU_MATMUL_H
#define CPU_MATMUL_H

#include "plugins/cpu/windows.h"

enum {
    /* The limits of an item's block. */
    CPU_BLOCK_ROWS = 32 * CPU_STRIP_ROWS,
    CPU_BLOCK_COLUMNS = 512
};

/* The left operand as int8 units for one layout, or else as contiguous rows of a wide dtype, or
 * of bf16 for tiles. */
typedef struct cpu_form {
    const gantry_layout *layout;
    gantry_dtype dtype;
    bool in_place;
    int64_t padding; /* elements after each row */
    int64_t offset;  /* in the shared scratch */
} cpu_form;

enum { CPU_BIAS, CPU_ADDEND, CPU_LOW, CPU_HIGH, CPU_STAGES };

/* The part of an epilogue that becomes a cpu_target. */
typedef struct cpu_ending {
    const gantry_operand *operands[CPU_STAGES]; /* or NULL */
    bool rectifies;
    const gantry_operand *output; /* if that is all of the epilogue; otherwise NULL */
    gantry_op activation;         /* then done in place, on the output; COPY for none */
} cpu_ending;

typedef struct cpu_anchor {
    const gantry_operand *right;
    cpu_ending ending; /* for weights in panels, and for windows */
    const cpu_form *form;
    cpu_product_kernel *kernel;
    gantry_dtype dtype; /* of its sums */
    int64_t block;      /* the offset of its results in a member's scratch */
} cpu_anchor;

/* Anchors that their epilogue ties together, with that epilogue. */
typedef struct cpu_branch {
    uint32_t anchors; /* a bit for each */
    const gantry_operand *shape;
    int64_t column_step; /* blocks hold whole heads of a rope */
    cpu_expression epilogue;
} cpu_branch;

typedef struct cpu_matmul {
    const gantry_node *prologue; /* or NULL */
    const gantry_operand *left;
    int form_count;
    int anchor_count;
    int branch_count;
    cpu_form forms[GANTRY_GROUP_MAX_ANCHORS];
    cpu_anchor anchors[GANTRY_GROUP_MAX_ANCHORS];
    cpu_branch branches[GANTRY_GROUP_MAX_ANCHORS];
    cpu_windows windows; /* has a node only if that is the anchor */
    int64_t tiled;       /* where Winograd's method leaves results for an epilogue */
    /* Offsets in a member's scratch. */
    int64_t row;
    int64_t panel;
    int64_t slots;
    cpu_instruction code[];
} cpu_matmul;

void cpu_run_matmul(cpu_run *run);

/* `rest` is a copy of the group's nodes, in which those of the ending become copies. */
cpu_ending cpu_find_ending(const gantry_group *group, int anchor_node, gantry_node *rest);

/* From a row and column on. Results that need more of an epilogue go `elsewhere`. */
cpu_target cpu_aim_ending(const cpu_run *run, const cpu_ending *ending, int64_t row, int64_t column,
                          float *elsewhere, int64_t stride);

#endif
