AC_ARG_ENABLE([mpi],
    [AS_HELP_STRING([--enable-mpi], [build the mpi plugin and gantry-serve (default: if possible)])])
build_mpi=no
AS_IF([test "$enable_mpi" != no], [PKG_CHECK_MODULES([MPI], [ompi-c >= 4], [build_mpi=yes], [:])])
AS_IF([test "$enable_mpi" = yes && test "$build_mpi" = no],
    [AC_MSG_ERROR([the mpi plugin needs Open MPI 4 or later])])
AM_CONDITIONAL([BUILD_MPI], [test "$build_mpi" = yes])
