/* Feeds tokens to a model's plan, a batch at a time. */
#include "models/model.h"

struct gantry_session {
    gantry_scheduler *scheduler;
    gantry_plan *plan;
    int64_t vocabulary;
    int64_t context;
    int64_t batch;
    int64_t length;
    bool all_logits;
    bool spoiled;        /* a failed run left the cache unusable */
    int32_t positions[]; /* of one batch */
};

static gantry_status settle_size(const char *name, int64_t fallback, int64_t *size)
{
    if (*size < 0 || *size > GANTRY_MAX_CONTEXT) {
        return FAIL(GANTRY_ERROR_LIMIT, "a %s of %" PRId64 " tokens; it must be from 1 to %d", name,
                    *size, GANTRY_MAX_CONTEXT);
    }
    *size = *size != 0 ? *size : fallback;
    return GANTRY_OK;
}

static gantry_status make_plan(gantry_session *self, const gantry_model *model)
{
    gantry_graph *graph = NULL;
    TRY(gantry_graph_create(&graph));
    gantry_status status =
        llama_build(&model->network, self->batch, self->context, self->all_logits, graph);
    if (status == GANTRY_OK) {
        status = gantry_plan_create(self->scheduler, graph, &self->plan);
    }
    gantry_release(graph);
    if (status == GANTRY_ERROR_MEMORY) {
        return FAIL(status, "the model with a context of %" PRId64 " tokens does not fit: %s",
                    self->context, gantry_error_message());
    }
    return status;
}

gantry_status gantry_session_create(gantry_runtime *runtime, const gantry_model *model,
                                    const gantry_session_options *options, gantry_session **session)
{
    gantry_session_options chosen;
    if (runtime == NULL || model == NULL || session == NULL) {
        return FAIL_NULL();
    }
    TRY(copy_options(&chosen, sizeof chosen, options));
    TRY(settle_size("context", GANTRY_DEFAULT_CONTEXT, &chosen.context));
    TRY(settle_size("batch", GANTRY_DEFAULT_BATCH, &chosen.batch));
    int64_t batch = chosen.batch < chosen.context ? chosen.batch : chosen.context;
    gantry_session *self = calloc(1, sizeof *self + (size_t)batch * sizeof *self->positions);
    if (self == NULL) {
        return FAIL_MEMORY("a session");
    }
    self->vocabulary = model->info.vocabulary;
    self->context = chosen.context;
    self->batch = batch;
    self->all_logits = chosen.all_logits;
    gantry_status status = gantry_scheduler_create(runtime, chosen.devices, &self->scheduler);
    if (status == GANTRY_OK) {
        status = make_plan(self, model);
    }
    if (status != GANTRY_OK) {
        gantry_session_release(self);
        return status;
    }
    *session = self;
    return GANTRY_OK;
}

void gantry_session_release(gantry_session *session)
{
    if (session != NULL) {
        gantry_release(session->plan);
        gantry_release(session->scheduler);
        free(session);
    }
}

static gantry_status check_tokens(const gantry_session *self, const int32_t *tokens, size_t count)
{
    if (count == 0) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "there are no tokens to run");
    }
    if (count > (size_t)(self->context - self->length)) {
        return FAIL(GANTRY_ERROR_LIMIT,
                    "%zu tokens do not fit the context of %" PRId64 ", which has room for %" PRId64,
                    count, self->context, self->context - self->length);
    }
    if (self->all_logits && count > (size_t)self->batch) {
        return FAIL(GANTRY_ERROR_LIMIT,
                    "%zu tokens at once; with all_logits, the limit is the batch of %" PRId64,
                    count, self->batch);
    }
    for (size_t i = 0; i < count; i++) {
        if (tokens[i] < 0 || tokens[i] >= self->vocabulary) {
            return FAIL(GANTRY_ERROR_INDEX,
                        "token %" PRId32 " is out of range: the vocabulary is 0 to %" PRId64,
                        tokens[i], self->vocabulary - 1);
        }
    }
    return GANTRY_OK;
}

static gantry_status run_batch(gantry_session *self, const int32_t *tokens, int64_t count)
{
    int32_t last = (int32_t)count - 1;
    size_t bytes = (size_t)count * sizeof *tokens;
    for (int64_t i = 0; i < count; i++) {
        self->positions[i] = (int32_t)(self->length + i);
    }
    TRY(gantry_plan_set_size(self->plan, "batch", count));
    TRY(gantry_plan_set_size(self->plan, "length", self->length + count));
    TRY(gantry_plan_write(self->plan, "tokens", tokens, bytes));
    TRY(gantry_plan_write(self->plan, "positions", self->positions, bytes));
    TRY(self->all_logits ? GANTRY_OK : gantry_plan_write(self->plan, "last", &last, sizeof last));
    TRY(gantry_plan_run(self->plan));
    self->length += count;
    return GANTRY_OK;
}

gantry_status gantry_session_append(gantry_session *session, const int32_t *tokens, size_t count,
                                    const float **logits)
{
    if (session == NULL || (tokens == NULL && count > 0) || logits == NULL) {
        return FAIL_NULL();
    }
    TRY(check_tokens(session, tokens, count));
    if (session->spoiled) {
        TRY(gantry_scheduler_clear_state(session->scheduler));
        session->spoiled = false;
    }
    for (int64_t done = 0; done < (int64_t)count; done += session->batch) {
        int64_t left = (int64_t)count - done;
        gantry_status status =
            run_batch(session, tokens + done, left < session->batch ? left : session->batch);
        if (status != GANTRY_OK) {
            session->spoiled = true;
            session->length = 0;
            return status;
        }
    }
    const void *result = NULL;
    TRY(gantry_plan_result(session->plan, "logits", &result, NULL));
    *logits = result;
    return GANTRY_OK;
}

int64_t gantry_session_length(const gantry_session *session)
{
    return session != NULL ? session->length : 0;
}

gantry_status gantry_session_truncate(gantry_session *session, int64_t length)
{
    if (session == NULL) {
        return FAIL_NULL();
    }
    if (length < 0 || length > session->length) {
        return FAIL(GANTRY_ERROR_ARGUMENT, "cannot keep %" PRId64 " of %" PRId64 " tokens", length,
                    session->length);
    }
    session->length = length;
    return GANTRY_OK;
}

gantry_plan *gantry_session_plan(gantry_session *session)
{
    return session != NULL ? session->plan : NULL;
}
