/* How cases are listed and run. */
#ifndef GANTRY_TOOLS_CASES_H
#define GANTRY_TOOLS_CASES_H

#include "conform.h"
#include "twin.h"

typedef struct recipe recipe;
struct recipe {
    void (*build)(twin *t, const recipe *r);
    gantry_dtype dtype;
    int64_t variant; /* whatever else tells this case from others of its function */
    int rounds;      /* 2 unless given */
};

typedef struct suite suite;

void add_case(suite *s, recipe r, const char *name_format, ...) GANTRY_PRINTF(3, 4);

/* Adds NAME/DTYPE for each dtype in the set. */
void add_cases(suite *s, recipe r, const char *name, uint64_t dtypes);

void list_elementwise_cases(suite *s);
void list_memory_cases(suite *s);
void list_row_cases(suite *s);
void list_product_cases(suite *s);
void list_window_cases(suite *s);
void list_graph_cases(suite *s);

#define F32_ONLY GANTRY_DTYPE_BIT(GANTRY_F32)
#define BLOCK_FORMATS                                                                              \
    (GANTRY_DTYPE_BIT(GANTRY_Q4_0) | GANTRY_DTYPE_BIT(GANTRY_Q8_0) |                               \
     GANTRY_DTYPE_BIT(GANTRY_Q4_K) | GANTRY_DTYPE_BIT(GANTRY_Q6_K))
#define WEIGHT_FORMATS (BLOCK_FORMATS | (GANTRY_DTYPES_FLOAT & ~GANTRY_DTYPE_BIT(GANTRY_F64)))

/* Mostly odd extents, with at most `limit` elements in all. */
shape random_shape(twin *t, int rank, int64_t limit);

/* An input of this shape that reaches the op as a random view of a larger one. */
array *random_view(twin *t, gantry_dtype dtype, shape extents);

/* A named size for a case of SIZE_ROUNDS rounds, in which it is also 1, its bound, and 0 if it may
 * be. */
enum { SIZE_ROUNDS = 6 };
int64_t varying_size(twin *t, gantry_size_kind kind, int64_t bound);

/* Weights [rows, columns] that keep the magnitude of what they multiply. */
array *random_weights(twin *t, gantry_dtype format, int64_t rows, int64_t columns);

/* Runs a case on a scheduler of these devices, and describes the outcome. */
conform_outcome run_case(gantry_runtime *runtime, const char *devices, const recipe *r,
                         uint64_t seed, char *description, size_t capacity);

/* Runs a plan on this round's inputs and compares its outputs, those in the set `wanted`. */
void run_round(twin *t, gantry_plan *plan, uint64_t wanted);

#endif
