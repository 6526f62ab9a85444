core_libcore_la_SOURCES += \
	core/graph/build_data.c core/graph/build_ops.c core/graph/build_views.c core/graph/dlpack.c \
	core/graph/decompose.c core/graph/dtype.c core/graph/dtype.h core/graph/formats.c \
	core/graph/formats.h core/graph/graph.c core/graph/graph.h core/graph/ops.c core/graph/ops.h \
	core/graph/packing.c core/graph/packing.h core/graph/shapes.c core/graph/summary.c \
	core/graph/tensor.c core/graph/tensor.h core/graph/view.c core/graph/view.h core/graph/windows.c
