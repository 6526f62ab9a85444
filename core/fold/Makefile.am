pkginclude_HEADERS += include/gantry/fold.h
core_libcore_la_SOURCES += \
	core/fold/fold.c core/fold/job.h core/fold/merge.c core/fold/partial.c core/fold/partial.h \
	core/fold/queue.c core/fold/read.c core/fold/recipe.c core/fold/route.c core/fold/space.c \
	core/fold/space.h core/fold/worker.c
