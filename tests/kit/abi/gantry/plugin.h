/* The ABI between Gantry and its backends.
 *
 * A plugin is a file gantry-NAME.so that exports gantry_plugin_entry(). It never links libgantry,
 * so it uses the types of gantry.h but none of its functions. It needs three functions to start:
 * probe, supports and run. It never aborts, exits or prints, and keeps no global state: several
 * runtimes may use it at once.
 *
 * The core makes one call at a time to a device, from any thread; only `supports` and
 * `accepts_group` may be called alongside others.
 *
 * GANTRY_ERROR_DEVICE from `copy`, `run`, `launch`, `wait` or an allocation of device memory means
 * that the device is lost. From then on it gets only `wait`, `release`, `free` and `close`. */
#ifndef GANTRY_PLUGIN_H
#define GANTRY_PLUGIN_H

#include <gantry/gantry.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GANTRY_ABI_MAJOR 1
#define GANTRY_ABI_MINOR 0

/* ---- Work ---- */

typedef struct gantry_layout gantry_layout; /* see layout.h */

#define GANTRY_NO_BUFFER UINT32_MAX
#define GANTRY_FIXED (-1)
#define GANTRY_OUTSIDE (-1)

/* The core's buffers, and the whole values in them, start at multiples of this and are padded to
 * one. Views, and host memory that belongs to the caller, are aligned only to their element. */
#define GANTRY_ALIGNMENT 256

/* A strided view of a buffer. An extent may be 0. */
typedef struct gantry_operand {
    size_t struct_size;
    gantry_dtype dtype;
    int rank;
    int64_t shape[GANTRY_MAX_RANK];   /* the largest extents */
    int64_t strides[GANTRY_MAX_RANK]; /* in elements, signed; 0 where it is broadcast */
    int8_t sizes[GANTRY_MAX_RANK]; /* the run-time size that gives each extent, or GANTRY_FIXED */
    uint32_t buffer;               /* an index into the buffer table */
    int32_t producer;              /* the node of its group that computes it, or GANTRY_OUTSIDE */
    uint64_t offset;               /* of element 0, in bytes */
    bool constant;                 /* never changes during the plan's life */
    uint32_t value;                /* what it is a view of, if its split lists its values */
    /* If set, a whole packed matrix of f32 values, without strides: the right operand of a matmul,
     * or the table of a gather along axis 0. */
    const gantry_layout *layout;
    /* If not 0, what `choose_form` asked for. The buffer then holds what `prepare` wrote, and the
     * strides describe only its source. */
    uint64_t form;
} gantry_operand;

/* A window along one axis. At position i it covers i * stride - before + j * dilation, for j below
 * `extent`; what lies outside the operand is padding. */
typedef struct gantry_slide {
    int64_t positions;
    int64_t extent;
    int64_t stride;
    int64_t dilation;
    int64_t before;
} gantry_slide;

typedef struct gantry_attributes {
    size_t struct_size;
    int axis;
    gantry_reduction reduction;
    gantry_precision precision; /* never AUTO; a device may always be more precise */
    bool interleaved;
    bool causal;
    int64_t window;
    double scale;
    double epsilon;
    gantry_pooling pooling;
    gantry_slide slides[GANTRY_MAX_WINDOW_RANK];
    uint32_t statistics; /* a bit for each gantry_statistic of fold.h */
} gantry_attributes;

/* One op. The core has done all broadcasting, and the output overlaps no input but a scatter's
 * first. Views, concatenation and padding arrive as strides and as COPY nodes, so the output of a
 * COPY may be strided; other outputs are row-major at their largest extents.
 *
 *   elementwise   inputs of the output's shape. SELECT: condition, if true, if false
 *   IOTA          no inputs; rank 1
 *   REDUCE        x; the output has extent 1 along `axis`. Over nothing it gives 0, 1, the type's
 *                 highest or lowest value (infinite for floats), or index 0
 *   SCAN          x, along `axis`
 *   GATHER        table, indices, along `axis`
 *   SCATTER       destination (the output itself), indices of rank 1, updates, along `axis`
 *   MATMUL        a [..., M, K], b [..., N, K] -> [..., M, N], with equal leading axes
 *   SOFTMAX       x
 *   RMS_NORM      x, weight, of one shape; LAYER_NORM also has a bias
 *   ROPE          x [..., D], cosines [..., P], sines [..., P]
 *   ATTENTION     queries, keys, values and perhaps a mask, all of rank 4; `scale` is set
 *   CONVOLUTION   x [B, D, H, W, C], weights [N, the extents of `slides`, C / Groups] -> [M, N],
 *                 with a row for each of B and each position. Only B and M may be run-time sizes
 *   POOL          x [B, D, H, W, C] -> [M, C], in the same way
 *   SUMMARY       x [A, N, B] -> [S, A, B], with a row for each of `statistics`
 *
 * An index out of range touches no memory, and makes the run, or the next wait, return
 * GANTRY_ERROR_INDEX. */
typedef struct gantry_node {
    size_t struct_size;
    gantry_op op;
    int input_count;
    const gantry_operand *const *inputs;
    const gantry_operand *output;
    const gantry_attributes *attributes;
    const char *name; /* untrusted text, perhaps empty */
    bool escapes;     /* the output is read outside its group, so it must be stored */
} gantry_node;

#define GANTRY_GROUP_MAX_NODES 32
#define GANTRY_GROUP_MAX_ANCHORS 4

typedef enum gantry_group_kind {
    /* One node that is neither of the following. */
    GANTRY_GROUP_SINGLE = 0,
    /* Elementwise nodes of one shape, of rank 1 or more, with axes merged as far as all their
     * operands allow. An operand with a producer is that node's result, element for element. */
    GANTRY_GROUP_MAP = 1,
    /* In this order:
     *   prologue   at most one RMS_NORM or LAYER_NORM of [M, K], read only by the anchors;
     *   anchors    MATMULs of one left operand [M, K], each with its own [N, K]; or one
     *              CONVOLUTION or POOL, which has no prologue;
     *   epilogue   nodes that each read an anchor or an earlier epilogue node, row for row and
     *              column for column: elementwise [M, N]; ROPE [M, N / D, D] of its first operand,
     *              at most once on any path; RMS_NORM [M, N / D, D] of a MATMUL's f32 result,
     *              with D below N; SCATTER along axis 0 of updates [M, N], which nothing
     *              in the group reads.
     * The prologue has memory even if it does not escape, so that a device may run it apart. */
    GANTRY_GROUP_MATMUL = 2
} gantry_group_kind;

/* Nodes to run as one. Other than as stated above, a result that does not escape has no memory
 * (GANTRY_NO_BUFFER). Nothing that a group writes overlaps anything else that it reads or writes.
 */
typedef struct gantry_group {
    size_t struct_size;
    gantry_group_kind kind;
    int node_count;
    const gantry_node *const *nodes;
    int prologue_count;
    int anchor_count;
} gantry_group;

/* How long the contents of a value's memory matter. */
typedef enum gantry_lifetime {
    GANTRY_LIFETIME_SPLIT = 0, /* nothing after this split uses them */
    GANTRY_LIFETIME_RUN = 1,   /* a later split or copy does */
    /* These two keep their place, in all of a scheduler's plans, until their buffer is freed. A
     * constant is copied there once; the copies to a state replace all of it. */
    GANTRY_LIFETIME_CONSTANT = 2,
    GANTRY_LIFETIME_STATE = 3
} gantry_lifetime;

/* What operands are views of. One that is read before it is written was left by a copy or by an
 * earlier split. A constant is listed once for each operand. */
typedef struct gantry_split_value {
    size_t struct_size;
    gantry_operand whole; /* all of it, row-major; a dense constant has rank 1 */
    gantry_lifetime lifetime;
    gantry_dtype format; /* the block format of a packed matrix; otherwise its dtype */
} gantry_split_value;

/* A run-time size that the caller declared is its own base; others are multiples of one. */
typedef struct gantry_split_size {
    int64_t bound; /* 0 if there is no such size */
    int base;
} gantry_split_size;

/* Consecutive work for one device. Groups run in order: later ones reuse the memory of earlier
 * ones. It stays valid until the compiled split is released. */
typedef struct gantry_split {
    size_t struct_size;
    size_t group_count;
    const gantry_group *const *groups;
    /* Handles from `allocate`, fixed for the plan's life. For a device that works in host memory
     * they are addresses, and those of inputs and outputs may change between launches. */
    size_t buffer_count;
    void *const *buffers;
    /* The run-time sizes, as GANTRY_MAX_SIZES int64_t at the start of this buffer. */
    uint32_t parameter_buffer;
    /* As many bytes as `measure` asked for. Other splits overwrite them between launches. */
    uint32_t scratch_buffer;
    /* Only for `compile`, and with GANTRY_PLUGIN_NEEDS_VALUES. */
    size_t value_count;
    const gantry_split_value *const *values;
    const gantry_split_size *sizes; /* GANTRY_MAX_SIZES of them */
    const void *scheduler;          /* the same for all splits that may share constants and state */
} gantry_split;

typedef enum gantry_queue { GANTRY_QUEUE_COMPUTE = 0, GANTRY_QUEUE_COPY = 1 } gantry_queue;

/* A point in one of a device's queues, each of which runs in order. The plugin numbers the points
 * from 1; ticket 0 is always complete. Events need no release. */
typedef struct gantry_event {
    gantry_queue queue;
    uint64_t ticket;
} gantry_event;

typedef struct gantry_launch {
    size_t struct_size;
    void *const *buffers;
    const int64_t *sizes; /* the host's copy of the run-time sizes */
    const int *cancel;    /* see gantry_launch_cancelled() */
    gantry_event after;   /* start no sooner than this */
} gantry_launch;

typedef enum gantry_direction {
    GANTRY_TO_DEVICE = 0,
    GANTRY_TO_HOST = 1,
    GANTRY_WITHIN_DEVICE = 2 /* only for a device that exports or imports */
} gantry_direction;

typedef struct gantry_copy {
    size_t struct_size;
    gantry_direction direction;
    void *buffer;
    uint64_t offset;
    void *host; /* pinned or not; the core leaves it alone until the copy is done */
    uint64_t bytes;
    gantry_queue queue;
    gantry_event after;
    void *source; /* within the device, this buffer takes the place of `host` */
    uint64_t source_offset;
} gantry_copy;

typedef enum gantry_memory_kind {
    GANTRY_MEMORY_DEVICE = 0,
    GANTRY_MEMORY_PINNED = 1,   /* host memory that copies quickly; the handle is its address */
    GANTRY_MEMORY_EXPORTED = 2, /* these two are only ever freed */
    GANTRY_MEMORY_IMPORTED = 3
} gantry_memory_kind;

/* Memory of one device that another can copy from. The exporter copies into it, the host waits for
 * that, and then the importer copies out of it. The importer frees its buffer first. */
typedef struct gantry_shared_memory {
    size_t struct_size;
    gantry_transport transport;
    uint64_t bytes; /* the exporter may round this up */
    int fd;         /* OPAQUE_FD: a dedicated allocation; an import that succeeds takes it over */
    void *device;   /* PEER: the exporter and its buffer, which the core fills in */
    void *buffer;
} gantry_shared_memory;

static inline int64_t gantry_operand_extent(const gantry_operand *operand, int axis,
                                            const int64_t *sizes)
{
    return operand->sizes[axis] == GANTRY_FIXED ? operand->shape[axis]
                                                : sizes[operand->sizes[axis]];
}

/* For devices that work in host memory. */
static inline void *gantry_operand_address(const gantry_operand *operand,
                                           const gantry_launch *launch)
{
    return (char *)launch->buffers[operand->buffer] + operand->offset;
}

/* Long work checks this now and then, and returns GANTRY_ERROR_CANCELLED. */
static inline bool gantry_launch_cancelled(const gantry_launch *launch)
{
    return __atomic_load_n(launch->cancel, __ATOMIC_RELAXED) != 0;
}

/* ---- Services of the host ---- */

/* `member` is below the host's `threads`, and no two tasks of one call run with the same at once.
 */
typedef void gantry_task(void *context, size_t item, int member);

/* Valid from `probe` until `finish` returns, on any thread. */
typedef struct gantry_host gantry_host;
struct gantry_host {
    size_t struct_size;
    int threads;
    uint64_t memory_bytes;   /* of the machine */
    uint64_t l1_cache_bytes; /* these two are for the data of one core, and 0 if unknown */
    uint64_t l2_cache_bytes;
    const char *processor;    /* its model name */
    const char *cache_folder; /* may not exist yet; NULL if there is none */

    /* Sets the calling thread's error message and returns `status`. */
    gantry_status (*fail)(gantry_status status, const char *format, ...) GANTRY_PRINTF(2, 3);
    void (*log)(const gantry_host *host, gantry_log_level level, const char *format, ...)
        GANTRY_PRINTF(3, 4);
    /* A line in the GANTRY_TRACE file, for the moment before a step that could crash. */
    void (*trace)(const gantry_host *host, const char *format, ...) GANTRY_PRINTF(2, 3);
    /* The value of a declared setting, without surrounding spaces; NULL if unset. */
    const char *(*setting)(const gantry_host *host, const char *key);
    /* Only during `probe`. `device` is passed to the plugin's other functions. The capabilities
     * are copied, but their strings must last until `finish`. */
    gantry_status (*add_device)(const gantry_host *host, const gantry_capabilities *capabilities,
                                void *device);
    /* Runs items 0 to count - 1 on the team of threads and returns when all are done. The caller
     * is member 0. Each member starts on its own contiguous share, in order, and then takes items
     * from the others, so a task must never wait for another. If the team is in use, the caller
     * runs them all. */
    void (*parallel)(const gantry_host *host, size_t count, gantry_task *task, void *context);
    /* Decodes one row of a packed matrix. */
    void (*decode_row)(const gantry_layout *layout, const void *matrix, int64_t columns,
                       int64_t row, float *values);
};

/* ---- The plugin ---- */

enum {
    /* Nothing of the plugin runs after `finish`, so its file may be unmapped. */
    GANTRY_PLUGIN_UNMAPPABLE = 1,
    /* It finds only GPUs and software devices. On a machine without a GPU, its drivers are then
     * started only to list devices, or when it is named. */
    GANTRY_PLUGIN_NEEDS_GPU = 2,
    /* Its splits list their values, as a plugin needs that hands them to a graph compiler. */
    GANTRY_PLUGIN_NEEDS_VALUES = 4,
    /* It is probed when the runtime is created, as something waits for that or for `finish`. */
    GANTRY_PLUGIN_EAGER = 8,
    /* Its driver does not survive its own exit handlers. Ahead of those, exit() waits up to two
     * seconds for its devices. Then it may still be asked about ops and splits, but gets no call to
     * open, allocate, copy, compile, launch, wait, free, release, close or finish. */
    GANTRY_PLUGIN_ENDS_AT_EXIT = 16
};

typedef struct gantry_plugin {
    size_t struct_size;
    uint32_t abi_major;
    uint32_t abi_minor;
    const char *name; /* the NAME of its file */
    uint32_t flags;
    /* NULL, or pairs of a key and its help, ending in NULL. "ISA" is GANTRY_<NAME>_ISA. */
    const char *const *settings;

    /* Adds its devices, without creating contexts, and may set `state` for `finish`. On failure it
     * frees everything, and the message becomes the plugin's reason; GANTRY_ERROR_SETTING, for a
     * bad value of a setting, fails the caller too. */
    gantry_status (*probe)(const gantry_host *host, void **state);
    /* Judges by op, types, shapes and strides; buffers are not assigned yet. False for an op that
     * it does not know. */
    bool (*supports)(void *device, const gantry_node *node);
    /* Runs one node to its end. Not needed by a plugin that compiles splits. */
    gantry_status (*run)(void *device, const gantry_node *node, const gantry_launch *launch);

    /* Life. A device is opened before its first work. `available` starts as its memory_bytes, and
     * may be lowered to what is free. */
    gantry_status (*open)(void *device, uint64_t *available);
    void (*close)(void *device);
    void (*finish)(void *state);

    /* Memory: all three, or none for a device that works in host memory. `allocate` may answer
     * GANTRY_ERROR_UNSUPPORTED for pinned memory. `done` starts as ticket 0, here and in `launch`,
     * so synchronous work leaves it alone. */
    gantry_status (*allocate)(void *device, gantry_memory_kind kind, uint64_t bytes, void **buffer);
    void (*free)(void *device, gantry_memory_kind kind, void *buffer);
    gantry_status (*copy)(void *device, const gantry_copy *copy, gantry_event *done);

    /* Compiled splits: these three or none. Launching allocates nothing. */
    gantry_status (*compile)(void *device, const gantry_split *split, void **program);
    gantry_status (*launch)(void *device, void *program, const gantry_launch *launch,
                            gantry_event *done);
    void (*release)(void *device, void *program);
    /* The scratch that a split needs. Its operands are final, but the buffer table is not filled
     * in yet. Called for every variant, so it should be quick. */
    gantry_status (*measure)(void *device, const gantry_split *split, uint64_t *scratch_bytes);
    /* Whether it runs a group of several nodes, each of which it supports, as one. If not, or
     * without this function, each node arrives as a group of its own. */
    bool (*accepts_group)(void *device, const gantry_group *group);

    /* Asynchronous work. Returns GANTRY_ERROR_TIMEOUT if the event is not reached in time, and
     * otherwise, once, the first error of the work up to it. */
    gantry_status (*wait)(void *device, gantry_event event, uint64_t timeout_ns);

    /* Direct transports, as the capabilities list them. Exporting allocates. Either may answer
     * GANTRY_ERROR_UNSUPPORTED; the core then stages, as it does if a test pattern arrives wrong.
     */
    gantry_status (*export_memory)(void *device, gantry_shared_memory *shared, void **buffer);
    gantry_status (*import_memory)(void *device, const gantry_shared_memory *shared, void **buffer);

    /* Both or neither, for a device that works in host memory and would rearrange weights once.
     * `choose_form` is asked about a MATMUL or CONVOLUTION whose second input is a dense constant,
     * alongside other calls. It gives 0 to read that as it is, or else a number of its own and the
     * bytes needed. Nodes with equal forms of equal views share what `prepare` writes. If the plan
     * already holds the view in a form, the operand's `form` is that one. A node that is not asked
     * about gets its weights as they are. */
    uint64_t (*choose_form)(void *device, const gantry_node *node, uint64_t *bytes);
    void (*prepare)(void *device, const gantry_operand *weights, const void *first_element,
                    void *prepared);
} gantry_plugin;

/* The one exported function. It gets the host's ABI version, touches no driver, and returns a table
 * that lasts as long as the file is loaded, or NULL if it cannot serve that version. */
typedef const gantry_plugin *gantry_plugin_entry_function(uint32_t abi_major, uint32_t abi_minor);
GANTRY_API gantry_plugin_entry_function gantry_plugin_entry;

#ifdef __cplusplus
}
#endif

#endif
