/* The transforms of Winograd's method, along one axis of a tile and then the other. */
#include "plugins/cpu/kernels/finish.h"

enum { MOST_SIDE = CPU_LARGE_TILE + 2 };

#define NEAR CPU_NEAR_POINT
#define FAR CPU_FAR_POINT

/* In place, on values that are `step` apart. */
INLINE void spread_line(floats *x, int64_t step, int tile)
{
    floats d[MOST_SIDE];
    UNROLL
    for (int i = 0; i < tile + 2; i++) {
        d[i] = x[i * step];
    }
    if (tile == CPU_SMALL_TILE) {
        x[0] = d[0] - d[2];
        x[step] = d[1] + d[2];
        x[2 * step] = d[2] - d[1];
        x[3 * step] = d[3] - d[1];
        return;
    }
    floats near_even = d[4] - d[2] * (FAR * FAR);
    floats near_odd = d[3] - d[1] * (FAR * FAR);
    floats far_even = d[4] - d[2] * (NEAR * NEAR);
    floats far_odd = d[3] - d[1] * (NEAR * NEAR);
    x[0] = d[4] - d[2] * (NEAR * NEAR + FAR * FAR) + d[0] * (NEAR * NEAR * FAR * FAR);
    x[step] = near_even + near_odd * NEAR;
    x[2 * step] = near_even - near_odd * NEAR;
    x[3 * step] = far_even + far_odd * FAR;
    x[4 * step] = far_even - far_odd * FAR;
    x[5 * step] = d[5] - d[3] * (NEAR * NEAR + FAR * FAR) + d[1] * (NEAR * NEAR * FAR * FAR);
}

/* Leaves `tile` results in the first places. */
INLINE void collect_line(floats *x, int64_t step, int tile)
{
    floats near_even = x[step] + x[2 * step];
    floats near_odd = x[step] - x[2 * step];
    if (tile == CPU_SMALL_TILE) {
        x[0] += near_even;
        x[step] = near_odd + x[3 * step];
        return;
    }
    floats far_even = x[3 * step] + x[4 * step];
    floats far_odd = x[3 * step] - x[4 * step];
    x[0] += near_even + far_even;
    x[step] = near_odd * NEAR + far_odd * FAR;
    x[2 * step] = near_even * (NEAR * NEAR) + far_even * (FAR * FAR);
    x[3 * step] = x[5 * step] + near_odd * (NEAR * NEAR * NEAR) + far_odd * (FAR * FAR * FAR);
}

INLINE void spread_vector(cpu_points points, const float *const *pixels, int64_t channel,
                          int64_t count, int tile)
{
    int64_t side = tile + 2;
    floats square[CPU_MOST_POINTS];
    UNROLL
    for (int64_t column = 0; column < side; column++) {
        UNROLL
        for (int64_t i = column; i < side * side; i += side) {
            square[i] = load_some(pixels[i] + channel, count, 0);
        }
        spread_line(square + column, side, tile);
    }
    float *to = points.data + channel;
    UNROLL
    for (int64_t row = 0; row < side; row++) {
        spread_line(square + row * side, 1, tile);
        UNROLL
        for (int64_t column = 0; column < side; column++, to += points.step) {
            store(to, square[row * side + column]);
        }
    }
}

INLINE void spread_as(cpu_points points, const float *const *pixels, int tile)
{
    int64_t channel = 0;
    for (; channel + LANES <= points.channels; channel += LANES) {
        spread_vector(points, pixels, channel, LANES, tile);
    }
    if (channel < points.channels) {
        spread_vector(points, pixels, channel, points.channels - channel, tile);
    }
}

static void spread_tile(const cpu_points *points, const float *const *pixels)
{
    if (points->tile == CPU_SMALL_TILE) {
        spread_as(*points, pixels, CPU_SMALL_TILE);
    } else {
        spread_as(*points, pixels, CPU_LARGE_TILE);
    }
}

INLINE void collect_as(cpu_points points, cpu_target target, int64_t pitch, int64_t height,
                       int64_t width, int tile)
{
    int64_t side = tile + 2;
    for (int64_t channel = 0; channel < points.channels; channel += LANES) {
        int64_t count = points.channels - channel;
        const float *from = points.data + channel;
        floats square[CPU_MOST_POINTS];
        UNROLL
        for (int64_t row = 0; row < side; row++) {
            UNROLL
            for (int64_t column = 0; column < side; column++, from += points.step) {
                square[row * side + column] = load_some(from, count, 0);
            }
            collect_line(square + row * side, 1, tile);
        }
        floats bias = load_bias(&target, channel, count);
        UNROLL
        for (int64_t column = 0; column < tile; column++) {
            collect_line(square + column, side, tile);
            UNROLL
            for (int64_t row = 0; row < tile; row++) {
                if (row < height && column < width) {
                    finish(&target, row * pitch + column, channel, count,
                           square[row * side + column] + bias);
                }
            }
        }
    }
}

static void collect_tile(const cpu_points *points, const cpu_target *target, int64_t pitch,
                         int64_t height, int64_t width)
{
    if (points->tile == CPU_SMALL_TILE) {
        collect_as(*points, *target, pitch, height, width, CPU_SMALL_TILE);
    } else {
        collect_as(*points, *target, pitch, height, width, CPU_LARGE_TILE);
    }
}

void PER_ISA(cpu_add_winograd)(cpu_kernels *kernels)
{
    kernels->spread_tile = spread_tile;
    kernels->collect_tile = collect_tile;
}
