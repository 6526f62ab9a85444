#include "core/runtime/runtime.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_THREADS = 1024 };

static void destroy_runtime(void *object);

/* A forked child has the parent's locks, but neither its threads nor its GPU contexts. */
static bool is_inherited(const gantry_runtime *runtime)
{
    return runtime->process != getpid();
}

static void pass_gate(gantry_runtime *runtime)
{
    callbacks_defer();
    pthread_rwlock_rdlock(&runtime->gate);
}

gantry_status runtime_enter(gantry_runtime *runtime)
{
    TRY(handle_check(runtime, destroy_runtime, "runtime"));
    if (is_inherited(runtime)) {
        return FAIL(GANTRY_ERROR_STATE,
                    "the runtime belongs to the parent process; create one after the fork");
    }
    if (!atomic_load(&runtime->stopping)) {
        pass_gate(runtime);
        if (!runtime->stopped) {
            return GANTRY_OK;
        }
        runtime_leave(runtime);
    }
    return FAIL(GANTRY_ERROR_STATE, "the runtime has been shut down");
}

void runtime_leave(gantry_runtime *runtime)
{
    pthread_rwlock_unlock(&runtime->gate);
    callbacks_resume();
}

void client_join(client *self, gantry_runtime *runtime, void (*let_go)(void *self))
{
    self->runtime = handle_retain(runtime);
    self->let_go = let_go;
    pthread_mutex_lock(&runtime->lock);
    self->is_listed = true;
    self->older = runtime->newest_client;
    if (self->older) {
        self->older->newer = self;
    }
    runtime->newest_client = self;
    pthread_mutex_unlock(&runtime->lock);
}

static void dismiss(client *self)
{
    gantry_runtime *runtime = self->runtime;
    pthread_mutex_lock(&runtime->lock);
    *(self->newer ? &self->newer->older : &runtime->newest_client) = self->older;
    if (self->older) {
        self->older->newer = self->newer;
    }
    self->is_listed = false;
    pthread_mutex_unlock(&runtime->lock);
    self->let_go(self);
}

void client_leave(client *self)
{
    gantry_runtime *runtime = self->runtime;
    if (!is_inherited(runtime)) {
        pass_gate(runtime);
        if (self->is_listed) {
            dismiss(self);
        }
        runtime_leave(runtime);
    }
    gantry_release(runtime);
}

static void take_down(gantry_runtime *runtime)
{
    trace_step(&runtime->log, "shut down");
    while (runtime->newest_client) {
        dismiss(runtime->newest_client);
    }
    for (size_t i = runtime->plugins.count; i-- > 0;) {
        const plugin *source = runtime->plugins.items[i];
        for (size_t j = source->devices.count; j-- > 0;) {
            device_close(source->devices.items[j]);
        }
    }
    trace_step(&runtime->log, "join workers");
    team_stop(runtime->team);
    plugins_unload(runtime);
    free(runtime->team);
    trace_step(&runtime->log, "free topology");
    topology_free(&runtime->topology);
    trace_step(&runtime->log, "done");
    logger_close(&runtime->log);
    if (runtime->own_library) {
        dlclose(runtime->own_library);
    }
}

void gantry_runtime_shutdown(gantry_runtime *runtime)
{
    if (!runtime || handle_check(runtime, destroy_runtime, "runtime") != GANTRY_OK ||
        is_inherited(runtime)) {
        return;
    }
    atomic_store(&runtime->stopping, true);
    callbacks_defer();
    /* Each call waits for the work that it queued, so with no call in progress all queues are
     * empty. */
    pthread_rwlock_wrlock(&runtime->gate);
    if (!runtime->stopped) {
        runtime->stopped = true;
        take_down(runtime);
    }
    runtime_leave(runtime);
}

void gantry_runtime_exit(gantry_runtime *runtime, int status)
{
    gantry_runtime_shutdown(runtime);
    fflush(NULL);
    _exit(status);
}

static void destroy_runtime(void *object)
{
    gantry_runtime *runtime = object;
    gantry_runtime_shutdown(runtime);
    arena_free(&runtime->memory);
}

static gantry_status choose_threads(gantry_runtime *runtime)
{
    runtime->threads = (int)smaller((uint64_t)runtime->topology.default_threads, MOST_THREADS);
    TRY(settings_count(&runtime->settings, "THREADS", MOST_THREADS, &runtime->threads));
    return team_create(&runtime->topology, runtime->threads, &runtime->team);
}

static gantry_status choose_scheduling(gantry_runtime *runtime)
{
    static const char *const strategies[] = {"auto",       "preferred", "balanced", "locality",
                                             "throughput", "latency",   NULL};
    static const char *const levels[] = {"none", "basic", "standard", "aggressive", NULL};
    int strategy = GANTRY_STRATEGY_AUTO;
    int level = GANTRY_LEVEL_STANDARD;
    int batch = 0;
    TRY(settings_choice(&runtime->settings, "STRATEGY", strategies, &strategy));
    TRY(settings_choice(&runtime->settings, "OPTIMIZE", levels, &level));
    TRY(settings_count(&runtime->settings, "OFFLOAD_MIN_BATCH", INT_MAX, &batch));
    runtime->scheduling = (gantry_scheduler_options){.struct_size = sizeof runtime->scheduling,
                                                     .strategy = (gantry_strategy)strategy,
                                                     .level = (gantry_level)level,
                                                     .offload_min_batch = batch,
                                                     .parallel = true,
                                                     .overlap = true,
                                                     .profile = runtime->log.profile != NULL};
    return GANTRY_OK;
}

static gantry_status choose_cache_folder(gantry_runtime *runtime)
{
    /* The XDG specification has a relative XDG_CACHE_HOME ignored. */
    const char *base = secure_getenv("XDG_CACHE_HOME");
    bool has_xdg = base && *base == '/';
    base = has_xdg ? base : secure_getenv("HOME");
    runtime->cache_folder = settings_value(&runtime->settings, NULL, "CACHE_DIR");
    if (runtime->cache_folder || !base || !*base) {
        return GANTRY_OK;
    }
    runtime->cache_folder =
        arena_format(&runtime->memory, "%s%s/gantry", base, has_xdg ? "" : "/.cache");
    return runtime->cache_folder ? GANTRY_OK : OUT_OF_MEMORY();
}

/* What was asked for by name must be there now; other drivers can wait until a job needs them. */
static gantry_status probe_required(gantry_runtime *runtime)
{
    plugin *fallback = plugin_find(runtime, FALLBACK_BACKEND);
    if (fallback && fallback->library) {
        TRY(plugin_probe(fallback));
        TRY(fallback->probe_status == GANTRY_ERROR_MEMORY ? OUT_OF_MEMORY() : GANTRY_OK);
    }
    for (size_t i = 0; i < runtime->plugins.count; i++) {
        plugin *source = runtime->plugins.items[i];
        TRY(source->library && (source->table.flags & GANTRY_PLUGIN_EAGER) ? plugin_probe(source)
                                                                           : GANTRY_OK);
    }
    list devices;
    return runtime->backends.exclusive
               ? selection_resolve(runtime, &runtime->backends, &runtime->memory, &devices)
               : GANTRY_OK;
}

/* A host that unloads the library without a shutdown would take the workers' code away. */
static void *retain_own_library(void)
{
    static const char anchor = 0;
    Dl_info self;
    return dladdr(&anchor, &self) ? dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

static gantry_status set_up(gantry_runtime *runtime, const gantry_runtime_options *options)
{
    runtime->own_library = retain_own_library();
    TRY(settings_read(&runtime->settings, &runtime->memory, options->settings));
    TRY(logger_open(&runtime->log, &runtime->settings, options));
    TRY(selection_parse("GANTRY_BACKENDS", settings_value(&runtime->settings, NULL, "BACKENDS"),
                        &runtime->memory, &runtime->backends));
    TRY(choose_cache_folder(runtime));
    TRY(choose_scheduling(runtime));

    trace_step(&runtime->log, "probe topology");
    TRY(topology_probe(&runtime->topology));
    TRY(choose_threads(runtime));
    TRY(plugins_load(runtime));
    TRY(budgets_read(runtime));
    runtime->host_account.budget =
        budget_for(runtime, FALLBACK_BACKEND, 0, runtime->topology.memory_bytes);
    runtime->host_pool = (pool){runtime, NULL, "host", &runtime->host_account, UINT64_MAX};

    TRY(settings_check_overrides(&runtime->settings));
    runtime->settings.overrides = NULL;
    return probe_required(runtime);
}

gantry_status gantry_runtime_create(const gantry_runtime_options *options, gantry_runtime **runtime)
{
    const gantry_runtime_options defaults = {.struct_size = sizeof defaults};
    REQUIRE(runtime);
    options = options ? options : &defaults;
    REQUIRE_SIZED(options);
    gantry_runtime *created = handle_create(sizeof *created, destroy_runtime);
    if (!created) {
        return OUT_OF_MEMORY();
    }
    created->process = getpid();
    pthread_rwlock_init(&created->gate, NULL);
    pthread_mutex_init(&created->lock, NULL);
    gantry_status status = set_up(created, options);
    if (status == GANTRY_OK) {
        *runtime = created;
    } else {
        gantry_release(created);
    }
    return status;
}
