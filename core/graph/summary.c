/* The summary op: its builder, its shape rule, and its decomposition into maps and reductions. */
#include "core/graph/dtype.h"
#include "core/graph/ops.h"

#include <gantry/fold.h>

#include <math.h>

#define UNARY(op, x) gantry_unary(graph, GANTRY_OP_##op, x)
#define BINARY(op, a, b) gantry_binary(graph, GANTRY_OP_##op, a, b)
#define REDUCE(reduction, x) gantry_reduce(graph, GANTRY_REDUCE_##reduction, x, 1U << 1, true)

enum { STATISTICS = GANTRY_STATISTIC_INF_COUNT + 1 };

gantry_value *gantry_summary(gantry_graph *graph, gantry_value *x, uint32_t statistics,
                             gantry_dtype dtype)
{
    gantry_attributes attributes = default_attributes;
    attributes.statistics = statistics;
    gantry_value *summary = op_apply(graph, GANTRY_OP_SUMMARY, &attributes, 1, &x);
    if (summary && dtype != GANTRY_F64 && dtype != GANTRY_F32) {
        return graph_reject(graph, summary, GANTRY_ERROR_SHAPE, "cannot compute in %s",
                            dtype_name(dtype));
    }
    if (summary) {
        summary->dtype = dtype;
    }
    return summary;
}

const char *shape_summary(gantry_graph *graph, gantry_value *draft)
{
    (void)graph;
    uint32_t statistics = draft->attributes->statistics;
    int64_t *shape = draft->view.shape;
    if (draft->view.rank != 3 || shape[0] < 1 || shape[1] < 1 || shape[2] < 1) {
        return "the operand must have three fixed axes, none of them empty";
    }
    if (!statistics || statistics >> STATISTICS) {
        return "the set of statistics is empty or has an unknown one";
    }
    shape[1] = shape[0];
    shape[0] = __builtin_popcount(statistics);
    return NULL;
}

/* What the statistics share; each is built when it is first needed. */
typedef struct terms {
    gantry_graph *graph;
    gantry_value *x;
    double length;
    bool skips_nan;
    gantry_value *is_number;
    gantry_value *sum;
    gantry_value *numbers;
} terms;

static gantry_value *constant(const terms *of, double value)
{
    return gantry_scalar(of->graph, gantry_value_dtype(of->x), value);
}

static gantry_value *count_true(const terms *of, gantry_value *tests)
{
    gantry_graph *graph = of->graph;
    return REDUCE(SUM, gantry_cast(graph, tests, gantry_value_dtype(of->x)));
}

static gantry_value *is_number(terms *of)
{
    gantry_graph *graph = of->graph;
    return of->is_number = of->is_number ? of->is_number : BINARY(EQUAL, of->x, of->x);
}

static gantry_value *without_nan(terms *of, gantry_value *values)
{
    return of->skips_nan ? gantry_select(of->graph, is_number(of), values, constant(of, 0))
                         : values;
}

static gantry_value *numbers(terms *of)
{
    return of->numbers = of->numbers     ? of->numbers
                         : of->skips_nan ? count_true(of, is_number(of))
                                         : constant(of, of->length);
}

static gantry_value *sum(terms *of)
{
    gantry_graph *graph = of->graph;
    return of->sum = of->sum ? of->sum : REDUCE(SUM, without_nan(of, of->x));
}

static gantry_value *deviations(terms *of)
{
    gantry_graph *graph = of->graph;
    gantry_value *total = sum(of);
    gantry_value *mean = BINARY(DIVIDE, total, numbers(of));
    gantry_value *distances = without_nan(of, BINARY(SUBTRACT, of->x, mean));
    return REDUCE(SUM, BINARY(MULTIPLY, distances, distances));
}

/* A plain product could overflow in the order that a device chooses, so magnitudes go into the
 * exponent as logarithms. Signs, zeros, infinities and NaN stay in the product. */
static gantry_value *product_part(const terms *of, bool is_exponent)
{
    gantry_graph *graph = of->graph;
    gantry_value *zero = constant(of, 0);
    gantry_value *size = UNARY(ABS, of->x);
    gantry_value *is_plain = BINARY(LESS, zero, size);
    is_plain = BINARY(AND, is_plain, BINARY(LESS, size, constant(of, INFINITY)));
    if (is_exponent) {
        gantry_value *powers = BINARY(MULTIPLY, UNARY(LOG, size), constant(of, M_LOG2E));
        return REDUCE(SUM, gantry_select(graph, is_plain, powers, zero));
    }
    gantry_value *signs =
        gantry_select(graph, BINARY(LESS, of->x, zero), constant(of, -1), constant(of, 1));
    return REDUCE(PRODUCT, gantry_select(graph, is_plain, signs, of->x));
}

static gantry_value *statistic(terms *of, gantry_statistic which)
{
    gantry_graph *graph = of->graph;
    switch (which) {
    case GANTRY_STATISTIC_SUM:
        return sum(of);
    case GANTRY_STATISTIC_DEVIATIONS:
        return deviations(of);
    case GANTRY_STATISTIC_MAGNITUDES:
        return REDUCE(SUM, UNARY(ABS, of->x));
    case GANTRY_STATISTIC_SQUARES:
        return REDUCE(SUM, BINARY(MULTIPLY, of->x, of->x));
    case GANTRY_STATISTIC_PRODUCT:
    case GANTRY_STATISTIC_PRODUCT_EXPONENT:
        return product_part(of, which == GANTRY_STATISTIC_PRODUCT_EXPONENT);
    case GANTRY_STATISTIC_MIN:
        return REDUCE(MIN, of->x);
    case GANTRY_STATISTIC_MAX:
        return REDUCE(MAX, of->x);
    case GANTRY_STATISTIC_ARGMIN:
        return gantry_cast(graph, REDUCE(ARGMIN, of->x), gantry_value_dtype(of->x));
    case GANTRY_STATISTIC_ARGMAX:
        return gantry_cast(graph, REDUCE(ARGMAX, of->x), gantry_value_dtype(of->x));
    case GANTRY_STATISTIC_NAN_COUNT:
        return BINARY(SUBTRACT, constant(of, of->length), numbers(of));
    default:
        return count_true(of, BINARY(EQUAL, UNARY(ABS, of->x), constant(of, INFINITY)));
    }
}

gantry_value *decompose_summary(gantry_graph *graph, const gantry_value *composite)
{
    uint32_t wanted = composite->attributes->statistics;
    const int64_t *shape = composite->inputs[0]->view.shape;
    terms shared = {.graph = graph,
                    .x = gantry_cast(graph, composite->inputs[0], composite->dtype),
                    .length = (double)shape[1],
                    .skips_nan = wanted >> GANTRY_STATISTIC_NAN_COUNT & 1};
    gantry_value *rows[STATISTICS];
    size_t count = 0;
    for (gantry_statistic which = 0; (int)which < STATISTICS; which++) {
        if (wanted >> which & 1) {
            rows[count++] = gantry_reshape(graph, statistic(&shared, which), 3,
                                           (int64_t[]){1, shape[0], shape[2]});
        }
    }
    return gantry_concatenate(graph, 0, count, rows);
}
