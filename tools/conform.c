#include "tools/conform/conform.h"
#include "tools/command.h"

typedef struct reporter {
    bool json;
    bool verbose;
    json_t *cases;
} reporter;

static void report_case(void *context, const conform_result *result)
{
    static const char *const outcomes[] = {
        [CONFORM_PASSED] = "passed", [CONFORM_FAILED] = "failed", [CONFORM_SKIPPED] = "skipped"};
    reporter *self = context;
    const char *outcome = outcomes[result->outcome];
    bool listed = self->verbose || result->outcome == CONFORM_FAILED;
    if (listed && self->json) {
        json_add(&self->cases, json_pack("{so ss so}", "name", json_text(result->name), "outcome",
                                         outcome, "description", json_text(result->description)));
    } else if (listed) {
        clear_progress();
        print_line(stdout, "%-7s %s%s%s\n", outcome, result->name,
                   *result->description != '\0' ? ": " : "", result->description);
    }
    show_progress("case %zu of %zu", result->index + 1, result->count);
}

static gantry_status print_totals(const reporter *self, const conform_totals *totals)
{
    clear_progress();
    if (self->json) {
        return print_json(json_pack("{sI sI sI sO}", "passed", (json_int_t)totals->passed, "failed",
                                    (json_int_t)totals->failed, "skipped",
                                    (json_int_t)totals->skipped, "cases", self->cases));
    }
    printf("%zu passed, %zu failed, %zu skipped\n", totals->passed, totals->failed,
           totals->skipped);
    return GANTRY_OK;
}

gantry_status run_conform(invocation *call)
{
    reporter self = {0};
    int64_t seed = 1;
    conform_options chosen = {.report = report_case, .context = &self};
    const command_option options[] = {
        {"filter", "TEXT", "run the cases whose name contains TEXT", .text = &chosen.filter},
        {"seed", "N", "for the shapes and data (default: 1)", .integer = &seed, .most = MAX_SEED},
        {"verbose", NULL, "list every case, not only failures", 'v', .flag = &self.verbose},
        {0},
    };
    TRY(parse_options(call, options));
    TRY(start_runtime(call));
    chosen.device = call->operands[0];
    chosen.seed = (uint64_t)seed;
    self.json = call->json;
    self.cases = json_array();
    conform_totals totals = {0};
    gantry_status status = conform_run(call->runtime, &chosen, &totals);
    if (status == GANTRY_OK) {
        status = print_totals(&self, &totals);
    }
    json_decref(self.cases);
    if (status == GANTRY_OK && totals.failed > 0) {
        return gantry_fail(GANTRY_ERROR_DEVICE, "%s does not conform", chosen.device);
    }
    return status;
}
