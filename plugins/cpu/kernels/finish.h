/* What a cpu_target does to one vector of columns. */
#ifndef CPU_FINISH_H
#define CPU_FINISH_H

#include "plugins/cpu/kernels/vector.h"

/* Limits that are NaN would be lost in finish(), so they come in by way of the bias. */
INLINE floats load_bias(const cpu_target *target, int64_t column, int64_t count)
{
    if (isunordered(target->low, target->high)) {
        return splat(NAN);
    }
    return target->bias ? load_some(target->bias + column, count, 0) : splat(-0.0F);
}

INLINE void finish(const cpu_target *target, int64_t row, int64_t column, int64_t count,
                   floats biased)
{
    if (target->addend) {
        biased += load_some(target->addend + row * target->addend_stride + column, count, 0);
    }
    store_some(target->out + row * target->stride + column,
               smaller(splat(target->high), larger(splat(target->low), biased)), count);
}

#endif
