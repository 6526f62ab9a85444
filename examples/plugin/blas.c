/* A Gantry plugin that runs f32 matmuls through CBLAS. Every other op goes to another device. */
#include <gantry/plugin.h>

#include <cblas.h>
#include <limits.h>

/* How CBLAS reads the last two axes of an operand. */
typedef struct matrix {
    bool by_rows; /* each row is contiguous; else each column */
    int64_t leading;
} matrix;

static bool describe(const gantry_operand *operand, matrix *found)
{
    const int64_t *shape = operand->shape + operand->rank - 2;
    const int64_t *strides = operand->strides + operand->rank - 2;
    for (int inner = 1; inner >= 0; inner--) {
        int64_t least = shape[inner] > 1 ? shape[inner] : 1;
        /* The stride of an axis with one element means nothing. */
        *found = (matrix){inner == 1, shape[!inner] > 1 ? strides[!inner] : least};
        if ((strides[inner] == 1 || shape[inner] <= 1) && found->leading >= least) {
            return found->leading <= INT_MAX && shape[!inner] <= INT_MAX;
        }
    }
    return false;
}

static bool suits(const gantry_operand *operand)
{
    matrix unused;
    return operand->dtype == GANTRY_F32 && describe(operand, &unused);
}

static bool supports(void *device, const gantry_node *node)
{
    (void)device;
    return node->op == GANTRY_OP_MATMUL && suits(node->inputs[0]) && suits(node->inputs[1]) &&
           suits(node->output);
}

/* The matrix at a flat index of the leading axes. */
static float *matrix_at(const gantry_operand *operand, const gantry_launch *launch, int64_t index)
{
    float *first = gantry_operand_address(operand, launch);
    for (int axis = operand->rank - 3; axis >= 0; axis--) {
        int64_t extent = gantry_operand_extent(operand, axis, launch->sizes);
        first += index % extent * operand->strides[axis];
        index /= extent;
    }
    return first;
}

/* a [..., M, K] and b [..., N, K] give c [..., M, N], which is row-major. */
static gantry_status run(void *device, const gantry_node *node, const gantry_launch *launch)
{
    const gantry_host *host = device;
    const gantry_operand *a = node->inputs[0];
    const gantry_operand *b = node->inputs[1];
    const gantry_operand *c = node->output;
    matrix left, right, result;
    describe(a, &left);
    describe(b, &right);
    describe(c, &result);

    /* A shape holds the bounds; a run-time size may be smaller. */
    int m = (int)gantry_operand_extent(c, c->rank - 2, launch->sizes);
    int n = (int)gantry_operand_extent(c, c->rank - 1, launch->sizes);
    int k = (int)gantry_operand_extent(a, a->rank - 1, launch->sizes);
    int64_t count = 1;
    for (int axis = 0; axis < c->rank - 2; axis++) {
        count *= gantry_operand_extent(c, axis, launch->sizes);
    }
    for (int64_t i = 0; i < count; i++) {
        if (gantry_launch_cancelled(launch)) {
            return host->fail(GANTRY_ERROR_CANCELLED, "the run was cancelled");
        }
        cblas_sgemm(CblasRowMajor, left.by_rows ? CblasNoTrans : CblasTrans,
                    right.by_rows ? CblasTrans : CblasNoTrans, m, n, k, 1, matrix_at(a, launch, i),
                    (int)left.leading, matrix_at(b, launch, i), (int)right.leading, 0,
                    matrix_at(c, launch, i), (int)result.leading);
    }
    return GANTRY_OK;
}

static gantry_status probe(const gantry_host *host, void **state)
{
    (void)state;
    /* The planner goes by these guesses until `gantry calibrate` has measured the device. */
    gantry_capabilities capabilities = {.struct_size = sizeof capabilities,
                                        .description = "CBLAS",
                                        .kind = GANTRY_DEVICE_ACCELERATOR,
                                        .memory_bytes = host->memory_bytes,
                                        .bytes_per_second = 1e10,
                                        .flops = 2e10 * host->threads,
                                        .dtypes = GANTRY_DTYPE_BIT(GANTRY_F32),
                                        .specializations = 1U << GANTRY_CLASS_MATMUL};
    return host->add_device(host, &capabilities, (void *)host);
}

const gantry_plugin *gantry_plugin_entry(uint32_t abi_major, uint32_t abi_minor)
{
    /* Without GANTRY_PLUGIN_UNMAPPABLE the file stays loaded, as a BLAS's threads need. */
    static const gantry_plugin table = {.struct_size = sizeof table,
                                        .abi_major = GANTRY_ABI_MAJOR,
                                        .abi_minor = GANTRY_ABI_MINOR,
                                        .name = "blas",
                                        .probe = probe,
                                        .supports = supports,
                                        .run = run};
    (void)abi_minor;
    return abi_major == GANTRY_ABI_MAJOR ? &table : NULL;
}
