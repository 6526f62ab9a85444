#include "plugins/cpu/expression.h"

static inline cpu_view view_of(const cpu_run *run, const cpu_instruction *instruction,
                               int outer_axes, const cpu_tile *tile)
{
    int64_t index = tile->row * instruction->row_stride + tile->column * instruction->column_stride;
    for (int axis = 0; axis < outer_axes; axis++) {
        index += tile->outer[axis] * instruction->operand->strides[axis];
    }
    char *origin = (char *)run->launch->buffers[instruction->buffer] + instruction->offset;
    return (cpu_view){origin + index * cpu_dtype_size(instruction->dtype), instruction->dtype,
                      instruction->row_stride, instruction->column_stride};
}

static inline bool is_contiguous(const cpu_view *view, const cpu_tile *tile)
{
    return view->column_stride == 1 && (tile->rows == 1 || view->row_stride == tile->columns);
}

static inline void *load(const cpu_run *run, const cpu_view *from, const cpu_tile *tile, void *slot)
{
    if (is_contiguous(from, tile)) {
        return from->data;
    }
    run->kernels->move(&(cpu_view){slot, from->dtype, tile->columns, 1}, from, tile->rows,
                       tile->columns);
    return slot;
}

/* The tile's columns are whole heads. */
static void rotate(const cpu_run *run, const gantry_node *node, const cpu_tile *tile,
                   const float *x, float *out)
{
    cpu_rotation rotation = cpu_rotation_of(run, node);
    const gantry_operand *cosines = node->inputs[1];
    const gantry_operand *sines = node->inputs[2];
    const float *cosine = gantry_operand_address(cosines, run->launch);
    const float *sine = gantry_operand_address(sines, run->launch);
    int64_t first = tile->column / rotation.width;
    int64_t end = first + tile->columns / rotation.width;
    for (int64_t row = tile->row; row < tile->row + tile->rows; row++) {
        for (int64_t head = first; head < end; head++) {
            run->kernels->rotate(
                out, x, cosine + row * cosines->strides[0] + head * cosines->strides[1],
                sine + row * sines->strides[0] + head * sines->strides[1], &rotation);
            x += rotation.width;
            out += rotation.width;
        }
    }
}

/* These too. */
static void normalize(const cpu_run *run, const gantry_node *node, const cpu_tile *tile,
                      const float *x, float *out)
{
    const gantry_operand *weights = node->inputs[1];
    const float *weight = gantry_operand_address(weights, run->launch);
    int64_t width = node->output->shape[2];
    int64_t first = tile->column / width;
    int64_t end = first + tile->columns / width;
    for (int64_t row = tile->row; row < tile->row + tile->rows; row++) {
        for (int64_t head = first; head < end; head++, x += width, out += width) {
            run->kernels->normalize(out, x,
                                    weight + row * weights->strides[0] + head * weights->strides[1],
                                    NULL, width, (float)node->attributes->epsilon);
        }
    }
}

static void scatter(cpu_run *run, const gantry_node *node, const cpu_tile *tile, void *values)
{
    const gantry_operand *output = node->output;
    const gantry_operand *indices = node->inputs[1];
    cpu_view table = {gantry_operand_address(output, run->launch), output->dtype,
                      output->strides[0], output->strides[output->rank - 1]};
    cpu_view list = {gantry_operand_address(indices, run->launch), indices->dtype,
                     indices->strides[0], 0};
    cpu_view updates = {values, output->dtype, tile->columns, 1};
    for (int64_t row = 0; row < tile->rows; row++) {
        int64_t index = cpu_read_index(run, node, cpu_view_at(&list, tile->row + row, 0),
                                       cpu_extent(run, output, 0));
        if (index >= 0) {
            cpu_view to = cpu_view_from(&table, index, tile->column);
            cpu_view from = cpu_view_from(&updates, row, 0);
            run->kernels->move(&to, &from, 1, tile->columns);
        }
    }
}

void cpu_aim_ahead(const cpu_run *run, const cpu_expression *expression, const cpu_tile *tile)
{
    cpu_ahead *ahead = tile->ahead;
    ahead->count = 0;
    for (int i = 0; i < expression->count && ahead->count < CPU_AHEAD_STREAMS; i++) {
        const cpu_instruction *instruction = &expression->code[i];
        if (instruction->operand && instruction->column_stride == 1 &&
            (tile->rows == 1 || instruction->row_stride == tile->columns)) {
            cpu_view view = view_of(run, instruction, expression->outer_axes, tile);
            int64_t bytes = tile->rows * tile->columns * cpu_dtype_size(view.dtype);
            ahead->next[ahead->count] = (const char *)view.data + bytes;
            ahead->shares[ahead->count++] = bytes / expression->computations;
        }
    }
}

static __attribute__((noinline)) void fetch_share(cpu_ahead *ahead)
{
    for (int i = 0; i < ahead->count; i++) {
        for (int64_t offset = 0; offset < ahead->shares[i]; offset += CPU_CACHE_LINE) {
            __builtin_prefetch(ahead->next[i] + offset, 0, 2);
        }
        ahead->next[i] += ahead->shares[i];
    }
}

void cpu_evaluate(cpu_run *run, const cpu_expression *expression, cpu_tile *tile)
{
    if (cpu_is_copy(expression)) {
        cpu_view from = view_of(run, &expression->code[0], expression->outer_axes, tile);
        cpu_view to = view_of(run, &expression->code[1], expression->outer_axes, tile);
        if (to.data != from.data || to.row_stride != from.row_stride ||
            to.column_stride != from.column_stride) {
            run->kernels->move(&to, &from, tile->rows, tile->columns);
        }
        return;
    }
    void *values[CPU_MAX_INSTRUCTIONS];
    int64_t count = tile->rows * tile->columns;
    for (int i = 0; i < expression->count; i++) {
        const cpu_instruction *instruction = &expression->code[i];
        const int16_t *inputs = instruction->inputs;
        void *result = tile->scratch + instruction->slot;
        cpu_view view = {0};
        if (instruction->operand) {
            view = view_of(run, instruction, expression->outer_axes, tile);
            result = is_contiguous(&view, tile) ? view.data : result;
        }
        values[i] = result;
        switch (instruction->kind) {
        case CPU_LOAD:
            load(run, &view, tile, result);
            break;
        case CPU_LOAD_UNIFORM:
            if (count > tile->filled && result != view.data) {
                run->kernels->move(&(cpu_view){result, view.dtype, 0, 1}, &view, 1, count);
            }
            break;
        case CPU_LOAD_ANCHOR:
            values[i] = load(run, &tile->anchors[instruction->anchor], tile, result);
            break;
        case CPU_COMPUTE:
            if (tile->ahead) {
                fetch_share(tile->ahead);
            }
            instruction->kernel(
                result, (const void *[]){values[inputs[0]], values[inputs[1]], values[inputs[2]]},
                count);
            break;
        case CPU_ROTATE:
            rotate(run, instruction->node, tile, values[inputs[0]], result);
            break;
        case CPU_NORMALIZE:
            normalize(run, instruction->node, tile, values[inputs[0]], result);
            break;
        case CPU_PASS:
            values[i] = values[inputs[0]];
            break;
        case CPU_SCATTER:
            scatter(run, instruction->node, tile, values[inputs[0]]);
            break;
        }
        if (instruction->stores && values[i] != view.data) {
            cpu_view from = {values[i], view.dtype, tile->columns, 1};
            run->kernels->move(&view, &from, tile->rows, tile->columns);
        }
    }
    tile->filled = cpu_max(tile->filled, count);
}
