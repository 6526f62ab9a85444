# Two mock backends that reach the same cards; mock is the better API, and twin is off by default.
MOCK_DEFINES = -DCPU_PLUGIN='"$(abs_top_builddir)/plugins/cpu/.libs/gantry-cpu.so"'
check_LTLIBRARIES += tests/core/gantry-mock.la tests/core/gantry-twin.la tests/core/gantry-broken.la
tests_core_gantry_mock_la_SOURCES = tests/core/mock_plugin.c
tests_core_gantry_mock_la_CFLAGS = $(AM_CFLAGS) $(MOCK_DEFINES) \
	-DMOCK_NAME='"mock"' -DMOCK_DEVICES='"g"' -DMOCK_RANK=2
tests_core_gantry_mock_la_LDFLAGS = $(MODULE_FLAGS) -rpath /nowhere -ldl
tests_core_gantry_twin_la_SOURCES = tests/core/mock_plugin.c
tests_core_gantry_twin_la_CFLAGS = $(AM_CFLAGS) $(MOCK_DEFINES) \
	-DMOCK_NAME='"twin"' -DMOCK_DEVICES='"-"' -DMOCK_RANK=1
tests_core_gantry_twin_la_LDFLAGS = $(MODULE_FLAGS) -rpath /nowhere -ldl
tests_core_gantry_broken_la_SOURCES = tests/core/broken_plugin.c
tests_core_gantry_broken_la_LDFLAGS = $(MODULE_FLAGS) -rpath /nowhere

check_LTLIBRARIES += tests/core/libfixtures.la
tests_core_libfixtures_la_SOURCES = tests/core/chains.c tests/core/chains.h \
	tests/core/fixtures.c tests/core/fixtures.h tests/core/mixes.c tests/core/mixes.h
tests_core_libfixtures_la_CFLAGS = $(TEST_CFLAGS)

core_tests = tests/core/loading tests/core/misuse tests/core/planning tests/core/running \
	tests/core/mixing tests/core/scheduling tests/core/offloading tests/core/measuring \
	tests/core/links tests/core/machine tests/core/lifetime
check_PROGRAMS += $(core_tests)
TESTS += $(core_tests)

tests_core_loading_CFLAGS = $(TEST_CFLAGS)
tests_core_loading_LDADD = tests/core/libfixtures.la $(TEST_LIBS)
tests_core_misuse_CFLAGS = $(TEST_CFLAGS)
tests_core_misuse_LDADD = tests/core/libfixtures.la $(TEST_LIBS)
tests_core_planning_CFLAGS = $(TEST_CFLAGS)
tests_core_planning_LDADD = tests/core/libfixtures.la $(TEST_LIBS)
tests_core_mixing_CFLAGS = $(TEST_CFLAGS)
tests_core_mixing_LDADD = tests/core/libfixtures.la $(TEST_LIBS)
tests_core_scheduling_CFLAGS = $(TEST_CFLAGS)
tests_core_scheduling_LDADD = tests/core/libfixtures.la $(TEST_LIBS)
tests_core_offloading_CFLAGS = $(TEST_CFLAGS)
tests_core_offloading_LDADD = tests/core/libfixtures.la $(TEST_LIBS)
tests_core_measuring_CFLAGS = $(TEST_CFLAGS) $(JANSSON_CFLAGS)
tests_core_measuring_LDADD = tests/core/libfixtures.la $(TEST_LIBS) $(JANSSON_LIBS)
tests_core_links_CFLAGS = $(TEST_CFLAGS)
tests_core_links_LDADD = tests/core/libfixtures.la $(TEST_LIBS)
tests_core_running_CFLAGS = $(TEST_CFLAGS)
tests_core_running_LDADD = tests/core/libfixtures.la tools/conform/libconform.la $(TEST_LIBS)

# These two reach inside the core.
INTERNAL_TEST_LIBS = tests/core/libfixtures.la tests/libharness.la core/libcore.la $(CHECK_LIBS)
tests_core_machine_CFLAGS = $(TEST_CFLAGS) $(HWLOC_CFLAGS)
tests_core_machine_LDADD = $(INTERNAL_TEST_LIBS)
tests_core_lifetime_CFLAGS = $(TEST_CFLAGS)
tests_core_lifetime_LDADD = $(INTERNAL_TEST_LIBS)
tests_core_lifetime_LDFLAGS = \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=aligned_alloc,--wrap=strdup,--wrap=tsearch
