EXTRA_DIST += tests/mpi/launch tests/mpi/leaks.supp

if BUILD_MPI
check_PROGRAMS += tests/mpi/jobs tests/mpi/client
TESTS += tests/mpi/jobs
tests_mpi_jobs_CFLAGS = $(TEST_CFLAGS)
tests_mpi_jobs_LDADD = tests/core/libfixtures.la $(TEST_LIBS)
tests_mpi_client_CFLAGS = $(TEST_CFLAGS) $(MPI_CFLAGS)
tests_mpi_client_LDADD = tests/core/libfixtures.la $(TEST_LIBS) $(MPI_LIBS)
tests_mpi_client_LDFLAGS = -export-dynamic
endif
