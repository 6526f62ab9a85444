/* Model files that are cut short, malformed, past a limit or beyond what is implemented. */
#include "tests/models/fixture.h"

#include <sys/stat.h>
#include <unistd.h>

#define FILE_ERROR GANTRY_ERROR_FILE
#define LIMIT GANTRY_ERROR_LIMIT
#define UNSUPPORTED GANTRY_ERROR_UNSUPPORTED

typedef struct refusal {
    const char *change;
    gantry_status status;
    const char *message;
} refusal;

static const random_shape least_shape = {"least", 1, 4, 2, 2, 1, 3, true};
static random_model model;

static void start(void)
{
    model = describe_model(&least_shape, "f16");
}

static void finish(void)
{
    random_model_free(&model);
}

START_TEST(a_model_describes_itself)
{
    patch_json(model.metadata, "{'tokenizer.ggml.eos_token_id': 2, 'tokenizer.ggml.eom_token_id':"
                               " -1, 'tokenizer.ggml.eot_token_id': 1}");
    write_json("generation_config.json", parse_json("{'eos_token_id': [2, 1]}"));
    gantry_model *opened = NULL;
    const char *path =
        _i == 0 ? write_gguf(&model) : write_folder(&model, "{'eos_token_id': 2}", 0);
    ck_assert_ok(gantry_model_open(path, &opened));
    const gantry_model_info *info = gantry_model_describe(opened);
    ck_assert_str_eq(info->architecture, "llama");
    ck_assert_int_eq(info->layers, 1);
    ck_assert_int_eq(info->vocabulary, 3);
    ck_assert_uint_eq(info->parameters, 84 + 12);
    ck_assert_uint_eq(info->layer_parameters, 72 + 8);
    ck_assert_uint_eq(info->weight_bytes, 84 * 2 + 12 * 4);
    ck_assert(info->has_tokenizer == (_i == 0));
    ck_assert_uint_eq(info->end_token_count, 2);
    ck_assert(info->end_tokens[0] == 2 && info->end_tokens[1] == 1);
    gantry_model_release(opened);
}
END_TEST

static const char *const file_names[] = {"model.gguf", "model.safetensors", "config.json"};

static const char *write_kind(int kind)
{
    return kind == 0 ? write_gguf(&model) : write_folder(&model, "{}", 0);
}

START_TEST(every_truncation_is_refused)
{
    const char *path = write_kind(_i);
    const char *file = test_path(file_names[_i]);
    struct stat status;
    ck_assert_ok(try_model(path));
    ck_assert_int_eq(stat(file, &status), 0);
    for (off_t size = status.st_size - 1; size >= 0; size--) {
        ck_assert_int_eq(truncate(file, size), 0);
        const char *cause = size == 0 ? "empty" : _i == 2 ? "JSON" : "truncated";
        ck_assert_fails(try_model(path), FILE_ERROR, cause);
        ck_assert_ptr_nonnull(strstr(gantry_error_message(), file_names[_i]));
    }
}
END_TEST

/* The sanitizers give this its teeth. */
START_TEST(every_damaged_byte_gives_a_model_or_a_message)
{
    const char *path = write_kind(_i);
    file_bytes bytes = read_file(test_path(file_names[_i]));
    FILE *file = fopen(test_path(file_names[_i]), "r+b");
    size_t refused = 0;
    for (size_t at = 0; at < bytes.size; at++) {
        const char damages[] = {-1, 0, '9', (char)(bytes.data[at] ^ 1), bytes.data[at]};
        for (int i = 0; i < COUNT_OF(damages); i++) {
            gantry_tokenizer *tokenizer = NULL;
            ck_assert_int_eq(pwrite(fileno(file), &damages[i], 1, (off_t)at), 1);
            if (try_model(path) != GANTRY_OK) {
                ck_assert_ptr_nonnull(strstr(gantry_error_message(), path));
                refused++;
            }
            gantry_tokenizer_open(path, &tokenizer);
            gantry_tokenizer_release(tokenizer);
        }
    }
    ck_assert_uint_gt(refused, bytes.size);
    ck_assert_ok(try_model(path));
    fclose(file);
    free(bytes.data);
}
END_TEST

static const refusal metadata_refusals[] = {
    {"{'general.architecture': 'gemma3'}", UNSUPPORTED,
     "gemma3, which is unsupported (supported: llama, qwen2, qwen3)"},
    {"{'general.architecture': 'qwen'}", UNSUPPORTED, "qwen, which"},
    {"{'general.architecture': 'qwen2'}", FILE_ERROR, "blk.0.attn_q.bias is missing"},
    {"{'general.architecture': 'qwen3'}", FILE_ERROR, "blk.0.attn_q_norm.weight is missing"},
    {"{'general.architecture': 'qwen3', 'llama.rope.scaling.type': 'yarn'}", UNSUPPORTED,
     "qwen3.rope.scaling.type is yarn"},
    {"{'general.architecture': null}", FILE_ERROR, "general.architecture is missing"},
    {"{'llama.rope.scaling.type': 'yarn'}", UNSUPPORTED, "yarn"},
    {"{'llama.rope.scaling.factor': 4.0}", UNSUPPORTED, "factor is 4"},
    {"{'llama.expert_count': 8}", UNSUPPORTED, "expert_count is 8"},
    {"{'llama.attention.sliding_window_pattern': 4}", UNSUPPORTED, "sliding_window_pattern"},
    {"{'llama.attention.causal': false}", UNSUPPORTED, "causal is false"},
    {"{'split.count': 3}", FILE_ERROR, "names such as NAME-00002-of-00003.gguf"},
    {"{'llama.block_count': null}", FILE_ERROR, "llama.block_count is missing"},
    {"{'llama.block_count': 4000000000}", FILE_ERROR, "from 1 to 1024"},
    {"{'llama.block_count': '1'}", FILE_ERROR, "block_count is \"1\""},
    {"{'llama.block_count': [1]}", FILE_ERROR, "block_count is a list"},
    {"{'llama.block_count': 2}", FILE_ERROR, "blk.1.attn_norm.weight is missing"},
    {"{'llama.attention.head_count': 0}", FILE_ERROR, "head_count is 0"},
    {"{'llama.attention.head_count': 4}", FILE_ERROR, "RoPE cannot pair"},
    {"{'llama.attention.head_count': 3, 'llama.attention.head_count_kv': 2}", FILE_ERROR,
     "not a multiple"},
    {"{'llama.attention.layer_norm_rms_epsilon': null}", FILE_ERROR, "epsilon is missing"},
    {"{'llama.rope.freq_base': 0.0}", FILE_ERROR, "freq_base is 0"},
    {"{'llama.rope.freq_base': 1e300}", FILE_ERROR, "not finite"},
    {"{'llama.rope.dimension_count': 4}", FILE_ERROR, "dimension_count is 4"},
    {"{'llama.vocab_size': 5}", FILE_ERROR, "shape [3, 4]; the model's settings call for [5, 4]"},
    {"{'general.alignment': 0}", FILE_ERROR, "general.alignment is 0"},
    {"{'deep': [[[[[[[[[1]]]]]]]]]}", LIMIT, "8 levels"},
};

START_TEST(bad_metadata_is_named)
{
    const refusal *expected = &metadata_refusals[_i];
    patch_json(model.metadata, expected->change);
    ck_assert_fails(try_model(write_gguf(&model)), expected->status, expected->message);
}
END_TEST

static const refusal tensor_refusals[] = {
    {"{'rope_factors_long.weight': [0, 0, 1]}", UNSUPPORTED, "long.weight is unsupported"},
    {"{'blk.0.attn_norm.bias': [0, 0, 4]}", UNSUPPORTED, "bias is unsupported"},
    {"{'blk.0.attn_q_norm.weight': [0, 0, 2]}", UNSUPPORTED, "q_norm.weight is unsupported"},
    {"{'blk.1.ffn_norm.weight': [0, 0, 4]}", UNSUPPORTED, ".1."},
    {"{'output_norm.weight': null}", FILE_ERROR, "norm.weight is missing"},
    {"{'blk.0.ffn_up.weight': [0, 4, 2]}", FILE_ERROR, "has shape [4, 2]"},
    {"{'output_norm.weight': [0, 4, 1]}", FILE_ERROR, "has shape [4, 1]"},
};

START_TEST(bad_tensors_are_named)
{
    const refusal *expected = &tensor_refusals[_i];
    patch_json(model.tensors, expected->change);
    ck_assert_fails(try_model(write_kind(0)), expected->status, expected->message);
    ck_assert_fails(try_model(write_kind(1)), expected->status, expected->message);
}
END_TEST

/* Bytes to overwrite, counted from the end of a text in the file. A tensor's name is followed by
 * its rank at 0, its extents at 4 and 12, its type at 20 and its offset at 24. */
static const struct {
    const char *after;
    int offset;
    size_t size;
    uint64_t value;
    refusal expected;
} damages[] = {
    {"GGUF", -4, 1, 'X', {NULL, FILE_ERROR, "not a GGUF file"}},
    {"GGUF", 0, 4, 1, {NULL, UNSUPPORTED, "version 1"}},
    {"GGUF", 0, 4, 3 << 24, {NULL, UNSUPPORTED, "big-endian"}},
    {"GGUF", 4, 8, UINT64_MAX, {NULL, LIMIT, "tensors; the limit"}},
    {"GGUF", 12, 8, UINT64_MAX, {NULL, LIMIT, "keys; the limit"}},
    {"GGUF", 20, 8, UINT64_MAX, {NULL, FILE_ERROR, "truncated"}},
    {"general.name", 0, 4, 13, {NULL, FILE_ERROR, "general.name: unknown value type 13"}},
    {"ggml.token_type", 8, 8, UINT64_C(1) << 62, {NULL, LIMIT, "elements"}},
    {"ggml.merges", -6, 6, 0x736e656b6f74, {NULL, FILE_ERROR, "ggml.tokens occurs twice"}},
    {"attn_k", -1, 1, 'q', {NULL, FILE_ERROR, "attn_q.weight occurs twice"}},
    {"attn_k", -1, 1, 0, {NULL, FILE_ERROR, "NUL"}},
    {"attn_k.weight", 0, 4, 9, {NULL, LIMIT, "9 axes"}},
    {"attn_k.weight", 4, 8, UINT64_C(1) << 62, {NULL, LIMIT, "attn_k.weight: its size overflows"}},
    {"attn_k.weight", 12, 8, UINT64_MAX, {NULL, LIMIT, "overflows"}},
    {"attn_k.weight", 12, 8, 1 << 30, {NULL, FILE_ERROR, "goes past"}},
    {"attn_k.weight", 20, 4, 19, {NULL, UNSUPPORTED, "IQ1_S (19) is unsupported (supported: F32"}},
    {"attn_k.weight", 20, 4, 4, {NULL, UNSUPPORTED, "unknown (4)"}},
    {"attn_k.weight", 20, 4, 25, {NULL, UNSUPPORTED, "type i16"}},
    {"attn_k.weight", 20, 4, 8, {NULL, FILE_ERROR, "not whole q8_0 blocks"}},
    {"attn_k.weight", 24, 8, 0, {NULL, FILE_ERROR, "overlap"}},
    {"attn_k.weight", 24, 8, 2, {NULL, FILE_ERROR, "alignment"}},
    {"attn_k.weight", 24, 8, UINT64_MAX - 31, {NULL, FILE_ERROR, "goes past"}},
};

START_TEST(damaged_gguf_is_named)
{
    file_bytes bytes = read_file(write_gguf(&model));
    size_t skipped = strlen(damages[_i].after);
    char *found = memmem(bytes.data, bytes.size, damages[_i].after, skipped);
    ck_assert_ptr_nonnull(found);
    memcpy(found + skipped + damages[_i].offset, &damages[_i].value, damages[_i].size);
    const char *path = write_file("damaged.gguf", bytes.data, bytes.size);
    ck_assert_fails(try_model(path), damages[_i].expected.status, damages[_i].expected.message);
    free(bytes.data);
}
END_TEST

static const refusal config_refusals[] = {
    {"{'model_type': 'gpt2'}", UNSUPPORTED, "config.json: model_type is gpt2"},
    {"{'rope_scaling': {'rope_type': 'llama3'}}", FILE_ERROR, "rope_scaling: factor is missing"},
    {"{'rope_scaling': {'factor': 2}}", UNSUPPORTED, "factor is 2"},
    {"{'rope_scaling': 'linear'}", FILE_ERROR, "not an object"},
    {"{'rope_parameters': {'full_attention': {}}}", UNSUPPORTED, "full_attention"},
    {"{'sliding_window': 8}", UNSUPPORTED, "sliding_window is 8"},
    {"{'model_type': 'mistral', 'sliding_window': 0}", FILE_ERROR, "sliding_window is 0"},
    {"{'model_type': 'qwen3'}", FILE_ERROR, "call for [256, 4]"},
    {"{'layer_types': []}", FILE_ERROR, "not a list of 1"},
    {"{'layer_types': ['sliding_attention']}", FILE_ERROR, "with no window"},
    {"{'layer_types': ['linear_attention']}", UNSUPPORTED, "linear_attention"},
    {"{'rope_scaling': {'type': 'linear'}}", UNSUPPORTED, "linear"},
    {"{'rope_parameters': {'rope_type': 'yarn'}}", UNSUPPORTED,
     "yarn, which is unsupported (supported: default, llama3)"},
    {"{'hidden_act': 'gelu'}", UNSUPPORTED, "gelu"},
    {"{'attention_bias': true}", FILE_ERROR, "q_proj.bias is missing"},
    {"{'quantization_config': {'quant_method': 'awq'}}", UNSUPPORTED, "awq"},
    {"{'hidden_size': 4.5}", FILE_ERROR, "hidden_size is 4.5"},
    {"{'hidden_size': 1e300}", FILE_ERROR, "hidden_size"},
    {"{'rope_theta': '100'}", FILE_ERROR, "rope_theta"},
    {"{'tie_word_embeddings': 'yes'}", FILE_ERROR, "true or false"},
    {"{'tie_word_embeddings': false}", FILE_ERROR, "lm_head.weight is missing"},
    {"{'eos_token_id': ['</s>']}", FILE_ERROR, "eos_token_id"},
};

START_TEST(bad_configs_are_named)
{
    const refusal *expected = &config_refusals[_i];
    ck_assert_fails(try_model(write_folder(&model, expected->change, 0)), expected->status,
                    expected->message);
}
END_TEST

static const refusal header_refusals[] = {
    {"{'dtype': 'F8_E4M3'}", UNSUPPORTED, "odd: type F8_E4M3"},
    {"{'shape': [-1]}", FILE_ERROR, "shape"},
    {"{'shape': null}", FILE_ERROR, "shape"},
    {"{'shape': [1, 1, 1, 1, 1, 1, 1, 1, 1]}", FILE_ERROR, "up to 8"},
    {"{'shape': [4294967296, 4294967296]}", LIMIT, "overflows"},
    {"{'data_offsets': [0, 8]}", FILE_ERROR, "do not span its 4 bytes"},
    {"{'data_offsets': [4, 0]}", FILE_ERROR, "do not span"},
    {"{'data_offsets': [4, 8]}", FILE_ERROR, "goes past"},
};

START_TEST(bad_safetensors_headers_are_named)
{
    write_folder(&model, "{}", 0);
    json_t *header = parse_json("{'odd': {'dtype': 'F32', 'shape': [1], 'data_offsets': [0, 4]}}");
    patch_json(json_object_get(header, "odd"), header_refusals[_i].change);
    char bytes[256] = "";
    size_t size = json_dumpb(header, bytes + 8, sizeof bytes - 12, 0);
    json_decref(header);
    bytes[0] = (char)size;
    write_file("model.safetensors", bytes, 8 + size + 4);
    ck_assert_fails(try_model(test_folder()), header_refusals[_i].status,
                    header_refusals[_i].message);
}
END_TEST

static const refusal part_refusals[] = {
    {NULL, FILE_ERROR, "a.b-00003-of-00003.gguf: No such file"},
    {"{'split.no': 1}", FILE_ERROR, "a.b-00003-of-00003.gguf: split.no is 1; it must be 2"},
    {"{'split.count': 4}", FILE_ERROR, "split.count is 4; it must be 3"},
    {"{'split.count': null}", FILE_ERROR, "split.count is missing"},
};

START_TEST(bad_parts_are_named)
{
    const refusal *expected = &part_refusals[_i];
    const char *path = write_gguf_part(&model, 0, "{}");
    write_gguf_part(&model, 1, "{}");
    if (expected->change != NULL) {
        write_gguf_part(&model, 2, expected->change);
    }
    ck_assert_fails(try_model(path), expected->status, expected->message);
    write_gguf_part(&model, 2, "{}");
    ck_assert_ok(try_model(path));
    write_gguf_part(&model, 0, "{'split.tensors.count': 12}");
    ck_assert_fails(try_model(path), FILE_ERROR, "split.tensors.count is 12; it must be 11");
    patch_json(model.metadata, "{'split.count': 0, 'split.no': 0}");
    ck_assert_ok(try_model(write_gguf(&model)));
}
END_TEST

#define OUTSIDE "is not the name of a file in the model's folder"

static const refusal index_refusals[] = {
    {"{'weight_map': null}", FILE_ERROR, "index.json: weight_map is missing"},
    {"{'weight_map': {'x': 'absent'}}", FILE_ERROR, "absent: No such file"},
    {"{'weight_map': {'x': '../model-0.safetensors'}}", FILE_ERROR, OUTSIDE},
    {"{'weight_map': {'x': '/model-0.safetensors'}}", FILE_ERROR, OUTSIDE},
    {"{'weight_map': {'x': '..'}}", FILE_ERROR, OUTSIDE},
    {"{'weight_map': {'x': 7}}", FILE_ERROR, OUTSIDE},
    {"{'weight_map': {'x': 'again'}}", FILE_ERROR, "occurs twice"},
};

START_TEST(bad_indexes_are_named)
{
    const refusal *expected = &index_refusals[_i];
    ck_assert_int_eq(symlink("model-0.safetensors", test_path("again")), 0);
    ck_assert_fails(try_model(write_shards(&model, expected->change)), expected->status,
                    expected->message);
}
END_TEST

START_TEST(end_tokens_are_also_known_by_name)
{
    patch_json(model.metadata, "{'tokenizer.ggml.tokens': ['</s>', '<|eot_id|>', '<|pad|>'],"
                               " 'tokenizer.ggml.token_type': [1, 3, 3]}");
    write_json("tokenizer_config.json",
               parse_json("{'added_tokens_decoder': {'0': {'content': '</s>'},"
                          " '1': {'content': '<|im_end|>', 'special': true}, '2': {'content': "
                          "'<|pad|>', 'special': true}}}"));
    gantry_model *opened = NULL;
    ck_assert_ok(gantry_model_open(write_kind(_i), &opened));
    ck_assert_uint_eq(gantry_model_describe(opened)->end_token_count, 1);
    ck_assert_int_eq(gantry_model_describe(opened)->end_tokens[0], 1);
    gantry_model_release(opened);
}
END_TEST

START_TEST(a_rope_divisor_of_zero_is_refused)
{
    patch_json(model.tensors, "{'rope_freqs.weight': [0, 0, 1]}");
    file_bytes bytes = read_file(write_gguf(&model));
    memset(bytes.data + bytes.size - sizeof(float), 0, sizeof(float));
    ck_assert_fails(try_model(write_file("zero.gguf", bytes.data, bytes.size)), FILE_ERROR,
                    "rope_freqs.weight holds 0");
    free(bytes.data);
}
END_TEST

START_TEST(a_config_saved_on_windows_is_read)
{
    const char text[] = "\xef\xbb\xbf{\r\n\t\"eos_token_id\": 2\r\n}\r\n";
    write_file("generation_config.json", text, strlen(text));
    ck_assert_ok(try_model(write_folder(&model, "{}", 0)));
}
END_TEST

START_TEST(other_paths_are_named)
{
    const char pointer[] = "version https://git-lfs.github.com/spec/v1\n";
    ck_assert_fails(try_model(test_path("absent")), FILE_ERROR, "absent: No such file");
    ck_assert_fails(try_model(test_folder()), FILE_ERROR, "config.json: No such file");
    ck_assert_fails(try_model(write_file("lfs", pointer, strlen(pointer))), FILE_ERROR, "Git LFS");
    ck_assert_int_eq(mkfifo(test_path("pipe"), 0600), 0);
    ck_assert_fails(try_model(test_path("pipe")), FILE_ERROR, "not a regular file");
    ck_assert_fails(try_model(NULL), GANTRY_ERROR_ARGUMENT, "NULL");

    write_folder(&model, "{}", 0);
    ck_assert_fails(try_model(test_path("model.safetensors")), FILE_ERROR, "give its folder");
    ck_assert_int_eq(unlink(test_path("model.safetensors")), 0);
    write_file("pytorch_model.bin", "PK", 2);
    ck_assert_fails(try_model(test_folder()), UNSUPPORTED, "pytorch_model.bin is unsupported");
    ck_assert_int_eq(truncate(test_path("config.json"), 1 << 21), 0);
    ck_assert_fails(try_model(test_folder()), LIMIT, "the limit is 1048576");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("model files");
    TCase *tests = tcase_create("model files");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, start, finish);
    tcase_add_loop_test(tests, a_model_describes_itself, 0, 2);
    tcase_add_loop_test(tests, every_truncation_is_refused, 0, COUNT_OF(file_names));
    tcase_add_loop_test(tests, every_damaged_byte_gives_a_model_or_a_message, 0,
                        COUNT_OF(file_names));
    tcase_add_loop_test(tests, bad_metadata_is_named, 0, COUNT_OF(metadata_refusals));
    tcase_add_loop_test(tests, bad_tensors_are_named, 0, COUNT_OF(tensor_refusals));
    tcase_add_loop_test(tests, damaged_gguf_is_named, 0, COUNT_OF(damages));
    tcase_add_loop_test(tests, bad_configs_are_named, 0, COUNT_OF(config_refusals));
    tcase_add_loop_test(tests, bad_safetensors_headers_are_named, 0, COUNT_OF(header_refusals));
    tcase_add_loop_test(tests, bad_parts_are_named, 0, COUNT_OF(part_refusals));
    tcase_add_loop_test(tests, bad_indexes_are_named, 0, COUNT_OF(index_refusals));
    tcase_add_loop_test(tests, end_tokens_are_also_known_by_name, 0, 2);
    tcase_add_test(tests, a_rope_divisor_of_zero_is_refused);
    tcase_add_test(tests, a_config_saved_on_windows_is_read);
    tcase_add_test(tests, other_paths_are_named);
    suite_add_tcase(suite, tests);
    return suite;
}
