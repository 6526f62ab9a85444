/* Builder calls that compute. They bring their operands into the forms that plugin.h promises. */
#include "core/graph/dtype.h"
#include "core/graph/formats.h"
#include "core/graph/ops.h"
#include "core/graph/tensor.h"

#include <math.h>
#include <string.h>

#define OPERANDS(...) ((gantry_value *[]){__VA_ARGS__})

/* Checks the operands, and makes a draft through which later checks can name them. */
static bool begin(gantry_graph *graph, gantry_op op, size_t count, gantry_value **inputs,
                  gantry_value *draft)
{
    *draft = (gantry_value){.op = (int)op, .input_count = count, .inputs = inputs};
    return graph_accepts(graph, op_of((int)op)->info.name, count, inputs);
}

gantry_value *gantry_cast(gantry_graph *graph, gantry_value *x, gantry_dtype dtype)
{
    gantry_value draft;
    if (!begin(graph, GANTRY_OP_COPY, 1, &x, &draft)) {
        return NULL;
    }
    if (!dtype_in(dtype, GANTRY_DTYPES_DENSE)) {
        return graph_reject(graph, &draft, GANTRY_ERROR_SHAPE, "cannot cast to %s",
                            dtype_name(dtype));
    }
    return x->dtype == dtype ? x : op_copy(graph, x, dtype);
}

static gantry_value *elementwise(gantry_graph *graph, gantry_op op, int count,
                                 gantry_value **inputs)
{
    const gantry_op_info *info = gantry_op_describe(op);
    if (info && info->op_class == GANTRY_CLASS_ELEMENTWISE && info->arity == count) {
        return op_apply(graph, (int)op, NULL, (size_t)count, inputs);
    }
    if (graph_accepts(graph, "op", 0, NULL)) {
        graph_check(graph, info ? info->name : "unknown op",
                    FAIL(GANTRY_ERROR_ARGUMENT, "it is not an elementwise op of %d operand%s",
                         count, count == 1 ? "" : "s"));
    }
    return NULL;
}

gantry_value *gantry_unary(gantry_graph *graph, gantry_op op, gantry_value *x)
{
    return elementwise(graph, op, 1, &x);
}

gantry_value *gantry_binary(gantry_graph *graph, gantry_op op, gantry_value *a, gantry_value *b)
{
    return elementwise(graph, op, 2, OPERANDS(a, b));
}

gantry_value *gantry_select(gantry_graph *graph, gantry_value *condition, gantry_value *if_true,
                            gantry_value *if_false)
{
    return elementwise(graph, GANTRY_OP_SELECT, 3, OPERANDS(condition, if_true, if_false));
}

gantry_value *gantry_iota(gantry_graph *graph, gantry_dtype dtype, int64_t count)
{
    gantry_value draft;
    if (!begin(graph, GANTRY_OP_IOTA, 0, NULL, &draft)) {
        return NULL;
    }
    if (!dtype_in(dtype, op_of(GANTRY_OP_IOTA)->info.dtypes)) {
        return graph_reject(graph, &draft, GANTRY_ERROR_SHAPE, "cannot count in %s",
                            dtype_name(dtype));
    }
    draft.dtype = dtype;
    draft.view = (view){.rank = 1, .shape = {count}};
    return graph_append(graph, &draft);
}

/* Merges each run of reduced axes that is contiguous, so that it takes one pass. */
static gantry_value *merge_reduced_axes(gantry_graph *graph, gantry_value *x, uint32_t *axes)
{
    const view *from = &x->view;
    view merged = {0};
    uint32_t merged_axes = 0;
    for (int axis = 0; axis < from->rank; axis++) {
        if (axis && (*axes >> (axis - 1) & 3) == 3 && from->shape[axis] > 0 &&
            from->shape[axis - 1] > 0 &&
            from->strides[axis - 1] == from->strides[axis] * from->shape[axis]) {
            merged.shape[merged.rank - 1] *= from->shape[axis];
        } else {
            merged_axes |= (*axes >> axis & 1) << merged.rank;
            merged.shape[merged.rank++] = from->shape[axis];
        }
    }
    *axes = merged_axes;
    return gantry_reshape(graph, x, merged.rank, merged.shape);
}

gantry_value *gantry_reduce(gantry_graph *graph, gantry_reduction reduction, gantry_value *x,
                            uint32_t axes, bool keep_axes)
{
    gantry_value draft;
    if (!begin(graph, GANTRY_OP_REDUCE, 1, &x, &draft)) {
        return NULL;
    }
    bool is_index = reduction >= GANTRY_REDUCE_ARGMIN;
    if ((unsigned)reduction > GANTRY_REDUCE_ARGMAX) {
        return graph_reject(graph, &draft, GANTRY_ERROR_ARGUMENT, "unknown reduction");
    }
    if (axes >> x->view.rank || (is_index && __builtin_popcount(axes) != 1)) {
        return graph_reject(graph, &draft, GANTRY_ERROR_SHAPE,
                            "axes 0x%x are not %s of the operand", axes,
                            is_index ? "one axis" : "axes");
    }
    view result = {0};
    for (int axis = 0; axis < x->view.rank; axis++) {
        if (keep_axes || !(axes >> axis & 1)) {
            result.shape[result.rank++] = axes >> axis & 1 ? 1 : x->view.shape[axis];
        }
    }
    gantry_value *reduced = merge_reduced_axes(graph, x, &axes);
    if (__builtin_popcount(axes) > 1) {
        reduced = gantry_cast(graph, reduced, dtype_widened(x->dtype));
    }
    gantry_attributes attributes = default_attributes;
    attributes.reduction = reduction;
    for (attributes.axis = GANTRY_MAX_RANK - 1; attributes.axis >= 0; attributes.axis--) {
        if (axes >> attributes.axis & 1) {
            reduced = op_apply(graph, GANTRY_OP_REDUCE, &attributes, 1, &reduced);
        }
    }
    reduced = gantry_cast(graph, reduced, is_index ? GANTRY_I64 : x->dtype);
    return gantry_reshape(graph, reduced, result.rank, result.shape);
}

static gantry_value *along_axis(gantry_graph *graph, gantry_op op, gantry_reduction reduction,
                                int axis, size_t count, gantry_value **inputs)
{
    gantry_value draft;
    if (!begin(graph, op, count, inputs, &draft)) {
        return NULL;
    }
    if ((unsigned)reduction > GANTRY_REDUCE_MAX) {
        return graph_reject(graph, &draft, GANTRY_ERROR_ARGUMENT,
                            "it takes a sum, product, minimum or maximum");
    }
    gantry_attributes attributes = default_attributes;
    attributes.reduction = reduction;
    attributes.axis = graph_axis(graph, &draft, axis);
    return op_apply(graph, (int)op, &attributes, count, inputs);
}

gantry_value *gantry_scan(gantry_graph *graph, gantry_reduction reduction, gantry_value *x,
                          int axis)
{
    return along_axis(graph, GANTRY_OP_SCAN, reduction, axis, 1, &x);
}

gantry_value *gantry_gather(gantry_graph *graph, gantry_value *x, gantry_value *indices, int axis)
{
    return along_axis(graph, GANTRY_OP_GATHER, GANTRY_REDUCE_SUM, axis, 2, OPERANDS(x, indices));
}

gantry_value *gantry_scatter(gantry_graph *graph, gantry_value *x, gantry_value *indices,
                             gantry_value *updates, int axis)
{
    if (!graph_accepts(graph, "scatter", 1, &x)) {
        return NULL;
    }
    /* The op works in place, so it gets a copy of its own. */
    return along_axis(graph, GANTRY_OP_SCATTER, GANTRY_REDUCE_SUM, axis, 3,
                      OPERANDS(op_copy(graph, x, x->dtype), indices, updates));
}

gantry_precision precision_for(const gantry_graph *graph, const gantry_value *left,
                               const gantry_value *weights)
{
    const gantry_tensor *tensor = weights->root->tensor;
    if (graph->precision != GANTRY_PRECISION_AUTO) {
        return graph->precision;
    }
    if (left->dtype == GANTRY_F64) {
        return GANTRY_PRECISION_EXACT;
    }
    if (tensor && block_format_of(tensor->info.dtype)) {
        return GANTRY_PRECISION_INT8;
    }
    return dtype_widened(weights->dtype) == weights->dtype ? GANTRY_PRECISION_EXACT
                                                           : GANTRY_PRECISION_16_BIT;
}

/* Merges the leading axes of x into one, unless a named size that is not the first forbids it. */
static gantry_value *as_rows(gantry_graph *graph, gantry_value *x)
{
    int last = x->view.rank - 1;
    bool seen_axis = false;
    for (int axis = 0; axis < last; axis++) {
        if (seen_axis && is_named(x->view.shape[axis])) {
            return x;
        }
        seen_axis |= x->view.shape[axis] != 1;
    }
    if (last >= 1 && (is_named(x->view.shape[last]) || x->view.shape[last] == 0)) {
        return x;
    }
    return gantry_reshape(graph, x, 2, (int64_t[]){last ? -1 : 1, x->view.shape[last]});
}

/* The one leading axis of x that has a named size; 0 if there is none, or more. */
static int only_named_row_axis(const gantry_value *x)
{
    int found = 0;
    int count = 0;
    for (int axis = 0; axis < x->view.rank - 1; axis++) {
        found = is_named(x->view.shape[axis]) ? axis : found;
        count += is_named(x->view.shape[axis]);
    }
    return count == 1 ? found : 0;
}

/* `draft` holds the caller's operands; `right` is the second as [..., N, K]. */
static gantry_value *multiply_matrices(gantry_graph *graph, const gantry_value *draft,
                                       gantry_value *right)
{
    gantry_value *left = draft->inputs[0];
    if (!right) {
        return NULL;
    }
    if (left->view.shape[left->view.rank - 1] != right->view.shape[right->view.rank - 1]) {
        return graph_reject(graph, draft, GANTRY_ERROR_SHAPE, "the inner extents differ");
    }
    if (left->dtype != right->dtype && !(dtype_in(left->dtype, GANTRY_DTYPES_FLOAT) &&
                                         dtype_in(right->dtype, GANTRY_DTYPES_FLOAT))) {
        return graph_reject(graph, draft, GANTRY_ERROR_SHAPE, "only float dtypes may be mixed");
    }
    gantry_attributes attributes = default_attributes;
    attributes.precision = precision_for(graph, left, right);
    if (right->view.rank > 2) {
        return op_apply(graph, GANTRY_OP_MATMUL, &attributes, 2, OPERANDS(left, right));
    }
    /* Weights stay packed, and can be cut, only if the rows merge: a named size must come first. */
    int named = right->root->tensor ? only_named_row_axis(left) : 0;
    left = named ? gantry_transpose(graph, left, 0, named) : left;
    if (!left) {
        return NULL;
    }
    gantry_value *product =
        op_apply(graph, GANTRY_OP_MATMUL, &attributes, 2, OPERANDS(as_rows(graph, left), right));
    view result = left->view;
    result.shape[result.rank - 1] = right->view.shape[0];
    product = gantry_reshape(graph, product, result.rank, result.shape);
    return named ? gantry_transpose(graph, product, 0, named) : product;
}

/* That is a row by a matrix too, for which devices have kernels. */
static bool is_matrix_by_column(const gantry_value *a, const gantry_value *b)
{
    return a->view.rank == 2 && b->view.rank == 2 && a->view.shape[0] > 1 &&
           b->view.shape[1] == 1 && a->view.shape[1] == b->view.shape[0] && a->dtype == b->dtype &&
           !b->root->tensor;
}

gantry_value *gantry_matmul(gantry_graph *graph, gantry_value *a, gantry_value *b)
{
    gantry_value *inputs[] = {a, b};
    gantry_value draft;
    if (!begin(graph, GANTRY_OP_MATMUL, 2, inputs, &draft)) {
        return NULL;
    }
    if (a->view.rank < 2 || b->view.rank < 2) {
        return graph_reject(graph, &draft, GANTRY_ERROR_SHAPE, "each operand needs two axes");
    }
    gantry_value *turned = gantry_transpose(graph, b, -2, -1);
    if (turned && is_matrix_by_column(a, b)) {
        gantry_value *row = gantry_linear(graph, turned, a);
        return gantry_reshape(graph, row, 2, (int64_t[]){a->view.shape[0], 1});
    }
    return multiply_matrices(graph, &draft, turned);
}

gantry_value *gantry_linear(gantry_graph *graph, gantry_value *x, gantry_value *weights)
{
    gantry_value *inputs[] = {x, weights};
    gantry_value draft;
    if (!begin(graph, GANTRY_OP_MATMUL, 2, inputs, &draft)) {
        return NULL;
    }
    if (x->view.rank < 1 || weights->view.rank != 2) {
        return graph_reject(graph, &draft, GANTRY_ERROR_SHAPE, "it needs [..., K] and [N, K]");
    }
    return multiply_matrices(graph, &draft, weights);
}

gantry_value *gantry_softmax(gantry_graph *graph, gantry_value *x)
{
    return op_apply(graph, GANTRY_OP_SOFTMAX, NULL, 1, &x);
}

static gantry_value *normalize(gantry_graph *graph, gantry_op op, gantry_value *x,
                               gantry_value *weight, gantry_value *bias, double epsilon)
{
    gantry_value draft;
    if (!begin(graph, op, 1, &x, &draft)) {
        return NULL;
    }
    if (!(epsilon >= 0 && isfinite(epsilon))) {
        return graph_reject(graph, &draft, GANTRY_ERROR_ARGUMENT, "epsilon is %g", epsilon);
    }
    size_t count = (size_t)op_of((int)op)->info.arity;
    weight = weight ? weight : gantry_scalar(graph, x->dtype, 1);
    bias = bias || count < 3 ? bias : gantry_scalar(graph, x->dtype, 0);
    gantry_attributes attributes = default_attributes;
    attributes.epsilon = epsilon;
    return op_apply(graph, (int)op, &attributes, count, OPERANDS(x, weight, bias));
}

gantry_value *gantry_rms_norm(gantry_graph *graph, gantry_value *x, gantry_value *weight,
                              double epsilon)
{
    return normalize(graph, GANTRY_OP_RMS_NORM, x, weight, NULL, epsilon);
}

gantry_value *gantry_layer_norm(gantry_graph *graph, gantry_value *x, gantry_value *weight,
                                gantry_value *bias, double epsilon)
{
    return normalize(graph, GANTRY_OP_LAYER_NORM, x, weight, bias, epsilon);
}

gantry_value *gantry_rope(gantry_graph *graph, gantry_value *x, gantry_value *cosines,
                          gantry_value *sines, bool interleaved)
{
    gantry_attributes attributes = default_attributes;
    attributes.interleaved = interleaved;
    return op_apply(graph, GANTRY_OP_ROPE, &attributes, 3, OPERANDS(x, cosines, sines));
}

gantry_value *gantry_attention(gantry_graph *graph, gantry_value *queries, gantry_value *keys,
                               gantry_value *values, const gantry_attention_options *options)
{
    const gantry_attention_options plain = {.struct_size = sizeof plain};
    options = options ? options : &plain;
    gantry_value *inputs[] = {queries, keys, values, NULL};
    gantry_value draft;
    if (!begin(graph, GANTRY_OP_ATTENTION, 3, inputs, &draft)) {
        return NULL;
    }
    if (options->struct_size < sizeof plain || !isfinite(options->scale) || options->window < 0) {
        return graph_reject(
            graph, &draft, GANTRY_ERROR_ARGUMENT,
            "options need their struct_size, a finite scale and a window from 0 up");
    }
    int rank = queries->view.rank;
    if (rank < 3 || rank > 4 || keys->view.rank != rank || values->view.rank != rank) {
        return graph_reject(graph, &draft, GANTRY_ERROR_SHAPE,
                            "operands all have rank 3, or all 4");
    }
    for (size_t i = 0; i < 3 && rank == 3; i++) {
        const int64_t *shape = inputs[i]->view.shape;
        inputs[i] =
            gantry_reshape(graph, inputs[i], 4, (int64_t[]){1, shape[0], shape[1], shape[2]});
    }
    inputs[3] = options->mask;
    gantry_attributes attributes = default_attributes;
    attributes.precision = precision_for(graph, queries, keys);
    attributes.causal = options->causal;
    attributes.window =
        options->causal ? (int64_t)smaller((uint64_t)options->window, MAX_ELEMENTS) : 0;
    attributes.scale =
        options->scale != 0 ? options->scale : 1 / sqrt((double)queries->view.shape[rank - 1]);
    gantry_value *result =
        op_apply(graph, GANTRY_OP_ATTENTION, &attributes, options->mask ? 4 : 3, inputs);
    return result ? gantry_reshape(graph, result, rank, result->view.shape + 4 - rank) : NULL;
}
