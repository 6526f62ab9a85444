CUDA_KERNELS = \
	plugins/cuda/kernels/flash.cu \
	plugins/cuda/kernels/prelude.cu \
	plugins/cuda/kernels/product.cu \
	plugins/cuda/kernels/tensor.cu \
	plugins/cuda/kernels/unpack.cu \
	plugins/cuda/kernels/widen.cu
EXTRA_DIST += $(CUDA_KERNELS)
CLEANFILES += plugins/cuda/sources.c

if BUILD_CUDA
plugin_LTLIBRARIES += plugins/cuda/gantry-cuda.la
plugins_cuda_gantry_cuda_la_SOURCES = \
	plugins/cuda/blas.c \
	plugins/cuda/compiler.c \
	plugins/cuda/device.c plugins/cuda/device.h \
	plugins/cuda/flash.c \
	plugins/cuda/plugin.c \
	plugins/cuda/product.c \
	plugins/cuda/program.c \
	plugins/cuda/sharing.c
nodist_plugins_cuda_gantry_cuda_la_SOURCES = plugins/cuda/sources.c
plugins_cuda_gantry_cuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
plugins_cuda_gantry_cuda_la_LDFLAGS = $(MODULE_FLAGS)
plugins_cuda_gantry_cuda_la_LIBADD = plugins/common/libgpu.la
endif

plugins/cuda/sources.c: $(CUDA_KERNELS) plugins/common/embed.sh
	$(AM_V_GEN)$(EMBED) $@ $(srcdir) $(CUDA_KERNELS)
