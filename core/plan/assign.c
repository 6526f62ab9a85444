/* Chooses a device for each op. Several greedy tactics each propose an assignment, the model of a
 * run rates them by what the strategy minimizes, and the best is kept. */
#include "core/plan/model.h"

#include <math.h>
#include <string.h>

typedef enum tactic_kind {
    IN_ORDER, /* the first lane that can hold it, as a stated priority asks */
    FILLING,  /* the same from some lane on, but in long stretches */
    CHEAPEST,
    EARLIEST,
    STAGED, /* a stretch for each lane, as long as its speed warrants */
    LEAST_LOADED,
    NEAREST,
    AS_GIVEN
} tactic_kind;

typedef struct tactic {
    tactic_kind kind;
    size_t first_lane;
    const int *choices; /* for AS_GIVEN */
} tactic;

typedef struct walk {
    const planner *pass;
    tactic tactic;
    model run;
    size_t previous;
    bool has_spilled;
    bool keeps_layer; /* the ops that follow the latest one with weights stay with it */
    double progress;  /* of the graph's work, from 0 to 1 */
    double total_work;
    double speeds[MOST_LANES]; /* shares of 1 */
} walk;

/* A proposal must be this much better to displace an earlier one, as estimates are rough. */
#define MARGIN 0.98
/* The ops that the search of the aggressive level may look at, for one variant. */
#define SEARCH_STEPS 2e6

static double least_seconds(const planner *pass, const item *task)
{
    double least = INFINITY;
    for (size_t i = 0; i < pass->body->lane_count && task->seconds; i++) {
        least = fmin(least, task->seconds[i]);
    }
    return isfinite(least) ? least : 0;
}

static void measure_speeds(walk *state)
{
    const planner *pass = state->pass;
    double sum = 0;
    for (size_t index = 0; index < pass->body->lane_count; index++) {
        double seconds = 0;
        state->total_work = 0;
        for (size_t i = 0; i < pass->tasks.count; i++) {
            const item *task = pass->tasks.items[i];
            state->total_work += least_seconds(pass, task);
            seconds +=
                isfinite(task->seconds[index]) ? task->seconds[index] : least_seconds(pass, task);
        }
        sum += state->speeds[index] = 1 / fmax(seconds, 1e-12);
    }
    for (size_t index = 0; index < pass->body->lane_count; index++) {
        state->speeds[index] /= sum;
    }
}

static double rank_of(const walk *state, size_t index)
{
    return index == state->tactic.first_lane ? -1 : (double)index;
}

/* Streaming to a lane ranks below holding on any GPU, and above the CPU. */
static double score_in_order(const walk *state, const item *task, size_t index, const quote *offer)
{
    bool follows =
        !reads_large(task, OP_CONSTANT) && ((state->has_spilled && !reads_large(task, OP_STATE)) ||
                                            (state->keeps_layer && offer->holds));
    if (follows && index == state->previous) {
        return -2;
    }
    double rank = rank_of(state, index);
    double host_rank = MOST_LANES;
    for (size_t i = 0; i < state->pass->body->lane_count; i++) {
        host_rank = state->pass->body->lanes[i].device->pool->owner
                        ? host_rank
                        : fmin(host_rank, rank_of(state, i));
    }
    return offer->holds || rank >= host_rank ? rank : host_rank - 0.5 + rank / (4 * MOST_LANES);
}

static double score(const walk *state, size_t position, size_t index, const quote *offer)
{
    double seconds = offer->compute + offer->moving + offer->streaming;
    double stage_start = 0;
    switch (state->tactic.kind) {
    case CHEAPEST:
        return seconds;
    case EARLIEST:
        return offer->end;
    case LEAST_LOADED:
        return state->run.compute[index] + offer->compute;
    case NEAREST:
        return offer->bytes + seconds;
    case AS_GIVEN:
        return (int)index != state->tactic.choices[position];
    case STAGED:
        for (size_t i = 0; i < index; i++) {
            stage_start += state->speeds[i];
        }
        return fmax(stage_start - state->progress,
                    state->progress - stage_start - state->speeds[index]);
    default:
        return score_in_order(state, state->pass->tasks.items[position], index, offer);
    }
}

/* The lane that a pin or a preference names, or NOWHERE. */
static int required_lane(const planner *pass, const item *task)
{
    const list *preferences = &scheduler_of(pass)->preferences;
    size_t count = options_of(pass)->strategy == GANTRY_STRATEGY_PREFERRED ? preferences->count : 0;
    for (size_t i = task->pin ? 1 : count; i-- > 0;) {
        const preference *wish = task->pin ? NULL : preferences->items[i];
        for (size_t index = 0; index < pass->body->lane_count; index++) {
            const device *target = pass->body->lanes[index].device;
            bool can_run = (!task->seconds || isfinite(task->seconds[index])) &&
                           !pass->shared->candidates[index].is_broken && !lane_is_full(pass, index);
            if (wish ? wish->device == target && can_run && preference_matches(wish, task->value)
                     : task->pin == target) {
                return (int)index;
            }
        }
    }
    return NOWHERE;
}

static int choose_lane(walk *state, size_t position)
{
    const item *task = state->pass->tasks.items[position];
    int best = NOWHERE;
    bool best_is_fault = true;
    double best_score = INFINITY;
    for (size_t index = 0; index < state->pass->body->lane_count; index++) {
        quote offer = model_quote(&state->run, task, index);
        if (!offer.is_possible) {
            continue;
        }
        double value = offer.is_fault ? offer.compute + offer.moving + offer.streaming
                                      : score(state, position, index, &offer);
        if (offer.is_fault != best_is_fault ? best_is_fault : value < best_score) {
            best = (int)index;
            best_is_fault = offer.is_fault;
            best_score = value;
        }
        if (state->tactic.kind == FILLING && task->value->op != GANTRY_OP_GATHER) {
            state->run.is_closed[index] |= offer.lacks_room;
            state->has_spilled |= index == state->tactic.first_lane && !offer.holds;
        }
    }
    return best;
}

/* Whether an op left the first lane for its weights. Were the ops between such layers to go back,
 * each would cost two transfers. */
static bool is_displaced(walk *state, const item *task, int chosen)
{
    return chosen > 0 && task->value->op != GANTRY_OP_GATHER &&
           !model_quote(&state->run, task, 0).holds;
}

static const char *explain(walk *state, const item *task, int chosen)
{
    const planner *pass = state->pass;
    if (chosen != NOWHERE && chosen == required_lane(pass, task)) {
        return task->pin ? "pinned" : "preferred";
    }
    if (chosen != NOWHERE && !model_quote(&state->run, task, (size_t)chosen).holds &&
        pass->body->lanes[chosen].device->pool->owner) {
        return "streams its data from the host";
    }
    quote first = model_quote(&state->run, task, 0);
    bool is_by_order = state->tactic.kind <= FILLING && !state->tactic.first_lane;
    if (chosen == 0 || (first.is_possible && !first.is_fault && first.holds)) {
        return !is_by_order ? "the best by estimate"
               : chosen     ? "stays with the op before it"
                            : pass->shared->first_reason;
    }
    const char *cause = "does not hold the data for";
    if (task->refused || pass->shared->candidates[0].is_broken) {
        cause = task->refused ? "does not support" : "failed to open for";
    } else if (first.lacks_room || first.holds) {
        cause = "has no room for";
    }
    const gantry_value *value = task->refused ? task->refused : task->value;
    char text[VALUE_TEXT_BYTES];
    return arena_format(&pass->body->memory, "%s %s %s giving %s",
                        pass->body->lanes[0].device->name, cause, op_of(value->op)->info.name,
                        value_text(value, text));
}

/* Lower is better. */
static double rate(const model *run)
{
    double most = 0;
    double least = INFINITY;
    double slowest_stage = 0;
    for (size_t i = 0; i < run->pass->body->lane_count; i++) {
        most = fmax(most, run->compute[i]);
        least = fmin(least, run->compute[i]);
        slowest_stage = fmax(slowest_stage, run->compute[i] + run->moving[i]);
    }
    double tie_break = run->total / 1000;
    switch (options_of(run->pass)->strategy) {
    case GANTRY_STRATEGY_BALANCED:
        return most - least + tie_break;
    case GANTRY_STRATEGY_LOCALITY:
        return run->bytes + tie_break;
    case GANTRY_STRATEGY_THROUGHPUT:
        return slowest_stage + tie_break;
    case GANTRY_STRATEGY_LATENCY:
        return (options_of(run->pass)->parallel ? run->end : run->total) + tie_break;
    default:
        return run->total;
    }
}

typedef struct proposal {
    tactic tactic;
    size_t faults;
    double rating;
} proposal;

/* Leaves its choices in the tasks; with `explains`, their reasons too. */
static proposal propose(const planner *pass, tactic how, bool explains)
{
    walk state = {.pass = pass, .tactic = how, .previous = how.first_lane};
    model_start(&state.run, pass);
    state.run.is_tight = how.kind == FILLING && model_shortfall(&state.run, how.first_lane) > 0;
    if (how.kind == STAGED) {
        measure_speeds(&state);
    }
    for (size_t i = 0; i < pass->tasks.count; i++) {
        item *task = pass->tasks.items[i];
        double half_step =
            how.kind == STAGED ? least_seconds(pass, task) / fmax(state.total_work, 1e-12) / 2 : 0;
        state.progress += half_step;
        int chosen = required_lane(pass, task);
        bool is_preferred = chosen != NOWHERE;
        chosen = chosen == NOWHERE ? choose_lane(&state, i) : chosen;
        if (reads_large(task, OP_CONSTANT)) {
            state.keeps_layer = !task->pin && (is_preferred || is_displaced(&state, task, chosen));
        }
        task->reason = explains ? explain(&state, task, chosen) : NULL;
        state.previous = chosen == NOWHERE ? pass->body->lane_count - 1 : (size_t)chosen;
        model_commit(&state.run, task, state.previous);
        task->choice = chosen;
        state.progress += half_step;
    }
    model_finish(&state.run);
    return (proposal){how, state.run.faults, rate(&state.run)};
}

static bool improve(const planner *pass, tactic how, double margin, proposal *best)
{
    proposal next = propose(pass, how, false);
    bool is_better = next.faults != best->faults ? next.faults < best->faults
                                                 : next.rating < best->rating * margin;
    *best = is_better ? next : *best;
    return is_better;
}

/* Moves stretches of ops, from long to short, to other lanes, and keeps each move that helps. */
static gantry_status search_further(planner *pass, proposal *best)
{
    size_t count = pass->tasks.count;
    int *kept = ARENA_NEW(&pass->graph->memory, int, count);
    int *tried = ARENA_NEW(&pass->graph->memory, int, count);
    if (!kept || !tried) {
        return OUT_OF_MEMORY();
    }
    propose(pass, best->tactic, false);
    for (size_t i = 0; i < count; i++) {
        kept[i] = ((const item *)pass->tasks.items[i])->choice;
    }
    double steps = 0;
    for (size_t length = (count + 1) / 2; length; length /= 2) {
        for (size_t move = 0; move < count * pass->body->lane_count && steps < SEARCH_STEPS;
             move++) {
            size_t first = move / pass->body->lane_count;
            if (first % ((length + 1) / 2)) {
                continue;
            }
            for (size_t i = 0; i < count; i++) {
                tried[i] = i >= first && i < first + length ? (int)(move % pass->body->lane_count)
                                                            : kept[i];
            }
            steps += (double)count;
            if (improve(pass, (tactic){AS_GIVEN, 0, tried}, 1, best)) {
                best->tactic.choices = memcpy(kept, tried, count * sizeof *kept);
            }
        }
    }
    return GANTRY_OK;
}

gantry_status assign(planner *pass)
{
    const gantry_scheduler_options *options = options_of(pass);
    size_t lanes = pass->body->lane_count;
    model_prepare(pass);
    proposal best = {{IN_ORDER, 0, NULL}, SIZE_MAX, INFINITY};
    if (lanes > 1 && (options->strategy > GANTRY_STRATEGY_PREFERRED ||
                      !scheduler_has_priority(scheduler_of(pass)))) {
        /* Distant devices come second, so that they must be better by the margin. */
        for (size_t turn = 0; turn < 2 * lanes; turn++) {
            if ((pass->body->lanes[turn % lanes].device->capabilities.link_seconds > 0) ==
                (turn >= lanes)) {
                improve(pass, (tactic){FILLING, turn % lanes, NULL}, MARGIN, &best);
            }
        }
        for (tactic_kind kind = CHEAPEST; kind < AS_GIVEN; kind++) {
            improve(pass, (tactic){kind, 0, NULL}, MARGIN, &best);
        }
        TRY(options->level == GANTRY_LEVEL_AGGRESSIVE ? search_further(pass, &best) : GANTRY_OK);
    }
    propose(pass, best.tactic, true);
    for (size_t i = 0; i < pass->tasks.count; i++) {
        TRY(((const item *)pass->tasks.items[i])->reason ? GANTRY_OK : OUT_OF_MEMORY());
    }
    return GANTRY_OK;
}
