#!/usr/bin/env python3
"""Compares `gantry fold` with NumPy in float64, for every kind, dtype and file format.

    compare_numpy.py GANTRY [--devices LIST] [--rounds N] [--seed N]

Needs numpy, zstandard, safetensors and gguf.
"""

import argparse
import itertools
import json
import struct
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy
import zstandard

DTYPES = ["f4", "f8", "f2", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"]
TET_DTYPES = ["f4", "f8", "i4", "i8", "u1", "u2", "i2", "u4", "f2", "u8"]
SHAPES = [(70001,), (301, 257), (40, 3, 500), (5000, 3, 2), (7, 1, 9, 33), (3,)]


def expected_values(x, axes):
    """Each kind, with the folded axes moved last and flattened."""
    kept = [a for a in range(x.ndim) if a not in axes]
    x = x.transpose(kept + sorted(axes)).reshape([x.shape[a] for a in kept] + [-1])
    real = x.astype("f8")
    exact = (
        real if x.dtype.kind == "f" else x.astype("u1" if x.dtype == bool else x.dtype)
    )
    fractions, exponents = np.frexp(real.astype(np.longdouble))
    logarithm = np.log2(np.abs(fractions)).sum(-1) + exponents.sum(-1)
    return {
        "count": np.full(x.shape[:-1], x.shape[-1]),
        "sum": real.sum(-1) if x.dtype.kind == "f" else exact.astype(object).sum(-1),
        "mean": real.mean(-1),
        "min": exact.min(-1),
        "max": exact.max(-1),
        "argmin": exact.argmin(-1),
        "argmax": exact.argmax(-1),
        "var": real.var(-1),
        "std": real.std(-1),
        # NumPy's own product depends on where it overflows on the way.
        "product": (np.sign(real).prod(-1) * np.exp2(logarithm)).astype("f8"),
        "l1": np.abs(real).sum(-1),
        "l2": np.sqrt((real * real).sum(-1)),
        "nan_mean": np.nanmean(real, -1),
        "nan_std": np.nanstd(real, -1),
        "nan_count": np.isnan(real).sum(-1),
        "inf_count": np.isinf(real).sum(-1),
        "any_nan": np.isnan(real).any(-1),
        "any_inf": np.isinf(real).any(-1),
        "all_finite": np.isfinite(real).all(-1),
    }


def random_array(rng, dtype, shape):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind != "f":
        low, high = max(np.iinfo(dtype).min, -(2**44)), min(np.iinfo(dtype).max, 2**44)
        return rng.integers(low, high, shape, dtype, endpoint=True)
    x = rng.normal(*[(0, 1), (1, 0.01), (1000, 1)][rng.integers(3)], shape).astype(
        dtype
    )
    for special in (np.nan, np.inf, -np.inf, 0):
        if rng.random() < 0.25:
            x.flat[rng.integers(x.size, size=3)] = special
    return x


def write_tet(path, x, rng):
    tile = [int(rng.integers(max(n // 9, 1), n + 1)) for n in x.shape]
    grid = [range(-(-n // t)) for n, t in zip(x.shape, tile, strict=True)]
    places = list(itertools.product(*grid))
    if rng.random() < 0.5:
        rng.shuffle(places)
    codec = int(rng.integers(2))
    record = struct.pack("<4I", 1, TET_DTYPES.index(x.dtype.str[1:]) + 1, x.ndim, 0)
    record += b"x".ljust(8, b"\0") + struct.pack(f"<{2 * x.ndim}Q", *x.shape, *tile)
    index_at, index_bytes = 40 + len(record), 32 + 104 * len(places)
    head = (
        struct.pack("<4s3I3Q", b"TETR", 1, 1, 0, index_at, index_bytes, len(record))
        + record
    )
    index, payload = struct.pack("<4sI3Q", b"TIDX", 1, len(places), 0, 0), b""
    for place in places:
        raw = x[
            tuple(slice(p * t, p * t + t) for p, t in zip(place, tile, strict=True))
        ].tobytes()
        stored = zstandard.compress(raw) if codec else raw
        at = index_at + index_bytes + len(payload)
        index += struct.pack(
            "<13Q", 0, *place, *[0] * (8 - x.ndim), at, len(raw), len(stored), codec
        )
        payload += stored
    path.write_bytes(head + index + payload)


def write_gguf(path, x, **how):
    writer = gguf.GGUFWriter(path, "none")
    writer.add_tensor("x", x, **how)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write(path, source, x, rng):
    """Returns the values as stored, and the options that the file needs; or None."""
    code = x.dtype.str[1:]
    if source.startswith("npy"):
        stored = x.astype(x.dtype.newbyteorder(">")) if "big" in source else x
        with path.open("wb") as file:
            np.save(file, np.asfortranarray(stored) if "fortran" in source else stored)
    elif source == "raw":
        path.write_bytes(b"odd" + x.tobytes())
        return x, ["--dtype", x.dtype.name, "--offset", "3", "--shape", str(x.shape)]
    elif source == "safetensors":
        safetensors.numpy.save_file({"other": np.zeros(3, "u1"), "x": x}, path)
        return x, ["--array", "x"]
    elif source == "gguf" and code[0] in "fi":
        write_gguf(path, x)
    elif source in ("Q8_0", "Q4_0", "BF16") and code == "f4":
        kind = gguf.GGMLQuantizationType[source]
        blocks = gguf.quantize(rng.normal(size=(77, 96)).astype("f4"), kind)
        write_gguf(path, blocks, raw_dtype=kind)
        return gguf.dequantize(blocks, kind), []
    elif source == "tet" and code in TET_DTYPES:
        write_tet(path, x, rng)
    else:
        return None
    return x, []


def random_slice(rng, shape):
    parts = []
    for extent in shape:
        start, stop = (
            int(rng.integers(extent // 4 + 1)),
            extent - int(rng.integers(extent // 4 + 1)),
        )
        step = int(rng.choice([1, 1, 2, 7, -1, -3]))
        parts.append(
            slice(start, stop, step) if step > 0 else slice(stop - 1, None, step)
        )
    return parts


def differences(x, axes, results):
    finite = np.abs(x[np.isfinite(x)].astype("f8"))
    for kind, wanted in expected_values(x, axes).items():
        if kind not in results:
            continue
        wanted = np.asarray(wanted)
        if wanted.dtype.kind != "f":
            agrees = results[kind] == wanted.tolist()
        else:
            slack = {"product": 1e-300, "sum": 1e-14 * finite.sum()}.get(
                kind, 1e-13 * finite.max(initial=0)
            )
            given = np.array(results[kind], dtype=object).astype("f8")
            agrees = given.shape == wanted.shape and np.allclose(
                given, wanted, 1e-9, slack, equal_nan=True
            )
        if not agrees:
            yield f"{kind}: {str(results[kind])[:200]}, not {str(wanted.tolist())[:200]}"


def compare(arguments, path, x, options, rng):
    """Returns the command, what is wrong with its output, and the devices that it used."""
    if rng.random() < 0.4:
        parts = random_slice(rng, x.shape)
        text = ",".join(
            f"{p.start}:{'' if p.stop is None else p.stop}:{p.step}" for p in parts
        )
        x, options = x[tuple(parts)], [*options, "--slice", text]
    axes = [a for a in range(x.ndim) if rng.random() < 0.5] or list(range(x.ndim))
    kinds = list(expected_values(np.zeros(1), [0]))
    if rng.random() < 0.4:
        kinds = list(rng.choice(kinds, 3, replace=False))
    chunk = max(x.nbytes // int(rng.choice([1, 2, 5, 23])), 8)
    command = [arguments.gantry, "fold", ",".join(kinds), str(path), *options, "--json"]
    command += ["--axis", str(axes), "--chunk", str(chunk), "--preview", "300"]
    command += ["--devices", arguments.devices]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode:
        return command, [run.stderr], []
    output = json.loads(run.stdout)
    route = output["route"]
    faults = list(differences(x, axes, output["results"]))
    preview = np.array(output["preview"], dtype=object).astype("f8")
    if not np.array_equal(preview, x.flatten()[:300].astype("f8"), equal_nan=True):
        faults.append("the preview differs")
    if (
        route["fallback_reason"]
        or route["bytes_read"] not in (x.nbytes, x.nbytes / 2)  # NumPy has no bf16
        or list(output["results"]) != kinds
    ):
        faults.append(f"unexpected route or kinds: {route}")
    return command, faults, route["used"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gantry")
    parser.add_argument("--devices", default="cpu")
    parser.add_argument(
        "--rounds", type=float, default=1, help="over all dtypes and formats"
    )
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(arguments.seed)
    sources = [
        "npy",
        "npy big",
        "npy fortran",
        "npy fortran big",
        "raw",
        "safetensors",
        "gguf",
    ]
    pairs = list(
        itertools.product([*sources, "tet", "tet", "Q8_0", "Q4_0", "BF16"], DTYPES)
    )
    rng.shuffle(pairs)
    passed, failed, used = 0, 0, set()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "array"
        for source, dtype in itertools.islice(
            itertools.cycle(pairs), int(len(pairs) * arguments.rounds)
        ):
            written = write(
                path,
                source,
                random_array(rng, dtype, SHAPES[rng.integers(len(SHAPES))]),
                rng,
            )
            if written:
                command, faults, devices = compare(arguments, path, *written, rng)
                used.update(devices)
                passed, failed = passed + (not faults), failed + bool(faults)
                if faults:
                    print(
                        source,
                        dtype,
                        written[0].shape,
                        *command[1:],
                        "\n ",
                        "\n  ".join(faults),
                    )
    print(
        f"compare_numpy: {passed} passed, {failed} failed, on {', '.join(sorted(used))}"
    )
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
