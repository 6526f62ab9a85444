#include "models/files/fields.h"

#include "models/files/mapping.h"

#include <math.h>
#include <stdio.h>

static gantry_status parse_failure(const json_error_t *error)
{
    /* Jansson leaves the text empty for most failed allocations. */
    if (error->text[0] == '\0' || json_error_code(error) == json_error_out_of_memory) {
        return FAIL_MEMORY("JSON");
    }
    bool cut = json_error_code(error) == json_error_premature_end_of_input;
    return FAIL(GANTRY_ERROR_FILE, "%s UTF-8 JSON at line %d, column %d: %s",
                cut ? "truncated" : "not valid", error->line, error->column, error->text);
}

gantry_status fields_parse(span text, size_t limit, size_t flags, json_t **fields)
{
    if (text.size > limit) {
        return FAIL(GANTRY_ERROR_LIMIT, "%zu bytes of JSON; the limit is %zu", text.size, limit);
    }
    if (span_starts_with(text, "\xef\xbb\xbf")) {
        text = span_from(text, 3);
    }
    json_error_t error;
    json_t *parsed = json_loadb(text.data, text.size, flags, &error);
    if (parsed == NULL) {
        return parse_failure(&error);
    }
    if (!json_is_object(parsed)) {
        json_decref(parsed);
        return FAIL(GANTRY_ERROR_FILE, "the JSON is not an object");
    }
    *fields = parsed;
    return GANTRY_OK;
}

gantry_status fields_load(const char *path, size_t limit, size_t flags, json_t **fields)
{
    mapping *file = NULL;
    TRY(mapping_open(path, &file));
    gantry_status status = fields_parse(file->bytes, limit, flags | JSON_ALLOW_NUL, fields);
    mapping_release(file);
    return status;
}

gantry_status fields_load_from(const char *folder, const char *name, size_t limit, json_t **fields)
{
    char path[PATH_MAX];
    TRY(path_join(folder, name, path));
    return within(name, fields_load(path, limit, JSON_DECODE_INT_AS_REAL, fields));
}

gantry_status fields_load_tokenizer_config(const char *folder, json_t **fields)
{
    return folder_has(folder, TOKENIZER_CONFIG)
               ? fields_load_from(folder, TOKENIZER_CONFIG, MAX_LIST_BYTES, fields)
               : GANTRY_OK;
}

gantry_status key_as_token(const char *key, int64_t *token)
{
    char *end = NULL;
    *token = strtoll(key, &end, 10);
    if (end == key || *end != '\0' || *token < 0) {
        return FAIL(GANTRY_ERROR_FILE, "\"%.80s\" is not a token's number", key);
    }
    return GANTRY_OK;
}

json_t *field_find(const json_t *fields, const char *key)
{
    json_t *value = json_object_get(fields, key);
    const char *dot = strchr(key, '.');
    if (value == NULL && dot != NULL) {
        value = json_object_get(json_object_getn(fields, key, (size_t)(dot - key)), dot + 1);
    }
    return json_is_null(value) ? NULL : value;
}

bool value_as_integer(const json_t *value, int64_t least, int64_t most, int64_t *integer)
{
    double number = json_number_value(value);
    if (!json_is_number(value) || number != floor(number) || fabs(number) >= 0x1p53 ||
        (int64_t)number < least || (int64_t)number > most) {
        return false;
    }
    *integer = (int64_t)number;
    return true;
}

span value_as_span(const json_t *value)
{
    return (span){json_is_string(value) ? json_string_value(value) : "", json_string_length(value)};
}

typedef struct shown {
    char text[80];
} shown;

/* An object goes by its type, where it has one. */
static shown show(const json_t *value)
{
    shown result = {"a list"};
    const json_t *type = json_object_get(value, "type");
    value = json_is_string(type) ? type : value;
    if (json_is_number(value)) {
        snprintf(result.text, sizeof result.text, "%.15g", json_number_value(value));
    } else if (json_is_string(value)) {
        snprintf(result.text, sizeof result.text, "%s", json_string_value(value));
    } else if (json_is_boolean(value)) {
        result = json_is_true(value) ? (shown){"true"} : (shown){"false"};
    } else if (json_is_object(value)) {
        result = (shown){"an object"};
    }
    return result;
}

static gantry_status wrong_field(const char *key, const json_t *value, const char *wanted)
{
    if (value == NULL) {
        return FAIL(GANTRY_ERROR_FILE, "%s is missing", key);
    }
    const char *quote = json_is_string(value) ? "\"" : "";
    return FAIL(GANTRY_ERROR_FILE, "%s is %s%s%s; it must be %s", key, quote, show(value).text,
                quote, wanted);
}

gantry_status field_integer(const json_t *fields, const char *key, int64_t least, int64_t most,
                            int64_t *value)
{
    const json_t *field = field_find(fields, key);
    if (field == NULL ? *value >= least && *value <= most
                      : value_as_integer(field, least, most, value)) {
        return GANTRY_OK;
    }
    char wanted[80];
    snprintf(wanted, sizeof wanted,
             least == most ? "%" PRId64 : "a whole number from %" PRId64 " to %" PRId64, least,
             most);
    return wrong_field(key, field, wanted);
}

gantry_status field_real(const json_t *fields, const char *key, double least, double most,
                         double *value)
{
    const json_t *field = field_find(fields, key);
    double number = field == NULL ? *value : json_number_value(field);
    if ((field == NULL || json_is_number(field)) && number >= least && number <= most) {
        *value = number;
        return GANTRY_OK;
    }
    char wanted[80];
    snprintf(wanted, sizeof wanted, "a number from %g to %g", least, most);
    return wrong_field(key, field, wanted);
}

gantry_status field_flag(const json_t *fields, const char *key, bool *value)
{
    const json_t *field = field_find(fields, key);
    if (json_is_boolean(field)) {
        *value = json_is_true(field);
    } else if (field != NULL) {
        return wrong_field(key, field, "true or false");
    }
    return GANTRY_OK;
}

gantry_status field_string(const json_t *fields, const char *key, const char **value)
{
    const json_t *field = field_find(fields, key);
    if (json_is_string(field)) {
        *value = json_string_value(field);
    } else if (field != NULL) {
        return wrong_field(key, field, "a string");
    }
    return GANTRY_OK;
}

gantry_status value_choose(const char *key, const json_t *value, const char *list, size_t *place)
{
    if (value == NULL) {
        return GANTRY_OK;
    }
    shown given = show(value);
    const char *item = list;
    for (size_t index = 0;; index++) {
        size_t size = strcspn(item, ",");
        if (strlen(given.text) == size && memcmp(given.text, item, size) == 0) {
            *(place != NULL ? place : &index) = index;
            return GANTRY_OK;
        }
        if (item[size] == '\0') {
            return FAIL(GANTRY_ERROR_UNSUPPORTED, "%s is %s, which is unsupported (supported: %s)",
                        key, given.text, *list != '\0' ? list : "none");
        }
        item += size + strlen(", ");
    }
}

gantry_status fields_check_fixed(const json_t *fields, const fixed_field *fixed)
{
    for (; fixed->key != NULL; fixed++) {
        TRY(value_choose(fixed->key, field_find(fields, fixed->key), fixed->value, NULL));
    }
    return GANTRY_OK;
}
