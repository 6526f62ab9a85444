#include "stages.h"

#include "sources.h"

enum { TEAM = 32, MOST_COLUMNS = 1 << 17 };

bool gpu_describe_stages(gpu_list *list, const gpu_product *product, gpu_stages *stages)
{
    *stages = (gpu_stages){.list = list,
                           .product = product,
                           .anchor_count = product->expression.anchor_count,
                           .dtype = product->packed ? GANTRY_F16 : product->weights[0]->dtype,
                           .units = product->columns / GANTRY_UNIT_COLUMNS};
    for (int i = 0; i < stages->anchor_count; i++) {
        const gantry_operand *weights = product->weights[i];
        stages->tiles[i] = divide_up(weights->shape[weights->rank - 2], GANTRY_TILE_ROWS);
        stages->first_columns[i] = stages->all_columns;
        stages->all_columns += stages->tiles[i] * GANTRY_TILE_ROWS;
    }
    return product->precision != GANTRY_PRECISION_EXACT &&
           product->columns % GANTRY_UNIT_COLUMNS == 0 && product->columns <= MOST_COLUMNS;
}

void gpu_begin_narrowing(gpu_writer *writer, gpu_stages *stages, int64_t padded_rows)
{
    const gpu_product *product = stages->product;
    stages->padded_rows = padded_rows;
    stages->halves = gpu_scratch(stages->list, padded_rows * product->columns * GPU_HALF_BYTES);
    stages->factors = gpu_scratch(stages->list, padded_rows * (int64_t)sizeof(float));
    gpu_begin(writer, stages->list, "narrow");
    writer->wide = padded_rows * product->columns > INT32_MAX;
    gpu_define_input(writer, product, "BLOCK_X");
    gpu_define_address(writer, "HALVES", stages->halves);
    gpu_define_address(writer, "FACTORS", stages->factors);
    gpu_define(writer, "PACKED", product->packed);
    gpu_define(writer, "BRAIN_FLOATS", stages->dtype == GANTRY_BF16);
}

void gpu_finish_narrowing(gpu_writer *writer, const gpu_stages *stages)
{
    const gpu_target *target = stages->list->target;
    gpu_include(writer, source_narrow);
    int64_t share = stages->padded_rows > target->units ? 16 : 8;
    int64_t most =
        least((int64_t)target->shuffle_width * target->shuffle_width, target->most_threads);
    int64_t threads = least(round_up(divide_up(stages->product->columns, share), TEAM), most);
    gpu_finish(writer, (int)threads, stages->padded_rows, 1);
}

void gpu_allocate_sums(gpu_stages *stages, int64_t pieces)
{
    stages->pieces = pieces;
    stages->sums = gpu_scratch(stages->list, pieces * stages->padded_rows * stages->all_columns *
                                                 (int64_t)sizeof(float));
}

static void define_sums(gpu_writer *writer, const gpu_stages *stages)
{
    gpu_define_address(writer, "SUMS", stages->sums);
    gpu_define_table(writer, "FIRST_COLUMN", stages->anchor_count, stages->first_columns);
    gpu_define(writer, "ALL_COLUMNS", stages->all_columns);
    gpu_define(writer, "PADDED_ROWS", stages->padded_rows);
    gpu_define(writer, "PIECES", stages->pieces);
}

int64_t gpu_count_jobs(const gpu_stages *stages, int64_t tiles, int64_t *first_jobs)
{
    int64_t jobs = 0;
    for (int i = 0; i < stages->anchor_count; i++) {
        first_jobs[i] = jobs;
        jobs += divide_up(stages->tiles[i], tiles);
    }
    return jobs;
}

void gpu_define_jobs(gpu_writer *writer, const gpu_stages *stages, const int64_t *first_jobs)
{
    const gantry_operand *input = stages->product->input;
    define_sums(writer, stages);
    gpu_define_address(writer, "HALVES", stages->halves);
    gpu_define_count(writer, "INPUT_ROWS", input, AXES_BELOW(input->rank - 1));
    gpu_define_ranges(writer, "ANCHOR_OF", stages->anchor_count, first_jobs);
    gpu_define_table(writer, "FIRST_JOB", stages->anchor_count, first_jobs);
}

void gpu_run_epilogue(const gpu_stages *stages)
{
    gpu_writer writer;
    gpu_begin(&writer, stages->list, "epilogue");
    define_sums(&writer, stages);
    gpu_define_address(&writer, "FACTORS", stages->factors);
    gpu_include(&writer, source_sums);
    gpu_finish_map(&writer, &stages->product->expression, GPU_ANCHORS_BY_MACRO);
}
