/* The MPI backend: the devices of the ranks that run gantry-serve, for the runtime of rank 0. */
#include "plugins/mpi/device.h"

#include <dlfcn.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define LINK_FILE "mpi-link.so"

enum {
    MOST_SERVERS = 1024,
    REMOTE_API_RANK = -1000, /* a GPU that rank 0 reaches itself is used that way */
    PINGS = 5,
    PAUSE_NS = 500 * 1000, /* so that a ping finds the server napping, as a split would */
    SAMPLE_BYTES = 4 << 20
};

typedef struct link_rates {
    double seconds;
    double bytes_per_second;
} link_rates;

typedef struct cluster {
    const gantry_host *host;
    const link_table *calls;
    mpi_link *link;
    link_rates stated; /* 0 for what is to be measured */
    size_t device_count;
    remote_device **devices;
} cluster;

static gantry_status out_of_memory(const gantry_host *host)
{
    host->fail(GANTRY_ERROR_MEMORY, "the mpi plugin ran out of memory");
    return GANTRY_ERROR_MEMORY;
}

/* Leaves `*number` alone if the setting is unset. */
static gantry_status read_number(const gantry_host *host, const char *key, long least, long most,
                                 long *number)
{
    const char *text = host->setting(host, key);
    char *end = NULL;
    *number = text ? strtol(text, &end, 10) : *number;
    if (text && (*end || *number < least || *number > most)) {
        return host->fail(GANTRY_ERROR_SETTING,
                          "GANTRY_MPI_%s must be a whole number from %ld to %ld, not \"%s\"", key,
                          least, most, text);
    }
    return GANTRY_OK;
}

static long launcher_number(const char *variable, long fallback)
{
    const char *text = secure_getenv(variable);
    return text ? strtol(text, NULL, 10) : fallback;
}

/* Starting MPI waits for every rank to do the same, so it must not happen in a job that merely runs
 * copies of one program. Servers are expected only among the programs after mpirun's first. */
static gantry_status count_servers(const gantry_host *host, long *count, bool *is_stated)
{
    long ranks = launcher_number("OMPI_COMM_WORLD_SIZE", 0);
    long others = ranks - launcher_number("OMPI_APP_CTX_NUM_PROCS", ranks);
    long rank = launcher_number("OMPI_COMM_WORLD_RANK", launcher_number("PMIX_RANK", -1));
    *count = -1;
    TRY(read_number(host, "SERVERS", 0, MOST_SERVERS, count));
    *is_stated = *count >= 0;
    *count = *is_stated ? *count : others < MOST_SERVERS ? others : MOST_SERVERS;
    const char *reason = rank < 0      ? "the process was not started by mpirun"
                         : rank > 0    ? "only rank 0 uses the devices of other ranks"
                         : *count <= 0 ? "no rank runs gantry-serve"
                                       : NULL;
    return reason ? host->fail(GANTRY_ERROR_DEVICE, "%s", reason) : GANTRY_OK;
}

/* From beside this file. It is never unmapped, as MPI may outlive the runtime. */
static gantry_status load_link(cluster *self)
{
    static const char anchor = 0;
    Dl_info plugin;
    const char *slash = dladdr(&anchor, &plugin) ? strrchr(plugin.dli_fname, '/') : NULL;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/" LINK_FILE, slash ? (int)(slash - plugin.dli_fname) : 0,
             slash ? plugin.dli_fname : "");
    self->host->trace(self->host, "load %s", path);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    self->calls = library ? dlsym(library, "gantry_mpi_link") : NULL;
    if (!self->calls) {
        self->host->fail(GANTRY_ERROR_DEVICE, "cannot load MPI: %s", dlerror());
    }
    if (library) {
        dlclose(library);
    }
    return self->calls ? GANTRY_OK : GANTRY_ERROR_DEVICE;
}

/* The quickest of a few round trips that each carry `copy`. */
static gantry_status time_trips(remote_device *device, const gantry_copy *copy, double *seconds)
{
    *seconds = INFINITY;
    for (int i = 0; i < PINGS; i++) {
        gantry_event done;
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
        uint64_t start = now_ns();
        TRY(remote_copy(device, copy, &done));
        TRY(remote_report(device));
        *seconds = fmin(*seconds, (double)(now_ns() - start + 1) * 1e-9);
    }
    return GANTRY_OK;
}

static gantry_status measure_link(remote_device *device, link_rates *rates)
{
    gantry_copy copy = {.direction = GANTRY_TO_DEVICE};
    double seconds;
    if (rates->seconds == 0) {
        TRY(time_trips(device, &copy, &seconds));
        rates->seconds = seconds / 2;
    }
    if (rates->bytes_per_second > 0) {
        return GANTRY_OK;
    }
    TRY(remote_allocate(device, GANTRY_MEMORY_DEVICE, SAMPLE_BYTES, &copy.buffer));
    copy.bytes = SAMPLE_BYTES;
    copy.host = malloc(SAMPLE_BYTES);
    gantry_status status = out_of_memory(device->host);
    if (copy.host) {
        memset(copy.host, 1, SAMPLE_BYTES);
        status = time_trips(device, &copy, &seconds);
        rates->bytes_per_second = SAMPLE_BYTES / seconds;
    }
    free(copy.host);
    remote_free(device, GANTRY_MEMORY_DEVICE, copy.buffer);
    return status;
}

/* A PCI address means nothing on another machine, so only the UUID is passed on. */
static gantry_status announce(remote_device *device, link_rates link)
{
    const wire_device *facts = &device->facts;
    device->layouts[0] = *facts->layout ? facts->layout : NULL;
    gantry_capabilities capabilities = {.struct_size = sizeof capabilities,
                                        .description = facts->description,
                                        .kind = (gantry_device_kind)facts->kind,
                                        .api_rank =
                                            REMOTE_API_RANK + facts->api_rank % -REMOTE_API_RANK,
                                        .memory_bytes = facts->memory_bytes,
                                        .largest_allocation = facts->largest_allocation,
                                        .compute_units = facts->compute_units,
                                        .bytes_per_second = facts->bytes_per_second,
                                        .flops = facts->flops,
                                        .dtypes = facts->dtypes & GANTRY_DTYPES_DENSE,
                                        .layouts = device->layouts,
                                        .driver = *facts->driver ? facts->driver : NULL,
                                        .half_flops = facts->half_flops,
                                        .int8_flops = facts->int8_flops,
                                        .link_bytes_per_second = link.bytes_per_second,
                                        .specializations = facts->specializations,
                                        .link_seconds = link.seconds};
    memcpy(capabilities.uuid, facts->uuid, sizeof capabilities.uuid);
    /* No batch pays for sending weights in every run. */
    memset(capabilities.offload_min_batch, 0xff, sizeof capabilities.offload_min_batch);
    device->host->log(device->host, GANTRY_LOG_INFO, "%s: %.0f us away, at %.1f GB/s",
                      facts->description, link.seconds * 1e6, link.bytes_per_second * 1e-9);
    return device->host->add_device(device->host, &capabilities, device);
}

static gantry_status add_server(cluster *self, int peer)
{
    link_rates rates = self->stated;
    for (uint32_t index = 0, count = 1; index < count; index++) {
        remote_device **grown = reallocarray(self->devices, self->device_count + 1, sizeof *grown);
        self->devices = grown ? grown : self->devices;
        remote_device *device = grown ? malloc(sizeof *device) : NULL;
        if (!device) {
            return out_of_memory(self->host);
        }
        self->devices[self->device_count++] = device;
        *device = (remote_device){self->host, self->calls, self->link, peer, .index = index};
        TRY(remote_describe(device));
        count = index ? count : device->facts.device_count;
        TRY(measure_link(device, &rates));
        TRY(announce(device, rates));
    }
    return GANTRY_OK;
}

static void finish(void *state)
{
    cluster *self = state;
    if (self->link) {
        self->calls->close(self->link);
    }
    for (size_t i = 0; i < self->device_count; i++) {
        free(self->devices[i]);
    }
    free(self->devices);
    free(self);
}

static gantry_status join(cluster *self, long most, bool is_stated)
{
    const gantry_host *host = self->host;
    int count;
    TRY(load_link(self));
    host->trace(host, "start MPI");
    TRY(self->calls->connect(host->fail, (int)most, &self->link, &count));
    if (count < most) {
        host->log(host, GANTRY_LOG_WARNING, "%d of %ld ranks answered as gantry-serve%s", count,
                  most, is_stated ? "" : "; set GANTRY_MPI_SERVERS to wait for no others");
    }
    for (int peer = 0; peer < count; peer++) {
        TRY(add_server(self, peer));
    }
    return GANTRY_OK;
}

static gantry_status probe(const gantry_host *host, void **state)
{
    long microseconds = 0;
    long megabits = 0;
    long most;
    bool is_stated;
    TRY(read_number(host, "LATENCY", 1, 1000000000, &microseconds));
    TRY(read_number(host, "BANDWIDTH", 1, 1000000000, &megabits));
    TRY(count_servers(host, &most, &is_stated));
    cluster *self = malloc(sizeof *self);
    if (!self) {
        return out_of_memory(host);
    }
    *self = (cluster){host, .stated = {(double)microseconds * 1e-6, (double)megabits * 1e6 / 8}};
    gantry_status status = join(self, most, is_stated);
    if (status == GANTRY_OK) {
        *state = self;
    } else {
        finish(self);
    }
    return status;
}

/* What its device lacks, a server decomposes or gives to its own CPU, which beats a round trip. */
static bool supports(void *context, const gantry_node *node)
{
    const remote_device *device = context;
    bool known = (unsigned)node->op < GANTRY_OP_LIMIT && device->facts.ops[node->op] &&
                 node->input_count <= WIRE_MOST_INPUTS && node->output->dtype <= GANTRY_BOOL;
    for (int i = 0; i < node->input_count; i++) {
        known &= node->inputs[i]->dtype <= GANTRY_BOOL;
    }
    return known;
}

/* Groups give their members the shapes in which the server will fuse them again. */
static bool accepts_group(void *device, const gantry_group *group)
{
    (void)device, (void)group;
    return true;
}

const gantry_plugin *gantry_plugin_entry(uint32_t abi_major, uint32_t abi_minor)
{
    static const char *const settings[] = {
        "SERVERS",   "ranks that run gantry-serve (default: all after mpirun's first program)",
        "LATENCY",   "of a message to a serving rank, in microseconds (default: measured)",
        "BANDWIDTH", "to a serving rank, in Mbit/s (default: measured)",
        NULL};
    static const gantry_plugin plugin = {.struct_size = sizeof plugin,
                                         .abi_major = GANTRY_ABI_MAJOR,
                                         .abi_minor = GANTRY_ABI_MINOR,
                                         .name = "mpi",
                                         .flags = GANTRY_PLUGIN_UNMAPPABLE |
                                                  GANTRY_PLUGIN_NEEDS_VALUES | GANTRY_PLUGIN_EAGER,
                                         .settings = settings,
                                         .probe = probe,
                                         .supports = supports,
                                         .finish = finish,
                                         .allocate = remote_allocate,
                                         .free = remote_free,
                                         .copy = remote_copy,
                                         .compile = remote_compile,
                                         .launch = remote_launch,
                                         .release = remote_release,
                                         .accepts_group = accepts_group,
                                         .wait = remote_wait};
    (void)abi_minor;
    return abi_major == GANTRY_ABI_MAJOR ? &plugin : NULL;
}
