/* What the lowerings of the ops are written with. As in a graph, the first failure is kept, and
 * later calls give harmless results: so a lowering checks only what its own arithmetic relies on.
 */
#ifndef GANTRY_MODELS_ONNX_STEP_H
#define GANTRY_MODELS_ONNX_STEP_H

#include "models/onnx/build.h"

#include <math.h>

/* The lowering of one node. */
struct step {
    build *build;
    const onnx_node *node;
    onnx_value *const *inputs;
    size_t input_count;
    gantry_graph *graph; /* the model's, or one that computes constants */
    gantry_value **outputs;
    size_t output_count;
    int64_t opset;
    int code;
    int stored_rank; /* unless 0, values of this rank come and go with their channels last */
    int precomputed;
    pool *memory;
};

typedef struct shape {
    int rank;
    int64_t extents[GANTRY_MAX_RANK];
} shape;

typedef struct integers {
    size_t count;
    const int64_t *items;
} integers;

/* Pads, strides and the like stay below this, so that sums and products of two cannot overflow. */
#define MOST_AMOUNT INT32_MAX

#define UNARY(op, x) gantry_unary(self->graph, GANTRY_OP_##op, x)
#define BINARY(op, a, b) gantry_binary(self->graph, GANTRY_OP_##op, a, b)
#define WITH(op, x, amount) with_number(self, GANTRY_OP_##op, x, amount)
#define SELECT(condition, a, b) gantry_select(self->graph, condition, a, b)
#define CAST(x, dtype) gantry_cast(self->graph, x, dtype)
#define RESHAPE(x, ...)                                                                            \
    gantry_reshape(self->graph, x, (int)COUNT_OF(((int64_t[]){__VA_ARGS__})),                      \
                   (int64_t[]){__VA_ARGS__})

/* ---- Failure ---- */

gantry_status step_status(const step *self);

/* Keeps a failure with the thread's message. Returns NULL, as does REFUSE(). */
gantry_value *step_fail(step *self, gantry_status status);
#define REFUSE(...) step_fail(self, gantry_fail(GANTRY_ERROR_SHAPE, __VA_ARGS__))

/* Room for a table that ends with the step; NULL after a failure. */
void *new_table(step *self, int64_t count, size_t size);

/* ---- Inputs ---- */

bool has_input(const step *self, size_t index);
gantry_value *input(step *self, size_t index); /* NULL if it is left out */
gantry_value *operand(step *self, const onnx_value *value);

/* NULL unless the input's data is known. */
const gantry_tensor *known(const step *self, size_t index);

/* These two are for inputs that the op's entry marks as known. */
integers known_integers(step *self, size_t index);
double known_real(step *self, size_t index, double fallback);

/* Computes something now if the inputs in `needs` are all known, and otherwise in each run. */
gantry_value *precomputed(step *self, uint32_t needs, lowering *compute);

void set_output(step *self, size_t index, gantry_value *value);

/* ---- Attributes ---- */

int64_t integer_attribute(step *self, const char *name, int64_t fallback);
double real_attribute(step *self, const char *name, double fallback);
integers list_attribute(step *self, const char *name);
gantry_dtype dtype_attribute(step *self, const char *name, int64_t fallback);

/* The place of its value among those in the op's entry. */
int choice_attribute(step *self, const char *name);

/* What older opsets have as an attribute, and newer ones as a known input. */
integers list_of(step *self, const char *name, size_t index);

/* ---- Shapes ---- */

shape shape_of(const gantry_value *x); /* a scalar's for NULL */
bool same_shape(shape a, shape b);
int64_t extent_product(shape of, int first, int end);
void add_extent(step *self, shape *to, int64_t extent);
shape shape_from(step *self, integers extents);

/* Where an axis of the model, which may count from the end, is in the step's values. */
int axis_of(step *self, int64_t axis, int rank);

/* The same for each of a list, as bits. */
uint32_t axes_of(step *self, integers axes, int rank);

/* ---- Values ---- */

gantry_value *number(step *self, const gantry_value *like, double amount);
gantry_value *with_number(step *self, gantry_op op, gantry_value *x, double amount);
gantry_value *widen(step *self, gantry_value *x);
gantry_value *reshape(step *self, gantry_value *x, shape to);
gantry_value *broadcast(step *self, gantry_value *x, shape to);
gantry_value *with_rank(step *self, gantry_value *x, int rank); /* by leading axes of 1 */
gantry_value *along(step *self, gantry_value *vector, int axis, int rank); /* others are 1 */
gantry_value *permute(step *self, gantry_value *x, const int *order);
gantry_value *move_axis(step *self, gantry_value *x, int from, int to);
gantry_value *channels_last(step *self, gantry_value *x);
gantry_value *channels_first(step *self, gantry_value *x);
gantry_value *flip(step *self, gantry_value *x, int axis);

/* A negative amount cuts elements off. */
gantry_value *pad_axis(step *self, gantry_value *x, int axis, int64_t before, int64_t after,
                       double fill);
gantry_value *take(step *self, gantry_value *x, int axis, const int64_t *indices, int64_t count);
gantry_value *mean(step *self, gantry_value *x, uint32_t axes);

/* ---- What patterns share with the ops ---- */

/* Of a BatchNormalization: its result is x * factors + offsets. */
gantry_value *batch_norm_factors(step *self);
gantry_value *batch_norm_offsets(step *self);

/* A Conv, with other weights, which have their channels last. The bias may be NULL. */
gantry_value *convolve(step *self, gantry_value *weights, gantry_value *bias);

#endif
