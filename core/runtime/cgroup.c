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

/* A line is "id:controllers:path"; version 2 names no controllers. */
static double line_quota(char *line, const char *mount)
{
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    char *group = next_field(&line, "\n");
    if (!controllers || !group) {
        return INFINITY;
    }
    bool unified = !*controllers;
    bool limits_cpu = unified;
    for (char *controller; (controller = next_field(&controllers, ","));) {
        limits_cpu |= strcmp(controller, "cpu") == 0;
    }
    /* A container sees its own group at the mount, whatever the path says; the walk ends there. */
    double quota = INFINITY;
    for (char *end = group + strlen(group); limits_cpu && end; end = strrchr(group, '/')) {
        char folder[PATH_MAX];
        *end = '\0';
        snprintf(folder, sizeof folder, "%s%s%s", mount, unified ? "" : "/cpu", group);
        quota = fmin(quota, folder_quota(folder, unified));
    }
    return quota;
}

double cgroup_cpu_quota(const char *membership, const char *mount)
{
    FILE *file = fopen(membership, "re");
    if (!file) {
        return 0;
    }
    double quota = INFINITY;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        quota = fmin(quota, line_quota(line, mount));
    }
    fclose(file);
    return isinf(quota) ? 0 : quota;
}
