/* The CPU backend: runs every primitive, in host memory, on the host's team of threads. */
#include "plugins/cpu/isa.h"
#include "plugins/cpu/windows.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Typical of a core and of a socket: enough to compare the CPU with other devices. */
#define CYCLES_PER_SECOND 3e9
#define CORE_BYTES_PER_SECOND 15e9
#define SOCKET_BYTES_PER_SECOND 150e9

typedef struct program {
    uint32_t scratch_buffer;
    size_t step_count;
    cpu_step steps[];
} program;

static gantry_status out_of_memory(const gantry_host *host)
{
    return host->fail(GANTRY_ERROR_MEMORY, "the cpu plugin ran out of memory");
}

static gantry_status probe(const gantry_host *host, void **state)
{
    static const char *const layouts[] = {GANTRY_LAYOUT_NAME, NULL};
    const cpu_isa *isa;
    gantry_status status = cpu_choose_isa(host, &isa);
    if (status != GANTRY_OK) {
        return status;
    }
    cpu_device *device = calloc(1, sizeof *device);
    if (!device) {
        return out_of_memory(host);
    }
    device->host = host;
    isa->add_kernels(&device->kernels);
    bool has_small_cache = host->l1_cache_bytes > 0 && host->l1_cache_bytes <= 32 << 10;
    device->fetching = has_small_cache                   ? CPU_FETCH_STREAMS
                       : host->l2_cache_bytes >= 2 << 20 ? CPU_FETCH_NEAR
                                                         : CPU_FETCH_NEXT;
    snprintf(device->description, sizeof device->description, "%.128s (%s)", host->processor,
             isa->name);
    double cycles = CYCLES_PER_SECOND * host->threads;
    double bandwidth = CORE_BYTES_PER_SECOND * host->threads;
    gantry_capabilities capabilities = {.struct_size = sizeof capabilities,
                                        .description = device->description,
                                        .kind = GANTRY_DEVICE_CPU,
                                        .memory_bytes = host->memory_bytes,
                                        .largest_allocation = host->memory_bytes,
                                        .compute_units = (uint32_t)host->threads,
                                        .bytes_per_second = bandwidth < SOCKET_BYTES_PER_SECOND
                                                                ? bandwidth
                                                                : SOCKET_BYTES_PER_SECOND,
                                        .flops = cycles * isa->f32_flops,
                                        .half_flops = cycles * isa->f32_flops,
                                        .int8_flops = cycles * isa->int8_flops,
                                        .dtypes = GANTRY_DTYPES_DENSE,
                                        .layouts = layouts};
    status = host->add_device(host, &capabilities, device);
    if (status != GANTRY_OK) {
        free(device);
        return status;
    }
    *state = device;
    return GANTRY_OK;
}

static cpu_prepare *find_preparer(gantry_op op)
{
    switch (op) {
    case GANTRY_OP_IOTA:
        return cpu_prepare_iota;
    case GANTRY_OP_REDUCE:
    case GANTRY_OP_SCAN:
        return cpu_prepare_reduction;
    case GANTRY_OP_GATHER:
    case GANTRY_OP_SCATTER:
        return cpu_prepare_indexing;
    case GANTRY_OP_MATMUL:
    case GANTRY_OP_CONVOLUTION:
    case GANTRY_OP_POOL:
        return cpu_prepare_matmul;
    case GANTRY_OP_SOFTMAX:
    case GANTRY_OP_RMS_NORM:
    case GANTRY_OP_LAYER_NORM:
    case GANTRY_OP_ROPE:
        return cpu_prepare_rows;
    case GANTRY_OP_ATTENTION:
        return cpu_prepare_attention;
    case GANTRY_OP_SUMMARY:
        return cpu_prepare_summary;
    default:
        return cpu_prepare_map;
    }
}

static bool supports(void *context, const gantry_node *node)
{
    const cpu_device *device = context;
    bool known = (unsigned)node->op < GANTRY_OP_LIMIT && node->output->dtype <= GANTRY_BOOL;
    bool in_f32 = cpu_wide_dtype(node->output->dtype) == GANTRY_F32;
    bool packed = false;
    for (int i = 0; i < node->input_count; i++) {
        known &= node->inputs[i]->dtype <= GANTRY_BOOL;
        in_f32 &= cpu_wide_dtype(node->inputs[i]->dtype) == GANTRY_F32;
        packed |= node->inputs[i]->layout != NULL;
    }
    if (!known) {
        return false;
    }
    cpu_prepare *prepare = find_preparer(node->op);
    gantry_dtype dtype;
    if (prepare == cpu_prepare_map) {
        return node->op == GANTRY_OP_COPY ||
               (node->input_count > 0 && cpu_find_map_kernel(&device->kernels, node, &dtype));
    }
    if (prepare == cpu_prepare_summary) {
        return cpu_supports_summary(node);
    }
    if (prepare == cpu_prepare_rows || prepare == cpu_prepare_attention) {
        return in_f32 && node->output->rank > 0;
    }
    if (cpu_is_windowed(node->op)) {
        return in_f32 && cpu_supports_windows(node);
    }
    return prepare != cpu_prepare_matmul || in_f32 || !packed;
}

static bool accepts_group(void *device, const gantry_group *group)
{
    (void)device;
    return group->kind == GANTRY_GROUP_MAP ||
           (group->kind == GANTRY_GROUP_MATMUL && cpu_accepts_matmul_group(group));
}

static gantry_status prepare_step(const cpu_device *device, const gantry_group *group,
                                  cpu_step *step)
{
    *step = (cpu_step){.group = group};
    gantry_op op = group->nodes[group->prologue_count]->op;
    return find_preparer(op)(device, step) ? GANTRY_OK : out_of_memory(device->host);
}

static gantry_status measure(void *context, const gantry_split *split, uint64_t *scratch_bytes)
{
    const cpu_device *device = context;
    int64_t largest = 0;
    for (size_t i = 0; i < split->group_count; i++) {
        cpu_step step;
        gantry_status status = prepare_step(device, split->groups[i], &step);
        if (status != GANTRY_OK) {
            return status;
        }
        free(step.state);
        cpu_reserve(&step.shared_bytes, device->host->threads, step.member_bytes);
        largest = cpu_max(largest, step.shared_bytes);
    }
    /* Never nothing, so that a launch always has an address for it. */
    *scratch_bytes = (uint64_t)cpu_max(largest, 1);
    return GANTRY_OK;
}

static void release(void *device, void *compiled)
{
    (void)device;
    program *list = compiled;
    for (size_t i = 0; i < list->step_count; i++) {
        free(list->steps[i].state);
    }
    free(list);
}

static gantry_status compile(void *context, const gantry_split *split, void **compiled)
{
    const cpu_device *device = context;
    program *list = malloc(sizeof *list + split->group_count * sizeof(cpu_step));
    if (!list) {
        return out_of_memory(device->host);
    }
    *list = (program){.scratch_buffer = split->scratch_buffer};
    for (size_t i = 0; i < split->group_count; i++, list->step_count++) {
        gantry_status status = prepare_step(device, split->groups[i], &list->steps[i]);
        if (status != GANTRY_OK) {
            release(context, list);
            return status;
        }
    }
    *compiled = list;
    return GANTRY_OK;
}

static gantry_status report_bad_index(const cpu_run *run)
{
    const gantry_node *node = run->bad_node;
    return run->device->host->fail(
        GANTRY_ERROR_INDEX, "%s%s%s: index %" PRId64 " is out of range for an axis of %" PRId64,
        node->op == GANTRY_OP_GATHER ? "gather" : "scatter", node->name[0] ? " " : "", node->name,
        run->bad_index, run->bad_extent);
}

static gantry_status launch(void *context, void *compiled, const gantry_launch *request,
                            gantry_event *done)
{
    (void)done;
    const cpu_device *device = context;
    const program *list = compiled;
    cpu_run run = {.device = device,
                   .kernels = &device->kernels,
                   .launch = request,
                   .scratch = request->buffers[list->scratch_buffer]};
    for (run.step = list->steps; run.step < list->steps + list->step_count; run.step++) {
        run.step->run(&run);
        if (gantry_launch_cancelled(request)) {
            return device->host->fail(GANTRY_ERROR_CANCELLED, "the run was cancelled");
        }
        if (atomic_load_explicit(&run.failed, memory_order_relaxed)) {
            return report_bad_index(&run);
        }
    }
    return GANTRY_OK;
}

const gantry_plugin *gantry_plugin_entry(uint32_t abi_major, uint32_t abi_minor)
{
    static const char *const settings[] = {
        "ISA", "instruction set: " CPU_ISA_NAMES " (default: the processor's best)", NULL};
    static const gantry_plugin plugin = {.struct_size = sizeof plugin,
                                         .abi_major = GANTRY_ABI_MAJOR,
                                         .abi_minor = GANTRY_ABI_MINOR,
                                         .name = "cpu",
                                         .flags = GANTRY_PLUGIN_UNMAPPABLE,
                                         .settings = settings,
                                         .probe = probe,
                                         .supports = supports,
                                         .finish = free,
                                         .compile = compile,
                                         .launch = launch,
                                         .release = release,
                                         .measure = measure,
                                         .accepts_group = accepts_group,
                                         .choose_form = cpu_choose_form,
                                         .prepare = cpu_prepare_weights};
    (void)abi_minor;
    return abi_major == GANTRY_ABI_MAJOR ? &plugin : NULL;
}
