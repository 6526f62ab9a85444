/* RoPE needs its operand at two elements, so each node is evaluated on one or more sides: side 0 is
 * the element itself, and side r + 1 its partner under RoPE node r. The variables are atSIDE for
 * the index, xNODE_INPUT_SIDE for what is read and vNODE_0_SIDE for results. */
#include "expression.h"

#include "sources.h"

#include <inttypes.h>

enum { NAME_BYTES = 48 };

typedef enum stage { FIELDS, FETCH, FINISH } stage;

typedef struct emitter {
    gpu_writer *writer;
    const gpu_expression *expression;
    gpu_anchor_source source;
    stage stage;
    uint64_t sides[GANTRY_GROUP_MAX_NODES];
} emitter;

typedef struct name {
    char text[NAME_BYTES];
} name;

typedef struct operation {
    const char *name;
    bool by_kind; /* has a _real and an _integer form */
} operation;

static const operation operations[GANTRY_OP_LIMIT] = {
    [GANTRY_OP_NEGATE] = {"negate", false},     [GANTRY_OP_ABS] = {"abs", true},
    [GANTRY_OP_FLOOR] = {"floor", false},       [GANTRY_OP_CEIL] = {"ceil", false},
    [GANTRY_OP_ROUND] = {"round", false},       [GANTRY_OP_SQRT] = {"sqrt", false},
    [GANTRY_OP_EXP] = {"exp", false},           [GANTRY_OP_LOG] = {"log", false},
    [GANTRY_OP_SIN] = {"sin", false},           [GANTRY_OP_COS] = {"cos", false},
    [GANTRY_OP_TANH] = {"tanh", false},         [GANTRY_OP_ERF] = {"erf", false},
    [GANTRY_OP_NOT] = {"not", false},           [GANTRY_OP_ADD] = {"add", false},
    [GANTRY_OP_SUBTRACT] = {"subtract", false}, [GANTRY_OP_MULTIPLY] = {"multiply", false},
    [GANTRY_OP_DIVIDE] = {"divide", true},      [GANTRY_OP_REMAINDER] = {"remainder", true},
    [GANTRY_OP_POWER] = {"power", false},       [GANTRY_OP_MINIMUM] = {"minimum", false},
    [GANTRY_OP_MAXIMUM] = {"maximum", false},   [GANTRY_OP_EQUAL] = {"equal", false},
    [GANTRY_OP_LESS] = {"less", false},         [GANTRY_OP_LESS_EQUAL] = {"less_equal", false},
    [GANTRY_OP_AND] = {"and", false},           [GANTRY_OP_OR] = {"or", false},
    [GANTRY_OP_XOR] = {"xor", false},           [GANTRY_OP_SELECT] = {"select", false},
    [GANTRY_OP_RELU] = {"relu", false},         [GANTRY_OP_SIGMOID] = {"sigmoid", false},
    [GANTRY_OP_SILU] = {"silu", false},         [GANTRY_OP_GELU] = {"gelu", false},
};

bool gpu_is_expression(gantry_op op)
{
    return op == GANTRY_OP_COPY || op == GANTRY_OP_IOTA || op == GANTRY_OP_ROPE ||
           ((unsigned)op < GANTRY_OP_LIMIT && operations[op].name);
}

static uint64_t partner_side(int rope)
{
    return UINT64_C(2) << rope;
}

/* The sides on which a node needs one of its inputs. */
static uint64_t input_sides(const emitter *self, int node, int input)
{
    bool turned = self->expression->nodes[node]->op == GANTRY_OP_ROPE && input == 0;
    return self->sides[node] | (turned ? partner_side(node) : 0);
}

static void find_sides(emitter *self)
{
    const gpu_expression *expression = self->expression;
    for (int node = expression->node_count - 1; node >= expression->first; node--) {
        self->sides[node] |= 1;
        for (int input = 0; input < input_count(expression, node); input++) {
            const gantry_operand *operand = expression->nodes[node]->inputs[input];
            if (is_inside(expression, operand)) {
                self->sides[operand->producer] |= input_sides(self, node, input);
            }
        }
    }
}

static name format_name(const char *prefix, int node, int input, int side)
{
    name result;
    snprintf(result.text, sizeof result.text, "%s%d_%d_%d", prefix, node, input, side);
    return result;
}

static name index_name(int side)
{
    name result;
    snprintf(result.text, sizeof result.text, "at%d", side);
    return result;
}

static name value_name(const emitter *self, int node, int input, int side)
{
    const gantry_operand *operand = self->expression->nodes[node]->inputs[input];
    return is_inside(self->expression, operand) ? format_name("v", operand->producer, 0, side)
                                                : format_name("fetched.x", node, input, side);
}

static bool is_stored(const emitter *self, int node)
{
    const gantry_node *current = self->expression->nodes[node];
    bool already = is_anchor(self->expression, node) && self->source == GPU_ANCHORS_IN_MEMORY;
    return (current->escapes || current->op == GANTRY_OP_SCATTER) && !already;
}

static void define_addresses(const emitter *self, int node)
{
    const gpu_expression *expression = self->expression;
    const gantry_node *current = expression->nodes[node];
    for (int input = 0; input < input_count(expression, node); input++) {
        if (is_read(expression, node, input)) {
            gpu_define_address(self->writer, format_name("INPUT", node, input, 0).text,
                               gpu_address_of(current->inputs[input]));
        }
    }
    if (is_stored(self, node) ||
        (is_anchor(expression, node) && self->source == GPU_ANCHORS_IN_MEMORY)) {
        gpu_define_address(self->writer, format_name("OUTPUT", node, 0, 0).text,
                           gpu_address_of(current->output));
    }
    if (current->op == GANTRY_OP_SCATTER) {
        gpu_define_status(self->writer);
    }
    if (current->op == GANTRY_OP_RMS_NORM) {
        gpu_define_real(self->writer, format_name("EPSILON", node, 0, 0).text, GANTRY_F32,
                        current->attributes->epsilon);
    }
}

/* Opens a call of one of base.kernel's rope_ macros. */
static void emit_rope_call(const emitter *self, const char *macro, int node)
{
    const gantry_node *rope = self->expression->nodes[node];
    gpu_emit(self->writer, "rope_%s(d%d, %" PRId64 ", %d", macro, node,
             last_extent(rope->inputs[1]), rope->attributes->interleaved);
}

/* Declares the indices that a RoPE or a scatter adds to at0. */
static void emit_indices(const emitter *self, int node)
{
    const gantry_node *current = self->expression->nodes[node];
    if (current->op != GANTRY_OP_ROPE && current->op != GANTRY_OP_SCATTER) {
        return;
    }
    const gantry_operand *rows = current->inputs[current->op == GANTRY_OP_ROPE ? 0 : 2];
    gpu_emit(self->writer, "isize row%d = TO(isize, TO(usize, at0) / TO(usize, ", node);
    gpu_emit_count(self->writer, rows, AXIS(rows->rank - 1));
    gpu_emit(self->writer, "));\nisize d%d = at0 - row%d * ", node, node);
    gpu_emit_count(self->writer, rows, AXIS(rows->rank - 1));
    gpu_emit(self->writer, ";\n");
    if (current->op == GANTRY_OP_ROPE) {
        gpu_emit(self->writer, "isize at%d = at0 + ", node + 1);
        emit_rope_call(self, "distance", node);
        gpu_emit(self->writer, ");\nisize pair%d = ", node);
        emit_rope_call(self, "pair", node);
        gpu_emit(self->writer, ");\n");
    }
}

static void emit_offset_by(const emitter *self, const gantry_operand *operand, unsigned axes,
                           const char *variable, int node)
{
    name index;
    snprintf(index.text, sizeof index.text, "%s%d", variable, node);
    gpu_emit_offset(self->writer, operand, axes, index.text);
}

static void emit_input_offset(const emitter *self, int node, int input, int side)
{
    const gantry_node *current = self->expression->nodes[node];
    const gantry_operand *operand = current->inputs[input];
    if (current->op == GANTRY_OP_ROPE && input > 0) {
        emit_offset_by(self, operand, AXES_BELOW(operand->rank - 1), "row", node);
        gpu_emit(self->writer, " + ");
        emit_offset_by(self, operand, AXIS(operand->rank - 1), "pair", node);
    } else if (current->op == GANTRY_OP_SCATTER && input == 1) {
        emit_offset_by(self, operand, ALL_AXES, "row", node);
    } else {
        emit_offset_by(self, operand, ALL_AXES, "at", side);
    }
}

/* Declares a field, or begins its assignment and returns true. */
static bool begin_field(const emitter *self, gantry_dtype dtype, name field)
{
    if (self->stage == FIELDS) {
        gpu_emit(self->writer, "%s %s;\n", gpu_type_of(dtype)->held, field.text);
        return false;
    }
    gpu_emit(self->writer, "fetched.%s = ", field.text);
    return true;
}

static void emit_anchor_read(const emitter *self, int node, int side)
{
    const gantry_operand *output = self->expression->nodes[node]->output;
    if (self->source == GPU_ANCHORS_AFTER_FETCH ||
        !begin_field(self, output->dtype, format_name("x", node, 0, side))) {
        return;
    }
    if (self->source == GPU_ANCHORS_BY_MACRO) {
        gpu_emit(
            self->writer,
            "ANCHOR_SUM(%d, TO(usize, at%d) / %" PRId64 "u, TO(usize, at%d) %% %" PRId64 "u);\n",
            node - self->expression->first, side, last_extent(output), side, last_extent(output));
        return;
    }
    gpu_emit(self->writer, "load_%s(OUTPUT%d_0_0, ", gpu_type_of(output->dtype)->name, node);
    emit_offset_by(self, output, ALL_AXES, "at", side);
    gpu_emit(self->writer, ");\n");
}

static void emit_reads(const emitter *self, int node, int side)
{
    const gpu_expression *expression = self->expression;
    if (is_anchor(expression, node) && (self->sides[node] >> side & 1)) {
        emit_anchor_read(self, node, side);
    }
    for (int input = 0; input < input_count(expression, node); input++) {
        gantry_dtype dtype = expression->nodes[node]->inputs[input]->dtype;
        if (is_read(expression, node, input) && (input_sides(self, node, input) >> side & 1) &&
            begin_field(self, dtype, format_name("x", node, input, side))) {
            gpu_emit(self->writer, "load_%s(INPUT%d_%d_0, ", gpu_type_of(dtype)->name, node, input);
            emit_input_offset(self, node, input, side);
            gpu_emit(self->writer, ");\n");
        }
    }
}

static void emit_conversion(gpu_writer *writer, gantry_dtype from, gantry_dtype to, const char *x)
{
    const char *source = gpu_type_of(from)->held;
    const gpu_type *type = gpu_type_of(to);
    if (to == GANTRY_BOOL) {
        gpu_emit(writer, "TO(u32, %s != TO(%s, 0))", x, source);
    } else if (is_float(from) && !is_float(to)) {
        gpu_emit(writer, "saturate_to(%s, %s, %s, TO(%s, %s), TO(%s, %s))", type->held, source, x,
                 type->held, type->lowest, type->held, type->highest);
    } else {
        gpu_emit(writer, "TO(%s, %s)", type->held, x);
    }
}

static void emit_anchor_value(const emitter *self, int node, int side)
{
    const gpu_expression *expression = self->expression;
    const gpu_part *part = &expression->parts[expression->part_of[node]];
    if (self->source != GPU_ANCHORS_AFTER_FETCH) {
        gpu_emit(self->writer, "%s", format_name("fetched.x", node, 0, side).text);
        return;
    }
    int member = 0;
    while (part->members[member] != node - expression->first) {
        member++;
    }
    gpu_emit(self->writer, "fetched.sums[%d]", member + (side > 0 ? expression->most_members : 0));
}

static void emit_operation(const emitter *self, int node, int side)
{
    const gantry_node *current = self->expression->nodes[node];
    gantry_dtype dtype = current->inputs[current->input_count - 1]->dtype;
    const operation *form = &operations[current->op];
    const char *kind = is_float(dtype) ? "_real" : "_integer";
    gpu_emit(self->writer, "op_%s%s(%s, %s", form->name, form->by_kind ? kind : "",
             gpu_type_of(dtype)->held, gpu_type_of(dtype)->wrapping);
    for (int input = 0; input < current->input_count; input++) {
        gpu_emit(self->writer, ", %s", value_name(self, node, input, side).text);
    }
    gpu_emit(self->writer, ")");
}

static void emit_value(const emitter *self, int node, int side)
{
    const gantry_node *current = self->expression->nodes[node];
    gantry_dtype dtype = current->output->dtype;
    const gpu_type *type = gpu_type_of(dtype);
    gpu_emit(self->writer, "%s v%d_0_%d = ", type->held, node, side);
    if (is_anchor(self->expression, node)) {
        emit_anchor_value(self, node, side);
    } else if (current->op == GANTRY_OP_IOTA) {
        emit_conversion(self->writer, GANTRY_I64, dtype, index_name(side).text);
    } else if (current->op == GANTRY_OP_COPY || current->op == GANTRY_OP_SCATTER) {
        int input = current->input_count - 1;
        emit_conversion(self->writer, current->inputs[input]->dtype, dtype,
                        value_name(self, node, input, side).text);
    } else if (current->op == GANTRY_OP_ROPE) {
        emit_rope_call(self, "turn", node);
        gpu_emit(self->writer, ", %s, %s, %s, %s)", value_name(self, node, 0, 0).text,
                 value_name(self, node, 0, node + 1).text, value_name(self, node, 1, 0).text,
                 value_name(self, node, 2, 0).text);
    } else if (current->op == GANTRY_OP_RMS_NORM) {
        gpu_emit(self->writer, "%s * (TO(f32, 1) / sqrt(fetched.sums[0] + EPSILON%d_0_0)) * %s",
                 value_name(self, node, 0, side).text, node, value_name(self, node, 1, side).text);
    } else {
        emit_operation(self, node, side);
    }
    gpu_emit(self->writer, ";\nv%d_0_%d = narrow_%s(v%d_0_%d);\n", node, side, type->name, node,
             side);
}

static void emit_store(const emitter *self, int node)
{
    const gantry_node *current = self->expression->nodes[node];
    const gantry_operand *output = current->output;
    bool scatters = current->op == GANTRY_OP_SCATTER;
    if (scatters) {
        gpu_emit(self->writer, "i64 entry%d = TO(i64, %s);\nif (TO(u64, entry%d) >= TO(u64, ", node,
                 value_name(self, node, 1, 0).text, node);
        gpu_emit_count(self->writer, output, AXIS(0));
        gpu_emit(self->writer, ")) report_bad_index(); else ");
    }
    gpu_emit(self->writer, "store_%s(OUTPUT%d_0_0, ", gpu_type_of(output->dtype)->name, node);
    if (scatters) {
        emit_offset_by(self, output, AXIS(0), "entry", node);
        gpu_emit(self->writer, " + ");
        emit_offset_by(self, output, ALL_AXES & ~AXIS(0), "d", node);
    } else {
        emit_offset_by(self, output, ALL_AXES, "at", 0);
    }
    gpu_emit(self->writer, ", v%d_0_0);\n", node);
}

static void emit_node(const emitter *self, int node)
{
    for (int side = 0; side <= self->expression->node_count; side++) {
        if (self->stage != FINISH) {
            emit_reads(self, node, side);
        } else if (self->sides[node] >> side & 1) {
            emit_value(self, node, side);
        }
    }
    if (self->stage == FINISH && is_stored(self, node)) {
        emit_store(self, node);
    }
}

static void emit_part(const emitter *self, int part)
{
    const gpu_expression *expression = self->expression;
    for (int node = expression->first; node < expression->node_count; node++) {
        if (expression->part_of[node] == part && self->stage != FIELDS) {
            emit_indices(self, node);
        }
    }
    for (int node = expression->first; node < expression->node_count; node++) {
        if (expression->part_of[node] == part) {
            emit_node(self, node);
        }
    }
}

static void emit_stage(emitter *self, stage which, const char *opening, const char *closing)
{
    self->stage = which;
    gpu_emit(self->writer, "%s", opening);
    for (int part = 0; part < self->expression->part_count; part++) {
        if (which != FIELDS) {
            gpu_emit(self->writer, "if (part == %d) {\n", part);
        }
        emit_part(self, part);
        gpu_emit(self->writer, "%s", which == FIELDS ? "" : "}\n");
    }
    gpu_emit(self->writer, "%s", closing);
}

void gpu_emit_expression(gpu_writer *writer, const gpu_expression *expression,
                         gpu_anchor_source source)
{
    emitter self = {.writer = writer, .expression = expression, .source = source};
    find_sides(&self);
    for (int node = expression->first; node < expression->node_count; node++) {
        define_addresses(&self, node);
    }
    gpu_define(writer, "MOST_MEMBERS", greatest(expression->most_members, 1));
    emit_stage(&self, FIELDS, "STRUCT(Fetched) {\nf32 sums[2 * MOST_MEMBERS];\n", "};\n");
    emit_stage(&self, FETCH,
               "FUNCTION Fetched fetch(Arguments arguments, i32 part, isize at0) {\n"
               "Fetched fetched;\n",
               "return fetched;\n}\n");
    emit_stage(
        &self, FINISH,
        "FUNCTION void finish(Arguments arguments, i32 part, isize at0, Fetched fetched) {\n",
        "}\n");
}

/* Gives the most. */
static int64_t define_part_elements(gpu_writer *writer, const gpu_expression *expression)
{
    int64_t most = 0;
    gpu_emit(writer, "#define PART_ELEMENTS(part) (");
    for (int part = 0; part < expression->part_count; part++) {
        const gantry_operand *shape = expression->parts[part].shape;
        most = greatest(most, gpu_elements(shape, ALL_AXES));
        gpu_emit(writer, "(part) == %d ? ", part);
        gpu_emit_count(writer, shape, ALL_AXES);
        gpu_emit(writer, " : ");
    }
    gpu_emit(writer, "0)\n");
    return most;
}

void gpu_finish_heads(gpu_writer *writer, const gpu_expression *expression)
{
    int64_t most = define_part_elements(writer, expression);
    gpu_emit(writer, "#define NORMALIZED(part, fetched) (");
    for (int node = expression->first; node < expression->node_count; node++) {
        const gantry_node *current = expression->nodes[node];
        if (current->op == GANTRY_OP_RMS_NORM) {
            gpu_emit(writer, "(part) == %d ? %s : ", expression->part_of[node],
                     format_name("fetched.x", current->inputs[0]->producer, 0, 0).text);
        }
    }
    gpu_emit(writer, "TO(f32, 0))\n");
    gpu_define(writer, "HEAD", expression->head);
    gpu_emit_expression(writer, expression, GPU_ANCHORS_IN_MEMORY);
    gpu_include(writer, source_heads);
    gpu_finish(
        writer, power_of_two(greatest(expression->head, 32), writer->list->target->most_threads),
        gpu_useful_blocks(writer->list, divide_up(most, expression->head)), expression->part_count);
}

void gpu_finish_map(gpu_writer *writer, const gpu_expression *expression, gpu_anchor_source source)
{
    const gpu_target *target = writer->list->target;
    int threads = (int)least(256, target->most_threads);
    int64_t most = define_part_elements(writer, expression);
    int64_t depth = most >= (int64_t)target->units * threads * 8 ? 4 : 1;
    gpu_define(writer, "DEPTH", depth);
    gpu_emit_expression(writer, expression, source);
    gpu_include(writer, source_map);
    gpu_finish(writer, threads, gpu_useful_blocks(writer->list, divide_up(most, threads * depth)),
               expression->part_count);
}
