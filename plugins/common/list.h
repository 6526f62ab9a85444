/* A split as a list of kernel launches. Nothing here knows any one GPU API. */
#ifndef GANTRY_GPU_LIST_H
#define GANTRY_GPU_LIST_H

#include <gantry/layout.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* OpenCL promises 1,024 bytes of arguments, and each of ours takes 16. */
enum { GPU_MOST_ARGUMENTS = 60 };

/* Buffers that belong to the device and start as zeros: a word that kernels set on a bad index, and
 * GPU_COUNTERS words that they leave as zeros. */
#define GPU_STATUS_BUFFER (GANTRY_NO_BUFFER - 1)
#define GPU_COUNTER_BUFFER (GANTRY_NO_BUFFER - 2)
enum { GPU_COUNTERS = 1024 };

typedef struct gpu_address {
    uint32_t buffer; /* one of the split's, or one of the two above */
    uint64_t offset;
} gpu_address;

typedef struct gpu_kernel {
    const char *name;
    char *source;
    uint64_t hash;
    int threads;
    void *binary; /* from gpu_build() */
    size_t binary_bytes;
} gpu_kernel;

/* A product by a vendor's library: f32 [rows, columns] = [rows, depth] x [columns, depth]. Its
 * step's arguments are the left operand, the right one, the result and a workspace. */
typedef struct gpu_library_call {
    gantry_dtype dtype;
    int64_t rows;
    int64_t columns;
    int64_t depth;
    int64_t right_stride;
    int64_t result_stride;
} gpu_library_call;

#define GPU_LIBRARY_CALL SIZE_MAX

typedef struct gpu_step {
    size_t kernel; /* an index, or GPU_LIBRARY_CALL */
    uint32_t blocks[2];
    bool is_spread; /* each block should have a compute unit to itself */
    gpu_library_call call;
    int argument_count;
    gpu_address arguments[GPU_MOST_ARGUMENTS];
} gpu_step;

typedef struct gpu_list gpu_list;
typedef struct gpu_product gpu_product;

/* What the generator knows of a device. */
typedef struct gpu_target {
    const char *prelude; /* the kernel dialect in the API's language */
    int generation;      /* for the API's own use */
    int units;
    int most_threads;  /* of a block: a power of two, at least 64 */
    int shuffle_width; /* threads that can exchange values directly; 1 if none can */
    int64_t shared_bytes;
    bool has_f64;
    bool has_library;
    bool overlaps_kernels; /* a kernel starts, and may prefetch, while earlier ones run */
    /* The API's own kernels. These may be NULL, and give false for work that they leave alone. */
    bool (*lower_product)(gpu_list *list, const gpu_product *product);
    bool (*lower_attention)(gpu_list *list, const gantry_node *node);
} gpu_target;

struct gpu_list {
    const gpu_target *target;
    const gantry_split *split;
    size_t group;          /* the one being lowered */
    bool measuring;        /* only the scratch is wanted */
    bool failed;           /* out of memory */
    uint64_t scratch_used; /* by the current group */
    uint64_t scratch_bytes;
    size_t kernel_count;
    gpu_kernel *kernels;
    size_t step_count;
    gpu_step *steps;
};

bool gpu_supports(const gpu_target *target, const gantry_node *node);
bool gpu_accepts_group(void *device, const gantry_group *group); /* the same for all devices */
uint64_t gpu_measure(const gpu_target *target, const gantry_split *split);

/* The list must be freed even if this fails. */
gantry_status gpu_lower(const gantry_host *host, const gpu_target *target,
                        const gantry_split *split, gpu_list *list);
void gpu_list_free(gpu_list *list);

/* For the generator. Scratch lasts to the end of the current group. */
gpu_address gpu_scratch(gpu_list *list, int64_t bytes);
void gpu_add_step(gpu_list *list, const gpu_step *step);

/* Takes over the source, and gives the index of the kernel that has it. */
size_t gpu_add_kernel(gpu_list *list, const char *name, char *source, int threads);

/* 0 for a divisor of 0, as empty operands give. */
static inline int64_t divide_up(int64_t a, int64_t b)
{
    return b > 0 ? (a + b - 1) / b : 0;
}

static inline int64_t round_up(int64_t a, int64_t b)
{
    return divide_up(a, b) * b;
}

static inline int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t greatest(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* The first power of two that is at least `value`, or else `limit`. */
static inline int power_of_two(int64_t value, int64_t limit)
{
    int power = 1;
    while (power < value && power < limit) {
        power *= 2;
    }
    return power;
}

#endif
