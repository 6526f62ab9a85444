/* Recognizes what exporters write out as many nodes. Each node has been lowered on its own by then;
 * a pattern gives its last node a better value, and the planner drops what that leaves unused.
 *
 *   Op(a,b)  a node, whose later inputs do not matter; Add and Mul match either way round
 *   a|b      the first that matches
 *   x, x=a   a value, the same at each mention; a capital is a known scalar
 *   0.5      a known scalar of that value */
#include "models/onnx/step.h"

#include <ctype.h>

typedef struct captures {
    const onnx_value *values['z' - 'A' + 1];
} captures;

#define CAPTURED(letter) (found->values[(letter) - 'A'])

typedef struct pattern {
    const char *text;
    gantry_value *(*rebuild)(step *self, const captures *found); /* NULL if it does not apply */
} pattern;

static bool is_scalar(const step *self, const onnx_value *value)
{
    const gantry_tensor *tensor = slot_of(self->build, value)->tensor;
    return tensor != NULL && tensor_count(tensor) == 1;
}

static double scalar_or(const step *self, const onnx_value *value, double fallback)
{
    return value != NULL ? tensor_real(slot_of(self->build, value)->tensor, 0) : fallback;
}

static bool is_near(const step *self, const onnx_value *value, double wanted)
{
    if (!is_scalar(self, value)) {
        return false;
    }
    gantry_dtype dtype = gantry_tensor_describe(slot_of(self->build, value)->tensor)->dtype;
    double tolerance = dtype == GANTRY_BF16 ? 4e-3 : dtype == GANTRY_F16 ? 5e-4 : 1e-6;
    return fabs(scalar_or(self, value, 0) - wanted) <= tolerance * wanted;
}

/* strtod() would follow the host's locale. */
static double read_number(const char *text)
{
    double digits = 0;
    double scale = 0;
    for (; isdigit(*text) || *text == '.'; text++) {
        digits = *text == '.' ? digits : digits * 10 + (*text - '0');
        scale = *text == '.' ? 1 : scale * 10;
    }
    return scale > 0 ? digits / scale : digits;
}

/* To the first of `stops` outside parentheses, or to the end of the enclosing term. */
static const char *skip(const char *text, const char *stops)
{
    for (int depth = 0; *text != '\0' && (depth > 0 || strchr(stops, *text) == NULL); text++) {
        depth += (*text == '(') - (*text == ')');
    }
    return text;
}

/* Looks through a few nodes that changed nothing, such as a Cast to the same type. */
static const onnx_value *origin(const step *self, const onnx_value *value)
{
    for (int i = 0; i < 4 && value->producer != NULL && value->producer->input_count > 0; i++) {
        const onnx_value *source = value->producer->inputs[0];
        const gantry_value *own = slot_of(self->build, value)->value;
        value = own != NULL && own == slot_of(self->build, source)->value ? source : value;
    }
    return value;
}

static bool match(const step *self, const char *text, const onnx_value *value, captures *found);

static bool match_inputs(const step *self, const char *text, const onnx_node *node, size_t swap,
                         captures *found)
{
    captures tried = *found;
    for (size_t i = 0; *text != ')'; text = skip(text + 1, ",)"), i++) {
        if (i >= node->input_count || node->inputs[i ^ swap] == NULL ||
            !match(self, text + 1, node->inputs[i ^ swap], &tried)) {
            return false;
        }
    }
    *found = tried;
    return true;
}

static bool match_one(const step *self, const char *text, const onnx_value *value, captures *found)
{
    if (isdigit(*text)) {
        return is_near(self, value, read_number(text));
    }
    if (text[1] == '=' || strchr(",|)", text[1]) != NULL) {
        bool fits = (CAPTURED(*text) == NULL || CAPTURED(*text) == value) &&
                    (*text >= 'a' || is_scalar(self, value)) &&
                    (text[1] != '=' || match_one(self, text + 2, value, found));
        CAPTURED(*text) = fits ? value : CAPTURED(*text);
        return fits;
    }
    const onnx_node *node = value->producer;
    size_t length = strcspn(text, "(");
    if (node == NULL || slot_of(self->build, value)->tensor != NULL || value != node->outputs[0] ||
        strncmp(node->op->name, text, length) != 0 || node->op->name[length] != '\0') {
        return false;
    }
    bool commutes = strcmp(node->op->name, "Add") == 0 || strcmp(node->op->name, "Mul") == 0;
    return match_inputs(self, text + length, node, 0, found) ||
           (commutes && match_inputs(self, text + length, node, 1, found));
}

static bool match(const step *self, const char *text, const onnx_value *value, captures *found)
{
    for (value = origin(self, value); !match_one(self, text, value, found); text++) {
        text = skip(text, ",|)");
        if (*text != '|') {
            return false;
        }
    }
    return true;
}

/* In the order of channels that the step's result has. */
static gantry_value *stored(step *self, const onnx_value *value)
{
    gantry_value *x = operand(self, value);
    return self->stored_rank > 0 ? channels_last(self, with_rank(self, x, self->stored_rank)) : x;
}

static gantry_value *as_gelu(step *self, const captures *found)
{
    return UNARY(GELU, stored(self, CAPTURED('x')));
}

static gantry_value *as_silu(step *self, const captures *found)
{
    return UNARY(SILU, stored(self, CAPTURED('x')));
}

/* Whether a ReduceMean of x is along the last axis, as the step has them. */
static bool is_row_mean(step *self, const onnx_value *means, const gantry_value *x)
{
    shape rows = shape_of(x);
    rows.extents[rows.rank > 0 ? rows.rank - 1 : 0] = 1;
    return gantry_value_rank(operand(self, means)) == rows.rank && rows.rank > 0 &&
           same_shape(shape_of(stored(self, means)), rows);
}

static gantry_value *as_norm(step *self, const captures *found)
{
    gantry_value *x = stored(self, CAPTURED('x'));
    double epsilon = scalar_or(self, CAPTURED('E'), 0);
    if (!same_shape(shape_of(x), shape_of(self->outputs[0])) || !(epsilon >= 0 && epsilon < 1) ||
        !is_row_mean(self, CAPTURED('v'), x) ||
        (CAPTURED('m') != NULL && !is_row_mean(self, CAPTURED('m'), x))) {
        return NULL;
    }
    gantry_value *weight = CAPTURED('w') != NULL ? stored(self, CAPTURED('w')) : NULL;
    gantry_value *bias = CAPTURED('b') != NULL ? stored(self, CAPTURED('b')) : NULL;
    return CAPTURED('m') != NULL ? gantry_layer_norm(self->graph, x, weight, bias, epsilon)
                                 : gantry_rms_norm(self->graph, x, weight, epsilon);
}

/* Queries or keys without a factor, which goes into `scale`. */
static gantry_value *unscaled(step *self, const onnx_value *value, double *scale)
{
    captures factor = {0};
    const captures *found = &factor;
    if (!match(self, "Mul(x,S)|Div(x,D)", value, &factor) ||
        gantry_value_rank(operand(self, CAPTURED('x'))) !=
            gantry_value_rank(operand(self, value))) {
        return operand(self, value);
    }
    *scale *= scalar_or(self, CAPTURED('S'), 1) / scalar_or(self, CAPTURED('D'), 1);
    return operand(self, CAPTURED('x'));
}

static bool is_all_zeros(const gantry_tensor *tensor)
{
    size_t bytes = tensor != NULL ? tensor_bytes(tensor) : 0;
    const char *data = bytes > 0 ? gantry_tensor_describe(tensor)->data : NULL;
    return data != NULL && *data == 0 && memcmp(data, data + 1, bytes - 1) == 0;
}

static gantry_value *attention_mask(step *self, const captures *found)
{
    if (CAPTURED('F') != NULL) {
        gantry_value *fill = operand(self, CAPTURED('F'));
        gantry_value *zero = number(self, fill, 0);
        return CAPTURED('h') != NULL ? SELECT(operand(self, CAPTURED('h')), fill, zero)
                                     : SELECT(operand(self, CAPTURED('u')), zero, fill);
    }
    return CAPTURED('m') == NULL || is_all_zeros(slot_of(self->build, CAPTURED('m'))->tensor)
               ? NULL
               : operand(self, CAPTURED('m'));
}

static gantry_value *as_attention(step *self, const captures *found)
{
    double scale = scalar_or(self, CAPTURED('S'), 1) / scalar_or(self, CAPTURED('D'), 1);
    gantry_value *parts[] = {unscaled(self, CAPTURED('q'), &scale),
                             unscaled(self, CAPTURED('k'), &scale), operand(self, CAPTURED('v'))};
    shape scores = shape_of(operand(self, CAPTURED('s')));
    step softmax = {self->build, CAPTURED('s')->producer, .graph = self->graph};
    int64_t axis = integer_attribute(&softmax, "axis", self->opset < 13 ? 1 : -1);
    /* A fill is the same as a mask only if it is so low that adding a score leaves it as it is. */
    bool fits = scores.rank >= 2 && scores.rank <= 4 && (axis == -1 || axis == scores.rank - 1) &&
                isnormal((float)scale) && scalar_or(self, CAPTURED('F'), -INFINITY) < -1e30 &&
                same_shape(scores, shape_of(operand(self, CAPTURED('p'))));
    for (size_t i = 0; fits && i < COUNT_OF(parts); i++) {
        shape own = shape_of(parts[i]);
        fits = own.rank == scores.rank && extent_product(own, 0, own.rank) > 0 &&
               memcmp(own.extents, scores.extents, (size_t)(own.rank - 2) * sizeof(int64_t)) == 0;
    }
    if (!fits) {
        return NULL;
    }
    parts[1] = gantry_transpose(self->graph, parts[1], -2, -1);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        parts[i] = gantry_transpose(self->graph, with_rank(self, parts[i], 4), 1, 2);
    }
    gantry_attention_options options = {sizeof options, scale, .mask = attention_mask(self, found)};
    gantry_value *result = gantry_attention(self->graph, parts[0], parts[1], parts[2], &options);
    return reshape(self, gantry_transpose(self->graph, result, 1, 2), shape_of(self->outputs[0]));
}

/* These see the inputs of a BatchNormalization, followed by the weights and the bias of its Conv.
 */
enum { NORM_INPUTS = 5, WEIGHTS = NORM_INPUTS, BIAS };

static gantry_value *scaled_weights(step *self)
{
    gantry_value *weights = operand(self, self->inputs[WEIGHTS]);
    gantry_value *factors = along(self, batch_norm_factors(self), 0, gantry_value_rank(weights));
    gantry_value *scaled = CAST(channels_last(self, weights), gantry_value_dtype(factors));
    return CAST(BINARY(MULTIPLY, scaled, factors), gantry_value_dtype(weights));
}

static gantry_value *scaled_bias(step *self)
{
    gantry_value *bias = batch_norm_offsets(self);
    if (has_input(self, BIAS)) {
        gantry_value *own = CAST(input(self, BIAS), gantry_value_dtype(bias));
        bias = BINARY(ADD, bias, BINARY(MULTIPLY, own, batch_norm_factors(self)));
    }
    return CAST(bias, gantry_value_dtype(operand(self, self->inputs[WEIGHTS])));
}

static gantry_value *as_convolution(step *self, const captures *found)
{
    const onnx_node *node = CAPTURED('c')->producer;
    onnx_value *inputs[BIAS + 1] = {
        [WEIGHTS] = node->inputs[1], [BIAS] = node->input_count > 2 ? node->inputs[2] : NULL};
    memcpy(inputs, self->inputs, NORM_INPUTS * sizeof *inputs);
    step norm = *self;
    norm.inputs = inputs;
    norm.input_count = COUNT_OF(inputs);
    bool fits = CAPTURED('c')->uses == 1 && self->stored_rank > 0;
    for (size_t i = 1; i < COUNT_OF(inputs); i++) {
        fits &= known(&norm, i) != NULL || inputs[i] == NULL;
    }
    if (!fits) {
        return NULL;
    }
    step convolution = {self->build, node, node->inputs, node->input_count, .graph = self->graph};
    gantry_value *weights = precomputed(&norm, ~INPUT_BIT(0), scaled_weights);
    return convolve(&convolution, weights, precomputed(&norm, ~INPUT_BIT(0), scaled_bias));
}

#define ONE_PLUS_ERF "Add(Erf(Div(x,1.41421356)|Mul(x,0.70710678)),1)"

#define CENTERED "Sub(x,m=ReduceMean(x))"
#define ROOT(of) "Sqrt(Add(v=ReduceMean(Pow(" of ",2)|Mul(" of "," of ")),E))"
#define UNIT(of) "Div(" of "," ROOT(of) ")|Mul(Reciprocal(" ROOT(of) ")|Div(1," ROOT(of) ")," of ")"

#define PRODUCT "p=MatMul(q,k)"
#define SCORES "Mul(" PRODUCT ",S)|Div(" PRODUCT ",D)|" PRODUCT
#define SOFTMAX                                                                                    \
    "s=Softmax(Add(" SCORES ",m)|Where(h,F," SCORES ")|Where(u," SCORES ",F)|" SCORES ")"

static const pattern patterns[] = {
    {"Mul(Mul(" ONE_PLUS_ERF ",x),0.5)", as_gelu},
    {"Mul(" ONE_PLUS_ERF ",Mul(x,0.5))", as_gelu},
    {"Mul(Mul(" ONE_PLUS_ERF ",0.5),x)", as_gelu},
    {"Mul(Sigmoid(x),x)", as_silu},
    {"Add(Mul(" UNIT(CENTERED) ",w),b)", as_norm},
    {"Mul(" UNIT(CENTERED) ",w)|" UNIT(CENTERED), as_norm},
    {"Mul(" UNIT("x") ",w)|" UNIT("x"), as_norm},
    {"MatMul(Where(IsNaN(" SOFTMAX "),0,s)|" SOFTMAX ",v)", as_attention},
    {"BatchNormalization(c=Conv(x))", as_convolution},
};

gantry_value *onnx_recognize(step *self)
{
    const gantry_value *plain = self->outputs[0];
    for (size_t i = 0; i < COUNT_OF(patterns) && is_float(gantry_value_dtype(plain)); i++) {
        captures found = {0};
        gantry_value *better = match(self, patterns[i].text, self->node->outputs[0], &found)
                                   ? patterns[i].rebuild(self, &found)
                                   : NULL;
        if (better != NULL && same_shape(shape_of(better), shape_of(plain))) {
            return better;
        }
    }
    return NULL;
}
