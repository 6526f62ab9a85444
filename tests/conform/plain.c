/* The least that a plugin can be: three functions, host memory, and primitives on f32 and on the
 * dtypes of masks and indices. Its settings make it wrong on purpose. */
#include <gantry/plugin.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct work {
    const gantry_node *node;
    const gantry_launch *launch;
    int64_t index[GANTRY_MAX_RANK]; /* of the output, or of a scatter's updates */
} work;

static size_t element_bytes(const gantry_operand *x)
{
    return x->dtype == GANTRY_I64 ? 8 : x->dtype == GANTRY_BOOL ? 1 : 4;
}

static int64_t extent(const work *w, const gantry_operand *x, int axis)
{
    return gantry_operand_extent(x, axis, w->launch->sizes);
}

static char *element(const work *w, const gantry_operand *x, const int64_t *index)
{
    char *address = gantry_operand_address(x, w->launch);
    for (int axis = 0; axis < x->rank; axis++) {
        address += index[axis] * x->strides[axis] * (int64_t)element_bytes(x);
    }
    return address;
}

/* A long double holds every i64. */
static long double load(const work *w, int input, const int64_t *index)
{
    const gantry_operand *x = w->node->inputs[input];
    const void *address = element(w, x, index);
    return x->dtype == GANTRY_F32   ? (long double)*(const float *)address
           : x->dtype == GANTRY_I32 ? (long double)*(const int32_t *)address
           : x->dtype == GANTRY_I64 ? (long double)*(const int64_t *)address
                                    : (long double)*(const uint8_t *)address;
}

static void store(gantry_dtype dtype, void *address, long double value)
{
    if (dtype == GANTRY_F32) {
        *(float *)address = (float)value;
    } else if (dtype == GANTRY_BOOL) {
        *(uint8_t *)address = value != 0;
    } else if (dtype == GANTRY_I32) {
        *(int32_t *)address = (int32_t)(int64_t)value;
    } else {
        *(int64_t *)address = (int64_t)value;
    }
}

static long double combine(gantry_op op, long double a, long double b)
{
    static double (*const functions[GANTRY_OP_LIMIT])(double) = {
        [GANTRY_OP_ABS] = fabs,   [GANTRY_OP_FLOOR] = floor, [GANTRY_OP_CEIL] = ceil,
        [GANTRY_OP_ROUND] = rint, [GANTRY_OP_SQRT] = sqrt,   [GANTRY_OP_EXP] = exp,
        [GANTRY_OP_LOG] = log,    [GANTRY_OP_SIN] = sin,     [GANTRY_OP_COS] = cos,
        [GANTRY_OP_TANH] = tanh,  [GANTRY_OP_ERF] = erf};
    switch (op) {
        /* clang-format off */
    case GANTRY_OP_NEGATE: return -a;
    case GANTRY_OP_NOT: return a == 0;
    case GANTRY_OP_ADD: case GANTRY_OP_OR: return a + b;
    case GANTRY_OP_SUBTRACT: case GANTRY_OP_XOR: return a - b;
    case GANTRY_OP_MULTIPLY: case GANTRY_OP_AND: return a * b;
    case GANTRY_OP_DIVIDE: return a / b;
    case GANTRY_OP_REMAINDER: return fmodl(a, b);
    case GANTRY_OP_POWER: return pow((double)a, (double)b);
    case GANTRY_OP_MINIMUM: return isnan(b) || b < a ? b : a;
    case GANTRY_OP_MAXIMUM: return isnan(b) || b > a ? b : a;
    case GANTRY_OP_EQUAL: return a == b;
    case GANTRY_OP_LESS: return a < b;
    case GANTRY_OP_LESS_EQUAL: return a <= b;
    default: return functions[op] ? functions[op]((double)a) : a;
        /* clang-format on */
    }
}

static long double combine_integers(gantry_op op, int64_t a, int64_t b)
{
    switch (op) {
        /* clang-format off */
    case GANTRY_OP_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
    case GANTRY_OP_SUBTRACT: return (int64_t)((uint64_t)a - (uint64_t)b);
    case GANTRY_OP_MULTIPLY: return (int64_t)((uint64_t)a * (uint64_t)b);
    case GANTRY_OP_DIVIDE: return b == 0 ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
    case GANTRY_OP_REMAINDER: return b == 0 || b == -1 ? 0 : a % b;
    default: return combine(op, a, b);
        /* clang-format on */
    }
}

static long double map(const work *w)
{
    gantry_dtype from = w->node->inputs[0]->dtype;
    gantry_dtype to = w->node->output->dtype;
    long double a = load(w, 0, w->index);
    long double b = load(w, w->node->input_count - 1, w->index);
    if (from == GANTRY_I32 || from == GANTRY_I64) {
        return combine_integers(w->node->op, (int64_t)a, (int64_t)b);
    }
    if (to == GANTRY_I32 || to == GANTRY_I64) {
        long double highest = to == GANTRY_I32 ? INT32_MAX : INT64_MAX;
        return isnan(a) ? 0 : fmaxl(-highest - 1, fminl(a, highest));
    }
    return combine(w->node->op, a, b);
}

/* Folds elements `first` to `end` of the line through the current index into `total`. */
static long double fold(work w, int64_t first, int64_t end, long double total)
{
    static const gantry_op steps[] = {GANTRY_OP_ADD,     GANTRY_OP_MULTIPLY, GANTRY_OP_MINIMUM,
                                      GANTRY_OP_MAXIMUM, GANTRY_OP_MINIMUM,  GANTRY_OP_MAXIMUM};
    static const float starts[] = {0, 1, INFINITY, -INFINITY, INFINITY, -INFINITY};
    gantry_reduction reduction = w.node->attributes->reduction;
    int64_t *position = &w.index[w.node->attributes->axis];
    int64_t best = 0;
    total = first == 0 ? starts[reduction] : total;
    for (*position = first; *position < end; ++*position) {
        long double next = combine(steps[reduction], total, load(&w, 0, w.index));
        best = next == total || isnan(total) ? best : *position;
        total = next;
    }
    return reduction >= GANTRY_REDUCE_ARGMIN ? (long double)best : total;
}

static long double scan(work w)
{
    int64_t position = w.index[w.node->attributes->axis];
    work previous = w;
    previous.index[w.node->attributes->axis] -= position > 0;
    float total = *(float *)element(&w, w.node->output, previous.index);
    return fold(w, position, position + 1, total);
}

static double multiply(work w)
{
    const gantry_operand *a = w.node->inputs[0];
    const gantry_operand *b = w.node->inputs[1];
    int last = a->rank - 1;
    int64_t column = w.index[last];
    w.index[last] = 0;
    const float *left = (float *)element(&w, a, w.index);
    w.index[last - 1] = column;
    const float *right = (float *)element(&w, b, w.index);
    double sum = 0;
    for (int64_t k = 0, count = extent(&w, a, last); k < count; k++) {
        sum += (double)left[k * a->strides[last]] * right[k * b->strides[last]];
    }
    return sum;
}

/* Turns the current index into one of the table, if that is in range. */
static bool look_up(work *w)
{
    int axis = w->node->attributes->axis;
    int rank = w->node->inputs[1]->rank;
    int64_t index[GANTRY_MAX_RANK] = {0};
    for (int i = 0; i < w->node->inputs[0]->rank; i++) {
        index[i] = i == axis ? (int64_t)load(w, 1, w->index + axis)
                             : w->index[i < axis ? i : i + rank - 1];
    }
    memcpy(w->index, index, sizeof index);
    return index[axis] >= 0 && index[axis] < extent(w, w->node->inputs[0], axis);
}

/* Gives the place of the current element and its value, or NULL for an index out of range. */
static char *compute(work w, long double *value)
{
    const gantry_node *node = w.node;
    int axis = node->attributes->axis;
    if (node->op == GANTRY_OP_SCATTER) {
        *value = load(&w, 2, w.index);
        return look_up(&w) ? element(&w, node->output, w.index) : NULL;
    }
    char *place = element(&w, node->output, w.index);
    switch (node->op) {
    case GANTRY_OP_GATHER:
        place = look_up(&w) ? place : NULL;
        *value = place ? load(&w, 0, w.index) : 0;
        break;
        /* clang-format off */
    case GANTRY_OP_SELECT: *value = load(&w, load(&w, 0, w.index) != 0 ? 1 : 2, w.index); break;
    case GANTRY_OP_IOTA: *value = (long double)w.index[0]; break;
    case GANTRY_OP_REDUCE: *value = fold(w, 0, extent(&w, node->inputs[0], axis), 0); break;
    case GANTRY_OP_SCAN: *value = scan(w); break;
    case GANTRY_OP_MATMUL: *value = multiply(w); break;
        default: *value = map(&w);
        /* clang-format on */
    }
    return place;
}

static bool has_fault(const gantry_host *host, const gantry_node *node, const char *name)
{
    const char *fault = host->setting(host, "FAULT");
    const char *op = host->setting(host, "OP");
    return fault && op && strcmp(fault, name) == 0 && strtol(op, NULL, 10) == node->op;
}

static void store_last(const gantry_host *host, const work *w, char *place, long double value)
{
    const gantry_operand *output = w->node->output;
    if (has_fault(host, w->node, "wrong")) {
        value = output->dtype == GANTRY_F32 && isnormal(value) ? value * 1.001 : value == 0;
    }
    if (!has_fault(host, w->node, "unwritten")) {
        store(output->dtype, place, value);
    }
    if (has_fault(host, w->node, "overrun")) {
        place[element_bytes(output)] = 0;
    }
    if (has_fault(host, w->node, "input")) {
        *(float *)gantry_operand_address(w->node->inputs[0], w->launch) = 5;
    }
}

static gantry_status run(void *device, const gantry_node *node, const gantry_launch *launch)
{
    const gantry_host *host = device;
    const gantry_operand *domain = node->op == GANTRY_OP_SCATTER ? node->inputs[2] : node->output;
    work w = {.node = node, .launch = launch};
    int64_t count = 1;
    for (int axis = 0; axis < domain->rank; axis++) {
        count *= extent(&w, domain, axis);
    }
    while (count-- > 0) {
        long double value = 0;
        char *place = compute(w, &value);
        if (!place) {
            return has_fault(host, node, "silent")
                       ? GANTRY_OK
                       : host->fail(GANTRY_ERROR_INDEX, "an index is out of range");
        }
        if (count > 0) {
            store(node->output->dtype, place, value);
        } else {
            store_last(host, &w, place, value);
        }
        for (int axis = domain->rank - 1; axis >= 0 && ++w.index[axis] == extent(&w, domain, axis);
             axis--) {
            w.index[axis] = 0;
        }
    }
    return GANTRY_OK;
}

static bool supports(void *device, const gantry_node *node)
{
    (void)device;
    switch (node->op) {
    case GANTRY_OP_NOT:
    case GANTRY_OP_AND:
    case GANTRY_OP_OR:
    case GANTRY_OP_XOR:
        return node->output->dtype == GANTRY_BOOL;
    case GANTRY_OP_NEGATE:
    case GANTRY_OP_ABS:
    case GANTRY_OP_REDUCE:
    case GANTRY_OP_SCAN:
    case GANTRY_OP_MATMUL:
        return node->inputs[0]->dtype == GANTRY_F32;
    default:
        return node->op < GANTRY_OP_MATMUL;
    }
}

static gantry_status probe(const gantry_host *host, void **state)
{
    (void)state;
    gantry_capabilities capabilities = {
        .struct_size = sizeof capabilities,
        .description = "Plain loops",
        .kind = GANTRY_DEVICE_SOFTWARE,
        .dtypes = GANTRY_DTYPE_BIT(GANTRY_F32) | GANTRY_DTYPE_BIT(GANTRY_I32) |
                  GANTRY_DTYPE_BIT(GANTRY_I64) | GANTRY_DTYPE_BIT(GANTRY_BOOL)};
    return host->add_device(host, &capabilities, (void *)host);
}

const gantry_plugin *gantry_plugin_entry(uint32_t abi_major, uint32_t abi_minor)
{
    static const char *const settings[] = {"FAULT", "wrong, unwritten, overrun, input or silent",
                                           "OP", "the number of the faulty op", NULL};
    static const gantry_plugin plugin = {.struct_size = sizeof plugin,
                                         .abi_major = GANTRY_ABI_MAJOR,
                                         .abi_minor = GANTRY_ABI_MINOR,
                                         .name = "plain",
                                         .flags = GANTRY_PLUGIN_UNMAPPABLE,
                                         .settings = settings,
                                         .probe = probe,
                                         .supports = supports,
                                         .run = run};
    (void)abi_minor;
    return abi_major == GANTRY_ABI_MAJOR ? &plugin : NULL;
}
