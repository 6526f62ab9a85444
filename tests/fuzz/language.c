/* Uses a model or a tokenizer that has opened, since a reader's oversight shows only then. */
#include "tests/fuzz/frame.h"

#include <gantry/models.h>

#include <stdlib.h>

static gantry_status run_model(const gantry_model *model)
{
    gantry_session_options options = {.struct_size = sizeof options, .context = 4, .batch = 1};
    int32_t tokens[] = {0, (int32_t)gantry_model_describe(model)->vocabulary - 1};
    gantry_session *session = NULL;
    const float *logits = NULL;
    gantry_status status = gantry_session_create(fuzz_runtime(), model, &options, &session);
    status = status ? status : gantry_session_append(session, tokens, 2, &logits);
    gantry_session_release(session);
    return status;
}

gantry_status fuzz_model(const char *path)
{
    gantry_model *model = NULL;
    gantry_status status = gantry_model_open(path, &model);
    status = status || !fuzz_goes_deep() ? status : run_model(model);
    gantry_model_release(model);
    return status;
}

static void decode(gantry_decoder *decoder, int32_t token)
{
    const char *text = NULL;
    size_t bytes = 0;
    FUZZ_REQUIRE(gantry_decoder_add(decoder, token, &text, &bytes) == GANTRY_OK && !text[bytes]);
}

static gantry_status use_tokenizer(gantry_tokenizer *tokenizer, fuzz_input text)
{
    gantry_decoder *decoder = NULL;
    int32_t *tokens = NULL;
    size_t count = 0;
    uint32_t flags = text.size % 4;
    gantry_status status = gantry_decoder_create(tokenizer, &decoder);
    status = status
                 ? status
                 : gantry_tokenizer_encode(tokenizer, text.data, text.size, flags, &tokens, &count);
    /* After the text come the first tokens, whether or not any text gives them. */
    for (size_t i = 0; status == GANTRY_OK && i < count + 32; i++) {
        decode(decoder, i < count ? tokens[i] : (int32_t)(i - count) - 1);
    }
    free(tokens);
    gantry_decoder_release(decoder);
    return status;
}

gantry_status fuzz_tokenizer(const char *path, fuzz_input text)
{
    gantry_tokenizer *tokenizer = NULL;
    gantry_status status = gantry_tokenizer_open(path, &tokenizer);
    status = status ? status : use_tokenizer(tokenizer, text);
    gantry_tokenizer_release(tokenizer);
    return status;
}
