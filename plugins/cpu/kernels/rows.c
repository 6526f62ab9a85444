/* The f32 loops of norms, rotations, softmax and the activations that are built on exp. */
#include "plugins/cpu/kernels/vector.h"

/* For x up to 0. Results below the normal floats become 0, which also keeps later products fast. */
INLINE floats exp_of_negative(floats x)
{
    floats shifted = x * 1.44269504F + (ROUNDER + 127);
    floats n = shifted - (ROUNDER + 127);
    floats r = x - n * 0.693359375F + n * 2.12194440e-4F;
    floats series = r * 0.00829030584F + 0.0418979891F;
    series = series * r + 0.166676367F;
    series = series * r + 0.499991491F;
    series = series * r + 0.999999707F;
    series = series * r + 1.0F;
    return choose(x < -87.3F, splat(0), series * (floats)((words)shifted << 23));
}

INLINE floats sigmoid(floats x)
{
    floats small = exp_of_negative(-absolute(x));
    return choose(x > 0, splat(1), small) / (small + 1);
}

/* The normal distribution function, within 2e-7: the logarithm of its tail is nearly a parabola. */
INLINE floats normal_share(floats x)
{
    floats size = absolute(x);
    floats series = size * 2.02858009e-05F - 0.000500970753F;
    series = series * size + 0.00547532598F;
    series = series * size - 0.0368111879F;
    series = series * size - 0.318155587F;
    series = series * size - 0.797902703F;
    series = series * size - 0.693146825F;
    floats tail = choose(size < 6, exp_of_negative(series), splat(0));
    return choose(x > 0, 1 - tail, tail);
}

INLINE void activate(float *out, const float *x, int64_t count, gantry_op op)
{
    for (int64_t i = 0; i < count; i += LANES) {
        floats value = load_some(x + i, count - i, 0);
        floats share = op == GANTRY_OP_GELU ? normal_share(value) : sigmoid(value);
        store_some(out + i, op == GANTRY_OP_SIGMOID ? share : value * share, count - i);
    }
}

static void map_sigmoid(void *out, const void *const *inputs, int64_t count)
{
    activate(out, inputs[0], count, GANTRY_OP_SIGMOID);
}

static void map_silu(void *out, const void *const *inputs, int64_t count)
{
    activate(out, inputs[0], count, GANTRY_OP_SILU);
}

static void map_gelu(void *out, const void *const *inputs, int64_t count)
{
    activate(out, inputs[0], count, GANTRY_OP_GELU);
}

static float exponentiate(float *out, const float *x, int64_t count, float *peak)
{
    floats peaks = splat(*peak);
    for (int64_t i = 0; i < count; i += LANES) {
        peaks = larger(load_some(x + i, count - i, -INFINITY), peaks);
    }
    *peak = combine_lanes(peaks, larger);
    float shift = *peak == -INFINITY ? 0 : *peak;
    floats sums = splat(0);
    for (int64_t i = 0; i < count; i += LANES) {
        floats value = exp_of_negative(load_some(x + i, count - i, -INFINITY) - shift);
        store_some(out + i, value, count - i);
        sums += value;
    }
    return combine_lanes(sums, add);
}

static void scale(float *out, const float *x, int64_t count, float factor)
{
    for (int64_t i = 0; i < count; i += LANES) {
        store_some(out + i, load_some(x + i, count - i, 0) * factor, count - i);
    }
}

/* The mean of x - centre, or of its square. */
INLINE float moment(const float *x, int64_t count, float centre, bool squared)
{
    floats sums[2] = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        floats value = load_some(x + i, count - i, centre) - centre;
        floats sum = sums[0] + (squared ? value * value : value);
        sums[0] = sums[1];
        sums[1] = sum;
    }
    return combine_lanes(sums[0] + sums[1], add) / (float)count;
}

static void normalize(float *out, const float *x, const float *weight, const float *bias,
                      int64_t count, float epsilon)
{
    float mean = bias ? moment(x, count, 0, false) : 0;
    float factor = 1 / sqrtf(moment(x, count, mean, true) + epsilon);
    for (int64_t i = 0; i < count; i += LANES) {
        floats value = (load_some(x + i, count - i, 0) - mean) * factor;
        value *= load_some(weight + i, count - i, 0);
        store_some(out + i, bias ? value + load_some(bias + i, count - i, 0) : value, count - i);
    }
}

INLINE void rotate_pairs(float *out, const float *x, const float *cosines, const float *sines,
                         int64_t pairs, int64_t step, int64_t partner)
{
    SIMD for (int64_t i = 0; i < pairs; i++)
    {
        float a = x[i * step];
        float b = x[i * step + partner];
        out[i * step] = a * cosines[i] - b * sines[i];
        out[i * step + partner] = a * sines[i] + b * cosines[i];
    }
}

static void rotate(float *out, const float *x, const float *cosines, const float *sines,
                   const cpu_rotation *rotation)
{
    if (rotation->interleaved) {
        rotate_pairs(out, x, cosines, sines, rotation->pairs, 2, 1);
    } else {
        rotate_pairs(out, x, cosines, sines, rotation->pairs, 1, rotation->pairs);
    }
    for (int64_t i = 2 * rotation->pairs; i < rotation->width; i++) {
        out[i] = x[i];
    }
}

void PER_ISA(cpu_add_rows)(cpu_kernels *kernels)
{
    kernels->map[GANTRY_F32][GANTRY_OP_SIGMOID] = map_sigmoid;
    kernels->map[GANTRY_F32][GANTRY_OP_SILU] = map_silu;
    kernels->map[GANTRY_F32][GANTRY_OP_GELU] = map_gelu;
    kernels->exponentiate = exponentiate;
    kernels->scale = scale;
    kernels->normalize = normalize;
    kernels->rotate = rotate;
}
