/* One run of a case's plan. Even rounds bind every input and output to guarded memory of ours; odd
 * rounds leave them side by side in the plan's, which still holds the results of other data. */
#include "cases.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* The poison is a NaN in every float dtype. The data after a guard is aligned only to 8 bytes. */
enum { POISON = 0xff, GUARD_BYTES = 1024 + 8 };

typedef struct text {
    char characters[768];
} text;

static void append(text *to, const char *format, ...) GANTRY_PRINTF(2, 3);
static void append(text *to, const char *format, ...)
{
    size_t length = strlen(to->characters);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(to->characters + length, sizeof to->characters - length, format, arguments);
    va_end(arguments);
}

static void append_shape(text *to, const char *prefix, const shape *extents)
{
    append(to, "%s[", prefix);
    for (int axis = 0; axis < extents->rank; axis++) {
        append(to, "%s%" PRId64, axis ? "," : "", extents->extents[axis]);
    }
    append(to, "]");
}

static void append_cell(text *to, const char *prefix, gantry_dtype dtype, cell x)
{
    if (is_float(dtype)) {
        append(to, "%s%.*g", prefix, dtype == GANTRY_F64 ? 17 : 9, x.real);
    } else if (dtype_in(dtype, GANTRY_DTYPES_SIGNED)) {
        append(to, "%s%" PRId64, prefix, (int64_t)x.bits);
    } else {
        append(to, "%s%" PRIu64, prefix, x.bits);
    }
}

/* "run 1, y0: add(input f32[3], slice f32[2,3]) -> f32[2,3]" */
static text describe(const array *x, const char *name)
{
    text result = {{0}};
    append(&result, "run %d, %s: %s(", x->twin->round + 1, name, x->op);
    for (size_t i = 0; i < COUNT(x->operands) && x->operands[i]; i++) {
        append(&result, "%s%s ", i ? ", " : "", x->operands[i]->op);
        append_shape(&result, dtype_name(x->operands[i]->format), &x->operands[i]->shape);
    }
    append(&result, ") -> ");
    append_shape(&result, dtype_name(x->dtype), &x->shape);
    return result;
}

static _Noreturn void reject(const array *x, const char *name, const char *fault)
{
    text subject = describe(x, name);
    twin_stop(x->twin, gantry_fail(GANTRY_ERROR_DEVICE, "%s: %s", subject.characters, fault));
}

static _Noreturn void reject_element(const array *x, const char *name, int64_t flat, cell actual)
{
    text fault = {{0}};
    shape index = array_index(x, flat);
    append_shape(&fault, "element ", &index);
    append_cell(&fault, " is ", x->dtype, actual);
    append_cell(&fault, ", not ", x->dtype, x->cells[flat]);
    append(&fault, " within %.2g", x->cells[flat].error);
    for (size_t i = 0; i < COUNT(x->operands) && x->operands[i]; i++) {
        const array *operand = x->operands[i];
        if (memcmp(operand->shape.extents, x->shape.extents, sizeof x->shape.extents) == 0) {
            append(&fault, "; operand %zu", i + 1);
            append_cell(&fault, " has ", operand->dtype, operand->cells[flat]);
        }
    }
    reject(x, name, fault.characters);
}

static size_t byte_count(const array *x)
{
    return (size_t)x->count * gantry_dtype_describe(x->dtype)->block_bytes;
}

static uint8_t *guarded_memory(const array *x, bool filled)
{
    size_t bytes = GUARD_BYTES + byte_count(x) + GUARD_BYTES;
    uint8_t *data =
        (uint8_t *)memset(twin_allocate(x->twin, 1, bytes), POISON, bytes) + GUARD_BYTES;
    for (int64_t i = 0; filled && i < x->count; i++) {
        cell_store(x->dtype, data, i, x->cells[i]);
    }
    return data;
}

static void check_guards(const array *x, const char *name, const uint8_t *data)
{
    for (size_t i = 0; i < GUARD_BYTES; i++) {
        if ((data - GUARD_BYTES)[i] != POISON) {
            reject(x, name, "memory before its start was written");
        }
        if (data[byte_count(x) + i] != POISON) {
            reject(x, name, "memory past its end was written");
        }
    }
}

static void bind(gantry_plan *plan, const array *x, const char *name, void *data)
{
    gantry_tensor_info info = {.struct_size = sizeof info,
                               .dtype = x->dtype,
                               .rank = x->shape.rank,
                               .shape = x->shape.extents,
                               .data = data};
    gantry_tensor *tensor = NULL;
    twin_check(x->twin, data ? gantry_tensor_create(&info, &tensor) : GANTRY_OK);
    gantry_status status = gantry_plan_bind(plan, name, tensor);
    gantry_release(tensor);
    twin_check(x->twin, status);
}

static void check_input(const array *x, const char *name, const uint8_t *data)
{
    check_guards(x, name, data);
    if (memcmp(data, guarded_memory(x, true), byte_count(x)) != 0) {
        reject(x, name, "the run changed it");
    }
}

/* `bound` is NULL if the output is in the plan's memory. */
static void check_output(gantry_plan *plan, const array *x, const char *name, const uint8_t *bound)
{
    if (bound) {
        check_guards(x, name, bound);
    }
    if (x->twin->expected != GANTRY_OK) {
        return;
    }
    const void *data = bound;
    size_t bytes = byte_count(x);
    twin_check(x->twin, bound ? GANTRY_OK : gantry_plan_result(plan, name, &data, &bytes));
    if (bytes != byte_count(x)) {
        reject(x, name, "the result has another size");
    }
    for (int64_t i = 0; i < x->count; i++) {
        cell actual = cell_load(x->dtype, data, i);
        if (!cell_allows(x->dtype, x->cells[i], actual)) {
            reject_element(x, name, i, actual);
        }
    }
}

static void run_plan(twin *t, gantry_plan *plan)
{
    gantry_status status = gantry_plan_run(plan);
    if (status != t->expected) {
        twin_stop(t, gantry_fail(GANTRY_ERROR_DEVICE, "run %d gave %s, not %s: %s", t->round + 1,
                                 gantry_status_name(status), gantry_status_name(t->expected),
                                 status == GANTRY_OK ? "an index is out of range"
                                                     : gantry_error_message()));
    }
}

void run_round(twin *t, gantry_plan *plan, uint64_t wanted)
{
    bool bound = t->round % 2 == 0;
    uint8_t *inputs[TWIN_MAX_PORTS] = {0};
    uint8_t *outputs[TWIN_MAX_PORTS] = {0};
    int input_count = t->input_count;
    for (int i = 0; i < t->size_count; i++) {
        twin_check(t, gantry_plan_set_size(plan, twin_name(t, 'n', i), t->size_values[i]));
    }
    for (int i = 0; i < input_count; i++) {
        const char *name = twin_name(t, 'x', i);
        inputs[i] = guarded_memory(t->inputs[i], true);
        bind(plan, t->inputs[i], name, bound ? inputs[i] : NULL);
        if (!bound) {
            twin_check(t, gantry_plan_write(plan, name, inputs[i], byte_count(t->inputs[i])));
        }
    }
    for (int i = 0; i < t->output_count; i++) {
        if (wanted >> i & 1) {
            outputs[i] = bound ? guarded_memory(t->outputs[i], false) : NULL;
            bind(plan, t->outputs[i], twin_name(t, 'y', i), outputs[i]);
        }
    }
    /* We cannot see the plan's copies of the inputs, but a second run shows if they were spoilt. */
    for (int runs = !bound && t->state_count == 0 ? 2 : 1; runs > 0; runs--) {
        run_plan(t, plan);
        for (int i = 0; i < t->output_count; i++) {
            if (wanted >> i & 1) {
                check_output(plan, t->outputs[i], twin_name(t, 'y', i), outputs[i]);
            }
        }
    }
    for (int i = 0; i < input_count; i++) {
        check_input(t->inputs[i], twin_name(t, 'x', i), inputs[i]);
    }
}
