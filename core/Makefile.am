pkginclude_HEADERS += include/gantry/gantry.h include/gantry/plugin.h include/gantry/layout.h \
	include/gantry/half.h
pkgconfig_DATA += core/gantry.pc core/gantry-plugin.pc

# The tests of internal parts link this directly.
noinst_LTLIBRARIES += core/libcore.la
core_libcore_la_CFLAGS = $(AM_CFLAGS) $(HWLOC_CFLAGS) -ftree-vectorize \
	-DINSTALLED_PLUGIN_FOLDER='"$(plugindir)"'
core_libcore_la_LIBADD = $(HWLOC_LIBS) -ldl -lm
core_libcore_la_SOURCES = \
	core/base/arena.c core/base/arena.h core/base/handle.c core/base/handle.h core/base/log.c \
	core/base/log.h core/base/settings.c core/base/settings.h core/base/status.c \
	core/base/status.h core/graph/build_data.c core/graph/build_ops.c core/graph/build_views.c \
	core/graph/decompose.c core/graph/dtype.c core/graph/dtype.h core/graph/formats.c \
	core/graph/formats.h core/graph/graph.c core/graph/graph.h core/graph/ops.c \
	core/graph/ops.h core/graph/packing.c core/graph/packing.h core/graph/shapes.c \
	core/graph/tensor.c core/graph/tensor.h core/graph/view.c core/graph/view.h \
	core/runtime/cgroup.c core/runtime/cgroup.h core/runtime/describe.c core/runtime/device.c \
	core/runtime/device.h core/runtime/host.c core/runtime/link.c core/runtime/link.h \
	core/runtime/memory.c core/runtime/memory.h core/runtime/plugin.c core/runtime/plugin.h \
	core/runtime/rates.c core/runtime/rates.h core/runtime/runtime.c core/runtime/runtime.h \
	core/runtime/selection.c core/runtime/selection.h core/runtime/staging.c \
	core/runtime/staging.h core/runtime/team.c core/runtime/team.h core/runtime/topology.c \
	core/runtime/topology.h core/plan/allocate.c core/plan/assign.c core/plan/cost.c \
	core/plan/cut.c core/plan/emit.c core/plan/finish.c core/plan/fuse.c core/plan/lay_out.c \
	core/plan/load.c core/plan/model.c core/plan/model.h core/plan/order.c core/plan/place.c \
	core/plan/plan.c core/plan/plan.h core/plan/planner.h core/plan/policy.c core/plan/ports.c \
	core/plan/resident.c core/plan/resident.h core/plan/scheduler.c core/plan/scheduler.h \
	core/plan/specialize.c core/plan/split.c core/plan/traffic.c core/plan/traffic.h \
	core/plan/work.c core/run/calibrate.c core/run/data.c core/run/data.h core/run/execute.c \
	core/run/execute.h core/run/run.c

lib_LTLIBRARIES += libgantry.la
libgantry_la_SOURCES =
libgantry_la_LIBADD = core/libcore.la
libgantry_la_LDFLAGS = -version-info 0:0:0 -no-undefined
