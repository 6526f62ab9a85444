/* Transports between devices: their test, and their use in plans. */
#include "tests/core/fixtures.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

/* twin:0 is the card of mock:0 through another API. */
#define THREE_DEVICES                                                                              \
    "GANTRY_MOCK_DEVICES=gg", "GANTRY_TWIN_DEVICES=g", "GANTRY_MOCK_DIRECT=6",                     \
        "GANTRY_TWIN_DIRECT=6"

START_TEST(a_link_test_finds_the_first_wrong_byte)
{
    static const char *const ends[] = {"host", "mock:0", "mock:1"};
    gantry_runtime *runtime = new_runtime(
        SETTINGS(THREE_DEVICES, _i ? "GANTRY_MOCK_DROP_FROM=2500000" : "GANTRY_MOCK_DROP_FROM="));
    for (int pair = 0; pair < 9; pair++) {
        gantry_link_test test = {sizeof test, ends[pair / 3], ends[pair % 3], 3000003,
                                 .iterations = 2};
        ck_assert_ok(gantry_runtime_test_link(runtime, &test));
        ck_assert_int_eq(test.first_wrong_byte, _i && pair ? 2500000 : -1);
        ck_assert_double_gt(test.seconds, 0);
    }
    gantry_release(runtime);
}
END_TEST

static int open_files(void)
{
    struct dirent **entries = NULL;
    int count = scandir("/proc/self/fd", &entries, NULL, NULL);
    for (int i = 0; i < count; i++) {
        free(entries[i]);
    }
    free(entries);
    return count;
}

static const struct {
    const char *from;
    const char *to;
    const char *setting;
    gantry_transport transport;
    gantry_status status;
    const char *message;
} direct[] = {
    {"mock:0", "mock:1", NULL, GANTRY_TRANSPORT_PEER, GANTRY_OK, ""},
    {"mock:0", "mock:0", NULL, GANTRY_TRANSPORT_OPAQUE_FD, GANTRY_OK, ""},
    {"twin:0", "mock:0", NULL, GANTRY_TRANSPORT_OPAQUE_FD, GANTRY_OK, ""},
    {"twin:0", "mock:0", NULL, GANTRY_TRANSPORT_PEER, GANTRY_ERROR_UNSUPPORTED,
     "not of one plugin"},
    {"twin:0", "mock:1", NULL, GANTRY_TRANSPORT_OPAQUE_FD, GANTRY_ERROR_UNSUPPORTED,
     "not of one GPU"},
    {"cpu", "mock:0", NULL, GANTRY_TRANSPORT_PEER, GANTRY_ERROR_UNSUPPORTED, "memory of their own"},
    {"twin:0", "mock:0", "GANTRY_TWIN_DIRECT=4", GANTRY_TRANSPORT_OPAQUE_FD,
     GANTRY_ERROR_UNSUPPORTED, "twin:0 does not send"},
    {"mock:0", "twin:0", "GANTRY_TWIN_FAIL_AT=3", GANTRY_TRANSPORT_OPAQUE_FD, GANTRY_ERROR_DEVICE,
     "failure in import"},
};

START_TEST(a_direct_transport_works_or_says_why_not)
{
    gantry_runtime *runtime = new_runtime(SETTINGS(THREE_DEVICES, direct[_i].setting));
    int files = open_files();
    gantry_link_test test = {
        sizeof test, direct[_i].from, direct[_i].to, 100001, 2, .transport = direct[_i].transport};
    ck_assert_fails(gantry_runtime_test_link(runtime, &test), direct[_i].status,
                    direct[_i].message);
    ck_assert(direct[_i].status != GANTRY_OK || test.first_wrong_byte == -1);
    ck_assert_int_eq(open_files(), files);
    gantry_release(runtime);
}
END_TEST

static const struct {
    const char *receiver;
    const char *setting;
    bool is_direct;
} routes[] = {
    {"mock:1", NULL, true},
    {"twin:0", NULL, true},
    {"mock:1", "GANTRY_MOCK_BLANK_IMPORTS=1", false},
    {"twin:0", "GANTRY_TWIN_BLANK_IMPORTS=1", false},
    {"twin:0", "GANTRY_TWIN_MAKE=2", false},
};

START_TEST(a_plan_uses_a_direct_transport_only_if_it_carries_data)
{
    enum { LONG = 5000 };
    gantry_runtime *runtime = new_runtime(SETTINGS(THREE_DEVICES, routes[_i].setting));
    gantry_scheduler *scheduler = NULL;
    gantry_plan *plan = NULL;
    gantry_graph *graph = new_graph();
    gantry_value *count = gantry_iota(graph, GANTRY_F32, LONG);
    gantry_value *difference = BINARY(SUBTRACT, count, UNARY(NEGATE, count));
    gantry_output(graph, "y", difference);
    ck_assert_ok(gantry_scheduler_create(runtime, "mock,twin", &scheduler));
    ck_assert_ok(gantry_scheduler_pin(scheduler, difference, routes[_i].receiver));
    ck_assert_ok(gantry_plan_create(scheduler, graph, &plan));
    ck_assert_ok(gantry_plan_run(plan));
    ck_assert_float_eq(float_result(plan, "y", LONG)[LONG - 1], 2 * (LONG - 1));

    gantry_counters counters = {.struct_size = sizeof counters};
    ck_assert_ok(gantry_plan_counters(plan, &counters));
    ck_assert_uint_eq(counters.transfers, routes[_i].is_direct ? 3 : 5);
    ck_assert_uint_eq(counters.bytes_moved, plan_info(plan)->bytes_moved);
    ck_assert_str_eq(plan_info(plan)->transfers[0]->to,
                     routes[_i].is_direct ? routes[_i].receiver : "host");
    gantry_release(plan);
    gantry_release(graph);
    gantry_release(scheduler);
    gantry_release(runtime);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = new_suite("links", &suite);
    tcase_add_loop_test(tests, a_link_test_finds_the_first_wrong_byte, 0, 2);
    tcase_add_loop_test(tests, a_direct_transport_works_or_says_why_not, 0, COUNT(direct));
    tcase_add_loop_test(tests, a_plan_uses_a_direct_transport_only_if_it_carries_data, 0,
                        COUNT(routes));
    return suite;
}
