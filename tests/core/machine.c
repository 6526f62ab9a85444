/* The topology, control groups, byte counts and the team of threads, through their own headers. */
#include "core/base/settings.h"
#include "core/runtime/cgroup.h"
#include "core/runtime/team.h"
#include "tests/core/fixtures.h"

#include <dirent.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TWO_SOCKETS "pack:2 [numa] l2:4(size=1048576) core:1 pu:2"

static topology synthetic(const char *description, const char *allowed)
{
    topology found = {.allowed = hwloc_bitmap_alloc()};
    ck_assert_int_eq(hwloc_topology_init(&found.machine), 0);
    ck_assert_int_eq(hwloc_topology_set_synthetic(found.machine, description), 0);
    ck_assert_int_eq(hwloc_topology_load(found.machine), 0);
    hwloc_bitmap_list_sscanf(found.allowed, allowed);
    return found;
}

static const struct {
    const char *machine;
    const char *allowed;
    double quota;
    int threads;
    int numa_nodes;
} machines[] = {
    {TWO_SOCKETS, "0-15", 0, 8, 2},   {TWO_SOCKETS, "0-1", 0, 1, 1},
    {TWO_SOCKETS, "1,3,9", 0, 3, 2},  {TWO_SOCKETS, "0-15", 2.5, 3, 2},
    {TWO_SOCKETS, "0-15", 0.1, 1, 2}, {TWO_SOCKETS, "8-11", 64, 2, 1},
    {"pu:6", "0-5", 0, 6, 1},
};

START_TEST(threads_follow_cores_affinity_and_quota)
{
    topology found = synthetic(machines[_i].machine, machines[_i].allowed);
    ck_assert_ok(topology_survey(&found, machines[_i].quota));
    ck_assert_int_eq(found.default_threads, machines[_i].threads);
    ck_assert_int_eq(found.numa_nodes, machines[_i].numa_nodes);
    topology_free(&found);
}
END_TEST

static void assert_member_runs_on(const topology *found, int member, int threads,
                                  const char *expected)
{
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    char text[64];
    ck_assert(topology_member_cpus(found, member, threads, cpus));
    hwloc_bitmap_list_snprintf(text, sizeof text, cpus);
    ck_assert_str_eq(text, expected);
    hwloc_bitmap_free(cpus);
}

START_TEST(members_spread_over_numa_nodes_in_blocks)
{
    topology found = synthetic(TWO_SOCKETS, "0-5,8-13");
    ck_assert_ok(topology_survey(&found, 0));
    ck_assert_uint_eq(found.l2_cache_bytes, 1 << 20);
    assert_member_runs_on(&found, 2, 6, "0-5");
    assert_member_runs_on(&found, 3, 6, "8-13");
    assert_member_runs_on(&found, 1, 2, "8-13");
    assert_member_runs_on(&found, 19, 20, "8-13");
    topology_free(&found);
}
END_TEST

START_TEST(a_device_is_near_the_node_that_the_kernel_names)
{
    topology found = synthetic(TWO_SOCKETS, "0-15");
    ck_assert_ok(topology_survey(&found, 0));
    ck_assert_int_eq(mkdir(test_path("0000:3b:00.0"), 0700), 0);
    write_text(test_path("0000:3b:00.0/numa_node"), "1\n");
    hwloc_obj_t node = hwloc_get_numanode_obj_by_os_index(found.machine, 1);
    ck_assert_ptr_eq(topology_node_near(&found, test_folder(), "0000:3B:00.0"), node);
    ck_assert_ptr_null(topology_node_near(&found, test_folder(), "0000:3c:00.0"));
    ck_assert_ptr_null(topology_node_near(&found, test_folder(), NULL));
    write_text(test_path("0000:3b:00.0/numa_node"), "-1\n");
    ck_assert_ptr_null(topology_node_near(&found, test_folder(), "0000:3b:00.0"));
    topology_free(&found);
}
END_TEST

static int memory_policy(void)
{
    int mode = -1;
    return syscall(SYS_get_mempolicy, &mode, NULL, 0, NULL, 0) == 0 ? mode : -1;
}

START_TEST(a_node_is_preferred_for_a_while_and_never_over_the_users_policy)
{
    if (memory_policy() != MPOL_DEFAULT) {
        test_skip("this process has a memory policy, or may not set one");
    }
    topology found = {0};
    ck_assert_ok(topology_probe(&found));
    hwloc_obj_t node = hwloc_get_obj_by_type(found.machine, HWLOC_OBJ_NUMANODE, 0);
    ck_assert(topology_prefer_node(&found, node));
    ck_assert(memory_policy() != MPOL_DEFAULT && memory_policy() != MPOL_BIND);
    ck_assert(!topology_prefer_node(&found, node));
    topology_leave_node(&found);
    ck_assert_int_eq(memory_policy(), MPOL_DEFAULT);
    topology_free(&found);
}
END_TEST

/* Cores 0 to 3 are of the first kind, 4 to 11 of the second. */
static const struct {
    const char *property;
    const char *values[2];
    const char *allowed;
    int threads;
    const char *cpus;
} kinds[] = {
    {"CoreType", {"IntelCore", "IntelAtom"}, "0-11", 4, "0-3"},
    {"CoreType", {"IntelCore", "IntelAtom"}, "6-11", 6, "6-11"},
    {"LinuxCapacity", {"1024", "400"}, "0-11", 4, "0-3"},
    {"FrequencyMaxMHz", {"1800", "3000"}, "0-11", 8, "4-11"},
    {"FrequencyMaxMHz", {"5200", "5000"}, "0-11", 12, "0-11"},
};

START_TEST(efficiency_cores_are_left_out_but_preferred_cores_are_no_kind)
{
    topology found = synthetic("core:12 pu:1", kinds[_i].allowed);
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    for (int kind = 0; kind < 2; kind++) {
        struct hwloc_info_s info = {(char *)kinds[_i].property, (char *)kinds[_i].values[kind]};
        hwloc_bitmap_list_sscanf(cpus, kind ? "4-11" : "0-3");
        ck_assert_int_eq(hwloc_cpukinds_register(found.machine, cpus, -1, 1, &info, 0), 0);
    }
    hwloc_bitmap_free(cpus);
    ck_assert_ok(topology_survey(&found, 0));
    ck_assert_int_eq(found.default_threads, kinds[_i].threads);
    assert_member_runs_on(&found, 1, found.default_threads, kinds[_i].cpus);
    assert_member_runs_on(&found, 1, 24, kinds[_i].allowed);
    topology_free(&found);
}
END_TEST

START_TEST(the_probe_sees_the_affinity)
{
    topology found = {0};
    ck_assert_ok(topology_probe(&found));
    /* All threads, since a sanitizer may have one of its own. */
    hwloc_bitmap_singlify(found.allowed);
    ck_assert_int_eq(hwloc_set_cpubind(found.machine, found.allowed, HWLOC_CPUBIND_PROCESS), 0);
    topology_free(&found);
    found = (topology){0};
    ck_assert_ok(topology_probe(&found));
    ck_assert_int_eq(found.default_threads, 1);
    topology_free(&found);
}
END_TEST

static double quota_of(const char *membership)
{
    write_text(test_path("membership"), membership);
    return cgroup_cpu_quota(test_path("membership"), test_folder());
}

START_TEST(the_tightest_quota_of_either_cgroup_version_counts)
{
    static const char *const folders[] = {"outer", "outer/inner", "cpu", "cpu/job", "memory"};
    for (int i = 0; i < COUNT(folders); i++) {
        ck_assert_int_eq(mkdir(test_path(folders[i]), 0700), 0);
    }
    ck_assert_double_eq(quota_of("0::/outer/inner\n"), 0);
    write_text(test_path("outer/inner/cpu.max"), "max 100000\n");
    write_text(test_path("outer/cpu.max"), "250000 100000\n");
    write_text(test_path("cpu.max"), "800000 100000\n");
    ck_assert_double_eq(quota_of("0::/outer/inner\n"), 2.5);
    ck_assert_double_eq(quota_of("0::/\n"), 8);
    ck_assert_double_eq(quota_of("0::/seen/only/by/the/host\n"), 8);

    write_text(test_path("cpu/cpu.cfs_quota_us"), "-1\n");
    write_text(test_path("cpu/cpu.cfs_period_us"), "100000\n");
    write_text(test_path("cpu/job/cpu.cfs_quota_us"), "25000\n");
    write_text(test_path("cpu/job/cpu.cfs_period_us"), "50000\n");
    ck_assert_double_eq(quota_of("5:cpuset:/\n4:cpu,cpuacct:/job\n"), 0.5);
    ck_assert_double_eq(quota_of("5:cpuset:/job\n4:cpu,cpuacct:/\nnonsense\n"), 0);

    const char *membership = test_path("membership");
    write_text(membership, "0::/outer/inner\n");
    write_text(test_path("outer/inner/memory.max"), "max\n");
    ck_assert_double_eq(cgroup_memory_limit(membership, test_folder()), 0);
    write_text(test_path("outer/memory.max"), "8589934592\n");
    ck_assert_double_eq(cgroup_memory_limit(membership, test_folder()), 0x1p33);
    write_text(membership, "4:cpu:/job\n3:memory:/job\n");
    write_text(test_path("memory/memory.limit_in_bytes"), "1048576\n");
    ck_assert_double_eq(cgroup_memory_limit(membership, test_folder()), 0x1p20);
}
END_TEST

START_TEST(byte_counts_are_read_as_people_write_them)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {{"512", 512},          {"512 B", 512},        {"3GiB", 3ULL << 30},
                {"3 gib", 3ULL << 30}, {"1.5GB", 1500000000}, {"2G", 2ULL << 30},
                {"4Mi", 4 << 20},      {".5k", 512}};
    static const char *const bad[] = {"",      "GiB",    "-1",  "1e9",
                                      "1.2.3", "3 GiBs", "3ib", "9999999TiB"};
    uint64_t bytes = 0;
    for (int i = 0; i < COUNT(good); i++) {
        ck_assert(parse_bytes(good[i].text, &bytes));
        ck_assert_uint_eq(bytes, good[i].bytes);
    }
    for (int i = 0; i < COUNT(bad); i++) {
        ck_assert_msg(!parse_bytes(bad[i], &bytes), "%s", bad[i]);
    }
}
END_TEST

enum { THREADS = 4, MOST_ITEMS = 300 };

typedef struct tally {
    team *team;
    int runs[MOST_ITEMS];
    atomic_int inside[THREADS];
    atomic_int clashes;
    atomic_int finished;
    atomic_bool stalled;
} tally;

static void count_item(void *context, size_t item, int member)
{
    tally *counts = context;
    counts->clashes += counts->inside[member]++;
    counts->runs[item]++;
    counts->inside[member]--;
}

static void with_team(void (*use)(tally *counts))
{
    topology found = {0};
    tally counts = {0};
    ck_assert_ok(topology_probe(&found));
    ck_assert_ok(team_create(&found, THREADS, &counts.team));
    use(&counts);
    team_stop(counts.team);
    free(counts.team);
    topology_free(&found);
}

static void run_many_loops(tally *counts)
{
    enum { ROUNDS = 20 };
    for (size_t loop = 0; loop < (size_t)ROUNDS * MOST_ITEMS; loop++) {
        team_run(counts->team, loop % MOST_ITEMS, count_item, counts);
    }
    for (int item = 0; item < MOST_ITEMS; item++) {
        ck_assert_int_eq(counts->runs[item], (intmax_t)ROUNDS * (MOST_ITEMS - 1 - item));
    }
    ck_assert_int_eq(counts->clashes, 0);
}

/* The first worker to take an item keeps it until all the others are done, as if its core had been
 * taken; the caller makes sure that one does. */
static void stall_one(void *context, size_t item, int member)
{
    tally *counts = context;
    (void)item;
    bool stalls = member && !atomic_exchange(&counts->stalled, true);
    while (stalls ? counts->finished < MOST_ITEMS - 1 : !counts->stalled) {
        usleep(1000);
    }
    counts->finished++;
}

static void run_past_a_stalled_worker(tally *counts)
{
    team_run(counts->team, MOST_ITEMS, stall_one, counts);
    ck_assert_int_eq(counts->finished, MOST_ITEMS);
}

static int sleeping_workers(void)
{
    int sleeping = 0;
    DIR *tasks = opendir("/proc/self/task");
    ck_assert_ptr_nonnull(tasks);
    for (const struct dirent *task; tasks && (task = readdir(tasks));) {
        char path[300];
        snprintf(path, sizeof path, "/proc/self/task/%s/stat", task->d_name);
        sleeping += task->d_name[0] != '.' && strstr(read_text(path), "(gantry-worker) S");
    }
    if (tasks) {
        closedir(tasks);
    }
    return sleeping;
}

static void let_workers_sleep_and_wake(tally *counts)
{
    team_run(counts->team, MOST_ITEMS, count_item, counts);
    while (sleeping_workers() < THREADS - 1) {
        usleep(1000);
    }
    run_past_a_stalled_worker(counts);
}

static void (*const team_uses[])(tally *) = {run_many_loops, run_past_a_stalled_worker,
                                             let_workers_sleep_and_wake};

START_TEST(the_team_runs_each_item_once)
{
    with_team(team_uses[_i]);
}
END_TEST

/* Every item waits until both workers of the second node have come. */
static void note_member(void *context, size_t item, int member)
{
    atomic_int *members = context;
    (void)item;
    *members |= 1 << member;
    while (*members >> 2 != 3) {
        usleep(1000);
    }
}

START_TEST(workers_of_other_nodes_sit_a_loop_out)
{
    topology found = synthetic(TWO_SOCKETS, "0-15");
    team *workers = NULL;
    atomic_int members = 0;
    ck_assert_ok(topology_survey(&found, 0));
    ck_assert_ok(team_create(&found, THREADS, &workers));
    team_run_near(workers, hwloc_get_numanode_obj_by_os_index(found.machine, 1), MOST_ITEMS,
                  note_member, &members);
    ck_assert_int_eq(members | 1, 1 | 1 << 2 | 1 << 3);
    team_stop(workers);
    free(workers);
    topology_free(&found);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = new_suite("machine", &suite);
    tcase_add_loop_test(tests, threads_follow_cores_affinity_and_quota, 0, COUNT(machines));
    tcase_add_test(tests, members_spread_over_numa_nodes_in_blocks);
    tcase_add_loop_test(tests, efficiency_cores_are_left_out_but_preferred_cores_are_no_kind, 0,
                        COUNT(kinds));
    tcase_add_test(tests, a_device_is_near_the_node_that_the_kernel_names);
    tcase_add_test(tests, a_node_is_preferred_for_a_while_and_never_over_the_users_policy);
    tcase_add_test(tests, workers_of_other_nodes_sit_a_loop_out);
    tcase_add_test(tests, the_probe_sees_the_affinity);
    tcase_add_test(tests, the_tightest_quota_of_either_cgroup_version_counts);
    tcase_add_test(tests, byte_counts_are_read_as_people_write_them);
    tcase_add_loop_test(tests, the_team_runs_each_item_once, 0, COUNT(team_uses));
    return suite;
}
