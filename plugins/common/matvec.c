/* Shares a product out among the blocks and teams of matvec.kernel. */
#include "lower.h"
#include "sources.h"

enum { TEAM = 32, PARTS = GANTRY_GROUP_MAX_ANCHORS };

/* Along a row, as step_packed.kernel and step_dense.kernel take them. */
enum { PACKED_STEP_COLUMNS = 8 * GANTRY_UNIT_COLUMNS, DENSE_STEP_BYTES = 2 * TEAM * 16 };

/* Chosen by measurement on an H100; the last three are for one compute unit. */
enum {
    SAMPLE_BYTES = 1024,
    MOST_THREADS = 512,
    RESIDENT_BLOCKS = 2,
    RESIDENT_THREADS = RESIDENT_BLOCKS * MOST_THREADS,
    BRIEF_BYTES = 16 << 10
};

/* Tables have one entry for each part. */
typedef struct matvec {
    const gpu_product *product;
    int part_count;
    int threads;
    int64_t slot_rows;
    int64_t steps; /* of a slot */
    int64_t members[PARTS];
    int64_t columns[PARTS];
    int64_t tiles[PARTS];
    int64_t tile_bytes[PARTS]; /* of all members */
    int64_t head_tiles[PARTS];
    int64_t partners[PARTS];
    int64_t shares[PARTS]; /* tiles of one block */
    int64_t most_slots;
    bool turns;
} matvec;

/* RoPE's partner must be finished by the same block, and found by one exclusive or. */
static bool pair_rows(matvec *self, int part, const gantry_node *rope)
{
    int64_t width = rope->inputs[0]->shape[rope->inputs[0]->rank - 1];
    int64_t pairs = rope->inputs[1]->shape[rope->inputs[1]->rank - 1];
    bool interleaved = rope->attributes->interleaved;
    int64_t partner = interleaved ? 1 : self->slot_rows;
    int64_t head_tiles = interleaved ? 1 : width / self->slot_rows;
    bool agrees = self->partners[part] == 0 ||
                  (self->partners[part] == partner && self->head_tiles[part] == head_tiles);
    self->partners[part] = partner;
    self->head_tiles[part] = head_tiles;
    self->turns = true;
    return agrees && (interleaved ? width % 2 == 0 : width == 2 * pairs && pairs % partner == 0);
}

static int64_t tile_bytes(const gantry_operand *weights, int64_t rows)
{
    int64_t columns = weights->shape[weights->rank - 1];
    return weights->layout ? (int64_t)gantry_layout_tile(weights->layout, columns).bytes
                           : rows * columns * gpu_type_of(weights->dtype)->bytes;
}

static bool describe_parts(matvec *self)
{
    const gpu_expression *expression = &self->product->expression;
    for (int i = 0; i < self->part_count; i++) {
        const gpu_part *part = &expression->parts[i];
        self->members[i] = part->member_count;
        self->columns[i] = part->shape->shape[part->shape->rank - 1];
        self->tiles[i] = divide_up(self->columns[i], self->slot_rows);
        self->head_tiles[i] = 1;
        for (int member = 0; member < part->member_count; member++) {
            self->tile_bytes[i] +=
                tile_bytes(self->product->weights[part->members[member]], self->slot_rows);
        }
    }
    for (int node = expression->first; node < expression->node_count; node++) {
        if (expression->nodes[node]->op == GANTRY_OP_ROPE &&
            !pair_rows(self, expression->part_of[node], expression->nodes[node])) {
            return false;
        }
    }
    return true;
}

static int64_t share_step(const matvec *self, int part)
{
    return self->head_tiles[part] > 1 ? 2 : 1;
}

static int64_t count_blocks(const matvec *self)
{
    int64_t blocks = 0;
    for (int part = 0; part < self->part_count; part++) {
        blocks += divide_up(self->tiles[part], self->shares[part]);
    }
    return blocks;
}

/* Finds the smallest shares that give each compute unit as few blocks as the largest would. */
static void choose_shares(matvec *self, const gpu_target *target)
{
    bool shuffles = target->shuffle_width >= TEAM;
    int64_t most = self->threads / self->slot_rows;
    most = shuffles ? most : least(most, self->product->expression.most_members > 2 ? 4 : 8);
    for (int part = 0; part < self->part_count; part++) {
        self->shares[part] = most;
    }
    int64_t slots = divide_up((int64_t)target->units * RESIDENT_BLOCKS, self->product->rows);
    int64_t blocks = round_up(count_blocks(self), slots);
    for (int part = 0; part < self->part_count; part++) {
        self->shares[part] = share_step(self, part);
    }
    while (count_blocks(self) > blocks) {
        int lightest = 0;
        int64_t lightest_bytes = INT64_MAX;
        for (int part = 0; part < self->part_count; part++) {
            int64_t share = self->shares[part] + share_step(self, part);
            if (share <= most && share * self->tile_bytes[part] < lightest_bytes) {
                lightest = part;
                lightest_bytes = share * self->tile_bytes[part];
            }
        }
        self->shares[lightest] += share_step(self, lightest);
    }
    for (int part = 0; part < self->part_count; part++) {
        self->most_slots = greatest(self->most_slots, self->shares[part] * self->members[part]);
    }
}

/* Activations become int8 if the precision allows it and they fit beside the partial sums. */
static bool quantizes(const matvec *self, const gpu_target *target)
{
    int64_t per_slot = target->shuffle_width >= TEAM ? self->slot_rows : 4L * TEAM;
    int64_t floats = ((self->most_slots + (self->threads / TEAM)) * per_slot) + self->threads;
    int64_t unit_bytes = GANTRY_UNIT_COLUMNS + (3 * sizeof(float));
    int64_t bytes = (self->product->columns / GANTRY_UNIT_COLUMNS * unit_bytes) + (floats * 4);
    return self->product->packed && self->product->precision == GANTRY_PRECISION_INT8 &&
           bytes + GANTRY_VECTOR_BYTES <= target->shared_bytes;
}

static void define_parts(gpu_writer *writer, const matvec *self)
{
    int count = self->part_count;
    int64_t first_blocks[PARTS] = {0};
    int64_t anchors[PARTS * PARTS] = {0};
    for (int part = 0; part < count; part++) {
        if (part > 0) {
            first_blocks[part] =
                first_blocks[part - 1] + divide_up(self->tiles[part - 1], self->shares[part - 1]);
        }
        for (int member = 0; member < self->members[part]; member++) {
            anchors[(part * PARTS) + member] =
                self->product->expression.parts[part].members[member];
        }
    }
    gpu_define_ranges(writer, "PART_OF", count, first_blocks);
    gpu_define_table(writer, "PART_FIRST_BLOCK", count, first_blocks);
    gpu_define_table(writer, "PART_MEMBERS", count, self->members);
    gpu_define_table(writer, "PART_COLUMNS", count, self->columns);
    gpu_define_table(writer, "PART_TILES", count, self->tiles);
    gpu_define_table(writer, "PART_HEAD_TILES", count, self->head_tiles);
    gpu_define_table(writer, "PART_PARTNER", count, self->partners);
    gpu_define_table(writer, "PART_SHARE", count, self->shares);
    gpu_define_table(writer, "ANCHOR_AT", count * PARTS, anchors);
    gpu_emit(writer, "#define PART_ANCHOR(part, member) ANCHOR_AT((part) * %d + (member))\n",
             PARTS);
    gpu_define(writer, "MOST_SLOTS", self->most_slots);
    gpu_define(writer, "SIDES", self->turns ? 2 : 1);
}

static void define_steps(gpu_writer *writer, const matvec *self)
{
    const gpu_product *product = self->product;
    bool int8 = quantizes(self, writer->list->target);
    int64_t vectors = 0;
    bool has_bit_pairs = false;
    for (int i = 0; product->packed && i < product->expression.anchor_count; i++) {
        const gantry_layout *layout = product->weights[i]->layout;
        vectors = greatest(vectors, layout->low_bits + layout->high_bits);
        has_bit_pairs |= layout->low_bits == 2;
    }
    if (has_bit_pairs) {
        gpu_define(writer, "ANY_BIT_PAIRS", 1);
    }
    gpu_define(writer, "STEP_VECTORS", vectors);
    gpu_define(writer, "WEIGHT_BYTES", gpu_type_of(product->weights[0]->dtype)->bytes);
    gpu_define(writer, "SLOT_ROWS", self->slot_rows);
    gpu_define(writer, "STEPS", self->steps);
    gpu_define(writer, "RUN", divide_up(self->most_slots * self->steps * TEAM, self->threads));
    gpu_define(writer, "QUANTIZES", int8);
    gpu_define(writer, "CONSTANT_WEIGHTS", product->constant_weights);
    gpu_emit(writer,
             "#define DOT %s\n#define ROW_LANES (SLOT_ROWS / 4)\n"
             "#define COLUMN_LANES (32 / ROW_LANES)\n#define ROW_LANE (THREAD %% ROW_LANES)\n"
             "#define COLUMN_LANE (THREAD %% 32 / ROW_LANES)\n",
             int8 ? "i32" : "f32");
    gpu_include(writer, product->packed ? source_step_packed : source_step_dense);
}

static int64_t weight_bytes(const matvec *self)
{
    int64_t bytes = 0;
    for (int part = 0; part < self->part_count; part++) {
        bytes += self->tiles[part] * self->tile_bytes[part];
    }
    return bytes;
}

/* The first weights of the next group, if they are one run of bytes and this one follows no matmul.
 */
static const gantry_operand *next_weights(const gpu_list *list)
{
    const gantry_group *const *groups = list->split->groups;
    size_t at = list->group;
    if (!list->target->overlaps_kernels || at == 0 || at + 1 == list->split->group_count ||
        groups[at - 1]->kind == GANTRY_GROUP_MATMUL ||
        groups[at + 1]->kind != GANTRY_GROUP_MATMUL) {
        return NULL;
    }
    const gantry_operand *weights =
        groups[at + 1]->nodes[groups[at + 1]->prologue_count]->inputs[1];
    bool whole = weights->layout ||
                 (gpu_has_aligned_rows(weights) && weights->strides[0] == weights->shape[1]);
    return weights->constant && whole ? weights : NULL;
}

/* Each team gets an equal stretch of them, and prefetches three samples' worth of its start. */
static void define_next(gpu_writer *writer, const matvec *self)
{
    const gantry_operand *next = next_weights(writer->list);
    int64_t spacing = 0;
    if (next) {
        int64_t bytes = next->shape[0] / GANTRY_TILE_ROWS * tile_bytes(next, GANTRY_TILE_ROWS);
        spacing = bytes * TEAM / greatest(count_blocks(self) * self->threads, 1);
        spacing -= spacing % GANTRY_ALIGNMENT;
        gpu_define_address(writer, "NEXT", gpu_address_of(next));
    }
    gpu_define(writer, "NEXT_SPACING", spacing);
    gpu_define(writer, "NEXT_SAMPLE", least(spacing / 4, SAMPLE_BYTES));
}

bool gpu_lower_matvec(gpu_list *list, const gpu_product *product)
{
    const gpu_target *target = list->target;
    int step_columns = product->packed
                           ? PACKED_STEP_COLUMNS
                           : DENSE_STEP_BYTES / gpu_type_of(product->weights[0]->dtype)->bytes;
    matvec self = {.product = product,
                   .part_count = product->expression.part_count,
                   .threads = (int)least(MOST_THREADS, target->most_threads),
                   .slot_rows = product->packed ? GANTRY_TILE_ROWS : 4,
                   .steps = divide_up(product->columns, step_columns)};
    if (!describe_parts(&self)) {
        return false;
    }
    choose_shares(&self, target);
    self.threads = (int)least(self.threads, self.most_slots * self.steps * TEAM);

    gpu_writer writer;
    gpu_begin(&writer, list, "matvec");
    writer.resident_blocks = (int)least(RESIDENT_THREADS / greatest(self.threads, TEAM), 4);
    writer.is_brief = weight_bytes(&self) < (int64_t)target->units * BRIEF_BYTES;
    gpu_define_input(&writer, product, product->rows > 1 ? "BLOCK_Y" : "0");
    gpu_define_weights(&writer, product->expression.anchor_count, product->weights);
    define_parts(&writer, &self);
    define_steps(&writer, &self);
    define_next(&writer, &self);
    gpu_emit_expression(&writer, &product->expression, GPU_ANCHORS_AFTER_FETCH);
    gpu_include(&writer, source_matvec);
    gpu_finish(&writer, self.threads, count_blocks(&self), product->rows);
    return true;
}
