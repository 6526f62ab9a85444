#include "endure.h"

#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if IS_SANITIZED
size_t __sanitizer_get_current_allocated_bytes(void);
#define heap_bytes __sanitizer_get_current_allocated_bytes
#else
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

/* The threads whose status has a line that contains `part`. */
static long count_threads(const char *part)
{
    long count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (const struct dirent *task; tasks && (task = readdir(tasks));) {
        char path[300];
        snprintf(path, sizeof path, "/proc/self/task/%s/status", task->d_name);
        count += *task->d_name != '.' && scan_file(path, part, false) > 0;
    }
    return tasks && closedir(tasks) == 0 ? count : -1;
}

/* A thread that has been joined may stay listed for a moment, but has lost its memory. */
static long live_threads(void)
{
    return count_threads("VmRSS:");
}

void wait_for_quiet(void)
{
    enum { MOST_LOOKS = 10000, QUIET_LOOKS = 5 };
    for (int look = 0, quiet = 0; look < MOST_LOOKS && quiet < QUIET_LOOKS; look++) {
        usleep(1000);
        quiet = live_threads() - count_threads("S (sleeping)") == 1 ? quiet + 1 : 0;
    }
}

usage usage_now(void)
{
    wait_for_quiet();
    usage now = {.amounts[GPU_MEMORY] = gpu_memory()};
    now.amounts[HEAP] = (long)heap_bytes();
    now.amounts[RESIDENT] = scan_file("/proc/self/status", "RssAnon:", true);
    now.amounts[MAPPINGS] = scan_file("/proc/self/maps", "", false);
    now.amounts[DESCRIPTORS] = count_entries("/proc/self/fd");
    now.amounts[THREADS] = live_threads();
    return now;
}

bool usage_is_steady(const usage *before, const usage *after, long turns)
{
    const char *driver_leak = getenv("DRIVER_LEAK_BYTES");
    long excused = driver_leak ? turns * strtol(driver_leak, NULL, 10) : 0;
    bool steady = true;
    for (int i = 0; i < RESOURCES; i++) {
        if ((IS_SANITIZED && !resources[i].counts_if_sanitized) ||
            (i == GPU_MEMORY && !getenv("GPU_MEMORY_COMMAND"))) {
            continue;
        }
        long growth = after->amounts[i] - before->amounts[i];
        bool is_known = before->amounts[i] >= 0 && after->amounts[i] >= 0;
        bool is_within = growth <= resources[i].allowance + (i == HEAP ? excused : 0);
        printf(", %+ld %s%s", growth, resources[i].name,
               !is_known   ? " (UNREADABLE)"
               : is_within ? ""
                           : " (TOO MANY)");
        steady = steady && is_known && is_within;
    }
    return steady;
}
