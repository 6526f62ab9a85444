PKG_CHECK_MODULES([JANSSON], [jansson >= 2.14])
PKG_CHECK_MODULES([PCRE2], [libpcre2-8 >= 10.32])
AC_CHECK_HEADER([uninorm.h], [], [AC_MSG_ERROR([libunistring is missing])])
AC_CONFIG_FILES([models/gantry-models.pc])
