/* What every file of the library uses: error handling, options and spans of text. */
#ifndef GANTRY_MODELS_BASE_H
#define GANTRY_MODELS_BASE_H

#include <gantry/models.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define MAX_VOCABULARY (1 << 22)

/* Unlike gantry_fail(), this shows compilers and analyzers that the result is not GANTRY_OK. */
#define FAIL(status, ...) (gantry_fail(status, __VA_ARGS__), (gantry_status)(status))
#define FAIL_MEMORY(what) FAIL(GANTRY_ERROR_MEMORY, "out of memory for %s", what)
#define FAIL_NULL() FAIL(GANTRY_ERROR_ARGUMENT, "%s: an argument is NULL", __func__)

#define TRY(call)                                                                                  \
    do {                                                                                           \
        gantry_status tried = (call);                                                              \
        if (tried != GANTRY_OK) {                                                                  \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

/* Says where a failure arose. */
static inline gantry_status within(const char *place, gantry_status status)
{
    return status == GANTRY_OK ? status : FAIL(status, "%s: %s", place, gantry_error_message());
}

/* Copies a caller's options over zeros, whichever version of the struct they are. */
static inline gantry_status copy_options(void *copy, size_t size, const void *options)
{
    size_t given = 0;
    memset(copy, 0, size);
    if (options == NULL) {
        return GANTRY_OK;
    }
    memcpy(&given, options, sizeof given);
    if (given < sizeof given) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "the options' struct_size is not set");
    }
    memcpy(copy, options, given < size ? given : size);
    return GANTRY_OK;
}

typedef struct span {
    const char *data;
    size_t size;
} span;

/* The arguments for "%.*s", cut to a length that suits a message. */
#define SHOW(text) (int)((text).size < 80 ? (text).size : 80), (text).data

/* The types of tokens, as SentencePiece numbers them and GGUF after it. */
typedef enum piece_type {
    PIECE_NORMAL = 1,
    PIECE_UNKNOWN = 2,
    PIECE_CONTROL = 3,
    PIECE_USER_DEFINED = 4,
    PIECE_UNUSED = 5,
    PIECE_BYTE = 6
} piece_type;

static inline span span_from(span text, size_t start)
{
    return (span){text.data + start, text.size - start};
}

static inline bool span_starts_with(span text, const char *prefix)
{
    return text.size >= strlen(prefix) && memcmp(text.data, prefix, strlen(prefix)) == 0;
}

static inline bool span_equals(span text, const char *other)
{
    return text.size == strlen(other) && span_starts_with(text, other);
}

#endif
