/* Starts the runtime and the session that subcommands work with. */
#include "tools/command.h"

static void log_message(void *context, gantry_log_level level, const char *message)
{
    (void)context;
    clear_progress();
    print_line(stderr, "gantry: %s%s\n", level == GANTRY_LOG_WARNING ? "warning: " : "", message);
}

gantry_status start_runtime(invocation *call)
{
    /* Gantry uses none of hwloc's plugins, and loading them takes most of a short command's time.
     * Only the environment turns them off, which a library must leave alone. */
    setenv("HWLOC_PLUGINS_PATH", "", 0);
    gantry_runtime_options options = {.struct_size = sizeof options, .log = log_message};
    return gantry_runtime_create(&options, &call->runtime);
}

gantry_status start_session(invocation *call, int64_t context, int64_t batch)
{
    gantry_session_options options = {
        .struct_size = sizeof options, .context = context, .batch = batch};
    TRY(start_runtime(call));
    show_progress("loading %s of weights",
                  show_bytes(gantry_model_describe(call->model)->weight_bytes).text);
    TRY(gantry_session_create(call->runtime, call->model, &options, &call->session));
    clear_progress();
    return GANTRY_OK;
}

gantry_status feed_session(invocation *call, const int32_t *tokens, int64_t count, int64_t batch,
                           const float **logits)
{
    for (int64_t done = 0; done < count; done += batch) {
        show_progress("read %" PRId64 " of %" PRId64 " tokens", done, count);
        size_t size = (size_t)(count - done < batch ? count - done : batch);
        TRY(gantry_session_append(call->session, tokens + done, size, logits));
    }
    clear_progress();
    return GANTRY_OK;
}
