/* An open model: its live nodes in an order that can run, linked by their values. */
#ifndef GANTRY_MODELS_ONNX_MODEL_H
#define GANTRY_MODELS_ONNX_MODEL_H

#include "models/files/mapping.h"
#include "models/onnx/pool.h"

#include <gantry/onnx.h>
#include <onnx.pb-c.h>

typedef struct step step;
typedef struct onnx_node onnx_node;

/* Returns the node's first output. */
typedef gantry_value *lowering(step *self);

#define MANY INT_MAX
#define INPUT_BIT(index) (1U << (index))

/* An elementwise op writes its result row-major. So that it keeps the order that convolutions give
 * and want, some ops see their values with the channels last whenever an input is stored so. */
enum {
    WIDENS = 1,      /* it sees 16-bit floats as f32, and its result gets its first input's type */
    READS_SHAPE = 2, /* it does not need its input's data */
    POINTWISE = 4,   /* it takes all inputs in either order of channels */
    ANY_ORDER = 8    /* it takes its first input in either, and finds each axis by axis_of() */
};

typedef struct onnx_op {
    const char *name;
    int16_t since; /* the first opset in which it has this meaning */
    int16_t least_inputs;
    int most_inputs;
    lowering *lower;
    /* Those that it knows, a space apart. "mode=a|b" allows these values, the default first. */
    const char *attributes;
    int code;       /* tells apart the ops that share a lowering */
    uint32_t known; /* a bit for each input whose data is needed to make the plan */
    uint32_t flags;
} onnx_op;

typedef struct onnx_value {
    const char *name;
    const Onnx__GraphProto *scope;
    size_t index;
    onnx_node *producer;
    gantry_tensor *tensor;      /* of an initializer or a Constant */
    struct onnx_value *same_as; /* what an Identity passes on */
    struct onnx_value *older;
    size_t uses; /* by live nodes, and as an output */
    bool is_input;
    bool must_be_known;
} onnx_value;

/* The nodes of an If's branches are listed with all others. Its own inputs are its condition and
 * then the outputs of each branch. */
struct onnx_node {
    const Onnx__NodeProto *proto;
    const onnx_op *op;
    onnx_value **inputs; /* NULL where one is left out */
    size_t input_count;
    size_t need_count; /* after the inputs come the conditions of the branches that it is in */
    onnx_value **outputs;
    const onnx_node *branch_of;
    bool is_then;
    onnx_node *next;
    size_t needs_met; /* this and the rest serve the sorting */
    onnx_node *waiter;
    bool is_visited;
    bool is_sorted;
};

struct gantry_onnx {
    atomic_size_t references;
    gantry_onnx_info info;
    pool memory;
    Onnx__ModelProto *proto;
    onnx_value *newest_value;
    size_t value_count;
    onnx_node **nodes; /* as many as the info says */
    onnx_value **inputs;
    onnx_value **outputs;
};

/* ---- wire.c ---- */

/* Leaves the tensors' data in the file: each `raw_data` holds a span of it. */
gantry_status onnx_parse(span file, Onnx__ModelProto **proto);

/* ---- tensors.c ---- */

/* The files that tensors are read from. */
typedef struct onnx_files {
    const char *path;
    mapping *model;
    const char *location; /* of the latest external data */
    mapping *external;
    size_t sparse_bytes; /* so far */
} onnx_files;

gantry_status onnx_dtype(int64_t type, gantry_dtype *dtype);
gantry_status onnx_read_tensor(onnx_files *files, const Onnx__TensorProto *proto,
                               gantry_tensor **tensor);
gantry_status onnx_read_sparse(onnx_files *files, const Onnx__SparseTensorProto *proto,
                               gantry_tensor **tensor);

/* The value of a Constant or a ConstantOfShape. */
gantry_status onnx_read_attribute(onnx_files *files, const Onnx__AttributeProto *proto,
                                  gantry_tensor **tensor);

/* Checks a shape, so that nothing is allocated for one that the data does not fill. */
gantry_status measure_tensor(gantry_dtype dtype, size_t rank, const int64_t *shape, size_t *bytes);

/* Row-major, with a copy of `data` unless that is NULL. */
gantry_status new_tensor(gantry_dtype dtype, int rank, const int64_t *shape, const void *data,
                         gantry_tensor **tensor);

/* Replaces a convolution's weights by the same, with strides that put the input channels last. */
gantry_status store_channels_last(gantry_tensor **weights);

size_t tensor_count(const gantry_tensor *tensor);
size_t tensor_bytes(const gantry_tensor *tensor);

/* An element of a row-major tensor. A float gives the integer 0. */
int64_t tensor_integer(const gantry_tensor *tensor, size_t index);
double tensor_real(const gantry_tensor *tensor, size_t index);

static inline size_t element_bytes(gantry_dtype dtype)
{
    return gantry_dtype_describe(dtype)->block_bytes;
}

static inline bool is_float(gantry_dtype dtype)
{
    return GANTRY_DTYPE_BIT(dtype) & GANTRY_DTYPES_FLOAT;
}

/* ---- support.c ---- */

/* Each family's table ends with a NULL name. */
extern const onnx_op onnx_elementwise_ops[], onnx_indexing_ops[], onnx_norm_ops[],
    onnx_product_ops[], onnx_reduction_ops[], onnx_resize_ops[], onnx_source_ops[], onnx_view_ops[],
    onnx_window_ops[];

bool onnx_is_default_domain(const char *domain);
const onnx_op *onnx_find_op(const Onnx__NodeProto *node);
const Onnx__AttributeProto *onnx_find_attribute(const Onnx__NodeProto *node, const char *name);

/* The place of its value among those that the op allows; -1 if it or the attribute is unknown. */
int onnx_choice(const onnx_op *op, const Onnx__AttributeProto *attribute);

/* Fails with a list of all that is not supported. */
gantry_status onnx_check_support(const Onnx__GraphProto *graph, int64_t opset);

/* Puts the node before the thread's message. */
gantry_status onnx_within_node(const Onnx__NodeProto *node, gantry_status status);

/* ---- link.c ---- */

gantry_status onnx_link(gantry_onnx *model, onnx_files *files);

/* ---- inputs.c ---- */

gantry_status onnx_describe_inputs(gantry_onnx *model);

/* Checks a caller's inputs, and puts them in the model's order. */
gantry_status onnx_match_inputs(const gantry_onnx *model, size_t count,
                                const gantry_onnx_input *inputs, gantry_tensor **ordered);

#endif
