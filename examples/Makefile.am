noinst_PROGRAMS += examples/mlp
examples_mlp_LDADD = libgantry.la
