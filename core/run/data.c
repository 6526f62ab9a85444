#include "core/run/data.h"

#include "core/graph/dtype.h"
#include "core/graph/tensor.h"

#include <inttypes.h>
#include <string.h>

view at_current_sizes(const gantry_plan *plan, const view *shape)
{
    view current = *shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (is_named(shape->shape[axis])) {
            current.shape[axis] = plan->sizes[size_index(shape->shape[axis])];
        }
    }
    return current;
}

/* How the current variant lays out the port's current shape. */
static view layout_of(const gantry_plan *plan, const port *subject)
{
    view layout = subject->shape;
    view_make_dense(&plan->current->sizes, &layout);
    return at_current_sizes(plan, &layout);
}

static view dense_like(const view *shape)
{
    view dense = *shape;
    view_make_dense(NULL, &dense);
    return dense;
}

static gantry_status find_port(const gantry_plan *plan, const char *name, const char *role,
                               port **found)
{
    *found = plan_port(plan, name);
    if (!*found || (role && strcmp(role, (*found)->is_input ? "input" : "output") != 0)) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "the plan has no %s named '%s'",
                    role ? role : "input or output", name);
    }
    return GANTRY_OK;
}

static gantry_status set_size(gantry_plan *plan, const char *name, int64_t value)
{
    const list *variants = &plan->body.variants;
    const size_table *table = &((const variant *)variants->items[0])->sizes;
    int base = 0;
    while (base < table->count &&
           (table->sizes[base].base != base || strcmp(table->sizes[base].name, name) != 0)) {
        base++;
    }
    if (base == table->count) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "the plan has no size named '%s'", name);
    }
    int least = base == plan->specializing;
    if (value < least || value > table->sizes[base].bound) {
        return FAIL(GANTRY_ERROR_LIMIT,
                    "size '%s' is %" PRId64 ", outside its bounds %d to %" PRId64, name, value,
                    least, table->sizes[base].bound);
    }
    for (int i = base; i < table->count; i++) {
        plan->sizes[i] =
            table->sizes[i].base == base ? value * table->sizes[i].factor : plan->sizes[i];
    }
    for (size_t i = 0; base == plan->specializing && i < variants->count; i++) {
        variant *bucket = variants->items[i];
        plan->current = bucket->sizes.sizes[base].bound >= value ? bucket : plan->current;
    }
    return GANTRY_OK;
}

gantry_status gantry_plan_set_size(gantry_plan *plan, const char *name, int64_t value)
{
    REQUIRE(plan);
    REQUIRE(name);
    TRY(plan_enter(plan));
    return plan_leave(plan, set_size(plan, name, value));
}

static void set_tensor(port *subject, gantry_tensor *tensor)
{
    gantry_tensor *previous = subject->tensor;
    subject->tensor = tensor ? handle_retain(tensor) : NULL;
    subject->has_data = false;
    gantry_release(previous);
}

static gantry_status write_input(gantry_plan *plan, const char *name, const void *data,
                                 size_t bytes)
{
    port *input;
    TRY(find_port(plan, name, "input", &input));
    view layout = layout_of(plan, input);
    size_t expected = (size_t)view_elements(NULL, &layout) * dtype_bytes(input->dtype);
    if (bytes != expected || (bytes && !data)) {
        char text[SHAPE_TEXT_BYTES];
        return FAIL(GANTRY_ERROR_ARGUMENT, "input '%s' is %s%s, which is %zu bytes, not %zu", name,
                    dtype_name(input->dtype), shape_text(NULL, &layout, text), expected,
                    data ? bytes : 0);
    }
    view dense = dense_like(&layout);
    view_copy(input->memory, &layout, data, &dense, dtype_bytes(input->dtype));
    set_tensor(input, NULL);
    input->held = layout;
    input->has_data = true;
    return GANTRY_OK;
}

gantry_status gantry_plan_write(gantry_plan *plan, const char *input, const void *data,
                                size_t bytes)
{
    REQUIRE(plan);
    REQUIRE(input);
    TRY(plan_enter(plan));
    return plan_leave(plan, write_input(plan, input, data, bytes));
}

static gantry_status report_mismatch(const port *subject, const size_table *sizes,
                                     const view *wanted, gantry_dtype dtype, const view *given)
{
    char texts[2][SHAPE_TEXT_BYTES];
    return FAIL(GANTRY_ERROR_SHAPE, "'%s' is %s%s, but its data is %s%s", subject->name,
                dtype_name(subject->dtype), shape_text(sizes, wanted, texts[0]), dtype_name(dtype),
                shape_text(NULL, given, texts[1]));
}

static gantry_status bind_tensor(gantry_plan *plan, const char *name, gantry_tensor *tensor)
{
    port *subject;
    TRY(find_port(plan, name, NULL, &subject));
    if (tensor) {
        TRY(tensor_check(tensor));
        /* Named sizes may still change, so they are checked when the plan runs. */
        bool fits =
            tensor->info.dtype == subject->dtype && tensor->view.rank == subject->shape.rank;
        for (int axis = 0; fits && axis < tensor->view.rank; axis++) {
            int64_t extent = subject->shape.shape[axis];
            fits = is_named(extent) || extent == tensor->view.shape[axis];
        }
        if (!fits) {
            return report_mismatch(subject, &plan->current->sizes, &subject->shape,
                                   tensor->info.dtype, &tensor->view);
        }
        if (!subject->is_input &&
            (tensor->info.flags & (GANTRY_TENSOR_READ_ONLY | GANTRY_TENSOR_MAPPED_FILE))) {
            return FAIL(GANTRY_ERROR_ARGUMENT, "output '%s' cannot go to a read-only tensor", name);
        }
    }
    set_tensor(subject, tensor);
    return GANTRY_OK;
}

gantry_status gantry_plan_bind(gantry_plan *plan, const char *name, gantry_tensor *tensor)
{
    REQUIRE(plan);
    REQUIRE(name);
    TRY(plan_enter(plan));
    return plan_leave(plan, bind_tensor(plan, name, tensor));
}

static gantry_status find_result(gantry_plan *plan, const char *name, const void **data,
                                 size_t *bytes)
{
    port *output;
    TRY(find_port(plan, name, "output", &output));
    if (!output->has_data) {
        return FAIL(GANTRY_ERROR_STATE, "output '%s' %s", name,
                    output->tensor ? "goes to its bound tensor" : "has not been computed");
    }
    view dense = dense_like(&output->held);
    if (!same_view(&dense, &output->held)) {
        view_copy(output->memory, &dense, output->memory, &output->held,
                  dtype_bytes(output->dtype));
        output->held = dense;
    }
    *data = output->memory;
    if (bytes) {
        *bytes = (size_t)view_elements(NULL, &dense) * dtype_bytes(output->dtype);
    }
    return GANTRY_OK;
}

gantry_status gantry_plan_result(gantry_plan *plan, const char *output, const void **data,
                                 size_t *bytes)
{
    REQUIRE(plan);
    REQUIRE(output);
    REQUIRE(data);
    TRY(plan_enter(plan));
    return plan_leave(plan, find_result(plan, output, data, bytes));
}

static bool overlaps(const gantry_tensor *tensor, const void *start, uint64_t bytes)
{
    return (uintptr_t)tensor->lowest < (uintptr_t)start + bytes &&
           (uintptr_t)start < (uintptr_t)tensor->lowest + tensor->bytes;
}

/* An input that shares memory with an output, such as a result that is fed back, is copied first.
 */
static bool is_usable_in_place(const gantry_plan *plan, const port *subject, const view *layout)
{
    const plan_body *body = &plan->body;
    if (plan->graph->reads_past_sizes &&
        view_elements(NULL, layout) < view_elements(&plan->current->sizes, &subject->shape)) {
        return false;
    }
    const gantry_tensor *tensor = subject->tensor;
    const buffer *own = &body->domains[0].working[HEAD_BUFFER];
    view dense = dense_like(layout);
    bool usable = subject->home.buffer != HEAD_BUFFER && tensor->bytes && tensor->is_aligned &&
                  same_view(layout, &dense) && same_view(&tensor->view, &dense) &&
                  !overlaps(tensor, own->handle, own->bytes);
    for (size_t i = 0; usable && subject->is_input && i < body->port_count; i++) {
        const gantry_tensor *other = body->ports[i].is_input ? NULL : body->ports[i].tensor;
        usable = !other || !overlaps(tensor, other->lowest, other->bytes);
    }
    return usable;
}

static gantry_status prepare_port(gantry_plan *plan, port *subject)
{
    const gantry_tensor *tensor = subject->tensor;
    view layout = layout_of(plan, subject);
    if (subject->is_input && !tensor && !subject->has_data) {
        return FAIL(GANTRY_ERROR_STATE, "input '%s' has been neither written nor bound",
                    subject->name);
    }
    const view *given = tensor ? &tensor->view : subject->is_input ? &subject->held : &layout;
    if (!same_shape(given, &layout)) {
        return report_mismatch(subject, NULL, &layout, subject->dtype, given);
    }
    subject->held = layout;
    bool in_place = tensor && is_usable_in_place(plan, subject, &layout);
    if (subject->home.buffer != HEAD_BUFFER) {
        plan->body.domains[0].buffers[subject->home.buffer] =
            in_place ? tensor->lowest : subject->memory;
    }
    if (tensor && subject->is_input && !in_place) {
        view_copy(subject->memory, &layout, tensor->lowest, given, dtype_bytes(subject->dtype));
    }
    return GANTRY_OK;
}

gantry_status data_before_run(gantry_plan *plan)
{
    plan_body *body = &plan->body;
    port *end = body->ports + body->port_count;
    for (port *next = body->ports; next < end; next++) {
        next->has_data = next->has_data && next->is_input;
    }
    for (port *next = body->ports; next < end; next++) {
        TRY(next->is_read || !next->is_input ? prepare_port(plan, next) : GANTRY_OK);
    }
    memcpy(body->domains[0].buffers[HEAD_BUFFER], plan->sizes, sizeof plan->sizes);
    return GANTRY_OK;
}

void data_after_run(gantry_plan *plan)
{
    plan_body *body = &plan->body;
    for (port *next = body->ports; next < body->ports + body->port_count; next++) {
        if (next->is_input) {
            continue;
        }
        next->has_data = !next->tensor;
        if (next->tensor && body->domains[0].buffers[next->home.buffer] == next->memory) {
            view_copy(next->tensor->lowest, &next->tensor->view, next->memory, &next->held,
                      dtype_bytes(next->dtype));
        }
    }
}
