#include "twin.h"

#include <math.h>

/* The cell of an operand that broadcasts to cell `flat` of `y`. */
static cell operand_at(const array *x, const array *y, int64_t flat)
{
    if (x->count == y->count) {
        return x->cells[flat];
    }
    shape index = array_index(y, flat);
    return *array_at(x, &index);
}

static array *result_of(gantry_op op, gantry_value *value, array *a, array *b, array *c)
{
    return twin_array(a->twin, value, gantry_op_describe(op)->name, a, b, c);
}

array *twin_cast(array *x, gantry_dtype dtype)
{
    gantry_value *value = gantry_cast(x->twin->graph, x->value, dtype);
    array *y = result_of(GANTRY_OP_COPY, value, x, NULL, NULL);
    for (int64_t i = 0; i < y->count; i++) {
        y->cells[i] = cell_cast(x->dtype, dtype, x->cells[i]);
    }
    return y;
}

array *twin_unary(gantry_op op, array *x)
{
    array *y = result_of(op, gantry_unary(x->twin->graph, op, x->value), x, NULL, NULL);
    for (int64_t i = 0; i < y->count; i++) {
        y->cells[i] = cell_apply(op, x->dtype, x->cells[i], (cell){0});
    }
    return y;
}

array *twin_binary(gantry_op op, array *a, array *b)
{
    array *y = result_of(op, gantry_binary(a->twin->graph, op, a->value, b->value), a, b, NULL);
    for (int64_t i = 0; i < y->count; i++) {
        y->cells[i] = cell_apply(op, a->dtype, operand_at(a, y, i), operand_at(b, y, i));
    }
    return y;
}

array *twin_select(array *condition, array *if_true, array *if_false)
{
    gantry_value *value =
        gantry_select(condition->twin->graph, condition->value, if_true->value, if_false->value);
    array *y = result_of(GANTRY_OP_SELECT, value, condition, if_true, if_false);
    for (int64_t i = 0; i < y->count; i++) {
        cell test = operand_at(condition, y, i);
        cell chosen = operand_at(test.bits ? if_true : if_false, y, i);
        cell other = operand_at(test.bits ? if_false : if_true, y, i);
        y->cells[i] = test.error > 0 ? cell_either(y->dtype, chosen, other) : chosen;
    }
    return y;
}

/* A reduction under way. Floats are combined in f64. */
typedef struct fold {
    cell total;
    double magnitude; /* of the terms of a sum */
    bool fractions;   /* some term is no whole number */
    int64_t count;
    int64_t best;
} fold;

static const struct {
    const char *name;
    gantry_op op;
    double identity;
} reductions[] = {
    [GANTRY_REDUCE_SUM] = {"sum", GANTRY_OP_ADD, 0},
    [GANTRY_REDUCE_PRODUCT] = {"product", GANTRY_OP_MULTIPLY, 1},
    [GANTRY_REDUCE_MIN] = {"min", GANTRY_OP_MINIMUM, INFINITY},
    [GANTRY_REDUCE_MAX] = {"max", GANTRY_OP_MAXIMUM, -INFINITY},
    [GANTRY_REDUCE_ARGMIN] = {"argmin", GANTRY_OP_MINIMUM, INFINITY},
    [GANTRY_REDUCE_ARGMAX] = {"argmax", GANTRY_OP_MAXIMUM, -INFINITY},
};

static fold *start_folds(twin *t, gantry_reduction reduction, gantry_dtype dtype, int64_t count)
{

    fold *folds = twin_allocate(t, count, sizeof *folds);
    for (int64_t i = 0; i < count; i++) {
        folds[i].total = cell_number(dtype, reductions[reduction].identity);
    }
    return folds;
}

static void fold_in(fold *f, gantry_reduction reduction, gantry_dtype dtype, cell x)
{
    cell before = f->total;
    if (is_float(dtype) && reduction == GANTRY_REDUCE_SUM) {
        f->total = (cell){.real = before.real + x.real, .error = before.error + x.error};
        f->magnitude += fabs(x.real);
        f->fractions |= x.real != floor(x.real) || x.error > 0;
    } else {
        dtype = is_float(dtype) ? GANTRY_F64 : dtype;
        f->total = cell_apply(reductions[reduction].op, dtype, before, x);
        before.error = 0;
        f->best = cell_allows(dtype, before, f->total) ? f->best : f->count;
    }
    f->count++;
}

static cell fold_result(const fold *f, gantry_op op, gantry_reduction reduction, gantry_dtype dtype)
{
    if (reduction >= GANTRY_REDUCE_ARGMIN) {
        return (cell){.bits = (uint64_t)f->best};
    }
    if (!is_float(dtype)) {
        return f->total;
    }
    double error = f->total.error;
    if (reduction == GANTRY_REDUCE_PRODUCT) {
        error += op_error(op, dtype, fabs(f->total.real) * sqrt((double)f->count));
    } else if (f->fractions || f->magnitude > 0x1p24) { /* small whole numbers add exactly */
        error += op_error(op, dtype, f->magnitude);
    }
    return cell_real(dtype, f->total.real, error);
}

/* The fold that cell `flat` of x goes into. */
static int64_t fold_index(const array *x, uint32_t axes, int64_t flat)
{
    shape index = array_index(x, flat);
    int64_t result = 0;
    for (int axis = 0; axis < index.rank; axis++) {
        if (!(axes >> axis & 1)) {
            result = (result * x->shape.extents[axis]) + index.extents[axis];
        }
    }
    return result;
}

array *twin_reduce(gantry_reduction reduction, array *x, uint32_t axes, bool keep_axes)
{
    gantry_value *value = gantry_reduce(x->twin->graph, reduction, x->value, axes, keep_axes);
    array *y = twin_array(x->twin, value, reductions[reduction].name, x, NULL, NULL);
    fold *folds = start_folds(x->twin, reduction, x->dtype, y->count);
    for (int64_t i = 0; i < x->count; i++) {
        fold_in(&folds[fold_index(x, axes, i)], reduction, x->dtype, x->cells[i]);
    }
    for (int64_t i = 0; i < y->count; i++) {
        y->cells[i] = fold_result(&folds[i], GANTRY_OP_REDUCE, reduction, x->dtype);
    }
    return y;
}

array *twin_scan(gantry_reduction reduction, array *x, int axis)
{
    gantry_value *value = gantry_scan(x->twin->graph, reduction, x->value, axis);
    array *y = result_of(GANTRY_OP_SCAN, value, x, NULL, NULL);
    int64_t lines = x->count ? x->count / x->shape.extents[axis] : 0;
    fold *folds = start_folds(x->twin, reduction, x->dtype, lines);
    for (int64_t i = 0; i < x->count; i++) {
        fold *f = &folds[fold_index(x, 1U << axis, i)];
        fold_in(f, reduction, x->dtype, x->cells[i]);
        y->cells[i] = fold_result(f, GANTRY_OP_SCAN, reduction, x->dtype);
    }
    return y;
}

array *twin_softmax(array *x)
{
    gantry_value *value = gantry_softmax(x->twin->graph, x->value);
    array *y = result_of(GANTRY_OP_SOFTMAX, value, x, NULL, NULL);
    int64_t columns = array_columns(x);
    for (int64_t start = 0; start < y->count; start += columns) {
        const cell *row = x->cells + start;
        double highest = -INFINITY;
        double error = 0;
        double sum = 0;
        for (int64_t i = 0; i < columns; i++) {
            highest = fmax(highest, row[i].real);
            error = fmax(error, row[i].error);
        }
        for (int64_t i = 0; i < columns; i++) {
            sum += exp(row[i].real - highest);
        }
        for (int64_t i = 0; highest > -INFINITY && i < columns; i++) {
            double share = exp(row[i].real - highest) / sum;
            double own = op_error(GANTRY_OP_SOFTMAX, x->dtype, share);
            y->cells[start + i] = cell_real(x->dtype, share, (share * expm1(2 * error)) + own);
        }
    }
    return y;
}

static void normalize_row(gantry_op op, array *y, int64_t start, double epsilon)
{
    const cell *row = y->operands[0]->cells + start;
    int64_t columns = array_columns(y);
    cell mean = {0};
    for (int64_t i = 0; op == GANTRY_OP_LAYER_NORM && i < columns; i++) {
        mean.real += row[i].real / (double)columns;
        mean.error += (row[i].error + op_error(op, y->dtype, fabs(row[i].real))) / (double)columns;
    }
    double variance = 0;
    double squared_error = 0;
    for (int64_t i = 0; i < columns; i++) {
        variance += (row[i].real - mean.real) * (row[i].real - mean.real) / (double)columns;
        squared_error += row[i].error * row[i].error / (double)columns;
    }
    double deviation = sqrt(variance + epsilon);
    double least_deviation = fmax(deviation - sqrt(squared_error), sqrt(epsilon));
    for (int64_t i = 0; i < columns; i++) {
        double weight = y->operands[1] ? operand_at(y->operands[1], y, start + i).real : 1;
        double bias = y->operands[2] ? operand_at(y->operands[2], y, start + i).real : 0;
        double scaled = (row[i].real - mean.real) / deviation * weight;
        double error =
            ((row[i].error + mean.error) * fabs(weight)) + (fabs(scaled) * sqrt(squared_error));
        error = (error / least_deviation) + op_error(op, y->dtype, fabs(scaled) + fabs(bias));
        y->cells[start + i] = cell_real(y->dtype, scaled + bias, error);
    }
}

array *twin_norm(gantry_op op, array *x, array *weight, array *bias, double epsilon)
{
    gantry_graph *graph = x->twin->graph;
    gantry_value *factor = weight ? weight->value : NULL;
    gantry_value *value =
        op == GANTRY_OP_RMS_NORM
            ? gantry_rms_norm(graph, x->value, factor, epsilon)
            : gantry_layer_norm(graph, x->value, factor, bias ? bias->value : NULL, epsilon);
    array *y = result_of(op, value, x, weight, bias);
    for (int64_t start = 0; start < y->count; start += array_columns(y)) {
        normalize_row(op, y, start, epsilon);
    }
    return y;
}

static cell rotated(gantry_dtype dtype, cell a, cell cosine, double sign, cell b, cell sine)
{
    double first = a.real * cosine.real;
    double second = sign * b.real * sine.real;
    double error = (a.error * fabs(cosine.real)) + (cosine.error * (fabs(a.real) + a.error)) +
                   (b.error * fabs(sine.real)) + (sine.error * (fabs(b.real) + b.error));
    error += op_error(GANTRY_OP_ROPE, dtype, fabs(first) + fabs(second));
    return cell_real(dtype, first + second, error);
}

array *twin_rope(array *x, array *cosines, array *sines, bool interleaved)
{
    gantry_value *value =
        gantry_rope(x->twin->graph, x->value, cosines->value, sines->value, interleaved);
    array *y = result_of(GANTRY_OP_ROPE, value, x, cosines, sines);
    int64_t pairs = array_columns(cosines);
    int64_t distance = interleaved ? 1 : pairs;
    for (int64_t i = 0; i < y->count; i++) {
        shape index = array_index(y, i);
        int64_t column = index.extents[index.rank - 1];
        y->cells[i] = x->cells[i];
        if (column < 2 * pairs) {
            bool second = column / distance % 2;
            index.extents[index.rank - 1] = interleaved ? column / 2 : column % pairs;
            y->cells[i] =
                rotated(y->dtype, x->cells[i], *array_at(cosines, &index), second ? 1 : -1,
                        x->cells[second ? i - distance : i + distance], *array_at(sines, &index));
        }
    }
    return y;
}
