#include "tools/command.h"

#include <errno.h>

static const command commands[] = {
    {"devices", "", "List the devices and the plugins.", run_devices},
    {"settings", "", "List the settings and their values.", run_settings},
    {"generate", "MODEL", "Continue a text with a language model.", run_generate},
    {"run", "MODEL", "Run an ONNX model on .npy files.", run_run},
    {"fold", "KINDS FILE", "Compute statistics of an array file of any size.", run_fold},
    {"bench", "MODEL", "Measure a model's speed.", run_bench},
    {"plan", "MODEL", "Show where a model runs, why, and what it moves.", run_plan},
    {"calibrate", "", "Measure the selected devices, for better plans.", run_calibrate},
    {"links", "[FROM TO]", "Test and time the copies between devices.", run_links},
    {"conform", "DEVICE", "Check every op on a device against float64.", run_conform},
    {"random-model", "FILE", "Write a GGUF model with seeded random weights.", run_random_model},
    {NULL, NULL, NULL, NULL},
};

static gantry_status show_commands(void)
{
    printf("Usage: gantry COMMAND [OPTION...]\n\nCommands:\n");
    for (const command *entry = commands; entry->name != NULL; entry++) {
        printf("  %-12s %-10s %s\n", entry->name, entry->operands, entry->summary);
    }
    printf("\nMODEL is a GGUF file, a Hugging Face folder or an ONNX file.\n"
           "'gantry COMMAND --help' lists a command's options; 'gantry --version' the version.\n");
    return HELP_SHOWN;
}

static gantry_status dispatch(invocation *call)
{
    if (call->argument_count < 1) {
        return gantry_fail(WRONG_USAGE, "a command is missing");
    }
    const char *name = call->arguments[0];
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        return show_commands();
    }
    if (strcmp(name, "--version") == 0) {
        printf("gantry %s\n", gantry_version());
        return GANTRY_OK;
    }
    for (const command *entry = commands; entry->name != NULL; entry++) {
        if (strcmp(name, entry->name) == 0) {
            call->command = entry;
            return entry->run(call);
        }
    }
    return gantry_fail(WRONG_USAGE, "unknown command '%s'", name);
}

static int report(const invocation *call, gantry_status status)
{
    if (fflush(stdout) != 0 || ferror(stdout)) {
        status = gantry_fail(GANTRY_ERROR_FILE, "cannot write the output: %s", strerror(errno));
    }
    if (status == GANTRY_OK || status == HELP_SHOWN) {
        return 0;
    }
    clear_progress();
    print_line(stderr, "gantry: %s\n", gantry_error_message());
    if (status != WRONG_USAGE) {
        return 1;
    }
    bool known = call->command != NULL;
    fprintf(stderr, "Try 'gantry %s%s--help'.\n", known ? call->command->name : "",
            known ? " " : "");
    return 2;
}

int main(int argc, char **argv)
{
    invocation call = {.argument_count = argc - 1, .arguments = argv + 1};
    int code = report(&call, dispatch(&call));
    release_onnx(&call.onnx);
    gantry_session_release(call.session);
    gantry_model_release(call.model);
    gantry_release(call.runtime);
    return code;
}
