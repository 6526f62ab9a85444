#include "core/runtime/rates.h"

#include "core/runtime/runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The file has a line that says what was measured, and then these as whole numbers. */
static const struct {
    size_t offset;
    double unit;
} fields[] = {
    {offsetof(gantry_rates, bytes_per_second), 1},
    {offsetof(gantry_rates, flops), 1},
    {offsetof(gantry_rates, exact_flops), 1},
    {offsetof(gantry_rates, half_flops), 1},
    {offsetof(gantry_rates, int8_flops), 1},
    {offsetof(gantry_rates, attention_flops), 1},
    {offsetof(gantry_rates, group_seconds), 1e-12},
    {offsetof(gantry_rates, link_bytes_per_second), 1},
    {offsetof(gantry_rates, link_seconds), 1e-12},
    {offsetof(gantry_rates, batch_group_seconds), 1e-12},
};

enum { FIELD_COUNT = sizeof fields / sizeof *fields, SUBJECT_BYTES = 1024 };

static double or_else(double figure, double fallback)
{
    return figure > 0 ? figure : fallback;
}

/* What is unknown is taken from a modest processor, and from PCI Express 4. */
static gantry_rates reported_rates(const device *target)
{
    const gantry_capabilities *known = &target->capabilities;
    double flops = or_else(known->flops, 1e11);
    double half_flops = or_else(known->half_flops, flops);
    double group_seconds = device_is_fallback(target) ? 2e-8 : 2e-6;
    return (gantry_rates){.struct_size = sizeof(gantry_rates),
                          .bytes_per_second = or_else(known->bytes_per_second, 2e10),
                          .flops = flops,
                          .exact_flops = flops,
                          .half_flops = half_flops,
                          .int8_flops = or_else(known->int8_flops, half_flops),
                          .attention_flops = half_flops / 2,
                          .group_seconds = group_seconds,
                          .batch_group_seconds = group_seconds,
                          .link_bytes_per_second = or_else(known->link_bytes_per_second, 25e9),
                          .link_seconds = or_else(known->link_seconds, 1e-5)};
}

/* False if there is no cache folder. The name is a hash of the subject, so that machines that share
 * a home folder keep a file each. */
static bool identify(const device *target, char subject[SUBJECT_BYTES], char path[PATH_MAX])
{
    const gantry_runtime *runtime = target->plugin->runtime;
    const char *driver = target->capabilities.driver;
    snprintf(subject, SUBJECT_BYTES, "Gantry %s; %s; %.200s; driver %.200s; %d threads of %.200s\n",
             gantry_version(), target->name, target->capabilities.description,
             driver ? driver : "unknown", runtime->threads, runtime->topology.processor);
    uint64_t hash = 0;
    for (const char *letter = subject; *letter; letter++) {
        hash = (hash ^ (unsigned char)*letter) * UINT64_C(0x100000001b3);
    }
    return runtime->cache_folder &&
           snprintf(path, PATH_MAX, "%s/calibration/%s-%016" PRIx64, runtime->cache_folder,
                    target->plugin->name, hash) < PATH_MAX;
}

void rates_load(device *target)
{
    gantry_rates stored = target->rates = reported_rates(target);
    char subject[SUBJECT_BYTES];
    char path[PATH_MAX];
    /* Without O_NONBLOCK, a named pipe would wait for a writer. */
    int descriptor =
        identify(target, subject, path) ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    FILE *file = descriptor >= 0 ? fdopen(descriptor, "r") : NULL;
    if (!file) {
        if (descriptor >= 0) {
            close(descriptor);
        }
        return;
    }
    char line[SUBJECT_BYTES];
    bool valid = fgets(line, sizeof line, file) && strcmp(line, subject) == 0;
    for (size_t i = 0; valid && i < FIELD_COUNT; i++) {
        char *end = NULL;
        long long number = fgets(line, sizeof line, file) ? strtoll(line, &end, 10) : 0;
        valid = number > 0 && *end == '\n';
        *(double *)((char *)&stored + fields[i].offset) = (double)number * fields[i].unit;
    }
    fclose(file);
    target->rates = valid ? stored : target->rates;
    target->is_calibrated = valid;
}

static void make_folders_for(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

gantry_status rates_store(device *target, const gantry_rates *measured)
{
    target->rates = *measured;
    target->is_calibrated = true;
    char subject[SUBJECT_BYTES];
    char path[PATH_MAX];
    if (!identify(target, subject, path)) {
        return FAIL(GANTRY_ERROR_SETTING, "there is no folder to store in; set GANTRY_CACHE_DIR");
    }
    make_folders_for(path);
    /* Readers see the old file or the new one, never a part. */
    char draft[PATH_MAX + 32];
    snprintf(draft, sizeof draft, "%s.%ld", path, (long)gettid());
    FILE *file = fopen(draft, "we");
    if (file) {
        fputs(subject, file);
        for (size_t i = 0; i < FIELD_COUNT; i++) {
            double figure = *(const double *)((const char *)measured + fields[i].offset);
            fprintf(file, "%.0f\n", figure / fields[i].unit + 1);
        }
    }
    if (file && fclose(file) == 0 && rename(draft, path) == 0) {
        return GANTRY_OK;
    }
    gantry_fail(GANTRY_ERROR_FILE, "cannot write %s: %s", path, strerror(errno));
    unlink(draft);
    return GANTRY_ERROR_FILE;
}
