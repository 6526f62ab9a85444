PKG_CHECK_MODULES([PROTOBUF_C], [libprotobuf-c >= 1.3])
AC_CHECK_PROGS([PROTOC_C], [protoc-c protoc])
AS_IF([test -z "$PROTOC_C"], [AC_MSG_ERROR([protoc-c is missing; Debian has it in protobuf-c-compiler])])
AC_ARG_VAR([ONNX_SCHEMA], [the path of onnx.proto @<:@/usr/include/onnx/onnx.proto@:>@])
: ${ONNX_SCHEMA:=/usr/include/onnx/onnx.proto}
AS_IF([test ! -f "$ONNX_SCHEMA"],
      [AC_MSG_ERROR([$ONNX_SCHEMA is missing; install libonnx-dev, or set ONNX_SCHEMA])])
