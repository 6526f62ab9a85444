/* A Llama in float64, a token at a time, with nothing of the library but its block decoders. */
#include "tests/models/fixture.h"

#include <math.h>

#define MAX_WIDTH 1024

typedef struct network {
    const random_model *model;
    bool interleaved;
    size_t width, heads, key_heads, head_size, rope_size;
    double wavelengths[MAX_WIDTH / 2];
    int layer; /* -1 outside the layers */
} network;

typedef struct cached {
    double keys[MAX_WIDTH];
    double values[MAX_WIDTH];
} cached;

static double setting(const network *self, const char *key, double fallback)
{
    const json_t *value = json_object_get(self->model->metadata, key);
    return value != NULL ? json_number_value(value) : fallback;
}

/* One that the model lacks has no columns. */
static random_tensor find_part(const network *self, const char *stem, const char *part)
{
    char name[64];
    if (self->layer < 0) {
        snprintf(name, sizeof name, "%s.%s", stem, part);
    } else {
        snprintf(name, sizeof name, "blk.%d.%s.%s", self->layer, stem, part);
    }
    return random_model_tensor(self->model, name);
}

static random_tensor find(const network *self, const char *stem)
{
    return find_part(self, stem, "weight");
}

static void load_row(const random_tensor *tensor, size_t row, float values[MAX_WIDTH])
{
    float stored[MAX_WIDTH];
    random_tensor_row(tensor, row, stored);
    if (gantry_dtype_decode(tensor->dtype, stored, tensor->columns, values) != GANTRY_OK) {
        ck_abort_msg("%s", gantry_error_message());
    }
}

static size_t add_product(const network *self, const char *stem, const double *x, double *sums)
{
    random_tensor tensor = find(self, stem);
    random_tensor bias = find_part(self, stem, "bias");
    float biases[MAX_WIDTH] = {0};
    load_row(&bias, 0, biases);
    for (size_t row = 0; row < tensor.rows; row++) {
        sums[row] += row < bias.columns ? biases[row] : 0;
        float weights[MAX_WIDTH];
        load_row(&tensor, row, weights);
        for (size_t i = 0; i < tensor.columns; i++) {
            sums[row] += weights[i] * x[i];
        }
    }
    return tensor.rows;
}

static void normalize(const network *self, const char *stem, const double *x, double *normal)
{
    random_tensor tensor = find(self, stem);
    float weights[MAX_WIDTH];
    load_row(&tensor, 0, weights);
    double square = setting(self, "llama.attention.layer_norm_rms_epsilon", NAN);
    for (size_t i = 0; i < tensor.columns; i++) {
        square += x[i] * x[i] / (double)tensor.columns;
    }
    for (size_t i = 0; i < tensor.columns; i++) {
        normal[i] = x[i] / sqrt(square) * weights[i];
    }
}

/* Llama 3's scaling is stated by wavelengths, with factors of 1 and 4 for the two bounds. */
static double wavelength_of(const network *self, size_t pair)
{
    double base = setting(self, "llama.rope.freq_base", NAN);
    double wavelength = 2 * M_PI * pow(base, 2.0 * (double)pair / (double)self->rope_size);
    double context = setting(self, "test.llama3_context", INFINITY);
    if (wavelength > context) {
        return wavelength * LLAMA3_FACTOR;
    }
    if (wavelength > context / 4) {
        double smooth = (context / wavelength - 1) / (4 - 1);
        return wavelength / ((1 - smooth) / LLAMA3_FACTOR + smooth);
    }
    float divisors[MAX_WIDTH];
    random_tensor tensor = random_model_tensor(self->model, "rope_freqs.weight");
    load_row(&tensor, 0, divisors);
    return wavelength * (tensor.columns > 0 ? divisors[pair] : 1);
}

static void rotate(const network *self, const char *norm, double *x, size_t heads, size_t position)
{
    size_t pairs = self->rope_size / 2;
    for (double *head = x; head < x + heads * self->head_size; head += self->head_size) {
        normalize(self, norm, head, head);
        for (size_t i = 0; i < pairs; i++) {
            double angle = 2 * M_PI * (double)position / self->wavelengths[i];
            double *a = self->interleaved ? &head[2 * i] : &head[i];
            double *b = self->interleaved ? a + 1 : a + pairs;
            double turned = *a * cos(angle) - *b * sin(angle);
            *b = *a * sin(angle) + *b * cos(angle);
            *a = turned;
        }
    }
}

static void attend(const network *self, const double *query, const cached *cache, size_t offset,
                   size_t count, double *mixed)
{
    double total = 0;
    for (size_t position = 0; position < count; position++) {
        double score = 0;
        for (size_t i = 0; i < self->head_size; i++) {
            score += query[i] * cache[position].keys[offset + i];
        }
        double weight = exp(score / sqrt((double)self->head_size));
        total += weight;
        for (size_t i = 0; i < self->head_size; i++) {
            mixed[i] += weight * cache[position].values[offset + i];
        }
    }
    for (size_t i = 0; i < self->head_size; i++) {
        mixed[i] /= total;
    }
}

static void run_layer(const network *self, double *x, cached *cache, size_t position)
{
    double normal[MAX_WIDTH] = {0};
    double queries[MAX_WIDTH] = {0};
    double mixed[MAX_WIDTH] = {0};
    normalize(self, "attn_norm", x, normal);
    add_product(self, "attn_q", normal, queries);
    add_product(self, "attn_k", normal, cache[position].keys);
    add_product(self, "attn_v", normal, cache[position].values);
    rotate(self, "attn_q_norm", queries, self->heads, position);
    rotate(self, "attn_k_norm", cache[position].keys, self->key_heads, position);
    size_t window = (size_t)setting(self, "llama.attention.sliding_window", 1e9);
    bool slides = self->layer >= setting(self, "test.first_sliding_layer", 0);
    size_t seen = slides && window <= position ? window : position + 1;
    for (size_t head = 0; head < self->heads; head++) {
        size_t key_head = head * self->key_heads / self->heads;
        attend(self, queries + head * self->head_size, cache + position + 1 - seen,
               key_head * self->head_size, seen, mixed + head * self->head_size);
    }
    add_product(self, "attn_output", mixed, x);

    double gate[MAX_WIDTH] = {0};
    double up[MAX_WIDTH] = {0};
    normalize(self, "ffn_norm", x, normal);
    add_product(self, "ffn_gate", normal, gate);
    size_t hidden = add_product(self, "ffn_up", normal, up);
    for (size_t i = 0; i < hidden; i++) {
        up[i] *= gate[i] / (1 + exp(-gate[i]));
    }
    add_product(self, "ffn_down", up, x);
}

double *reference_logits(const random_model *model, bool interleaved, const int32_t *tokens,
                         size_t count)
{
    network self = {.model = model, .interleaved = interleaved, .layer = -1};
    double width = setting(&self, "llama.embedding_length", 1);
    double heads = setting(&self, "llama.attention.head_count", 1);
    double head_size = setting(&self, "llama.attention.key_length", width / heads);
    self.width = (size_t)width;
    self.heads = (size_t)heads;
    self.head_size = (size_t)head_size;
    self.key_heads = (size_t)setting(&self, "llama.attention.head_count_kv", heads);
    self.rope_size = (size_t)setting(&self, "llama.rope.dimension_count", head_size);
    for (size_t pair = 0; pair < self.rope_size / 2; pair++) {
        self.wavelengths[pair] = wavelength_of(&self, pair);
    }
    int layers = (int)setting(&self, "llama.block_count", 1);
    random_tensor embedding = find(&self, "token_embd");
    cached *cache = calloc((size_t)layers * count, sizeof *cache);
    double x[MAX_WIDTH] = {0};
    for (size_t position = 0; position < count; position++) {
        float row[MAX_WIDTH];
        load_row(&embedding, (size_t)tokens[position], row);
        for (size_t i = 0; i < self.width; i++) {
            x[i] = row[i];
        }
        for (self.layer = 0; self.layer < layers; self.layer++) {
            run_layer(&self, x, cache + (size_t)self.layer * count, position);
        }
    }
    free(cache);
    self.layer = -1;
    normalize(&self, "output_norm", x, x);
    double *logits = calloc(embedding.rows, sizeof *logits);
    add_product(&self, find(&self, "output").columns > 0 ? "output" : "token_embd", x, logits);
    return logits;
}

double relative_error(const float *actual, const double *expected, size_t count)
{
    double error = 0;
    double size = 0;
    for (size_t i = 0; i < count; i++) {
        error = hypot(error, actual[i] - expected[i]);
        size = hypot(size, expected[i]);
    }
    return error / size;
}
