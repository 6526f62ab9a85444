/* Gantry runs tensor graphs on the devices of a machine.
 *
 *   runtime (plugins, devices) -> scheduler (resident data) -> plan (of a graph) -> run
 *
 * Errors.   A call that fails returns a status, leaves its outputs alone and sets the calling
 *           thread's gantry_error_message().
 * Handles.  gantry_release() frees any handle, in any order and from any thread. A handle keeps
 *           alive what it needs.
 * Threads.  Runtimes and tensors may be shared freely, and so may a graph that is no longer being
 *           built. Calls on one plan take turns, and so do runs that use one scheduler's state;
 *           all else may go on at once.
 * Structs.  They start with their size and grow only at the end. Enum values never change. */
#ifndef GANTRY_GANTRY_H
#define GANTRY_GANTRY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GANTRY_API __attribute__((visibility("default")))
#define GANTRY_PRINTF(text, first) __attribute__((format(printf, text, first)))

#define GANTRY_MAX_RANK 8
#define GANTRY_MAX_SIZES 16 /* named sizes in one graph */

typedef struct gantry_runtime gantry_runtime;
typedef struct gantry_tensor gantry_tensor;
typedef struct gantry_graph gantry_graph;
typedef struct gantry_value gantry_value; /* owned by its graph; never released */
typedef struct gantry_scheduler gantry_scheduler;
typedef struct gantry_plan gantry_plan;

GANTRY_API const char *gantry_version(void);

/* Frees a runtime, tensor, graph, scheduler, plan or fold. NULL is ignored. */
GANTRY_API void gantry_release(void *object);

/* ---- Errors ---- */

typedef enum gantry_status {
    GANTRY_OK = 0,
    GANTRY_ERROR_ARGUMENT = 1,    /* NULL, an unknown name, a wrong byte count */
    GANTRY_ERROR_SHAPE = 2,       /* shapes or types that do not fit the op */
    GANTRY_ERROR_INDEX = 3,       /* an index out of range, found while running */
    GANTRY_ERROR_LIMIT = 4,       /* a size that overflows or is past its bound */
    GANTRY_ERROR_MEMORY = 5,      /* an allocation failed or is over budget */
    GANTRY_ERROR_UNSUPPORTED = 6, /* valid, but nothing here can do it */
    GANTRY_ERROR_SETTING = 7,
    GANTRY_ERROR_DEVICE = 8, /* absent, failed or lost; new plans leave a lost one out */
    GANTRY_ERROR_FILE = 9,   /* unreadable, truncated or malformed */
    GANTRY_ERROR_STATE = 10, /* the wrong moment: after shutdown, before a run, in a forked child */
    GANTRY_ERROR_CANCELLED = 11,
    GANTRY_ERROR_TIMEOUT = 12
} gantry_status;

GANTRY_API const char *gantry_status_name(gantry_status status);

/* The cause of this thread's latest failure, as one line of UTF-8 in which control characters are
 * escaped. As with errno, a later call may change it even if that succeeds. */
GANTRY_API const char *gantry_error_message(void);

/* Sets this thread's message and returns `status`, for libraries built on Gantry. The arguments
 * may include gantry_error_message(). */
GANTRY_API gantry_status gantry_fail(gantry_status status, const char *format, ...)
    GANTRY_PRINTF(2, 3);

/* ---- Types and tensors ---- */

typedef enum gantry_dtype {
    GANTRY_F32 = 0,
    GANTRY_F64 = 1,
    GANTRY_F16 = 2,
    GANTRY_BF16 = 3,
    GANTRY_I8 = 4,
    GANTRY_I16 = 5,
    GANTRY_I32 = 6,
    GANTRY_I64 = 7,
    GANTRY_U8 = 8,
    GANTRY_U16 = 9,
    GANTRY_U32 = 10,
    GANTRY_U64 = 11,
    GANTRY_BOOL = 12, /* one byte, 0 or 1 */
    /* GGUF's block formats, for constants only. Blocks run along the last axis. */
    GANTRY_Q4_0 = 32,
    GANTRY_Q8_0 = 33,
    GANTRY_Q4_K = 34,
    GANTRY_Q6_K = 35,
    GANTRY_Q4_1 = 36,
    GANTRY_Q5_0 = 37,
    GANTRY_Q5_1 = 38,
    GANTRY_Q2_K = 39,
    GANTRY_Q3_K = 40,
    GANTRY_Q5_K = 41,
    GANTRY_IQ4_NL = 42,
    GANTRY_IQ4_XS = 43
} gantry_dtype;

#define GANTRY_DTYPE_LIMIT 64 /* every dtype is below this, so a set of them is a uint64_t */
#define GANTRY_DTYPE_BIT(dtype) (UINT64_C(1) << (dtype))
#define GANTRY_DTYPES_FLOAT UINT64_C(0x000f)
#define GANTRY_DTYPES_SIGNED UINT64_C(0x00f0)
#define GANTRY_DTYPES_UNSIGNED UINT64_C(0x0f00)
#define GANTRY_DTYPES_DENSE UINT64_C(0x1fff)

typedef struct gantry_dtype_info {
    size_t struct_size;
    const char *name;      /* "f32", "q4_k" */
    uint32_t block_values; /* 1 unless it is a block format */
    uint32_t block_bytes;
} gantry_dtype_info;

/* NULL for a number that is no dtype. */
GANTRY_API const gantry_dtype_info *gantry_dtype_describe(gantry_dtype dtype);

/* Decodes `count` values, a whole number of blocks, of f32, f16, bf16 or a block format. */
GANTRY_API gantry_status gantry_dtype_decode(gantry_dtype dtype, const void *data, size_t count,
                                             float *values);

enum {
    GANTRY_TENSOR_READ_ONLY = 1,
    /* The data is an unmodified mapping of a file, so its pages may be dropped once copied. */
    GANTRY_TENSOR_MAPPED_FILE = 2,
    /* A matrix of a block format that is already in the layout of layout.h, aligned and padded to
     * 256 bytes. The CPU reads it where it lies. */
    GANTRY_TENSOR_PACKED = 4
};

typedef struct gantry_tensor_info {
    size_t struct_size;
    gantry_dtype dtype;
    int rank;
    const int64_t *shape;
    const int64_t *strides; /* in elements, signed; NULL for row-major, as block formats must be */
    void *data; /* host memory, aligned to the element unless in blocks or a mapped file */
    uint32_t flags;
    void (*release)(void *context); /* called once nothing uses the data; may be NULL */
    void *context;
} gantry_tensor_info;

/* A handle on the caller's memory; nothing is copied. On failure `release` is not called. */
GANTRY_API gantry_status gantry_tensor_create(const gantry_tensor_info *info,
                                              gantry_tensor **tensor);

/* Valid as long as the tensor. Strides are filled in for all but block formats. */
GANTRY_API const gantry_tensor_info *gantry_tensor_describe(const gantry_tensor *tensor);

/* From the first of its bytes to the last; 0 for NULL. */
GANTRY_API size_t gantry_tensor_bytes(const gantry_tensor *tensor);

/* DLPack 1, in host memory and without a copy. Once an import has succeeded, the tensor calls the
 * deleter. An export keeps the tensor alive until its deleter is called. */
struct DLManagedTensorVersioned;
GANTRY_API gantry_status gantry_tensor_from_dlpack(struct DLManagedTensorVersioned *managed,
                                                   gantry_tensor **tensor);
GANTRY_API gantry_status gantry_tensor_to_dlpack(gantry_tensor *tensor,
                                                 struct DLManagedTensorVersioned **managed);

/* ---- Runtime ---- */

typedef enum gantry_log_level {
    GANTRY_LOG_ERROR = 1,
    GANTRY_LOG_WARNING = 2,
    GANTRY_LOG_INFO = 3,
    GANTRY_LOG_DEBUG = 4
} gantry_log_level;

typedef struct gantry_runtime_options {
    size_t struct_size;
    /* NULL-terminated, as "GANTRY_THREADS=4". These win over the environment. */
    const char *const *settings;
    /* Gets messages up to the level GANTRY_LOG (default: warning), from any thread. Without it
     * they go to standard error, and only if GANTRY_LOG is set. It must not call the library. */
    void (*log)(void *context, gantry_log_level level, const char *message);
    void *log_context;
} gantry_runtime_options;

/* `options` may be NULL. Drivers start later, when a job or a query needs them. */
GANTRY_API gantry_status gantry_runtime_create(const gantry_runtime_options *options,
                                               gantry_runtime **runtime);

/* Waits for calls in progress, then frees plans, buffers, devices, workers and plugins, in that
 * order. Handles that remain give GANTRY_ERROR_STATE and must still be released. Releasing the
 * last handle of a runtime does the same. */
GANTRY_API void gantry_runtime_shutdown(gantry_runtime *runtime);

/* For hosts whose drivers crash at exit: shuts down, flushes the C streams and calls _exit(), so no
 * exit handler or destructor runs. `runtime` may be NULL. No other call ends the process. */
GANTRY_API __attribute__((noreturn)) void gantry_runtime_exit(gantry_runtime *runtime, int status);

typedef enum gantry_device_kind {
    GANTRY_DEVICE_CPU = 0,
    GANTRY_DEVICE_GPU = 1,
    GANTRY_DEVICE_INTEGRATED_GPU = 2,
    GANTRY_DEVICE_ACCELERATOR = 3,
    GANTRY_DEVICE_SOFTWARE = 4 /* a GPU API on the CPU; used only when named */
} gantry_device_kind;

typedef enum gantry_op_class {
    GANTRY_CLASS_ELEMENTWISE = 0,
    GANTRY_CLASS_REDUCTION = 1,
    GANTRY_CLASS_MEMORY = 2,
    GANTRY_CLASS_MATMUL = 3,
    GANTRY_CLASS_ATTENTION = 4,
    GANTRY_CLASS_CONVOLUTION = 5
} gantry_op_class;

#define GANTRY_CLASS_LIMIT 16 /* every class is below this */

/* How data goes from one device's memory to another's. */
typedef enum gantry_transport {
    GANTRY_TRANSPORT_STAGING = 0,   /* through the host; every device has it */
    GANTRY_TRANSPORT_OPAQUE_FD = 1, /* memory that the APIs of one GPU share by file descriptor */
    GANTRY_TRANSPORT_PEER = 2       /* between the devices of one plugin */
} gantry_transport;

/* What a device can do. A figure that is unknown is 0. */
typedef struct gantry_capabilities {
    size_t struct_size;
    const char *description; /* "NVIDIA H100" */
    gantry_device_kind kind;
    int api_rank;            /* of the APIs that reach one GPU, the highest is used */
    uint8_t uuid[16];        /* the same through every API */
    const char *pci_address; /* "0000:3b:00.0" or NULL */
    uint64_t memory_bytes;
    uint64_t largest_allocation;
    uint32_t compute_units;
    double bytes_per_second;
    double flops;               /* f32 operations a second */
    uint64_t dtypes;            /* a set of GANTRY_DTYPE_BIT; 0 leaves it to `supports` alone */
    const char *const *layouts; /* NULL-terminated names of the packed layouts that it reads */
    const char *driver;         /* its version, so that a calibration ends with it; or NULL */
    double half_flops;          /* in a matmul at 16-bit precision */
    double int8_flops;
    double link_bytes_per_second; /* to and from pinned host memory */
    /* A bit for each op class that the figures hold for; others count as ten times slower. */
    uint32_t specializations;
    /* For each op class, the least batch that pays for moving weights from the host. */
    uint32_t offload_min_batch[GANTRY_CLASS_LIMIT];
    uint32_t exports; /* a bit for each direct transport that it can send by */
    uint32_t imports;
    /* The least that a transfer takes, if the device is further away than a bus. Where estimates
     * are close, such a device gives way. */
    double link_seconds;
} gantry_capabilities;

typedef struct gantry_device_info {
    size_t struct_size;
    const char *name; /* "cuda:0" */
    bool selected;    /* used by a scheduler that names no devices */
    const char *reason;
    const gantry_capabilities *capabilities;
    uint64_t budget; /* for plans; see gantry_runtime_open_device() */
} gantry_device_info;

typedef struct gantry_plugin_info {
    size_t struct_size;
    const char *path;
    bool loaded;
    const char *reason; /* why not; "" if loaded */
} gantry_plugin_info;

typedef struct gantry_setting_info {
    size_t struct_size;
    const char *name;
    const char *help;
    const char *value; /* NULL if unset */
} gantry_setting_info;

typedef struct gantry_runtime_info {
    size_t struct_size;
    int threads;
    int cores; /* usable physical cores */
    int numa_nodes;
    size_t device_count;
    const gantry_device_info *const *devices;
    size_t plugin_count;
    const gantry_plugin_info *const *plugins;
    size_t setting_count;
    const gantry_setting_info *const *settings;
} gantry_runtime_info;

/* Probes every plugin. The result is valid until shutdown. */
GANTRY_API gantry_status gantry_runtime_describe(gantry_runtime *runtime,
                                                 const gantry_runtime_info **info);

/* Starts a device now, as its first plan would. `budget` gets the memory that plans may use there,
 * which only then allows for what other processes hold. It may be NULL. */
GANTRY_API gantry_status gantry_runtime_open_device(gantry_runtime *runtime, const char *device,
                                                    uint64_t *budget);

/* What the planner takes a device's speed to be. */
typedef struct gantry_rates {
    size_t struct_size;
    double bytes_per_second;
    double flops; /* outside matmul and attention */
    double exact_flops;
    double half_flops;
    double int8_flops;
    double attention_flops;
    double group_seconds;       /* the least that a group of ops takes */
    double batch_group_seconds; /* the same with a matmul of many rows */
    double link_bytes_per_second;
    double link_seconds; /* the least that a transfer takes */
} gantry_rates;

/* Measures a device for some seconds, and stores the result in the cache folder. Plans made from
 * now on use it, in later processes too. The caller sets `rates->struct_size`. */
GANTRY_API gantry_status gantry_runtime_calibrate(gantry_runtime *runtime, const char *device,
                                                  gantry_rates *rates);

typedef struct gantry_link_test {
    size_t struct_size;
    const char *from; /* a device, or "host" */
    const char *to;
    uint64_t bytes;
    int iterations;
    gantry_transport transport;
    /* Results. */
    double seconds;           /* of the quickest iteration */
    int64_t first_wrong_byte; /* -1 if all arrived */
} gantry_link_test;

/* Sends a pattern that never repeats, and checks what arrives. Gives GANTRY_ERROR_UNSUPPORTED, with
 * the reason, if the two do not have that transport. */
GANTRY_API gantry_status gantry_runtime_test_link(gantry_runtime *runtime, gantry_link_test *test);

/* ---- Ops ---- */

/* Integers wrap around; integer division and remainder truncate, and give 0 for a divisor of 0.
 * Minimum and maximum pass NaN on. Each result is rounded to its dtype. */
typedef enum gantry_op {
    /* Elementwise, one operand. */
    GANTRY_OP_COPY = 0, /* converts: to an integer it truncates and saturates floats (NaN gives 0)
                         * and wraps integers; to bool it tests for non-zero */
    GANTRY_OP_NEGATE = 1,
    GANTRY_OP_ABS = 2,
    GANTRY_OP_FLOOR = 3,
    GANTRY_OP_CEIL = 4,
    GANTRY_OP_ROUND = 5, /* ties to even */
    GANTRY_OP_SQRT = 6,
    GANTRY_OP_EXP = 7,
    GANTRY_OP_LOG = 8,
    GANTRY_OP_SIN = 9,
    GANTRY_OP_COS = 10,
    GANTRY_OP_TANH = 11,
    GANTRY_OP_ERF = 12,
    GANTRY_OP_NOT = 13, /* bitwise; logical on bool, as are AND, OR and XOR */
    /* Elementwise, two operands of one dtype. */
    GANTRY_OP_ADD = 32,
    GANTRY_OP_SUBTRACT = 33,
    GANTRY_OP_MULTIPLY = 34,
    GANTRY_OP_DIVIDE = 35,
    GANTRY_OP_REMAINDER = 36, /* has the sign of the dividend, as in C */
    GANTRY_OP_POWER = 37,
    GANTRY_OP_MINIMUM = 38,
    GANTRY_OP_MAXIMUM = 39,
    GANTRY_OP_EQUAL = 40, /* comparisons give bool */
    GANTRY_OP_LESS = 41,
    GANTRY_OP_LESS_EQUAL = 42,
    GANTRY_OP_AND = 43,
    GANTRY_OP_OR = 44,
    GANTRY_OP_XOR = 45,
    /* Primitives with a builder call of their own. */
    GANTRY_OP_SELECT = 64,
    GANTRY_OP_IOTA = 65,
    GANTRY_OP_REDUCE = 66,
    GANTRY_OP_SCAN = 67,
    GANTRY_OP_GATHER = 68,
    GANTRY_OP_SCATTER = 69,
    GANTRY_OP_MATMUL = 70,
    /* Composites: a device runs one whole, or gets it as primitives. The first are elementwise. */
    GANTRY_OP_RELU = 96,
    GANTRY_OP_SIGMOID = 97,
    GANTRY_OP_SILU = 98,
    GANTRY_OP_GELU = 99, /* by erf */
    GANTRY_OP_SOFTMAX = 112,
    GANTRY_OP_RMS_NORM = 113,
    GANTRY_OP_LAYER_NORM = 114,
    GANTRY_OP_ROPE = 115,
    GANTRY_OP_ATTENTION = 116,
    GANTRY_OP_CONVOLUTION = 117,
    GANTRY_OP_POOL = 118,
    GANTRY_OP_SUMMARY = 119 /* see fold.h */
} gantry_op;

#define GANTRY_OP_LIMIT 128 /* every op is below this */

typedef struct gantry_op_info {
    size_t struct_size;
    const char *name;
    gantry_op_class op_class;
    int arity;       /* operands, not counting an optional one */
    uint64_t dtypes; /* those that its data may have */
    bool composite;
    double tolerance; /* relative error allowed in f32, against float64 */
} gantry_op_info;

/* NULL for a number that is no op. */
GANTRY_API const gantry_op_info *gantry_op_describe(gantry_op op);

typedef enum gantry_reduction {
    GANTRY_REDUCE_SUM = 0,
    GANTRY_REDUCE_PRODUCT = 1,
    GANTRY_REDUCE_MIN = 2,
    GANTRY_REDUCE_MAX = 3,
    GANTRY_REDUCE_ARGMIN = 4, /* i64; the first of equals, and the first NaN if there is one */
    GANTRY_REDUCE_ARGMAX = 5
} gantry_reduction;

/* Padding takes no part, so a window of nothing else gives minus infinity, NaN or 0. */
typedef enum gantry_pooling {
    GANTRY_POOL_MAX = 0,
    GANTRY_POOL_AVERAGE = 1,
    GANTRY_POOL_SUM = 2
} gantry_pooling;

/* How far a matmul, a convolution or an attention may round its operands. Sums are always f32 or
 * better. */
typedef enum gantry_precision {
    GANTRY_PRECISION_AUTO = 0, /* int8 for block weights, 16-bit for f16 and bf16, else exact */
    GANTRY_PRECISION_EXACT = 1,
    GANTRY_PRECISION_16_BIT = 2,
    GANTRY_PRECISION_INT8 = 3
} gantry_precision;

/* ---- Graphs ----
 *
 * Shapes are in NumPy's order and broadcast by its rules; a negative axis counts from the end.
 * A builder call that fails returns NULL, and the graph keeps the first error. Later calls pass it
 * on, so it is enough to check gantry_plan_create() or gantry_graph_status(). */

GANTRY_API gantry_status gantry_graph_create(gantry_graph **graph);
GANTRY_API gantry_status gantry_graph_status(const gantry_graph *graph);

/* For the matmuls, convolutions and attentions built from now on. */
GANTRY_API void gantry_graph_set_precision(gantry_graph *graph, gantry_precision precision);

typedef enum gantry_size_kind {
    GANTRY_SIZE_RUN_TIME = 0,    /* 0 to its bound; the work follows its value */
    GANTRY_SIZE_SPECIALIZING = 1 /* from 1; also picks a variant of the plan. One a graph. */
} gantry_size_kind;

/* Declares a size that is set for each run. The result, below -1, stands for it in any shape. */
GANTRY_API int64_t gantry_size(gantry_graph *graph, const char *name, int64_t bound,
                               gantry_size_kind kind);

/* A named size or a plain one, as an i64 scalar. */
GANTRY_API gantry_value *gantry_size_value(gantry_graph *graph, int64_t size);

GANTRY_API gantry_value *gantry_input(gantry_graph *graph, const char *name, gantry_dtype dtype,
                                      int rank, const int64_t *shape);
GANTRY_API gantry_status gantry_output(gantry_graph *graph, const char *name, gantry_value *value);

/* The graph shares the tensor, whose data must not change. A block format acts as f32. Graphs that
 * use one tensor share one copy of it on a device. `name` may be NULL. */
GANTRY_API gantry_value *gantry_constant(gantry_graph *graph, const char *name,
                                         gantry_tensor *tensor);

/* A constant that is a copy of row-major `data`. */
GANTRY_API gantry_value *gantry_array(gantry_graph *graph, gantry_dtype dtype, int rank,
                                      const int64_t *shape, const void *data);
GANTRY_API gantry_value *gantry_scalar(gantry_graph *graph, gantry_dtype dtype, double value);

/* Data that stays on a device between runs, shared by name among a scheduler's plans. It starts as
 * zeros. Its shape has no named sizes: slice it. */
GANTRY_API gantry_value *gantry_state(gantry_graph *graph, const char *name, gantry_dtype dtype,
                                      int rank, const int64_t *shape);

/* These take the newest version of a state and return the next, converting `value` or `rows` to its
 * dtype. They write in place, and older versions keep their meaning. */
GANTRY_API gantry_value *gantry_update(gantry_graph *graph, gantry_value *state,
                                       gantry_value *value);
GANTRY_API gantry_value *gantry_update_rows(gantry_graph *graph, gantry_value *state,
                                            gantry_value *indices, gantry_value *rows);

/* Names a value in messages and plans, and returns it. */
GANTRY_API gantry_value *gantry_name(gantry_graph *graph, gantry_value *value, const char *name);

/* For NULL these give f32, -1 and NULL. */
GANTRY_API gantry_dtype gantry_value_dtype(const gantry_value *value);
GANTRY_API int gantry_value_rank(const gantry_value *value);
GANTRY_API const int64_t *gantry_value_shape(const gantry_value *value);

/* Views cost nothing, except for a reshape that strides cannot express. A reshape may infer one
 * extent, given as -1, and keeps each named size as an axis of its own. */
GANTRY_API gantry_value *gantry_reshape(gantry_graph *graph, gantry_value *x, int rank,
                                        const int64_t *shape);
GANTRY_API gantry_value *gantry_broadcast(gantry_graph *graph, gantry_value *x, int rank,
                                          const int64_t *shape);
GANTRY_API gantry_value *gantry_transpose(gantry_graph *graph, gantry_value *x, int first_axis,
                                          int second_axis);

/* `count` elements of a fixed axis, from `start` on, `step` apart. The step may be negative and the
 * count a named size. */
GANTRY_API gantry_value *gantry_slice(gantry_graph *graph, gantry_value *x, int axis, int64_t start,
                                      int64_t count, int64_t step);

/* Any view: element (i, j, ...) is element offset + i * strides[0] + j * strides[1] ... of x, which
 * is counted row-major at the bounds of its named sizes; none of those may specialize. What lies
 * past their current values is unspecified. */
GANTRY_API gantry_value *gantry_view(gantry_graph *graph, gantry_value *x, int rank,
                                     const int64_t *shape, const int64_t *strides, int64_t offset);

/* The axes that these two lengthen must be fixed. */
GANTRY_API gantry_value *gantry_concatenate(gantry_graph *graph, int axis, size_t count,
                                            gantry_value *const *parts);
GANTRY_API gantry_value *gantry_pad(gantry_graph *graph, gantry_value *x, const int64_t *before,
                                    const int64_t *after, double fill);

GANTRY_API gantry_value *gantry_cast(gantry_graph *graph, gantry_value *x, gantry_dtype dtype);
GANTRY_API gantry_value *gantry_unary(gantry_graph *graph, gantry_op op, gantry_value *x);
GANTRY_API gantry_value *gantry_binary(gantry_graph *graph, gantry_op op, gantry_value *a,
                                       gantry_value *b);
GANTRY_API gantry_value *gantry_select(gantry_graph *graph, gantry_value *condition,
                                       gantry_value *if_true, gantry_value *if_false);

/* 0, 1, ... count - 1. */
GANTRY_API gantry_value *gantry_iota(gantry_graph *graph, gantry_dtype dtype, int64_t count);

/* Reduces the axes whose bits are set in `axes`; arg-min and arg-max take exactly one. The result
 * has the dtype of x, and f16 and bf16 accumulate in f32: cast x for a wider accumulator. */
GANTRY_API gantry_value *gantry_reduce(gantry_graph *graph, gantry_reduction reduction,
                                       gantry_value *x, uint32_t axes, bool keep_axes);

/* The running sum, product, minimum or maximum, each element included. */
GANTRY_API gantry_value *gantry_scan(gantry_graph *graph, gantry_reduction reduction,
                                     gantry_value *x, int axis);

/* NumPy's take. Indices are i32 or i64; one outside 0..extent-1 fails the run. */
GANTRY_API gantry_value *gantry_gather(gantry_graph *graph, gantry_value *x, gantry_value *indices,
                                       int axis);

/* x, with slice indices[i] along `axis` replaced by slice i of `updates`. Where an index repeats,
 * each element comes from one of its updates. */
GANTRY_API gantry_value *gantry_scatter(gantry_graph *graph, gantry_value *x, gantry_value *indices,
                                        gantry_value *updates, int axis);

/* [..., M, K] x [..., K, N], and [..., K] x weights [N, K]. The result has the dtype of the left
 * operand; floats may be mixed. */
GANTRY_API gantry_value *gantry_matmul(gantry_graph *graph, gantry_value *a, gantry_value *b);
GANTRY_API gantry_value *gantry_linear(gantry_graph *graph, gantry_value *x, gantry_value *weights);

/* Along the last axis. `weight` and `bias` may be NULL. A softmax over nothing but minus infinity
 * gives zeros. */
GANTRY_API gantry_value *gantry_softmax(gantry_graph *graph, gantry_value *x);
GANTRY_API gantry_value *gantry_rms_norm(gantry_graph *graph, gantry_value *x, gantry_value *weight,
                                         double epsilon);
GANTRY_API gantry_value *gantry_layer_norm(gantry_graph *graph, gantry_value *x,
                                           gantry_value *weight, gantry_value *bias,
                                           double epsilon);

/* Rotates P pairs of the last axis of x: (a, b) becomes (a cos - b sin, a sin + b cos). `cosines`
 * and `sines` are f32 and broadcast to [..., P]. Pair i is elements 2i and 2i + 1 if `interleaved`,
 * else i and i + P. Elements from 2P on are kept. */
GANTRY_API gantry_value *gantry_rope(gantry_graph *graph, gantry_value *x, gantry_value *cosines,
                                     gantry_value *sines, bool interleaved);

typedef struct gantry_attention_options {
    size_t struct_size;
    double scale;       /* of the scores; 0 means 1 / sqrt(D) */
    bool causal;        /* query i sees the keys up to i + Keys - Queries */
    int64_t window;     /* if causal and above 0, only the last `window` of those */
    gantry_value *mask; /* added to the scores; broadcasts to [B, Heads, Queries, Keys]; or NULL */
} gantry_attention_options;

/* queries [B, Queries, Heads, D], keys [B, Keys, KeyHeads, D] and values [B, Keys, KeyHeads, E]
 * give [B, Queries, Heads, E], in the dtype of the queries. B may be left out of all three. Head h
 * uses key head h / (Heads / KeyHeads). A query that sees no key gives zeros. `options` may be
 * NULL. */
GANTRY_API gantry_value *gantry_attention(gantry_graph *graph, gantry_value *queries,
                                          gantry_value *keys, gantry_value *values,
                                          const gantry_attention_options *options);

#define GANTRY_MAX_WINDOW_RANK 3

/* How a window slides along each spatial axis. An axis of S elements gives
 * (S + before + after - (extent - 1) * dilation - 1) / stride + 1 results. */
typedef struct gantry_window {
    size_t struct_size;
    int64_t extents[GANTRY_MAX_WINDOW_RANK];   /* for a pool; a convolution has its weights' */
    int64_t strides[GANTRY_MAX_WINDOW_RANK];   /* 0 means 1 */
    int64_t dilations[GANTRY_MAX_WINDOW_RANK]; /* 0 means 1 */
    int64_t before[GANTRY_MAX_WINDOW_RANK];    /* padding */
    int64_t after[GANTRY_MAX_WINDOW_RANK];
} gantry_window;

/* Channels come last, after one to three fixed spatial axes: x [B, S..., C] and weights
 * [N, K..., C / Groups] give [B, O..., N], in the dtype of x. Data with channels first needs only a
 * transpose. The weights are not flipped, and padding is zeros. `window` may be NULL. */
GANTRY_API gantry_value *gantry_convolve(gantry_graph *graph, gantry_value *x,
                                         gantry_value *weights, const gantry_window *window);

/* Floats [B, S..., C] give [B, O..., C]. */
GANTRY_API gantry_value *gantry_pool(gantry_graph *graph, gantry_pooling pooling, gantry_value *x,
                                     const gantry_window *window);

/* ---- Schedulers and plans ---- */

/* `devices` is a list in the syntax of GANTRY_BACKENDS, or NULL for the runtime's selection. */
GANTRY_API gantry_status gantry_scheduler_create(gantry_runtime *runtime, const char *devices,
                                                 gantry_scheduler **scheduler);

/* Its devices, best first; valid until its end. Probes the plugins that it may use. */
GANTRY_API gantry_status gantry_scheduler_devices(gantry_scheduler *scheduler, size_t *count,
                                                  const char *const **names);

/* What a plan minimizes. */
typedef enum gantry_strategy {
    GANTRY_STRATEGY_AUTO = 0,       /* estimated time; a stated order of devices is obeyed */
    GANTRY_STRATEGY_PREFERRED = 1,  /* the same, obeying gantry_scheduler_prefer() */
    GANTRY_STRATEGY_BALANCED = 2,   /* the spread of compute time over the devices */
    GANTRY_STRATEGY_LOCALITY = 3,   /* bytes moved */
    GANTRY_STRATEGY_THROUGHPUT = 4, /* the slowest stage, with runs pipelined */
    GANTRY_STRATEGY_LATENCY = 5     /* the end of one run, with branches in parallel */
} gantry_strategy;

typedef enum gantry_level {
    GANTRY_LEVEL_NONE = 0,      /* a split for each op, and nothing is reused */
    GANTRY_LEVEL_BASIC = 1,     /* merged splits, and each transfer once */
    GANTRY_LEVEL_STANDARD = 2,  /* also fusion, reuse of memory, and copies behind compute */
    GANTRY_LEVEL_AGGRESSIVE = 3 /* also a search for a better placement */
} gantry_level;

typedef struct gantry_scheduler_options {
    size_t struct_size;
    gantry_strategy strategy;
    gantry_level level;
    int64_t offload_min_batch; /* 0 leaves it to each device */
    bool parallel;             /* independent splits run at the same time on different devices */
    bool overlap;              /* weights that are streamed are copied while earlier ops run */
    bool profile;              /* each step runs alone and is timed; later plans learn from it */
} gantry_scheduler_options;

/* Get the options, whose defaults come from the settings, change some, and set them. Like pins,
 * preferences and shards, they apply to the plans made afterwards. */
GANTRY_API gantry_status gantry_scheduler_get_options(gantry_scheduler *scheduler,
                                                      gantry_scheduler_options *options);
GANTRY_API gantry_status gantry_scheduler_set_options(gantry_scheduler *scheduler,
                                                      const gantry_scheduler_options *options);

/* Makes an op run on a device, or a constant or state live there; planning fails if it cannot. A
 * NULL device removes the pin or shard. Until then the scheduler keeps the value's graph alive. */
GANTRY_API gantry_status gantry_scheduler_pin(gantry_scheduler *scheduler,
                                              const gantry_value *value, const char *device);

/* Cuts a row-major constant matrix by rows, so that each device holds and multiplies its share. */
GANTRY_API gantry_status gantry_scheduler_shard(gantry_scheduler *scheduler,
                                                const gantry_value *weights, size_t count,
                                                const char *const *devices, const double *shares);

/* For the preferred strategy. `pattern` is a glob on the names of ops and of their constants and
 * state, or a class, as "class:attention". The latest match whose device can run the op wins. */
GANTRY_API gantry_status gantry_scheduler_prefer(gantry_scheduler *scheduler, const char *pattern,
                                                 const char *device);

/* Loads the constants of a worst-case graph and sets aside its working memory. Plans that need no
 * more, one at a time, then borrow it. */
GANTRY_API gantry_status gantry_scheduler_reserve(gantry_scheduler *scheduler,
                                                  const gantry_graph *graph);

/* Gives up what was reserved, forgets what profiles taught, and clears the state. Pins stay. */
GANTRY_API gantry_status gantry_scheduler_reset(gantry_scheduler *scheduler);

/* Sets all state to zeros. State that a failed run wrote is unusable until then. */
GANTRY_API gantry_status gantry_scheduler_clear_state(gantry_scheduler *scheduler);

/* Places the graph, loads its constants and allocates all memory. The graph is not changed, and may
 * be extended or released afterwards. */
GANTRY_API gantry_status gantry_plan_create(gantry_scheduler *scheduler, const gantry_graph *graph,
                                            gantry_plan **plan);

/* A variant is compiled when it first runs; this compiles them all now. */
GANTRY_API gantry_status gantry_plan_compile(gantry_plan *plan);

/* A size starts at its bound. Set sizes before writing the inputs that depend on them. */
GANTRY_API gantry_status gantry_plan_set_size(gantry_plan *plan, const char *name, int64_t value);

/* Copies row-major data into an input, where it stays for later runs. */
GANTRY_API gantry_status gantry_plan_write(gantry_plan *plan, const char *input, const void *data,
                                           size_t bytes);

/* Each run reads an input from the tensor, or writes an output to it: in place where the device
 * can. Its shape is the one at the current sizes. NULL ends the binding. */
GANTRY_API gantry_status gantry_plan_bind(gantry_plan *plan, const char *name,
                                          gantry_tensor *tensor);

/* Returns when the outputs are in host memory. */
GANTRY_API gantry_status gantry_plan_run(gantry_plan *plan);

/* Runs on a thread of its own; other calls on the plan wait for the run's end. Several plans of one
 * graph, started in turn, keep the stages of a pipeline busy. With state or a profile, this
 * first waits for the scheduler's other such runs. It returns only when nothing is left to
 * compile, which on a software device is at the end of a variant's first run. */
GANTRY_API gantry_status gantry_plan_start(gantry_plan *plan);

/* The result of the run that was started, or GANTRY_ERROR_TIMEOUT if it is still going. A negative
 * timeout never ends. */
GANTRY_API gantry_status gantry_plan_wait(gantry_plan *plan, double timeout_seconds);

/* Makes a run in progress on another thread end early, with GANTRY_ERROR_CANCELLED. */
GANTRY_API void gantry_plan_cancel(gantry_plan *plan);

/* The row-major data of an unbound output of the latest run, valid until the plan's next run or
 * its end. `bytes` may be NULL. */
GANTRY_API gantry_status gantry_plan_result(gantry_plan *plan, const char *output,
                                            const void **data, size_t *bytes);

typedef struct gantry_split_info {
    size_t struct_size;
    const char *device;
    const char *reason;
    size_t node_count;
    size_t group_count; /* after fusion */
    double estimated_seconds;
    size_t dependency_count;
    const size_t *dependencies; /* the splits whose results it reads */
    bool parallel;              /* by estimate, it runs beside a split on another device */
} gantry_split_info;

typedef struct gantry_node_info {
    size_t struct_size;
    const char *name; /* perhaps empty */
    const char *op;
    const char *reason;
    size_t split;
} gantry_node_info;

typedef struct gantry_transfer_info {
    size_t struct_size;
    const char *from; /* a device, or "host" */
    const char *to;
    const char *value;
    uint64_t bytes;      /* at the variant's bounds */
    size_t before_split; /* the split count, if it comes after the last */
    double estimated_seconds;
} gantry_transfer_info;

typedef struct gantry_memory_info {
    size_t struct_size;
    const char *device; /* or "host" */
    uint64_t constant_bytes;
    uint64_t state_bytes;
    uint64_t working_bytes; /* inputs, outputs, results and scratch */
} gantry_memory_info;

typedef struct gantry_plan_info {
    size_t struct_size;
    size_t split_count;
    const gantry_split_info *const *splits;
    size_t transfer_count;
    const gantry_transfer_info *const *transfers;
    size_t memory_count;
    const gantry_memory_info *const *memories;
    double estimated_seconds;
    uint64_t bytes_moved;
    size_t pipeline_depth; /* how many runs, of as many plans, keep its devices busy */
    size_t node_count;
    const gantry_node_info *const *nodes;
} gantry_plan_info;

/* What one run does at the current sizes. Valid until the plan's end. */
GANTRY_API gantry_status gantry_plan_describe(gantry_plan *plan, const gantry_plan_info **info);

/* The device that computes a value at the current sizes, or where it lives, which may be "host". */
GANTRY_API gantry_status gantry_plan_locate(gantry_plan *plan, const gantry_value *value,
                                            const char **device);

typedef struct gantry_counters {
    size_t struct_size;
    size_t splits;
    size_t transfers;
    uint64_t bytes_moved;
} gantry_counters;

/* What the latest run did. The caller sets `counters->struct_size`. */
GANTRY_API gantry_status gantry_plan_counters(gantry_plan *plan, gantry_counters *counters);

#ifdef __cplusplus
}
#endif

#endif
