check_LTLIBRARIES += tests/gpu/libpaths.la
tests_gpu_libpaths_la_SOURCES = tests/gpu/paths.c tests/gpu/paths.h
tests_gpu_libpaths_la_CFLAGS = $(TEST_CFLAGS)
GPU_TEST_LIBS = tests/gpu/libpaths.la tools/conform/libconform.la $(TEST_LIBS)

check_PROGRAMS += tests/gpu/devices
TESTS += tests/gpu/devices
tests_gpu_devices_CFLAGS = $(TEST_CFLAGS)
tests_gpu_devices_LDADD = $(GPU_TEST_LIBS)

if BUILD_GPU_COMMON
check_PROGRAMS += tests/gpu/cache
TESTS += tests/gpu/cache
tests_gpu_cache_CFLAGS = $(TEST_CFLAGS)
tests_gpu_cache_LDADD = plugins/common/libgpu.la $(TEST_LIBS)
endif

if BUILD_CUDA
check_PROGRAMS += tests/gpu/cuda
TESTS += tests/gpu/cuda
tests_gpu_cuda_CFLAGS = $(TEST_CFLAGS) $(CUDA_CPPFLAGS)
tests_gpu_cuda_LDADD = $(GPU_TEST_LIBS) -ldl

# The mocks have the names and versions of the real libraries.
check_LTLIBRARIES += tests/gpu/libcuda.la tests/gpu/libcublasLt.la tests/gpu/libnvrtc.la
tests_gpu_libcuda_la_SOURCES = tests/gpu/mock_cuda.c
tests_gpu_libcuda_la_CFLAGS = $(AM_CFLAGS) $(CUDA_CPPFLAGS)
tests_gpu_libcuda_la_LDFLAGS = -rpath /nowhere -version-number 1
tests_gpu_libcublasLt_la_SOURCES = tests/gpu/mock_toolkit.c
tests_gpu_libcublasLt_la_LDFLAGS = -rpath /nowhere -version-number $(CUDA_MAJOR)
tests_gpu_libnvrtc_la_SOURCES = tests/gpu/mock_toolkit.c
tests_gpu_libnvrtc_la_LDFLAGS = $(tests_gpu_libcublasLt_la_LDFLAGS)
endif
