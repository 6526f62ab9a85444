#include "core/graph/dtype.h"

#include "core/base/status.h"
#include "core/graph/packing.h"

#include <gantry/half.h>

#include <math.h>
#include <string.h>

#define DENSE(name, bytes)                                                                         \
    {                                                                                              \
        sizeof(gantry_dtype_info), name, 1, bytes                                                  \
    }

static const gantry_dtype_info dense_types[] = {
    [GANTRY_F32] = DENSE("f32", 4),   [GANTRY_F64] = DENSE("f64", 8),
    [GANTRY_F16] = DENSE("f16", 2),   [GANTRY_BF16] = DENSE("bf16", 2),
    [GANTRY_I8] = DENSE("i8", 1),     [GANTRY_I16] = DENSE("i16", 2),
    [GANTRY_I32] = DENSE("i32", 4),   [GANTRY_I64] = DENSE("i64", 8),
    [GANTRY_U8] = DENSE("u8", 1),     [GANTRY_U16] = DENSE("u16", 2),
    [GANTRY_U32] = DENSE("u32", 4),   [GANTRY_U64] = DENSE("u64", 8),
    [GANTRY_BOOL] = DENSE("bool", 1),
};

const gantry_dtype_info *gantry_dtype_describe(gantry_dtype dtype)
{
    if (dtype_in(dtype, GANTRY_DTYPES_DENSE)) {
        return &dense_types[dtype];
    }
    const block_format *format = block_format_of(dtype);
    return format ? &format->info : NULL;
}

const char *dtype_name(gantry_dtype dtype)
{
    const gantry_dtype_info *info = gantry_dtype_describe(dtype);
    return info ? info->name : "an unknown dtype";
}

size_t dtype_bytes(gantry_dtype dtype)
{
    return dense_types[dtype].block_bytes;
}

gantry_dtype dtype_widened(gantry_dtype dtype)
{
    return dtype == GANTRY_F16 || dtype == GANTRY_BF16 ? GANTRY_F32 : dtype;
}

static uint64_t saturate(gantry_dtype dtype, double value)
{
    bool is_signed = dtype_in(dtype, GANTRY_DTYPES_SIGNED);
    int value_bits = 8 * (int)dtype_bytes(dtype) - is_signed;
    double limit = ldexp(1, value_bits);
    if (value >= limit) {
        return UINT64_MAX >> (64 - value_bits);
    }
    if (value > 0) {
        return (uint64_t)value;
    }
    return is_signed && value < 0 ? (uint64_t)(int64_t)fmax(value, -limit) : 0;
}

void dtype_encode(gantry_dtype dtype, double value, void *element)
{
    uint64_t bits;
    if (dtype == GANTRY_F64) {
        memcpy(&bits, &value, sizeof bits);
    } else if (dtype == GANTRY_F32) {
        bits = gantry_f32_bits((float)value);
    } else if (dtype == GANTRY_F16) {
        bits = gantry_f32_to_f16((float)value);
    } else if (dtype == GANTRY_BF16) {
        bits = gantry_f32_to_bf16((float)value);
    } else {
        bits = dtype == GANTRY_BOOL ? value != 0 : saturate(dtype, value);
    }
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "Gantry needs a little-endian host");
    memcpy(element, &bits, dtype_bytes(dtype));
}

gantry_status gantry_dtype_decode(gantry_dtype dtype, const void *data, size_t count, float *values)
{
    REQUIRE(data);
    REQUIRE(values);
    const block_format *format = block_format_of(dtype);
    if (format && count % format->info.block_values) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "%zu values are not whole %s blocks of %u", count,
                    format->info.name, format->info.block_values);
    }
    if (format) {
        decode_blocks(format, data, count, values);
    } else if (dtype == GANTRY_F32) {
        memcpy(values, data, count * sizeof *values);
    } else if (dtype == GANTRY_F16 || dtype == GANTRY_BF16) {
        for (size_t i = 0; i < count; i++) {
            uint16_t half;
            memcpy(&half, (const char *)data + i * sizeof half, sizeof half);
            values[i] = dtype == GANTRY_F16 ? gantry_f16_to_f32(half) : gantry_bf16_to_f32(half);
        }
    } else {
        return FAIL(GANTRY_ERROR_UNSUPPORTED, "cannot decode %s to f32", dtype_name(dtype));
    }
    return GANTRY_OK;
}
