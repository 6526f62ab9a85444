/* Settings, finding plugins, and choosing devices. */
#include "tests/core/fixtures.h"

#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const gantry_runtime_info *describe(gantry_runtime *runtime)
{
    const gantry_runtime_info *info = NULL;
    ck_assert_ok(gantry_runtime_describe(runtime, &info));
    return info;
}

/* The entry whose path ends like `ending`, skipping the first `skip` of them. */
static const gantry_plugin_info *find_plugin(gantry_runtime *runtime, const char *ending, int skip)
{
    const gantry_runtime_info *info = describe(runtime);
    for (size_t i = 0; i < info->plugin_count; i++) {
        const char *match = strstr(info->plugins[i]->path, ending);
        if (match && !match[strlen(ending)] && skip-- == 0) {
            return info->plugins[i];
        }
    }
    ck_abort_msg("no plugin ends in %s", ending);
    return NULL;
}

static void assert_rejected(const gantry_plugin_info *plugin, const char *reason)
{
    ck_assert(!plugin->loaded);
    ck_assert_msg(strstr(plugin->reason, reason), "\"%s\" lacks \"%s\"", plugin->reason, reason);
}

static const struct {
    const char *fault;
    const char *reason;
} faults[] = {
    {"declines", "declines ABI 1.0"},
    {"short", "too short"},
    {"newer major", "needs ABI 2.0"},
    {"older major", "needs ABI 0.0"},
    {"newer minor", "needs ABI 1.1"},
    {"name", "calls itself 'other'"},
    {"supports", "function: supports"},
    {"run", "function: run"},
    {"partial", "compile, launch and release"},
    {"no number", "rates of"},
    {"negative", "rates of"},
    {"slow", "rates of"},
    {"fast", "rates of"},
    {"kind", "a known kind"},
    {"no size", "a struct_size"},
    {"no description", "a description"},
    {"largest", "must allow allocations"},
    {"endless", "up to 1024 devices"},
    {"no devices", "found no devices"},
};

START_TEST(a_faulty_plugin_is_skipped_with_its_reason)
{
    setenv("BROKEN_FAULT", faults[_i].fault, 1);
    gantry_runtime *runtime = new_runtime(SETTINGS("GANTRY_BACKENDS=-cuda,-opencl,-vulkan"));
    assert_rejected(find_plugin(runtime, "gantry-broken.so", 0), faults[_i].reason);
    ck_assert(find_plugin(runtime, "gantry-cpu.so", 0)->loaded);
    gantry_release(runtime);
    ck_assert_fails(try_runtime(SETTINGS("GANTRY_BACKENDS=broken"), &runtime), GANTRY_ERROR_DEVICE,
                    faults[_i].reason);
}
END_TEST

START_TEST(a_table_from_an_older_header_is_enough)
{
    gantry_runtime *runtime = new_runtime(SETTINGS("GANTRY_BACKENDS=broken"));
    ck_assert(find_plugin(runtime, "gantry-broken.so", 0)->loaded);
    gantry_release(runtime);
}
END_TEST

START_TEST(files_that_are_no_plugins_are_listed_with_reasons)
{
    write_text(test_path("gantry-text.so"),
               "This is not a library, though it is long enough to have "
               "the header of one, which is 64 bytes.\n");
    ck_assert_int_eq(symlink(BUILD_FOLDER "/.libs/libgantry.so", test_path("gantry-entry.so")), 0);
    write_text(test_path("gantry-Bad Name.so"), "");
    char path[4096];
    snprintf(path, sizeof path, "GANTRY_PLUGIN_PATH= %s ::%s/absent:" PLUGIN_FOLDERS, test_folder(),
             test_folder());
    gantry_runtime *runtime = new_runtime(SETTINGS(path));
    assert_rejected(find_plugin(runtime, "gantry-text.so", 0), "not a library");
    assert_rejected(find_plugin(runtime, "gantry-entry.so", 0), "does not export");
    assert_rejected(find_plugin(runtime, "gantry-Bad Name.so", 0), "lower-case");
    assert_rejected(find_plugin(runtime, "/absent", 0), "cannot read the folder");
    assert_rejected(find_plugin(runtime, "gantry-cpu.so", 1), "same name");
    gantry_release(runtime);
}
END_TEST

/* A copy of a good plugin: its first `percent`, with the first `old` changed. */
static void write_damaged(const char *name, size_t percent, const void *old, const void *changed,
                          size_t length)
{
    static char bytes[1 << 20];
    FILE *file = fopen(BUILD_FOLDER "/tests/core/.libs/gantry-broken.so", "r");
    ck_assert_ptr_nonnull(file);
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    char *place = memmem(bytes, size, old, length);
    ck_assert_ptr_nonnull(place);
    memcpy(place, changed, length);
    file = fopen(test_path(name), "w");
    ck_assert(file && fwrite(bytes, size * percent / 100, 1, file) == 1 && fclose(file) == 0);
}

START_TEST(damaged_libraries_are_listed_with_reasons)
{
    extern const ElfW(Ehdr) __ehdr_start;
    write_damaged("gantry-cut.so", 10, "", "", 0);
    write_damaged("gantry-narrow.so", 100, ELFMAG "\2", ELFMAG "\1", SELFMAG + 1);
    write_damaged("gantry-foreign.so", 100, (uint16_t[]){ET_DYN, __ehdr_start.e_machine},
                  (uint16_t[]){ET_DYN, EM_SPARCV9}, 4);
    write_damaged("gantry-needy.so", 100, "libc.so", "lib_.so", strlen("libc.so"));
    ck_assert_int_eq(mkfifo(test_path("gantry-pipe.so"), 0600), 0);
    ck_assert_int_eq(mkdir(test_path("gantry-folder.so"), 0700), 0);
    ck_assert_int_eq(symlink("nowhere", test_path("gantry-link.so")), 0);
    write_text(test_path("gantry-empty.so"), "");
    char path[4096];
    snprintf(path, sizeof path, "GANTRY_PLUGIN_PATH=%s:%s", test_folder(),
             test_path("gantry-empty.so"));
    gantry_runtime *runtime = new_runtime(SETTINGS(path));
    assert_rejected(find_plugin(runtime, "gantry-cut.so", 0), "truncated");
    assert_rejected(find_plugin(runtime, "gantry-narrow.so", 0), "another architecture");
    assert_rejected(find_plugin(runtime, "gantry-foreign.so", 0), "another architecture");
    assert_rejected(find_plugin(runtime, "gantry-needy.so", 0), "lib_.so");
    assert_rejected(find_plugin(runtime, "gantry-pipe.so", 0), "not a regular file");
    assert_rejected(find_plugin(runtime, "gantry-folder.so", 0), "not a regular file");
    assert_rejected(find_plugin(runtime, "gantry-link.so", 0), "No such file");
    assert_rejected(find_plugin(runtime, "gantry-empty.so", 0), "not a library");
    assert_rejected(find_plugin(runtime, "gantry-empty.so", 1), "cannot read the folder");
    ck_assert(find_plugin(runtime, "gantry-cpu.so", 0)->loaded);
    gantry_release(runtime);
}
END_TEST

START_TEST(the_working_directory_is_never_searched)
{
    ck_assert_int_eq(chdir(BUILD_FOLDER "/tests/core/.libs"), 0);
    gantry_runtime *runtime = NULL;
    ck_assert_fails(
        try_runtime(SETTINGS("GANTRY_PLUGIN_PATH=::", "GANTRY_BACKENDS=mock"), &runtime),
        GANTRY_ERROR_DEVICE, "no plugin gantry-mock.so");
}
END_TEST

START_TEST(an_excluded_plugin_is_never_opened)
{
    setenv("GANTRY_TRACE", test_path("trace"), 1);
    gantry_runtime *runtime =
        new_runtime(SETTINGS("GANTRY_BACKENDS=twin", "GANTRY_TWIN_DEVICES=g"));
    assert_rejected(find_plugin(runtime, "gantry-mock.so", 0), "excluded by GANTRY_BACKENDS");
    const char *trace = read_text(test_path("trace"));
    ck_assert_ptr_nonnull(strstr(trace, "gantry-twin.so"));
    ck_assert_ptr_null(strstr(trace, "mock"));
    ck_assert_ptr_null(strstr(trace, "open"));
    gantry_release(runtime);
}
END_TEST

START_TEST(without_a_gpu_its_drivers_start_only_to_be_listed)
{
    if (access("/dev/dri", F_OK) == 0 || access("/dev/nvidiactl", F_OK) == 0 ||
        access("/dev/dxg", F_OK) == 0) {
        test_skip("this machine has a GPU");
    }
    setenv("BROKEN_FAULT", "needs a GPU", 1);
    setenv("GANTRY_TRACE", test_path("trace"), 1);
    gantry_graph *graph = new_graph();
    gantry_output(graph, "y", gantry_state(graph, "s", GANTRY_F32, SHAPE(1)));
    gantry_release(new_plan(SETTINGS("GANTRY_BACKENDS=-cuda,-opencl,-vulkan"), graph));
    ck_assert_ptr_nonnull(strstr(read_text(test_path("trace")), "probe mock"));
    ck_assert_ptr_null(strstr(read_text(test_path("trace")), "probe broken"));

    gantry_runtime *runtime = new_runtime(SETTINGS("GANTRY_BACKENDS=-cuda,-opencl,-vulkan"));
    describe(runtime);
    ck_assert_ptr_nonnull(strstr(read_text(test_path("trace")), "probe broken"));
    gantry_release(runtime);
}
END_TEST

#define NO_GPUS "-cuda,-opencl,-vulkan,-broken"

/* mock has an integrated GPU, a discrete one and a software device; twin, a lesser API, sees the
 * first two as well. */
static const struct {
    const char *backends;
    const char *order;
} orders[] = {
    {NO_GPUS, "mock:1 mock:0 cpu:0"},
    {NO_GPUS ",-mock", "twin:1 twin:0 cpu:0"},
    {NO_GPUS ",-mock:1", "twin:1 mock:0 cpu:0"},
    {NO_GPUS ",-cpu,-twin", "mock:1 mock:0"},
    {"cpu", "cpu:0"},
    {"mock:2", "mock:2 cpu:0"},
    {"mock,-cpu", "mock:1 mock:0 mock:2"},
    {"twin:1,mock:1", "twin:1 mock:1 cpu:0"},
    {"cpu,mock:0,mock:0", "cpu:0 mock:0"},
    {" Twin : 0 , MOCK,- mock:2 ,\r\n", "twin:0 mock:1 mock:0 cpu:0"},
};

START_TEST(backends_choose_and_order_devices)
{
    setenv("GANTRY_BACKENDS", orders[_i].backends, 1);
    gantry_runtime *runtime =
        new_runtime(SETTINGS("GANTRY_MOCK_DEVICES=igs", "GANTRY_TWIN_DEVICES=ig"));
    const gantry_runtime_info *info = describe(runtime);
    char order[256] = "";
    for (size_t rank = 1; rank <= info->device_count + 1; rank++) {
        char reason[32];
        snprintf(reason, sizeof reason, rank <= info->device_count ? "priority %zu" : "fallback",
                 rank);
        for (size_t i = 0; i < info->device_count; i++) {
            if (info->devices[i]->selected && strcmp(info->devices[i]->reason, reason) == 0) {
                snprintf(order + strlen(order), sizeof order - strlen(order), "%s%s",
                         *order ? " " : "", info->devices[i]->name);
            }
        }
    }
    ck_assert_str_eq(order, orders[_i].order);
    gantry_release(runtime);
}
END_TEST

static const struct {
    const char *setting;
    gantry_status status;
    const char *message;
} bad_settings[] = {
    {"GANTRY_BACKENDS=nothing", GANTRY_ERROR_DEVICE, "no plugin gantry-nothing.so"},
    {"GANTRY_BACKENDS=mock:7", GANTRY_ERROR_DEVICE, "the last one is mock:0"},
    {"GANTRY_BACKENDS=twin", GANTRY_ERROR_DEVICE, "no mock driver"},
    {"GANTRY_BACKENDS=mock:x", GANTRY_ERROR_SETTING, "GANTRY_BACKENDS"},
    {"GANTRY_BACKENDS=../mock", GANTRY_ERROR_SETTING, "GANTRY_BACKENDS"},
    {"GANTRY_BACKENDS=-", GANTRY_ERROR_SETTING, "GANTRY_BACKENDS"},
    {"GANTRY_THREADS=0", GANTRY_ERROR_SETTING, "GANTRY_THREADS"},
    {"GANTRY_THREADS=2x", GANTRY_ERROR_SETTING, "GANTRY_THREADS"},
    {"GANTRY_THREADS=99999999999999999999", GANTRY_ERROR_SETTING, "GANTRY_THREADS"},
    {"GANTRY_MEMORY=3GiB", GANTRY_ERROR_SETTING, "GANTRY_MEMORY"},
    {"GANTRY_MEMORY=cpu=3 apples", GANTRY_ERROR_SETTING, "GANTRY_MEMORY"},
    {"GANTRY_MEMORY=host=1GB,cdua:0=3GiB", GANTRY_ERROR_SETTING, "GANTRY_MEMORY names cdua"},
    {"GANTRY_STRATEGY=fast", GANTRY_ERROR_SETTING, "throughput or latency"},
    {"GANTRY_LOG=loud", GANTRY_ERROR_SETTING, "GANTRY_LOG"},
    {"GANTRY_TRACE=/no/such/folder", GANTRY_ERROR_SETTING, "GANTRY_TRACE"},
    {"GANTRY_CPU_ISA=mmx", GANTRY_ERROR_SETTING, "GANTRY_CPU_ISA"},
    {"GANTRY_THREAD=2", GANTRY_ERROR_SETTING, "GANTRY_THREAD=2"},
    {"GANTRY_CPU_ISAS=avx2", GANTRY_ERROR_SETTING, "GANTRY_CPU_ISAS"},
    {"THREADS", GANTRY_ERROR_SETTING, "THREADS"},
};

START_TEST(an_open_device_has_only_its_free_memory)
{
    gantry_runtime *runtime = new_runtime(
        SETTINGS("GANTRY_MOCK_DEVICES=gg", "GANTRY_MOCK_TAKEN=4096", "GANTRY_MEMORY=mock:1=1MiB"));
    uint64_t budget = 0;
    ck_assert_ok(gantry_runtime_open_device(runtime, "mock:0", &budget));
    ck_assert_uint_eq(budget, (1 << 30) - 4096);
    ck_assert_ok(gantry_runtime_open_device(runtime, "mock:1", &budget));
    ck_assert_uint_eq(budget, 1 << 20);
    ck_assert_ok(gantry_runtime_open_device(runtime, "mock:1", NULL));
    ck_assert_fails(gantry_runtime_open_device(runtime, "mock:2", &budget), GANTRY_ERROR_DEVICE,
                    "mock:2");
    gantry_release(runtime);
}
END_TEST

START_TEST(a_bad_setting_is_an_error_that_names_it)
{
    gantry_runtime *runtime = NULL;
    ck_assert_fails(try_runtime(SETTINGS(bad_settings[_i].setting), &runtime),
                    bad_settings[_i].status, bad_settings[_i].message);
    ck_assert_ptr_null(runtime);
}
END_TEST

static int threads_with(const char *const *settings)
{
    gantry_runtime *runtime = new_runtime(settings);
    int threads = describe(runtime)->threads;
    gantry_release(runtime);
    return threads;
}

START_TEST(overrides_win_and_empty_means_unset)
{
    int usual = threads_with(NULL);
    setenv("GANTRY_THREADS", " 37\r\n", 1);
    ck_assert_int_eq(threads_with(SETTINGS("GANTRY_ABSENT_KEY=1")), 37);
    ck_assert_int_eq(threads_with(SETTINGS("gantry_threads = 5")), 5);
    ck_assert_int_eq(threads_with(SETTINGS("GANTRY_THREADS= ")), usual);
}
END_TEST

START_TEST(a_scheduler_cannot_name_what_the_environment_excludes)
{
    gantry_runtime *runtime =
        new_runtime(SETTINGS("GANTRY_BACKENDS=mock:0", "GANTRY_MOCK_DEVICES=gg"));
    gantry_scheduler *scheduler = NULL;
    ck_assert_fails(gantry_scheduler_create(runtime, "mock:1", &scheduler), GANTRY_ERROR_DEVICE,
                    "GANTRY_BACKENDS excludes it");
    ck_assert_fails(gantry_scheduler_create(runtime, "twin", &scheduler), GANTRY_ERROR_DEVICE,
                    "excluded by GANTRY_BACKENDS");
    ck_assert_fails(gantry_scheduler_create(runtime, "-mock,-cpu", &scheduler), GANTRY_ERROR_DEVICE,
                    "leaves no device");
    gantry_release(runtime);
}
END_TEST

static void count_message(void *context, gantry_log_level level, const char *message)
{
    *(int *)context += level == GANTRY_LOG_INFO && strstr(message, "excluded");
}

START_TEST(the_log_goes_to_the_hook_and_is_otherwise_silent)
{
    ck_assert_ptr_nonnull(freopen(test_path("stderr"), "w", stderr));
    gantry_release(new_runtime(NULL));
    int messages = 0;
    gantry_runtime_options options = {sizeof options, SETTINGS("GANTRY_LOG=Info"), count_message,
                                      &messages};
    gantry_runtime *runtime = NULL;
    ck_assert_ok(gantry_runtime_create(&options, &runtime));
    gantry_release(runtime);
    ck_assert_int_gt(messages, 0);
    fflush(stderr);
    ck_assert_str_eq(read_text(test_path("stderr")), "");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = new_suite("loading", &suite);
    tcase_add_loop_test(tests, a_faulty_plugin_is_skipped_with_its_reason, 0, COUNT(faults));
    tcase_add_test(tests, a_table_from_an_older_header_is_enough);
    tcase_add_test(tests, files_that_are_no_plugins_are_listed_with_reasons);
    tcase_add_test(tests, damaged_libraries_are_listed_with_reasons);
    tcase_add_test(tests, the_working_directory_is_never_searched);
    tcase_add_test(tests, an_excluded_plugin_is_never_opened);
    tcase_add_test(tests, without_a_gpu_its_drivers_start_only_to_be_listed);
    tcase_add_loop_test(tests, backends_choose_and_order_devices, 0, COUNT(orders));
    tcase_add_test(tests, an_open_device_has_only_its_free_memory);
    tcase_add_loop_test(tests, a_bad_setting_is_an_error_that_names_it, 0, COUNT(bad_settings));
    tcase_add_test(tests, overrides_win_and_empty_means_unset);
    tcase_add_test(tests, a_scheduler_cannot_name_what_the_environment_excludes);
    tcase_add_test(tests, the_log_goes_to_the_hook_and_is_otherwise_silent);
    return suite;
}
