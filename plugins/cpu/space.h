/* Walks strided operands together, and reads and writes their rows in another dtype. */
#ifndef CPU_SPACE_H
#define CPU_SPACE_H

#include "plugins/cpu/step.h"

enum { CPU_SPACE_OPERANDS = 4 };

/* The positions that several operands share: rows, each of `columns` elements. */
typedef struct cpu_space {
    int operand_count;
    int rank; /* of the rows */
    int64_t rows;
    int64_t columns;
    cpu_view origins[CPU_SPACE_OPERANDS];
    int64_t shape[GANTRY_MAX_RANK + 1];
    int64_t strides[GANTRY_MAX_RANK + 1][CPU_SPACE_OPERANDS];
} cpu_space;

/* Starts as a single position, at element 0 of each operand. */
void cpu_space_start(cpu_space *space, const cpu_run *run, int count,
                     const gantry_operand *const *operands);

/* Adds an innermost axis, with a stride for each operand. It becomes the columns, or lengthens
 * them where the strides allow. */
void cpu_space_add(cpu_space *space, int64_t extent, const int64_t *strides);

/* Starts a space with the axes of the first operand, which all share, except for `omitted`. */
void cpu_space_across(cpu_space *space, const cpu_run *run, int count,
                      const gantry_operand *const *operands, uint32_t omitted);

/* A view of each operand that starts at this position. Returns how many of its rows are the
 * space's. */
int64_t cpu_space_locate(const cpu_space *space, int64_t row, int64_t column, cpu_view *views);

/* The same for position `index` of all rows * columns, with columns that run along `axis`. */
void cpu_space_line(const cpu_space *space, int64_t index, const gantry_operand *const *operands,
                    int axis, cpu_view *views);

/* The first row of a view as contiguous values of `dtype`: in place, or else in `buffer`. */
const void *cpu_read(const cpu_kernels *kernels, const cpu_view *from, int64_t count,
                     gantry_dtype dtype, void *buffer);
/* Copies rows of floats into f32 rows that are `pitch` apart. */
void cpu_read_rows(const cpu_kernels *kernels, const cpu_view *from, int64_t rows, int64_t columns,
                   float *to, int64_t pitch);

void cpu_write(const cpu_kernels *kernels, const cpu_view *to, int64_t count, gantry_dtype dtype,
               const void *values);

static inline bool cpu_is_plain(const cpu_view *view, gantry_dtype dtype)
{
    return view->dtype == dtype && view->column_stride == 1;
}

#endif
