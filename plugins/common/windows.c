/* A convolution runs in tiles, as a product. A pool, or a convolution with few columns in a group,
 * runs as a map that sweeps the window of each result. Both include the group's epilogue. A matmul
 * with f32 weights is a convolution with a window of one pixel. */
#include "lower.h"
#include "sources.h"

#include <inttypes.h>
#include <math.h>

enum { BATCH, SPATIAL, CHANNELS = SPATIAL + GANTRY_MAX_WINDOW_RANK };
enum { DEPTH = 16, PADDING = 8, MOST_THREAD_ROWS = 8 }; /* the first two as in convolve.kernel */
enum { MOST_PIECES = 32, FEWEST_TILED_COLUMNS = 8, MOST_UNROLLED_TERMS = 49 };

/* Of a compute unit, from NVIDIA's published figures. They only rank the tilings. */
enum {
    LANES = 128,
    LOAD_CYCLES = 600,
    LAUNCH_CYCLES = 3000,
    SUMS_PER_CYCLE = 4 /* written and read back */
};

typedef struct windowed {
    gpu_list *list;
    gpu_expression expression;
    const gantry_node *const *anchors; /* alike but for their weights' addresses */
    gantry_operand x;
    const gantry_operand *weights; /* NULL for a pool */
    const gantry_operand *output;
    const gantry_slide *slides;
    int64_t groups;
    int64_t columns; /* of a group */
    int64_t channels;
    int64_t taps;
} windowed;

/* A block has side x side threads, each with rows x columns results. */
typedef struct tiling {
    int side;
    int64_t rows;
    int64_t columns;
    int64_t pieces;
} tiling;

static void define_groups(gpu_writer *writer, const windowed *self)
{
    gpu_define(writer, "ANCHORS", self->expression.anchor_count);
    gpu_define(writer, "GROUPS", self->groups);
    gpu_define(writer, "GROUP_COLUMNS", self->columns);
}

static void define_slides(gpu_writer *writer, const windowed *self)
{
    static const char *const names[] = {"POSITIONS", "EXTENT",    "STRIDE", "DILATION", "BEFORE",
                                        "LENGTH",    "IS_PADDED", "STEP",   "ROW_UNIT", "TAP_UNIT"};
    const gantry_operand *x = &self->x;
    int64_t tables[COUNT(names)][GANTRY_MAX_WINDOW_RANK];
    int64_t rows = 1;
    int64_t taps = 1;
    for (int axis = GANTRY_MAX_WINDOW_RANK - 1; axis >= 0; axis--) {
        const gantry_slide *slide = &self->slides[axis];
        int64_t length = x->shape[SPATIAL + axis];
        int64_t last =
            (slide->positions - 1) * slide->stride + (slide->extent - 1) * slide->dilation;
        const int64_t values[COUNT(names)] = {slide->positions,
                                              slide->extent,
                                              slide->stride,
                                              slide->dilation,
                                              slide->before,
                                              length,
                                              slide->before > 0 || last >= length,
                                              length > 1 ? x->strides[SPATIAL + axis] : 0,
                                              rows,
                                              taps};
        for (size_t i = 0; i < COUNT(names); i++) {
            tables[i][axis] = values[i];
        }
        rows *= slide->positions;
        taps *= slide->extent;
        writer->wide |= greatest(last, slide->before) > GPU_NARROW_LIMIT || taps > GPU_NARROW_LIMIT;
    }
    for (size_t i = 0; i < COUNT(names); i++) {
        gpu_define_table(writer, names[i], GANTRY_MAX_WINDOW_RANK, tables[i]);
    }
    gpu_define(writer, "BATCH_ROWS", rows);
    gpu_define(writer, "BATCH_STEP", x->shape[BATCH] > 1 ? x->strides[BATCH] : 0);
}

static void define_weights(gpu_writer *writer, const windowed *self)
{
    gpu_emit(writer, "#define W(anchor) (");
    for (int i = self->expression.anchor_count - 1; i >= 0; i--) {
        if (i > 0) {
            gpu_emit(writer, "(anchor) == %d ? ", i);
        }
        gpu_emit_argument(writer, gpu_address_of(self->anchors[i]->inputs[1]));
        gpu_emit(writer, "%s", i > 0 ? " : " : ")\n");
    }
    gpu_emit(writer, "#define W_LOAD(anchor, i) load_%s(W(anchor), i)\n",
             gpu_type_of(self->weights->dtype)->name);
}

static void begin_windows(gpu_writer *writer, const windowed *self, const char *name)
{
    gpu_begin(writer, self->list, name);
    gpu_define_operand(writer, "X", &self->x);
    gpu_define_offset(writer, "X", "COLUMN", &self->x, AXIS(CHANNELS));
    if (self->weights) {
        define_weights(writer, self);
        gpu_define_offset(writer, "W", "ROW", self->weights, AXIS(0));
        gpu_define_offset(writer, "W", "TERM", self->weights, ALL_AXES & ~AXIS(0));
    }
    define_groups(writer, self);
    gpu_define(writer, "GROUP_CHANNELS", self->channels);
    gpu_define(writer, "TAPS", self->taps);
    define_slides(writer, self);
    gpu_include(writer, source_windows);
}

static void lower_sweep(const windowed *self)
{
    gantry_pooling pooling =
        self->weights ? GANTRY_POOL_SUM : self->anchors[0]->attributes->pooling;
    gpu_writer writer;
    begin_windows(&writer, self, "sweep");
    gpu_define(&writer, "WEIGHS", self->weights != NULL);
    gpu_define(&writer, "KEEPS_LARGEST", pooling == GANTRY_POOL_MAX);
    gpu_define(&writer, "AVERAGES", pooling == GANTRY_POOL_AVERAGE);
    gpu_define(&writer, "UNROLLS", self->taps * self->channels <= MOST_UNROLLED_TERMS);
    gpu_include(&writer, source_sweep);
    gpu_finish_map(&writer, &self->expression, GPU_ANCHORS_BY_MACRO);
}

static int64_t count_tiles(const windowed *self, const tiling *tile)
{
    return self->expression.anchor_count * self->groups *
           divide_up(self->output->shape[0], tile->side * tile->rows) *
           divide_up(self->columns, tile->side * tile->columns);
}

static int64_t count_sums(const windowed *self, int64_t pieces)
{
    return pieces * self->expression.anchor_count * gpu_elements(self->output, ALL_AXES);
}

static int64_t count_steps(const windowed *self, int64_t pieces)
{
    return divide_up(divide_up(self->taps * self->channels, DEPTH), pieces);
}

static int64_t buffer_bytes(const tiling *tile)
{
    int64_t slots = tile->side * (round_up(tile->rows, 4) + tile->columns);
    return (slots + (int64_t)2 * PADDING) * DEPTH * (int64_t)sizeof(float);
}

/* A step takes its multiplications and reads of shared memory, or else the wait for its loads. */
static double estimate_cycles(const windowed *self, const tiling *tile)
{
    int units = self->list->target->units;
    int64_t instructions =
        DEPTH * (tile->rows * tile->columns + 2 * (round_up(tile->rows, 4) + tile->columns));
    double blocks = (double)divide_up(count_tiles(self, tile) * tile->pieces, units);
    double step = blocks * (double)(instructions * tile->side * tile->side) / LANES;
    double sums = (double)count_sums(self, tile->pieces);
    return (double)(count_steps(self, tile->pieces) + 1) * fmax(step, LOAD_CYCLES) +
           (tile->pieces > 1 ? LAUNCH_CYCLES + sums / SUMS_PER_CYCLE / units : 0);
}

/* Small layers have too few tiles for a large device, so their terms are cut into pieces. */
static tiling choose_tiling(const windowed *self)
{
    const gpu_target *target = self->list->target;
    tiling best = {target->most_threads >= 256 ? 16 : 8, 4, 4, 1};
    for (int shape = 0; shape < 2 * MOST_THREAD_ROWS; shape++) {
        tiling tile = {best.side, 1 + (shape / 2), shape % 2 ? 8 : 4, 1};
        for (; tile.pieces <= MOST_PIECES && buffer_bytes(&tile) <= target->shared_bytes;
             tile.pieces++) {
            bool fills_all =
                count_steps(self, tile.pieces) * (tile.pieces - 1) < count_steps(self, 1);
            best = fills_all && estimate_cycles(self, &tile) < estimate_cycles(self, &best) ? tile
                                                                                            : best;
        }
    }
    return best;
}

static bool has_quads(const gantry_operand *operand)
{
    return operand->dtype == GANTRY_F32 && operand->shape[CHANNELS] % 4 == 0 &&
           gpu_has_aligned_rows(operand);
}

static bool has_contiguous_terms(const gantry_operand *weights)
{
    bool contiguous = true;
    for (int axis = SPATIAL; axis < CHANNELS; axis++) {
        contiguous &=
            weights->shape[axis] == 1 ||
            weights->strides[axis] == gpu_elements(weights, ALL_AXES & ~AXES_BELOW(axis + 1));
    }
    return contiguous;
}

/* RoPE, and nodes that join anchors, need sums that other threads hold. */
static bool needs_own_sums_only(const gpu_expression *expression)
{
    bool is_local = expression->most_members == 1;
    for (int i = 0; i < expression->node_count; i++) {
        is_local &= expression->nodes[i]->op != GANTRY_OP_ROPE;
    }
    return is_local;
}

static void define_pieces(gpu_writer *writer, const windowed *self, int64_t pieces,
                          gpu_address sums)
{
    writer->wide |= count_sums(self, pieces) > GPU_NARROW_LIMIT;
    gpu_define_address(writer, "SUMS", sums);
    gpu_define(writer, "PIECES", pieces);
    gpu_define(writer, "ANCHOR_SUMS", gpu_elements(self->output, ALL_AXES));
}

static void lower_tiles(const windowed *self)
{
    const gantry_operand *weights = self->weights;
    const gantry_operand *output = self->output;
    const gpu_target *target = self->list->target;
    tiling tile = choose_tiling(self);
    bool finishes = tile.pieces == 1 && needs_own_sums_only(&self->expression);
    gpu_address sums = gpu_scratch(
        self->list, finishes ? 0 : count_sums(self, tile.pieces) * (int64_t)sizeof(float));
    gpu_writer writer;
    begin_windows(&writer, self, "convolve");
    writer.step.is_spread = count_tiles(self, &tile) * tile.pieces <= target->units;
    writer.resident_blocks = writer.step.is_spread ? 1 : 2;
    gpu_define_count(&writer, "ROWS", output, AXIS(0));
    gpu_define(&writer, "SIDE", tile.side);
    gpu_define(&writer, "THREAD_ROWS", tile.rows);
    gpu_define(&writer, "THREAD_COLUMNS", tile.columns);
    gpu_define(&writer, "DEPTH", DEPTH);
    gpu_define(&writer, "BUFFERS", 2 * buffer_bytes(&tile) <= target->shared_bytes ? 2 : 1);
    gpu_define(&writer, "W_BYTES", gpu_type_of(weights->dtype)->bytes);
    gpu_define(&writer, "PIECE_TERMS", count_steps(self, tile.pieces) * DEPTH);
    gpu_define(&writer, "X_IN_QUADS", has_quads(&self->x) && self->channels % 4 == 0);
    gpu_define(&writer, "W_IN_QUADS", has_quads(weights) && has_contiguous_terms(weights));
    gpu_define(&writer, "W_ALONG_TERMS",
               imaxabs(weights->strides[CHANNELS]) <= imaxabs(weights->strides[0]));
    gpu_define(&writer, "FINISHES", finishes);
    if (finishes) {
        gpu_emit_expression(&writer, &self->expression, GPU_ANCHORS_AFTER_FETCH);
    } else {
        define_pieces(&writer, self, tile.pieces, sums);
    }
    gpu_include(&writer, source_convolve);
    gpu_finish(&writer, tile.side * tile.side,
               gpu_useful_blocks(self->list, count_tiles(self, &tile)), tile.pieces);
    if (!finishes) {
        gpu_begin(&writer, self->list, "epilogue");
        define_groups(&writer, self);
        define_pieces(&writer, self, tile.pieces, sums);
        gpu_include(&writer, source_pieces);
        gpu_finish_map(&writer, &self->expression, GPU_ANCHORS_BY_MACRO);
    }
}

void gpu_lower_windows(gpu_list *list, const gantry_group *group)
{
    const gantry_node *node = group->nodes[0];
    const gantry_slide *slides = node->attributes->slides;
    windowed self = {list,
                     gpu_expression_of(group),
                     group->nodes,
                     *node->inputs[0],
                     .weights = node->op == GANTRY_OP_POOL ? NULL : node->inputs[1],
                     .output = node->output,
                     .slides = slides,
                     .taps = slides[0].extent * slides[1].extent * slides[2].extent};
    self.channels = self.weights ? self.weights->shape[CHANNELS] : 1;
    self.groups = self.x.shape[CHANNELS] / self.channels;
    self.columns = node->output->shape[1] / self.groups;
    if (self.weights &&
        (self.columns >= FEWEST_TILED_COLUMNS || self.channels > MOST_UNROLLED_TERMS)) {
        lower_tiles(&self);
    } else {
        lower_sweep(&self);
    }
}

/* Each row becomes an image of one pixel. */
static gantry_operand as_pixels(const gantry_operand *matrix)
{
    gantry_operand pixels = *matrix;
    pixels.rank = CHANNELS + 1;
    for (int axis = SPATIAL; axis <= CHANNELS; axis++) {
        pixels.shape[axis] = axis == CHANNELS ? matrix->shape[1] : 1;
        pixels.strides[axis] = matrix->strides[1];
        pixels.sizes[axis] = GANTRY_FIXED;
    }
    return pixels;
}

static bool suits_tiles(const gantry_node *anchor, const gantry_operand *first)
{
    const gantry_operand *weights = anchor->inputs[1];
    return weights->rank == 2 && weights->constant && !weights->layout &&
           weights->dtype == GANTRY_F32 && anchor->output->dtype == GANTRY_F32 &&
           gpu_is_fixed(weights, ALL_AXES) && gpu_elements(weights, ALL_AXES) > 0 &&
           weights->shape[0] == first->shape[0] && weights->strides[0] == first->strides[0] &&
           weights->strides[1] == first->strides[1] && (weights->offset - first->offset) % 16 == 0;
}

bool gpu_lower_as_windows(gpu_list *list, const gantry_group *group)
{
    static const gantry_slide slides[] = {{1, 1, 1, 1, 0}, {1, 1, 1, 1, 0}, {1, 1, 1, 1, 0}};
    const gantry_node *const *anchors = group->nodes + group->prologue_count;
    bool suits = group->kind == GANTRY_GROUP_MATMUL;
    for (int i = 0; i < group->anchor_count; i++) {
        suits &= suits_tiles(anchors[i], anchors[0]->inputs[1]);
    }
    if (suits) {
        gantry_operand weights = as_pixels(anchors[0]->inputs[1]);
        lower_tiles(&(windowed){list, gpu_expression_of(group), anchors,
                                as_pixels(anchors[0]->inputs[0]), &weights, anchors[0]->output,
                                slides, .groups = 1, .columns = weights.shape[0],
                                .channels = weights.shape[CHANNELS], .taps = 1});
    }
    return suits;
}
