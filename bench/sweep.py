#!/usr/bin/env python3
"""Check and time single ops beside PyTorch, on shapes and dtypes that nothing was tuned for.

Needs numpy and torch. On a GPU, operands and results stay there. The slowest cases come last.
"""

import argparse
import ctypes
import importlib
import re
import sys
import time
from collections.abc import Callable, Iterator
from statistics import geometric_mean, median
from typing import Any, NamedTuple

from gantry_arrays import Graph, Library, Plan

numpy = importlib.import_module("numpy")
torch = importlib.import_module("torch")
functional = torch.nn.functional

SUM, MAX, ARGMAX = 0, 3, 5
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
LARGE = (1531, 2039)
ALL_DTYPES = ["f4", "f8", "f2", "i1", "u1", "i2", "i4", "i8"]
random = numpy.random.default_rng(1)


class Case(NamedTuple):
    name: str
    operands: list[tuple[Any, ...]]  # the arguments of make()
    ours: Callable[..., Any]
    theirs: Callable[..., Any]


def make(dtype: str, shape: tuple[int, ...], low: int = 1, high: int = 9) -> Any:
    if dtype == "b1":
        return random.random(shape) < 0.5
    return random.uniform(low, high, shape).astype(dtype)


def unary(op: str, peer: Callable[..., Any], dtype: str) -> Case:
    return Case(f"{op} {dtype}", [(dtype, LARGE)], lambda g, x: g.unary(op, x), peer)


def binary(op: str, peer: str, dtype: str, *shapes: tuple[int, ...]) -> Case:
    return Case(
        f"{op} {dtype} {shapes or ''}",
        [(dtype, shape) for shape in shapes or (LARGE, LARGE)],
        lambda g, a, b: g.binary(op, a, b),
        getattr(torch, peer),
    )


def cast(source: str, target: str) -> Case:
    dtype = torch.from_numpy(numpy.zeros(1, target)).dtype
    return Case(
        f"cast {source} to {target}",
        [(source, LARGE)],
        lambda g, x: g.cast(x, numpy.dtype(target).type),
        lambda x: x.to(dtype),
    )


def elementwise() -> Iterator[Case]:
    for dtype in ALL_DTYPES:
        yield binary("add", "add", dtype)
        yield binary("maximum", "maximum", dtype)
        yield binary("less", "less", dtype)
        yield binary("remainder", "fmod", dtype)
        yield cast(*(("f4", dtype) if dtype != "f4" else ("f4", "b1")))
        yield cast(*((dtype, "f4") if dtype != "f4" else ("b1", "f4")))
    for dtype in ("f4", "f8", "f2"):
        for op in ("exp", "log", "sin", "tanh", "erf", "sqrt", "round", "sigmoid"):
            yield unary(op, getattr(torch, op), dtype)
        yield unary("gelu", functional.gelu, dtype)
    yield binary("power", "pow", "f4")
    yield binary("power", "pow", "f8")
    for shapes in [
        (LARGE, LARGE[1:]),
        (LARGE, (LARGE[0], 1)),
        ((LARGE[0], 1), LARGE[1:]),
        ((1000003, 3), (3,)),
        ((1000003, 3), (1000003, 1)),
        ((3, 301, 57, 57), (301, 1, 1)),
        ((30011, 5, 7), (5, 1)),
        ((3, 77), (77,)),
    ]:
        yield binary("multiply", "mul", "f4", *shapes)
    operands = [("b1", LARGE), ("f4", LARGE), ("f4", LARGE)]
    yield Case("select", operands, lambda g, *x: g.select(*x), torch.where)


def transpose(dtype: str, shape: tuple[int, ...], a: int, b: int) -> Case:
    return Case(
        f"transpose {dtype} {shape} {a} {b}",
        [(dtype, shape)],
        lambda g, x: g.unary("copy", g.transpose(x, a, b)),
        lambda x: x.transpose(a, b).contiguous(),
    )


def gather(dtype: str, shape: tuple[int, ...], count: int, axis: int) -> Case:
    return Case(
        f"gather {dtype} {count} of {shape} {axis}",
        [(dtype, shape), ("i8", (count,), 0, shape[axis])],
        lambda g, x, indices: g.gather(x, indices, axis),
        lambda x, indices: x.index_select(axis, indices),
    )


def concatenate(shape: tuple[int, ...], axis: int) -> Case:
    return Case(
        f"concatenate {shape} {axis}",
        [("f4", shape)] * 2,
        lambda g, *x: g.concatenate(axis, 2, (ctypes.c_void_p * 2)(*x)),
        lambda *x: torch.cat(x, axis),
    )


def movement() -> Iterator[Case]:
    for dtype in ("f4", "f8", "f2", "u1"):
        yield transpose(dtype, LARGE, 0, 1)
        yield gather(dtype, LARGE, 1999, 1)
    yield transpose("f4", (2048, 2048), 0, 1)
    yield transpose("f4", (1000003, 3), 0, 1)
    yield transpose("f4", (3, 1000003), 0, 1)
    yield transpose("f4", (301, 57, 173), 0, 2)
    yield transpose("f4", (3, 777, 12, 80), 1, 2)
    yield transpose("f4", (100003, 5, 7), 1, 2)
    yield gather("f4", LARGE, 1999, 0)
    yield gather("f4", (100003, 7), 300007, 0)
    yield gather("f4", (100003, 7), 3, 1)
    yield gather("f4", (100003,), 1000003, 0)
    yield concatenate(LARGE, 0)
    yield concatenate(LARGE, 1)
    yield concatenate((300007, 3), 1)
    yield Case(
        "every second column",
        [("f4", LARGE)],
        lambda g, x: g.unary("copy", g.slice(x, 1, 0, LARGE[1] // 2 + 1, 2)),
        lambda x: x[:, ::2].contiguous(),
    )
    yield Case(
        "pad",
        [("f4", (301, 97, 101))],
        lambda g, x: g.pad(x, (0, 1, 2), (0, 1, 2), 0.0),
        lambda x: functional.pad(x, (2, 2, 1, 1)),
    )


def reduce(kind: int, dtype: str, shape: tuple[int, ...], *axes: int) -> Case:
    peers: dict[int, Callable[[Any], Any]] = {
        SUM: lambda x: x.sum(axes, dtype=x.dtype),
        MAX: lambda x: x.amax(axes),
        ARGMAX: lambda x: x.argmax(*axes),
    }
    names = {SUM: "sum", MAX: "max", ARGMAX: "argmax"}
    return Case(
        f"{names[kind]} {dtype} {shape} {axes}",
        [(dtype, shape, 0, 20)],
        lambda g, x: g.reduce(kind, x, sum(1 << axis for axis in axes), False),
        peers[kind],
    )


def scan(shape: tuple[int, ...], axis: int) -> Case:
    return Case(
        f"cumsum {shape} {axis}",
        [("f4", shape)],
        lambda g, x: g.scan(SUM, x, axis),
        lambda x: x.cumsum(axis),
    )


def rows(dtype: str, shape: tuple[int, int]) -> Iterator[Case]:
    yield Case(
        f"softmax {dtype} {shape}",
        [(dtype, shape)],
        lambda g, x: g.softmax(x),
        lambda x: x.softmax(-1),
    )
    yield Case(
        f"layer_norm {dtype} {shape}",
        [(dtype, shape), (dtype, shape[1:]), (dtype, shape[1:])],
        lambda g, *x: g.layer_norm(*x, 1e-5),
        lambda x, *rest: functional.layer_norm(x, shape[1:], *rest),
    )


def reductions() -> Iterator[Case]:
    for axis in (0, 1):
        for kind in (SUM, MAX, ARGMAX):
            for dtype in ALL_DTYPES:
                yield reduce(kind, dtype, LARGE, axis)
            for shape in ((1000003, 3), (3, 1000003), (100003, 29)):
                yield reduce(kind, "f4", shape, axis)
        for shape in (LARGE, (1000003, 3), (3, 1000003)):
            yield scan(shape, axis)
    for axes in ((1,), (0, 2), (1, 2), (0, 1), (0, 1, 2)):
        yield reduce(SUM, "f4", (301, 57, 173), *axes)
    yield reduce(SUM, "f4", (30011, 29, 3), 1)
    yield reduce(SUM, "f4", (3, 77), 1)
    for shape in (LARGE, (100003, 10), (30011, 77), (3, 151937), (3, 77)):
        yield from rows("f4", shape)
    yield from rows("f2", LARGE)
    yield from rows("f8", LARGE)


def matmul(dtype: str, sizes: tuple[int, ...], flipped: str = "") -> Case:
    *batch, m, k, n = sizes
    shapes = {"a": (m, k), "b": (k, n)}

    def both(multiply: Callable[..., Any], flip: Callable[..., Any], *x: Any) -> Any:
        return multiply(
            *(flip(v, -1, -2) if s in flipped else v for s, v in zip("ab", x))
        )

    return Case(
        f"matmul {dtype} {sizes} {flipped and 'transposed ' + flipped}",
        [
            (dtype, (*batch, *s[:: -1 if x in flipped else 1]), 0, 2)
            for x, s in shapes.items()
        ],
        lambda g, *x: both(g.matmul, g.transpose, *x),
        lambda *x: both(torch.matmul, torch.transpose, *x),
    )


def attention(batch: int, queries: int, keys: int, heads: int, width: int) -> Case:
    def peer(*operands: Any) -> Any:
        turned = (x.transpose(1, 2) for x in operands)
        return functional.scaled_dot_product_attention(*turned).transpose(1, 2)

    return Case(
        f"attention {(batch, queries, keys, heads, width)}",
        [("f4", (batch, n, heads, width), -1, 1) for n in (queries, keys, keys)],
        lambda g, *x: g.attention(*x, None),
        peer,
    )


def convolution(x: tuple[int, ...], weights: tuple[int, ...]) -> Case:
    peer = getattr(functional, f"conv{len(x) - 2}d")
    return Case(
        f"convolve {x} {weights}",
        [("f4", x, -1, 1), ("f4", weights, -1, 1)],
        lambda g, *operands: g.convolve(*operands, None),
        lambda a, b: peer(
            a.movedim(-1, 1), b.movedim(-1, 1), groups=x[-1] // weights[-1]
        ).movedim(1, -1),
    )


def products() -> Iterator[Case]:
    for flipped in ("", "a", "b", "ab"):
        for sizes in (
            (509, 613, 701),
            (3, 2039, 1531),
            (1, 2039, 1531),
            (1531, 2039, 1),
        ):
            yield matmul("f4", sizes, flipped)
        yield matmul("f8", (509, 613, 701), flipped)
    for dtype in ("f8", "f2", "i1", "i4", "i8"):
        yield matmul(dtype, (251, 307, 353))
        yield matmul(dtype, (1, 2039, 1531))
    for shape in [
        (100003, 3, 3),
        (100003, 29, 7),
        (5, 100003, 7),
        (1531, 3, 2039),
        (1, 1000003, 1),
        (30011, 4, 4, 4),
        (301, 17, 33, 19),
        (3, 197, 80, 197),
        (3, 77, 5),
    ]:
        yield matmul("f4", shape)
    yield attention(3, 197, 197, 5, 80)
    yield attention(1, 1, 30011, 8, 96)
    yield attention(1, 3, 8191, 8, 128)
    yield attention(1, 2039, 2039, 3, 40)
    yield attention(301, 7, 7, 4, 24)
    yield convolution((3, 57, 61, 37), (53, 3, 3, 37))
    yield convolution((1, 301, 311, 3), (13, 5, 5, 3))
    yield convolution((3, 57, 61, 101), (101, 5, 5, 1))
    yield convolution((3, 3001, 80), (101, 7, 80))
    yield convolution((1, 17, 29, 31, 11), (23, 3, 3, 3, 11))


def seconds(work: Callable[[], object], budget: float) -> float:
    time.sleep(0.02)  # for the other side's threads to stop spinning
    work()
    times: list[float] = []
    end = time.perf_counter() + budget
    while (start := time.perf_counter()) < end or len(times) < 3:
        work()
        times.append(time.perf_counter() - start)
    return median(times)


def compare(case: Case, library: Library, options: argparse.Namespace) -> list[float]:
    """Gantry's seconds and PyTorch's, or nothing if that cannot run the case."""
    arrays = [make(*operand) for operand in case.operands]
    on_gpu = options.device != "cpu"
    place = "cuda" if on_gpu and torch.cuda.is_available() else "cpu"
    tensors = [torch.from_numpy(x).to(place) for x in arrays]
    try:
        expected = case.theirs(*tensors).cpu().numpy().ravel()
    except RuntimeError as refusal:
        print(f"skipped {case.name}, which PyTorch refuses: {refusal}")
        return []
    plan = Plan(library, case.ours, arrays)
    tolerance = {"f2": 2e-3, "f4": 2e-4, "f8": 1e-12}.get(expected.dtype.str[1:], 0)
    error = abs(plan.result(expected.dtype).astype("f8") - expected).max()
    if not error <= tolerance * abs(expected.astype("f8")).max():
        raise RuntimeError(f"the results differ by {error}")

    def first_element(graph: Graph, *inputs: Any) -> Any:
        return graph.view(case.ours(graph, *inputs), 1, (1,), (1,), 0)

    def peer() -> None:
        result = case.theirs(*tensors)
        if on_gpu:
            result[(0,) * result.ndim].item()

    plan = Plan(library, first_element, arrays) if on_gpu else plan
    turns = [
        [seconds(side, options.seconds / 2) for side in (plan.run, peer)]
        for _ in range(2)
    ]
    return [min(side) for side in zip(*turns)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="such as build/.libs/libgantry.so")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--filter", default="", help="a regular expression")
    parser.add_argument("--seconds", type=float, default=0.06, help="for each side")
    options = parser.parse_args()
    # Otherwise PyTorch would be timed on the page faults of each new result.
    ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 1 << 30)
    torch.backends.cudnn.allow_tf32 = False
    only = "" if options.device == "cpu" else ",-cpu"
    library = Library(options.library, options.device + only)
    failures = 0
    for family in (elementwise, movement, reductions, products):
        found = []
        for case in family():
            try:
                if re.search(options.filter, case.name) and (
                    times := compare(case, library, options)
                ):
                    found.append((times[1] / times[0], case.name, times))
            except RuntimeError as error:
                failures += 1
                print(f"FAILED {case.name}: {error}")
        for speed, name, times in sorted(found, reverse=True):
            print(
                f"{name:52} {times[0] * 1e6:9.1f} {times[1] * 1e6:9.1f} µs {speed:6.2f}x"
            )
        if speeds := [speed for speed, _, _ in found]:
            print(
                f"== {family.__name__}: {len(speeds)} cases, mean {geometric_mean(speeds):.2f}x,"
                f" least {min(speeds):.2f}x, {sum(x < 0.9 for x in speeds)} under 0.9x",
                flush=True,
            )
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
