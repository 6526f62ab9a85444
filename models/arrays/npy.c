/* A .npy file is a magic string, a version, a Python dictionary as text, and the data. */
#include "models/arrays/arrays.h"

#include <ctype.h>

typedef struct flat_array {
    stored_tensor stored;
    bool column_major;
    bool big_endian;
} flat_array;

static bool accept(span *rest, const char *word)
{
    while (rest->size && isspace((unsigned char)rest->data[0])) {
        *rest = span_from(*rest, 1);
    }
    bool found = span_starts_with(*rest, word);
    *rest = span_from(*rest, found ? strlen(word) : 0);
    return found;
}

static bool accept_string(span *rest, span *text)
{
    int quote = accept(rest, "'") ? '\'' : accept(rest, "\"") ? '"' : '\0';
    const char *end = quote ? memchr(rest->data, quote, rest->size) : NULL;
    if (end) {
        *text = (span){rest->data, (size_t)(end - rest->data)};
        *rest = span_from(*rest, text->size + 1);
    }
    return end;
}

static bool accept_size(span *rest, int64_t *size)
{
    accept(rest, "");
    size_t digits = 0;
    for (*size = 0; digits < rest->size && isdigit((unsigned char)rest->data[digits]); digits++) {
        if (__builtin_mul_overflow(*size, 10, size) ||
            __builtin_add_overflow(*size, rest->data[digits] - '0', size)) {
            return false;
        }
    }
    *rest = span_from(*rest, digits);
    accept(rest, "L"); /* Python 2 marks long integers */
    return digits > 0;
}

static bool span_is(span text, const char *word)
{
    return text.size == strlen(word) && span_starts_with(text, word);
}

static gantry_status take_dtype(span *rest, flat_array *array)
{
    static const char *const codes[] = {"f4", "f8", "f2", NULL, "i1", "i2", "i4",
                                        "i8", "u1", "u2", "u4", "u8", "b1"};
    span code;
    if (!accept_string(rest, &code)) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED, "descr is not a string; records are unsupported");
    }
    array->big_endian = span_starts_with(code, ">");
    span bare = span_from(code, code.size && code.data[0] && strchr("<>|=", code.data[0]));
    for (size_t dtype = 0; dtype < COUNT_OF(codes); dtype++) {
        if (codes[dtype] && span_is(bare, codes[dtype])) {
            array->stored.dtype = (gantry_dtype)dtype;
            return GANTRY_OK;
        }
    }
    return FAIL(GANTRY_ERROR_UNSUPPORTED,
                "dtype '%.*s' is unsupported (supported: f2, f4, f8, i1 to i8, u1 to u8, b1)",
                SHOW(code));
}

static gantry_status take_order(span *rest, flat_array *array)
{
    array->column_major = accept(rest, "True");
    return array->column_major || accept(rest, "False")
               ? GANTRY_OK
               : FAIL(GANTRY_ERROR_FILE, "fortran_order is neither True nor False");
}

static gantry_status take_shape(span *rest, flat_array *array)
{
    stored_tensor *stored = &array->stored;
    bool valid = accept(rest, "(");
    for (stored->rank = 0; valid && !accept(rest, ")"); accept(rest, ",")) {
        if (stored->rank == GANTRY_MAX_RANK) {
            return FAIL(GANTRY_ERROR_LIMIT, "more than %d axes", GANTRY_MAX_RANK);
        }
        valid = accept_size(rest, &stored->shape[stored->rank++]);
    }
    return valid ? GANTRY_OK : FAIL(GANTRY_ERROR_FILE, "shape is not a tuple of sizes");
}

static gantry_status parse_dictionary(span rest, flat_array *array)
{
    static const struct {
        const char *key;
        gantry_status (*take)(span *rest, flat_array *array);
    } fields[] = {{"descr", take_dtype}, {"fortran_order", take_order}, {"shape", take_shape}};
    unsigned seen = 0;
    if (!accept(&rest, "{")) {
        return FAIL(GANTRY_ERROR_FILE, "it is not a dictionary");
    }
    for (span key; !accept(&rest, "}"); accept(&rest, ",")) {
        if (!accept_string(&rest, &key) || !accept(&rest, ":")) {
            return FAIL(GANTRY_ERROR_FILE, "a key or the closing brace is missing");
        }
        size_t field = 0;
        while (field < COUNT_OF(fields) && !span_is(key, fields[field].key)) {
            field++;
        }
        if (field == COUNT_OF(fields)) {
            return FAIL(GANTRY_ERROR_FILE, "unknown key '%.*s'", SHOW(key));
        }
        TRY(fields[field].take(&rest, array));
        seen |= 1U << field;
    }
    for (size_t field = 0; field < COUNT_OF(fields); field++) {
        if (!(seen >> field & 1U)) {
            return FAIL(GANTRY_ERROR_FILE, "%s is missing", fields[field].key);
        }
    }
    return stored_tensor_measure(&array->stored);
}

static gantry_status npy_parse(span file, flat_array *array)
{
    enum { VERSION_AT = 6, LENGTH_AT = 8 };
    if (!span_starts_with(file, NPY_MAGIC)) {
        return FAIL(GANTRY_ERROR_FILE, "not a .npy file%s",
                    span_starts_with(file, "PK") ? "; unzip an .npz file first" : "");
    }
    int version = file.size > VERSION_AT ? (unsigned char)file.data[VERSION_AT] : 1;
    if (version < 1 || version > 3) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED, ".npy version %d is unsupported (supported: 1 to 3)",
                    version);
    }
    size_t start = LENGTH_AT + (version == 1 ? 2U : 4U);
    uint32_t length = 0;
    if (file.size >= start) {
        memcpy(&length, file.data + LENGTH_AT, start - LENGTH_AT);
    }
    if (file.size < start + length) {
        return FAIL(GANTRY_ERROR_FILE, "truncated: the file ends inside its header");
    }
    *array = (flat_array){.stored.offset = start + length};
    TRY(within("bad header", parse_dictionary((span){file.data + start, length}, array)));
    if (array->stored.bytes > file.size - array->stored.offset) {
        return FAIL(GANTRY_ERROR_FILE, "truncated: %zu of the data's %" PRIu64 " bytes are there",
                    file.size - array->stored.offset, array->stored.bytes);
    }
    return GANTRY_OK;
}

/* NULL for row-major data. */
static const int64_t *strides_of(const flat_array *array, int64_t strides[GANTRY_MAX_RANK])
{
    const stored_tensor *stored = &array->stored;
    if (!array->column_major || !stored->count) {
        return NULL;
    }
    for (int axis = 0; axis < stored->rank; axis++) {
        strides[axis] = axis ? strides[axis - 1] * stored->shape[axis - 1] : 1;
    }
    return strides;
}

gantry_status npy_open(gantry_array_file *self)
{
    flat_array array;
    TRY(npy_parse(self->file->bytes, &array));
    array_describe(self, &array.stored, self->file->bytes.data + array.stored.offset);
    self->source.strides = strides_of(&array, self->strides);
    self->source.flags |= array.big_endian ? GANTRY_SOURCE_BIG_ENDIAN : 0;
    return GANTRY_OK;
}

#define SWAP_EACH(bits)                                                                            \
    for (size_t i = 0; i < count; i++) {                                                           \
        uint##bits##_t value;                                                                      \
        memcpy(&value, (const char *)from + i * sizeof value, sizeof value);                       \
        value = __builtin_bswap##bits(value);                                                      \
        memcpy((char *)to + i * sizeof value, &value, sizeof value);                               \
    }

/* Nothing need be aligned. */
static void copy_swapped(void *to, const void *from, size_t count, size_t size)
{
    if (size == 2) {
        SWAP_EACH(16)
    } else if (size == 4) {
        SWAP_EACH(32)
    } else if (size == 8) {
        SWAP_EACH(64)
    } else {
        memcpy(to, from, count);
    }
}

static gantry_status read_tensor(mapping *file, gantry_tensor **tensor)
{
    flat_array array;
    TRY(npy_parse(file->bytes, &array));
    const stored_tensor *stored = &array.stored;
    int64_t strides[GANTRY_MAX_RANK];
    const char *data = file->bytes.data + stored->offset;
    size_t size = gantry_dtype_describe(stored->dtype)->block_bytes;
    gantry_tensor_info info = {.struct_size = sizeof info,
                               .dtype = stored->dtype,
                               .rank = stored->rank,
                               .shape = stored->shape,
                               .strides = strides_of(&array, strides),
                               .data = (void *)data,
                               .flags = GANTRY_TENSOR_READ_ONLY,
                               .release = free};
    if (array.big_endian || stored->offset % size) {
        info.data = info.context = malloc(stored->bytes + 1);
        if (!info.data) {
            return FAIL_MEMORY("the array");
        }
        copy_swapped(info.data, data, array.big_endian ? stored->count : stored->bytes,
                     array.big_endian ? size : 1);
    } else {
        info.flags |= GANTRY_TENSOR_MAPPED_FILE;
        info.release = mapping_release;
        info.context = mapping_retain(file);
    }
    gantry_status status = gantry_tensor_create(&info, tensor);
    if (status != GANTRY_OK) {
        info.release(info.context);
    }
    return status;
}

gantry_status gantry_npy_read(const char *path, gantry_tensor **tensor)
{
    if (!path || !tensor) {
        return FAIL_NULL();
    }
    mapping *file = NULL;
    TRY(within(path, mapping_open(path, &file)));
    gantry_status status = read_tensor(file, tensor);
    mapping_release(file);
    return within(path, status);
}
