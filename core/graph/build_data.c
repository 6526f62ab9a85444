/* Builder calls for what a graph starts from: inputs, constants, sizes and state. */
#include "core/graph/dtype.h"
#include "core/graph/ops.h"
#include "core/graph/tensor.h"

static gantry_value *named_leaf(gantry_graph *graph, int op, const char *name, gantry_dtype dtype,
                                int rank, const int64_t *shape)
{
    const char *call = op_of(op)->info.name;
    if (!graph_accepts(graph, call, 0, NULL)) {
        return NULL;
    }
    gantry_value draft = {.op = op, .dtype = dtype};
    draft.name = draft.key = graph_claim_name(graph, call, name);
    if (!draft.key) {
        return NULL;
    }
    if (!dtype_in(dtype, GANTRY_DTYPES_DENSE)) {
        return graph_reject(graph, &draft, GANTRY_ERROR_SHAPE, "'%s' cannot be %s", name,
                            dtype_name(dtype));
    }
    gantry_status status =
        view_from_shape(op == OP_INPUT ? &graph->sizes : NULL, rank, shape, &draft.view);
    if (status != GANTRY_OK) {
        return graph_reject(graph, &draft, status, "'%s': %s%s", name, gantry_error_message(),
                            op == OP_STATE ? " (state has a fixed shape)" : "");
    }
    return graph_append(graph, &draft);
}

gantry_value *gantry_input(gantry_graph *graph, const char *name, gantry_dtype dtype, int rank,
                           const int64_t *shape)
{
    return named_leaf(graph, OP_INPUT, name, dtype, rank, shape);
}

gantry_value *gantry_state(gantry_graph *graph, const char *name, gantry_dtype dtype, int rank,
                           const int64_t *shape)
{
    return named_leaf(graph, OP_STATE, name, dtype, rank, shape);
}

gantry_value *gantry_constant(gantry_graph *graph, const char *name, gantry_tensor *tensor)
{
    if (!graph_accepts(graph, "constant", 0, NULL)) {
        return NULL;
    }
    gantry_value draft = {.op = OP_CONSTANT, .tensor = tensor};
    if (!tensor) {
        return graph_reject(graph, &draft, GANTRY_ERROR_ARGUMENT, "the tensor of '%s' is NULL",
                            name ? name : "");
    }
    if (!graph_check(graph, "constant", tensor_check(tensor)) ||
        !graph_check(graph, "constant", list_append(&graph->tensors, &graph->memory, tensor))) {
        return NULL;
    }
    handle_retain(tensor);
    draft.dtype =
        dtype_in(tensor->info.dtype, GANTRY_DTYPES_DENSE) ? tensor->info.dtype : GANTRY_F32;
    draft.view = tensor->view;
    return gantry_name(graph, graph_append(graph, &draft), name);
}

gantry_value *gantry_array(gantry_graph *graph, gantry_dtype dtype, int rank, const int64_t *shape,
                           const void *data)
{
    gantry_tensor *tensor = NULL;
    if (!graph_accepts(graph, "array", 0, NULL) ||
        !graph_check(graph, "array", tensor_copy(dtype, rank, shape, data, &tensor))) {
        return NULL;
    }
    gantry_value *value = gantry_constant(graph, NULL, tensor);
    gantry_release(tensor);
    return value;
}

gantry_value *gantry_scalar(gantry_graph *graph, gantry_dtype dtype, double value)
{
    uint64_t element = 0;
    if (dtype_in(dtype, GANTRY_DTYPES_DENSE)) {
        dtype_encode(dtype, value, &element);
    }
    return gantry_array(graph, dtype, 0, NULL, &element);
}

gantry_value *gantry_size_value(gantry_graph *graph, int64_t size)
{
    if (size >= 0) {
        return gantry_array(graph, GANTRY_I64, 0, NULL, &size);
    }
    view checked;
    if (!graph_accepts(graph, "size", 0, NULL) ||
        !graph_check(graph, "size", view_from_shape(&graph->sizes, 1, &size, &checked))) {
        return NULL;
    }
    int64_t index = size_index(size);
    gantry_value draft = {.op = OP_SIZE,
                          .dtype = GANTRY_I64,
                          .name = graph->sizes.sizes[index].name,
                          .arguments = graph_keep(graph, &index, sizeof index)};
    return graph_append(graph, &draft);
}

/* `inputs` start with the state, and end with the new data. */
static gantry_value *next_version(gantry_graph *graph, int op, size_t count, gantry_value **inputs)
{
    if (!graph_accepts(graph, "update", count, inputs)) {
        return NULL;
    }
    gantry_value *state = inputs[0];
    if (!is_state(state) || state->superseded) {
        gantry_value draft = {.op = OP_UPDATE, .input_count = 1, .inputs = inputs};
        return graph_reject(graph, &draft, GANTRY_ERROR_ARGUMENT,
                            "it needs the newest version of a state");
    }
    inputs[count - 1] = gantry_cast(graph, inputs[count - 1], state->dtype);
    gantry_value *next = op_apply(graph, op, NULL, count, inputs);
    if (next) {
        state->superseded = true;
        next->name = next->key = state->key;
    }
    return next;
}

gantry_value *gantry_update(gantry_graph *graph, gantry_value *state, gantry_value *value)
{
    return next_version(graph, OP_UPDATE, 2, (gantry_value *[]){state, value});
}

gantry_value *gantry_update_rows(gantry_graph *graph, gantry_value *state, gantry_value *indices,
                                 gantry_value *rows)
{
    return next_version(graph, GANTRY_OP_SCATTER, 3, (gantry_value *[]){state, indices, rows});
}
