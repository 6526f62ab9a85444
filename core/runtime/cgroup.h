#ifndef CORE_RUNTIME_CGROUP_H
#define CORE_RUNTIME_CGROUP_H

/* The tightest CPU quota on the process's control group or its ancestors, in CPUs; 0 if there is
 * none. hwloc reads only cpusets. `membership` is a file like /proc/self/cgroup, and `mount` is
 * where the groups are, in version 1 or 2. */
double cgroup_cpu_quota(const char *membership, const char *mount);

/* The same for memory, in bytes. Past it the kernel kills the process. */
double cgroup_memory_limit(const char *membership, const char *mount);

#endif
