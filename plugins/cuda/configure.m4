dnl Only the toolkit's headers are needed here; its libraries are opened at run time.
AC_ARG_VAR([CUDA_HOME], [the CUDA toolkit's folder (default: /usr/local/cuda)])
AC_SUBST([CUDA_CPPFLAGS], ["-isystem ${CUDA_HOME:-/usr/local/cuda}/include"])
GANTRY_GPU_PLUGIN([cuda], [CUDA], [the headers of CUDA 12 or later], [$CUDA_CPPFLAGS], [
#include <cublasLt.h>
#include <cuda.h>
#include <nvrtc.h>
#if CUDA_VERSION < 12000
#error too old
#endif])

dnl The tests' mock libraries are named for this version.
AS_IF([test "$build_cuda" = yes], [
    saved_cppflags=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS"
    AC_COMPUTE_INT([CUDA_MAJOR], [CUDA_VERSION / 1000], [#include <cuda.h>])
    CPPFLAGS=$saved_cppflags])
AC_SUBST([CUDA_MAJOR])
