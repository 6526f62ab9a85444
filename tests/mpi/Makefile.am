EXTRA_DIST += tests/mpi/launch tests/mpi/leaks.supp tests/mpi/real_model

check_PROGRAMS += tests/mpi/foundations
TESTS += tests/mpi/foundations
tests_mpi_foundations_CFLAGS = $(TEST_CFLAGS)
tests_mpi_foundations_LDADD = tests/core/libfixtures.la $(TEST_LIBS)

if BUILD_MPI
check_PROGRAMS += tests/mpi/wire tests/mpi/jobs tests/mpi/client
TESTS += tests/mpi/wire tests/mpi/jobs
tests_mpi_wire_SOURCES = tests/mpi/session.c tests/mpi/session.h tests/mpi/wire.c
tests_mpi_wire_CFLAGS = $(TEST_CFLAGS)
tests_mpi_wire_LDADD = tools/serve/libserve.la tests/core/libfixtures.la $(TEST_LIBS)
tests_mpi_jobs_CFLAGS = $(TEST_CFLAGS)
tests_mpi_jobs_LDADD = tests/core/libfixtures.la $(TEST_LIBS)
tests_mpi_client_CFLAGS = $(TEST_CFLAGS) $(MPI_CFLAGS)
tests_mpi_client_LDADD = tests/core/libfixtures.la $(TEST_LIBS) $(MPI_LIBS)
tests_mpi_client_LDFLAGS = -export-dynamic
endif
