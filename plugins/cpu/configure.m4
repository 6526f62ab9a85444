AM_CONDITIONAL([CPU_X86_64], [test "$host_cpu" = x86_64])
AM_CONDITIONAL([CPU_AARCH64], [test "$host_cpu" = aarch64])

dnl glibc 2.35 has every vector function that the kernels use.
AC_CHECK_LIB([mvec], [_ZGVbN4v_erfcf],
    [AC_DEFINE([HAVE_LIBMVEC], [1], [Whether glibc has vector math.])
     AC_SUBST([MVEC_LIBS], [-lmvec])], [], [-lm])
