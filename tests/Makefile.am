# Each test program is a Check suite that defines test_suite(); see tests/support/harness.h.
TEST_CFLAGS = $(AM_CFLAGS) $(CHECK_CFLAGS) -DBUILD_FOLDER='"$(abs_top_builddir)"' \
	-DSOURCE_FOLDER='"$(abs_top_srcdir)"'
TEST_LIBS = tests/libharness.la libgantry.la $(CHECK_LIBS) -lm

if HAVE_CHECK
check_LTLIBRARIES += tests/libharness.la
tests_libharness_la_SOURCES = tests/support/harness.c tests/support/harness.h
tests_libharness_la_CFLAGS = $(TEST_CFLAGS)

# The slowest come first, so that a parallel run does not end on one core.
include tests/vulkan/Makefile.am
include tests/conform/Makefile.am
include tests/gpu/Makefile.am
include tests/mpi/Makefile.am
include tests/reliability/Makefile.am
include tests/core/Makefile.am
include tests/fold/Makefile.am
include tests/onnx/Makefile.am
include tests/models/Makefile.am
else
check-local:
	@echo "The tests need the Check library; install it and run configure again." >&2; exit 1
endif
