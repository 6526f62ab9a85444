/* Settings, read once from the caller's overrides and the environment. */
#ifndef CORE_BASE_SETTINGS_H
#define CORE_BASE_SETTINGS_H

#include "core/base/arena.h"

typedef struct settings {
    arena *memory;
    const char *const *overrides; /* the caller's; valid only while settings are being declared */
    list declared;                /* of gantry_setting_info */
} settings;

/* Declares the core's own settings. */
gantry_status settings_read(settings *all, arena *memory, const char *const *overrides);

/* Declares GANTRY_<OWNER>_<KEY>. */
gantry_status settings_declare(settings *all, const char *owner, const char *key, const char *help);

/* Rejects overrides that nothing declared, but for those of plugins that are not loaded. */
gantry_status settings_check_overrides(const settings *all);

/* The trimmed value, or NULL if it is unset. `owner` is a plugin, or NULL for the core. */
const char *settings_value(const settings *all, const char *owner, const char *key);

/* Sets `*choice` to the index of the core setting's value among `words`, unless it is unset. */
gantry_status settings_choice(const settings *all, const char *key, const char *const *words,
                              int *choice);

/* The same for a number from 1 to `highest`. */
gantry_status settings_count(const settings *all, const char *key, int highest, int *count);

/* Cuts the next non-empty, trimmed field off `*rest`; NULL at the end. */
char *next_field(char **rest, const char *separators);

/* Parses all of `text` as a number from 0 to `highest`. */
bool parse_count(const char *text, long highest, int *count);

/* Parses "512", "1.5 GB" or "3GiB". */
bool parse_bytes(const char *text, uint64_t *bytes);

#endif
