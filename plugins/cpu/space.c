#include "plugins/cpu/space.h"

enum { CHUNK = 256 };

void cpu_space_start(cpu_space *space, const cpu_run *run, int count,
                     const gantry_operand *const *operands)
{
    space->operand_count = count;
    space->rank = 0;
    space->rows = 1;
    space->columns = 1;
    for (int i = 0; i < count; i++) {
        space->origins[i] =
            (cpu_view){gantry_operand_address(operands[i], run->launch), operands[i]->dtype, 0, 1};
    }
}

void cpu_space_add(cpu_space *space, int64_t extent, const int64_t *strides)
{
    if (extent == 1) {
        return;
    }
    bool continues = true;
    for (int i = 0; i < space->operand_count; i++) {
        continues &= space->origins[i].column_stride == strides[i] * extent;
        space->strides[space->rank][i] = space->origins[i].column_stride;
        space->origins[i].column_stride = strides[i];
    }
    if (!continues && space->columns != 1) {
        space->shape[space->rank++] = space->columns;
        space->rows *= space->columns;
        space->columns = 1;
    }
    space->columns *= extent;
}

void cpu_space_across(cpu_space *space, const cpu_run *run, int count,
                      const gantry_operand *const *operands, uint32_t omitted)
{
    cpu_space_start(space, run, count, operands);
    for (int axis = 0; axis < operands[0]->rank; axis++) {
        int64_t strides[CPU_SPACE_OPERANDS] = {0};
        for (int i = 0; i < count; i++) {
            strides[i] = operands[i]->strides[axis];
        }
        cpu_space_add(space, omitted >> axis & 1 ? 1 : cpu_extent(run, operands[0], axis), strides);
    }
}

int64_t cpu_space_locate(const cpu_space *space, int64_t row, int64_t column, cpu_view *views)
{
    int64_t offsets[CPU_SPACE_OPERANDS] = {0};
    int64_t even_rows = 1;
    for (int axis = space->rank - 1; axis >= 0; axis--) {
        int64_t index = row;
        if (axis > 0) {
            index = row % space->shape[axis];
            row /= space->shape[axis];
        }
        even_rows = axis == space->rank - 1 ? space->shape[axis] - index : even_rows;
        for (int i = 0; i < space->operand_count; i++) {
            offsets[i] += index * space->strides[axis][i];
        }
    }
    for (int i = 0; i < space->operand_count; i++) {
        views[i] = space->origins[i];
        views[i].data =
            (char *)cpu_view_at(&views[i], 0, column) + offsets[i] * cpu_dtype_size(views[i].dtype);
        views[i].row_stride = space->rank ? space->strides[space->rank - 1][i] : 0;
    }
    return even_rows;
}

void cpu_space_line(const cpu_space *space, int64_t index, const gantry_operand *const *operands,
                    int axis, cpu_view *views)
{
    cpu_space_locate(space, index / space->columns, index % space->columns, views);
    for (int i = 0; i < space->operand_count; i++) {
        views[i].column_stride = operands[i]->strides[axis];
    }
}

/* At least one of the views is contiguous. */
static void convert(const cpu_kernels *kernels, const cpu_view *to, const cpu_view *from,
                    int64_t count)
{
    if (to->dtype == from->dtype) {
        kernels->move(to, from, 1, count);
        return;
    }
    cpu_map_kernel *kernel = kernels->convert[from->dtype][to->dtype];
    if (to->column_stride == 1 && from->column_stride == 1) {
        kernel(to->data, (const void *[]){from->data}, count);
        return;
    }
    uint64_t buffer[CHUNK];
    for (int64_t start = 0; start < count; start += CHUNK) {
        int64_t part = cpu_min(CHUNK, count - start);
        cpu_view target = cpu_view_from(to, 0, start);
        cpu_view source = cpu_view_from(from, 0, start);
        if (to->column_stride == 1) {
            kernels->move(&(cpu_view){buffer, from->dtype, 0, 1}, &source, 1, part);
            kernel(target.data, (const void *[]){buffer}, part);
        } else {
            kernel(buffer, (const void *[]){source.data}, part);
            kernels->move(&target, &(cpu_view){buffer, to->dtype, 0, 1}, 1, part);
        }
    }
}

const void *cpu_read(const cpu_kernels *kernels, const cpu_view *from, int64_t count,
                     gantry_dtype dtype, void *buffer)
{
    if (cpu_is_plain(from, dtype)) {
        return from->data;
    }
    convert(kernels, &(cpu_view){buffer, dtype, 0, 1}, from, count);
    return buffer;
}

void cpu_read_rows(const cpu_kernels *kernels, const cpu_view *from, int64_t rows, int64_t columns,
                   float *to, int64_t pitch)
{
    if (pitch == columns && from->row_stride == columns * from->column_stride) {
        columns *= rows;
        rows = cpu_min(rows, 1);
    }
    if (from->dtype == GANTRY_F32) {
        kernels->move(&(cpu_view){to, GANTRY_F32, pitch, 1}, from, rows, columns);
        return;
    }
    for (int64_t row = 0; row < rows; row++) {
        cpu_view source = cpu_view_from(from, row, 0);
        cpu_read(kernels, &source, columns, GANTRY_F32, to + row * pitch);
    }
}

void cpu_write(const cpu_kernels *kernels, const cpu_view *to, int64_t count, gantry_dtype dtype,
               const void *values)
{
    if (values != to->data) {
        convert(kernels, to, &(cpu_view){(void *)values, dtype, 0, 1}, count);
    }
}
