lib_LTLIBRARIES += libgantry-models.la
pkginclude_HEADERS += include/gantry/models.h
pkgconfig_DATA += models/gantry-models.pc

libgantry_models_la_SOURCES = \
	models/base.h models/model.c models/model.h models/sampler.c models/session.c \
	models/files/archive.c models/files/archive.h models/files/fields.c models/files/fields.h \
	models/files/gguf.c models/files/gguf.h models/files/mapping.c models/files/mapping.h \
	models/files/safetensors.c \
	models/llama/config.c models/llama/graph.c models/llama/llama.h models/llama/weights.c \
	models/text/decode.c models/text/encode.c models/text/letters.c models/text/letters.h \
	models/text/merge.c models/text/merge.h models/text/normalize.c models/text/normalize.h \
	models/text/pieces.c models/text/read_gguf.c models/text/read_json.c models/text/read_model.c \
	models/text/table.c models/text/table.h models/text/tokenizer.c models/text/tokenizer.h
libgantry_models_la_CFLAGS = $(AM_CFLAGS) $(JANSSON_CFLAGS) $(PCRE2_CFLAGS)
libgantry_models_la_LDFLAGS = -version-info 0:0:0 -no-undefined
libgantry_models_la_LIBADD = libgantry.la $(JANSSON_LIBS) $(PCRE2_LIBS) -lunistring -lm
