/* Folds one file across ranks: each folds its slice of the first axis, and MPI reduces the
 * partials.
 *
 *     mpirun -n 3 fold_mpi FILE */
#include <gantry/arrays.h>

#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static const gantry_fold_kind kinds[] = {GANTRY_FOLD_COUNT, GANTRY_FOLD_SUM, GANTRY_FOLD_MEAN,
                                         GANTRY_FOLD_STD,   GANTRY_FOLD_MIN, GANTRY_FOLD_MAX,
                                         GANTRY_FOLD_ARGMAX};
enum { KIND_COUNT = sizeof kinds / sizeof *kinds };

/* The other ranks would wait for this one, so a failure ends them all. */
static void check(gantry_status status)
{
    if (status != GANTRY_OK) {
        fprintf(stderr, "fold_mpi: %s\n", gantry_error_message());
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
}

static gantry_partial fold_slice(const gantry_source *source, int rank, int ranks)
{
    int64_t rows = source->rank ? source->shape[0] : 1;
    gantry_range slice = {rows * rank / ranks, rows * (rank + 1) / ranks - rows * rank / ranks, 1};
    gantry_fold_options options = {.struct_size = sizeof options,
                                   .slice_rank = source->rank > 0,
                                   .slice = &slice,
                                   .partials = true};
    for (int i = 0; i < KIND_COUNT; i++) {
        options.kinds |= GANTRY_FOLD_BIT(kinds[i]);
    }
    gantry_partial partial = {0};
    if (slice.count) {
        gantry_runtime *runtime = NULL;
        gantry_fold *fold = NULL;
        check(gantry_runtime_create(NULL, &runtime));
        check(gantry_fold_run(runtime, source, &options, &fold));
        partial = gantry_fold_describe(fold)->partials[0];
        gantry_release(fold);
        gantry_release(runtime);
    }
    return partial;
}

/* An MPI operation. `earlier` comes from lower ranks, and positions count on from its end. */
static void merge(void *earlier, void *later, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count; i++) {
        gantry_partial total = ((const gantry_partial *)earlier)[i];
        check(gantry_partial_merge(&total, (const gantry_partial *)later + i));
        ((gantry_partial *)later)[i] = total;
    }
}

static gantry_partial reduce(const gantry_partial *own)
{
    MPI_Datatype type;
    MPI_Op in_order;
    gantry_partial total = {0};
    MPI_Type_contiguous(sizeof total, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(merge, false, &in_order);
    MPI_Reduce(own, &total, 1, type, in_order, 0, MPI_COMM_WORLD);
    MPI_Op_free(&in_order);
    MPI_Type_free(&type);
    return total;
}

static void print(const gantry_partial *total, gantry_dtype data)
{
    for (int i = 0; i < KIND_COUNT; i++) {
        gantry_number value;
        check(gantry_partial_value(total, kinds[i], &value));
        gantry_dtype dtype = gantry_fold_dtype(kinds[i], data);
        printf("%s ", gantry_fold_kind_name(kinds[i]));
        if (dtype == GANTRY_F64) {
            printf("%.17g\n", value.f64);
        } else if (dtype == GANTRY_I64) {
            printf("%" PRId64 "\n", value.i64);
        } else {
            printf("%" PRIu64 "\n", value.u64);
        }
    }
}

int main(int argc, char **argv)
{
    int provided;
    int rank;
    int ranks;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    check(argc == 2 ? GANTRY_OK : gantry_fail(GANTRY_ERROR_ARGUMENT, "it takes one file"));

    gantry_array_file *file = NULL;
    check(gantry_array_file_open(argv[1], NULL, &file));
    const gantry_source *source = gantry_array_file_source(file);
    gantry_partial own = fold_slice(source, rank, ranks);
    gantry_partial total = reduce(&own);
    if (rank == 0) {
        print(&total, source->dtype);
    }
    gantry_array_file_release(file);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
