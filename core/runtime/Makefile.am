core_libcore_la_SOURCES += \
	core/runtime/cgroup.c core/runtime/cgroup.h core/runtime/describe.c core/runtime/device.c \
	core/runtime/device.h core/runtime/host.c core/runtime/link.c core/runtime/link.h \
	core/runtime/memory.c core/runtime/memory.h core/runtime/plugin.c core/runtime/plugin.h \
	core/runtime/rates.c core/runtime/rates.h core/runtime/runtime.c core/runtime/runtime.h \
	core/runtime/selection.c core/runtime/selection.h core/runtime/staging.c \
	core/runtime/staging.h core/runtime/team.c core/runtime/team.h core/runtime/topology.c \
	core/runtime/topology.h \
	core/runtime/library.c core/runtime/library.h core/runtime/exit.c core/runtime/exit.h
