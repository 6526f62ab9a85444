# Builds the CUDA plugin by itself, against an installed Gantry:
#   make -f path/to/plugins/cuda/alone.mk [install] [CUDA_HOME=/usr]
top := $(abspath $(dir $(lastword $(MAKEFILE_LIST)))../..)
CUDA_HOME ?= /usr/local/cuda
CFLAGS ?= -O2
PKG_CONFIG ?= pkg-config
PLUGINDIR ?= $(shell $(PKG_CONFIG) --variable=plugindir gantry-plugin)

kernels := $(wildcard $(top)/plugins/common/kernels/* $(top)/plugins/cuda/kernels/*)
sources := $(filter-out %/sources.c,$(wildcard $(top)/plugins/common/*.c $(top)/plugins/cuda/*.c))

gantry-cuda.so: $(sources) cuda-kernels.c
	$(CC) -std=c11 -pthread -shared -fPIC -fvisibility=hidden -Wl,--no-undefined -D_GNU_SOURCE \
	    -I$(top) -idirafter $(CUDA_HOME)/include $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $^ \
	    $(shell $(PKG_CONFIG) --cflags --libs gantry-plugin libxxhash) -ldl -lm

cuda-kernels.c: $(kernels)
	sh $(top)/plugins/common/embed.sh $@ $(top) $(kernels:$(top)/%=%)

install: gantry-cuda.so
	install -D -m 644 $< $(DESTDIR)$(PLUGINDIR)/$<

.PHONY: install
