EXTRA_DIST += packaging/debian tests/kit examples/plugin plugins/cuda/alone.mk tools/manual.sh \
	core/symbols.map

completiondir = $(datadir)/bash-completion/completions
dist_completion_DATA = tools/completion/gantry

libgantry_la_LDFLAGS += -Wl,--version-script=$(srcdir)/core/symbols.map
libgantry_models_la_LDFLAGS += -Wl,--version-script=$(srcdir)/core/symbols.map

if CAN_RUN
man1_MANS = gantry.1
CLEANFILES += gantry.1
endif

if BUILD_MPI
dist_man_MANS = packaging/gantry-serve.1
endif

gantry.1: tools/manual.sh gantry$(EXEEXT) $(plugin_LTLIBRARIES) | all-local
	$(AM_V_GEN)$(SHELL) $(srcdir)/tools/manual.sh ./gantry$(EXEEXT) >$@.new && mv $@.new $@
