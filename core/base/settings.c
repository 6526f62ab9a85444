#include "core/base/settings.h"

#include "core/base/status.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define PREFIX "GANTRY_"
#define SPACES " \t\r\n"

enum { NAME_BYTES = 128 };

static const struct {
    const char *key;
    const char *help;
} core_settings[] = {
    {"BACKENDS", "devices to use, in order (cuda:0,cpu), or to leave out (-opencl,-cuda:1)"},
    {"PLUGIN_PATH", "folders searched for plugins before the installed one, separated by colons"},
    {"THREADS", "threads on the CPU; default: the usable physical cores"},
    {"MEMORY", "memory budgets, as cuda:0=3GiB,cpu=8GiB"},
    {"STRATEGY", "what plans minimize: auto, preferred, balanced, locality, throughput or latency"},
    {"PREFER", "for the preferred strategy, as blk.0.*=cpu,class:attention=cuda:0"},
    {"OPTIMIZE", "how hard to plan: none, basic, standard or aggressive"},
    {"OFFLOAD_MIN_BATCH", "least batch for which weights on the host are streamed to a GPU"},
    {"PROFILE", "file that gets a Chrome trace of every run"},
    {"LOG", "least severe messages to print: error, warning, info or debug"},
    {"TRACE", "file that gets a line before each step of loading, transfer and teardown, or -"},
    {"CACHE_DIR", "folder for kernels and calibrations; default: gantry in the XDG cache folder"},
};

static char *trim(char *text)
{
    text += strspn(text, SPACES);
    size_t length = strlen(text);
    while (length && strchr(SPACES, text[length - 1])) {
        text[--length] = '\0';
    }
    return text;
}

char *next_field(char **rest, const char *separators)
{
    while (*rest) {
        char *field = trim(strsep(rest, separators));
        if (*field) {
            return field;
        }
    }
    return NULL;
}

static void full_name(const char *owner, const char *key, char name[NAME_BYTES])
{
    snprintf(name, NAME_BYTES, PREFIX "%s%s%s", owner ? owner : "", owner ? "_" : "", key);
    /* Not toupper, which follows the host program's locale. */
    for (char *letter = name; *letter; letter++) {
        if (*letter >= 'a' && *letter <= 'z') {
            *letter = (char)(*letter - 'a' + 'A');
        } else if (*letter == '-') {
            *letter = '_';
        }
    }
}

/* What follows "NAME=" in an override, or NULL if it sets something else. */
static const char *assigned_text(const char *override, const char *name)
{
    override += strspn(override, SPACES);
    if (strncasecmp(override, name, strlen(name)) != 0) {
        return NULL;
    }
    override += strlen(name);
    override += strspn(override, SPACES);
    return *override == '=' ? override + 1 : NULL;
}

gantry_status settings_declare(settings *all, const char *owner, const char *key, const char *help)
{
    char name[NAME_BYTES];
    full_name(owner, key, name);
    const char *text = secure_getenv(name);
    for (const char *const *override = all->overrides; override && *override; override++) {
        const char *assigned = assigned_text(*override, name);
        text = assigned ? assigned : text;
    }
    char *value = arena_format(all->memory, "%s", text ? text : "");
    gantry_setting_info info = {sizeof info, arena_format(all->memory, "%s", name), help, NULL};
    if (!value || !info.name) {
        return OUT_OF_MEMORY();
    }
    value = trim(value);
    info.value = *value ? value : NULL;
    return list_append(&all->declared, all->memory, arena_copy(all->memory, &info, sizeof info));
}

gantry_status settings_read(settings *all, arena *memory, const char *const *overrides)
{
    *all = (settings){.memory = memory, .overrides = overrides};
    for (size_t i = 0; i < sizeof core_settings / sizeof *core_settings; i++) {
        TRY(settings_declare(all, NULL, core_settings[i].key, core_settings[i].help));
    }
    return GANTRY_OK;
}

/* Whether an override is declared, or could belong to a plugin that declared nothing here. */
static bool is_plausible(const settings *all, const char *override)
{
    const char *name = override + strspn(override, SPACES);
    bool has_prefix = strncasecmp(name, PREFIX, strlen(PREFIX)) == 0 && strchr(name, '=');
    size_t owner_end = has_prefix ? strlen(PREFIX) + strcspn(name + strlen(PREFIX), "_=") : 0;
    bool foreign = has_prefix && name[owner_end] == '_';
    for (size_t i = 0; i < all->declared.count; i++) {
        const gantry_setting_info *info = all->declared.items[i];
        if (assigned_text(override, info->name)) {
            return true;
        }
        foreign = foreign && strncasecmp(name, info->name, owner_end + 1) != 0;
    }
    return foreign;
}

gantry_status settings_check_overrides(const settings *all)
{
    for (const char *const *override = all->overrides; override && *override; override++) {
        if (!is_plausible(all, *override)) {
            return FAIL(GANTRY_ERROR_SETTING,
                        "\"%s\" is not a known setting in the form GANTRY_NAME=value", *override);
        }
    }
    return GANTRY_OK;
}

const char *settings_value(const settings *all, const char *owner, const char *key)
{
    char name[NAME_BYTES];
    full_name(owner, key, name);
    for (size_t i = 0; i < all->declared.count; i++) {
        const gantry_setting_info *info = all->declared.items[i];
        if (strcmp(info->name, name) == 0) {
            return info->value;
        }
    }
    return NULL;
}

gantry_status settings_choice(const settings *all, const char *key, const char *const *words,
                              int *choice)
{
    const char *text = settings_value(all, NULL, key);
    for (int i = 0; text && words[i]; i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *choice = i;
            return GANTRY_OK;
        }
    }
    for (int i = 0; text && words[i]; i++) {
        if (i == 0) {
            gantry_fail(GANTRY_ERROR_SETTING, PREFIX "%s is \"%s\"; use %s", key, text, words[i]);
        } else {
            gantry_fail(GANTRY_ERROR_SETTING, "%s%s %s", gantry_error_message(),
                        words[i + 1] ? "," : " or", words[i]);
        }
    }
    return text ? GANTRY_ERROR_SETTING : GANTRY_OK;
}

gantry_status settings_count(const settings *all, const char *key, int highest, int *count)
{
    const char *text = settings_value(all, NULL, key);
    if (text && (!parse_count(text, highest, count) || !*count)) {
        return FAIL(GANTRY_ERROR_SETTING, PREFIX "%s is \"%s\"; use a number from 1 to %d", key,
                    text, highest);
    }
    return GANTRY_OK;
}

bool parse_count(const char *text, long highest, int *count)
{
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < 0 || value > highest) {
        return false;
    }
    *count = (int)value;
    return true;
}

bool parse_bytes(const char *text, uint64_t *bytes)
{
    /* Not strtod, whose decimal point follows the host program's locale. */
    double value = 0;
    double divisor = 1;
    bool has_digit = false;
    bool has_point = false;
    for (; (*text >= '0' && *text <= '9') || (*text == '.' && !has_point); text++) {
        if (*text == '.') {
            has_point = true;
            continue;
        }
        has_digit = true;
        value = value * 10 + (*text - '0');
        divisor *= has_point ? 10 : 1;
    }
    text += strspn(text, SPACES);

    static const char multiples[] = "kKmMgGtT";
    const char *multiple = *text ? strchr(multiples, *text) : NULL;
    const char *unit = multiple ? text + 1 : text;
    bool decimal = strcasecmp(unit, "b") == 0;
    bool binary = !*unit || (multiple && (!strcasecmp(unit, "ib") || !strcasecmp(unit, "i")));
    for (long power = multiple ? (multiple - multiples) / 2 + 1 : 0; power > 0; power--) {
        value *= decimal ? 1000 : 1024;
    }
    value /= divisor;
    if (!has_digit || !(decimal || binary) || !(value < 0x1p62)) {
        return false;
    }
    *bytes = (uint64_t)value;
    return true;
}
