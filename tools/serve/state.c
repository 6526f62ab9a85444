/* Keeps each state in a scheduler, and moves it to or from its buffer when rank 0 copies it. Most
 * such copies are zeros, and those move nothing. */
#include "tools/serve/server.h"

#include <search.h>
#include <stdlib.h>

gantry_status family_join(device *owner, uint64_t id, family **joined)
{
    family *kin = find_record(&owner->families, id);
    if (kin) {
        kin->users++;
        *joined = kin;
        return GANTRY_OK;
    }
    kin = malloc(sizeof *kin);
    if (!kin) {
        return OUT_OF_MEMORY();
    }
    *kin = (family){.id = id, .users = 1, .owner = owner, .epoch = 1};
    gantry_status status = gantry_scheduler_create(owner->runtime, owner->name, &kin->scheduler);
    status = status == GANTRY_OK ? add_record(&owner->families, kin) : status;
    if (status == GANTRY_OK) {
        *joined = kin;
    } else {
        family_leave(kin);
    }
    return status;
}

void family_leave(family *kin)
{
    if (kin && --kin->users == 0) {
        tdelete(kin, &kin->owner->families, compare_ids);
        gantry_release(kin->scheduler);
        free(kin);
    }
}

static gantry_status build_copy(gantry_graph *graph, const resident *state, bool is_upload)
{
    gantry_dtype dtype = (gantry_dtype)state->value.format;
    int rank = (int)state->value.shape.rank;
    const int64_t *shape = state->value.shape.extents;
    gantry_value *kept = gantry_state(graph, state->name, dtype, rank, shape);
    if (is_upload) {
        gantry_update(graph, kept, gantry_input(graph, "buffer", dtype, rank, shape));
    } else {
        gantry_output(graph, "buffer", kept);
    }
    return gantry_graph_status(graph);
}

static gantry_status copy_state(const resident *state, bool is_upload)
{
    gantry_graph *graph = NULL;
    gantry_tensor *tensor = NULL;
    gantry_plan *plan = NULL;
    TRY(gantry_graph_create(&graph));
    gantry_status status = build_copy(graph, state, is_upload);
    status = status ? status : tensor_of(&state->value, state->data, NULL, &tensor);
    status = status ? status : gantry_plan_create(state->family->scheduler, graph, &plan);
    status = status ? status : gantry_plan_bind(plan, "buffer", tensor);
    status = status ? status : gantry_plan_run(plan);
    gantry_release(plan);
    gantry_release(tensor);
    gantry_release(graph);
    return status;
}

gantry_status state_to_scheduler(resident *state)
{
    family *kin = state->family;
    if (state->is_in_scheduler) {
        return GANTRY_OK;
    }
    /* Rank 0 has replaced all state, as it must after a failed run. */
    if (!kin->states_in_scheduler && kin->has_used_state) {
        TRY(gantry_scheduler_clear_state(kin->scheduler));
        kin->epoch++;
    }
    bool is_blank = state->epoch != kin->epoch && is_zero(state->data, state->bytes);
    state->epoch = kin->epoch;
    kin->has_used_state = true;
    TRY(is_blank ? GANTRY_OK : copy_state(state, true));
    state->is_in_scheduler = true;
    kin->states_in_scheduler++;
    return GANTRY_OK;
}

gantry_status state_fetch(const resident *state)
{
    return state->is_in_scheduler ? copy_state(state, false) : GANTRY_OK;
}

void state_to_buffer(resident *state)
{
    state->family->states_in_scheduler -= state->is_in_scheduler;
    state->is_in_scheduler = false;
}
