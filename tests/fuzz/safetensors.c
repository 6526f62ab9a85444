/* A Hugging Face folder: its configurations, and its weights whole or in shards. */
#include "tests/fuzz/frame.h"

gantry_status fuzz_one(fuzz_input input)
{
    FUZZ_FILES(input, "config.json", "generation_config.json", "model.safetensors",
               "model.safetensors.index.json", "a.safetensors", "b.safetensors");
    return fuzz_model(fuzz_folder());
}
