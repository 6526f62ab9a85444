/* Writes a random model as GGUF, version 3. The stream keeps any error until the end. */
#include "tools/random/random.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TYPE_U32 = 4, TYPE_I32 = 5, TYPE_F32 = 6, TYPE_BOOL = 7, TYPE_STRING = 8, TYPE_ARRAY = 9 };

static const uint8_t tensor_types[GANTRY_DTYPE_LIMIT] = {
    [GANTRY_F16] = 1,     [GANTRY_Q4_0] = 2,   [GANTRY_Q8_0] = 8,  [GANTRY_Q4_K] = 12,
    [GANTRY_Q6_K] = 14,   [GANTRY_BF16] = 30,  [GANTRY_Q4_1] = 3,  [GANTRY_Q5_0] = 6,
    [GANTRY_Q5_1] = 7,    [GANTRY_Q2_K] = 10,  [GANTRY_Q3_K] = 11, [GANTRY_Q5_K] = 13,
    [GANTRY_IQ4_NL] = 20, [GANTRY_IQ4_XS] = 23};

typedef struct writer {
    FILE *file;
    uint64_t position;
    uint64_t alignment;
} writer;

static void put(writer *self, const void *data, size_t size)
{
    self->position += size;
    fwrite(data, 1, size, self->file);
}

static void put_number(writer *self, uint64_t number, size_t size)
{
    put(self, &number, size);
}

static void put_string(writer *self, const char *text, size_t size)
{
    put_number(self, size, 8);
    put(self, text, size);
}

static uint64_t type_of(const json_t *value, uint64_t for_integers)
{
    if (json_is_number(value)) {
        return json_is_real(value) ? TYPE_F32 : for_integers;
    }
    return json_is_array(value) ? TYPE_ARRAY : json_is_boolean(value) ? TYPE_BOOL : TYPE_STRING;
}

static void put_value(writer *self, const json_t *value)
{
    if (json_is_array(value)) {
        put_number(self, type_of(json_array_get(value, 0), TYPE_I32), 4);
        put_number(self, json_array_size(value), 8);
        for (size_t i = 0; i < json_array_size(value); i++) {
            put_value(self, json_array_get(value, i));
        }
    } else if (json_is_string(value)) {
        put_string(self, json_string_value(value), json_string_length(value));
    } else if (json_is_real(value)) {
        put(self, &(float){(float)json_real_value(value)}, sizeof(float));
    } else if (json_is_integer(value)) {
        put_number(self, (uint64_t)json_integer_value(value), 4);
    } else {
        put_number(self, json_is_true(value), 1);
    }
}

static uint64_t padding(const writer *self, uint64_t position)
{
    return (self->alignment - position % self->alignment) % self->alignment;
}

static void put_header(writer *self, const random_model *model)
{
    const char *name = NULL;
    const json_t *value = NULL;
    put(self, "GGUF", 4);
    put_number(self, 3, 4);
    put_number(self, json_object_size(model->tensors), 8);
    put_number(self, json_object_size(model->metadata), 8);
    json_object_foreach(model->metadata, name, value)
    {
        put_string(self, name, strlen(name));
        put_number(self, type_of(value, TYPE_U32), 4);
        put_value(self, value);
    }
    uint64_t offset = 0;
    json_object_foreach(model->tensors, name, value)
    {
        random_tensor tensor = random_model_tensor(model, name);
        put_string(self, name, strlen(name));
        put_number(self, tensor.vector ? 1 : 2, 4);
        put_number(self, tensor.columns, 8);
        put_number(self, tensor.rows, tensor.vector ? 0 : 8);
        put_number(self, tensor_types[tensor.dtype], 4);
        put_number(self, offset, 8);
        offset += tensor.rows * tensor.row_bytes;
        offset += padding(self, offset);
    }
}

static bool put_tensor(writer *self, const random_tensor *tensor)
{
    void *data = malloc(tensor->row_bytes + 1);
    if (data == NULL) {
        return false;
    }
    while (padding(self, self->position) > 0) {
        put_number(self, 0, 1);
    }
    for (size_t row = 0; row < tensor->rows; row++) {
        random_tensor_row(tensor, row, data);
        put(self, data, tensor->row_bytes);
    }
    free(data);
    return ferror(self->file) == 0;
}

static bool put_model(writer *self, const random_model *model, void (*progress)(size_t, size_t))
{
    const char *name = NULL;
    const json_t *value = NULL;
    size_t done = 0;
    put_header(self, model);
    json_object_foreach(model->tensors, name, value)
    {
        random_tensor tensor = random_model_tensor(model, name);
        if (progress != NULL) {
            progress(++done, json_object_size(model->tensors));
        }
        if (!put_tensor(self, &tensor)) {
            return false;
        }
    }
    return true;
}

gantry_status random_model_write(const random_model *model, const char *path,
                                 void (*progress)(size_t tensor, size_t count))
{
    json_int_t given = json_integer_value(json_object_get(model->metadata, "general.alignment"));
    writer self = {.file = fopen(path, "wbe"), .alignment = given > 0 ? (uint64_t)given : 32};
    bool written = self.file != NULL && put_model(&self, model, progress);
    if (self.file == NULL || fclose(self.file) != 0 || !written) {
        return gantry_fail(GANTRY_ERROR_FILE, "cannot write %s: %s", path, strerror(errno));
    }
    return GANTRY_OK;
}
