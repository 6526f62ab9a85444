/* Partials: what each kind needs of them, how they merge, and the values that they give. */
#ifndef CORE_FOLD_PARTIAL_H
#define CORE_FOLD_PARTIAL_H

#include <gantry/fold.h>

#define STATISTIC(name) (1U << GANTRY_STATISTIC_##name)

enum {
    KINDS = GANTRY_FOLD_ALL_FINITE + 1,
    /* Beside the statistics of the summary op: the low 64 bits of a sum of integers. */
    FIELD_WRAPPED_SUM = GANTRY_STATISTIC_INF_COUNT + 1,
    FIELDS
};

/* The set of fields that some kinds need, for data of a dtype. */
uint32_t fields_of_kinds(uint32_t kinds, gantry_dtype dtype);

/* Merges these fields. The positions of both count from the same start, and may come in any order.
 */
void partial_absorb(gantry_partial *total, const gantry_partial *next, uint32_t fields);

/* As gantry_partial_value(), for a kind that the partial has. */
gantry_status partial_value(const gantry_partial *partial, gantry_fold_kind kind,
                            gantry_number *value);

/* Converts values of a dense dtype to f64, i64 or u64, which must be able to hold them. */
void widen(gantry_number *to, gantry_dtype wide, const void *from, gantry_dtype dtype,
           int64_t count);

#endif
