/* Writes one kernel: definitions for its operands and shapes, then the sources that use them.
 * Addresses are arguments, so that work of the same shape shares a kernel. */
#ifndef GANTRY_GPU_WRITER_H
#define GANTRY_GPU_WRITER_H

#include "list.h"

#include <stdio.h>

typedef struct gpu_type {
    const char *name;
    const char *held;     /* the type that holds its values */
    const char *wrapping; /* the same without a sign */
    const char *lowest;
    const char *highest;
    int bytes;
} gpu_type;

const gpu_type *gpu_type_of(gantry_dtype dtype);

static inline bool is_float(gantry_dtype dtype)
{
    return (GANTRY_DTYPE_BIT(dtype) & GANTRY_DTYPES_FLOAT) != 0;
}

/* Of 32-bit indices. It leaves room for a loop's index to pass its end. */
#define GPU_NARROW_LIMIT (INT64_C(1) << 30)

/* Sets of axes. */
#define AXIS(axis) (1U << (axis))
#define AXES_BELOW(axis) (AXIS(axis) - 1)
#define ALL_AXES AXES_BELOW(GANTRY_MAX_RANK)

/* The elements along these axes, at their largest. */
int64_t gpu_elements(const gantry_operand *operand, unsigned axes);
bool gpu_is_fixed(const gantry_operand *operand, unsigned axes);

/* Whether each row along the last axis is contiguous, and starts at a multiple of 16 bytes. */
bool gpu_has_aligned_rows(const gantry_operand *operand);

static inline gpu_address gpu_address_of(const gantry_operand *operand)
{
    return (gpu_address){operand->buffer, operand->offset};
}

typedef struct gpu_writer {
    gpu_list *list;
    const char *name;
    FILE *stream; /* NULL when measuring or out of memory */
    char *text;
    size_t length;
    bool wide; /* indices need 64 bits */
    bool has_sizes;
    bool has_status;
    int resident_blocks; /* that should fit one compute unit together */
    bool is_brief;       /* the next kernel is to start only once this one has its inputs */
    gpu_step step;
} gpu_writer;

void gpu_begin(gpu_writer *writer, gpu_list *list, const char *name);

/* Adds the launch to the list, unless it has no blocks. */
void gpu_finish(gpu_writer *writer, int threads, int64_t blocks_x, int64_t blocks_y);

/* As many blocks as are worth starting, for a kernel that loops over the rest. */
int64_t gpu_useful_blocks(const gpu_list *list, int64_t wanted);

void gpu_emit(gpu_writer *writer, const char *format, ...) GANTRY_PRINTF(2, 3);
void gpu_include(gpu_writer *writer, const char *source);

/* Parts of expressions. `index` counts the elements along `axes`, in row-major order. */
void gpu_emit_argument(gpu_writer *writer, gpu_address address);
void gpu_emit_count(gpu_writer *writer, const gantry_operand *operand, unsigned axes);
void gpu_emit_offset(gpu_writer *writer, const gantry_operand *operand, unsigned axes,
                     const char *index);

/* Macros: NAME, and for a table or an offset NAME(i). */
void gpu_define(gpu_writer *writer, const char *name, int64_t value);
void gpu_define_real(gpu_writer *writer, const char *name, gantry_dtype dtype, double value);
void gpu_define_table(gpu_writer *writer, const char *name, int count, const int64_t *values);
void gpu_define_address(gpu_writer *writer, const char *name, gpu_address address);
void gpu_define_count(gpu_writer *writer, const char *name, const gantry_operand *operand,
                      unsigned axes);
void gpu_define_offset(gpu_writer *writer, const char *name, const char *suffix,
                       const gantry_operand *operand, unsigned axes);

/* NAME(i) is the last of the ascending `firsts` that is at most i. */
void gpu_define_ranges(gpu_writer *writer, const char *name, int count, const int64_t *firsts);

/* NAME, NAME_TYPE, NAME_UNSIGNED, NAME_LOAD(offset) and NAME_STORE(offset, value). */
void gpu_define_operand(gpu_writer *writer, const char *name, const gantry_operand *operand);

/* The operand, with NAME_COLUMN(i) along `axis` and NAME_ROW(i) along `row_axes`. */
void gpu_define_rows(gpu_writer *writer, const char *name, const gantry_operand *operand,
                     unsigned row_axes, int axis);

/* After gpu_define_rows() along the last axis: NAME_QUAD(offset, column), four floats. */
void gpu_define_quads(gpu_writer *writer, const char *name, const gantry_operand *operand);

/* The tables of packed.kernel, then that source. */
void gpu_define_layouts(gpu_writer *writer, int count, const gantry_layout *const *layouts,
                        int64_t columns);

void gpu_define_status(gpu_writer *writer);

#endif
