MODEL_TEST_CFLAGS = $(TEST_CFLAGS) $(JANSSON_CFLAGS)
MODEL_TEST_LIBS = tests/models/libfixture.la libgantry-models.la $(TEST_LIBS)

check_LTLIBRARIES += tests/models/libfixture.la
tests_models_libfixture_la_SOURCES = \
	tests/models/fixture.c tests/models/fixture.h tests/models/reference.c
tests_models_libfixture_la_CFLAGS = $(MODEL_TEST_CFLAGS)
tests_models_libfixture_la_LIBADD = tools/random/librandom.la

MODEL_TESTS = tests/models/test_allocation tests/models/test_command tests/models/test_files \
	tests/models/test_llama tests/models/test_pieces tests/models/test_sampler tests/models/test_split \
	tests/models/test_tokenizer
check_PROGRAMS += $(MODEL_TESTS)
TESTS += $(MODEL_TESTS)
EXTRA_DIST += tests/models/binding.py tests/models/compare_peers.py \
	tests/models/compare_tokenizers.py tests/models/families.py

tests_models_test_allocation_CFLAGS = $(MODEL_TEST_CFLAGS)
tests_models_test_allocation_LDADD = $(MODEL_TEST_LIBS)
tests_models_test_command_CFLAGS = $(MODEL_TEST_CFLAGS)
tests_models_test_command_LDADD = $(MODEL_TEST_LIBS)
tests_models_test_files_CFLAGS = $(MODEL_TEST_CFLAGS)
tests_models_test_files_LDADD = $(MODEL_TEST_LIBS)
tests_models_test_llama_CFLAGS = $(MODEL_TEST_CFLAGS)
tests_models_test_llama_LDADD = $(MODEL_TEST_LIBS)
tests_models_test_pieces_CFLAGS = $(MODEL_TEST_CFLAGS)
tests_models_test_pieces_LDADD = $(MODEL_TEST_LIBS)
tests_models_test_sampler_CFLAGS = $(MODEL_TEST_CFLAGS)
tests_models_test_sampler_LDADD = $(MODEL_TEST_LIBS)
tests_models_test_split_CFLAGS = $(MODEL_TEST_CFLAGS)
tests_models_test_split_LDADD = $(MODEL_TEST_LIBS)
tests_models_test_tokenizer_CFLAGS = $(MODEL_TEST_CFLAGS)
tests_models_test_tokenizer_LDADD = $(MODEL_TEST_LIBS)
