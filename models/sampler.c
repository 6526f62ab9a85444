/* Picks a token without sorting: every step is a pass over blocks of logits, in vectors. */
#include "models/base.h"

#include <float.h>
#include <math.h>

/* Four lanes are what every 64-bit processor has. */
typedef float floats __attribute__((vector_size(16), aligned(4), may_alias));
typedef int32_t integers __attribute__((vector_size(16)));
#define LANES ((size_t)4)
#define BLOCK ((size_t)128)

typedef struct candidate {
    float logit;
    int32_t token;
} candidate;

struct gantry_sampler {
    gantry_sampler_options options; /* top_k is 0 if it would keep all; the seed moves on */
    size_t vocabulary;
    float *blocks;   /* for each block, its largest logit and later its weight */
    float *weights;  /* of the tokens or of the heap's entries, padded to whole blocks */
    candidate *heap; /* the top k, with the worst first */
};

static floats larger(floats a, floats b)
{
    for (size_t lane = 0; lane < LANES; lane++) {
        a[lane] = b[lane] > a[lane] ? b[lane] : a[lane];
    }
    return a;
}

static floats keep(floats x, integers mask)
{
    return (floats)((integers)x & mask);
}

static size_t blocks_for(size_t count)
{
    return (count + BLOCK - 1) / BLOCK;
}

/* A whole block of values: in place, or copied to `spare` and padded with minus infinity. */
static const floats *block_at(const float *values, size_t count, size_t block, float spare[BLOCK])
{
    size_t start = block * BLOCK;
    if (count - start >= BLOCK) {
        return (const floats *)(values + start);
    }
    for (size_t i = 0; i < BLOCK; i++) {
        spare[i] = start + i < count ? values[start + i] : -INFINITY;
    }
    return (const floats *)spare;
}

static float block_maximum(const floats *block)
{
    floats lowest = (floats){0} - INFINITY;
    floats best[4] = {lowest, lowest, lowest, lowest};
    for (size_t i = 0; i < BLOCK / LANES; i += 4) {
        best[0] = larger(best[0], block[i]);
        best[1] = larger(best[1], block[i + 1]);
        best[2] = larger(best[2], block[i + 2]);
        best[3] = larger(best[3], block[i + 3]);
    }
    floats all = larger(larger(best[0], best[1]), larger(best[2], best[3]));
    all = larger(all, (floats){all[2], all[3], all[0], all[1]});
    return all[0] > all[1] ? all[0] : all[1];
}

/* Notes each block's largest logit, and gives the first block that has the largest of all. */
static size_t scan_maxima(gantry_sampler *self, const float *logits)
{
    float spare[BLOCK];
    size_t best = 0;
    for (size_t block = 0; block < blocks_for(self->vocabulary); block++) {
        self->blocks[block] = block_maximum(block_at(logits, self->vocabulary, block, spare));
        best = self->blocks[block] > self->blocks[best] ? block : best;
    }
    return best;
}

static void replace_worst(candidate *heap, size_t count, candidate entry)
{
    size_t at = 0;
    for (size_t child = 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1].logit < heap[child].logit;
        if (heap[child].logit >= entry.logit) {
            break;
        }
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = entry;
}

/* Leaves the top k in the heap, and their logits in the weights. */
static void select_top(gantry_sampler *self, const float *logits)
{
    size_t count = (size_t)self->options.top_k;
    candidate *heap = self->heap;
    for (size_t i = 0; i < count; i++) {
        heap[i] = (candidate){-INFINITY, 0};
    }
    for (size_t start = 0; start < self->vocabulary; start += BLOCK) {
        if (self->blocks[start / BLOCK] <= heap[0].logit) {
            continue;
        }
        for (size_t i = start; i < start + BLOCK && i < self->vocabulary; i++) {
            if (logits[i] > heap[0].logit) {
                replace_worst(heap, count, (candidate){logits[i], (int32_t)i});
            }
        }
    }
    for (size_t i = 0; i < count; i++) {
        self->weights[i] = heap[i].logit;
    }
}

/* 2^x for x up to 0, within 4e-6; it gives 0 for NaN and for anything below -100. */
static floats power_of_two(floats x)
{
    const float rounder = 0x1.8p23F; /* adding it leaves the nearest integer in the low bits */
    floats rounded = x + rounder;
    floats y = (x - (rounded - rounder)) * (float)M_LN2;
    floats series = 1 + y * (1 + y * (0.5F + y * (1.0F / 6 + y * (1.0F / 24 + y * (1.0F / 120)))));
    integers exponent = (((integers)rounded + 127) & 0xff) << 23;
    return keep(series * (floats)exponent, x >= -100);
}

static void weigh(gantry_sampler *self, const float *logits, size_t count, float maximum)
{
    float spare[BLOCK];
    float scale = (float)fmin(fmax(M_LOG2E / self->options.temperature, FLT_MIN), FLT_MAX);
    for (size_t block = 0; block < blocks_for(count); block++) {
        const floats *source = block_at(logits, count, block, spare);
        floats *weights = (floats *)(self->weights + block * BLOCK);
        for (size_t i = 0; i < BLOCK / LANES; i++) {
            weights[i] = power_of_two((source[i] - maximum) * scale);
        }
        self->blocks[block] = 1;
    }
}

/* Sums the weights above a floor, block by block. Floors only rise, so an empty block stays so. */
static double sum_above(gantry_sampler *self, size_t count, float floor)
{
    double total = 0;
    for (size_t block = 0; block < blocks_for(count); block++) {
        if (self->blocks[block] == 0) {
            continue;
        }
        const floats *weights = (const floats *)(self->weights + block * BLOCK);
        floats sum = {0};
        for (size_t i = 0; i < BLOCK / LANES; i += 2) {
            sum +=
                keep(weights[i], weights[i] > floor) + keep(weights[i + 1], weights[i + 1] > floor);
        }
        self->blocks[block] = sum[0] + sum[1] + sum[2] + sum[3];
        total += self->blocks[block];
    }
    return total;
}

/* SplitMix64, as a fraction below 1. */
static double next_random(uint64_t *state)
{
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return (double)((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
}

/* Walks the weights above the floor until `left` is used up; rounding can only end on the last. */
static size_t walk(const float *weights, size_t count, float floor, double *left)
{
    size_t last = 0;
    for (size_t i = 0; i < count; i++) {
        if (weights[i] > floor) {
            last = i;
            if (*left < weights[i]) {
                break;
            }
            *left -= weights[i];
        }
    }
    return last;
}

/* A token is in the nucleus if the likelier ones weigh less than top_p. A draw that is not rules
 * out itself and all below it, so few draws are needed and the nucleus keeps its proportions. */
static size_t draw(gantry_sampler *self, size_t count)
{
    float floor = 0;
    double total = sum_above(self, count, floor);
    double nucleus = self->options.top_p * total;
    for (;;) {
        double left = next_random(&self->options.seed) * total;
        size_t start = walk(self->blocks, blocks_for(count), 0, &left) * BLOCK;
        size_t drawn = start + walk(self->weights + start, BLOCK, floor, &left);
        if (nucleus == 0) {
            return drawn;
        }
        floor = self->weights[drawn];
        total = sum_above(self, count, floor);
        if (total < nucleus) {
            return drawn;
        }
    }
}

gantry_status gantry_sampler_pick(gantry_sampler *sampler, const float *logits, int32_t *token)
{
    if (sampler == NULL || logits == NULL || token == NULL) {
        return FAIL_NULL();
    }
    size_t block = scan_maxima(sampler, logits);
    float maximum = sampler->blocks[block];
    size_t top = (size_t)sampler->options.top_k;
    if (!isfinite(maximum)) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "the logits are not finite; are the weights damaged?");
    }
    if (sampler->options.temperature == 0) {
        size_t first = block * BLOCK;
        while (logits[first] != maximum) {
            first++;
        }
        *token = (int32_t)first;
    } else if (top > 0) {
        select_top(sampler, logits);
        weigh(sampler, sampler->weights, top, maximum);
        *token = sampler->heap[draw(sampler, top)].token;
    } else {
        weigh(sampler, logits, sampler->vocabulary, maximum);
        *token = (int32_t)draw(sampler, sampler->vocabulary);
    }
    return GANTRY_OK;
}

static gantry_status settle_options(int64_t vocabulary, gantry_sampler_options *options)
{
    if (vocabulary < 1 || vocabulary > MAX_VOCABULARY) {
        return FAIL(GANTRY_ERROR_LIMIT, "a vocabulary of %" PRId64 "; it must be from 1 to %d",
                    vocabulary, MAX_VOCABULARY);
    }
    if (!isfinite(options->temperature) || options->temperature < 0 || options->top_k < 0) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "temperature and top_k must be finite and not negative");
    }
    if (isnan(options->top_p) || options->top_p < 0 || options->top_p > 1) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "top_p is %g; it must be from 0 to 1", options->top_p);
    }
    options->top_k = options->top_k < vocabulary ? options->top_k : 0;
    options->top_p = options->top_p < 1 ? options->top_p : 0;
    return GANTRY_OK;
}

gantry_status gantry_sampler_create(int64_t vocabulary, const gantry_sampler_options *options,
                                    gantry_sampler **sampler)
{
    gantry_sampler_options chosen;
    if (sampler == NULL) {
        return FAIL_NULL();
    }
    TRY(copy_options(&chosen, sizeof chosen, options));
    TRY(settle_options(vocabulary, &chosen));
    size_t blocks = blocks_for((size_t)vocabulary);
    size_t values = blocks * (BLOCK + 1);
    gantry_sampler *self =
        malloc(sizeof *self + values * sizeof(float) + (size_t)chosen.top_k * sizeof(candidate));
    if (self == NULL) {
        return FAIL_MEMORY("a sampler");
    }
    self->options = chosen;
    self->vocabulary = (size_t)vocabulary;
    self->weights = (float *)(self + 1);
    self->blocks = self->weights + blocks * BLOCK;
    self->heap = (candidate *)(self->weights + values);
    *sampler = self;
    return GANTRY_OK;
}

void gantry_sampler_release(gantry_sampler *sampler)
{
    free(sampler);
}
