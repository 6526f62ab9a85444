#include "tools/command.h"

#include <errno.h>
#include <unistd.h>

#define UNSET (-1)

typedef struct generation {
    const char *prompt_text;
    const char *token_list;
    const char *logits_path;
    int64_t limit;
    int64_t context;
    int64_t batch;
    int64_t seed;
    gantry_sampler_options sampling;

    gantry_tokenizer *tokenizer;
    gantry_decoder *decoder; /* NULL if tokens are shown as numbers */
    gantry_sampler *sampler;
    int32_t *prompt;
    size_t prompt_count;
    int32_t *tokens;
    size_t count;
    const char *stop;
    double prefill_rate;
    double decode_rate;
} generation;

static gantry_status read_options(invocation *call, generation *self)
{
    gantry_sampler_options *sampling = &self->sampling;
    const command_option options[] = {
        {"prompt", "TEXT", "the text to continue", 'p', .text = &self->prompt_text},
        {"tokens", "1,2,3", "the tokens to continue", .text = &self->token_list},
        {"count", "N", "the most tokens to generate (default: 128)", 'n',
         TOKEN_COUNT(&self->limit, 0)},
        {"context", "N", "the most tokens in all (default: 4096)", TOKEN_COUNT(&self->context, 1)},
        {"batch", "N", "the most tokens in one run (default: 512)", TOKEN_COUNT(&self->batch, 1)},
        {"temperature", "T", "0 is greedy (default: 0; 1 with --top-k or --top-p)",
         .real = &sampling->temperature, .most = 1e6},
        {"top-k", "K", "sample from the K likeliest tokens", .integer = &sampling->top_k,
         .most = INT32_MAX},
        {"top-p", "P", "sample from the likeliest that add up to P", .real = &sampling->top_p,
         .most = 1},
        {"seed", "N", "for sampling (default: from the clock)", .integer = &self->seed,
         .most = MAX_SEED},
        {"logits", "F.npy", "write the logits after the prompt", .text = &self->logits_path},
        {0},
    };
    TRY(parse_options(call, options));
    if ((self->prompt_text == NULL) == (self->token_list == NULL)) {
        return gantry_fail(WRONG_USAGE, "give either --prompt or --tokens");
    }
    if (sampling->temperature == UNSET) {
        sampling->temperature = sampling->top_k > 0 || sampling->top_p > 0;
    }
    if (self->seed == UNSET) {
        self->seed = (int64_t)(seconds_now() * 1e6) % INT32_MAX;
    }
    sampling->seed = (uint64_t)self->seed;
    return GANTRY_OK;
}

/* Takes lists as programs print them, too: "[1, 2, 3]" and "1 2 3". */
static gantry_status parse_tokens(generation *self)
{
    const char *separators = ", \t\r\n[]";
    const char *at = self->token_list;
    self->prompt = calloc(strlen(at) + 1, sizeof *self->prompt);
    if (self->prompt == NULL) {
        return gantry_fail(GANTRY_ERROR_MEMORY, "out of memory for the prompt");
    }
    while (*(at += strspn(at, separators)) != '\0') {
        char *end = NULL;
        int size = (int)strcspn(at, separators);
        long long token = strtoll(at, &end, 10);
        if (end != at + size || token < INT32_MIN || token > INT32_MAX) {
            return gantry_fail(WRONG_USAGE, "--tokens: '%.*s' is not a token", size, at);
        }
        self->prompt[self->prompt_count++] = (int32_t)token;
        at = end;
    }
    return GANTRY_OK;
}

static gantry_status open_tokenizer(const invocation *call, generation *self)
{
    bool present = gantry_model_describe(call->model)->has_tokenizer;
    if (self->prompt_text != NULL && !present) {
        return gantry_fail(GANTRY_ERROR_UNSUPPORTED, "%s has no tokenizer; use --tokens",
                           call->operands[0]);
    }
    if (self->prompt_text == NULL && (!present || self->limit == 0)) {
        return GANTRY_OK;
    }
    gantry_status status = gantry_tokenizer_open(call->operands[0], &self->tokenizer);
    if (status == GANTRY_ERROR_UNSUPPORTED && self->prompt_text == NULL) {
        print_line(stderr, "gantry: warning: no text: %s\n", gantry_error_message());
        return GANTRY_OK;
    }
    return status == GANTRY_OK ? gantry_decoder_create(self->tokenizer, &self->decoder) : status;
}

static gantry_status read_prompt(const invocation *call, generation *self)
{
    TRY(open_tokenizer(call, self));
    if (self->prompt_text != NULL) {
        TRY(gantry_tokenizer_encode(self->tokenizer, self->prompt_text, strlen(self->prompt_text),
                                    0, &self->prompt, &self->prompt_count));
    }
    int64_t count = (int64_t)self->prompt_count;
    if (count == 0) {
        return gantry_fail(GANTRY_ERROR_ARGUMENT, "the prompt has no tokens");
    }
    if (self->context == UNSET) {
        /* A cache longer than the text would only cost memory. */
        int64_t needed = count + self->limit;
        self->context = needed < GANTRY_DEFAULT_CONTEXT ? needed : GANTRY_DEFAULT_CONTEXT;
    }
    if (count > self->context) {
        return gantry_fail(GANTRY_ERROR_LIMIT,
                           "the prompt's %" PRId64 " tokens do not fit the context of %" PRId64
                           "; raise --context",
                           count, self->context);
    }
    return GANTRY_OK;
}

static gantry_status write_token(generation *self, int32_t token, FILE *stream, bool escaped)
{
    const char *text = NULL;
    size_t size = 0;
    TRY(gantry_decoder_add(self->decoder, token, &text, &size));
    if (escaped) {
        print_text(stream, text, size, "\\");
    } else {
        fwrite(text, 1, size, stream);
    }
    return GANTRY_OK;
}

static gantry_status show_token(const invocation *call, generation *self, int32_t token)
{
    if (call->json) {
        show_progress("generated %zu of %" PRId64 " tokens", self->count, self->limit);
    } else if (self->decoder != NULL) {
        TRY(write_token(self, token, stdout, isatty(STDOUT_FILENO)));
    } else if (token != GANTRY_DECODER_FLUSH) {
        printf("%s%" PRId32, self->count > 1 ? "," : "", token);
    }
    if (fflush(stdout) != 0) {
        return gantry_fail(GANTRY_ERROR_FILE, "cannot write the output: %s", strerror(errno));
    }
    return GANTRY_OK;
}

static const char *reason_to_stop(const invocation *call, const generation *self)
{
    const gantry_model_info *model = gantry_model_describe(call->model);
    for (size_t i = 0; i < model->end_token_count; i++) {
        if (self->tokens[self->count - 1] == model->end_tokens[i]) {
            return "end";
        }
    }
    if ((int64_t)self->count == self->limit) {
        return "count";
    }
    return gantry_session_length(call->session) == self->context ? "context" : NULL;
}

static gantry_status decode(const invocation *call, generation *self, const float *logits)
{
    double start = seconds_now();
    self->stop = self->limit == 0 ? "count" : NULL;
    while (self->stop == NULL) {
        int32_t *token = &self->tokens[self->count++];
        TRY(gantry_sampler_pick(self->sampler, logits, token));
        TRY(show_token(call, self, *token));
        self->stop = reason_to_stop(call, self);
        if (self->stop == NULL) {
            TRY(gantry_session_append(call->session, token, 1, &logits));
            self->decode_rate = (double)self->count / (seconds_now() - start);
        }
    }
    return show_token(call, self, GANTRY_DECODER_FLUSH);
}

static json_t *token_list(const int32_t *tokens, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_add(&list, json_integer(tokens[i]));
    }
    return list;
}

static json_t *whole_text(generation *self)
{
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (stream == NULL) {
        return NULL;
    }
    for (size_t i = 0; self->decoder != NULL && i <= self->count; i++) {
        write_token(self, i < self->count ? self->tokens[i] : GANTRY_DECODER_FLUSH, stream, false);
    }
    json_t *string = fclose(stream) == 0 ? json_stringn(text, size) : NULL;
    free(text);
    return string;
}

static gantry_status summarize(const invocation *call, generation *self)
{
    if (call->json) {
        clear_progress();
        return print_json(json_pack(
            "{so so so ss sI sf sf}", "tokens", token_list(self->tokens, self->count), "text",
            whole_text(self), "prompt_tokens", token_list(self->prompt, self->prompt_count), "stop",
            self->stop, "seed", (json_int_t)self->seed, "prefill_tokens_per_s", self->prefill_rate,
            "decode_tokens_per_s", self->decode_rate));
    }
    fputs(self->count > 0 ? "\n" : "", stdout);
    fflush(stdout);
    fprintf(stderr, "[prompt: %zu tokens, %.1f tokens/s; generated: %zu tokens, %.1f tokens/s%s]\n",
            self->prompt_count, self->prefill_rate, self->count, self->decode_rate,
            strcmp(self->stop, "context") == 0 ? "; the context is full" : "");
    return GANTRY_OK;
}

static gantry_status generate(invocation *call, generation *self)
{
    TRY(read_options(call, self));
    TRY(self->token_list != NULL ? parse_tokens(self) : GANTRY_OK);
    TRY(gantry_model_open(call->operands[0], &call->model));
    TRY(read_prompt(call, self));
    int64_t vocabulary = gantry_model_describe(call->model)->vocabulary;
    TRY(gantry_sampler_create(vocabulary, &self->sampling, &self->sampler));
    self->tokens = calloc((size_t)self->limit + 1, sizeof *self->tokens);
    if (self->tokens == NULL) {
        return gantry_fail(GANTRY_ERROR_MEMORY, "out of memory for the tokens");
    }
    TRY(start_session(call, self->context, self->batch));

    const float *logits = NULL;
    double start = seconds_now();
    TRY(feed_session(call, self->prompt, (int64_t)self->prompt_count, self->batch, &logits));
    self->prefill_rate = (double)self->prompt_count / (seconds_now() - start);
    if (self->logits_path != NULL) {
        TRY(write_npy(self->logits_path, logits, (size_t)vocabulary));
    }
    TRY(decode(call, self, logits));
    return summarize(call, self);
}

gantry_status run_generate(invocation *call)
{
    generation self = {.limit = 128,
                       .context = UNSET,
                       .batch = GANTRY_DEFAULT_BATCH,
                       .seed = UNSET,
                       .sampling = {.struct_size = sizeof self.sampling, .temperature = UNSET}};
    gantry_status status = generate(call, &self);
    gantry_sampler_release(self.sampler);
    gantry_decoder_release(self.decoder);
    gantry_tokenizer_release(self.tokenizer);
    free(self.prompt);
    free(self.tokens);
    return status;
}
