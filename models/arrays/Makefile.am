pkginclude_HEADERS += include/gantry/arrays.h
libgantry_models_la_SOURCES += \
	models/arrays/arrays.c models/arrays/arrays.h models/arrays/npy.c models/arrays/tet.c \
	models/arrays/tet.h models/arrays/tet_read.c
libgantry_models_la_CFLAGS += $(ZSTD_CFLAGS)
libgantry_models_la_LIBADD += $(ZSTD_LIBS)
