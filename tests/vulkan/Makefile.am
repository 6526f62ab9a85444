if BUILD_VULKAN
check_PROGRAMS += tests/vulkan/vulkan
TESTS += tests/vulkan/vulkan
tests_vulkan_vulkan_CFLAGS = $(TEST_CFLAGS)
tests_vulkan_vulkan_LDADD = $(GPU_TEST_LIBS)
endif
