VULKAN_KERNELS = \
	plugins/vulkan/kernels/flash.glsl \
	plugins/vulkan/kernels/functions.glsl \
	plugins/vulkan/kernels/matrices.glsl \
	plugins/vulkan/kernels/prelude.glsl \
	plugins/vulkan/kernels/product.glsl
EXTRA_DIST += $(VULKAN_KERNELS)
CLEANFILES += plugins/vulkan/sources.c

if BUILD_VULKAN
plugin_LTLIBRARIES += plugins/vulkan/gantry-vulkan.la
plugins_vulkan_gantry_vulkan_la_SOURCES = \
	plugins/vulkan/device.c plugins/vulkan/device.h \
	plugins/vulkan/features.c \
	plugins/vulkan/flash.c \
	plugins/vulkan/memory.c \
	plugins/vulkan/pin.c \
	plugins/vulkan/pipeline.c \
	plugins/vulkan/plugin.c \
	plugins/vulkan/product.c \
	plugins/vulkan/program.c \
	plugins/vulkan/queue.c
nodist_plugins_vulkan_gantry_vulkan_la_SOURCES = plugins/vulkan/sources.c
plugins_vulkan_gantry_vulkan_la_CPPFLAGS = $(AM_CPPFLAGS) $(SHADERC_CFLAGS)
plugins_vulkan_gantry_vulkan_la_LDFLAGS = $(MODULE_FLAGS)
plugins_vulkan_gantry_vulkan_la_LIBADD = plugins/common/libgpu.la

plugin_LTLIBRARIES += plugins/vulkan/vulkan-compiler.la
plugins_vulkan_vulkan_compiler_la_SOURCES = plugins/vulkan/compiler.c plugins/vulkan/compiler.h
plugins_vulkan_vulkan_compiler_la_CPPFLAGS = $(AM_CPPFLAGS) $(SHADERC_CFLAGS)
plugins_vulkan_vulkan_compiler_la_LDFLAGS = $(MODULE_FLAGS) $(SHADERC_LIBS)
endif

plugins/vulkan/sources.c: $(VULKAN_KERNELS) plugins/common/embed.sh
	$(AM_V_GEN)$(EMBED) $@ $(srcdir) $(VULKAN_KERNELS)
