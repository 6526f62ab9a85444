PKG_CHECK_MODULES([XXHASH], [libxxhash >= 0.8], [have_xxhash=yes], [have_xxhash=no])
AM_CONDITIONAL([BUILD_GPU_COMMON], [test "$have_xxhash" = yes])

dnl GANTRY_GPU_PLUGIN(name, NAME, needs, preprocessor flags, test source)
dnl Adds --enable-name, which is on where the source compiles, and the conditional BUILD_NAME.
m4_define([GANTRY_GPU_PLUGIN], [
AC_ARG_ENABLE([$1], [AS_HELP_STRING([--enable-$1], [build the $1 plugin (default: if possible)])])
AC_MSG_CHECKING([whether to build the $1 plugin])
build_$1=no
saved_cppflags=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $4"
AS_IF([test "$enable_$1" != no && test "$have_xxhash" = yes],
    [AC_COMPILE_IFELSE([AC_LANG_SOURCE([[$5]])], [build_$1=yes])])
CPPFLAGS=$saved_cppflags
AC_MSG_RESULT([$build_$1])
AS_IF([test "$enable_$1" = yes && test "$build_$1" = no],
    [AC_MSG_ERROR([the $1 plugin needs libxxhash and $3])])
AM_CONDITIONAL([BUILD_$2], [test "$build_$1" = yes])])
