# These need clang and its sanitizers, so only scripts/fuzz builds them.
EXTRA_DIST += tests/fuzz/seeds.py
FUZZ_FRAME = tests/fuzz/frame.c tests/fuzz/frame.h
FUZZ_FLAGS = -Wc,-fsanitize=fuzzer -no-install

EXTRA_PROGRAMS = tests/fuzz/gguf tests/fuzz/safetensors tests/fuzz/tokenizer tests/fuzz/settings \
	tests/fuzz/calibration tests/fuzz/kernel_cache tests/fuzz/onnx tests/fuzz/wire tests/fuzz/array

tests_fuzz_gguf_SOURCES = tests/fuzz/gguf.c tests/fuzz/language.c $(FUZZ_FRAME)
tests_fuzz_gguf_LDADD = libgantry-models.la libgantry.la
tests_fuzz_gguf_LDFLAGS = $(FUZZ_FLAGS)
tests_fuzz_safetensors_SOURCES = tests/fuzz/safetensors.c tests/fuzz/language.c $(FUZZ_FRAME)
tests_fuzz_safetensors_LDADD = libgantry-models.la libgantry.la
tests_fuzz_safetensors_LDFLAGS = $(FUZZ_FLAGS)
tests_fuzz_tokenizer_SOURCES = tests/fuzz/tokenizer.c tests/fuzz/language.c $(FUZZ_FRAME)
tests_fuzz_tokenizer_LDADD = libgantry-models.la libgantry.la
tests_fuzz_tokenizer_LDFLAGS = $(FUZZ_FLAGS)
tests_fuzz_settings_SOURCES = tests/fuzz/settings.c $(FUZZ_FRAME)
tests_fuzz_settings_LDADD = libgantry.la
tests_fuzz_settings_LDFLAGS = $(FUZZ_FLAGS)
tests_fuzz_calibration_SOURCES = tests/fuzz/calibration.c $(FUZZ_FRAME)
tests_fuzz_calibration_LDADD = core/libcore.la
tests_fuzz_calibration_LDFLAGS = $(FUZZ_FLAGS)
tests_fuzz_kernel_cache_SOURCES = tests/fuzz/kernel_cache.c plugins/common/cache.c $(FUZZ_FRAME)
tests_fuzz_kernel_cache_LDADD = libgantry.la $(XXHASH_LIBS)
tests_fuzz_kernel_cache_LDFLAGS = $(FUZZ_FLAGS)
tests_fuzz_onnx_SOURCES = tests/fuzz/onnx.c $(FUZZ_FRAME)
tests_fuzz_onnx_LDADD = libgantry-models.la libgantry.la
tests_fuzz_onnx_LDFLAGS = $(FUZZ_FLAGS)
tests_fuzz_wire_SOURCES = tests/fuzz/wire.c $(FUZZ_FRAME)
tests_fuzz_wire_LDADD = tools/serve/libserve.la libgantry.la
tests_fuzz_wire_LDFLAGS = $(FUZZ_FLAGS)
tests_fuzz_array_SOURCES = tests/fuzz/array.c $(FUZZ_FRAME)
tests_fuzz_array_LDADD = libgantry-models.la libgantry.la
tests_fuzz_array_LDFLAGS = $(FUZZ_FLAGS)
