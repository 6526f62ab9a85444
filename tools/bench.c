/* Times prefill and decode as an application runs them, with the logits read after every step. */
#include "tools/command.h"

#define MAX_REPETITIONS 1000
#define WARM_UP_SECONDS 0.3
#define WARM_UP_STEPS 8

typedef struct bench {
    gantry_session *session;
    const int32_t *tokens;
    int64_t depth;
    int64_t repetitions;
} bench;

/* A part runs `steps` steps of `size` tokens. */
typedef struct part {
    const char *name;
    int64_t steps;
    int64_t size;
    double rates[MAX_REPETITIONS]; /* sorted */
    double median;
} part;

static gantry_status run_steps(const bench *self, int64_t steps, int64_t size)
{
    const float *logits = NULL;
    TRY(gantry_session_truncate(self->session, self->depth));
    for (int64_t step = 0; step < steps; step++) {
        TRY(gantry_session_append(self->session, self->tokens + self->depth + step * size,
                                  (size_t)size, &logits));
    }
    return GANTRY_OK;
}

static int compare_rates(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static gantry_status measure(const bench *self, part *work)
{
    if (work->steps * work->size == 0) {
        return GANTRY_OK;
    }
    /* The first run compiles. Those that end soon after it only bring the device's clocks up. */
    show_progress("%s: warming up", work->name);
    TRY(run_steps(self, work->steps < WARM_UP_STEPS ? work->steps : WARM_UP_STEPS, work->size));
    double warm = seconds_now() + WARM_UP_SECONDS;
    size_t count = 0;
    while (count < (size_t)self->repetitions) {
        double start = seconds_now();
        TRY(run_steps(self, work->steps, work->size));
        double end = seconds_now();
        if (end > warm) {
            work->rates[count++] = (double)(work->steps * work->size) / (end - start);
            show_progress("%s: %zu of %" PRId64 " runs", work->name, count, self->repetitions);
        }
    }
    clear_progress();
    qsort(work->rates, count, sizeof *work->rates, compare_rates);
    work->median = (work->rates[(count - 1) / 2] + work->rates[count / 2]) / 2;
    return GANTRY_OK;
}

static gantry_status measure_all(invocation *call, bench *self, part *prefill, part *decode)
{
    int64_t context = self->depth + (prefill->size > decode->steps ? prefill->size : decode->steps);
    TRY(start_session(call, context, GANTRY_DEFAULT_BATCH));
    int32_t *tokens = calloc((size_t)context, sizeof *tokens);
    if (tokens == NULL) {
        return gantry_fail(GANTRY_ERROR_MEMORY, "out of memory for the tokens");
    }
    for (int64_t i = 0; i < context; i++) {
        tokens[i] =
            (int32_t)((i + 1) * 2654435761 % gantry_model_describe(call->model)->vocabulary);
    }
    self->session = call->session;
    self->tokens = tokens;
    const float *logits = NULL;
    gantry_status status = feed_session(call, tokens, self->depth, GANTRY_DEFAULT_BATCH, &logits);
    status = status == GANTRY_OK ? measure(self, prefill) : status;
    status = status == GANTRY_OK ? measure(self, decode) : status;
    free(tokens);
    return status;
}

static void print_part(const bench *self, const part *work)
{
    if (work->median > 0) {
        printf("%-7s %10.1f tokens/s  (%" PRId64 " tokens at depth %" PRId64 "; %" PRId64
               " runs, %.1f to %.1f)\n",
               work->name, work->median, work->steps * work->size, self->depth, self->repetitions,
               work->rates[0], work->rates[self->repetitions - 1]);
    }
}

gantry_status run_bench(invocation *call)
{
    bench self = {.repetitions = 3};
    part prefill = {.name = "prefill", .steps = 1, .size = 512};
    part decode = {.name = "decode", .steps = 128, .size = 1};
    const command_option options[] = {
        {"prefill", "N", "tokens in the prompt; 0 skips it (default: 512)",
         TOKEN_COUNT(&prefill.size, 0)},
        {"decode", "N", "tokens one at a time; 0 skips them (default: 128)",
         TOKEN_COUNT(&decode.steps, 0)},
        {"depth", "N", "tokens in the cache before each run (default: 0)",
         TOKEN_COUNT(&self.depth, 0)},
        {"repetitions", "N", "runs to take the median of (default: 3)", 'r',
         .integer = &self.repetitions, .least = 1, .most = MAX_REPETITIONS},
        {0},
    };
    TRY(parse_options(call, options));
    if (prefill.size == 0 && decode.steps == 0) {
        return gantry_fail(WRONG_USAGE, "--prefill and --decode are both 0");
    }
    TRY(gantry_model_open(call->operands[0], &call->model));
    TRY(measure_all(call, &self, &prefill, &decode));
    if (!call->json) {
        print_part(&self, &prefill);
        print_part(&self, &decode);
        return GANTRY_OK;
    }
    return print_json(json_pack(
        "{sf sf sI sI sI sI sI}", "prefill_tokens_per_s", prefill.median, "decode_tokens_per_s",
        decode.median, "prefill", (json_int_t)prefill.size, "decode", (json_int_t)decode.steps,
        "depth", (json_int_t)self.depth, "repetitions", (json_int_t)self.repetitions,
        "weight_bytes", (json_int_t)gantry_model_describe(call->model)->weight_bytes));
}
