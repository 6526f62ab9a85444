pkginclude_HEADERS += include/gantry/gantry.h include/gantry/plugin.h include/gantry/layout.h \
	include/gantry/half.h
pkgconfig_DATA += core/gantry.pc core/gantry-plugin.pc

# The tests of internal parts link this directly.
noinst_LTLIBRARIES += core/libcore.la
core_libcore_la_CFLAGS = $(AM_CFLAGS) $(HWLOC_CFLAGS) -ftree-vectorize \
	-DINSTALLED_PLUGIN_FOLDER='"$(plugindir)"'
core_libcore_la_LIBADD = $(HWLOC_LIBS) -ldl -lm
core_libcore_la_SOURCES =
include core/base/Makefile.am
include core/graph/Makefile.am
include core/runtime/Makefile.am
include core/plan/Makefile.am
include core/run/Makefile.am
include core/fold/Makefile.am

lib_LTLIBRARIES += libgantry.la
libgantry_la_SOURCES =
libgantry_la_LIBADD = core/libcore.la
libgantry_la_LDFLAGS = -version-info 0:0:0 -no-undefined
