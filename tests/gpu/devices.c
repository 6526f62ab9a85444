/* Runs kernels on the machine's real devices. A test is skipped if its device is absent. */
#include "paths.h"

#include <stdlib.h>

/* PoCL takes a second for a kernel, so by default each shared kernel source gets one case. */
static const char *const opencl_cases[] = {"chain/odd/f16",
                                           "embedding/q6_k",
                                           "bad-index/scatter/i32",
                                           "softmax/masked/f32",
                                           "linear/q4_0/17-rows",
                                           "linear/f16/1-rows",
                                           "fused/qkv/q4_k",
                                           "attention/decode-80/f16",
                                           "reduce/long",
                                           "scan/i32",
                                           "convolution/pointwise-deep",
                                           "pool/whole"};

START_TEST(opencl_conforms)
{
    gantry_runtime *runtime = runtime_of("opencl", NULL);
    run_conformance(runtime, "opencl:0", wants_all_cases() ? NULL : opencl_cases[_i], expect_pass);
    gantry_release(runtime);
}
END_TEST

START_TEST(cuda_conforms)
{
    gantry_runtime *runtime = runtime_of("cuda", NULL);
    run_conformance(runtime, "cuda:0", NULL, expect_pass);
    gantry_release(runtime);
}
END_TEST

START_TEST(cuda_takes_every_path)
{
    gantry_runtime *runtime = runtime_of("cuda", _i == 0 ? NULL : "GANTRY_CUDA_CUBLAS=off");
    for (int i = 0; i < path_count(); i++) {
        run_path(runtime, "cuda:0", i, expect_pass);
    }
    gantry_release(runtime);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("gpu-devices");
    TCase *opencl = tcase_create("opencl");
    TCase *cuda = tcase_create("cuda");
    TCase *paths = tcase_create("paths");
    int count = wants_all_cases() ? 1 : (int)(sizeof opencl_cases / sizeof *opencl_cases);
    tcase_add_loop_test(opencl, opencl_conforms, 0, count);
    tcase_set_timeout(opencl, wants_all_cases() ? 0 : 600);
    tcase_add_test(cuda, cuda_conforms);
    tcase_set_timeout(cuda, 0);
    tcase_add_loop_test(paths, cuda_takes_every_path, 0, 2);
    suite_add_tcase(suite, opencl);
    suite_add_tcase(suite, cuda);
    suite_add_tcase(suite, paths);
    return suite;
}
