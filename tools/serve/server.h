/* A buffer of rank 0's is host memory here, which costs nothing until it is written. A split
 * becomes a plan whose constants, inputs and outputs are tensors on that memory. State lives in a
 * scheduler, and passes through its buffer only when rank 0 copies it. */
#ifndef TOOLS_SERVE_SERVER_H
#define TOOLS_SERVE_SERVER_H

#include "plugins/mpi/wire.h"

/* A macro, so that static analysis sees which status comes back. */
#define FAIL(status, ...) ((void)gantry_fail((status), __VA_ARGS__), (status))
#define OUT_OF_MEMORY() FAIL(GANTRY_ERROR_MEMORY, "out of host memory")
#define MALFORMED(cause) FAIL(GANTRY_ERROR_ARGUMENT, "a split is malformed: %s", cause)

enum { NAME_BYTES = 48 };

/* The three trees hold records that start with their id. */
typedef struct device {
    gantry_runtime *runtime;
    char name[NAME_BYTES];
    wire_device facts;
    wire_report report;
    void *buffers;
    void *programs;
    void *families;
} device;

/* The programs and state of one scheduler of rank 0's. */
typedef struct family {
    uint64_t id;
    size_t users;
    device *owner;
    gantry_scheduler *scheduler;
    size_t states_in_scheduler;
    uint64_t epoch;      /* counts from 1, and goes up when the scheduler's state is cleared */
    bool has_used_state; /* in this epoch */
} family;

typedef struct buffer {
    uint64_t id;
    size_t users;
    char *data;
    uint64_t bytes;
    void *residents; /* a tree, by place */
} buffer;

/* A constant or a state, which all programs share. */
typedef struct resident {
    uint64_t offset;
    uint64_t bytes;
    char *data;
    wire_value value;
    gantry_tensor *tensor; /* of a constant */

    family *family; /* of a state */
    char name[NAME_BYTES];
    bool is_in_scheduler; /* or else in the buffer */
    uint64_t epoch;       /* in which the scheduler's copy was last used */
} resident;

/* A split whose records have been checked one by one. It is a single allocation. */
typedef struct split {
    wire_split *head;
    const wire_value *values;
    const wire_node *nodes;
    const wire_operand *operands;
} split;

/* Where a value of a split lies. */
typedef struct home {
    buffer *buffer;
    char *data;
    uint64_t bytes;
    resident *resident;
} home;

/* An input or an output of a plan. */
typedef struct port {
    char name[NAME_BYTES];
    gantry_dtype dtype;
    wire_shape shape;
    char *data;
} port;

typedef struct program {
    uint64_t id;
    family *family;
    split split;
    home *homes;  /* for each value */
    bool streams; /* packed weights arrive in each run, and a graph takes those only as constants */

    gantry_plan *plan;
    port *ports; /* room for two for each value */
    size_t port_count;
    bool is_bound; /* ports of a fixed shape stay so */
} program;

/* ---- memory.c ---- */

int compare_ids(const void *left, const void *right);

/* NULL if there is none. */
void *find_record(void *const *tree, uint64_t id);
gantry_status add_record(void **tree, void *record);

gantry_status buffer_create(device *owner, uint64_t id, uint64_t bytes);

/* Checks that the range lies in a buffer. */
gantry_status buffer_find(const device *owner, uint64_t id, uint64_t offset, uint64_t bytes,
                          buffer **found);
void buffer_release(void *used);

/* One that overlaps the range, or NULL. */
resident *resident_at(const buffer *within, uint64_t offset, uint64_t bytes);

/* Finds or adds the resident of a constant or a state. */
gantry_status resident_declare(family *kin, const wire_value *value, home *place);

/* The value's own, of `data`; `release`, unless it is NULL, is then called on that. */
gantry_status tensor_of(const wire_value *value, void *data, void (*release)(void *data),
                        gantry_tensor **tensor);

/* ---- state.c ---- */

gantry_status family_join(device *owner, uint64_t id, family **joined);
void family_leave(family *kin);

/* Before a run that uses the state. */
gantry_status state_to_scheduler(resident *state);

/* Before rank 0 reads it, or writes it. */
gantry_status state_fetch(const resident *state);
void state_to_buffer(resident *state);

/* ---- decode.c ---- */

/* Makes a copy, to be freed through `head`. */
gantry_status split_decode(const void *data, size_t bytes, split *decoded);

int64_t extent_at(const int64_t *sizes, int64_t extent);
int64_t shape_elements(const int64_t *sizes, const wire_shape *shape);
void dense_strides(const int64_t *bounds, const wire_shape *shape, int64_t *strides);

bool is_packed(const wire_value *value);
gantry_status measure_value(const int64_t *bounds, const wire_value *value, uint64_t *bytes);

/* ---- program.c, rebuild.c and ops.c ---- */

gantry_status program_create(device *owner, uint64_t id, const void *data, size_t bytes);
gantry_status program_launch(program *self, const int64_t *sizes);
void program_free(void *object);

/* Also sets the program's ports. */
gantry_status rebuild(program *target, gantry_graph *graph);
const char *size_name(int index);

bool is_known_op(uint32_t op);

#endif
