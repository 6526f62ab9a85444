/* Byte-level BPE from both kinds of file, on a vocabulary whose first 256 tokens are the bytes. */
#include "tests/models/fixture.h"

#define SPECIAL 400 /* <|s|> */
#define ADDED 401   /* <|s|>é, which the special token starts */
#define REPLACEMENT "\xef\xbf\xbd"

static const char *const merges[][2] = {
    {"b", "c"},  {"a", "b"},  {"a", "a"}, {"aa", "aa"},     {" ", "a"},        {" ", " "},
    {"1", "2"},  {"'", "s"},  {"3", "4"}, {"\xc3", "\xa9"}, {"a", "\xc3\xa9"}, {"a", "'"},
    {"!", "\n"}, {"ab", "c"}, {"'", "S"}, {" ", "\xe1"}};

static json_t *file; /* tokenizer.json, before it is written */
static gantry_tokenizer *tokenizer;

/* By the definition: visible bytes keep their number, and the others are numbered from 256. */
static json_t *spelled(const char *bytes, size_t size)
{
    char text[32] = "";
    for (size_t i = 0; i < size; i++) {
        int letter = 0;
        for (int byte = 0, hidden = 256; byte <= (uint8_t)bytes[i]; byte++) {
            letter = (byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : hidden++;
        }
        if (letter < 128) {
            *strchr(text, '\0') = (char)letter;
        } else {
            sprintf(strchr(text, '\0'), "%c%c", 0xc0 + letter / 64, 0x80 + letter % 64);
        }
    }
    return json_string(text);
}

static void add_word(json_t *vocabulary, json_t *word)
{
    json_object_set_new(vocabulary, json_string_value(word),
                        json_integer((json_int_t)json_object_size(vocabulary)));
    json_decref(word);
}

static void start(void)
{
    json_t *vocabulary = json_object();
    json_t *lines = json_array();
    for (int byte = 0; byte < 256; byte++) {
        add_word(vocabulary, spelled(&(char){(char)byte}, 1));
    }
    for (int i = 0; i < COUNT_OF(merges); i++) {
        json_t *left = spelled(merges[i][0], strlen(merges[i][0]));
        json_t *right = spelled(merges[i][1], strlen(merges[i][1]));
        add_word(vocabulary,
                 json_sprintf("%s%s", json_string_value(left), json_string_value(right)));
        json_array_append_new(lines, json_pack("[oo]", left, right));
    }
    file = json_pack("{s{ss so so}}", "model", "type", "BPE", "vocab", vocabulary, "merges", lines);
    patch_json(file, "{'pre_tokenizer': {'type': 'ByteLevel', 'add_prefix_space': false},"
                     " 'added_tokens': [{'id': 400, 'content': '<|s|>', 'special': true},"
                     " {'id': 401, 'content': '<|s|>é', 'special': false}]}");
}

static void finish(void)
{
    json_decref(file);
    gantry_tokenizer_release(tokenizer);
}

static gantry_status open_json(const char *changes)
{
    patch_json(file, changes);
    write_json("tokenizer.json", json_incref(file));
    return gantry_tokenizer_open(test_folder(), &tokenizer);
}

static gantry_status open_gguf(const char *changes)
{
    json_t *tokens = json_array();
    json_t *types = json_array();
    json_t *lines = json_array();
    json_t *vocabulary = json_object_get(json_object_get(file, "model"), "vocab");
    void *word = json_object_iter(vocabulary);
    for (int token = 0; token <= ADDED; token++, word = json_object_iter_next(vocabulary, word)) {
        const char *other = token == SPECIAL ? "<|s|>" : token == ADDED ? "<|s|>é" : "[PAD]";
        int type = word != NULL ? 1 : token == SPECIAL ? 3 : token == ADDED ? 4 : 5;
        json_array_append_new(tokens,
                              json_string(word != NULL ? json_object_iter_key(word) : other));
        json_array_append_new(types, json_integer(type));
    }
    for (size_t i = 0; i < COUNT_OF(merges); i++) {
        const char *left = NULL;
        const char *right = NULL;
        json_unpack(json_array_get(json_object_get(json_object_get(file, "model"), "merges"), i),
                    "[ss]", &left, &right);
        json_array_append_new(lines, json_sprintf("%s %s", left, right));
    }
    random_model model = {json_pack("{so so so}", "tokenizer.ggml.tokens", tokens,
                                    "tokenizer.ggml.token_type", types, "tokenizer.ggml.merges",
                                    lines),
                          json_object(), 0};
    patch_json(model.metadata, "{'tokenizer.ggml.model': 'gpt2', 'tokenizer.ggml.pre': 'gpt-2',"
                               " 'tokenizer.ggml.bos_token_id': 400}");
    patch_json(model.metadata, changes);
    const char *path = write_gguf(&model);
    random_model_free(&model);
    return gantry_tokenizer_open(path, &tokenizer);
}

/* Compares the tokens, shown as their bytes with a slash after each. */
static void check_pieces(const char *text, uint32_t flags, const char *expected)
{
    int32_t *tokens = NULL;
    size_t count = 0;
    char shown[256] = "";
    ck_assert_ok(gantry_tokenizer_encode(tokenizer, text, strlen(text), flags, &tokens, &count));
    for (size_t i = 0; i < count; i++) {
        char *end = strchr(shown, '\0');
        if (tokens[i] < 256) {
            sprintf(end, "%c/", tokens[i]);
        } else if (tokens[i] < 256 + COUNT_OF(merges)) {
            sprintf(end, "%s%s/", merges[tokens[i] - 256][0], merges[tokens[i] - 256][1]);
        } else {
            sprintf(end, "#%d/", tokens[i]);
        }
    }
    free(tokens);
    ck_assert_str_eq(shown, expected);
}

static const char *const gpt2_cases[][2] = {
    {"", ""},
    {"abc", "a/bc/"},          /* the lowest rank first, not the leftmost */
    {"aaaaaaa", "aaaa/aa/a/"}, /* the leftmost among equals */
    {"a a", "a/ a/"},
    {"a    a  ", "a/  / / a/  /"},
    {"a's a'S", "a/'s/ a/'/S/"},
    {"a1234", "a/12/34/"},
    {"aé", "aé/"},
    {"!\n", "!/\n/"},
    {" \u180e", " \xe1/\xa0/\x8e/"},     /* no white space in Unicode */
    {" \u1680a", " /\xe1/\x9a/\x80/a/"}, /* white space, but not ASCII */
    {"a\xff"
     "a\xc3",
     "a/\xff/a/\xc3/"},
    {"a<|s|><|s|>éa<|s", "a/#400/#401/a/</|/s/"},
};

START_TEST(both_files_give_the_expected_tokens)
{
    ck_assert_ok(_i == 0 ? open_json("{}") : open_gguf("{}"));
    for (int i = 0; i < COUNT_OF(gpt2_cases); i++) {
        check_pieces(gpt2_cases[i][0], 0, gpt2_cases[i][1]);
    }
    check_pieces("<|s|>a<|s|>é", GANTRY_ENCODE_LITERAL, "</|/s/|/>/a/#401/");
}
END_TEST

START_TEST(digits_may_stand_alone)
{
    ck_assert_ok(_i == 0 ? open_json("{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': ["
                                     "{'type': 'Digits', 'individual_digits': true},"
                                     "{'type': 'ByteLevel'}]}}")
                         : open_gguf("{'tokenizer.ggml.pre': 'smollm'}"));
    check_pieces("a  1234 a", 0, "a/  /1/2/3/4/ a/");
}
END_TEST

static void split_by(const char *pattern)
{
    json_object_set_new(file, "pre_tokenizer",
                        json_pack("{ss s[{ss s{ss}} {ss sb}]}", "type", "Sequence", "pretokenizers",
                                  "type", "Split", "pattern", "Regex", pattern, "type", "ByteLevel",
                                  "use_regex", 0));
}

START_TEST(qwen_composes_and_splits_digits)
{
    split_by("(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| "
             "?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+");
    ck_assert_ok(_i == 0 ? open_json("{'normalizer': {'type': 'NFC'}}")
                         : open_gguf("{'tokenizer.ggml.pre': 'qwen2'}"));
    check_pieces("ae\u0301 12'S!\n", 0, "aé/ /1/2/'S/!\n/");
    check_pieces("\u1100\u1161\u11a7", 0, "\xea/\xb0/\x80/\xe1/\x86/\xa7/"); /* Hangul */
    check_pieces("q\u0301\u0323", 0, "q/\xcc/\xa3/\xcc/\x81/");              /* marks in order */
    check_pieces("e\xff\u0301e\u0301\xcc", 0, "e/\xff/\xcc/\x81/é/\xcc/");
}
END_TEST

START_TEST(tekken_splits_at_capitals)
{
    split_by(
        "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]*[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]+|"
        "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]+[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]*|"
        "\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+");
    ck_assert_ok(_i == 0 ? open_json("{'model': {'ignore_merges': true}}")
                         : open_gguf("{'tokenizer.ggml.pre': 'tekken'}"));
    check_pieces("abcAabc12", GANTRY_ENCODE_BARE, "abc/A/a/bc/1/2/");
}
END_TEST

START_TEST(added_tokens_may_take_in_white_space)
{
    ck_assert_ok(open_json("{'added_tokens': [{'id': 400, 'content': '<', 'lstrip': true},"
                           " {'id': 401, 'content': '>', 'rstrip': true}]}"));
    check_pieces("a \u3000< a > \n\u00a0b > <", 0, "a/#400/ a/ /#401/b/ /#401/#400/");
}
END_TEST

/* Sorting these marks by exchanges would never finish. */
START_TEST(a_megabyte_of_marks_is_put_in_order)
{
    size_t size = 1 << 20;
    char *text = malloc(size);
    for (size_t at = 0; at < size; at++) {
        text[at] = "\u0301\u0323"[at % 4];
    }
    int32_t *tokens = NULL;
    size_t count = 0;
    ck_assert_ok(open_gguf("{'tokenizer.ggml.pre': 'qwen2'}"));
    ck_assert_ok(gantry_tokenizer_encode(tokenizer, text, size, 0, &tokens, &count));
    ck_assert_uint_eq(count, size);
    ck_assert(tokens[size / 2 - 1] == 0xa3 && tokens[size / 2 + 1] == 0x81);
    free(tokens);
    free(text);
}
END_TEST

START_TEST(llama_3_splits_begins_and_takes_whole_words)
{
    split_by("(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}| "
             "?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+");
    ck_assert_ok(_i == 0 ? open_json("{'model': {'ignore_merges': true}, 'post_processor': {"
                                     "'type': 'Sequence', 'processors': [{'type': 'ByteLevel'},"
                                     "{'type': 'TemplateProcessing', 'single': [{'SpecialToken':"
                                     "{'id': 'S'}}, {'Sequence': {'id': 'A'}}],"
                                     "'special_tokens': {'S': {'ids': [400]}}}]}}")
                         : open_gguf("{'tokenizer.ggml.pre': 'llama-bpe'}"));
    check_pieces("abc1234a'S!\n", 0, "#400/abc/12/3/4/a/'S/!\n/");
    check_pieces("abca", GANTRY_ENCODE_BARE, "a/bc/a/");
}
END_TEST

START_TEST(the_settings_may_add_tokens)
{
    write_file("vocab.json", "{}", 2);
    ck_assert_fails(gantry_tokenizer_open(test_folder(), &tokenizer), GANTRY_ERROR_UNSUPPORTED,
                    "vocab.json is unsupported");
    write_json(
        "tokenizer_config.json",
        parse_json(
            "{'added_tokens_decoder': {'400': {'content': 'old'}, '402': {'content': 'new'}}}"));
    ck_assert_ok(open_json("{}"));
    check_pieces("<|s|>oldnew", 0, "#400/o/l/d/#402/");
}
END_TEST

START_TEST(normalized_tokens_come_second)
{
    ck_assert_ok(open_json("{'added_tokens': [{'id': 400, 'content': 'xy', 'normalized': true},"
                           " {'id': 401, 'content': 'yz'}]}"));
    check_pieces("xyzxy", 0, "x/#401/#400/");
}
END_TEST

START_TEST(a_byte_without_a_token_is_left_out)
{
    ck_assert_ok(open_json("{'model': {'vocab': {'x': null}, 'merges': ['a b']}}"));
    check_pieces("axb x", 0, "ab/ /");
}
END_TEST

static void check_decoded(gantry_decoder *decoder, int32_t token, const char *expected)
{
    const char *text = NULL;
    size_t size = 0;
    ck_assert_ok(gantry_decoder_add(decoder, token, &text, &size));
    ck_assert_str_eq(text, expected);
    ck_assert_uint_eq(size, strlen(expected));
}

START_TEST(a_stream_gives_whole_characters)
{
    static const struct {
        int32_t token;
        const char *text;
    } steps[] = {{0xf0, ""},
                 {0x9f, ""},
                 {0x98, ""},
                 {0x80, "😀"},
                 {260, " a"},
                 {SPECIAL, ""},
                 {ADDED, "<|s|>é"},
                 {399, ""},
                 {99999, ""},
                 {0xe2, ""},
                 {0x82, ""},
                 {'a', REPLACEMENT "a"},
                 {0xed, ""},
                 {0xa0, REPLACEMENT REPLACEMENT},
                 {0xc0, REPLACEMENT},
                 {0xc3, ""},
                 {GANTRY_DECODER_FLUSH, REPLACEMENT},
                 {GANTRY_DECODER_FLUSH, ""}};
    gantry_decoder *decoder = NULL;
    ck_assert_ok(_i == 0 ? open_json("{}") : open_gguf("{}"));
    ck_assert_ok(gantry_decoder_create(tokenizer, &decoder));
    gantry_tokenizer_release(tokenizer);
    tokenizer = NULL;
    for (int i = 0; i < COUNT_OF(steps); i++) {
        check_decoded(decoder, steps[i].token, steps[i].text);
    }
    ck_assert_fails(gantry_decoder_add(decoder, -2, &(const char *){NULL}, &(size_t){0}),
                    GANTRY_ERROR_INDEX, "-2");
    gantry_decoder_release(decoder);
}
END_TEST

/* Mixed text, one huge word and one huge run of spaces. Quadratic time would never finish. */
START_TEST(a_megabyte_comes_back_unchanged)
{
    static const char *const parts[] = {"a",  " ",  "b",  "c", "é",   "\n",
                                        "12", "'s", "日", "😀", "\x7f"};
    size_t size = 0;
    char *text = calloc((1 << 20) + 8, 1);
    for (uint32_t state = 1; size < 1 << 20; state = state * 1664525 + 1013904223) {
        const char *part = parts[_i < 2 ? (size_t)_i : (state >> 16) % COUNT_OF(parts)];
        size = (size_t)(stpcpy(text + size, part) - text);
    }
    text[size++] = '\0';
    int32_t *tokens = NULL;
    size_t count = 0;
    gantry_decoder *decoder = NULL;
    ck_assert_ok(open_json("{}"));
    ck_assert_ok(gantry_tokenizer_encode(tokenizer, text, size, 0, &tokens, &count));
    ck_assert(_i != 0 || count == (1 << 18) + 1);
    ck_assert_ok(gantry_decoder_create(tokenizer, &decoder));
    size_t at = 0;
    for (size_t i = 0, bytes = 0; i < count; i++, at += bytes) {
        const char *piece = NULL;
        if (gantry_decoder_add(decoder, tokens[i], &piece, &bytes) != GANTRY_OK ||
            bytes > size - at || memcmp(piece, text + at, bytes) != 0) {
            ck_abort_msg("token %zu differs", i);
        }
    }
    ck_assert_uint_eq(at, size);
    gantry_decoder_release(decoder);
    free(tokens);
    free(text);
}
END_TEST

#define BAD GANTRY_ERROR_FILE
#define UNSUPPORTED GANTRY_ERROR_UNSUPPORTED

static const struct {
    gantry_status (*open)(const char *changes);
    const char *changes;
    gantry_status status;
    const char *message;
} refusals[] = {
    {open_json, "{'model': {'type': 'Unigram'}}", UNSUPPORTED, "Unigram"},
    {open_json, "{'model': {'byte_fallback': true, 'vocab': {'x': null}}}", UNSUPPORTED,
     "byte_fallback"},
    {open_json, "{'model': {'unk_token': 'a', 'vocab': {'x': null}}}", UNSUPPORTED, "unk_token"},
    {open_json, "{'normalizer': {'type': 'NFKC'}}", UNSUPPORTED, "NFKC"},
    {open_json, "{'decoder': {'type': 'WordPiece'}}", UNSUPPORTED, "WordPiece"},
    {open_json, "{'post_processor': {'type': 'RobertaProcessing'}}", UNSUPPORTED, "Roberta"},
    {open_json, "{'post_processor': {'type': 'TemplateProcessing'}}", BAD, "no place"},
    {open_json, "{'pre_tokenizer': {'type': 'Whitespace'}}", UNSUPPORTED, "Whitespace"},
    {open_json, "{'pre_tokenizer': null}", UNSUPPORTED, "pre_tokenizer"},
    {open_json, "{'pre_tokenizer': {'add_prefix_space': true}}", UNSUPPORTED, "add_prefix_space"},
    {open_json,
     "{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Split', 'pattern':"
     " {'Regex': '(a+)+b'}}, {'type': 'ByteLevel'}]}}",
     UNSUPPORTED, "Split by (a+)+b"},
    {open_json, "{'added_tokens': [{'id': 400, 'content': 'q', 'single_word': true}]}", UNSUPPORTED,
     "single_word"},
    {open_json, "{'added_tokens': [{'id': 400}]}", BAD, "content is missing"},
    {open_json, "{'added_tokens': [{'id': 97, 'content': 'q'}]}", BAD, "97 is both"},
    {open_json, "{'model': {'vocab': null}}", BAD, "model.vocab"},
    {open_json, "{'model': {'vocab': {'q': -1}}}", BAD, "\"q\" has no valid number"},
    {open_json, "{'model': {'vocab': {'q': 4000000000}}}", GANTRY_ERROR_LIMIT, "limit"},
    {open_json, "{'model': {'merges': null}}", BAD, "model.merges"},
    {open_json, "{'model': {'merges': ['q q']}}", BAD, "merge 0, \"q q\""},
    {open_json, "{'model': {'merges': [7]}}", BAD, "not two tokens"},
    {open_gguf, "{'tokenizer.ggml.model': 't5'}", UNSUPPORTED, "t5, which is unsupported"},
    {open_gguf, "{'tokenizer.ggml.pre': 'falcon'}", UNSUPPORTED, "falcon"},
    {open_gguf, "{'tokenizer.ggml.pre': null}", UNSUPPORTED, "pre is missing"},
    {open_gguf, "{'tokenizer.ggml.tokens': null}", UNSUPPORTED, "no tokenizer"},
    {open_gguf, "{'tokenizer.ggml.tokens': [1]}", BAD, "not an array of strings"},
    {open_gguf, "{'tokenizer.ggml.token_type': [1]}", BAD, "1 entries for 402"},
    {open_gguf, "{'tokenizer.ggml.merges': 'a b'}", BAD, "merges"},
    {open_gguf, "{'tokenizer.ggml.add_eos_token': true}", BAD, "eos_token_id is missing"},
    {open_gguf, "{'tokenizer.ggml.add_bos_token': true, 'tokenizer.ggml.bos_token_id': 402}", BAD,
     "not in the vocabulary"},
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
    Suite *suite = suite_create("tokenizer");
    TCase *tests = tcase_create("tokenizer");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, start, finish);
    tcase_add_loop_test(tests, both_files_give_the_expected_tokens, 0, 2);
    tcase_add_loop_test(tests, digits_may_stand_alone, 0, 2);
    tcase_add_loop_test(tests, llama_3_splits_begins_and_takes_whole_words, 0, 2);
    tcase_add_loop_test(tests, qwen_composes_and_splits_digits, 0, 2);
    tcase_add_loop_test(tests, tekken_splits_at_capitals, 0, 2);
    tcase_add_test(tests, added_tokens_may_take_in_white_space);
    tcase_add_test(tests, a_megabyte_of_marks_is_put_in_order);
    tcase_add_test(tests, the_settings_may_add_tokens);
    tcase_add_test(tests, normalized_tokens_come_second);
    tcase_add_test(tests, a_byte_without_a_token_is_left_out);
    tcase_add_loop_test(tests, a_stream_gives_whole_characters, 0, 2);
    tcase_add_loop_test(tests, a_megabyte_comes_back_unchanged, 0, 3);
    tcase_add_loop_test(tests, refusals_name_the_cause, 0, COUNT_OF(refusals));
    suite_add_tcase(suite, tests);
    return suite;
}
