#include "tools/command.h"

#include <strings.h>

static const char *const transports[] = {[GANTRY_TRANSPORT_STAGING] = "staging",
                                         [GANTRY_TRANSPORT_OPAQUE_FD] = "opaque-fd",
                                         [GANTRY_TRANSPORT_PEER] = "peer"};

typedef struct link_run {
    invocation *call;
    const char *transport; /* NULL for all */
    int64_t mebibytes;
    int64_t iterations;
    json_t *links;
    size_t tested;
    bool has_wrong_bytes;
} link_run;

/* `reason` is NULL unless the link is unsupported. */
static void report_link(link_run *run, const gantry_link_test *test, const char *reason)
{
    bool is_wrong = !reason && test->first_wrong_byte >= 0;
    const char *status = reason ? "unsupported" : is_wrong ? "wrong" : "ok";
    double speed = reason ? 0 : (double)test->bytes / test->seconds * 1e-9;
    run->has_wrong_bytes |= is_wrong;
    if (run->call->json) {
        json_add(&run->links,
                 json_pack("{so so ss ss sf so so}", "from", json_text(test->from), "to",
                           json_text(test->to), "transport", transports[test->transport], "status",
                           status, "gb_per_s", speed, "first_wrong_byte",
                           is_wrong ? json_integer(test->first_wrong_byte) : json_null(), "reason",
                           reason ? json_text(reason) : json_null()));
        return;
    }
    print_line(stdout, "%-9s to %-9s %-10s %s", test->from, test->to, transports[test->transport],
               status);
    if (reason) {
        print_line(stdout, ": %s\n", reason);
    } else if (is_wrong) {
        printf(" from byte %" PRId64 "\n", test->first_wrong_byte);
    } else {
        printf(", %.1f GB/s\n", speed);
    }
}

static gantry_status test_pair(link_run *run, const char *from, const char *to)
{
    for (size_t i = 0; i < sizeof transports / sizeof *transports; i++) {
        if (run->transport && strcasecmp(run->transport, transports[i]) != 0) {
            continue;
        }
        gantry_link_test test = {sizeof test,
                                 from,
                                 to,
                                 (uint64_t)run->mebibytes << 20,
                                 (int)run->iterations,
                                 .transport = (gantry_transport)i};
        show_progress("copying from %s to %s", from, to);
        gantry_status status = gantry_runtime_test_link(run->call->runtime, &test);
        TRY(status == GANTRY_ERROR_UNSUPPORTED ? GANTRY_OK : status);
        clear_progress();
        report_link(run, &test, status == GANTRY_OK ? NULL : gantry_error_message());
        run->tested++;
    }
    return run->tested ? GANTRY_OK
                       : gantry_fail(WRONG_USAGE, "--transport takes staging, opaque-fd or peer");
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
    link_run run = {.call = call, .mebibytes = 256, .iterations = 3};
    const command_option options[] = {
        {"transport", "T", "staging, opaque-fd or peer (default: all)", .text = &run.transport},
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
