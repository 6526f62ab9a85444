/* The file formats, whole and damaged, and the command as a script sees it. */
#include "tests/fold/sample.h"

#include <gantry/half.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zstd.h>

#define NAMED(text) (&(gantry_array_options){sizeof(gantry_array_options), .name = (text)})
#define WORDS(...) put((uint32_t[]){__VA_ARGS__}, sizeof(uint32_t[]){__VA_ARGS__})
#define LONGS(...) put((int64_t[]){__VA_ARGS__}, sizeof(int64_t[]){__VA_ARGS__})
#define TEXT(text) put(text, sizeof(text) - 1)

static gantry_runtime *runtime;
static char bytes[1 << 18]; /* the file that is being made */
static size_t size;

static void start(void)
{
    runtime = new_runtime(SETTINGS("GANTRY_THREADS=2"));
    ck_assert_int_eq(chdir(test_folder()), 0);
}

static void finish(void)
{
    gantry_release(runtime);
}

static void put(const void *data, size_t count)
{
    memcpy(bytes + size, data, count);
    size += count;
}

static void save(const char *path, size_t count)
{
    FILE *file = fopen(path, "wb");
    ck_assert(file && fwrite(bytes, 1, count, file) == count && fclose(file) == 0);
}

static void make_npy(const char *header, const void *data, size_t count)
{
    size = 0;
    TEXT("\x93NUMPY\1\0");
    put(&(uint16_t){(uint16_t)strlen(header)}, 2);
    put(header, strlen(header));
    put(data, count);
    save("array", size);
}

enum { ZSTD = 1, REVERSED = 2, FIRST_ENTRY = 176 };

/* Two datasets: "none", which is empty, and "x", the sample, which is an f32 matrix. */
static void make_tet(const sample *values, int64_t rows, int64_t columns, int style)
{
    int64_t across = (values->shape[1] + columns - 1) / columns;
    int64_t tiles = (values->shape[0] + rows - 1) / rows * across;
    size = 0;
    TEXT("TETR");
    WORDS(1, 2, 1);
    LONGS(FIRST_ENTRY - 40, 32 + 104 * tiles, 96);
    WORDS(4, 5, 1, 0);
    TEXT("none\0\0\0\0");
    LONGS(0, 1);
    WORDS(1, 1, 2, 0);
    TEXT("x\0\0\0\0\0\0\0");
    LONGS(values->shape[0], values->shape[1], rows, columns);
    TEXT("TIDX\1\0\0\0");
    LONGS(tiles, 0, 0);
    size_t entries = size;
    size += (size_t)(104 * tiles);
    ZSTD_CCtx *context = ZSTD_createCCtx();
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    for (int64_t i = 0; i < tiles; i++) {
        static char raw[sizeof bytes];
        int64_t entry[13] = {1, i / across, i % across, [9] = (int64_t)size, [12] = style & ZSTD};
        int64_t width = entry[2] + 1 < across ? columns : values->shape[1] - entry[2] * columns;
        for (int64_t row = entry[1] * rows; row < (entry[1] + 1) * rows && row < values->shape[0];
             row++) {
            memcpy(raw + entry[10],
                   (float *)values->data + row * values->shape[1] + entry[2] * columns,
                   (size_t)width * 4);
            entry[10] += width * 4;
        }
        if (style & ZSTD) {
            size +=
                ZSTD_compress2(context, bytes + size, sizeof bytes - size, raw, (size_t)entry[10]);
        } else {
            put(raw, (size_t)entry[10]);
        }
        entry[11] = (int64_t)size - entry[9];
        memcpy(bytes + entries + 104 * (style & REVERSED ? tiles - 1 - i : i), entry, sizeof entry);
    }
    ZSTD_freeCCtx(context);
    TEXT("{}\2\0\0\0\0\0\0\0\1\0\0\0THST");
    save("array", size);
}

static void check_file(const gantry_array_options *options, const sample *values, int rounds)
{
    gantry_array_file *file = NULL;
    ck_assert_ok(gantry_array_file_open("array", options, &file));
    check_fold(runtime, gantry_array_file_source(file), values, OPTIONS(ALL_KINDS, .preview = 99),
               1e-11);
    for (uint64_t seed = size; rounds > 0; rounds--) {
        check_fold(runtime, gantry_array_file_source(file), values, random_options(&seed, values),
                   1e-11);
    }
    gantry_array_file_release(file);
}

static gantry_status fold_file(const char *path, const gantry_array_options *options,
                               uint64_t chunk_bytes)
{
    gantry_array_file *file = NULL;
    gantry_status status = gantry_array_file_open(path, options, &file);
    if (status == GANTRY_OK) {
        status = try_fold(runtime, gantry_array_file_source(file),
                          OPTIONS(KIND(SUM), .chunk_bytes = chunk_bytes));
    }
    gantry_array_file_release(file);
    return status;
}

static void check_truncations(const char *path, const gantry_array_options *options)
{
    for (size_t count = 10; count < size; count += 1 + count / 40) {
        save(path, count);
        ck_assert_fails(fold_file(path, options, 0), GANTRY_ERROR_FILE, "truncated");
        ck_assert_ptr_nonnull(strstr(gantry_error_message(), path));
    }
}

START_TEST(npy_headers_of_any_writer_are_read)
{
    static const struct {
        const char *header;
        int16_t data[6];
    } cases[] = {
        {"{'descr': '<i2', 'fortran_order': False, 'shape': (2, 3), }   \n", {1, 2, 3, 4, 5, -6}},
        {"{\"shape\":(2L,3L),\"fortran_order\":True,\"descr\":\"=i2\"}", {1, 4, 2, 5, 3, -6}},
        {"{ 'descr' : '>i2' , 'fortran_order' : True , 'shape' : ( 2 , 3 , ) }\r\n",
         {0x100, 0x400, 0x200, 0x500, 0x300, (int16_t)0xfaff}},
    };
    sample *values = new_sample(1, GANTRY_I16, SHAPE(2, 3));
    memcpy(values->data, cases[0].data, sizeof cases[0].data);
    make_npy(cases[_i].header, cases[_i].data, sizeof cases[_i].data);
    check_file(NULL, values, 3);

    gantry_tensor *tensor = NULL;
    ck_assert_ok(gantry_npy_read("array", &tensor));
    const gantry_tensor_info *info = gantry_tensor_describe(tensor);
    gantry_source source = {sizeof source, info->dtype,        info->rank,
                            info->shape,   .data = info->data, .strides = info->strides};
    check_fold(runtime, &source, values, OPTIONS(KIND(SUM), .preview = 6), 0);
    gantry_release(tensor);
    check_truncations("cut.npy", NULL);
}
END_TEST

START_TEST(a_bad_npy_header_is_named)
{
    static const struct {
        const char *header;
        gantry_status status;
        const char *text;
    } cases[] = {
        {"['descr']", GANTRY_ERROR_FILE, "array: bad header: it is not a dictionary"},
        {"{'descr': '<f4', 'shape': ()}", GANTRY_ERROR_FILE, "fortran_order is missing"},
        {"{'descr': '<f4'", GANTRY_ERROR_FILE, "closing brace"},
        {"{'descr': '<c8'}", GANTRY_ERROR_UNSUPPORTED, "'<c8'"},
        {"{'descr': [('a', '<f4')]}", GANTRY_ERROR_UNSUPPORTED, "records"},
        {"{'fortran_order': 1}", GANTRY_ERROR_FILE, "True"},
        {"{'shape': (-1,)}", GANTRY_ERROR_FILE, "shape"},
        {"{'shape': (99999999999999999999,)}", GANTRY_ERROR_FILE, "shape"},
        {"{'shape': (1,1,1,1,1,1,1,1,1)}", GANTRY_ERROR_LIMIT, "8 axes"},
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (4294967296, 4294967296)}",
         GANTRY_ERROR_LIMIT, "overflows"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        make_npy(cases[i].header, "", 0);
        ck_assert_fails(fold_file("array", NULL, 0), cases[i].status, cases[i].text);
    }
    bytes[0] = 'x';
    save("bad.NPY", size);
    save("bad", size);
    ck_assert_fails(fold_file("bad.NPY", NULL, 0), GANTRY_ERROR_FILE, "not a .npy file");
    ck_assert_fails(fold_file("bad", NULL, 0), GANTRY_ERROR_FILE, "give their dtype");
    ck_assert_fails(fold_file("absent", NULL, 0), GANTRY_ERROR_FILE, "absent: No such file");
}
END_TEST

START_TEST(raw_files_are_read)
{
    const sample *values = new_sample(1, GANTRY_F64, SHAPE(30, 7));
    gantry_array_options options = {sizeof options, .raw = true, .dtype = GANTRY_F64,
                                    .offset = 3,    2,           values->shape};
    TEXT("odd");
    put(values->data, (size_t)values->count * 8);
    save("array", size);
    check_file(&options, values, 3);
    check_truncations("cut", &options);
    options.rank = 0;
    ck_assert_ok(fold_file("array", &options, 0));
    options.offset = 0;
    ck_assert_fails(fold_file("array", &options, 0), GANTRY_ERROR_FILE, "not whole f64 values");
    save("array", 0);
    ck_assert_ok(fold_file("array", &options, 0));
}
END_TEST

START_TEST(a_tensor_of_a_safetensors_file_is_read)
{
    static const char header[] =
        "{\"a\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[0,1]},"
        "\"x\":{\"dtype\":\"BF16\",\"shape\":[9,11],\"data_offsets\":[1,199]}}";
    const sample *values = new_sample(3, GANTRY_BF16, SHAPE(9, 11));
    LONGS(sizeof header - 1);
    put(header, sizeof header);
    put(values->data, 198);
    save("array", size);
    check_file(NAMED("x"), values, 3);
    ck_assert_fails(fold_file("array", NULL, 0), GANTRY_ERROR_ARGUMENT,
                    "one of its 2 arrays: a, x");
    ck_assert_fails(fold_file("array", NAMED("y"), 0), GANTRY_ERROR_ARGUMENT,
                    "no array is named 'y'");
    check_truncations("cut", NAMED("x"));
}
END_TEST

START_TEST(blocks_of_a_gguf_file_are_decoded)
{
    sample *values = new_sample(1, GANTRY_F32, SHAPE(5, 96));
    TEXT("GGUF\3\0\0\0");
    LONGS(1, 0, 1);
    TEXT("x\2\0\0\0");
    LONGS(96, 5);
    WORDS(8, 0, 0);
    size = 96;
    uint64_t seed = 1;
    for (int i = 0; i < values->count; i++) {
        int8_t quant = (int8_t)(random_below(&seed, 255) - 127);
        put(&(uint16_t){gantry_f32_to_f16(0.25F)}, i % 32 ? 0 : 2);
        put(&quant, 1);
        ((float *)values->data)[i] = 0.25F * (float)quant;
    }
    save("array", size);
    check_file(NULL, values, 12);
    check_truncations("cut", NULL);
}
END_TEST

START_TEST(tet_files_are_read_whatever_their_chunks)
{
    static const int64_t tiles[][2] = {{4, 5}, {7, 23}, {1, 9}, {40, 40}};
    const sample *values = new_sample((uint64_t)_i, GANTRY_F32, SHAPE(31, 23));
    make_tet(values, tiles[_i / 4][0], tiles[_i / 4][1], _i % 4);
    check_file(NAMED("x"), values, 8);
    ck_assert_ok(fold_file("array", NAMED("none"), 0));
}
END_TEST

START_TEST(a_damaged_tet_file_is_named)
{
    static const struct {
        size_t at;
        char byte;
        gantry_status status;
        const char *text;
    } cases[] = {
        {4, 2, GANTRY_ERROR_UNSUPPORTED, "layout version 2"},
        {16, 1, GANTRY_ERROR_FILE, "bad header: the index"},
        {84, 11, GANTRY_ERROR_UNSUPPORTED, "dtype 11"},
        {88, 9, GANTRY_ERROR_FILE, "9 axes"},
        {120, 0, GANTRY_ERROR_FILE, "a chunk's extent is 0"},
        {FIRST_ENTRY - 8, 0, GANTRY_ERROR_FILE, "3 chunks, not 4"},
        {FIRST_ENTRY, 2, GANTRY_ERROR_FILE, "chunk [2, 0]: corrupt: it lies outside"},
        {FIRST_ENTRY, 1, GANTRY_ERROR_FILE, "chunk [1, 0]: corrupt: it occurs twice"},
        {FIRST_ENTRY + 70, 1, GANTRY_ERROR_FILE, "chunk [0, 0]: truncated"},
        {FIRST_ENTRY + 72, 1, GANTRY_ERROR_FILE, "chunk [0, 0]: corrupt: the index"},
        {FIRST_ENTRY + 80, 9, GANTRY_ERROR_FILE, "chunk [0, 0]: corrupt"},
        {FIRST_ENTRY + 88, 7, GANTRY_ERROR_UNSUPPORTED, "chunk [0, 0]: codec 7"},
        {FIRST_ENTRY + 4 * 104 + 30, 0, GANTRY_ERROR_FILE, "array: chunk [0, 0]: corrupt: zstd"},
    };
    const sample *values = new_sample(1, GANTRY_F32, SHAPE(8, 10));
    for (int i = 0; i < COUNT(cases); i++) {
        make_tet(values, 4, 5, ZSTD);
        bytes[cases[i].at] = cases[i].byte;
        save("array", size);
        /* A tile is decoded at once, or as a stream if chunks are smaller. */
        ck_assert_fails(fold_file("array", NAMED("x"), 0), cases[i].status, cases[i].text);
        ck_assert_fails(fold_file("array", NAMED("x"), 40), cases[i].status, cases[i].text);
    }
    make_tet(values, 4, 5, _i);
    check_truncations("cut", NAMED("x"));
}
END_TEST

static void run(int code, const char *arguments, const char *expected)
{
    char line[1024];
    snprintf(line, sizeof line, "'%s/gantry' fold >output 2>&1 %s", BUILD_FOLDER, arguments);
    int status = system(line);
    const char *output = read_text("output");
    ck_assert_msg(WIFEXITED(status) && WEXITSTATUS(status) == code && strstr(output, expected),
                  "gantry fold %s: status %#x: %.900s", arguments, status, output);
}

START_TEST(the_command_prints_results_and_the_route)
{
    const double x[] = {1, 2, 3, 4, 0.1, INFINITY, 7, 8, 9, 10, 11, 12};
    make_npy("{'descr': '<f8', 'fortran_order': False, 'shape': (2, 2, 3)}", x, sizeof x);
    run(0, "'Max, any-inf,min' array --json --preview 2",
        "{\"results\": {\"max\": \"inf\", \"any_inf\": true, \"min\": 0.1}, \"shape\": [], "
        "\"preview\": [1.0, 2.0], \"route\": {\"requested\": \"-cuda,-opencl,-vulkan,-broken\", "
        "\"used\": [\"cpu:0\"], \"chunks\": [1], \"fallback_reason\": null, "
        "\"pipelined\": false, \"multi_device\": false, \"bytes_read\": 96}}\n");
    run(0,
        "sum,argmax array --slice '[-1, :, ::-2]' --axis 0 --devices mock --chunk 16 --output-dir "
        "out",
        "sum        [21.0, 17.0]\nargmax     [1, 1]\nshape      [2]\n\n"
        "Read 32 B; devices requested: mock; pipelined\nmock:0 folded 2 of 2 chunks\n");
    run(0, "sum out/sum.npy", "38.0");
    memset(bytes, 0xff, 16);
    save("raw", 16);
    run(0, "max raw --dtype uint64 --shape 2x1 --axis=-1",
        "[18446744073709551615, 18446744073709551615]");
    run(1, "sum raw --dtype u64", "overflows u64");
    run(1, "min array --slice 5:", "empty input has no min");
    run(2, "sum,median array", "'median' is no kind");
    run(2, "sum array --axis 3", "rank 3");
    run(2, "sum array --slice 1:2:0", "--slice");
    run(2, "sum array --slice 2", "index 2 is outside axis 0");
}
END_TEST

void add_file_tests(Suite *suite)
{
    TCase *tests = tcase_create("files");
    tcase_add_checked_fixture(tests, start, finish);
    tcase_set_timeout(tests, 120);
    tcase_add_loop_test(tests, npy_headers_of_any_writer_are_read, 0, 3);
    tcase_add_test(tests, a_bad_npy_header_is_named);
    tcase_add_test(tests, raw_files_are_read);
    tcase_add_test(tests, a_tensor_of_a_safetensors_file_is_read);
    tcase_add_test(tests, blocks_of_a_gguf_file_are_decoded);
    tcase_add_loop_test(tests, tet_files_are_read_whatever_their_chunks, 0, 16);
    tcase_add_loop_test(tests, a_damaged_tet_file_is_named, 0, 2);
    tcase_add_test(tests, the_command_prints_results_and_the_route);
    suite_add_tcase(suite, tests);
}
