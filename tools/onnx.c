/* Starts an ONNX model with its inputs: read from files, or made up for a plan or a benchmark. */
#include "tools/command.h"

#include <gantry/arrays.h>
#include <gantry/half.h>

#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

#define DEFAULT_EXTENT 128
#define OUT_OF_MEMORY()                                                                            \
    (gantry_fail(GANTRY_ERROR_MEMORY, "out of memory for the inputs"),                             \
     (gantry_status)GANTRY_ERROR_MEMORY)

gantry_status choose_model_kind(const invocation *call, bool has_language_options, bool *is_onnx)
{
    /* Whatever its name, a model starts with the tag of its version. */
    const char *path = call->operands[0];
    const char *suffix = strrchr(path, '.');
    char first = 0;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool is_read = file >= 0 && pread(file, &first, 1, 0) == 1;
    if (file >= 0) {
        close(file);
    }
    *is_onnx = (suffix != NULL && strcasecmp(suffix, ".onnx") == 0) || (is_read && first == '\x08');
    if (*is_onnx ? has_language_options : call->onnx.has_options) {
        return gantry_fail(WRONG_USAGE, "an option is only for %s models, which %s is not",
                           *is_onnx ? "language" : "ONNX", path);
    }
    return GANTRY_OK;
}

/* What follows "NAME=", or NULL. */
static const char *value_for(const char *name, const char *text)
{
    size_t length = name != NULL ? strlen(name) : 0;
    return name != NULL && strncmp(text, name, length) == 0 && text[length] == '='
               ? text + length + 1
               : NULL;
}

/* A name may hold "=", and may be left out where the model needs one input. */
static gantry_status read_input(const gantry_onnx_info *info, const char *text,
                                gantry_onnx_input *input)
{
    const char *equals = strchr(text, '=');
    const char *only = NULL;
    size_t needed = 0;
    for (size_t i = 0; i < info->input_count; i++) {
        const char *path = value_for(info->inputs[i]->name, text);
        equals = path != NULL && path > equals ? path - 1 : equals;
        only = info->inputs[i]->has_default ? only : info->inputs[i]->name;
        needed += !info->inputs[i]->has_default;
    }
    if (equals == NULL && needed != 1) {
        return gantry_fail(WRONG_USAGE, "--input is '%s'; it must be NAME=FILE", text);
    }
    input->name = equals != NULL ? strndup(text, (size_t)(equals - text)) : strdup(only);
    if (input->name == NULL) {
        return OUT_OF_MEMORY();
    }
    return gantry_npy_read(equals != NULL ? equals + 1 : text, &input->tensor);
}

static gantry_status check_dimension(const gantry_onnx_info *info, const char *text)
{
    char names[512] = "";
    for (size_t i = 0; i < info->input_count; i++) {
        for (int axis = 0; axis < info->inputs[i]->rank; axis++) {
            const char *name = info->inputs[i]->dimension_names[axis];
            const char *value = value_for(name, text);
            char *end = NULL;
            if (value != NULL && strtoull(value, &end, 10) <= INT32_MAX && end != value &&
                *end == '\0') {
                return GANTRY_OK;
            }
            if (name != NULL && strstr(names, name) == NULL) {
                snprintf(strchr(names, '\0'), sizeof names - strlen(names), " '%s'", name);
            }
        }
    }
    return gantry_fail(WRONG_USAGE, "--dim is '%s'; it must be NAME=N, and the model's names are%s",
                       text, *names != '\0' ? names : " none");
}

/* From --dim, or from an input that was given with the same name for an axis. */
static int64_t named_extent(const onnx_job *job, const char *name, int64_t extent)
{
    const gantry_onnx_info *info = gantry_onnx_describe(job->model);
    for (size_t i = 0; name != NULL && i < info->input_count; i++) {
        for (size_t j = 0; j < job->input_count; j++) {
            const gantry_tensor_info *given = gantry_tensor_describe(job->inputs[j].tensor);
            const char *input = job->inputs[j].name;
            bool is_it =
                given != NULL && input != NULL && strcmp(input, info->inputs[i]->name) == 0;
            for (int axis = 0; is_it && axis < given->rank && axis < info->inputs[i]->rank;
                 axis++) {
                const char *own = info->inputs[i]->dimension_names[axis];
                extent = own != NULL && strcmp(own, name) == 0 ? given->shape[axis] : extent;
            }
        }
    }
    for (size_t i = 0; i < job->dimensions.count; i++) {
        const char *value = value_for(name, job->dimensions.items[i]);
        extent = value != NULL ? strtoll(value, NULL, 10) : extent;
    }
    return extent;
}

/* Floats from -1 to 1. All else is 1, which is a valid token, token type and mask. */
static void fill_input(gantry_dtype dtype, char *data, size_t count)
{
    size_t size = gantry_dtype_describe(dtype)->block_bytes;
    for (size_t i = 0; i < count; i++) {
        float real = (float)(uint16_t)(i * 40503) / 32768 - 1;
        uint64_t bits = dtype == GANTRY_F32    ? gantry_f32_bits(real)
                        : dtype == GANTRY_F16  ? gantry_f32_to_f16(real)
                        : dtype == GANTRY_BF16 ? gantry_f32_to_bf16(real)
                                               : 1;
        memcpy(data + i * size, dtype == GANTRY_F64 ? (void *)&(double){real} : &bits, size);
    }
}

static gantry_status make_up_input(onnx_job *job, const gantry_onnx_input_info *about,
                                   int64_t batch)
{
    if (about->is_fixed || about->rank < 0) {
        return gantry_fail(WRONG_USAGE, "give '%s', %s, by --input: %s", about->name,
                           about->description,
                           about->is_fixed ? "its data decides the plan" : "its rank is open");
    }
    int64_t shape[GANTRY_MAX_RANK];
    size_t count = 1;
    for (int axis = 0; axis < about->rank; axis++) {
        int64_t fallback = axis == 0 ? batch : DEFAULT_EXTENT;
        shape[axis] = about->shape[axis] >= 0
                          ? about->shape[axis]
                          : named_extent(job, about->dimension_names[axis], fallback);
        count = __builtin_mul_overflow(count, shape[axis], &count) ? SIZE_MAX - 1 : count;
    }
    gantry_onnx_input *input = &job->inputs[job->input_count++];
    input->name = strdup(about->name);
    void *data = calloc(count + 1, gantry_dtype_describe(about->dtype)->block_bytes);
    gantry_tensor_info info = {sizeof info,  about->dtype,    about->rank,    shape,
                               .data = data, .release = free, .context = data};
    gantry_status status = data != NULL && input->name != NULL
                               ? gantry_tensor_create(&info, &input->tensor)
                               : OUT_OF_MEMORY();
    if (status == GANTRY_OK && data != NULL) {
        fill_input(about->dtype, data, count);
    } else {
        free(data);
    }
    return status; /* NOLINT(clang-analyzer-unix.Malloc): the tensor frees the data */
}

static gantry_status find_inputs(onnx_job *job, int64_t batch)
{
    const gantry_onnx_info *info = gantry_onnx_describe(job->model);
    job->inputs = calloc(job->files.count + info->input_count + 1, sizeof *job->inputs);
    if (job->inputs == NULL) {
        return OUT_OF_MEMORY();
    }
    for (size_t i = 0; i < job->files.count; i++) {
        TRY(read_input(info, job->files.items[i], &job->inputs[job->input_count++]));
    }
    for (size_t i = 0; i < job->dimensions.count; i++) {
        TRY(check_dimension(info, job->dimensions.items[i]));
    }
    bool has_batch = false;
    for (size_t i = 0; i < info->input_count && batch > 0; i++) {
        const gantry_onnx_input_info *about = info->inputs[i];
        bool is_needed = !about->has_default;
        for (size_t j = 0; j < job->files.count; j++) {
            is_needed &= strcmp(job->inputs[j].name, about->name) != 0;
        }
        has_batch |= is_needed && about->rank > 0 && (*about->shape < 0 || *about->shape == batch);
        TRY(is_needed ? make_up_input(job, about, batch) : GANTRY_OK);
    }
    return batch <= 1 || has_batch
               ? GANTRY_OK
               : gantry_fail(WRONG_USAGE, "--batch cannot apply: no input's first extent is open");
}

static gantry_status parse_precision(const char *text, gantry_precision *precision)
{
    static const char *const names[] = {"auto", "exact", "16-bit", "int8"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (text == NULL || strcasecmp(text, names[i]) == 0) {
            *precision = (gantry_precision)i;
            return GANTRY_OK;
        }
    }
    return gantry_fail(WRONG_USAGE, "--precision is '%s'; it must be exact, 16-bit or int8", text);
}

gantry_status start_onnx(invocation *call, int64_t batch)
{
    onnx_job *job = &call->onnx;
    gantry_onnx_options options = {.struct_size = sizeof options};
    TRY(parse_precision(job->precision, &options.precision));
    show_progress("loading the model");
    TRY(gantry_onnx_open(call->operands[0], &job->model));
    TRY(find_inputs(job, batch));
    TRY(start_runtime(call));
    clear_progress();
    return gantry_onnx_session_create(call->runtime, job->model, &options, &job->session);
}

void release_onnx(onnx_job *job)
{
    for (size_t i = 0; i < job->input_count; i++) {
        free((char *)job->inputs[i].name);
        gantry_release(job->inputs[i].tensor);
    }
    free(job->inputs);
    free(job->files.items);
    free(job->dimensions.items);
    gantry_onnx_session_release(job->session);
    gantry_onnx_release(job->model);
}

void print_array(const char *role, const char *name, const gantry_tensor_info *array)
{
    print_line(stdout, "%s %s: %s[", role, name, gantry_dtype_describe(array->dtype)->name);
    for (int axis = 0; axis < array->rank; axis++) {
        printf("%s%" PRId64, axis > 0 ? ", " : "", array->shape[axis]);
    }
    printf("]\n");
}

json_t *array_json(const char *name, const gantry_tensor_info *array)
{
    json_t *shape = json_array();
    for (int axis = 0; axis < array->rank; axis++) {
        json_add(&shape, json_integer(array->shape[axis]));
    }
    return json_pack("{so ss so}", "name", json_text(name), "dtype",
                     gantry_dtype_describe(array->dtype)->name, "shape", shape);
}

void print_inputs(const onnx_job *job)
{
    for (size_t i = 0; i < job->input_count; i++) {
        print_array("Input", job->inputs[i].name, gantry_tensor_describe(job->inputs[i].tensor));
    }
}
