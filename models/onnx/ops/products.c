/* Matrix products. */
#include "models/onnx/step.h"

/* As in NumPy, a vector is a matrix for the product only. */
static gantry_value *multiply(step *self, gantry_value *a, gantry_value *b)
{
    bool is_row = gantry_value_rank(a) == 1;
    bool is_column = gantry_value_rank(b) == 1;
    gantry_value *product = gantry_matmul(self->graph, is_row ? along(self, a, 1, 2) : a,
                                          is_column ? along(self, b, 0, 2) : b);
    shape full = shape_of(product);
    shape to = {0};
    for (int axis = 0; axis < full.rank; axis++) {
        if (!(is_row && axis == full.rank - 2) && !(is_column && axis == full.rank - 1)) {
            add_extent(self, &to, full.extents[axis]);
        }
    }
    return reshape(self, product, to);
}

static gantry_value *matmul(step *self)
{
    return multiply(self, input(self, 0), input(self, 1));
}

static gantry_value *matrix(step *self, size_t index, const char *transposed)
{
    gantry_value *x = input(self, index);
    return integer_attribute(self, transposed, 0) != 0 && gantry_value_rank(x) > 1
               ? gantry_transpose(self->graph, x, -2, -1)
               : x;
}

static gantry_value *scaled(step *self, gantry_value *x, const char *name)
{
    double factor = real_attribute(self, name, 1);
    gantry_dtype dtype = gantry_value_dtype(x);
    return factor == 1 ? x
                       : CAST(WITH(MULTIPLY, is_float(dtype) ? widen(self, x) : CAST(x, GANTRY_F64),
                                   factor),
                              dtype);
}

static gantry_value *gemm(step *self)
{
    gantry_value *a = matrix(self, 0, "transA");
    gantry_value *y = scaled(self, multiply(self, a, matrix(self, 1, "transB")), "alpha");
    return has_input(self, 2) && real_attribute(self, "beta", 1) != 0
               ? BINARY(ADD, y, broadcast(self, scaled(self, input(self, 2), "beta"), shape_of(y)))
               : y;
}

const onnx_op onnx_product_ops[] = {
    {"Gemm", 7, 2, 3, gemm, .attributes = "alpha beta transA transB"},
    {"MatMul", 1, 2, 2, matmul, .flags = 0},
    {0},
};
