/* The composites of the op table, in terms of simpler ops. The 16-bit floats compute in f32. */
#include "core/graph/dtype.h"
#include "core/graph/ops.h"

#include <float.h>
#include <math.h>

#define UNARY(op, x) gantry_unary(graph, GANTRY_OP_##op, x)
#define BINARY(op, a, b) gantry_binary(graph, GANTRY_OP_##op, a, b)

/* An operand in the dtype that the composite computes in. */
static gantry_value *operand(gantry_graph *graph, const gantry_value *composite, size_t index)
{
    return gantry_cast(graph, composite->inputs[index], dtype_widened(composite->dtype));
}

static gantry_value *number(gantry_graph *graph, const gantry_value *composite, double value)
{
    return gantry_scalar(graph, dtype_widened(composite->dtype), value);
}

static gantry_value *reduce_rows(gantry_graph *graph, gantry_reduction reduction, gantry_value *x)
{
    return x ? gantry_reduce(graph, reduction, x, 1U << (x->view.rank - 1), true) : NULL;
}

static gantry_value *row_means(gantry_graph *graph, gantry_value *x)
{
    if (!x) {
        return NULL;
    }
    int64_t width = x->view.shape[x->view.rank - 1];
    gantry_value *count = is_named(width)
                              ? gantry_cast(graph, gantry_size_value(graph, width), x->dtype)
                              : gantry_scalar(graph, x->dtype, (double)width);
    return BINARY(DIVIDE, reduce_rows(graph, GANTRY_REDUCE_SUM, x), count);
}

gantry_value *decompose_relu(gantry_graph *graph, const gantry_value *composite)
{
    return BINARY(MAXIMUM, composite->inputs[0], gantry_scalar(graph, composite->dtype, 0));
}

/* numerator / (1 + exp(-x)) */
static gantry_value *logistic(gantry_graph *graph, const gantry_value *composite,
                              gantry_value *numerator, gantry_value *x)
{
    gantry_value *power = UNARY(EXP, UNARY(NEGATE, x));
    return BINARY(DIVIDE, numerator, BINARY(ADD, power, number(graph, composite, 1)));
}

gantry_value *decompose_sigmoid(gantry_graph *graph, const gantry_value *composite)
{
    gantry_value *x = operand(graph, composite, 0);
    return logistic(graph, composite, number(graph, composite, 1), x);
}

gantry_value *decompose_silu(gantry_graph *graph, const gantry_value *composite)
{
    gantry_value *x = operand(graph, composite, 0);
    return logistic(graph, composite, x, x);
}

gantry_value *decompose_gelu(gantry_graph *graph, const gantry_value *composite)
{
    gantry_value *x = operand(graph, composite, 0);
    gantry_value *error = UNARY(ERF, BINARY(MULTIPLY, x, number(graph, composite, M_SQRT1_2)));
    gantry_value *half = BINARY(MULTIPLY, x, number(graph, composite, 0.5));
    return BINARY(MULTIPLY, half, BINARY(ADD, error, number(graph, composite, 1)));
}

gantry_value *decompose_softmax(gantry_graph *graph, const gantry_value *composite)
{
    gantry_value *x = operand(graph, composite, 0);
    /* With a finite peak and a sum of at least 1, a row of minus infinity gives zeros. */
    gantry_value *lowest =
        number(graph, composite, composite->dtype == GANTRY_F64 ? -DBL_MAX : -FLT_MAX);
    gantry_value *peak = BINARY(MAXIMUM, reduce_rows(graph, GANTRY_REDUCE_MAX, x), lowest);
    gantry_value *powers = UNARY(EXP, BINARY(SUBTRACT, x, peak));
    gantry_value *sum = reduce_rows(graph, GANTRY_REDUCE_SUM, powers);
    return BINARY(DIVIDE, powers, BINARY(MAXIMUM, sum, number(graph, composite, 1)));
}

static gantry_value *scale_to_unit(gantry_graph *graph, const gantry_value *composite,
                                   gantry_value *x)
{
    gantry_value *mean_square = row_means(graph, BINARY(MULTIPLY, x, x));
    gantry_value *epsilon = number(graph, composite, composite->attributes->epsilon);
    gantry_value *unit = BINARY(DIVIDE, x, UNARY(SQRT, BINARY(ADD, mean_square, epsilon)));
    return BINARY(MULTIPLY, unit, operand(graph, composite, 1));
}

gantry_value *decompose_rms_norm(gantry_graph *graph, const gantry_value *composite)
{
    return scale_to_unit(graph, composite, operand(graph, composite, 0));
}

gantry_value *decompose_layer_norm(gantry_graph *graph, const gantry_value *composite)
{
    gantry_value *x = operand(graph, composite, 0);
    gantry_value *scaled =
        scale_to_unit(graph, composite, BINARY(SUBTRACT, x, row_means(graph, x)));
    return BINARY(ADD, scaled, operand(graph, composite, 2));
}

gantry_value *decompose_rope(gantry_graph *graph, const gantry_value *composite)
{
    int last = composite->view.rank - 1;
    int64_t width = composite->view.shape[last];
    int64_t pairs = composite->inputs[1]->view.shape[last];
    bool interleaved = composite->attributes->interleaved;
    gantry_value *x = operand(graph, composite, 0);
    gantry_value *cosines = operand(graph, composite, 1);
    gantry_value *sines = operand(graph, composite, 2);
    gantry_value *a = gantry_slice(graph, x, last, 0, pairs, interleaved ? 2 : 1);
    gantry_value *b =
        gantry_slice(graph, x, last, interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1);

    gantry_value *parts[3];
    parts[0] = BINARY(MULTIPLY, a, cosines);
    parts[0] = BINARY(SUBTRACT, parts[0], BINARY(MULTIPLY, b, sines));
    parts[1] = BINARY(MULTIPLY, a, sines);
    parts[1] = BINARY(ADD, parts[1], BINARY(MULTIPLY, b, cosines));
    parts[2] = gantry_slice(graph, x, last, 2 * pairs, width - 2 * pairs, 1);
    gantry_value *halves = gantry_concatenate(graph, last, 3, parts);
    if (!interleaved) {
        return halves;
    }
    /* Reads the halves alternately, as i / 2 + i % 2 * pairs; a new axis might not fit the rank. */
    gantry_value *index = gantry_iota(graph, GANTRY_I64, width);
    gantry_value *two = gantry_size_value(graph, 2);
    gantry_value *odd = BINARY(REMAINDER, index, two);
    gantry_value *source = BINARY(MULTIPLY, odd, gantry_size_value(graph, pairs));
    source = BINARY(ADD, source, BINARY(DIVIDE, index, two));
    gantry_value *rotated = BINARY(LESS, index, gantry_size_value(graph, 2 * pairs));
    return gantry_gather(graph, halves, gantry_select(graph, rotated, source, index), last);
}

/* [Queries, Keys] of bool. */
static gantry_value *visible_keys(gantry_graph *graph, int64_t queries, int64_t keys,
                                  int64_t window)
{
    gantry_value *lead = gantry_size_value(graph, keys);
    lead = BINARY(SUBTRACT, lead, gantry_size_value(graph, queries));
    gantry_value *own = BINARY(ADD, gantry_iota(graph, GANTRY_I64, queries), lead);
    own = gantry_reshape(graph, own, 2, (int64_t[]){queries, 1});
    gantry_value *age = BINARY(SUBTRACT, own, gantry_iota(graph, GANTRY_I64, keys));
    gantry_value *visible = BINARY(LESS_EQUAL, gantry_size_value(graph, 0), age);
    return window ? BINARY(AND, visible, BINARY(LESS, age, gantry_size_value(graph, window)))
                  : visible;
}

/* [B, Rows, Heads, D] as [B, KeyHeads, Heads / KeyHeads, Rows, D]. */
static gantry_value *by_head(gantry_graph *graph, gantry_value *x, int64_t key_heads)
{
    if (!x) {
        return NULL;
    }
    const int64_t *shape = x->view.shape;
    return gantry_reshape(
        graph, gantry_transpose(graph, x, 1, 2), 5,
        (int64_t[]){shape[0], key_heads, shape[2] / key_heads, shape[1], shape[3]});
}

gantry_value *decompose_attention(gantry_graph *graph, const gantry_value *composite)
{
    const gantry_attributes *attributes = composite->attributes;
    const int64_t *shape = composite->view.shape;
    int64_t keys = composite->inputs[1]->view.shape[1];
    int64_t key_heads = composite->inputs[1]->view.shape[2];
    if (keys == 0) {
        return gantry_broadcast(graph, number(graph, composite, 0), 4, shape);
    }
    gantry_graph_set_precision(graph, attributes->precision);
    gantry_value *queries = by_head(graph, operand(graph, composite, 0), key_heads);
    gantry_value *scores = gantry_matmul(
        graph, queries,
        gantry_transpose(graph, by_head(graph, composite->inputs[1], key_heads), 3, 4));
    scores = BINARY(MULTIPLY, scores, number(graph, composite, attributes->scale));
    if (scores && composite->input_count == 4) {
        scores = BINARY(ADD, scores,
                        gantry_reshape(graph, operand(graph, composite, 3), 5, scores->view.shape));
    }
    if (attributes->causal) {
        gantry_value *visible = visible_keys(graph, shape[1], keys, attributes->window);
        scores = gantry_select(graph, visible, scores, number(graph, composite, -INFINITY));
    }
    gantry_value *weights = gantry_softmax(graph, scores);
    gantry_value *mixed =
        gantry_matmul(graph, weights, by_head(graph, composite->inputs[2], key_heads));
    mixed = gantry_reshape(graph, mixed, 4, (int64_t[]){shape[0], shape[2], shape[1], shape[3]});
    return gantry_transpose(graph, mixed, 1, 2);
}
