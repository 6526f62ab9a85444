#ifndef CORE_GRAPH_DTYPE_H
#define CORE_GRAPH_DTYPE_H

#include <gantry/gantry.h>

static inline bool dtype_in(gantry_dtype dtype, uint64_t set)
{
    return (unsigned)dtype < GANTRY_DTYPE_LIMIT && (set & GANTRY_DTYPE_BIT(dtype));
}

const char *dtype_name(gantry_dtype dtype);

/* Of one element of a dense dtype. */
size_t dtype_bytes(gantry_dtype dtype);

/* f32 for the 16-bit floats, whose sums and formulas need it; otherwise the dtype itself. */
gantry_dtype dtype_widened(gantry_dtype dtype);

/* Writes `value` as a dense dtype, by the rules of GANTRY_OP_COPY. */
void dtype_encode(gantry_dtype dtype, double value, void *element);

#endif
