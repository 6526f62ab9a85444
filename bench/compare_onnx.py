#!/usr/bin/env python3
"""Print the speed of ONNX models on the CPU, beside ONNX Runtime's and the f32 peak.

Needs numpy and onnxruntime.
"""

import argparse
import functools
import importlib
import json
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from compare import print_row, run

numpy = importlib.import_module("numpy")
onnxruntime = importlib.import_module("onnxruntime")

DTYPES = {"f32": "float32", "f16": "float16", "i32": "int32", "i64": "int64"}


def make_inputs(described: list[dict[str, Any]]) -> dict[str, Any]:
    """Like those that `gantry bench` makes up."""
    random = numpy.random.default_rng(1)
    return {
        about["name"]: (
            random.uniform(-1, 1, about["shape"])
            if about["dtype"].startswith("f")
            else numpy.ones(about["shape"])
        ).astype(DTYPES[about["dtype"]])
        for about in described
    }


def open_peer(model: Path, threads: int, profile: str = "") -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its workers would otherwise go on spinning while Gantry is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, profile
        options.graph_optimization_level = (
            onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        )
    return onnxruntime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"]
    )


def count_operations(model: Path, threads: int, inputs: dict[str, Any]) -> int:
    """Those of the products as the file has them, from the shapes in a profile."""
    with tempfile.TemporaryDirectory() as folder:
        session = open_peer(model, threads, f"{folder}/profile")
        session.run(None, inputs)
        events = json.loads(Path(session.end_profiling()).read_text())
    total = 0
    for about in (event.get("args", {}) for event in events):
        if (
            about.get("op_name") in ("Conv", "MatMul", "Gemm")
            and "input_type_shape" in about
        ):
            shapes = about["output_type_shape"] + about["input_type_shape"]
            result, left, *right = (next(iter(shape.values())) for shape in shapes)
            depth = math.prod(right[0][1:]) if about["op_name"] == "Conv" else left[-1]
            total += 2 * math.prod(result) * depth
    return total


def median_seconds(work: Callable[[], object], repetitions: int) -> float:
    times = []
    for _ in range(repetitions + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times[1:])


def compare(
    model: Path, batch: int, limits: dict[str, float], given: argparse.Namespace
) -> None:
    def bench(size: int, repetitions: int) -> Any:
        options = ("--batch", size, "--repetitions", repetitions, "--json")
        return json.loads(run(given.build / "gantry", "bench", model, *options).output)

    threads = int(limits["threads"])
    single = bench(1, 1)
    operations = batch * count_operations(model, threads, make_inputs(single["inputs"]))
    repetitions = min(max(round(given.seconds / single["seconds"] / batch), 1), 1000)
    session = open_peer(model, threads)
    rounds = []
    for _ in range(given.rounds):
        ours = bench(batch, repetitions)
        inputs = make_inputs(ours["inputs"])
        theirs = median_seconds(
            functools.partial(session.run, None, inputs), repetitions
        )
        rounds.append((ours["seconds"], theirs))
    peak = limits.get("f32_ops_per_s", math.nan)
    print_row(
        f"{model.stem}, batch {batch}",
        *(
            f"{median(times) * 1e3:.2f} ({operations / median(times) / peak:.0%})"
            for times in zip(*rounds, strict=True)
        ),
        f"{median(theirs / ours for ours, theirs in rounds):.2f}x",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument(
        "--build", type=Path, default=Path("build"), help="the build folder"
    )
    parser.add_argument("--batch", type=int, action="append", help="default: 1 and 16")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each takes")
    parser.add_argument(
        "--seconds", type=float, default=0.5, help="of timed runs in a turn"
    )
    given = parser.parse_args()
    lines = run(given.build / "bench" / "probe", "limits").output.splitlines()
    limits = {name: float(value) for name, value in map(str.split, lines)}
    peak = limits.get("f32_ops_per_s", math.nan)
    print(f"{limits['threads']:.0f} threads, {peak / 1e9:.0f} GFLOP/s at the peak")
    print_row(
        "ms a run (share of the peak)",
        "Gantry",
        f"ORT {onnxruntime.__version__}",
        "speed",
    )
    for model in given.models:
        for batch in given.batch or (1, 16):
            compare(model, batch, limits, given)


if __name__ == "__main__":
    main()
