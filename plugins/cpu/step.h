/* A compiled split is a list of steps, one for each group. */
#ifndef CPU_STEP_H
#define CPU_STEP_H

#include "plugins/cpu/kernels/kernels.h"

#include <stdatomic.h>

enum {

    /* Elements that are worth handing to another thread. */
    CPU_ITEM_ELEMENTS = 16384
};

typedef struct cpu_device {
    const gantry_host *host;
    cpu_kernels kernels;
    cpu_fetching fetching;
    char description[160];
} cpu_device;

typedef struct cpu_run cpu_run;

typedef struct cpu_step {
    void (*run)(cpu_run *run);
    const gantry_group *group;
    void *state; /* one allocation, or NULL */
    /* Scratch: a part for the step, then one for each member of the team. */
    int64_t shared_bytes;
    int64_t member_bytes;
} cpu_step;

/* One launch, at one of its steps. */
struct cpu_run {
    const cpu_device *device;
    const cpu_kernels *kernels;
    const gantry_launch *launch;
    const cpu_step *step;
    char *scratch;
    atomic_bool failed;
    const gantry_node *bad_node;
    int64_t bad_index;
    int64_t bad_extent;
};

/* These fill in a step that has only its group. They return false if memory runs out. */
typedef bool cpu_prepare(const cpu_device *device, cpu_step *step);
cpu_prepare cpu_prepare_map;
cpu_prepare cpu_prepare_iota;
cpu_prepare cpu_prepare_indexing;
cpu_prepare cpu_prepare_reduction;
cpu_prepare cpu_prepare_rows;
cpu_prepare cpu_prepare_summary;
cpu_prepare cpu_prepare_matmul;
cpu_prepare cpu_prepare_attention;

bool cpu_supports_summary(const gantry_node *node);
bool cpu_accepts_matmul_group(const gantry_group *group);

/* Adds room for `count` elements to a part of the scratch, and returns its offset. A size that
 * overflows stays far beyond any machine's memory, for the core to refuse. */
int64_t cpu_reserve(int64_t *bytes, int64_t count, int64_t size);

/* Runs items on the team, skipping the rest once the launch is cancelled. */
typedef void cpu_task(const void *job, int64_t item, char *member_scratch);
void cpu_for_each(const cpu_run *run, int64_t count, cpu_task *task, const void *job);

void cpu_fail_index(cpu_run *run, const gantry_node *node, int64_t index, int64_t extent);

/* Reads an index of a gather or scatter. If it is out of range, fails the run and returns -1. */
static inline int64_t cpu_read_index(cpu_run *run, const gantry_node *node, const void *address,
                                     int64_t extent)
{
    int64_t index = node->inputs[1]->dtype == GANTRY_I32 ? *(const int32_t *)address
                                                         : *(const int64_t *)address;
    if (index >= 0 && index < extent) {
        return index;
    }
    cpu_fail_index(run, node, index, extent);
    return -1;
}

/* The dtype in which arithmetic on another is done. */
static inline gantry_dtype cpu_wide_dtype(gantry_dtype dtype)
{
    if (dtype == GANTRY_F64 || dtype == GANTRY_U64) {
        return dtype;
    }
    return GANTRY_DTYPE_BIT(dtype) & GANTRY_DTYPES_FLOAT ? GANTRY_F32 : GANTRY_I64;
}

static inline int64_t cpu_extent(const cpu_run *run, const gantry_operand *operand, int axis)
{
    return gantry_operand_extent(operand, axis, run->launch->sizes);
}

#endif
