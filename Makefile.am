ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/include -I$(top_srcdir)
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden $(WERROR_CFLAGS) \
	-Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wundef -Wvla -Wwrite-strings \
	-Wstrict-prototypes -Wmissing-prototypes -Wpointer-arith
MODULE_FLAGS = -module -avoid-version -shared -no-undefined

lib_LTLIBRARIES =
plugin_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
pkginclude_HEADERS =
pkgconfig_DATA =
TESTS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = LICENSE README.md docs scripts examples/binding.py

dist-hook:
	find $(distdir) -name __pycache__ -prune -exec rm -r {} +

include core/Makefile.am
include plugins/cpu/Makefile.am
include plugins/common/Makefile.am
include plugins/cuda/Makefile.am
include plugins/opencl/Makefile.am
include plugins/vulkan/Makefile.am
include plugins/mpi/Makefile.am
include models/Makefile.am
include models/arrays/Makefile.am
include models/onnx/Makefile.am
include tools/conform/Makefile.am
include tools/Makefile.am
include examples/Makefile.am
include bench/Makefile.am
include packaging/Makefile.am
include tests/Makefile.am

# Lets the uninstalled core find its plugins as the installed one does.
all-local: $(plugin_LTLIBRARIES)
	@$(MKDIR_P) .libs/$(PLUGIN_FOLDER)
	@for plugin in $(plugin_LTLIBRARIES); do \
	    ln -sf ../../$$(dirname $$plugin)/.libs/$$(basename $$plugin .la).so .libs/$(PLUGIN_FOLDER)/; \
	done

install-data-hook:
	rm -f $(DESTDIR)$(plugindir)/*.la

# Libtool would find the plugins through the files that the hook above removes.
uninstall-local:
	for plugin in $(plugin_LTLIBRARIES); do \
	    rm -f $(DESTDIR)$(plugindir)/$$(basename $$plugin .la).so; \
	done
