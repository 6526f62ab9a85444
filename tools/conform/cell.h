/* The reference's numbers: exact integers, and float64 values with the error that they allow. */
#ifndef GANTRY_TOOLS_CELL_H
#define GANTRY_TOOLS_CELL_H

#include <gantry/gantry.h>

typedef struct cell {
    union {
        double real;   /* rounded to its dtype */
        uint64_t bits; /* an integer or a bool, extended by its sign */
    };
    double error; /* how far a device may be from it; infinite if anything will do */
} cell;

static inline bool dtype_in(gantry_dtype dtype, uint64_t set)
{
    return (GANTRY_DTYPE_BIT(dtype) & set) != 0;
}

static inline bool is_float(gantry_dtype dtype)
{
    return dtype_in(dtype, GANTRY_DTYPES_FLOAT);
}

static inline const char *dtype_name(gantry_dtype dtype)
{
    return gantry_dtype_describe(dtype)->name;
}

/* The error that an op may add to a result of this magnitude, before it is rounded. */
double op_error(gantry_op op, gantry_dtype dtype, double magnitude);

/* Rounds a value, and the interval around it, to a float dtype. */
cell cell_real(gantry_dtype dtype, double value, double error);

/* Wraps around to an integer dtype. */
cell cell_integer(gantry_dtype dtype, uint64_t bits);

/* Converts as a cast from f64 does. */
cell cell_number(gantry_dtype dtype, double value);

cell cell_cast(gantry_dtype from, gantry_dtype to, cell x);

/* An elementwise op; one with a single operand ignores `b`. */
cell cell_apply(gantry_op op, gantry_dtype dtype, cell a, cell b);

/* `first`, with an error that also allows `second`. */
cell cell_either(gantry_dtype dtype, cell first, cell second);

bool cell_allows(gantry_dtype dtype, cell expected, cell actual);

cell cell_load(gantry_dtype dtype, const void *data, int64_t index);
void cell_store(gantry_dtype dtype, void *data, int64_t index, cell x);

#endif
