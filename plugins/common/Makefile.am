GPU_KERNELS = \
	plugins/common/kernels/activations.kernel \
	plugins/common/kernels/attention.kernel \
	plugins/common/kernels/attention_row.kernel \
	plugins/common/kernels/base.kernel \
	plugins/common/kernels/convolve.kernel \
	plugins/common/kernels/encoder.kernel \
	plugins/common/kernels/fold.kernel \
	plugins/common/kernels/heads.kernel \
	plugins/common/kernels/indexed.kernel \
	plugins/common/kernels/map.kernel \
	plugins/common/kernels/matvec.kernel \
	plugins/common/kernels/narrow.kernel \
	plugins/common/kernels/normalize.kernel \
	plugins/common/kernels/packed.kernel \
	plugins/common/kernels/pieces.kernel \
	plugins/common/kernels/step_dense.kernel \
	plugins/common/kernels/step_packed.kernel \
	plugins/common/kernels/sums.kernel \
	plugins/common/kernels/sweep.kernel \
	plugins/common/kernels/tiled.kernel \
	plugins/common/kernels/visible.kernel \
	plugins/common/kernels/windows.kernel
EMBED = $(SHELL) $(srcdir)/plugins/common/embed.sh
EXTRA_DIST += $(GPU_KERNELS) plugins/common/embed.sh
CLEANFILES += plugins/common/sources.c

if BUILD_GPU_COMMON
noinst_LTLIBRARIES += plugins/common/libgpu.la
plugins_common_libgpu_la_SOURCES = \
	plugins/common/attention.c \
	plugins/common/build.c plugins/common/build.h \
	plugins/common/cache.c plugins/common/cache.h \
	plugins/common/driver.c plugins/common/driver.h \
	plugins/common/expression.c plugins/common/expression.h plugins/common/parts.c \
	plugins/common/list.c plugins/common/list.h \
	plugins/common/lower.c plugins/common/lower.h \
	plugins/common/matmul.c \
	plugins/common/matvec.c \
	plugins/common/rows.c \
	plugins/common/sources.h \
	plugins/common/stages.c plugins/common/stages.h \
	plugins/common/windows.c \
	plugins/common/writer.c plugins/common/writer.h
nodist_plugins_common_libgpu_la_SOURCES = plugins/common/sources.c
plugins_common_libgpu_la_CPPFLAGS = $(AM_CPPFLAGS) $(XXHASH_CFLAGS)
plugins_common_libgpu_la_LIBADD = $(XXHASH_LIBS) -ldl -lm
endif

plugins/common/sources.c: $(GPU_KERNELS) plugins/common/embed.sh
	$(AM_V_GEN)$(EMBED) $@ $(srcdir) $(GPU_KERNELS)
