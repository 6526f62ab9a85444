pkginclude_HEADERS += include/gantry/onnx.h

noinst_LTLIBRARIES += models/onnx/libonnx.la
models_onnx_libonnx_la_SOURCES = \
	models/onnx/build.c models/onnx/build.h models/onnx/inputs.c models/onnx/link.c \
	models/onnx/model.c models/onnx/model.h models/onnx/patterns.c models/onnx/pool.h \
	models/onnx/session.c models/onnx/step.c models/onnx/step.h models/onnx/support.c \
	models/onnx/read_tensors.c models/onnx/tensors.c models/onnx/wire.c \
	models/onnx/ops/elementwise.c models/onnx/ops/indexing.c models/onnx/ops/norms.c \
	models/onnx/ops/products.c models/onnx/ops/reductions.c models/onnx/ops/resize.c \
	models/onnx/ops/sources.c models/onnx/ops/views.c models/onnx/ops/windows.c
nodist_models_onnx_libonnx_la_SOURCES = $(ONNX_GENERATED)
models_onnx_libonnx_la_CFLAGS = $(AM_CFLAGS) $(ONNX_CFLAGS)
models_onnx_libonnx_la_LIBADD = $(PROTOBUF_C_LIBS)
libgantry_models_la_LIBADD += models/onnx/libonnx.la

# As a system folder, so that the generated code is not held to the project's warnings.
ONNX_CFLAGS = -isystem schema $(PROTOBUF_C_CFLAGS)
ONNX_GENERATED = schema/onnx.pb-c.c schema/onnx.pb-c.h
BUILT_SOURCES += $(ONNX_GENERATED)
CLEANFILES += $(ONNX_GENERATED) schema/onnx.proto
$(models_onnx_libonnx_la_OBJECTS): schema/onnx.pb-c.h

# The schema asks for C++'s lite runtime, which protoc-c takes to mean no names for messages.
schema/onnx.pb-c.h: $(ONNX_SCHEMA)
	$(AM_V_GEN)$(MKDIR_P) schema && $(SED) '/optimize_for/d' $(ONNX_SCHEMA) >schema/onnx.proto && \
	    $(PROTOC_C) --proto_path=schema --c_out=schema schema/onnx.proto
schema/onnx.pb-c.c: schema/onnx.pb-c.h
	@touch $@
