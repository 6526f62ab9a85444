/* Reads a tokenizer from Hugging Face's tokenizer.json. */
#include "models/files/fields.h"
#include "models/text/tokenizer.h"

#define MAX_TOKENIZER_BYTES ((size_t)128 << 20)

/* Patterns from files are recognized, never run: another could take exponential time. */
#define LLAMA3_REGEX                                                                               \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}| "                     \
    "?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static const fixed_field file_fixed[] = {
    {"model.type", "BPE"},
    {"model.byte_fallback", "false"},
    {"model.dropout", "0"},
    {"model.continuing_subword_prefix", ""},
    {"model.end_of_word_suffix", ""},
    {"normalizer", ""},
    {"decoder", "ByteLevel"},
    {NULL, NULL},
};
static const fixed_field added_fixed[] = {
    {"single_word", "false"}, {"lstrip", "false"}, {"rstrip", "false"}, {NULL, NULL}};
static const fixed_field split_fixed[] = {
    {"behavior", "Isolated"}, {"invert", "false"}, {NULL, NULL}};
static const fixed_field byte_level_fixed[] = {{"add_prefix_space", "false"}, {NULL, NULL}};

static const char *type_of(const json_t *step)
{
    const char *type = json_string_value(json_object_get(step, "type"));
    return type != NULL ? type : "(no type)";
}

static bool has_type(const json_t *step, const char *type)
{
    return strcmp(type_of(step), type) == 0;
}

/* A stage is one step or a Sequence of them. This gives NULL after the last. */
static const json_t *step_at(const json_t *stage, const char *list, size_t index)
{
    if (has_type(stage, "Sequence")) {
        return json_array_get(json_object_get(stage, list), index);
    }
    return index == 0 ? stage : NULL;
}

static gantry_status read_splitter(gantry_tokenizer *self, const json_t *step)
{
    if (has_type(step, "Digits")) {
        bool single = false;
        TRY(field_flag(step, "individual_digits", &single));
        return tokenizer_add_pattern(self, single ? SPLIT_DIGIT : SPLIT_NUMBER);
    }
    const char *regex = value_as_span(field_find(step, "pattern.Regex")).data;
    if (has_type(step, "Split") && strcmp(regex, LLAMA3_REGEX) == 0) {
        TRY(fields_check_fixed(step, split_fixed));
        return tokenizer_add_pattern(self, SPLIT_LLAMA3);
    }
    return FAIL(GANTRY_ERROR_UNSUPPORTED,
                "%.80s%s%.200s is unsupported here (supported: ByteLevel, once and last, after "
                "Digits or Llama 3's Split)",
                type_of(step), *regex != '\0' ? " by " : "", regex);
}

static gantry_status read_pre_tokenizer(gantry_tokenizer *self, const json_t *stage)
{
    const char *list = "pretokenizers";
    size_t index = 0;
    for (; step_at(stage, list, index + 1) != NULL; index++) {
        TRY(read_splitter(self, step_at(stage, list, index)));
    }
    const json_t *last = step_at(stage, list, index);
    if (!has_type(last, "ByteLevel")) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED,
                    "%.80s is unsupported as the last step (supported: ByteLevel)", type_of(last));
    }
    bool splits = true;
    TRY(fields_check_fixed(last, byte_level_fixed));
    TRY(field_flag(last, "use_regex", &splits));
    return splits ? tokenizer_add_pattern(self, SPLIT_GPT2) : GANTRY_OK;
}

static gantry_status read_template(gantry_tokenizer *self, const json_t *step)
{
    token_frame *frame = &self->before;
    const json_t *items = field_find(step, "single");
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        if (field_find(item, "Sequence") != NULL && frame == &self->before) {
            frame = &self->after;
            continue;
        }
        const char *name = value_as_span(field_find(item, "SpecialToken.id")).data;
        const json_t *ids =
            field_find(json_object_get(field_find(step, "special_tokens"), name), "ids");
        size_t done = 0;
        do {
            int64_t token = NO_TOKEN;
            value_as_integer(json_array_get(ids, done), 0, MAX_VOCABULARY, &token);
            TRY(tokenizer_add_to_frame(self, frame, token));
        } while (++done < json_array_size(ids));
    }
    return frame == &self->after
               ? GANTRY_OK
               : FAIL(GANTRY_ERROR_FILE, "the template has no place for the text");
}

static gantry_status read_post_processor(gantry_tokenizer *self, const json_t *stage)
{
    const json_t *step = NULL;
    for (size_t i = 0; (step = step_at(stage, "processors", i)) != NULL; i++) {
        if (has_type(step, "TemplateProcessing") && self->before.count + self->after.count == 0) {
            TRY(read_template(self, step));
        } else if (!has_type(step, "ByteLevel")) {
            return FAIL(GANTRY_ERROR_UNSUPPORTED,
                        "%.80s is unsupported (supported: ByteLevel, one TemplateProcessing)",
                        type_of(step));
        }
    }
    return GANTRY_OK;
}

static gantry_status read_vocabulary(gantry_tokenizer *self, json_t *vocabulary)
{
    const char *text = NULL;
    const json_t *value = NULL;
    if (json_object_size(vocabulary) == 0) {
        return FAIL(GANTRY_ERROR_FILE, "it is missing, empty or not an object");
    }
    TRY(table_reserve(&self->words, json_object_size(vocabulary)));
    json_object_foreach(vocabulary, text, value)
    {
        int64_t token = 0;
        if (!value_as_integer(value, 0, INT64_MAX, &token)) {
            return FAIL(GANTRY_ERROR_FILE, "\"%.80s\" has no valid number", text);
        }
        TRY(tokenizer_define(self, token, (span){text, strlen(text)}, 0));
    }
    return GANTRY_OK;
}

/* Older files give a merge as one string, newer ones as a pair. */
static gantry_status read_merges(gantry_tokenizer *self, const json_t *merges)
{
    if (!json_is_array(merges)) {
        return FAIL(GANTRY_ERROR_FILE, "it is missing or not a list");
    }
    TRY(table_reserve(&self->merges, json_array_size(merges)));
    for (size_t rank = 0; rank < json_array_size(merges); rank++) {
        const json_t *merge = json_array_get(merges, rank);
        if (json_array_size(merge) == 2) {
            TRY(tokenizer_add_merge(self, rank, value_as_span(json_array_get(merge, 0)),
                                    value_as_span(json_array_get(merge, 1))));
        } else if (!span_starts_with(value_as_span(merge), "#version")) {
            TRY(tokenizer_add_merge_line(self, rank, value_as_span(merge)));
        }
    }
    return GANTRY_OK;
}

static gantry_status read_added_token(gantry_tokenizer *self, const json_t *entry)
{
    int64_t token = NO_TOKEN;
    bool special = false;
    bool late = false;
    span content = value_as_span(field_find(entry, "content"));
    if (content.size == 0) {
        return FAIL(GANTRY_ERROR_FILE, "a token's content is missing");
    }
    TRY(field_integer(entry, "id", 0, MAX_VOCABULARY, &token));
    TRY(field_flag(entry, "special", &special));
    TRY(field_flag(entry, "normalized", &late));
    TRY(fields_check_fixed(entry, added_fixed));
    int flags = TOKEN_ADDED | (special ? TOKEN_SPECIAL : 0) | (late ? TOKEN_LATE : 0);
    return tokenizer_define(self, token, content, (uint16_t)flags);
}

/* The token for unknown text matters only where a byte has none of its own. */
static gantry_status check_unknown_token(const gantry_tokenizer *self, const json_t *file)
{
    for (int byte = 0; byte < 256 && field_find(file, "model.unk_token") != NULL; byte++) {
        if (tokenizer_find_byte(self, byte) == NO_TOKEN) {
            return FAIL(GANTRY_ERROR_UNSUPPORTED,
                        "model.unk_token is unsupported (supported: a token for every byte)");
        }
    }
    return GANTRY_OK;
}

static gantry_status read_all(gantry_tokenizer *self, const json_t *file)
{
    TRY(fields_check_fixed(file, file_fixed));
    TRY(field_flag(file, "model.ignore_merges", &self->whole_words));
    TRY(within("model.vocab", read_vocabulary(self, field_find(file, "model.vocab"))));
    TRY(within("pre_tokenizer", read_pre_tokenizer(self, field_find(file, "pre_tokenizer"))));
    TRY(within("model.merges", read_merges(self, field_find(file, "model.merges"))));
    TRY(check_unknown_token(self, file));
    const json_t *added = field_find(file, "added_tokens");
    if (added != NULL && !json_is_array(added)) {
        return FAIL(GANTRY_ERROR_FILE, "added_tokens is not a list");
    }
    for (size_t i = 0; i < json_array_size(added); i++) {
        TRY(within("added_tokens", read_added_token(self, json_array_get(added, i))));
    }
    return within("post_processor", read_post_processor(self, field_find(file, "post_processor")));
}

gantry_status tokenizer_read_json(gantry_tokenizer *self, const char *path)
{
    json_t *file = NULL;
    TRY(fields_load(path, MAX_TOKENIZER_BYTES, &file));
    gantry_status status = read_all(self, file);
    json_decref(file);
    return status;
}
