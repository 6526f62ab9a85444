plugin_LTLIBRARIES += plugins/cpu/gantry-cpu.la
plugins_cpu_gantry_cpu_la_SOURCES = \
	plugins/cpu/attention.c \
	plugins/cpu/ending.c \
	plugins/cpu/expression.h plugins/cpu/expression_compile.c plugins/cpu/expression_run.c \
	plugins/cpu/indexing.c \
	plugins/cpu/isa.c plugins/cpu/isa.h \
	plugins/cpu/map.c \
	plugins/cpu/matmul.h plugins/cpu/matmul_compile.c plugins/cpu/matmul_run.c \
	plugins/cpu/plugin.c \
	plugins/cpu/reduce.c \
	plugins/cpu/rows.c plugins/cpu/rows.h \
	plugins/cpu/space.c plugins/cpu/space.h \
	plugins/cpu/summary.c \
	plugins/cpu/step.c plugins/cpu/step.h \
	plugins/cpu/weights.c \
	plugins/cpu/windows.c plugins/cpu/windows.h \
	plugins/cpu/winograd.c
plugins_cpu_gantry_cpu_la_LDFLAGS = $(MODULE_FLAGS)
plugins_cpu_gantry_cpu_la_LIBADD = $(CPU_KERNEL_LIBS) $(MVEC_LIBS) -lm

# The kernels are built once for each instruction set; isa.c chooses among them.
CPU_KERNELS = \
	plugins/cpu/kernels/convert.c \
	plugins/cpu/kernels/dots.h \
	plugins/cpu/kernels/elementwise.c \
	plugins/cpu/kernels/finish.h \
	plugins/cpu/kernels/float_product.c \
	plugins/cpu/kernels/int8_product.c \
	plugins/cpu/kernels/kernels.h \
	plugins/cpu/kernels/other_product.c \
	plugins/cpu/kernels/panel_product.c plugins/cpu/kernels/panels.h \
	plugins/cpu/kernels/planes.h \
	plugins/cpu/kernels/rows.c \
	plugins/cpu/kernels/summary.c plugins/cpu/kernels/summary.h \
	plugins/cpu/kernels/table.c \
	plugins/cpu/kernels/vector.h \
	plugins/cpu/kernels/winograd.c
CPU_KERNEL_CFLAGS = $(AM_CFLAGS) -fopenmp-simd -ffp-contract=fast -fno-math-errno -fno-trapping-math \
	-falign-loops=32
noinst_LTLIBRARIES += $(CPU_KERNEL_LIBS)

CPU_KERNEL_LIBS = plugins/cpu/libbaseline.la
plugins_cpu_libbaseline_la_SOURCES = $(CPU_KERNELS)
plugins_cpu_libbaseline_la_CFLAGS = $(CPU_KERNEL_CFLAGS)

if CPU_X86_64
CPU_AVX2_FLAGS = -mavx2 -mfma -mf16c
CPU_AVX512_FLAGS = $(CPU_AVX2_FLAGS) -mavx512f -mavx512dq -mavx512bw -mavx512vl -mavx512vnni

CPU_KERNEL_LIBS += plugins/cpu/libavx2.la plugins/cpu/libavx512.la plugins/cpu/libamx.la
plugins_cpu_libavx2_la_SOURCES = $(CPU_KERNELS)
plugins_cpu_libavx2_la_CFLAGS = $(CPU_KERNEL_CFLAGS) -DCPU_AVX2 $(CPU_AVX2_FLAGS)
plugins_cpu_libavx512_la_SOURCES = $(CPU_KERNELS)
plugins_cpu_libavx512_la_CFLAGS = $(CPU_KERNEL_CFLAGS) -DCPU_AVX512 $(CPU_AVX512_FLAGS)
plugins_cpu_libamx_la_SOURCES = plugins/cpu/kernels/tile_product.c
plugins_cpu_libamx_la_CFLAGS = $(plugins_cpu_libavx512_la_CFLAGS) -mamx-tile -mamx-bf16
endif

if CPU_AARCH64
CPU_KERNEL_LIBS += plugins/cpu/libneon.la
plugins_cpu_libneon_la_SOURCES = $(CPU_KERNELS)
plugins_cpu_libneon_la_CFLAGS = $(CPU_KERNEL_CFLAGS) -DCPU_NEON -march=armv8.2-a+dotprod
endif
