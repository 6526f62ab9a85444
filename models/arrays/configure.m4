PKG_CHECK_MODULES([ZSTD], [libzstd >= 1.4])
