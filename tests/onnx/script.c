#include "tests/onnx/script.h"

#include <gantry/half.h>

#include <ctype.h>
#include <math.h>

gantry_runtime *test_runtime;

typedef struct message {
    uint8_t *data;
    size_t size;
} message;

typedef struct word {
    char text[128];
} word;

static const int onnx_types[] = {1, 11, 10, 16, 3, 5, 6, 7, 2, 4, 12, 13, 9};

static void put(message *to, const void *data, size_t size)
{
    to->data = realloc(to->data, (size_t)2 << (64 - __builtin_clzll(to->size + size + 1)));
    memcpy(to->data + to->size, size > 0 ? data : "", size);
    to->size += size;
}

static void put_varint(message *to, uint64_t value)
{
    do {
        put(to, &(uint8_t){(uint8_t)((value & 0x7f) | (value > 0x7f ? 0x80 : 0))}, 1);
    } while ((value >>= 7) != 0);
}

static void put_number(message *to, unsigned field, int64_t value)
{
    put_varint(to, field << 3);
    put_varint(to, (uint64_t)value);
}

static void put_bytes(message *to, unsigned field, const void *data, size_t size)
{
    put_varint(to, field << 3 | 2);
    put_varint(to, size);
    put(to, data, size);
}

static void put_text(message *to, unsigned field, const char *text)
{
    put_bytes(to, field, text, strlen(text));
}

static void put_message(message *to, unsigned field, message inner)
{
    put_bytes(to, field, inner.data, inner.size);
    free(inner.data);
}

/* Empty at the end of a statement. */
static word take_word(const char **text)
{
    word result;
    *text += strspn(*text, " ");
    int length = (int)strcspn(*text, " ;}");
    snprintf(result.text, sizeof result.text, "%.*s", length, *text);
    *text += length;
    return result;
}

static void store_number(gantry_dtype dtype, const char *text, double noise, void *to)
{
    double real = *text != '\0' ? strtod(text, NULL) : noise;
    uint64_t bits = dtype == GANTRY_F32    ? gantry_f32_bits((float)real)
                    : dtype == GANTRY_F16  ? gantry_f32_to_f16((float)real)
                    : dtype == GANTRY_BF16 ? gantry_f32_to_bf16((float)real)
                    : *text != '\0'        ? strtoull(text, NULL, 10)
                                           : (uint64_t)(noise > 0);
    memcpy(to, dtype == GANTRY_F64 ? (void *)&real : &bits,
           gantry_dtype_describe(dtype)->block_bytes);
}

/* `declared` gets the TypeProto. */
static gantry_tensor *take_tensor(const char *type, const char **text, size_t seed,
                                  message *declared)
{
    int64_t shape[GANTRY_MAX_RANK];
    gantry_tensor_info info = {sizeof info, .shape = shape, .release = free};
    while (strncmp(type, gantry_dtype_describe(info.dtype)->name, strcspn(type, "[")) != 0) {
        info.dtype++;
    }
    message extents = {0};
    for (const char *at = strchr(type, '['); at[0] != ']' && at[1] != ']';
         at += strcspn(at + 1, ",]") + 1) {
        message extent = {0};
        size_t name = isalpha(at[1]) ? strcspn(at + 1, ":") : 0;
        shape[info.rank++] = strtoll(at + 1 + name + (name > 0), NULL, 10);
        name > 0 ? put_bytes(&extent, 2, at + 1, name)
                 : put_number(&extent, 1, shape[info.rank - 1]);
        put_message(&extents, 1, extent);
    }
    message tensor_type = {0};
    put_number(&tensor_type, 1, onnx_types[info.dtype]);
    put_message(&tensor_type, 2, extents);
    declared != NULL ? put_message(declared, 1, tensor_type) : free(tensor_type.data);

    size_t size = gantry_dtype_describe(info.dtype)->block_bytes;
    info.context = info.data = calloc(array_count(&info) + 1, size);
    for (size_t i = 0; i < array_count(&info); i++) {
        double noise = sin((double)(i * i % 1009) + 0.7 * (double)seed + 0.3);
        store_number(info.dtype, take_word(text).text, noise, (char *)info.data + i * size);
    }
    gantry_tensor *tensor = NULL;
    ck_assert_ok(gantry_tensor_create(&info, &tensor));
    return tensor;
}

gantry_tensor *parse_tensor(const char *text)
{
    word type = take_word(&text);
    return take_tensor(type.text, &text, 0, NULL);
}

static void put_entry(message *to, const char *key, const char *value)
{
    message entry = {0};
    put_text(&entry, 1, key);
    put_text(&entry, 2, value);
    put_message(to, 13, entry);
}

static void put_external(message *to, const void *data, size_t bytes)
{
    char offset[32];
    FILE *file = fopen(test_path("data"), "abe");
    snprintf(offset, sizeof offset, "%ld", ftell(file));
    fwrite(data, 1, bytes, file);
    fclose(file);
    put_entry(to, "location", "./././data");
    put_entry(to, "offset", offset);
    put_number(to, 14, 1);
}

static void put_listed(message *to, const gantry_tensor_info *info)
{
    size_t size = gantry_dtype_describe(info->dtype)->block_bytes;
    for (size_t i = 0; i < array_count(info); i++) {
        const void *element = (const char *)info->data + i * size;
        if (info->dtype == GANTRY_F32 || info->dtype == GANTRY_F64) {
            put_varint(to, info->dtype == GANTRY_F32 ? 4 << 3 | 5 : 10 << 3 | 1);
            put(to, element, size);
        } else if (info->dtype == GANTRY_F16) {
            put_number(to, 5, *(const uint16_t *)element);
        } else {
            bool is_wide = info->dtype == GANTRY_U32 || info->dtype == GANTRY_U64;
            put_number(to,
                       info->dtype == GANTRY_I64 ? 7
                       : is_wide                 ? 11
                                                 : 5,
                       (int64_t)array_element(info, i));
        }
    }
}

static message encode_tensor(const char *form, const char *name, const gantry_tensor_info *info)
{
    message result = {0};
    size_t bytes = array_count(info) * gantry_dtype_describe(info->dtype)->block_bytes;
    for (int axis = 0; axis < info->rank; axis++) {
        put_number(&result, 1, info->shape[axis]);
    }
    put_number(&result, 2, onnx_types[info->dtype]);
    put_text(&result, 8, name);
    if (strcmp(form, "external") == 0) {
        put_external(&result, info->data, bytes);
    } else if (strcmp(form, "listed") == 0) {
        put_listed(&result, info);
    } else {
        put_bytes(&result, 9, info->data, bytes);
    }
    return result;
}

/* Of a small f32 tensor. */
static message encode_sparse(const char *name, const gantry_tensor_info *info)
{
    float values[16];
    int64_t places[16];
    int64_t count = 0;
    message result = {0};
    for (size_t i = 0; i < array_count(info); i++) {
        places[count] = (int64_t)i;
        values[count] = ((const float *)info->data)[i];
        count += values[count] != 0;
    }
    put_message(
        &result, 1,
        encode_tensor("", name, &(gantry_tensor_info){0, GANTRY_F32, 1, &count, .data = values}));
    put_message(
        &result, 2,
        encode_tensor("", "", &(gantry_tensor_info){0, GANTRY_I64, 1, &count, .data = places}));
    for (int axis = 0; axis < info->rank; axis++) {
        put_number(&result, 3, info->shape[axis]);
    }
    return result;
}

static void add_value(script *self, message *graph, const char *form, const char **text)
{
    word name = take_word(text);
    word type = take_word(text);
    message declared = {0};
    gantry_tensor *tensor =
        *type.text != '\0' ? take_tensor(type.text, text, self->tensors++, &declared) : NULL;
    message port = {0};
    put_text(&port, 1, name.text);
    put_message(&port, 2, declared);
    bool is_input = strcmp(form, "in") == 0 && !self->has_no_inputs;
    bool is_output = strcmp(form, "out") == 0;
    is_input || is_output || strcmp(form, "default") == 0
        ? put_message(graph, is_output ? 12 : 11, port)
        : free(port.data);
    if (is_input) {
        self->inputs[self->input_count++] = (gantry_onnx_input){strdup(name.text), tensor};
    } else if (is_output && tensor != NULL) {
        self->expected[self->output_count++] = tensor;
    } else if (strcmp(form, "sparse") == 0) {
        put_message(graph, 15, encode_sparse(name.text, gantry_tensor_describe(tensor)));
        gantry_release(tensor);
    } else if (!is_output) {
        put_message(graph, 5, encode_tensor(form, name.text, gantry_tensor_describe(tensor)));
        gantry_release(tensor);
    }
}

static message encode_graph(script *self, const char **text);

static message encode_attribute(script *self, char *pair, const char **text)
{
    message result = {0};
    put_text(&result, 1, strsep(&pair, "="));
    if (*pair == '{') {
        put_message(&result, 6, encode_graph(self, text));
        ++*text;
        put_number(&result, 20, 5);
    } else if (*pair == '[') {
        while (*pair != ']') {
            put_number(&result, 8, strtoll(pair + 1, &pair, 10));
        }
        put_number(&result, 20, 7);
    } else if (strchr(pair, ':') != NULL) {
        gantry_tensor *tensor = take_tensor(pair, &(const char *){strchr(pair, ':') + 1}, 0, NULL);
        put_message(&result, 5, encode_tensor("", "", gantry_tensor_describe(tensor)));
        gantry_release(tensor);
        put_number(&result, 20, 4);
    } else if (isalpha(*pair)) {
        put_text(&result, 4, pair);
        put_number(&result, 20, 3);
    } else if (strchr(pair, '.') != NULL) {
        put_varint(&result, 2 << 3 | 5);
        put(&result, &(float){strtof(pair, NULL)}, sizeof(float));
        put_number(&result, 20, 1);
    } else {
        put_number(&result, 3, strtoll(pair, NULL, 10));
        put_number(&result, 20, 2);
    }
    return result;
}

static message encode_node(script *self, char *outputs, const char **text)
{
    message result = {0};
    while (outputs != NULL) {
        put_text(&result, 2, strsep(&outputs, ","));
    }
    take_word(text);
    word op = take_word(text);
    const char *dot = strrchr(op.text, '.');
    put_text(&result, 4, dot != NULL ? dot + 1 : op.text);
    put_bytes(&result, 7, op.text, dot != NULL ? (size_t)(dot - op.text) : 0);
    for (word next = take_word(text); *next.text != '\0'; next = take_word(text)) {
        if (strchr(next.text, '=') != NULL) {
            put_message(&result, 5, encode_attribute(self, next.text, text));
        } else {
            put_text(&result, 1, strcmp(next.text, "_") == 0 ? "" : next.text);
        }
    }
    return result;
}

static message encode_graph(script *self, const char **text)
{
    message graph = {0};
    for (word first = take_word(text); *first.text != '\0'; first = take_word(text)) {
        if (strcmp(first.text, "opset") == 0) {
            self->opset = strtoll(take_word(text).text, NULL, 10);
        } else if (strncmp(*text, " = ", 3) == 0) {
            put_message(&graph, 1, encode_node(self, first.text, text));
        } else {
            add_value(self, &graph, first.text, text);
        }
        if (*take_word(text).text != '\0') {
            ck_abort_msg("too many words before: %.80s", *text);
        }
        *text += **text == ';';
    }
    return graph;
}

script write_script(const char *text, bool has_no_inputs)
{
    static const char *path; /* each test has a process of its own */
    path = path != NULL ? path : test_path("model.onnx");
    script self = {path, has_no_inputs, .opset = 22};
    message model = {0};
    message opset = {0};
    put_number(&model, 1, 8);
    put_message(&model, 7, encode_graph(&self, &text));
    put_number(&opset, 2, self.opset);
    put_message(&model, 8, opset);
    /* An open model may still have the old file mapped. */
    remove(self.path);
    write_bytes(self.path, model.data, model.size);
    free(model.data);
    return self;
}

static gantry_status open_script(script *self)
{
    TRY(self->model == NULL ? gantry_onnx_open(self->path, &self->model) : GANTRY_OK);
    return self->session == NULL
               ? gantry_onnx_session_create(test_runtime, self->model, NULL, &self->session)
               : GANTRY_OK;
}

gantry_status plan_script(script *self, gantry_plan **plan)
{
    TRY(open_script(self));
    return gantry_onnx_session_plan(self->session, self->input_count, self->inputs, plan);
}

gantry_status run_script(script *self)
{
    TRY(open_script(self));
    return gantry_onnx_session_run(self->session, self->input_count, self->inputs, &self->outputs);
}

void check_outputs(const script *self)
{
    ck_assert_uint_gt(self->output_count, 0);
    for (size_t i = 0; i < self->output_count; i++) {
        ck_assert_ok(
            compare_arrays(self->outputs[i], gantry_tensor_describe(self->expected[i]), 2e-5, 0));
    }
}

void free_script(script *self)
{
    for (size_t i = 0; i < MOST_PORTS; i++) {
        free((char *)self->inputs[i].name);
        gantry_release(self->inputs[i].tensor);
        gantry_release(self->expected[i]);
    }
    gantry_onnx_release(self->model);
    gantry_onnx_session_release(self->session);
}

void start_runtime(void)
{
    test_runtime = runtime_for("cpu");
}

void stop_runtime(void)
{
    gantry_release(test_runtime);
}

void start_small_runtime(void)
{
    setenv("GANTRY_MEMORY", "cpu:0=4MiB", 1);
    stop_runtime();
    start_runtime();
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("onnx");
    TCase *cases[] = {op_tests(), file_tests(), session_tests(), command_tests()};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tcase_add_checked_fixture(cases[i], start_runtime, stop_runtime);
        suite_add_tcase(suite, cases[i]);
    }
    return suite;
}
