/* A twin builds each op in a Gantry graph and evaluates it in the reference at once.
 *
 * A case is a function that does so from the start for each round, that is, each run of its plan.
 * Random choices and constants are the same in every round; inputs and named sizes differ. Shapes
 * are the graph's. Nothing here returns an error: twin_stop() jumps out of the case. */
#ifndef GANTRY_TOOLS_TWIN_H
#define GANTRY_TOOLS_TWIN_H

#include "cell.h"

#include <setjmp.h>

#define COUNT(list) (sizeof(list) / sizeof((list)[0]))

typedef struct shape {
    int rank;
    int64_t extents[GANTRY_MAX_RANK];
} shape;

#define SHAPE(...) ((shape){(int)COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#define SCALAR ((shape){0})

typedef struct twin twin;

typedef struct array {
    twin *twin;
    gantry_value *value;
    gantry_dtype dtype;
    gantry_dtype format; /* as the dtype, but for constants in a block format */
    shape shape;         /* with the named sizes at their values in this round */
    int64_t count;
    cell *cells; /* row-major; a case may change those of an input before it uses it */
    const char *op;
    const struct array *operands[3];
    int state; /* which one it is a version of */
} array;

enum { TWIN_MAX_PORTS = 64, TWIN_MAX_STATES = 8 };

struct twin {
    uint64_t seed;
    int round;
    bool dry; /* only the graph is wanted, so arrays have no cells */
    gantry_graph *graph;
    gantry_precision precision;
    gantry_status expected; /* of the run */
    uint64_t choices;       /* the generator of random shapes and ops */
    uint64_t data;          /* that of the latest input or constant */
    int leaf_count;
    int size_count;
    int64_t size_handles[GANTRY_MAX_SIZES];
    int64_t size_values[GANTRY_MAX_SIZES];
    int input_count;
    array *inputs[TWIN_MAX_PORTS];
    int output_count;
    array *outputs[TWIN_MAX_PORTS];
    int state_count;
    cell *states[TWIN_MAX_STATES]; /* these outlast a round */
    struct allocation *allocations;
    jmp_buf stop;
};

/* ---- twin.c: rounds, memory and indexing ---- */

void twin_begin_round(twin *t, int round);
void twin_clear_states(twin *t);
void twin_finish(twin *t);

/* Ends the case if `status` is an error, which leaves its message in gantry_error_message(). */
void twin_check(twin *t, gantry_status status);
_Noreturn void twin_stop(twin *t, gantry_status status);

/* Zeros that last until the next round. */
void *twin_allocate(twin *t, int64_t count, size_t size);

/* The name in the graph of an input ('x'), output ('y'), size ('n') or state ('s'). */
const char *twin_name(twin *t, char kind, int index);

/* The array, all zeros, of a value that a builder call returned. Operands may be NULL. */
array *twin_array(twin *t, gantry_value *value, const char *op, const array *first,
                  const array *second, const array *third);

/* A named size, with its value in this round. */
int64_t twin_size(twin *t, gantry_size_kind kind, int64_t bound, int64_t value);
int64_t twin_extent(const twin *t, int64_t size);

void twin_output(array *x);

/* An output of a graph so deep that the errors' bounds say little: each element may be off by this
 * share of the root mean square. */
void twin_output_within(array *x, double share);

uint64_t next_random(uint64_t *generator);
int64_t pick(twin *t, int64_t lowest, int64_t highest);
#define PICK(t, list) ((list)[pick(t, 0, (int64_t)COUNT(list) - 1)])

/* The coordinates of cell `flat`, and the cell that they give in `x`, which is broadcast. */
shape array_index(const array *x, int64_t flat);
cell *array_at(const array *x, const shape *index);
int64_t array_columns(const array *x);

/* ---- twin_data.c: inputs, constants and state ---- */

/* Floats between -1 and 1, and integers of their whole range. */
array *twin_input(twin *t, gantry_dtype dtype, shape extents);
array *twin_input_between(twin *t, gantry_dtype dtype, shape extents, double low, double high);

/* Cycles through EDGE_COUNT awkward values of the dtype, giving each `repeat` times. */
enum { EDGE_COUNT = 47 };
array *twin_edges(twin *t, gantry_dtype dtype, shape extents, int64_t repeat);

/* Below `limit`, and all different as far as that allows. */
array *twin_indices(twin *t, gantry_dtype dtype, shape extents, int64_t limit);

/* A constant of floats or of random blocks, with values up to about `scale`. */
array *twin_constant(twin *t, gantry_dtype format, shape extents, double scale);
array *twin_scalar(twin *t, gantry_dtype dtype, double value);
array *twin_size_value(twin *t, int64_t size);
array *twin_iota(twin *t, gantry_dtype dtype, int64_t count);
array *twin_state(twin *t, gantry_dtype dtype, shape extents);

/* ---- twin_memory.c: ops that move elements ---- */

array *twin_reshape(array *x, shape extents);
array *twin_broadcast(array *x, shape extents);
array *twin_transpose(array *x, int first_axis, int second_axis);
array *twin_slice(array *x, int axis, int64_t start, int64_t count, int64_t step);
array *twin_concatenate(int axis, array *first, array *second);
array *twin_pad(array *x, shape before, shape after, double fill);
array *twin_gather(array *x, array *indices, int axis);
array *twin_scatter(array *x, array *indices, array *updates, int axis);
array *twin_update(array *state, array *value);
array *twin_update_rows(array *state, array *indices, array *rows);

/* ---- twin_math.c: ops on elements and rows ---- */

array *twin_cast(array *x, gantry_dtype dtype);
array *twin_unary(gantry_op op, array *x);
array *twin_binary(gantry_op op, array *a, array *b);
array *twin_select(array *condition, array *if_true, array *if_false);
array *twin_reduce(gantry_reduction reduction, array *x, uint32_t axes, bool keep_axes);
array *twin_scan(gantry_reduction reduction, array *x, int axis);
array *twin_softmax(array *x);
array *twin_norm(gantry_op op, array *x, array *weight, array *bias, double epsilon);
array *twin_rope(array *x, array *cosines, array *sines, bool interleaved);

/* ---- twin_products.c: ops with a precision ---- */

void twin_set_precision(twin *t, gantry_precision precision);
array *twin_matmul(array *a, array *b);
array *twin_linear(array *x, array *weights);
array *twin_attention(array *queries, array *keys, array *values, array *mask,
                      gantry_attention_options options);

/* The window has its extents set, for a convolution too. */
array *twin_convolve(array *x, array *weights, gantry_window window);
array *twin_pool(gantry_pooling pooling, array *x, gantry_window window);

#endif
