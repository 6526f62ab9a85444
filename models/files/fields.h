/* Checked reads of named fields: those of a JSON file, and GGUF's metadata in the same form.
 *
 * A key "a.b" names the field of that name or else field b of object a. A null is absent. */
#ifndef GANTRY_MODELS_FIELDS_H
#define GANTRY_MODELS_FIELDS_H

#include "models/base.h"

#include <jansson.h>

#define MAX_CONFIG_BYTES ((size_t)1 << 20)
#define MAX_LIST_BYTES ((size_t)16 << 20) /* for settings that list tokens */
#define TOKENIZER_CONFIG "tokenizer_config.json"

/* The text must be an object of at most `limit` bytes. `flags` are Jansson's. */
gantry_status fields_parse(span text, size_t limit, size_t flags, json_t **fields);
gantry_status fields_load(const char *path, size_t limit, size_t flags, json_t **fields);

/* For settings, whose integers may pass 64 bits. Messages start with the file's name. */
gantry_status fields_load_from(const char *folder, const char *name, size_t limit, json_t **fields);

/* Leaves the fields alone if the folder has no such file. */
gantry_status fields_load_tokenizer_config(const char *folder, json_t **fields);

/* For keys that stand for tokens, as in that file's added_tokens_decoder. */
gantry_status key_as_token(const char *key, int64_t *token);

json_t *field_find(const json_t *fields, const char *key);

/* Whether the value is a whole number in the range, however it is spelled. */
bool value_as_integer(const json_t *value, int64_t least, int64_t most, int64_t *integer);
span value_as_span(const json_t *value);

/* An absent field is an error if the value given is out of range; else that value is its default.
 */
gantry_status field_integer(const json_t *fields, const char *key, int64_t least, int64_t most,
                            int64_t *value);
gantry_status field_real(const json_t *fields, const char *key, double least, double most,
                         double *value);

/* These leave the value alone if the field is absent. */
gantry_status field_flag(const json_t *fields, const char *key, bool *value);
gantry_status field_string(const json_t *fields, const char *key, const char **value);

/* Gives the place of a value in a list such as "llama, qwen2", or refuses it by its name. An absent
 * value leaves the place alone. `place` may be NULL. */
gantry_status value_choose(const char *key, const json_t *value, const char *list, size_t *place);

/* A field that would change the result, and the list of its values that are implemented. */
typedef struct fixed_field {
    const char *key;
    const char *value;
} fixed_field;

/* Refuses any of these fields that is present with another value. The list ends with a NULL key. */
gantry_status fields_check_fixed(const json_t *fields, const fixed_field *fixed);

#endif
