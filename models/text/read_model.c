/* Reads SentencePiece's tokenizer.model, a protocol buffer, and the settings that may lie beside
 * it. The file is a flat list of small messages, so it is walked in place. */
#include "models/files/fields.h"
#include "models/files/mapping.h"
#include "models/text/tokenizer.h"

#include <gantry/half.h>

#define MAX_MODEL_BYTES ((size_t)128 << 20)

/* The numbers of the fields, by message. */
enum { MODEL_PIECE = 1, MODEL_TRAINER = 2, MODEL_NORMALIZER = 3, MODEL_DENORMALIZER = 5 };
enum { ENTRY_TEXT = 1, ENTRY_SCORE = 2, ENTRY_TYPE = 3 };
enum { TRAINER_TYPE = 3, TRAINER_SUFFIX = 24, TRAINER_BEGIN = 41, TRAINER_END = 42 };
enum { RULES_NAME = 1, RULES_TABLE = 2, RULES_PREFIX = 3, RULES_SQUEEZE = 4, RULES_MARK = 5 };
#define FIELD_LIMIT 64

typedef struct field {
    uint64_t tag;
    uint64_t number;
    span bytes;
} field;

typedef struct settings {
    field trainer[FIELD_LIMIT];
    field rules[FIELD_LIMIT];
    field reverse_rules[FIELD_LIMIT];
} settings;

static bool take_varint(span *rest, uint64_t *number)
{
    *number = 0;
    for (unsigned shift = 0; shift < 64 && rest->size > 0; shift += 7) {
        uint8_t byte = (uint8_t)rest->data[0];
        *rest = span_from(*rest, 1);
        *number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            return true;
        }
    }
    return false;
}

static gantry_status take_field(span *rest, field *taken)
{
    enum { VARINT = 0, FIXED_64 = 1, BYTES = 2, FIXED_32 = 5 };
    uint64_t key = 0;
    bool valid = take_varint(rest, &key) && key >> 3 != 0;
    uint64_t kind = key & 7;
    uint64_t size = kind == FIXED_64 ? 8 : kind == FIXED_32 ? 4 : 0;
    *taken = (field){.tag = key >> 3};
    valid = valid && (size > 0 || (kind == VARINT && take_varint(rest, &taken->number)) ||
                      (kind == BYTES && take_varint(rest, &size)));
    if (!valid || size > rest->size) {
        return FAIL(GANTRY_ERROR_FILE, "truncated, or not a SentencePiece model");
    }
    taken->bytes = (span){rest->data, size};
    memcpy(&taken->number, rest->data, kind == BYTES ? 0 : size);
    *rest = span_from(*rest, size);
    return GANTRY_OK;
}

/* Leaves each field with a number below the limit in its place, over the default. */
static gantry_status read_message(span rest, field *fields, size_t limit)
{
    while (rest.size > 0) {
        field next;
        TRY(take_field(&rest, &next));
        fields[next.tag < limit ? next.tag : 0] = next;
    }
    return GANTRY_OK;
}

static gantry_status read_settings(span rest, settings *found)
{
    *found = (settings){
        .trainer =
            {[TRAINER_TYPE].number = 1, [TRAINER_BEGIN].number = 1, [TRAINER_END].number = 2},
        .rules = {[RULES_NAME].bytes = {"", 0},
                  [RULES_PREFIX].number = 1,
                  [RULES_SQUEEZE].number = 1,
                  [RULES_MARK].number = 1}};
    field *const messages[] = {[MODEL_TRAINER] = found->trainer,
                               [MODEL_NORMALIZER] = found->rules,
                               [MODEL_DENORMALIZER] = found->reverse_rules};
    bool trained = false;
    while (rest.size > 0) {
        field next;
        TRY(take_field(&rest, &next));
        trained |= next.tag == MODEL_NORMALIZER;
        if (next.tag < COUNT_OF(messages) && messages[next.tag] != NULL) {
            TRY(read_message(next.bytes, messages[next.tag], FIELD_LIMIT));
        }
    }
    return trained ? GANTRY_OK : FAIL(GANTRY_ERROR_FILE, "truncated: it has no normalizer_spec");
}

static gantry_status check_settings(const settings *found)
{
    static const char *const types[] = {"unknown", "UNIGRAM", "BPE", "WORD", "CHAR"};
    uint64_t type = found->trainer[TRAINER_TYPE].number;
    if (type != 2) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED, "model_type %s is unsupported (supported: BPE)",
                    types[type < COUNT_OF(types) ? type : 0]);
    }
    if (found->rules[RULES_TABLE].bytes.size > 0) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED,
                    "normalization rule %.*s is unsupported (supported: identity)",
                    SHOW(found->rules[RULES_NAME].bytes));
    }
    const char *other = found->trainer[TRAINER_SUFFIX].number ? "treat_whitespace_as_suffix"
                        : found->rules[RULES_SQUEEZE].number  ? "remove_extra_whitespaces"
                        : !found->rules[RULES_MARK].number    ? "escape_whitespaces"
                        : found->reverse_rules[RULES_TABLE].bytes.size > 0 ? "denormalizer_spec"
                                                                           : NULL;
    return other == NULL ? GANTRY_OK
                         : FAIL(GANTRY_ERROR_UNSUPPORTED,
                                "its %s is unsupported (supported: as for Llama 2)", other);
}

static gantry_status define_piece(gantry_tokenizer *self, int32_t token, const field *entry)
{
    uint64_t type = entry[ENTRY_TYPE].number;
    if (type == PIECE_UNUSED) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED,
                    "piece %" PRId32 " is UNUSED, which is unsupported (supported: NORMAL, "
                    "UNKNOWN, CONTROL, USER_DEFINED, BYTE)",
                    token);
    }
    int late = type == PIECE_USER_DEFINED ? TOKEN_LATE : 0;
    return tokenizer_define(self, token, entry[ENTRY_TEXT].bytes,
                            (uint16_t)(piece_flags((int64_t)type) | late));
}

static gantry_status score_piece(gantry_tokenizer *self, int32_t token, const field *entry)
{
    return tokenizer_add_score(self, token,
                               gantry_f32_from_bits((uint32_t)entry[ENTRY_SCORE].number));
}

static gantry_status visit_pieces(gantry_tokenizer *self, span rest,
                                  gantry_status (*visit)(gantry_tokenizer *, int32_t,
                                                         const field *))
{
    for (int32_t token = 0; rest.size > 0;) {
        field next;
        TRY(take_field(&rest, &next));
        if (next.tag == MODEL_PIECE) {
            field entry[ENTRY_TYPE + 1] = {[ENTRY_TEXT].bytes = {"", 0}};
            TRY(read_message(next.bytes, entry, COUNT_OF(entry)));
            TRY(visit(self, token++, entry));
        }
    }
    return GANTRY_OK;
}

static gantry_status read_model(gantry_tokenizer *self, span bytes, settings *found)
{
    if (bytes.size > MAX_MODEL_BYTES) {
        return FAIL(GANTRY_ERROR_LIMIT, "%zu bytes; the limit is %zu", bytes.size, MAX_MODEL_BYTES);
    }
    /* Llama 3's file of this name starts with the first token, "!" in Base64, and its number. */
    if (span_starts_with(bytes, "IQ== 0")) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED,
                    "tiktoken's format is unsupported (supported: SentencePiece, tokenizer.json)");
    }
    TRY(read_settings(bytes, found));
    TRY(check_settings(found));
    self->pieces = true;
    self->prefix = found->rules[RULES_PREFIX].number ? PREFIX_ALWAYS : PREFIX_NEVER;
    TRY(visit_pieces(self, bytes, define_piece));
    TRY(tokenizer_find_byte_pieces(self));
    return visit_pieces(self, bytes, score_piece);
}

static gantry_status read_config(gantry_tokenizer *self, const json_t *config,
                                 const settings *found)
{
    int32_t begin = (int32_t)found->trainer[TRAINER_BEGIN].number;
    bool begins = begin >= 0;
    bool ends = false;
    bool prefixed = self->prefix != PREFIX_NEVER;
    bool legacy = true;
    TRY(field_flag(config, "add_bos_token", &begins));
    TRY(field_flag(config, "add_eos_token", &ends));
    TRY(field_flag(config, "add_prefix_space", &prefixed));
    TRY(field_flag(config, "legacy", &legacy));
    self->prefix = !prefixed ? PREFIX_NEVER : legacy ? PREFIX_ALWAYS : PREFIX_FIRST;
    TRY(begins ? tokenizer_add_to_frame(self, &self->before, begin) : GANTRY_OK);
    TRY(ends ? tokenizer_add_to_frame(self, &self->after,
                                      (int32_t)found->trainer[TRAINER_END].number)
             : GANTRY_OK);
    return tokenizer_read_listed(self, config, true);
}

static gantry_status read_beside(gantry_tokenizer *self, const char *folder, const settings *found)
{
    json_t *fields = NULL;
    TRY(folder != NULL ? fields_load_tokenizer_config(folder, &fields) : GANTRY_OK);
    gantry_status status = read_config(self, fields, found);
    bool configured = fields != NULL;
    bool listed = field_find(fields, "added_tokens_decoder") != NULL;
    json_decref(fields);
    TRY(configured ? within(TOKENIZER_CONFIG, status) : status);
    /* Before that list existed, added tokens had a file of their own. */
    const char *name = "added_tokens.json";
    if (listed || folder == NULL || !folder_has(folder, name)) {
        return GANTRY_OK;
    }
    TRY(fields_load_from(folder, name, MAX_LIST_BYTES, &fields));
    status = tokenizer_read_vocabulary(self, fields, TOKEN_ADDED);
    json_decref(fields);
    return within(name, status);
}

gantry_status tokenizer_read_model(gantry_tokenizer *self, const char *path, const char *folder)
{
    settings found;
    mapping *file = NULL;
    gantry_status status = mapping_open(path, &file);
    status = status == GANTRY_OK ? read_model(self, file->bytes, &found) : status;
    mapping_release(file);
    TRY(folder != NULL ? within("tokenizer.model", status) : status);
    return read_beside(self, folder, &found);
}
