dnl Debian 12's shared shaderc has undefined symbols, so its archives are the second choice.
PKG_CHECK_MODULES([SHADERC], [shaderc], [have_shaderc=yes], [have_shaderc=no])
AS_IF([test "$have_shaderc" = yes && test "$enable_vulkan" != no], [
    AC_MSG_CHECKING([how to link shaderc])
    shaderc_archives=-Wl,--start-group
    for archive in shaderc_combined glslang MachineIndependent GenericCodeGen OSDependent \
        OGLCompiler SPIRV SPIRV-Tools-opt SPIRV-Tools; do
        shaderc_archives=$shaderc_archives,-l$archive
    done
    shaderc_archives=$shaderc_archives,--end-group,--exclude-libs,ALL,-l:libstdc++.so.6,-lm
    have_shaderc=no
    saved_libs=$LIBS
    for SHADERC_LIBS in "$SHADERC_LIBS" "$shaderc_archives"; do
        LIBS="$SHADERC_LIBS $saved_libs"
        AC_LINK_IFELSE([AC_LANG_CALL([], [shaderc_compile_into_spv])], [have_shaderc=yes; break])
    done
    LIBS=$saved_libs
    AS_IF([test "$have_shaderc" = yes], [AC_MSG_RESULT([$SHADERC_LIBS])], [AC_MSG_RESULT([no])])
    AC_DEFINE_UNQUOTED([SHADERC_VERSION], ["$($PKG_CONFIG --modversion shaderc)"],
        [Part of the key of cached Vulkan kernels.])
    PKG_CHECK_EXISTS([shaderc >= 2023.7],
        [AC_DEFINE([SHADERC_HAS_MATRICES], [1], [shaderc knows GL_KHR_cooperative_matrix.])])])
AS_IF([test "$have_shaderc" = yes], [shaderc_found=1], [shaderc_found=0])

GANTRY_GPU_PLUGIN([vulkan], [VULKAN], [shaderc and the headers of Vulkan 1.3],
    [$SHADERC_CFLAGS -DSHADERC_FOUND=$shaderc_found], [
#include <vulkan/vulkan_core.h>
_Static_assert(SHADERC_FOUND && VK_VERSION_1_3, "");])
