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

gantry_status fields_load(const char *path, size_t limit, json_t **fields)
{
    mapping *file = NULL;
    TRY(mapping_open(path, &file));
    gantry_status status = fields_parse(file->bytes, limit, JSON_ALLOW_NUL, fields);
    mapping_release(file);
    return status;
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
    snprintf(wanted, sizeof wanted, "a whole number from %" PRId64 " to %" PRId64, least, most);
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

gantry_status fields_check_fixed(const json_t *fields, const fixed_field *fixed)
{
    for (; fixed->key != NULL; fixed++) {
        const json_t *field = field_find(fields, fixed->key);
        if (field != NULL && strcmp(show(field).text, fixed->value) != 0) {
            return FAIL(GANTRY_ERROR_UNSUPPORTED, "%s is %s, which is unsupported (supported: %s)",
                        fixed->key, show(field).text, *fixed->value ? fixed->value : "none");
        }
    }
    return GANTRY_OK;
}
