pkginclude_HEADERS += include/gantry/arrays.h
libgantry_models_la_SOURCES += models/arrays/flat.h models/arrays/npy.c
