#include "core/graph/graph.h"

#include "core/graph/dtype.h"
#include "core/graph/ops.h"
#include "core/graph/tensor.h"

#include <inttypes.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const gantry_attributes default_attributes = {.struct_size = sizeof(gantry_attributes),
                                              .precision = GANTRY_PRECISION_EXACT};

static void keep_in_arena(void *name)
{
    (void)name;
}

static void destroy_graph(void *object)
{
    gantry_graph *graph = object;
    for (size_t i = 0; i < graph->tensors.count; i++) {
        gantry_release(graph->tensors.items[i]);
    }
    tdestroy(graph->names, keep_in_arena);
    arena_free(&graph->memory);
}

gantry_status gantry_graph_create(gantry_graph **graph)
{
    REQUIRE(graph);
    gantry_graph *created = handle_create(sizeof *created, destroy_graph);
    if (!created) {
        return OUT_OF_MEMORY();
    }
    *graph = created;
    return GANTRY_OK;
}

gantry_status gantry_graph_status(const gantry_graph *graph)
{
    REQUIRE(graph);
    TRY(handle_check(graph, destroy_graph, "graph"));
    return graph->status == GANTRY_OK ? GANTRY_OK : FAIL(graph->status, "%s", graph->message);
}

bool graph_check(gantry_graph *graph, const char *call, gantry_status status)
{
    if (status != GANTRY_OK && graph->status == GANTRY_OK) {
        graph->status = gantry_fail(status, "%s: %s", call, gantry_error_message());
        snprintf(graph->message, sizeof graph->message, "%s", gantry_error_message());
    }
    return status == GANTRY_OK;
}

bool graph_accepts(gantry_graph *graph, const char *call, size_t count,
                   gantry_value *const *operands)
{
    if (gantry_graph_status(graph) != GANTRY_OK) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (!operands || !operands[i] || operands[i]->graph != graph) {
            graph_check(graph, call,
                        FAIL(GANTRY_ERROR_ARGUMENT, "operand %zu %s", i + 1,
                             operands && operands[i] ? "belongs to another graph" : "is NULL"));
            return false;
        }
    }
    return true;
}

const char *value_text(const gantry_value *value, char text[VALUE_TEXT_BYTES])
{
    const char *name = value->name ? value->name : value->root->name;
    char shape[SHAPE_TEXT_BYTES];
    snprintf(text, VALUE_TEXT_BYTES, "%s%.64s%s%s%s", name ? "'" : "", name ? name : "",
             name ? "' " : "", dtype_name(value->dtype),
             shape_text(&value->graph->sizes, &value->view, shape));
    return text;
}

gantry_value *graph_reject(gantry_graph *graph, const gantry_value *draft, gantry_status status,
                           const char *format, ...)
{
    char cause[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);

    gantry_fail(status, "%s", cause);
    for (size_t i = 0; i < smaller(draft->input_count, 4); i++) {
        char text[VALUE_TEXT_BYTES];
        gantry_fail(status, "%s%s %s", gantry_error_message(), i ? "," : "; got",
                    value_text(draft->inputs[i], text));
    }
    graph_check(graph, op_of(draft->op)->info.name, status);
    return NULL;
}

void *graph_keep(gantry_graph *graph, const void *data, size_t bytes)
{
    void *copy = arena_copy(&graph->memory, data, bytes);
    if (!copy) {
        graph_check(graph, "graph", OUT_OF_MEMORY());
    }
    return copy;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

const char *graph_claim_name(gantry_graph *graph, const char *call, const char *name)
{
    gantry_status status = GANTRY_OK;
    const char *copy = NULL;
    if (!name || !*name) {
        status = FAIL(GANTRY_ERROR_ARGUMENT, "it needs a name");
    } else if (tfind(name, &graph->names, compare_names)) {
        status = FAIL(GANTRY_ERROR_ARGUMENT, "the name '%s' is taken", name);
    } else {
        copy = graph_keep(graph, name, strlen(name) + 1);
        status = copy && tsearch(copy, &graph->names, compare_names) ? GANTRY_OK : OUT_OF_MEMORY();
    }
    return graph_check(graph, call, status) ? copy : NULL;
}

int graph_axis(gantry_graph *graph, const gantry_value *draft, int axis)
{
    int rank = draft->inputs[0]->view.rank;
    if (axis < -rank || axis >= rank) {
        graph_reject(graph, draft, GANTRY_ERROR_SHAPE, "there is no axis %d", axis);
        return -1;
    }
    return axis < 0 ? axis + rank : axis;
}

bool is_whole(const gantry_value *value)
{
    const size_table *sizes = &value->graph->sizes;
    view dense = value->root->view;
    view reshaped = value->view;
    view_make_dense(sizes, &dense);
    return view_reshape(sizes, &dense, &reshaped) && same_view(&reshaped, &value->view);
}

/* False if the input must first be made row-major. */
static bool set_view_strides(gantry_value *value)
{
    const view *from = &value->inputs[0]->view;
    view *to = &value->view;
    if (value->op == OP_RESHAPE) {
        return view_reshape(&value->graph->sizes, from, to);
    }
    if (value->op == OP_VIEW) {
        view dense = *from;
        view_make_dense(&value->graph->sizes, &dense);
        dense.offset = from->offset;
        to->offset = from->offset + value->arguments[0];
        memcpy(to->strides, value->arguments + 1, (size_t)to->rank * sizeof *to->strides);
        return same_view(&dense, from);
    }
    int added = to->rank - from->rank;
    to->offset = from->offset;
    for (int axis = 0; axis < to->rank; axis++) {
        bool repeated = value->op == OP_BROADCAST &&
                        (axis < added || from->shape[axis - added] != to->shape[axis]);
        to->strides[axis] = repeated ? 0 : from->strides[axis - added];
    }
    const int64_t *arguments = value->arguments;
    if (value->op == OP_TRANSPOSE) {
        to->strides[arguments[0]] = from->strides[arguments[1]];
        to->strides[arguments[1]] = from->strides[arguments[0]];
    } else if (value->op == OP_SLICE) {
        to->offset += arguments[1] * from->strides[arguments[0]];
        to->strides[arguments[0]] *= arguments[2];
    }
    return true;
}

gantry_value *graph_append(gantry_graph *graph, const gantry_value *draft)
{
    gantry_value *value = graph_keep(graph, draft, sizeof *draft);
    gantry_value **inputs = graph_keep(graph, draft->inputs, draft->input_count * sizeof *inputs);
    if (graph->status != GANTRY_OK ||
        !graph_check(
            graph, op_of(draft->op)->info.name,
            view_from_shape(&graph->sizes, draft->view.rank, draft->view.shape, &value->view))) {
        return NULL;
    }
    value->graph = graph;
    value->inputs = inputs;
    value->attributes = draft->attributes ? draft->attributes : &default_attributes;
    value->root = value;
    if (value->op == OP_CONSTANT) {
        value->view = value->tensor->view;
    }
    if (is_view(value)) {
        if (!set_view_strides(value)) {
            inputs[0] = op_copy(graph, inputs[0], inputs[0]->dtype);
            if (!inputs[0]) {
                return NULL;
            }
            set_view_strides(value);
        }
        value->root = inputs[0]->root;
    }
    value->index = graph->values.count;
    return graph_check(graph, "graph", list_append(&graph->values, &graph->memory, value)) ? value
                                                                                           : NULL;
}

static int64_t add_size(gantry_graph *graph, named_size size)
{
    size_table *table = &graph->sizes;
    gantry_status status = size.name ? GANTRY_OK : OUT_OF_MEMORY();
    if (table->count == GANTRY_MAX_SIZES) {
        status = FAIL(GANTRY_ERROR_LIMIT, "a graph has at most %d named sizes", GANTRY_MAX_SIZES);
    }
    if (!graph_check(graph, "size", status)) {
        return 0;
    }
    table->sizes[table->count] = size;
    return size_extent(table->count++);
}

static gantry_status check_size(const size_table *table, const char *name, int64_t bound,
                                gantry_size_kind kind)
{
    if (!name || !*name || (unsigned)kind > GANTRY_SIZE_SPECIALIZING) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "it needs a name and a kind");
    }
    if (bound < 1 || bound > MAX_ELEMENTS) {
        return FAIL(GANTRY_ERROR_LIMIT, "the bound of '%s' is %" PRId64 ", outside 1 to 2^48", name,
                    bound);
    }
    for (const named_size *other = table->sizes; other < table->sizes + table->count; other++) {
        if (strcmp(other->name, name) == 0) {
            return FAIL(GANTRY_ERROR_ARGUMENT, "the name '%s' is taken", name);
        }
        if (kind == GANTRY_SIZE_SPECIALIZING && other->kind == kind) {
            return FAIL(GANTRY_ERROR_LIMIT, "only one size may specialize, and '%s' does",
                        other->name);
        }
    }
    return GANTRY_OK;
}

int64_t gantry_size(gantry_graph *graph, const char *name, int64_t bound, gantry_size_kind kind)
{
    if (!graph_accepts(graph, "size", 0, NULL) ||
        !graph_check(graph, "size", check_size(&graph->sizes, name, bound, kind))) {
        return 0;
    }
    return add_size(graph, (named_size){arena_format(&graph->memory, "%s", name), bound, kind,
                                        graph->sizes.count, 1});
}

int64_t graph_size_multiple(gantry_graph *graph, int base, int64_t factor)
{
    for (int i = 0; i < graph->sizes.count; i++) {
        if (graph->sizes.sizes[i].base == base && graph->sizes.sizes[i].factor == factor) {
            return size_extent(i);
        }
    }
    named_size multiple = graph->sizes.sizes[base];
    multiple.name = arena_format(&graph->memory, "%s*%" PRId64, multiple.name, factor);
    multiple.bound *= factor;
    multiple.factor = factor;
    return add_size(graph, multiple);
}

gantry_status gantry_output(gantry_graph *graph, const char *name, gantry_value *value)
{
    if (graph_accepts(graph, "output", 1, &value)) {
        graph_output output = {graph_claim_name(graph, "output", name), value};
        if (output.name) {
            value->name = value->name ? value->name : output.name;
            graph_check(graph, "output",
                        list_append(&graph->outputs, &graph->memory,
                                    graph_keep(graph, &output, sizeof output)));
        }
    }
    return gantry_graph_status(graph);
}

void gantry_graph_set_precision(gantry_graph *graph, gantry_precision precision)
{
    if (gantry_graph_status(graph) != GANTRY_OK) {
        return;
    }
    if ((unsigned)precision <= GANTRY_PRECISION_INT8) {
        graph->precision = precision;
    } else {
        graph_check(graph, "precision",
                    FAIL(GANTRY_ERROR_ARGUMENT, "%d is not a precision", (int)precision));
    }
}

gantry_value *gantry_name(gantry_graph *graph, gantry_value *value, const char *name)
{
    if (!graph_accepts(graph, "name", 1, &value)) {
        return NULL;
    }
    value->name = name ? graph_keep(graph, name, strlen(name) + 1) : NULL;
    return graph->status == GANTRY_OK ? value : NULL;
}

gantry_dtype gantry_value_dtype(const gantry_value *value)
{
    return value ? value->dtype : GANTRY_F32;
}

int gantry_value_rank(const gantry_value *value)
{
    return value ? value->view.rank : -1;
}

const int64_t *gantry_value_shape(const gantry_value *value)
{
    return value ? value->view.shape : NULL;
}
