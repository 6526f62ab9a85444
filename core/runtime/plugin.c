#include "core/runtime/plugin.h"

#include "config.h"
#include "core/runtime/exit.h"
#include "core/runtime/library.h"
#include "core/runtime/runtime.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define FILE_PREFIX "gantry-"
#define FILE_SUFFIX ".so"

enum { LONGEST_NAME = 32 };

bool is_plugin_name(const char *text, size_t length)
{
    return length && length <= LONGEST_NAME && *text >= 'a' && *text <= 'z' &&
           strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_-") >= length;
}

plugin *plugin_find(const gantry_runtime *runtime, const char *name)
{
    plugin *found = NULL;
    for (size_t i = 0; i < runtime->plugins.count; i++) {
        plugin *candidate = runtime->plugins.items[i];
        if (strcmp(candidate->name, name) == 0 && (!found || candidate->library)) {
            found = candidate;
        }
    }
    return found;
}

/* Makes this thread's error message the plugin's reason. */
static void reject(plugin *source)
{
    const char *reason = arena_format(&source->runtime->memory, "%s", gantry_error_message());
    source->info.loaded = false;
    source->info.reason = reason ? reason : "out of host memory";
    log_message(&source->runtime->log, GANTRY_LOG_INFO, "not using %s: %s", source->info.path,
                source->info.reason);
}

static const char *missing_function(const gantry_plugin *table)
{
    int memory = !!table->allocate + !!table->free + !!table->copy;
    int splits = !!table->compile + !!table->launch + !!table->release;
    if (!table->probe || !table->supports) {
        return table->probe ? "supports" : "probe";
    }
    if (memory % 3) {
        return "one of allocate, free and copy";
    }
    if (splits % 3 || (!splits && table->accepts_group)) {
        return "one of compile, launch and release";
    }
    return table->run || splits ? NULL : "run";
}

static gantry_status read_table(plugin *source, void *library)
{
    gantry_plugin_entry_function *entry;
    *(void **)&entry = dlsym(library, "gantry_plugin_entry");
    if (!entry) {
        return FAIL(GANTRY_ERROR_FILE, "it does not export gantry_plugin_entry");
    }
    const gantry_plugin *table = entry(GANTRY_ABI_MAJOR, GANTRY_ABI_MINOR);
    if (!table) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED, "it declines ABI %d.%d", GANTRY_ABI_MAJOR,
                    GANTRY_ABI_MINOR);
    }
    memcpy(&source->table, table, smaller(table->struct_size, sizeof *table));
    table = &source->table;
    if (table->struct_size < offsetof(gantry_plugin, open)) {
        return FAIL(GANTRY_ERROR_FILE, "its table is too short");
    }
    if (table->abi_major != GANTRY_ABI_MAJOR || table->abi_minor > GANTRY_ABI_MINOR) {
        return FAIL(GANTRY_ERROR_UNSUPPORTED, "it needs ABI %u.%u, and this library has %d.%d",
                    table->abi_major, table->abi_minor, GANTRY_ABI_MAJOR, GANTRY_ABI_MINOR);
    }
    if (!table->name || strcmp(table->name, source->name) != 0) {
        return FAIL(GANTRY_ERROR_FILE, "it calls itself '%s', unlike its file",
                    table->name ? table->name : "");
    }
    const char *missing = missing_function(table);
    return missing ? FAIL(GANTRY_ERROR_FILE, "it lacks a function: %s", missing) : GANTRY_OK;
}

static gantry_status open_library(plugin *source)
{
    gantry_runtime *runtime = source->runtime;
    if (!is_plugin_name(source->name, strlen(source->name))) {
        return FAIL(GANTRY_ERROR_FILE, "a name has up to %d lower-case letters, digits, - and _",
                    LONGEST_NAME);
    }
    if (!selection_allows(&runtime->backends, source->name, EVERY_DEVICE)) {
        return FAIL(GANTRY_ERROR_DEVICE, "excluded by GANTRY_BACKENDS");
    }
    const plugin *earlier = plugin_find(runtime, source->name);
    if (earlier && earlier->library) {
        return FAIL(GANTRY_ERROR_FILE, "%s has the same name and comes first", earlier->info.path);
    }
    trace_step(&runtime->log, "load %s", source->info.path);
    void *library;
    TRY(library_open(source->info.path, &library));
    gantry_status status = read_table(source, library);
    if (status == GANTRY_OK) {
        source->library = library;
    } else {
        dlclose(library);
    }
    return status;
}

static plugin *add_entry(gantry_runtime *runtime, const char *path, const char *name)
{
    plugin *entry = path && name ? ARENA_NEW(&runtime->memory, plugin, 1) : NULL;
    if (list_append(&runtime->plugins, &runtime->memory, entry) != GANTRY_OK || !entry) {
        return NULL;
    }
    entry->info = (gantry_plugin_info){sizeof entry->info, path, true, ""};
    entry->runtime = runtime;
    entry->name = name;
    return entry;
}

static gantry_status load_file(gantry_runtime *runtime, const char *folder, const char *file)
{
    int name_length = (int)(strlen(file) - strlen(FILE_PREFIX FILE_SUFFIX));
    plugin *source =
        add_entry(runtime, arena_format(&runtime->memory, "%s/%s", folder, file),
                  arena_format(&runtime->memory, "%.*s", name_length, file + strlen(FILE_PREFIX)));
    if (!source) {
        return OUT_OF_MEMORY();
    }
    if (open_library(source) != GANTRY_OK) {
        reject(source);
        return GANTRY_OK;
    }
    for (const char *const *pair = source->table.settings; pair && pair[0] && pair[1]; pair += 2) {
        TRY(settings_declare(&runtime->settings, source->name, pair[0], pair[1]));
    }
    return GANTRY_OK;
}

static int is_plugin_file(const struct dirent *entry)
{
    size_t length = strlen(entry->d_name);
    return length >= strlen(FILE_PREFIX FILE_SUFFIX) &&
           strncmp(entry->d_name, FILE_PREFIX, strlen(FILE_PREFIX)) == 0 &&
           strcmp(entry->d_name + length - strlen(FILE_SUFFIX), FILE_SUFFIX) == 0;
}

static gantry_status load_folder(gantry_runtime *runtime, const char *folder)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, is_plugin_file, versionsort);
    if (count < 0) {
        gantry_fail(GANTRY_ERROR_FILE, "cannot read the folder: %s", strerror(errno));
        plugin *entry = add_entry(runtime, folder, "");
        if (!entry) {
            return OUT_OF_MEMORY();
        }
        reject(entry);
        return GANTRY_OK;
    }
    gantry_status status = GANTRY_OK;
    for (int i = 0; i < count; i++) {
        status = status == GANTRY_OK ? load_file(runtime, folder, entries[i]->d_name) : status;
        free(entries[i]);
    }
    free(entries);
    return status;
}

/* Beside this library, wherever it has been moved. */
static const char *installed_folder(arena *memory)
{
    static const char anchor = 0;
    Dl_info self;
    char *path = dladdr(&anchor, &self) ? realpath(self.dli_fname, NULL) : NULL;
    const char *folder =
        path ? arena_format(memory, "%.*s/" PLUGIN_FOLDER, (int)(strrchr(path, '/') - path), path)
             : INSTALLED_PLUGIN_FOLDER;
    free(path);
    return folder;
}

gantry_status plugins_load(gantry_runtime *runtime)
{
    const char *path = settings_value(&runtime->settings, NULL, "PLUGIN_PATH");
    const char *installed = installed_folder(&runtime->memory);
    char *rest = arena_format(&runtime->memory, "%s", path ? path : "");
    if (!installed || !rest) {
        return OUT_OF_MEMORY();
    }
    runtime->plugin_folders =
        arena_format(&runtime->memory, "%s%s%s", rest, path ? " or " : "", installed);
    if (!runtime->plugin_folders) {
        return OUT_OF_MEMORY();
    }
    /* An empty field is skipped: it never means the working directory. */
    for (const char *folder; (folder = next_field(&rest, ":"));) {
        TRY(load_folder(runtime, folder));
    }
    return load_folder(runtime, installed);
}

static void probe(plugin *source)
{
    trace_step(&source->runtime->log, "probe %s", source->name);
    plugin_connect_host(source);
    gantry_fail(GANTRY_ERROR_DEVICE, "its probe failed");
    source->probe_status = source->table.probe(&source->host, &source->state);
    source->probed = true;
    if (source->probe_status != GANTRY_OK || exit_watch(source) != GANTRY_OK) {
        source->devices.count = 0;
        reject(source);
    } else if (!source->devices.count) {
        gantry_fail(GANTRY_ERROR_DEVICE, "it found no devices");
        reject(source);
    }
}

gantry_status plugin_probe(plugin *source)
{
    pthread_mutex_lock(&source->runtime->lock);
    if (!source->probed) {
        probe(source);
    }
    pthread_mutex_unlock(&source->runtime->lock);
    return source->probe_status == GANTRY_ERROR_SETTING
               ? FAIL(GANTRY_ERROR_SETTING, "%s", source->info.reason)
               : GANTRY_OK;
}

void plugins_unload(gantry_runtime *runtime)
{
    for (size_t i = runtime->plugins.count; i-- > 0;) {
        plugin *source = runtime->plugins.items[i];
        if (source->probed && source->probe_status == GANTRY_OK && source->table.finish &&
            !source->is_abandoned) {
            trace_step(&runtime->log, "finish %s", source->name);
            source->table.finish(source->state);
        }
        exit_forget(source);
    }
    for (size_t i = runtime->plugins.count; i-- > 0;) {
        plugin *source = runtime->plugins.items[i];
        if (source->library && (source->table.flags & GANTRY_PLUGIN_UNMAPPABLE)) {
            trace_step(&runtime->log, "unload %s", source->name);
            dlclose(source->library);
        }
    }
}
