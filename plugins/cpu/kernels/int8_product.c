/* Products of int8 activations and packed weights. The weights are read in place, except that many
 * rows share an unpacked panel of those that cost more to read than a shift and a mask. */
#include "plugins/cpu/kernels/dots.h"
#include "plugins/cpu/kernels/planes.h"

/* Whether each height of a strip gets code of its own. Otherwise whole strips read a panel, and
 * the rest go a row at a time, which takes a quarter of the code. */
enum { ALL_HEIGHTS = VECTORS > 1 };

typedef struct unpacked_unit {
    words quads[UNIT_QUADS][VECTORS];
    floats factors[2][2][VECTORS]; /* for each group, its scales and its minimums */
} unpacked_unit;

/* In streams, each step of columns fetches a part of each of the next STREAMS steps. Fetching
 * near needs a tile for each vector. */
enum { STREAMS = 4, NEAR_UNITS = 16, MAY_FETCH_NEAR = LANES == GANTRY_TILE_ROWS };

enum { PANEL_UNITS = 16, MANY_ROWS = 4 * CPU_STRIP_ROWS };
_Static_assert(PANEL_UNITS * sizeof(unpacked_unit) <= CPU_PANEL_BYTES, "the panel must fit");

/* Up to CPU_STRIP_ROWS rows of activations against VECTORS * LANES rows of weights. */
typedef struct strip {
    gantry_tile planes;
    packed_rows weights[VECTORS];
    const cpu_unit *left;
    int64_t rows;  /* that are interleaved there */
    int64_t start; /* the units to multiply */
    int64_t end;
    unpacked_unit *panel; /* of those */
    float *out;
    int64_t out_stride;
    uintptr_t ahead;   /* in the weights of later columns */
    size_t share;      /* the bytes of a stream to fetch for each unit */
    int64_t lines;     /* that cover those */
    size_t step_bytes; /* of the weights of these columns */
    bool is_near;
    bool in_streams;
} strip;

INLINE void fetch_unit(uintptr_t plane, int bits, int64_t unit)
{
    UNROLL
    for (int bit = 0; bit < bits; bit++) {
        prefetch(plane + (size_t)(unit * bits + bit) * GANTRY_VECTOR_BYTES);
    }
}

/* Quants come just in time, so that few are read for columns that another thread takes. Only the
 * factors, which are small, come a whole step ahead. */
INLINE void fetch_near(const gantry_layout *layout, strip *job, int64_t unit)
{
    int64_t next = unit + cpu_min(NEAR_UNITS, job->end);
    size_t step = next < job->end ? 0 : job->step_bytes;
    next -= next < job->end ? 0 : job->end;
    UNROLL
    for (size_t v = 0; v < VECTORS; v++) {
        uintptr_t tile = (uintptr_t)job->weights[v].tile + step;
        fetch_unit(tile, layout->low_bits, next);
        fetch_unit(tile + job->planes.high, layout->high_bits, next);
        prefetch_far(job->ahead + v * job->planes.bytes);
    }
    job->ahead += job->share;
}

INLINE void fetch_ahead(const gantry_layout *layout, strip *job, int64_t unit)
{
    if (MAY_FETCH_NEAR && job->is_near) {
        fetch_near(layout, job, unit);
        return;
    }
    for (int64_t i = 0; i < job->lines; i++) {
        uintptr_t line = job->ahead + (size_t)i * CPU_CACHE_LINE;
        if (!job->in_streams) {
            prefetch(line);
            continue;
        }
        UNROLL
        for (size_t stream = 0; stream < STREAMS; stream++) {
            prefetch_far(line + stream * job->step_bytes);
        }
    }
    job->ahead += job->share;
}

/* Where a strip gets its weights. With BY_BLOCKS, it leaves out the factors of the blocks. */
typedef enum source { IN_PLACE, BY_BLOCKS, FROM_PANEL } source;

INLINE floats factor_of(const gantry_layout *layout, const strip *job, source from, int64_t unit,
                        int group, int v, bool minimum)
{
    int64_t index = unit * (GANTRY_UNIT_COLUMNS / layout->group_columns) + group;
    if (from == FROM_PANEL) {
        return job->panel[unit - job->start].factors[group][minimum][v];
    }
    return from == BY_BLOCKS
               ? read_group_factor(layout, &job->planes, job->weights[v], index, minimum)
               : read_factor(layout, &job->planes, job->weights[v], index, minimum);
}

INLINE void fill_panel(const gantry_layout *layout, const strip *job)
{
    for (int64_t unit = job->start; unit < job->end; unit++) {
        unpacked_unit *out = &job->panel[unit - job->start];
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            UNROLL
            for (int quad = 0; quad < UNIT_QUADS; quad++) {
                out->quads[quad][v] = as_weights(
                    layout, read_quad(layout, &job->planes, job->weights[v], unit, quad));
            }
            UNROLL
            for (int group = 0; group < GANTRY_UNIT_COLUMNS / layout->group_columns; group++) {
                out->factors[group][0][v] = factor_of(layout, job, IN_PLACE, unit, group, v, false);
                if (layout->has_minimums) {
                    out->factors[group][1][v] =
                        factor_of(layout, job, IN_PLACE, unit, group, v, true);
                }
            }
        }
    }
}

INLINE void add_group(const gantry_layout *layout, const strip *job, source from, int rows,
                      int64_t unit, int group, floats sums[][VECTORS], floats totals[][VECTORS],
                      floats minimums[][VECTORS])
{
    int quads = layout->group_columns / 4;
    const cpu_unit *left = job->left + unit * (ALL_HEIGHTS ? rows : job->rows);
    integers dots[CPU_STRIP_ROWS][VECTORS];
    UNROLL
    for (int i = 0; i < rows * VECTORS; i++) {
        dots[i / VECTORS][i % VECTORS] =
            start_dot(layout, offset_of(layout, &left[i / VECTORS], group));
    }
    UNROLL
    for (int quad = group * quads; quad < (group + 1) * quads; quad++) {
        words weights[VECTORS];
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            weights[v] = from == FROM_PANEL
                             ? job->panel[unit - job->start].quads[quad][v]
                             : as_weights(layout, read_quad(layout, &job->planes, job->weights[v],
                                                            unit, quad));
        }
        UNROLL
        for (int i = 0; i < rows * VECTORS; i++) {
            uint32_t four;
            memcpy(&four, left[i / VECTORS].quants + (ptrdiff_t)quad * 4, sizeof four);
            integers *dot = &dots[i / VECTORS][i % VECTORS];
            *dot = add_dot(layout, *dot, weights[i % VECTORS], (words){0} + four);
        }
    }

    UNROLL
    for (int i = 0; i < rows * VECTORS; i++) {
        int row = i / VECTORS;
        int v = i % VECTORS;
        int32_t offset = offset_of(layout, &left[row], group);
        floats scale = factor_of(layout, job, from, unit, group, v, false);
        floats term = to_floats(finish_dot(layout, dots[row][v], offset)) * scale;
        sums[row][v] = group == 0 ? term : sums[row][v] + term;
        if ((group + 1) * quads == UNIT_QUADS) {
            totals[row][v] += sums[row][v] * left[row].scale;
        }
        if (layout->has_minimums) {
            floats minimum = factor_of(layout, job, from, unit, group, v, true);
            /* The dots lack the centre. By blocks, scales and minimums have factors to come. */
            if (centre_of(layout) && from == BY_BLOCKS) {
                totals[row][v] += scale * (float)centre_of(layout) * left[row].groups[group].sum;
            } else if (centre_of(layout)) {
                minimum -= scale * (float)centre_of(layout);
            }
            minimums[row][v] -= minimum * left[row].groups[group].sum;
        }
    }
}

INLINE void add_units(const gantry_layout *layout, strip *job, source from, int rows, int64_t start,
                      int64_t end, floats totals[][VECTORS], floats minimums[][VECTORS])
{
    for (int64_t unit = start; unit < end; unit++) {
        fetch_ahead(layout, job, unit);
        floats sums[CPU_STRIP_ROWS][VECTORS];
        add_group(layout, job, from, rows, unit, 0, sums, totals, minimums);
        if (layout->group_columns < GANTRY_UNIT_COLUMNS) {
            add_group(layout, job, from, rows, unit, 1, sums, totals, minimums);
        }
    }
}

/* For one row, which leaves registers enough to apply the factors of a block only once. */
INLINE void add_blocks(const gantry_layout *layout, strip *job, floats totals[VECTORS])
{
    int64_t units = layout->block_columns / GANTRY_UNIT_COLUMNS;
    for (int64_t unit = job->start; unit < job->end; unit += units) {
        floats parts[2][VECTORS];
        clear(parts[0], VECTORS);
        clear(parts[1], VECTORS);
        add_units(layout, job, BY_BLOCKS, 1, unit, unit + units, &parts[0], &parts[1]);
        int64_t group = unit * (GANTRY_UNIT_COLUMNS / layout->group_columns);
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            packed_rows rows = job->weights[v];
            totals[v] += parts[0][v] * read_block_factor(layout, &job->planes, rows, group, false);
            if (layout->has_minimums) {
                totals[v] +=
                    parts[1][v] * read_block_factor(layout, &job->planes, rows, group, true);
            }
        }
    }
}

INLINE void multiply_strip(const gantry_layout *layout, strip *job, source from, int rows)
{
    floats totals[CPU_STRIP_ROWS][VECTORS];
    UNROLL
    for (int row = 0; row < rows; row++) {
        clear(totals[row], VECTORS);
    }
    if (rows == 1 && has_group_scales(layout)) {
        add_blocks(layout, job, totals[0]);
    } else {
        add_units(layout, job, from, rows, job->start, job->end, totals, totals);
    }
    UNROLL
    for (int i = 0; i < rows * VECTORS; i++) {
        float *out = job->out + i / VECTORS * job->out_stride + (ptrdiff_t)(i % VECTORS) * LANES;
        floats total = totals[i / VECTORS][i % VECTORS];
        store(out, job->start > 0 ? load(out) + total : total);
    }
}

INLINE bool is_worth_unpacking(const gantry_layout *layout, int64_t rows)
{
    bool is_costly = has_group_scales(layout) || layout->high_bits > 0 || layout->has_levels;
    return ALL_HEIGHTS ? is_costly && rows >= MANY_ROWS : rows >= CPU_STRIP_ROWS;
}

INLINE void multiply_columns(const gantry_layout *layout, const cpu_product *product, strip *job,
                             int64_t column)
{
    int64_t units = product->depth / GANTRY_UNIT_COLUMNS;
    bool unpacks = is_worth_unpacking(layout, product->rows);
    job->start = 0;
    do {
        job->end = unpacks ? cpu_min(units, job->start + PANEL_UNITS) : units;
        if (unpacks) {
            fill_panel(layout, job);
        }
        for (int64_t row = 0; row < product->rows; row += CPU_STRIP_ROWS) {
            job->left = (const cpu_unit *)product->left + row * units;
            job->out = (float *)product->out + row * job->out_stride + column;
            job->rows = cpu_min(CPU_STRIP_ROWS, product->rows - row);
            if (unpacks && job->rows == CPU_STRIP_ROWS) {
                multiply_strip(layout, job, FROM_PANEL, CPU_STRIP_ROWS);
            } else if (ALL_HEIGHTS) {
                WITH_CONSTANT_ROWS(job->rows, multiply_strip, layout, job, IN_PLACE);
            } else {
                for (int64_t i = 0; i < job->rows; i++, job->left++, job->out += job->out_stride) {
                    multiply_strip(layout, job, IN_PLACE, 1);
                }
            }
        }
        job->start = job->end;
    } while (job->start < units);
}

INLINE void multiply_units(const gantry_layout *layout, const cpu_product *product)
{
    /* Several strips take long enough over a step to fetch all of the next. */
    bool is_near =
        MAY_FETCH_NEAR && product->fetching == CPU_FETCH_NEAR && product->rows <= CPU_STRIP_ROWS;
    int64_t streams = product->fetching == CPU_FETCH_STREAMS ? STREAMS : 1;
    strip job = {.planes = gantry_layout_tile(layout, product->depth),
                 .panel = product->panel,
                 .is_near = is_near,
                 .in_streams = streams > 1,
                 .out_stride = product->out_stride};
    int64_t step_bytes = (int64_t)job.planes.bytes * VECTORS * LANES / GANTRY_TILE_ROWS;
    int64_t rounds =
        product->depth / GANTRY_UNIT_COLUMNS * cpu_divide_up(product->rows, CPU_STRIP_ROWS);
    job.step_bytes = (size_t)step_bytes;
    size_t skipped = is_near ? job.planes.group_scales : 0;
    int64_t fetched = is_near ? (int64_t)(job.planes.bytes - skipped) : step_bytes;
    job.share = (size_t)cpu_divide_up(fetched, cpu_max(1, rounds) * streams);
    job.lines = cpu_divide_up((int64_t)job.share, CPU_CACHE_LINE);
    for (int64_t column = 0; column < product->columns; column += (int64_t)VECTORS * LANES) {
        UNROLL
        for (int64_t v = 0; v < VECTORS; v++) {
            /* A vector past the end of the matrix repeats the first. */
            int64_t start = column + v * LANES < product->columns ? column + v * LANES : column;
            job.weights[v] = find_rows(product->right.data, &job.planes, product->first + start);
        }
        int64_t turn = (product->first + column) / ((int64_t)VECTORS * LANES) % streams;
        job.ahead = (uintptr_t)job.weights[0].tile + skipped +
                    (size_t)((streams - turn) * step_bytes + turn * step_bytes / streams);
        multiply_columns(layout, product, &job, column);
    }
}

#define MULTIPLY_IN_LAYOUT multiply_units
GANTRY_BLOCK_FORMATS(DEFINE_PRODUCT)

static cpu_product_kernel *find_multiply_units(const gantry_layout *layout)
{
    GANTRY_BLOCK_FORMATS(RETURN_IF_SAME)
    return NULL;
}

enum { UNIT_VECTORS = GANTRY_UNIT_COLUMNS / LANES };

/* For magnitudes. As integers they order as floats do, with NaN on top, so it is passed on. */
INLINE floats larger_magnitude(floats a, floats b)
{
#ifdef X86
    return (floats)X86(max_epi32)((native_integers)a, (native_integers)b);
#else
    return choose((integers)a > (integers)b, a, b);
#endif
}

/* Lane i of the result is the offset for the quants in sums[i], as centre_of() describes it. */
INLINE integers offsets_in_halves(const floats sums[LANES], int centre)
{
    floats is_second;
    floats parts[2][LANES];
    for (int i = 0; i < LANES; i++) {
        is_second[i] = (float)(i / 2 % 2);
    }
    for (int i = 0; i < LANES; i++) {
        parts[1][i] = sums[i] * is_second;
        parts[0][i] = sums[i] - parts[1][i];
    }
    words first = (words)(__builtin_convertvector(combine_each(parts[0], add), integers) * -centre);
    words second =
        (words)(__builtin_convertvector(combine_each(parts[1], add), integers) * -centre);
    return (integers)((first & 0xffffU) | second << 16);
}

INLINE void set_field(cpu_unit *units, int64_t stride, int64_t count, int group, integers fields)
{
    for (int64_t unit = 0; unit < count; unit++) {
        units[unit * stride].groups[group].offset = fields[unit];
    }
}

/* Takes LANES units, or fewer, so that their peaks and sums are found together. */
INLINE void quantize_units(cpu_unit *units, int64_t stride, const float *x, int64_t count,
                           const gantry_layout *layout)
{
    typedef int8_t bytes __attribute__((vector_size(LANES)));
    floats peaks[LANES];
    UNROLL
    for (int64_t unit = 0; unit < LANES; unit++) {
        peaks[unit] = splat(0);
        UNROLL
        for (int64_t v = 0; v < UNIT_VECTORS; v++) {
            floats value = load(x + (cpu_min(unit, count - 1) * UNIT_VECTORS + v) * LANES);
            peaks[unit] = larger_magnitude(peaks[unit], absolute(value));
        }
    }
    floats scales = combine_each(peaks, larger_magnitude) / 127;
    integers usable = (scales > 0x1p-126F) & (scales < INFINITY);
    floats inverses = choose(usable, 1 / scales, splat(0));
    floats sums[2][LANES];
    int groups = GANTRY_UNIT_COLUMNS / layout->group_columns;
    for (int64_t unit = 0; unit < count; unit++) {
        floats half_sums[2] = {0};
        UNROLL
        for (int64_t v = 0; v < UNIT_VECTORS; v++) {
            floats value = load(x + (unit * UNIT_VECTORS + v) * LANES) * inverses[unit];
            floats shifted = larger(value, splat(-127)) + ROUNDER;
            /* In two steps, or GCC narrows each lane by itself. */
            bytes quants =
                __builtin_convertvector(__builtin_convertvector((integers)shifted, halves), bytes);
            memcpy(units[unit * stride].quants + v * LANES, &quants, sizeof quants);
            half_sums[v * 2 / UNIT_VECTORS] += shifted - ROUNDER;
        }
        sums[0][unit] = groups == 1 ? half_sums[0] + half_sums[1] : half_sums[0];
        sums[1][unit] = half_sums[1];
        units[unit * stride].scale = scales[unit];
    }
    for (int64_t unit = count; unit < LANES; unit++) {
        sums[0][unit] = sums[1][unit] = splat(0);
    }
    for (int group = 0; group < groups; group++) {
        if (centre_of(layout)) {
            set_field(units, stride, count, layout->zero ? group : 1,
                      offsets_in_halves(sums[group], centre_of(layout)));
        }
        if (layout->has_minimums || !centre_of(layout)) {
            floats sum = combine_each(sums[group], add);
            set_field(units, stride, count, group,
                      layout->has_minimums
                          ? (integers)(sum * scales)
                          : __builtin_convertvector(sum, integers) * -layout->zero);
        }
    }
}

static void quantize(cpu_unit *units, int64_t stride, const float *x, int64_t count,
                     const gantry_layout *layout)
{
    int64_t unit_count = count / GANTRY_UNIT_COLUMNS;
    for (int64_t unit = 0; unit < unit_count; unit += LANES) {
        quantize_units(units + unit * stride, stride, x + unit * GANTRY_UNIT_COLUMNS,
                       cpu_min(LANES, unit_count - unit), layout);
    }
}

void PER_ISA(cpu_add_int8_products)(cpu_kernels *kernels)
{
    kernels->find_multiply_units = find_multiply_units;
    kernels->quantize = quantize;
}
