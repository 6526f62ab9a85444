/* Lists the values behind the operands of a split, for a plugin that asks for them. */
#include "core/graph/dtype.h"
#include "core/graph/tensor.h"
#include "core/plan/planner.h"

static operand_record *record_of(const gantry_node *node, int index)
{
    return (operand_record *)(index < node->input_count ? node->inputs[index] : node->output);
}

static bool needs_values(const lane *user)
{
    return user->device->plugin->table.flags & GANTRY_PLUGIN_NEEDS_VALUES;
}

static void find_last_splits(const planner *pass)
{
    for (size_t time = 0; time < pass->emitted.count; time++) {
        const emitted_group *next = pass->emitted.items[time];
        for (int i = 0; i < next->abi.node_count; i++) {
            for (int index = 0; index <= next->abi.nodes[i]->input_count; index++) {
                item_of(record_of(next->abi.nodes[i], index)->root)->storage->last_split =
                    next->split;
            }
        }
    }
}

static gantry_lifetime lifetime_of(const emitted_group *user, const operand_record *operand)
{
    const storage *data = item_of(operand->root)->storage;
    if (operand->abi.constant) {
        /* Weights that are streamed lie in the arena. */
        return operand->abi.buffer == ARENA_BUFFER ? GANTRY_LIFETIME_SPLIT
                                                   : GANTRY_LIFETIME_CONSTANT;
    }
    if (data->state && data->state->pool == user->lane->device->pool) {
        return GANTRY_LIFETIME_STATE;
    }
    return data->state || data->port || data->last_split > user->split ? GANTRY_LIFETIME_RUN
                                                                       : GANTRY_LIFETIME_SPLIT;
}

static gantry_split_value describe_value(const emitted_group *user, const operand_record *operand)
{
    const gantry_value *root = operand->root;
    bool packed = operand->abi.layout != NULL;
    view_of_root all = {root, root->view};
    if (root->tensor && !packed) {
        /* A tensor with strides is stored with its gaps. */
        int64_t elements = root->tensor->info.strides
                               ? (int64_t)(root->tensor->bytes / dtype_bytes(root->dtype))
                               : view_elements(NULL, &root->view);
        all.view = (view){.rank = 1, .shape = {elements}, .strides = {1}};
    }
    operand_record whole;
    fill_operand(&all, packed, &whole);
    whole.abi.buffer = operand->abi.buffer;
    whole.abi.offset = operand->location ? operand->location->offset : 0;
    return (gantry_split_value){sizeof(gantry_split_value), whole.abi, lifetime_of(user, operand),
                                root->tensor && packed ? root->tensor->info.dtype : root->dtype};
}

static gantry_status list_split(planner *pass, gantry_split *subject)
{
    arena *memory = &pass->body->memory;
    list values = {0};
    for (size_t time = 0; time < subject->group_count; time++) {
        const emitted_group *next = (const emitted_group *)subject->groups[time];
        for (int i = 0; i < next->abi.node_count; i++) {
            for (int index = 0; index <= next->abi.nodes[i]->input_count; index++) {
                operand_record *operand = record_of(next->abi.nodes[i], index);
                storage *data = item_of(operand->root)->storage;
                if (data->listed_in != subject || operand->abi.constant) {
                    gantry_split_value added = describe_value(next, operand);
                    data->listed_in = subject;
                    data->listed_at = added.whole.value = (uint32_t)values.count;
                    TRY(list_append(&values, memory, arena_copy(memory, &added, sizeof added)));
                }
                operand->abi.value = data->listed_at;
            }
        }
    }
    gantry_split_size sizes[GANTRY_MAX_SIZES] = {{0}};
    for (int i = 0; i < pass->graph->sizes.count; i++) {
        const named_size *size = &pass->graph->sizes.sizes[i];
        sizes[i] = (gantry_split_size){size->bound, size->base};
    }
    subject->sizes = arena_copy(memory, sizes, sizeof sizes);
    subject->value_count = values.count;
    subject->values = (const gantry_split_value *const *)values.items;
    subject->scheduler = scheduler_of(pass);
    return subject->sizes ? GANTRY_OK : OUT_OF_MEMORY();
}

gantry_status list_values(planner *pass)
{
    bool is_first = true;
    for (size_t i = 0; i < pass->variant->steps.count; i++) {
        const step *next = pass->variant->steps.items[i];
        if (next->split && needs_values(next->lane)) {
            if (is_first) {
                find_last_splits(pass);
            }
            is_first = false;
            TRY(list_split(pass, next->split));
        }
    }
    return GANTRY_OK;
}
