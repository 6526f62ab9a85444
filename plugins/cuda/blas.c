/* cuBLASLt, which is large, and so is loaded only when a product first needs it. */
#include "device.h"

#include <cublasLt.h>
#include <stdio.h>
#include <stdlib.h>

/* clang-format off */
#define BLAS_FUNCTIONS(X) \
    X(cublasLtCreate) X(cublasLtDestroy) X(cublasLtGetStatusString) X(cublasLtMatmul) \
    X(cublasLtMatmulDescInit_internal) X(cublasLtMatmulDescSetAttribute) \
    X(cublasLtMatrixLayoutInit_internal) X(cublasLtMatmulPreferenceInit_internal) \
    X(cublasLtMatmulPreferenceSetAttribute) X(cublasLtMatmulAlgoGetHeuristic)
/* clang-format on */

struct cuda_blas {
    BLAS_FUNCTIONS(GPU_FUNCTION_FIELD)
    cublasLtHandle_t handle;
};

/* The library's matrices are column-major, so it is asked for right x left^T. */
typedef struct description {
    cublasLtMatmulDescOpaque_t product;
    cublasLtMatrixLayoutOpaque_t right;
    cublasLtMatrixLayoutOpaque_t left;
    cublasLtMatrixLayoutOpaque_t result;
    cublasLtMatmulPreferenceOpaque_t preference;
} description;

static gantry_status check(const cuda_device *device, const cuda_blas *blas, cublasStatus_t result)
{
    if (result == CUBLAS_STATUS_SUCCESS) {
        return GANTRY_OK;
    }
    return device->host->fail(result == CUBLAS_STATUS_ALLOC_FAILED ? GANTRY_ERROR_MEMORY
                                                                   : GANTRY_ERROR_DEVICE,
                              "cuBLASLt failed: %s", blas->cublasLtGetStatusString(result));
}

gantry_status cuda_blas_open(cuda_device *device)
{
    static const char *const names[] = {BLAS_FUNCTIONS(GPU_FUNCTION_NAME) NULL};
    if (device->blas) {
        return GANTRY_OK;
    }
    cuda_blas *blas = calloc(1, sizeof *blas);
    if (!blas) {
        return device->host->fail(GANTRY_ERROR_MEMORY, "out of memory for cuBLASLt");
    }
    char file[32];
    snprintf(file, sizeof file, "libcublasLt.so.%d", CUBLAS_VER_MAJOR);
    gantry_status status = gpu_load_library(device->host, file, names, blas);
    status = status ? status : check(device, blas, blas->cublasLtCreate(&blas->handle));
    if (status != GANTRY_OK) {
        free(blas);
        return status;
    }
    device->blas = blas;
    return GANTRY_OK;
}

void cuda_blas_close(cuda_device *device)
{
    if (device->blas) {
        device->blas->cublasLtDestroy(device->blas->handle);
    }
    free(device->blas);
    device->blas = NULL;
}

static cublasStatus_t describe_matrix(const cuda_blas *blas, cublasLtMatrixLayout_t layout,
                                      cudaDataType type, int64_t rows, int64_t columns,
                                      int64_t stride)
{
    return blas->cublasLtMatrixLayoutInit_internal(layout, sizeof *layout, type, (uint64_t)columns,
                                                   (uint64_t)rows, stride);
}

static cublasStatus_t describe_preference(const cuda_blas *blas, cublasLtMatmulPreference_t wanted)
{
    const uint64_t workspace = CUDA_WORKSPACE_BYTES;
    const uint32_t alignment = 16;
    cublasStatus_t result = blas->cublasLtMatmulPreferenceInit_internal(wanted, sizeof *wanted);
    result = result ? result
                    : blas->cublasLtMatmulPreferenceSetAttribute(
                          wanted, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace,
                          sizeof workspace);
    for (cublasLtMatmulPreferenceAttributes_t which = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
         which <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES && !result; which++) {
        result =
            blas->cublasLtMatmulPreferenceSetAttribute(wanted, which, &alignment, sizeof alignment);
    }
    return result;
}

static cublasStatus_t describe(const cuda_blas *blas, const gpu_library_call *call, description *to)
{
    const int32_t transpose = CUBLAS_OP_T;
    cudaDataType type = call->dtype == GANTRY_BF16 ? CUDA_R_16BF : CUDA_R_16F;
    cublasStatus_t result = blas->cublasLtMatmulDescInit_internal(&to->product, sizeof to->product,
                                                                  CUBLAS_COMPUTE_32F, CUDA_R_32F);
    result = result ? result
                    : blas->cublasLtMatmulDescSetAttribute(
                          &to->product, CUBLASLT_MATMUL_DESC_TRANSA, &transpose, sizeof transpose);
    result = result ? result
                    : describe_matrix(blas, &to->right, type, call->columns, call->depth,
                                      call->right_stride);
    result = result ? result
                    : describe_matrix(blas, &to->left, type, call->rows, call->depth, call->depth);
    result = result ? result
                    : describe_matrix(blas, &to->result, CUDA_R_32F, call->rows, call->columns,
                                      call->result_stride);
    return result ? result : describe_preference(blas, &to->preference);
}

gantry_status cuda_blas_multiply(cuda_device *device, const gpu_library_call *call,
                                 const CUdeviceptr *arguments)
{
    const cuda_blas *blas = device->blas;
    const float one = 1;
    const float zero = 0;
    description it;
    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    cublasStatus_t result = describe(blas, call, &it);
    result = result ? result
                    : blas->cublasLtMatmulAlgoGetHeuristic(blas->handle, &it.product, &it.right,
                                                           &it.left, &it.result, &it.result,
                                                           &it.preference, 1, &best, &found);
    if (result || found == 0) {
        return check(device, blas, result ? result : CUBLAS_STATUS_NOT_SUPPORTED);
    }
    void *sums = cuda_pointer(arguments[2]);
    result =
        blas->cublasLtMatmul(blas->handle, &it.product, &one, cuda_pointer(arguments[1]), &it.right,
                             cuda_pointer(arguments[0]), &it.left, &zero, sums, &it.result, sums,
                             &it.result, &best.algo, cuda_pointer(arguments[3]),
                             CUDA_WORKSPACE_BYTES, device->queues[GANTRY_QUEUE_COMPUTE].stream);
    return check(device, blas, result);
}
