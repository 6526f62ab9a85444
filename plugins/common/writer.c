#include "writer.h"

#include "sources.h"

#include <gantry/half.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCKS_PER_UNIT = 32 };

/* A number for the format NUMBER. In GLSL, one without a suffix has 32 bits whatever its size. */
#define NUMBER "%" PRId64 "%s"
#define NUMBER_OF(value) (value), imaxabs(value) > INT32_MAX ? "l" : ""

const gpu_type *gpu_type_of(gantry_dtype dtype)
{
    static const gpu_type types[] = {
        [GANTRY_F32] = {"f32", "f32", "f32", "-INFINITE", "INFINITE", 4},
        [GANTRY_F64] = {"f64", "f64", "f64", "-INFINITE", "INFINITE", 8},
        [GANTRY_F16] = {"f16", "f32", "f32", "-INFINITE", "INFINITE", 2},
        [GANTRY_BF16] = {"bf16", "f32", "f32", "-INFINITE", "INFINITE", 2},
        [GANTRY_I8] = {"i8", "i32", "u32", "-128", "127", 1},
        [GANTRY_I16] = {"i16", "i32", "u32", "-32768", "32767", 2},
        [GANTRY_I32] = {"i32", "i32", "u32", "0x80000000u", "0x7fffffff", 4},
        [GANTRY_I64] = {"i64", "i64", "u64", "0x8000000000000000ul", "0x7ffffffffffffffful", 8},
        [GANTRY_U8] = {"u8", "u32", "u32", "0", "255", 1},
        [GANTRY_U16] = {"u16", "u32", "u32", "0", "65535", 2},
        [GANTRY_U32] = {"u32", "u32", "u32", "0", "0xffffffffu", 4},
        [GANTRY_U64] = {"u64", "u64", "u64", "0", "0xfffffffffffffffful", 8},
        [GANTRY_BOOL] = {"bool", "u32", "u32", "0", "1", 1},
    };
    return &types[dtype];
}

int64_t gpu_elements(const gantry_operand *operand, unsigned axes)
{
    int64_t count = 1;
    for (int axis = 0; axis < operand->rank; axis++) {
        count *= axes & AXIS(axis) ? operand->shape[axis] : 1;
    }
    return count;
}

bool gpu_is_fixed(const gantry_operand *operand, unsigned axes)
{
    for (int axis = 0; axis < operand->rank; axis++) {
        if ((axes & AXIS(axis)) && operand->sizes[axis] != GANTRY_FIXED) {
            return false;
        }
    }
    return true;
}

bool gpu_has_aligned_rows(const gantry_operand *operand)
{
    int last = operand->rank - 1;
    for (int axis = 0; axis < last; axis++) {
        int64_t bytes = operand->strides[axis] * gpu_type_of(operand->dtype)->bytes;
        if (operand->shape[axis] > 1 && bytes % 16 != 0) {
            return false;
        }
    }
    return operand->strides[last] == 1 && operand->offset % 16 == 0;
}

void gpu_begin(gpu_writer *writer, gpu_list *list, const char *name)
{
    *writer = (gpu_writer){.list = list, .name = name, .resident_blocks = 1};
    if (!list->measuring) {
        writer->stream = open_memstream(&writer->text, &writer->length);
        list->failed |= writer->stream == NULL;
    }
}

void gpu_emit(gpu_writer *writer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (writer->stream && vfprintf(writer->stream, format, arguments) < 0) {
        writer->list->failed = true;
    }
    va_end(arguments);
}

void gpu_include(gpu_writer *writer, const char *source)
{
    gpu_emit(writer, "%s", source);
}

static char *end_text(gpu_writer *writer)
{
    if (writer->stream && (fclose(writer->stream) != 0 || !writer->text)) {
        writer->list->failed = true;
    }
    return writer->text;
}

/* What the prelude needs is known only once the rest is written. */
static char *whole_source(gpu_writer *body, int threads)
{
    gpu_writer whole;
    gpu_begin(&whole, body->list, body->name);
    gpu_emit(&whole, "#define KERNEL_NAME gantry_%s\n#define isize %s\n#define usize %s\n",
             body->name, body->wide ? "i64" : "i32", body->wide ? "u64" : "u32");
    gpu_define(&whole, "THREADS", threads);
    gpu_define(&whole, "IS_BRIEF", body->is_brief);
    gpu_define(&whole, "RESIDENT_BLOCKS", body->resident_blocks);
    gpu_define(&whole, "SHUFFLE_WIDTH", body->list->target->shuffle_width);
    gpu_define(&whole, "ARGUMENT_COUNT", body->step.argument_count);
    gpu_emit(&whole, "#define EACH_ARGUMENT(X) X(0)");
    for (int i = 1; i < body->step.argument_count; i++) {
        gpu_emit(&whole, ", X(%d)", i);
    }
    gpu_emit(&whole, "\n");
    if (body->has_sizes) {
        gpu_emit(&whole, "#define SIZES arguments.at[%d]\n", body->step.argument_count - 1);
    }
    const char *text = end_text(body);
    gpu_emit(&whole, "%s%s%s", body->list->target->prelude, source_base, text ? text : "");
    free(body->text);
    return end_text(&whole);
}

void gpu_finish(gpu_writer *writer, int threads, int64_t blocks_x, int64_t blocks_y)
{
    gpu_list *list = writer->list;
    gpu_step *step = &writer->step;
    if (writer->has_sizes) {
        step->arguments[step->argument_count++] = (gpu_address){list->split->parameter_buffer, 0};
    }
    char *source = whole_source(writer, threads);
    if (list->measuring || list->failed || blocks_x == 0 || blocks_y == 0) {
        free(source);
        return;
    }
    step->kernel = gpu_add_kernel(list, writer->name, source, threads);
    step->blocks[0] = (uint32_t)blocks_x;
    step->blocks[1] = (uint32_t)blocks_y;
    gpu_add_step(list, step);
}

int64_t gpu_useful_blocks(const gpu_list *list, int64_t wanted)
{
    return least(wanted, (int64_t)list->target->units * BLOCKS_PER_UNIT);
}

void gpu_emit_argument(gpu_writer *writer, gpu_address address)
{
    writer->step.arguments[writer->step.argument_count] = address;
    gpu_emit(writer, "arguments.at[%d]", writer->step.argument_count++);
}

void gpu_emit_count(gpu_writer *writer, const gantry_operand *operand, unsigned axes)
{
    writer->wide |= gpu_elements(operand, axes) > GPU_NARROW_LIMIT;
    gpu_emit(writer, "(TO(isize, 1)");
    for (int axis = 0; axis < operand->rank; axis++) {
        if (!(axes & AXIS(axis))) {
            continue;
        }
        if (operand->sizes[axis] == GANTRY_FIXED) {
            gpu_emit(writer, " * " NUMBER, NUMBER_OF(operand->shape[axis]));
        } else {
            gpu_emit(writer, " * SIZE(%d)", operand->sizes[axis]);
            writer->has_sizes = true;
        }
    }
    gpu_emit(writer, ")");
}

static void emit_division(gpu_writer *writer, char sign, const gantry_operand *operand,
                          unsigned axes)
{
    gpu_emit(writer, " %c TO(usize, ", sign);
    gpu_emit_count(writer, operand, axes);
    gpu_emit(writer, ")");
}

static void note_reach(gpu_writer *writer, const gantry_operand *operand)
{
    int64_t reach = 0;
    for (int axis = 0; axis < operand->rank; axis++) {
        reach += greatest(operand->shape[axis] - 1, 0) * imaxabs(operand->strides[axis]);
    }
    writer->wide |= reach > GPU_NARROW_LIMIT || gpu_elements(operand, ALL_AXES) > GPU_NARROW_LIMIT;
}

/* Of these axes, those along which an index can move. */
static unsigned long_axes(const gantry_operand *operand, unsigned axes)
{
    unsigned found = 0;
    for (int axis = 0; axis < operand->rank; axis++) {
        found |= operand->shape[axis] > 1 ? AXIS(axis) : 0;
    }
    return axes & found;
}

void gpu_emit_offset(gpu_writer *writer, const gantry_operand *operand, unsigned axes,
                     const char *index)
{
    note_reach(writer, operand);
    gpu_emit(writer, "(TO(isize, 0)");
    unsigned inner = 0;
    for (unsigned left = long_axes(operand, axes); left != 0;) {
        /* Axes that follow on from each other in memory make one term. */
        int64_t stride = 0;
        unsigned run = 0;
        for (int axis = GANTRY_MAX_RANK - 1; axis >= 0; axis--) {
            if (!(left & AXIS(axis))) {
                continue;
            }
            if (run == 0) {
                stride = operand->strides[axis];
            } else if (!gpu_is_fixed(operand, run) ||
                       operand->strides[axis] != stride * gpu_elements(operand, run)) {
                break;
            }
            run |= AXIS(axis);
        }
        left &= ~run;
        gpu_emit(writer, " + TO(isize, TO(usize, %s)", index);
        emit_division(writer, '/', operand, inner);
        if (left != 0) {
            emit_division(writer, '%', operand, run);
        }
        gpu_emit(writer, ") * " NUMBER, NUMBER_OF(stride));
        inner |= run;
    }
    gpu_emit(writer, ")");
}

void gpu_define(gpu_writer *writer, const char *name, int64_t value)
{
    gpu_emit(writer, "#define %s " NUMBER "\n", name, NUMBER_OF(value));
}

/* As bits, which no locale changes. */
void gpu_define_real(gpu_writer *writer, const char *name, gantry_dtype dtype, double value)
{
    if (dtype == GANTRY_F64) {
        uint64_t bits;
        memcpy(&bits, &value, sizeof bits);
        gpu_emit(writer, "#define %s f64_from_bits(0x%" PRIx64 "ul)\n", name, bits);
    } else {
        gpu_emit(writer, "#define %s f32_from_bits(0x%xu)\n", name, gantry_f32_bits((float)value));
    }
}

void gpu_define_table(gpu_writer *writer, const char *name, int count, const int64_t *values)
{
    gpu_emit(writer, "#define %s(i) (", name);
    for (int i = 1; i < count; i++) {
        if (values[i] != values[0]) {
            gpu_emit(writer, "(i) == %d ? " NUMBER " : ", i, NUMBER_OF(values[i]));
        }
    }
    gpu_emit(writer, NUMBER ")\n", NUMBER_OF(values[0]));
}

void gpu_define_ranges(gpu_writer *writer, const char *name, int count, const int64_t *firsts)
{
    gpu_emit(writer, "#define %s(i) (", name);
    for (int i = count - 1; i > 0; i--) {
        gpu_emit(writer, "(i) >= %" PRId64 " ? %d : ", firsts[i], i);
    }
    gpu_emit(writer, "0)\n");
}

void gpu_define_address(gpu_writer *writer, const char *name, gpu_address address)
{
    gpu_emit(writer, "#define %s ", name);
    gpu_emit_argument(writer, address);
    gpu_emit(writer, "\n");
}

void gpu_define_count(gpu_writer *writer, const char *name, const gantry_operand *operand,
                      unsigned axes)
{
    gpu_emit(writer, "#define %s ", name);
    gpu_emit_count(writer, operand, axes);
    gpu_emit(writer, "\n");
}

void gpu_define_offset(gpu_writer *writer, const char *name, const char *suffix,
                       const gantry_operand *operand, unsigned axes)
{
    gpu_emit(writer, "#define %s_%s(i) ", name, suffix);
    gpu_emit_offset(writer, operand, axes, "i");
    gpu_emit(writer, "\n");
}

void gpu_define_operand(gpu_writer *writer, const char *name, const gantry_operand *operand)
{
    const gpu_type *type = gpu_type_of(operand->dtype);
    gpu_define_address(writer, name, gpu_address_of(operand));
    gpu_emit(writer, "#define %s_TYPE %s\n#define %s_UNSIGNED %s\n", name, type->held, name,
             type->wrapping);
    gpu_emit(writer, "#define %s_LOAD(i) load_%s(%s, i)\n", name, type->name, name);
    gpu_emit(writer, "#define %s_STORE(i, x) store_%s(%s, i, x)\n", name, type->name, name);
}

void gpu_define_rows(gpu_writer *writer, const char *name, const gantry_operand *operand,
                     unsigned row_axes, int axis)
{
    gpu_define_operand(writer, name, operand);
    gpu_define_offset(writer, name, "ROW", operand, row_axes);
    gpu_define_offset(writer, name, "COLUMN", operand, AXIS(axis));
}

void gpu_define_quads(gpu_writer *writer, const char *name, const gantry_operand *operand)
{
    bool aligned = operand->dtype == GANTRY_F32 && gpu_has_aligned_rows(operand);
    gpu_emit(writer, "#define %s_QUADS_ALIGNED %d\n#define %s_QUAD(at, column) ", name, aligned,
             name);
    if (aligned) {
        gpu_emit(writer, "READ(floats4, %s, TO(usize, (at) + (column)) / 4u)\n", name);
        return;
    }
    for (int i = 0; i < 4; i++) {
        gpu_emit(writer, "%sTO(f32, %s_LOAD((at) + %s_COLUMN((column) + %d)))",
                 i == 0 ? "make_floats4(" : ", ", name, name, i);
    }
    gpu_emit(writer, ")\n");
}

void gpu_define_layouts(gpu_writer *writer, int count, const gantry_layout *const *layouts,
                        int64_t columns)
{
    static const char *const names[] = {
        "LAYOUT_LOW",          "LAYOUT_HIGH",       "LAYOUT_ZERO",         "LAYOUT_GROUP",
        "LAYOUT_BLOCK",        "LAYOUT_MINIMUMS",   "LAYOUT_LEVELS",       "LAYOUT_SHARES_BYTES",
        "TILE_HIGH",           "TILE_GROUP_SCALES", "TILE_GROUP_MINIMUMS", "TILE_BLOCK_SCALES",
        "TILE_BLOCK_MINIMUMS", "TILE_BYTES"};
    int64_t tables[COUNT(names)][GANTRY_GROUP_MAX_ANCHORS] = {{0}};
    bool has_levels = false;
    bool shares_bytes = false;
    for (int kind = 0; kind < count; kind++) {
        const gantry_layout *layout = layouts[kind];
        has_levels |= layout->has_levels;
        shares_bytes |= layout->shares_bytes;
        gantry_tile tile = gantry_layout_tile(layout, columns);
        const int64_t values[COUNT(names)] = {layout->low_bits,
                                              layout->high_bits,
                                              layout->zero,
                                              layout->group_columns,
                                              layout->block_columns,
                                              layout->has_minimums,
                                              layout->has_levels,
                                              layout->shares_bytes,
                                              (int64_t)tile.high,
                                              (int64_t)tile.group_scales,
                                              (int64_t)tile.group_minimums,
                                              (int64_t)tile.block_scales,
                                              (int64_t)tile.block_minimums,
                                              (int64_t)tile.bytes};
        for (size_t i = 0; i < COUNT(names); i++) {
            tables[i][kind] = values[i];
        }
    }
    for (size_t i = 0; i < COUNT(names); i++) {
        gpu_define_table(writer, names[i], count, tables[i]);
    }
    if (shares_bytes) {
        gpu_define(writer, "ANY_SHARES_BYTES", 1);
    }
    if (has_levels) {
        gpu_emit(writer, "#define LEVELS %#xu, %#xu, %#xu, %#xu\n", GANTRY_LEVELS);
    }
    gpu_include(writer, source_packed);
}

void gpu_define_status(gpu_writer *writer)
{
    if (!writer->has_status) {
        gpu_define_address(writer, "STATUS", (gpu_address){GPU_STATUS_BUFFER, 0});
    }
    writer->has_status = true;
}
