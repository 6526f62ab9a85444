#include "core/runtime/topology.h"

#include "core/base/arena.h"
#include "core/base/status.h"
#include "core/runtime/cgroup.h"

#include <ctype.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Kinds that differ by less are one design at several clock rates, as with preferred cores. */
#define SLOW_KIND_SHARE 0.7

#define OWN_GROUPS "/proc/self/cgroup"
#define GROUP_MOUNT "/sys/fs/cgroup"

static hwloc_obj_type_t core_type(const topology *found)
{
    return hwloc_get_nbobjs_by_type(found->machine, HWLOC_OBJ_CORE) > 0 ? HWLOC_OBJ_CORE
                                                                        : HWLOC_OBJ_PU;
}

static hwloc_obj_t next_within(const topology *found, hwloc_obj_type_t type,
                               hwloc_const_bitmap_t cpus, hwloc_obj_t previous)
{
    return hwloc_get_next_obj_covering_cpuset_by_type(found->machine, cpus, type, previous);
}

static int count_within(const topology *found, hwloc_obj_type_t type, hwloc_const_bitmap_t cpus)
{
    int count = 0;
    for (hwloc_obj_t object = NULL; (object = next_within(found, type, cpus, object));) {
        count++;
    }
    return count;
}

/* A figure to compare kinds by, or 0 if there is none. Sets `cpus` to the kind's allowed ones. */
static double kind_speed(const topology *found, unsigned kind, hwloc_bitmap_t cpus)
{
    unsigned count = 0;
    struct hwloc_info_s *infos = NULL;
    hwloc_cpukinds_get_info(found->machine, kind, cpus, NULL, &count, &infos, 0);
    hwloc_bitmap_and(cpus, cpus, found->allowed);
    double frequency = 0;
    double capacity = 0;
    bool is_atom = false;
    for (unsigned i = 0; i < count; i++) {
        if (strcmp(infos[i].name, "FrequencyMaxMHz") == 0) {
            frequency = (double)strtol(infos[i].value, NULL, 10);
        } else if (strcmp(infos[i].name, "LinuxCapacity") == 0) {
            capacity = (double)strtol(infos[i].value, NULL, 10);
        }
        is_atom |= strcmp(infos[i].value, "IntelAtom") == 0;
    }
    double speed = (capacity > 0 ? capacity : fmax(frequency, 1)) * (is_atom ? 0.5 : 1);
    return hwloc_bitmap_iszero(cpus) ? 0 : speed;
}

static gantry_status find_fast_cores(topology *found)
{
    found->fast = hwloc_bitmap_dup(found->allowed);
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    int kinds = found->fast && cpus ? hwloc_cpukinds_get_nr(found->machine, 0) : -1;
    double best = 0;
    for (int kind = 0; kind < kinds; kind++) {
        best = fmax(best, kind_speed(found, (unsigned)kind, cpus));
    }
    for (int kind = 0; kind < kinds; kind++) {
        if (kind_speed(found, (unsigned)kind, cpus) < SLOW_KIND_SHARE * best) {
            hwloc_bitmap_andnot(found->fast, found->fast, cpus);
        }
    }
    hwloc_bitmap_free(cpus);
    return kinds < 0 ? OUT_OF_MEMORY() : GANTRY_OK;
}

static uint64_t cache_bytes_of_a_core(const topology *found, hwloc_obj_type_t level)
{
    hwloc_obj_t cache = next_within(found, level, found->fast, NULL);
    int sharers = cache ? count_within(found, core_type(found), cache->cpuset) : 0;
    return sharers ? cache->attr->cache.size / (uint64_t)sharers : 0;
}

gantry_status topology_survey(topology *found, double quota)
{
    TRY(find_fast_cores(found));
    found->cores = count_within(found, core_type(found), found->allowed);
    found->fast_cores = count_within(found, core_type(found), found->fast);
    found->numa_nodes = count_within(found, HWLOC_OBJ_NUMANODE, found->allowed);
    found->default_threads =
        (int)fmax(1, fmin(found->fast_cores, quota > 0 ? ceil(quota) : INFINITY));
    found->memory_bytes = hwloc_get_root_obj(found->machine)->total_memory;
    found->l1_cache_bytes = cache_bytes_of_a_core(found, HWLOC_OBJ_L1CACHE);
    found->l2_cache_bytes = cache_bytes_of_a_core(found, HWLOC_OBJ_L2CACHE);

    hwloc_obj_t package = next_within(found, HWLOC_OBJ_PACKAGE, found->allowed, NULL);
    const char *model = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    found->processor = model ? model : "CPU";
    return GANTRY_OK;
}

gantry_status topology_probe(topology *found)
{
    /* The first of these would start GPU drivers; x86 moves the caller from core to core. */
    static const char *const unwanted[] = {"opencl",    "cuda", "nvml", "rsmi",
                                           "levelzero", "gl",   "x86"};
    found->allowed = hwloc_bitmap_alloc();
    if (!found->allowed || hwloc_topology_init(&found->machine) != 0) {
        return OUT_OF_MEMORY();
    }
    for (size_t i = 0; i < sizeof unwanted / sizeof *unwanted; i++) {
        hwloc_topology_set_components(found->machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[i]);
    }
    if (hwloc_topology_load(found->machine) != 0) {
        return FAIL(GANTRY_ERROR_DEVICE, "hwloc cannot probe the machine: %s", strerror(errno));
    }
    hwloc_const_bitmap_t usable = hwloc_topology_get_allowed_cpuset(found->machine);
    if (hwloc_get_cpubind(found->machine, found->allowed, HWLOC_CPUBIND_PROCESS) != 0) {
        hwloc_bitmap_fill(found->allowed);
    }
    hwloc_bitmap_and(found->allowed, found->allowed, usable);
    TRY(topology_survey(found, cgroup_cpu_quota(OWN_GROUPS, GROUP_MOUNT)));
    uint64_t limit = (uint64_t)cgroup_memory_limit(OWN_GROUPS, GROUP_MOUNT);
    found->memory_bytes = limit ? smaller(found->memory_bytes, limit) : found->memory_bytes;
    return GANTRY_OK;
}

bool topology_member_cpus(const topology *found, int member, int threads, hwloc_bitmap_t cpus)
{
    bool crowded = threads > found->fast_cores;
    hwloc_const_bitmap_t pool = crowded ? found->allowed : found->fast;
    hwloc_obj_t core = next_within(found, core_type(found), pool, NULL);
    int cores = crowded ? found->cores : found->fast_cores;
    for (int skipped = 0; core && skipped < member * cores / threads; skipped++) {
        core = next_within(found, core_type(found), pool, core);
    }
    hwloc_obj_t node = core ? next_within(found, HWLOC_OBJ_NUMANODE, core->cpuset, NULL) : NULL;
    return hwloc_bitmap_and(cpus, pool, node ? node->cpuset : pool) == 0;
}

hwloc_obj_t topology_node_near(const topology *found, const char *folder, const char *pci_address)
{
    if (found->numa_nodes < 2 || !pci_address) {
        return NULL;
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/numa_node", folder, pci_address);
    for (char *at = path + strnlen(folder, sizeof path - 1); *at; at++) {
        *at = (char)tolower((unsigned char)*at);
    }
    FILE *file = fopen(path, "re");
    if (!file) {
        return NULL;
    }
    char text[16];
    long index = fgets(text, sizeof text, file) ? strtol(text, NULL, 10) : -1;
    fclose(file);
    hwloc_obj_t node =
        index < 0 ? NULL : hwloc_get_numanode_obj_by_os_index(found->machine, (unsigned)index);
    return node && hwloc_bitmap_intersects(node->cpuset, found->allowed) ? node : NULL;
}

bool topology_prefer_node(const topology *found, hwloc_obj_t node)
{
    int flags = HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET;
    hwloc_bitmap_t current = node ? hwloc_bitmap_alloc() : NULL;
    hwloc_membind_policy_t policy;
    /* Without HWLOC_MEMBIND_STRICT, a node that is full gives way to the others. */
    bool prefers = current && hwloc_get_membind(found->machine, current, &policy, flags) == 0 &&
                   policy == HWLOC_MEMBIND_FIRSTTOUCH &&
                   hwloc_set_membind(found->machine, node->nodeset, HWLOC_MEMBIND_BIND, flags) == 0;
    hwloc_bitmap_free(current);
    return prefers;
}

void topology_leave_node(const topology *found)
{
    hwloc_set_membind(found->machine, hwloc_topology_get_topology_nodeset(found->machine),
                      HWLOC_MEMBIND_DEFAULT, HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET);
}

bool topology_has_gpu(void)
{
    /* Rather than hwloc's view of PCI, which lacks on-chip GPUs and those of WSL, and shows cards
     * that a container cannot open. */
    glob_t nodes;
    int result = glob("/dev/{dri/render,nvidia,nvhost,nvgpu,kfd,dxg,mali,kgsl,galcore,pvr,accel}*",
                      GLOB_BRACE | GLOB_NOSORT, NULL, &nodes);
    if (result == 0) {
        globfree(&nodes);
    }
    return result != GLOB_NOMATCH;
}

void topology_free(topology *found)
{
    hwloc_bitmap_free(found->allowed);
    hwloc_bitmap_free(found->fast);
    if (found->machine) {
        hwloc_topology_destroy(found->machine);
    }
    *found = (topology){0};
}
