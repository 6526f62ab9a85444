/* One graph serves prefill and decode. The graph keeps its first error, so nothing here checks. */
#include "models/llama/llama.h"

#include <math.h>
#include <stdio.h>

typedef struct builder {
    gantry_graph *graph;
    const llama_config *config;
    const named_tensor *weights; /* of the current layer */
    int64_t layer;
    int64_t context;
    bool all_rows;
    int64_t batch; /* this and the next are named sizes */
    int64_t length;
    gantry_value *positions;
    gantry_value *cosines;
    gantry_value *sines;
} builder;

static gantry_value *constant(const builder *self, llama_weight weight)
{
    return gantry_constant(self->graph, self->weights[weight].name, self->weights[weight].tensor);
}

static gantry_value *project(const builder *self, gantry_value *x, llama_weight weight)
{
    return gantry_linear(self->graph, x, constant(self, weight));
}

static gantry_value *normalize(const builder *self, gantry_value *x, llama_weight weight)
{
    return gantry_rms_norm(self->graph, x, constant(self, weight), self->config->epsilon);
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
        steps[i] = (int32_t)lround(pow(self->config->rope_base, -(double)i / (double)pairs) / unit);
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
    queries = rotate(self, queries);
    keys = remember(self, "keys", rotate(self, keys));
    values = remember(self, "values", values);
    gantry_attention_options options = {.struct_size = sizeof options, .causal = true};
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
                     .weights = self->weights[0],
                     .context = context,
                     .all_rows = all_rows};
    build.batch = gantry_size(graph, "batch", batch, GANTRY_SIZE_SPECIALIZING);
    build.length = gantry_size(graph, "length", context, GANTRY_SIZE_RUN_TIME);
    gantry_value *tokens = gantry_input(graph, "tokens", GANTRY_I32, 1, &build.batch);
    build.positions = gantry_input(graph, "positions", GANTRY_I32, 1, &build.batch);
    TRY(build_angles(&build));

    gantry_value *embedding = constant(&build, LLAMA_EMBEDDING);
    gantry_value *x = gantry_gather(graph, embedding, tokens, 0);
    if (gantry_value_dtype(x) != GANTRY_F32) {
        x = gantry_cast(graph, x, GANTRY_F32);
    }
    for (; build.layer < self->config.layers; build.layer++) {
        build.weights = self->weights[build.layer];
        x = build_layer(&build, x);
    }
    build.weights = self->weights[0];
    x = normalize(&build, x, LLAMA_OUTPUT_NORM);
    bool tied = build.weights[LLAMA_OUTPUT].tensor == NULL;
    x = gantry_linear(graph, x, tied ? embedding : constant(&build, LLAMA_OUTPUT));
    return gantry_output(graph, "logits", x);
}
