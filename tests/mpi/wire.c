/* A server that is sent what rank 0 would never send. */
#include "tests/core/fixtures.h"
#include "tests/mpi/session.h"

enum { MUTATIONS = 4000 };

static gantry_runtime *runtime;

static void start(void)
{
    runtime =
        new_runtime(SETTINGS("GANTRY_BACKENDS=cpu", "GANTRY_THREADS=1", "GANTRY_MEMORY=cpu=8MiB"));
}

static void stop(void)
{
    gantry_release(runtime);
}

START_TEST(a_sound_session_gives_its_result)
{
    session sample = sample_session();
    replies got;
    ck_assert_ok(play_session(runtime, &sample, sizeof sample, &got));
    ck_assert_str_eq(got.report.message, "");
    for (int i = 0; i < SAMPLE_COLUMNS; i++) {
        ck_assert_float_eq(got.output[i], i < SAMPLE_COLUMNS / 2 ? 2 * (float)i : 0);
    }
}
END_TEST

#define FIELD(name) offsetof(session, name), sizeof(((session *)0)->name)

static const struct fault {
    size_t offset;
    size_t bytes;
    int64_t number;
    bool ends_server;
    const char *message;
} faults[] = {
    {FIELD(compile.bytes), 8, true, "malformed command"},
    {FIELD(compile.command.kind), 99, true, "malformed command"},
    {FIELD(compile.command.device), 1, true, "malformed command"},
    {FIELD(write_split.command.bytes), WIRE_CHUNK_BYTES + 1, true, "malformed command"},
    {FIELD(split_bytes), 8, true, "cut short"},
    {FIELD(allocations[0].command.bytes), -1, false, "more than cpu:0 has"},
    {FIELD(allocations[1].command.id), 1, false, "in use"},
    {FIELD(write_input.command.offset), -8, false, "do not lie in a buffer"},
    {FIELD(read_output.command.bytes), 1 << 30, false, "longer than"},
    {FIELD(launch.command.id), 77, false, "lacks its program"},
    {FIELD(sizes[0]), 5, false, "outside its bounds"},
    {FIELD(split.head.node_count), INT64_C(1) << 61, false, "its length"},
    {FIELD(split.head.bounds[1]), 7, false, "no multiple"},
    {FIELD(split.values[0].format), 31, false, "unknown lifetime or dtype"},
    {FIELD(split.values[0].shape.extents[0]), -3, false, "impossible shape"},
    {FIELD(split.values[0].shape.extents[1]), 4096, false, "do not lie in a buffer"},
    {FIELD(split.values[0].buffer), 0, false, "read before it is written"},
    {FIELD(split.values[2].offset), 4, false, "aligned"},
    {FIELD(split.values[5].offset), 256, false, "overlaps"},
    {FIELD(split.nodes[0].op), 127, false, "unknown op"},
    {FIELD(split.nodes[0].input_count), 3, false, "not those of the nodes"},
    {FIELD(split.operands[0].value), SAMPLE_VALUES, false, "unknown value"},
    {FIELD(split.operands[0].strides[0]), 33, false, "reach outside"},
    {FIELD(split.operands[2].value), 2, false, "a constant is written"},
    {FIELD(split.operands[13].offset), 20, false, "leave axis"},
};

START_TEST(a_fault_is_named)
{
    const struct fault *fault = &faults[_i];
    session sample = sample_session();
    int32_t narrow = (int32_t)fault->number;
    memcpy((char *)&sample + fault->offset,
           fault->bytes == sizeof narrow ? (const void *)&narrow : &fault->number, fault->bytes);
    replies got;
    gantry_status status = play_session(runtime, &sample, sizeof sample, &got);
    const char *message = status == GANTRY_OK ? got.report.message : gantry_error_message();
    ck_assert_msg((status != GANTRY_OK) == fault->ends_server && strstr(message, fault->message),
                  "%s: \"%s\"", gantry_status_name(status), message);
    ck_assert_float_eq(got.output[1], 0);
}
END_TEST

START_TEST(changed_words_never_crash_it)
{
    static const int32_t numbers[] = {0,  1,  2,   3,   4,    5,  8,  16,       33,
                                      64, 66, 112, 117, 1024, -1, -2, INT32_MIN};
    uint64_t seed = 1;
    int refused = 0;
    for (int round = 0; round < MUTATIONS; round++) {
        session sample = sample_session();
        for (int change = 0; change < 1 + round % 3; change++) {
            memcpy((char *)&sample + 4 * (size_t)random_below(&seed, sizeof sample / 4),
                   &numbers[random_below(&seed, COUNT(numbers))], 4);
        }
        replies got;
        refused += play_session(runtime, &sample, sizeof sample, &got) || got.report.status;
    }
    ck_assert_int_gt(refused, MUTATIONS / 10);
    ck_assert_int_lt(refused, MUTATIONS * 9 / 10);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = new_suite("wire", &suite);
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_test(tests, a_sound_session_gives_its_result);
    tcase_add_loop_test(tests, a_fault_is_named, 0, COUNT(faults));
    tcase_add_test(tests, changed_words_never_crash_it);
    return suite;
}
