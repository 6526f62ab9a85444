/* Resolves names, puts the nodes in order, drops dead ones, and finds what decides shapes. */
#include "models/onnx/model.h"

#include <search.h>

typedef struct linker {
    gantry_onnx *model;
    onnx_files *files;
    void *names;
    onnx_node *first; /* in the file's order */
    onnx_node **end;
    size_t node_count;
} linker;

/* A graph: the model's, or a branch of an If. */
typedef struct scope {
    const Onnx__GraphProto *graph;
    const struct scope *outer;
    const onnx_node *branch_of;
    bool is_then;
    size_t depth;
} scope;

static int compare_values(const void *left, const void *right)
{
    const onnx_value *a = left;
    const onnx_value *b = right;
    return a->scope == b->scope ? strcmp(a->name, b->name)
                                : ((uintptr_t)a->scope < (uintptr_t)b->scope ? -1 : 1);
}

static onnx_value *find_own(const linker *self, const scope *in, const char *name)
{
    onnx_value key = {.name = name != NULL ? name : "", .scope = in->graph};
    onnx_value *const *found = tfind(&key, &self->names, compare_values);
    return found != NULL ? *found : NULL;
}

static gantry_status find(const linker *self, const scope *in, const char *name, onnx_value **value)
{
    for (*value = NULL; in != NULL && *value == NULL; in = in->outer) {
        *value = find_own(self, in, name);
    }
    return *value != NULL
               ? GANTRY_OK
               : FAIL(GANTRY_ERROR_FILE, "nothing defines '%s'", name != NULL ? name : "");
}

static gantry_status new_value(linker *self, const char *name, onnx_value **value)
{
    gantry_onnx *model = self->model;
    *value = POOL_NEW(&model->memory, onnx_value, 1);
    if (*value == NULL) {
        return FAIL_MEMORY("the model");
    }
    **value = (onnx_value){name, .index = model->value_count++, .older = model->newest_value};
    model->newest_value = *value;
    return GANTRY_OK;
}

static gantry_status define(linker *self, const scope *in, const char *name, onnx_value **value)
{
    if (name == NULL || *name == '\0') {
        return FAIL(GANTRY_ERROR_FILE, "a value has no name");
    }
    TRY(new_value(self, name, value));
    (*value)->scope = in->graph;
    onnx_value *const *listed = tsearch(*value, &self->names, compare_values);
    if (listed == NULL) {
        return FAIL_MEMORY("the model");
    }
    return *listed == *value ? GANTRY_OK : FAIL(GANTRY_ERROR_FILE, "'%s' is defined twice", name);
}

static gantry_status define_initializers(linker *self, const scope *in)
{
    onnx_value *value = NULL;
    for (size_t i = 0; i < in->graph->n_initializer; i++) {
        const Onnx__TensorProto *proto = in->graph->initializer[i];
        TRY(define(self, in, proto->name, &value));
        TRY(within(proto->name, onnx_read_tensor(self->files, proto, &value->tensor)));
    }
    for (size_t i = 0; i < in->graph->n_sparse_initializer; i++) {
        const Onnx__SparseTensorProto *proto = in->graph->sparse_initializer[i];
        TRY(define(self, in, proto->values != NULL ? proto->values->name : NULL, &value));
        TRY(within(value->name, onnx_read_sparse(self->files, proto, &value->tensor)));
    }
    return GANTRY_OK;
}

static bool is_op(const onnx_node *node, const char *name)
{
    return strcmp(node->op->name, name) == 0;
}

static gantry_status define_node(linker *self, const scope *in, const Onnx__NodeProto *proto)
{
    pool *memory = &self->model->memory;
    const onnx_op *op = onnx_find_op(proto);
    if (proto->n_input < (size_t)op->least_inputs || proto->n_input > (size_t)op->most_inputs ||
        proto->n_output == 0) {
        return FAIL(GANTRY_ERROR_FILE, "it cannot have %zu inputs and %zu outputs", proto->n_input,
                    proto->n_output);
    }
    onnx_node *node = POOL_NEW(memory, onnx_node, 1);
    onnx_value **outputs = POOL_NEW(memory, onnx_value *, proto->n_output);
    if (node == NULL || outputs == NULL) {
        return FAIL_MEMORY("the model");
    }
    *node = (onnx_node){proto, op, .outputs = outputs, .branch_of = in->branch_of,
                        .is_then = in->is_then};
    *self->end = node;
    self->end = &node->next;
    self->node_count++;
    for (size_t i = 0; i < proto->n_output; i++) {
        const char *name = proto->output[i];
        TRY(*name != '\0' ? define(self, in, name, &outputs[i]) : new_value(self, "", &outputs[i]));
        outputs[i]->producer = node;
    }
    if (!is_op(node, "Constant")) {
        return GANTRY_OK;
    }
    outputs[0]->producer = NULL;
    return proto->n_attribute == 1 && proto->n_output == 1
               ? onnx_read_attribute(self->files, proto->attribute[0], &outputs[0]->tensor)
               : FAIL(GANTRY_ERROR_FILE, "it needs one value");
}

static gantry_status link_nodes(linker *self, const scope *in);

static gantry_status link_branch(linker *self, const scope *in, onnx_node *node, bool is_then)
{
    const Onnx__AttributeProto *branch =
        onnx_find_attribute(node->proto, is_then ? "then_branch" : "else_branch");
    if (branch == NULL || branch->g == NULL || branch->g->n_output != node->proto->n_output) {
        return FAIL(GANTRY_ERROR_FILE, "each branch must give all its outputs");
    }
    scope inner = {branch->g, in, node, is_then, in->depth + 1};
    TRY(define_initializers(self, &inner));
    TRY(link_nodes(self, &inner));
    for (size_t i = 0; i < branch->g->n_output; i++) {
        TRY(find(self, &inner, branch->g->output[i]->name, &node->inputs[node->input_count++]));
    }
    return GANTRY_OK;
}

static gantry_status link_inputs(linker *self, const scope *in, onnx_node *node)
{
    const Onnx__NodeProto *proto = node->proto;
    node->inputs = POOL_NEW(&self->model->memory, onnx_value *,
                            proto->n_input + 2 * proto->n_output + in->depth);
    if (node->inputs == NULL) {
        return FAIL_MEMORY("the model");
    }
    for (size_t i = 0; i < proto->n_input; i++) {
        bool is_optional = i >= (size_t)node->op->least_inputs && node->op->most_inputs != MANY;
        TRY(is_optional && *proto->input[i] == '\0'
                ? GANTRY_OK
                : find(self, in, proto->input[i], &node->inputs[i]));
    }
    node->input_count = proto->n_input;
    if (is_op(node, "If")) {
        TRY(link_branch(self, in, node, true));
        TRY(link_branch(self, in, node, false));
    }
    /* As an input, its value is read once, like any other tensor. */
    if (is_op(node, "ConstantOfShape") && proto->n_attribute > 0) {
        onnx_value **fill = &node->inputs[node->input_count++];
        TRY(new_value(self, "value", fill));
        TRY(onnx_read_attribute(self->files, proto->attribute[0], &(*fill)->tensor));
    }
    node->need_count = node->input_count;
    for (const onnx_node *outer = in->branch_of; outer != NULL; outer = outer->branch_of) {
        node->inputs[node->need_count++] = outer->inputs[0];
    }
    return GANTRY_OK;
}

/* All outputs come first, because some exporters do not sort their nodes. */
static gantry_status link_nodes(linker *self, const scope *in)
{
    onnx_node **place = self->end;
    for (size_t i = 0; i < in->graph->n_node; i++) {
        TRY(onnx_within_node(in->graph->node[i], define_node(self, in, in->graph->node[i])));
    }
    for (size_t i = 0; i < in->graph->n_node && *place != NULL; i++, place = &(*place)->next) {
        TRY(onnx_within_node(in->graph->node[i], link_inputs(self, in, *place)));
    }
    return GANTRY_OK;
}

static void pass_identities(onnx_value **values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        values[i] =
            values[i] != NULL && values[i]->same_as != NULL ? values[i]->same_as : values[i];
    }
}

/* Appends a node after those that it needs. A file's order is kept if it is valid. */
static gantry_status sort_from(gantry_onnx *model, onnx_node *node)
{
    while (node != NULL && !node->is_sorted) {
        node->is_visited = true;
        if (node->needs_met == node->need_count) {
            pass_identities(node->inputs, node->need_count);
            node->outputs[0]->same_as = is_op(node, "Identity") ? node->inputs[0] : NULL;
            node->is_sorted = true;
            model->nodes[model->info.node_count++] = node;
            node = node->waiter;
            continue;
        }
        const onnx_value *needed = node->inputs[node->needs_met++];
        onnx_node *producer = needed != NULL ? needed->producer : NULL;
        if (producer != NULL && !producer->is_sorted) {
            if (producer->is_visited) {
                return FAIL(GANTRY_ERROR_FILE, "'%s' depends on itself", needed->name);
            }
            producer->waiter = node;
            node = producer;
        }
    }
    return GANTRY_OK;
}

/* From the outputs backward. Returns whether the node is live. */
static bool mark_inputs(const onnx_node *node)
{
    bool is_live = false;
    bool must_be_known = false;
    for (size_t i = 0; i < node->proto->n_output; i++) {
        is_live |= node->outputs[i]->uses > 0 && node->outputs[i]->producer != NULL;
        must_be_known |= node->outputs[i]->must_be_known && !(node->op->flags & READS_SHAPE);
    }
    for (size_t i = 0; is_live && i < node->need_count; i++) {
        if (node->inputs[i] != NULL) {
            node->inputs[i]->uses++;
            node->inputs[i]->must_be_known |= must_be_known || (i < 32 && node->op->known >> i & 1);
        }
    }
    return is_live;
}

static void keep_live_nodes(gantry_onnx *model)
{
    size_t count = model->info.node_count;
    size_t first = count;
    pass_identities(model->outputs, model->info.output_count);
    for (size_t i = 0; i < model->info.output_count; i++) {
        model->outputs[i]->uses++; /* NOLINT(clang-analyzer-core.NullDereference): all were found */
    }
    for (size_t i = count; i-- > 0;) {
        if (mark_inputs(model->nodes[i])) {
            model->nodes[--first] = model->nodes[i];
        }
    }
    model->nodes += first;
    model->info.node_count = count - first;
}

static gantry_status link_model(linker *self, const scope *top)
{
    gantry_onnx *model = self->model;
    const Onnx__GraphProto *graph = top->graph;
    const char **names = POOL_NEW(&model->memory, const char *, graph->n_output);
    model->inputs = POOL_NEW(&model->memory, onnx_value *, graph->n_input);
    model->outputs = POOL_NEW(&model->memory, onnx_value *, graph->n_output);
    if (names == NULL || model->inputs == NULL || model->outputs == NULL) {
        return FAIL_MEMORY("the model");
    }
    TRY(define_initializers(self, top));
    for (size_t i = 0; i < graph->n_input; i++) {
        onnx_value **input = &model->inputs[i];
        *input = find_own(self, top, graph->input[i]->name);
        TRY(*input == NULL || (*input)->is_input ? define(self, top, graph->input[i]->name, input)
                                                 : GANTRY_OK);
        (*input)->is_input = true;
    }
    TRY(link_nodes(self, top));
    for (size_t i = 0; i < graph->n_output; i++) {
        names[i] = graph->output[i]->name;
        TRY(find(self, top, names[i], &model->outputs[i]));
    }
    model->info.input_count = graph->n_input;
    model->info.output_count = graph->n_output;
    model->info.output_names = names;
    model->nodes = POOL_NEW(&model->memory, onnx_node *, self->node_count);
    if (model->nodes == NULL) {
        return FAIL_MEMORY("the model");
    }
    for (onnx_node *node = self->first; node != NULL; node = node->next) {
        TRY(sort_from(model, node));
    }
    keep_live_nodes(model);
    return graph->n_output > 0 ? GANTRY_OK : FAIL(GANTRY_ERROR_FILE, "the graph has no outputs");
}

static void keep_in_pool(void *value)
{
    (void)value;
}

gantry_status onnx_link(gantry_onnx *model, onnx_files *files)
{
    linker self = {model, files, .end = &self.first};
    gantry_status status = link_model(&self, &(scope){.graph = model->proto->graph});
    tdestroy(self.names, keep_in_pool);
    return status;
}
