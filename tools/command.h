/* What the subcommands share. Each returns a status, which main() reports. */
#ifndef GANTRY_TOOLS_COMMAND_H
#define GANTRY_TOOLS_COMMAND_H

#include <gantry/models.h>
#include <gantry/onnx.h>

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Two outcomes that only the command has. */
#define WRONG_USAGE ((gantry_status)100)
#define HELP_SHOWN ((gantry_status)101)

#define TRY(call)                                                                                  \
    do {                                                                                           \
        gantry_status tried = (call);                                                              \
        if (tried != GANTRY_OK) {                                                                  \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

/* The values of an option that may be given many times. */
typedef struct text_list {
    size_t count;
    const char **items;
} text_list;

/* An ONNX model, what its options ask for, and the inputs that result. */
typedef struct onnx_job {
    text_list files;
    text_list dimensions;
    const char *precision;
    bool has_options;
    gantry_onnx *model;
    gantry_onnx_session *session;
    size_t input_count;
    gantry_onnx_input *inputs;
} onnx_job;

/* One run of a subcommand. main() releases the handles. */
typedef struct invocation {
    const struct command *command;
    int argument_count;
    char **arguments; /* from the subcommand's name on */
    char **operands;  /* this and `json` are set by parse_options() */
    bool json;
    gantry_runtime *runtime;
    gantry_model *model;
    gantry_session *session;
    onnx_job onnx;
} invocation;

typedef struct command {
    const char *name;
    const char *operands; /* their names, a space apart; in brackets if all may be left out */
    const char *summary;
    gantry_status (*run)(invocation *call);
} command;

gantry_status run_bench(invocation *call);
gantry_status run_calibrate(invocation *call);
gantry_status run_conform(invocation *call);
gantry_status run_devices(invocation *call);
gantry_status run_fold(invocation *call);
gantry_status run_generate(invocation *call);
gantry_status run_links(invocation *call);
gantry_status run_plan(invocation *call);
gantry_status run_random_model(invocation *call);
gantry_status run_run(invocation *call);
gantry_status run_settings(invocation *call);

/* ---- options.c ---- */

/* One of the five places is set. A number outside the range is wrong usage. */
typedef struct command_option {
    const char *name;
    const char *value_name;
    const char *help;
    char letter;
    bool *flag;
    const char **text;
    int64_t *integer;
    double *real;
    text_list *texts;
    double least;
    double most;
    bool *is_given; /* may be NULL */
} command_option;

#define TOKEN_COUNT(place, fewest) .integer = (place), .least = (fewest), .most = GANTRY_MAX_CONTEXT
#define MAX_SEED 0x1p53 /* every JSON reader keeps these exact */

/* Every subcommand also gets --json and --help. The list ends with a NULL name, or is NULL. */
gantry_status parse_options(invocation *call, const command_option *options);

/* ---- start.c ---- */

gantry_status start_runtime(invocation *call);

/* For the open model. */
gantry_status start_session(invocation *call, int64_t context, int64_t batch);

/* Appends any number of tokens, and shows progress after each batch. */
gantry_status feed_session(invocation *call, const int32_t *tokens, int64_t count, int64_t batch,
                           const float **logits);

/* ---- onnx.c ---- */

#define ONNX_OPTION(call, name, value, help, letter, place)                                        \
    {                                                                                              \
        name, value, help, letter, place, .is_given = &(call)->onnx.has_options                    \
    }
#define ONNX_OPTIONS(call)                                                                         \
    ONNX_OPTION(call, "input", "NAME=F.npy", "an input of an ONNX model; may be repeated", 'i',    \
                .texts = &(call)->onnx.files),                                                     \
        ONNX_OPTION(call, "precision", "P", "exact, 16-bit or int8: how far products may round",   \
                    0, .text = &(call)->onnx.precision)
#define DIMENSION_OPTION(call)                                                                     \
    ONNX_OPTION(call, "dim", "NAME=N", "a named dimension of made-up inputs (default: 128)", 0,    \
                .texts = &(call)->onnx.dimensions)

/* Whether the operand is an ONNX model. Options for the other kind of model are wrong usage. */
gantry_status choose_model_kind(const invocation *call, bool has_language_options, bool *is_onnx);

/* Opens the model, reads its inputs and starts a session. Unless `batch` is 0, the inputs that were
 * not given are made up, with that as their first extent if it is open. */
gantry_status start_onnx(invocation *call, int64_t batch);
void release_onnx(onnx_job *job);

/* A name with a type and a shape: as a line, and as JSON. */
void print_array(const char *role, const char *name, const gantry_tensor_info *array);
json_t *array_json(const char *name, const gantry_tensor_info *array);
void print_inputs(const onnx_job *job);

/* ---- output.c ---- */

/* Writes valid UTF-8 with its control characters escaped, except line ends and tabs. An escape
 * starts with `backslash`. */
void print_text(FILE *stream, const char *text, size_t size, const char *backslash);

/* As fprintf(), with everything escaped but a line end at the very end. */
void print_line(FILE *stream, const char *format, ...) GANTRY_PRINTF(2, 3);

/* A JSON string, with bytes that are not UTF-8 escaped. */
json_t *json_text(const char *text);

/* Both take over the value. A lack of memory travels as NULL, which print_json() reports. */
void json_add(json_t **list, json_t *value);
gantry_status print_json(json_t *value);

/* A line at the terminal that the next replaces; none is written elsewhere. */
void show_progress(const char *format, ...) GANTRY_PRINTF(1, 2);
void clear_progress(void);

typedef struct byte_text {
    char text[16];
} byte_text;

byte_text show_bytes(uint64_t bytes);
double seconds_now(void);

/* ---- npy.c ---- */

gantry_status write_array(const char *path, gantry_dtype dtype, int rank, const int64_t *shape,
                          const void *data);
gantry_status write_npy(const char *path, const float *values, size_t count);

#endif
