/* Sampling against probabilities that are worked out from the definitions. */
#include "tests/models/fixture.h"

#include <math.h>

#define VOCABULARY 301 /* ends inside a block, and inside a vector */
#define DRAWS 40000

static float logits[VOCABULARY];

static void start(void)
{
    for (int token = 0; token < VOCABULARY; token++) {
        logits[token] = 20 - 1.5F * logf((float)(1 + (token + 1) * 113 % VOCABULARY));
    }
    logits[7] = NAN;
    logits[200] = -INFINITY;
}

static gantry_sampler *create(int64_t vocabulary, gantry_sampler_options options)
{
    gantry_sampler *sampler = NULL;
    options.struct_size = sizeof options;
    ck_assert_ok(gantry_sampler_create(vocabulary, &options, &sampler));
    return sampler;
}

static int32_t pick(gantry_sampler *sampler)
{
    int32_t token = -1;
    if (gantry_sampler_pick(sampler, logits, &token) != GANTRY_OK) {
        ck_abort_msg("%s", gantry_error_message());
    }
    return token;
}

/* The weight of the tokens above a logit. */
static double above(const double *weights, float logit)
{
    double sum = 0;
    for (int token = 0; token < VOCABULARY; token++) {
        sum += logits[token] > logit ? weights[token] : 0;
    }
    return sum;
}

static void work_out(const gantry_sampler_options *options, double *chances)
{
    double ones[VOCABULARY];
    double weights[VOCABULARY];
    for (int token = 0; token < VOCABULARY; token++) {
        ones[token] = 1;
    }
    for (int token = 0; token < VOCABULARY; token++) {
        bool kept = options->top_k == 0 || above(ones, logits[token]) < (double)options->top_k;
        weights[token] =
            kept && isfinite(logits[token]) ? exp((logits[token] - 20) / options->temperature) : 0;
    }
    double nucleus = options->top_p * above(weights, -INFINITY);
    for (int token = 0; token < VOCABULARY; token++) {
        chances[token] =
            nucleus == 0 || above(weights, logits[token]) < nucleus ? weights[token] : 0;
    }
    double total = above(chances, -INFINITY);
    for (int token = 0; token < VOCABULARY; token++) {
        chances[token] /= total;
    }
}

static const gantry_sampler_options settings[] = {
    {.temperature = 1},
    {.temperature = 3, .top_k = 1000, .top_p = 1},
    {.temperature = 1e-300},
    {.temperature = 1e300},
    {.temperature = 1, .top_k = 1},
    {.temperature = 2, .top_k = 5},
    {.temperature = 2, .top_k = 300},
    {.temperature = 1, .top_p = 0.8},
    {.temperature = 5, .top_p = 0.1},
    {.temperature = 1, .top_p = 1e-9},
    {.temperature = 3, .top_k = 150, .top_p = 0.5},
};

START_TEST(draws_follow_the_probabilities)
{
    double chances[VOCABULARY];
    int counts[VOCABULARY] = {0};
    work_out(&settings[_i], chances);
    gantry_sampler *sampler = create(VOCABULARY, settings[_i]);
    for (int draw = 0; draw < DRAWS; draw++) {
        counts[pick(sampler)]++;
    }
    for (int token = 0; token < VOCABULARY; token++) {
        double expected = chances[token] * DRAWS;
        ck_assert_msg(fabs(counts[token] - expected) <= 5 * sqrt(expected),
                      "token %d: %d draws, not %.1f", token, counts[token], expected);
    }
    gantry_sampler_release(sampler);
}
END_TEST

START_TEST(greedy_takes_the_first_largest)
{
    logits[VOCABULARY - 1] = 99;
    for (int token = VOCABULARY - 1; token >= 0; token--) {
        gantry_sampler *whole = create(VOCABULARY, (gantry_sampler_options){0});
        gantry_sampler *cut = create(token + 1, (gantry_sampler_options){0});
        logits[token] = 99;
        ck_assert_int_eq(pick(whole), token);
        ck_assert_int_eq(pick(cut), token);
        gantry_sampler_release(whole);
        gantry_sampler_release(cut);
    }
}
END_TEST

START_TEST(the_seed_decides_the_draws)
{
    int32_t draws[3][50];
    for (size_t run = 0; run < 3; run++) {
        gantry_sampler *sampler =
            create(VOCABULARY, (gantry_sampler_options){.temperature = 2, .seed = run / 2});
        for (int i = 0; i < COUNT_OF(draws[run]); i++) {
            draws[run][i] = pick(sampler);
        }
        gantry_sampler_release(sampler);
    }
    ck_assert_mem_eq(draws[0], draws[1], sizeof draws[0]);
    ck_assert_mem_ne(draws[0], draws[2], sizeof draws[0]);
}
END_TEST

START_TEST(bad_options_and_logits_are_refused)
{
    const size_t size = sizeof(gantry_sampler_options);
    const gantry_sampler_options bad[] = {{size, .temperature = -1}, {size, .temperature = NAN},
                                          {size, .top_k = -1},       {size, .top_p = 1.5},
                                          {size, .top_p = NAN},      {0, .temperature = 1}};
    const char *const named[] = {"temperature", "temperature", "top_k", "top_p", "top_p", "size"};
    gantry_sampler *sampler = NULL;
    for (int i = 0; i < COUNT_OF(bad); i++) {
        ck_assert_fails(gantry_sampler_create(2, &bad[i], &sampler), GANTRY_ERROR_ARGUMENT,
                        named[i]);
    }
    ck_assert_fails(gantry_sampler_create(0, NULL, &sampler), GANTRY_ERROR_LIMIT, "vocabulary");
    ck_assert_ok(gantry_sampler_create(2, NULL, &sampler));
    const float damaged[][2] = {{NAN, NAN}, {0, INFINITY}, {-INFINITY, -INFINITY}};
    for (int i = 0; i < COUNT_OF(damaged); i++) {
        ck_assert_fails(gantry_sampler_pick(sampler, damaged[i], &(int32_t){0}),
                        GANTRY_ERROR_ARGUMENT, "not finite");
    }
    gantry_sampler_release(sampler);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("sampler");
    TCase *tests = tcase_create("sampler");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, start, NULL);
    tcase_add_loop_test(tests, draws_follow_the_probabilities, 0, COUNT_OF(settings));
    tcase_add_test(tests, greedy_takes_the_first_largest);
    tcase_add_test(tests, the_seed_decides_the_draws);
    tcase_add_test(tests, bad_options_and_logits_are_refused);
    suite_add_tcase(suite, tests);
    return suite;
}
