/* The conformance suite on the CPU, and on a plugin that shows that it can fail. */
#include "tools/conform/conform.h"
#include "tests/support/harness.h"

#include <stdio.h>
#include <string.h>

#define COUNT(list) (int)(sizeof(list) / sizeof((list)[0]))
#define PLUGIN_PATH "GANTRY_PLUGIN_PATH=" BUILD_FOLDER "/tests/conform/.libs"

typedef struct summary {
    conform_totals totals;
    size_t whole; /* cases that passed with every output */
    bool prints_failures;
    char failure[2048]; /* the first */
} summary;

static void note(void *context, const conform_result *result)
{
    summary *s = context;
    ck_assert_uint_lt(result->index, result->count);
    s->whole += result->outcome == CONFORM_PASSED && !*result->description;
    if (result->outcome == CONFORM_FAILED && !*s->failure) {
        snprintf(s->failure, sizeof s->failure, "%s", result->description);
    }
    if (result->outcome == CONFORM_FAILED && s->prints_failures) {
        fprintf(stderr, "%s\n", result->description);
    }
}

static gantry_status conform(const char *const *settings, const char *device, const char *filter,
                             uint64_t seed, summary *s)
{
    gantry_runtime *runtime = NULL;
    gantry_runtime_options runtime_options = {sizeof runtime_options, .settings = settings};
    gantry_status status = gantry_runtime_create(&runtime_options, &runtime);
    conform_options options = {device, seed, filter, note, s};
    if (status == GANTRY_OK) {
        status = conform_run(runtime, &options, &s->totals);
    }
    gantry_release(runtime);
    return status;
}

static const char *const isas[] = {"baseline",
#if defined(__x86_64__)
                                   "avx2", "avx512", "amx"
#elif defined(__aarch64__)
                                   "neon"
#endif
};

START_TEST(cpu_passes_everything)
{
    char setting[64];
    snprintf(setting, sizeof setting, "GANTRY_CPU_ISA=%s", isas[_i / 2]);
    const char *settings[] = {setting, _i % 2 ? "GANTRY_THREADS=3" : "GANTRY_THREADS=1", NULL};
    summary s = {.prints_failures = true};
    gantry_status status = conform(settings, "cpu", NULL, (uint64_t)_i + 1, &s);
    if (status == GANTRY_ERROR_SETTING && strstr(gantry_error_message(), "processor lacks")) {
        test_skip("%s", gantry_error_message());
    }
    ck_assert_ok(status);
    ck_assert_msg(s.totals.failed == 0, "%zu failed with %s and %s", s.totals.failed, settings[0],
                  settings[1]);
    ck_assert_uint_eq(s.totals.skipped, 0);
    ck_assert_uint_eq(s.whole, s.totals.passed);
}
END_TEST

static const char *const plain_settings[] = {PLUGIN_PATH, NULL};

START_TEST(three_functions_pass_what_they_claim)
{
    summary s = {.prints_failures = true};
    ck_assert_ok(conform(plain_settings, "plain", NULL, 1, &s));
    ck_assert_uint_eq(s.totals.failed, 0);
    ck_assert_uint_gt(s.totals.skipped, 0);
    ck_assert_uint_gt(s.whole, 100);
    ck_assert_uint_gt(s.totals.passed, s.whole);
}
END_TEST

/* The plugin has no composite and reads no packed weights, so these test the core. */
static const char *const decomposed[] = {"functions/f32",
                                         "softmax-norms/f32",
                                         "softmax-norms/sizes",
                                         "softmax/masked/f32",
                                         "rope/halves/f32",
                                         "rope/interleaved/f32",
                                         "attention/decode-80/f32",
                                         "attention/mask-odd/f32",
                                         "attention/more-queries/f32",
                                         "linear/q6_k/3-rows",
                                         "embedding/q4_k",
                                         "convolution/3-axes",
                                         "convolution/groups",
                                         "convolution/mostly-padding",
                                         "pool/3-axes",
                                         "pool/only-padding"};

START_TEST(primitives_are_enough)
{
    summary s = {.prints_failures = true};
    ck_assert_ok(conform(plain_settings, "plain", decomposed[_i], 2, &s));
    ck_assert_msg(s.whole == 1, "%s did not pass whole", decomposed[_i]);
}
END_TEST

/* Each fault but the last spoils only the last element of one op's results; "wrong" does so by a
 * thousandth. */
static const struct {
    const char *fault;
    gantry_op op;
    const char *filter;
    const char *report;
} faults[] = {
    {"wrong", GANTRY_OP_TANH, "functions/f32",
     "tanh(input f32[1501]) -> f32[1501]: element [1500]"},
    {"wrong", GANTRY_OP_MULTIPLY, "binary/i64", "multiply(input i64[47,47], input i64[47,47])"},
    {"wrong", GANTRY_OP_LESS, "binary/f32", "-> bool[47,47]: element [46,46]"},
    {"wrong", GANTRY_OP_REDUCE, "reduce/many-rows", "[20011,5]) -> f32[20011]: element [20010]"},
    {"wrong", GANTRY_OP_SCAN, "reduce/rank8", "scan("},
    {"wrong", GANTRY_OP_GATHER, "embedding/q4_0", "gather(constant q4_0["},
    {"wrong", GANTRY_OP_SCATTER, "state/f32", "update_rows("},
    {"wrong", GANTRY_OP_MATMUL, "linear/f32/17-rows", "element [16,"},
    {"wrong", GANTRY_OP_SQRT, "softmax-norms/f32", "rms_norm("},
    {"wrong", GANTRY_OP_MATMUL, "attention/window-32/f32", "attention("},
    {"wrong", GANTRY_OP_MATMUL, "convolution/one-element", "convolve("},
    {"wrong", GANTRY_OP_REDUCE, "pool/whole", "pool("},
    {"unwritten", GANTRY_OP_MATMUL, "linear/q4_k/70-rows", "element [69,"},
    {"unwritten", GANTRY_OP_IOTA, "iota/i32", "iota() -> i32["},
    {"overrun", GANTRY_OP_EXP, "unary/f32", "exp(input f32[3,47]) -> f32[3,47]: memory past its"},
    {"input", GANTRY_OP_MATMUL, "linear/f32/290-rows", "the run changed it"},
    {"input", GANTRY_OP_MATMUL, "linear/f32/1-rows", "run 2, y0: linear("},
    {"silent", GANTRY_OP_GATHER, "bad-index/gather/i64", "an index is out of range"},
};

START_TEST(a_wrong_plugin_fails)
{
    char fault[64];
    char op[64];
    char repeat[128];
    snprintf(fault, sizeof fault, "GANTRY_PLAIN_FAULT=%s", faults[_i].fault);
    snprintf(op, sizeof op, "GANTRY_PLAIN_OP=%d", faults[_i].op);
    snprintf(repeat, sizeof repeat, "seed 7 and filter %s", faults[_i].filter);
    const char *settings[] = {PLUGIN_PATH, fault, op, NULL};
    summary s = {0};
    ck_assert_ok(conform(settings, "plain", faults[_i].filter, 7, &s));
    ck_assert_uint_eq(s.totals.failed, 1);
    ck_assert_msg(strstr(s.failure, faults[_i].report) && strstr(s.failure, repeat), "%s",
                  s.failure);
}
END_TEST

START_TEST(a_failure_repeats_under_its_seed_and_filter)
{
    const char *settings[] = {PLUGIN_PATH, "GANTRY_PLAIN_FAULT=unwritten", "GANTRY_PLAIN_OP=67",
                              NULL};
    summary among_others = {0};
    summary alone = {0};
    summary reseeded = {0};
    ck_assert_ok(conform(settings, "plain", "sca", 3, &among_others));
    ck_assert_ok(conform(settings, "plain", "scan/f32", 3, &alone));
    ck_assert_ok(conform(settings, "plain", "scan/f32", 4, &reseeded));
    ck_assert_uint_gt(among_others.totals.passed, 0);
    ck_assert_str_eq(among_others.failure, alone.failure);
    ck_assert_int_ne(strncmp(alone.failure, reseeded.failure, strcspn(alone.failure, ">")), 0);
}
END_TEST

START_TEST(wrong_requests_are_refused)
{
    summary s = {0};
    ck_assert_fails(conform(NULL, "cpu", "nonsense", 1, &s), GANTRY_ERROR_ARGUMENT, "nonsense");
    ck_assert_fails(conform(NULL, "absent:0", NULL, 1, &s), GANTRY_ERROR_DEVICE, "absent");
    ck_assert_fails(conform(NULL, "plain,cpu", NULL, 1, &s), GANTRY_ERROR_ARGUMENT, "plain,cpu");
    ck_assert_fails(conform(NULL, " ", NULL, 1, &s), GANTRY_ERROR_ARGUMENT, "name of a device");
    ck_assert_ok(conform(NULL, " CPU:0 ", "IOTA/f32", 1, &s));
    ck_assert_uint_eq(s.whole, 1);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("conform");
    TCase *cpu = tcase_create("cpu");
    tcase_add_loop_test(cpu, cpu_passes_everything, 0, 2 * COUNT(isas));
    suite_add_tcase(suite, cpu);
    TCase *plain = tcase_create("plain");
    tcase_add_test(plain, three_functions_pass_what_they_claim);
    tcase_add_loop_test(plain, primitives_are_enough, 0, COUNT(decomposed));
    suite_add_tcase(suite, plain);
    TCase *reports = tcase_create("reports");
    tcase_add_loop_test(reports, a_wrong_plugin_fails, 0, COUNT(faults));
    tcase_add_test(reports, a_failure_repeats_under_its_seed_and_filter);
    tcase_add_test(reports, wrong_requests_are_refused);
    suite_add_tcase(suite, reports);
    return suite;
}
