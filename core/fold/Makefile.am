pkginclude_HEADERS += include/gantry/fold.h
