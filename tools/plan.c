#include "tools/command.h"

/* Prints those from `*next` on that come before a split. */
static void print_transfers(const gantry_plan_info *info, size_t before_split, size_t *next)
{
    for (; *next < info->transfer_count && info->transfers[*next]->before_split == before_split;
         ++*next) {
        const gantry_transfer_info *transfer = info->transfers[*next];
        print_line(stdout, "%9.3f ms  copy %s, %s, from %s to %s\n",
                   transfer->estimated_seconds * 1e3, transfer->value,
                   show_bytes(transfer->bytes).text, transfer->from, transfer->to);
    }
}

static void print_size(const gantry_split_info *split)
{
    printf("%zu op%s in %zu group%s", split->node_count, split->node_count == 1 ? "" : "s",
           split->group_count, split->group_count == 1 ? "" : "s");
}

static void print_split(const gantry_plan_info *info, size_t index)
{
    const gantry_split_info *split = info->splits[index];
    printf("%9.3f ms  split %zu", split->estimated_seconds * 1e3, index);
    for (size_t i = 0; i < split->dependency_count; i++) {
        printf("%s%zu", i ? ", " : " after ", split->dependencies[i]);
    }
    printf("%s: run ", split->parallel ? " (in parallel)" : "");
    print_size(split);
    print_line(stdout, " on %s: %s\n", split->device, split->reason);
}

static void print_model(const invocation *call, int64_t batch)
{
    const gantry_onnx_info *onnx = gantry_onnx_describe(call->onnx.model);
    if (onnx != NULL) {
        printf("Model: ONNX opset %" PRId64 ", %zu nodes, %s\n", onnx->opset, onnx->node_count,
               show_bytes(onnx->weight_bytes).text);
        print_inputs(&call->onnx);
        printf("Each run");
        return;
    }
    const gantry_model_info *model = gantry_model_describe(call->model);
    printf("Model: %s, %" PRId64 " layers, %.1f M parameters, %s\n", model->architecture,
           model->layers, (double)model->parameters * 1e-6, show_bytes(model->weight_bytes).text);
    printf("Each run, at a batch of %" PRId64, batch);
}

static void print_plan(const gantry_plan_info *info, bool nodes)
{
    printf(" (estimate: %.3f ms):\n", info->estimated_seconds * 1e3);
    size_t transfer = 0;
    for (size_t i = 0, node = 0; i < info->split_count; i++) {
        print_transfers(info, i, &transfer);
        print_split(info, i);
        for (; nodes && node < info->node_count && info->nodes[node]->split == i; node++) {
            print_line(stdout, "%16s%s %s: %s\n", "", info->nodes[node]->op,
                       info->nodes[node]->name, info->nodes[node]->reason);
        }
    }
    print_transfers(info, info->split_count, &transfer);
    printf("Splits: %zu, transfers: %zu, moved: %s, pipeline depth: %zu\n", info->split_count,
           info->transfer_count, show_bytes(info->bytes_moved).text, info->pipeline_depth);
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

/* Splits point to those that read their results, and each has a note of the copies before it. */
static void print_dot(const gantry_plan_info *info)
{
    printf("digraph plan {\n  node [shape=box];\n");
    for (size_t index = 0, next = 0; index <= info->split_count; index++) {
        printf("  split%zu [label=\"", index);
        if (index < info->split_count) {
            const gantry_split_info *split = info->splits[index];
            print_label(split->device);
            print_label(split->reason);
            print_size(split);
            printf("\"];\n");
            for (size_t i = 0; i < split->dependency_count; i++) {
                printf("  split%zu -> split%zu;\n", split->dependencies[i], index);
            }
        } else {
            printf("outputs\", shape=oval];\n  split%zu -> split%zu;\n", index ? index - 1 : 0,
                   index);
        }
        if (next < info->transfer_count && info->transfers[next]->before_split == index) {
            printf("  copies%zu -> split%zu [style=dashed];\n  copies%zu [shape=note, label=\"",
                   index, index, index);
            for (; next < info->transfer_count && info->transfers[next]->before_split == index;
                 next++) {
                printf("%s to %s: ", show_bytes(info->transfers[next]->bytes).text,
                       info->transfers[next]->to);
                print_label(info->transfers[next]->value);
            }
            printf("\"];\n");
        }
    }
    printf("}\n");
}

static json_t *split_json(const gantry_split_info *split)
{
    json_t *dependencies = json_array();
    for (size_t i = 0; i < split->dependency_count; i++) {
        json_add(&dependencies, json_integer((json_int_t)split->dependencies[i]));
    }
    return json_pack("{so so sI sI sf so sb}", "device", json_text(split->device), "reason",
                     json_text(split->reason), "nodes", (json_int_t)split->node_count, "groups",
                     (json_int_t)split->group_count, "estimated_seconds", split->estimated_seconds,
                     "dependencies", dependencies, "parallel", split->parallel);
}

static json_t *node_json(const gantry_plan_info *info, const gantry_node_info *node)
{
    return json_pack("{so ss so so sI}", "name", json_text(node->name), "op", node->op, "device",
                     json_text(info->splits[node->split]->device), "reason",
                     json_text(node->reason), "split", (json_int_t)node->split);
}

static json_t *transfer_json(const gantry_transfer_info *transfer)
{
    return json_pack("{so so sI so sI sf}", "from", json_text(transfer->from), "to",
                     json_text(transfer->to), "bytes", (json_int_t)transfer->bytes, "value",
                     json_text(transfer->value), "before_split", (json_int_t)transfer->before_split,
                     "estimated_seconds", transfer->estimated_seconds);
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
    json_t *nodes = json_array();
    for (size_t i = 0; i < info->node_count; i++) {
        json_add(&nodes, node_json(info, info->nodes[i]));
    }
    return json_pack("{so so so sf sI sI so}", "splits", splits, "transfers", transfers, "memory",
                     memories, "estimated_seconds", info->estimated_seconds, "bytes_moved",
                     (json_int_t)info->bytes_moved, "pipeline_depth",
                     (json_int_t)info->pipeline_depth, "nodes", nodes);
}

static gantry_status plan_language_model(invocation *call, int64_t batch, int64_t context,
                                         gantry_plan **plan)
{
    if (batch > context) {
        return gantry_fail(WRONG_USAGE, "the batch is larger than the context; raise --context");
    }
    TRY(gantry_model_open(call->operands[0], &call->model));
    TRY(start_session(call, context, batch > GANTRY_DEFAULT_BATCH ? batch : GANTRY_DEFAULT_BATCH));
    *plan = gantry_session_plan(call->session);
    TRY(gantry_plan_set_size(*plan, "batch", batch));
    return gantry_plan_set_size(*plan, "length", batch);
}

static gantry_status plan_onnx(invocation *call, int64_t batch, gantry_plan **plan)
{
    const onnx_job *job = &call->onnx;
    TRY(start_onnx(call, batch));
    return gantry_onnx_session_plan(job->session, job->input_count, job->inputs, plan);
}

gantry_status run_plan(invocation *call)
{
    int64_t batch = 1;
    int64_t context = GANTRY_DEFAULT_CONTEXT;
    bool has_context = false;
    bool dot = false;
    bool nodes = false;
    const command_option options[] = {
        {"batch", "N", "tokens in the run, or an ONNX model's batch (default: 1)",
         TOKEN_COUNT(&batch, 1)},
        {"context", "N", "tokens that the cache holds (default: 4096)", TOKEN_COUNT(&context, 1),
         .is_given = &has_context},
        ONNX_OPTIONS(call),
        DIMENSION_OPTION(call),
        {"nodes", NULL, "list each op, and why it is on its device", .flag = &nodes},
        {"dot", NULL, "print a graph for Graphviz", .flag = &dot},
        {0},
    };
    TRY(parse_options(call, options));
    if (dot && call->json) {
        return gantry_fail(WRONG_USAGE, "give --dot or --json, not both");
    }
    bool is_onnx = false;
    gantry_plan *plan = NULL;
    const gantry_plan_info *info = NULL;
    TRY(choose_model_kind(call, has_context, &is_onnx));
    TRY(is_onnx ? plan_onnx(call, batch, &plan) : plan_language_model(call, batch, context, &plan));
    TRY(gantry_plan_describe(plan, &info));
    if (call->json) {
        return print_json(plan_json(info));
    }
    if (dot) {
        print_dot(info);
    } else {
        print_model(call, batch);
        print_plan(info, nodes);
    }
    return GANTRY_OK;
}
