/* Gathers ops into the groups that plugin.h describes, in one forward pass.
 *
 * A group runs where its last member stood. That is safe while nothing outside it has read one of
 * its results or overwritten state that it reads; from then on it is closed. */
#include "core/plan/planner.h"

enum { MOST_HEAD_COLUMNS = 256 };

typedef struct fusion {
    planner *pass;
    size_t last_update; /* the position of the latest op that overwrote state */
} fusion;

static bool reads_state(const gantry_value *value)
{
    bool reads = false;
    for (size_t i = is_in_place(value); i < value->input_count; i++) {
        reads |= is_state(value->inputs[i]->root);
    }
    return reads;
}

static bool is_open(const fusion *state, const group *option, const item *joiner)
{
    return option && !option->is_closed && option->lane == joiner->lane &&
           option->member_count < GANTRY_GROUP_MAX_NODES && joiner->arrival <= option->first &&
           !(option->writes_state && reads_state(joiner->value)) &&
           !(option->reads_state && option->first < state->last_update);
}

static group *group_of_input(const item *reader, size_t input)
{
    return item_of(reader->value->inputs[input])->group;
}

static bool fits_map(const item *joiner, const group *option)
{
    bool fits = option->kind == GANTRY_GROUP_MAP && is_elementwise(joiner->value->op);
    for (size_t i = 0; fits && i < joiner->value->input_count; i++) {
        const gantry_value *input = joiner->value->inputs[i];
        fits = group_of_input(joiner, i) != option || same_view(&input->view, &input->root->view);
    }
    return fits;
}

static bool fits_anchors(const item *joiner, const group *option)
{
    return option->anchor_count < GANTRY_GROUP_MAX_ANCHORS &&
           same_view(&option->left->view, &joiner->value->inputs[0]->view) &&
           group_of_input(joiner, 1) != option;
}

/* A norm over each head of a product. One over whole rows is left to be the next one's prologue. */
static bool is_head_norm(const gantry_value *value)
{
    if (value->op != GANTRY_OP_RMS_NORM || value->dtype != GANTRY_F32) {
        return false;
    }
    const item *source = item_of(value->inputs[0]);
    int64_t head = value->view.shape[value->view.rank - 1];
    return source->value->op == GANTRY_OP_MATMUL && head > 0 && head <= MOST_HEAD_COLUMNS &&
           head < source->columns;
}

/* On success, sets the joiner's place in the rows of the group. */
static bool fits_epilogue(item *joiner, const group *option)
{
    const gantry_value *value = joiner->value;
    bool is_rope = value->op == GANTRY_OP_ROPE;
    bool is_norm = is_head_norm(value);
    bool is_store = value->op == GANTRY_OP_SCATTER && value->attributes->axis == 0;
    if (option->kind != GANTRY_GROUP_MATMUL ||
        !(is_rope || is_norm || is_store || is_elementwise(value->op)) ||
        (is_store && (option->reads_state || reads_state(value)))) {
        return false;
    }
    bool is_rotated = false;
    int64_t columns = 0;
    for (size_t i = 0; i < value->input_count; i++) {
        const item *source = item_of(value->inputs[i]);
        if (source->group != option) {
            continue;
        }
        if ((is_rope && (i != 0 || source->is_rotated)) || (is_norm && i != 0) ||
            (is_store && i != 2) || is_in_place(source->value) || !is_whole(value->inputs[i])) {
            return false;
        }
        is_rotated |= source->is_rotated;
        columns = source->columns;
    }
    work described;
    work_describe(joiner, 0, &described);
    if (!work_as_rows(&described, option->left->view.shape[0], columns)) {
        return false;
    }
    joiner->columns = columns;
    joiner->is_rotated = is_rotated || is_rope;
    return true;
}

static bool is_fusible(const planner *pass, const item *subject)
{
    return options_of(pass)->level >= GANTRY_LEVEL_STANDARD &&
           subject->lane->device->plugin->table.accepts_group;
}

static bool is_anchor(const gantry_value *value)
{
    return (value->op == GANTRY_OP_MATMUL && value->view.rank == 2) || is_windowed(value->op);
}

gantry_group_kind group_kind_of(const gantry_value *value)
{
    if (is_elementwise(value->op) || value->op >= GANTRY_OP_LIMIT) {
        return GANTRY_GROUP_MAP;
    }
    return is_anchor(value) ? GANTRY_GROUP_MATMUL : GANTRY_GROUP_SINGLE;
}

static group *choose_group(const fusion *state, item *joiner)
{
    if (!is_fusible(state->pass, joiner) || joiner->value->op >= GANTRY_OP_LIMIT ||
        is_windowed(joiner->value->op)) {
        return NULL;
    }
    if (is_anchor(joiner->value)) {
        group *siblings = item_of(joiner->value->inputs[0])->left_of;
        return is_open(state, siblings, joiner) && fits_anchors(joiner, siblings) ? siblings : NULL;
    }
    group *map = NULL;
    for (size_t i = 0; i < joiner->value->input_count; i++) {
        group *option = group_of_input(joiner, i);
        if (!is_open(state, option, joiner)) {
            continue;
        }
        if (fits_epilogue(joiner, option)) {
            return option;
        }
        map = !map && fits_map(joiner, option) ? option : map;
    }
    return map;
}

static void add_member(group *to, item *member)
{
    member->group = to;
    member->next_member = to->members;
    to->members = member;
    to->member_count++;
    to->first = smaller(to->first, member->position);
    to->last = larger(to->last, member->position);
    to->reads_state |= reads_state(member->value);
}

static void merge(group *to, group *from)
{
    while (from->members) {
        item *member = from->members;
        from->members = member->next_member;
        add_member(to, member);
    }
}

static group *start_group(planner *pass, const item *first)
{
    group *started = ARENA_NEW(&pass->graph->memory, group, 1);
    if (started) {
        started->kind = group_kind_of(first->value);
        started->lane = first->lane;
        started->first = first->position;
        /* Assemblies and updates are copies into memory that is not theirs alone. */
        started->is_closed = first->value->op >= GANTRY_OP_LIMIT;
    }
    return started;
}

static gantry_status add_item(fusion *state, item *joiner)
{
    const gantry_value *value = joiner->value;
    for (size_t i = 0; i < value->input_count && options_of(state->pass)->parallel; i++) {
        const item *source = item_of(value->inputs[i]);
        bool is_foreign = source->lane && source->lane != joiner->lane;
        joiner->arrival = larger(joiner->arrival, is_foreign ? source->position : source->arrival);
    }
    group *chosen = choose_group(state, joiner);
    chosen = chosen ? chosen : start_group(state->pass, joiner);
    if (!chosen) {
        return OUT_OF_MEMORY();
    }
    add_member(chosen, joiner);
    for (size_t i = 0; i < value->input_count; i++) {
        group *other = group_of_input(joiner, i);
        item_of(value->inputs[i])->uses++;
        if (!other || other == chosen) {
            continue;
        }
        if (chosen->kind == GANTRY_GROUP_MAP && chosen->member_count > 1 &&
            is_open(state, other, joiner) && fits_map(joiner, other) &&
            chosen->member_count + other->member_count <= GANTRY_GROUP_MAX_NODES) {
            merge(chosen, other);
        } else {
            other->is_closed = true;
        }
    }
    if (is_anchor(value)) {
        chosen->anchor_count++;
        joiner->columns = value->view.shape[1];
        /* Windows are no matrix that others could share, but the result has as many rows. */
        chosen->left = is_windowed(value->op) ? value : value->inputs[0];
        if (chosen->left != value) {
            item_of(chosen->left)->left_of = chosen;
        }
    }
    if (is_state(value)) {
        chosen->writes_state = true;
        state->last_update = joiner->position;
    }
    return GANTRY_OK;
}

/* Pulls in a norm that only the group's matmuls read. */
static void add_prologue(const planner *pass, group *matmuls)
{
    const gantry_value *left = matmuls->left;
    item *norm = item_of(left);
    const view *shape = &norm->value->view;
    if ((norm->value->op != GANTRY_OP_RMS_NORM && norm->value->op != GANTRY_OP_LAYER_NORM) ||
        norm->group->kind != GANTRY_GROUP_SINGLE || norm->lane != matmuls->lane ||
        !is_fusible(pass, norm) || norm->uses != (size_t)matmuls->anchor_count ||
        norm->group->reads_state || matmuls->member_count == GANTRY_GROUP_MAX_NODES ||
        !is_whole(left) || shape->shape[shape->rank - 1] != left->view.shape[1]) {
        return;
    }
    work described;
    work_describe(norm, 0, &described);
    if (work_as_rows(&described, left->view.shape[0], left->view.shape[1])) {
        norm->columns = left->view.shape[1];
        matmuls->prologue = norm;
        merge(matmuls, norm->group);
    }
}

gantry_status fuse(planner *pass)
{
    fusion state = {pass, 0};
    for (size_t i = 0; i < pass->items.count; i++) {
        item *next = pass->items.items[i];
        next->position = i;
        TRY(add_item(&state, next));
    }
    for (size_t i = 0; i < pass->items.count; i++) {
        group *owner = ((item *)pass->items.items[i])->group;
        if (owner->last == i && owner->kind == GANTRY_GROUP_MATMUL) {
            add_prologue(pass, owner);
        }
    }
    for (size_t i = 0; i < pass->items.count; i++) {
        group *owner = ((item *)pass->items.items[i])->group;
        TRY(owner->last == i ? list_append(&pass->groups, &pass->graph->memory, owner) : GANTRY_OK);
    }
    return GANTRY_OK;
}
