#include "tools/command.h"

static gantry_status print_as_json(const gantry_runtime_info *info)
{
    json_t *settings = json_array();
    for (size_t i = 0; i < info->setting_count; i++) {
        const gantry_setting_info *setting = info->settings[i];
        json_add(&settings, json_pack("{so so so}", "name", json_text(setting->name), "value",
                                      json_text(setting->value), "help", json_text(setting->help)));
    }
    return print_json(json_pack("{so}", "settings", settings));
}

gantry_status run_settings(invocation *call)
{
    const gantry_runtime_info *info = NULL;
    TRY(parse_options(call, NULL));
    TRY(start_runtime(call));
    TRY(gantry_runtime_describe(call->runtime, &info));
    if (call->json) {
        return print_as_json(info);
    }
    for (size_t i = 0; i < info->setting_count; i++) {
        const gantry_setting_info *setting = info->settings[i];
        bool set = setting->value != NULL;
        print_line(stdout, "%s%s%s\n", setting->name, set ? "=" : "", set ? setting->value : "");
        print_line(stdout, "    %s\n", setting->help);
    }
    return GANTRY_OK;
}
