/* A node whose inputs are all known is lowered like any other, but into a graph of its own, which
 * runs on the CPU at once. So no op's arithmetic is written twice. */
#include "models/onnx/step.h"

#include <stdio.h>

/* By how many elements results may outgrow their inputs. A larger one is left to the run, where it
 * may be only a view; or it is refused, if it must be known. */
#define FREE_GROWTH 64
#define MOST_GROWTH 0x1p22
#define MOST_TOTAL_GROWTH 0x1p26
#define MOST_NEEDED_GROWTH 0x1p27

/* Patterns look back at scalars and axes, so only larger constants are freed after their last use.
 */
#define SMALL_BYTES 1024

port_name onnx_port_name(const char *role, size_t index, const char *name)
{
    port_name result;
    snprintf(result.text, sizeof result.text, "%s %zu (%.64s)", role, index + 1, name);
    return result;
}

static gantry_status run_once(gantry_plan *plan, size_t count, gantry_value *const *values,
                              gantry_tensor **tensors)
{
    for (size_t i = 0; i < count; i++) {
        if (values[i] != NULL) {
            TRY(new_tensor(gantry_value_dtype(values[i]), gantry_value_rank(values[i]),
                           gantry_value_shape(values[i]), NULL, &tensors[i]));
            TRY(gantry_plan_bind(plan, onnx_port_name("constant", i, "").text, tensors[i]));
        }
    }
    return gantry_plan_run(plan);
}

/* Makes a tensor of each value that is not NULL. The caller releases them, also after a failure. */
static gantry_status evaluate(const build *self, gantry_graph *graph, size_t count,
                              gantry_value *const *values, gantry_tensor **tensors)
{
    gantry_plan *plan = NULL;
    for (size_t i = 0; i < count; i++) {
        TRY(values[i] != NULL
                ? gantry_output(graph, onnx_port_name("constant", i, "").text, values[i])
                : GANTRY_OK);
    }
    TRY(gantry_plan_create(self->folder, graph, &plan));
    gantry_status status = run_once(plan, count, values, tensors);
    gantry_release(plan);
    return status;
}

gantry_value *operand(step *self, const onnx_value *value)
{
    slot *place = slot_of(self->build, value);
    if (self->graph != self->build->graph) {
        return gantry_constant(self->graph, value->name, place->tensor);
    }
    if (place->value == NULL && place->is_lasting && place->owns_tensor) {
        gantry_tensor **kept = &self->build->lasting[value->index].value;
        if (*kept == NULL) {
            *kept = place->tensor;
        } else {
            gantry_release(place->tensor);
        }
        *place = (slot){.tensor = *kept, .uses = place->uses, .is_lasting = true};
    }
    if (place->value == NULL) {
        place->value = gantry_constant(self->graph, value->name, place->tensor);
    }
    return place->value;
}

static gantry_status compute_now(step inner, lowering *compute, gantry_tensor **tensor)
{
    TRY(gantry_graph_create(&inner.graph));
    gantry_value *value = compute(&inner);
    gantry_status status = step_status(&inner);
    status = status == GANTRY_OK ? evaluate(inner.build, inner.graph, 1, &value, tensor) : status;
    gantry_release(inner.graph);
    return status;
}

gantry_value *precomputed(step *self, uint32_t needs, lowering *compute)
{
    build *job = self->build;
    bool is_known = self->graph == job->graph && step_status(self) == GANTRY_OK;
    bool is_lasting = true;
    for (size_t i = 0; i < 32; i++) {
        if (needs >> i & 1 && has_input(self, i)) {
            is_known &= known(self, i) != NULL;
            is_lasting &= slot_of(job, self->inputs[i])->is_lasting;
        }
    }
    const onnx_value *output = self->node->outputs[0];
    gantry_tensor **kept = &job->lasting[output->index].precomputed[self->precomputed++];
    if (!is_known) {
        return compute(self);
    }
    if (is_lasting && *kept != NULL) {
        return gantry_constant(self->graph, output->name, *kept);
    }
    gantry_tensor *tensor = NULL;
    gantry_status status = compute_now(*self, compute, &tensor);
    gantry_value *value = status == GANTRY_OK ? gantry_constant(self->graph, output->name, tensor)
                                              : step_fail(self, status);
    if (is_lasting && status == GANTRY_OK) {
        *kept = tensor;
    } else {
        gantry_release(tensor);
    }
    return value;
}

/* The rank of the inputs that are stored with their channels last, if the op can take them so. */
static int find_stored_rank(const step *self)
{
    uint32_t flags = self->node->op->flags;
    size_t count = flags & POINTWISE ? self->input_count : (flags & ANY_ORDER) != 0;
    int stored = 0;
    int highest = 0;
    for (size_t i = 0; i < count; i++) {
        const slot *place = has_input(self, i) ? slot_of(self->build, self->inputs[i]) : &(slot){0};
        int rank = place->tensor != NULL ? gantry_tensor_describe(place->tensor)->rank
                                         : gantry_value_rank(place->value);
        stored = place->is_channels_last && rank > stored ? rank : stored;
        highest = rank > highest ? rank : highest;
    }
    return stored == highest ? stored : 0;
}

/* Leaves an output NULL unless something uses it. */
static gantry_status lower(step *self)
{
    const onnx_node *node = self->node;
    self->stored_rank = find_stored_rank(self);
    self->outputs[0] = node->op->lower(self);
    if (node->op->flags & WIDENS) {
        gantry_dtype dtype = gantry_value_dtype(operand(self, self->inputs[0]));
        self->outputs[0] = CAST(self->outputs[0], dtype);
    }
    gantry_value *better = self->graph == self->build->graph && step_status(self) == GANTRY_OK
                               ? onnx_recognize(self)
                               : NULL;
    self->outputs[0] = better != NULL ? better : self->outputs[0];
    TRY(step_status(self));
    for (size_t i = 0; i < self->output_count; i++) {
        gantry_value **output = &self->outputs[i];
        if (node->outputs[i]->uses > 0 && *output == NULL) {
            return FAIL(GANTRY_ERROR_UNSUPPORTED, "it has no output %zu here", i + 1);
        }
        *output = node->outputs[i]->uses > 0
                      ? gantry_name(self->graph, *output, node->outputs[i]->name)
                      : NULL;
        *output =
            *output != NULL && self->stored_rank > 0 ? channels_first(self, *output) : *output;
    }
    return step_status(self);
}

/* Leaves the tensors NULL if they would be too large. */
static gantry_status fold_in(step *self, gantry_tensor **tensors)
{
    TRY(lower(self));
    double growth = 0;
    bool must_be_known = false;
    for (size_t i = 0; i < self->input_count; i++) {
        growth = fmin(growth, known(self, i) != NULL ? -(double)tensor_count(known(self, i)) : 0);
    }
    for (size_t i = 0; i < self->output_count; i++) {
        shape result = shape_of(self->outputs[i]);
        growth += (double)extent_product(result, 0, result.rank);
        must_be_known |= self->node->outputs[i]->must_be_known;
    }
    double total = self->build->growth + fmax(growth, 0);
    if (growth <= FREE_GROWTH ||
        (must_be_known ? total <= MOST_NEEDED_GROWTH
                       : growth <= MOST_GROWTH && total <= MOST_TOTAL_GROWTH)) {
        self->build->growth = total;
        return evaluate(self->build, self->graph, self->output_count, self->outputs, tensors);
    }
    return must_be_known ? FAIL(GANTRY_ERROR_LIMIT, "a shape depends on over 2^27 numbers")
                         : GANTRY_OK;
}

static gantry_status fold(step self, bool *is_folded)
{
    bool is_lasting = true;
    for (size_t i = 0; i < self.input_count; i++) {
        const slot *place = has_input(&self, i) ? slot_of(self.build, self.inputs[i]) : NULL;
        if (place != NULL && place->tensor == NULL && place->value != NULL &&
            !(self.node->op->flags & READS_SHAPE)) {
            return GANTRY_OK;
        }
        is_lasting &= place == NULL || place->is_lasting;
    }
    gantry_tensor *kept = self.build->lasting[self.node->outputs[0]->index].value;
    if (is_lasting && kept != NULL && self.output_count == 1) {
        *slot_of(self.build, self.node->outputs[0]) = (slot){.tensor = kept, .is_lasting = true};
        *is_folded = true;
        return GANTRY_OK;
    }
    gantry_tensor **tensors = POOL_NEW(self.memory, gantry_tensor *, self.output_count);
    TRY(tensors != NULL ? gantry_graph_create(&self.graph) : FAIL_MEMORY("a node"));
    gantry_status status = fold_in(&self, tensors);
    gantry_release(self.graph);
    for (size_t i = 0; i < self.output_count; i++) {
        *slot_of(self.build, self.node->outputs[i]) =
            (slot){.tensor = tensors[i], .owns_tensor = true, .is_lasting = is_lasting};
        *is_folded |= tensors[i] != NULL;
    }
    return status;
}

static gantry_status build_node(build *job, const onnx_node *node, pool *memory)
{
    step self = {job,
                 node,
                 node->inputs,
                 node->input_count,
                 job->graph,
                 POOL_NEW(memory, gantry_value *, node->proto->n_output),
                 node->proto->n_output,
                 job->model->info.opset,
                 node->op->code,
                 .memory = memory};
    bool is_folded = false;
    TRY(self.outputs != NULL ? fold(self, &is_folded) : FAIL_MEMORY("a node"));
    TRY(is_folded ? GANTRY_OK : lower(&self));
    for (size_t i = 0; i < self.output_count && !is_folded; i++) {
        *slot_of(job, node->outputs[i]) =
            (slot){self.outputs[i], .is_channels_last = self.stored_rank > 0};
    }
    for (size_t i = 0; i < node->input_count; i++) {
        slot *place = node->inputs[i] != NULL ? slot_of(job, node->inputs[i]) : NULL;
        if (place != NULL && ++place->uses == node->inputs[i]->uses && place->owns_tensor &&
            place->value == NULL && place->tensor != NULL &&
            tensor_bytes(place->tensor) > SMALL_BYTES) {
            gantry_release(place->tensor);
            place->tensor = NULL;
        }
    }
    return GANTRY_OK;
}

static bool is_taken(const build *self, const onnx_node *node)
{
    for (; node->branch_of != NULL; node = node->branch_of) {
        const gantry_tensor *condition = slot_of(self, node->branch_of->inputs[0])->tensor;
        if (condition == NULL || tensor_count(condition) != 1 ||
            (tensor_real(condition, 0) != 0) != node->is_then) {
            return false;
        }
    }
    return true;
}

/* A copy, because the caller's data may change and have strides. */
static gantry_status fix_input(const build *self, gantry_tensor *given, slot *place)
{
    gantry_graph *graph = NULL;
    TRY(gantry_graph_create(&graph));
    gantry_value *value = gantry_constant(graph, NULL, given);
    *place = (slot){.owns_tensor = true};
    gantry_status status = evaluate(self, graph, 1, &value, &place->tensor);
    gantry_release(graph);
    return status;
}

static gantry_status build_inputs(build *self, gantry_tensor *const *inputs)
{
    const gantry_onnx *model = self->model;
    for (const onnx_value *value = model->newest_value; value != NULL; value = value->older) {
        *slot_of(self, value) =
            (slot){.tensor = value->tensor, .is_lasting = value->tensor != NULL};
    }
    for (size_t i = 0; i < model->info.input_count; i++) {
        const onnx_value *value = model->inputs[i];
        const gantry_tensor_info *given = gantry_tensor_describe(inputs[i]);
        if (given != NULL && value->must_be_known) {
            TRY(fix_input(self, inputs[i], slot_of(self, value)));
        } else if (given != NULL) {
            *slot_of(self, value) = (slot){
                .value = gantry_input(self->graph, onnx_port_name("input", i, value->name).text,
                                      given->dtype, given->rank, given->shape)};
        }
    }
    return gantry_graph_status(self->graph);
}

static gantry_status build_all(build *self, gantry_tensor *const *inputs, gantry_value **outputs)
{
    const gantry_onnx *model = self->model;
    TRY(build_inputs(self, inputs));
    for (size_t i = 0; i < model->info.node_count; i++) {
        const onnx_node *node = model->nodes[i];
        pool memory = {0};
        gantry_status status = is_taken(self, node) ? build_node(self, node, &memory) : GANTRY_OK;
        pool_free(&memory);
        TRY(onnx_within_node(node->proto, status));
    }
    for (size_t i = 0; i < model->info.output_count; i++) {
        outputs[i] = operand(&(step){self, .graph = self->graph}, model->outputs[i]);
        TRY(gantry_output(self->graph,
                          onnx_port_name("output", i, model->info.output_names[i]).text,
                          outputs[i]));
    }
    return GANTRY_OK;
}

gantry_status onnx_build(build *self, gantry_tensor *const *inputs, gantry_value **outputs)
{
    self->slots = calloc(self->model->value_count, sizeof *self->slots);
    if (self->slots == NULL) {
        return FAIL_MEMORY("the graph");
    }
    gantry_status status = build_all(self, inputs, outputs);
    for (size_t i = 0; i < self->model->value_count; i++) {
        gantry_release(self->slots[i].owns_tensor ? self->slots[i].tensor : NULL);
    }
    free(self->slots);
    return status;
}
