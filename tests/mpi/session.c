#include "tests/mpi/session.h"

#include "tools/serve/serve.h"

enum { ARENA = 1, RESIDENTS, PROGRAM };
enum { X, DOUBLED, WEIGHTS, PRODUCT, ROWS, CACHE, JOINED, POOLED, MIXED };
enum { N = -1, TWO_N = -2, PLACE = 1024 };

static wire_value value_at(uint64_t buffer, uint64_t place, gantry_lifetime lifetime,
                           gantry_dtype format, wire_shape shape)
{
    return (wire_value){buffer, place * PLACE, lifetime, format, shape};
}

static wire_node node_of(gantry_op op, uint32_t input_count)
{
    const gantry_slide plain = {1, 1, 1, 1, 0};
    return (wire_node){op, input_count, .precision = GANTRY_PRECISION_EXACT, .scale = 1,
                       .slides = {plain, plain, {2, 1, 1, 1, 0}}};
}

static sample_split make_split(void)
{
    const wire_shape wide = {2, {N, 32}};
    const wire_shape half = {2, {N, 16}};
    const wire_shape heads = {4, {1, N, 2, 16}};
    const wire_operand x = {X, 0, wide, {32, 1}};
    const wire_operand doubled = {DOUBLED, 0, wide, {32, 1}};
    const wire_operand product = {PRODUCT, 0, half, {16, 1}};
    const wire_operand cache = {CACHE, 0, {2, {8, 16}}, {16, 1}};
    const wire_operand by_head = {X, 0, heads, {128, 32, 16, 1}};
    return (sample_split){
        {1, SAMPLE_VALUES, SAMPLE_NODES, SAMPLE_OPERANDS, .bounds = {4, 8}},
        {[X] = value_at(ARENA, X, GANTRY_LIFETIME_SPLIT, GANTRY_F32, wide),
         [DOUBLED] = value_at(0, 0, GANTRY_LIFETIME_SPLIT, GANTRY_F32, wide),
         [WEIGHTS] = value_at(RESIDENTS, 0, GANTRY_LIFETIME_CONSTANT, GANTRY_Q8_0,
                              (wire_shape){2, {16, 32}}),
         [PRODUCT] = value_at(ARENA, PRODUCT, GANTRY_LIFETIME_SPLIT, GANTRY_F32, half),
         [ROWS] = value_at(ARENA, ROWS, GANTRY_LIFETIME_SPLIT, GANTRY_I32, (wire_shape){1, {N}}),
         [CACHE] = value_at(RESIDENTS, 1, GANTRY_LIFETIME_STATE, GANTRY_F32, cache.shape),
         [JOINED] = value_at(ARENA, JOINED, GANTRY_LIFETIME_RUN, GANTRY_F32, wide),
         [POOLED] =
             value_at(ARENA, POOLED, GANTRY_LIFETIME_RUN, GANTRY_F32, (wire_shape){2, {TWO_N, 16}}),
         [MIXED] = value_at(ARENA, MIXED, GANTRY_LIFETIME_RUN, GANTRY_F32, heads)},
        {node_of(GANTRY_OP_ADD, 2), node_of(GANTRY_OP_MATMUL, 2), node_of(GANTRY_OP_SCATTER, 3),
         node_of(GANTRY_OP_COPY, 1), node_of(GANTRY_OP_COPY, 1), node_of(GANTRY_OP_POOL, 1),
         node_of(GANTRY_OP_ATTENTION, 3)},
        /* clang-format off */
        {x, x, doubled,
         doubled, {WEIGHTS, 0, {2, {16, 32}}, {32, 1}}, product,
         cache, {ROWS, 0, {1, {N}}, {1}}, {DOUBLED, 0, half, {32, 1}}, cache,
         {CACHE, 0, half, {16, 1}}, {JOINED, 0, half, {32, 1}},
         product, {JOINED, 16, half, {32, 1}},
         {X, 0, {5, {N, 1, 1, 2, 16}}, {32, 32, 32, 16, 1}}, {POOLED, 0, {2, {TWO_N, 16}}, {16, 1}},
         by_head, by_head, by_head, {MIXED, 0, heads, {128, 32, 16, 1}}}
        /* clang-format on */
    };
}

static struct step step_of(wire_kind kind, uint64_t id, uint64_t place, uint64_t bytes)
{
    wire_command command = {kind, 0, id, place * PLACE, bytes};
    uint64_t payload = wire_payload_bytes(&command);
    return (struct step){sizeof command + (payload <= WIRE_INLINE_BYTES ? payload : 0), command};
}

session sample_session(void)
{
    session made = {
        .allocations = {step_of(WIRE_ALLOCATE, ARENA, 0, (uint64_t)SAMPLE_VALUES * PLACE),
                        step_of(WIRE_ALLOCATE, RESIDENTS, 0, (uint64_t)2 * PLACE),
                        step_of(WIRE_ALLOCATE, PROGRAM, 0, sizeof made.split)},
        .write_split = step_of(WIRE_WRITE, PROGRAM, 0, sizeof made.split),
        .split_bytes = sizeof made.split,
        .split = make_split(),
        .compile = step_of(WIRE_COMPILE, PROGRAM, 0, sizeof made.split),
        .write_input = step_of(WIRE_WRITE, ARENA, X, sizeof made.input),
        .launch = step_of(WIRE_LAUNCH, PROGRAM, 0, sizeof made.sizes),
        .sizes = {1, 2},
        .read_state = step_of(WIRE_READ, RESIDENTS, 1, 64),
        .read_output = step_of(WIRE_READ, ARENA, JOINED, sizeof made.input),
        .report = step_of(WIRE_REPORT, 0, 0, sizeof(wire_report) - 1)};
    for (int i = 0; i < SAMPLE_COLUMNS; i++) {
        made.input[i] = (float)i;
    }
    return made;
}

typedef struct player {
    const char *next;
    size_t left;
    replies *latest;
} player;

/* The end of the messages is an empty one. */
static gantry_status give_message(void *context, int tag, void *data, size_t capacity,
                                  size_t *bytes)
{
    (void)tag;
    player *self = context;
    uint64_t length = 0;
    size_t lead = self->left < sizeof length ? 0 : sizeof length;
    memcpy(&length, self->next, lead);
    if (length > capacity || length > self->left - lead) {
        return gantry_fail(GANTRY_ERROR_DEVICE, "a message is too long");
    }
    memcpy(data, self->next + lead, length);
    self->next += lead + length;
    self->left -= lead + length;
    *bytes = length;
    return GANTRY_OK;
}

static gantry_status take_reply(void *context, int tag, const void *data, size_t bytes)
{
    (void)tag;
    const player *self = context;
    replies *latest = self->latest;
    if (self->left && bytes == sizeof latest->output) {
        memcpy(latest->output, data, bytes);
    } else if (!self->left && bytes && bytes < sizeof latest->report) {
        memcpy(&latest->report, data, bytes);
    }
    return GANTRY_OK;
}

gantry_status play_session(gantry_runtime *runtime, const void *messages, size_t bytes,
                           replies *latest)
{
    server *self = NULL;
    *latest = (replies){0};
    TRY(server_create(runtime, "a test", &self));
    gantry_status status =
        server_run(self, &(channel){give_message, take_reply, &(player){messages, bytes, latest}});
    server_free(self);
    return status;
}
