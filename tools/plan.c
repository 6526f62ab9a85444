#include "tools/command.h"

static void print_transfers(const gantry_plan_info *info, size_t before_split)
{
    for (size_t i = 0; i < info->transfer_count; i++) {
        const gantry_transfer_info *transfer = info->transfers[i];
        if (transfer->before_split == before_split) {
            print_line(stdout, "  copy %s, %s, from %s to %s\n", transfer->value,
                       show_bytes(transfer->bytes).text, transfer->from, transfer->to);
        }
    }
}

static void print_plan(const gantry_plan_info *info, const gantry_model_info *model, int64_t batch)
{
    printf("Model: %s, %" PRId64 " layers, %.1f M parameters, %s\n", model->architecture,
           model->layers, (double)model->parameters * 1e-6, show_bytes(model->weight_bytes).text);
    printf("Each run, at a batch of %" PRId64 " (estimate: %.3f ms):\n", batch,
           info->estimated_seconds * 1e3);
    for (size_t i = 0; i < info->split_count; i++) {
        const gantry_split_info *split = info->splits[i];
        print_transfers(info, i);
        print_line(stdout, "  run %zu ops in %zu groups on %s: %s\n", split->node_count,
                   split->group_count, split->device, split->reason);
    }
    print_transfers(info, info->split_count);
    printf("Memory:\n");
    for (size_t i = 0; i < info->memory_count; i++) {
        const gantry_memory_info *memory = info->memories[i];
        print_line(stdout, "  %s: %s of constants, %s of state, %s to work in\n", memory->device,
                   show_bytes(memory->constant_bytes).text, show_bytes(memory->state_bytes).text,
                   show_bytes(memory->working_bytes).text);
    }
}

/* One line of a DOT label. Graphviz reads backslashes and entities in these. */
static void print_label(const char *text)
{
    json_t *valid = json_text(text);
    for (const char *at = json_string_value(valid); at != NULL && *at != '\0';) {
        size_t plain = strcspn(at, "\"\\&\n");
        print_text(stdout, at, plain, "\\\\");
        at += plain;
        if (*at != '\0') {
            printf("%s", *at == '&' ? "&amp;" : *at == '"' ? "\\\"" : *at == '\n' ? " " : "\\\\");
            at++;
        }
    }
    json_decref(valid);
    printf("\\n");
}

/* The splits form a chain from the inputs to the outputs, with the transfers on its edges. */
static void print_dot(const gantry_plan_info *info)
{
    printf("digraph plan {\n  node [shape=box];\n  step0 [label=\"inputs\", shape=oval];\n");
    for (size_t step = 0; step <= info->split_count; step++) {
        printf("  step%zu [label=\"", step + 1);
        if (step < info->split_count) {
            print_label(info->splits[step]->device);
            print_label(info->splits[step]->reason);
            printf("%zu ops in %zu groups\"];\n", info->splits[step]->node_count,
                   info->splits[step]->group_count);
        } else {
            printf("outputs\", shape=oval];\n");
        }
        printf("  step%zu -> step%zu [label=\"", step, step + 1);
        for (size_t i = 0; i < info->transfer_count; i++) {
            if (info->transfers[i]->before_split == step) {
                printf("%s: ", show_bytes(info->transfers[i]->bytes).text);
                print_label(info->transfers[i]->value);
            }
        }
        printf("\"];\n");
    }
    printf("}\n");
}

static json_t *split_json(const gantry_split_info *split)
{
    return json_pack("{so so sI sI sf}", "device", json_text(split->device), "reason",
                     json_text(split->reason), "nodes", (json_int_t)split->node_count, "groups",
                     (json_int_t)split->group_count, "estimated_seconds", split->estimated_seconds);
}

static json_t *transfer_json(const gantry_transfer_info *transfer)
{
    return json_pack("{so so sI so sI}", "from", json_text(transfer->from), "to",
                     json_text(transfer->to), "bytes", (json_int_t)transfer->bytes, "value",
                     json_text(transfer->value), "before_split",
                     (json_int_t)transfer->before_split);
}

static json_t *memory_json(const gantry_memory_info *memory)
{
    return json_pack("{so sI sI sI}", "device", json_text(memory->device), "constant_bytes",
                     (json_int_t)memory->constant_bytes, "state_bytes",
                     (json_int_t)memory->state_bytes, "working_bytes",
                     (json_int_t)memory->working_bytes);
}

static json_t *plan_json(const gantry_plan_info *info)
{
    json_t *splits = json_array();
    json_t *transfers = json_array();
    json_t *memories = json_array();
    for (size_t i = 0; i < info->split_count; i++) {
        json_add(&splits, split_json(info->splits[i]));
    }
    for (size_t i = 0; i < info->transfer_count; i++) {
        json_add(&transfers, transfer_json(info->transfers[i]));
    }
    for (size_t i = 0; i < info->memory_count; i++) {
        json_add(&memories, memory_json(info->memories[i]));
    }
    return json_pack("{so so so sf}", "splits", splits, "transfers", transfers, "memory", memories,
                     "estimated_seconds", info->estimated_seconds);
}

gantry_status run_plan(invocation *call)
{
    int64_t batch = 1;
    int64_t context = GANTRY_DEFAULT_CONTEXT;
    bool dot = false;
    const command_option options[] = {
        {"batch", "N", "tokens in the run (default: 1)", TOKEN_COUNT(&batch, 1)},
        {"context", "N", "tokens that the cache holds (default: 4096)", TOKEN_COUNT(&context, 1)},
        {"dot", NULL, "print a graph for Graphviz", .flag = &dot},
        {0},
    };
    TRY(parse_options(call, options));
    if (dot && call->json) {
        return gantry_fail(WRONG_USAGE, "give --dot or --json, not both");
    }
    if (batch > context) {
        return gantry_fail(WRONG_USAGE, "the batch is larger than the context; raise --context");
    }
    TRY(gantry_model_open(call->operands[0], &call->model));
    TRY(start_session(call, context, batch > GANTRY_DEFAULT_BATCH ? batch : GANTRY_DEFAULT_BATCH));
    gantry_plan *plan = gantry_session_plan(call->session);
    const gantry_plan_info *info = NULL;
    TRY(gantry_plan_set_size(plan, "batch", batch));
    TRY(gantry_plan_set_size(plan, "length", batch));
    TRY(gantry_plan_describe(plan, &info));
    if (call->json) {
        return print_json(plan_json(info));
    }
    if (dot) {
        print_dot(info);
    } else {
        print_plan(info, gantry_model_describe(call->model), batch);
    }
    return GANTRY_OK;
}
