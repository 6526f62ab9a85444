/* Logits against float64, and the life of a session. */
#include "tests/models/fixture.h"

#include <sys/stat.h>
#include <unistd.h>

#define MAX_TOKENS 700

/* The cache is f16, and block weights meet activations in 8 bits. */
#define DENSE_ERROR 2e-3
#define BF16_ERROR 1.5e-2
#define BLOCK_ERROR 4e-2

static gantry_runtime *runtime;
static int32_t tokens[MAX_TOKENS];
static random_model model;
static gantry_session *session;
static const float *logits;
static bool all_logits;

static void start(void)
{
    const char *settings[] = {"GANTRY_BACKENDS=cpu", NULL};
    gantry_runtime_options options = {.struct_size = sizeof options, .settings = settings};
    ck_assert_ok(gantry_runtime_create(&options, &runtime));
    for (int32_t i = 0; i < MAX_TOKENS; i++) {
        tokens[i] = (i * i * 31 + i * 7 + 129) % narrow_shape.vocabulary;
    }
}

static void finish(void)
{
    gantry_release(runtime);
    gantry_session_release(session);
    random_model_free(&model);
}

/* The model is gone before its session first runs. */
static gantry_status open_session(const char *path, int64_t context, int64_t batch)
{
    gantry_model *opened = NULL;
    gantry_session_options options = {sizeof options, context, batch, NULL, all_logits};
    ck_assert_ok(gantry_model_open(path, &opened));
    gantry_status status = gantry_session_create(runtime, opened, &options, &session);
    gantry_model_release(opened);
    return status;
}

/* Appends the tokens up to `length`, and compares. */
static void check_up_to(int64_t length, bool interleaved, double tolerance)
{
    int64_t held = gantry_session_length(session);
    ck_assert_ok(gantry_session_append(session, tokens + held, (size_t)(length - held), &logits));
    ck_assert_int_eq(gantry_session_length(session), length);
    double *expected = reference_logits(&model, interleaved, tokens, (size_t)length);
    size_t vocabulary = random_model_tensor(&model, "token_embd.weight").rows;
    ck_assert_double_lt(relative_error(logits, expected, vocabulary), tolerance);
    free(expected);
}

static const struct {
    const char *name;
    double tolerance;
} types[] = {{"f32", DENSE_ERROR},  {"f16", DENSE_ERROR},   {"bf16", BF16_ERROR},
             {"q8_0", BLOCK_ERROR}, {"q4_0", BLOCK_ERROR},  {"q4_k", BLOCK_ERROR},
             {"q6_k", BLOCK_ERROR}, {"q4_k_m", BLOCK_ERROR}};
#define DENSE_TYPES 3

START_TEST(gguf_prefill_and_decode_match_float64)
{
    model = describe_model(&wide_shape, types[_i].name);
    ck_assert_ok(open_session(write_gguf(&model), 32, 0));
    check_up_to(19, true, types[_i].tolerance);
    check_up_to(20, true, types[_i].tolerance);
}
END_TEST

START_TEST(folder_matches_float64_aligned_or_not)
{
    model = describe_model(&narrow_shape, types[_i % DENSE_TYPES].name);
    ck_assert_ok(open_session(write_folder(&model, "{}", _i / DENSE_TYPES), 32, 0));
    check_up_to(9, false, types[_i % DENSE_TYPES].tolerance);
    check_up_to(10, false, types[_i % DENSE_TYPES].tolerance);
}
END_TEST

static const char *const same_configs[] = {
    "{'rope_theta': null, 'rope_parameters': {'rope_type': 'default', 'rope_theta': 100}}",
    "{'hidden_size': 24.0, 'rope_theta': 100, 'rope_scaling': {'rope_type': 'default'}}",
    "{'tie_word_embeddings': true, 'vocab_size': null, 'hidden_act': 'silu', 'mlp_bias': false}",
};

START_TEST(configs_of_other_exporters_match)
{
    model = describe_model(&narrow_shape, "f32");
    ck_assert_ok(open_session(write_folder(&model, same_configs[_i], 0), 32, 0));
    check_up_to(9, false, DENSE_ERROR);
}
END_TEST

static const char *const variations[][2] = {
    {"{'llama.rope.dimension_count': 2}", "{}"},
    {"{'llama.attention.layer_norm_rms_epsilon': 0.25, 'general.alignment': 1}", "{}"},
    {"{'general.alignment': 4096, 'llama.vocab_size': null}", "{'output.weight': null}"},
    {"{}", "{'output_norm.weight': [2, 0, 24], 'blk.1.attn_norm.weight': [3, 0, 24]}"},
    {"{'llama.attention.head_count': 2, 'llama.attention.head_count_kv': null,"
     " 'llama.attention.key_length': 4}",
     "{'blk.0.attn_q.weight': [0, 8, 24], 'blk.0.attn_output.weight': [0, 24, 8],"
     " 'blk.1.attn_q.weight': [0, 8, 24], 'blk.1.attn_output.weight': [0, 24, 8]}"},
};

START_TEST(variations_of_the_architecture_match)
{
    model = describe_model(&narrow_shape, "f32");
    patch_json(model.metadata, variations[_i][0]);
    patch_json(model.tensors, variations[_i][1]);
    ck_assert_ok(open_session(write_gguf(&model), 32, 0));
    check_up_to(9, true, DENSE_ERROR);
}
END_TEST

#define LLAMA3                                                                                     \
    "'factor': 8, 'low_freq_factor': 1, 'high_freq_factor': 4, "                                   \
    "'original_max_position_embeddings': 48"
#define WINDOW "'llama.attention.sliding_window': 5"
#define LATER_WINDOW "{" WINDOW ", 'test.first_sliding_layer': 1}"

/* Without a config, it is written as GGUF. */
static const struct {
    const char *name, *vectors, *metadata, *config;
} families[] = {
    {"qwen2", "qkv", "{}", NULL},
    {"qwen3", "norms", "{}", NULL},
    {"llama", "qkv all", "{" WINDOW "}", NULL},
    {"llama", "divisors", "{}", NULL},
    {"llama", "qkv all", "{}", "{'attention_bias': true, 'mlp_bias': true}"},
    {"llama", "", "{'test.llama3_context': 48}",
     "{'rope_scaling': {'rope_type': 'llama3', " LLAMA3 "}}"},
    {"llama", "", "{'test.llama3_context': 48}",
     "{'rope_theta': null, 'rope_parameters': {'rope_theta': 100, 'type': 'llama3', " LLAMA3 "}}"},
    {"mistral", "", "{" WINDOW "}", "{'sliding_window': 5}"},
    {"mistral", "", "{}", "{}"},
    {"qwen2", "qkv", "{}", "{'sliding_window': 5, 'max_window_layers': 0}"},
    {"qwen2", "qkv", LATER_WINDOW,
     "{'sliding_window': 5, 'use_sliding_window': true, 'max_window_layers': 1}"},
    {"qwen3", "norms", LATER_WINDOW,
     "{'head_dim': 16, 'sliding_window': 5, 'use_sliding_window': true,"
     " 'layer_types': ['full_attention', 'sliding_attention']}"},
};

START_TEST(each_family_matches_float64)
{
    /* Heads of 16 have frequencies in each of Llama 3's three bands. */
    model = describe_model(&(random_shape){"family", 2, 64, 32, 4, 2, 130, _i % 2 == 0}, "f32");
    json_object_set_new(model.metadata, "general.architecture", json_string(families[_i].name));
    patch_json(model.metadata, families[_i].metadata);
    add_vectors(&model, families[_i].vectors);
    if (strcmp(families[_i].vectors, "divisors") == 0) {
        patch_json(model.tensors, "{'rope_freqs.weight': [0, 0, 8]}");
    }
    const char *config = families[_i].config;
    bool interleaved = config == NULL && strcmp(families[_i].name, "llama") == 0;
    ck_assert_ok(
        open_session(config ? write_folder(&model, config, 0) : write_gguf(&model), 32, 8));
    check_up_to(19, interleaved, DENSE_ERROR);
    check_up_to(20, interleaved, DENSE_ERROR);
}
END_TEST

START_TEST(a_split_model_opens_by_any_part)
{
    const char *paths[PARTS];
    model = describe_model(&narrow_shape, "f32");
    for (int part = 0; part < PARTS; part++) {
        paths[part] = write_gguf_part(&model, part, part == 1 ? "{'general.alignment': 24}" : "{}");
    }
    ck_assert_ok(open_session(paths[_i], 32, 0));
    check_up_to(9, true, DENSE_ERROR);
    gantry_tokenizer *tokenizer = NULL;
    ck_assert_ok(gantry_tokenizer_open(paths[_i], &tokenizer));
    gantry_tokenizer_release(tokenizer);
}
END_TEST

START_TEST(shards_open_in_the_hugging_face_cache)
{
    static const char *const folders[] = {"cache", "cache/refs", "cache/snapshots",
                                          "cache/snapshots/1f"};
    static const char *const files[] = {"config.json", "model.safetensors.index.json",
                                        "model-0.safetensors", "model-1.safetensors",
                                        "model-2.safetensors"};
    model = describe_model(&narrow_shape, "f32");
    write_shards(&model, "{}");
    for (int i = 0; i < COUNT_OF(folders); i++) {
        ck_assert_int_eq(mkdir(test_path(folders[i]), 0700), 0);
    }
    for (int i = 0; i < COUNT_OF(files); i++) {
        char target[64];
        char link[64];
        sprintf(target, "../../../%s", files[i]);
        sprintf(link, "cache/snapshots/1f/%s", files[i]);
        ck_assert_int_eq(symlink(target, test_path(link)), 0);
    }
    write_file("cache/refs/main", "../..", 5);
    ck_assert_fails(try_model(test_path("cache")), GANTRY_ERROR_FILE, "not the name of a file in");
    write_file("cache/refs/main", "1f\r\n", 4);
    ck_assert_ok(open_session(test_path(_i == 0 ? "cache" : "cache/snapshots/1f/"), 32, 0));
    check_up_to(9, false, DENSE_ERROR);
}
END_TEST

static const int64_t batches[] = {1, 2, 7, 64, 0};

START_TEST(prompts_longer_than_a_batch_match)
{
    model = describe_model(&narrow_shape, "f32");
    ck_assert_ok(open_session(write_gguf(&model), MAX_TOKENS, batches[_i]));
    check_up_to(3, true, DENSE_ERROR);
    check_up_to(MAX_TOKENS - 1, true, DENSE_ERROR);
    check_up_to(MAX_TOKENS, true, DENSE_ERROR);
}
END_TEST

START_TEST(all_logits_gives_a_row_for_each_token)
{
    size_t vocabulary = (size_t)narrow_shape.vocabulary;
    all_logits = true;
    model = describe_model(&narrow_shape, "f32");
    ck_assert_ok(open_session(write_gguf(&model), 32, 8));
    check_up_to(1, true, DENSE_ERROR);
    ck_assert_fails(gantry_session_append(session, tokens + 1, 9, &logits), GANTRY_ERROR_LIMIT,
                    "the batch of 8");
    ck_assert_ok(gantry_session_append(session, tokens + 1, 7, &logits));
    for (size_t row = 0; row < 7; row++) {
        double *expected = reference_logits(&model, true, tokens, row + 2);
        ck_assert_double_lt(relative_error(logits + row * vocabulary, expected, vocabulary),
                            DENSE_ERROR);
        free(expected);
    }
}
END_TEST

START_TEST(truncation_forgets_later_tokens)
{
    model = describe_model(&narrow_shape, "f32");
    ck_assert_ok(open_session(write_gguf(&model), 32, 0));
    check_up_to(5, true, DENSE_ERROR);
    ck_assert_ok(gantry_session_append(session, tokens + 100, 20, &logits));
    ck_assert_fails(gantry_session_truncate(session, 26), GANTRY_ERROR_ARGUMENT, "26 of 25");
    ck_assert_fails(gantry_session_truncate(session, -1), GANTRY_ERROR_ARGUMENT, "-1 of 25");
    ck_assert_ok(gantry_session_truncate(session, 5));
    check_up_to(8, true, DENSE_ERROR);
}
END_TEST

START_TEST(refused_tokens_leave_the_session_as_it_was)
{
    model = describe_model(&narrow_shape, "f32");
    ck_assert_ok(open_session(write_gguf(&model), 16, 2));
    check_up_to(5, true, DENSE_ERROR);
    ck_assert_fails(gantry_session_append(session, tokens, 12, &logits), GANTRY_ERROR_LIMIT,
                    "12 tokens do not fit the context of 16");
    ck_assert_fails(gantry_session_append(session, (int32_t[]){1, 2, 130}, 3, &logits),
                    GANTRY_ERROR_INDEX, "token 130 is out of range");
    ck_assert_fails(gantry_session_append(session, (int32_t[]){-1}, 1, &logits), GANTRY_ERROR_INDEX,
                    "token -1");
    ck_assert_fails(gantry_session_append(session, tokens, 0, &logits), GANTRY_ERROR_ARGUMENT,
                    "no tokens");
    check_up_to(16, true, DENSE_ERROR);
    ck_assert_fails(gantry_session_append(session, tokens, 1, &logits), GANTRY_ERROR_LIMIT,
                    "room for 0");
}
END_TEST

START_TEST(a_context_too_large_leaves_the_runtime_usable)
{
    random_shape deep = {"deep", 1024, 256, 1, 1, 1, 100, true};
    random_model large = describe_model(&deep, "q4_0");
    const char *path = write_gguf(&large);
    random_model_free(&large);
    ck_assert_fails(open_session(path, GANTRY_MAX_CONTEXT, 0), GANTRY_ERROR_MEMORY,
                    "a context of 16777216 tokens does not fit");
    ck_assert_fails(open_session(path, INT64_MAX, 0), GANTRY_ERROR_LIMIT, "context");
    ck_assert_fails(open_session(path, 8, -1), GANTRY_ERROR_LIMIT, "batch");
    ck_assert_int_eq(unlink(path), 0);
    model = describe_model(&narrow_shape, "f32");
    ck_assert_ok(open_session(write_gguf(&model), 8, 0));
    check_up_to(3, true, DENSE_ERROR);
}
END_TEST

START_TEST(a_failed_run_empties_the_session)
{
    model = describe_model(&narrow_shape, "f32");
    ck_assert_ok(open_session(write_gguf(&model), 16, 0));
    check_up_to(1, true, DENSE_ERROR);
    gantry_plan *plan = gantry_session_plan(session);
    ck_assert_ok(gantry_plan_write(plan, "positions", &(int32_t){16}, sizeof(int32_t)));
    ck_assert_int_eq(gantry_plan_run(plan), GANTRY_ERROR_INDEX);
    ck_assert_int_eq(gantry_session_append(session, tokens, 1, &logits), GANTRY_ERROR_STATE);
    ck_assert_int_eq(gantry_session_length(session), 0);
    check_up_to(5, true, DENSE_ERROR);
}
END_TEST

START_TEST(sessions_are_independent)
{
    model = describe_model(&narrow_shape, "f32");
    const char *path = write_gguf(&model);
    ck_assert_ok(open_session(path, 16, 0));
    gantry_session *other = session;
    ck_assert_ok(open_session(path, 16, 0));
    check_up_to(5, true, DENSE_ERROR);
    ck_assert_ok(gantry_session_append(other, tokens + 100, 9, &logits));
    gantry_session_release(other);
    check_up_to(6, true, DENSE_ERROR);
}
END_TEST

START_TEST(a_session_is_inert_after_shutdown)
{
    model = describe_model(&narrow_shape, "f32");
    ck_assert_ok(open_session(write_gguf(&model), 16, 0));
    check_up_to(2, true, DENSE_ERROR);
    gantry_runtime_shutdown(runtime);
    for (int attempt = 0; attempt < 2; attempt++) {
        ck_assert_int_eq(gantry_session_append(session, tokens, 1, &logits), GANTRY_ERROR_STATE);
    }
    ck_assert_int_eq(gantry_session_length(session), 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("llama");
    TCase *tests = tcase_create("llama");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, start, finish);
    tcase_add_loop_test(tests, gguf_prefill_and_decode_match_float64, 0, COUNT_OF(types));
    tcase_add_loop_test(tests, folder_matches_float64_aligned_or_not, 0, 2 * DENSE_TYPES);
    tcase_add_loop_test(tests, configs_of_other_exporters_match, 0, COUNT_OF(same_configs));
    tcase_add_loop_test(tests, variations_of_the_architecture_match, 0, COUNT_OF(variations));
    tcase_add_loop_test(tests, each_family_matches_float64, 0, COUNT_OF(families));
    tcase_add_loop_test(tests, a_split_model_opens_by_any_part, 0, PARTS);
    tcase_add_loop_test(tests, shards_open_in_the_hugging_face_cache, 0, 2);
    tcase_add_loop_test(tests, prompts_longer_than_a_batch_match, 0, COUNT_OF(batches));
    tcase_add_test(tests, all_logits_gives_a_row_for_each_token);
    tcase_add_test(tests, truncation_forgets_later_tokens);
    tcase_add_test(tests, refused_tokens_leave_the_session_as_it_was);
    tcase_add_test(tests, a_context_too_large_leaves_the_runtime_usable);
    tcase_add_test(tests, a_failed_run_empties_the_session);
    tcase_add_test(tests, sessions_are_independent);
    tcase_add_test(tests, a_session_is_inert_after_shutdown);
    suite_add_tcase(suite, tests);
    return suite;
}
