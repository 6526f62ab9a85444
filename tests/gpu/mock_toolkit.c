/* Built as a cuBLASLt whose functions do nothing, and as an NVRTC that compiles nothing. Most of
 * them ignore their arguments, and so are declared without the libraries' headers. */
#pragma GCC visibility push(default)
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

#include <stdlib.h>
#include <string.h>

#define MOCK(name, parameters, ...)                                                                \
    int name parameters                                                                            \
    {                                                                                              \
        __VA_ARGS__;                                                                               \
        return 0;                                                                                  \
    }

#define COMPILER_LOG "the mock compiler declines"

/* clang-format off */
MOCK(cublasLtDestroy, (void), )
MOCK(cublasLtMatmul, (void), )
MOCK(cublasLtMatmulDescInit_internal, (void), )
MOCK(cublasLtMatmulDescSetAttribute, (void), )
MOCK(cublasLtMatrixLayoutInit_internal, (void), )
MOCK(cublasLtMatmulPreferenceInit_internal, (void), )
MOCK(cublasLtMatmulPreferenceSetAttribute, (void), )
MOCK(cublasLtMatmulAlgoGetHeuristic, (void *handle, void *product, void *a, void *b, void *c, void *d, void *preference, int wanted, void *results, int *found), *found = 1)

MOCK(nvrtcVersion, (int *major, int *minor), *major = *minor = 0)
MOCK(nvrtcGetNumSupportedArchs, (int *count), *count = 1)
MOCK(nvrtcGetSupportedArchs, (int *generations), *generations = 90)
MOCK(nvrtcCreateProgram, (void **program), *program = program)
MOCK(nvrtcDestroyProgram, (void), )
MOCK(nvrtcGetProgramLogSize, (void *program, size_t *bytes), *bytes = sizeof COMPILER_LOG)
MOCK(nvrtcGetProgramLog, (void *program, char *log), memcpy(log, COMPILER_LOG, sizeof COMPILER_LOG))
MOCK(nvrtcGetCUBINSize, (void), )
MOCK(nvrtcGetCUBIN, (void), )
MOCK(nvrtcGetPTXSize, (void), )
MOCK(nvrtcGetPTX, (void), )
/* clang-format on */

int cublasLtCreate(void)
{
    return getenv("MOCK_CUBLAS_FAILS") != NULL;
}

const char *cublasLtGetStatusString(void)
{
    return "mock failure";
}

int nvrtcCompileProgram(void)
{
    return 6;
}

const char *nvrtcGetErrorString(void)
{
    return "NVRTC_ERROR_COMPILATION";
}
