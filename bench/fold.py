#!/usr/bin/env python3
"""Print the speed of folds beside NumPy's and, if it is installed, PyTorch's.

GANTRY is an installed gantry command, or the one in a build folder. The parts are:
  command  whole commands on a warm 1 GiB file of f32, with their peak anonymous memory
  memory   arrays in memory, of several dtypes and shapes
  default  the default choice of devices against the CPU alone, from 1 KB to --largest
"""

import argparse
import ctypes
import importlib
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

KINDS = [
    *(
        "count",
        "sum",
        "mean",
        "min",
        "max",
        "argmin",
        "argmax",
        "var",
        "std",
        "product",
    ),
    *("l1", "l2", "nan_mean", "nan_std", "nan_count", "inf_count"),
]
DTYPES = ["f4", "f8", "f2", "bf16", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
FIVE = "sum,mean,var,min,max"
# Kinds, dtype, shape and the axis to fold.
CASES: list[tuple[str, str, tuple[int, ...], int | None]] = [
    ("sum", "f4", (-1,), None),
    ("var", "f4", (-1,), None),
    (FIVE, "f4", (-1,), None),
    ("argmax", "f4", (-1,), None),
    ("nan_mean", "f4", (-1,), None),
    (",".join(KINDS), "f4", (-1,), None),
    ("var", "f8", (-1,), None),
    ("var", "f2", (-1,), None),
    ("sum", "u1", (-1,), None),
    ("sum", "i4", (-1,), None),
    ("sum", "i8", (-1,), None),
    ("sum", "f4", (-1, 1000), 0),
    ("sum", "f4", (-1, 1000), 1),
    ("var", "f4", (-1, 3), 0),
    ("sum", "f4", (-1, 4), 1),
    ("sum", "f4", (100, -1), 0),
]


class Source(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_void_p),
        ("flags", ctypes.c_uint32),
        ("data", ctypes.c_void_p),
        ("unused", ctypes.c_void_p * 4),
    )


class Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("kinds", ctypes.c_uint32),
        ("axes", ctypes.c_uint32),
        ("slice", ctypes.c_void_p * 2),
        ("devices", ctypes.c_char_p),
        ("unused", ctypes.c_void_p * 5),
    )


class Library:
    def __init__(self, gantry: Path, devices: str) -> None:
        folders = [gantry.parent / ".libs", gantry.parent.parent / "lib", gantry.parent]
        path = next(p for f in folders for p in f.glob("libgantry.so.0"))
        self.calls = ctypes.CDLL(str(path))
        self.calls.gantry_error_message.restype = ctypes.c_char_p
        self.runtime = ctypes.c_void_p()
        self.devices = devices.encode()
        self.check(self.calls.gantry_runtime_create(None, ctypes.byref(self.runtime)))

    def check(self, status: int) -> None:
        if status:
            sys.exit(self.calls.gantry_error_message().decode())

    def fold(self, kinds: str, x: Any, axis: int | None) -> None:
        shape = (ctypes.c_int64 * x.ndim)(*x.shape)
        source = Source(ctypes.sizeof(Source), DTYPES.index(x.dtype.str[1:]), x.ndim)
        source.shape, source.data = ctypes.addressof(shape), x.ctypes.data
        bits = sum(1 << KINDS.index(kind) for kind in kinds.split(","))
        options = Options(
            ctypes.sizeof(Options), bits, 0 if axis is None else 1 << axis
        )
        options.devices = self.devices
        fold = ctypes.c_void_p()
        self.check(
            self.calls.gantry_fold_run(
                self.runtime, *map(ctypes.byref, (source, options, fold))
            )
        )
        self.calls.gantry_release(fold)


def best_seconds(works: list[Callable[[], object]], rounds: int) -> list[float]:
    """The works take turns, since machines drift."""
    best = [float("inf")] * len(works)
    for _ in range(rounds):
        for i, work in enumerate(works):
            start = time.perf_counter()
            work()
            best[i] = min(best[i], time.perf_counter() - start)
    return best


def values(dtype: str, size: int) -> Any:
    part = np.random.default_rng(0).normal(100, 9, 1 << 16).astype(dtype)
    return np.resize(part, size // part.itemsize)


def time_memory(arguments: argparse.Namespace) -> None:
    library = Library(arguments.gantry, arguments.devices)
    has_torch = arguments.peers and importlib.util.find_spec("torch")
    torch = importlib.import_module("torch") if has_torch else None
    print(f"{'GB/s':<52}{arguments.devices:>10}{'NumPy':>10}{'PyTorch':>10}")
    flat = np.zeros(0)
    for kinds, dtype, shape, axis in CASES[: arguments.cases]:
        if flat.dtype != dtype or not flat.size:
            flat = values(dtype, arguments.mebibytes << 20)
        x = flat[: flat.size - flat.size % abs(int(np.prod(shape)))].reshape(shape)
        seconds = best_seconds(
            [partial(library.fold, kinds, x, axis)], arguments.rounds
        )
        name = kinds.replace("_", "")
        if arguments.peers and "," not in kinds:
            # A tenth is enough for NumPy, whose speed does not depend on the size.
            part = x[: len(x) // 10]
            seconds += [
                10 * best_seconds([partial(getattr(np, name), part, axis)], 1)[0]
            ]
            if torch:
                work = partial(getattr(torch, name), torch.from_numpy(x), axis)
                seconds += best_seconds([work], 2)
        label = f"{kinds[:20]} {x.dtype}{list(x.shape)}" + (
            "" if axis is None else f" axis {axis}"
        )
        print(
            f"{label:<52}" + "".join(f"{x.nbytes / s / 1e9:10.1f}" for s in seconds),
            flush=True,
        )


def command(gantry: Path, *words: object) -> list[str]:
    """In a build folder, skips the wrapper script, which takes longer than a small fold."""
    program = gantry.parent / ".libs" / gantry.name
    if program.exists():
        os.environ["LD_LIBRARY_PATH"] = str(program.parent)
    return [
        str(word) for word in (program if program.exists() else gantry, "fold", *words)
    ]


def run(words: list[str]) -> None:
    subprocess.run(words, stdout=subprocess.DEVNULL, check=True)


def peak_anonymous_megabytes(words: list[str]) -> float:
    peak = 0
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            for line in Path(f"/proc/{child.pid}/status").read_text().splitlines():
                peak = max(
                    peak, int(line.split()[1]) if line.startswith("RssAnon") else 0
                )
            time.sleep(0.002)
    return peak * 1024 / 1e6


def time_commands(arguments: argparse.Namespace, folder: Path) -> None:
    path = folder / "values.npy"
    np.save(path, values("f4", 1 << 30))
    commands = [
        command(arguments.gantry, k, path, "--devices", arguments.devices)
        for k in ("sum", FIVE)
    ]
    seconds = best_seconds(
        [partial(run, words) for words in commands], arguments.rounds
    )
    for words, taken in zip(commands, seconds, strict=True):
        print(
            f"{words[2]:<24}{taken * 1e3:7.1f} ms {(1 << 30) / taken / 1e9:6.1f} GB/s "
            f"{taken / seconds[0]:5.2f}x {peak_anonymous_megabytes(words):6.1f} MB"
        )


def time_default(arguments: argparse.Namespace, folder: Path) -> None:
    path = folder / "values.raw"
    part = values("f4", 1 << 24).tobytes()
    for size in (10**3, 10**5, 10**7, 10**9, int(arguments.largest * 1e9)):
        with path.open("wb") as file:
            file.writelines(part[: size - start] for start in range(0, size, len(part)))
        words = command(arguments.gantry, FIVE, path, "--dtype", "f32")
        works: list[Callable[[], object]] = [
            partial(run, words),
            partial(run, [*words, "--devices", "cpu"]),
        ]
        default, alone = best_seconds(works, arguments.rounds)
        print(
            f"{size:>14,} bytes: default {default * 1e3:8.1f} ms, {default / alone:.3f}x the CPU alone"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("gantry", type=Path)
    parser.add_argument("part", choices=["command", "memory", "default"])
    parser.add_argument("--devices", default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--mebibytes", type=int, default=1024, help="of an array in memory"
    )
    parser.add_argument(
        "--cases", type=int, help="only this many of the arrays in memory"
    )
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    parser.add_argument("--largest", type=float, default=20, help="file, in GB")
    arguments = parser.parse_args()
    if arguments.part == "memory":
        time_memory(arguments)
        return
    with tempfile.TemporaryDirectory() as folder:
        (time_commands if arguments.part == "command" else time_default)(
            arguments, Path(folder)
        )


if __name__ == "__main__":
    main()
