/* Parses a subcommand's options and prints its help, both from one table. */
#include "tools/command.h"

#include <errno.h>
#include <getopt.h>

#define MAX_OPTIONS 32
#define FIRST_CODE 256 /* for options without a letter */

typedef struct parser {
    command_option options[MAX_OPTIONS];
    struct option long_options[MAX_OPTIONS + 1];
    char letters[2 * MAX_OPTIONS + 2];
    int count;
} parser;

static void add_option(parser *self, const command_option *option)
{
    bool valued = option->flag == NULL;
    int code = option->letter != 0 ? option->letter : FIRST_CODE + self->count;
    if (option->letter != 0) {
        sprintf(strchr(self->letters, '\0'), "%c%s", option->letter, valued ? ":" : "");
    }
    self->long_options[self->count] =
        (struct option){option->name, valued ? required_argument : no_argument, NULL, code};
    self->options[self->count++] = *option;
}

static gantry_status show_help(const parser *self, const command *about)
{
    printf("Usage: gantry %s %s%s[OPTION...]\n%s\n\n", about->name, about->operands,
           *about->operands != '\0' ? " " : "", about->summary);
    for (const command_option *option = self->options; option < self->options + self->count;
         option++) {
        char letter[] = {'-', option->letter, ',', '\0'};
        int width = printf("  %3s --%s %s", option->letter != 0 ? letter : "", option->name,
                           option->value_name != NULL ? option->value_name : "");
        printf("%*s%s\n", 26 - width, "", option->help);
    }
    return HELP_SHOWN;
}

static gantry_status set_number(const command_option *option, const char *text)
{
    char *end = NULL;
    double number = 0;
    errno = 0;
    if (option->integer != NULL) {
        *option->integer = strtoll(text, &end, 10);
        number = (double)*option->integer;
    } else {
        number = *option->real = strtod(text, &end);
    }
    if (errno == 0 && end != text && end[strspn(end, " \t\r\n")] == '\0' &&
        number >= option->least && number <= option->most) {
        return GANTRY_OK;
    }
    return gantry_fail(WRONG_USAGE, "--%s is '%s'; it must be a %s from %.0f to %.0f", option->name,
                       text, option->integer != NULL ? "whole number" : "number", option->least,
                       option->most);
}

static gantry_status add_text(text_list *list, const char *text)
{
    const char **items = reallocarray(list->items, list->count + 1, sizeof *items);
    if (items == NULL) {
        return gantry_fail(GANTRY_ERROR_MEMORY, "out of memory for the options");
    }
    list->items = items;
    items[list->count++] = text;
    return GANTRY_OK;
}

static gantry_status set_option(const parser *self, int code, const char *argument)
{
    int index = 0;
    while (index < self->count && self->long_options[index].val != code) {
        index++;
    }
    if (code == ':') {
        return gantry_fail(WRONG_USAGE, "%s needs a value", argument);
    }
    if (index == self->count) {
        char letter[] = {'-', (char)optopt, '\0'};
        return gantry_fail(WRONG_USAGE, "unknown option '%s'",
                           optopt > 0 && optopt < FIRST_CODE ? letter : argument);
    }
    const command_option *option = &self->options[index];
    if (option->is_given != NULL) {
        *option->is_given = true;
    }
    if (option->flag != NULL) {
        *option->flag = true;
    } else if (option->texts != NULL) {
        return add_text(option->texts, optarg);
    } else if (option->text != NULL) {
        *option->text = optarg;
    } else {
        return set_number(option, optarg);
    }
    return GANTRY_OK;
}

static gantry_status take_operands(invocation *call)
{
    const char *names = call->command->operands;
    int wanted = *names != '\0';
    for (const char *letter = names; *letter != '\0'; letter++) {
        wanted += *letter == ' ';
    }
    call->operands = call->arguments + optind;
    if (call->argument_count - optind > wanted) {
        return gantry_fail(WRONG_USAGE, "unexpected argument '%s'", call->operands[wanted]);
    }
    bool may_be_left_out = *names == '[' && call->argument_count == optind;
    if (call->argument_count - optind < wanted && !may_be_left_out) {
        return gantry_fail(WRONG_USAGE, "%s needs %s", call->command->name, names);
    }
    return GANTRY_OK;
}

gantry_status parse_options(invocation *call, const command_option *options)
{
    parser self = {.letters = ":"};
    bool help = false;
    for (; options != NULL && options->name != NULL; options++) {
        add_option(&self, options);
    }
    add_option(&self, &(command_option){"json", NULL, "print JSON", .flag = &call->json});
    add_option(&self, &(command_option){"help", NULL, "print this help", 'h', .flag = &help});
    int code = 0;
    while (!help && (code = getopt_long(call->argument_count, call->arguments, self.letters,
                                        self.long_options, NULL)) != -1) {
        TRY(set_option(&self, code, call->arguments[optind - 1]));
    }
    return help ? show_help(&self, call->command) : take_operands(call);
}
