/* One graph serves prefill and decode. The graph keeps its first error, so nothing here checks. */
#include "models/llama/llama.h"

#include <math.h>
#include <stdio.h>

typedef struct builder {
    gantry_graph *graph;
    const llama_config *config;
    const llama *model;
    int64_t layer;
    int64_t context;
    bool all_rows;
    int64_t batch; /* this and the next are named sizes */
    int64_t length;
    gantry_value *positions;
    gantry_value *cosines;
    gantry_value *sines;
} builder;

/* NULL if the model has no such tensor. */
static gantry_value *constant(const builder *self, llama_weight weight, llama_part part)
{
    int64_t layer = weight < LLAMA_ATTENTION_NORM ? 0 : self->layer;
    const named_tensor *found = &self->model->layers[layer][weight][part];
    return found->tensor != NULL ? gantry_constant(self->graph, found->name, found->tensor) : NULL;
}

static gantry_value *project(const builder *self, gantry_value *x, llama_weight weight)
{
    x = gantry_linear(self->graph, x, constant(self, weight, LLAMA_WEIGHT));
    gantry_value *bias = constant(self, weight, LLAMA_BIAS);
    return bias != NULL ? gantry_binary(self->graph, GANTRY_OP_ADD, x, bias) : x;
}

/* Does nothing if the model has no such norm. */
static gantry_value *normalize(const builder *self, gantry_value *x, llama_weight weight)
{
    gantry_value *scale = constant(self, weight, LLAMA_WEIGHT);
    return scale != NULL ? gantry_rms_norm(self->graph, x, scale, self->config->epsilon) : x;
}

/* In radians a position. */
static double frequency_of(const llama *model, int64_t pair)
{
    const llama_config *config = &model->config;
    const rope_scaling *scaling = &config->scaling;
    const gantry_tensor *divisors = model->layers[0][LLAMA_ROPE_DIVISORS][LLAMA_WEIGHT].tensor;
    double frequency = pow(config->rope_base, -2 * (double)pair / (double)config->rope_size);
    if (divisors != NULL) {
        return frequency / ((const float *)gantry_tensor_describe(divisors)->data)[pair];
    }
    if (scaling->factor == 0) {
        return frequency;
    }
    double turns = frequency * scaling->context / (2 * M_PI);
    double kept = fmin(fmax((turns - scaling->low) / (scaling->high - scaling->low), 0), 1);
    return frequency * (kept + (1 - kept) / scaling->factor);
}

/* Angles are counted in 2^-32 turns, so that i32 products wrap around at a whole turn. At position
 * 100,000 they are off by less than 1e-4, where f32 products are off by several 1e-3. */
static gantry_status build_angles(builder *self)
{
    gantry_graph *graph = self->graph;
    const double unit = 2 * M_PI / 0x1p32;
    int64_t pairs = self->config->rope_size / 2;
    int32_t *steps = calloc((size_t)pairs, sizeof *steps);
    if (steps == NULL) {
        return FAIL_MEMORY("RoPE's frequencies");
    }
    for (int64_t i = 0; i < pairs; i++) {
        steps[i] = (int32_t)(uint32_t)llround(frequency_of(self->model, i) / unit);
    }
    gantry_value *step = gantry_array(graph, GANTRY_I32, 1, &pairs, steps);
    free(steps);
    gantry_value *rows = gantry_reshape(graph, self->positions, 3, (int64_t[]){self->batch, 1, 1});
    gantry_value *turns = gantry_binary(graph, GANTRY_OP_MULTIPLY, rows, step);
    gantry_value *angles =
        gantry_binary(graph, GANTRY_OP_MULTIPLY, gantry_cast(graph, turns, GANTRY_F32),
                      gantry_scalar(graph, GANTRY_F32, unit));
    self->cosines = gantry_unary(graph, GANTRY_OP_COS, angles);
    self->sines = gantry_unary(graph, GANTRY_OP_SIN, angles);
    return GANTRY_OK;
}

static gantry_value *project_heads(const builder *self, gantry_value *x, llama_weight weight)
{
    int64_t heads = weight == LLAMA_QUERY ? self->config->heads : self->config->key_heads;
    int64_t shape[] = {self->batch, heads, self->config->head_size};
    return gantry_reshape(self->graph, project(self, x, weight), 3, shape);
}

static gantry_value *rotate(const builder *self, gantry_value *x)
{
    return gantry_rope(self->graph, x, self->cosines, self->sines, self->config->rope_interleaved);
}

/* Adds the batch's rows to a cache, and gives all the rows so far. */
static gantry_value *remember(const builder *self, const char *kind, gantry_value *rows)
{
    char name[32];
    snprintf(name, sizeof name, "%s.%" PRId64, kind, self->layer);
    int64_t shape[] = {self->context, self->config->key_heads, self->config->head_size};
    gantry_value *cache = gantry_state(self->graph, name, GANTRY_F16, 3, shape);
    cache = gantry_update_rows(self->graph, cache, self->positions, rows);
    return gantry_slice(self->graph, cache, 0, 0, self->length, 1);
}

static gantry_value *attend(const builder *self, gantry_value *x)
{
    gantry_value *normal = normalize(self, x, LLAMA_ATTENTION_NORM);
    gantry_value *queries = project_heads(self, normal, LLAMA_QUERY);
    gantry_value *keys = project_heads(self, normal, LLAMA_KEY);
    gantry_value *values = project_heads(self, normal, LLAMA_VALUE);
    values = remember(self, "values", values);
    queries = rotate(self, normalize(self, queries, LLAMA_QUERY_NORM));
    keys = remember(self, "keys", rotate(self, normalize(self, keys, LLAMA_KEY_NORM)));
    gantry_attention_options options = {.struct_size = sizeof options, .causal = true};
    if (!self->config->sees_all[self->layer] && self->config->window < self->context) {
        options.window = self->config->window;
    }
    gantry_value *mixed = gantry_attention(self->graph, queries, keys, values, &options);
    int64_t shape[] = {self->batch, self->config->heads * self->config->head_size};
    return gantry_reshape(self->graph, mixed, 2, shape);
}

static gantry_value *feed_forward(const builder *self, gantry_value *x)
{
    gantry_value *normal = normalize(self, x, LLAMA_FEED_NORM);
    gantry_value *gate = project(self, normal, LLAMA_GATE);
    gantry_value *up = project(self, normal, LLAMA_UP);
    gate = gantry_unary(self->graph, GANTRY_OP_SILU, gate);
    return project(self, gantry_binary(self->graph, GANTRY_OP_MULTIPLY, gate, up), LLAMA_DOWN);
}

static gantry_value *build_layer(const builder *self, gantry_value *x)
{
    gantry_graph *graph = self->graph;
    gantry_value *mixed = attend(self, x);
    if (self->layer == self->config->layers - 1 && !self->all_rows) {
        /* The caches are written, so from here on only the last row matters. */
        gantry_value *last = gantry_input(graph, "last", GANTRY_I32, 1, (int64_t[]){1});
        mixed = gantry_gather(graph, mixed, last, 0);
        x = gantry_gather(graph, x, last, 0);
    }
    x = gantry_binary(graph, GANTRY_OP_ADD, x, project(self, mixed, LLAMA_ATTENTION_OUTPUT));
    return gantry_binary(graph, GANTRY_OP_ADD, x, feed_forward(self, x));
}

gantry_status llama_build(const llama *self, int64_t batch, int64_t context, bool all_rows,
                          gantry_graph *graph)
{
    builder build = {.graph = graph,
                     .config = &self->config,
                     .model = self,
                     .context = context,
                     .all_rows = all_rows};
    build.batch = gantry_size(graph, "batch", batch, GANTRY_SIZE_SPECIALIZING);
    build.length = gantry_size(graph, "length", context, GANTRY_SIZE_RUN_TIME);
    gantry_value *tokens = gantry_input(graph, "tokens", GANTRY_I32, 1, &build.batch);
    build.positions = gantry_input(graph, "positions", GANTRY_I32, 1, &build.batch);
    TRY(build_angles(&build));

    gantry_value *embedding = constant(&build, LLAMA_EMBEDDING, LLAMA_WEIGHT);
    gantry_value *x = gantry_gather(graph, embedding, tokens, 0);
    if (gantry_value_dtype(x) != GANTRY_F32) {
        x = gantry_cast(graph, x, GANTRY_F32);
    }
    for (; build.layer < self->config.layers; build.layer++) {
        x = build_layer(&build, x);
    }
    x = normalize(&build, x, LLAMA_OUTPUT_NORM);
    gantry_value *output = constant(&build, LLAMA_OUTPUT, LLAMA_WEIGHT);
    x = gantry_linear(graph, x, output != NULL ? output : embedding);
    return gantry_output(graph, "logits", x);
}
