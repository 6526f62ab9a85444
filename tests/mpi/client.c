/* Rank 0 of the jobs that jobs.c starts, a case for each. Tests share the process and its runtime,
 * as MPI starts only once. */
#include "plugins/mpi/wire.h"
#include "tests/core/chains.h"
#include "tests/core/mixes.h"

#include <gantry/fold.h>

#include <mpi.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* In the case "devices". Rank 2 has a mock GPU and a CPU. */
#define REMOTE_CPU "mpi:0"
#define REMOTE_GPU "mpi:1"
#define CPU_BESIDE_GPU "mpi:2"

enum { MIXES = 60 };

static gantry_runtime *runtime;

/* ---- What the plugin sends, seen through MPI's profiling interface ---- */

static atomic_size_t bytes_sent;
static atomic_size_t round_trips; /* waits for a reply that had a command before them */
static atomic_bool has_sent;
static _Thread_local MPI_Request sending;

GANTRY_API int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag,
                         MPI_Comm comm, MPI_Request *request)
{
    bytes_sent += (size_t)count;
    has_sent = true;
    int code = PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
    sending = *request;
    return code;
}

GANTRY_API int MPI_Test(MPI_Request *request, int *flag, MPI_Status *status)
{
    bool is_send = *request == sending;
    round_trips += !is_send && atomic_exchange(&has_sent, false);
    int code = PMPI_Test(request, flag, status);
    sending = is_send && *flag ? MPI_REQUEST_NULL : sending;
    return code;
}

/* ---- Fixtures ---- */

static void start(const char *const *settings)
{
    setenv("GANTRY_BACKENDS", "-cuda,-opencl,-vulkan", 1);
    gantry_runtime_options options = {.struct_size = sizeof options, .settings = settings};
    ck_assert_ok(gantry_runtime_create(&options, &runtime));
}

static void start_plain(void)
{
    start(SETTINGS(PLAIN_CPU, "GANTRY_MPI_LATENCY=5", "GANTRY_MPI_BANDWIDTH=100000"));
}

static void stop(void)
{
    gantry_release(runtime);
    runtime = NULL;
}

static gantry_scheduler *scheduler_on(const char *devices)
{
    gantry_scheduler *scheduler = NULL;
    ck_assert_ok(gantry_scheduler_create(runtime, devices, &scheduler));
    return scheduler;
}

/* Releases the graph. */
static gantry_plan *plan_alone(const char *devices, gantry_graph *graph)
{
    gantry_scheduler *scheduler = scheduler_on(devices);
    gantry_plan *plan = plan_on(scheduler, graph);
    gantry_release(scheduler);
    gantry_release(graph);
    return plan;
}

static void assert_chain_runs(const char *devices, const char *expected)
{
    gantry_plan *plans[] = {plan_alone(devices, chain_graph(8)), plan_alone("cpu", chain_graph(8))};
    ck_assert_str_eq(split_devices(plans[0]), expected);
    for (int i = 0; i < 2; i++) {
        write_rows(plans[i], 3);
        ck_assert_ok(gantry_plan_run(plans[i]));
    }
    assert_close(plans[0], plans[1], (size_t)3 * WIDTH);
    gantry_release(plans[0]);
    gantry_release(plans[1]);
}

static const gantry_capabilities *capabilities_of(const char *name)
{
    const gantry_runtime_info *info;
    ck_assert_ok(gantry_runtime_describe(runtime, &info));
    for (size_t i = 0; i < info->device_count; i++) {
        if (strcmp(info->devices[i]->name, name) == 0) {
            return info->devices[i]->capabilities;
        }
    }
    return NULL;
}

static void assert_new_runtime_fails(const char *reason)
{
    gantry_runtime *later = NULL;
    gantry_runtime_options options = {sizeof options, .settings = SETTINGS("GANTRY_BACKENDS=mpi")};
    ck_assert_fails(gantry_runtime_create(&options, &later), GANTRY_ERROR_DEVICE, reason);
}

/* Of the job's first server. */
static pid_t server_process(void)
{
    return (pid_t)strtol(read_text(getenv("SERVER_PID_FILE")), NULL, 10);
}

/* ---- Devices ---- */

START_TEST(devices_have_their_own_capabilities)
{
    const gantry_capabilities *own = capabilities_of("cpu:0");
    const gantry_capabilities *cpu = capabilities_of(REMOTE_CPU);
    const gantry_capabilities *gpu = capabilities_of(REMOTE_GPU);
    ck_assert(cpu && gpu && capabilities_of(CPU_BESIDE_GPU) && !capabilities_of("mpi:3"));
    ck_assert_int_eq(cpu->kind, GANTRY_DEVICE_CPU);
    ck_assert_double_eq(cpu->flops, own->flops);
    ck_assert_uint_eq(cpu->memory_bytes, 64 << 20);
    ck_assert_str_eq(cpu->layouts[0], own->layouts[0]);
    ck_assert_double_eq_tol(cpu->link_seconds, 5e-6, 1e-12);
    ck_assert_double_eq_tol(cpu->link_bytes_per_second, 12.5e9, 1);
    ck_assert_int_eq(gpu->kind, GANTRY_DEVICE_GPU);
    ck_assert_double_eq(gpu->bytes_per_second, 1e12);
    ck_assert_ptr_nonnull(strstr(gpu->description, "Mock device, mock:0 of rank 2 on "));
}
END_TEST

START_TEST(a_remote_device_is_used_only_if_it_helps)
{
    assert_chain_runs(NULL, REMOTE_GPU);
    assert_chain_runs("-" REMOTE_GPU ",-" CPU_BESIDE_GPU, "cpu:0");
}
END_TEST

START_TEST(pinned_graphs_give_the_plain_results)
{
    gantry_scheduler *plain = scheduler_on("cpu");
    gantry_scheduler *mixed = scheduler_on(_i & 1 ? "mpi" : NULL);
    gantry_scheduler_options options = options_of(mixed);
    options.level = _i % 5 < 2 ? (gantry_level)(_i % 5) : options.level;
    options.offload_min_batch = 2;
    ck_assert_ok(gantry_scheduler_set_options(mixed, &options));
    assert_mix_runs_like_plain(_i, mixed, _i & 2 ? REMOTE_CPU : CPU_BESIDE_GPU, REMOTE_GPU, plain);
    gantry_release(mixed);
    gantry_release(plain);
}
END_TEST

START_TEST(a_step_sends_only_activations_in_one_round_trip_a_split)
{
    static const char *const stages[] = {REMOTE_CPU, REMOTE_GPU, REMOTE_CPU};
    gantry_scheduler *scheduler = scheduler_on(NULL);
    gantry_graph *graph = new_graph();
    gantry_value *x = batch_input(graph);
    for (int i = 0; i < COUNT(stages); i++) {
        x = gantry_linear(graph, x, random_array(graph, (uint64_t)i, SHAPE(WIDTH, WIDTH)));
        ck_assert_ok(gantry_scheduler_pin(scheduler, x, stages[i]));
    }
    gantry_output(graph, "y", x);
    bytes_sent = 0;
    gantry_plan *plans[] = {plan_on(scheduler, graph), plan_on(scheduler, graph)};
    ck_assert_ok(gantry_plan_compile(plans[0]));
    ck_assert_ok(gantry_plan_compile(plans[1]));
    ck_assert_uint_eq(bytes_sent / MATRIX_BYTES, COUNT(stages));

    write_rows(plans[1], 1);
    ck_assert_str_eq(split_devices(plans[1]), REMOTE_CPU " " REMOTE_GPU " " REMOTE_CPU);
    bytes_sent = round_trips = 0;
    ck_assert_ok(gantry_plan_run(plans[1]));
    ck_assert_uint_eq(round_trips, COUNT(stages));
    ck_assert_uint_lt(bytes_sent, COUNT(stages) * (WIDTH * sizeof(float) + 512));
    gantry_release(plans[0]);
    gantry_release(plans[1]);
    gantry_release(graph);
    gantry_release(scheduler);
}
END_TEST

/* Adds 1 to the row of a state that "row" names, and gives the sum of the state. */
static gantry_graph *counter_graph(void)
{
    gantry_graph *graph = new_graph();
    gantry_value *row = gantry_input(graph, "row", GANTRY_I32, SHAPE(1));
    gantry_value *counts = gantry_state(graph, "counts", GANTRY_F32, SHAPE(1 << 20, 1));
    gantry_value *next =
        BINARY(ADD, gantry_name(graph, gantry_gather(graph, counts, row, 0), "count"),
               gantry_scalar(graph, GANTRY_F32, 1));
    counts = gantry_update_rows(graph, counts, row, next);
    gantry_output(graph, "sum", gantry_reduce(graph, GANTRY_REDUCE_SUM, counts, 3, false));
    return graph;
}

static gantry_status count_in(gantry_plan *plan, int32_t row, float expected)
{
    ck_assert_ok(gantry_plan_write(plan, "row", &row, sizeof row));
    TRY(gantry_plan_run(plan));
    ck_assert_float_eq(*float_result(plan, "sum", 1), expected);
    return GANTRY_OK;
}

START_TEST(state_is_a_schedulers_own_and_a_remote_error_is_a_status)
{
    const char *device = _i ? REMOTE_GPU : REMOTE_CPU;
    gantry_scheduler *scheduler = scheduler_on(device);
    gantry_graph *graph = counter_graph();
    bytes_sent = 0;
    gantry_plan *plan = plan_on(scheduler, graph);
    gantry_plan *stranger = plan_alone(device, counter_graph());
    ck_assert_ok(count_in(plan, 7, 1));
    ck_assert_ok(count_in(stranger, 7, 1));
    gantry_release(plan);
    plan = plan_on(scheduler, graph);
    ck_assert_ok(count_in(plan, 8, 2));

    ck_assert_fails(count_in(plan, -1, 0), GANTRY_ERROR_INDEX,
                    _i ? "mpi:1: rank 2: mock:0: gather count: index -1" : "mpi:0: rank 1: cpu:0");
    ck_assert_fails(count_in(plan, 0, 0), GANTRY_ERROR_STATE, "counts");
    ck_assert_ok(gantry_scheduler_clear_state(scheduler));
    ck_assert_ok(count_in(plan, 7, 1));
    ck_assert_ok(count_in(stranger, 7, 2));
    ck_assert_uint_lt(bytes_sent, 64 << 10); /* no zeros */
    gantry_release(stranger);
    gantry_release(plan);
    gantry_release(graph);
    gantry_release(scheduler);
}
END_TEST

START_TEST(a_fold_is_shared_with_remote_devices)
{
    enum { VALUES = 1 << 16 };
    static float data[VALUES];
    for (int i = 0; i < VALUES; i++) {
        data[i] = (float)(i % 4);
    }
    gantry_source source = {sizeof source, GANTRY_F32, SHAPE(VALUES), .data = data};
    gantry_fold_options options = {sizeof options, GANTRY_FOLD_BIT(GANTRY_FOLD_VAR),
                                   .devices = "mpi,-cpu", .chunk_bytes = 16 << 10};
    gantry_fold *fold = NULL;
    ck_assert_ok(gantry_fold_run(runtime, &source, &options, &fold));
    const gantry_fold_info *info = gantry_fold_describe(fold);
    ck_assert_double_eq_tol(*(const double *)info->values[GANTRY_FOLD_VAR], 1.25, 1e-9);
    ck_assert_pstr_eq(info->fallback_reason, NULL);
    gantry_release(fold);
}
END_TEST

START_TEST(threads_share_a_rank)
{
    static const char *const devices[] = {"cpu", REMOTE_CPU, REMOTE_GPU, CPU_BESIDE_GPU};
    gantry_plan *plans[COUNT(devices)];
    for (int i = 0; i < COUNT(devices); i++) {
        plans[i] = plan_alone(devices[i], chain_graph(1));
    }
    for (size_t rows = 1; rows <= MOST_ROWS; rows += 3) {
        for (int i = 0; i < COUNT(devices); i++) {
            write_rows(plans[i], rows);
            ck_assert_ok(gantry_plan_start(plans[i]));
        }
        for (int i = 0; i < COUNT(devices); i++) {
            ck_assert_ok(gantry_plan_wait(plans[i], -1));
            assert_close(plans[i], plans[0], rows * WIDTH);
        }
    }
    for (int i = 0; i < COUNT(devices); i++) {
        gantry_release(plans[i]);
    }
}
END_TEST

START_TEST(copies_of_any_length_arrive)
{
    static const uint64_t lengths[] = {1, WIRE_INLINE_BYTES, WIRE_INLINE_BYTES + 1,
                                       WIRE_CHUNK_BYTES + 1, 40 * WIRE_CHUNK_BYTES + 3};
    gantry_link_test test = {sizeof test, REMOTE_GPU, CPU_BESIDE_GPU, lengths[_i], .iterations = 1};
    ck_assert_ok(gantry_runtime_test_link(runtime, &test));
    ck_assert_int_eq(test.first_wrong_byte, -1);
}
END_TEST

static double server_seconds(void)
{
    clockid_t clock;
    struct timespec used;
    ck_assert_int_eq(clock_getcpuclockid(server_process(), &clock), 0);
    ck_assert_int_eq(clock_gettime(clock, &used), 0);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

START_TEST(an_idle_server_sleeps)
{
    usleep(200 * 1000);
    double before = server_seconds();
    sleep(1);
    ck_assert_double_lt(server_seconds() - before, 0.05);
}
END_TEST

START_TEST(a_second_runtime_is_told_who_has_the_servers)
{
    assert_new_runtime_fails("the serving ranks went to an earlier runtime");
    assert_chain_runs(REMOTE_CPU, REMOTE_CPU);
}
END_TEST

/* ---- A job each ---- */

START_TEST(a_slow_link_keeps_work_here_and_mpi_starts_once)
{
    start(SETTINGS(PLAIN_CPU, "GANTRY_MPI_LATENCY=100000"));
    ck_assert_int_eq(capabilities_of("mpi:0")->kind, GANTRY_DEVICE_GPU);
    ck_assert_double_gt(capabilities_of("mpi:0")->link_bytes_per_second, 1e6);
    assert_chain_runs(NULL, "cpu:0");
    stop();
    assert_new_runtime_fails("MPI has been finalized, and cannot start again");
    start(NULL);
    assert_chain_runs(NULL, "cpu:0");
    stop();
}
END_TEST

START_TEST(the_application_keeps_its_mpi)
{
    int number = 42;
    MPI_Init(NULL, NULL);
    start(NULL);
    assert_chain_runs("mpi", "mpi:0");
    /* A wildcard gets only the application's own message. */
    MPI_Sendrecv_replace(&number, 1, MPI_INT, 0, 0, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
    ck_assert_int_eq(number, 42);
    stop();
    MPI_Finalized(&number);
    ck_assert_int_eq(number, 0);
    assert_new_runtime_fails("earlier runtime");
    MPI_Finalize();
}
END_TEST

START_TEST(finalizing_first_ends_the_servers)
{
    MPI_Init(NULL, NULL);
    start(NULL);
    gantry_plan *plan = plan_alone("mpi", chain_graph(1));
    write_rows(plan, 1);
    MPI_Finalize();
    ck_assert_fails(gantry_plan_run(plan), GANTRY_ERROR_STATE, "has finalized MPI");
    gantry_release(plan);
    stop();
}
END_TEST

/* Also run by a rank that is no server, which takes no part. */
START_TEST(other_ranks_are_left_alone)
{
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    start(NULL);
    ck_assert_int_eq(capabilities_of("mpi:0") != NULL, rank == 0);
    ck_assert_ptr_null(capabilities_of("mpi:1"));
    stop();
    MPI_Finalize();
}
END_TEST

START_TEST(a_dead_server_ends_the_job)
{
    start(NULL);
    gantry_plan *plan = plan_alone("mpi", chain_graph(1));
    write_rows(plan, 1);
    ck_assert_ok(gantry_plan_run(plan));
    printf("killing the server\n");
    fflush(stdout);
    kill(server_process(), SIGKILL);
    while (gantry_plan_run(plan) == GANTRY_OK) {
    }
    pause();
}
END_TEST

static void add_job(Suite *suite, const char *name, const TTest *test)
{
    TCase *job = tcase_create(name);
    tcase_add_test(job, test);
    suite_add_tcase(suite, job);
}

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = new_suite("devices", &suite);
    setenv("CK_FORK", "no", 1);
    tcase_add_unchecked_fixture(tests, start_plain, stop);
    tcase_add_test(tests, devices_have_their_own_capabilities);
    tcase_add_test(tests, a_remote_device_is_used_only_if_it_helps);
    tcase_add_loop_test(tests, pinned_graphs_give_the_plain_results, 0, MIXES);
    tcase_add_test(tests, a_step_sends_only_activations_in_one_round_trip_a_split);
    tcase_add_loop_test(tests, state_is_a_schedulers_own_and_a_remote_error_is_a_status, 0, 2);
    tcase_add_test(tests, a_fold_is_shared_with_remote_devices);
    tcase_add_test(tests, threads_share_a_rank);
    tcase_add_loop_test(tests, copies_of_any_length_arrive, 0, 5);
    tcase_add_test(tests, an_idle_server_sleeps);
    tcase_add_test(tests, a_second_runtime_is_told_who_has_the_servers);
    add_job(suite, "slow", a_slow_link_keeps_work_here_and_mpi_starts_once);
    add_job(suite, "initialized", the_application_keeps_its_mpi);
    add_job(suite, "finalized", finalizing_first_ends_the_servers);
    add_job(suite, "bystander", other_ranks_are_left_alone);
    add_job(suite, "death", a_dead_server_ends_the_job);
    return suite;
}
