# A host program and the module that it loads; scripts/endure also builds them, on their own.
check_PROGRAMS += tests/reliability/endure
tests_reliability_endure_SOURCES = tests/reliability/endure.c tests/reliability/endure.h \
	tests/reliability/allocator.c tests/reliability/usage.c
tests_reliability_endure_CFLAGS = $(AM_CFLAGS) -fno-omit-frame-pointer
tests_reliability_endure_LDFLAGS = -export-dynamic
tests_reliability_endure_LDADD = -ldl
check_LTLIBRARIES += tests/reliability/trials.la
tests_reliability_trials_la_SOURCES = tests/reliability/trials.c tests/reliability/job.c \
	tests/reliability/job.h
tests_reliability_trials_la_LDFLAGS = -module -avoid-version -shared -rpath /nowhere
tests_reliability_trials_la_LIBADD = libgantry.la

reliability_tests = tests/reliability/endurance tests/reliability/faults tests/reliability/limits
check_PROGRAMS += $(reliability_tests)
TESTS += $(reliability_tests)
tests_reliability_endurance_CFLAGS = $(TEST_CFLAGS)
tests_reliability_endurance_LDADD = $(TEST_LIBS)
tests_reliability_faults_SOURCES = tests/reliability/faults.c tests/reliability/job.c
tests_reliability_faults_CFLAGS = $(TEST_CFLAGS) $(JANSSON_CFLAGS)
tests_reliability_faults_LDADD = tests/core/libfixtures.la $(TEST_LIBS) $(JANSSON_LIBS)
tests_reliability_limits_CFLAGS = $(TEST_CFLAGS)
tests_reliability_limits_LDADD = libgantry-models.la $(TEST_LIBS)

include tests/fuzz/Makefile.am
