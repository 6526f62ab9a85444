if BUILD_MPI
plugin_LTLIBRARIES += plugins/mpi/gantry-mpi.la
plugins_mpi_gantry_mpi_la_SOURCES = \
	plugins/mpi/device.c plugins/mpi/device.h plugins/mpi/encode.c plugins/mpi/plugin.c \
	plugins/mpi/wire.h
plugins_mpi_gantry_mpi_la_LDFLAGS = $(MODULE_FLAGS)
plugins_mpi_gantry_mpi_la_LIBADD = -ldl -lm

# All that links libmpi: part of the server, and a module that the plugin loads under mpirun.
noinst_LTLIBRARIES += plugins/mpi/liblink.la
plugins_mpi_liblink_la_SOURCES = plugins/mpi/link.c plugins/mpi/link.h
plugins_mpi_liblink_la_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
plugins_mpi_liblink_la_LIBADD = $(MPI_LIBS)

plugin_LTLIBRARIES += plugins/mpi/mpi-link.la
plugins_mpi_mpi_link_la_SOURCES =
plugins_mpi_mpi_link_la_LDFLAGS = $(MODULE_FLAGS)
plugins_mpi_mpi_link_la_LIBADD = plugins/mpi/liblink.la

include tools/serve/Makefile.am

noinst_PROGRAMS += examples/fold_mpi
examples_fold_mpi_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS)
examples_fold_mpi_LDADD = libgantry-models.la libgantry.la $(MPI_LIBS)
endif
