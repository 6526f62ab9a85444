/* Small files that claim to be huge or deep are refused for that, not by running out of memory or
 * time: each is opened with little address space, as under `ulimit -v`, and a second of CPU time.
 */
#include "tests/support/harness.h"

#include <gantry/arrays.h>
#include <gantry/models.h>
#include <gantry/onnx.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define BYTES(text) (text), sizeof(text) - 1
#define NONE "\0\0\0\0\0\0\0\0"
#define ONE "\1\0\0\0\0\0\0\0"
#define HUGE "\0\0\0\0\0\0\0\x10"
#define GGUF "GGUF\3\0\0\0"
#define ARRAY_KEY GGUF NONE ONE ONE "k\x09\0\0\0"
#define NPY "\x93NUMPY\1\0\x76\0"

enum { SPARE_BYTES = 64 << 20, REPEATS = 100000 };

typedef enum reader { MODEL, FOLDER, TOKENIZER, ONNX, ARRAY } reader;

/* A file is its start, and then its repeated part very many times. */
static const struct {
    reader reader;
    const char *name;
    const char *start;
    size_t start_bytes;
    const char *repeated;
    size_t repeated_bytes;
    const char *cause;
} files[] = {
    {MODEL, "a.gguf", BYTES(GGUF NONE HUGE), BYTES(""), "limit"},
    {MODEL, "a.gguf", BYTES(GGUF NONE ONE HUGE), BYTES("k"), "truncated"},
    {MODEL, "a.gguf", BYTES(ARRAY_KEY "\x08\0\0\0" HUGE), BYTES(NONE), "limit"},
    {MODEL, "a.gguf", BYTES(ARRAY_KEY), BYTES("\x09\0\0\0" ONE), "limit"},
    {FOLDER, "config.json", BYTES(""), BYTES("["), "depth"},
    {FOLDER, "config.json", BYTES("["), BYTES("0,0,0,0,0,0,0,0,"), "limit"},
    {TOKENIZER, "a.json", BYTES(""), BYTES("{\"a\":"), "depth"},
    {TOKENIZER, "a.json",
     BYTES("{\"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false}, "
           "\"model\": {\"vocab\": {\"a\": 4000000000000}}}"),
     BYTES(""), "limit"},
    {TOKENIZER, "a.model", BYTES("\x0a\xff\xff\xff\xff\x07"), BYTES("a"), ""},
    {ONNX, "a.onnx", BYTES("\x08\x08\x3a\xff\xff\xff\xff\x07"), BYTES("a"), ""},
    {ARRAY, "a.npy", BYTES("\x93NUMPY\2\0\xff\xff\xff\x7f"), BYTES(" "), ""},
    {ARRAY, "a.npy", BYTES(NPY "{'descr': '>f8', 'fortran_order': False, 'shape': (99999999999,)}"),
     BYTES(" "), "truncated"},
};

static void set_limit(__rlimit_resource_t resource, rlim_t wanted)
{
    struct rlimit limit;
    ck_assert_int_eq(getrlimit(resource, &limit), 0);
    limit.rlim_cur = wanted < limit.rlim_max ? wanted : limit.rlim_max;
    ck_assert_int_eq(setrlimit(resource, &limit), 0);
}

static void limit_process(void)
{
    char pages[32] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    ck_assert(file && fgets(pages, sizeof pages, file) && fclose(file) == 0);
    rlim_t space = strtoul(pages, NULL, 10) * (rlim_t)getpagesize() + SPARE_BYTES;
    set_limit(RLIMIT_AS, space);
    set_limit(RLIMIT_CPU, 1);
}

static void lift_limits(void)
{
    set_limit(RLIMIT_AS, RLIM_INFINITY);
    set_limit(RLIMIT_CPU, RLIM_INFINITY);
}

static gantry_status open_as(reader kind, const char *path)
{
    switch (kind) {
    case TOKENIZER:
        return gantry_tokenizer_open(path, &(gantry_tokenizer *){NULL});
    case ONNX:
        return gantry_onnx_open(path, &(gantry_onnx *){NULL});
    case ARRAY:
        return gantry_npy_read(path, &(gantry_tensor *){NULL});
    default:
        return gantry_model_open(kind == FOLDER ? test_folder() : path, &(gantry_model *){NULL});
    }
}

static void assert_refused(reader kind, const char *path, const char *cause)
{
    limit_process();
    gantry_status status = open_as(kind, path);
    lift_limits();
    const char *message = strrchr(gantry_error_message(), '/');
    ck_assert_msg((status == GANTRY_ERROR_LIMIT || status == GANTRY_ERROR_FILE) && message &&
                      strstr(message, cause),
                  "%s: %s", gantry_status_name(status), gantry_error_message());
}

START_TEST(a_file_that_claims_too_much_is_refused_at_once)
{
    const char *path = test_path(files[_i].name);
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    fwrite(files[_i].start, 1, files[_i].start_bytes, file);
    for (int i = 0; i < REPEATS; i++) {
        fwrite(files[_i].repeated, 1, files[_i].repeated_bytes, file);
    }
    ck_assert_int_eq(fclose(file), 0);
    assert_refused(files[_i].reader, path, files[_i].cause);
}
END_TEST

/* A model's graph has a node with an attribute that is a graph, and so on. Written from the end. */
START_TEST(so_is_an_onnx_model_of_nested_graphs)
{
    static const char fields[] = {6, 5, 1};
    static char bytes[4 * 3 * REPEATS];
    char *end = bytes + sizeof bytes;
    char *start = end;
    for (int level = 1; level < REPEATS; level++) {
        size_t size = (size_t)(end - start);
        int field = level == REPEATS - 1 ? 7 : fields[level % 3];
        start -= 4;
        memcpy(start,
               (char[]){(char)(field << 3 | 2), (char)(size | 0x80), (char)(size >> 7 | 0x80),
                        (char)(size >> 14)},
               4);
    }
    FILE *file = fopen(test_path("a.onnx"), "w");
    ck_assert(file && fwrite(start, (size_t)(end - start), 1, file) == 1 && fclose(file) == 0);
    assert_refused(ONNX, test_path("a.onnx"), "64 deep");
}
END_TEST

/* The budget is the machine's memory, so here it is the system that says no. */
START_TEST(a_plan_that_the_address_space_cannot_hold_fails_and_a_smaller_one_runs)
{
    gantry_runtime *runtime = NULL;
    gantry_scheduler *scheduler = NULL;
    setenv("GANTRY_BACKENDS", "cpu", 1);
    ck_assert_ok(gantry_runtime_create(NULL, &runtime));
    ck_assert_ok(gantry_scheduler_create(runtime, NULL, &scheduler));
    limit_process();
    for (int64_t count = SPARE_BYTES; count > 0; count >>= 20) {
        gantry_graph *graph = NULL;
        gantry_plan *plan = NULL;
        ck_assert_ok(gantry_graph_create(&graph));
        gantry_output(graph, "y", gantry_iota(graph, GANTRY_F32, count));
        gantry_status status = gantry_plan_create(scheduler, graph, &plan);
        ck_assert_fails(status ? status : gantry_plan_run(plan),
                        count == SPARE_BYTES ? GANTRY_ERROR_MEMORY : GANTRY_OK, NULL);
        gantry_release(plan);
        gantry_release(graph);
    }
    lift_limits();
    gantry_release(scheduler);
    gantry_release(runtime);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("limits");
    TCase *tests = tcase_create("limits");
    tcase_add_loop_test(tests, a_file_that_claims_too_much_is_refused_at_once, 0,
                        sizeof files / sizeof *files);
    tcase_add_test(tests, so_is_an_onnx_model_of_nested_graphs);
    tcase_add_test(tests, a_plan_that_the_address_space_cannot_hold_fails_and_a_smaller_one_runs);
    suite_add_tcase(suite, tests);
    return suite;
}
