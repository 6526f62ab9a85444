/* Products of several rows on the tensor cores: by our own kernel, or by cuBLASLt. */
#include "device.h"

#include "plugins/common/stages.h"

enum { WARP = 32, FRAGMENT_ROWS = 8, MOST_FRAGMENTS = 8 };

/* Chosen by measurement on an H100. */
enum {
    OWN_PACKED_ROWS = 128, /* cuBLASLt takes more rows than these */
    OWN_DENSE_ROWS = 32,
    RESIDENT_WARPS = 16, /* of a multiprocessor */
    UNITS_IN_FLIGHT = 4, /* for a warp */
    MOST_PIECES = 16,
    FEWEST_PIECE_UNITS = 8,
    SLAB_BYTES = 64 << 20,
    MOST_SLAB_TILES = 32768
};

static gpu_address advance(gpu_address address, int64_t bytes)
{
    address.offset += (uint64_t)bytes;
    return address;
}

static void narrow(gpu_stages *self, int64_t padded_rows, bool in_fragments)
{
    gpu_writer writer;
    gpu_begin_narrowing(&writer, self, padded_rows);
    gpu_define(&writer, "FRAGMENT_ORDER", in_fragments);
    gpu_include(&writer, source_tensor);
    gpu_finish_narrowing(&writer, self);
}

static void begin_widening(gpu_writer *writer, const gpu_stages *self, const char *name, int count,
                           const gantry_operand *const *weights)
{
    gpu_begin(writer, self->list, name);
    gpu_define(writer, "COLUMNS", self->product->columns);
    gpu_define_weights(writer, count, weights);
    gpu_include(writer, source_tensor);
    gpu_include(writer, source_widen);
}

static void multiply_directly(gpu_stages *self, int64_t fragments)
{
    int64_t warp_tiles = fragments > 1 ? 2 : 1;
    int64_t first_jobs[GANTRY_GROUP_MAX_ANCHORS] = {0};
    int64_t jobs = gpu_count_jobs(self, warp_tiles, first_jobs);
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
    gpu_allocate_sums(self, divide_up(self->units, piece_units));

    gpu_writer writer;
    begin_widening(&writer, self, "product", self->anchor_count, self->product->weights);
    gpu_define_jobs(&writer, self, first_jobs);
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

static void call_library(const gpu_stages *self, gpu_address weights, int64_t stride,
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

static void unpack(const gpu_stages *self, int anchor, int64_t first_tile, int64_t tiles,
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
static void multiply_unpacked(const gpu_stages *self, gpu_address workspace)
{
    int64_t tile_bytes = GANTRY_TILE_ROWS * self->product->columns * GPU_HALF_BYTES;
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

static void multiply_by_library(gpu_stages *self)
{
    gpu_allocate_sums(self, 1);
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

static bool suits_library(const gpu_target *target, const gpu_product *product)
{
    bool suits =
        target->has_library && product->rows > (product->packed ? OWN_PACKED_ROWS : OWN_DENSE_ROWS);
    for (int i = 0; !product->packed && i < product->expression.anchor_count; i++) {
        const gantry_operand *weights = product->weights[i];
        suits &= weights->strides[weights->rank - 2] >= product->columns;
    }
    return suits;
}

bool cuda_lower_product(gpu_list *list, const gpu_product *product)
{
    gpu_stages self;
    if (!gpu_describe_stages(list, product, &self) ||
        !cuda_has_tensor_type(list->target, self.dtype)) {
        return false;
    }
    if (suits_library(list->target, product)) {
        narrow(&self, product->rows, false);
        multiply_by_library(&self);
    } else {
        int64_t fragments = power_of_two(divide_up(product->rows, FRAGMENT_ROWS), MOST_FRAGMENTS);
        narrow(&self, round_up(product->rows, fragments * FRAGMENT_ROWS), true);
        multiply_directly(&self, fragments);
    }
    gpu_run_epilogue(&self);
    return true;
}
