#include "core/graph/dtype.h"
#include "core/plan/plan.h"

#include <stdlib.h>
#include <string.h>

enum { SMALL_INPUT_BYTES = 16 << 10 };

static int compare_ports(const void *a, const void *b)
{
    return strcmp(((const port *)a)->name, ((const port *)b)->name);
}

port *plan_port(const gantry_plan *plan, const char *name)
{
    return bsearch(&(port){.name = name}, plan->body.ports, plan->body.port_count, sizeof(port),
                   compare_ports);
}

static void add_port(plan_body *body, const char *name, const gantry_value *value, bool is_input)
{
    body->ports[body->port_count++] =
        (port){.name = name, .is_input = is_input, .dtype = value->dtype, .shape = value->view};
}

/* Appends the ports that belong in the head, or else those that do not. */
static gantry_status lay_out(gantry_plan *plan, bool in_head)
{
    plan_body *body = &plan->body;
    domain *host = &body->domains[0];
    uint64_t *end = &host->working_bytes[HEAD_BUFFER];
    for (port *next = body->ports; next < body->ports + body->port_count; next++) {
        uint64_t bytes =
            (uint64_t)view_elements(&plan->graph->sizes, &next->shape) * dtype_bytes(next->dtype);
        if (in_head != (next->is_input && bytes <= SMALL_INPUT_BYTES)) {
            continue;
        }
        body->head_capacity +=
            next->is_input ? round_up(smaller(bytes, SMALL_INPUT_BYTES), GANTRY_ALIGNMENT) : 0;
        next->offset = *end;
        next->home =
            in_head ? (location){HEAD_BUFFER, *end} : (location){(uint32_t)host->sources.count, 0};
        TRY(in_head ? GANTRY_OK : list_append(&host->sources, &body->memory, &next->memory));
        *end = smaller(*end + round_up(bytes, GANTRY_ALIGNMENT), TOO_MANY_BYTES);
    }
    return GANTRY_OK;
}

gantry_status ports_create(gantry_plan *plan)
{
    const gantry_graph *graph = plan->graph;
    plan_body *body = &plan->body;
    size_t count = graph->outputs.count;
    for (size_t i = 0; i < graph->values.count; i++) {
        count += ((const gantry_value *)graph->values.items[i])->op == OP_INPUT;
    }
    body->ports = ARENA_NEW(&body->memory, port, count);
    if (!body->ports) {
        return OUT_OF_MEMORY();
    }
    for (size_t i = 0; i < graph->values.count; i++) {
        const gantry_value *value = graph->values.items[i];
        if (value->op == OP_INPUT) {
            add_port(body, value->key, value, true);
        }
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const graph_output *output = graph->outputs.items[i];
        add_port(body, output->name, output->value, false);
    }
    qsort(body->ports, count, sizeof(port), compare_ports);

    uint64_t *end = &body->domains[0].working_bytes[HEAD_BUFFER];
    uint64_t parameter_bytes = *end = round_up(sizeof plan->sizes, GANTRY_ALIGNMENT);
    body->head_capacity = parameter_bytes;
    TRY(lay_out(plan, true));
    body->head_bytes = graph->sizes.count || *end > parameter_bytes ? *end : 0;
    return lay_out(plan, false);
}
