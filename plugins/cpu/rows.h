/* Ops that turn each row, along the last axis, into another: softmax, norms and rope. */
#ifndef CPU_ROWS_H
#define CPU_ROWS_H

#include "plugins/cpu/space.h"

typedef struct cpu_rows {
    const cpu_run *run;
    const gantry_node *node;
    const gantry_operand *operands[CPU_SPACE_OPERANDS]; /* the inputs, then the output */
    cpu_space space;
    int64_t count;
    int64_t width;
} cpu_rows;

/* Reserves the scratch that cpu_compute_row() needs, and returns its offset. */
int64_t cpu_reserve_rows(int64_t *bytes, const gantry_node *node);

void cpu_start_rows(cpu_rows *rows, const cpu_run *run, const gantry_node *node);

/* A row in f32, rounded to the output's dtype by way of the output's memory. */
const float *cpu_compute_row(const cpu_rows *rows, int64_t index, float *scratch);

#endif
