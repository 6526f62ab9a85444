/* Convolutions and pools, as anchors of a matmul group. */
#ifndef CPU_WINDOWS_H
#define CPU_WINDOWS_H

#include "plugins/cpu/expression.h"

/* The axes of an input. */
enum { CPU_BATCH, CPU_SPATIAL, CPU_CHANNELS = CPU_SPATIAL + GANTRY_MAX_WINDOW_RANK };

/* Where the kernels find the input, as f32 with contiguous channels: in place, or in a copy that
 * may include the padding. Offsets are in the shared scratch. */
typedef struct cpu_windows {
    const gantry_node *node;
    int64_t groups; /* 0 where each channel gives one column */
    int tile;       /* for Winograd's method, or 0 */
    bool is_copied;
    int64_t copy;
    int64_t lengths[GANTRY_MAX_WINDOW_RANK];
    int64_t before[GANTRY_MAX_WINDOW_RANK]; /* the padding that it lacks */
    int64_t strides[CPU_CHANNELS];
    int64_t panels; /* for weights that are not prepared */
    int64_t runs;
    int64_t run_length;
    /* For Winograd's method. These two are in a member's scratch. */
    int64_t block_tiles;
    int64_t points;
    int64_t sums;
} cpu_windows;

static inline bool cpu_is_windowed(gantry_op op)
{
    return op == GANTRY_OP_CONVOLUTION || op == GANTRY_OP_POOL;
}

static inline int64_t cpu_window_terms(const gantry_node *node)
{
    const gantry_slide *slides = node->attributes->slides;
    return slides[0].extent * slides[1].extent * slides[2].extent;
}

static inline const float *cpu_windows_input(const cpu_run *run, const cpu_windows *windows)
{
    return windows->is_copied ? (const void *)(run->scratch + windows->copy)
                              : gantry_operand_address(windows->node->inputs[0], run->launch);
}

/* ---- windows.c ---- */

/* As in cpu_windows. */
int64_t cpu_window_groups(const gantry_node *node);

bool cpu_supports_windows(const gantry_node *node);

/* What the blocks of a convolution's columns must be multiples of. */
int64_t cpu_window_column_step(const gantry_node *node);

cpu_windows cpu_plan_windows(const cpu_device *device, cpu_step *step, const gantry_node *node);

/* Fills the shared scratch. */
void cpu_start_windows(const cpu_run *run, const cpu_windows *windows);

/* The target starts at the block. */
void cpu_slide_block(const cpu_run *run, const cpu_windows *windows, const cpu_tile *block,
                     const cpu_target *target);

/* ---- winograd.c ---- */

/* The tile that makes a convolution quickest, or 0 for none. */
int cpu_choose_tile(const gantry_node *node);

void cpu_plan_tiles(cpu_step *step, cpu_windows *windows);

/* Computes the whole result. */
void cpu_run_tiles(const cpu_run *run, const cpu_windows *windows, const cpu_target *target);

/* Turns nine rows of weights into a row for each point, `step` apart. */
void cpu_spread_weights(int tile, const float *rows, int64_t width, float *points, int64_t step);

/* ---- weights.c ---- */

/* A form counts groups, each with panels of its own, in units of this. The rest is its tile. */
enum { CPU_FORM_GROUP = 8 };

uint64_t cpu_choose_form(void *device, const gantry_node *node, uint64_t *bytes);
void cpu_prepare_weights(void *device, const gantry_operand *weights, const void *first_element,
                         void *prepared);

int64_t cpu_form_bytes(const cpu_kernels *kernels, const gantry_operand *weights, uint64_t form);

#endif
