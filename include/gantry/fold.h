/* Folds: statistics of arrays of any size, in one pass, on any number of devices.
 *
 *   source -> chunks -> a plan on each device -> partials, merged in order -> values
 *
 * Errors, handles and structs are as in gantry.h. arrays.h makes sources of files. */
#ifndef GANTRY_FOLD_H
#define GANTRY_FOLD_H

#include <gantry/gantry.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Kinds and partials ---- */

/* NaN, ties and empty input are treated as NumPy treats them. */
typedef enum gantry_fold_kind {
    GANTRY_FOLD_COUNT = 0,
    GANTRY_FOLD_SUM = 1, /* of integers: exact, or GANTRY_ERROR_LIMIT */
    GANTRY_FOLD_MEAN = 2,
    GANTRY_FOLD_MIN = 3, /* of nothing, these four are GANTRY_ERROR_SHAPE */
    GANTRY_FOLD_MAX = 4,
    GANTRY_FOLD_ARGMIN = 5, /* counts through the folded axes of the slice, in row-major order */
    GANTRY_FOLD_ARGMAX = 6,
    GANTRY_FOLD_VAR = 7, /* divided by the count */
    GANTRY_FOLD_STD = 8,
    GANTRY_FOLD_PRODUCT = 9,
    GANTRY_FOLD_L1 = 10,
    GANTRY_FOLD_L2 = 11,
    GANTRY_FOLD_NAN_MEAN = 12, /* these two leave NaN out */
    GANTRY_FOLD_NAN_STD = 13,
    GANTRY_FOLD_NAN_COUNT = 14,
    GANTRY_FOLD_INF_COUNT = 15,
    GANTRY_FOLD_ANY_NAN = 16,
    GANTRY_FOLD_ANY_INF = 17,
    GANTRY_FOLD_ALL_FINITE = 18
} gantry_fold_kind;

#define GANTRY_FOLD_KIND_LIMIT 32 /* every kind is below this, so a set of them is a uint32_t */
#define GANTRY_FOLD_BIT(kind) (UINT32_C(1) << (kind))

/* "nan_mean"; NULL for a number that is no kind. */
GANTRY_API const char *gantry_fold_kind_name(gantry_fold_kind kind);

/* What a kind gives for data of a dtype. Sum, min and max are f64 for floats, i64 for signed
 * integers and u64 for the rest. Counts and positions are i64, tests bool, and all others f64. */
GANTRY_API gantry_dtype gantry_fold_dtype(gantry_fold_kind kind, gantry_dtype data);

typedef union gantry_number {
    double f64;
    int64_t i64;
    uint64_t u64;
    bool boolean;
} gantry_number;

/* All that is kept of some values. It has no pointers and never grows, so it may be stored or sent
 * as bytes. All zeros is the partial of nothing. Fields that its kinds do not need mean nothing. */
typedef struct gantry_partial {
    uint32_t kinds;     /* a set of GANTRY_FOLD_BIT */
    gantry_dtype dtype; /* of `min` and `max`: f64, i64 or u64 */
    int64_t count;
    int64_t nan_count;
    int64_t inf_count;
    double sum;        /* of the values that `nan_count` does not count */
    double deviations; /* their squared distances from their mean, summed */
    double magnitudes; /* the sum of |x| */
    double squares;
    double product; /* times 2 to the power of `product_exponent` */
    double product_exponent;
    gantry_number min;
    gantry_number max;
    int64_t argmin;
    int64_t argmax;
    uint64_t exact_sum[2]; /* of integers: 128 bits in two's complement, the low word first */
} gantry_partial;

/* Makes `total` the partial of its values followed by those of `next`, for the kinds that both
 * have. Floats, signed and unsigned integers do not mix. */
GANTRY_API gantry_status gantry_partial_merge(gantry_partial *total, const gantry_partial *next);

/* Sets the member that gantry_fold_dtype() names. */
GANTRY_API gantry_status gantry_partial_value(const gantry_partial *partial, gantry_fold_kind kind,
                                              gantry_number *value);

/* ---- Sources ---- */

enum {
    /* The data is an unmodified mapping of a file, so its pages may be dropped once read. */
    GANTRY_SOURCE_MAPPED_FILE = 1,
    GANTRY_SOURCE_BIG_ENDIAN = 2
};

/* An array of a dense dtype, in memory or behind a callback. */
typedef struct gantry_source {
    size_t struct_size;
    gantry_dtype dtype;
    int rank;
    const int64_t *shape;
    uint32_t flags;

    const void *data;       /* need not be aligned; NULL if there is a callback */
    const int64_t *strides; /* in elements, signed; NULL for row-major */

    /* Writes a box of the array, in row-major order. It is called from several threads at once. A
     * failure, made with gantry_fail(), ends the fold. */
    gantry_status (*read)(void *context, const int64_t *start, const int64_t *count, void *values);
    void *context;
    /* NULL, or the shape of the tiles that `read` decodes. No box then crosses the edge of one. */
    const int64_t *tile;
} gantry_source;

/* ---- Folds ---- */

typedef struct gantry_fold gantry_fold; /* the results; freed by gantry_release() */

/* `count` indices from `start` on, `step` apart. The step may be negative; 0 means 1. */
typedef struct gantry_range {
    int64_t start;
    int64_t count;
    int64_t step;
} gantry_range;

typedef struct gantry_fold_options {
    size_t struct_size;
    uint32_t kinds; /* a set of GANTRY_FOLD_BIT */
    uint32_t axes;  /* a bit for each axis to fold; 0 for all */
    int slice_rank; /* `slice` has a range for this many leading axes; the others are whole */
    const gantry_range *slice;
    /* In the syntax of GANTRY_BACKENDS, or NULL for the runtime's selection. Devices that are named
     * share the work. Without names, the CPU is joined by others only if they should help. */
    const char *devices;
    uint64_t chunk_bytes; /* the most in a chunk; 0 for the default */
    int64_t preview;      /* how many of the slice's first values to keep */
    bool partials;        /* give partials, to merge with others, in place of values */
    /* Called on the caller's thread between chunks, with the values done and in all. Returning
     * false ends the fold with GANTRY_ERROR_CANCELLED. It must not shut the runtime down. May be
     * NULL. */
    bool (*progress)(void *context, int64_t done, int64_t total);
    void *progress_context;
} gantry_fold_options;

/* Returns when the fold is done. Several may run at once. */
GANTRY_API gantry_status gantry_fold_run(gantry_runtime *runtime, const gantry_source *source,
                                         const gantry_fold_options *options, gantry_fold **fold);

typedef struct gantry_fold_share {
    size_t struct_size;
    const char *device;
    int64_t chunks;
} gantry_fold_share;

typedef struct gantry_fold_info {
    size_t struct_size;
    /* The shape of the results: the slice's, without the folded axes. */
    int rank;
    const int64_t *shape;
    int64_t cells; /* the product of the shape */
    /* For each kind asked for, row-major values of gantry_fold_dtype(); or else the partials. */
    const void *values[GANTRY_FOLD_KIND_LIMIT];
    const gantry_partial *partials;
    /* In row-major order, with the dtype that GANTRY_FOLD_MIN gives. */
    int64_t preview_count;
    const gantry_number *preview;

    /* The route. */
    const char *requested; /* the list of devices that applied, or "auto" */
    size_t share_count;    /* of the devices that folded a chunk */
    const gantry_fold_share *const *shares;
    const char *fallback_reason; /* why devices were passed over or dropped; or NULL */
    bool pipelined;              /* a chunk was read and uploaded while another was folded */
    int64_t chunks;
    uint64_t bytes_read; /* from the source, as decoded */
} gantry_fold_info;

/* Valid as long as the fold. */
GANTRY_API const gantry_fold_info *gantry_fold_describe(const gantry_fold *fold);

/* ---- The op that folds a chunk ---- */

typedef enum gantry_statistic {
    GANTRY_STATISTIC_SUM = 0, /* if NAN_COUNT is asked for too, these two leave NaN out */
    GANTRY_STATISTIC_DEVIATIONS = 1,
    GANTRY_STATISTIC_MAGNITUDES = 2,
    GANTRY_STATISTIC_SQUARES = 3,
    GANTRY_STATISTIC_PRODUCT = 4, /* a device may divide the product between these as it likes */
    GANTRY_STATISTIC_PRODUCT_EXPONENT = 5,
    GANTRY_STATISTIC_MIN = 6,
    GANTRY_STATISTIC_MAX = 7,
    GANTRY_STATISTIC_ARGMIN = 8,
    GANTRY_STATISTIC_ARGMAX = 9,
    GANTRY_STATISTIC_NAN_COUNT = 10,
    GANTRY_STATISTIC_INF_COUNT = 11
} gantry_statistic;

/* GANTRY_OP_SUMMARY. x [A, N, B], with fixed extents, gives [S, A, B]: the S statistics whose bits
 * are set, in their order, of each N values. They are the fields of gantry_partial, computed in
 * `dtype`, which is f64 or f32. */
GANTRY_API gantry_value *gantry_summary(gantry_graph *graph, gantry_value *x, uint32_t statistics,
                                        gantry_dtype dtype);

#ifdef __cplusplus
}
#endif

#endif
