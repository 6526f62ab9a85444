#include "paths.h"

#include "tools/conform/cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

gantry_runtime *runtime_of(const char *backend, const char *setting)
{
    char choice[64];
    snprintf(choice, sizeof choice, "GANTRY_BACKENDS=%s", backend);
    gantry_runtime_options options = {.struct_size = sizeof options,
                                      .settings = (const char *[]){choice, setting, NULL}};
    gantry_runtime *runtime = NULL;
    gantry_scheduler *scheduler = NULL;
    gantry_status status = gantry_runtime_create(&options, &runtime);
    status = status ? status : gantry_scheduler_create(runtime, NULL, &scheduler);
    gantry_release(scheduler);
    if (status != GANTRY_OK) {
        gantry_release(runtime);
        test_skip("%s", gantry_error_message());
    }
    return runtime;
}

bool wants_all_cases(void)
{
    const char *wanted = getenv("GPU_TESTS");
    return wanted && strcmp(wanted, "all") == 0;
}

void expect_pass(void *context, const conform_result *result)
{
    (void)context;
    ck_assert_msg(result->outcome == CONFORM_PASSED, "%s: %s", result->name, result->description);
}

void run_conformance(gantry_runtime *runtime, const char *device, const char *filter,
                     case_check *check)
{
    conform_options options = {.device = device, .seed = 1, .filter = filter, .report = check};
    conform_totals totals;
    ck_assert_ok(conform_run(runtime, &options, &totals));
}

typedef struct path {
    const char *name;
    void (*build)(twin *t, const struct path *self);
    gantry_dtype format;
    bool variant;
    int64_t rows;
    int64_t depth; /* keys, or columns of the weights */
    int64_t heads;
    int64_t key_heads;
    int64_t width;
} path;

/* Over a cache that is full, and then a third full. The variant has a window. */
static void attend(twin *t, const path *self)
{
    int64_t length = twin_size(t, GANTRY_SIZE_RUN_TIME, self->depth,
                               t->round == 0 ? self->depth : self->rows + (self->depth / 3));
    shape cache = SHAPE(length, self->key_heads, self->width);
    array *queries =
        twin_input_between(t, GANTRY_F32, SHAPE(self->rows, self->heads, self->width), -6, 6);
    array *keys = twin_input(t, self->format, cache);
    array *values = twin_input(t, self->format, cache);
    gantry_attention_options options = {.causal = true, .window = self->variant ? 100 : 0};
    twin_output(twin_attention(queries, keys, values, NULL, options));
}

/* A norm and three projections, two of them turned. The variant's RoPE is interleaved. */
static void project(twin *t, const path *self)
{
    array *x = twin_input_between(t, GANTRY_F32, SHAPE(self->rows, self->depth), -1e6, 1e6);
    array *gain = twin_constant(t, GANTRY_F32, SHAPE(self->depth), 1);
    array *cosines = twin_input(t, GANTRY_F32, SHAPE(self->rows, 1, self->width / 2));
    array *sines = twin_input(t, GANTRY_F32, SHAPE(self->rows, 1, self->width / 2));
    x = twin_norm(GANTRY_OP_RMS_NORM, x, gain, NULL, 1e-5);
    for (int i = 0; i < 3; i++) {
        int64_t heads = i == 0 ? self->heads : self->key_heads;
        gantry_dtype format = i == 2 && self->format == GANTRY_Q4_K ? GANTRY_Q6_K : self->format;
        array *y = twin_linear(x, random_weights(t, format, heads * self->width, self->depth));
        y = twin_reshape(y, SHAPE(self->rows, heads, self->width));
        twin_output(i == 2 ? y : twin_rope(y, cosines, sines, self->variant));
    }
}

static const path paths[] = {
    {"decoding in pieces", attend, GANTRY_F16, false, 1, 4500, 7, 1, 128},
    {"decoding with wide heads", attend, GANTRY_F16, false, 1, 700, 8, 2, 256},
    {"a few queries in pieces", attend, GANTRY_BF16, false, 5, 900, 8, 2, 80},
    {"many tiles of queries", attend, GANTRY_F16, false, 201, 330, 48, 8, 64},
    {"many tiles with a window", attend, GANTRY_F16, true, 141, 220, 64, 8, 128},
    {"one row, turned by halves", project, GANTRY_Q4_K, false, 1, 1024, 72, 9, 128},
    {"one row, in several waves", project, GANTRY_Q8_0, true, 1, 96, 1200, 3, 64},
    {"one dense row", project, GANTRY_F16, false, 1, 1056, 40, 5, 80},
    {"a few rows", project, GANTRY_Q4_K, true, 3, 2048, 8, 2, 64},
    {"many rows", project, GANTRY_Q4_0, false, 50, 1120, 6, 1, 96},
    {"many dense rows", project, GANTRY_BF16, true, 20, 1024, 4, 1, 40},
    {"rows for the library", project, GANTRY_Q4_K, true, 300, 512, 16, 2, 64},
};

int path_count(void)
{
    return (int)COUNT(paths);
}

static void build_path(twin *t, const recipe *r)
{
    paths[r->variant].build(t, &paths[r->variant]);
}

void run_path(gantry_runtime *runtime, const char *device, int index, case_check *check)
{
    char devices[64];
    char description[1024] = "";
    snprintf(devices, sizeof devices, "%s,-cpu", device);
    recipe r = {.build = build_path, .variant = index, .rounds = 2};
    conform_outcome outcome = run_case(runtime, devices, &r, 1, description, sizeof description);
    check(NULL, &(conform_result){paths[index].name, outcome, description, 0, 1});
}
