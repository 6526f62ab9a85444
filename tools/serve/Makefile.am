noinst_LTLIBRARIES += tools/serve/libserve.la
tools_serve_libserve_la_SOURCES = \
	tools/serve/commands.c tools/serve/decode.c tools/serve/memory.c tools/serve/ops.c \
	tools/serve/parts.c tools/serve/program.c tools/serve/rebuild.c tools/serve/rebuild.h \
	tools/serve/serve.h tools/serve/server.h tools/serve/state.c

bin_PROGRAMS += gantry-serve
gantry_serve_SOURCES = tools/serve/main.c
gantry_serve_LDADD = tools/serve/libserve.la plugins/mpi/liblink.la libgantry.la
