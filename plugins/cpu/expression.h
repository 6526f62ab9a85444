/* Fused elementwise work, compiled to instructions that each process a tile in the nearest cache.
 */
#ifndef CPU_EXPRESSION_H
#define CPU_EXPRESSION_H

#include "plugins/cpu/step.h"

enum {
    CPU_TILE_ELEMENTS = 1024,
    CPU_AHEAD_STREAMS = 4,
    /* A node may load three operands, widen two, compute, narrow and store. */
    CPU_MAX_INSTRUCTIONS = 8 * GANTRY_GROUP_MAX_NODES
};

typedef enum cpu_instruction_kind {
    CPU_LOAD,
    CPU_LOAD_UNIFORM, /* one value for all tiles */
    CPU_LOAD_ANCHOR,
    CPU_COMPUTE,
    CPU_ROTATE,
    CPU_NORMALIZE,
    CPU_PASS, /* its input on, to be stored */
    CPU_SCATTER
} cpu_instruction_kind;

/* Its inputs are the results of earlier instructions. */
typedef struct cpu_instruction {
    cpu_instruction_kind kind;
    gantry_dtype dtype;
    bool stores; /* its result, in `operand` */
    int8_t input_count;
    int16_t inputs[3];
    int32_t anchor;
    int32_t slot; /* the offset in the scratch where it may keep its result */
    cpu_map_kernel *kernel;
    const gantry_node *node;
    /* What it loads, or where its result will be stored. The rest repeats what is needed of that,
     * since the operand itself is seldom in the cache. */
    const gantry_operand *operand;
    uint32_t buffer;
    uint64_t offset;
    int64_t row_stride;
    int64_t column_stride;
} cpu_instruction;

typedef struct cpu_expression {
    const cpu_instruction *code;
    int count;
    int computations; /* how many of the instructions are CPU_COMPUTE */
    int row_axis;     /* of its operands, or negative; their last axis has the columns */
    int outer_axes;
    int64_t scratch_bytes;
} cpu_expression;

/* Compiles the nodes of a group whose bits are set in `nodes` into `code`, which has room for
 * CPU_MAX_INSTRUCTIONS. The results of matmuls are expected in the tile. */
cpu_expression cpu_compile_expression(const cpu_kernels *kernels, const gantry_group *group,
                                      uint32_t nodes, cpu_instruction *code);

/* The last axis but one, unless an expression of elementwise nodes is given another. */
void cpu_choose_rows(cpu_expression *expression, cpu_instruction *code, int axis);

/* Whether it only moves data, and so takes tiles of any size. */
static inline bool cpu_is_copy(const cpu_expression *expression)
{
    return expression->count == 2 && expression->code[0].kind == CPU_LOAD &&
           expression->code[1].kind == CPU_PASS;
}

/* The kernel of an elementwise node, and the dtype that it works in. NULL if there is none. */
cpu_map_kernel *cpu_find_map_kernel(const cpu_kernels *kernels, const gantry_node *node,
                                    gantry_dtype *dtype);

/* The memory that follows a tile. Each computation fetches a share of it, since the processor
 * would otherwise wait for memory in the first and leave it idle in the others. */
typedef struct cpu_ahead {
    int count;
    const char *next[CPU_AHEAD_STREAMS];
    int64_t shares[CPU_AHEAD_STREAMS];
} cpu_ahead;

/* At most CPU_TILE_ELEMENTS positions, unless it is only copied. */
typedef struct cpu_tile {
    const int64_t *outer; /* along the outer axes; 0 along the rows */
    int64_t row;
    int64_t column;
    int64_t rows;
    int64_t columns;
    const cpu_view *anchors; /* in the group's order */
    cpu_ahead *ahead;        /* or NULL */
    char *scratch;
    int64_t filled; /* how far the scratch holds the uniform values: 0 at first */
} cpu_tile;

void cpu_aim_ahead(const cpu_run *run, const cpu_expression *expression, const cpu_tile *tile);
void cpu_evaluate(cpu_run *run, const cpu_expression *expression, cpu_tile *tile);

/* The dtype in which a matmul sums, and in which its results reach a tile. */
static inline gantry_dtype cpu_product_dtype(const gantry_node *matmul)
{
    gantry_dtype right = matmul->inputs[matmul->input_count - 1]->dtype;
    if (!(GANTRY_DTYPE_BIT(right) & GANTRY_DTYPES_FLOAT)) {
        return cpu_dtype_size(right) <= 4 ? GANTRY_I32 : GANTRY_I64;
    }
    return right == GANTRY_F64 ? right : cpu_wide_dtype(matmul->inputs[0]->dtype);
}

static inline cpu_rotation cpu_rotation_of(const cpu_run *run, const gantry_node *rope)
{
    int last = rope->output->rank - 1;
    return (cpu_rotation){cpu_extent(run, rope->output, last),
                          cpu_extent(run, rope->inputs[1], last), rope->attributes->interleaved};
}

#endif
