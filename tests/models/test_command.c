/* The gantry command as a script sees it: output and exit codes. */
#include "tests/models/fixture.h"

#include <stdarg.h>
#include <sys/wait.h>
#include <unistd.h>

static random_model model;
static file_bytes output;
static file_bytes errors;
static json_t *result; /* the output, if it is JSON */

static void start(void)
{
    model = describe_model(&narrow_shape, "f32");
    write_gguf(&model);
    ck_assert_int_eq(chdir(test_folder()), 0);
    setenv("GANTRY_BACKENDS", "cpu", 1);
}

static void forget_run(void)
{
    free(output.data);
    free(errors.data);
    json_decref(result);
}

static void finish(void)
{
    forget_run();
    random_model_free(&model);
}

static void run(int expected_code, const char *arguments)
{
    char line[1024];
    snprintf(line, sizeof line, "'%s/gantry' >output 2>errors %s", BUILD_FOLDER, arguments);
    int status = system(line);
    forget_run();
    output = read_file("output");
    errors = read_file("errors");
    result = json_loads(output.data, 0, NULL);
    ck_assert_msg(WIFEXITED(status) && WEXITSTATUS(status) == expected_code,
                  "gantry %s: status %#x: %.500s", arguments, status, errors.data);
}

static void unpack(const char *format, ...)
{
    json_error_t error;
    va_list places;
    va_start(places, format);
    int failed = json_vunpack_ex(result, &error, 0, format, places);
    va_end(places);
    ck_assert_msg(!failed, "%s in %.500s", error.text, output.data);
}

static void check_has(file_bytes text, const char *part)
{
    ck_assert_msg(strstr(text.data, part) != NULL, "no \"%s\" in: %.900s", part, text.data);
}

static void check_field(const char *key, const char *expected)
{
    char *text = json_dumps(json_object_get(result, key), JSON_COMPACT | JSON_ENCODE_ANY);
    ck_assert_pstr_eq(text, expected);
    free(text);
}

static int32_t best_after(const int32_t *tokens, size_t count)
{
    double *logits = reference_logits(&model, true, tokens, count);
    int32_t best = 0;
    for (int32_t token = 0; token < narrow_shape.vocabulary; token++) {
        best = logits[token] > logits[best] ? token : best;
    }
    free(logits);
    return best;
}

START_TEST(generate_is_greedy_and_writes_the_logits)
{
    /* "H", "i" and " a" in the random vocabulary. */
    int32_t tokens[6] = {'H' - ' ', 'i' - ' ', 95};
    char expected[64];
    for (size_t i = 3; i < 6; i++) {
        tokens[i] = best_after(tokens, i);
    }
    snprintf(expected, sizeof expected, "[%d,%d,%d]", tokens[3], tokens[4], tokens[5]);
    run(0, _i == 0
               ? "generate model.gguf --prompt 'Hi a' -n 3 --json --logits L.npy"
               : "generate --json -n3 --logits=L.npy --tokens '[40, 73 95]' --batch 2 model.gguf");
    check_field("prompt_tokens", "[40,73,95]");
    check_field("tokens", expected);
    check_field("stop", "\"count\"");

    file_bytes file = read_file("L.npy");
    ck_assert_uint_eq(file.size, 128 + 130 * sizeof(float));
    ck_assert_mem_eq(file.data, "\x93NUMPY\1\0\x76\0{", 11);
    check_has((file_bytes){file.data + 10, 118}, "'<f4', 'fortran_order': False, 'shape': (130,)");
    double *logits = reference_logits(&model, true, tokens, 3);
    ck_assert_double_lt(relative_error((float *)(file.data + 128), logits, 130), 2e-3);
    free(logits);
    free(file.data);
}
END_TEST

START_TEST(plain_output_is_the_text_of_the_same_seed)
{
    const char *text = NULL;
    char expected[256];
    run(0, "generate model.gguf -p Hi -n 20 --top-k 50 --top-p 0.9 --seed 5 --json");
    unpack("{ss}", "text", &text);
    ck_assert_uint_ge(strlen(text), 20);
    snprintf(expected, sizeof expected, "%s\n", text);
    run(0, "generate model.gguf -p Hi -n 20 --top-k 50 --top-p 0.9 --seed 5");
    ck_assert_str_eq(output.data, expected);
    check_has(errors, "tokens/s");
    run(0, "generate model.gguf -p Hi -n 20 --top-k 50 --top-p 0.9 --seed 6");
    ck_assert_str_ne(output.data, expected);
}
END_TEST

START_TEST(generate_stops_at_the_context_and_the_end_token)
{
    int first = 0;
    run(0, "generate model.gguf --tokens 1,2,3 --context 4 --json");
    unpack("{s[ii!]}", "tokens", &first, &(int){0});
    check_field("stop", "\"context\"");
    json_object_set_new(model.metadata, "tokenizer.ggml.eos_token_id", json_integer(first));
    write_gguf(&model);
    run(0, "generate model.gguf --tokens 1,2,3 --json");
    unpack("{s[i!]}", "tokens", &first);
    check_field("stop", "\"end\"");
}
END_TEST

START_TEST(tokens_work_without_a_usable_tokenizer)
{
    char expected[16];
    snprintf(expected, sizeof expected, "%d\n", best_after((int32_t[]){1, 2}, 2));
    patch_json(model.metadata,
               _i == 0 ? "{'tokenizer.ggml.tokens': null}" : "{'tokenizer.ggml.model': 'llama'}");
    write_gguf(&model);
    run(0, "generate model.gguf --tokens 1,2 -n 1");
    ck_assert_str_eq(output.data, expected);
    run(1, "generate model.gguf --prompt Hi");
    check_has(errors, _i == 0 ? "use --tokens" : "unsupported");
}
END_TEST

START_TEST(bench_reports_the_parts_that_it_ran)
{
    double prefill = -1;
    double decode = -1;
    run(0, _i == 0 ? "bench model.gguf --prefill 600 --decode 0 --json"
                   : "bench model.gguf --prefill 0 --decode 4 --depth 600 -r 2 --json");
    unpack("{sf sf}", "prefill_tokens_per_s", &prefill, "decode_tokens_per_s", &decode);
    ck_assert_double_gt(_i == 0 ? prefill : decode, 0);
    ck_assert_double_eq(_i == 0 ? decode : prefill, 0);
}
END_TEST

START_TEST(plan_has_one_split_on_the_cpu)
{
    const char *device = NULL;
    const char *reason = NULL;
    run(0, "plan model.gguf --batch 600 --json");
    unpack("{s[{ss ss}!] s[!]}", "splits", "device", &device, "reason", &reason, "transfers");
    ck_assert_str_eq(device, "cpu:0");
    ck_assert_str_ne(reason, "");
}
END_TEST

START_TEST(devices_settings_and_conform_give_json)
{
    const char *name = NULL;
    int selected = 0;
    int numbers[3] = {0};
    setenv("GANTRY_THREADS", "3", 1);
    run(0, "devices --json");
    unpack("{s[{ss sb}] s[{ss sb ss}] si}", "devices", "name", &name, "selected", &selected,
           "plugins", "path", &(char *){NULL}, "loaded", &(int){0}, "reason", &(char *){NULL},
           "threads", &numbers[0]);
    ck_assert_str_eq(name, "cpu:0");
    ck_assert(selected && numbers[0] == 3);
    run(0, "settings --json");
    check_has(output, "{\"name\": \"GANTRY_THREADS\", \"value\": \"3\"");
    run(0, "conform cpu --filter softmax --json");
    unpack("{si si si}", "passed", &numbers[0], "failed", &numbers[1], "skipped", &numbers[2]);
    ck_assert(numbers[0] > 0 && numbers[1] == 0);
    setenv("GANTRY_THREADS", "many", 1);
    run(1, "devices");
    check_has(errors, "GANTRY_THREADS");
}
END_TEST

START_TEST(a_random_model_runs)
{
    run(0, "random-model tiny.gguf --shape tiny --type Q4_K_M");
    run(0, "generate tiny.gguf --prompt ' ab zz' -n 0 --json");
    check_field("prompt_tokens", "[122,796]");
    check_field("tokens", "[]");
}
END_TEST

START_TEST(names_from_outside_stay_text)
{
    patch_json(model.metadata, "{'general.architecture': 'a\\u001b[2J\\u009b\\nb'}");
    write_gguf(&model);
    run(1, "plan model.gguf");
    check_has(errors, "a\\x1b[2J\\u009b\\x0ab");
    run(0, "random-model --shape tiny --json 'a\"\xff.gguf'");
    check_field("path", "\"a\\\"\\\\xff.gguf\"");
}
END_TEST

/* The text is in the output after a success, else in the errors. */
static const struct {
    int code;
    const char *arguments;
    const char *text;
} outcomes[] = {
    {0, "--help", "generate"},
    {0, "--version", "gantry 0."},
    {0, "generate --help", "--top-p P"},
    {0, "devices", "* cpu:0"},
    {0, "settings", "GANTRY_BACKENDS=cpu"},
    {0, "plan model.gguf", "groups on cpu:0"},
    {0, "plan model.gguf --dot", "split0 [label=\"cpu:0\\n"},
    {0, "plan model.gguf --nodes", "attention"},
    {0, "links --size 1 --json", "\"status\": \"ok\""},
    {0, "links host cpu --size 1 --iterations 1", "GB/s"},
    {0, "links cpu cpu --transport Peer", "unsupported: both ends"},
    {2, "links --transport pigeon", "--transport takes"},
    {2, "links cpu", "links needs"},
    {1, "links cpu absent:0", "absent"},
    {0, "bench model.gguf --prefill 0 --decode 2", "tokens/s"},
    {1, "generate absent.gguf --tokens 1", "absent.gguf: No such file"},
    {1, "generate model.gguf --tokens 1,130", "token 130 is out of range"},
    {1, "generate model.gguf --tokens 1,2,3 --context 2", "3 tokens do not fit the context of 2"},
    {1, "generate model.gguf --tokens \"$(yes 1 | head -n 4097)\"", "context of 4096"},
    {1, "generate model.gguf --prompt ''", "no tokens"},
    {1, "generate model.gguf --tokens 1 --logits absent/L.npy", "cannot write absent/L.npy"},
    {1, "generate model.gguf --tokens 1 >/dev/full", "cannot write the output"},
    {1, "conform absent:0", "absent"},
    {1, "random-model model.gguf", "--force"},
    {2, "", "a command is missing"},
    {2, "fly", "unknown command 'fly'"},
    {2, "devices --fast", "unknown option '--fast'"},
    {2, "devices -xy", "unknown option '-x'"},
    {2, "devices cpu", "unexpected argument 'cpu'"},
    {2, "bench", "needs MODEL"},
    {2, "bench model.gguf --prefill", "--prefill needs a value"},
    {2, "bench model.gguf --prefill 0 --decode 0", "both 0"},
    {2, "bench model.gguf --depth 1k", "--depth is '1k'"},
    {2, "plan model.gguf --batch 0", "from 1 to"},
    {2, "generate model.gguf", "--prompt or --tokens"},
    {2, "generate model.gguf --tokens 1,two", "'two' is not a token"},
    {2, "generate model.gguf --tokens 4294967297", "not a token"},
    {2, "generate model.gguf -p a --top-p nan", "--top-p"},
    {2, "random-model new.gguf --type q3", "unknown type 'q3'"},
};

START_TEST(exit_codes_come_with_their_cause)
{
    run(outcomes[_i].code, outcomes[_i].arguments);
    check_has(outcomes[_i].code == 0 ? output : errors, outcomes[_i].text);
    ck_assert_str_eq((outcomes[_i].code == 0 ? errors : output).data, "");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("command");
    TCase *tests = tcase_create("command");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, start, finish);
    tcase_add_loop_test(tests, generate_is_greedy_and_writes_the_logits, 0, 2);
    tcase_add_test(tests, plain_output_is_the_text_of_the_same_seed);
    tcase_add_test(tests, generate_stops_at_the_context_and_the_end_token);
    tcase_add_loop_test(tests, tokens_work_without_a_usable_tokenizer, 0, 2);
    tcase_add_loop_test(tests, bench_reports_the_parts_that_it_ran, 0, 2);
    tcase_add_test(tests, plan_has_one_split_on_the_cpu);
    tcase_add_test(tests, devices_settings_and_conform_give_json);
    tcase_add_test(tests, a_random_model_runs);
    tcase_add_test(tests, names_from_outside_stay_text);
    tcase_add_loop_test(tests, exit_codes_come_with_their_cause, 0, COUNT_OF(outcomes));
    suite_add_tcase(suite, tests);
    return suite;
}
