/* Language models on Gantry: model files, tokenizers and sampling. Link with gantry-models.
 *
 *   text -> tokenizer -> tokens -> session (of a model) -> logits -> sampler -> token -> decoder
 *
 * Errors and structs are as in gantry.h.
 *
 * Handles.  Each kind has its own release call, which ignores NULL. They may be released in any
 *           order and from any thread. A handle keeps alive what it needs.
 * Threads.  Models and tokenizers never change and may be shared freely. A session, a sampler or a
 *           decoder serves one thread at a time.
 * Files.    They are mapped, and must not change while a model or one of its sessions exists. */
#ifndef GANTRY_MODELS_H
#define GANTRY_MODELS_H

#include <gantry/gantry.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gantry_model gantry_model;
typedef struct gantry_session gantry_session;
typedef struct gantry_tokenizer gantry_tokenizer;
typedef struct gantry_decoder gantry_decoder;
typedef struct gantry_sampler gantry_sampler;

/* ---- Models ---- */

typedef struct gantry_model_info {
    size_t struct_size;
    /* "llama", "mistral", "qwen2" or "qwen3"; GGUF calls Mistral "llama". */
    const char *architecture;
    int64_t layers;
    int64_t vocabulary;      /* tokens are 0 to vocabulary - 1 */
    int64_t trained_context; /* 0 if the file does not say */
    uint64_t parameters;
    uint64_t layer_parameters; /* those that every token of a prompt passes through */
    uint64_t weight_bytes;     /* as stored */
    bool has_tokenizer;
    size_t end_token_count;
    const int32_t *end_tokens; /* any of these ends a generated text */
} gantry_model_info;

/* Opens a GGUF file, any part of a split one, or a Hugging Face folder. This checks every tensor
 * and reads no matrix. A model that needs something unsupported gives GANTRY_ERROR_UNSUPPORTED,
 * with its name. */
GANTRY_API gantry_status gantry_model_open(const char *path, gantry_model **model);
GANTRY_API void gantry_model_release(gantry_model *model);

/* Valid as long as the model. */
GANTRY_API const gantry_model_info *gantry_model_describe(const gantry_model *model);

/* ---- Sessions ---- */

#define GANTRY_DEFAULT_CONTEXT 4096
#define GANTRY_DEFAULT_BATCH 512
#define GANTRY_MAX_CONTEXT 16777216

/* A field that is 0 or NULL takes its default. */
typedef struct gantry_session_options {
    size_t struct_size;
    int64_t context;     /* the most tokens that the session holds */
    int64_t batch;       /* the most tokens in one run of the plan */
    const char *devices; /* as for gantry_scheduler_create() */
    bool all_logits;     /* an append gives the logits after each token, as perplexity needs */
} gantry_session_options;

/* One sequence of tokens and its KV cache, on a scheduler of its own. This loads the weights and
 * allocates all memory. `options` may be NULL. */
GANTRY_API gantry_status gantry_session_create(gantry_runtime *runtime, const gantry_model *model,
                                               const gantry_session_options *options,
                                               gantry_session **session);
GANTRY_API void gantry_session_release(gantry_session *session);

/* Appends one token or more, a batch at a time. `logits` gets a score for each token that could
 * come next, valid until the session's next append or its end. Tokens that are out of range or do
 * not fit the context leave the session as it was; a run that fails or is cancelled empties it.
 * With `all_logits`, it takes at most one batch, and `logits` has a row for each of the tokens. */
GANTRY_API gantry_status gantry_session_append(gantry_session *session, const int32_t *tokens,
                                               size_t count, const float **logits);

/* The number of tokens held. */
GANTRY_API int64_t gantry_session_length(const gantry_session *session);

/* Forgets all but the first `length` tokens. */
GANTRY_API gantry_status gantry_session_truncate(gantry_session *session, int64_t length);

/* The session's plan, to compile, describe or cancel; it ends with the session. Its sizes are
 * "batch", the tokens of one run, and "length", the tokens held after that run. */
GANTRY_API gantry_plan *gantry_session_plan(gantry_session *session);

/* ---- Text ---- */

/* Reads the tokenizer of a GGUF file or a Hugging Face folder, or a tokenizer's own file, whose
 * name ends in .json or, for SentencePiece, in .model. */
GANTRY_API gantry_status gantry_tokenizer_open(const char *path, gantry_tokenizer **tokenizer);
GANTRY_API void gantry_tokenizer_release(gantry_tokenizer *tokenizer);

enum {
    /* Leave out the tokens that the model expects around a whole text, such as its first. */
    GANTRY_ENCODE_BARE = 1,
    /* Treat the names of special tokens as ordinary text. Use this for text from strangers. */
    GANTRY_ENCODE_LITERAL = 2
};

/* `text` may be any bytes. The caller frees `*tokens` with free(). */
GANTRY_API gantry_status gantry_tokenizer_encode(const gantry_tokenizer *tokenizer,
                                                 const char *text, size_t bytes, uint32_t flags,
                                                 int32_t **tokens, size_t *count);

/* Turns a stream of tokens into valid UTF-8. Only this call allocates. */
GANTRY_API gantry_status gantry_decoder_create(gantry_tokenizer *tokenizer,
                                               gantry_decoder **decoder);
GANTRY_API void gantry_decoder_release(gantry_decoder *decoder);

#define GANTRY_DECODER_FLUSH (-1)

/* Gives the text that a token completes, NUL-terminated and valid until the decoder's next call.
 * Part of a character waits for the rest, and bytes that form none become U+FFFD. Special tokens
 * and those past the tokenizer's last have no text. End a stream with GANTRY_DECODER_FLUSH.
 * The space that SentencePiece puts before a text is dropped if the stream starts as a whole text
 * does, with the BOS token; a stream that continues a text keeps its first space. */
GANTRY_API gantry_status gantry_decoder_add(gantry_decoder *decoder, int32_t token,
                                            const char **text, size_t *bytes);

/* ---- Sampling ---- */

/* These apply in order. A field that is 0 turns its step off, and no temperature means greedy. */
typedef struct gantry_sampler_options {
    size_t struct_size;
    double temperature; /* divides the logits */
    int64_t top_k;      /* keep the k likeliest tokens */
    double top_p;       /* keep the fewest that have this much probability, and their equals */
    uint64_t seed;
} gantry_sampler_options;

/* `options` may be NULL. Only this call allocates. */
GANTRY_API gantry_status gantry_sampler_create(int64_t vocabulary,
                                               const gantry_sampler_options *options,
                                               gantry_sampler **sampler);
GANTRY_API void gantry_sampler_release(gantry_sampler *sampler);

/* Never picks a token whose logit is NaN or minus infinity, and fails if the largest logit is not
 * finite. Greedy sampling takes the first of equals. */
GANTRY_API gantry_status gantry_sampler_pick(gantry_sampler *sampler, const float *logits,
                                             int32_t *token);

#ifdef __cplusplus
}
#endif

#endif
