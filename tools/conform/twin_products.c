/* Roundings in a long dot product do not all go one way, so a worst-case bound would hide a wrong
 * element. The bounds here grow with the root of the length, and lie about seven standard
 * deviations out. */
#include "twin.h"

#include <math.h>

typedef struct vector {
    const cell *cells;
    int64_t stride;
    int64_t count;
    double norm;
    double largest;
    double error; /* that it brings to a product with a vector of norm 1 */
    double largest_error;
} vector;

typedef struct product {
    gantry_op op;
    gantry_dtype dtype;
    double rounding;     /* of an operand, as a share of its largest element */
    bool rounds_factors; /* of blocks, to 16 bits */
    bool rounds_weights; /* on a scale of their own, not each to its nearest float */
} product;

void twin_set_precision(twin *t, gantry_precision precision)
{
    t->precision = precision;
    gantry_graph_set_precision(t->graph, precision);
}

static product product_of(gantry_op op, const array *left, const array *right)
{
    static const double roundings[] = {
        [GANTRY_PRECISION_16_BIT] = 0.012, [GANTRY_PRECISION_INT8] = 0.017};
    bool blocks = right->format != right->dtype;
    gantry_precision precision = left->twin->precision;
    if (precision == GANTRY_PRECISION_AUTO) {
        bool narrow = right->dtype == GANTRY_F16 || right->dtype == GANTRY_BF16;
        precision = blocks   ? GANTRY_PRECISION_INT8
                    : narrow ? GANTRY_PRECISION_16_BIT
                             : GANTRY_PRECISION_EXACT;
    }
    return (product){op, left->dtype, roundings[precision],
                     blocks && precision != GANTRY_PRECISION_EXACT,
                     precision == GANTRY_PRECISION_INT8 && !blocks};
}

static vector measure(const cell *cells, int64_t stride, int64_t count)
{
    vector v = {.cells = cells, .stride = stride, .count = count};
    for (int64_t i = 0; i < count; i++) {
        cell x = cells[i * stride];
        v.norm += x.real * x.real;
        v.error += x.error * x.error;
        v.largest = fabs(x.real) > v.largest ? fabs(x.real) : v.largest;
        v.largest_error = x.error > v.largest_error ? x.error : v.largest_error;
    }
    v.norm = sqrt(v.norm);
    v.error = fmin(sqrt(v.error), 4 * v.largest_error);
    return v;
}

/* The vectors along the last axis, or the one before it, in row-major order. */
static vector *measure_all(const array *x, bool along_last)
{
    int axis = x->shape.rank - (along_last ? 1 : 2);
    int64_t length = x->shape.extents[axis];
    int64_t stride = along_last ? 1 : array_columns(x);
    int64_t count = stride;
    for (int outer = 0; outer < axis; outer++) {
        count *= x->shape.extents[outer];
    }
    vector *vectors = twin_allocate(x->twin, count, sizeof *vectors);
    for (int64_t i = 0; x->count > 0 && i < count; i++) {
        vectors[i] =
            measure(x->cells + (i / stride * stride * length) + (i % stride), stride, length);
    }
    return vectors;
}

/* Not rounded yet, if it is a float. */
static cell dot(const product *p, const vector *a, const vector *b)
{
    cell sum = {0};
    if (!is_float(p->dtype)) {
        for (int64_t i = 0; i < a->count; i++) {
            sum.bits += a->cells[i].bits * b->cells[i * b->stride].bits;
        }
        return cell_integer(p->dtype, sum.bits);
    }
    for (int64_t i = 0; i < a->count; i++) {
        sum.real += a->cells[i].real * b->cells[i * b->stride].real;
    }
    double rounded = hypot(a->largest * b->norm, p->rounds_weights ? b->largest * a->norm : 0);
    /* Where a scaled quant and a minimum cancel, their errors do not. A weight's own error is
     * 2^-22 of such a term, where f16 errs by 2^-11. */
    double cancelled = p->rounds_factors ? 0x1p11 * b->error * a->norm : 0;
    sum.error = op_error(p->op, p->dtype, a->norm * b->norm) +
                hypot(p->rounding * rounded, cancelled) + (a->error * (b->norm + b->error)) +
                (b->error * a->norm);
    return sum;
}

/* Which matrix of x broadcasts to these coordinates of a matmul's result. */
static int64_t matrix_at(const array *x, const shape *index)
{
    int64_t matrix = 0;
    for (int axis = 0; axis < x->shape.rank - 2; axis++) {
        int64_t extent = x->shape.extents[axis];
        matrix = (matrix * extent) + (index->extents[index->rank - x->shape.rank + axis] % extent);
    }
    return matrix;
}

static array *multiply(gantry_value *value, array *a, array *b, bool linear)
{
    array *y = twin_array(a->twin, value, linear ? "linear" : "matmul", a, b, NULL);
    product p = product_of(GANTRY_OP_MATMUL, a, b);
    const vector *rows = measure_all(a, true);
    const vector *columns = measure_all(b, linear);
    int64_t width = array_columns(y);
    int64_t height = y->shape.rank < 2 ? 1 : y->shape.extents[y->shape.rank - 2];
    for (int64_t start = 0; start < y->count; start += width) {
        shape index = array_index(y, start);
        const vector *row = &rows[(matrix_at(a, &index) * height) + (start / width % height)];
        const vector *matrix = &columns[matrix_at(b, &index) * width];
        for (int64_t i = 0; i < width; i++) {
            cell sum = dot(&p, row, &matrix[i]);
            y->cells[start + i] = is_float(p.dtype) ? cell_real(p.dtype, sum.real, sum.error) : sum;
        }
    }
    return y;
}

array *twin_matmul(array *a, array *b)
{
    return multiply(gantry_matmul(a->twin->graph, a->value, b->value), a, b, false);
}

array *twin_linear(array *x, array *weights)
{
    return multiply(gantry_linear(x->twin->graph, x->value, weights->value), x, weights, true);
}

/* The keys and values that one head sees, `step` vectors apart, with a weight for each. */
typedef struct context {
    const vector *keys;
    const vector *values;
    int64_t step;
    int64_t first;
    int64_t end;
    double *weights;
} context;

/* Adds the scores to the mask in `weights`, takes their exponentials and returns their error. */
static double weigh(const product *p, const vector *query, const context *c, double scale)
{
    double highest = -INFINITY;
    double error = 0;
    for (int64_t key = c->first; key < c->end; key++) {
        cell score = dot(p, query, &c->keys[key * c->step]);
        c->weights[key] += score.real * scale;
        highest = fmax(highest, c->weights[key]);
        error = fmax(error, score.error * fabs(scale));
    }
    for (int64_t key = c->first; key < c->end; key++) {
        c->weights[key] = highest > -INFINITY ? exp(c->weights[key] - highest) : 0;
    }
    return error;
}

static void mix(const product *p, const context *c, double score_error, cell *row, int64_t width)
{
    double sum = 0;
    double squares = 0;
    double largest = 0;
    double inherited = 0;
    for (int64_t key = c->first; key < c->end; key++) {
        const vector *value = &c->values[key * c->step];
        double weight = c->weights[key];
        sum += weight;
        squares += weight * weight;
        largest = fmax(largest, value->largest);
        inherited += weight * value->largest_error;
        for (int64_t i = 0; i < width; i++) {
            row[i].real += weight * value->cells[i].real;
        }
    }
    for (int64_t i = 0; sum > 0 && i < width; i++) {
        double error = (((score_error + p->rounding) * sqrt(squares) * largest) + inherited) / sum;
        error += op_error(p->op, p->dtype, largest);
        row[i] = cell_real(p->dtype, row[i].real / sum, error);
    }
}

array *twin_attention(array *queries, array *keys, array *values, array *mask,
                      gantry_attention_options options)
{
    twin *t = queries->twin;
    options.struct_size = sizeof options;
    options.mask = mask ? mask->value : NULL;
    gantry_value *value =
        gantry_attention(t->graph, queries->value, keys->value, values->value, &options);
    array *y = twin_array(t, value, "attention", queries, keys, values);

    int axis = y->shape.rank - 3;
    int64_t query_count = queries->shape.extents[axis];
    int64_t key_count = keys->shape.extents[axis];
    int64_t heads = queries->shape.extents[axis + 1];
    int64_t width = array_columns(y);
    double scale = options.scale != 0 ? options.scale : 1 / sqrt((double)array_columns(keys));
    product p = product_of(GANTRY_OP_ATTENTION, queries, keys);
    const vector *query_rows = measure_all(queries, true);
    const vector *key_rows = measure_all(keys, true);
    const vector *value_rows = measure_all(values, true);
    context c = {.step = keys->shape.extents[axis + 1],
                 .weights = twin_allocate(t, key_count, sizeof(double))};
    for (int64_t row = 0; row * width < y->count; row++) {
        int64_t head = row % heads;
        int64_t query = row / heads % query_count;
        int64_t batch = row / heads / query_count;
        int64_t start = (batch * key_count * c.step) + (head / (heads / c.step));
        c.keys = key_rows + start;
        c.values = value_rows + start;
        c.end = options.causal ? query + key_count - query_count + 1 : key_count;
        bool slides = options.causal && options.window > 0 && c.end > options.window;
        c.first = slides ? c.end - options.window : 0;
        for (int64_t key = c.first; key < c.end; key++) {
            c.weights[key] = mask ? array_at(mask, &SHAPE(batch, head, query, key))->real : 0;
        }
        mix(&p, &c, weigh(&p, &query_rows[row], &c, scale), y->cells + (row * width), width);
    }
    return y;
}

/* The channels of x under element `tap` of the window of result `pixel`; NULL in the padding. */
static const cell *under_window(const array *x, const array *y, const gantry_window *window,
                                int64_t pixel, int64_t tap)
{
    shape index = array_index(y, pixel * array_columns(y));
    for (int axis = index.rank - 3; axis >= 0; axis--) {
        int64_t *place = &index.extents[axis + 1];
        *place *= window->strides[axis] ? window->strides[axis] : 1;
        *place +=
            tap % window->extents[axis] * (window->dilations[axis] ? window->dilations[axis] : 1);
        *place -= window->before[axis];
        tap /= window->extents[axis];
        if (*place < 0 || *place >= x->shape.extents[axis + 1]) {
            return NULL;
        }
    }
    return array_at(x, &index);
}

static int64_t count_taps(const array *x, const gantry_window *window)
{
    int64_t taps = 1;
    for (int axis = 0; axis < x->shape.rank - 2; axis++) {
        taps *= window->extents[axis];
    }
    return taps;
}

array *twin_convolve(array *x, array *weights, gantry_window window)
{
    twin *t = x->twin;
    window.struct_size = sizeof window;
    array *y = twin_array(t, gantry_convolve(t->graph, x->value, weights->value, &window),
                          "convolve", x, weights, NULL);
    product p = product_of(GANTRY_OP_CONVOLUTION, x, weights);
    int64_t outputs = array_columns(y);
    int64_t width = array_columns(weights);
    int64_t share = outputs / (array_columns(x) / width);
    int64_t depth = count_taps(x, &window) * width;
    cell *patch = twin_allocate(t, depth, sizeof *patch);
    vector *filters = twin_allocate(t, outputs, sizeof *filters);
    for (int64_t i = 0; i < outputs && y->count > 0; i++) {
        filters[i] = measure(weights->cells + (i * depth), 1, depth);
    }
    for (int64_t start = 0; start < y->count; start += share) {
        int64_t first = start % outputs;
        for (int64_t k = 0; k < depth; k += width) {
            const cell *channels = under_window(x, y, &window, start / outputs, k / width);
            for (int64_t i = 0; i < width; i++) {
                patch[k + i] = channels ? channels[(first / share * width) + i] : (cell){0};
            }
        }
        vector row = measure(patch, 1, depth);
        for (int64_t i = 0; i < share; i++) {
            cell sum = dot(&p, &row, &filters[first + i]);
            y->cells[start + i] = cell_real(p.dtype, sum.real, sum.error);
        }
    }
    return y;
}

array *twin_pool(gantry_pooling pooling, array *x, gantry_window window)
{
    twin *t = x->twin;
    window.struct_size = sizeof window;
    array *y =
        twin_array(t, gantry_pool(t->graph, pooling, x->value, &window), "pool", x, NULL, NULL);
    int64_t width = array_columns(y);
    for (int64_t i = 0; i < y->count; i++) {
        cell largest = {.real = -INFINITY};
        cell sum = {0};
        double count = 0;
        for (int64_t tap = 0; tap < count_taps(x, &window); tap++) {
            const cell *channels = under_window(x, y, &window, i / width, tap);
            if (channels) {
                cell term = channels[i % width];
                largest = cell_apply(GANTRY_OP_MAXIMUM, x->dtype, largest, term);
                sum.real += term.real;
                sum.error += term.error + op_error(GANTRY_OP_POOL, x->dtype, fabs(term.real));
                count++;
            }
        }
        count = pooling == GANTRY_POOL_AVERAGE ? count : 1;
        y->cells[i] = pooling == GANTRY_POOL_MAX
                          ? largest
                          : cell_real(x->dtype, sum.real / count, sum.error / fmax(count, 1));
    }
    return y;
}
