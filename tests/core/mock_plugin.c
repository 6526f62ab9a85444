/* A stand-in for a GPU: memory of its own behind opaque handles, queues, compiled splits, and only
 * some ops. The CPU plugin does its arithmetic, so its results equal the CPU's.
 *
 * Queued work runs only when the host waits for it, the latest moment that a device could choose.
 * So a missing wait, or host memory reused too early, always gives a wrong result. */
#include <gantry/layout.h>

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_DEVICES = 4, POISON = 0xab };

typedef struct allocation {
    uint64_t bytes;
    char *data;
    int fd; /* of shared memory */
} allocation;

typedef struct program {
    gantry_split split; /* with addresses for handles */
    void *inner;
    void *addresses[];
} program;

typedef struct job {
    struct job *next;
    uint64_t ticket;
    program *program; /* or else a copy */
    const int *cancel;
    gantry_copy copy;
} job;

typedef struct device {
    struct mock *owner;
    uint64_t tickets;
    job *queues[2];
} device;

typedef struct mock {
    gantry_host inner_host; /* first, so that its services find the mock */
    const gantry_host *host;
    void *library;
    const gantry_plugin *cpu;
    void *cpu_state;
    void *cpu_device;
    bool refused[GANTRY_OP_LIMIT];
    _Atomic long calls_until_failure;
    _Atomic long calls_until_crash;
    device devices[MOST_DEVICES];
} mock;

static long number_setting(const gantry_host *host, const char *key, long fallback)
{
    const char *text = host->setting(host, key);
    return text ? strtol(text, NULL, 10) : fallback;
}

/* Records a call in the trace, and fails it if its turn has come. */
static gantry_status enter(mock *self, const char *call)
{
    if (--self->calls_until_crash == 0) {
        fprintf(stderr, "%s\n", call);
        raise(SIGKILL);
    }
    self->host->trace(self->host, MOCK_NAME " %s", call);
    return --self->calls_until_failure == 0
               ? self->host->fail(
                     (gantry_status)number_setting(self->host, "FAIL_WITH", GANTRY_ERROR_DEVICE),
                     "injected failure in %s", call)
               : GANTRY_OK;
}

static const char *no_setting(const gantry_host *host, const char *key)
{
    (void)host, (void)key;
    return NULL;
}

static gantry_status take_cpu_device(const gantry_host *host,
                                     const gantry_capabilities *capabilities, void *context)
{
    (void)capabilities;
    ((mock *)host)->cpu_device = context;
    return GANTRY_OK;
}

static void forward_parallel(const gantry_host *host, size_t count, gantry_task *task,
                             void *context)
{
    const gantry_host *outer = ((const mock *)host)->host;
    outer->parallel(outer, count, task, context);
}

static void finish(void *state)
{
    mock *self = state;
    enter(self, "finish");
    if (self->cpu_state) {
        self->cpu->finish(self->cpu_state);
    }
    if (self->library) {
        dlclose(self->library);
    }
    free(self);
}

/* One letter a device: g(pu), i(ntegrated) or s(oftware). Device n is one card in every mock. */
static gantry_status add_devices(mock *self)
{
    static const char *const layouts[] = {GANTRY_LAYOUT_NAME, NULL};
    const gantry_host *host = self->host;
    const char *kinds = host->setting(host, "DEVICES");
    kinds = kinds ? kinds : MOCK_DEVICES;
    for (uint8_t i = 0; i < MOST_DEVICES && kinds[i]; i++) {
        if (!strchr("gis", kinds[i])) {
            return host->fail(GANTRY_ERROR_DEVICE, "no mock driver");
        }
        gantry_capabilities capabilities = {
            .struct_size = sizeof capabilities,
            .description = "Mock device",
            .kind = kinds[i] == 'g'   ? GANTRY_DEVICE_GPU
                    : kinds[i] == 'i' ? GANTRY_DEVICE_INTEGRATED_GPU
                                      : GANTRY_DEVICE_SOFTWARE,
            .api_rank = MOCK_RANK,
            .uuid = {(uint8_t)number_setting(host, "MAKE", 1), i},
            .memory_bytes = 1 << 30,
            .largest_allocation = (uint64_t)number_setting(host, "LARGEST", 0),
            .bytes_per_second = 1e9 * (double)number_setting(host, "SPEED", 1000),
            .flops = 1e10 * (double)number_setting(host, "SPEED", 1000),
            .specializations = (uint32_t)number_setting(host, "CLASSES", 0),
            .exports = (uint32_t)number_setting(host, "DIRECT", 0),
            .imports = (uint32_t)number_setting(host, "DIRECT", 0),
            .layouts = number_setting(host, "PACKED", 1) ? layouts : NULL};
        self->devices[i].owner = self;
        gantry_status status = host->add_device(host, &capabilities, &self->devices[i]);
        if (status != GANTRY_OK) {
            return status;
        }
    }
    return GANTRY_OK;
}

static gantry_status start(mock *self)
{
    const gantry_host *host = self->host;
    const char *refused = host->setting(host, "REFUSE");
    for (char *rest = (char *)refused; rest && *rest; rest += *rest == ',') {
        self->refused[strtol(rest, &rest, 10) % GANTRY_OP_LIMIT] = true;
    }
    self->inner_host = *host;
    self->inner_host.setting = no_setting;
    self->inner_host.add_device = take_cpu_device;
    self->inner_host.parallel = forward_parallel;
    self->library = dlopen(CPU_PLUGIN, RTLD_NOW | RTLD_LOCAL);
    if (!self->library) {
        return host->fail(GANTRY_ERROR_DEVICE, "%s", dlerror());
    }
    gantry_plugin_entry_function *entry;
    *(void **)&entry = dlsym(self->library, "gantry_plugin_entry");
    self->cpu = entry(GANTRY_ABI_MAJOR, GANTRY_ABI_MINOR);
    gantry_status status = self->cpu->probe(&self->inner_host, &self->cpu_state);
    return status == GANTRY_OK ? add_devices(self) : status;
}

static gantry_status probe(const gantry_host *host, void **state)
{
    mock *self = calloc(1, sizeof *self);
    if (!self) {
        return host->fail(GANTRY_ERROR_MEMORY, "out of memory");
    }
    self->host = host;
    self->calls_until_failure = number_setting(host, "FAIL_AT", 0);
    self->calls_until_crash = number_setting(host, "CRASH_AT", 0);
    gantry_status status = enter(self, "probe");
    status = status == GANTRY_OK ? start(self) : status;
    if (status == GANTRY_OK) {
        *state = self;
    } else {
        finish(self);
    }
    return status;
}

static mock *owner_of(void *context)
{
    return ((device *)context)->owner;
}

static bool supports(void *context, const gantry_node *node)
{
    const mock *self = owner_of(context);
    return !self->refused[node->op] && self->cpu->supports(self->cpu_device, node);
}

static bool accepts_group(void *context, const gantry_group *group)
{
    const mock *self = owner_of(context);
    return number_setting(self->host, "FUSE", 1) &&
           self->cpu->accepts_group(self->cpu_device, group);
}

static gantry_status open_device(void *context, uint64_t *available)
{
    *available -= (uint64_t)number_setting(owner_of(context)->host, "TAKEN", 0);
    return enter(owner_of(context), "open");
}

static void close_device(void *context)
{
    enter(owner_of(context), "close");
}

static gantry_status allocate(void *context, gantry_memory_kind kind, uint64_t bytes, void **buffer)
{
    gantry_status status = enter(owner_of(context), "allocate");
    if (status != GANTRY_OK) {
        return status;
    }
    char *data = aligned_alloc(GANTRY_ALIGNMENT, bytes);
    allocation *handle = kind == GANTRY_MEMORY_DEVICE ? malloc(sizeof *handle) : NULL;
    if (!data || (!handle && kind == GANTRY_MEMORY_DEVICE)) {
        free(data);
        free(handle);
        return owner_of(context)->host->fail(GANTRY_ERROR_MEMORY, "out of mock memory");
    }
    *buffer = memset(data, POISON, bytes);
    if (handle) {
        *handle = (allocation){bytes, data, -1};
        *buffer = handle;
    }
    return GANTRY_OK;
}

static void free_buffer(void *context, gantry_memory_kind kind, void *buffer)
{
    enter(owner_of(context), "free");
    if (kind == GANTRY_MEMORY_DEVICE) {
        free(((allocation *)buffer)->data);
    } else if (kind != GANTRY_MEMORY_PINNED) {
        munmap(((allocation *)buffer)->data, ((allocation *)buffer)->bytes);
        close(((allocation *)buffer)->fd);
    }
    free(buffer);
}

static gantry_status map_file(const mock *self, int fd, uint64_t bytes, int flags, void **buffer)
{
    allocation *handle = malloc(sizeof *handle);
    char *data = handle ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, fd, 0) : MAP_FAILED;
    if (data == MAP_FAILED) {
        free(handle);
        return self->host->fail(GANTRY_ERROR_MEMORY, "out of shared memory");
    }
    *handle = (allocation){bytes, data, fd};
    *buffer = handle;
    return GANTRY_OK;
}

static gantry_status export_memory(void *context, gantry_shared_memory *shared, void **buffer)
{
    gantry_status status = enter(owner_of(context), "export");
    if (status != GANTRY_OK) {
        return status;
    }
    int fd = memfd_create("mock", MFD_CLOEXEC);
    shared->fd = shared->transport == GANTRY_TRANSPORT_OPAQUE_FD ? dup(fd) : -1;
    return map_file(owner_of(context), ftruncate(fd, (off_t)shared->bytes) ? -1 : fd, shared->bytes,
                    MAP_SHARED, buffer);
}

static gantry_status import_memory(void *context, const gantry_shared_memory *shared, void **buffer)
{
    mock *self = owner_of(context);
    gantry_status status = enter(self, "import");
    if (status != GANTRY_OK) {
        return status;
    }
    int fd = shared->transport == GANTRY_TRANSPORT_PEER
                 ? dup(((const allocation *)shared->buffer)->fd)
                 : shared->fd;
    int flags =
        number_setting(self->host, "BLANK_IMPORTS", 0) ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    return map_file(self, fd, shared->bytes, flags, buffer);
}

static gantry_status enqueue(device *target, const char *call, job work, gantry_event *done)
{
    gantry_status status = enter(target->owner, call);
    if (status != GANTRY_OK) {
        return status;
    }
    job **end = &target->queues[work.copy.queue];
    while (*end) {
        end = &(*end)->next;
    }
    *end = malloc(sizeof work);
    if (!*end) {
        return target->owner->host->fail(GANTRY_ERROR_MEMORY, "out of memory");
    }
    work.ticket = ++target->tickets;
    **end = work;
    *done = (gantry_event){work.copy.queue, work.ticket};
    return GANTRY_OK;
}

static gantry_status copy(void *context, const gantry_copy *request, gantry_event *done)
{
    if (request->offset + request->bytes > ((const allocation *)request->buffer)->bytes) {
        return owner_of(context)->host->fail(GANTRY_ERROR_DEVICE, "a copy leaves its buffer");
    }
    return enqueue(context, "copy", (job){.copy = *request}, done);
}

static gantry_status measure(void *context, const gantry_split *split, uint64_t *scratch_bytes)
{
    mock *self = owner_of(context);
    gantry_status status = enter(self, "measure");
    return status == GANTRY_OK ? self->cpu->measure(self->cpu_device, split, scratch_bytes)
                               : status;
}

static gantry_status compile(void *context, const gantry_split *split, void **compiled)
{
    mock *self = owner_of(context);
    gantry_status status = enter(self, "compile");
    if (status != GANTRY_OK) {
        return status;
    }
    program *made = malloc(sizeof *made + split->buffer_count * sizeof(void *));
    if (!made) {
        return self->host->fail(GANTRY_ERROR_MEMORY, "out of memory");
    }
    for (size_t i = 0; i < split->buffer_count; i++) {
        made->addresses[i] = ((const allocation *)split->buffers[i])->data;
    }
    made->split = *split;
    made->split.buffers = made->addresses;
    status = self->cpu->compile(self->cpu_device, &made->split, &made->inner);
    if (status == GANTRY_OK) {
        *compiled = made;
    } else {
        free(made);
    }
    return status;
}

static gantry_status launch(void *context, void *compiled, const gantry_launch *request,
                            gantry_event *done)
{
    job work = {.program = compiled, .cancel = request->cancel, .copy.after = request->after};
    return enqueue(context, "launch", work, done);
}

static void release(void *context, void *compiled)
{
    mock *self = owner_of(context);
    enter(self, "release");
    self->cpu->release(self->cpu_device, ((program *)compiled)->inner);
    free(compiled);
}

static gantry_status perform(const mock *self, const job *work)
{
    if (work->program) {
        /* The sizes come from the device's own memory, as a GPU's do. */
        void *const *buffers = work->program->addresses;
        gantry_launch request = {sizeof request,
                                 buffers,
                                 buffers[work->program->split.parameter_buffer],
                                 work->cancel,
                                 {GANTRY_QUEUE_COMPUTE, 0}};
        return self->cpu->launch(self->cpu_device, work->program->inner, &request, &request.after);
    }
    char *data = ((const allocation *)work->copy.buffer)->data + work->copy.offset;
    if (work->copy.direction == GANTRY_WITHIN_DEVICE) {
        memcpy(data, ((const allocation *)work->copy.source)->data + work->copy.source_offset,
               work->copy.bytes);
        return GANTRY_OK;
    }
    bool inward = work->copy.direction == GANTRY_TO_DEVICE;
    memcpy(inward ? data : work->copy.host, inward ? work->copy.host : data, work->copy.bytes);
    uint64_t dropped = (uint64_t)number_setting(self->host, "DROP_FROM", -1) - work->copy.offset;
    if (inward && dropped < work->copy.bytes) {
        memset(data + dropped, 0, work->copy.bytes - dropped);
    }
    return GANTRY_OK;
}

static gantry_status run_until(device *target, gantry_event event)
{
    gantry_status status = GANTRY_OK;
    for (job *work; (work = target->queues[event.queue]) && work->ticket <= event.ticket;
         free(work)) {
        target->queues[event.queue] = work->next;
        status = status == GANTRY_OK ? run_until(target, work->copy.after) : status;
        status = status == GANTRY_OK ? perform(target->owner, work) : status;
    }
    return status;
}

static gantry_status wait_for(void *context, gantry_event event, uint64_t timeout_ns)
{
    (void)timeout_ns;
    gantry_status status = run_until(context, event);
    return status == GANTRY_OK ? enter(owner_of(context), "wait") : status;
}

const gantry_plugin *gantry_plugin_entry(uint32_t abi_major, uint32_t abi_minor)
{
    static const char *const settings[] = {
        "DEVICES",
        "a letter for each device: g, i or s; anything else fails the probe",
        "REFUSE",
        "the numbers of the ops that it does not support",
        "PACKED",
        "0 if it reads no packed layout",
        "FUSE",
        "0 if it turns down every group",
        "LARGEST",
        "its largest allocation",
        "SPEED",
        "its bandwidth in GB/s, to which its FLOP/s are proportional",
        "CLASSES",
        "its specializations",
        "TAKEN",
        "bytes that other processes hold",
        "MAKE",
        "devices of different makes are different cards",
        "DROP_FROM",
        "uploads write zeros from this offset on, as some drivers do",
        "DIRECT",
        "a bit for each direct transport that it has",
        "BLANK_IMPORTS",
        "1 if imported memory is only zeros, as with some drivers",
        "FAIL_AT",
        "the call that fails, counted from 1",
        "FAIL_WITH",
        "the status that it gives",
        "CRASH_AT",
        "the call that writes its name to standard error and kills the process",
        NULL};
    static const gantry_plugin table = {
        .struct_size = sizeof table,
        .abi_major = GANTRY_ABI_MAJOR,
        .abi_minor = GANTRY_ABI_MINOR,
        .name = MOCK_NAME,
        .flags = GANTRY_PLUGIN_UNMAPPABLE | GANTRY_PLUGIN_ENDS_AT_EXIT,
        .settings = settings,
        .probe = probe,
        .supports = supports,
        .open = open_device,
        .close = close_device,
        .finish = finish,
        .allocate = allocate,
        .free = free_buffer,
        .copy = copy,
        .compile = compile,
        .launch = launch,
        .release = release,
        .measure = measure,
        .accepts_group = accepts_group,
        .wait = wait_for,
        .export_memory = export_memory,
        .import_memory = import_memory,
    };
    (void)abi_major, (void)abi_minor;
    return &table;
}
