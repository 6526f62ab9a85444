/* `gantry run`, `plan` and `bench` as a script sees them. */
#include "tests/onnx/script.h"

#include <gantry/arrays.h>

#include <sys/wait.h>
#include <unistd.h>

static void run(int expected_code, const char *arguments, const char *expected_text)
{
    char line[4096];
    snprintf(line, sizeof line, "GANTRY_BACKENDS=cpu '%s/gantry' >output 2>&1 %s", BUILD_FOLDER,
             arguments);
    ck_assert_int_eq(chdir(test_folder()), 0);
    int status = system(line);
    read_bytes("output", line, sizeof line);
    ck_assert_msg(WIFEXITED(status) && WEXITSTATUS(status) == expected_code &&
                      strstr(line, expected_text) != NULL,
                  "gantry %s: status %#x: %.900s", arguments, status, line);
}

static void write_model(const char *text)
{
    script model = write_script(text, false);
    free_script(&model);
}

static void check_file(const char *path, const char *tensor)
{
    gantry_tensor *actual = NULL;
    gantry_tensor *expected = parse_tensor(tensor);
    ck_assert_ok(gantry_npy_read(path, &actual));
    ck_assert_ok(
        compare_arrays(gantry_tensor_describe(actual), gantry_tensor_describe(expected), 0, 0));
    gantry_release(actual);
    gantry_release(expected);
}

START_TEST(run_reads_and_writes_arrays)
{
    write_model("const a f32[2,1] 1 2; const ../b% bool[] 1; const c bf16[2] 3 4; const d u16[0];"
                "out a; out ../b%; out c; out d");
    run(0, "run model.onnx --output-dir x/y", "Wrote x/y/a.npy: f32[2, 1]");
    check_file("x/y/..%2Fb%25.npy", "bool[] 1");
    check_file("x/y/c.npy", "f32[2] 3 4");
    check_file("x/y/d.npy", "u16[0]");

    write_model("in p f32[n:1,1]; in q f32[2]; y = Mul p q; out y");
    run(0, "run model.onnx -i q=x/y/c.npy --input p=x/y/a.npy -o . --json",
        "{\"name\": \"y\", \"dtype\": \"f32\", \"shape\": [2, 2], \"path\": \"./y.npy\"}");
    check_file("y.npy", "f32[2,2] 3 4 6 8");
    run(1, "run model.onnx -i p=y.npy -o .", "'p' is f32[2, 2]; the model expects f32[n, 1]");
    run(1, "run model.onnx -i r=y.npy -o .", "the model expects 'p' f32[n, 1], 'q' f32[2]");
    run(2, "run model.onnx -i y.npy -o .", "NAME=FILE");
    run(2, "run model.onnx", "--output-dir");
    run(0, "plan model.onnx -i q=x/y/c.npy --batch 5", "Input p: f32[5, 1]");

    /* The only input needs no name, and its file may be the output's. */
    write_model("in x f32[2,2]; y = Neg x; out y");
    run(0, "run model.onnx -i y.npy -o .", "Wrote");
    check_file("y.npy", "f32[2,2] -3 -4 -6 -8");
}
END_TEST

START_TEST(plan_and_bench_make_up_inputs)
{
    write_model("in x i64[batch:1,length:1]; const table f32[4,8]; y = Gather table x; out y");
    run(0, "plan model.onnx --nodes --batch 3", "Input x: i64[3, 128]");
    run(0, "bench model.onnx -r 2 --dim length=7 --json",
        "\"repetitions\": 2, \"inputs\": [{\"name\": \"x\", \"dtype\": \"i64\", \"shape\": [1, "
        "7]}]");
    run(2, "bench model.onnx --dim width=7", "names are 'batch' 'length'");
    run(2, "bench model.onnx --prefill 7", "only for language models");
    run(2, "plan model.gguf --dim length=7", "only for ONNX models");
    write_model("in x f32[2]; in s i64[1]; y = Expand x s; out y");
    ck_assert_int_eq(rename("model.onnx", "download"), 0);
    run(2, "plan download", "give 's', i64[1], by --input");
}
END_TEST

TCase *command_tests(void)
{
    TCase *tests = tcase_create("command");
    tcase_add_test(tests, run_reads_and_writes_arrays);
    tcase_add_test(tests, plan_and_bench_make_up_inputs);
    return tests;
}
