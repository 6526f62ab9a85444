/* A file of arrays in any format that is told by its content. Parts: an array's name, and the file.
 * The array is folded, which reads all of it. */
#include "tests/fuzz/frame.h"

#include <gantry/arrays.h>

#include <string.h>

/* A few compressed bytes may fairly stand for very many values. */
static bool is_small(void *context, int64_t done, int64_t total)
{
    (void)context, (void)done;
    return total < 1 << 20;
}

static gantry_status fold(const gantry_source *source)
{
    gantry_fold_options options = {.struct_size = sizeof options,
                                   .kinds = GANTRY_FOLD_BIT(GANTRY_FOLD_MEAN),
                                   .chunk_bytes = 4096,
                                   .preview = 3,
                                   .progress = is_small};
    gantry_fold *result = NULL;
    gantry_status status = gantry_fold_run(fuzz_runtime(), source, &options, &result);
    gantry_release(result);
    return status;
}

gantry_status fuzz_one(fuzz_input input)
{
    char name[64] = "";
    fuzz_input given = fuzz_next_part(&input);
    memcpy(name, given.data, given.size % sizeof name);
    const char *path = fuzz_write("array", input);
    gantry_tensor *tensor = NULL;
    gantry_npy_read(path, &tensor);
    gantry_release(tensor);

    gantry_array_options options = {sizeof options, .name = *name ? name : NULL};
    gantry_array_file *file = NULL;
    gantry_status status = gantry_array_file_open(path, &options, &file);
    status = status ? status : fold(gantry_array_file_source(file));
    gantry_array_file_release(file);
    return status;
}
