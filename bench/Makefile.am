noinst_PROGRAMS += bench/probe
bench_probe_SOURCES = bench/graphs.c bench/limits.c bench/model.c bench/probe.c bench/probe.h
bench_probe_LDADD = libgantry-models.la libgantry.la -lm
EXTRA_DIST += bench/compare.py bench/compare_onnx.py bench/compare_tokens.py bench/compare_torch.py \
	bench/fold.py bench/formats.py bench/gantry_arrays.py bench/perplexity.py bench/ranks.py \
	bench/sweep.py
