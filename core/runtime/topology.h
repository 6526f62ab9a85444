/* What the machine offers this process: cores, NUMA nodes and memory. */
#ifndef CORE_RUNTIME_TOPOLOGY_H
#define CORE_RUNTIME_TOPOLOGY_H

#include <gantry/gantry.h>

#include <hwloc.h>

typedef struct topology {
    hwloc_topology_t machine;
    hwloc_bitmap_t allowed; /* by affinity and cpuset */
    hwloc_bitmap_t fast;    /* the allowed ones, without efficiency cores */
    int cores;              /* physical, among the allowed */
    int fast_cores;
    int default_threads;
    int numa_nodes;
    uint64_t memory_bytes;
    uint64_t l1_cache_bytes;
    uint64_t l2_cache_bytes;
    const char *processor;
} topology;

/* `found` starts zeroed, and needs topology_free() even after a failure. */
gantry_status topology_probe(topology *found);

/* The second half of the probe: `machine` and `allowed` are set. `quota` is in CPUs, or 0. */
gantry_status topology_survey(topology *found, double quota);

/* Where one of a team's threads should run: on fast cores, within one NUMA node. Neighbours share a
 * node, as they share neighbouring data. Cores are left to the kernel, which sees other processes.
 */
bool topology_member_cpus(const topology *found, int member, int threads, hwloc_bitmap_t cpus);

/* The NUMA node next to a PCI device; NULL if it is unknown, or the only one. `folder` lists the
 * devices, as /sys/bus/pci/devices does. */
hwloc_obj_t topology_node_near(const topology *found, const char *folder, const char *pci_address);

/* Makes this thread's new memory come from `node`, unless that is NULL or the user chose a policy.
 * After true, call topology_leave_node(). */
bool topology_prefer_node(const topology *found, hwloc_obj_t node);
void topology_leave_node(const topology *found);

/* Whether the kernel offers this process any way to a GPU. Starts no driver. */
bool topology_has_gpu(void);

void topology_free(topology *found);

#endif
