ONNX_TEST_LIBS = tests/onnx/libfixture.la libgantry-models.la $(TEST_LIBS)

check_LTLIBRARIES += tests/onnx/libfixture.la
tests_onnx_libfixture_la_SOURCES = tests/onnx/fixture.c tests/onnx/fixture.h
tests_onnx_libfixture_la_CFLAGS = $(TEST_CFLAGS)

ONNX_TESTS = tests/onnx/test_cases
check_PROGRAMS += $(ONNX_TESTS)
TESTS += $(ONNX_TESTS)
EXTRA_DIST += tests/onnx/compare_ops.py tests/onnx/compare_peers.py tests/onnx/export_models.py

tests_onnx_test_cases_CFLAGS = $(TEST_CFLAGS)
tests_onnx_test_cases_LDADD = $(ONNX_TEST_LIBS)
EXTRA_DIST += bench/compare_onnx.py bench/compare_torch.py
