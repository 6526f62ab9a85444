/* 3 x 3 convolutions by Winograd's method. An item spreads a block of tiles into points; then, a
 * panel at a time, it multiplies each point by its weights and collects the results. */
#include "plugins/cpu/matmul.h"

#include <math.h>
#include <string.h>

enum { HEIGHT = 1, WIDTH = 2, TAPS = 3 };

enum {
    /* In multiplications: fetching a weight, and transforming a value. */
    FETCH_COST = 20,
    TRANSFORM_COST = 8,
    /* The points of a block should fit in the second cache, but need enough tiles to pay for
     * fetching weights that do not. */
    LEAST_BLOCK_TILES = 18,
    MOST_BLOCK_TILES = 96,
    /* Keeps the points of a tile out of each other's way in the cache. */
    SPARE_FLOATS = CPU_CACHE_LINE / sizeof(float)
};

/* Every panel's width is a multiple of this. */
enum { QUAD = 4 };
typedef float quad __attribute__((vector_size(QUAD * sizeof(float))));

typedef struct tile_job {
    const cpu_run *run;
    const cpu_windows *windows;
    const cpu_target *target;
    int64_t tiles;
    int64_t blocks;
    int64_t panels;
    int64_t parts; /* into which the panels are cut */
} tile_job;

/* The first result of a tile. */
typedef struct corner {
    int64_t plane;
    int64_t y;
    int64_t x;
} corner;

static int64_t count_tiles(const gantry_node *node, int64_t batch, int tile)
{
    const gantry_slide *slides = node->attributes->slides;
    return batch * cpu_divide_up(slides[HEIGHT].positions, tile) *
           cpu_divide_up(slides[WIDTH].positions, tile);
}

static int64_t count_points(int tile)
{
    return (int64_t)(tile + 2) * (tile + 2);
}

int cpu_choose_tile(const gantry_node *node)
{
    const gantry_slide *slides = node->attributes->slides;
    bool suits = cpu_window_groups(node) == 1 && slides[0].extent == 1 &&
                 slides[0].positions == 1 && slides[0].before == 0 &&
                 node->inputs[0]->shape[CPU_SPATIAL] > 0;
    for (int axis = HEIGHT; axis <= WIDTH; axis++) {
        suits &=
            slides[axis].extent == TAPS && slides[axis].stride == 1 && slides[axis].dilation == 1;
    }
    /* The costs are for each pair of a channel and a column. */
    double transforms = TRANSFORM_COST / (double)node->inputs[0]->shape[CPU_CHANNELS] +
                        TRANSFORM_COST / (double)node->output->shape[1];
    double least = TAPS * TAPS * (double)cpu_max(node->output->shape[0], FETCH_COST);
    int best = 0;
    for (int tile = CPU_SMALL_TILE; suits && tile <= CPU_LARGE_TILE; tile *= 2) {
        double tiles = (double)count_tiles(node, node->inputs[0]->shape[CPU_BATCH], tile);
        double cost = (double)count_points(tile) * (fmax(tiles, FETCH_COST) + tiles * transforms);
        best = cost < least ? tile : best;
        least = fmin(cost, least);
    }
    return best;
}

/* Evaluates the polynomial of three weights at each point, with the factors that undo the other
 * two transforms. */
static void spread_weight_line(int tile, const float *from, int64_t from_step, float *to,
                               int64_t to_step, int64_t width)
{
    const double near = tile == CPU_SMALL_TILE ? 1 : CPU_NEAR_POINT;
    const double far = CPU_FAR_POINT;
    const double gap = tile == CPU_SMALL_TILE ? 1 : near * near - far * far;
    for (int point = 0; point < tile + 2; point++) {
        double size = point <= 2 ? near : far;
        double at = point % 2 ? size : -size;
        double factor = 1 / (2 * size * size * (point <= 2 ? gap : -gap));
        double terms[TAPS] = {factor, factor * at, factor * at * at};
        if (point == 0 || point == tile + 1) {
            terms[0] = point ? 0 : tile == CPU_SMALL_TILE ? 1 : 1 / (near * near * far * far);
            terms[1] = 0;
            terms[2] = point ? 1 : 0;
        }
        for (int64_t i = 0; i < width; i += QUAD) {
            quad sum = {0};
            for (int tap = 0; tap < TAPS; tap++) {
                quad weights;
                memcpy(&weights, from + tap * from_step + i, sizeof weights);
                sum += weights * (float)terms[tap];
            }
            memcpy(to + point * to_step + i, &sum, sizeof sum);
        }
    }
}

void cpu_spread_weights(int tile, const float *rows, int64_t width, float *points, int64_t step)
{
    float half_done[(CPU_LARGE_TILE + 2) * TAPS * CPU_PANEL_COLUMNS];
    spread_weight_line(tile, rows, TAPS * width, half_done, TAPS * width, TAPS * width);
    for (int64_t row = 0; row < tile + 2; row++) {
        spread_weight_line(tile, half_done + row * TAPS * width, width,
                           points + row * (tile + 2) * step, step, width);
    }
}

static int64_t padded_channels(const cpu_windows *windows)
{
    return cpu_round_up(windows->node->inputs[0]->shape[CPU_CHANNELS], SPARE_FLOATS);
}

void cpu_plan_tiles(cpu_step *step, cpu_windows *windows)
{
    const gantry_node *node = windows->node;
    int64_t channels = padded_channels(windows);
    int64_t points = count_points(windows->tile);
    int64_t wanted =
        cpu_min(MOST_BLOCK_TILES,
                cpu_max(LEAST_BLOCK_TILES, cpu_min(channels, node->output->shape[1]) / 4));
    int64_t tiles = windows->block_tiles =
        cpu_min(wanted, count_tiles(node, node->inputs[0]->shape[CPU_BATCH], windows->tile));
    /* After the points comes a pixel of padding. */
    windows->points = cpu_reserve(
        &step->member_bytes, points * (tiles * channels + SPARE_FLOATS) + channels, sizeof(float));
    windows->sums = cpu_reserve(&step->member_bytes,
                                points * (tiles * CPU_PANEL_COLUMNS + SPARE_FLOATS), sizeof(float));
}

static corner find_corner(const cpu_windows *windows, int64_t index)
{
    const gantry_slide *slides = windows->node->attributes->slides;
    int64_t across = cpu_divide_up(slides[WIDTH].positions, windows->tile);
    int64_t down = cpu_divide_up(slides[HEIGHT].positions, windows->tile);
    return (corner){index / across / down, index / across % down * windows->tile,
                    index % across * windows->tile};
}

static void spread_tile(const tile_job *job, corner at, const cpu_points *points,
                        const float *zeros)
{
    const cpu_windows *windows = job->windows;
    const int64_t *strides = windows->strides + CPU_SPATIAL;
    const float *plane =
        cpu_windows_input(job->run, windows) + at.plane * windows->strides[CPU_BATCH];
    const float *pixels[CPU_MOST_POINTS];
    const float **next = pixels;
    int64_t top = at.y - windows->before[HEIGHT];
    int64_t left = at.x - windows->before[WIDTH];
    for (int64_t y = top; y < top + windows->tile + 2; y++) {
        for (int64_t x = left; x < left + windows->tile + 2; x++) {
            bool is_inside = (uint64_t)y < (uint64_t)windows->lengths[HEIGHT] &&
                             (uint64_t)x < (uint64_t)windows->lengths[WIDTH];
            *next++ = is_inside ? plane + y * strides[HEIGHT] + x * strides[WIDTH] : zeros;
        }
    }
    job->run->kernels->spread_tile(points, pixels);
}

static void collect_tile(const tile_job *job, corner at, const cpu_points *sums, int64_t column)
{
    const gantry_slide *slides = job->windows->node->attributes->slides;
    int64_t height = slides[HEIGHT].positions;
    int64_t width = slides[WIDTH].positions;
    cpu_target target =
        cpu_target_from(job->target, (at.plane * height + at.y) * width + at.x, column);
    job->run->kernels->collect_tile(sums, &target, width, height - at.y, width - at.x);
}

static void run_item(const void *context, int64_t item, char *scratch)
{
    static const int64_t one_run = 0;
    const tile_job *job = context;
    const cpu_windows *windows = job->windows;
    const cpu_kernels *kernels = job->run->kernels;
    const gantry_operand *weights = windows->node->inputs[1];
    int64_t first = item / job->parts * job->tiles / job->blocks;
    int64_t tiles = (item / job->parts + 1) * job->tiles / job->blocks - first;
    int64_t channels = weights->shape[CPU_CHANNELS];
    int64_t pitch = padded_channels(windows);
    int64_t point_count = count_points(windows->tile);
    cpu_points points = {(float *)(scratch + windows->points), tiles * pitch + SPARE_FLOATS,
                         channels, windows->tile};
    float *zeros =
        memset(points.data + point_count * points.step, 0, (size_t)pitch * sizeof(float));
    const float *rows[MOST_BLOCK_TILES];
    corner corners[MOST_BLOCK_TILES];
    for (int64_t i = 0; i < tiles; i++, points.data += pitch) {
        rows[i] = points.data;
        corners[i] = find_corner(windows, first + i);
        spread_tile(job, corners[i], &points, zeros);
    }
    cpu_panel_product product = {rows, tiles, &one_run, channels, .depth = channels};
    int64_t part = item % job->parts;
    for (int64_t panel = part * job->panels / job->parts;
         panel < (part + 1) * job->panels / job->parts; panel++) {
        int64_t column = panel * kernels->panel_columns;
        product.columns = cpu_min(kernels->panel_columns, weights->shape[0] - column);
        product.panels = (const float *)gantry_operand_address(weights, job->run->launch) +
                         column * point_count * channels;
        int64_t width = cpu_round_up(product.columns, kernels->lanes);
        cpu_points sums = {(float *)(scratch + windows->sums), tiles * width + SPARE_FLOATS,
                           product.columns, windows->tile};
        for (int64_t point = 0; point < point_count; point++, product.panels += channels * width) {
            product.shift = point * points.step;
            product.target = cpu_plain_target(sums.data + point * sums.step, width);
            kernels->multiply_panels(&product);
        }
        for (int64_t i = 0; i < tiles; i++, sums.data += width) {
            collect_tile(job, corners[i], &sums, column);
        }
    }
}

void cpu_run_tiles(const cpu_run *run, const cpu_windows *windows, const cpu_target *target)
{
    const gantry_node *node = windows->node;
    int64_t threads = run->device->host->threads;
    tile_job job = {
        run, windows, target,
        .tiles = count_tiles(node, cpu_extent(run, node->inputs[0], CPU_BATCH), windows->tile),
        .panels = cpu_divide_up(node->output->shape[1], run->kernels->panel_columns)};
    job.blocks = cpu_divide_up(job.tiles, windows->block_tiles);
    /* Members that share a block each spread it again, but those that split one each fetch all the
     * weights, which costs more. */
    job.parts = cpu_min(job.panels, cpu_divide_up(threads, job.blocks));
    job.blocks = cpu_min(job.tiles, cpu_round_up(job.blocks * job.parts, threads) / job.parts);
    cpu_for_each(run, job.blocks * job.parts, run_item, &job);
}
