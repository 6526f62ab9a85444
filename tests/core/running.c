/* Results of runs: across devices, with state, and in the caller's tensors. */
#include "tests/core/fixtures.h"
#include "tools/conform/conform.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void fail_on_failure(void *context, const conform_result *result)
{
    (void)context;
    ck_assert_msg(result->outcome == CONFORM_PASSED, "%s: %s", result->name, result->description);
}

START_TEST(a_device_with_its_own_memory_conforms)
{
    /* The second time it gets no groups, no packed weights and no composites. */
    gantry_runtime *runtime =
        new_runtime(_i ? SETTINGS("GANTRY_MOCK_FUSE=0", "GANTRY_MOCK_PACKED=0",
                                  "GANTRY_MOCK_REFUSE=96,97,98,99,112,113,114,115,116")
                       : NULL);
    conform_options options = {.device = "mock:0", .seed = 5, .report = fail_on_failure};
    conform_totals totals;
    ck_assert_ok(conform_run(runtime, &options, &totals));
    ck_assert_uint_gt(totals.passed, 100);
    gantry_release(runtime);
}
END_TEST

enum { WIDTH = 96, BOUND = 48, STEPS = 40, OUTPUTS = 3 };

/* Values of [batch, WIDTH] from ops that keep them small, with a state that is read in any version.
 */
static gantry_graph *random_graph(uint64_t seed)
{
    gantry_graph *graph = new_graph();
    gantry_graph_set_precision(graph, GANTRY_PRECISION_EXACT);
    int64_t batch = gantry_size(graph, "batch", BOUND, GANTRY_SIZE_SPECIALIZING);
    gantry_value *values[STEPS] = {gantry_input(graph, "x", GANTRY_F32, SHAPE(batch, WIDTH))};
    gantry_value *states[STEPS] = {gantry_state(graph, "s", GANTRY_F32, SHAPE(BOUND, WIDTH))};
    gantry_value *rows = gantry_iota(graph, GANTRY_I32, batch);
    int versions = 1;
    for (int i = 1; i < STEPS; i++) {
        gantry_value *a = values[i - 1 - random_below(&seed, i < 3 ? i : 3)];
        gantry_value *b = values[random_below(&seed, i)];
        gantry_value *version =
            states[random_below(&seed, 3) ? versions - 1 : random_below(&seed, versions)];
        gantry_value *halves[] = {gantry_slice(graph, a, 1, WIDTH - 1, WIDTH / 2, -1),
                                  gantry_slice(graph, b, 1, 0, WIDTH / 2, 2)};
        int choice = random_below(&seed, 12);
        if (choice == 0) {
            states[versions] = gantry_update_rows(graph, states[versions - 1], rows, a);
            version = states[versions++];
        } else if (choice == 1) {
            version = BINARY(MULTIPLY, version, gantry_scalar(graph, GANTRY_F32, -0.5));
            states[versions] = gantry_update(graph, states[versions - 1], version);
            versions++;
        }
        /* What is not chosen is dead, and must cost nothing. */
        gantry_value *options[] = {
            gantry_slice(graph, version, 0, 0, batch, 1),
            BINARY(ADD, a, gantry_slice(graph, version, 0, 0, batch, 1)),
            BINARY(SUBTRACT, a, gantry_gather(graph, version, rows, 0)),
            UNARY(TANH, BINARY(MULTIPLY, a, b)),
            BINARY(MAXIMUM, a, UNARY(NEGATE, b)),
            UNARY(SILU, a),
            gantry_softmax(graph, a),
            gantry_rms_norm(graph, a, NULL, 1),
            gantry_concatenate(graph, 1, 2, halves),
            gantry_linear(graph, a, random_q8_0(graph, seed, WIDTH, WIDTH)),
            gantry_linear(graph, b, random_array(graph, seed, SHAPE(WIDTH, WIDTH))),
            UNARY(TANH, gantry_linear(graph, a, random_array(graph, seed, SHAPE(WIDTH, WIDTH)))),
        };
        values[i] = options[choice];
    }
    for (int i = 0; i < OUTPUTS; i++) {
        gantry_output(graph, (char[]){(char)('a' + i), 0},
                      values[i ? random_below(&seed, STEPS) : STEPS - 1]);
    }
    return graph;
}

static const char *random_refusals(const char *name, uint64_t *seed, char text[256])
{
    int length = snprintf(text, 256, "GANTRY_%s_REFUSE=", name);
    for (int op = 0; op < GANTRY_OP_LIMIT; op++) {
        if (gantry_op_describe((gantry_op)op) && random_below(seed, 4) == 0) {
            length += snprintf(text + length, 256 - (size_t)length, "%d,", op);
        }
    }
    return text;
}

/* The plain plan has every op by itself, on one device. */
START_TEST(random_graphs_give_the_same_results_on_any_mix_of_devices)
{
    uint64_t seed = (uint64_t)_i;
    char refusals[2][256];
    gantry_plan *plain = new_plan(SETTINGS("GANTRY_BACKENDS=mock,-cpu", "GANTRY_MOCK_FUSE=0"),
                                  random_graph((uint64_t)_i));
    static const char *const strategies[] = {"auto",       "auto",    "balanced", "locality",
                                             "throughput", "latency", "preferred"};
    static const char *const levels[] = {"standard", "none", "standard", "basic", "aggressive"};
    setenv("GANTRY_STRATEGY", strategies[_i % COUNT(strategies)], 1);
    setenv("GANTRY_OPTIMIZE", levels[_i % COUNT(levels)], 1);
    setenv("GANTRY_BACKENDS",
           _i % 8 == 0 ? "cpu"
           : _i % 2    ? "mock,twin"
                       : "-cuda,-opencl,-vulkan,-broken",
           1);
    setenv("GANTRY_PREFER", _i % 8 ? "class:matmul=twin,class:reduction=cpu" : "", 1);
    setenv("GANTRY_MEMORY", random_below(&seed, 2) ? "" : "mock=450k,twin=500k", 1);
    setenv("GANTRY_OFFLOAD_MIN_BATCH", random_below(&seed, 2) ? "" : "2", 1);
    setenv("GANTRY_MOCK_LARGEST", random_below(&seed, 4) ? "" : "400000", 1);
    /* Slow devices make a split of its own worthwhile for little work. */
    setenv("GANTRY_MOCK_SPEED", random_below(&seed, 2) ? "" : "1", 1);
    setenv("GANTRY_TWIN_SPEED", random_below(&seed, 2) ? "" : "1", 1);
    gantry_plan *mixed =
        new_plan(SETTINGS("GANTRY_TWIN_DEVICES=g", "GANTRY_MOCK_DIRECT=2", "GANTRY_TWIN_DIRECT=2",
                          _i % 3 ? "GANTRY_TWIN_MAKE=2" : "GANTRY_TWIN_MAKE=1",
                          "GANTRY_TWIN_PACKED=0", random_refusals("MOCK", &seed, refusals[0]),
                          random_refusals("TWIN", &seed, refusals[1])),
                 random_graph((uint64_t)_i));
    gantry_plan *plans[] = {plain, mixed};
    for (int run = 0; run < 4; run++) {
        static float x[BOUND * WIDTH];
        size_t batch = run == 1 ? 1 : 1 + (size_t)random_below(&seed, BOUND);
        for (size_t i = 0; i < batch * WIDTH; i++) {
            x[i] = random_float(&seed);
        }
        for (int i = 0; i < 2; i++) {
            ck_assert_ok(gantry_plan_set_size(plans[i], "batch", (int64_t)batch));
            ck_assert_ok(gantry_plan_write(plans[i], "x", x, batch * WIDTH * sizeof *x));
            ck_assert_ok(gantry_plan_run(plans[i]));
        }
        for (char name[] = "a"; *name < 'a' + OUTPUTS; ++*name) {
            const float *expected = float_result(plain, name, batch * WIDTH);
            const float *actual = float_result(mixed, name, batch * WIDTH);
            size_t i = 0;
            while (i < batch * WIDTH && fabsf(actual[i] - expected[i]) < 1e-3F) {
                i++;
            }
            ck_assert_msg(i == batch * WIDTH, "run %d, %s[%zu] differs on %s", run, name, i,
                          split_devices(mixed));
        }
    }
    gantry_release(plain);
    gantry_release(mixed);
}
END_TEST

static const char *const backends[] = {"GANTRY_BACKENDS=cpu", "GANTRY_BACKENDS=mock"};

static void assert_three(const float *actual, const float expected[3])
{
    for (int i = 0; i < 3; i++) {
        ck_assert_float_eq(actual[i], expected[i]);
    }
}

START_TEST(old_versions_of_a_state_keep_their_meaning)
{
    gantry_graph *graph = new_graph();
    gantry_value *old = gantry_state(graph, "s", GANTRY_F32, SHAPE(3));
    gantry_value *added =
        gantry_update(graph, old, BINARY(ADD, old, gantry_iota(graph, GANTRY_F32, 3)));
    gantry_value *flipped = gantry_update(graph, added, gantry_slice(graph, added, 0, 2, 3, -1));
    gantry_output(graph, "old", old);
    gantry_output(graph, "change", BINARY(SUBTRACT, flipped, added));
    gantry_plan *plan = new_plan(SETTINGS(backends[_i]), graph);
    ck_assert_ok(gantry_plan_run(plan));
    assert_three(float_result(plan, "old", 3), (float[]){0, 0, 0});
    assert_three(float_result(plan, "change", 3), (float[]){2, 0, -2});
    ck_assert_ok(gantry_plan_run(plan));
    assert_three(float_result(plan, "old", 3), (float[]){2, 1, 0});
    gantry_release(plan);
}
END_TEST

START_TEST(state_is_shared_by_plans_and_spoiled_by_a_failed_run)
{
    gantry_runtime *runtime = new_runtime(SETTINGS(backends[_i]));
    gantry_scheduler *scheduler = NULL;
    ck_assert_ok(gantry_scheduler_create(runtime, NULL, &scheduler));
    gantry_plan *plans[3] = {NULL};
    for (int i = 0; i < 3; i++) {
        gantry_graph *graph = new_graph();
        gantry_value *state = gantry_state(graph, "s", GANTRY_F32, SHAPE(i < 2 ? 2 : 5));
        if (i) {
            gantry_output(graph, "y", state);
        } else {
            gantry_update_rows(graph, state, gantry_input(graph, "i", GANTRY_I32, SHAPE(1)),
                               gantry_scalar(graph, GANTRY_I8, 7));
        }
        ck_assert_fails(gantry_plan_create(scheduler, graph, &plans[i]),
                        i < 2 ? GANTRY_OK : GANTRY_ERROR_SHAPE,
                        i < 2 ? "" : "is f32[2] in another plan");
        gantry_release(graph);
    }
    ck_assert_ok(gantry_plan_write(plans[0], "i", &(int32_t){1}, 4));
    ck_assert_ok(gantry_plan_run(plans[0]));
    ck_assert_ok(gantry_plan_run(plans[1]));
    ck_assert_float_eq(float_result(plans[1], "y", 2)[0], 0);
    ck_assert_float_eq(float_result(plans[1], "y", 2)[1], 7);

    ck_assert_ok(gantry_plan_write(plans[0], "i", &(int32_t){-1}, 4));
    ck_assert_fails(gantry_plan_run(plans[0]), GANTRY_ERROR_INDEX, "index -1");
    ck_assert_fails(gantry_plan_run(plans[1]), GANTRY_ERROR_STATE, "state 's' invalid");
    ck_assert_ok(gantry_scheduler_clear_state(scheduler));
    ck_assert_ok(gantry_plan_run(plans[1]));
    const float *cleared = float_result(plans[1], "y", 2);
    ck_assert(cleared[0] == 0 && cleared[1] == 0);
    gantry_release(plans[0]);
    gantry_release(plans[1]);
    gantry_release(scheduler);
    gantry_release(runtime);
}
END_TEST

enum { LONG = 5000 }; /* too long to travel with the sizes */

static void count_release(void *context)
{
    ++*(int *)context;
}

static void bind_floats(gantry_plan *plan, const char *name, float *data, int64_t stride,
                        int *releases)
{
    gantry_tensor *tensor = NULL;
    gantry_tensor_info info = {sizeof info, GANTRY_F32, SHAPE(LONG),   &stride,
                               data,        0,          count_release, releases};
    ck_assert_ok(gantry_tensor_create(&info, &tensor));
    ck_assert_ok(gantry_plan_bind(plan, name, tensor));
    gantry_release(tensor);
}

START_TEST(bound_tensors_may_be_strided_or_share_memory)
{
    gantry_graph *graph = new_graph();
    gantry_value *x = gantry_input(graph, "x", GANTRY_F32, SHAPE(LONG));
    gantry_output(graph, "y", gantry_slice(graph, x, 0, LONG - 1, LONG, -1));
    gantry_plan *plan = new_plan(SETTINGS(backends[_i]), graph);
    static float data[LONG];
    static float spaced[2 * LONG];
    int releases = 0;
    for (int i = 0; i < LONG; i++) {
        data[i] = (float)i;
    }
    bind_floats(plan, "x", data + LONG - 1, -1, &releases);
    bind_floats(plan, "y", spaced, 2, &releases);
    ck_assert_ok(gantry_plan_run(plan));
    assert_three(spaced + 20, (float[]){10, 0, 11});

    bind_floats(plan, "x", data, 1, &releases);
    bind_floats(plan, "y", data, 1, &releases);
    ck_assert_int_eq(releases, 2);
    ck_assert_ok(gantry_plan_run(plan));
    ck_assert(data[0] == LONG - 1 && data[LONG - 1] == 0);

    ck_assert_ok(gantry_plan_bind(plan, "y", NULL));
    ck_assert_ok(gantry_plan_run(plan));
    bind_floats(plan, "x", (float *)float_result(plan, "y", LONG), 1, &releases);
    ck_assert_ok(gantry_plan_run(plan));
    ck_assert_mem_eq(float_result(plan, "y", LONG), data, sizeof data);
    gantry_release(plan);
    ck_assert_int_eq(releases, 5);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = new_suite("running", &suite);
    tcase_add_loop_test(tests, a_device_with_its_own_memory_conforms, 0, 2);
    tcase_add_loop_test(tests, random_graphs_give_the_same_results_on_any_mix_of_devices, 0, 140);
    tcase_add_loop_test(tests, old_versions_of_a_state_keep_their_meaning, 0, 2);
    tcase_add_loop_test(tests, state_is_shared_by_plans_and_spoiled_by_a_failed_run, 0, 2);
    tcase_add_loop_test(tests, bound_tensors_may_be_strided_or_share_memory, 0, 2);
    return suite;
}
