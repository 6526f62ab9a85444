#include "driver.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* A sleep overshoots by tens of microseconds, which matters only to short waits. */
enum { SPIN_NS = 20 * 1000 * 1000, SLEEP_NS = 50 * 1000 };

/* A driver stays loaded after its plugin is gone, and a fork copies it without its threads. So a
 * named mapping, which lasts as long and is copied too, records the process that loaded it. */
static bool is_inherited(const char *file)
{
    char mark[128];
    int length = snprintf(mark, sizeof mark - 16, "gantry loaded %.80s in ", file);
    long owner = 0;
    FILE *mappings = fopen("/proc/self/maps", "re");
    if (!mappings) {
        return false;
    }
    for (char line[256]; !owner && fgets(line, sizeof line, mappings);) {
        const char *found = strstr(line, mark);
        owner = found ? strtol(found + length, NULL, 10) : 0;
    }
    fclose(mappings);
    snprintf(mark + length, 16, "%d", (int)getpid());
    int memory = owner ? -1 : memfd_create(mark, MFD_CLOEXEC);
    if (memory >= 0) {
        (void)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, memory, 0);
        close(memory);
    }
    return owner && owner != getpid();
}

gantry_status gpu_load_library(const gantry_host *host, const char *file, const char *const *names,
                               void *functions)
{
    host->trace(host, "load %s", file);
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library) {
        return host->fail(GANTRY_ERROR_DEVICE, "cannot load %s: %s", file, dlerror());
    }
    gantry_status status = GANTRY_OK;
    if (is_inherited(file)) {
        status = host->fail(GANTRY_ERROR_DEVICE,
                            "%s was started before this process was forked, and cannot work in it",
                            file);
    }
    for (size_t i = 0; names[i] && status == GANTRY_OK; i++) {
        void *function = dlsym(library, names[i]);
        memcpy((char *)functions + (i * sizeof function), &function, sizeof function);
        if (!function) {
            status = host->fail(GANTRY_ERROR_DEVICE, "%s is too old: it lacks %s", file, names[i]);
        }
    }
    dlclose(library);
    return status;
}

void gpu_estimate_rates(const gpu_target *target, double matrix_speedup,
                        gantry_capabilities *capabilities)
{
    if (capabilities->kind == GANTRY_DEVICE_SOFTWARE) {
        return;
    }
    bool integrated = capabilities->kind == GANTRY_DEVICE_INTEGRATED_GPU;
    capabilities->bytes_per_second = integrated ? 6e10 : 1e11 + (1e10 * target->units);
    capabilities->flops = integrated ? 5e11 : 1e12 + (1.5e11 * target->units);
    capabilities->half_flops = capabilities->flops * matrix_speedup;
    capabilities->int8_flops = capabilities->half_flops;
}

gantry_status gpu_read_switch(const gantry_host *host, const char *plugin, const char *key,
                              bool *on)
{
    const char *value = host->setting(host, key);
    if (value && strcasecmp(value, "on") != 0 && strcasecmp(value, "off") != 0) {
        return host->fail(GANTRY_ERROR_SETTING, "GANTRY_%s_%s must be on or off, not \"%s\"",
                          plugin, key, value);
    }
    *on = value ? strcasecmp(value, "on") == 0 : *on;
    return GANTRY_OK;
}

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return ((uint64_t)now.tv_sec * 1000000000U) + (uint64_t)now.tv_nsec;
}

gantry_status gpu_wait(const gantry_host *host, uint64_t timeout_ns,
                       gantry_status (*poll)(void *context), void *context)
{
    uint64_t start = now_ns();
    gantry_status status;
    while ((status = poll(context)) == GANTRY_ERROR_TIMEOUT) {
        uint64_t waited = now_ns() - start;
        if (waited >= timeout_ns) {
            return host->fail(status, "the device is still working");
        }
        if (waited < SPIN_NS) {
            sched_yield();
        } else {
            nanosleep(&(struct timespec){.tv_nsec = SLEEP_NS}, NULL);
        }
    }
    return status;
}

gantry_status gpu_take_status(const gantry_host *host, volatile uint32_t *word)
{
    if (*word == 0) {
        return GANTRY_OK;
    }
    *word = 0;
    return host->fail(GANTRY_ERROR_INDEX, "an index of a gather or a scatter is out of range");
}
