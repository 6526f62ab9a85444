noinst_LTLIBRARIES += tools/random/librandom.la
tools_random_librandom_la_SOURCES = \
	tools/random/describe.c tools/random/family.c tools/random/random.h \
	tools/random/weights.c tools/random/write.c
tools_random_librandom_la_CFLAGS = $(AM_CFLAGS) $(JANSSON_CFLAGS)
tools_random_librandom_la_LIBADD = $(JANSSON_LIBS) -lm

bin_PROGRAMS += gantry
gantry_SOURCES = \
	tools/command.h tools/main.c tools/npy.c tools/options.c tools/output.c tools/start.c \
	tools/bench.c tools/conform.c tools/devices.c tools/generate.c tools/plan.c \
	tools/calibrate.c tools/links.c tools/random_model.c tools/settings.c \
	tools/fold.c tools/fold.h tools/fold_print.c tools/fold_words.c tools/onnx.c tools/run.c
gantry_CFLAGS = $(AM_CFLAGS) $(JANSSON_CFLAGS)
gantry_LDADD = tools/conform/libconform.la tools/random/librandom.la libgantry-models.la \
	libgantry.la $(JANSSON_LIBS) -lm
