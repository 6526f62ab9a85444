"""Gantry from Python, with ctypes alone. The garbage collector frees the handles, in any order.

Usage: python3 binding.py [LIBRARY [DEVICES]]
"""

import ctypes
import gc
import itertools
import sys
import threading
import weakref
from array import array
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p

F32, MULTIPLY, ERROR_STATE = 0, 34, 10

library = ctypes.CDLL(sys.argv[1] if len(sys.argv) > 1 else "libgantry.so.0")
library.gantry_error_message.restype = c_char_p
library.gantry_input.restype = library.gantry_binary.restype = c_void_p


class GantryError(Exception):
    def __init__(self, status: int) -> None:
        super().__init__(library.gantry_error_message().decode())
        self.status = status


def check(status: int) -> None:
    if status:
        raise GantryError(status)


class Handle:
    """Any handle. It needs no reference to its makers: the library keeps alive what it uses."""

    def __init__(self, create: Callable[..., int], *arguments: object) -> None:
        self._as_parameter_ = pointer = c_void_p()
        check(create(*arguments, byref(pointer)))
        self.released = weakref.finalize(self, library.gantry_release, pointer)


def make_handles(devices: bytes | None) -> list[Handle]:
    """A runtime, a scheduler, a graph that squares three numbers, and their plan."""
    runtime = Handle(library.gantry_runtime_create, None)
    scheduler = Handle(library.gantry_scheduler_create, runtime, devices)
    graph = Handle(library.gantry_graph_create)
    x = c_void_p(library.gantry_input(graph, b"x", F32, c_int(1), byref(c_int64(3))))
    y = c_void_p(library.gantry_binary(graph, MULTIPLY, x, x))
    check(library.gantry_output(graph, b"y", y))
    return [
        runtime,
        scheduler,
        graph,
        Handle(library.gantry_plan_create, scheduler, graph),
    ]


def square(plan: Handle, numbers: list[float]) -> list[float]:
    given = array("f", numbers).tobytes()
    data, size = c_void_p(), c_size_t()
    check(library.gantry_plan_write(plan, b"x", given, c_size_t(len(given))))
    check(library.gantry_plan_run(plan))
    check(library.gantry_plan_result(plan, b"y", byref(data), byref(size)))
    # A copy, since the result goes with the plan, or with a shutdown.
    return list(array("f", ctypes.string_at(data, size.value)))


def collect_in_every_order(devices: bytes | None) -> int:
    """Each handle ends in a reference cycle, which another thread collects."""
    orders = list(itertools.product(itertools.permutations(range(4)), (False, True)))
    for order, shuts_down in orders:
        handles = dict(enumerate(make_handles(devices)))
        if shuts_down:
            library.gantry_runtime_shutdown(handles[0])
        for index in order:
            if 3 in handles and shuts_down:
                assert library.gantry_plan_run(handles[3]) == ERROR_STATE
            elif 3 in handles:
                assert square(handles[3], [1, 2, 3]) == [1, 4, 9]
            released = handles[index].released
            cycle: list[object] = [handles.pop(index)]
            cycle.append(cycle)
            del cycle
            collector = threading.Thread(target=gc.collect)
            collector.start()
            collector.join()
            assert not released.alive
    return len(orders)


if __name__ == "__main__":
    chosen = sys.argv[2].encode() if len(sys.argv) > 2 else None
    kept = make_handles(chosen)[3]  # until the interpreter ends
    print(square(kept, [1.5, 2, 3]))
    try:
        square(kept, [1, 2])
    except GantryError as error:
        print("refused:", error)
    print(collect_in_every_order(chosen), "orders of collection")
