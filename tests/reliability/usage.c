#include "endure.h"

#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
size_t __sanitizer_get_current_allocated_bytes(void);
#define heap_bytes __sanitizer_get_current_allocated_bytes
#define IS_SANITIZED true
#else
#define IS_SANITIZED false
static size_t heap_bytes(void)
{
    malloc_trim(0);
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}
#endif

/* The allowances do not depend on the number of turns. They cover the stacks that the C
 * library keeps for later threads. A sanitizer keeps far more. */
static const struct {
    const char *name;
    long allowance;
    bool counts_if_sanitized;
} resources[RESOURCES] = {
    [HEAP] = {"heap bytes", 4 << 10, true}, [RESIDENT] = {"resident KiB", 1 << 10, false},
    [MAPPINGS] = {"mappings", 16, false},   [DESCRIPTORS] = {"descriptors", 0, true},
    [THREADS] = {"threads", 0, true},       [GPU_MEMORY] = {"MiB on the GPU", 8, true},
};

static long count_entries(const char *path)
{
    long count = 0;
    DIR *folder = opendir(path);
    while (folder && readdir(folder)) {
        count++;
    }
    return folder && closedir(folder) == 0 ? count : -1;
}

/* The lines that contain `part`; or, with `sums`, the total of the numbers that follow it. */
static long scan(FILE *file, const char *part, bool sums)
{
    long total = 0;
    for (char line[4096]; file && fgets(line, sizeof line, file);) {
        const char *found = strstr(line, part);
        total += !found ? 0 : sums ? strtol(found + strlen(part), NULL, 10) : 1;
    }
    return total;
}

static long scan_file(const char *path, const char *part, bool sums)
{
    FILE *file = fopen(path, "re");
    long total = scan(file, part, sums);
    return file && fclose(file) == 0 ? total : -1;
}

bool is_mapped(const char *file)
{
    return scan_file("/proc/self/maps", file, false) > 0;
}

/* From a command that prints the MiB in use, since no API sees what the others hold. */
static long gpu_memory(void)
{
    const char *command = getenv("GPU_MEMORY_COMMAND");
    if (!command) {
        return 0;
    }
    sleep(1); /* drivers free in the background */
    FILE *output = popen(command, "re");
    long used = scan(output, "", true);
    return output && pclose(output) == 0 ? used : -1;
}

usage usage_now(void)
{
    usage now = {.amounts[GPU_MEMORY] = gpu_memory()};
    now.amounts[HEAP] = (long)heap_bytes();
    now.amounts[RESIDENT] = scan_file("/proc/self/status", "RssAnon:", true);
    now.amounts[MAPPINGS] = scan_file("/proc/self/maps", "", false);
    now.amounts[DESCRIPTORS] = count_entries("/proc/self/fd");
    /* A thread that has been joined may stay listed for a moment, but has lost its memory. */
    DIR *tasks = opendir("/proc/self/task");
    for (const struct dirent *task; tasks && (task = readdir(tasks));) {
        char path[300];
        snprintf(path, sizeof path, "/proc/self/task/%s/exe", task->d_name);
        now.amounts[THREADS] += *task->d_name != '.' && readlink(path, &(char){0}, 1) > 0;
    }
    now.amounts[THREADS] = tasks && closedir(tasks) == 0 ? now.amounts[THREADS] : -1;
    return now;
}

bool usage_is_steady(const usage *before, const usage *after)
{
    bool steady = true;
    for (int i = 0; i < RESOURCES; i++) {
        if ((IS_SANITIZED && !resources[i].counts_if_sanitized) ||
            (i == GPU_MEMORY && !getenv("GPU_MEMORY_COMMAND"))) {
            continue;
        }
        long growth = after->amounts[i] - before->amounts[i];
        bool is_known = before->amounts[i] >= 0 && after->amounts[i] >= 0;
        bool is_within = growth <= resources[i].allowance;
        printf(", %+ld %s%s", growth, resources[i].name,
               !is_known   ? " (UNREADABLE)"
               : is_within ? ""
                           : " (TOO MANY)");
        steady = steady && is_known && is_within;
    }
    return steady;
}
