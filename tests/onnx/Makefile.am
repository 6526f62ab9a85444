ONNX_TEST_LIBS = tests/onnx/libfixture.la libgantry-models.la $(TEST_LIBS)

check_LTLIBRARIES += tests/onnx/libfixture.la
tests_onnx_libfixture_la_SOURCES = tests/onnx/fixture.c tests/onnx/fixture.h
tests_onnx_libfixture_la_CFLAGS = $(TEST_CFLAGS)

ONNX_TESTS = tests/onnx/test_cases tests/onnx/test_import
check_PROGRAMS += $(ONNX_TESTS)
TESTS += $(ONNX_TESTS)
EXTRA_DIST += tests/onnx/compare_ops.py tests/onnx/compare_peers.py tests/onnx/export_models.py \
	tests/onnx/run_cases.py

tests_onnx_test_cases_CFLAGS = $(TEST_CFLAGS)
tests_onnx_test_cases_LDADD = $(ONNX_TEST_LIBS)
tests_onnx_test_import_SOURCES = \
	tests/onnx/command.c tests/onnx/files.c tests/onnx/ops.c tests/onnx/script.c \
	tests/onnx/script.h tests/onnx/sessions.c
tests_onnx_test_import_CFLAGS = $(TEST_CFLAGS)
tests_onnx_test_import_LDADD = $(ONNX_TEST_LIBS)
