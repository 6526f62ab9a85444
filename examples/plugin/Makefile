# Needs Gantry's headers and a CBLAS (Debian: libgantry-dev, and libopenblas-dev or libblas-dev).
CFLAGS ?= -O2 -Wall -Wextra
PKG_CONFIG ?= pkg-config
PLUGINDIR ?= $(shell $(PKG_CONFIG) --variable=plugindir gantry-plugin)

gantry-blas.so: blas.c
	$(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -shared -fPIC -fvisibility=hidden -o $@ $< \
	    $(shell $(PKG_CONFIG) --cflags --libs gantry-plugin blas)

install: gantry-blas.so
	install -D -m 644 $< $(DESTDIR)$(PLUGINDIR)/$<

.PHONY: install
