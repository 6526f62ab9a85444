/* The ops that work along one axis: gather, scatter, reduce, scan, softmax and the norms. */
#include "lower.h"
#include "sources.h"

enum { BLOCK_THREADS = 256, PIECE_SHARE = 32, SCANNED_SHARE = 8, MOST_SCANNED_PIECES = 256 };
enum { MOST_UNSHARED_COLUMNS = 16 }; /* of a row that one thread normalizes */

static int block_threads(const gpu_list *list)
{
    return (int)least(BLOCK_THREADS, list->target->most_threads);
}

static void define_along(gpu_writer *writer, const char *name, const gantry_operand *operand,
                         int axis)
{
    gpu_define_rows(writer, name, operand, ALL_AXES & ~AXIS(axis), axis);
}

void gpu_lower_indexed(gpu_list *list, const gantry_node *node)
{
    bool scatters = node->op == GANTRY_OP_SCATTER;
    const gantry_operand *table = scatters ? node->output : node->inputs[0];
    const gantry_operand *slices = scatters ? node->inputs[2] : node->output;
    const gantry_operand *indices = node->inputs[1];
    int axis = node->attributes->axis;
    unsigned inner = ALL_AXES & ~AXES_BELOW(axis + 1);

    gpu_writer writer;
    gpu_begin(&writer, list, scatters ? "scatter" : "gather");
    gpu_define(&writer, "SCATTERS", scatters);
    gpu_define(&writer, "PACKED", table->layout != NULL);
    gpu_define_status(&writer);
    gpu_define_operand(&writer, "TABLE", table);
    gpu_define_offset(&writer, "TABLE", "OUTER", table, AXES_BELOW(axis));
    gpu_define_offset(&writer, "TABLE", "ENTRY", table, AXIS(axis));
    gpu_define_offset(&writer, "TABLE", "INNER", table, inner);
    gpu_define_count(&writer, "ENTRIES", table, AXIS(axis));
    gpu_define_count(&writer, "INNER", table, inner);
    gpu_define_operand(&writer, "INDICES", indices);
    gpu_define_offset(&writer, "INDICES", "AT", indices, ALL_AXES);
    gpu_define_count(&writer, "INDEX_COUNT", indices, ALL_AXES);
    gpu_define_operand(&writer, "SLICES", slices);
    gpu_define_offset(&writer, "SLICES", "AT", slices, ALL_AXES);
    gpu_define_count(&writer, "ELEMENTS", slices, ALL_AXES);
    if (table->layout) {
        gpu_define_layouts(&writer, 1, &table->layout, table->shape[1]);
    }
    gpu_include(&writer, source_indexed);
    int threads = block_threads(list);
    int64_t blocks = divide_up(gpu_elements(slices, ALL_AXES), threads);
    gpu_finish(&writer, threads, gpu_useful_blocks(list, blocks), 1);
}

/* One launch of fold.kernel. */
typedef struct fold {
    const gantry_node *node;
    const gantry_operand *input;
    const gantry_operand *factors; /* of the input's shape, or NULL */
    const gantry_operand *output;
    int axis;
    int lanes;
    bool lanes_adjacent;
    int64_t pieces;
    const gantry_operand *totals; /* of the pieces of a scan, if an earlier launch found them */
    bool resumes;                 /* the input is the pieces of an earlier launch */
    gpu_address positions;
} fold;

static bool finds_position(const gantry_node *node)
{
    return node->attributes->reduction >= GANTRY_REDUCE_ARGMIN;
}

static void define_reduction(gpu_writer *writer, const gantry_node *node)
{
    static const char *const operations[] = {"add",     "multiply", "minimum",
                                             "maximum", "minimum",  "maximum"};
    const gpu_type *type = gpu_type_of(node->inputs[0]->dtype);
    const char *identities[] = {"0", "1", type->highest, type->lowest, type->highest, type->lowest};
    gantry_reduction reduction = node->attributes->reduction;
    gpu_emit(writer, "#define COMBINE op_%s\n#define IDENTITY TO(X_TYPE, %s)\n",
             operations[reduction], identities[reduction]);
    gpu_define(writer, "FINDS_POSITION", finds_position(node));
    gpu_define(writer, "SCANS", node->op == GANTRY_OP_SCAN);
}

static int64_t fold_blocks(const gpu_list *list, const fold *self)
{
    int64_t rows = gpu_elements(self->input, ALL_AXES & ~AXIS(self->axis));
    return gpu_useful_blocks(list, divide_up(rows, block_threads(list) / self->lanes));
}

static int64_t count_distinct(const gantry_operand *operand)
{
    int64_t count = 1;
    for (int axis = 0; axis < operand->rank; axis++) {
        count *= operand->strides[axis] ? operand->shape[axis] : 1;
    }
    return count;
}

/* Threads share a row if its elements are neighbours, or if there are too few rows to go round. */
static void choose_lanes(const gpu_list *list, fold *self)
{
    int threads = block_threads(list);
    int64_t length = self->input->shape[self->axis];
    int64_t rows = gpu_elements(self->input, ALL_AXES & ~AXIS(self->axis));
    int64_t idle = (int64_t)list->target->units * threads / greatest(rows, 1);
    const gantry_operand *larger =
        self->factors && count_distinct(self->factors) > count_distinct(self->input) ? self->factors
                                                                                     : self->input;
    self->lanes_adjacent = larger->strides[self->axis] == 1 || rows < 32;
    self->lanes = self->lanes_adjacent ? power_of_two(length / 4, threads)
                                       : power_of_two(least(length / 4, idle), threads / 32);
    self->pieces = 1;
}

static void launch_fold(gpu_list *list, const fold *self)
{
    gpu_writer writer;
    gpu_begin(&writer, list, self->node->op == GANTRY_OP_SCAN ? "scan" : "reduce");
    define_along(&writer, "X", self->input, self->axis);
    define_along(&writer, "Y", self->output, self->axis);
    gpu_define_count(&writer, "ROWS", self->input, ALL_AXES & ~AXIS(self->axis));
    gpu_define_count(&writer, "LENGTH", self->input, AXIS(self->axis));
    gpu_define(&writer, "LANES", self->lanes);
    gpu_define(&writer, "LANES_ADJACENT", self->lanes_adjacent);
    gpu_define(&writer, "PIECES", self->pieces);
    if (self->factors) {
        define_along(&writer, "FACTORS", self->factors, self->axis);
    }
    gpu_define(&writer, "HAS_TOTALS", self->totals != NULL);
    if (self->totals) {
        define_along(&writer, "TOTALS", self->totals, self->axis);
    }
    if (finds_position(self->node) && (self->resumes || self->pieces > 1)) {
        gpu_define_address(&writer, "POSITIONS", self->positions);
    }
    gpu_emit(&writer, "#define POSITION(row, i) %s\n",
             self->resumes && finds_position(self->node)
                 ? "TO(isize, load_i64(POSITIONS, X_ROW(row) + (i)))"
                 : "(i)");
    writer.wide |= self->node->inputs[0]->shape[self->axis] > INT32_MAX;
    define_reduction(&writer, self->node);
    gpu_include(&writer, source_fold);
    gpu_finish(&writer, block_threads(list), fold_blocks(list, self), self->pieces);
}

/* The input's shape with `pieces` along the axis, in scratch, unrounded, with that axis fastest. */
static gantry_operand allocate_pieces(gpu_list *list, fold *self)
{
    gantry_operand pieces = *self->input;
    pieces.dtype = gpu_type_of(pieces.dtype)->bytes >= 4 ? pieces.dtype
                   : is_float(pieces.dtype)              ? GANTRY_F32
                   : pieces.dtype < GANTRY_U8            ? GANTRY_I32
                                                         : GANTRY_U32;
    pieces.shape[self->axis] = self->pieces;
    pieces.sizes[self->axis] = GANTRY_FIXED;
    int64_t count = self->pieces;
    for (int axis = pieces.rank - 1; axis >= 0; axis--) {
        pieces.strides[axis] = axis == self->axis ? 1 : count;
        count *= axis == self->axis ? 1 : pieces.shape[axis];
    }
    gpu_place_in_scratch(list, &pieces, count);
    if (finds_position(self->node)) {
        self->positions = gpu_scratch(list, count * (int64_t)sizeof(int64_t));
    }
    return pieces;
}

void gpu_lower_fold(gpu_list *list, const gantry_node *node)
{
    fold self = {.node = node,
                 .input = node->inputs[0],
                 .factors = node->input_count > 1 ? node->inputs[1] : NULL,
                 .output = node->output,
                 .axis = node->attributes->axis};
    choose_lanes(list, &self);
    int64_t wanted = (int64_t)list->target->units * 8 / greatest(fold_blocks(list, &self), 1);
    bool scans = node->op == GANTRY_OP_SCAN;
    int64_t count =
        least(scans ? least(wanted, MOST_SCANNED_PIECES) : wanted,
              self.input->shape[self.axis] / self.lanes / (scans ? SCANNED_SHARE : PIECE_SHARE));
    if (count < 2) {
        launch_fold(list, &self);
        return;
    }
    self.pieces = count;
    gantry_operand pieces = allocate_pieces(list, &self);
    self.output = &pieces;
    launch_fold(list, &self);
    self.output = node->output;
    if (scans) {
        self.totals = &pieces;
    } else {
        self.input = &pieces;
        self.factors = NULL;
        self.resumes = true;
        choose_lanes(list, &self);
    }
    launch_fold(list, &self);
}

void gpu_lower_normalize(gpu_list *list, const gantry_node *node)
{
    static const char *const names[] = {"X", "WEIGHT", "BIAS"};
    const gantry_operand *x = node->inputs[0];
    int axis = x->rank - 1;
    gpu_writer writer;
    gpu_begin(&writer, list, "normalize");
    for (int i = 0; i < least(node->input_count, COUNT(names)); i++) {
        define_along(&writer, names[i], node->inputs[i], axis);
    }
    define_along(&writer, "Y", node->output, axis);
    gpu_define_count(&writer, "ROWS", x, AXES_BELOW(axis));
    gpu_define_count(&writer, "LENGTH", x, AXIS(axis));
    gpu_define(&writer, "SOFTMAX", node->op == GANTRY_OP_SOFTMAX);
    gpu_define(&writer, "CENTRES", node->op == GANTRY_OP_LAYER_NORM);
    gpu_define_real(&writer, "EPSILON", x->dtype, node->attributes->epsilon);
    int threads = power_of_two(greatest(x->shape[axis] / 4, 32), list->target->most_threads);
    int lanes = x->shape[axis] <= MOST_UNSHARED_COLUMNS ? 1 : threads;
    gpu_define(&writer, "LANES", lanes);
    gpu_include(&writer, source_normalize);
    int64_t blocks = divide_up(gpu_elements(x, AXES_BELOW(axis)), threads / lanes);
    gpu_finish(&writer, threads, gpu_useful_blocks(list, blocks), 1);
}
