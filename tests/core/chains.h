/* Chains of matmuls from "x" to "y", for the tests of the scheduler. */
#ifndef TESTS_CORE_CHAINS_H
#define TESTS_CORE_CHAINS_H

#include "tests/core/fixtures.h"

enum { WIDTH = 256, MOST_ROWS = 64, MATRIX_BYTES = WIDTH * WIDTH * 4 };

gantry_scheduler_options options_of(gantry_scheduler *scheduler);
const char *place_of(gantry_plan *plan, const gantry_value *value);
gantry_value *batch_input(gantry_graph *graph);
gantry_value *chain(gantry_graph *graph, gantry_value *x, int first, int count);
gantry_graph *chain_graph(int layers);
void write_rows(gantry_plan *plan, size_t rows);
void assert_close(gantry_plan *plan, gantry_plan *reference, size_t count);

/* Also checks that the run did what its plan says. `rows` is the bound of a variant. */
void assert_runs_like_the_cpu(gantry_plan *plan, const gantry_graph *graph, size_t rows);
bool has_parallel_splits(gantry_plan *plan);

#endif
