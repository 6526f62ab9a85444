/* Random operands that cases of all kinds use. */
#include "cases.h"

#include <math.h>

shape random_shape(twin *t, int rank, int64_t limit)
{
    shape result = {.rank = rank};
    for (int axis = 0; axis < rank; axis++) {
        int64_t even_share = (int64_t)pow((double)limit, 1.0 / (rank - axis));
        int64_t most = axis == rank - 1 ? limit : even_share + (even_share < limit);
        result.extents[axis] = pick(t, (most + 2) / 3, most);
        limit /= result.extents[axis];
    }
    return result;
}

array *random_view(twin *t, gantry_dtype dtype, shape extents)
{
    static const int64_t steps[] = {1, 2, -1, -3};
    int last = extents.rank - 1;
    int sliced = (int)pick(t, 0, last);
    int swapped = (int)pick(t, 0, last);
    int64_t step = PICK(t, steps);
    int64_t count = extents.extents[sliced];
    int64_t margin = pick(t, 1, 3);

    shape whole = extents;
    int64_t length = whole.extents[sliced] = (count * (step < 0 ? -step : step)) + (2 * margin);
    int64_t moved = whole.extents[swapped];
    whole.extents[swapped] = whole.extents[last];
    whole.extents[last] = moved;
    array *x = twin_transpose(twin_input(t, dtype, whole), swapped, last);
    return twin_slice(x, sliced, step < 0 ? length - 1 - margin : margin, count, step);
}

int64_t varying_size(twin *t, gantry_size_kind kind, int64_t bound)
{
    int64_t values[SIZE_ROUNDS] = {pick(t, 2, bound - 1), bound, 1, 0, pick(t, 2, bound - 1), 2};
    int64_t value = values[t->round];
    return twin_size(t, kind, bound, value == 0 && kind == GANTRY_SIZE_SPECIALIZING ? 3 : value);
}

array *random_weights(twin *t, gantry_dtype format, int64_t rows, int64_t columns)
{
    return twin_constant(t, format, SHAPE(rows, columns), sqrt(3 / (double)columns));
}
