/* The services that plugins get from the core. */
#include "core/graph/packing.h"
#include "core/runtime/runtime.h"

static plugin *plugin_of(const gantry_host *host)
{
    return (plugin *)host;
}

GANTRY_PRINTF(3, 4)
static void host_log(const gantry_host *host, gantry_log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_arguments(&plugin_of(host)->runtime->log,
                  level < GANTRY_LOG_ERROR ? GANTRY_LOG_ERROR : level, format, arguments);
    va_end(arguments);
}

GANTRY_PRINTF(2, 3) static void host_trace(const gantry_host *host, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    trace_arguments(&plugin_of(host)->runtime->log, format, arguments);
    va_end(arguments);
}

static const char *host_setting(const gantry_host *host, const char *key)
{
    return settings_value(&plugin_of(host)->runtime->settings, plugin_of(host)->name, key);
}

static gantry_status host_add_device(const gantry_host *host,
                                     const gantry_capabilities *capabilities, void *context)
{
    return device_add(plugin_of(host), capabilities, context);
}

static void host_parallel(const gantry_host *host, size_t count, gantry_task *task, void *context)
{
    team_run(plugin_of(host)->runtime->team, count, task, context);
}

void plugin_connect_host(plugin *source)
{
    const gantry_runtime *runtime = source->runtime;
    source->host = (gantry_host){
        .struct_size = sizeof(gantry_host),
        .threads = runtime->threads,
        .memory_bytes = runtime->topology.memory_bytes,
        .l1_cache_bytes = runtime->topology.l1_cache_bytes,
        .l2_cache_bytes = runtime->topology.l2_cache_bytes,
        .processor = runtime->topology.processor,
        .cache_folder = runtime->cache_folder,
        .fail = gantry_fail,
        .log = host_log,
        .trace = host_trace,
        .setting = host_setting,
        .add_device = host_add_device,
        .parallel = host_parallel,
        .decode_row = decode_packed_row,
    };
}
