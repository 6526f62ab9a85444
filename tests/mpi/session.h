/* Plays rank 0's messages to a server in this process, without MPI. */
#ifndef TESTS_MPI_SESSION_H
#define TESTS_MPI_SESSION_H

#include "plugins/mpi/wire.h"

enum { SAMPLE_VALUES = 9, SAMPLE_NODES = 7, SAMPLE_OPERANDS = 20, SAMPLE_COLUMNS = 32 };

typedef struct sample_split {
    wire_split head;
    wire_value values[SAMPLE_VALUES];
    wire_node nodes[SAMPLE_NODES];
    wire_operand operands[SAMPLE_OPERANDS];
} sample_split;

/* A message is its length and then its bytes, so these are all that a sound run of a split takes.
 */
typedef struct session {
    struct step {
        uint64_t bytes;
        wire_command command;
    } allocations[3], write_split;
    uint64_t split_bytes;
    sample_split split;
    struct step compile, write_input;
    float input[SAMPLE_COLUMNS];
    struct step launch;
    int64_t sizes[GANTRY_MAX_SIZES];
    struct step read_state, read_output, report;
} session;

/* The first half of its output is twice that of its input. */
session sample_session(void);

typedef struct replies {
    float output[SAMPLE_COLUMNS];
    wire_report report;
} replies;

/* The server's own status. */
gantry_status play_session(gantry_runtime *runtime, const void *messages, size_t bytes,
                           replies *latest);

#endif
