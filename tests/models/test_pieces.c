/* SentencePiece from each kind of file. The 256 byte tokens follow the listed pieces. */
#include "tests/models/fixture.h"

#include <unistd.h>

#define BAD GANTRY_ERROR_FILE
#define UNSUPPORTED GANTRY_ERROR_UNSUPPORTED

enum { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE };

/* "xy" has no pieces for its letters, and "[u]" is found before any merging. */
static const struct {
    const char *text;
    int type;
    float score;
} pieces[] = {{"<unk>", UNKNOWN, 0}, {"<s>", CONTROL, 0},     {"</s>", CONTROL, 0},
              {"▁▁", NORMAL, -1e9F}, {"bc", NORMAL, 1},       {"ab", NORMAL, -0.0F},
              {"▁a", NORMAL, -2},    {"aa", NORMAL, -3},      {"▁ab", NORMAL, -4},
              {"é▁", NORMAL, -5},    {"xy", NORMAL, -6},      {"▁", NORMAL, -7},
              {"a", NORMAL, -8},     {"b", NORMAL, -9},       {"c", NORMAL, -10},
              {"é", NORMAL, -11},    {"[u]", USER_DEFINED, 0}};
#define FIRST_BYTE COUNT_OF(pieces)
#define TOKENS (FIRST_BYTE + 256)

static gantry_tokenizer *tokenizer;

static void finish(void)
{
    gantry_tokenizer_release(tokenizer);
}

static const char *text_of(int token, char byte[8])
{
    sprintf(byte, "<0x%02X>", (uint8_t)(token - FIRST_BYTE));
    return token < FIRST_BYTE ? pieces[token].text : byte;
}

static int type_of(int token)
{
    return token < FIRST_BYTE ? pieces[token].type : BYTE;
}

static float score_of(int token)
{
    return token < FIRST_BYTE ? pieces[token].score : 0;
}

/* The changes are further fields in the wire format, with the digit 0 for a NUL. */
static const char *write_model(const char *changes)
{
    static const char settings[] = "\x12\x02\x18\x02"                  /* BPE */
                                   "\x1a\x0c\x0a\x08identity\x20\x00"; /* spaces are kept */
    char bytes[32 * TOKENS];
    char *end = bytes;
    for (int token = 0; token < TOKENS; token++) {
        char byte[8];
        const char *text = text_of(token, byte);
        int size = (int)strlen(text);
        end += sprintf(end, "\x0a%c\x0a%c%s\x18%c\x15", size + 9, size, text, type_of(token));
        end = mempcpy(end, &(float){score_of(token)}, sizeof(float));
    }
    end = mempcpy(end, settings, sizeof settings - 1);
    for (; *changes != '\0'; changes++) {
        *end++ = (char)(*changes == '0' ? 0 : *changes);
    }
    return write_file("tokenizer.model", bytes, (size_t)(end - bytes));
}

static gantry_status open_model(const char *changes)
{
    return gantry_tokenizer_open(write_model(changes), &tokenizer);
}

static gantry_status open_configured(const char *config)
{
    write_model("");
    write_json("tokenizer_config.json", parse_json(config));
    return gantry_tokenizer_open(test_folder(), &tokenizer);
}

static gantry_status open_gguf_scored(const char *changes, bool scored)
{
    json_t *tokens = json_array();
    json_t *types = json_array();
    json_t *scores = json_array();
    for (int token = 0; token < TOKENS; token++) {
        json_array_append_new(tokens, json_string(text_of(token, (char[8]){0})));
        json_array_append_new(types, json_integer(type_of(token)));
        json_array_append_new(scores, json_real(scored ? score_of(token) : -1000));
    }
    random_model model = {json_pack("{so so so}", "tokenizer.ggml.tokens", tokens,
                                    "tokenizer.ggml.token_type", types, "tokenizer.ggml.scores",
                                    scores),
                          json_object(), 0};
    patch_json(model.metadata, "{'tokenizer.ggml.model': 'llama', 'tokenizer.ggml.pre': 'default',"
                               " 'tokenizer.ggml.bos_token_id': 1}");
    patch_json(model.metadata, changes);
    const char *path = write_gguf(&model);
    random_model_free(&model);
    return gantry_tokenizer_open(path, &tokenizer);
}

static gantry_status open_gguf(const char *changes)
{
    return open_gguf_scored(changes, true);
}

static gantry_status open_unscored(const char *changes)
{
    return open_gguf_scored(changes, false);
}

static gantry_status open_json(const char *changes)
{
    json_t *file = parse_json(
        "{'model': {'type': 'BPE', 'byte_fallback': true, 'unk_token': '<unk>', 'vocab': {},"
        " 'merges': ['b c', 'a b', '▁ a', 'a a', '▁ ab', '▁a b', 'é ▁', '▁ ▁']},"
        " 'added_tokens': [{'id': 1, 'content': '<s>', 'special': true},"
        " {'id': 2, 'content': '</s>', 'special': true}],"
        " 'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'Prepend', 'prepend': '▁'},"
        " {'type': 'Replace', 'pattern': {'String': ' '}, 'content': '▁'}]},"
        " 'decoder': {'type': 'Sequence', 'decoders': [{'type': 'Replace', 'content': ' ',"
        " 'pattern': {'String': '▁'}}, {'type': 'ByteFallback'}, {'type': 'Fuse'}]},"
        " 'post_processor': {'type': 'TemplateProcessing', 'special_tokens': {'S': {'ids': [1]}},"
        " 'single': [{'SpecialToken': {'id': 'S'}}, {'Sequence': {'id': 'A'}}]}}");
    json_t *vocabulary = json_object_get(json_object_get(file, "model"), "vocab");
    for (int token = 0; token < TOKENS; token++) {
        json_object_set_new(vocabulary, text_of(token, (char[8]){0}), json_integer(token));
    }
    patch_json(file, changes);
    return gantry_tokenizer_open(write_json("tokenizer.json", file), &tokenizer);
}

static void check_pieces(const char *text, uint32_t flags, const char *expected)
{
    int32_t *tokens = NULL;
    size_t count = 0;
    char shown[256] = "";
    ck_assert_ok(gantry_tokenizer_encode(tokenizer, text, strlen(text), flags, &tokens, &count));
    for (size_t i = 0; i < count; i++) {
        sprintf(strchr(shown, '\0'), "%s%s", i > 0 ? " " : "",
                tokens[i] < TOKENS ? text_of(tokens[i], (char[8]){0}) : "added");
    }
    free(tokens);
    ck_assert_str_eq(shown, expected);
}

static const struct {
    gantry_status (*open)(const char *changes);
    const char *changes;
} sources[] = {{open_model, ""},
               {open_configured, "{}"},
               {open_gguf, "{}"},
               {open_json, "{}"},
               {open_unscored, "{}"}};

START_TEST(every_file_gives_the_same_tokens)
{
    static const char *const cases[][2] = {
        {"", "<s>"},
        {"abc", "<s> ▁a bc"},     /* the best score first, not the leftmost */
        {"caaa", "<s> ▁ c aa a"}, /* the leftmost among equals */
        {"ab ab", "<s> ▁ab ▁ab"},
        {"  a▁a ", "<s> ▁▁ ▁a ▁a ▁"},
        {"é c", "<s> ▁ é▁ c"}, /* a piece may span words */
        {"a\n€b", "<s> ▁a <0x0A> <0xE2> <0x82> <0xAC> b"},
        {"a\xff\xc3", "<s> ▁a <0xFF> <0xC3>"},
        {"a</s>a</s>", "<s> ▁a </s> ▁a </s>"},
    };
    ck_assert_ok(sources[_i].open(sources[_i].changes));
    for (int i = 0; i < COUNT_OF(cases); i++) {
        check_pieces(cases[i][0], 0, cases[i][1]);
    }
    check_pieces("<s>", GANTRY_ENCODE_LITERAL | GANTRY_ENCODE_BARE, "▁ <0x3C> <0x73> <0x3E>");
}
END_TEST

#define METASPACE(fields) "{'normalizer': null, 'pre_tokenizer': {'type': 'Metaspace', " fields "}}"

static const struct {
    gantry_status (*open)(const char *changes);
    const char *changes, *text, *expected;
} options[] = {
    {open_model, "", "xyx[u]a", "<s> ▁ xy <0x78> [u] a"},
    {open_gguf, "{}", "xyx[u]a", "<s> ▁ xy <0x78> [u] a"},
    {open_unscored, "{}", "[u]a", "<s> [u] ▁a"},
    {open_model,
     "\x1a\x02\x18"
     "0",
     "a a", "<s> a ▁a"},
    {open_gguf, "{'tokenizer.ggml.add_space_prefix': false, 'tokenizer.ggml.add_bos_token': false}",
     "a a", "a ▁a"},
    {open_configured, "{'legacy': false, 'add_bos_token': false, 'add_eos_token': true}", "a<s>a",
     "▁a <s> a </s>"},
    {open_configured,
     "{'model_max_length': 1e30, 'added_tokens_decoder': {'300': {'content': 'bb'}}}", "bba",
     "<s> added ▁a"},
    {open_json, METASPACE("'prepend_scheme': 'first', 'split': false"), " a</s>é a",
     "<s> ▁a </s> é ▁a"},
    {open_json, METASPACE("'prepend_scheme': 'first', 'split': false"), "a  ", "<s> ▁a ▁▁"},
    {open_json, METASPACE("'prepend_scheme': 'never'"), "a  ", "<s> a ▁ ▁"},
    {open_json, METASPACE("'add_prefix_space': true"), "</s>é c", "<s> </s> ▁ é ▁ c"},
    {open_json, "{'added_tokens': [{'id': 2, 'content': '</s>', 'normalized': true}]}",
     "</s>a </s>", "<s> </s> a </s>"},
};

START_TEST(options_change_the_tokens)
{
    ck_assert_ok(options[_i].open(options[_i].changes));
    check_pieces(options[_i].text, 0, options[_i].expected);
}
END_TEST

START_TEST(older_folders_list_added_tokens_apart)
{
    const char config[] = "{\"model_max_length\": 1000000000000000019884624838656}";
    write_model("");
    write_file("tokenizer_config.json", config, strlen(config));
    write_json("added_tokens.json", parse_json("{'bb': 300}"));
    ck_assert_ok(gantry_tokenizer_open(test_folder(), &tokenizer));
    check_pieces("abb", 0, "<s> ▁a added");
}
END_TEST

/* Each piece of the stream must be whole characters, so none is U+FFFD. */
static void check_round_trip(const char *text, uint32_t flags, const char *expected)
{
    int32_t *tokens = NULL;
    size_t count = 0;
    gantry_decoder *decoder = NULL;
    ck_assert_ok(gantry_tokenizer_encode(tokenizer, text, strlen(text), flags, &tokens, &count));
    ck_assert_ok(gantry_decoder_create(tokenizer, &decoder));
    for (size_t i = 0, size = 0; i < count; i++, expected += size) {
        const char *piece = NULL;
        if (gantry_decoder_add(decoder, tokens[i], &piece, &size) != GANTRY_OK ||
            strncmp(piece, expected, size) != 0 || (expected[size] & 0xc0) == 0x80) {
            ck_abort_msg("token %zu differs", i);
        }
    }
    ck_assert_str_eq(expected, "");
    gantry_decoder_release(decoder);
    free(tokens);
}

START_TEST(only_a_whole_text_loses_its_prefix)
{
    ck_assert_ok(sources[_i].open(sources[_i].changes));
    check_round_trip("ab 😀\né", 0, "ab 😀\né");
    check_round_trip("  a", 0, "  a");
    check_round_trip("ab", GANTRY_ENCODE_BARE, " ab");
    check_round_trip("</s>a<s>b", 0, "a b");
}
END_TEST

START_TEST(long_texts_come_back_unchanged)
{
    static const char *const parts[] = {"a", " ", "b", "c", "é", "\n", "xy", "😀", "[u]"};
    char *text = calloc((1 << 19) + 8, 1);
    char *end = text;
    for (uint32_t state = 1; end < text + (1 << 19); state = state * 1664525 + 1013904223) {
        end = stpcpy(end, parts[_i < 2 ? (size_t)_i : (state >> 16) % COUNT_OF(parts)]);
    }
    ck_assert_ok(open_model(""));
    check_round_trip(text, 0, text);
    free(text);
}
END_TEST

START_TEST(every_truncated_model_is_refused)
{
    const char *path = write_model("");
    file_bytes bytes = read_file(path);
    for (off_t size = (off_t)bytes.size - 1; size > 0; size -= size > 200 && size < 4000 ? 97 : 1) {
        ck_assert_int_eq(truncate(path, size), 0);
        ck_assert_fails(gantry_tokenizer_open(path, &tokenizer), BAD, "truncated");
    }
    free(bytes.data);
    write_file("tokenizer.model", "IQ== 0\nIg== 1\n", 14);
    ck_assert_fails(gantry_tokenizer_open(path, &tokenizer), UNSUPPORTED, "tiktoken");
}
END_TEST

static const struct {
    gantry_status (*open)(const char *changes);
    const char *changes;
    gantry_status status;
    const char *message;
} refusals[] = {
    {open_model, "\x12\x02\x18\x01", UNSUPPORTED, "UNIGRAM is unsupported (supported: BPE)"},
    {open_model, "\x1a\x09\x0a\x04nfkc\x12\x01x", UNSUPPORTED, "rule nfkc"},
    {open_model, "\x1a\x02\x20\x01", UNSUPPORTED, "remove_extra_whitespaces"},
    {open_model, "\x12\x03\xc0\x01\x01", UNSUPPORTED, "treat_whitespace_as_suffix"},
    {open_model, "\x0a\x05\x0a\x01q\x18\x05", UNSUPPORTED, "UNUSED"},
    {open_configured, "{'added_tokens_decoder': {'x': {}}}", BAD, "tokenizer_config.json: \"x\""},
    {open_configured, "{'added_tokens_decoder': {'4': {'content': 'q'}}}", BAD, "4 is both"},
    {open_gguf, "{'tokenizer.ggml.scores': [1.0]}", BAD, "scores has 1 entries"},
    {open_gguf, "{'tokenizer.ggml.scores': null}", BAD, "not an array of f32"},
    {open_gguf, "{'tokenizer.ggml.pre': 'other'}", UNSUPPORTED, "other"},
    {open_json, "{'model': {'byte_fallback': false}}", UNSUPPORTED, "byte_fallback false"},
    {open_json, "{'model': {'vocab': {'<0x7F>': null}}}", UNSUPPORTED, "without <0x7F>"},
    {open_json, "{'model': {'vocab': {'<0x0A>a': 300}, 'merges': ['<0x0A> a']}}", UNSUPPORTED,
     "of a byte token"},
    {open_json, "{'normalizer': {'type': 'Precompiled'}}", UNSUPPORTED, "Precompiled"},
    {open_json, "{'decoder': {'type': 'ByteLevel'}}", UNSUPPORTED, "ByteLevel"},
    {open_json, METASPACE("'replacement': '_'"), UNSUPPORTED, "replacement is _"},
};

START_TEST(refusals_name_the_cause)
{
    ck_assert_fails(refusals[_i].open(refusals[_i].changes), refusals[_i].status,
                    refusals[_i].message);
    ck_assert_ptr_null(tokenizer);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("pieces");
    TCase *tests = tcase_create("pieces");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, NULL, finish);
    tcase_add_loop_test(tests, every_file_gives_the_same_tokens, 0, COUNT_OF(sources));
    tcase_add_loop_test(tests, options_change_the_tokens, 0, COUNT_OF(options));
    tcase_add_test(tests, older_folders_list_added_tokens_apart);
    tcase_add_loop_test(tests, only_a_whole_text_loses_its_prefix, 0, COUNT_OF(sources));
    tcase_add_loop_test(tests, long_texts_come_back_unchanged, 0, 3);
    tcase_add_test(tests, every_truncated_model_is_refused);
    tcase_add_loop_test(tests, refusals_name_the_cause, 0, COUNT_OF(refusals));
    suite_add_tcase(suite, tests);
    return suite;
}
