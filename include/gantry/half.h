/* Scalar conversions between f32 and the 16-bit floats, rounding to nearest even. */
#ifndef GANTRY_HALF_H
#define GANTRY_HALF_H

#include <stdint.h>
#include <string.h>

static inline uint32_t gantry_f32_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float gantry_f32_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float gantry_f16_to_f32(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000U) << 16;
    uint32_t magnitude = half & 0x7fffU;
    uint32_t rebias = magnitude >= 0x7c00U ? 0x70000000U : 0x38000000U;
    uint32_t bits = magnitude < 0x0400U ? gantry_f32_bits((float)magnitude * (1.0F / 16777216.0F))
                                        : (magnitude << 13) + rebias;
    return gantry_f32_from_bits(sign | bits);
}

static inline uint16_t gantry_f32_to_f16(float value)
{
    uint32_t sign = (gantry_f32_bits(value) >> 16) & 0x8000U;
    uint32_t magnitude = gantry_f32_bits(value) & 0x7fffffffU;
    uint32_t half;
    if (magnitude >= 0x47800000U) {
        half = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    } else if (magnitude < 0x38800000U) {
        /* Floats near 0.5 are spaced as f16's subnormals are, so the addition rounds for us. */
        half = gantry_f32_bits(gantry_f32_from_bits(magnitude) + 0.5F) - 0x3f000000U;
    } else {
        half = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    }
    return (uint16_t)(sign | half);
}

static inline float gantry_bf16_to_f32(uint16_t half)
{
    return gantry_f32_from_bits((uint32_t)half << 16);
}

static inline uint16_t gantry_f32_to_bf16(float value)
{
    uint32_t bits = gantry_f32_bits(value);
    if ((bits & 0x7fffffffU) > 0x7f800000U) {
        return (uint16_t)((bits >> 16) | 0x40U);
    }
    return (uint16_t)((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

#endif
