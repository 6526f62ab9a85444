/* What the fuzz targets share. A target defines fuzz_one(); scripts/fuzz builds and runs it. */
#ifndef TESTS_FUZZ_FRAME_H
#define TESTS_FUZZ_FRAME_H

#include <gantry/gantry.h>

typedef struct fuzz_input {
    const char *data; /* with no NUL after it */
    size_t size;
} fuzz_input;

/* Gives an input to the parser, and returns its verdict. Every seed must get GANTRY_OK. */
gantry_status fuzz_one(fuzz_input input);

/* Ends the process as a finding. */
#define FUZZ_REQUIRE(condition) ((condition) ? (void)0 : fuzz_report(#condition))
_Noreturn void fuzz_report(const char *condition);

/* Cuts the next part off an input that has several; it is empty once none is left. */
fuzz_input fuzz_next_part(fuzz_input *rest);

/* The target's own folder, and a file in it. The path is valid until the next call. */
const char *fuzz_folder(void);
const char *fuzz_write(const char *name, fuzz_input content);

/* Writes the parts of an input to these files, and removes those whose part is empty. */
#define FUZZ_FILES(input, ...) fuzz_write_parts((input), (const char *const[]){__VA_ARGS__, NULL})
void fuzz_write_parts(fuzz_input input, const char *const *names);

/* True for the seeds and for one input in eight: those that are run as well as parsed. */
bool fuzz_goes_deep(void);

/* One for the process, with one thread, the CPU alone and a small budget. */
gantry_runtime *fuzz_runtime(void);

/* Open a file or a folder and use it; see language.c. */
gantry_status fuzz_model(const char *path);
gantry_status fuzz_tokenizer(const char *path, fuzz_input text);

#endif
