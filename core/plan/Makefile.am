core_libcore_la_SOURCES += \
	core/plan/allocate.c core/plan/assign.c core/plan/cost.c core/plan/cut.c core/plan/emit.c \
	core/plan/finish.c core/plan/fuse.c core/plan/lay_out.c core/plan/load.c core/plan/model.c \
	core/plan/model.h core/plan/order.c core/plan/place.c core/plan/plan.c core/plan/plan.h \
	core/plan/planner.h core/plan/policy.c core/plan/ports.c core/plan/resident.c \
	core/plan/resident.h core/plan/scheduler.c core/plan/scheduler.h core/plan/specialize.c \
	core/plan/split.c core/plan/traffic.c core/plan/traffic.h core/plan/values.c \
	core/plan/work.c
