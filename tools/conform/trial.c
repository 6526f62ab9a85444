/* Plans one case, as far as the device claims it, and takes it through its rounds. */
#include "cases.h"

#include <stdio.h>

typedef struct trial {
    twin twin;
    const recipe *recipe;
    gantry_runtime *runtime;
    const char *devices;
    gantry_scheduler *scheduler;
    gantry_plan *plan;
    uint64_t wanted; /* a set of outputs */
    bool refused;    /* by the planner */
} trial;

static void make_plan(trial *x)
{
    twin *t = &x->twin;
    for (int i = 0; i < t->output_count; i++) {
        if (x->wanted >> i & 1) {
            twin_check(t, gantry_output(t->graph, twin_name(t, 'y', i), t->outputs[i]->value));
        }
    }
    twin_check(t, gantry_scheduler_create(x->runtime, x->devices, &x->scheduler));
    gantry_status status = gantry_plan_create(x->scheduler, t->graph, &x->plan);
    x->refused = status == GANTRY_ERROR_UNSUPPORTED;
    twin_check(t, status);
}

static void run_rounds(trial *x)
{
    twin *t = &x->twin;
    for (int round = 0; round < x->recipe->rounds; round++) {
        twin_begin_round(t, round);
        x->recipe->build(t, x->recipe);
        if (round == 0) {
            make_plan(x);
        }
        if (t->dry) {
            return;
        }
        run_round(t, x->plan, x->wanted);
        if (t->expected != GANTRY_OK) {
            twin_check(t, gantry_scheduler_clear_state(x->scheduler));
            twin_clear_states(t);
        }
    }
}

/* A dry attempt only plans. */
static conform_outcome attempt(trial *x, uint64_t wanted, bool dry)
{
    x->wanted = wanted;
    x->refused = false;
    x->twin.dry = dry;
    volatile conform_outcome outcome = CONFORM_FAILED;
    if (setjmp(x->twin.stop) == 0) {
        run_rounds(x);
        outcome = CONFORM_PASSED;
    }
    gantry_release(x->plan);
    gantry_release(x->scheduler);
    x->plan = NULL;
    x->scheduler = NULL;
    twin_finish(&x->twin);
    return x->refused ? CONFORM_SKIPPED : outcome;
}

/* Cases have many outputs to save compiling; an op that the device lacks must not hide the rest. */
static uint64_t claimed_outputs(trial *x)
{
    uint64_t claimed = 0;
    for (int i = 0; i < x->twin.output_count; i++) {
        uint64_t output = UINT64_C(1) << i;
        claimed |= attempt(x, output, true) == CONFORM_SKIPPED ? 0 : output;
    }
    return claimed;
}

conform_outcome run_case(gantry_runtime *runtime, const char *devices, const recipe *r,
                         uint64_t seed, char *description, size_t capacity)
{
    trial x = {.twin.seed = seed, .recipe = r, .runtime = runtime, .devices = devices};
    conform_outcome outcome = attempt(&x, UINT64_MAX, false);
    description[0] = '\0';
    if (outcome == CONFORM_SKIPPED) {
        char reason[512];
        snprintf(reason, sizeof reason, "%s", gantry_error_message());
        uint64_t claimed = claimed_outputs(&x);
        outcome = claimed ? attempt(&x, claimed, false) : CONFORM_SKIPPED;
        if (outcome == CONFORM_PASSED) {
            snprintf(description, capacity, "only %d of %d outputs are claimed: %s",
                     __builtin_popcountll(claimed), x.twin.output_count, reason);
        }
    }
    if (outcome != CONFORM_PASSED) {
        snprintf(description, capacity, "%s", gantry_error_message());
    }
    return outcome;
}
