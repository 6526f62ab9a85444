/* Counts the calling thread's allocations while it decodes. A worker allocates as it starts, at a
 * moment of its own, so the first case has none and runs every kernel on the calling thread. */
#include "tests/models/fixture.h"

static _Thread_local volatile size_t allocations;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
GANTRY_API void __sanitizer_malloc_hook(const volatile void *memory, size_t size);

void __sanitizer_malloc_hook(const volatile void *memory, size_t size)
{
    (void)memory;
    (void)size;
    allocations++;
}
#else
#define COUNTED(name, real, parameters, arguments)                                                 \
    void *real parameters;                                                                         \
    GANTRY_API void *name parameters                                                               \
    {                                                                                              \
        allocations++;                                                                             \
        return real arguments;                                                                     \
    }

COUNTED(malloc, __libc_malloc, (size_t size), (size))
COUNTED(calloc, __libc_calloc, (size_t nmemb, size_t size), (nmemb, size))
COUNTED(realloc, __libc_realloc, (void *ptr, size_t size), (ptr, size))
COUNTED(aligned_alloc, __libc_memalign, (size_t alignment, size_t size), (alignment, size))
#endif

static const gantry_sampler_options settings[] = {
    {sizeof *settings, .temperature = 0},
    {sizeof *settings, .temperature = 1, .top_k = 40, .top_p = 0.9},
};

START_TEST(decoding_allocates_nothing)
{
    random_model description = describe_model(&wide_shape, "q4_k_m");
    const char *path = write_gguf(&description);
    random_model_free(&description);
    gantry_runtime *runtime = NULL;
    gantry_model *model = NULL;
    gantry_session *session = NULL;
    gantry_tokenizer *tokenizer = NULL;
    gantry_decoder *decoder = NULL;
    gantry_sampler *sampler = NULL;
    setenv("GANTRY_BACKENDS", "cpu", 1);
    setenv("GANTRY_THREADS", _i == 0 ? "1" : "2", 1);
    ck_assert_ok(gantry_runtime_create(NULL, &runtime));
    ck_assert_ok(gantry_model_open(path, &model));
    ck_assert_ok(gantry_session_create(runtime, model, NULL, &session));
    ck_assert_ok(gantry_plan_compile(gantry_session_plan(session)));
    ck_assert_ok(gantry_tokenizer_open(path, &tokenizer));
    ck_assert_ok(gantry_decoder_create(tokenizer, &decoder));
    size_t before = allocations;
    gantry_status status = gantry_sampler_create(wide_shape.vocabulary, &settings[_i], &sampler);
    ck_assert_uint_gt(allocations, before); /* so the count does see the library */
    ck_assert_ok(status);

    int32_t token = 1;
    const float *logits = NULL;
    ck_assert_ok(gantry_session_append(session, (int32_t[]){1, 2, 3}, 3, &logits));
    before = allocations;
    bool failed = false;
    for (int step = 0; step < 300 && !failed; step++) {
        failed = gantry_sampler_pick(sampler, logits, &token) ||
                 gantry_decoder_add(decoder, token, &(const char *){NULL}, &(size_t){0}) ||
                 gantry_session_append(session, &token, 1, &logits);
    }
    size_t made = allocations - before;
    ck_assert_msg(!failed, "%s", gantry_error_message());
    ck_assert_uint_eq(made, 0);
    gantry_sampler_release(sampler);
    gantry_tokenizer_release(tokenizer);
    gantry_decoder_release(decoder);
    gantry_model_release(model);
    gantry_session_release(session);
    gantry_release(runtime);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("allocation");
    TCase *tests = tcase_create("allocation");
    tcase_set_timeout(tests, 60);
    tcase_add_loop_test(tests, decoding_allocates_nothing, 0, COUNT_OF(settings));
    suite_add_tcase(suite, tests);
    return suite;
}
