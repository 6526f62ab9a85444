#include "plugins/cpu/matmul.h"
#include "plugins/cpu/rows.h"

#include <stdlib.h>
#include <string.h>

/* The nodes that are linked to an anchor by the epilogue's operands, as a bit for each. */
static uint32_t find_branch(const gantry_group *group, int anchor_node)
{
    uint32_t nodes = 1U << anchor_node;
    for (uint32_t before = 0; nodes != before;) {
        before = nodes;
        for (int i = group->prologue_count + group->anchor_count; i < group->node_count; i++) {
            uint32_t linked = 1U << i;
            for (int input = 0; input < group->nodes[i]->input_count; input++) {
                int32_t producer = group->nodes[i]->inputs[input]->producer;
                linked |= producer == GANTRY_OUTSIDE ? 0 : 1U << producer;
            }
            nodes |= nodes & linked ? linked : 0;
        }
    }
    return nodes;
}

/* A width that suits the kernels and the heads of every node, unless it is past a block's. */
static int64_t find_column_step(const gantry_group *group, uint32_t nodes)
{
    const gantry_node *anchor = group->nodes[group->prologue_count];
    int64_t step = cpu_is_windowed(anchor->op) ? cpu_window_column_step(anchor) : CPU_COLUMN_STEP;
    for (int i = group->prologue_count; i < group->node_count; i++) {
        const gantry_node *node = group->nodes[i];
        if (nodes >> i & 1 && node->op == GANTRY_OP_MATMUL && !node->inputs[1]->layout &&
            (node->inputs[1]->form ||
             node->output->shape[node->output->rank - 2] > CPU_STRIP_ROWS)) {
            step = CPU_PANEL_COLUMNS;
        }
    }
    for (int i = group->prologue_count; i < group->node_count; i++) {
        gantry_op op = group->nodes[i]->op;
        if (nodes >> i & 1 && (op == GANTRY_OP_ROPE || op == GANTRY_OP_RMS_NORM)) {
            int64_t head = cpu_max(1, group->nodes[i]->output->shape[2]);
            for (int64_t factor = step; step % head != 0 && step <= CPU_BLOCK_COLUMNS;) {
                step += factor;
            }
        }
    }
    return step;
}

static bool is_stored_row(const gantry_operand *operand)
{
    return operand->producer == GANTRY_OUTSIDE && operand->strides[2] == 1;
}

bool cpu_accepts_matmul_group(const gantry_group *group)
{
    for (int i = 0; i < group->node_count; i++) {
        const gantry_node *node = group->nodes[i];
        if (node->op == GANTRY_OP_ROPE &&
            !(is_stored_row(node->inputs[1]) && is_stored_row(node->inputs[2]) &&
              node->output->sizes[2] == GANTRY_FIXED)) {
            return false;
        }
        if (node->op == GANTRY_OP_RMS_NORM && i >= group->prologue_count &&
            !(is_stored_row(node->inputs[1]) && node->inputs[1]->dtype == GANTRY_F32)) {
            return false;
        }
    }
    return find_column_step(group, UINT32_MAX) <= CPU_BLOCK_COLUMNS;
}

static const cpu_form *add_form(cpu_matmul *state, cpu_step *step, const gantry_layout *layout,
                                gantry_dtype dtype)
{
    for (const cpu_form *form = state->forms; form < state->forms + state->form_count; form++) {
        if (layout && form->layout ? gantry_layout_equal(layout, form->layout)
                                   : layout == form->layout && dtype == form->dtype) {
            return form;
        }
    }
    const gantry_operand *left = state->left;
    int last = left->rank - 1;
    cpu_form *form = &state->forms[state->form_count++];
    *form = (cpu_form){.layout = layout, .dtype = dtype};
    form->in_place =
        !layout && !state->prologue && left->dtype == dtype && left->strides[last] == 1;
    /* Tiles read past the last row. A spare line keeps the rows of one out of each other's way in
     * the cache. */
    bool is_tiled = dtype == GANTRY_BF16;
    form->in_place &= !is_tiled;
    form->padding = is_tiled ? CPU_CACHE_LINE / cpu_dtype_size(dtype) : 0;
    if (!form->in_place) {
        int64_t count = 1;
        for (int axis = 0; axis < last; axis++) {
            count *= left->shape[axis];
        }
        count += is_tiled ? CPU_TILE_ROWS : 0;
        count *=
            layout ? left->shape[last] / GANTRY_UNIT_COLUMNS : left->shape[last] + form->padding;
        form->offset = cpu_reserve(&step->shared_bytes, count,
                                   layout ? (int64_t)sizeof(cpu_unit) : cpu_dtype_size(dtype));
    }
    return form;
}

static void plan_windows(const cpu_device *device, cpu_matmul *state, cpu_step *step,
                         const gantry_node *node)
{
    const int64_t *shape = node->output->shape;
    state->windows = cpu_plan_windows(device, step, node);
    if (state->anchors[0].ending.output) {
        return;
    }
    if (state->windows.tile) {
        state->tiled = cpu_reserve(&step->shared_bytes, shape[0] * shape[1], sizeof(float));
    } else {
        state->anchors[0].block =
            cpu_reserve(&step->member_bytes, cpu_min(CPU_BLOCK_ROWS, shape[0]) * CPU_BLOCK_COLUMNS,
                        sizeof(float));
    }
}

static cpu_anchor plan_anchor(const cpu_kernels *kernels, cpu_matmul *state, cpu_step *step,
                              const gantry_node *node, cpu_ending ending)
{
    cpu_anchor anchor = {.right = node->inputs[1], .ending = ending};
    const gantry_layout *layout = anchor.right->layout;
    gantry_dtype dtype = cpu_product_dtype(node);
    int64_t rows = cpu_min(CPU_BLOCK_ROWS, state->left->shape[state->left->rank - 2]);
    bool may_round = layout && node->attributes->precision == GANTRY_PRECISION_INT8;
    /* Decoding a panel pays only for several tiles of rows. */
    if (may_round && kernels->find_multiply_tiles && rows > (int64_t)2 * CPU_TILE_ROWS) {
        anchor.kernel = kernels->find_multiply_tiles(layout);
    }
    if (anchor.kernel) {
        anchor.form = add_form(state, step, NULL, GANTRY_BF16);
        rows = cpu_round_up(rows, CPU_TILE_ROWS);
    } else {
        anchor.kernel = may_round ? kernels->find_multiply_units(layout) : NULL;
        anchor.form = add_form(state, step, anchor.kernel ? layout : NULL, dtype);
    }
    if (!anchor.kernel) {
        anchor.kernel =
            dtype == GANTRY_F32 ? kernels->multiply_floats : kernels->multiply_others[dtype];
    }
    anchor.dtype = dtype;
    anchor.block =
        cpu_reserve(&step->member_bytes, rows * CPU_BLOCK_COLUMNS, cpu_dtype_size(dtype));
    return anchor;
}

/* Returns the number of instructions, which leave out what the anchors' endings do. */
static int compile_branches(const cpu_kernels *kernels, const gantry_group *group,
                            cpu_matmul *state, cpu_instruction *code)
{
    gantry_node copies[GANTRY_GROUP_MAX_NODES];
    const gantry_node *remaining[GANTRY_GROUP_MAX_NODES];
    for (int i = 0; i < group->node_count; i++) {
        copies[i] = *group->nodes[i];
    }
    for (int i = 0; i < state->anchor_count; i++) {
        const gantry_node *anchor = group->nodes[group->prologue_count + i];
        if (cpu_is_windowed(anchor->op) || anchor->inputs[1]->form) {
            state->anchors[i].ending = cpu_find_ending(group, group->prologue_count + i, copies);
        }
    }
    for (int i = 0; i < group->node_count; i++) {
        remaining[i] = copies[i].op == group->nodes[i]->op ? group->nodes[i] : &copies[i];
    }
    gantry_group rest = *group;
    rest.nodes = remaining;
    int count = 0;
    uint32_t done = 0;
    for (int i = group->prologue_count; i < group->prologue_count + state->anchor_count; i++) {
        if (!(done >> i & 1)) {
            uint32_t nodes = find_branch(group, i);
            cpu_branch *branch = &state->branches[state->branch_count++];
            branch->anchors = nodes >> group->prologue_count;
            branch->shape = group->nodes[i]->output;
            branch->column_step = find_column_step(group, nodes);
            branch->epilogue = cpu_compile_expression(kernels, &rest, nodes, code + count);
            count += branch->epilogue.count;
            done |= nodes;
        }
    }
    return count;
}

bool cpu_prepare_matmul(const cpu_device *device, cpu_step *step)
{
    const gantry_group *group = step->group;
    const gantry_node *const *anchors = group->nodes + group->prologue_count;
    cpu_instruction code[CPU_MAX_INSTRUCTIONS];
    cpu_matmul draft = {.prologue = group->prologue_count > 0 ? group->nodes[0] : NULL,
                        .left = anchors[0]->inputs[0],
                        .anchor_count = group->node_count == 1 ? 1 : group->anchor_count};
    size_t code_bytes =
        (size_t)compile_branches(&device->kernels, group, &draft, code) * sizeof *code;
    cpu_matmul *state = malloc(sizeof *state + code_bytes);
    if (!state) {
        return false;
    }
    *state = draft;
    memcpy(state->code, code, code_bytes);
    int64_t slot_bytes = 0;
    for (int i = 0; i < state->branch_count; i++) {
        cpu_expression *epilogue = &state->branches[i].epilogue;
        epilogue->code = state->code + (epilogue->code - code);
        slot_bytes = cpu_max(slot_bytes, epilogue->scratch_bytes);
    }
    step->run = cpu_run_matmul;
    step->state = state;
    state->slots = cpu_reserve(&step->member_bytes, slot_bytes, 1);
    if (cpu_is_windowed(anchors[0]->op)) {
        plan_windows(device, state, step, anchors[0]);
        return true;
    }
    for (int i = 0; i < state->anchor_count; i++) {
        state->anchors[i] =
            plan_anchor(&device->kernels, state, step, anchors[i], state->anchors[i].ending);
    }
    state->panel = cpu_reserve(&step->member_bytes, CPU_PANEL_BYTES, 1);
    if (state->prologue) {
        state->row = cpu_reserve_rows(&step->member_bytes, state->prologue);
    } else if (!state->forms[0].in_place || state->form_count > 1) {
        int64_t depth = state->left->shape[state->left->rank - 1];
        state->row = cpu_reserve(&step->member_bytes, depth, sizeof(float));
    }
    return true;
}
