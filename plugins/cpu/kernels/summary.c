/* A block is read once for each pass that its statistics need; only the first pass waits for
 * memory. The commonest statistics share one pass. */
#include "plugins/cpu/kernels/summary.h"
#include "plugins/cpu/kernels/vector.h"

#include <float.h>

typedef double doubles __attribute__((vector_size(LANES * 4)));
typedef int64_t longs __attribute__((vector_size(LANES * 4)));
typedef uint64_t patterns __attribute__((vector_size(LANES * 4)));
typedef float half_floats __attribute__((vector_size(LANES * 2)));

enum { WIDTH = LANES / 2, WIDEST_STRIP = LANES == 16 ? 4 : 8 };
_Static_assert(CPU_SUMMARY_STEP % (WIDEST_STRIP * WIDTH) == 0, "a step is whole strips");

#define FIELD(name) GANTRY_STATISTIC_##name
#define CENTRED (STATISTIC(DEVIATIONS) | 1U << CPU_FIELD_CENTRE | 1U << CPU_FIELD_RESIDUE)
#define EXTREMES (STATISTIC(MIN) | STATISTIC(MAX))
#define POSITIONS (STATISTIC(ARGMIN) | STATISTIC(ARGMAX))

/* A pass is named by the fields that it writes. */
#define PASS_SUM STATISTIC(SUM)
#define PASS_MOMENTS (PASS_SUM | CENTRED | EXTREMES | 1U << CPU_FIELD_NUMBERS)
#define PASS_NUMBERS (PASS_SUM | CENTRED | 1U << CPU_FIELD_NUMBERS)
#define PASS_FIND (EXTREMES | POSITIONS)
#define PASS_SIZES (STATISTIC(MAGNITUDES) | STATISTIC(SQUARES) | STATISTIC(INF_COUNT))
#define PASS_PRODUCT (STATISTIC(PRODUCT) | STATISTIC(PRODUCT_EXPONENT))

INLINE doubles all(double value)
{
    return value - (doubles){0};
}

INLINE doubles pick(longs mask, doubles if_set, doubles if_clear)
{
    return (doubles)((mask & (longs)if_set) | (~mask & (longs)if_clear));
}

INLINE doubles size_of(doubles x)
{
    return (doubles)((longs)x & INT64_MAX);
}

INLINE longs is_nan(doubles x)
{
    return x != x; /* NOLINT(misc-redundant-expression) */
}

/* These two give b if either is NaN. */
INLINE doubles lesser(doubles a, doubles b)
{
#ifdef X86
    return X86(min_pd)(a, b);
#else
    return pick(a < b, a, b);
#endif
}

INLINE doubles greater(doubles a, doubles b)
{
#ifdef X86
    return X86(max_pd)(a, b);
#else
    return pick(a > b, a, b);
#endif
}

INLINE doubles load_doubles(const void *from, gantry_dtype dtype)
{
    if (dtype == GANTRY_F64) {
        return (doubles)load(from);
    }
    half_floats narrow;
    memcpy(&narrow, from, sizeof narrow);
#ifdef X86
    return X86(cvtps_pd)(narrow);
#else
    return __builtin_convertvector(narrow, doubles);
#endif
}

/* Moves the exponent of x to `*exponent`; zeros, infinities and NaN stay as they are. */
INLINE doubles split_exponent(doubles x, doubles *exponent)
{
    const patterns field = (patterns)all(INFINITY);
    longs is_tiny = size_of(x) < DBL_MIN;
    doubles scaled = pick(is_tiny, x * 0x1p64, x);
    /* The exponent's bits, as the lowest of a double near 2^52. */
    doubles power = (doubles)(((patterns)scaled & field) >> 52 | (patterns)all(0x1p52));
    *exponent += power - pick(is_tiny, all(0x1p52 + 1023 + 64), all(0x1p52 + 1023));
    doubles fraction = (doubles)(((patterns)scaled & ~field) | (patterns)all(1));
    return pick(x == 0, x, pick(size_of(x) < INFINITY, fraction, x));
}

INLINE void add_moments(doubles *fields, doubles x, gantry_dtype dtype)
{
    doubles distance = x - fields[CPU_FIELD_CENTRE];
    fields[FIELD(SUM)] += x;
    if (dtype == GANTRY_F64) {
        fields[CPU_FIELD_RESIDUE] += distance;
    }
    fields[FIELD(DEVIATIONS)] += distance * distance;
    fields[FIELD(MIN)] = lesser(x, fields[FIELD(MIN)]);
    fields[FIELD(MAX)] = greater(x, fields[FIELD(MAX)]);
}

INLINE void add_numbers(doubles *fields, doubles x)
{
    longs skipped = is_nan(x);
    doubles number = pick(skipped, all(0), x);
    doubles *centre = &fields[CPU_FIELD_CENTRE];
    *centre = pick(fields[CPU_FIELD_NUMBERS] == 0, number, *centre);
    doubles distance = pick(skipped, all(0), x - *centre);
    fields[FIELD(SUM)] += number;
    fields[CPU_FIELD_NUMBERS] += pick(skipped, all(0), all(1));
    fields[CPU_FIELD_RESIDUE] += distance;
    fields[FIELD(DEVIATIONS)] += distance * distance;
}

/* A value that is not on the losing side wins, unless a NaN has won before. */
INLINE void add_candidates(doubles *fields, doubles x, doubles position)
{
    longs keeps = is_nan(fields[FIELD(MIN)]);
    longs keeps_min = keeps | (x >= fields[FIELD(MIN)]);
    longs keeps_max = keeps | (x <= fields[FIELD(MAX)]);
    fields[FIELD(MIN)] = pick(keeps_min, fields[FIELD(MIN)], x);
    fields[FIELD(MAX)] = pick(keeps_max, fields[FIELD(MAX)], x);
    fields[FIELD(ARGMIN)] = pick(keeps_min, fields[FIELD(ARGMIN)], position);
    fields[FIELD(ARGMAX)] = pick(keeps_max, fields[FIELD(ARGMAX)], position);
}

INLINE void add_vector(doubles *fields, doubles x, doubles position, gantry_dtype dtype,
                       uint32_t pass)
{
    if (pass == PASS_SUM) {
        fields[FIELD(SUM)] += x;
    } else if (pass == PASS_MOMENTS) {
        add_moments(fields, x, dtype);
    } else if (pass == PASS_NUMBERS) {
        add_numbers(fields, x);
    } else if (pass == PASS_FIND) {
        add_candidates(fields, x, position);
    } else if (pass == PASS_SIZES) {
        fields[FIELD(MAGNITUDES)] += size_of(x);
        fields[FIELD(SQUARES)] += x * x;
        fields[FIELD(INF_COUNT)] += pick(size_of(x) == INFINITY, all(1), all(0));
    } else {
        fields[FIELD(PRODUCT)] *= split_exponent(x, &fields[FIELD(PRODUCT_EXPONENT)]);
    }
}

INLINE doubles first_value(int field, doubles x, doubles position)
{
    switch (field) {
    case FIELD(MIN):
    case FIELD(MAX):
        return x;
    case FIELD(ARGMIN):
    case FIELD(ARGMAX):
        return position;
    case CPU_FIELD_CENTRE:
        return pick(size_of(x) < INFINITY, x, all(0));
    default:
        return all(field == FIELD(PRODUCT));
    }
}

INLINE void finish_vector(doubles *fields, int64_t rows, gantry_dtype dtype, uint32_t pass)
{
    if (pass == PASS_MOMENTS) {
        /* The centre is finite, so only a NaN among the values makes their squares NaN. */
        longs has_nan = is_nan(fields[FIELD(DEVIATIONS)]);
        fields[FIELD(MIN)] = pick(has_nan, all(NAN), fields[FIELD(MIN)]);
        fields[FIELD(MAX)] = pick(has_nan, all(NAN), fields[FIELD(MAX)]);
        fields[CPU_FIELD_NUMBERS] += (double)rows;
        if (dtype == GANTRY_F32) {
            /* The sum has digits to spare, which saves an addition for each value. */
            fields[CPU_FIELD_RESIDUE] =
                fields[FIELD(SUM)] - fields[CPU_FIELD_NUMBERS] * fields[CPU_FIELD_CENTRE];
        }
    } else if (pass == PASS_PRODUCT) {
        fields[FIELD(PRODUCT)] =
            split_exponent(fields[FIELD(PRODUCT)], &fields[FIELD(PRODUCT_EXPONENT)]);
    }
}

/* A strip is as many vectors as keep all fields of a pass in registers. */
INLINE int64_t strip_of(uint32_t pass)
{
    return pass == PASS_SUM ? WIDEST_STRIP : REGISTERS / 8;
}

#define EACH_VECTOR UNROLL for (int64_t i = 0; i < vectors; i++)
#define EACH_FIELD UNROLL for (int field = 0; field < CPU_FIELDS; field++) if (pass >> field & 1)

INLINE void add_strip(const cpu_lanes *lanes, const cpu_block *block, int64_t column,
                      gantry_dtype dtype, uint32_t pass)
{
    const int64_t vectors = strip_of(pass);
    const int64_t size = dtype == GANTRY_F64 ? 8 : 4;
    const char *x = (const char *)block->values.data + column * size;
    int64_t next_size = cpu_dtype_size(block->next.dtype);
    /* Where rows adjoin, the strips fetch them in the order of their addresses, a row from each
     * stream in turn. */
    int64_t hop = block->next.row_stride * next_size;
    int64_t last_hop = hop;
    uintptr_t next = (uintptr_t)block->next.data + (uintptr_t)(column * next_size);
    if (block->has_streams) {
        hop = CPU_STREAM_BYTES;
        last_hop = vectors * WIDTH * next_size - (CPU_STREAMS - 1) * hop;
        next = (uintptr_t)block->next.data +
               (uintptr_t)(column * block->rows * next_size / CPU_STREAMS);
    }
    doubles fields[WIDEST_STRIP][CPU_FIELDS];
    doubles positions[WIDEST_STRIP];
    EACH_VECTOR
    {
        int64_t lane = column + i * WIDTH;
        positions[i] = (doubles)load(block->offsets + lane) + (double)block->position;
        doubles first = load_doubles(x + i * WIDTH * size, dtype);
        EACH_FIELD
        {
            fields[i][field] = block->is_first ? first_value(field, first, positions[i])
                                               : (doubles)load(cpu_field(lanes, field) + lane);
        }
    }
    for (int64_t row = 0; row < block->rows; row++) {
        EACH_VECTOR
        {
            if (i * WIDTH * size % CPU_CACHE_LINE == 0) {
                prefetch_far(next + (uintptr_t)(i * WIDTH * next_size));
            }
            add_vector(fields[i], load_doubles(x + i * WIDTH * size, dtype), positions[i], dtype,
                       pass);
            positions[i] += (double)block->position_step;
        }
        x += block->values.row_stride * size;
        next += (uintptr_t)((row + 1) & (CPU_STREAMS - 1) ? hop : last_hop);
    }
    EACH_VECTOR
    {
        finish_vector(fields[i], block->rows, dtype, pass);
        EACH_FIELD
        {
            store(cpu_field(lanes, field) + column + i * WIDTH, (floats)fields[i][field]);
        }
    }
}

INLINE void run_pass(const cpu_lanes *lanes, const cpu_block *block, uint32_t pass)
{
    for (int64_t column = 0; column < block->columns; column += strip_of(pass) * WIDTH) {
        if (block->values.dtype == GANTRY_F32) {
            add_strip(lanes, block, column, GANTRY_F32, pass);
        } else {
            add_strip(lanes, block, column, GANTRY_F64, pass);
        }
    }
}

static void add_block(const cpu_lanes *lanes, const cpu_block *block)
{
    uint32_t wanted = lanes->statistics;
    bool skips_nan = wanted & STATISTIC(NAN_COUNT);
    bool finds = wanted & (skips_nan ? PASS_FIND : POSITIONS);
    /* First, since the moments' extremes would leave it nothing to find. */
    if (finds) {
        run_pass(lanes, block, PASS_FIND);
    }
    if (skips_nan) {
        run_pass(lanes, block, PASS_NUMBERS);
    } else if (wanted & (STATISTIC(DEVIATIONS) | (finds ? 0 : EXTREMES))) {
        run_pass(lanes, block, PASS_MOMENTS);
    } else if (wanted & PASS_SUM) {
        run_pass(lanes, block, PASS_SUM);
    }
    if (wanted & PASS_SIZES) {
        run_pass(lanes, block, PASS_SIZES);
    }
    if (wanted & PASS_PRODUCT) {
        run_pass(lanes, block, PASS_PRODUCT);
    }
}

/* ---- Merging ---- */

#define A(field) cpu_field(&into, field)[i]
#define B(field) cpu_field(&from, field)[i]

/* Both sides move to their common mean, so that no later step cancels. */
INLINE void merge_deviations(cpu_lanes into, cpu_lanes from, int64_t count)
{
    SIMD for (int64_t i = 0; i < count; i++)
    {
        double numbers[] = {A(CPU_FIELD_NUMBERS), B(CPU_FIELD_NUMBERS)};
        double own = numbers[0] > 0 ? A(CPU_FIELD_CENTRE) : B(CPU_FIELD_CENTRE);
        double other = numbers[1] > 0 ? B(CPU_FIELD_CENTRE) : own;
        double residue = A(CPU_FIELD_RESIDUE) + B(CPU_FIELD_RESIDUE) + numbers[1] * (other - own);
        double total = numbers[0] + numbers[1];
        double centre = own + residue / (total > 0 ? total : 1);
        double own_shift = own - centre;
        double other_shift = other - centre;
        double own_residue = A(CPU_FIELD_RESIDUE) + numbers[0] * own_shift;
        double other_residue = B(CPU_FIELD_RESIDUE) + numbers[1] * other_shift;
        double deviations = A(FIELD(DEVIATIONS)) + B(FIELD(DEVIATIONS));
        double moved = deviations + own_shift * (A(CPU_FIELD_RESIDUE) + own_residue) +
                       other_shift * (B(CPU_FIELD_RESIDUE) + other_residue);
        A(FIELD(DEVIATIONS)) = moved;
        A(CPU_FIELD_RESIDUE) = own_residue + other_residue;
        A(CPU_FIELD_CENTRE) = centre;
    }
}

INLINE void merge_extreme(cpu_lanes into, cpu_lanes from, int64_t count, int value, int position)
{
    bool finds = into.statistics >> position & 1;
    for (int64_t i = 0; i < count; i++) {
        double own = A(value);
        double other = B(value);
        bool ties = own == other || (isnan(own) && isnan(other));
        if (ties ? finds && B(position) < A(position)
                 : isnan(other) || (value == FIELD(MIN) ? other < own : other > own)) {
            A(value) = other;
            A(position) = finds ? B(position) : 0;
        }
    }
}

static void merge(const cpu_lanes *target, const cpu_lanes *source, int64_t count)
{
    cpu_lanes into = *target;
    cpu_lanes from = *source;
    uint32_t wanted = into.statistics;
    uint32_t added = wanted & (PASS_SUM | PASS_SIZES);
    if (wanted & STATISTIC(DEVIATIONS)) {
        merge_deviations(into, from, count);
    }
    added |= wanted & (STATISTIC(DEVIATIONS) | STATISTIC(NAN_COUNT)) ? 1U << CPU_FIELD_NUMBERS : 0;
    for (; added; added &= added - 1) {
        int field = __builtin_ctz(added);
        SIMD for (int64_t i = 0; i < count; i++)
        {
            A(field) += B(field);
        }
    }
    if (wanted & (STATISTIC(MIN) | STATISTIC(ARGMIN))) {
        merge_extreme(into, from, count, FIELD(MIN), FIELD(ARGMIN));
    }
    if (wanted & (STATISTIC(MAX) | STATISTIC(ARGMAX))) {
        merge_extreme(into, from, count, FIELD(MAX), FIELD(ARGMAX));
    }
    for (int64_t i = 0; wanted & PASS_PRODUCT && i < count; i++) {
        double product = A(FIELD(PRODUCT)) * B(FIELD(PRODUCT));
        bool carries = fabs(product) >= 2;
        A(FIELD(PRODUCT)) = carries ? product / 2 : product;
        A(FIELD(PRODUCT_EXPONENT)) += B(FIELD(PRODUCT_EXPONENT)) + carries;
    }
}

void PER_ISA(cpu_add_summary)(cpu_kernels *kernels)
{
    static const cpu_summary_kernels summary = {add_block, merge};
    kernels->summary = &summary;
}
