core_libcore_la_SOURCES += \
	core/run/calibrate.c core/run/data.c core/run/data.h core/run/execute.c core/run/execute.h \
	core/run/run.c
