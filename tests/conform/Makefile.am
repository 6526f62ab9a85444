check_LTLIBRARIES += tests/conform/gantry-plain.la
tests_conform_gantry_plain_la_SOURCES = tests/conform/plain.c
tests_conform_gantry_plain_la_LDFLAGS = $(MODULE_FLAGS) -rpath /nowhere
tests_conform_gantry_plain_la_LIBADD = -lm

check_PROGRAMS += tests/conform/conform
TESTS += tests/conform/conform
tests_conform_conform_SOURCES = tests/conform/conform.c
tests_conform_conform_CFLAGS = $(TEST_CFLAGS)
tests_conform_conform_LDADD = tools/conform/libconform.la $(TEST_LIBS)

check_PROGRAMS += tests/conform/windows
TESTS += tests/conform/windows
tests_conform_windows_CFLAGS = $(TEST_CFLAGS)
tests_conform_windows_LDADD = $(TEST_LIBS)

# What the harness leaves in the build folder.
clean-local:
	rm -rf tests/cache tests/scratch
