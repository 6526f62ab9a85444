/* Products of several rows on the tensor cores, in three stages: narrow the activations to 16 bits,
 * multiply them by all anchors into f32 sums, and run the epilogue on those. */
#include "device.h"

#include "plugins/common/lower.h"

enum { WARP = 32, FRAGMENT_ROWS = 8, MOST_FRAGMENTS = 8, HALF_BYTES = 2, MOST_COLUMNS = 1 << 17 };

/* Chosen by measurement on an H100. */
enum {
    OWN_PACKED_ROWS = 128, /* cuBLASLt takes more rows than these */
    OWN_DENSE_ROWS = 32,
    RESIDENT_WARPS = 16, /* of a multiprocessor */
    UNITS_IN_FLIGHT = 4, /* for a warp */
    MOST_PIECES = 16,
    FEWEST_PIECE_UNITS = 8,
    SLAB_BYTES = 128 << 20,
    MOST_SLAB_TILES = 32768
};

typedef struct stages {
    gpu_list *list;
    const gpu_product *product;
    int anchor_count;
    gantry_dtype dtype; /* of the narrowed operands */
    bool uses_library;
    int64_t units;
    int64_t tiles[GANTRY_GROUP_MAX_ANCHORS];
    int64_t first_columns[GANTRY_GROUP_MAX_ANCHORS]; /* in the sums */
    int64_t all_columns;
    int64_t padded_rows;
    int64_t pieces;
    gpu_address halves;
    gpu_address factors;
    gpu_address sums;
} stages;

static gpu_address advance(gpu_address address, int64_t bytes)
{
    address.offset += (uint64_t)bytes;
    return address;
}

static void narrow(stages *self)
{
    const gpu_product *product = self->product;
    self->halves = gpu_scratch(self->list, self->padded_rows * product->columns * HALF_BYTES);
    self->factors = gpu_scratch(self->list, self->padded_rows * (int64_t)sizeof(float));
    gpu_writer writer;
    gpu_begin(&writer, self->list, "narrow");
    writer.wide = self->padded_rows * product->columns > INT32_MAX;
    gpu_define_input(&writer, product, "BLOCK_X");
    gpu_define_address(&writer, "HALVES", self->halves);
    gpu_define_address(&writer, "FACTORS", self->factors);
    gpu_define(&writer, "PACKED", product->packed);
    gpu_define(&writer, "BRAIN_FLOATS", self->dtype == GANTRY_BF16);
    gpu_define(&writer, "FRAGMENT_ORDER", !self->uses_library);
    gpu_include(&writer, source_tensor);
    gpu_include(&writer, source_narrow);
    int64_t share = self->padded_rows > self->list->target->units ? 16 : 8;
    int64_t threads = least(round_up(divide_up(product->columns, share), WARP), 1024);
    gpu_finish(&writer, (int)threads, self->padded_rows, 1);
}

static void define_sums(gpu_writer *writer, const stages *self)
{
    gpu_define_address(writer, "SUMS", self->sums);
    gpu_define_table(writer, "FIRST_COLUMN", self->anchor_count, self->first_columns);
    gpu_define(writer, "ALL_COLUMNS", self->all_columns);
    gpu_define(writer, "PADDED_ROWS", self->padded_rows);
    gpu_define(writer, "PIECES", self->pieces);
}

static void allocate_sums(stages *self, int64_t pieces)
{
    self->pieces = pieces;
    self->sums = gpu_scratch(self->list, pieces * self->padded_rows * self->all_columns *
                                             (int64_t)sizeof(float));
}

static void begin_widening(gpu_writer *writer, const stages *self, const char *name, int count,
                           const gantry_operand *const *weights)
{
    gpu_begin(writer, self->list, name);
    gpu_define(writer, "COLUMNS", self->product->columns);
    gpu_define_weights(writer, count, weights);
    gpu_include(writer, source_tensor);
    gpu_include(writer, source_widen);
}

static void multiply_directly(stages *self, int64_t fragments)
{
    int64_t warp_tiles = fragments > 1 ? 2 : 1;
    int64_t first_jobs[GANTRY_GROUP_MAX_ANCHORS] = {0};
    int64_t jobs = 0;
    for (int i = 0; i < self->anchor_count; i++) {
        first_jobs[i] = jobs;
        jobs += divide_up(self->tiles[i], warp_tiles);
    }
    /* The columns are cut into pieces until there are warps enough for the device. */
    int64_t row_blocks = self->padded_rows / fragments / FRAGMENT_ROWS;
    int64_t wanted =
        (int64_t)self->list->target->units * RESIDENT_WARPS / greatest(jobs * row_blocks, 1);
    int64_t batch = UNITS_IN_FLIGHT / warp_tiles;
    while (self->units % batch != 0) {
        batch /= 2;
    }
    int64_t piece_units =
        round_up(divide_up(self->units, greatest(1, least(wanted, MOST_PIECES))), batch);
    piece_units = greatest(piece_units, FEWEST_PIECE_UNITS);
    allocate_sums(self, divide_up(self->units, piece_units));

    gpu_writer writer;
    begin_widening(&writer, self, "product", self->anchor_count, self->product->weights);
    define_sums(&writer, self);
    gpu_define_address(&writer, "HALVES", self->halves);
    gpu_define_count(&writer, "INPUT_ROWS", self->product->input,
                     AXES_BELOW(self->product->input->rank - 1));
    gpu_define_ranges(&writer, "ANCHOR_OF", self->anchor_count, first_jobs);
    gpu_define_table(&writer, "FIRST_JOB", self->anchor_count, first_jobs);
    gpu_define(&writer, "JOBS", jobs);
    gpu_define(&writer, "TILES", warp_tiles);
    gpu_define(&writer, "FRAGMENTS", fragments);
    gpu_define(&writer, "ROW_BLOCKS", row_blocks);
    gpu_define(&writer, "PIECE_UNITS", piece_units);
    gpu_define(&writer, "BATCH", batch);
    gpu_define(&writer, "CONSTANT_WEIGHTS", self->product->constant_weights);
    gpu_include(&writer, source_product);
    int warps = 4;
    writer.resident_blocks = fragments > 2 ? 3 : 4;
    gpu_finish(&writer, warps * WARP, divide_up(jobs, warps) * row_blocks, self->pieces);
}

static void call_library(const stages *self, gpu_address weights, int64_t stride,
                         int64_t first_column, int64_t columns, gpu_address workspace)
{
    gpu_step step = {.kernel = GPU_LIBRARY_CALL,
                     .call = {self->dtype, self->padded_rows, columns, self->product->columns,
                              stride, self->all_columns},
                     .argument_count = 4,
                     .arguments = {self->halves, weights,
                                   advance(self->sums, first_column * (int64_t)sizeof(float)),
                                   workspace}};
    gpu_add_step(self->list, &step);
}

static void unpack(const stages *self, int anchor, int64_t first_tile, int64_t tiles,
                   gpu_address to)
{
    gantry_operand slice = *self->product->weights[anchor];
    slice.offset +=
        (uint64_t)first_tile * gantry_layout_tile(slice.layout, self->product->columns).bytes;
    int64_t batch = UNITS_IN_FLIGHT;
    int warps = (int)least(divide_up(self->units, batch), 8);
    gpu_writer writer;
    begin_widening(&writer, self, "unpack", 1, (const gantry_operand *[]){&slice});
    gpu_define_address(&writer, "HALVES", to);
    gpu_define(&writer, "BATCH", batch);
    gpu_include(&writer, source_unpack);
    gpu_finish(&writer, warps * WARP, divide_up(self->units, warps * batch), tiles);
}

/* The anchors' tiles are unpacked and multiplied as one matrix, in equal slabs of bounded size. */
static void multiply_unpacked(const stages *self, gpu_address workspace)
{
    int64_t tile_bytes = GANTRY_TILE_ROWS * self->product->columns * HALF_BYTES;
    int64_t all_tiles = self->all_columns / GANTRY_TILE_ROWS;
    int64_t most = least(greatest(SLAB_BYTES / tile_bytes, 1), MOST_SLAB_TILES);
    int64_t slab_tiles = divide_up(all_tiles, divide_up(all_tiles, most));
    gpu_address slab = gpu_scratch(self->list, slab_tiles * tile_bytes);
    for (int64_t begin = 0; begin < all_tiles; begin += slab_tiles) {
        int64_t end = least(begin + slab_tiles, all_tiles);
        for (int i = 0; i < self->anchor_count; i++) {
            int64_t first = self->first_columns[i] / GANTRY_TILE_ROWS;
            int64_t from = greatest(begin, first);
            int64_t to = least(end, first + self->tiles[i]);
            if (from < to) {
                unpack(self, i, from - first, to - from,
                       advance(slab, (from - begin) * tile_bytes));
            }
        }
        call_library(self, slab, self->product->columns, begin * GANTRY_TILE_ROWS,
                     (end - begin) * GANTRY_TILE_ROWS, workspace);
    }
}

static void multiply_by_library(stages *self)
{
    allocate_sums(self, 1);
    gpu_address workspace = gpu_scratch(self->list, CUDA_WORKSPACE_BYTES);
    if (self->product->packed) {
        multiply_unpacked(self, workspace);
        return;
    }
    for (int i = 0; i < self->anchor_count; i++) {
        const gantry_operand *weights = self->product->weights[i];
        call_library(self, gpu_address_of(weights), weights->strides[weights->rank - 2],
                     self->first_columns[i], weights->shape[weights->rank - 2], workspace);
    }
}

static void run_epilogue(const stages *self)
{
    gpu_writer writer;
    gpu_begin(&writer, self->list, "epilogue");
    define_sums(&writer, self);
    gpu_define_address(&writer, "FACTORS", self->factors);
    gpu_include(&writer, source_sums);
    gpu_finish_map(&writer, &self->product->expression, GPU_ANCHORS_BY_MACRO);
}

bool cuda_lower_product(gpu_list *list, const gpu_product *product)
{
    stages self = {.list = list,
                   .product = product,
                   .anchor_count = product->expression.anchor_count,
                   .dtype = product->packed ? GANTRY_F16 : product->weights[0]->dtype,
                   .uses_library =
                       list->target->has_library &&
                       product->rows > (product->packed ? OWN_PACKED_ROWS : OWN_DENSE_ROWS),
                   .units = product->columns / GANTRY_UNIT_COLUMNS};
    if (product->precision == GANTRY_PRECISION_EXACT ||
        !cuda_has_tensor_type(list->target, self.dtype) ||
        product->columns % GANTRY_UNIT_COLUMNS != 0 || product->columns > MOST_COLUMNS) {
        return false;
    }
    for (int i = 0; i < self.anchor_count; i++) {
        const gantry_operand *weights = product->weights[i];
        self.tiles[i] = divide_up(weights->shape[weights->rank - 2], GANTRY_TILE_ROWS);
        self.first_columns[i] = self.all_columns;
        self.all_columns += self.tiles[i] * GANTRY_TILE_ROWS;
        self.uses_library &=
            product->packed || weights->strides[weights->rank - 2] >= product->columns;
    }
    int64_t fragments = power_of_two(divide_up(product->rows, FRAGMENT_ROWS), MOST_FRAGMENTS);
    self.padded_rows =
        self.uses_library ? product->rows : round_up(product->rows, fragments * FRAGMENT_ROWS);
    narrow(&self);
    if (self.uses_library) {
        multiply_by_library(&self);
    } else {
        multiply_directly(&self, fragments);
    }
    run_epilogue(&self);
    return true;
}
