/* Cuts a constant matrix by rows, for shards or because no one buffer can hold it, and builds the
 * matmul or the gather that reads it from the pieces. */
#include "core/graph/tensor.h"
#include "core/plan/planner.h"

#include <gantry/layout.h>

#include <math.h>

#define BINARY(op, a, b) gantry_binary(graph, GANTRY_OP_##op, a, b)

/* The most rows, in whole tiles, that every device can hold in one buffer; all of them if a device
 * cannot even hold a tile, and so will not get the op. */
static int64_t rows_that_fit(const planner *pass, const gantry_value *matrix)
{
    int64_t rows = matrix->view.shape[0];
    int64_t most = rows;
    for (const lane *user = pass->body->lanes; user < pass->body->lanes + pass->body->lane_count;
         user++) {
        lodging whole = {matrix, user->device->pool, user->device->reads_packed, NULL, NULL};
        double row_bytes = (double)resident_footprint(&whole) / (double)rows;
        double limit = (double)whole.pool->largest_allocation;
        if (row_bytes * (double)rows > limit &&
            row_bytes * GANTRY_TILE_ROWS + GANTRY_ALIGNMENT <= limit) {
            int64_t fitting = (int64_t)((limit - GANTRY_ALIGNMENT) / row_bytes);
            most =
                (int64_t)smaller((uint64_t)most, (uint64_t)(fitting - fitting % GANTRY_TILE_ROWS));
        }
    }
    return most;
}

static gantry_status add_piece(planner *pass, item *matrix, int64_t first, int64_t count,
                               const device *pin)
{
    gantry_tensor *rows = NULL;
    TRY(tensor_rows(matrix->value->tensor, first, count, &rows));
    gantry_value *piece = gantry_constant(pass->graph, NULL, rows);
    gantry_release(rows);
    TRY(admit(pass, pin, &pass->tasks));
    piece->name = matrix->value->name;
    return list_append(&matrix->pieces, &pass->graph->memory, piece);
}

static gantry_status make_pieces(planner *pass, item *matrix, const rule *shard, int64_t most_rows)
{
    int64_t rows = matrix->value->view.shape[0];
    size_t count = shard ? shard->count : 1;
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        total += shard ? shard->parts[i].share : 1;
    }
    double share = 0;
    int64_t first = 0;
    for (size_t i = 0; i < count; i++) {
        share += shard ? shard->parts[i].share : 1;
        int64_t end = llround(share / total * (double)rows / GANTRY_TILE_ROWS) * GANTRY_TILE_ROWS;
        end = i + 1 == count || end > rows ? rows : end;
        while (first < end) {
            int64_t taken = end - first < most_rows ? end - first : most_rows;
            TRY(add_piece(pass, matrix, first, taken, shard ? shard->parts[i].device : NULL));
            first += taken;
        }
    }
    return GANTRY_OK;
}

static gantry_status multiply_pieces(planner *pass, const gantry_value *draft, const list *pieces,
                                     const device *pin, gantry_value **result)
{
    gantry_value **products = ARENA_NEW(&pass->graph->memory, gantry_value *, pieces->count);
    if (!products) {
        return OUT_OF_MEMORY();
    }
    for (size_t i = 0; i < pieces->count; i++) {
        gantry_value *inputs[] = {draft->inputs[0], pieces->items[i]};
        products[i] = op_apply(pass->graph, GANTRY_OP_MATMUL, draft->attributes, 2, inputs);
        TRY(admit(pass, pin ? pin : item_of(inputs[1])->pin, &pass->tasks));
        products[i]->name = draft->name;
    }
    *result = gantry_concatenate(pass->graph, 1, pieces->count, products);
    return GANTRY_OK;
}

/* Each piece answers for the indices from its first row on, and later pieces overrule it. The
 * first and the last get the indices that are out of range, and so report them. */
static gantry_status gather_pieces(planner *pass, const gantry_value *draft, const list *pieces,
                                   const device *pin, gantry_value **result)
{
    gantry_graph *graph = pass->graph;
    gantry_value *indices = gantry_cast(graph, draft->inputs[1], GANTRY_I64);
    view column = draft->view;
    column.shape[column.rank - 1] = 1;
    int64_t first = 0;
    for (size_t i = 0; i < pieces->count; i++) {
        gantry_value *piece = pieces->items[i];
        int64_t rows = piece->view.shape[0];
        gantry_value *start = gantry_size_value(graph, first);
        gantry_value *local =
            i ? BINARY(SUBTRACT, BINARY(MAXIMUM, indices, start), start) : indices;
        local = i + 1 < pieces->count ? BINARY(MINIMUM, local, gantry_size_value(graph, rows - 1))
                                      : local;
        gantry_value *found = gantry_gather(graph, piece, local, 0);
        if (i) {
            gantry_value *is_here = BINARY(LESS_EQUAL, start, indices);
            found = gantry_select(graph, gantry_reshape(graph, is_here, column.rank, column.shape),
                                  found, *result);
        }
        *result = found;
        TRY(admit(pass, pin ? pin : item_of(piece)->pin, &pass->tasks));
        first += rows;
    }
    return GANTRY_OK;
}

gantry_status cut_by_rows(planner *pass, const gantry_value *draft, const rule *shard,
                          const device *pin, gantry_value **result)
{
    item *matrix = item_of(draft->inputs[draft->op == GANTRY_OP_MATMUL]);
    if (!matrix->pieces.count) {
        int64_t most_rows = rows_that_fit(pass, matrix->value);
        if (most_rows == matrix->value->view.shape[0] && (!shard || shard->count == 1)) {
            return GANTRY_OK;
        }
        TRY(make_pieces(pass, matrix, shard, most_rows));
    }
    /* Shards work where they lie, and the op's pin then places only what joins them. */
    pin = shard && shard->count > 1 ? NULL : pin;
    TRY(draft->op == GANTRY_OP_MATMUL ? multiply_pieces(pass, draft, &matrix->pieces, pin, result)
                                      : gather_pieces(pass, draft, &matrix->pieces, pin, result));
    if (*result) {
        (*result)->name = draft->name;
    }
    return gantry_graph_status(pass->graph);
}
