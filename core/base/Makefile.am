core_libcore_la_SOURCES += \
	core/base/arena.c core/base/arena.h core/base/handle.c core/base/handle.h core/base/log.c \
	core/base/log.h core/base/settings.c core/base/settings.h core/base/status.c \
	core/base/status.h core/base/text.c core/base/text.h
