/* A text, and the tokenizer files of a Hugging Face folder. */
#include "tests/fuzz/frame.h"

gantry_status fuzz_one(fuzz_input input)
{
    fuzz_input text = fuzz_next_part(&input);
    FUZZ_FILES(input, "tokenizer.json", "tokenizer_config.json", "tokenizer.model");
    return fuzz_tokenizer(fuzz_folder(), text);
}
