/* Tells the formats apart, and opens raw files and the tensors of model files. */
#include "models/arrays/arrays.h"

#include "models/files/gguf.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { LARGEST_BLOCK = 256 };

void array_describe(gantry_array_file *self, const stored_tensor *stored, const void *data)
{
    memcpy(self->shape, stored->shape, sizeof self->shape);
    self->source = (gantry_source){.struct_size = sizeof self->source,
                                   .dtype = stored->dtype,
                                   .rank = stored->rank,
                                   .shape = self->shape,
                                   .flags = data ? GANTRY_SOURCE_MAPPED_FILE : 0,
                                   .data = data,
                                   .context = self};
}

/* Where the system can, it then reads a cold file in large pieces, which also map far quicker. */
static void ask_for_large_pages(const mapping *file)
{
    if (file) {
        madvise((void *)file->bytes.data, file->bytes.size, MADV_HUGEPAGE);
    }
}

void name_list_add(name_list *names, span name)
{
    size_t used = strlen(names->text);
    if (used + 100 < sizeof names->text) {
        sprintf(names->text + used, "%s%.*s", names->count ? ", " : ": ", SHOW(name));
    } else if (strcmp(names->text + used - 5, ", ...") != 0) {
        sprintf(names->text + used, ", ...");
    }
    names->count++;
}

gantry_status name_list_refuse(const name_list *names, const char *wanted)
{
    if (!names->count) {
        return FAIL(GANTRY_ERROR_FILE, "it holds no array");
    }
    return wanted ? FAIL(GANTRY_ERROR_ARGUMENT, "no array is named '%.200s'; it has %zu%s", wanted,
                         names->count, names->text)
                  : FAIL(GANTRY_ERROR_ARGUMENT, "name one of its %zu arrays%s", names->count,
                         names->text);
}

gantry_status for_each_run(int rank, const int64_t *shape, const int64_t *start,
                           const int64_t *count, run_taker *take, void *context)
{
    int outer = rank;
    int64_t length = 1;
    int64_t runs = 1;
    for (bool is_whole = true; outer > 0 && is_whole; is_whole = count[outer] == shape[outer]) {
        length *= count[--outer];
    }
    for (int axis = 0; axis < outer; axis++) {
        runs *= count[axis];
    }
    for (int64_t run = 0; run < runs; run++) {
        int64_t first = 0;
        for (int64_t axis = rank - 1, stride = 1, rest = run; axis >= 0; stride *= shape[axis--]) {
            first += (start[axis] + (axis < outer ? rest % count[axis] : 0)) * stride;
            rest /= axis < outer ? count[axis] : 1;
        }
        TRY(take(context, (uint64_t)first, (uint64_t)length));
    }
    return GANTRY_OK;
}

typedef struct block_reader {
    gantry_dtype dtype;
    const char *data;
    float *values;
} block_reader;

static gantry_status decode_run(void *context, uint64_t first, uint64_t count)
{
    block_reader *reader = context;
    const gantry_dtype_info *type = gantry_dtype_describe(reader->dtype);
    while (count) {
        const char *data = reader->data + first / type->block_values * type->block_bytes;
        uint64_t skipped = first % type->block_values;
        uint64_t taken = skipped ? 0 : count - count % type->block_values;
        if (taken) {
            TRY(gantry_dtype_decode(reader->dtype, data, taken, reader->values));
        } else {
            float block[LARGEST_BLOCK];
            taken = count < type->block_values - skipped ? count : type->block_values - skipped;
            TRY(gantry_dtype_decode(reader->dtype, data, type->block_values, block));
            memcpy(reader->values, block + skipped, taken * sizeof *block);
        }
        reader->values += taken;
        first += taken;
        count -= taken;
    }
    return GANTRY_OK;
}

static gantry_status read_blocks(void *context, const int64_t *start, const int64_t *count,
                                 void *values)
{
    const gantry_array_file *self = context;
    block_reader reader = {self->blocks->dtype, archive_data(&self->tensors, self->blocks), values};
    return for_each_run(self->source.rank, self->shape, start, count, decode_run, &reader);
}

static gantry_status choose_tensor(gantry_array_file *self, const char *name)
{
    archive *tensors = &self->tensors;
    const stored_tensor *stored = name && tensors->count ? archive_take(tensors, name)
                                  : tensors->count == 1  ? tensors->tensors
                                                         : NULL;
    if (!stored) {
        name_list names = {0};
        for (const stored_tensor *each = tensors->tensors; each && names.count < tensors->count;
             each++) {
            name_list_add(&names, (span){each->name, strlen(each->name)});
        }
        return name_list_refuse(&names, name);
    }
    ask_for_large_pages(stored->file);
    bool is_dense = gantry_dtype_describe(stored->dtype)->block_values == 1;
    array_describe(self, stored, is_dense ? archive_data(tensors, stored) : NULL);
    if (!is_dense) {
        self->blocks = stored;
        self->source.dtype = GANTRY_F32;
        self->source.read = read_blocks;
    }
    return GANTRY_OK;
}

static gantry_status read_gguf(gantry_array_file *self)
{
    gguf header;
    gantry_status status = gguf_open(self->path, &header);
    status = status == GANTRY_OK ? gguf_read_tensors(&header, &self->tensors) : status;
    gguf_close(&header);
    return status;
}

static bool has_suffix(const char *path, const char *suffix)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, suffix) == 0;
}

/* The content decides. Failing that, the name chooses the reader that says what is wrong. */
static gantry_status open_with_header(gantry_array_file *self, const char *name)
{
    static const char *const suffixes[] = {".npy", ".tet", ".gguf", ".safetensors", ".npz"};
    enum { NPY, TET, GGUF, SAFETENSORS, NPZ, UNKNOWN };
    TRY(mapping_open(self->path, &self->file));
    span bytes = self->file->bytes;
    int format = span_starts_with(bytes, NPY_MAGIC)                          ? NPY
                 : span_starts_with(bytes, TET_MAGIC)                        ? TET
                 : span_starts_with(bytes, "GGUF")                           ? GGUF
                 : bytes.size > 8 && !memcmp(bytes.data + 4, "\0\0\0\0{", 5) ? SAFETENSORS
                                                                             : UNKNOWN;
    for (int i = 0; format == UNKNOWN && i < UNKNOWN; i++) {
        format = has_suffix(self->path, suffixes[i]) ? i : format;
    }
    switch (format) {
    case NPY:
    case NPZ:
        return name ? FAIL(GANTRY_ERROR_ARGUMENT, "a .npy file has one array, without a name")
                    : npy_open(self);
    case TET:
        return tet_open(self, name);
    case UNKNOWN:
        return FAIL(GANTRY_ERROR_FILE, "no header of a .npy, safetensors, GGUF or .tet file; "
                                       "for raw values, give their dtype");
    default:
        TRY(format == GGUF ? read_gguf(self) : safetensors_open(self->path, &self->tensors));
        return choose_tensor(self, name);
    }
}

static gantry_status measure_raw(const gantry_array_options *options, uint64_t bytes,
                                 stored_tensor *stored)
{
    const gantry_dtype_info *type = gantry_dtype_describe(options->dtype);
    if (!type || type->block_values > 1 || options->rank < 0 || options->rank > GANTRY_MAX_RANK ||
        (options->rank && !options->shape)) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "raw values need a dense dtype, and up to %d axes",
                    GANTRY_MAX_RANK);
    }
    *stored = (stored_tensor){.dtype = options->dtype,
                              .rank = options->rank ? options->rank : 1,
                              .shape = {(int64_t)(bytes / type->block_bytes)}};
    for (int axis = 0; axis < options->rank; axis++) {
        stored->shape[axis] = options->shape[axis];
    }
    TRY(stored_tensor_measure(stored));
    if (!options->rank && stored->bytes != bytes) {
        return FAIL(GANTRY_ERROR_FILE, "truncated: %" PRIu64 " bytes are not whole %s values",
                    bytes, type->name);
    }
    if (stored->bytes > bytes) {
        return FAIL(GANTRY_ERROR_FILE,
                    "truncated: %" PRIu64 " of the data's %" PRIu64 " bytes are there", bytes,
                    stored->bytes);
    }
    return GANTRY_OK;
}

static gantry_status open_raw(gantry_array_file *self, const gantry_array_options *options)
{
    /* An empty file cannot be mapped, but is a valid array. */
    struct stat status;
    bool is_empty = stat(self->path, &status) == 0 && S_ISREG(status.st_mode) && !status.st_size;
    TRY(is_empty ? GANTRY_OK : mapping_open(self->path, &self->file));
    span bytes = is_empty ? (span){"", 0} : self->file->bytes;
    if (!options->offset && span_starts_with(bytes, NPY_MAGIC)) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "a .npy file states its own dtype and shape");
    }
    if (options->offset > bytes.size) {
        return FAIL(GANTRY_ERROR_FILE, "truncated: the offset is past the file's %zu bytes",
                    bytes.size);
    }
    stored_tensor stored;
    TRY(measure_raw(options, bytes.size - options->offset, &stored));
    array_describe(self, &stored, bytes.data + options->offset);
    self->source.flags |= options->big_endian ? GANTRY_SOURCE_BIG_ENDIAN : 0;
    return GANTRY_OK;
}

static gantry_status open_any(gantry_array_file *self, const gantry_array_options *options)
{
    if (options->raw) {
        return open_raw(self, options);
    }
    if (!path_is_folder(self->path)) {
        return open_with_header(self, options->name);
    }
    char folder[PATH_MAX];
    TRY(folder_resolve(self->path, folder));
    TRY(safetensors_open_folder(folder, &self->tensors));
    return choose_tensor(self, options->name);
}

gantry_status gantry_array_file_open(const char *path, const gantry_array_options *options,
                                     gantry_array_file **file)
{
    if (!path || !file) {
        return FAIL_NULL();
    }
    gantry_array_options own;
    TRY(copy_options(&own, sizeof own, options));
    gantry_array_file *opened = calloc(1, sizeof *opened);
    if (opened) {
        opened->path = strdup(path);
    }
    gantry_status status =
        opened && opened->path ? within(path, open_any(opened, &own)) : FAIL_MEMORY("an array");
    if (status == GANTRY_OK) {
        ask_for_large_pages(opened->file);
        *file = opened;
    } else {
        gantry_array_file_release(opened);
    }
    return status;
}

const gantry_source *gantry_array_file_source(const gantry_array_file *file)
{
    return file ? &file->source : NULL;
}

void gantry_array_file_release(gantry_array_file *file)
{
    if (file) {
        tet_close(file->tet);
        archive_close(&file->tensors);
        mapping_release(file->file);
        free(file->path);
        free(file);
    }
}
