"""As much of a binding as bench/sweep.py needs: graphs over NumPy arrays, by ctypes."""

import ctypes
import importlib
from collections.abc import Callable, Sequence
from ctypes import byref, c_double, c_int64, c_size_t, c_void_p
from typing import Any

numpy = importlib.import_module("numpy")

DTYPES = ["f4", "f8", "f2", None, "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"]
OP_LIMIT = 128


class Described(ctypes.Structure):
    _fields_ = [("struct_size", c_size_t), ("name", ctypes.c_char_p)]


def dtype_number(dtype: Any) -> int:
    return DTYPES.index(numpy.dtype(dtype).str[1:])


def extents(values: Sequence[int]) -> Any:
    return (c_int64 * len(values))(*values)


class Library:
    def __init__(self, path: str, devices: str) -> None:
        self.calls = ctypes.CDLL(path)
        self.calls.gantry_error_message.restype = ctypes.c_char_p
        self.calls.gantry_op_describe.restype = ctypes.POINTER(Described)
        described = map(self.calls.gantry_op_describe, range(OP_LIMIT))
        self.ops = {op[0].name.decode(): i for i, op in enumerate(described) if op}
        self.runtime = self.create("runtime", None)
        self.devices = devices.encode()

    def call(self, name: str, *arguments: object) -> None:
        if getattr(self.calls, "gantry_" + name)(*arguments):
            raise RuntimeError(self.calls.gantry_error_message().decode())

    def create(self, kind: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(kind + "_create", *arguments, byref(handle))
        return handle


class Graph:
    """graph.NAME(...) calls gantry_NAME(). Text stands for an op, and a tuple for extents."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.handle = library.create("graph")

    def convert(self, argument: Any) -> Any:
        if isinstance(argument, str):
            return self.library.ops[argument]
        if isinstance(argument, tuple):
            return extents(argument)
        if isinstance(argument, type):
            return dtype_number(argument)
        if isinstance(argument, int):
            return c_int64(argument)
        return c_double(argument) if isinstance(argument, float) else argument

    def __getattr__(self, name: str) -> Callable[..., c_void_p]:
        function = getattr(self.library.calls, "gantry_" + name)
        function.restype = c_void_p
        return lambda *given: c_void_p(function(self.handle, *map(self.convert, given)))


class Plan:
    """Of `build(graph, *arrays)`. Inputs go to a GPU in each run, so there the arrays are state."""

    def __init__(
        self, library: Library, build: Callable[..., Any], arrays: Sequence[Any]
    ) -> None:
        self.library = library
        self.handle = c_void_p()
        scheduler = library.create("scheduler", library.runtime, library.devices)
        forms = [(x.dtype.type, x.ndim, x.shape) for x in arrays]
        graph = Graph(library)
        operands = [graph.input(b"%d" % i, *form) for i, form in enumerate(forms)]
        if library.devices != b"cpu":
            for i, form in enumerate(forms):
                graph.update(graph.state(b"kept %d" % i, *form), operands[i])
            self.prepare(scheduler, graph, arrays)
            self.run()
            library.calls.gantry_release(self.handle)
            self.handle = c_void_p()  # the next plan may be refused
            graph, arrays = Graph(library), []
            operands = [graph.state(b"kept %d" % i, *f) for i, f in enumerate(forms)]
        library.call("output", graph.handle, b"y", build(graph, *operands))
        self.prepare(scheduler, graph, arrays)
        library.calls.gantry_release(scheduler)

    def prepare(self, scheduler: c_void_p, graph: Graph, inputs: Sequence[Any]) -> None:
        self.handle = self.library.create("plan", scheduler, graph.handle)
        self.library.calls.gantry_release(graph.handle)
        for i, x in enumerate(inputs):
            data = c_void_p(x.ctypes.data), c_size_t(x.nbytes)
            self.library.call("plan_write", self.handle, b"%d" % i, *data)

    def run(self) -> None:
        self.library.call("plan_run", self.handle)

    def result(self, dtype: Any) -> Any:
        data, size = c_void_p(), c_size_t()
        self.run()
        self.library.call("plan_result", self.handle, b"y", byref(data), byref(size))
        return numpy.frombuffer(ctypes.string_at(data, size.value), dtype)

    def __del__(self) -> None:
        self.library.calls.gantry_release(self.handle)
