/* Makes random weights a row at a time. Blocks are random bits with scales that suit them. */
#include "tools/random/random.h"

#include <gantry/half.h>

#include <math.h>

static uint32_t next_bits(uint64_t *state)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)((*state ^ (*state >> 22)) >> 26);
}

/* Uniform from -1 to 1. */
static float next_value(uint64_t *state)
{
    return (float)(int32_t)next_bits(state) * 0x1p-31F;
}

static uint64_t derive(uint64_t seed, uint64_t part)
{
    seed = (seed ^ (seed >> 29) ^ part) * UINT64_C(0x9fb21c651e98df25);
    return seed ^ (seed >> 32);
}

random_tensor random_model_tensor(const random_model *model, const char *name)
{
    int dtype = GANTRY_F32;
    json_int_t rows = 0;
    json_int_t columns = 0;
    json_unpack(json_object_get(model->tensors, name), "[iII]", &dtype, &rows, &columns);
    const gantry_dtype_info *type = gantry_dtype_describe((gantry_dtype)dtype);
    random_tensor tensor = {.dtype = (gantry_dtype)dtype,
                            .vector = rows == 0,
                            .rows = rows == 0 ? 1 : (size_t)rows,
                            .columns = (size_t)columns,
                            .row_bytes = (size_t)columns / type->block_values * type->block_bytes,
                            .seed = derive(model->seed, 0)};
    for (; *name != '\0'; name++) {
        tensor.seed = derive(tensor.seed, (uint8_t)*name);
    }
    return tensor;
}

static void put_half(uint8_t *place, float value)
{
    uint16_t half = gantry_f32_to_f16(value);
    memcpy(place, &half, sizeof half);
}

typedef struct block_factors {
    size_t offset;   /* of the f16 scale */
    float deviation; /* of the values, at a scale of 1 */
    float centre;    /* if an f16 minimum follows, the one that then gives them a mean of 0 */
} block_factors;

static const block_factors formats[GANTRY_DTYPE_LIMIT] = {
    [GANTRY_Q4_0] = {0, 4.64F, 0},   [GANTRY_Q4_1] = {0, 4.61F, -7.5F},
    [GANTRY_Q5_0] = {0, 9.25F, 0},   [GANTRY_Q5_1] = {0, 9.23F, -15.5F},
    [GANTRY_Q8_0] = {0, 73.9F, 0},   [GANTRY_Q2_K] = {80, 13.9F, 1.5F},
    [GANTRY_Q3_K] = {108, 43.3F, 0}, [GANTRY_Q4_K] = {0, 258, 7.5F},
    [GANTRY_Q5_K] = {0, 527, 15.5F}, [GANTRY_Q6_K] = {208, 1366, 0},
    [GANTRY_IQ4_NL] = {0, 67.4F, 0}, [GANTRY_IQ4_XS] = {0, 1246, 0}};

static void fill_block(gantry_dtype dtype, uint8_t *block, size_t bytes, float spread,
                       uint64_t *state)
{
    for (size_t i = 0; i < bytes; i += 2) {
        uint16_t bits = (uint16_t)next_bits(state);
        memcpy(block + i, &bits, sizeof bits);
    }
    float noise = next_value(state);
    float scale = copysignf(spread * (0.75F + fabsf(noise) / 2), noise);
    const block_factors *factors = &formats[dtype];
    scale = (factors->centre != 0 ? fabsf(scale) : scale) / factors->deviation;
    put_half(block + factors->offset, scale);
    if (factors->centre != 0) {
        put_half(block + factors->offset + 2, scale * factors->centre);
    }
    /* Quantizers never give -128, and other programs rely on that. */
    for (size_t i = 2; dtype == GANTRY_Q8_0 && i < bytes; i++) {
        block[i] = block[i] == 0x80 ? 0 : block[i];
    }
}

void random_tensor_row(const random_tensor *tensor, size_t row, void *data)
{
    const gantry_dtype_info *type = gantry_dtype_describe(tensor->dtype);
    uint64_t state = derive(derive(tensor->seed, row), 0);
    float spread = tensor->vector ? 0.1F : 1 / sqrtf((float)tensor->columns);
    uint8_t *end = (uint8_t *)data + tensor->row_bytes;
    for (uint8_t *place = data; place < end; place += type->block_bytes) {
        if (type->block_values > 1) {
            fill_block(tensor->dtype, place, type->block_bytes, spread, &state);
            continue;
        }
        float value = (float)tensor->vector + next_value(&state) * spread * sqrtf(3);
        if (tensor->dtype == GANTRY_F32) {
            memcpy(place, &value, sizeof value);
        } else if (tensor->dtype == GANTRY_F16) {
            put_half(place, value);
        } else {
            memcpy(place, &(uint16_t){gantry_f32_to_bf16(value)}, sizeof(uint16_t));
        }
    }
}
