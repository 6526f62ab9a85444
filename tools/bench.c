/* Times a model as an application runs it: from inputs on the host to results on the host. */
#include "tools/command.h"

#define MAX_REPETITIONS 1000
#define WARM_UP_SECONDS 0.3
#define WARM_UP_STEPS 8
#define ONNX_SECONDS 1.0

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

static double sort_for_median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_rates);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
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
    work->median = sort_for_median(work->rates, count);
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

/* Makes at least `least` runs, and more until `seconds` have passed. */
static gantry_status time_runs(const onnx_job *job, size_t least, double seconds, double *times,
                               size_t *count)
{
    const gantry_tensor_info *const *outputs = NULL;
    double end = seconds_now() + seconds;
    for (*count = 0; *count < least || (*count < MAX_REPETITIONS && seconds_now() < end);
         ++*count) {
        show_progress("run %zu", *count + 1);
        double start = seconds_now();
        TRY(gantry_onnx_session_run(job->session, job->input_count, job->inputs, &outputs));
        times[*count] = seconds_now() - start;
    }
    clear_progress();
    return GANTRY_OK;
}

static gantry_status bench_onnx(invocation *call, int64_t batch, size_t least, double seconds)
{
    const onnx_job *job = &call->onnx;
    double times[MAX_REPETITIONS];
    size_t count = 0;
    double start = seconds_now();
    TRY(start_onnx(call, batch));
    TRY(time_runs(job, 1, 0, times, &count));
    double first = seconds_now() - start;
    TRY(time_runs(job, 0, WARM_UP_SECONDS - times[0], times, &count));
    TRY(time_runs(job, least, seconds, times, &count));
    double median = sort_for_median(times, count);
    if (!call->json) {
        print_inputs(job);
        printf("%.3f ms a run  (%zu runs, %.3f to %.3f); %.0f ms to load and run once\n",
               median * 1e3, count, times[0] * 1e3, times[count - 1] * 1e3, first * 1e3);
        return GANTRY_OK;
    }
    json_t *inputs = json_array();
    for (size_t i = 0; i < job->input_count; i++) {
        json_add(&inputs,
                 array_json(job->inputs[i].name, gantry_tensor_describe(job->inputs[i].tensor)));
    }
    return print_json(json_pack("{sf sf sf sI so sI}", "seconds", median, "fastest_seconds",
                                times[0], "first_result_seconds", first, "repetitions",
                                (json_int_t)count, "inputs", inputs, "weight_bytes",
                                (json_int_t)gantry_onnx_describe(job->model)->weight_bytes));
}

gantry_status run_bench(invocation *call)
{
    int64_t batch = 1;
    bool has_tokens = false;
    bool has_repetitions = false;
    bench self = {.repetitions = 3};
    part prefill = {.name = "prefill", .steps = 1, .size = 512};
    part decode = {.name = "decode", .steps = 128, .size = 1};
    const command_option options[] = {
        {"prefill", "N", "tokens in the prompt; 0 skips it (default: 512)",
         TOKEN_COUNT(&prefill.size, 0), .is_given = &has_tokens},
        {"decode", "N", "tokens one at a time; 0 skips them (default: 128)",
         TOKEN_COUNT(&decode.steps, 0), .is_given = &has_tokens},
        {"depth", "N", "tokens in the cache before each run (default: 0)",
         TOKEN_COUNT(&self.depth, 0), .is_given = &has_tokens},
        {"batch", "N", "an ONNX model's batch (default: 1)", TOKEN_COUNT(&batch, 1),
         .is_given = &call->onnx.has_options},
        ONNX_OPTIONS(call),
        DIMENSION_OPTION(call),
        {"repetitions", "N", "runs to take the median of (default: 3; ONNX: a second's)", 'r',
         .integer = &self.repetitions, .least = 1, .most = MAX_REPETITIONS,
         .is_given = &has_repetitions},
        {0},
    };
    TRY(parse_options(call, options));
    bool is_onnx = false;
    TRY(choose_model_kind(call, has_tokens, &is_onnx));
    if (is_onnx) {
        return bench_onnx(call, batch, (size_t)self.repetitions,
                          has_repetitions ? 0 : ONNX_SECONDS);
    }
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
