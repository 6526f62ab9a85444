/* What the mpi plugin and its server need of the core, without either. */
#include "tests/core/chains.h"

#include <gantry/half.h>
#include <gantry/layout.h>

#include <stdlib.h>
#include <string.h>

static gantry_value *counting(gantry_graph *graph)
{
    return gantry_reshape(graph, gantry_iota(graph, GANTRY_F32, 12), SHAPE(3, 4));
}

START_TEST(a_view_counts_its_operand_row_by_row)
{
    static const float expected[][6] = {{4, 3, 2, 9, 8, 7}, {5, 1, 8, 3, 10, 6}};
    gantry_graph *graph = new_graph();
    gantry_value *x = _i ? gantry_transpose(graph, counting(graph), 0, 1) : counting(graph);
    gantry_output(graph, "y", gantry_view(graph, x, SHAPE(2, 3), (int64_t[]){5, -1}, 4));
    gantry_plan *plan = new_plan(NULL, graph);
    ck_assert_ok(gantry_plan_run(plan));
    ck_assert_mem_eq(float_result(plan, "y", 6), expected[_i], sizeof *expected);
    gantry_release(plan);
}
END_TEST

START_TEST(a_view_stays_within_its_operand)
{
    static const int64_t cases[][2] = {{1, 10}, {-1, 1},        {0, 12},
                                       {0, -1}, {INT64_MAX, 0}, {1, INT64_MAX}};
    gantry_graph *graph = new_graph();
    gantry_view(graph, counting(graph), SHAPE(3), cases[_i], cases[_i][1]);
    ck_assert_fails(gantry_graph_status(graph), GANTRY_ERROR_SHAPE, "reach outside");
    gantry_release(graph);
}
END_TEST

START_TEST(a_view_past_a_size_leaves_the_callers_memory_alone)
{
    enum { BOUND = 1 << 20 };
    gantry_graph *graph = new_graph();
    gantry_view(graph, batch_input(graph), SHAPE(1), (int64_t[]){1}, 0);
    ck_assert_fails(gantry_graph_status(graph), GANTRY_ERROR_SHAPE, "specializing");
    gantry_release(graph);

    graph = new_graph();
    int64_t length = gantry_size(graph, "length", BOUND, GANTRY_SIZE_RUN_TIME);
    gantry_value *x = gantry_input(graph, "x", GANTRY_F32, SHAPE(length));
    gantry_output(graph, "y", gantry_view(graph, x, SHAPE(2), (int64_t[]){1}, 0));
    gantry_plan *plan = new_plan(SETTINGS("GANTRY_BACKENDS=cpu"), graph);
    float data[] = {1, 2};
    gantry_tensor *first = NULL;
    gantry_tensor_info info = {sizeof info, GANTRY_F32, SHAPE(1), .data = data};
    ck_assert_ok(gantry_tensor_create(&info, &first));
    ck_assert_ok(gantry_plan_set_size(plan, "length", 1));
    ck_assert_ok(gantry_plan_bind(plan, "x", first));
    ck_assert_ok(gantry_plan_run(plan));
    ck_assert_float_eq(float_result(plan, "y", 2)[0], 1);
    ck_assert_float_ne(float_result(plan, "y", 2)[1], 2);
    gantry_release(first);
    gantry_release(plan);
}
END_TEST

enum { PACKED_ROWS = 40, COLUMNS = GANTRY_UNIT_COLUMNS };

/* Q8_0, as layout.h describes it. Every value of a row is the row's number. */
static gantry_tensor *packed_matrix(void)
{
    const gantry_layout layout = {8, 0, 128, COLUMNS, .block_columns = COLUMNS};
    gantry_tile tile = gantry_layout_tile(&layout, COLUMNS);
    uint8_t *data = memset(aligned_alloc(GANTRY_ALIGNMENT, 2048), 0, 2048);
    for (size_t row = 0; row < PACKED_ROWS; row++) {
        uint8_t *start = data + row / GANTRY_TILE_ROWS * tile.bytes;
        size_t lane = row % GANTRY_TILE_ROWS;
        for (size_t vector = 0; vector < 8; vector++) {
            memset(start + vector * GANTRY_VECTOR_BYTES + 4 * lane, (int)(128 + row), 4);
        }
        memcpy(start + tile.block_scales + 2 * lane, &(uint16_t){gantry_f32_to_f16(1)}, 2);
    }
    gantry_tensor_info info = {sizeof info, GANTRY_Q8_0, SHAPE(PACKED_ROWS, COLUMNS),
                               NULL,        data,        GANTRY_TENSOR_PACKED,
                               free,        data};
    gantry_tensor *tensor = NULL;
    ck_assert_ok(gantry_tensor_create(&info, &tensor));
    ck_assert_uint_eq(gantry_tensor_bytes(tensor), 3 * tile.bytes);
    info.dtype = GANTRY_F32;
    ck_assert_fails(gantry_tensor_create(&info, &tensor), GANTRY_ERROR_ARGUMENT, "packed");
    return tensor;
}

START_TEST(a_packed_tensor_is_read_in_place_copied_cut_or_decoded)
{
    static const char *const settings[][3] = {
        {"GANTRY_BACKENDS=cpu"},
        {"GANTRY_BACKENDS=mock,-cpu"},
        {"GANTRY_BACKENDS=mock", "GANTRY_MOCK_DEVICES=gg"},
        {"GANTRY_BACKENDS=mock,-cpu", "GANTRY_MOCK_PACKED=0"}};
    gantry_graph *graph = new_graph();
    gantry_tensor *matrix = packed_matrix();
    gantry_value *ones =
        gantry_broadcast(graph, gantry_scalar(graph, GANTRY_F32, 1), SHAPE(COLUMNS));
    gantry_value *weights = gantry_constant(graph, NULL, matrix);
    gantry_output(graph, "y", gantry_linear(graph, ones, weights));
    gantry_scheduler *scheduler = new_scheduler(settings[_i], NULL);
    if (_i == 2) {
        ck_assert_ok(gantry_scheduler_shard(scheduler, weights, 2, SETTINGS("mock:0", "mock:1"),
                                            (double[]){1, 2}));
    }
    uint8_t *data = gantry_tensor_describe(matrix)->data;
    gantry_plan *plan = plan_on(scheduler, graph);
    data[0] += COLUMNS; /* seen only where there is no copy */
    ck_assert_ok(gantry_plan_run(plan));
    for (int row = 0; row < PACKED_ROWS; row++) {
        ck_assert_float_eq_tol(float_result(plan, "y", PACKED_ROWS)[row],
                               (float)(COLUMNS * (row + (!row && !_i))), 1);
    }
    gantry_release(plan);
    gantry_release(scheduler);
    gantry_release(graph);
    gantry_release(matrix);
}
END_TEST

START_TEST(a_slower_device_gets_what_the_hosts_budget_cannot_hold)
{
    enum { LAYERS = 40 };
    gantry_graph *graph = new_graph();
    gantry_value *x = gantry_input(graph, "x", GANTRY_F32, SHAPE(1, WIDTH));
    for (uint64_t i = 0; i < LAYERS; i++) {
        x = gantry_linear(graph, x, random_q8_0(graph, i, WIDTH, WIDTH));
    }
    gantry_output(graph, "y", x);
    gantry_plan *plan = new_plan(
        SETTINGS("GANTRY_MOCK_SPEED=1", _i ? "GANTRY_MEMORY=cpu=2MiB" : "GANTRY_MEMORY="), graph);
    ck_assert_str_eq(split_devices(plan), _i ? "cpu:0 mock:0" : "cpu:0");
    gantry_release(plan);
}
END_TEST

/* Each layer has weights and two states that one op reads, as attention does. */
START_TEST(devices_that_are_too_small_are_filled_in_turn)
{
    gantry_graph *graph = new_graph();
    gantry_value *x = gantry_input(graph, "x", GANTRY_F32, SHAPE(1, 1, WIDTH));
    for (int i = 0; i < 24; i++) {
        gantry_value *caches[2];
        x = gantry_linear(graph, x, random_q8_0(graph, (uint64_t)i, WIDTH, WIDTH));
        for (int j = 0; j < 2; j++) {
            const char name[] = {(char)('a' + i), (char)('0' + j), 0};
            caches[j] = gantry_state(graph, name, GANTRY_F32, SHAPE(128, 1, WIDTH));
            caches[j] = gantry_update_rows(graph, caches[j], gantry_iota(graph, GANTRY_I32, 1), x);
        }
        x = gantry_attention(graph, x, caches[0], caches[1], NULL);
    }
    gantry_output(graph, "y", x);
    gantry_plan *plan = new_plan(SETTINGS(TWO_GPUS, "GANTRY_MEMORY=mock=3MiB"), graph);
    ck_assert_str_eq(split_devices(plan), "mock:0 mock:1 cpu:0");
    gantry_release(plan);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = new_suite("foundations", &suite);
    tcase_add_loop_test(tests, a_view_counts_its_operand_row_by_row, 0, 2);
    tcase_add_loop_test(tests, a_view_stays_within_its_operand, 0, 6);
    tcase_add_test(tests, a_view_past_a_size_leaves_the_callers_memory_alone);
    tcase_add_loop_test(tests, a_packed_tensor_is_read_in_place_copied_cut_or_decoded, 0, 4);
    tcase_add_loop_test(tests, a_slower_device_gets_what_the_hosts_budget_cannot_hold, 0, 2);
    tcase_add_test(tests, devices_that_are_too_small_are_filled_in_turn);
    return suite;
}
