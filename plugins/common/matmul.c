/* A matmul group runs as a matvec, by the API's own kernels, or else stage by stage. */
#include "lower.h"
#include "sources.h"

#include <inttypes.h>

/* Up to here, reading the weights once for each row beats the tiled kernel. */
enum { MATVEC_ROWS = 16 };

enum { LEAST_PIECE_COLUMNS = 256, TILE_SIDE = 64, MOST_THIN_RESULTS = 3 * TILE_SIDE };

/* The fast kernels count rows and columns in 32 bits. */
#define MOST_EXTENT (INT64_C(1) << 24)

static bool is_narrow_float(gantry_dtype dtype)
{
    return is_float(dtype) && dtype != GANTRY_F64;
}

static bool suits_product(const gantry_operand *weights, const gantry_operand *first)
{
    int last = weights->rank - 1;
    if (!gpu_is_fixed(weights, ALL_AXES) || gpu_elements(weights, AXES_BELOW(last - 1)) != 1 ||
        gpu_elements(weights, ALL_AXES) == 0 || weights->shape[last - 1] > MOST_EXTENT ||
        weights->shape[last] > MOST_EXTENT) {
        return false;
    }
    if (weights->layout || first->layout) {
        return weights->layout && first->layout;
    }
    return weights->dtype == first->dtype && is_narrow_float(weights->dtype) &&
           gpu_has_aligned_rows(weights) && weights->shape[last] % 8 == 0;
}

static bool describe_product(const gantry_group *group, const gantry_node *norm,
                             gpu_product *product)
{
    const gantry_node *const *anchors = group->nodes + group->prologue_count;
    const gantry_operand *input = (norm ? norm : anchors[0])->inputs[0];
    *product = (gpu_product){.expression = gpu_expression_of(group),
                             .input = input,
                             .norm = norm,
                             .rows = gpu_elements(input, AXES_BELOW(input->rank - 1)),
                             .columns = input->shape[input->rank - 1],
                             .precision = GANTRY_PRECISION_INT8,
                             .packed = anchors[0]->inputs[1]->layout != NULL,
                             .constant_weights = !norm || norm->inputs[1]->constant};
    bool suits = is_narrow_float(input->dtype) && product->rows > 0 && product->rows <= MOST_EXTENT;
    for (int i = 0; i < group->anchor_count; i++) {
        const gantry_operand *weights = anchors[i]->inputs[1];
        product->weights[i] = weights;
        product->constant_weights &= weights->constant;
        if (anchors[i]->attributes->precision < product->precision) {
            product->precision = anchors[i]->attributes->precision;
        }
        suits &= suits_product(weights, product->weights[0]);
    }
    return suits;
}

static bool lower_fused(gpu_list *list, const gantry_group *group, const gantry_node *norm)
{
    const gpu_target *target = list->target;
    gpu_product product;
    if (!describe_product(group, norm, &product)) {
        return false;
    }
    /* With packed weights, a matvec's second row finds them in the cache. */
    return (product.rows <= (product.packed ? 2 : 1) && gpu_lower_matvec(list, &product)) ||
           (target->lower_product && target->lower_product(list, &product)) ||
           (product.rows <= MATVEC_ROWS && gpu_lower_matvec(list, &product));
}

static void define_matrices(gpu_writer *writer, const char *name, const gantry_operand *operand)
{
    int last = operand->rank - 1;
    gpu_define_rows(writer, name, operand, AXIS(last - 1), last);
    gpu_define_offset(writer, name, "MATRIX", operand, AXES_BELOW(last - 1));
    gpu_emit(writer, "#define %s_ALONG_ROWS %d\n", name,
             imaxabs(operand->strides[last]) <= imaxabs(operand->strides[last - 1]));
}

/* Row-major results, one after the other, as a row for each piece. */
static gantry_operand as_pieces(const gantry_operand *results, int64_t pieces)
{
    gantry_operand rows = *results;
    rows.rank = 2;
    rows.shape[0] = pieces;
    rows.shape[1] = rows.strides[0] = gpu_elements(results, ALL_AXES);
    rows.strides[1] = 1;
    rows.sizes[0] = rows.sizes[1] = GANTRY_FIXED;
    return rows;
}

static void add_up(gpu_list *list, const gantry_operand *terms, const gantry_operand *factors,
                   int axis, const gantry_operand *total)
{
    gantry_attributes attributes = {.axis = axis, .reduction = GANTRY_REDUCE_SUM};
    gpu_lower_fold(list, &(gantry_node){.op = GANTRY_OP_REDUCE,
                                        .input_count = factors ? 2 : 1,
                                        .inputs = (const gantry_operand *[]){terms, factors},
                                        .output = total,
                                        .attributes = &attributes});
}

/* An operand in the shape of the result, with the terms along one more axis. */
static gantry_operand as_terms(const gantry_operand *operand, const gantry_operand *result,
                               int own_axis)
{
    int last = result->rank - 1;
    gantry_operand terms = *operand;
    terms.rank++;
    terms.shape[last + 1] = operand->shape[last];
    terms.sizes[last + 1] = operand->sizes[last];
    terms.strides[last + 1] = operand->strides[last];
    for (int axis = last - 1; axis <= last; axis++) {
        terms.shape[axis] = result->shape[axis];
        terms.sizes[axis] = result->sizes[axis];
        terms.strides[axis] = axis == own_axis ? operand->strides[last - 1] : 0;
    }
    return terms;
}

/* Matrices that would leave tiles nearly empty are multiplied as a reduction. */
static bool lower_thin(gpu_list *list, const gantry_node *node)
{
    const gantry_operand *y = node->output;
    int last = y->rank - 1;
    if (node->inputs[1]->layout || y->rank == GANTRY_MAX_RANK ||
        least(y->shape[last - 1], TILE_SIDE) * least(y->shape[last], TILE_SIDE) >
            MOST_THIN_RESULTS) {
        return false;
    }
    gantry_operand terms = as_terms(node->inputs[0], y, last - 1);
    gantry_operand factors = as_terms(node->inputs[1], y, last);
    gantry_operand total = *y;
    total.shape[total.rank] = total.strides[total.rank] = 1;
    total.sizes[total.rank++] = GANTRY_FIXED;
    add_up(list, &terms, &factors, y->rank, &total);
    return true;
}

static void lower_tiled(gpu_list *list, const gantry_node *node)
{
    const gantry_operand *a = node->inputs[0];
    const gantry_operand *b = node->inputs[1];
    const gantry_operand *y = node->output;
    int last = y->rank - 1;
    int side = list->target->most_threads >= 256 ? 16 : 8;
    int64_t large_tiles = gpu_elements(y, ALL_AXES) / side / side / 64;
    bool large = large_tiles * 8 >= (int64_t)list->target->units * 7 &&
                 gpu_type_of(y->dtype)->bytes < 8 &&
                 least(y->shape[last], y->shape[last - 1]) > (int64_t)side * 4;
    int64_t tile = (int64_t)side * (large ? 8 : 4);
    int64_t tiles = gpu_elements(y, AXES_BELOW(last - 1)) * divide_up(y->shape[last - 1], tile) *
                    divide_up(y->shape[last], tile);
    /* Long sums are cut into pieces until there are blocks enough for the device. */
    int64_t pieces = least((int64_t)list->target->units * 2 / greatest(tiles, 1),
                           a->shape[last] / LEAST_PIECE_COLUMNS);
    pieces = tiles > 0 && gpu_is_fixed(y, ALL_AXES) ? greatest(pieces, 1) : 1;
    gantry_operand sums = *y;
    if (pieces > 1) {
        sums.dtype = is_narrow_float(y->dtype) ? GANTRY_F32 : y->dtype;
        gpu_place_in_scratch(list, &sums, pieces * gpu_elements(y, ALL_AXES));
    }

    gpu_writer writer;
    gpu_begin(&writer, list, "tiled");
    define_matrices(&writer, "A", a);
    define_matrices(&writer, "B", b);
    define_matrices(&writer, "Y", &sums);
    gpu_define(&writer, "PIECES", pieces);
    gpu_define(&writer, "PIECE_ELEMENTS", pieces > 1 ? gpu_elements(y, ALL_AXES) : 0);
    gpu_define_count(&writer, "MATRICES", y, AXES_BELOW(last - 1));
    gpu_define_count(&writer, "A_ROWS", y, AXIS(last - 1));
    gpu_define_count(&writer, "B_ROWS", y, AXIS(last));
    gpu_define_count(&writer, "COLUMNS", a, AXIS(last));
    gpu_define(&writer, "SIDE", side);
    gpu_define(&writer, "SHARE", tile / side);
    gpu_define(&writer, "INTEGERS", !is_float(y->dtype));
    gpu_define(&writer, "PACKED", b->layout != NULL);
    gpu_emit(&writer, "#define SUM Y_UNSIGNED\n");
    if (b->layout) {
        gpu_define_layouts(&writer, 1, &b->layout, b->shape[b->rank - 1]);
    }
    gpu_include(&writer, source_tiled);
    gpu_finish(&writer, side * side, gpu_useful_blocks(list, tiles), pieces);
    if (pieces > 1) {
        gantry_operand terms = as_pieces(&sums, pieces);
        gantry_operand total = as_pieces(y, 1);
        add_up(list, &terms, NULL, 0, &total);
    }
}

static void lower_alone(gpu_list *list, const gantry_node *anchor)
{
    const gantry_node *nodes[] = {anchor};
    gantry_group group = {
        .kind = GANTRY_GROUP_MATMUL, .node_count = 1, .nodes = nodes, .anchor_count = 1};
    uint64_t scratch_used = list->scratch_used;
    if (!lower_fused(list, &group, NULL) && !gpu_lower_as_windows(list, &group) &&
        !lower_thin(list, anchor)) {
        lower_tiled(list, anchor);
    }
    list->scratch_used = scratch_used;
}

/* A group whose anchors go to memory, for a later kernel to do the epilogue. */
typedef struct staged_group {
    gantry_group group;
    const gantry_node *nodes[GANTRY_GROUP_MAX_NODES];
    gantry_node anchors[GANTRY_GROUP_MAX_ANCHORS];
    gantry_operand results[GANTRY_GROUP_MAX_ANCHORS];
} staged_group;

static void store_anchors(gpu_list *list, const gantry_group *group, staged_group *staged)
{
    staged->group = *group;
    staged->group.nodes = staged->nodes;
    for (int i = 0; i < group->node_count; i++) {
        int anchor = i - group->prologue_count;
        staged->nodes[i] = group->nodes[i];
        if (anchor >= 0 && anchor < group->anchor_count && !group->nodes[i]->escapes) {
            gantry_operand *result = &staged->results[anchor];
            *result = *group->nodes[i]->output;
            gpu_place_in_scratch(list, result, gpu_elements(result, ALL_AXES));
            staged->anchors[anchor] = *group->nodes[i];
            staged->anchors[anchor].output = result;
            staged->anchors[anchor].escapes = true;
            staged->nodes[i] = &staged->anchors[anchor];
        }
    }
}

/* A head's sums come from several blocks, so its norm has to wait for a second kernel. */
static void lower_with_heads(gpu_list *list, const gantry_group *group)
{
    staged_group staged;
    store_anchors(list, group, &staged);
    gpu_expression expression = gpu_expression_of(&staged.group);
    staged.group.node_count = group->prologue_count + group->anchor_count;
    gpu_lower_matmul(list, &staged.group);
    gpu_writer writer;
    gpu_begin(&writer, list, "heads");
    gpu_finish_heads(&writer, &expression);
}

static void lower_apart(gpu_list *list, const gantry_group *group)
{
    staged_group staged;
    store_anchors(list, group, &staged);
    int anchors_end = group->prologue_count + group->anchor_count;
    for (int i = group->prologue_count; i < anchors_end; i++) {
        lower_alone(list, staged.nodes[i]);
    }
    if (anchors_end < group->node_count) {
        gpu_expression expression = gpu_expression_of(&staged.group);
        gpu_writer writer;
        gpu_begin(&writer, list, "epilogue");
        gpu_finish_map(&writer, &expression, GPU_ANCHORS_IN_MEMORY);
    }
}

void gpu_lower_matmul(gpu_list *list, const gantry_group *group)
{
    if (group->node_count == 1) {
        lower_alone(list, group->nodes[0]);
        return;
    }
    if (gpu_expression_of(group).head > 0) {
        lower_with_heads(list, group);
        return;
    }
    const gantry_node *norm = group->prologue_count > 0 ? group->nodes[0] : NULL;
    if (norm) {
        if (norm->op == GANTRY_OP_RMS_NORM && norm->output->dtype == GANTRY_F32 && !norm->escapes &&
            lower_fused(list, group, norm)) {
            return;
        }
        gpu_lower_normalize(list, norm);
    }
    if (!lower_fused(list, group, NULL) && !gpu_lower_as_windows(list, group)) {
        lower_apart(list, group);
    }
}

static void define_matrix(gpu_writer *writer, const char *name, const gantry_operand *operand)
{
    gpu_define_rows(writer, name, operand, AXES_BELOW(operand->rank - 1), operand->rank - 1);
    gpu_define_quads(writer, name, operand);
}

void gpu_define_input(gpu_writer *writer, const gpu_product *product, const char *row)
{
    const gantry_operand *input = product->input;
    gpu_emit(writer, "#define INPUT_ROW %s\n", row);
    gpu_define_count(writer, "INPUT_ROWS", input, AXES_BELOW(input->rank - 1));
    gpu_define(writer, "COLUMNS", product->columns);
    gpu_define(writer, "NORMALIZES", product->norm != NULL);
    define_matrix(writer, "X", input);
    if (product->norm) {
        define_matrix(writer, "GAIN", product->norm->inputs[1]);
        gpu_define_real(writer, "EPSILON", GANTRY_F32, product->norm->attributes->epsilon);
    }
    gpu_include(writer, source_activations);
}

void gpu_define_weights(gpu_writer *writer, int count, const gantry_operand *const *weights)
{
    const gantry_layout *layouts[GANTRY_GROUP_MAX_ANCHORS];
    int64_t kinds[GANTRY_GROUP_MAX_ANCHORS] = {0};
    int64_t rows[GANTRY_GROUP_MAX_ANCHORS] = {0};
    int64_t row_bytes[GANTRY_GROUP_MAX_ANCHORS] = {0};
    int kind_count = 0;
    gpu_emit(writer, "#define WEIGHTS(anchor) (");
    for (int i = 0; i < count; i++) {
        const gantry_operand *matrix = weights[i];
        if (i + 1 < count) {
            gpu_emit(writer, "(anchor) == %d ? ", i);
        }
        gpu_emit_argument(writer, gpu_address_of(matrix));
        gpu_emit(writer, "%s", i + 1 < count ? " : " : ")\n");
        rows[i] = matrix->shape[matrix->rank - 2];
        if (!matrix->layout) {
            row_bytes[i] = matrix->strides[matrix->rank - 2] * gpu_type_of(matrix->dtype)->bytes;
            continue;
        }
        while (kinds[i] < kind_count && !gantry_layout_equal(layouts[kinds[i]], matrix->layout)) {
            kinds[i]++;
        }
        if (kinds[i] == kind_count) {
            layouts[kind_count++] = matrix->layout;
        }
    }
    gpu_define_table(writer, "WEIGHT_ROWS", count, rows);
    gpu_define_table(writer, "WEIGHT_ROW_BYTES", count, row_bytes);
    gpu_define_table(writer, "KIND_OF", count, kinds);
    gpu_emit(writer, "#define WITH_KIND_OF(anchor, statement)");
    for (int kind = kind_count - 1; kind > 0; kind--) {
        gpu_emit(writer, " if (KIND_OF(anchor) == %d) { i32 kind = %d; statement; } else", kind,
                 kind);
    }
    gpu_emit(writer, " { i32 kind = 0; statement; }\n");
    gpu_define(writer, "KINDS", greatest(kind_count, 1));
    gpu_define(writer, "PACKED", kind_count > 0);
    gpu_define(writer, "BRAIN_FLOATS", weights[0]->dtype == GANTRY_BF16);
    if (kind_count > 0) {
        gpu_define_layouts(writer, kind_count, layouts, weights[0]->shape[weights[0]->rank - 1]);
    }
}
