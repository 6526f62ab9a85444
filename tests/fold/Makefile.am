check_PROGRAMS += tests/fold/fold
TESTS += tests/fold/fold
tests_fold_fold_SOURCES = \
	tests/fold/devices.c tests/fold/files.c tests/fold/sample.c tests/fold/sample.h \
	tests/fold/values.c
tests_fold_fold_CFLAGS = $(TEST_CFLAGS) $(ZSTD_CFLAGS)
tests_fold_fold_LDADD = tests/core/libfixtures.la libgantry-models.la $(TEST_LIBS) $(ZSTD_LIBS)
EXTRA_DIST += tests/fold/compare_numpy.py
