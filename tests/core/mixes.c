#include "tests/core/mixes.h"

#include <math.h>

enum { HEADS = 3, HEAD = 32, WIDTH = HEADS * HEAD, BOUND = 6, SLOTS = 50, STATES = 3 };
enum { STEPS = 30, OUTPUTS = 4, KINDS = 20 };

/* Every value is [batch, WIDTH], and stays small. */
typedef struct builder {
    gantry_graph *graph;
    uint64_t seed;
    int64_t batch;
    int64_t length;
    gantry_value *rows;
    gantry_value *weights[3];
    gantry_value *versions[STATES][STEPS];
    int version_counts[STATES];
} builder;

static gantry_value *by_head(const builder *made, gantry_value *x)
{
    return gantry_reshape(made->graph, x, SHAPE(gantry_value_shape(x)[0], HEADS, HEAD));
}

static gantry_value *any_version(builder *made)
{
    int state = random_below(&made->seed, STATES);
    int count = made->version_counts[state];
    return made->versions[state][random_below(&made->seed, 3) ? count - 1
                                                              : random_below(&made->seed, count)];
}

static gantry_value *update(builder *made, gantry_value *x, bool is_whole)
{
    gantry_graph *graph = made->graph;
    int state = random_below(&made->seed, STATES);
    gantry_value **newest = &made->versions[state][made->version_counts[state] - 1];
    newest[1] = is_whole
                    ? gantry_update(graph, *newest,
                                    gantry_slice(graph, any_version(made), 0, SLOTS - 1, SLOTS, -1))
                    : gantry_update_rows(graph, *newest, made->rows, x);
    made->version_counts[state]++;
    return x;
}

static gantry_value *attend(builder *made, gantry_value *x)
{
    gantry_value *caches[2];
    for (int i = 0; i < 2; i++) {
        caches[i] =
            by_head(made, gantry_slice(made->graph, any_version(made), 0, 0, made->length, 1));
    }
    gantry_attention_options options = {sizeof options, .causal = random_below(&made->seed, 2)};
    return gantry_attention(made->graph, by_head(made, x), caches[0], caches[1], &options);
}

static gantry_value *random_op(builder *made, gantry_value *a, gantry_value *b)
{
    gantry_graph *graph = made->graph;
    gantry_value *weights = made->weights[random_below(&made->seed, COUNT(made->weights))];
    gantry_value *angles =
        gantry_slice(graph, by_head(made, b), 2, 1, 1 + random_below(&made->seed, 16), 2);
    int kind = random_below(&made->seed, KINDS);
    switch (kind) {
    case 0:
    case 1:
    case 2:
        return update(made, a, kind == 0);
    case 3:
        return BINARY(MAXIMUM, a, gantry_slice(graph, any_version(made), 0, 9, made->batch, -1));
    case 4:
        return attend(made, a);
    case 5:
        return gantry_rope(graph, by_head(made, a), UNARY(COS, angles), UNARY(SIN, angles),
                           random_below(&made->seed, 2));
    case 6:
        return gantry_transpose(graph, by_head(made, a), 1, 2);
    case 7:
        return gantry_transpose(graph, UNARY(SIN, gantry_transpose(graph, a, 0, 1)), 0, 1);
    case 8:
        return gantry_linear(graph, by_head(made, a), random_array(graph, 1, SHAPE(HEAD, HEAD)));
    case 9:
        return gantry_pad(graph, gantry_slice(graph, a, 1, 2, WIDTH - 5, 1), (int64_t[]){0, 5},
                          (int64_t[]){0, 0}, 0.5);
    case 10:
        return gantry_scatter(graph, a, gantry_iota(graph, GANTRY_I64, made->batch), b, 0);
    case 11:
        return BINARY(SUBTRACT, a, gantry_reduce(graph, GANTRY_REDUCE_MAX, b, 1, false));
    case 12:
        return gantry_layer_norm(graph, a, b, gantry_slice(graph, weights, 0, 3, 1, 1), 1);
    case 13:
        return BINARY(ADD, a, gantry_gather(graph, weights, made->rows, 0));
    case 14:
        return gantry_matmul(graph, gantry_softmax(graph, gantry_linear(graph, a, b)), a);
    case 15:
        return UNARY(TANH, BINARY(MULTIPLY, a, b));
    case 16:
        return gantry_rms_norm(graph, a, NULL, 1);
    default:
        return gantry_linear(graph, kind == 17 ? b : a, weights);
    }
}

/* Pins some values if it is given a scheduler, without changing what it builds. */
static void build(builder *made, gantry_scheduler *scheduler, const char *const *devices)
{
    gantry_graph *graph = made->graph;
    uint64_t pins = made->seed;
    gantry_graph_set_precision(graph, GANTRY_PRECISION_EXACT);
    gantry_value *values[STEPS] = {gantry_input(graph, "x", GANTRY_F32, SHAPE(made->batch, WIDTH))};
    made->rows = BINARY(ADD, gantry_iota(graph, GANTRY_I64, made->batch),
                        gantry_size_value(graph, made->length));
    for (int i = 0; i < COUNT(made->weights); i++) {
        made->weights[i] = i ? random_array(graph, (uint64_t)i, SHAPE(WIDTH, WIDTH))
                             : random_q8_0(graph, 1, WIDTH, WIDTH);
    }
    for (int i = 0; i < STATES; i++) {
        made->versions[i][made->version_counts[i]++] =
            gantry_state(graph, (char[]){(char)('s' + i), 0}, GANTRY_F32, SHAPE(SLOTS, WIDTH));
    }
    for (int i = 0; i < COUNT(made->weights) && scheduler; i++) {
        ck_assert_ok(
            gantry_scheduler_pin(scheduler, made->weights[i], devices[random_below(&pins, 4)]));
    }
    if (scheduler && random_below(&pins, 3) == 0) {
        ck_assert_ok(gantry_scheduler_shard(scheduler, made->weights[random_below(&pins, 2)], 3,
                                            devices, (double[]){1, 2, 1}));
    }
    for (int i = 1; i < STEPS; i++) {
        gantry_value *a = values[i - 1 - random_below(&made->seed, i < 3 ? i : 3)];
        gantry_value *b = values[random_below(&made->seed, i)];
        values[i] = gantry_reshape(graph, random_op(made, a, b), SHAPE(made->batch, WIDTH));
        ck_assert_ok(gantry_graph_status(graph));
        int state = random_below(&pins, STATES);
        gantry_value *pinned[] = {values[i],
                                  made->versions[state][made->version_counts[state] - 1]};
        /* A pin on a view of the input is refused. */
        for (int j = 0; j < 2 && scheduler; j++) {
            gantry_scheduler_pin(scheduler, pinned[j], devices[random_below(&pins, 6)]);
        }
    }
    for (int i = 0; i < OUTPUTS; i++) {
        gantry_output(graph, (char[]){(char)('a' + i), 0},
                      values[i ? random_below(&made->seed, STEPS) : STEPS - 1]);
    }
}

static gantry_plan *plan_at(gantry_scheduler *scheduler, int seed, const int64_t *sizes,
                            const char *const *devices)
{
    builder made = {.graph = new_graph(), .seed = (uint64_t)seed};
    made.batch =
        sizes ? sizes[0] : gantry_size(made.graph, "batch", BOUND, GANTRY_SIZE_SPECIALIZING);
    made.length = sizes ? sizes[1] : gantry_size(made.graph, "length", BOUND, GANTRY_SIZE_RUN_TIME);
    build(&made, sizes ? NULL : scheduler, devices);
    gantry_plan *plan = plan_on(scheduler, made.graph);
    gantry_release(made.graph);
    return plan;
}

static void assert_same_outputs(gantry_plan *plan, gantry_plan *reference, size_t count)
{
    for (char name[] = "a"; *name < 'a' + OUTPUTS; ++*name) {
        const float *actual = float_result(plan, name, count);
        const float *expected = float_result(reference, name, count);
        size_t i = 0;
        while (i < count && fabsf(actual[i] - expected[i]) < 1e-2F * (1 + fabsf(expected[i]))) {
            i++;
        }
        ck_assert_msg(i == count, "%s[%zu] of %zu is %g, not %g", name, i, count, actual[i],
                      expected[i]);
    }
}

void assert_mix_runs_like_plain(int number, gantry_scheduler *mixed, const char *first,
                                const char *second, gantry_scheduler *plain)
{
    const char *const devices[6] = {first, second, "cpu"};
    gantry_plan *plans[2] = {plan_at(mixed, number, NULL, devices)};
    uint64_t seed = (uint64_t)number;
    for (int run = 0; run < 4; run++) {
        int64_t sizes[] = {1 + random_below(&seed, BOUND), 0};
        sizes[1] = random_below(&seed, BOUND + 1);
        size_t count = (size_t)sizes[0] * WIDTH;
        float x[BOUND * WIDTH];
        for (size_t i = 0; i < count; i++) {
            x[i] = random_float(&seed);
        }
        ck_assert_ok(gantry_plan_set_size(plans[0], "batch", sizes[0]));
        ck_assert_ok(gantry_plan_set_size(plans[0], "length", sizes[1]));
        plans[1] = plan_at(plain, number, sizes, NULL);
        for (int i = 0; i < 2; i++) {
            ck_assert_ok(gantry_plan_write(plans[i], "x", x, count * sizeof *x));
            ck_assert_ok(gantry_plan_run(plans[i]));
        }
        assert_same_outputs(plans[0], plans[1], count);
        gantry_release(plans[1]);
    }
    gantry_release(plans[0]);
}
