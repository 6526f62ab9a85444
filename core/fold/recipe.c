/* The graph for a chunk, and the records that its outputs make.
 *
 * Mostly it is one summary op. Where its floats cannot hold an integer, plain reductions add the
 * exact sum and extremes. In f32, the values are first scaled so that their squares stay in range,
 * and centred so that their sum keeps the digits that the variance needs. */
#include "core/fold/job.h"
#include "core/graph/dtype.h"

#include <math.h>
#include <stdlib.h>

#define UNARY(op, x) gantry_unary(graph, GANTRY_OP_##op, x)
#define BINARY(op, a, b) gantry_binary(graph, GANTRY_OP_##op, a, b)
#define REDUCE(reduction, x) gantry_reduce(graph, GANTRY_REDUCE_##reduction, x, 1U << 1, true)
#define SINGLE(value) gantry_scalar(graph, GANTRY_F32, value)

#define EXTREMES (STATISTIC(MIN) | STATISTIC(MAX) | STATISTIC(ARGMIN) | STATISTIC(ARGMAX))
#define CENTRED (STATISTIC(SUM) | STATISTIC(DEVIATIONS) | STATISTIC(NAN_COUNT))
#define SCALED (STATISTIC(MAGNITUDES) | STATISTIC(SQUARES))
#define WRAPPED (1U << FIELD_WRAPPED_SUM)

/* The outputs: summaries of the values as they are, scaled and centred; then one for each exact
 * field. */
enum { PLAIN_SUMMARY, SCALED_SUMMARY, CENTRED_SUMMARY, SUMMARIES };
static const char *const summary_names[] = {"summary", "scaled", "centred"};
static const char *const exact_names[FIELDS] = {[GANTRY_STATISTIC_MIN] = "min",
                                                [GANTRY_STATISTIC_MAX] = "max",
                                                [GANTRY_STATISTIC_ARGMIN] = "argmin",
                                                [GANTRY_STATISTIC_ARGMAX] = "argmax",
                                                [FIELD_WRAPPED_SUM] = "wrapped sum"};

/* Which fields come from where. */
typedef struct recipe {
    uint32_t summaries[SUMMARIES];
    uint32_t exact;
} recipe;

bool recipe_fits_f32(const job *self)
{
    return (self->dtype == GANTRY_F32 || dtype_bytes(self->dtype) <= 2) &&
           !(self->fields & STATISTIC(PRODUCT));
}

static recipe recipe_for(const job *self, gantry_dtype precision)
{
    uint32_t fields = self->fields;
    bool is_wide = self->dtype == GANTRY_I64 || self->dtype == GANTRY_U64;
    bool is_single = precision == GANTRY_F32;
    recipe chosen = {.exact = fields & (is_wide ? EXTREMES | WRAPPED : is_single ? WRAPPED : 0)};
    chosen.summaries[SCALED_SUMMARY] = is_single ? fields & SCALED : 0;
    chosen.summaries[CENTRED_SUMMARY] = is_single && fields & STATISTIC(SUM) ? fields & CENTRED : 0;
    chosen.summaries[PLAIN_SUMMARY] = fields & ~WRAPPED & ~chosen.exact &
                                      ~chosen.summaries[SCALED_SUMMARY] &
                                      ~chosen.summaries[CENTRED_SUMMARY];
    return chosen;
}

static void add_exact(const job *self, gantry_graph *graph, gantry_value *x, int field)
{
    static const gantry_reduction reductions[FIELDS] = {
        [GANTRY_STATISTIC_MIN] = GANTRY_REDUCE_MIN,
        [GANTRY_STATISTIC_MAX] = GANTRY_REDUCE_MAX,
        [GANTRY_STATISTIC_ARGMIN] = GANTRY_REDUCE_ARGMIN,
        [GANTRY_STATISTIC_ARGMAX] = GANTRY_REDUCE_ARGMAX,
        [FIELD_WRAPPED_SUM] = GANTRY_REDUCE_SUM};
    x = gantry_cast(graph, x, gantry_fold_dtype(GANTRY_FOLD_SUM, self->dtype));
    gantry_output(graph, exact_names[field],
                  gantry_reduce(graph, reductions[field], x, 1U << 1, true));
}

/* Sets what the scaled and the centred summary read. The scale is a power of two, so it is exact.
 */
static void condition(gantry_graph *graph, gantry_value *x, gantry_value *inputs[SUMMARIES])
{
    x = gantry_cast(graph, x, GANTRY_F32);
    gantry_value *is_finite = BINARY(LESS, UNARY(ABS, x), SINGLE(INFINITY));
    gantry_value *finite = gantry_select(graph, is_finite, x, SINGLE(0));
    gantry_value *peak = REDUCE(MAX, UNARY(ABS, finite));
    gantry_value *scale =
        gantry_select(graph, BINARY(LESS, peak, SINGLE(0x1p-35)), SINGLE(0x1p80), SINGLE(1));
    scale = gantry_select(graph, BINARY(LESS, SINGLE(0x1p45), peak), SINGLE(0x1p-80), scale);
    gantry_value *count = REDUCE(SUM, gantry_cast(graph, is_finite, GANTRY_F32));
    gantry_value *centre = REDUCE(SUM, BINARY(MULTIPLY, finite, scale));
    centre = BINARY(DIVIDE, centre, BINARY(MAXIMUM, count, SINGLE(1)));
    inputs[SCALED_SUMMARY] = BINARY(MULTIPLY, x, scale);
    inputs[CENTRED_SUMMARY] = BINARY(SUBTRACT, inputs[SCALED_SUMMARY], centre);
    gantry_output(graph, "scale", scale);
    gantry_output(graph, "centre", centre);
}

static bool is_conditioned(const recipe *chosen)
{
    return chosen->summaries[SCALED_SUMMARY] || chosen->summaries[CENTRED_SUMMARY];
}

void recipe_build(const job *self, gantry_graph *graph, gantry_value *x, gantry_dtype precision)
{
    recipe chosen = recipe_for(self, precision);
    gantry_value *inputs[SUMMARIES] = {x};
    if (is_conditioned(&chosen)) {
        condition(graph, x, inputs);
    }
    for (int i = 0; i < SUMMARIES; i++) {
        if (chosen.summaries[i]) {
            gantry_output(graph, summary_names[i],
                          gantry_summary(graph, inputs[i], chosen.summaries[i], precision));
        }
    }
    for (int field = 0; field < FIELDS; field++) {
        if (chosen.exact >> field & 1) {
            add_exact(self, graph, x, field);
        }
    }
}

static int64_t row_of(uint32_t fields, int field)
{
    return __builtin_popcount(fields & ((1U << field) - 1));
}

static gantry_dtype dtype_of_field(const job *self, int field)
{
    if (field == GANTRY_STATISTIC_MIN || field == GANTRY_STATISTIC_MAX) {
        return gantry_fold_dtype(GANTRY_FOLD_MIN, self->dtype);
    }
    return field < GANTRY_STATISTIC_MIN ? GANTRY_F64 : GANTRY_I64;
}

static gantry_status read_field(const job *self, gantry_plan *plan, gantry_dtype precision,
                                int field, int64_t count, gantry_number *values)
{
    recipe chosen = recipe_for(self, precision);
    const void *data = NULL;
    if (chosen.exact >> field & 1) {
        TRY(gantry_plan_result(plan, exact_names[field], &data, NULL));
        widen(values, GANTRY_I64, data, GANTRY_I64, count);
    }
    for (int i = 0; i < SUMMARIES; i++) {
        if (chosen.summaries[i] >> field & 1) {
            TRY(gantry_plan_result(plan, summary_names[i], &data, NULL));
            size_t first = (size_t)(row_of(chosen.summaries[i], field) * count);
            widen(values, dtype_of_field(self, field),
                  (const char *)data + first * dtype_bytes(precision), precision, count);
        }
    }
    return GANTRY_OK;
}

static gantry_status undo_conditioning(gantry_plan *plan, int64_t length, int64_t count,
                                       gantry_number *const fields[FIELDS])
{
    const void *scales = NULL;
    const void *centres = NULL;
    TRY(gantry_plan_result(plan, "scale", &scales, NULL));
    TRY(gantry_plan_result(plan, "centre", &centres, NULL));
    const gantry_number *nan_counts = fields[GANTRY_STATISTIC_NAN_COUNT];
    for (int64_t i = 0; i < count; i++) {
        double scale = ((const float *)scales)[i];
        if (fields[GANTRY_STATISTIC_SUM]) {
            double numbers = (double)(length - (nan_counts ? nan_counts[i].i64 : 0));
            fields[GANTRY_STATISTIC_SUM][i].f64 += numbers * ((const float *)centres)[i];
        }
        for (int field = 0; field <= GANTRY_STATISTIC_SQUARES; field++) {
            bool is_square =
                field == GANTRY_STATISTIC_DEVIATIONS || field == GANTRY_STATISTIC_SQUARES;
            if (fields[field]) {
                fields[field][i].f64 /= is_square ? scale * scale : scale;
            }
        }
    }
    return GANTRY_OK;
}

static gantry_status read_fields(const job *self, gantry_plan *plan, chunk_shape shape,
                                 gantry_dtype precision, gantry_number *records)
{
    recipe chosen = recipe_for(self, precision);
    int64_t count = shape.extents[0] * shape.extents[2];
    gantry_number *fields[FIELDS] = {0};
    for (int field = 0; field < FIELDS; field++) {
        if (self->fields >> field & 1) {
            fields[field] = records + row_of(self->fields, field) * count;
            TRY(read_field(self, plan, precision, field, count, fields[field]));
        }
    }
    /* Chunks are small enough for the f64 sum of narrower integers to be exact. */
    if (self->fields & WRAPPED & ~chosen.exact) {
        widen(fields[FIELD_WRAPPED_SUM], GANTRY_I64, records, GANTRY_F64, count);
    }
    return is_conditioned(&chosen) ? undo_conditioning(plan, shape.extents[1], count, fields)
                                   : GANTRY_OK;
}

gantry_status recipe_collect(const job *self, gantry_plan *plan, chunk_shape shape,
                             gantry_dtype precision, gantry_number **records)
{
    int64_t count = shape.extents[0] * shape.extents[2] * __builtin_popcount(self->fields);
    gantry_number *values = malloc((size_t)count * sizeof *values);
    gantry_status status =
        values ? read_fields(self, plan, shape, precision, values) : (gantry_status)OUT_OF_MEMORY();
    if (status == GANTRY_OK) {
        *records = values;
    } else {
        free(values);
    }
    return status;
}
