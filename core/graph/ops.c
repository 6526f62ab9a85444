#include "core/graph/ops.h"

#include "core/graph/dtype.h"
#include "core/graph/tensor.h"

#include <math.h>
#include <string.h>

#define ANY GANTRY_DTYPES_DENSE
#define FLOATS GANTRY_DTYPES_FLOAT
#define SIGNED (FLOATS | GANTRY_DTYPES_SIGNED)
#define NUMBERS (SIGNED | GANTRY_DTYPES_UNSIGNED)
#define BITS (ANY & ~FLOATS)

#define PRIMITIVE(name, class, arity, dtypes, tolerance, shape, flops)                             \
    {                                                                                              \
        {sizeof(gantry_op_info), name, GANTRY_CLASS_##class, arity, dtypes, false, tolerance},     \
            shape, flops, NULL                                                                     \
    }
#define COMPOSITE(name, class, arity, tolerance, shape, flops)                                     \
    {                                                                                              \
        {sizeof(gantry_op_info), #name, GANTRY_CLASS_##class, arity, FLOATS, true, tolerance},     \
            shape, flops, decompose_##name                                                         \
    }
#define INTERNAL(name, shape) PRIMITIVE(name, MEMORY, 0, ANY, 0, shape, 0)

#define ROUNDED 1.2e-7 /* one unit in the last place */
#define APPROXIMATE 2e-6
#define SUMMED 1e-5

static const op_entry ops[OP_LIMIT] = {
    [GANTRY_OP_COPY] = PRIMITIVE("copy", ELEMENTWISE, 1, ANY, 0, shape_same, 0),
    [GANTRY_OP_NEGATE] = PRIMITIVE("negate", ELEMENTWISE, 1, SIGNED, 0, shape_same, 1),
    [GANTRY_OP_ABS] = PRIMITIVE("abs", ELEMENTWISE, 1, NUMBERS, 0, shape_same, 1),
    [GANTRY_OP_FLOOR] = PRIMITIVE("floor", ELEMENTWISE, 1, FLOATS, 0, shape_same, 1),
    [GANTRY_OP_CEIL] = PRIMITIVE("ceil", ELEMENTWISE, 1, FLOATS, 0, shape_same, 1),
    [GANTRY_OP_ROUND] = PRIMITIVE("round", ELEMENTWISE, 1, FLOATS, 0, shape_same, 1),
    [GANTRY_OP_SQRT] = PRIMITIVE("sqrt", ELEMENTWISE, 1, FLOATS, 3 * ROUNDED, shape_same, 8),
    [GANTRY_OP_EXP] = PRIMITIVE("exp", ELEMENTWISE, 1, FLOATS, APPROXIMATE, shape_same, 24),
    [GANTRY_OP_LOG] = PRIMITIVE("log", ELEMENTWISE, 1, FLOATS, APPROXIMATE, shape_same, 24),
    [GANTRY_OP_SIN] = PRIMITIVE("sin", ELEMENTWISE, 1, FLOATS, APPROXIMATE, shape_same, 32),
    [GANTRY_OP_COS] = PRIMITIVE("cos", ELEMENTWISE, 1, FLOATS, APPROXIMATE, shape_same, 32),
    [GANTRY_OP_TANH] = PRIMITIVE("tanh", ELEMENTWISE, 1, FLOATS, APPROXIMATE, shape_same, 32),
    [GANTRY_OP_ERF] = PRIMITIVE("erf", ELEMENTWISE, 1, FLOATS, APPROXIMATE, shape_same, 32),
    [GANTRY_OP_NOT] = PRIMITIVE("not", ELEMENTWISE, 1, BITS, 0, shape_same, 1),

    [GANTRY_OP_ADD] = PRIMITIVE("add", ELEMENTWISE, 2, NUMBERS, ROUNDED, shape_map, 1),
    [GANTRY_OP_SUBTRACT] = PRIMITIVE("subtract", ELEMENTWISE, 2, NUMBERS, ROUNDED, shape_map, 1),
    [GANTRY_OP_MULTIPLY] = PRIMITIVE("multiply", ELEMENTWISE, 2, NUMBERS, ROUNDED, shape_map, 1),
    [GANTRY_OP_DIVIDE] = PRIMITIVE("divide", ELEMENTWISE, 2, NUMBERS, 3 * ROUNDED, shape_map, 8),
    [GANTRY_OP_REMAINDER] = PRIMITIVE("remainder", ELEMENTWISE, 2, NUMBERS, ROUNDED, shape_map, 32),
    [GANTRY_OP_POWER] = PRIMITIVE("power", ELEMENTWISE, 2, FLOATS, APPROXIMATE, shape_map, 64),
    [GANTRY_OP_MINIMUM] = PRIMITIVE("minimum", ELEMENTWISE, 2, NUMBERS, 0, shape_map, 1),
    [GANTRY_OP_MAXIMUM] = PRIMITIVE("maximum", ELEMENTWISE, 2, NUMBERS, 0, shape_map, 1),
    [GANTRY_OP_EQUAL] = PRIMITIVE("equal", ELEMENTWISE, 2, ANY, 0, shape_compare, 1),
    [GANTRY_OP_LESS] = PRIMITIVE("less", ELEMENTWISE, 2, NUMBERS, 0, shape_compare, 1),
    [GANTRY_OP_LESS_EQUAL] = PRIMITIVE("less_equal", ELEMENTWISE, 2, NUMBERS, 0, shape_compare, 1),
    [GANTRY_OP_AND] = PRIMITIVE("and", ELEMENTWISE, 2, BITS, 0, shape_map, 1),
    [GANTRY_OP_OR] = PRIMITIVE("or", ELEMENTWISE, 2, BITS, 0, shape_map, 1),
    [GANTRY_OP_XOR] = PRIMITIVE("xor", ELEMENTWISE, 2, BITS, 0, shape_map, 1),

    [GANTRY_OP_SELECT] = PRIMITIVE("select", ELEMENTWISE, 3, ANY, 0, shape_select, 1),
    [GANTRY_OP_IOTA] = PRIMITIVE("iota", MEMORY, 0, NUMBERS, 0, NULL, 1),
    [GANTRY_OP_REDUCE] = PRIMITIVE("reduce", REDUCTION, 1, NUMBERS, SUMMED, shape_reduce, 1),
    [GANTRY_OP_SCAN] = PRIMITIVE("scan", REDUCTION, 1, NUMBERS, SUMMED, shape_same, 1),
    [GANTRY_OP_GATHER] = PRIMITIVE("gather", MEMORY, 2, ANY, 0, shape_gather, 0),
    [GANTRY_OP_SCATTER] = PRIMITIVE("scatter", MEMORY, 3, ANY, 0, shape_scatter, 0),
    [GANTRY_OP_MATMUL] = PRIMITIVE("matmul", MATMUL, 2, NUMBERS, SUMMED, shape_matmul, 2),

    [GANTRY_OP_RELU] = COMPOSITE(relu, ELEMENTWISE, 1, 0, shape_same, 1),
    [GANTRY_OP_SIGMOID] = COMPOSITE(sigmoid, ELEMENTWISE, 1, APPROXIMATE, shape_same, 32),
    [GANTRY_OP_SILU] = COMPOSITE(silu, ELEMENTWISE, 1, APPROXIMATE, shape_same, 32),
    [GANTRY_OP_GELU] = COMPOSITE(gelu, ELEMENTWISE, 1, APPROXIMATE, shape_same, 40),
    [GANTRY_OP_SOFTMAX] = COMPOSITE(softmax, REDUCTION, 1, SUMMED, shape_norm, 32),
    [GANTRY_OP_RMS_NORM] = COMPOSITE(rms_norm, REDUCTION, 2, SUMMED, shape_norm, 4),
    [GANTRY_OP_LAYER_NORM] = COMPOSITE(layer_norm, REDUCTION, 3, SUMMED, shape_norm, 8),
    [GANTRY_OP_ROPE] = COMPOSITE(rope, ATTENTION, 3, APPROXIMATE, shape_rope, 3),
    [GANTRY_OP_ATTENTION] = COMPOSITE(attention, ATTENTION, 3, 2 * SUMMED, shape_attention, 4),
    [GANTRY_OP_CONVOLUTION] = COMPOSITE(convolution, CONVOLUTION, 2, SUMMED, shape_convolution, 2),
    [GANTRY_OP_POOL] = COMPOSITE(pool, REDUCTION, 1, SUMMED, shape_pool, 1),
    [GANTRY_OP_SUMMARY] = {{sizeof(gantry_op_info), "summary", GANTRY_CLASS_REDUCTION, 1, ANY, true,
                            SUMMED},
                           shape_summary,
                           8,
                           decompose_summary},

    [OP_INPUT] = INTERNAL("input", NULL),
    [OP_CONSTANT] = INTERNAL("constant", NULL),
    [OP_STATE] = INTERNAL("state", NULL),
    [OP_SIZE] = INTERNAL("size", NULL),
    [OP_RESHAPE] = INTERNAL("reshape", NULL),
    [OP_BROADCAST] = INTERNAL("broadcast", NULL),
    [OP_VIEW] = INTERNAL("view", NULL),
    [OP_TRANSPOSE] = INTERNAL("transpose", NULL),
    [OP_SLICE] = INTERNAL("slice", NULL),
    [OP_ASSEMBLE] = INTERNAL("concatenate or pad", NULL),
    [OP_UPDATE] = INTERNAL("update", shape_update),
};

const op_entry *op_of(int op)
{
    return &ops[op];
}

const gantry_op_info *gantry_op_describe(gantry_op op)
{
    return (unsigned)op < GANTRY_OP_LIMIT && ops[op].info.name ? &ops[op].info : NULL;
}

gantry_value *op_apply(gantry_graph *graph, int op, const gantry_attributes *attributes,
                       size_t count, gantry_value *const *inputs)
{
    const op_entry *entry = op_of(op);
    if (!graph_accepts(graph, entry->info.name, count, inputs)) {
        return NULL;
    }
    gantry_value *adjusted[MAX_NODE_INPUTS];
    memcpy(adjusted, inputs, count * sizeof *inputs);
    gantry_value draft = {
        .op = op,
        .dtype = inputs[0]->dtype,
        .view = inputs[0]->view,
        .input_count = count,
        .inputs = adjusted,
        .attributes =
            attributes ? graph_keep(graph, attributes, sizeof *attributes) : &default_attributes,
    };
    if (!draft.attributes) {
        return NULL;
    }
    const char *fault = dtype_in(draft.dtype, entry->info.dtypes)
                            ? entry->shape(graph, &draft)
                            : "the op is not defined for this dtype";
    if (fault) {
        draft.inputs = (gantry_value **)inputs;
        return graph_reject(graph, &draft, GANTRY_ERROR_SHAPE, "%s", fault);
    }
    return graph_append(graph, &draft);
}

gantry_value *op_copy(gantry_graph *graph, gantry_value *x, gantry_dtype dtype)
{
    gantry_value *copy = op_apply(graph, GANTRY_OP_COPY, NULL, 1, &x);
    if (copy) {
        copy->dtype = dtype;
    }
    return copy;
}

double value_bytes(const gantry_value *value)
{
    const gantry_tensor *tensor = value->root->tensor;
    const gantry_dtype_info *type =
        gantry_dtype_describe(tensor ? tensor->info.dtype : value->dtype);
    double bytes = (double)type->block_bytes / type->block_values;
    for (int axis = 0; axis < value->view.rank; axis++) {
        if (value->view.strides[axis]) {
            bytes *= (double)extent_bound(&value->graph->sizes, value->view.shape[axis]);
        }
    }
    return bytes;
}

op_cost op_cost_of(const gantry_value *value)
{
    const size_table *sizes = &value->graph->sizes;
    /* These read as much as they write. An assembly is costed for each of its parts, which may be
     * very many, so it must not visit them. */
    bool moves =
        value->op == GANTRY_OP_GATHER || value->op == GANTRY_OP_SCATTER || value->op == OP_ASSEMBLE;
    const gantry_value *written =
        is_in_place(value) ? value->inputs[value->input_count - 1] : value;
    double bytes = value_bytes(written) * (moves ? 2 : 1);
    for (size_t i = 0; i < value->input_count && !moves; i++) {
        bytes += value_bytes(value->inputs[i]);
    }
    bool reduces = value->op == GANTRY_OP_REDUCE || value->op == GANTRY_OP_SUMMARY;
    const gantry_value *largest = reduces ? value->inputs[0] : written;
    double flops = op_of(value->op)->flops * (double)view_elements(sizes, &largest->view);
    if (value->op == GANTRY_OP_MATMUL || value->op == GANTRY_OP_ATTENTION) {
        const view *right = &value->inputs[1]->view;
        int terms = value->op == GANTRY_OP_MATMUL ? right->rank - 1 : 1;
        flops *= (double)extent_bound(sizes, right->shape[terms]);
    }
    if (is_windowed(value->op)) {
        const view *weights = value->input_count > 1 ? &value->inputs[1]->view : NULL;
        flops *= (double)window_elements(value) *
                 (weights ? (double)weights->shape[weights->rank - 1] : 1);
    }
    if (value->attributes->causal) {
        /* On average, half of the keys that belong to the queries are hidden. */
        double queries = (double)extent_bound(sizes, value->view.shape[1]);
        double keys = (double)extent_bound(sizes, value->inputs[1]->view.shape[1]);
        flops *= 1 - fmin(queries / fmax(keys, 1), 1) / 2;
    }
    return (op_cost){flops, bytes};
}
