/* A split's life on the server: its memory, its plan and its runs. */
#include "tools/serve/server.h"

#include <stdlib.h>

static gantry_status find_home(program *self, const wire_value *value, home *found)
{
    if (!value->buffer) {
        return GANTRY_OK;
    }
    TRY(measure_value(self->split.head->bounds, value, &found->bytes));
    TRY(buffer_find(self->family->owner, value->buffer, value->offset, found->bytes,
                    &found->buffer));
    found->buffer->users++;
    found->data = found->buffer->data + value->offset;
    if (value->lifetime >= GANTRY_LIFETIME_CONSTANT) {
        return resident_declare(self->family, value, found);
    }
    self->streams |= is_packed(value);
    return GANTRY_OK;
}

static gantry_status make_plan(program *self)
{
    gantry_release(self->plan);
    self->plan = NULL;
    self->is_bound = false;
    gantry_graph *graph = NULL;
    TRY(gantry_graph_create(&graph));
    gantry_status status = rebuild(self, graph);
    status = status ? status : gantry_plan_create(self->family->scheduler, graph, &self->plan);
    gantry_release(graph);
    return status ? status : gantry_plan_compile(self->plan);
}

static gantry_status set_up(program *self, device *owner, const void *data, size_t bytes)
{
    TRY(split_decode(data, bytes, &self->split));
    size_t count = self->split.head->value_count;
    TRY(family_join(owner, self->split.head->scheduler, &self->family));
    self->homes = calloc(count + 1, sizeof *self->homes);
    self->ports = calloc(2 * count + 1, sizeof *self->ports);
    if (!self->homes || !self->ports) {
        return OUT_OF_MEMORY();
    }
    for (size_t i = 0; i < count; i++) {
        TRY(find_home(self, &self->split.values[i], &self->homes[i]));
    }
    TRY(self->streams ? GANTRY_OK : make_plan(self));
    return add_record(&owner->programs, self);
}

gantry_status program_create(device *owner, uint64_t id, const void *data, size_t bytes)
{
    program *self = calloc(1, sizeof *self);
    if (!self) {
        return OUT_OF_MEMORY();
    }
    self->id = id;
    gantry_status status = set_up(self, owner, data, bytes);
    if (status != GANTRY_OK) {
        program_free(self);
    }
    return status;
}

void program_free(void *object)
{
    program *self = object;
    gantry_release(self->plan);
    for (size_t i = 0; self->homes && i < self->split.head->value_count; i++) {
        buffer_release(self->homes[i].buffer);
    }
    family_leave(self->family);
    free(self->split.head);
    free(self->homes);
    free(self->ports);
    free(self);
}

/* A value keeps the strides of its bounds, whatever the sizes are. */
static gantry_status bind_port(const program *self, const port *subject, const int64_t *sizes)
{
    int64_t shape[GANTRY_MAX_RANK];
    int64_t strides[GANTRY_MAX_RANK];
    bool is_fixed = true;
    for (int axis = 0; axis < subject->shape.rank; axis++) {
        shape[axis] = extent_at(sizes, subject->shape.extents[axis]);
        is_fixed &= subject->shape.extents[axis] >= 0;
    }
    if (is_fixed && self->is_bound) {
        return GANTRY_OK;
    }
    dense_strides(self->split.head->bounds, &subject->shape, strides);
    gantry_tensor_info info = {.struct_size = sizeof info,
                               .dtype = subject->dtype,
                               .rank = (int)subject->shape.rank,
                               .shape = shape,
                               .strides = strides,
                               .data = subject->data};
    gantry_tensor *tensor = NULL;
    TRY(gantry_tensor_create(&info, &tensor));
    gantry_status status = gantry_plan_bind(self->plan, subject->name, tensor);
    gantry_release(tensor);
    return status;
}

static gantry_status set_sizes(program *self, const int64_t *given)
{
    const wire_split *head = self->split.head;
    int64_t sizes[GANTRY_MAX_SIZES] = {0};
    for (int i = 0; i < GANTRY_MAX_SIZES; i++) {
        int base = head->bases[i];
        if (head->bounds[i]) {
            TRY(base == i ? gantry_plan_set_size(self->plan, size_name(i), given[i]) : GANTRY_OK);
            sizes[i] = given[base] * (head->bounds[i] / head->bounds[base]);
        }
    }
    for (size_t i = 0; i < self->port_count; i++) {
        TRY(bind_port(self, &self->ports[i], sizes));
    }
    self->is_bound = true;
    return GANTRY_OK;
}

gantry_status program_launch(program *self, const int64_t *sizes)
{
    TRY(self->streams ? make_plan(self) : GANTRY_OK);
    TRY(set_sizes(self, sizes));
    for (size_t i = 0; i < self->split.head->value_count; i++) {
        resident *used = self->homes[i].resident;
        TRY(used && used->family ? state_to_scheduler(used) : GANTRY_OK);
    }
    gantry_status status = gantry_plan_run(self->plan);
    if (self->streams) {
        gantry_release(self->plan);
        self->plan = NULL;
    }
    return status;
}
