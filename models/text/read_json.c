/* Reads a tokenizer from Hugging Face's tokenizer.json. */
#include "models/files/fields.h"
#include "models/text/tokenizer.h"

#define MAX_TOKENIZER_BYTES ((size_t)128 << 20)

/* Patterns from files are recognized, never run: another could take exponential time. */
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define WORDS "(?i:'s|'t|'re|'ve|'m|'ll|'d)|" LEAD "\\p{L}+|"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SYMBOLS "| ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static const struct {
    split_pattern pattern;
    const char *regex;
} known_splits[] = {
    {SPLIT_LLAMA3, WORDS "\\p{N}{1,3}" SYMBOLS "[\\r\\n]*" SPACES},
    {SPLIT_QWEN2, WORDS "\\p{N}" SYMBOLS "[\\r\\n]*" SPACES},
    {SPLIT_TEKKEN,
     LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*|\\p{N}" SYMBOLS "[\\r\\n/]*" SPACES},
};

static const fixed_field file_fixed[] = {
    {"model.type", "BPE"},
    {"model.dropout", "0"},
    {"model.continuing_subword_prefix", ""},
    {"model.end_of_word_suffix", ""},
    {NULL, NULL},
};
static const fixed_field added_fixed[] = {{"single_word", "false"}, {NULL, NULL}};
static const fixed_field metaspace_fixed[] = {{"replacement", SPACE_MARK}, {NULL, NULL}};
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
    for (size_t i = 0; i < COUNT_OF(known_splits); i++) {
        if (has_type(step, "Split") && strcmp(regex, known_splits[i].regex) == 0) {
            TRY(fields_check_fixed(step, split_fixed));
            return tokenizer_add_pattern(self, known_splits[i].pattern);
        }
    }
    return FAIL(GANTRY_ERROR_UNSUPPORTED,
                "%.80s%s%.200s is unsupported here (supported: Metaspace alone; ByteLevel, once "
                "and last, after Digits or the Split of Llama 3, Qwen2 or Tekken)",
                type_of(step), *regex != '\0' ? " by " : "", regex);
}

static gantry_status read_metaspace(gantry_tokenizer *self, const json_t *step)
{
    size_t scheme = PREFIX_ALWAYS;
    bool prefixed = true;
    bool splits = true;
    TRY(fields_check_fixed(step, metaspace_fixed));
    TRY(value_choose("prepend_scheme", field_find(step, "prepend_scheme"), "never, first, always",
                     &scheme));
    TRY(field_flag(step, "add_prefix_space", &prefixed));
    TRY(field_flag(step, "split", &splits));
    self->pieces = self->marks_late = true;
    self->prefix = prefixed ? (space_prefix)scheme : PREFIX_NEVER;
    return splits ? tokenizer_add_pattern(self, SPLIT_MARK) : GANTRY_OK;
}

static gantry_status read_pre_tokenizer(gantry_tokenizer *self, const json_t *stage)
{
    const char *list = "pretokenizers";
    size_t index = 0;
    for (; step_at(stage, list, index + 1) != NULL; index++) {
        TRY(read_splitter(self, step_at(stage, list, index)));
    }
    const json_t *last = step_at(stage, list, index);
    if (last == NULL) {
        self->pieces = true;
        return GANTRY_OK;
    }
    if (index == 0 && has_type(last, "Metaspace")) {
        return read_metaspace(self, last);
    }
    if (!has_type(last, "ByteLevel")) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED,
                    "%.80s is unsupported as the last step (supported: ByteLevel, or Metaspace "
                    "alone)",
                    type_of(last));
    }
    bool splits = true;
    TRY(fields_check_fixed(last, byte_level_fixed));
    TRY(field_flag(last, "use_regex", &splits));
    return splits ? tokenizer_add_pattern(self, SPLIT_GPT2) : GANTRY_OK;
}

static bool has_text(const json_t *step, const char *key, const char *text)
{
    return span_equals(value_as_span(field_find(step, key)), text);
}

static bool replaces(const json_t *step, const char *from, const char *to)
{
    return has_type(step, "Replace") && has_text(step, "pattern.String", from) &&
           has_text(step, "content", to);
}

/* Without a pre-tokenizer, it falls to the normalizer to mark spaces. */
static gantry_status read_normalizer(gantry_tokenizer *self, const json_t *stage)
{
    bool must_mark = self->pieces && !self->marks_late;
    bool marks = false;
    const json_t *step = NULL;
    for (size_t i = 0; (step = step_at(stage, "normalizers", i)) != NULL; i++) {
        if (!must_mark && has_type(step, "NFC")) {
            self->composes = true;
        } else if (must_mark && replaces(step, " ", SPACE_MARK)) {
            marks = true;
        } else if (must_mark && self->prefix == PREFIX_NEVER && has_type(step, "Prepend") &&
                   has_text(step, "prepend", SPACE_MARK)) {
            self->prefix = PREFIX_ALWAYS;
        } else {
            return FAIL(GANTRY_ERROR_UNSUPPORTED,
                        "%.80s is unsupported here (supported: NFC; with no pre_tokenizer, the "
                        "Prepend and Replace of Llama 2)",
                        type_of(step));
        }
    }
    return must_mark && !marks
               ? FAIL(GANTRY_ERROR_UNSUPPORTED,
                      "with no pre_tokenizer, this is unsupported (supported: Llama 2's Replace)")
               : GANTRY_OK;
}

static gantry_status check_decoder(const gantry_tokenizer *self, const json_t *stage)
{
    const char *list = self->pieces ? "Replace, ByteFallback, Fuse, Strip, Metaspace" : "ByteLevel";
    const json_t *step = NULL;
    for (size_t i = 0; (step = step_at(stage, "decoders", i)) != NULL; i++) {
        TRY(value_choose("decoder", step, list, NULL));
        if (has_type(step, "Replace") && !replaces(step, SPACE_MARK, " ")) {
            return FAIL(GANTRY_ERROR_UNSUPPORTED,
                        "the decoder's Replace is unsupported (supported: that of Llama 2)");
        }
    }
    return GANTRY_OK;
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

gantry_status tokenizer_read_vocabulary(gantry_tokenizer *self, json_t *vocabulary, uint16_t flags)
{
    const char *text = NULL;
    const json_t *value = NULL;
    TRY(table_reserve(&self->words, json_object_size(vocabulary)));
    json_object_foreach(vocabulary, text, value)
    {
        int64_t token = 0;
        if (!value_as_integer(value, 0, INT64_MAX, &token)) {
            return FAIL(GANTRY_ERROR_FILE, "\"%.80s\" has no valid number", text);
        }
        TRY(tokenizer_define(self, token, (span){text, strlen(text)}, flags));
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

/* `late` are the flags for a token that is said to be normalized. */
static gantry_status read_added(gantry_tokenizer *self, int64_t token, const json_t *entry,
                                uint16_t late)
{
    const struct {
        const char *key;
        uint16_t flags;
    } options[] = {{"special", TOKEN_SPECIAL},
                   {"normalized", late},
                   {"lstrip", TOKEN_STRIPS_LEFT},
                   {"rstrip", TOKEN_STRIPS_RIGHT}};
    uint16_t flags = TOKEN_ADDED;
    span content = value_as_span(field_find(entry, "content"));
    if (content.size == 0) {
        return FAIL(GANTRY_ERROR_FILE, "a token's content is missing");
    }
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        bool set = false;
        TRY(field_flag(entry, options[i].key, &set));
        flags |= set ? options[i].flags : 0;
    }
    TRY(fields_check_fixed(entry, added_fixed));
    return tokenizer_define(self, token, content, flags);
}

static gantry_status read_added_tokens(gantry_tokenizer *self, const json_t *list)
{
    if (list != NULL && !json_is_array(list)) {
        return FAIL(GANTRY_ERROR_FILE, "it is not a list");
    }
    for (size_t i = 0; i < json_array_size(list); i++) {
        int64_t token = NO_TOKEN;
        const json_t *entry = json_array_get(list, i);
        TRY(field_integer(entry, "id", 0, MAX_VOCABULARY, &token));
        TRY(read_added(self, token, entry, TOKEN_LATE | TOKEN_NORMALIZED));
    }
    return GANTRY_OK;
}

gantry_status tokenizer_read_listed(gantry_tokenizer *self, const json_t *config, bool overrides)
{
    const char *key = NULL;
    const json_t *entry = NULL;
    json_t *list = field_find(config, "added_tokens_decoder");
    json_object_foreach(list, key, entry)
    {
        int64_t token = NO_TOKEN;
        TRY(key_as_token(key, &token));
        if (overrides || !tokenizer_has(self, token)) {
            TRY(read_added(self, token, entry, overrides ? 0 : TOKEN_LATE | TOKEN_NORMALIZED));
        }
    }
    return GANTRY_OK;
}

/* What stands in for unknown text matters only where a byte has no token of its own. */
static gantry_status check_every_byte(const gantry_tokenizer *self, const json_t *file,
                                      bool falls_back)
{
    bool matters = falls_back || field_find(file, "model.unk_token") != NULL;
    for (int byte = 0; byte < 256 && matters; byte++) {
        if (tokenizer_find_byte(self, byte) == NO_TOKEN) {
            return FAIL(
                GANTRY_ERROR_UNSUPPORTED,
                "with ByteLevel, model.%s is unsupported (supported: a token for every byte)",
                falls_back ? "byte_fallback" : "unk_token");
        }
    }
    return GANTRY_OK;
}

static gantry_status find_bytes(gantry_tokenizer *self, const json_t *file)
{
    bool falls_back = false;
    TRY(field_flag(file, "model.byte_fallback", &falls_back));
    if (!self->pieces) {
        return check_every_byte(self, file, falls_back);
    }
    if (!falls_back || self->whole_words) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED,
                    "without ByteLevel, model.%s is unsupported (supported: as for Llama 2)",
                    falls_back ? "ignore_merges true" : "byte_fallback false");
    }
    return tokenizer_find_byte_pieces(self);
}

static gantry_status read_all(gantry_tokenizer *self, const json_t *file)
{
    json_t *vocabulary = field_find(file, "model.vocab");
    TRY(fields_check_fixed(file, file_fixed));
    if (json_object_size(vocabulary) == 0) {
        return FAIL(GANTRY_ERROR_FILE, "model.vocab is missing, empty or not an object");
    }
    TRY(field_flag(file, "model.ignore_merges", &self->whole_words));
    TRY(within("pre_tokenizer", read_pre_tokenizer(self, field_find(file, "pre_tokenizer"))));
    TRY(within("normalizer", read_normalizer(self, field_find(file, "normalizer"))));
    TRY(check_decoder(self, field_find(file, "decoder")));
    TRY(within("model.vocab", tokenizer_read_vocabulary(self, vocabulary, 0)));
    TRY(find_bytes(self, file));
    TRY(within("model.merges", read_merges(self, field_find(file, "model.merges"))));
    TRY(within("added_tokens", read_added_tokens(self, field_find(file, "added_tokens"))));
    return within("post_processor", read_post_processor(self, field_find(file, "post_processor")));
}

gantry_status tokenizer_read_json(gantry_tokenizer *self, const char *path)
{
    json_t *file = NULL;
    TRY(fields_load(path, MAX_TOKENIZER_BYTES, 0, &file));
    gantry_status status = read_all(self, file);
    json_decref(file);
    return status;
}
