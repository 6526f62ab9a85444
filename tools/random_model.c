#include "tools/command.h"
#include "tools/random/random.h"

#include <strings.h>
#include <unistd.h>

enum { MAX_LAYERS = 256 };

/* After the first: SmolLM2 135M, Qwen2.5 0.5B, Llama 3.2 1B and 3B, and Llama 3 8B. */
static const random_shape shapes[] = {
    {"tiny", 2, 256, 512, 4, 2, 1024, true},      {"135m", 30, 576, 1536, 9, 3, 49152, true},
    {"0.5b", 24, 896, 4864, 14, 2, 151936, true}, {"1b", 16, 2048, 8192, 32, 8, 128256, true},
    {"3b", 28, 3072, 8192, 24, 8, 128256, true},  {"8b", 32, 4096, 14336, 32, 8, 128256, false},
};

static void show_tensor(size_t tensor, size_t count)
{
    show_progress("writing tensor %zu of %zu", tensor, count);
}

static gantry_status write_model(const char *path, const random_shape *shape, const char *type,
                                 const char *family, int64_t seed)
{
    random_model model;
    gantry_status status = random_model_describe(shape, type, (uint64_t)seed, &model);
    status = status == GANTRY_OK ? random_model_set_family(&model, family) : status;
    if (status == GANTRY_OK) {
        status = random_model_write(&model, path, show_tensor);
        clear_progress();
    }
    random_model_free(&model);
    return status == GANTRY_ERROR_ARGUMENT ? WRONG_USAGE : status;
}

gantry_status run_random_model(invocation *call)
{
    const char *name = "135m";
    const char *type = "q8_0";
    const char *family = "llama";
    int64_t layers = 0;
    int64_t seed = 1;
    bool force = false;
    const command_option options[] = {
        {"shape", "NAME", "tiny, 135m (default), 0.5b, 1b, 3b or 8b", .text = &name},
        {"type", "NAME", "f16, q8_0 (default), a mix such as q4_k_m, pure-q2_k, ...",
         .text = &type},
        {"family", "NAME", "llama (default), qwen2 or qwen3", .text = &family},
        {"layers", "N", "in place of the shape's own number", .integer = &layers, .least = 1,
         .most = MAX_LAYERS},
        {"seed", "N", "for the weights (default: 1)", .integer = &seed, .most = MAX_SEED},
        {"force", NULL, "replace the file if it exists", 'f', .flag = &force},
        {0},
    };
    TRY(parse_options(call, options));
    const char *path = call->operands[0];
    if (!force && access(path, F_OK) == 0) {
        return gantry_fail(GANTRY_ERROR_FILE, "%s exists; --force replaces it", path);
    }
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        if (strcasecmp(name, shapes[i].name) == 0) {
            random_shape shape = shapes[i];
            shape.layers = layers > 0 ? (int)layers : shape.layers;
            TRY(write_model(path, &shape, type, family, seed));
            return call->json ? print_json(json_pack("{so}", "path", json_text(path))) : GANTRY_OK;
        }
    }
    return gantry_fail(WRONG_USAGE, "unknown shape '%s' (known: tiny, 135m, 0.5b, 1b, 3b, 8b)",
                       name);
}
