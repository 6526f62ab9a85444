/* The scheduler: strategies, levels, pins, offloading, reserved memory, and runs side by side. */
#include "tests/core/fixtures.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 256, MOST_ROWS = 64, MATRIX_BYTES = WIDTH * WIDTH * 4 };

/* The CPU's reported speed follows its threads and instruction set, so both are fixed. */
#define PLAIN_CPU "GANTRY_THREADS=1", "GANTRY_CPU_ISA=baseline"
#define TWO_GPUS "GANTRY_MOCK_DEVICES=gg", PLAIN_CPU

static gantry_scheduler *new_scheduler(const char *const *settings, const char *devices)
{
    gantry_runtime *runtime = new_runtime(settings);
    gantry_scheduler *scheduler = NULL;
    ck_assert_ok(gantry_scheduler_create(runtime, devices, &scheduler));
    gantry_release(runtime);
    return scheduler;
}

static gantry_plan *plan_on(gantry_scheduler *scheduler, const gantry_graph *graph)
{
    gantry_plan *plan = NULL;
    ck_assert_ok(gantry_plan_create(scheduler, graph, &plan));
    return plan;
}

static gantry_scheduler_options options_of(gantry_scheduler *scheduler)
{
    gantry_scheduler_options options = {.struct_size = sizeof options};
    ck_assert_ok(gantry_scheduler_get_options(scheduler, &options));
    return options;
}

static const char *place_of(gantry_plan *plan, const gantry_value *value)
{
    const char *device = NULL;
    ck_assert_ok(gantry_plan_locate(plan, value, &device));
    return device;
}

static gantry_value *batch_input(gantry_graph *graph)
{
    int64_t batch = gantry_size(graph, "batch", MOST_ROWS, GANTRY_SIZE_SPECIALIZING);
    return gantry_input(graph, "x", GANTRY_F32, SHAPE(batch, WIDTH));
}

static gantry_value *chain(gantry_graph *graph, gantry_value *x, int first, int count)
{
    for (int i = first; i < first + count; i++) {
        char name[32];
        snprintf(name, sizeof name, "layer.%d", i);
        gantry_value *weights =
            gantry_name(graph, random_array(graph, (uint64_t)i, SHAPE(WIDTH, WIDTH)), name);
        x = UNARY(TANH, BINARY(MULTIPLY, gantry_linear(graph, x, weights),
                               gantry_scalar(graph, GANTRY_F32, 0.4)));
    }
    return x;
}

static gantry_graph *chain_graph(int layers)
{
    gantry_graph *graph = new_graph();
    gantry_output(graph, "y", chain(graph, batch_input(graph), 0, layers));
    return graph;
}

/* A stem, a long branch and a short one, and a tail. */
static gantry_graph *branching_graph(void)
{
    gantry_graph *graph = new_graph();
    gantry_value *stem = chain(graph, batch_input(graph), 0, 6);
    gantry_value *left = chain(graph, stem, 6, 5);
    gantry_value *right = chain(graph, stem, 11, 4);
    gantry_output(graph, "y", chain(graph, BINARY(ADD, left, right), 15, 1));
    return graph;
}

static void write_rows(gantry_plan *plan, size_t rows)
{
    static float x[MOST_ROWS * WIDTH];
    uint64_t seed = 7;
    for (size_t i = 0; i < rows * WIDTH; i++) {
        x[i] = random_float(&seed);
    }
    ck_assert_ok(gantry_plan_set_size(plan, "batch", (int64_t)rows));
    ck_assert_ok(gantry_plan_write(plan, "x", x, rows * WIDTH * sizeof *x));
}

static void assert_close(gantry_plan *plan, gantry_plan *reference, size_t count)
{
    const float *actual = float_result(plan, "y", count);
    const float *expected = float_result(reference, "y", count);
    float worst = 0;
    for (size_t i = 0; i < count; i++) {
        worst = !(fabsf(actual[i] - expected[i]) <= worst) ? fabsf(actual[i] - expected[i]) : worst;
    }
    ck_assert_float_le(worst, 1e-4F);
}

/* Also checks that the run did what its plan says. `rows` is the bound of a variant. */
static void assert_runs_like_the_cpu(gantry_plan *plan, const gantry_graph *graph, size_t rows)
{
    gantry_scheduler *cpu = new_scheduler(NULL, "cpu");
    gantry_plan *plans[] = {plan, plan_on(cpu, graph)};
    for (int i = 0; i < 2; i++) {
        write_rows(plans[i], rows);
        ck_assert_ok(gantry_plan_run(plans[i]));
    }
    assert_close(plan, plans[1], rows * WIDTH);
    gantry_counters counters = {.struct_size = sizeof counters};
    ck_assert_ok(gantry_plan_counters(plan, &counters));
    ck_assert_uint_eq(counters.splits, plan_info(plan)->split_count);
    ck_assert_uint_eq(counters.transfers, plan_info(plan)->transfer_count);
    ck_assert_uint_eq(counters.bytes_moved, plan_info(plan)->bytes_moved);
    gantry_release(plans[1]);
    gantry_release(cpu);
}

static bool has_parallel_splits(gantry_plan *plan)
{
    bool found = false;
    for (size_t i = 0; i < plan_info(plan)->split_count; i++) {
        found |= plan_info(plan)->splits[i]->parallel;
    }
    return found;
}

/* A letter for the device of each matmul. */
static void describe_matmuls(gantry_plan *plan, char text[64])
{
    const gantry_plan_info *info = plan_info(plan);
    size_t length = 0;
    for (size_t i = 0; i < info->node_count; i++) {
        const char *device = info->splits[info->nodes[i]->split]->device;
        if (strcmp(info->nodes[i]->op, "matmul") == 0) {
            text[length++] = *device == 'c' ? *device : device[strlen(device) - 1];
        }
    }
    text[length] = '\0';
}

START_TEST(each_strategy_has_a_plan_of_its_own)
{
    enum { STRATEGIES = GANTRY_STRATEGY_LATENCY + 1 };
    char matmuls[STRATEGIES][64];
    double seconds[STRATEGIES];
    gantry_graph *graph = branching_graph();
    for (int strategy = 0; strategy < STRATEGIES; strategy++) {
        gantry_scheduler *scheduler =
            new_scheduler(SETTINGS(TWO_GPUS, "GANTRY_MOCK_SPEED=10"), NULL);
        gantry_scheduler_options options = options_of(scheduler);
        options.strategy = (gantry_strategy)strategy;
        ck_assert_ok(gantry_scheduler_set_options(scheduler, &options));
        ck_assert_ok(gantry_scheduler_prefer(scheduler, "layer.[12]", "mock:1"));
        gantry_plan *plan = plan_on(scheduler, graph);
        describe_matmuls(plan, matmuls[strategy]);
        seconds[strategy] = plan_info(plan)->estimated_seconds;
        for (int other = 0; other < strategy; other++) {
            ck_assert_msg(strcmp(matmuls[other], matmuls[strategy]) != 0, "%d and %d are both %s",
                          other, strategy, matmuls[other]);
        }
        ck_assert((plan_info(plan)->bytes_moved == 0) == (strategy == GANTRY_STRATEGY_LOCALITY));
        ck_assert((plan_info(plan)->pipeline_depth > 1) ==
                  (strategy == GANTRY_STRATEGY_THROUGHPUT));
        ck_assert(strategy != GANTRY_STRATEGY_LATENCY || has_parallel_splits(plan));
        assert_runs_like_the_cpu(plan, graph, MOST_ROWS);
        gantry_release(plan);
        gantry_release(scheduler);
    }
    ck_assert_str_eq(matmuls[GANTRY_STRATEGY_AUTO], "0000000000000000");
    ck_assert_int_eq(strncmp(matmuls[GANTRY_STRATEGY_PREFERRED] + 1, "11", 2), 0);
    ck_assert_double_lt(seconds[GANTRY_STRATEGY_LATENCY], 0.9 * seconds[GANTRY_STRATEGY_AUTO]);
    gantry_release(graph);
}
END_TEST

static const struct {
    const char *settings[3];
    const char *devices;
    const char *first_matmul;
} automatic[] = {
    {{"GANTRY_MOCK_SPEED=1", NULL}, NULL, "c"},
    {{"GANTRY_MOCK_SPEED=1", NULL}, "mock", "0"},
    {{"GANTRY_MOCK_SPEED=10", NULL}, NULL, "0"},
    {{"GANTRY_MOCK_SPEED=10", "GANTRY_MOCK_CLASSES=2"}, NULL, "c"},
    {{"GANTRY_MOCK_SPEED=10", "GANTRY_MOCK_FAIL_AT=2"}, NULL, "c"},
};

START_TEST(auto_takes_the_quickest_device_that_works_unless_told_an_order)
{
    const char *const *given = automatic[_i].settings;
    gantry_scheduler *scheduler =
        new_scheduler(SETTINGS(PLAIN_CPU, given[0], given[1]), automatic[_i].devices);
    gantry_graph *graph = chain_graph(4);
    gantry_plan *plan = plan_on(scheduler, graph);
    char matmuls[64];
    describe_matmuls(plan, matmuls);
    ck_assert_uint_eq(strspn(matmuls, automatic[_i].first_matmul), 4);
    gantry_release(plan);
    gantry_release(graph);
    gantry_release(scheduler);
}
END_TEST

START_TEST(higher_levels_split_less_and_need_less)
{
    static const char *const levels[] = {"None", "basic", "standard", "aggressive"};
    gantry_graph *graph = branching_graph();
    gantry_plan *plans[COUNT(levels)];
    for (int level = 0; level < COUNT(levels); level++) {
        setenv("GANTRY_OPTIMIZE", levels[level], 1);
        gantry_scheduler *scheduler = new_scheduler(SETTINGS(PLAIN_CPU), NULL);
        plans[level] = plan_on(scheduler, graph);
        gantry_release(scheduler);
        assert_runs_like_the_cpu(plans[level], graph, MOST_ROWS);
    }
    ck_assert_uint_eq(plan_info(plans[0])->split_count, plan_info(plans[0])->node_count);
    ck_assert_uint_eq(plan_info(plans[1])->split_count, 1);
    ck_assert_uint_eq(plan_info(plans[1])->splits[0]->group_count, plan_info(plans[1])->node_count);
    ck_assert_uint_lt(plan_info(plans[2])->splits[0]->group_count, 20);
    ck_assert_uint_lt(memory_on(plans[2], "mock:0")->working_bytes,
                      memory_on(plans[1], "mock:0")->working_bytes / 2);
    for (int level = 0; level < COUNT(levels); level++) {
        gantry_release(plans[level]);
    }
    gantry_release(graph);
}
END_TEST

/* Each exp is quicker on the GPU by less than a transfer takes, so no greedy tactic moves them, and
 * filling the GPU drags along a long input that only a cheap op reads. */
START_TEST(the_aggressive_level_finds_what_the_tactics_miss)
{
    gantry_graph *graph = new_graph();
    gantry_value *x = gantry_input(graph, "long", GANTRY_F32, SHAPE(1 << 22));
    x = gantry_reduce(graph, GANTRY_REDUCE_MAX, x, 1, false);
    x = BINARY(ADD, x, gantry_input(graph, "short", GANTRY_F32, SHAPE(5000)));
    for (int i = 0; i < 100; i++) {
        x = UNARY(EXP, x);
    }
    gantry_output(graph, "y", x);
    double seconds[2];
    for (int i = 0; i < 2; i++) {
        gantry_scheduler *scheduler =
            new_scheduler(SETTINGS(PLAIN_CPU, "GANTRY_MOCK_SPEED=20",
                                   i ? "GANTRY_OPTIMIZE=aggressive" : "GANTRY_OPTIMIZE="),
                          NULL);
        gantry_plan *plan = plan_on(scheduler, graph);
        seconds[i] = plan_info(plan)->estimated_seconds;
        gantry_release(plan);
        gantry_release(scheduler);
    }
    ck_assert_double_lt(seconds[1], 0.95 * seconds[0]);
    gantry_release(graph);
}
END_TEST

START_TEST(a_pin_holds_until_it_is_removed)
{
    gantry_scheduler *scheduler = new_scheduler(SETTINGS(TWO_GPUS, "GANTRY_MOCK_REFUSE=8"), "mock");
    size_t count = 0;
    const char *const *names = NULL;
    ck_assert_ok(gantry_scheduler_devices(scheduler, &count, &names));
    ck_assert_uint_eq(count, 3);
    ck_assert_str_eq(names[2], "cpu:0");

    gantry_graph *graph = new_graph();
    gantry_value *x = batch_input(graph);
    gantry_value *middle = chain(graph, x, 0, 1);
    gantry_value *unused = UNARY(LOG, x);
    gantry_output(graph, "y", chain(graph, middle, 1, 1));
    ck_assert_ok(gantry_scheduler_pin(scheduler, middle, "Mock:1"));
    for (int turn = 0; turn < 3; turn++) {
        ck_assert_ok(turn == 1   ? gantry_scheduler_reset(scheduler)
                     : turn == 2 ? gantry_scheduler_pin(scheduler, middle, NULL)
                                 : GANTRY_OK);
        gantry_plan *plan = plan_on(scheduler, graph);
        ck_assert_str_eq(place_of(plan, middle), turn < 2 ? "mock:1" : "mock:0");
        ck_assert_str_eq(place_of(plan, x), "host");
        ck_assert_fails(gantry_plan_locate(plan, unused, &(const char *){NULL}),
                        GANTRY_ERROR_ARGUMENT, "does not compute");
        assert_runs_like_the_cpu(plan, graph, 4);
        gantry_release(plan);
    }

    ck_assert_fails(gantry_scheduler_pin(scheduler, x, "mock:0"), GANTRY_ERROR_ARGUMENT,
                    "comes from the host");
    ck_assert_fails(gantry_scheduler_pin(scheduler, middle, "mock:2"), GANTRY_ERROR_DEVICE,
                    "the last one is mock:1");
    ck_assert_ok(gantry_scheduler_pin(scheduler, unused, "mock:0"));
    gantry_output(graph, "z", unused);
    ck_assert_fails(gantry_plan_create(scheduler, graph, &(gantry_plan *){NULL}),
                    GANTRY_ERROR_UNSUPPORTED, "a pin is impossible: mock:0 does not support log");
    gantry_release(graph);
    gantry_release(scheduler);
}
END_TEST

static uint64_t bytes_moved_of(gantry_plan *plan, const char *prefix)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < plan_info(plan)->transfer_count; i++) {
        const gantry_transfer_info *transfer = plan_info(plan)->transfers[i];
        bytes += strncmp(transfer->value, prefix, strlen(prefix)) == 0 ? transfer->bytes : 0;
    }
    return bytes;
}

START_TEST(weights_beyond_the_budget_are_streamed_only_where_the_batch_pays)
{
    enum { LAYERS = 12, BUDGET = 2 << 20 };
    setenv("GANTRY_OFFLOAD_MIN_BATCH", _i == 2 ? "8" : "", 1);
    gantry_scheduler *scheduler =
        new_scheduler(SETTINGS(PLAIN_CPU, "GANTRY_MEMORY=mock=2MiB"), _i ? "mock" : NULL);
    gantry_graph *graph = chain_graph(LAYERS);
    gantry_plan *plan = plan_on(scheduler, graph);
    const gantry_memory_info *gpu = memory_on(plan, "mock:0");
    uint64_t on_host =
        (uint64_t)LAYERS * MATRIX_BYTES - gpu->constant_bytes / MATRIX_BYTES * MATRIX_BYTES;
    ck_assert_uint_le(gpu->constant_bytes + gpu->working_bytes, BUDGET);
    ck_assert_uint_ge(gpu->constant_bytes, (uintmax_t)3 * MATRIX_BYTES);
    ck_assert_uint_lt(memory_on(plan, "host")->constant_bytes, on_host + 1024);
    for (size_t rows = 1; rows <= MOST_ROWS; rows *= 2) {
        assert_runs_like_the_cpu(plan, graph, rows);
        ck_assert_uint_eq(bytes_moved_of(plan, "layer"), rows >= (_i == 2 ? 8 : 32) ? on_host : 0);
        ck_assert(_i || rows >= 32 || plan_info(plan)->split_count == 2);
    }

    gantry_scheduler_options options = options_of(scheduler);
    double overlapped = plan_info(plan)->estimated_seconds;
    gantry_release(plan);
    options.overlap = false;
    ck_assert_ok(gantry_scheduler_set_options(scheduler, &options));
    plan = plan_on(scheduler, graph);
    assert_runs_like_the_cpu(plan, graph, MOST_ROWS);
    ck_assert_double_lt(overlapped, plan_info(plan)->estimated_seconds);
    gantry_release(plan);
    gantry_release(graph);
    gantry_release(scheduler);
}
END_TEST

START_TEST(state_that_is_read_together_lives_together)
{
    gantry_graph *graph = new_graph();
    gantry_value *x = gantry_input(graph, "x", GANTRY_F32, SHAPE(1, 1, 64));
    gantry_value *row = gantry_iota(graph, GANTRY_I32, 1);
    for (char name[] = "0k"; *name < '4'; ++*name) {
        gantry_value *caches[2];
        for (int i = 0; i < 2; i++) {
            name[1] = "kv"[i];
            caches[i] = gantry_update_rows(
                graph, gantry_state(graph, name, GANTRY_F32, SHAPE(4096, 1, 64)), row, x);
        }
        x = gantry_attention(graph, x, caches[0], caches[1], NULL);
    }
    gantry_output(graph, "y", x);
    gantry_plan *plan =
        new_plan(SETTINGS("GANTRY_BACKENDS=mock", PLAIN_CPU, "GANTRY_MEMORY=mock=3.7MiB"), graph);
    ck_assert_uint_eq(memory_on(plan, "mock:0")->state_bytes, 2 << 20);
    ck_assert_uint_lt(plan_info(plan)->bytes_moved, 1 << 16);
    gantry_release(plan);
}
END_TEST

START_TEST(one_gpu_through_two_apis_has_one_budget)
{
    gantry_scheduler *scheduler = new_scheduler(
        SETTINGS(PLAIN_CPU, "GANTRY_TWIN_DEVICES=g", "GANTRY_MEMORY=mock=2MiB"), "twin,mock");
    gantry_graph *graph = chain_graph(12);
    gantry_plan *plan = plan_on(scheduler, graph);
    uint64_t used = 0;
    for (size_t i = 1; i < plan_info(plan)->memory_count; i++) {
        used += plan_info(plan)->memories[i]->constant_bytes +
                plan_info(plan)->memories[i]->working_bytes;
    }
    ck_assert(used > 1 << 20 && used <= 2 << 20);
    assert_runs_like_the_cpu(plan, graph, 2);
    gantry_release(plan);
    gantry_release(graph);
    gantry_release(scheduler);
}
END_TEST

enum { TOKENS = 32000, COLUMNS = 2048 };

static float table_entry(int64_t row, int64_t column)
{
    return (float)(row * 3 + column);
}

/* On the host by a pin, or on a device that can hold it only in pieces. */
START_TEST(a_gather_leaves_its_table_where_it_is)
{
    float *table = calloc((size_t)TOKENS * COLUMNS, sizeof *table);
    int32_t tokens[MOST_ROWS];
    for (int64_t i = 0; i < MOST_ROWS; i++) {
        tokens[i] = (int32_t)(TOKENS - 1 - i * 507);
        for (int64_t column = 0; column < COLUMNS; column++) {
            table[(int64_t)tokens[i] * COLUMNS + column] = table_entry(tokens[i], column);
        }
    }
    gantry_tensor *tensor = NULL;
    gantry_tensor_info info = {sizeof info,   GANTRY_F32,      SHAPE(TOKENS, COLUMNS),
                               .data = table, .release = free, .context = table};
    ck_assert_ok(gantry_tensor_create(&info, &tensor));
    gantry_graph *graph = new_graph();
    int64_t batch = gantry_size(graph, "batch", MOST_ROWS, GANTRY_SIZE_SPECIALIZING);
    gantry_value *constant = gantry_constant(graph, "table", tensor);
    gantry_value *rows =
        gantry_gather(graph, constant, gantry_input(graph, "i", GANTRY_I32, SHAPE(batch)), 0);
    gantry_output(graph, "y", UNARY(NEGATE, rows));
    gantry_scheduler *scheduler = new_scheduler(
        SETTINGS(_i ? "GANTRY_MOCK_LARGEST=100000000" : "GANTRY_MOCK_LARGEST="), "mock");
    ck_assert_ok(gantry_scheduler_pin(scheduler, constant, _i ? NULL : "cpu"));
    gantry_plan *plan = plan_on(scheduler, graph);

    for (size_t count = 1; count <= MOST_ROWS; count *= 8) {
        ck_assert_ok(gantry_plan_set_size(plan, "batch", (int64_t)count));
        ck_assert_ok(gantry_plan_write(plan, "i", tokens, count * sizeof *tokens));
        ck_assert_ok(gantry_plan_run(plan));
        const float *result = float_result(plan, "y", count * COLUMNS);
        for (size_t i = 0; i < count; i++) {
            ck_assert_float_eq(result[i * COLUMNS + i], -table_entry(tokens[i], (int64_t)i));
        }
        ck_assert_str_eq(split_devices(plan), _i ? "mock:0" : "cpu:0 mock:0");
        ck_assert_str_eq(place_of(plan, constant), _i ? "mock:0" : "host");
        ck_assert_uint_eq(bytes_moved_of(plan, "table"), 0);
    }
    for (int32_t bad = -1; bad <= TOKENS; bad += TOKENS + 1) {
        tokens[5] = bad;
        ck_assert_ok(gantry_plan_write(plan, "i", tokens, sizeof tokens));
        ck_assert_fails(gantry_plan_run(plan), GANTRY_ERROR_INDEX, "out of range");
    }
    gantry_release(plan);
    gantry_release(scheduler);
    gantry_release(graph);
    gantry_release(tensor);
}
END_TEST

START_TEST(shards_hold_their_share_and_run_side_by_side)
{
    gantry_graph *graph = new_graph();
    gantry_graph_set_precision(graph, GANTRY_PRECISION_EXACT);
    gantry_value *weights =
        _i ? random_q8_0(graph, 1, WIDTH, WIDTH) : random_array(graph, 1, SHAPE(WIDTH, WIDTH));
    gantry_value *x = batch_input(graph);
    gantry_output(graph, "y", gantry_linear(graph, x, weights));
    gantry_scheduler *scheduler = new_scheduler(SETTINGS(TWO_GPUS, "GANTRY_MOCK_SPEED=1"), NULL);
    const char *devices[] = {"mock:0", "mock:1", "cpu"};
    ck_assert_fails(gantry_scheduler_shard(scheduler, weights, 2, devices, (double[]){1, 0}),
                    GANTRY_ERROR_ARGUMENT, "share 1");
    ck_assert_ok(gantry_scheduler_shard(scheduler, weights, 3, devices, (double[]){2, 1, 1}));
    gantry_plan *plan = plan_on(scheduler, graph);
    uint64_t whole = _i ? MATRIX_BYTES / 4 / 32 * 34 : MATRIX_BYTES;
    ck_assert_uint_eq(memory_on(plan, "mock:0")->constant_bytes, whole / 2);
    ck_assert_uint_eq(memory_on(plan, "mock:1")->constant_bytes, whole / 4);
    ck_assert(has_parallel_splits(plan));
    assert_runs_like_the_cpu(plan, graph, MOST_ROWS);
    gantry_release(plan);
    gantry_release(scheduler);
    gantry_release(graph);
}
END_TEST

/* The mock works only when it is waited for, so the trace shows what was in flight together. */
START_TEST(splits_run_side_by_side_only_with_parallel_execution)
{
    setenv("GANTRY_TRACE", test_path("trace"), 1);
    gantry_scheduler *scheduler = new_scheduler(
        SETTINGS(PLAIN_CPU, "GANTRY_STRATEGY=preferred", "GANTRY_PREFER= layer.1 = cpu"), "mock");
    unsetenv("GANTRY_TRACE");
    gantry_scheduler_options options = options_of(scheduler);
    options.parallel = _i;
    options.level = _i ? GANTRY_LEVEL_STANDARD
                       : GANTRY_LEVEL_BASIC; /* fusion would leave one split on the mock */
    ck_assert_ok(gantry_scheduler_set_options(scheduler, &options));
    gantry_graph *graph = new_graph();
    gantry_value *x = batch_input(graph);
    gantry_value *left = chain(graph, x, 0, 1);
    gantry_output(graph, "y", BINARY(ADD, left, chain(graph, x, 1, 1)));
    gantry_plan *plan = plan_on(scheduler, graph);
    ck_assert_str_eq(split_devices(plan), "mock:0 cpu:0 mock:0");
    ck_assert_uint_eq(plan_info(plan)->splits[1]->dependency_count, 0);
    ck_assert_uint_eq(plan_info(plan)->splits[2]->dependency_count, 2);
    ck_assert(has_parallel_splits(plan) == options.parallel);
    assert_runs_like_the_cpu(plan, graph, MOST_ROWS);
    const char *launch = strstr(read_text(test_path("trace")), "mock launch");
    ck_assert((strstr(launch, "run split 1 on cpu:0") < strstr(launch, "mock wait")) ==
              options.parallel);
    gantry_release(plan);
    gantry_release(scheduler);
    gantry_release(graph);
}
END_TEST

START_TEST(after_a_reserve_smaller_graphs_allocate_nothing)
{
    setenv("GANTRY_TRACE", test_path("trace"), 1);
    gantry_scheduler *scheduler = new_scheduler(SETTINGS("GANTRY_MOCK_REFUSE=11"), "mock");
    unsetenv("GANTRY_TRACE");
    static const float zeros[WIDTH * WIDTH];
    gantry_tensor *weights = NULL;
    gantry_tensor_info info = {sizeof info, GANTRY_F32, SHAPE(WIDTH, WIDTH), .data = (void *)zeros};
    ck_assert_ok(gantry_tensor_create(&info, &weights));
    size_t reserved = 0;
    for (int64_t rows = 100; rows > 0; rows -= 33) {
        gantry_graph *graph = new_graph();
        gantry_value *x = gantry_input(graph, "x", GANTRY_F32, SHAPE(rows, WIDTH));
        gantry_output(
            graph, "y",
            UNARY(COS, UNARY(TANH, gantry_linear(graph, x, gantry_constant(graph, "w", weights)))));
        if (!reserved) {
            ck_assert_ok(gantry_scheduler_reserve(scheduler, graph));
            reserved = strlen(read_text(test_path("trace")));
        }
        gantry_plan *plan = plan_on(scheduler, graph);
        ck_assert_ok(gantry_plan_write(plan, "x", zeros, (size_t)rows * WIDTH * sizeof *zeros));
        ck_assert_ok(rows == 1 ? gantry_scheduler_reset(scheduler) : GANTRY_OK);
        ck_assert_ok(gantry_plan_run(plan));
        ck_assert_float_eq(float_result(plan, "y", (size_t)rows * WIDTH)[3], 1);
        ck_assert_ptr_null(strstr(read_text(test_path("trace")) + reserved, "allocate"));
        gantry_release(plan);
        gantry_release(graph);
    }
    ck_assert_ptr_nonnull(strstr(read_text(test_path("trace")) + reserved, "mock free"));
    gantry_release(weights);
    gantry_release(scheduler);
}
END_TEST

START_TEST(started_plans_form_a_pipeline)
{
    gantry_scheduler *scheduler = new_scheduler(
        SETTINGS(TWO_GPUS, "GANTRY_MOCK_SPEED=10", "GANTRY_STRATEGY=throughput"), NULL);
    gantry_graph *graph = chain_graph(12);
    gantry_plan *plans[4];
    for (int i = 0; i < COUNT(plans); i++) {
        plans[i] = plan_on(scheduler, graph);
        write_rows(plans[i], MOST_ROWS);
    }
    ck_assert_uint_ge(plan_info(plans[0])->pipeline_depth, 2);
    assert_runs_like_the_cpu(plans[3], graph, MOST_ROWS);
    ck_assert_fails(gantry_plan_wait(plans[0], -1), GANTRY_ERROR_STATE, "no run has been started");
    for (int turn = 0; turn < 30; turn++) {
        gantry_plan *plan = plans[turn % 3];
        if (turn >= 3) {
            ck_assert_ok(gantry_plan_wait(plan, turn % 2 ? -1 : 500));
            assert_close(plan, plans[3], (size_t)MOST_ROWS * WIDTH);
        }
        ck_assert_ok(gantry_plan_start(plan));
    }
    ck_assert_fails(gantry_plan_start(plans[0]), GANTRY_ERROR_STATE, "has not been waited for");
    for (int i = 0; i < COUNT(plans); i++) {
        gantry_release(plans[i]);
    }
    gantry_release(scheduler);
    gantry_release(graph);
}
END_TEST

START_TEST(a_wait_times_out_and_a_cancelled_run_says_so)
{
    gantry_graph *graph = new_graph();
    gantry_value *x = gantry_iota(graph, GANTRY_F32, 1 << 20);
    for (int i = 0; i < 20000; i++) {
        x = UNARY(SIN, x);
    }
    gantry_output(graph, "y", x);
    gantry_plan *plan = new_plan(SETTINGS("GANTRY_BACKENDS=cpu"), graph);
    ck_assert_ok(gantry_plan_start(plan));
    ck_assert_fails(gantry_plan_wait(plan, 0.001), GANTRY_ERROR_TIMEOUT, "still going");
    gantry_plan_cancel(plan);
    ck_assert_fails(gantry_plan_wait(plan, -1), GANTRY_ERROR_CANCELLED, "cancelled");
    gantry_release(plan);
}
END_TEST

START_TEST(large_tensors_are_staged_in_both_directions)
{
    enum { LONG = 3000001 };
    gantry_graph *graph = new_graph();
    gantry_output(graph, "y", UNARY(NEGATE, gantry_input(graph, "x", GANTRY_I32, SHAPE(LONG))));
    gantry_plan *plan = new_plan(SETTINGS("GANTRY_BACKENDS=mock"), graph);
    static int32_t data[2][LONG];
    for (int i = 0; i < 2; i++) {
        gantry_tensor *tensor = NULL;
        gantry_tensor_info info = {sizeof info, GANTRY_I32, SHAPE(LONG), .data = data[i]};
        ck_assert_ok(gantry_tensor_create(&info, &tensor));
        ck_assert_ok(gantry_plan_bind(plan, i ? "y" : "x", tensor));
        gantry_release(tensor);
    }
    for (int32_t i = 0; i < LONG; i++) {
        data[0][i] = i;
    }
    ck_assert_ok(gantry_plan_run(plan));
    int32_t right = 0;
    while (right < LONG && data[1][right] == -right) {
        right++;
    }
    ck_assert_int_eq(right, LONG);
    gantry_release(plan);
}
END_TEST

/* The mock claims to be far quicker than the CPU that does its work. */
START_TEST(a_profile_is_a_chrome_trace_and_corrects_later_estimates)
{
    setenv("GANTRY_PROFILE", test_path("profile"), 1);
    gantry_scheduler *scheduler =
        new_scheduler(SETTINGS("GANTRY_MOCK_SPEED=1000000", "GANTRY_MOCK_REFUSE=11"), "mock");
    gantry_graph *graph = new_graph();
    gantry_output(graph, "y\"\\\n\xff", chain(graph, UNARY(TANH, batch_input(graph)), 0, 3));
    gantry_output(graph, "\"z\"", gantry_softmax(graph, gantry_iota(graph, GANTRY_F32, 1 << 21)));
    double estimates[3];
    for (int turn = 0; turn < 3; turn++) {
        gantry_plan *plan = plan_on(scheduler, graph);
        estimates[turn] =
            plan_info(plan)->splits[plan_info(plan)->split_count - 2]->estimated_seconds;
        write_rows(plan, MOST_ROWS);
        ck_assert_ok(turn ? gantry_scheduler_reset(scheduler) : gantry_plan_run(plan));
        gantry_release(plan);
    }
    ck_assert_double_ne(estimates[1], estimates[0]);
    ck_assert_double_eq(estimates[2], estimates[0]);
    gantry_release(scheduler);
    gantry_release(graph);

    json_t *events = json_load_file(test_path("profile"), 0, NULL);
    json_t *lanes = json_object();
    for (size_t i = 1; i < json_array_size(events); i++) {
        json_t *event = json_array_get(events, i);
        ck_assert_double_gt(json_number_value(json_object_get(event, "ts")), 0);
        json_object_set(lanes, json_string_value(json_object_get(event, "tid")), event);
    }
    ck_assert_uint_eq(json_object_size(lanes), 4);
    ck_assert(json_object_get(lanes, "to mock:0") && json_object_get(lanes, "cpu:0"));
    json_decref(lanes);
    json_decref(events);
}
END_TEST

static double estimate_with(const char *threads)
{
    gantry_plan *plan =
        new_plan(SETTINGS("GANTRY_BACKENDS=mock", "GANTRY_MOCK_SPEED=10", threads), chain_graph(1));
    double seconds = plan_info(plan)->splits[0]->estimated_seconds;
    gantry_release(plan);
    return seconds;
}

START_TEST(a_calibration_lasts_for_the_machine_that_it_was_made_on)
{
    setenv("GANTRY_CACHE_DIR", test_path("new/folder"), 1);
    double reported = estimate_with("GANTRY_THREADS=2");
    gantry_runtime *runtime = new_runtime(
        SETTINGS("GANTRY_MOCK_SPEED=10", "GANTRY_THREADS=2", "GANTRY_MEMORY=mock=80MiB"));
    gantry_rates rates = {.struct_size = sizeof rates};
    ck_assert_ok(gantry_runtime_calibrate(runtime, "mock:0", &rates));
    gantry_release(runtime);

    double flops = 2.0 * MOST_ROWS * WIDTH * WIDTH;
    ck_assert_double_ne(estimate_with("GANTRY_THREADS=2"), reported);
    ck_assert_double_gt(estimate_with("GANTRY_THREADS=2"), flops / rates.exact_flops);
    ck_assert_double_eq(estimate_with("GANTRY_THREADS=3"), reported);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = new_suite("scheduling", &suite);
    tcase_add_test(tests, each_strategy_has_a_plan_of_its_own);
    tcase_add_loop_test(tests, auto_takes_the_quickest_device_that_works_unless_told_an_order, 0,
                        COUNT(automatic));
    tcase_add_test(tests, higher_levels_split_less_and_need_less);
    tcase_add_test(tests, the_aggressive_level_finds_what_the_tactics_miss);
    tcase_add_test(tests, a_pin_holds_until_it_is_removed);
    tcase_add_loop_test(tests, weights_beyond_the_budget_are_streamed_only_where_the_batch_pays, 0,
                        3);
    tcase_add_test(tests, state_that_is_read_together_lives_together);
    tcase_add_test(tests, one_gpu_through_two_apis_has_one_budget);
    tcase_add_loop_test(tests, a_gather_leaves_its_table_where_it_is, 0, 2);
    tcase_add_loop_test(tests, shards_hold_their_share_and_run_side_by_side, 0, 2);
    tcase_add_loop_test(tests, splits_run_side_by_side_only_with_parallel_execution, 0, 2);
    tcase_add_test(tests, after_a_reserve_smaller_graphs_allocate_nothing);
    tcase_add_test(tests, started_plans_form_a_pipeline);
    tcase_add_test(tests, a_wait_times_out_and_a_cancelled_run_says_so);
    tcase_add_test(tests, large_tensors_are_staged_in_both_directions);

    tcase_add_test(tests, a_profile_is_a_chrome_trace_and_corrects_later_estimates);
    tcase_add_test(tests, a_calibration_lasts_for_the_machine_that_it_was_made_on);
    return suite;
}
