AC_PREREQ([2.69])
AC_INIT([Gantry], [0.1.0], [], [gantry])
dnl Autoconf keeps trying to delete a core dump, and here finds the folder of that name.
rm () { command rm "$[]@" 2>&AS_MESSAGE_LOG_FD || test -d core; }
AC_CONFIG_SRCDIR([include/gantry/gantry.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_CANONICAL_HOST
AM_CONDITIONAL([CAN_RUN], [test "$cross_compiling" = no])
AM_PROG_AR
LT_INIT([disable-static dlopen])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WERROR_CFLAGS=-Werror])
AC_SUBST([WERROR_CFLAGS])

dnl The core looks for this folder beside its own file, so an installation can be moved.
AC_SUBST([PLUGIN_FOLDER], [gantry-1])
AC_DEFINE_UNQUOTED([PLUGIN_FOLDER], ["$PLUGIN_FOLDER"], [Plugin folder, named for the ABI.])
AC_SUBST([plugindir], ['${libdir}/'$PLUGIN_FOLDER])

PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.4])
PKG_CHECK_MODULES([CHECK], [check >= 0.15], [have_check=yes], [have_check=no])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])

m4_include([models/configure.m4])
m4_include([models/arrays/configure.m4])
m4_include([models/onnx/configure.m4])
m4_include([plugins/cpu/configure.m4])
m4_include([plugins/common/configure.m4])
m4_include([plugins/cuda/configure.m4])
m4_include([plugins/opencl/configure.m4])
m4_include([plugins/vulkan/configure.m4])
m4_include([plugins/mpi/configure.m4])

AC_CONFIG_FILES([Makefile core/gantry.pc core/gantry-plugin.pc])
AC_OUTPUT
