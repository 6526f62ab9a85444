/* Statistics in lanes of f64: each lane sums up one column of the rows that it is given. */
#ifndef CPU_KERNELS_SUMMARY_H
#define CPU_KERNELS_SUMMARY_H

#include "plugins/cpu/kernels/kernels.h"

#include <gantry/fold.h>

#define STATISTIC(name) (1U << GANTRY_STATISTIC_##name)

enum {
    CPU_SUMMARY_STEP = 32, /* the kernel reads and writes whole multiples of this many lanes */
    CPU_STREAMS = 4,
    CPU_STREAM_BYTES = 32768,
    /* The fields are the statistics, and these. DEVIATIONS are from the centre, not the mean, and
     * NAN_COUNT is not kept. */
    CPU_FIELD_NUMBERS = GANTRY_STATISTIC_INF_COUNT + 1, /* how many values the sum has */
    CPU_FIELD_CENTRE,
    CPU_FIELD_RESIDUE, /* the sum of the distances from the centre */
    CPU_FIELDS
};

typedef struct cpu_lanes {
    uint32_t statistics;
    double *data;
    int64_t stride; /* from one field to the next */
} cpu_lanes;

typedef struct cpu_block {
    cpu_view values; /* f32 or f64, with columns that are neighbours */
    int64_t rows;    /* at most 1,000, or products could overflow */
    int64_t columns;
    bool is_first; /* the lanes hold nothing yet */
    /* The position of a value is `position`, plus `position_step` a row, plus its lane's offset. */
    int64_t position;
    int64_t position_step;
    const double *offsets;
    cpu_view next;    /* memory to fetch meanwhile, which need not exist */
    bool has_streams; /* its rows are in streams that lie CPU_STREAM_BYTES apart */
} cpu_block;

typedef struct cpu_summary_kernels {
    /* Lanes take no more blocks once they have been merged. */
    void (*add)(const cpu_lanes *lanes, const cpu_block *block);
    /* Merges lanes that do not overlap, one for one. */
    void (*merge)(const cpu_lanes *into, const cpu_lanes *from, int64_t count);
} cpu_summary_kernels;

static inline double *cpu_field(const cpu_lanes *lanes, int field)
{
    return lanes->data + field * lanes->stride;
}

#endif
