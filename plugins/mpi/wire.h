/* What rank 0 and a serving rank say to each other. Records have no padding and are in the sender's
 * byte order; ranks that differ in that, or in the protocol, part after the first reply.
 *
 * Rank 0 sends commands, which the server carries out in order, and does not wait between them.
 * Only DESCRIBE, READ and REPORT have a reply. The first failure on a device is kept for the next
 * REPORT, and until then its launches are skipped and its reads get empty replies. */
#ifndef PLUGINS_MPI_WIRE_H
#define PLUGINS_MPI_WIRE_H

#include <gantry/plugin.h>

#include <string.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        gantry_status tried = (call);                                                              \
        if (tried != GANTRY_OK) {                                                                  \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

enum {
    WIRE_PROTOCOL = 0x67790001,
    WIRE_MOST_DEVICES = 64,     /* of one rank */
    WIRE_CHUNK_BYTES = 1 << 20, /* the most that one command writes or reads */
    WIRE_INLINE_BYTES = 2048,   /* a larger payload follows its command as a message of its own */
    WIRE_SPLIT_BYTES = 256 << 20,
    WIRE_MOST_INPUTS = 4,
    WIRE_COMMAND_TAG = 0 /* an empty command ends the server */
};

/* Of replies, and of payloads that are not inline. */
static inline int wire_tag(uint32_t device)
{
    return (int)device + 1;
}

/* Rank 0 chooses the ids of buffers and programs. */
typedef enum wire_kind {
    WIRE_DESCRIBE, /* the reply is a wire_device */
    WIRE_REPORT,   /* the reply is a wire_report */
    WIRE_ALLOCATE,
    WIRE_FREE,
    WIRE_WRITE, /* with a payload */
    WIRE_ZERO,
    WIRE_READ,
    WIRE_COMPILE, /* the split that the buffer starts with becomes the program of the same id */
    WIRE_LAUNCH,  /* the payload is the run-time sizes */
    WIRE_RELEASE
} wire_kind;

typedef struct wire_command {
    uint32_t kind;
    uint32_t device;
    uint64_t id;
    uint64_t offset;
    uint64_t bytes;
} wire_command;

typedef struct wire_message {
    wire_command command;
    uint8_t payload[WIRE_INLINE_BYTES];
} wire_message;

static inline uint64_t wire_payload_bytes(const wire_command *command)
{
    return command->kind == WIRE_WRITE || command->kind == WIRE_LAUNCH ? command->bytes : 0;
}

/* It is sent only as far as the end of its text. */
typedef struct wire_report {
    uint32_t status;
    char message[1020];
} wire_report;

/* See gantry_capabilities. */
typedef struct wire_device {
    uint32_t protocol;
    uint32_t device_count;
    uint32_t kind;
    int32_t api_rank;
    uint32_t compute_units;
    uint32_t specializations;
    uint64_t memory_bytes;
    uint64_t largest_allocation;
    uint64_t dtypes;
    double bytes_per_second;
    double flops;
    double half_flops;
    double int8_flops;
    uint8_t uuid[16];
    uint8_t ops[GANTRY_OP_LIMIT]; /* 1 for those that the server can rebuild */
    char description[320];
    char driver[128];
    char layout[32];
} wire_device;

/* A split is this, then its values, its nodes, and each node's inputs and output. In a shape,
 * -1 - i stands for run-time size i. */
typedef struct wire_split {
    uint64_t scheduler;
    uint64_t value_count;
    uint64_t node_count;
    uint64_t operand_count;
    int64_t bounds[GANTRY_MAX_SIZES]; /* see gantry_split_size */
    uint8_t bases[GANTRY_MAX_SIZES];
} wire_split;

typedef struct wire_shape {
    int64_t rank;
    int64_t extents[GANTRY_MAX_RANK];
} wire_shape;

/* See gantry_split_value. */
typedef struct wire_value {
    uint64_t buffer; /* 0 if it has no memory */
    uint64_t offset;
    uint32_t lifetime;
    uint32_t format;
    wire_shape shape;
} wire_value;

/* See gantry_attributes. */
typedef struct wire_node {
    uint32_t op;
    uint32_t input_count;
    int32_t axis;
    uint32_t reduction;
    uint32_t precision;
    uint16_t interleaved;
    uint16_t causal;
    int64_t window;
    double scale;
    double epsilon;
    uint32_t pooling;
    uint32_t statistics;
    gantry_slide slides[GANTRY_MAX_WINDOW_RANK];
    char name[48];
} wire_node;

typedef struct wire_operand {
    uint64_t value;
    int64_t offset; /* in elements, from the start of the value */
    wire_shape shape;
    int64_t strides[GANTRY_MAX_RANK];
} wire_operand;

static inline uint64_t wire_split_bytes(const wire_split *head)
{
    return sizeof *head + head->value_count * sizeof(wire_value) +
           head->node_count * sizeof(wire_node) + head->operand_count * sizeof(wire_operand);
}

static inline bool is_zero(const void *data, size_t bytes)
{
    const uint8_t *first = data;
    return !bytes || (!*first && memcmp(first, first + 1, bytes - 1) == 0);
}

#endif
