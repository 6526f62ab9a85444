#include "plugins/cpu/expression.h"

typedef struct compiler {
    const cpu_kernels *kernels;
    cpu_instruction *code;
    int count;
    int16_t results[GANTRY_GROUP_MAX_NODES];
} compiler;

static int16_t emit(compiler *state, cpu_instruction instruction)
{
    state->code[state->count] = instruction;
    return (int16_t)state->count++;
}

static int16_t emit_conversion(compiler *state, int16_t value, gantry_dtype dtype)
{
    gantry_dtype from = state->code[value].dtype;
    if (from == dtype) {
        return value;
    }
    return emit(state, (cpu_instruction){.kind = CPU_COMPUTE,
                                         .dtype = dtype,
                                         .input_count = 1,
                                         .inputs = {value},
                                         .kernel = state->kernels->convert[from][dtype]});
}

static bool same_elements(const gantry_operand *a, const gantry_operand *b)
{
    bool same = a->buffer == b->buffer && a->offset == b->offset && a->dtype == b->dtype &&
                a->rank == b->rank;
    for (int axis = 0; same && axis < a->rank; axis++) {
        same = a->strides[axis] == b->strides[axis];
    }
    return same;
}

static int16_t emit_operand(compiler *state, const gantry_operand *operand)
{
    if (operand->producer != GANTRY_OUTSIDE) {
        return state->results[operand->producer];
    }
    cpu_instruction_kind kind = CPU_LOAD_UNIFORM;
    for (int axis = 0; axis < operand->rank; axis++) {
        kind = operand->strides[axis] != 0 ? CPU_LOAD : kind;
    }
    for (int i = 0; i < state->count; i++) {
        if (state->code[i].kind == kind && same_elements(state->code[i].operand, operand)) {
            return (int16_t)i;
        }
    }
    return emit(state,
                (cpu_instruction){.kind = kind, .dtype = operand->dtype, .operand = operand});
}

cpu_map_kernel *cpu_find_map_kernel(const cpu_kernels *kernels, const gantry_node *node,
                                    gantry_dtype *dtype)
{
    *dtype = node->inputs[node->input_count - 1]->dtype;
    if (!kernels->map[*dtype][node->op]) {
        *dtype = cpu_wide_dtype(*dtype);
    }
    return kernels->map[*dtype][node->op];
}

static int16_t emit_elementwise(compiler *state, const gantry_node *node)
{
    cpu_instruction compute = {.kind = CPU_COMPUTE, .input_count = (int8_t)node->input_count};
    compute.kernel = cpu_find_map_kernel(state->kernels, node, &compute.dtype);
    for (int i = 0; i < node->input_count; i++) {
        compute.inputs[i] = emit_operand(state, node->inputs[i]);
        if (node->op != GANTRY_OP_SELECT) {
            compute.inputs[i] = emit_conversion(state, compute.inputs[i], compute.dtype);
        }
    }
    if (node->op >= GANTRY_OP_EQUAL && node->op <= GANTRY_OP_LESS_EQUAL) {
        compute.dtype = GANTRY_BOOL;
    }
    return emit(state, compute);
}

static int16_t emit_with_input(compiler *state, cpu_instruction_kind kind, const gantry_node *node,
                               int16_t input)
{
    return emit(state, (cpu_instruction){.kind = kind,
                                         .dtype = state->code[input].dtype,
                                         .input_count = 1,
                                         .inputs = {input},

                                         .node = node});
}

static int16_t emit_node(compiler *state, const gantry_node *node, int anchor)
{
    switch (node->op) {
    case GANTRY_OP_COPY:
        return emit_operand(state, node->inputs[0]);
    case GANTRY_OP_MATMUL:
    case GANTRY_OP_CONVOLUTION:
    case GANTRY_OP_POOL:
        return emit(state, (cpu_instruction){.kind = CPU_LOAD_ANCHOR,
                                             .dtype = cpu_product_dtype(node),
                                             .anchor = anchor});
    case GANTRY_OP_ROPE:
        return emit_with_input(
            state, CPU_ROTATE, node,
            emit_conversion(state, emit_operand(state, node->inputs[0]), GANTRY_F32));
    case GANTRY_OP_RMS_NORM:
        return emit_with_input(state, CPU_NORMALIZE, node, emit_operand(state, node->inputs[0]));
    case GANTRY_OP_SCATTER:
        return emit_with_input(state, CPU_SCATTER, node, emit_operand(state, node->inputs[2]));
    default:
        return emit_elementwise(state, node);
    }
}

/* A computed result is written straight to its place, where that is contiguous. */
static void emit_store(compiler *state, const gantry_node *node, int16_t value)
{
    const cpu_instruction *source = &state->code[value];
    if (source->stores || (source->kind != CPU_COMPUTE && source->kind != CPU_ROTATE)) {
        value = emit_with_input(state, CPU_PASS, node, value);
    }
    state->code[value].stores = true;
    state->code[value].operand = node->output;
}

/* Gives each result the first slot whose value nothing reads any more, and returns their bytes. */
static int64_t assign_slots(cpu_instruction *code, int count)
{
    int last_reader[CPU_MAX_INSTRUCTIONS];
    int busy_until[CPU_MAX_INSTRUCTIONS];
    int64_t element_size = 1;
    for (int i = 0; i < count; i++) {
        last_reader[i] = i;
        for (int input = 0; input < code[i].input_count; input++) {
            last_reader[code[i].inputs[input]] = i;
        }
        element_size = cpu_max(element_size, cpu_dtype_size(code[i].dtype));
    }
    int64_t slot_bytes = CPU_TILE_ELEMENTS * element_size;
    int slots = 0;
    for (int i = 0; i < count; i++) {
        if (code[i].kind == CPU_PASS || code[i].kind == CPU_SCATTER) {
            continue;
        }
        bool lasting = code[i].kind == CPU_LOAD_UNIFORM;
        int slot = lasting ? slots : 0;
        while (slot < slots && busy_until[slot] >= i) {
            slot++;
        }
        slots += slot == slots;
        busy_until[slot] = lasting ? count : last_reader[i];
        code[i].slot = (int32_t)(slot * slot_bytes);
    }
    return slots * slot_bytes;
}

void cpu_choose_rows(cpu_expression *expression, cpu_instruction *code, int axis)
{
    expression->row_axis = axis;
    for (cpu_instruction *instruction = code; instruction < code + expression->count;
         instruction++) {
        const gantry_operand *operand = instruction->operand;
        if (operand) {
            instruction->buffer = operand->buffer;
            instruction->offset = operand->offset;
            instruction->row_stride = axis < 0 ? 0 : operand->strides[axis];
            instruction->column_stride = operand->strides[operand->rank - 1];
        }
    }
}

cpu_expression cpu_compile_expression(const cpu_kernels *kernels, const gantry_group *group,
                                      uint32_t nodes, cpu_instruction *code)
{
    compiler state = {.kernels = kernels, .code = code};
    for (int i = 0; i < group->node_count; i++) {
        if (!(nodes >> i & 1)) {
            continue;
        }
        const gantry_node *node = group->nodes[i];
        int16_t result = emit_node(&state, node, i - group->prologue_count);
        state.results[i] = result = emit_conversion(&state, result, node->output->dtype);
        if (node->op != GANTRY_OP_SCATTER && node->escapes) {
            emit_store(&state, node, result);
        }
    }
    int row_axis = group->nodes[group->prologue_count]->output->rank - 2;
    cpu_expression expression = {code, state.count, .outer_axes = row_axis,
                                 .scratch_bytes = assign_slots(code, state.count)};
    for (int i = 0; i < state.count; i++) {
        expression.computations += code[i].kind == CPU_COMPUTE;
    }
    cpu_choose_rows(&expression, code, row_axis);
    return expression;
}
