/* The builder call for each op of the plugin ABI. An op that is missing here is not offered, and so
 * rank 0 decomposes it. */
#include "tools/serve/rebuild.h"

#include <gantry/fold.h>

typedef struct request {
    gantry_graph *graph;
    const wire_node *node;
    gantry_value *const *inputs;
    gantry_dtype dtype;
    const int64_t *shape;
} request;

typedef gantry_value *op_builder(const request *call);

static gantry_value *build_elementwise(const request *call)
{
    gantry_value *const *inputs = call->inputs;
    gantry_op op = (gantry_op)call->node->op;
    if (op == GANTRY_OP_COPY) {
        return gantry_cast(call->graph, inputs[0], call->dtype);
    }
    if (op == GANTRY_OP_SELECT) {
        return gantry_select(call->graph, inputs[0], inputs[1], inputs[2]);
    }
    return inputs[1] ? gantry_binary(call->graph, op, inputs[0], inputs[1])
                     : gantry_unary(call->graph, op, inputs[0]);
}

static gantry_value *build_iota(const request *call)
{
    return gantry_iota(call->graph, call->dtype, call->shape[0]);
}

static gantry_value *build_reduce(const request *call)
{
    return gantry_reduce(call->graph, (gantry_reduction)call->node->reduction, call->inputs[0],
                         1U << call->node->axis, true);
}

static gantry_value *build_scan(const request *call)
{
    return gantry_scan(call->graph, (gantry_reduction)call->node->reduction, call->inputs[0],
                       call->node->axis);
}

static gantry_value *build_gather(const request *call)
{
    return gantry_gather(call->graph, call->inputs[0], call->inputs[1], call->node->axis);
}

static gantry_value *build_scatter(const request *call)
{
    return gantry_scatter(call->graph, call->inputs[0], call->inputs[1], call->inputs[2],
                          call->node->axis);
}

static gantry_value *build_matmul(const request *call)
{
    return gantry_matmul(call->graph, call->inputs[0],
                         gantry_transpose(call->graph, call->inputs[1], -2, -1));
}

static gantry_value *build_softmax(const request *call)
{
    return gantry_softmax(call->graph, call->inputs[0]);
}

static gantry_value *build_rms_norm(const request *call)
{
    return gantry_rms_norm(call->graph, call->inputs[0], call->inputs[1], call->node->epsilon);
}

static gantry_value *build_layer_norm(const request *call)
{
    return gantry_layer_norm(call->graph, call->inputs[0], call->inputs[1], call->inputs[2],
                             call->node->epsilon);
}

static gantry_value *build_rope(const request *call)
{
    return gantry_rope(call->graph, call->inputs[0], call->inputs[1], call->inputs[2],
                       call->node->interleaved);
}

static gantry_value *build_attention(const request *call)
{
    const wire_node *node = call->node;
    gantry_attention_options options = {sizeof options, node->scale, node->causal, node->window,
                                        call->inputs[3]};
    return gantry_attention(call->graph, call->inputs[0], call->inputs[1], call->inputs[2],
                            &options);
}

static gantry_value *build_summary(const request *call)
{
    return gantry_summary(call->graph, call->inputs[0], call->node->statistics, call->dtype);
}

/* The padding after an axis is what its last position needs. Slides that are out of range wrap
 * around here, and the builder refuses them or gives a result of another size. */
static gantry_value *build_window(const request *call)
{
    gantry_value *x = call->inputs[0];
    gantry_window window = {.struct_size = sizeof window};
    for (int axis = 0; axis < GANTRY_MAX_WINDOW_RANK && axis + 1 < gantry_value_rank(x); axis++) {
        const gantry_slide *slide = &call->node->slides[axis];
        uint64_t reach = ((uint64_t)slide->positions - 1) * (uint64_t)slide->stride +
                         ((uint64_t)slide->extent - 1) * (uint64_t)slide->dilation + 1;
        uint64_t length = (uint64_t)slide->before + (uint64_t)gantry_value_shape(x)[axis + 1];
        window.extents[axis] = slide->extent;
        window.dilations[axis] = slide->dilation;
        window.before[axis] = slide->before;
        window.after[axis] = (int64_t)(reach > length ? reach - length : 0);
        /* With one position the stride is given as 1, though it may have skipped the rest. */
        window.strides[axis] = slide->positions > 1 ? slide->stride : INT32_MAX;
    }
    return call->node->op == GANTRY_OP_POOL
               ? gantry_pool(call->graph, (gantry_pooling)call->node->pooling, x, &window)
               : gantry_convolve(call->graph, x, call->inputs[1], &window);
}

static op_builder *find_builder(uint32_t op)
{
    static op_builder *const builders[GANTRY_OP_LIMIT] = {
        [GANTRY_OP_IOTA] = build_iota,
        [GANTRY_OP_REDUCE] = build_reduce,
        [GANTRY_OP_SCAN] = build_scan,
        [GANTRY_OP_GATHER] = build_gather,
        [GANTRY_OP_SCATTER] = build_scatter,
        [GANTRY_OP_MATMUL] = build_matmul,
        [GANTRY_OP_SOFTMAX] = build_softmax,
        [GANTRY_OP_RMS_NORM] = build_rms_norm,
        [GANTRY_OP_LAYER_NORM] = build_layer_norm,
        [GANTRY_OP_ROPE] = build_rope,
        [GANTRY_OP_ATTENTION] = build_attention,
        [GANTRY_OP_CONVOLUTION] = build_window,
        [GANTRY_OP_POOL] = build_window,
        [GANTRY_OP_SUMMARY] = build_summary,
    };
    const gantry_op_info *info = op < GANTRY_OP_LIMIT ? gantry_op_describe((gantry_op)op) : NULL;
    if (!info) {
        return NULL;
    }
    return info->op_class == GANTRY_CLASS_ELEMENTWISE ? build_elementwise : builders[op];
}

bool is_known_op(uint32_t op)
{
    return find_builder(op) != NULL;
}

gantry_value *build_op(gantry_graph *graph, const wire_node *node, gantry_value *const *inputs,
                       gantry_dtype dtype, const int64_t *shape)
{
    gantry_graph_set_precision(graph, (gantry_precision)node->precision);
    return find_builder(node->op)(&(request){graph, node, inputs, dtype, shape});
}
