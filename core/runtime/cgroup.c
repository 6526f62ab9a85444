#include "core/runtime/cgroup.h"

#include "core/base/settings.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Fills in up to two numbers; "max", and a file that is not there, give zeros. */
static void read_numbers(const char *folder, const char *name, long numbers[2])
{
    char path[PATH_MAX + 32];
    char line[64] = "";
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file) {
        line[fread(line, 1, sizeof line - 1, file)] = '\0';
        fclose(file);
    }
    char *rest;
    numbers[0] = strtol(line, &rest, 10);
    numbers[1] = strtol(rest, NULL, 10);
}

static double folder_quota(const char *folder, bool unified)
{
    long quota[2];
    long period[2];
    read_numbers(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", quota);
    period[0] = quota[1];
    if (!unified) {
        read_numbers(folder, "cpu.cfs_period_us", period);
    }
    return quota[0] > 0 && period[0] > 0 ? (double)quota[0] / (double)period[0] : INFINITY;
}

static double folder_memory(const char *folder, bool unified)
{
    long limit[2];
    read_numbers(folder, unified ? "memory.max" : "memory.limit_in_bytes", limit);
    return limit[0] > 0 ? (double)limit[0] : INFINITY;
}

typedef struct resource {
    const char *mount;
    const char *controller;
    double (*read)(const char *folder, bool unified);
} resource;

/* A line is "id:controllers:path"; version 2 names no controllers. */
static double line_limit(char *line, const resource *wanted)
{
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    char *group = next_field(&line, "\n");
    if (!controllers || !group) {
        return INFINITY;
    }
    bool unified = !*controllers;
    bool applies = unified;
    for (char *controller; (controller = next_field(&controllers, ","));) {
        applies |= strcmp(controller, wanted->controller) == 0;
    }
    /* A container sees its own group at the mount, whatever the path says; the walk ends there. */
    double limit = INFINITY;
    for (char *end = group + strlen(group); applies && end; end = strrchr(group, '/')) {
        char folder[PATH_MAX];
        *end = '\0';
        snprintf(folder, sizeof folder, "%s/%s%s", wanted->mount, unified ? "" : wanted->controller,
                 group);
        limit = fmin(limit, wanted->read(folder, unified));
    }
    return limit;
}

static double tightest_limit(const char *membership, const resource *wanted)
{
    FILE *file = fopen(membership, "re");
    if (!file) {
        return 0;
    }
    double limit = INFINITY;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        limit = fmin(limit, line_limit(line, wanted));
    }
    fclose(file);
    return isinf(limit) ? 0 : limit;
}

double cgroup_cpu_quota(const char *membership, const char *mount)
{
    return tightest_limit(membership, &(resource){mount, "cpu", folder_quota});
}

double cgroup_memory_limit(const char *membership, const char *mount)
{
    return tightest_limit(membership, &(resource){mount, "memory", folder_memory});
}
