OPENCL_KERNELS = plugins/opencl/kernels/prelude.cl
EXTRA_DIST += $(OPENCL_KERNELS)
CLEANFILES += plugins/opencl/sources.c

if BUILD_OPENCL
plugin_LTLIBRARIES += plugins/opencl/gantry-opencl.la
plugins_opencl_gantry_opencl_la_SOURCES = \
	plugins/opencl/device.c plugins/opencl/device.h \
	plugins/opencl/plugin.c \
	plugins/opencl/program.c
nodist_plugins_opencl_gantry_opencl_la_SOURCES = plugins/opencl/sources.c
plugins_opencl_gantry_opencl_la_LDFLAGS = $(MODULE_FLAGS)
plugins_opencl_gantry_opencl_la_LIBADD = plugins/common/libgpu.la
endif

plugins/opencl/sources.c: $(OPENCL_KERNELS) plugins/common/embed.sh
	$(AM_V_GEN)$(EMBED) $@ $(srcdir) $(OPENCL_KERNELS)
