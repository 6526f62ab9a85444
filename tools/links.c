#include "tools/command.h"

typedef struct link_run {
    invocation *call;
    int64_t mebibytes;
    int64_t iterations;
    json_t *links;
    bool has_wrong_bytes;
} link_run;

static gantry_status test_pair(link_run *run, const char *from, const char *to)
{
    gantry_link_test test = {sizeof test,          from, to, (uint64_t)run->mebibytes << 20,
                             (int)run->iterations, 0,    0};
    show_progress("copying from %s to %s", from, to);
    TRY(gantry_runtime_test_link(run->call->runtime, &test));
    clear_progress();
    bool is_wrong = test.first_wrong_byte >= 0;
    const char *status = is_wrong ? "wrong" : "ok";
    double speed = (double)test.bytes / test.seconds * 1e-9;
    run->has_wrong_bytes |= is_wrong;
    if (run->call->json) {
        json_add(&run->links,
                 json_pack("{so so ss ss sf so}", "from", json_text(from), "to", json_text(to),
                           "transport", "staging", "status", status, "gb_per_s", speed,
                           "first_wrong_byte",
                           is_wrong ? json_integer(test.first_wrong_byte) : json_null()));
    } else if (is_wrong) {
        print_line(stdout, "%-10s to %-10s staging  wrong from byte %" PRId64 "\n", from, to,
                   test.first_wrong_byte);
    } else {
        print_line(stdout, "%-10s to %-10s staging  ok  %7.1f GB/s\n", from, to, speed);
    }
    return GANTRY_OK;
}

static gantry_status test_all_pairs(link_run *run)
{
    const gantry_runtime_info *info = NULL;
    TRY(gantry_runtime_describe(run->call->runtime, &info));
    for (size_t pair = 0; pair < info->device_count * info->device_count; pair++) {
        const gantry_device_info *from = info->devices[pair / info->device_count];
        const gantry_device_info *to = info->devices[pair % info->device_count];
        TRY(from->selected && to->selected ? test_pair(run, from->name, to->name) : GANTRY_OK);
    }
    return GANTRY_OK;
}

gantry_status run_links(invocation *call)
{
    link_run run = {call, 256, 3, NULL, false};
    const command_option options[] = {
        {"size", "MIB", "MiB in each copy (default: 256)", .integer = &run.mebibytes, .least = 1,
         .most = 1 << 20},
        {"iterations", "N", "copies, of which the quickest counts (default: 3)",
         .integer = &run.iterations, .least = 1, .most = 1e6},
        {0},
    };
    TRY(parse_options(call, options));
    TRY(start_runtime(call));
    run.links = json_array();
    gantry_status status = call->operands[0] ? test_pair(&run, call->operands[0], call->operands[1])
                                             : test_all_pairs(&run);
    if (status == GANTRY_OK && call->json) {
        status = print_json(json_pack("{sO}", "links", run.links));
    }
    json_decref(run.links);
    return status == GANTRY_OK && run.has_wrong_bytes
               ? gantry_fail(GANTRY_ERROR_DEVICE, "a link corrupts data")
               : status;
}
