/* Turns work into seconds, by a device's rates. */
#include "core/plan/planner.h"

#include <math.h>

enum { UNSPECIALIZED_SLOWDOWN = 10, MANY_ROWS = 16 };

double compute_seconds(const lane *user, const gantry_value *value)
{
    const gantry_rates *rates = &user->rates;
    gantry_precision precision = value->attributes->precision;
    double flops = rates->flops;
    if (value->op == GANTRY_OP_ATTENTION) {
        flops = precision == GANTRY_PRECISION_EXACT
                    ? fmin(rates->attention_flops, rates->exact_flops)
                    : rates->attention_flops;
    } else if (value->op == GANTRY_OP_MATMUL || value->op == GANTRY_OP_CONVOLUTION) {
        flops = precision == GANTRY_PRECISION_INT8     ? rates->int8_flops
                : precision == GANTRY_PRECISION_16_BIT ? rates->half_flops
                                                       : rates->exact_flops;
    }
    uint32_t classes = user->device->capabilities.specializations;
    bool is_slow = classes && !(classes >> op_of(value->op)->info.op_class & 1);
    return op_cost_of(value).flops / flops * (is_slow ? UNSPECIALIZED_SLOWDOWN : 1);
}

double launch_seconds(const lane *user, const gantry_value *value)
{
    const view *result = &value->view;
    bool has_many_rows =
        value->op == GANTRY_OP_MATMUL &&
        extent_bound(&value->graph->sizes, result->shape[result->rank - 2]) > MANY_ROWS;
    return has_many_rows ? user->rates.batch_group_seconds : user->rates.group_seconds;
}

double work_seconds(const lane *user, double compute, double bytes)
{
    return fmax(compute, bytes / user->rates.bytes_per_second);
}

double link_seconds(const lane *user, double bytes)
{
    return user->rates.link_seconds + bytes / user->rates.link_bytes_per_second;
}
