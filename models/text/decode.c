/* Turns tokens into text, whole characters at a time. */
#include "models/text/letters.h"
#include "models/text/tokenizer.h"

#define REPLACEMENT "\xef\xbf\xbd"
#define MAX_WAITING (MAX_TOKEN_BYTES + 3)

struct gantry_decoder {
    gantry_tokenizer *tokenizer;
    bool started;
    bool drops_space; /* the one that encoding put at the start of a text */
    size_t waiting_size;
    char waiting[MAX_WAITING];
    char text[3 * MAX_WAITING + 1];
};

gantry_status gantry_decoder_create(gantry_tokenizer *tokenizer, gantry_decoder **decoder)
{
    if (tokenizer == NULL || decoder == NULL) {
        return FAIL_NULL();
    }
    gantry_decoder *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return FAIL_MEMORY("a decoder");
    }
    atomic_fetch_add(&tokenizer->references, 1);
    self->tokenizer = tokenizer;
    *decoder = self;
    return GANTRY_OK;
}

void gantry_decoder_release(gantry_decoder *decoder)
{
    if (decoder != NULL) {
        gantry_tokenizer_release(decoder->tokenizer);
        free(decoder);
    }
}

static size_t write_token(const gantry_tokenizer *tokenizer, int32_t token, char *bytes)
{
    span text = token_text(tokenizer, token);
    uint16_t flags = tokenizer->tokens.items[token].flags;
    if ((flags & TOKEN_SPECIAL) != 0) {
        return 0;
    }
    if ((flags & TOKEN_BYTE) != 0) {
        *bytes = (char)strtol(text.data + strlen("<"), NULL, 16);
        return 1;
    }
    if (tokenizer->pieces) {
        return unmark_spaces(text, bytes);
    }
    if (flags == 0) {
        return unspell(text, bytes);
    }
    memcpy(bytes, text.data, text.size);
    return text.size;
}

static void add_bytes(gantry_decoder *self, int32_t token)
{
    const gantry_tokenizer *tokenizer = self->tokenizer;
    char *end = self->waiting + self->waiting_size;
    size_t size = write_token(tokenizer, token, end);
    if (!self->started) {
        self->drops_space = tokenizer->prefix != PREFIX_NEVER && tokenizer->before.count > 0 &&
                            token == tokenizer->before.tokens[0];
    }
    if (self->drops_space && size > 0) {
        self->drops_space = false;
        if (*end == ' ') {
            memmove(end, end + 1, --size);
        }
    }
    self->waiting_size += size;
}

static size_t take_characters(gantry_decoder *self, bool flush)
{
    span rest = {self->waiting, self->waiting_size};
    char *end = self->text;
    for (size_t size = 0; rest.size > 0; rest = span_from(rest, size)) {
        utf8_state state = utf8_measure(rest, &size);
        if (state == UTF8_UNFINISHED && !flush) {
            break;
        }
        end = state == UTF8_VALID ? mempcpy(end, rest.data, size) : stpcpy(end, REPLACEMENT);
    }
    *end = '\0';
    memmove(self->waiting, rest.data, rest.size);
    self->waiting_size = rest.size;
    return (size_t)(end - self->text);
}

gantry_status gantry_decoder_add(gantry_decoder *decoder, int32_t token, const char **text,
                                 size_t *bytes)
{
    if (decoder == NULL || text == NULL || bytes == NULL) {
        return FAIL_NULL();
    }
    if (token < GANTRY_DECODER_FLUSH) {
        return FAIL(GANTRY_ERROR_INDEX, "token %" PRId32 " is negative", token);
    }
    if (token >= 0 && (size_t)token < decoder->tokenizer->tokens.count) {
        add_bytes(decoder, token);
    }
    *bytes = take_characters(decoder, token == GANTRY_DECODER_FLUSH);
    *text = decoder->text;
    decoder->started = token != GANTRY_DECODER_FLUSH;
    return GANTRY_OK;
}
