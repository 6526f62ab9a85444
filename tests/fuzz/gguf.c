/* A GGUF file, as a model and as a tokenizer. Parts: a text, and the file or its two halves. */
#include "tests/fuzz/frame.h"

gantry_status fuzz_one(fuzz_input input)
{
    fuzz_input text = fuzz_next_part(&input);
    fuzz_input first = fuzz_next_part(&input);
    fuzz_write("model-00002-of-00002.gguf", input);
    const char *path = fuzz_write(input.size ? "model-00001-of-00002.gguf" : "model.gguf", first);
    gantry_status as_model = fuzz_model(path);
    gantry_status as_tokenizer = fuzz_tokenizer(path, text);
    return as_model == GANTRY_OK ? as_model : as_tokenizer;
}
