#include "models/files/gguf.h"

#include <gantry/half.h>

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "weights are used as they are stored");

#define MAX_FIELDS 65536
#define MAX_KEY_BYTES 65535
#define MAX_STRING_BYTES 256 /* kept of a value; the long ones are templates and licences */
#define MAX_ARRAY_COUNT (1 << 24)
#define MAX_NESTING 8
#define MAX_ALIGNMENT (1 << 30)

/* The value types by number: unsigned, signed, float, bool, text or array, and their sizes. */
static const char value_kinds[] = "ususus"
                                  "fbta"
                                  "usf";
static const uint8_t value_bytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

/* The tensor types by number. One is supported if the core has a dtype of that name. */
static const char *const tensor_types[] = {
    "F32",     "F16",   "Q4_0",   "Q4_1",  [6] = "Q5_0", "Q5_1",         "Q8_0",    "Q8_1",
    "Q2_K",    "Q3_K",  "Q4_K",   "Q5_K",  "Q6_K",       "Q8_K",         "IQ2_XXS", "IQ2_XS",
    "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S",      "IQ4_XS",       "I8",      "I16",
    "I32",     "I64",   "F64",    "IQ1_M", "BF16",       [34] = "TQ1_0", "TQ2_0",   [39] = "MXFP4"};

static gantry_status take(span *rest, uint64_t size, span *taken)
{
    if (size > rest->size) {
        return FAIL(GANTRY_ERROR_FILE, "truncated: the file ends inside its header");
    }
    *taken = (span){rest->data, size};
    *rest = span_from(*rest, size);
    return GANTRY_OK;
}

static gantry_status take_number(span *rest, size_t size, uint64_t *number)
{
    span bytes;
    TRY(take(rest, size, &bytes));
    *number = 0;
    memcpy(number, bytes.data, size);
    return GANTRY_OK;
}

static gantry_status take_string(span *rest, span *text)
{
    uint64_t size = 0;
    TRY(take_number(rest, 8, &size));
    return take(rest, size, text);
}

static gantry_status take_type(span *rest, uint64_t *type)
{
    TRY(take_number(rest, 4, type));
    if (*type >= COUNT_OF(value_bytes)) {
        return FAIL(GANTRY_ERROR_FILE, "unknown value type %" PRIu64, *type);
    }
    return GANTRY_OK;
}

static gantry_status skip_array(span *rest, int depth)
{
    uint64_t type = 0;
    uint64_t count = 0;
    span skipped;
    TRY(take_type(rest, &type));
    TRY(take_number(rest, 8, &count));
    if (count > MAX_ARRAY_COUNT || depth > MAX_NESTING) {
        return FAIL(GANTRY_ERROR_LIMIT, "an array is past the limit of %d elements or %d levels",
                    MAX_ARRAY_COUNT, MAX_NESTING);
    }
    if (value_bytes[type] != 0) {
        return take(rest, count * value_bytes[type], &skipped);
    }
    for (uint64_t i = 0; i < count; i++) {
        TRY(type == GGUF_STRING ? take_string(rest, &skipped) : skip_array(rest, depth + 1));
    }
    return GANTRY_OK;
}

static json_t *scalar_value(char kind, size_t size, uint64_t bits)
{
    uint64_t sign = UINT64_C(1) << (8 * size - 1);
    double number = (double)bits;
    if (kind == 'b') {
        return json_boolean(bits != 0);
    }
    if (kind == 's') {
        number = (double)(int64_t)((bits ^ sign) - sign);
    } else if (kind == 'f' && size == 4) {
        number = gantry_f32_from_bits((uint32_t)bits);
    } else if (kind == 'f') {
        memcpy(&number, &bits, sizeof number);
    }
    return isfinite(number) ? json_real(number) : json_string("not finite");
}

/* The value is NULL if memory ran out. */
static gantry_status take_value(gguf *self, json_t **value)
{
    uint64_t type = 0;
    TRY(take_type(&self->rest, &type));
    if (type == GGUF_ARRAY) {
        json_int_t offset = self->rest.data - self->file->bytes.data;
        TRY(skip_array(&self->rest, 1));
        *value = json_pack("[I]", offset);
    } else if (type == GGUF_STRING) {
        span text;
        TRY(take_string(&self->rest, &text));
        size_t kept = text.size < MAX_STRING_BYTES ? text.size : MAX_STRING_BYTES;
        *value = json_stringn_nocheck(text.data, kept);
    } else {
        uint64_t bits = 0;
        TRY(take_number(&self->rest, value_bytes[type], &bits));
        *value = scalar_value(value_kinds[type], value_bytes[type], bits);
    }
    return GANTRY_OK;
}

static gantry_status take_field(gguf *self)
{
    span key;
    json_t *value = NULL;
    TRY(take_string(&self->rest, &key));
    if (key.size > MAX_KEY_BYTES) {
        return FAIL(GANTRY_ERROR_LIMIT, "a key has %zu bytes; the limit is %d", key.size,
                    MAX_KEY_BYTES);
    }
    if (json_object_getn(self->fields, key.data, key.size) != NULL) {
        return FAIL(GANTRY_ERROR_FILE, "key %.*s occurs twice", SHOW(key));
    }
    gantry_status status = take_value(self, &value);
    if (status != GANTRY_OK) {
        return FAIL(status, "%.*s: %s", SHOW(key), gantry_error_message());
    }
    if (json_object_setn_new_nocheck(self->fields, key.data, key.size, value) != 0) {
        return FAIL_MEMORY("the metadata");
    }
    return GANTRY_OK;
}

static gantry_status take_signature(span *rest)
{
    span magic;
    uint64_t version = 0;
    TRY(take(rest, 4, &magic));
    if (!span_starts_with(magic, "GGUF")) {
        return FAIL(GANTRY_ERROR_FILE,
                    "not a GGUF file; for a Hugging Face model, give its folder");
    }
    TRY(take_number(rest, 4, &version));
    if (version != 0 && (version & 0xffffU) == 0) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED,
                    "big-endian GGUF is unsupported (supported: little-endian)");
    }
    if (version != 2 && version != 3) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED,
                    "GGUF version %" PRIu64 " is unsupported (supported: 2, 3)", version);
    }
    return GANTRY_OK;
}

static gantry_status open_file(const char *path, gguf *self)
{
    uint64_t count = 0;
    TRY(mapping_open(path, &self->file));
    self->rest = self->file->bytes;
    TRY(take_signature(&self->rest));
    TRY(take_number(&self->rest, 8, &self->tensor_count));
    TRY(take_number(&self->rest, 8, &count));
    if (count > MAX_FIELDS) {
        return FAIL(GANTRY_ERROR_LIMIT, "%" PRIu64 " keys; the limit is %d", count, MAX_FIELDS);
    }
    self->fields = json_object();
    if (self->fields == NULL) {
        return FAIL_MEMORY("the metadata");
    }
    for (uint64_t i = 0; i < count; i++) {
        TRY(take_field(self));
    }
    return GANTRY_OK;
}

/* Part 0 of 3 is NAME-00001-of-00003.gguf, beside the others. */
static gantry_status name_part(const gguf *self, int64_t part, char path[PATH_MAX])
{
    char ending[64];
    size_t size = (size_t)sprintf(ending, "-%05" PRId64 "-of-%05" PRId64, part + 1, self->parts);
    const char *total = strrchr(ending, '-') - strlen("-of");
    const char *suffix = strrchr(self->path, '.');
    if (suffix == NULL || (size_t)(suffix - self->path) < size || strchr(suffix - size, '/') ||
        strncmp(suffix - strlen(total), total, strlen(total)) != 0) {
        return FAIL(GANTRY_ERROR_FILE,
                    "split.count is %" PRId64 ", so the files need names such as NAME%s.gguf",
                    self->parts, ending);
    }
    snprintf(path, PATH_MAX, "%.*s%s%s", (int)(suffix - size - self->path), self->path, ending,
             suffix);
    return GANTRY_OK;
}

static gantry_status check_part(const gguf *self, int64_t part)
{
    int64_t given = -1;
    TRY(field_integer(self->fields, "split.no", part, part, &given));
    given = -1;
    return field_integer(self->fields, "split.count", self->parts, self->parts, &given);
}

static gantry_status read_tensors(const gguf *self, archive *tensors);

/* Opens another part of the same model and, if `tensors` is given, reads them. */
static gantry_status open_part(const gguf *model, int64_t part, gguf *self, archive *tensors)
{
    char path[PATH_MAX];
    *self = (gguf){.path = model->path, .parts = model->parts};
    TRY(name_part(model, part, path));
    const char *name = basename(path);
    TRY(within(name, open_file(path, self)));
    TRY(within(name, check_part(self, part)));
    return tensors != NULL ? within(name, read_tensors(self, tensors)) : GANTRY_OK;
}

gantry_status gguf_open(const char *path, gguf *self)
{
    int64_t part = 0;
    *self = (gguf){.path = path};
    TRY(open_file(path, self));
    /* Parts that were joined again leave a count of 0. */
    TRY(field_integer(self->fields, "split.count", 0, MAX_PARTS, &self->parts));
    TRY(field_integer(self->fields, "split.no", 0, self->parts > 0 ? self->parts - 1 : 0, &part));
    if (part == 0) {
        return GANTRY_OK;
    }
    gguf later = *self;
    gantry_status status = open_part(&later, 0, self, NULL);
    gguf_close(&later);
    return status;
}

void gguf_close(gguf *self)
{
    json_decref(self->fields);
    mapping_release(self->file);
}

static gantry_status find_dtype(uint64_t number, gantry_dtype *dtype)
{
    const char *name = number < COUNT_OF(tensor_types) ? tensor_types[number] : NULL;
    char supported[8 * GANTRY_DTYPE_LIMIT] = "F32, F16, BF16";
    for (int candidate = 0; candidate < GANTRY_DTYPE_LIMIT; candidate++) {
        const gantry_dtype_info *type = gantry_dtype_describe((gantry_dtype)candidate);
        if (type != NULL && name != NULL && strcasecmp(type->name, name) == 0) {
            *dtype = (gantry_dtype)candidate;
            return GANTRY_OK;
        }
        if (type != NULL && type->block_values > 1) {
            size_t used = strlen(supported);
            snprintf(supported + used, sizeof supported - used, ", %s", type->name);
        }
    }
    for (char *letter = supported; *letter != '\0'; letter++) {
        *letter = (char)toupper(*letter);
    }
    return FAIL(GANTRY_ERROR_UNSUPPORTED, "type %s (%" PRIu64 ") is unsupported (supported: %s)",
                name != NULL ? name : "unknown", number, supported);
}

static gantry_status take_tensor(span *rest, uint64_t alignment, stored_tensor *tensor)
{
    uint64_t number = 0;
    TRY(take_number(rest, 4, &number));
    if (number > GANTRY_MAX_RANK) {
        return FAIL(GANTRY_ERROR_LIMIT, "%" PRIu64 " axes; the limit is %d", number,
                    GANTRY_MAX_RANK);
    }
    tensor->rank = (int)number;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        TRY(take_number(rest, 8, &number));
        tensor->shape[axis] = (int64_t)number;
    }
    TRY(take_number(rest, 4, &number));
    TRY(find_dtype(number, &tensor->dtype));
    TRY(take_number(rest, 8, &tensor->offset));
    if (tensor->offset % alignment != 0) {
        return FAIL(GANTRY_ERROR_FILE, "its offset is not a multiple of the alignment, %" PRIu64,
                    alignment);
    }
    return stored_tensor_measure(tensor);
}

static gantry_status read_tensors(const gguf *self, archive *tensors)
{
    int64_t given = 32;
    TRY(field_integer(self->fields, "general.alignment", 1, MAX_ALIGNMENT, &given));
    uint64_t alignment = (uint64_t)given;
    span rest = self->rest;
    stored_tensor *added = NULL;
    TRY(archive_add(tensors, self->tensor_count, &added));
    for (stored_tensor *tensor = added; tensor < added + self->tensor_count; tensor++) {
        span name;
        TRY(take_string(&rest, &name));
        TRY(stored_tensor_name(tensor, name));
        TRY(within(tensor->name, take_tensor(&rest, alignment, tensor)));
    }
    uint64_t header_bytes = self->file->bytes.size - rest.size;
    return stored_tensors_place(added, self->tensor_count, self->file,
                                (header_bytes + alignment - 1) / alignment * alignment);
}

gantry_status gguf_read_tensors(const gguf *self, archive *tensors)
{
    TRY(read_tensors(self, tensors));
    for (int64_t part = 1; part < self->parts; part++) {
        gguf file;
        gantry_status status = open_part(self, part, &file, tensors);
        gguf_close(&file);
        TRY(status);
    }
    /* Otherwise a lost output tensor would pass for a tied one. */
    int64_t count = (int64_t)tensors->count;
    TRY(self->parts > 1 ? field_integer(self->fields, "split.tensors.count", count, count, &count)
                        : GANTRY_OK);
    return archive_finish(tensors);
}

gantry_status gguf_find_array(const gguf *self, const char *key, gguf_type type, gguf_array *array)
{
    const json_t *offset = json_array_get(json_object_get(self->fields, key), 0);
    uint64_t actual = 0;
    if (offset != NULL) {
        array->rest = span_from(self->file->bytes, (size_t)json_integer_value(offset));
        TRY(take_type(&array->rest, &actual));
    }
    if (actual != type) {
        return FAIL(GANTRY_ERROR_FILE, "%s is missing, or is not an array of %s", key,
                    type == GGUF_STRING ? "strings"
                    : type == GGUF_I32  ? "i32"
                                        : "f32");
    }
    return take_number(&array->rest, 8, &array->count);
}

span gguf_next_string(gguf_array *array)
{
    span text = {"", 0};
    take_string(&array->rest, &text);
    return text;
}

int32_t gguf_next_i32(gguf_array *array)
{
    uint64_t bits = 0;
    take_number(&array->rest, 4, &bits);
    return (int32_t)bits;
}

float gguf_next_f32(gguf_array *array)
{
    return gantry_f32_from_bits((uint32_t)gguf_next_i32(array));
}
