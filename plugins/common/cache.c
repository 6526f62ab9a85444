/* An entry is a checksum, then the binary. The checksum covers the entry's name too. */
#include "cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <xxhash.h>

#define TEMPORARY_SUFFIX ".XXXXXX"
enum { MOST_BYTES = 256 << 20 };

typedef struct entry {
    uint64_t seed;
    char path[PATH_MAX - sizeof TEMPORARY_SUFFIX];
} entry;

static bool find_entry(const gantry_host *host, const char *identity, const gpu_kernel *kernel,
                       entry *found)
{
    if (!host->cache_folder) {
        return false;
    }
    XXH128_hash_t key = XXH3_128bits_withSeed(kernel->source, strlen(kernel->source),
                                              XXH3_64bits(identity, strlen(identity)));
    found->seed = key.low64;
    int length =
        snprintf(found->path, sizeof found->path, "%s/kernels/%s-%016" PRIx64 "%016" PRIx64,
                 host->cache_folder, kernel->name, key.high64, key.low64);
    return length > 0 && (size_t)length < sizeof found->path;
}

static bool read_entry(int file, uint64_t seed, gpu_kernel *kernel)
{
    uint64_t checksum = 0;
    struct stat facts;
    if (fstat(file, &facts) != 0 || facts.st_size <= (off_t)sizeof checksum ||
        facts.st_size > MOST_BYTES) {
        return false;
    }
    size_t bytes = (size_t)facts.st_size - sizeof checksum;
    void *binary = malloc(bytes);
    struct iovec parts[] = {{&checksum, sizeof checksum}, {binary, bytes}};
    if (!binary || readv(file, parts, COUNT(parts)) != facts.st_size ||
        checksum != XXH3_64bits_withSeed(binary, bytes, seed)) {
        free(binary);
        return false;
    }
    kernel->binary = binary;
    kernel->binary_bytes = bytes;
    return true;
}

bool gpu_cache_load(const gantry_host *host, const char *identity, gpu_kernel *kernel)
{
    entry found;
    int file = find_entry(host, identity, kernel, &found)
                   ? open(found.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
                   : -1;
    if (file < 0) {
        return false;
    }
    bool loaded = read_entry(file, found.seed, kernel);
    close(file);
    if (!loaded) {
        host->log(host, GANTRY_LOG_INFO, "ignoring the damaged cache entry %s", found.path);
    }
    return loaded;
}

/* Failures show when the file is created. */
static void make_parents(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

/* Readers see the old entry or the whole new one. */
static bool write_entry(entry *found, const gpu_kernel *kernel)
{
    char temporary[PATH_MAX];
    snprintf(temporary, sizeof temporary, "%s" TEMPORARY_SUFFIX, found->path);
    make_parents(found->path);
    int file = mkostemp(temporary, O_CLOEXEC);
    if (file < 0) {
        return false;
    }
    uint64_t checksum = XXH3_64bits_withSeed(kernel->binary, kernel->binary_bytes, found->seed);
    struct iovec parts[] = {{&checksum, sizeof checksum}, {kernel->binary, kernel->binary_bytes}};
    bool written =
        writev(file, parts, COUNT(parts)) == (ssize_t)(sizeof checksum + kernel->binary_bytes);
    if (close(file) == 0 && written && rename(temporary, found->path) == 0) {
        return true;
    }
    int cause = errno;
    unlink(temporary);
    errno = cause;
    return false;
}

void gpu_cache_store(const gantry_host *host, const char *identity, const gpu_kernel *kernel)
{
    entry found;
    if (find_entry(host, identity, kernel, &found) && !write_entry(&found, kernel)) {
        char buffer[128];
        host->log(host, GANTRY_LOG_INFO, "cannot write the cache entry %s: %s", found.path,
                  strerror_r(errno, buffer, sizeof buffer));
    }
}
