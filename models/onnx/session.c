/* Keeps the plans for the latest shapes of input. */
#include "models/onnx/build.h"

#include <stdio.h>

/* What a plan was made for. */
typedef struct planned_input {
    bool is_given;
    int rank;
    int64_t shape[GANTRY_MAX_RANK];
    void *data; /* of one that is fixed, unless it had strides */
    port_name port;
} planned_input;

typedef struct planned_output {
    gantry_tensor_info info;
    int64_t shape[GANTRY_MAX_RANK];
    port_name port;
} planned_output;

typedef struct variant {
    struct variant *older; /* by its latest use */
    gantry_plan *plan;
    pool memory;
    planned_input *inputs;
    planned_output *outputs;
    const gantry_tensor_info **results;
} variant;

struct gantry_onnx_session {
    gantry_onnx *model;
    gantry_onnx_options options;
    gantry_scheduler *scheduler;
    gantry_scheduler *folder;
    lasting *lasting;
    variant *newest;
    gantry_tensor *inputs[]; /* of the current call, in the model's order */
};

/* Constants are computed on the CPU even where the caller's runtime excludes it. */
static gantry_status create_folder(gantry_runtime *runtime, gantry_scheduler **folder)
{
    static const char *const settings[] = {
        "GANTRY_BACKENDS=cpu", "GANTRY_TRACE=", "GANTRY_PROFILE=", "GANTRY_MEMORY=", NULL};
    gantry_status status = gantry_scheduler_create(runtime, "cpu", folder);
    if (status == GANTRY_ERROR_DEVICE) {
        gantry_runtime_options options = {sizeof options, .settings = settings};
        TRY(gantry_runtime_create(&options, &runtime));
        status = gantry_scheduler_create(runtime, NULL, folder);
        gantry_release(runtime);
    }
    TRY(status);
    return gantry_scheduler_set_options(
        *folder, &(gantry_scheduler_options){sizeof(gantry_scheduler_options),
                                             .level = GANTRY_LEVEL_STANDARD});
}

gantry_status gantry_onnx_session_create(gantry_runtime *runtime, gantry_onnx *model,
                                         const gantry_onnx_options *options,
                                         gantry_onnx_session **session)
{
    gantry_onnx_options chosen;
    if (runtime == NULL || model == NULL || session == NULL) {
        return FAIL_NULL();
    }
    TRY(copy_options(&chosen, sizeof chosen, options));
    chosen.plans = chosen.plans > 0 ? chosen.plans : GANTRY_ONNX_DEFAULT_PLANS;
    gantry_onnx_session *self =
        calloc(1, sizeof *self + model->info.input_count * sizeof *self->inputs);
    if (self == NULL) {
        return FAIL_MEMORY("a session");
    }
    atomic_fetch_add(&model->references, 1);
    self->model = model;
    self->options = chosen;
    self->lasting = calloc(model->value_count, sizeof *self->lasting);
    gantry_status status = self->lasting != NULL
                               ? gantry_scheduler_create(runtime, chosen.devices, &self->scheduler)
                               : FAIL_MEMORY("a session");
    status = status == GANTRY_OK ? create_folder(runtime, &self->folder) : status;
    if (status != GANTRY_OK) {
        gantry_onnx_session_release(self);
        return status;
    }
    *session = self;
    return GANTRY_OK;
}

/* Frees all from `*first` on. */
static void drop_variants(variant **first)
{
    while (*first != NULL) {
        variant *gone = *first;
        *first = gone->older;
        gantry_release(gone->plan);
        pool_free(&gone->memory);
        free(gone);
    }
}

void gantry_onnx_session_release(gantry_onnx_session *session)
{
    if (session == NULL) {
        return;
    }
    drop_variants(&session->newest);
    for (size_t i = 0; session->lasting != NULL && i < session->model->value_count; i++) {
        gantry_release(session->lasting[i].value);
        for (size_t j = 0; j < MOST_PRECOMPUTED; j++) {
            gantry_release(session->lasting[i].precomputed[j]);
        }
    }
    free(session->lasting);
    gantry_release(session->folder);
    gantry_release(session->scheduler);
    gantry_onnx_release(session->model);
    free(session);
}

gantry_scheduler *gantry_onnx_session_scheduler(gantry_onnx_session *session)
{
    return session != NULL ? session->scheduler : NULL;
}

static bool is_row_major(const gantry_tensor_info *info)
{
    int64_t stride = 1;
    for (int axis = info->rank; axis-- > 0; stride *= info->shape[axis]) {
        if (info->shape[axis] > 1 && info->strides[axis] != stride) {
            return false;
        }
    }
    return true;
}

static bool input_fits(const planned_input *planned, const gantry_tensor *tensor, bool is_fixed)
{
    const gantry_tensor_info *given = gantry_tensor_describe(tensor);
    if (given == NULL || !planned->is_given) {
        return given == NULL && !planned->is_given;
    }
    if (given->rank != planned->rank ||
        memcmp(given->shape, planned->shape, (size_t)given->rank * sizeof(int64_t)) != 0) {
        return false;
    }
    return !is_fixed || tensor_bytes(tensor) == 0 ||
           (planned->data != NULL && is_row_major(given) &&
            memcmp(planned->data, given->data, tensor_bytes(tensor)) == 0);
}

static bool fits(const gantry_onnx_session *self, const variant *option)
{
    const gantry_onnx_info *info = &self->model->info;
    size_t i = 0;
    while (i < info->input_count &&
           input_fits(&option->inputs[i], self->inputs[i], info->inputs[i]->is_fixed)) {
        i++;
    }
    return i == info->input_count;
}

static gantry_status note_inputs(const gantry_onnx_session *self, variant *made)
{
    const gantry_onnx_info *info = &self->model->info;
    for (size_t i = 0; i < info->input_count; i++) {
        const gantry_tensor_info *given = gantry_tensor_describe(self->inputs[i]);
        planned_input *planned = &made->inputs[i];
        if (given == NULL) {
            continue;
        }
        *planned = (planned_input){true, given->rank,
                                   .port = onnx_port_name("input", i, info->inputs[i]->name)};
        memcpy(planned->shape, given->shape, (size_t)given->rank * sizeof(int64_t));
        size_t bytes = tensor_bytes(self->inputs[i]);
        if (info->inputs[i]->is_fixed && bytes > 0 && is_row_major(given)) {
            planned->data = pool_allocate(&made->memory, bytes, 1);
            if (planned->data == NULL) {
                return FAIL_MEMORY("a plan");
            }
            memcpy(planned->data, given->data, bytes);
        }
    }
    return GANTRY_OK;
}

static gantry_status plan_graph(gantry_onnx_session *self, gantry_graph *graph, variant *made)
{
    const gantry_onnx_info *info = &self->model->info;
    gantry_value **values = POOL_NEW(&made->memory, gantry_value *, info->output_count);
    made->inputs = POOL_NEW(&made->memory, planned_input, info->input_count);
    made->outputs = POOL_NEW(&made->memory, planned_output, info->output_count);
    made->results = POOL_NEW(&made->memory, const gantry_tensor_info *, info->output_count);
    if (values == NULL || made->inputs == NULL || made->outputs == NULL || made->results == NULL) {
        return FAIL_MEMORY("a plan");
    }
    gantry_graph_set_precision(graph, self->options.precision);
    TRY(onnx_build(&(build){self->model, graph, self->folder, .lasting = self->lasting},
                   self->inputs, values));
    for (size_t i = 0; i < info->output_count; i++) {
        planned_output *output = &made->outputs[i];
        output->port = onnx_port_name("output", i, info->output_names[i]);
        output->info = (gantry_tensor_info){sizeof output->info, gantry_value_dtype(values[i]),
                                            gantry_value_rank(values[i]), output->shape,
                                            .flags = GANTRY_TENSOR_READ_ONLY};
        memcpy(output->shape, gantry_value_shape(values[i]),
               (size_t)output->info.rank * sizeof(int64_t));
        made->results[i] = &output->info;
    }
    TRY(note_inputs(self, made));
    /* The older plans stay until now, so that the weights stay on their devices. */
    gantry_status status = gantry_plan_create(self->scheduler, graph, &made->plan);
    if (status == GANTRY_ERROR_MEMORY && self->newest != NULL) {
        drop_variants(&self->newest);
        status = gantry_plan_create(self->scheduler, graph, &made->plan);
    }
    return status;
}

static gantry_status make_variant(gantry_onnx_session *self, variant **made)
{
    gantry_graph *graph = NULL;
    *made = calloc(1, sizeof **made);
    gantry_status status = *made != NULL ? gantry_graph_create(&graph) : FAIL_MEMORY("a plan");
    status = status == GANTRY_OK ? plan_graph(self, graph, *made) : status;
    gantry_release(graph);
    if (status != GANTRY_OK) {
        drop_variants(made);
    }
    return status;
}

/* Makes the variant for these inputs the newest. */
static gantry_status choose_variant(gantry_onnx_session *self, size_t count,
                                    const gantry_onnx_input *inputs)
{
    TRY(onnx_match_inputs(self->model, count, inputs, self->inputs));
    variant **place = &self->newest;
    while (*place != NULL && !fits(self, *place)) {
        place = &(*place)->older;
    }
    variant *chosen = *place;
    if (chosen != NULL) {
        *place = chosen->older;
    } else {
        TRY(make_variant(self, &chosen));
    }
    chosen->older = self->newest;
    self->newest = chosen;
    return GANTRY_OK;
}

/* Only after a run, whose inputs may be the results of any older plan. */
static void drop_oldest(gantry_onnx_session *self)
{
    variant **place = &self->newest->older;
    for (size_t kept = 1; *place != NULL && kept < self->options.plans; kept++) {
        place = &(*place)->older;
    }
    drop_variants(place);
}

gantry_status gantry_onnx_session_plan(gantry_onnx_session *session, size_t count,
                                       const gantry_onnx_input *inputs, gantry_plan **plan)
{
    if (session == NULL || (inputs == NULL && count > 0) || plan == NULL) {
        return FAIL_NULL();
    }
    TRY(choose_variant(session, count, inputs));
    drop_oldest(session);
    *plan = session->newest->plan;
    return GANTRY_OK;
}

static gantry_status bind_inputs(const gantry_onnx_session *self, bool binds)
{
    const gantry_onnx_info *info = &self->model->info;
    for (size_t i = 0; i < info->input_count; i++) {
        if (self->inputs[i] != NULL && !info->inputs[i]->is_fixed) {
            TRY(gantry_plan_bind(self->newest->plan, self->newest->inputs[i].port.text,
                                 binds ? self->inputs[i] : NULL));
        }
    }
    return GANTRY_OK;
}

gantry_status gantry_onnx_session_run(gantry_onnx_session *session, size_t count,
                                      const gantry_onnx_input *inputs,
                                      const gantry_tensor_info *const **outputs)
{
    if (session == NULL || (inputs == NULL && count > 0) || outputs == NULL) {
        return FAIL_NULL();
    }
    TRY(choose_variant(session, count, inputs));
    variant *chosen = session->newest;
    gantry_status status = bind_inputs(session, true);
    status = status == GANTRY_OK ? gantry_plan_run(chosen->plan) : status;
    bind_inputs(session, false);
    drop_oldest(session);
    TRY(status);
    for (size_t i = 0; i < session->model->info.output_count; i++) {
        const void *data = NULL;
        TRY(gantry_plan_result(chosen->plan, chosen->outputs[i].port.text, &data, NULL));
        chosen->outputs[i].info.data = (void *)data;
    }
    *outputs = chosen->results;
    return GANTRY_OK;
}
