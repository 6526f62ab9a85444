/* An entry of the kernel cache. Parts: a binary to store, and what to XOR over the entry; a third
 * part is the entry's new length. It must come back exactly, or not at all. */
#include "plugins/common/cache.h"
#include "tests/fuzz/frame.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void ignore_message(const gantry_host *host, gantry_log_level level, const char *format, ...)
{
    (void)host, (void)level, (void)format;
}

static void damage_entry(fuzz_input changes, fuzz_input length)
{
    static glob_t found;
    char bytes[4096] = "";
    if (!found.gl_pathc) {
        snprintf(bytes, sizeof bytes, "%s/kernels/*", fuzz_folder());
        FUZZ_REQUIRE(glob(bytes, 0, NULL, &found) == 0);
    }
    int file = open(found.gl_pathv[0], O_RDWR);
    ssize_t size = read(file, bytes, sizeof bytes);
    for (size_t i = 0; i < changes.size && i < sizeof bytes; i++) {
        bytes[i] = (char)(bytes[i] ^ changes.data[i]);
    }
    FUZZ_REQUIRE(size > 0 && pwrite(file, bytes, (size_t)size, 0) == size);
    uint16_t wanted = 0;
    memcpy(&wanted, length.data, length.size < sizeof wanted ? length.size : sizeof wanted);
    FUZZ_REQUIRE(!length.size || ftruncate(file, wanted) == 0);
    close(file);
}

gantry_status fuzz_one(fuzz_input input)
{
    gantry_host host = {.cache_folder = fuzz_folder(), .log = ignore_message};
    fuzz_input binary = fuzz_next_part(&input);
    gpu_kernel kernel = {.name = "map", .source = (char *)"source"};
    gpu_kernel stored = kernel;
    stored.binary = (void *)binary.data;
    stored.binary_bytes = binary.size;
    gpu_cache_store(&host, "compiler", &stored);
    fuzz_input changes = fuzz_next_part(&input);
    damage_entry(changes, input);
    if (!gpu_cache_load(&host, "compiler", &kernel)) {
        return gantry_fail(GANTRY_ERROR_FILE, "the entry is ignored");
    }
    FUZZ_REQUIRE(kernel.binary_bytes == binary.size &&
                 memcmp(kernel.binary, binary.data, binary.size) == 0);
    free(kernel.binary);
    return GANTRY_OK;
}
