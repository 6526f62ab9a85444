#include "tools/fold.h"

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>

#define PROGRESS_SECONDS 0.2

typedef struct progress {
    double start;
    double shown;
    size_t element_bytes;
} progress;

static bool show_fold_progress(void *context, int64_t done, int64_t total)
{
    progress *self = context;
    double now = seconds_now();
    if (now - self->shown > PROGRESS_SECONDS) {
        uint64_t bytes = (uint64_t)done * self->element_bytes;
        show_progress("folded %s of %s, at %.1f GB/s", show_bytes(bytes).text,
                      show_bytes((uint64_t)total * self->element_bytes).text,
                      (double)bytes / (now - self->start) * 1e-9);
        self->shown = now;
    }
    return true;
}

static gantry_status write_results(const fold_request *request, gantry_dtype dtype,
                                   const gantry_fold_info *info)
{
    for (size_t i = 0; i < request->kind_count; i++) {
        gantry_fold_kind kind = request->kinds[i];
        char path[PATH_MAX + 32];
        snprintf(path, sizeof path, "%s/%s.npy", request->folder, gantry_fold_kind_name(kind));
        TRY(write_array(path, gantry_fold_dtype(kind, dtype), info->rank, info->shape,
                        info->values[kind]));
    }
    return GANTRY_OK;
}

static gantry_status report(const invocation *call, const fold_request *request, gantry_dtype dtype,
                            const gantry_fold_info *info)
{
    clear_progress();
    TRY(request->folder ? write_results(request, dtype, info) : GANTRY_OK);
    if (call->json) {
        return print_fold_json(request, dtype, info);
    }
    print_fold_text(request, dtype, info);
    return GANTRY_OK;
}

static gantry_status fold_source(invocation *call, const fold_request *request,
                                 const gantry_source *source)
{
    /* Before the work, which may be long. */
    if (request->folder && mkdir(request->folder, 0777) != 0 && errno != EEXIST) {
        return gantry_fail(GANTRY_ERROR_FILE, "cannot make %s: %s", request->folder,
                           strerror(errno));
    }
    TRY(start_runtime(call));
    progress shown = {seconds_now(), seconds_now(),
                      gantry_dtype_describe(source->dtype)->block_bytes};
    gantry_fold_options options = request->fold;
    options.progress = show_fold_progress;
    options.progress_context = &shown;
    gantry_fold *fold = NULL;
    TRY(gantry_fold_run(call->runtime, source, &options, &fold));
    gantry_status status = report(call, request, source->dtype, gantry_fold_describe(fold));
    gantry_release(fold);
    return status;
}

gantry_status run_fold(invocation *call)
{
    fold_request request = {.file.struct_size = sizeof request.file,
                            .fold.struct_size = sizeof request.fold};
    const char *axes = NULL;
    const char *slice = NULL;
    const char *dtype = NULL;
    const char *shape = NULL;
    int64_t offset = 0;
    int64_t chunk_bytes = 0;
    const command_option options[] = {
        {"array", "NAME", "which array of a safetensors, GGUF or .tet file",
         .text = &request.file.name},
        {"axis", "A,...", "fold along these axes (default: all)", .text = &axes},
        {"slice", "S", "fold only a slice, as 10:20,:,::2", .text = &slice},
        {"preview", "N", "also print the first N values", .integer = &request.fold.preview,
         .most = 1e6},
        {"output-dir", "DIR", "write each result as DIR/KIND.npy", .text = &request.folder},
        {"devices", "LIST", "share the work among these, as cuda,cpu",
         .text = &request.fold.devices},
        {"chunk", "BYTES", "the most in one chunk", .integer = &chunk_bytes, .least = 1,
         .most = 1 << 27},
        {"dtype", "T", "the file is raw values of this type", .text = &dtype},
        {"shape", "N,...", "the shape of a raw file (default: one axis)", .text = &shape},
        {"offset", "BYTES", "where a raw file's values start", .integer = &offset, .most = 0x1p53},
        {"big-endian", NULL, "a raw file is big-endian", .flag = &request.file.big_endian},
        {0},
    };
    TRY(parse_options(call, options));
    TRY(parse_kinds(call->operands[0], &request));
    TRY(parse_dtype(dtype, &request));
    TRY(parse_shape(shape, &request));
    if (!dtype && (shape || offset || request.file.big_endian)) {
        return gantry_fail(WRONG_USAGE, "--shape, --offset and --big-endian need --dtype");
    }
    request.file.offset = (uint64_t)offset;
    request.fold.chunk_bytes = (uint64_t)chunk_bytes;

    gantry_array_file *file = NULL;
    TRY(gantry_array_file_open(call->operands[1], &request.file, &file));
    const gantry_source *source = gantry_array_file_source(file);
    gantry_status status = parse_slice(slice, source, &request);
    status = status == GANTRY_OK ? parse_axes(axes, source, &request) : status;
    status = status == GANTRY_OK ? fold_source(call, &request, source) : status;
    gantry_array_file_release(file);
    return status;
}
